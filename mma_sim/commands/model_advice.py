"""Advice on the model that a command names. `advise` and `report` share it, so they show the same plan."""

from dataclasses import replace
from typing import TYPE_CHECKING

from mma_sim.analysis.advice import advise, choose_changes
from mma_sim.analysis.advice.options import ObstacleFinder
from mma_sim.analysis.advice.results import Advice
from mma_sim.analysis.budgets import Budget
from mma_sim.commands.options import ModelOptions
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.errors import InputError, has_extra
from mma_sim.graphs.graph import Graph
from mma_sim.models import design_name, names_module

if TYPE_CHECKING:
    from mma_sim.analysis.advice.modules import ModulePlanner


def advice_on(
    model: str,
    model_options: ModelOptions,
    deployment: Deployment,
    budget: Budget | None,
    *,
    keep: tuple[str, ...] = (),
    changes: tuple[str, ...] | None = None,
    stores_plan: bool = False,
) -> Advice:
    """Advice whose plan holds only what `mmasim adapt` can apply. `stores_plan` asks for a plan even with no budget."""
    # A built-in is plain enough to take its plan, so torch, which is slow to load, is needed only to store one.
    tries_module = stores_plan or (budget and not design_name(model))
    planner = _module_planner(model, model_options, deployment) if tries_module else None
    estimate = planner.estimate if planner else estimate_graph(model_options.load(model), deployment)
    obstacle = planner.obstacle if planner else _file_obstacle(estimate.graph) if budget or stores_plan else None
    advice = advise(estimate, budget, obstacle=obstacle, keep=keep, changes=changes)
    if planner:
        return replace(advice, plan=planner.for_budget(budget, keep=keep, changes=changes, first_try=advice.plan))
    if stores_plan and not advice.plan:
        return replace(advice, plan=choose_changes(estimate, obstacle=obstacle, keep=keep, changes=changes))
    return advice


def _module_planner(model: str, model_options: ModelOptions, deployment: Deployment) -> "ModulePlanner | None":
    """A planner that tries changes on the module, if the model is a whole PyTorch module."""
    if not (names_module(model) and has_extra("torch")) or model_options.start or model_options.end:
        return None
    from mma_sim.analysis.advice.planners import planner_for

    source, graph = model_options.load_module(model, weights=False)
    estimate = estimate_graph(graph, deployment)
    try:
        return planner_for(source.module, estimate)
    except InputError:  # a module that cannot be adapted at all, such as TorchScript's, can still be advised
        return None


def _file_obstacle(graph: Graph) -> ObstacleFinder | None:
    """A check of what can be applied to a whole ONNX file. It allows a uint8 input, as `adapt` asks for the mean."""
    if not graph.onnx_file or graph.nodes != graph.nodes_as_read:
        return None
    from mma_sim.transforms.onnx.applying import OnnxEditor

    try:
        editor = OnnxEditor(graph)
    except InputError:
        return None
    return lambda match: None if match.edit.inputs and match.edit.added else editor.obstacle(match)
