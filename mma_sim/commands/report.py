"""mmasim report"""

from pathlib import Path

import click

from mma_sim.analysis.budgets import Budget
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.options import FILE, MODEL, ModelOptions, deployment_options, model_options
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.reports.page import report
from mma_sim.reports.tables import print_message


@click.command()
@click.argument("model", type=MODEL)
@click.option("-o", "--output", type=FILE, required=True, help="The HTML file to write.")
@model_options
@deployment_options
@budget_options
def command(
    model: str, output: Path, model_options: ModelOptions, deployment: Deployment, budget: Budget | None
) -> None:
    """Write one HTML page about MODEL, which opens offline.

    It holds the latency and its parts, a timeline, L3 use, a roofline, every layer, the graph, fallbacks and advice.
    With a budget it has a verdict too. The exit status is 0 whatever that is: use `check` in CI.
    """
    report(estimate_graph(model_options.load(model), deployment), output, budget)
    print_message(f"Wrote {output}")
