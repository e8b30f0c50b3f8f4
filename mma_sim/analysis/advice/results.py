"""What advice holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mma_sim.analysis.edits.screening import Site, fallback_count
from mma_sim.analysis.verdicts import Verdict
from mma_sim.cost_models.results import Estimate

_SUMMED_KEYS = ("sites", "saving_us", "call_saving_us", "macs_change", "fallbacks_removed")
_OUTCOME_KEYS = ("time_us", "call_time_us", "macs", "complete")


@dataclass(frozen=True)
class Suggestion:
    """One kind of change, made at all of its sites. The figures compare two estimates of the whole network."""

    sites: tuple[Site, ...] = field(repr=False)  # the best first
    change: str
    title: str
    how: str
    exact: bool  # it keeps the function, and `optimize` makes it; any other change needs retraining
    saving_us: float  # of C7x time
    call_saving_us: float
    macs_change: int
    fallbacks_removed: int
    lower_bound: bool  # it also saves time on the Arm cores, which is not known

    @classmethod
    def of(cls, sites: Sequence[Site], before: Estimate, after: Estimate) -> "Suggestion":
        change = sites[0].change
        return cls(
            tuple(sites),
            change.key,
            change.title,
            change.how,
            change.exact,
            before.time_us - after.time_us,
            before.call_time_us - after.call_time_us,
            after.macs - before.macs,
            fallback_count(before) - fallback_count(after),
            len(after.incomplete_layers) < len(before.incomplete_layers),
        )

    def followed_by(self, later: "Suggestion") -> "Suggestion":
        """This and more of the same change, which was estimated with this one made."""
        sums = {key: getattr(self, key) + getattr(later, key) for key in _SUMMED_KEYS}
        return replace(self, lower_bound=self.lower_bound or later.lower_bound, **sums)

    @property
    def is_gain(self) -> bool:
        return (self.fallbacks_removed, self.saving_us) > (0, 0)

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
    has_time_to_spare: bool  # the network met the budget as it was, so the sites are DSCs that can become standard

    @property
    def meets_budget(self) -> bool:
        """Whether the predicted time is within the limit. If the estimate is not complete, that proves nothing."""
        return self.spare_us >= 0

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

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim advise --format json` prints."""
        return {
            "model": self.estimate.model,
            "target": self.estimate.target,
            **outcome(self.estimate),
            "suggestions": [suggestion.to_dict() for suggestion in self.suggestions],
            "plan": self.plan and self.plan.to_dict(),
        }


def outcome(estimate: Estimate) -> dict[str, Any]:
    """The totals that a change moves."""
    return {key: getattr(estimate, key) for key in _OUTCOME_KEYS} | {"fallbacks": fallback_count(estimate)}
