"""What adapting a model gave."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mma_sim.analysis.advice.results import EstimatedPlan, outcome
from mma_sim.analysis.verdicts import Verdict
from mma_sim.cost_models.results import Estimate
from mma_sim.transforms.change_plan import ChangePlan

if TYPE_CHECKING:
    from mma_sim.adapting.recovery import Recovery


@dataclass(frozen=True)
class Adaptation:
    module: Any = field(repr=False)  # the adapted nn.Module; None for an ONNX file
    plan: ChangePlan = field(repr=False)  # to store; `apply_changes` rebuilds the module from it
    choice: EstimatedPlan = field(repr=False)  # the matches that were made, and the estimate that was planned for them
    after: Estimate = field(repr=False)  # of the result itself
    verdict: Verdict | None  # on `after`; None without a budget
    needs_training: bool  # a change altered what the network computes, and no samples were there to recover it
    recovery: "Recovery | None" = None  # how far the outputs moved, if there were samples
    followed_a_plan: bool = False
    counts_on_deploy: bool = False  # the verdict is on the result once `deploy` has made its exact rewrites
    notes: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()

    @property
    def before(self) -> Estimate:
        return self.choice.before

    @property
    def meets_budget(self) -> bool:
        return self.verdict is None or self.verdict.passed

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim adapt --format json` prints."""
        planned = self.choice.to_dict()
        return {
            "model": self.before.model,
            "target": self.before.target,
            "before": outcome(self.before),
            "planned": outcome(self.choice.estimate),
            "after": outcome(self.after),
            "meets_budget": self.meets_budget,
            "verdict": None if self.verdict is None else self.verdict.summary,
            "needs_training": self.needs_training,
            "output_shift": self.recovery and self.recovery.to_dict(),
            **{key: planned[key] for key in ("interface_changes", "changes", "left_out")},
            "notes": list(self.notes),
            "files": list(map(str, self.files)),
        }
