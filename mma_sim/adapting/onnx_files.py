"""From an ONNX file and a budget or a plan to a folder with the changed file."""

from dataclasses import replace
from pathlib import Path

from mma_sim.adapting.folder import MODEL, PLAN, new_folder
from mma_sim.adapting.request import AdaptRequest
from mma_sim.adapting.results import Adaptation
from mma_sim.analysis.advice import choose_changes
from mma_sim.analysis.advice.results import EstimatedPlan
from mma_sim.analysis.budgets import asked_for
from mma_sim.analysis.verdicts import check
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError
from mma_sim.graphs.onnx_reader import graph_from_proto
from mma_sim.transforms.change_plan import ChangePlan, LeftOut, PlanTimes
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.onnx.applying import OnnxEditor

_MAX_FILE_BYTES = 2**31 - 1  # protobuf's limit


def adapt_onnx_file(
    estimate: Estimate, request: AdaptRequest, folder: Path, mean: str | None, scale: str | None
) -> Adaptation:
    """Adapt the whole file that `estimate` describes. `mean` and `scale` are needed if it is to take uint8 input."""
    editor, budget = OnnxEditor(estimate.graph, mean=mean, scale=scale), asked_for(request.budget)
    if request.plan:
        choice = _possible_part(request.plan, estimate, editor)
    elif budget and check(estimate, budget).passed:
        choice = EstimatedPlan(estimate, (), estimate)
    else:
        choice = choose_changes(estimate, budget, obstacle=editor.obstacle, keep=request.keep, changes=request.changes)
    model = editor.apply(choice.sites)
    if model.ByteSize() > _MAX_FILE_BYTES:
        raise InputError(f"the changed {estimate.model} is over 2 GB, which is too large for one ONNX file")
    graph = graph_from_proto(model, estimate.model)
    try:
        after = estimate_graph(graph, estimate.deployment)
    except InputError:  # the deployment names a replaced layer; the plan's estimate has the new names
        after = choice.estimate
    plan = replace(choice.change_plan, after=PlanTimes.of(after))
    with new_folder(folder) as staged:
        plan.save(staged / PLAN)
        (staged / MODEL).write_bytes(model.SerializeToString())
    notes = ["To train it, adapt the PyTorch module that it was exported from; --changes exact needs no training."]
    return Adaptation(
        None,
        plan,
        choice,
        after,
        check(after, budget) if budget else None,
        choice.needs_training,
        followed_a_plan=request.plan is not None,
        notes=tuple(notes * choice.needs_training),
        files=(folder / MODEL, folder / PLAN),
    )


def _possible_part(plan: ChangePlan, estimate: Estimate, editor: OnnxEditor) -> EstimatedPlan:
    network = IndexedNetwork(estimate)
    reasons = {match: editor.obstacle(match) for match in plan.matches(network)}
    for match, reason in reasons.items():
        if reason and (match.edit.resizes or match.edit.inputs):
            remedy = "" if match.edit.resizes else "; give --mean and --scale"
            raise InputError(f"the file cannot take the plan's '{match.change.key}': {reason}{remedy}")
    matches = tuple(match for match, reason in reasons.items() if not reason)
    left_out = tuple(
        LeftOut(match.change.key, match.edit.subject, reason) for match, reason in reasons.items() if reason
    )
    return EstimatedPlan(estimate, matches, network.after([match.edit for match in matches]), left_out=left_out)
