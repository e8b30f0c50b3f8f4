"""Adapting a model that the command line names, and writing a folder with the result, its plan and its weights."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mma_sim.adapting.request import AdaptRequest
from mma_sim.adapting.results import Adaptation
from mma_sim.cost_models.results import Estimate
from mma_sim.designs.timm_models import timm_normalization
from mma_sim.errors import InputError
from mma_sim.files import check_output_folder, staged_folder
from mma_sim.models import NamedModule
from mma_sim.parsing import Size

if TYPE_CHECKING:
    from mma_sim.adapting.modules import MeanAndStd

PLAN, MODEL, WEIGHTS, CHECKPOINT = "plan.json", "model.onnx", "weights.safetensors", "model.pt"


def check_new_folder(folder: Path) -> None:
    """Refuse a folder that holds anything, so that no input and no earlier result is ever replaced."""
    check_output_folder(folder)
    try:
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} exists and is not an empty folder; choose another, or delete it first")
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from None


def new_folder(folder: Path) -> AbstractContextManager[Path]:
    """A scratch folder, whose files appear in the new `folder` only if the block finishes."""
    check_new_folder(folder)
    return staged_folder(folder)


def adapt_named_module(
    source: NamedModule,
    estimate: Estimate,
    request: AdaptRequest,
    folder: Path,
    data: Path | None,
    mean_and_std: tuple[Sequence[float] | None, Sequence[float] | None],
    progress: Callable[[str], None],
) -> Adaptation:
    """Adapt `source`, which `estimate` describes, and write the result to `folder`. `data` is a folder of images."""
    from mma_sim.adapting.modules import adapt_module
    from mma_sim.adapting.recovery import Samples

    if source.trained and source.module is source.trained.module:
        raise InputError("a checkpoint is adapted without a head; choose --head when you export or deploy the result")
    normalization = _normalization(source, estimate, *mean_and_std)
    samples = Samples.from_folder(data, _image_size(estimate), normalization) if data else None  # type: ignore[arg-type]
    result = adapt_module(source.module, estimate, request, samples, normalization, progress)
    notes = ["The model's weights are random, so it needs training in any case."] * source.is_untrained
    progress("Writing the files")
    with new_folder(folder) as staged:
        result.plan.save(staged / PLAN)
        notes += _write_checkpoint(source, result, staged) if source.trained else _write_weights(result, staged)
        notes += _write_onnx(source, result, staged)
        files = tuple(folder / path.name for path in sorted(staged.iterdir()))
    needs_training = result.needs_training or source.is_untrained
    return replace(result, needs_training=needs_training, notes=(*result.notes, *notes), files=files)


def _image_size(estimate: Estimate) -> Size:
    shapes = [tensor.shape for tensor in estimate.graph.inputs]
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][1] not in (1, 3):
        raise InputError(
            "--data is for a model of one image, 1x3xHxW or 1x1xHxW; give others' samples to mma_sim.adapt"
        )
    return Size(shapes[0][3], shapes[0][2])


def _normalization(
    source: NamedModule, estimate: Estimate, mean: Sequence[float] | None, std: Sequence[float] | None
) -> "MeanAndStd":
    """The mean and standard deviation that the user gave, or else the model's own, or else ImageNet's."""
    from mma_sim.adapting.modules import IMAGENET
    from mma_sim.graphs.capture.ultralytics import is_ultralytics_model

    known = (source.trained.normalization if source.trained else timm_normalization(source.module)) or IMAGENET
    if is_ultralytics_model(source.module):
        known = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
    channels = 1 if estimate.graph.inputs[0].shape[1:2] == (1,) else 3

    def for_each_channel(values: Sequence[float]) -> tuple[float, ...]:
        return tuple(values) if len(values) == channels else (sum(values) / len(values),) * channels

    return for_each_channel(mean or known[0]), for_each_channel(std or known[1])


def _write_weights(result: Adaptation, folder: Path) -> list[str]:
    import torch
    from safetensors.torch import save

    state = result.module.state_dict()
    weights = {key: value.cpu().contiguous().clone() for key, value in state.items() if torch.is_tensor(value)}
    (folder / WEIGHTS).write_bytes(save(weights))
    others = [key for key in state if key not in weights]
    return [f"{WEIGHTS} holds tensors only, and so lacks '{others[0]}'."] if others else []


def _write_checkpoint(source: NamedModule, result: Adaptation, folder: Path) -> list[str]:
    from mma_sim.training.checkpoints import write_adapted_checkpoint
    from mma_sim.transforms.pytorch import trainable_network
    from mma_sim.transforms.pytorch.records import without_interface

    assert source.trained
    network, record = trainable_network(result.module), without_interface(result.plan.module_record)
    write_adapted_checkpoint(
        folder / CHECKPOINT, source.trained.path, record, network.state_dict(), size=_image_size(result.after)
    )
    if network is result.module:
        return []
    return [f"{CHECKPOINT} is the trainable network; deploy it with --uint8-input or --uint8-labels."]


def _write_onnx(source: NamedModule, result: Adaptation, folder: Path) -> list[str]:
    """Export the result. A failure is only noted, so as not to lose weights that may have taken long to recover."""
    from onnx.helper import set_model_props

    from mma_sim.designs.export import onnx_model

    inputs = result.after.graph.inputs
    if len(inputs) > 1:
        return [f"{MODEL} was not written: export a module of several inputs with torch.onnx.export."]
    try:
        model = onnx_model(result.module, inputs[0].shape)
    except InputError as error:
        return [f"{MODEL} was not written: {error}."]
    metadata = source.trained.metadata if source.trained else {}
    set_model_props(
        model, {key: text for key, text in metadata.items() if key != "input" or inputs[0].dtype != "uint8"}
    )
    (folder / MODEL).write_bytes(model.SerializeToString())
    return []
