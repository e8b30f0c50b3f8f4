"""Making the exact rewrites that gain, in a Graph and in the ONNX file that it came from."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mma_sim.analysis.advice.results import Suggestion, outcome
from mma_sim.analysis.edits.edit import Edit
from mma_sim.analysis.edits.screening import Site, best_together, by_change, find_sites
from mma_sim.analysis.edits.survey import Survey
from mma_sim.analysis.rewrites import REWRITES
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError
from mma_sim.files import PathLike, check_output
from mma_sim.models import Model, load_graph
from mma_sim.parsing import InputShape

if TYPE_CHECKING:
    from onnx import ModelProto

    from mma_sim.analysis.optimizer.onnx_file import OnnxFile

_MAX_ROUNDS = 8  # a round can halve a chain of convolutions, or open the way for another rewrite
_NOT_ONNX = (".py", ".pt", ".pth")


class Skipped(NamedTuple):
    """A rewrite that would gain, but cannot be made in this file."""

    change: str
    layer: str
    reason: str


@dataclass(frozen=True)
class Optimization:
    before: Estimate
    after: Estimate  # its deployment names the layers of the new model
    rewrites: tuple[Suggestion, ...]  # one a kind; each was estimated with the earlier ones made, so they add up
    skipped: tuple[Skipped, ...] = ()
    has_weights: bool = False  # without them nothing can be checked or written
    max_error: float | None = None  # between the two models' outputs, as a share of an output's largest value
    path: Path | None = None  # of the file, if one was written
    model: "ModelProto | None" = field(default=None, repr=False)  # the rewritten one, with its weights inside

    @property
    def saving_us(self) -> float:
        return self.before.time_us - self.after.time_us

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim optimize --format json` prints."""
        return {
            "model": self.before.model,
            "target": self.before.target,
            "before": outcome(self.before),
            "after": outcome(self.after),
            "saving_us": self.saving_us,
            "rewrites": [rewrite.to_dict() for rewrite in self.rewrites],
            "skipped": [item._asdict() for item in self.skipped],
            "has_weights": self.has_weights,
            "max_error": self.max_error,
            "path": self.path and str(self.path),
        }


def optimize(
    model: "Estimate | Model",
    output: PathLike | None = None,
    *,
    deployment: Deployment | None = None,
    input_shape: InputShape | None = None,
) -> Optimization:
    """Make each rewrite that keeps `model`'s function and is predicted to gain.

    An ONNX file or ModelProto with weights is rewritten, checked in onnxruntime, and written to `output` if that is
    given; the original is never changed. For any other model, only the gain is worked out.
    """
    if not isinstance(model, Estimate):
        before = estimate_graph(load_graph(model, input_shape), deployment or Deployment())
    elif deployment or input_shape:
        raise InputError("an Estimate has its own deployment and input shape; give these with the model itself")
    else:
        before = model
    proto = model if "onnx" in sys.modules and isinstance(model, sys.modules["onnx"].ModelProto) else None
    sources = before.graph.source_files
    if output is not None:
        check_output(output, sources + before.deployment.target.source_files)
    if proto is None and (not sources or sources[0].suffix.lower() in _NOT_ONNX):
        return Optimization(before, *_rewritten(before, None))
    from mma_sim.analysis.optimizer.onnx_file import OnnxFile

    file = OnnxFile(before.graph, proto)
    after, rewrites, skipped = _rewritten(before, file)
    if not file.has_weights:
        return Optimization(before, after, rewrites, skipped)
    rewritten = file.finished()
    max_error = file.check(rewritten) if rewrites else 0.0
    after = Survey(after).estimate_of(file.graph_of(rewritten))
    path = None if output is None else file.write(rewritten, output)
    return Optimization(before, after, rewrites, skipped, True, max_error, path, rewritten)


def _rewritten(
    estimate: Estimate, file: "OnnxFile | None"
) -> tuple[Estimate, tuple[Suggestion, ...], tuple[Skipped, ...]]:
    made: dict[str, Suggestion] = {}
    refused: dict[tuple[object, ...], Skipped] = {}
    for _ in range(_MAX_ROUNDS):
        survey, refusals = Survey(estimate), len(refused)
        sites = [site for site in find_sites(survey, REWRITES) if _key(site) not in refused]
        edits: list[Edit] = []
        for group in by_change(_allowed(best_together(sites), file, refused)):
            trial = survey.after(edits + [site.edit for site in group])
            if (step := Suggestion.of(group, estimate, trial)).is_gain:
                edits += [site.edit for site in group]
                made[step.change] = made[step.change].followed_by(step) if step.change in made else step
                estimate = trial
        if file:
            file.apply(edits)
        if not edits and len(refused) == refusals:
            break
    still_there = {node.name for node in estimate.graph.nodes}
    skipped = tuple(item for item in dict.fromkeys(refused.values()) if item.layer in still_there)
    return estimate, tuple(made.values()), skipped


def _allowed(sites: Iterable[Site], file: "OnnxFile | None", refused: dict[tuple[object, ...], Skipped]) -> list[Site]:
    """The `sites` that the file can take. The others go into `refused`, so that the next round tries their rivals."""
    allowed = []
    for site in sites:
        if file and (reason := file.objection(site.edit)):
            refused[_key(site)] = Skipped(site.change.key, site.edit.subject, reason)
        else:
            allowed.append(site)
    return allowed


def _key(site: Site) -> tuple[object, ...]:
    added = ((node.op, node.attributes.get("kernel_shape")) for node in site.edit.added)
    return (site.change.key, site.edit.subject, site.edit.what, *added)
