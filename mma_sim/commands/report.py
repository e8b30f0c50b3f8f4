"""mmasim report"""

from pathlib import Path

import click

from mma_sim.analysis.budgets import Budget
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.model_advice import advice_on
from mma_sim.commands.options import FILE, MODEL, ModelOptions, deployment_options, model_options
from mma_sim.compiler.deployment import Deployment
from mma_sim.files import check_output
from mma_sim.reports.page import write_page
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
    """Write an interactive HTML report on MODEL, as one file that opens offline.

    It shows where the time goes, why each layer is slow, and what to change. With a budget it has a verdict and a
    plan too. The exit status is 0 even if the budget is missed: use `check` in CI.
    """
    check_output(output)
    advice = advice_on(model, model_options, deployment, budget if budget and budget.limits_time else None)
    write_page(advice, output, budget)
    print_message(f"Wrote {output}")
