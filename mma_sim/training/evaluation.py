"""A checkpoint's accuracy, in float and as a SoC quantises it, beside its predicted latency."""

import logging
from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

import torch
from onnx import ModelProto
from torch import Tensor

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.designs.export import onnx_model
from mma_sim.designs.module_names import exported_names
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.graphs.graph import Graph
from mma_sim.models import Settings, load_graph, split_settings
from mma_sim.parsing import Size
from mma_sim.training.batches import Pairs
from mma_sim.training.checkpoints import TrainedModel, load_to_run
from mma_sim.training.devices import inference_device
from mma_sim.training.failures import out_of_memory_worded, running_network
from mma_sim.training.images import normalized
from mma_sim.training.layouts import DataSet, open_data_set
from mma_sim.training.metrics import CLASS_METRICS, Accuracy, Network, accuracy_from, confusion_matrix
from mma_sim.training.mixed_precision import LayerGain, layer_gains
from mma_sim.training.networks import check_network
from mma_sim.training.quantization import Simulation, bits_of
from mma_sim.training.training_data import image_checksum, report_absent_classes, split_statistics

_LOG = logging.getLogger(__name__)

CALIBRATION_IMAGES = 16
_RANKING_IMAGES = 4  # of those, to rank the layers on
_RANKING_PIXELS = 2**20  # or fewer, if they are large
_CPU = torch.device("cpu")
_ESTIMATE_KEYS = (
    "target", "tidl", "bits", "time_us", "board_time_us", "call_time_us", "complete", "parameters", "macs"
)  # fmt: skip


@dataclass(frozen=True)
class MixedPrecision:
    """The layers that gain most from 16 bits for their time, and the results with all of them at 16 bits."""

    layers: tuple[LayerGain, ...]
    accuracy: Accuracy
    estimate: Estimate

    @property
    def layers_16bit(self) -> tuple[str, ...]:
        """The whole list to deploy with: any layers that were given, then these."""
        return self.estimate.deployment.layers_16bit

    def to_dict(self) -> dict[str, Any]:
        return {
            "layers_16bit": ",".join(self.layers_16bit),
            "miou": self.accuracy.miou,
            "board_time_us": self.estimate.board_time_us,
            "call_time_us": self.estimate.call_time_us,
            "layers": [asdict(layer) for layer in self.layers],
        }


