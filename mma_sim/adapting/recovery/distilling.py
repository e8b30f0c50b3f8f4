"""Training an adapted module to give the original's outputs, on samples with no labels."""

from collections.abc import Callable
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
_RATE = 2e-3  # each step moves a weight by about this share of its tensor's typical size
_MIN_WEIGHT_SIZE = 1e-2
_WARMUP_SHARE = 0.1
_MIN_CROP = 0.6  # of the height and width


def distil(
    original: nn.Module,
    adapted: nn.Module,
    samples: Samples,
    feed: Feed = unchanged,
    *,
    steps: int = DEFAULT_STEPS,
    on_step: Callable[[int], None] | None = None,
) -> bool:
    """Train `adapted` in place, and keep its best state on the validation samples. False if that is the first.

    It trains in eval mode, since a detector returns something else in training and small batches spoil batch norm.
    A step takes about a million input values, or one sample if that is more.
    """
    if steps < 0:
        raise InputError(f"the number of distillation steps must be 0 or more, not {steps}")
    teacher, student = frozen_copy(original), deepcopy(adapted).eval()
    weights = [weight.requires_grad_() for weight in student.parameters() if weight.is_floating_point()]
    if not steps or not weights:
        return False
    optimizer = torch.optim.Adam([{"params": [weight], "lr": _learning_rate(weight)} for weight in weights])
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (_WARMUP_SHARE * steps), 1) * (1 - step / steps)
    )
    validator, fitting, random = Validator(teacher, samples), samples.fitting, Random(0)
    size = min(max(fitting.count_within(_BATCH_VALUES), 1), _MAX_BATCH_SIZE, len(fitting))
    best, best_loss = None, validator.loss(student, feed)
    for step in range(1, steps + 1):
        batch = _augmented(fitting.batch(random.sample(range(len(fitting)), size)), random)
        loss = output_loss(run(teacher, batch), run(student, feed(batch), with_gradients=True))
        if not loss.requires_grad or not loss.isfinite():
            break
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        is_due = (steps - step) % max(steps // _VALIDATIONS, 1) == 0
        if is_due and (new_loss := validator.loss(student, feed)) < best_loss:
            best, best_loss = deepcopy(student.state_dict()), new_loss
        if on_step:
            on_step(step)
    if best is not None:
        adapted.load_state_dict(best)
    return best is not None


def _learning_rate(weight: Tensor) -> float:
    return _RATE * max(float(weight.detach().square().mean().sqrt()), _MIN_WEIGHT_SIZE)


def _augmented(batch: Batch, random: Random) -> Batch:
    """Images cropped and mirrored at random, so that a few hundred are not learnt by heart. Other inputs stay."""
    (name, images), *others = batch.items()
    if others or images.ndim != 4 or not images.is_floating_point():
        return batch
    return {name: torch.cat([_cropped(image[None], random) for image in images])}


def _cropped(image: Tensor, random: Random) -> Tensor:
    share, plane = random.uniform(_MIN_CROP, 1), image.shape[2:]
    for axis, side in enumerate(plane, 2):
        length = max(round(side * share), 1)
        image = image.narrow(axis, random.randint(0, side - length), length)
    image = functional.interpolate(image, plane, mode="bilinear")
    return image.flip(3) if random.random() < 0.5 else image
