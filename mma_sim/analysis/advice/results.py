"""What advice holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mma_sim.analysis.verdicts import Verdict
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.uncertainty import weak_constants
from mma_sim.transforms.edits.screening import Effect, Site, fallback_count

_OUTCOME_KEYS = ("time_us", "board_time_us", "busy_time_us", "call_time_us", "macs", "weight_bytes", "complete")


@dataclass(frozen=True)
class Suggestion:
    """One kind of change, made at all of its sites. The figures compare two estimates of the whole network."""

    sites: tuple[Site, ...] = field(repr=False)  # the best first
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

    @classmethod
    def of(cls, sites: Sequence[Site], before: Estimate, after: Estimate) -> "Suggestion":
        change = sites[0].change
        return cls(
            tuple(sites),
            change.key,
            change.title,
            change.how,
            change.exact,
            *Effect.between(before, after),
            lower_bound=len(after.incomplete_layers) < len(before.incomplete_layers),
            weak_constants=weak_constants(before.timeline, after.timeline, before.deployment),
        )

    def followed_by(self, later: "Suggestion") -> "Suggestion":
        """This and more of the same change, which was estimated with this one made."""
        sums = {key: getattr(self, key) + getattr(later, key) for key in ("sites", *Effect._fields)}
        weak = tuple(dict.fromkeys(self.weak_constants + later.weak_constants))
        return replace(self, lower_bound=self.lower_bound or later.lower_bound, weak_constants=weak, **sums)

    @property
    def is_gain(self) -> bool:
        """The latency falls, and no fallback is added."""
        return self.fallbacks_removed >= 0 and self.call_saving_us > 0

    @property
    def layers(self) -> tuple[str, ...]:
        """One node's name for each site. It is among the `onnx_names` of a layer of the estimate."""
        return tuple(site.edit.subject for site in self.sites)

    def to_dict(self) -> dict[str, Any]:
        return {**self.figures(), "sites": [site.to_dict() for site in self.sites]}

    def figures(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "sites"}


@dataclass(frozen=True)
class Plan:
    """The changes for a time budget, estimated together."""

    sites: tuple[Site, ...] = field(repr=False)
    estimate: Estimate  # with the changes made
    verdict: Verdict = field(repr=False)  # on that estimate, against the whole budget
    spare_us: float  # under the tightest time limit; below zero if even these changes miss it
    has_time_to_spare: bool  # the network met its time limits, so the sites are DSCs that can become standard

    @property
    def meets_budget(self) -> bool:
        """Whether the network passes every limit of the budget, with the changes made."""
        return self.verdict.passed

    def to_dict(self) -> dict[str, Any]:
        return {
            "has_time_to_spare": self.has_time_to_spare,
            "meets_budget": self.meets_budget,
            "spare_us": self.spare_us,
            "verdict": self.verdict.summary,
            **outcome(self.estimate),
            "changes": [{"change": s.change.key, "exact": s.change.exact} | s.to_dict() for s in self.sites],
        }


@dataclass(frozen=True)
class Advice:
    estimate: Estimate
    suggestions: tuple[Suggestion, ...]  # the largest saving first; each is estimated alone, so they do not add up
    plan: Plan | None = None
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
