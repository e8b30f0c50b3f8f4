"""`mmasim advise`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mma_sim.analysis.advice import advise, choose_changes
from mma_sim.analysis.advice.options import Obstacle
from mma_sim.analysis.budgets import Budget
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.change_options import change_options
from mma_sim.commands.options import FILE, MODEL, ModelOptions, deployment_options, format_option, model_options
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.errors import InputError, has_extra
from mma_sim.files import check_output
from mma_sim.graphs.graph import Graph
from mma_sim.models import design_name, names_module
from mma_sim.reports.advice import advice_rows, print_advice
from mma_sim.reports.tables import print_message, print_result

if TYPE_CHECKING:
    from mma_sim.analysis.advice.modules import ModulePlanner


@click.command()
@click.argument("model", type=MODEL)
@click.option("-o", "--output", type=FILE, metavar="PLAN.json", help="Write the plan, for `mmasim adapt --plan`.")
@click.option(
    "--layers", "every_layer", is_flag=True, help="Explain every change, and list the layers that it affects."
)
@change_options
@budget_options
@model_options
@deployment_options
@format_option
def command(
    model: str,
    output: Path | None,
    every_layer: bool,
    changes: tuple[str, ...],
    keep: tuple[str, ...],
    budget: Budget | None,
    model_options: ModelOptions,
    deployment: Deployment,
    output_format: str,
) -> None:
    """Rank the changes that would make MODEL faster.

    An exact change keeps the outputs the same. Others need retraining, or change the model's input or output.

    With a budget, also plan the set of changes that meets it with the least loss of accuracy. The plan changes the
    input or output only if --changes asks for that, or if nothing else meets the budget.
    """
    # A built-in is plain enough to take its plan, so torch, which is slow to load, is needed only to store one.
    tries_module = output or (budget and not design_name(model))
    planner = _module_planner(model, model_options, deployment) if tries_module else None
    estimate = planner.estimate if planner else estimate_graph(model_options.load(model), deployment)
    inputs = (*estimate.graph.source_files, *deployment.target.source_files, *(budget.source_files if budget else ()))
    if output:
        check_output(output, inputs)
    obstacle = planner.obstacle if planner else _file_obstacle(estimate.graph) if budget or output else None
    advice = advise(estimate, budget, obstacle=obstacle, keep=keep, changes=changes or None)
    if planner:
        plan = planner.for_budget(budget, keep=keep, changes=changes or None, first_try=advice.plan)
        advice = replace(advice, plan=plan)
    if output:
        plan = advice.plan or choose_changes(estimate, obstacle=obstacle, keep=keep, changes=changes or None)
        plan.change_plan.save(output, inputs)
        advice = replace(advice, plan=plan)
    print_result(output_format, advice.to_dict(), advice_rows(advice), lambda: print_advice(advice, every_layer))
    if output:
        print_message(f"Wrote {output}")


def _module_planner(model: str, model_options: ModelOptions, deployment: Deployment) -> "ModulePlanner | None":
    """For the whole of a PyTorch module, so that its plan holds only what `mmasim adapt` can make."""
    if not (names_module(model) and has_extra("torch")) or model_options.start or model_options.end:
        return None
    from mma_sim.analysis.advice.planners import planner_for

    source, graph = model_options.load_module(model, weights=False)
    estimate = estimate_graph(graph, deployment)
    try:
        return planner_for(source.module, estimate)
    except InputError:  # a module that cannot be adapted at all, such as TorchScript's, can still be advised
        return None


def _file_obstacle(graph: Graph) -> Obstacle | None:
    """The same for the whole of an ONNX file with its weights. `adapt` asks for the mean and scale of a uint8 input."""
    if not graph.onnx_file or graph.nodes != graph.nodes_as_read:
        return None
    from mma_sim.transforms.onnx.applying import OnnxEditor

    try:
        editor = OnnxEditor(graph)
    except InputError:
        return None
    return lambda site: None if site.edit.inputs and site.edit.added else editor.obstacle(site)
