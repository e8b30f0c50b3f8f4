"""Whether networks fit their budgets, and by how much."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {key: getattr(self, key) for key in ("margin", "result", "passed", "within_error_band")}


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
    def summary(self) -> str:
        """A few words for a table's cell: `pass`, `pass (close)` or `fail: time, layers`."""
        names = ", ".join({item.budget: None for item in self.checks if item.result == self.result})
        close = " (close)" if self.within_error_band else ""
        return f"pass{close}" if self.passed else f"{self.result}{close}: {names}"

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim check --format json` prints."""
        return {
            "target": self.target.name,
            "passed": self.passed,
            "result": self.result,
            "within_error_band": self.within_error_band,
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
    cores, shared_checks = _frame_rate_checks(estimates, budgets)
    return Verdict(names, estimates, budgets, (*shared_checks, *checks), cores)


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
    band, lower_bound = estimate.error_band, not estimate.complete
    if budget.max_time_ms:
        yield Check("time", model, estimate.time_us / 1e3, budget.max_time_ms, "ms", band, lower_bound)
    if budget.max_latency_ms:
        yield Check("latency", model, estimate.call_time_us / 1e3, budget.max_latency_ms, "ms", band, lower_bound)
    if limit_bytes := budget.weight_limit_bytes(estimate.deployment.target):
        yield Check("weights", model, estimate.weight_bytes / BYTES_PER_KB, limit_bytes / BYTES_PER_KB, "kB")
    if budget.max_l3_kb:
        # What is held in L3 never exceeds L3, so the limit is on what would have to be held.
        yield Check("L3", model, estimate.l3_demand_bytes / BYTES_PER_KB, budget.max_l3_kb, "kB")
    if budget.min_layers:
        yield Check("layers", model, estimate.layer_count, budget.min_layers, "layers", is_minimum=True)


def _frame_rate_checks(
    estimates: Sequence[Estimate], budgets: Sequence[Budget]
) -> tuple[tuple[CoreLoad, ...], list[Check]]:
    """The cores, the Arm and DDR must each keep up. A batched call is taken to be full."""
    target = estimates[0].deployment.target
    band, lower_bound = target.error_band, not all(estimate.complete for estimate in estimates)
    streams, ddr_gb_per_s, arm_load = [], 0.0, 0.0
    for estimate, budget in zip(estimates, budgets, strict=True):
        camera_calls_per_s = budget.camera_fps / estimate.batch
        calls_per_s = budget.camera_count * camera_calls_per_s
        streams.append(Streams(budget.camera_count, camera_calls_per_s * estimate.time_us / 1e6))
        ddr_gb_per_s += calls_per_s * estimate.ddr_bytes / 1e9
        arm_load += calls_per_s * sum(layer.arm_time_us or 0 for layer in estimate.layers) / 1e6
    max_load = min(budget.core_share for budget in budgets)
    cores = place_cameras(streams, target.cores, max_load)
    alone = estimates[0] if len(estimates) == 1 else None
    model = alone.model if alone else None
    # For one model the load says the same as its time against a frame's slot, which is what its designer works with.
    if alone and (slot_us := budgets[0].frame_slot_us(target, alone.batch)):
        checks = [Check("frame time", model, alone.time_us / 1e3, slot_us / 1e3, "ms", band, lower_bound)]
    else:
        checks = [Check("C7x load", model, 100 * busiest(cores), 100 * max_load, "%", band, lower_bound)]
    if arm_load:
        checks.append(Check("Arm load", model, 100 * arm_load, 100, "%", lower_bound=lower_bound))
    sustained_gb_per_s = target.ddr_gb_per_s * target.constants["ddr_efficiency"]
    ddr_limit = min([sustained_gb_per_s, *(budget.max_ddr_gb_per_s for budget in budgets if budget.max_ddr_gb_per_s)])
    checks.append(Check("DDR", model, ddr_gb_per_s, ddr_limit, "GB/s", lower_bound=lower_bound))
    return cores, checks
