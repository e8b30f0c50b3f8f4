"""`mmasim optimize`."""

from pathlib import Path

import click

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.optimizer import optimize
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.options import FILE, MODEL, ModelOptions, deployment_options, format_option, model_options
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.reports.advice import suggestion_row
from mma_sim.reports.optimization import print_optimization
from mma_sim.reports.tables import print_message, print_result


@click.command()
@click.argument("model", type=MODEL)
@click.option("-o", "--output", type=FILE, metavar="OUT.onnx", help="Where to write the rewritten model.")
@click.option("--layers", "every_layer", is_flag=True, help="List every layer that was rewritten.")
@model_options
@deployment_options
@budget_options
@format_option
def command(
    model: str,
    output: Path | None,
    every_layer: bool,
    model_options: ModelOptions,
    deployment: Deployment,
    budget: Budget | None,
    output_format: str,
) -> None:
    """Rewrite an ONNX model so that it runs faster and gives the same outputs.

    Its opset is also lowered, if the TIDL release needs that.

    With a budget, a rewrite is skipped if it would break a limit that MODEL meets.

    Both models are run in ONNX Runtime, and nothing is written unless they agree. For a model that is not an ONNX file
    with its weights, only the saving is reported.
    """
    result = optimize(estimate_graph(model_options.load(model), deployment), output, budget=budget)
    rows = list(map(suggestion_row, result.rewrites))
    print_result(output_format, result.to_dict(), rows, lambda: print_optimization(result, every_layer))
    if result.path:
        print_message(f"Wrote {result.path}")
    elif output:
        print_message(f"{output} was not written: {model} is not an ONNX file with all its weights.")
