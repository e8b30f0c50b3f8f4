"""Whether networks fit their budgets, and by how much."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

from mma_sim.analysis.budgets import PAPER_BUDGET, SOC_KEYS, Budget
from mma_sim.analysis.load import CoreLoad, Load, load_of
from mma_sim.analysis.naming import distinct_names
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.uncertainty import Interval
from mma_sim.errors import InputError
from mma_sim.models import Model, Settings, as_estimates
from mma_sim.targets import BYTES_PER_KB, Target

_NO_LIMITS = Budget()


class Workload(NamedTuple):
    """One of several models on a SoC, with the cameras, frame rate and limits that are its own."""

    model: "Estimate | Model"
    budget: Budget = _NO_LIMITS


@dataclass(frozen=True)
class Check:
    """One predicted value against its limit."""

    budget: str  # time, latency, weights, L3, layers, frame time, C7x load, Arm load or DDR
    model: str | None  # None where all the models count together
    value: float
    limit: float
    unit: str
    interval: tuple[float, float] | None = None  # that `value` is likely in; None for an exact count
    confident: bool = False
    lower_bound: bool = False  # the work of some operator is not known
    is_minimum: bool = False

    @property
    def judged_value(self) -> float:
        """What must be within the limit: the prediction or, for a confident budget, the top of its interval."""
        return self.interval[1] if self.confident and self.interval else self.value

    @property
    def margin(self) -> float:
        """The room that is left, as a share of the limit; below zero if the limit is broken."""
        room = self.judged_value - self.limit if self.is_minimum else self.limit - self.judged_value
        return round(room / self.limit, 12) + 0.0  # a value that equals its limit passes in any unit

    @property
    def result(self) -> str:
        """pass, fail, or unproven: a lower bound that is within its limit shows nothing."""
        return "fail" if self.margin < 0 else "unproven" if self.lower_bound else "pass"

    @property
    def passed(self) -> bool:
        return self.result == "pass"

    @property
    def within_error_band(self) -> bool:
        """Whether the limit is inside the interval, so that a board could give the other result."""
        low, high = self.interval or (self.value, self.value)
        return self.result != "unproven" and low < self.limit < high

    def to_dict(self) -> dict[str, Any]:
        derived = ("margin", "result", "passed", "within_error_band")
        return vars(self) | {key: getattr(self, key) for key in derived}


@dataclass(frozen=True)
class Verdict:
    """Every check of some models on one SoC. It is true if they all pass."""

    names: tuple[str, ...]
    estimates: tuple[Estimate, ...]
    budgets: tuple[Budget, ...]  # as applied to each model
    checks: tuple[Check, ...]
    loads: tuple[Load, ...]  # of each model; empty without a frame rate

    @property
    def target(self) -> Target:
        return self.estimates[0].deployment.target

    @property
    def cores(self) -> tuple[CoreLoad, ...]:
        """Each C7x core's part of the frames; empty without a frame rate."""
        if not self.loads:
            return ()
        cameras = tuple(budget.camera_count / self.target.cores for budget in self.budgets)
        return (CoreLoad(cameras, sum(load.c7x_share for load in self.loads)),) * self.target.cores

    @property
    def uses_paper_budget(self) -> bool:
        return all(budget.is_the_papers for budget in self.budgets)

    @property
    def result(self) -> str:
        results = {item.result for item in self.checks}
        return next((result for result in ("fail", "unproven") if result in results), "pass")

    @property
    def passed(self) -> bool:
        return self.result == "pass"

    def __bool__(self) -> bool:
        return self.passed

    @property
    def failures(self) -> tuple[Check, ...]:
        """The checks that fail or are unproven."""
        return tuple(item for item in self.checks if not item.passed)

    @property
    def within_error_band(self) -> bool:
        """Whether times within their intervals could change a pass to a fail, or a fail to a pass."""
        if self.passed:
            return any(item.within_error_band for item in self.checks)
        return all(item.within_error_band for item in self.failures)

    @property
    def summary(self) -> str:
        """A few words for a table's cell: `pass`, `pass (close)` or `fail: time, layers`."""
        broken = list({item.budget: None for item in self.checks if item.result == self.result})
        names = ", ".join(broken) if len(broken) <= 3 else f"{broken[0]} and {len(broken) - 1} more"
        close = " (close)" if self.within_error_band else ""
        return f"pass{close}" if self.passed else f"{self.result}{close}: {names}"

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim check --format json` prints."""
        return {
            "target": self.target.name,
            "passed": self.passed,
            "result": self.result,
            "within_error_band": self.within_error_band,
            "uses_paper_budget": self.uses_paper_budget,
            "checks": [item.to_dict() for item in self.checks],
            "cores": [{"load": core.load, "cameras": list(core.cameras)} for core in self.cores],
            "models": [
                {
                    **estimate.totals(),
                    **estimate.intervals(),
                    "model": name,
                    "batch": estimate.batch,
                    "budget": budget.applied_limits,
                    "file_problems": [vars(problem) for problem in estimate.plan.file_problems],
                }
                for name, estimate, budget in zip(self.names, self.estimates, self.budgets, strict=True)
            ],
        }


def check(
    models: "Estimate | Model | Workload | Sequence[Estimate | Model | Workload]",
    budget: Budget | None = None,
    **settings: Unpack[Settings],
) -> Verdict:
    """Check one model, or several that share a SoC. With no limit at all, the MMANet paper's budget applies.

    `budget` holds for every model, except where a `Workload` sets a limit of its own. The keywords are those of
    `estimate`, and hold for every model too.
    """
    items = models if isinstance(models, list | tuple) and not isinstance(models, Workload) else [models]
    workloads = [item if isinstance(item, Workload) else Workload(item) for item in items]  # type: ignore[arg-type]
    budgets = tuple((budget or _NO_LIMITS).overridden_by(workload.budget) for workload in workloads)
    if not any(applied.limits for applied in budgets):
        budgets = tuple(map(PAPER_BUDGET.overridden_by, budgets))
    require_consistent(budgets)
    estimates = tuple(as_estimates([workload.model for workload in workloads], **settings))
    if any(estimate.deployment.target != estimates[0].deployment.target for estimate in estimates):
        raise InputError("models that share a SoC must be estimated for the same target")
    names = tuple(distinct_names([estimate.graph for estimate in estimates]))
    checks = [item for model in zip(names, estimates, budgets, strict=True) for item in _model_checks(*model)]
    if not budgets[0].has_frame_rate:
        return Verdict(names, estimates, budgets, tuple(checks), ())
    loads = tuple(map(load_of, estimates, budgets))
    return Verdict(names, estimates, budgets, (*_frame_rate_checks(estimates, budgets, loads), *checks), loads)


def require_consistent(budgets: Sequence[Budget]) -> None:
    """Refuse budgets, one for each model, that would leave a model or a limit unchecked."""
    if not budgets:
        raise InputError("there is no model to check")
    if len({budget.has_frame_rate for budget in budgets}) > 1:
        raise InputError("give every model its cameras or fps, or none: a model without them would add no load")
    for key in SOC_KEYS:
        if not budgets[0].has_frame_rate and any(key in budget.limits for budget in budgets):
            raise InputError(f"{key} limits the load of a frame rate, so give fps or cameras too")


def _model_checks(model: str, estimate: Estimate, budget: Budget) -> Iterator[Check]:
    confident, lower_bound = bool(budget.confident), not estimate.complete
    if limit_ms := budget.max_time_ms:
        interval_ms = _in_ms(estimate.busy_time_interval_us)
        yield Check("time", model, estimate.busy_time_us / 1e3, limit_ms, "ms", interval_ms, confident, lower_bound)
    if limit_ms := budget.max_latency_ms:
        interval_ms = _in_ms(estimate.call_time_interval_us)
        yield Check("latency", model, estimate.call_time_us / 1e3, limit_ms, "ms", interval_ms, confident, lower_bound)
    if limit_bytes := budget.weight_limit_bytes(estimate.deployment.target):
        yield Check("weights", model, estimate.weight_bytes / BYTES_PER_KB, limit_bytes / BYTES_PER_KB, "kB")
    if budget.max_l3_kb:
        # What is held in L3 never exceeds L3, so the limit is on what would have to be held.
        yield Check("L3", model, estimate.l3_demand_bytes / BYTES_PER_KB, budget.max_l3_kb, "kB")
    if budget.min_layers:
        yield Check("layers", model, estimate.layer_count, budget.min_layers, "layers", is_minimum=True)


def _frame_rate_checks(
    estimates: Sequence[Estimate], budgets: Sequence[Budget], loads: Sequence[Load]
) -> Iterator[Check]:
    """The C7x cores, the Arm cores and DDR must each keep up with the frames of all the models."""
    first, target = estimates[0], estimates[0].deployment.target
    model = first.model if len(estimates) == 1 else None
    confident = any(budget.confident for budget in budgets)
    lower_bound = not all(estimate.complete for estimate in estimates)

    # For one model the load says the same as its time against a frame's slot, which is what its designer works with.
    if len(estimates) == 1 and (slot_us := budgets[0].frame_slot_us(target, first.batch)):
        time_ms, interval_ms = first.busy_time_us / 1e3, _in_ms(first.busy_time_interval_us)
        yield Check("frame time", model, time_ms, slot_us / 1e3, "ms", interval_ms, confident, lower_bound)
    else:
        c7x_percent = 100 * sum(load.c7x_share for load in loads)
        limit_percent = 100 * min(budget.core_share for budget in budgets)
        interval = _summed_in_percent(load.c7x_interval for load in loads)
        yield Check("C7x load", model, c7x_percent, limit_percent, "%", interval, confident, lower_bound)

    # Without fallbacks the Arm cores only copy, which is worth a line once it may take half of them.
    arm_percent = 100 * sum(load.arm_share for load in loads)
    interval = _summed_in_percent(load.arm_interval for load in loads)
    if any(estimate.arm_time_us for estimate in estimates) or interval[1] > 50:
        yield Check("Arm load", model, arm_percent, 100, "%", interval, confident, lower_bound)

    asked_gb_per_s = [budget.max_ddr_gb_per_s for budget in budgets if budget.max_ddr_gb_per_s]
    limit_gb_per_s = min([target.sustained_ddr_gb_per_s, *asked_gb_per_s])
    yield Check("DDR", model, sum(load.ddr_gb_per_s for load in loads), limit_gb_per_s, "GB/s", lower_bound=lower_bound)


def _in_ms(interval: Interval) -> tuple[float, float]:
    return interval.low_us / 1e3, interval.high_us / 1e3


def _summed_in_percent(intervals: Iterable[tuple[float, float]]) -> tuple[float, float]:
    """The ends add up, because models that are timed with the same constants err together."""
    lows, highs = zip(*intervals, strict=True)
    return 100 * sum(lows), 100 * sum(highs)
