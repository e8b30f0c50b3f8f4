"""`mmasim check`."""

import click

from mma_sim.analysis.verdicts import Workload, check
from mma_sim.commands.budget_options import BudgetOptions, budget_options_by_model
from mma_sim.commands.options import (
    MODEL,
    ModelOptions,
    deployment_options,
    format_option,
    model_options,
    typed_settings,
)
from mma_sim.compiler.deployment import Deployment
from mma_sim.errors import InputError
from mma_sim.models import as_estimates
from mma_sim.reports.tables import print_message, print_result
from mma_sim.reports.verdicts import budget_text, print_verdict


@click.command()
@click.argument("models", type=MODEL, nargs=-1, metavar="[MODEL]...")
@budget_options_by_model
@model_options
@deployment_options
@format_option
def command(
    models: tuple[str, ...],
    typed_budgets: BudgetOptions,
    model_options: ModelOptions,
    deployment: Deployment,
    output_format: str,
) -> None:
    """Check that the models fit their budgets together on one SoC, and exit with 1 if they do not.

    Only the limits that you give apply. With none, those of the MMANet paper do: 6 cameras at 20 frames/s in 85% of
    the C7x's time, weights in 60% of L3 (the on-chip memory), and over 150 conv/matmul layers.

    Give a limit once for all the models, or once for each in order. A budget file can list the models itself.
    """
    if models:
        budgets = typed_budgets.budgets(len(models))
        estimates = as_estimates(models, deployment=deployment, **model_options.keywords)
        workloads = list(map(Workload, estimates, budgets))
    else:
        workloads = _listed_workloads(typed_budgets, model_options, deployment)
    verdict = check(workloads)
    document = verdict.to_dict()
    print_result(output_format, document, document["checks"], lambda: print_verdict(verdict))
    if output_format == "csv" and verdict.uses_paper_budget:
        print_message(budget_text(verdict.budgets[0]))
    if not verdict.passed:
        click.get_current_context().exit(1)


def _listed_workloads(typed: BudgetOptions, model_options: ModelOptions, deployment: Deployment) -> list[Workload]:
    """The budget file's models, with the limits and settings that were typed over the file's."""
    if not typed.file:
        raise InputError("give a MODEL, or a --budget file that lists models")
    from mma_sim.analysis.budget_files import load_workloads

    listed = load_workloads(typed.file, **typed_settings(deployment), **model_options.keywords)
    budgets = typed.typed_budgets(len(listed))
    return [Workload(item.model, item.budget.overridden_by(own)) for item, own in zip(listed, budgets, strict=True)]
