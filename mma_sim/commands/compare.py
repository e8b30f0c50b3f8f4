"""`mmasim compare`."""

from os.path import lexists
from pathlib import Path

import click

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.comparison import compare
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.options import MODEL, TARGET, ModelOptions, format_option, model_options
from mma_sim.commands.plot_outputs import check_outputs, outputs_option, write_outputs
from mma_sim.reports.comparison import plot_comparison, print_comparison
from mma_sim.reports.tables import print_result
from mma_sim.targets import DEFAULT_TARGET


@click.command()
@click.argument("models", type=MODEL, nargs=-1, required=True, metavar="MODEL...")
@click.option(
    "--target",
    "targets",
    type=TARGET,
    multiple=True,
    metavar="SOC|FILE|all",
    help=f"Repeat it, or use commas, for several.  [default: {DEFAULT_TARGET}; for a single model, all]",
)
@click.option("--bits", type=click.Choice([8, 16]), multiple=True, help="Give both to compare them.  [default: 8]")
@model_options
@budget_options
@outputs_option
@format_option
def command(
    models: tuple[str, ...],
    targets: tuple[str, ...],
    bits: tuple[int, ...],
    model_options: ModelOptions,
    budget: Budget,
    outputs: tuple[Path, ...],
    output_format: str,
) -> None:
    """Put models side by side, or one model on several SoCs, each with its budget verdict.

    The budget is set as for `mmasim check`. A failed budget does not change the exit status.
    """
    check_outputs(outputs)
    names = [name.strip() for text in targets for name in ([text] if lexists(text) else text.split(","))]
    if not names and len(models) == 1 and len(bits) < 2:
        names = ["all"]
    comparison = compare([model_options.load(model) for model in models], names, bits=bits, budget=budget)
    rows = comparison.rows()
    write_outputs(outputs, lambda: plot_comparison(comparison), rows, comparison.source_files)
    print_result(output_format, comparison.to_dict(), rows, lambda: print_comparison(comparison))
