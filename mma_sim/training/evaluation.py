"""A checkpoint's accuracy, in float and at 8 bits, beside its predicted latency."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from mma_sim.compiler.releases import NEWEST_RELEASE
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.models import estimate
from mma_sim.parsing import Size, parse_size
from mma_sim.targets import DEFAULT_TARGET, Target
from mma_sim.training.batches import Pairs, survey
from mma_sim.training.checkpoints import load_trained
from mma_sim.training.devices import inference_device
from mma_sim.training.failures import out_of_memory_worded, running_network
from mma_sim.training.images import normalized
from mma_sim.training.layouts import DataSet, open_data_set
from mma_sim.training.metrics import CLASS_FIGURES, Accuracy, accuracy_from, confusion_matrix
from mma_sim.training.networks import check_network
from mma_sim.training.quantization import as_network, quantized_model

CALIBRATION_IMAGES = 16
_ESTIMATE_KEYS = ("target", "tidl", "time_us", "board_time_us", "call_time_us", "complete", "parameters", "macs")


@dataclass(frozen=True)
class Evaluation:
    split: str
    images: int
    size: Size
    accuracy: Accuracy
    accuracy_8bit: Accuracy | None
    estimate: Estimate

    def to_rows(self) -> list[dict[str, Any]]:
        """One row a class, and a last one of means."""
        versions = {"": self.accuracy} | ({"_8bit": self.accuracy_8bit} if self.accuracy_8bit else {})
        rows: list[dict[str, Any]] = [{"class": entry.name} for entry in self.accuracy.classes] + [{"class": "mean"}]
        for suffix, accuracy in versions.items():
            for figure in CLASS_FIGURES:
                values = [*(getattr(entry, figure) for entry in accuracy.classes), accuracy.mean(figure)]
                for row, value in zip(rows, values, strict=True):
                    row[figure + suffix] = value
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
            "classes": classes,
        }


def evaluate(
    checkpoint: PathLike,
    data: PathLike,
    split: str = "val",
    *,
    size: str | Sequence[int] | None = None,
    target: PathLike | Target = DEFAULT_TARGET,
    tidl: str = NEWEST_RELEASE,
    quantized: bool = True,
    model: str | None = None,
) -> Evaluation:
    """Score a checkpoint, or a run folder's best, on `train`, `val`, `test` or `all` of the data set in `data`.

    The network runs, and is timed, at `size`: by default the size it was trained at. `model` is the
    `file.py:function` of the user's own module.
    """
    trained = load_trained(checkpoint, "resize", model)
    classes, size = len(trained.class_names), trained.size if size is None else parse_size(size)
    data_set = open_data_set(data, classes)
    if difference := data_set.class_difference(trained.class_names, str(trained.path)):
        raise InputError(difference)
    check_network(trained.module, size, classes)
    predicted = estimate(load_trained(checkpoint, "scores", model).module, size=size, target=target, tidl=tidl)
    pairs = Pairs(data_set.split(split), size, resize_masks=False)
    survey(pairs.samples, classes)
    accuracy_8bit = None
    if quantized:
        images = (normalized(image[None], trained.normalization)[0] for image in _calibration_images(data_set, size))
        with running_network("cannot be rounded to 8 bits, which --no-8bit skips"):
            network = as_network(quantized_model(trained.module, (1, 3, size.height, size.width), images))
        accuracy_8bit = accuracy_from(
            confusion_matrix(network, trained.normalization, pairs, classes, torch.device("cpu")), trained.class_names
        )
    device = inference_device()
    with out_of_memory_worded("--size"):
        confusion = confusion_matrix(trained.module.to(device), trained.normalization, pairs, classes, device)
    accuracy = accuracy_from(confusion, trained.class_names)
    return Evaluation(split.lower(), len(pairs), size, accuracy, accuracy_8bit, predicted)


def _calibration_images(data_set: DataSet, size: Size) -> list[torch.Tensor]:
    """Training images where there are any, spread evenly over the split."""
    samples = data_set.splits.get("train") or data_set.split("all")
    pairs = Pairs(samples[:: max(1, len(samples) // CALIBRATION_IMAGES)][:CALIBRATION_IMAGES], size, resize_masks=True)
    return [pairs[index][0] for index in range(len(pairs))]
