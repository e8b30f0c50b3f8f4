from dataclasses import asdict

import click

from mma_sim.calibration.validation import validate
from mma_sim.commands.options import format_option
from mma_sim.reports.tables import print_result
from mma_sim.reports.validation import comparison_rows, print_validation


@click.command()
@click.option("--target", metavar="SOC", help="Show only this SoC's figures.")
@format_option
def command(target: str | None, output_format: str) -> None:
    """Show predicted beside published times, and the error with each network left out of the fit."""
    validation = validate(target)
    rows = comparison_rows(validation)
    document = {"summaries": [asdict(summary) for summary in validation.summaries], "comparisons": rows}
    print_result(output_format, document, rows, lambda: print_validation(validation))
