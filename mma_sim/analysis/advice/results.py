"""What advice holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mma_sim.analysis.verdicts import Verdict
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.uncertainty import weak_constants
from mma_sim.transforms.change_plan import ChangePlan, LeftOut
from mma_sim.transforms.edits.matches import ChangeMatch, EditEffect, fallback_count

_OUTCOME_KEYS = ("time_us", "board_time_us", "busy_time_us", "call_time_us", "macs", "weight_bytes", "complete")


@dataclass(frozen=True)
class Suggestion:
    """One kind of change, applied at all its matches. The savings compare two estimates of the whole network."""

    sites: tuple[ChangeMatch, ...] = field(repr=False)  # its matches, the best first, under their name in the JSON
    estimate: Estimate = field(repr=False, compare=False)  # with this change made
    change: str
    title: str
    how: str
    exact: bool  # it keeps the function, and `optimize` makes it; any other change needs retraining
    saving_us: float  # of busy time: board time, or simulator time if the deployment's timing says so
    call_saving_us: float  # of latency
    macs_change: int
    weight_bytes_change: int
    fallbacks_removed: int
    lower_bound: bool  # it removes an operator whose work is not known, so it may save more
    weak_constants: tuple[str, ...]  # the weakly known constants of the cost model that the saving rests on
    interface: str = ""  # what changes for the model's caller, if anything does

    @classmethod
    def of(cls, matches: Sequence[ChangeMatch], before: Estimate, after: Estimate) -> "Suggestion":
        change = matches[0].change
        return cls(
            tuple(matches),
            after,
            change.key,
            change.title,
            change.how,
            change.exact,
            *EditEffect.between(before, after),
            lower_bound=len(after.incomplete_layers) < len(before.incomplete_layers),
            weak_constants=weak_constants(before.timeline, after.timeline, before.deployment),
            interface=change.interface,
        )

    def followed_by(self, later: "Suggestion") -> "Suggestion":
        """Combine this with `later`, a further round of the same change that was estimated with this one applied."""
        sums = {key: getattr(self, key) + getattr(later, key) for key in ("sites", *EditEffect._fields)}
        weak = tuple(dict.fromkeys(self.weak_constants + later.weak_constants))
        lower_bound = self.lower_bound or later.lower_bound
        return replace(self, estimate=later.estimate, lower_bound=lower_bound, weak_constants=weak, **sums)

    @property
    def is_gain(self) -> bool:
        """The latency falls, and no fallback is added."""
        return self.fallbacks_removed >= 0 and self.call_saving_us > 0

    @property
    def kind(self) -> str:
        """exact, retrain, or interface."""
        return self.sites[0].change.kind

    @property
    def layers(self) -> tuple[str, ...]:
        """One node's name for each match. It is among the `onnx_names` of a layer of the estimate."""
        return tuple(match.edit.subject for match in self.sites)

    def to_dict(self) -> dict[str, Any]:
        return {**self.effects(), "sites": [match.to_dict() for match in self.sites]}

    def effects(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("sites", "estimate")}


@dataclass(frozen=True)
class EstimatedPlan:
    """A set of changes, estimated together. Without a budget it has no verdict."""

    before: Estimate = field(repr=False)
    # The chosen matches. Any that resize tensors come first, and the rest have the new shapes.
    sites: tuple[ChangeMatch, ...] = field(repr=False)
    estimate: Estimate  # with the changes made
    verdict: Verdict | None = field(default=None, repr=False)  # on that estimate, against the whole budget
    spare_us: float = 0.0  # under the tightest time limit; below zero if even these changes miss it
    has_time_to_spare: bool = False  # the network met its limits, so the matches are DSCs that can become standard
    left_out: tuple[LeftOut, ...] = ()
    by_measured_damage: bool = False  # otherwise the matches were chosen by rules of thumb
    needs_new_interface: bool = False  # nobody asked for a change of interface, but nothing else meets the budget

    @property
    def meets_budget(self) -> bool:
        """Whether the network passes every limit of the budget, with the changes made."""
        return self.verdict is None or self.verdict.passed

    @property
    def interface_changes(self) -> tuple[str, ...]:
        """What changes for the model's caller, in words."""
        return tuple(f"{match.edit.what}: {match.change.interface}" for match in self.sites if match.change.interface)

    @property
    def needs_training(self) -> bool:
        return any(match.change.trains and not match.change.exact for match in self.sites)

    @property
    def change_plan(self) -> ChangePlan:
        """The form that is stored, and that `adapt` takes."""
        return ChangePlan.of(self.before, self.sites, self.estimate, self.left_out)

    def to_dict(self) -> dict[str, Any]:
        return {
            "has_time_to_spare": self.has_time_to_spare,
            "meets_budget": self.meets_budget,
            "spare_us": self.spare_us,
            "verdict": None if self.verdict is None else self.verdict.summary,
            **outcome(self.estimate),
            "needs_training": self.needs_training,
            "interface_changes": list(self.interface_changes),
            "changes": [{"change": s.change.key, "exact": s.change.exact} | s.to_dict() for s in self.sites],
            "left_out": [item._asdict() for item in self.left_out],
        }


@dataclass(frozen=True)
class Advice:
    estimate: Estimate
    suggestions: tuple[Suggestion, ...]  # the largest saving first; each is estimated alone, so they do not add up
    plan: EstimatedPlan | None = None
    by_latency: bool = True  # they are ranked by `call_saving_us`; otherwise by `saving_us`

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim advise --format json` prints."""
        return {
            "model": self.estimate.model,
            "target": self.estimate.target,
            "timing": self.estimate.timing,
            **outcome(self.estimate),
            "ranked_by": "call_saving_us" if self.by_latency else "saving_us",
            "suggestions": [suggestion.to_dict() for suggestion in self.suggestions],
            "plan": self.plan and self.plan.to_dict(),
        }


def outcome(estimate: Estimate) -> dict[str, Any]:
    """The totals that a change moves."""
    return {key: getattr(estimate, key) for key in _OUTCOME_KEYS} | {"fallbacks": fallback_count(estimate)}
