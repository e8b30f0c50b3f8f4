"""Training an adapted module to give the original's outputs, on samples with no labels."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from random import Random

import torch
from torch import Tensor, nn
from torch.nn import functional

from mma_sim.adapting.recovery.outputs import Validator, output_loss
from mma_sim.adapting.recovery.running import Feed, frozen_copy, run, unchanged
from mma_sim.adapting.recovery.samples import Batch, Samples
from mma_sim.errors import InputError

DEFAULT_STEPS = 200
_BATCH_VALUES = 2**20
_MAX_BATCH_SIZE = 16
_VALIDATIONS = 8
_TRIAL_RATE, _MAX_RATE = 1e-4, 1e-2  # a step moves each weight by about this share of its filter's size
_STEP_LOSS = 0.3  # how far the first full step would move the outputs, as a share of their distance from the original's
_WARMUP_SHARE = 0.1
_MIN_CROP = 0.75  # of the height and width


@torch.enable_grad()
def distil(
    original: nn.Module,
    adapted: nn.Module,
    samples: Samples,
    feed: Feed = unchanged,
    *,
    steps: int = DEFAULT_STEPS,
    on_step: Callable[[int], None] | None = None,
) -> bool:
    """Train `adapted` in place, and keep its best state on the validation samples. False if training did not help.

    It trains in eval mode, since a detector returns something else in training and small batches spoil batch norm.
    A step takes about a million input values, or one sample if that is more.
    """
    if steps < 0:
        raise InputError(f"the number of distillation steps must be 0 or more, not {steps}")
    teacher, student = frozen_copy(original), deepcopy(adapted).eval()
    weights = [weight.requires_grad_() for weight in student.parameters() if weight.is_floating_point()]
    if not steps or not weights:
        return False
    optimizer = _RelativeAdam(weights)
    validator, fitting, random = Validator(teacher, samples), samples.fitting, Random(0)
    size = min(max(fitting.count_within(_BATCH_VALUES), 1), _MAX_BATCH_SIZE, len(fitting))
    best, best_loss = None, validator.loss(student, feed)
    for step in range(1, steps + 1):
        batch = _augmented(fitting.batch(random.sample(range(len(fitting)), size)), random)
        given = run(student, feed(batch), with_gradients=True)
        loss = output_loss(run(teacher, batch), given)
        if not loss.requires_grad or not loss.isfinite():
            break
        loss.backward()
        if step == 1:
            optimizer.step(_TRIAL_RATE)
            before = {name: output.detach() for name, output in given.items()}
            rate = _suitable_rate(float(loss.detach()), float(output_loss(before, run(student, feed(batch)))))
        else:
            optimizer.step(rate * min(step / (_WARMUP_SHARE * steps), 1) * (1 - (step - 1) / steps))
        is_due = (steps - step) % max(steps // _VALIDATIONS, 1) == 0
        if is_due and (new_loss := validator.loss(student, feed)) < best_loss:
            best, best_loss = deepcopy(student.state_dict()), new_loss
        if on_step:
            on_step(step)
    if best is not None:
        adapted.load_state_dict(best)
    return best is not None


def _suitable_rate(loss: float, trial_movement: float) -> float:
    """Scale the rate by a trial step, since networks differ a hundredfold in how far a step moves their outputs."""
    return min(_TRIAL_RATE * math.sqrt(_STEP_LOSS * max(loss, 0) / max(trial_movement, 1e-12)), _MAX_RATE)


class _RelativeAdam:
    """Adam, with each step a share of the size of its filter.

    A dead filter then stays dead. The frozen batch norm after it would multiply any change some hundred times.
    """

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._weights, self._sizes = weights, [_typical_size(weight.detach()) for weight in weights]
        self._moves = [torch.zeros_like(weight) for weight in weights]
        self._adam = torch.optim.Adam(self._moves, lr=1, eps=1e-12, fused=True)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for weight, move in zip(self._weights, self._moves, strict=True):
            move.zero_().grad, weight.grad = weight.grad, None
        self._adam.step()
        for weight, move, size in zip(self._weights, self._moves, self._sizes, strict=True):
            weight.addcmul_(move, size, value=rate)


def _typical_size(weight: Tensor) -> Tensor:
    if weight.ndim < 2:
        return weight.square().mean().sqrt()
    return weight.square().mean(list(range(1, weight.ndim)), keepdim=True).sqrt()


def _augmented(batch: Batch, random: Random) -> Batch:
    """Half the images are cropped and mirrored at random, so that they are not learnt by heart. Other inputs stay."""
    (name, images), *others = batch.items()
    if others or images.ndim != 4 or not images.is_floating_point():
        return batch
    return {name: torch.cat([_cropped(image, random) if random.random() < 0.5 else image for image in images.split(1)])}


def _cropped(image: Tensor, random: Random) -> Tensor:
    share, spatial_shape = random.uniform(_MIN_CROP, 1), image.shape[2:]
    for axis, dim in enumerate(spatial_shape, 2):
        length = max(round(dim * share), 1)
        image = image.narrow(axis, random.randint(0, dim - length), length)
    image = functional.interpolate(image, spatial_shape, mode="bilinear")
    return image.flip(3) if random.random() < 0.5 else image