@dataclass(frozen=True)
class Evaluation:
    split: str
    images: int
    size: Size
    accuracy: Accuracy
    estimate: Estimate
    classes_without_pixels: tuple[str, ...] = ()  # in the masks that were scored
    accuracy_8bit: Accuracy | None = None  # with any layers that the deployment gives 16 bits
    accuracy_16bit: Accuracy | None = None  # in its place, for a deployment wholly at 16 bits
    mixed_precision: MixedPrecision | None = None

    def to_rows(self) -> list[dict[str, Any]]:
        """One row a class, and a last one of means."""
        versions = {"": self.accuracy, "_8bit": self.accuracy_8bit, "_16bit": self.accuracy_16bit}
        rows: list[dict[str, Any]] = [{"class": entry.name} for entry in self.accuracy.classes] + [{"class": "mean"}]
        for suffix, accuracy in versions.items():
            if accuracy is None:
                continue
            for metric in CLASS_METRICS:
                values = [*(getattr(entry, metric) for entry in accuracy.classes), accuracy.mean(metric)]
                for row, value in zip(rows, values, strict=True):
                    row[metric + suffix] = value
        return rows

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim evaluate --format json` prints."""
        *classes, means = self.to_rows()
        return {
            "split": self.split,
            "images": self.images,
            "size": str(self.size),
            **{key.replace("iou", "miou"): value for key, value in means.items() if key != "class"},
            "pixel_accuracy": self.accuracy.pixel_accuracy,
            **{key: getattr(self.estimate, key) for key in _ESTIMATE_KEYS},
            **self.estimate.intervals(),
            "mixed_precision": self.mixed_precision and self.mixed_precision.to_dict(),
            "classes_without_pixels": list(self.classes_without_pixels),
            "classes": classes,
        }


def evaluate(
    checkpoint: PathLike,
    data: PathLike,
    split: str | None = None,
    *,
    quantized: bool = True,
    suggest_16bit: bool = True,
    **settings: Unpack[Settings],
) -> Evaluation:
    """Score a checkpoint, or a run folder's best, on `train`, `val`, `test` or `all` of the data set in `data`.

    `split` defaults to `val`, or to `all` for a data set without splits that the network was not trained on.

    The network runs, and is timed, at `size`: by default the size it was trained at. With `quantized`, it is also
    scored as the target rounds it, and with `suggest_16bit` once more with the layers that gain most from 16 bits. The
    other keywords are those of `estimate`, such as `function` for the `file.py:function` of your own network.
    """
    model_options, deployment = split_settings(**settings)
    trained, size = load_to_run(checkpoint, "scores", model_options)
    classes = len(trained.class_names)
    data_set = open_data_set(data, classes)
    if difference := data_set.class_difference(trained.class_names, str(trained.path)):
        raise InputError(difference)
    check_network(trained.module, size, classes)
    split = _default_split(trained, data_set) if split is None else split.lower()
    pairs = Pairs(data_set.split(split), size, resize_masks=False)
    statistics = split_statistics(pairs.samples, classes)
    report_absent_classes(trained.class_names, statistics, "masks", "the mIoU cannot show whether that is found")
    if split != "train" and (seen := len(set(statistics.image_checksums) & set(trained.training_images))):
        _LOG.warning("The network was trained on %d of these %d images, which flatters its scores.", seen, len(pairs))

    # Layers are judged and named as in the export, which is what `deploy` compiles.
    names_layers = deployment.layers_16bit or deployment.weights_16bit or deployment.deny
    exported = _exported(trained, size) if quantized or names_layers else None
    graph = _with_own_module_paths(load_graph(exported) if exported else load_graph(trained.module, size=size))
    as_exported = _with_exported_names(deployment, trained, size, graph) if names_layers else deployment
    estimate = estimate_graph(graph, as_exported)

    device = inference_device()
    with out_of_memory_worded("--size"):
        accuracy = _accuracy(trained.module.to(device), trained, pairs, device)
    result = Evaluation(split, len(pairs), size, accuracy, estimate, statistics.absent_classes(trained.class_names))
    if not (exported and quantized):
        return result
    images = _calibration_images(trained, data_set, size)
    with running_network("cannot be quantised, which --no-8bit skips"):
        simulation = Simulation(exported, estimate.plan, list(images))
    rounded = _accuracy(simulation.network(bits_of(estimate.plan)), trained, pairs, _CPU)
    if deployment.bits == 16:
        return replace(result, accuracy_16bit=rounded)
    mixed = _mixed_precision(simulation, estimate, images, trained, pairs) if suggest_16bit else None
    return replace(result, accuracy_8bit=rounded, mixed_precision=mixed)


def _default_split(trained: TrainedModel, data_set: DataSet) -> str:
    """The held-out tenth of the folder that the network was trained on, or the whole of any other unsplit folder."""
    if not data_set.is_flat:
        return "val"
    if not trained.training_images:
        _LOG.warning("The checkpoint does not record its training images. If these are among them, give --split val.")
        return "all"
    learned = set(trained.training_images)
    is_training_data = all(image_checksum(sample) in learned for sample in data_set.splits.get("train", ()))
    has_unseen_val = any(image_checksum(sample) not in learned for sample in data_set.splits.get("val", ()))
    return "val" if is_training_data and has_unseen_val else "all"


def _exported(trained: TrainedModel, size: Size) -> ModelProto:
    try:
        return onnx_model(trained.module, (1, 3, size.height, size.width))
    except InputError as error:
        raise InputError(f"{error}. To score it in float alone, give --no-8bit") from error


def _with_own_module_paths(graph: Graph) -> Graph:
    """`graph` with its submodules named as in the user's network, which sits inside a head."""
    nodes = (replace(node, module_path=node.module_path.partition(".")[2]) for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def _with_exported_names(deployment: Deployment, trained: TrainedModel, size: Size, exported: Graph) -> Deployment:
    """`deployment` may also name layers as an estimate of the checkpoint does."""
    try:
        captured = load_graph(trained.module.network, size=size)
    except InputError:  # a module that only the exporter can read has only the export's names
        return deployment
    given = (deployment.layers_16bit, deployment.weights_16bit, deployment.deny)
    layers, weights, deny = (exported_names(names, captured, exported) for names in given)
    return replace(deployment, layers_16bit=layers, weights_16bit=weights, deny=deny)


def _accuracy(network: Network, trained: TrainedModel, pairs: Pairs, device: torch.device) -> Accuracy:
    """`network` gives the class scores before their last resize."""

    def resized_scores(images: Tensor) -> Tensor:
        return trained.module.resized(network(images), images)

    confusion = confusion_matrix(resized_scores, trained.normalization, pairs, len(trained.class_names), device)
    return accuracy_from(confusion, trained.class_names)


def _mixed_precision(
    simulation: Simulation, estimate: Estimate, images: Tensor, trained: TrainedModel, pairs: Pairs
) -> MixedPrecision | None:
    count = min(_RANKING_IMAGES, max(1, _RANKING_PIXELS // (pairs.size.width * pairs.size.height)))
    layers = layer_gains(simulation, estimate, images[:: max(1, len(images) // count)][:count])
    if not layers:
        return None
    names = (*estimate.deployment.layers_16bit, *(layer.name for layer in layers))
    mixed = estimate_graph(estimate.graph, replace(estimate.deployment, layers_16bit=names))
    accuracy = _accuracy(simulation.network(bits_of(mixed.plan)), trained, pairs, _CPU)
    return MixedPrecision(tuple(layers), accuracy, mixed)


def _calibration_images(trained: TrainedModel, data_set: DataSet, size: Size) -> Tensor:
    """A batch of the network's inputs: training images where there are any, spread evenly over the split."""
    samples = data_set.splits.get("train") or data_set.split("all")
    pairs = Pairs(samples[:: max(1, len(samples) // CALIBRATION_IMAGES)][:CALIBRATION_IMAGES], size, resize_masks=True)
    return normalized(torch.stack([pairs[index][0] for index in range(len(pairs))]), trained.normalization)
