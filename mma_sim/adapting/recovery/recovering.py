"""The steps that follow a change, in order: refit, distil, and measure what is left."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from mma_sim.adapting.recovery.distilling import DEFAULT_STEPS, distil
from mma_sim.adapting.recovery.feeding import outputs_correspond
from mma_sim.adapting.recovery.fitting import fit_to_original
from mma_sim.adapting.recovery.outputs import OutputShift, output_shift
from mma_sim.adapting.recovery.running import Feed, frozen_copy, unchanged
from mma_sim.adapting.recovery.samples import Samples
from mma_sim.transforms.pytorch import AppliedChanges, WithInterface

_ROUNDING = 1e-4  # of relative error: exact changes leave nothing to distil


@dataclass(frozen=True)
class Recovery:
    """How far the outputs were from the original's after each step."""

    changed: OutputShift
    fitted: OutputShift
    distilled: OutputShift | None  # None if no steps were asked for
    # The smaller input gave outputs of other shapes, so the original was given the smaller input too.
    at_new_size: bool = False

    @property
    def shift(self) -> OutputShift:
        return self.distilled or self.fitted

    def to_dict(self) -> dict[str, Any]:
        steps = {"changed": self.changed, "fitted": self.fitted, "distilled": self.distilled}
        return {name: shift and shift.to_dict() for name, shift in steps.items()} | {"at_new_size": self.at_new_size}


def recover(
    original: nn.Module,
    applied: AppliedChanges,
    samples: Samples,
    feed: Feed = unchanged,
    *,
    steps: int = DEFAULT_STEPS,
    on_step: Callable[[int], None] | None = None,
) -> Recovery:
    """Recover `applied.module` in place. `samples` suit the original; give `feed_for(graph, matches)` as `feed`."""
    network = measured = applied.module
    if isinstance(network, WithInterface) and not isinstance(original, WithInterface):
        # The samples are normalised already, so they skip any layers that take bytes.
        after = {int(position): layers for position, layers in network.after.items()}
        network = network.network
        measured = WithInterface(network, {}, after)
    at_new_size = feed is not unchanged and not outputs_correspond(
        frozen_copy(original), frozen_copy(network), samples, feed
    )
    if at_new_size:
        samples, feed = samples.mapped(feed), unchanged
    changed = fitted = output_shift(original, measured, samples, feed)
    if fit_to_original(original, replace(applied, module=network), samples, feed):
        fitted = output_shift(original, measured, samples, feed)
    distilled = fitted if steps else None
    if fitted.relative_error > _ROUNDING and distil(original, network, samples, feed, steps=steps, on_step=on_step):
        distilled = output_shift(original, measured, samples, feed)
    return Recovery(changed, fitted, distilled, at_new_size)
