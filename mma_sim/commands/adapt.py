"""`mmasim adapt`."""

from contextlib import nullcontext
from pathlib import Path

import click

from mma_sim.adapting.folder import adapt_named_module, check_new_folder
from mma_sim.adapting.request import AdaptRequest
from mma_sim.analysis.budgets import Budget
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.change_options import change_options
from mma_sim.commands.options import FILE, MODEL, ModelOptions, deployment_options, format_option, model_options
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph
from mma_sim.models import names_module
from mma_sim.reports.adaptation import adaptation_rows, print_adaptation
from mma_sim.reports.tables import print_result
from mma_sim.transforms.change_plan import load_change_plan
from mma_sim.transforms.pixels import image_input, normalisation_for


@click.command()
@click.argument("model", type=MODEL)
@click.option("-o", "--output", type=FILE, required=True, metavar="DIR", help="A new folder for the result.")
@click.option("--plan", "plan_file", type=FILE, metavar="PLAN.json", help="Follow a plan from `mmasim advise -o`.")
@click.option("--data", type=FILE, metavar="DIR", help="Unlabelled images, which are used to keep the accuracy.")
@click.option(
    "--distil",
    "distil_steps",
    type=click.IntRange(min=0),
    default=0,
    metavar="STEPS",
    help="Also train on the original's outputs for --data (distillation). Try 200 steps.",
)
@click.option("--mean", metavar="R,G,B", help="The mean pixel, 0 to 255.  [default: the model's own, or ImageNet's]")
@click.option("--scale", metavar="R,G,B", help="The input is (pixel - mean) * scale, with a scale such as 1/58.4.")
@click.option("--layers", "every_layer", is_flag=True, help="List every layer that was changed or skipped.")
@change_options
@budget_options
@model_options
@deployment_options
@format_option
def command(
    model: str,
    output: Path,
    plan_file: Path | None,
    data: Path | None,
    distil_steps: int,
    mean: str | None,
    scale: str | None,
    every_layer: bool,
    changes: tuple[str, ...],
    keep: tuple[str, ...],
    budget: Budget | None,
    model_options: ModelOptions,
    deployment: Deployment,
    output_format: str,
) -> None:
    """Change MODEL's layers so that it meets a budget, and write the result with its plan and weights.

    MODEL is a built-in design, file.py:function, timm:NAME, a checkpoint or an ONNX file. With --data, the changes are
    chosen to move the outputs least, and the new layers are fitted to the original. Without it, the result needs
    training. The exit status is 1 if it misses the budget.
    """
    from rich.console import Console

    if distil_steps and not data:
        raise InputError("--distil needs a folder of images, given with --data")
    plan = load_change_plan(plan_file) if plan_file else None
    request = AdaptRequest(budget, plan, changes or None, keep, distil_steps=distil_steps)
    model_options = request.model_options_for(model_options)
    check_new_folder(output)
    with (
        Console(stderr=True).status("Reading the model") as status,
        plan.naming_the_inputs() if plan else nullcontext(),
    ):
        if names_module(model):
            source, graph = model_options.load_module(model)
            estimate, mean_and_std = estimate_graph(graph, deployment), _mean_and_std(graph, mean, scale)
            result = adapt_named_module(source, estimate, request, output, data, mean_and_std, status.update)
        else:
            from mma_sim.adapting.onnx_files import adapt_onnx_file

            estimate = estimate_graph(model_options.load(model), deployment)
            if data:
                raise InputError("--data needs the PyTorch module, such as file.py:function, and not its ONNX file")
            result = adapt_onnx_file(estimate, request, output, mean, scale)
    print_result(
        output_format, result.to_dict(), adaptation_rows(result), lambda: print_adaptation(result, every_layer)
    )
    if not result.meets_budget:
        raise click.exceptions.Exit(1)


def _mean_and_std(graph: Graph, mean: str | None, scale: str | None) -> tuple[list[float] | None, list[float] | None]:
    """Convert any --mean and --scale to PyTorch's mean and standard deviation, which are for pixels from 0 to 1."""
    given = normalisation_for(image_input(graph), {}, mean, scale)
    return (
        [value / 255 for value in given.mean] if given and mean else None,
        [1 / (255 * value) for value in given.scale] if given and scale else None,
    )
