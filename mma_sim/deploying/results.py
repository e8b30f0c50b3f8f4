"""What `deploy` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mma_sim.analysis.advice.results import Suggestion
from mma_sim.analysis.verdicts import Verdict
from mma_sim.cost_models.results import Estimate
from mma_sim.deploying.compile_options import CompileOptions
from mma_sim.deploying.heads import Detector
from mma_sim.transforms.pixels import PixelScaling


class OptionSaving(NamedTuple):
    """The latency that `uint8_input` or `uint8_labels` saves, or would save if it were chosen too."""

    option: str
    chosen: bool
    saving_us: float  # below zero if it costs time


@dataclass(frozen=True)
class DeployedModel:
    folder: Path
    files: tuple[str, ...]
    before: Estimate  # of the model as it was given
    after: Estimate  # of model.onnx, compiled with `options`
    options: CompileOptions  # as in options.json
    opset: int
    rewrites: tuple[Suggestion, ...]
    savings: tuple[OptionSaving, ...]
    normalisation: PixelScaling | None  # in the model if it takes bytes, or else for the application to apply
    detector: Detector | None
    max_error: float  # between the two models' outputs, as a share of an output's largest value
    verdict: Verdict | None  # on `after`, if there was a budget
    takes_images: bool  # so that a folder of them is enough to compile it
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim deploy --format json` prints."""
        return {
            "model": self.before.model,
            "target": self.after.target,
            "tidl": self.after.tidl,
            "folder": str(self.folder),
            "files": list(self.files),
            "opset": self.opset,
            "before": _outcome(self.before),
            "after": _outcome(self.after),
            "rewrites": [rewrite.to_dict() for rewrite in self.rewrites],
            "savings": [saving._asdict() for saving in self.savings],
            "fallbacks": self.fallbacks(),
            "normalisation": self.normalisation and self.normalisation._asdict(),
            "detector": self.detector and self.detector.to_dict(),
            "options": self.options,
            "max_error": self.max_error,
            "verdict": self.verdict and self.verdict.summary,
            "notes": list(self.notes),
        }

    def fallbacks(self) -> list[dict[str, Any]]:
        """The layers of model.onnx that run on the Arm cores."""
        return [
            {
                "layer": layer.name,
                "op": layer.op,
                "arm_time_us": layer.arm_time_us,
                "reasons": [why.reason for why in layer.fallbacks],
            }
            for layer in self.after.layers
            if layer.on_arm
        ]


def _outcome(estimate: Estimate) -> dict[str, Any]:
    return {
        **estimate.totals(),
        **estimate.intervals(),
        "file_problems": [vars(problem) for problem in estimate.plan.file_problems],
    }
