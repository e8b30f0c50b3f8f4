"""`mmasim advise`."""

import click

from mma_sim.analysis.advice import advise
from mma_sim.analysis.budgets import Budget
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.options import MODEL, ModelOptions, deployment_options, format_option, model_options
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.reports.advice import advice_rows, print_advice
from mma_sim.reports.tables import print_result


@click.command()
@click.argument("model", type=MODEL)
@click.option("--layers", "every_layer", is_flag=True, help="List every place where each change applies.")
@budget_options
@model_options
@deployment_options
@format_option
def command(
    model: str,
    every_layer: bool,
    budget: Budget | None,
    model_options: ModelOptions,
    deployment: Deployment,
    output_format: str,
) -> None:
    """Rank the changes that would make MODEL faster, each marked as exact or as needing retraining.

    With a limit on time, also choose the changes that meet it while giving up the fewest MACs. If MODEL meets it
    already, name the DSCs that can become standard convolutions within it.
    """
    advice = advise(estimate_graph(model_options.load(model), deployment), budget)
    print_result(output_format, advice.to_dict(), advice_rows(advice), lambda: print_advice(advice, every_layer))
