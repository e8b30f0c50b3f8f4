"""What `optimize` returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mma_sim.analysis.advice.results import Suggestion, outcome
from mma_sim.analysis.verdicts import Verdict
from mma_sim.cost_models.results import Estimate
from mma_sim.transforms.onnx.versions import Lowering

if TYPE_CHECKING:
    from onnx import ModelProto


class Skipped(NamedTuple):
    """A rewrite that would gain, but cannot be made in this file or within the budget."""

    change: str
    layer: str
    reason: str


@dataclass(frozen=True)
class Optimization:
    before: Estimate
    after: Estimate  # its deployment names the layers of the new model
    rewrites: tuple[Suggestion, ...]  # one a kind; each was estimated with the earlier ones made, so they add up
    skipped: tuple[Skipped, ...] = ()
    verdict_before: Verdict | None = field(default=None, repr=False)  # both are None without a budget
    verdict: Verdict | None = field(default=None, repr=False)
    # The rest are None unless the model is ONNX and has its weights.
    model: "ModelProto | None" = field(default=None, repr=False)  # the rewritten one, with its weights inside
    lowering: Lowering | None = None
    max_error: float | None = None  # between the two models' outputs, as a share of an output's largest value
    path: Path | None = None  # of the file, if one was written

    @property
    def has_weights(self) -> bool:
        """Without them nothing can be checked or written."""
        return self.model is not None

    @property
    def saving_us(self) -> float:
        """Of board time, or of simulator time if the deployment's timing says so."""
        return self.before.busy_time_us - self.after.busy_time_us

    @property
    def call_saving_us(self) -> float:
        """Of latency."""
        return self.before.call_time_us - self.after.call_time_us

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim optimize --format json` prints."""
        deployment = self.after.deployment
        return {
            "model": self.before.model,
            "target": self.before.target,
            "tidl": self.before.tidl,
            "timing": self.before.timing,
            "before": outcome(self.before) | _verdict_summary(self.verdict_before),
            "after": outcome(self.after) | _verdict_summary(self.verdict),
            "saving_us": self.saving_us,
            "call_saving_us": self.call_saving_us,
            "rewrites": [rewrite.to_dict() for rewrite in self.rewrites],
            "skipped": [item._asdict() for item in self.skipped],
            "lowering": self.lowering and self.lowering.to_dict(),
            "names": {key: list(getattr(deployment, key)) for key in ("layers_16bit", "weights_16bit", "deny")},
            "has_weights": self.has_weights,
            "max_error": self.max_error,
            "path": self.path and str(self.path),
        }


def _verdict_summary(verdict: Verdict | None) -> dict[str, str]:
    return {} if verdict is None else {"verdict": verdict.summary}
