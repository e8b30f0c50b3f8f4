"""The totals of an estimate as a vector, so that those of a network's sections add up to the network's own."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import Breakdown
from mma_sim.cost_models.uncertainty import Exposure, Interval, exposure_of, interval_around
from mma_sim.cost_models.work import TimeTotal
from mma_sim.targets.constants import CONSTANTS

_COUNTS = ("macs", "parameters", "weight_bytes", "ddr_bytes", "layer_count")
_EXPOSURE_COLUMNS = (*CONSTANTS, *Exposure._fields[1:])
_NAMES = (
    *Breakdown._fields,
    *_COUNTS,
    "incomplete_layers",
    *(f"{total} {name}" for total in get_args(TimeTotal) for name in _EXPOSURE_COLUMNS),
)
COLUMNS = {name: column for column, name in enumerate(_NAMES)}


def totals_of(estimate: Estimate) -> np.ndarray:
    totals = [*estimate.breakdown, *(getattr(estimate, name) for name in _COUNTS), len(estimate.incomplete_layers)]
    for total in get_args(TimeTotal):
        by_constant_us, *others_us = exposure_of(estimate.timeline, estimate.deployment, total)
        totals += [*(by_constant_us.get(name, 0) for name in CONSTANTS), *others_us]
    return np.array(totals, float)


def _count(name: str) -> property:
    return property(lambda estimate: round(estimate.summed[COLUMNS[name]]))


@dataclass(frozen=True)
class SummedEstimate(Estimate):
    """An estimate with totals and no layers, which is all that a budget asks of one. Its plan has no tasks."""

    summed: list[float]  # by COLUMNS
    peak_live_bytes: int

    macs = _count("macs")
    parameters = _count("parameters")
    weight_bytes = _count("weight_bytes")
    ddr_bytes = _count("ddr_bytes")
    layer_count = _count("layer_count")

    @property
    def breakdown(self) -> Breakdown:
        return Breakdown(*self.summed[: len(Breakdown._fields)])

    @property
    def complete(self) -> bool:
        return not self.summed[COLUMNS["incomplete_layers"]]

    @property
    def l3_demand_bytes(self) -> int:
        return self.peak_live_bytes

    def _interval(self, total: TimeTotal) -> Interval:
        first = COLUMNS[f"{total} {_EXPOSURE_COLUMNS[0]}"]
        values = self.summed[first : first + len(_EXPOSURE_COLUMNS)]
        exposure = Exposure(dict(zip(CONSTANTS, values, strict=False)), *values[len(CONSTANTS) :])
        return interval_around(getattr(self.breakdown, total), exposure, self.deployment)
