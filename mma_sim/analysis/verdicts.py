"""Whether networks fit their budgets, and by how much."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mma_sim.analysis.budgets import PAPER_BUDGET, SOC_KEYS, Budget
from mma_sim.analysis.load import CoreLoad, Streams, busiest, place_cameras
from mma_sim.analysis.naming import distinct_names
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError
from mma_sim.models import Model, as_estimate
from mma_sim.targets import BYTES_PER_KB, Target

_NO_LIMITS = Budget()


class Workload(NamedTuple):
    """One of several models on a SoC, with the cameras, frame rate and limits that are its own."""

    model: "Estimate | Model"
    budget: Budget = _NO_LIMITS


@dataclass(frozen=True)
class Check:
    """One figure against its limit."""

    budget: str  # time, latency, weights, L3, layers, frame time, C7x load, Arm load or DDR
    model: str | None  # None where all the models count together
    value: float
    limit: float
    unit: str
    error_band: float = 0.0  # of `value`, as a fraction
    lower_bound: bool = False
    is_minimum: bool = False
    value_with_dispatch: float | None = None  # with the time that a board, unlike perfsim, spends between layers

    @property
    def margin(self) -> float:
        """The room that is left, as a share of the limit; below zero if the limit is broken."""
        room = self.value - self.limit if self.is_minimum else self.limit - self.value
        return round(room / self.limit, 12) + 0.0  # a figure that equals its limit passes in any unit

    @property
    def result(self) -> str:
        """pass, fail, or unproven: a lower bound that is within its limit shows nothing."""
        return "fail" if self.margin < 0 else "unproven" if self.lower_bound else "pass"

    @property
    def passed(self) -> bool:
        return self.result == "pass"

    @property
    def within_error_band(self) -> bool:
        """Whether the usual error of a prediction could turn the result round."""
        return self.result != "unproven" and abs(self.limit - self.value) < self.error_band * self.value

    @property
    def fails_with_dispatch(self) -> bool:
        """Whether it passes on the C7x time, and would not with a board's time between layers."""
        return self.passed and self.value_with_dispatch is not None and self.value_with_dispatch > self.limit

    def to_dict(self) -> dict[str, Any]:
        derived = ("margin", "result", "passed", "within_error_band", "fails_with_dispatch")
        return vars(self) | {key: getattr(self, key) for key in derived}


