"""Making the exact rewrites that gain, in a Graph and in the ONNX model that it came from."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from mma_sim.analysis.budgets import Budget, asked_for
from mma_sim.analysis.optimizer.results import Optimization as Optimization
from mma_sim.analysis.optimizer.selection import RewriteSelection
from mma_sim.analysis.verdicts import check
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError
from mma_sim.files import PathLike, check_output
from mma_sim.models import Model, Settings, as_estimate, is_onnx_model

if TYPE_CHECKING:
    from mma_sim.transforms.onnx.editable_model import EditableModel


def optimize(
    model: "Estimate | Model",
    output: PathLike | None = None,
    *,
    budget: Budget | None = None,
    **settings: Unpack[Settings],
) -> Optimization:
    """Make each rewrite that keeps `model`'s function, cuts its latency, and breaks no limit of `budget` that it met.

    An ONNX file or ModelProto with weights is rewritten, lowered to the release's opset, checked in onnxruntime, and
    written to `output` if that is given; the original is never changed. For any other model, only the gain is worked
    out. The other keywords are those of `estimate`.
    """
    before, budget = as_estimate(model, **settings), asked_for(budget)
    verdict_before = check(before, budget) if budget else None
    if output is not None:
        settings_files = before.deployment.target.source_files + (budget.source_files if budget else ())
        check_output(output, before.graph.source_files + settings_files)
    file, selection = _editable_model(model, before), RewriteSelection(budget)
    if output is not None and file is None and before.graph.onnx_file:
        raise InputError(
            f"cannot write {output}: an Estimate or Graph does not keep the ModelProto that it was read from; "
            "give the ModelProto itself"
        )
    if file and file.has_weights:
        from mma_sim.analysis.optimizer.rewriting import rewrite_model

        result = rewrite_model(before, file, selection, None if output is None else Path(output))
    else:
        after = selection.rewrite(before, file)
        result = Optimization(before, after, selection.rewrites, selection.skipped(after))
    return replace(result, verdict_before=verdict_before, verdict=check(result.after, budget) if budget else None)


def _editable_model(model: object, estimate: Estimate) -> "EditableModel | None":
    """The ONNX model that `estimate` is of, if there is one."""
    proto = model if is_onnx_model(model) else None
    sources = estimate.graph.source_files
    if proto is None and not (sources and estimate.graph.onnx_file):
        return None
    from mma_sim.transforms.onnx.editable_model import EditableModel

    return EditableModel(estimate.graph, proto)
