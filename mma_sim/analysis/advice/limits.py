"""The limits of a budget that changes can help with, and how much each layer contributes to each."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.verdicts import Check, Verdict, check
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.errors import InputError
from mma_sim.targets import BYTES_PER_KB
from mma_sim.transforms.edits.matches import BUSY_TIME, LATENCY, ChangeMatch, Saving, layer_key, output_bytes

ARM_LOAD = "Arm load"
# A verdict's checks on time, each with the saving that counts towards it.
TIME_LIMITS = {"time": BUSY_TIME, "frame time": BUSY_TIME, "latency": LATENCY}


class BudgetMetric(NamedTuple):
    """A quantity that a budget limits, such as latency or weight bytes."""

    total: Callable[[Estimate], float]
    by_layer: Callable[[Estimate, Check], Mapping[str, float]]  # by `layer_key`
    share: str  # the field of a match's `RemainingShares` that says what is left of a layer's part
    saving: Callable[[ChangeMatch], float] | None = None  # one match's whole saving, if it is more than its layers'


def _each(metric: str) -> Callable[[Estimate, Check], Mapping[str, float]]:
    return lambda estimate, limit: _by_key(estimate.layers, attrgetter(metric))


def _by_key(layers: Iterable[LayerEstimate], metric: Callable[[LayerEstimate], float]) -> dict[str, float]:
    """Sum `metric` by `layer_key`. The pieces of a Split or of a large Resize share a key."""
    totals: dict[str, float] = {}
    for item in layers:
        totals[layer_key(item)] = totals.get(layer_key(item), 0) + metric(item)
    return totals


def _busy_times_us(estimate: Estimate, limit: Check) -> Mapping[str, float]:
    return _each("board_time_us" if estimate.timing == "board" else "time_us")(estimate, limit)


def _overflowing_bytes(estimate: Estimate, limit: Check) -> Mapping[str, float]:
    """The tensors that are read or written while more than the limit is live, by the layer that writes them."""
    over = [item.layer for item in estimate.layers if item.live_bytes > limit.limit * BYTES_PER_KB]
    names = {tensor.name for layer in over for tensor in layer.inputs + layer.outputs}
    return _by_key((item for item in estimate.layers if item.layer.outputs[0].name in names), output_bytes)


_BUSY = BudgetMetric(attrgetter("busy_time_us"), _busy_times_us, "time", BUSY_TIME)
# In the order that they are met in: what lowers an earlier one mostly helps with the later ones too.
BUDGET_METRICS = {
    "weights": BudgetMetric(
        attrgetter("weight_bytes"), _each("weight_bytes"), "weights", lambda s: -s.weight_bytes_change
    ),
    "L3": BudgetMetric(attrgetter("l3_demand_bytes"), _overflowing_bytes, "output"),
    ARM_LOAD: BudgetMetric(
        lambda estimate: estimate.call_time_us - estimate.busy_time_us,
        _each("arm_time_us"),
        "time",
        lambda match: match.call_saving_us - match.saving_us,
    ),
    "time": _BUSY,
    "frame time": _BUSY,
    "latency": BudgetMetric(attrgetter("call_time_us"), _each("latency_us"), "time", LATENCY),
    "DDR": BudgetMetric(attrgetter("ddr_bytes"), _each("ddr_bytes"), "ddr"),
}


def limited_times(estimate: Estimate, budget: Budget) -> list[Saving]:
    """The savings that count towards `budget`, that of the tightest limit first."""
    if not budget.limits_time:
        raise InputError("advice needs a limit on time: give a frame rate (fps), a latency or a C7x time as well")
    verdict = check(estimate, budget)
    # Offloading is what lowers the Arm load most, and latency is what shows that.
    savings = TIME_LIMITS | ({ARM_LOAD: LATENCY} if ARM_LOAD in failing(verdict) else {})
    checks = sorted(verdict.checks, key=lambda item: item.margin)
    return list(dict.fromkeys(savings[item.budget] for item in checks if item.budget in savings))


def failing(verdict: Verdict) -> dict[str, Check]:
    return {item.budget: item for item in verdict.checks if item.result == "fail"}


def spare_us(verdict: Verdict) -> float:
    """The time left under the tightest time limit; below zero if it is exceeded."""
    return min(item.margin * item.limit * 1e3 for item in verdict.checks if item.budget in TIME_LIMITS)
