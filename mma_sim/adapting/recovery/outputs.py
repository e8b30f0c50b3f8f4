"""How far an adapted module's outputs are from the original's."""

import math
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mma_sim.adapting.recovery.running import LABELS, Feed, Outputs, frozen_copy, main_output, run, unchanged
from mma_sim.adapting.recovery.samples import Samples
from mma_sim.errors import InputError

_TINY = 1e-12
_VALIDATION_VALUES = 2**22
_COLOURS = 3
# Beside the divergence of the class probabilities, which ignores the scores of unlikely classes.
_SCORE_ERROR_WEIGHT = 0.25


@dataclass(frozen=True)
class OutputShift:
    relative_error: float  # |adapted - original| / |original|
    top1_kept: float | None  # the share of images or pixels whose best class is the same; None if there are no classes
    samples: int

    def __str__(self) -> str:
        kept = "" if self.top1_kept is None else f" and {self.top1_kept:.1%} of the top-1 answers are the same"
        plural = "s" if self.samples > 1 else ""
        return f"the outputs moved by {self.relative_error:.1%}{kept}, on {self.samples} held-out sample{plural}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def output_shift(original: nn.Module, adapted: nn.Module, samples: Samples, feed: Feed = unchanged) -> OutputShift:
    """Measured on the held-out samples. Several outputs count alike, whatever their sizes."""
    original, adapted = frozen_copy(original), frozen_copy(adapted)
    squares: dict[str, Tensor] = {}
    same_answers = answers = 0
    for batch in samples.held_out.batches():
        wanted, given = run(original, batch), run(adapted, feed(batch))
        for name, target, result in _compared(wanted, given):
            sums = torch.stack([(result - target).square().sum(), target.square().sum()]).double()
            squares[name] = squares.get(name, 0) + sums
        if (same := _same_answers(wanted, given)) is not None:
            same_answers, answers = same_answers + int(same.sum()), answers + same.numel()
    ratios = [float(error / size.clamp(min=_TINY)) for error, size in squares.values()]
    return OutputShift(math.sqrt(fmean(ratios)), same_answers / answers if answers else None, len(samples.held_out))


def output_loss(wanted: Outputs, given: Outputs) -> Tensor:
    """What recovery minimises: squared error as a share of each output's variance, and for classes their divergence."""
    losses = []
    for name, target, result in _compared(wanted, given):
        loss = functional.mse_loss(result, target) / _variance(target)
        if name == _class_scores(wanted):
            logs = result.log_softmax(1), target.log_softmax(1)
            divergence = functional.kl_div(*logs, log_target=True, reduction="none").sum(1).mean()
            loss = _SCORE_ERROR_WEIGHT * loss + divergence
        losses.append(loss)
    return torch.stack(losses).mean()


def label_loss(wanted: Outputs, given: Outputs) -> float:
    """The share of labels that differ, if `given` has labels. Scores alone would not show that they are coarser."""
    same = _same_answers(wanted, given) if LABELS in given else None
    return 0.0 if same is None else 1 - float(same.float().mean())


def random_projection(outputs: Outputs, generator: torch.Generator) -> Tensor:
    """A random weighted sum of `outputs`. On average, the square of a small change in it is that change's loss.

    So one backward pass gives the loss of a change anywhere in the network, sample by sample (Hutchinson's estimator).
    """

    def noise(like: Tensor) -> Tensor:
        return (torch.randint(2, like.shape, generator=generator) * 2 - 1).to(like)

    terms = []
    for name, output, _ in _compared(outputs, outputs):
        values = output.detach()
        weights = noise(values) / (values[0].numel() * _variance(values)).sqrt()
        if name == _class_scores(outputs):
            probabilities = values.softmax(1)
            roots = probabilities.sqrt() * noise(values)
            fisher = (roots - probabilities * roots.sum(1, keepdim=True)) / math.sqrt(2 * values[0, 0].numel())
            weights = math.sqrt(_SCORE_ERROR_WEIGHT) * weights + fisher
        terms.append((weights * output).sum())
    return torch.stack(terms).sum() / math.sqrt(len(terms))


class Validator:
    """Scores states of an adapted module against the original's outputs on the validation samples."""

    def __init__(self, original: nn.Module, samples: Samples, values: int = _VALIDATION_VALUES) -> None:
        batches = samples.validation.within(values).batches()
        self._cases = [(batch, run(original, batch)) for batch in batches]

    def loss(self, adapted: nn.Module, feed: Feed) -> float:
        """Infinite for a module that gives NaN, so that it is never the best."""
        pairs = ((wanted, run(adapted, feed(batch))) for batch, wanted in self._cases)
        loss = fmean(float(output_loss(wanted, given)) + label_loss(wanted, given) for wanted, given in pairs)
        return loss if math.isfinite(loss) else math.inf


def _class_scores(outputs: Outputs) -> str | None:
    """The name of the output that holds class scores, judging by its shape. None for a detector's several heads."""
    if (name := main_output(outputs)) is None or LABELS in outputs:
        return name
    shape = outputs[name].shape
    is_picture = len(shape) == 4 and shape[1] == _COLOURS
    return name if len(shape) in (2, 4) and shape[1] > 1 and not is_picture else None


def _variance(output: Tensor) -> Tensor:
    """The variance around each channel's own mean, so that a detector's constant biases do not count as signal."""
    has_positions = output.ndim > 2 and math.prod(output.shape[2:]) > 1
    centred = output - output.mean([0, *range(2, output.ndim)] if has_positions else None, keepdim=True)
    return centred.square().mean().clamp(min=1e-6 * float(output.square().mean()) + _TINY)


def comparable(wanted: Outputs, given: Outputs) -> list[tuple[str, Tensor, Tensor]]:
    """The floating-point outputs that both have, the adapted one resized to the original's height and width."""
    pairs = []
    for name, target in wanted.items():
        if name == LABELS or name not in given or not target.is_floating_point() or not target.numel():
            continue
        result = given[name].float()
        if result.ndim == target.ndim == 4 and result.shape[2:] != target.shape[2:]:
            result = functional.interpolate(result, target.shape[2:], mode="bilinear")
        if result.shape == target.shape:
            pairs.append((name, target.float(), result))
    return pairs


def _compared(wanted: Outputs, given: Outputs) -> list[tuple[str, Tensor, Tensor]]:
    if not (pairs := comparable(wanted, given)):
        raise InputError("samples are of no use here: the two modules share no floating-point output of one shape")
    return pairs


def _same_answers(wanted: Outputs, given: Outputs) -> Tensor | None:
    """For each image or pixel, whether the best class is the same. None if the outputs are not classes."""
    if (name := _class_scores(wanted)) is None:
        return None
    scores = next(result for each, _, result in _compared(wanted, given) if each == name)
    labels, others = wanted.get(LABELS, wanted[name].argmax(1)), given.get(LABELS, scores.argmax(1))
    if scores.ndim == 4:
        labels, others = (each.reshape(len(each), 1, *each.shape[-2:]).float() for each in (labels, others))
        others = functional.interpolate(others, labels.shape[2:], mode="nearest-exact")
    return labels.flatten() == others.flatten()
