"""Accuracy per class, from a confusion matrix. All metrics are percentages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional

from mma_sim.parsing import Size
from mma_sim.training.batches import Pairs, scoring_batches
from mma_sim.training.failures import running_network
from mma_sim.training.images import IGNORED, Normalization, normalized, size_of

Network = Callable[[Tensor], Tensor]
CLASS_METRICS = ("iou", "precision", "recall", "f1")

_BATCH_PIXELS = 2**21


@dataclass(frozen=True)
class ClassAccuracy:
    """The metrics are None for a class that is neither in the masks nor predicted."""

    name: str
    iou: float | None
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class Accuracy:
    classes: tuple[ClassAccuracy, ...]
    pixel_accuracy: float

    @property
    def miou(self) -> float:
        return self.mean("iou")

    def mean(self, metric: str) -> float:
        """The mean over classes. One that scores zero counts."""
        return fmean(getattr(entry, metric) for entry in self.classes if entry.iou is not None)


def accuracy_from(confusion: Tensor, class_names: Sequence[str]) -> Accuracy:
    """`confusion[true, predicted]` counts pixels."""
    counts = zip(
        class_names, confusion.diag().tolist(), confusion.sum(1).tolist(), confusion.sum(0).tolist(), strict=True
    )
    classes = tuple(_class_accuracy(*entry) for entry in counts)
    return Accuracy(classes, 100 * int(confusion.trace()) / int(confusion.sum()))


def _class_accuracy(name: str, right: int, true: int, predicted: int) -> ClassAccuracy:
    if not true and not predicted:
        return ClassAccuracy(name, None, None, None, None)
    wholes = (true + predicted - right, predicted, true, (true + predicted) / 2)
    return ClassAccuracy(name, *(100 * right / whole if whole else 0.0 for whole in wholes))


def resized_scores(scores: Tensor, size: Size) -> Tensor:
    if size_of(scores) == size:
        return scores
    return functional.interpolate(scores, (size.height, size.width), mode="bilinear", align_corners=False)


def labels_from(scores: Tensor, size: Size) -> Tensor:
    """One image's class scores as labels at `size`."""
    # With the classes adjacent in memory, the resize and the argmax are several times faster on a CPU.
    return resized_scores(scores[None].float().contiguous(memory_format=torch.channels_last), size)[0].max(0).indices


@torch.no_grad()
def confusion_matrix(
    network: Network, normalization: Normalization, pairs: Pairs, classes: int, device: torch.device
) -> Tensor:
    """Run `network` on every image, and compare its labels with each mask at the mask's own size."""
    # Loading torchmetrics takes two seconds, which `predict` and `export` need not pay.
    from torchmetrics.functional.classification import multiclass_confusion_matrix

    confusion = torch.zeros(classes, classes, dtype=torch.long, device=device)
    for images, masks in scoring_batches(pairs, max(1, _BATCH_PIXELS // (pairs.size.width * pairs.size.height))):
        with running_network(f"failed on a batch of {len(images)} images to score"):
            batch_scores = network(normalized(images.to(device), normalization))
        for scores, mask in zip(batch_scores, masks, strict=True):
            labels, truth = labels_from(scores, size_of(mask)), mask.to(device).long()
            confusion += multiclass_confusion_matrix(labels, truth, classes, ignore_index=IGNORED, validate_args=False)
    return confusion