@dataclass(frozen=True)
class Verdict:
    """Every check of some models on one SoC. It is true if they all pass."""

    names: tuple[str, ...]
    estimates: tuple[Estimate, ...]
    budgets: tuple[Budget, ...]  # as applied to each model
    checks: tuple[Check, ...]
    cores: tuple[CoreLoad, ...]  # empty without a frame rate

    @property
    def target(self) -> Target:
        return self.estimates[0].deployment.target

    @property
    def uses_paper_budget(self) -> bool:
        return all(budget == PAPER_BUDGET for budget in self.budgets)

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
        """Whether the usual error of a prediction could turn the whole verdict round."""
        if self.passed:
            return any(item.within_error_band for item in self.checks)
        return all(item.within_error_band for item in self.failures)

    @property
    def fails_with_dispatch(self) -> bool:
        return self.passed and any(item.fails_with_dispatch for item in self.checks)

    @property
    def summary(self) -> str:
        """A few words for a table's cell: `pass`, `pass (close)` or `fail: time, layers`."""
        broken = list({item.budget: None for item in self.checks if item.result == self.result})
        names = ", ".join(broken) if len(broken) <= 3 else f"{broken[0]} and {len(broken) - 1} more"
        close = " (close)" if self.within_error_band or self.fails_with_dispatch else ""
        return f"pass{close}" if self.passed else f"{self.result}{close}: {names}"

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim check --format json` prints."""
        return {
            "target": self.target.name,
            "passed": self.passed,
            "result": self.result,
            "within_error_band": self.within_error_band,
            "fails_with_dispatch": self.fails_with_dispatch,
            "error_band": self.target.error_band,
            "uses_paper_budget": self.uses_paper_budget,
            "checks": [item.to_dict() for item in self.checks],
            "cores": [{"load": core.load, "cameras": list(core.cameras)} for core in self.cores],
            "models": [
                estimate.totals() | {"model": name, "batch": estimate.batch, "budget": budget.applied_limits}
                for name, estimate, budget in zip(self.names, self.estimates, self.budgets, strict=True)
            ],
        }


def check(
    models: "Estimate | Model | Workload | Sequence[Estimate | Model | Workload]", budget: Budget | None = None
) -> Verdict:
    """Check one model, or several that share a SoC. With no limit at all, the MMANet paper's budget applies.

    `budget` holds for every model, except where a `Workload` sets a limit of its own.
    """
    items = models if isinstance(models, list | tuple) and not isinstance(models, Workload) else [models]
    workloads = [item if isinstance(item, Workload) else Workload(item) for item in items]  # type: ignore[arg-type]
    budgets = tuple((budget or _NO_LIMITS).overridden_by(workload.budget) for workload in workloads)
    if not any(applied.limits for applied in budgets):
        budgets = (PAPER_BUDGET,) * len(budgets)
    require_consistent(budgets)
    estimates = tuple(as_estimate(workload.model) for workload in workloads)
    if any(estimate.deployment.target != estimates[0].deployment.target for estimate in estimates):
        raise InputError("models that share a SoC must be estimated for the same target")
    names = tuple(distinct_names([estimate.graph for estimate in estimates]))
    checks = [item for model in zip(names, estimates, budgets, strict=True) for item in _model_checks(*model)]
    if not budgets[0].has_frame_rate:
        return Verdict(names, estimates, budgets, tuple(checks), ())
    cores = _placed(estimates, budgets, [estimate.time_us for estimate in estimates])
    shared = (_load_check(estimates, budgets, cores), *_arm_and_ddr_checks(estimates, budgets))
    return Verdict(names, estimates, budgets, (*shared, *checks), cores)


def require_consistent(budgets: Sequence[Budget]) -> None:
    """Refuse budgets, one for each model, that would leave a model or a limit unchecked."""
    if not budgets:
        raise InputError("there is no model to check")
    if len({budget.has_frame_rate for budget in budgets}) > 1:
        raise InputError("give every model its cameras or fps, or none: a model without them would add no load")
    for key in SOC_KEYS:
        if not budgets[0].has_frame_rate and any(key in budget.limits for budget in budgets):
            raise InputError(f"{key} limits the load of a frame rate, so give fps or cameras too")


def _time_check(name: str, model: str, estimate: Estimate, limit_ms: float) -> Check:
    timed = Check(name, model, estimate.time_us / 1e3, limit_ms, "ms", estimate.error_band, not estimate.complete)
    return replace(timed, value_with_dispatch=(estimate.time_us + estimate.dispatch_time_us) / 1e3)


def _model_checks(model: str, estimate: Estimate, budget: Budget) -> Iterator[Check]:
    if budget.max_time_ms:
        yield _time_check("time", model, estimate, budget.max_time_ms)
    if budget.max_latency_ms:
        yield Check(
            "latency",
            model,
            estimate.call_time_us / 1e3,
            budget.max_latency_ms,
            "ms",
            estimate.error_band,
            not estimate.complete,
        )
    if limit_bytes := budget.weight_limit_bytes(estimate.deployment.target):
        yield Check("weights", model, estimate.weight_bytes / BYTES_PER_KB, limit_bytes / BYTES_PER_KB, "kB")
    if budget.max_l3_kb:
        # What is held in L3 never exceeds L3, so the limit is on what would have to be held.
        yield Check("L3", model, estimate.l3_demand_bytes / BYTES_PER_KB, budget.max_l3_kb, "kB")
    if budget.min_layers:
        yield Check("layers", model, estimate.layer_count, budget.min_layers, "layers", is_minimum=True)


def _placed(
    estimates: Sequence[Estimate], budgets: Sequence[Budget], times_us: Sequence[float]
) -> tuple[CoreLoad, ...]:
    """The cameras on the cores, if each call takes `times_us`. A batched call is taken to be full."""
    streams = [
        Streams(budget.camera_count, budget.camera_fps / estimate.batch * time_us / 1e6)
        for estimate, budget, time_us in zip(estimates, budgets, times_us, strict=True)
    ]
    return place_cameras(streams, estimates[0].deployment.target.cores, min(budget.core_share for budget in budgets))


def _load_check(estimates: Sequence[Estimate], budgets: Sequence[Budget], cores: Sequence[CoreLoad]) -> Check:
    first = estimates[0]
    # For one model the load says the same as its time against a frame's slot, which is what its designer works with.
    if len(estimates) == 1 and (slot_us := budgets[0].frame_slot_us(first.deployment.target, first.batch)):
        return _time_check("frame time", first.model, first, slot_us / 1e3)
    limit = 100 * min(budget.core_share for budget in budgets)
    lower_bound = not all(estimate.complete for estimate in estimates)
    on_board = _placed(estimates, budgets, [estimate.time_us + estimate.dispatch_time_us for estimate in estimates])
    load = Check("C7x load", None, 100 * busiest(cores), limit, "%", first.error_band, lower_bound)
    return replace(load, value_with_dispatch=100 * busiest(on_board))


def _arm_and_ddr_checks(estimates: Sequence[Estimate], budgets: Sequence[Budget]) -> Iterator[Check]:
    """All the cores share these two, which must keep up with the frames as well."""
    target = estimates[0].deployment.target
    model = estimates[0].model if len(estimates) == 1 else None
    lower_bound = not all(estimate.complete for estimate in estimates)
    ddr_gb_per_s = arm_load = 0.0
    for estimate, budget in zip(estimates, budgets, strict=True):
        calls_per_s = budget.camera_count * budget.camera_fps / estimate.batch
        ddr_gb_per_s += calls_per_s * estimate.ddr_bytes / 1e9
        arm_load += calls_per_s * sum(layer.arm_time_us or 0 for layer in estimate.layers) / 1e6
    if arm_load:
        yield Check("Arm load", model, 100 * arm_load, 100, "%", lower_bound=lower_bound)
    asked_gb_per_s = [budget.max_ddr_gb_per_s for budget in budgets if budget.max_ddr_gb_per_s]
    limit = min([target.sustained_ddr_gb_per_s, *asked_gb_per_s])
    yield Check("DDR", model, ddr_gb_per_s, limit, "GB/s", lower_bound=lower_bound)
