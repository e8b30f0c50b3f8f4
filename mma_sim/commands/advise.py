"""`mmasim advise`."""

from pathlib import Path

import click

from mma_sim.analysis.budgets import Budget
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.change_options import change_options
from mma_sim.commands.model_advice import advice_on
from mma_sim.commands.options import FILE, MODEL, ModelOptions, deployment_options, format_option, model_options
from mma_sim.compiler.deployment import Deployment
from mma_sim.files import check_output
from mma_sim.reports.advice import advice_rows, print_advice
from mma_sim.reports.tables import print_message, print_result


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
    if output:
        check_output(output)
    advice = advice_on(
        model, model_options, deployment, budget, keep=keep, changes=changes or None, stores_plan=bool(output)
    )
    if output and advice.plan:
        inputs = (*advice.estimate.graph.source_files, *deployment.target.source_files)
        advice.plan.change_plan.save(output, (*inputs, *(budget.source_files if budget else ())))
    print_result(output_format, advice.to_dict(), advice_rows(advice), lambda: print_advice(advice, every_layer))
    if output:
        print_message(f"Wrote {output}")
