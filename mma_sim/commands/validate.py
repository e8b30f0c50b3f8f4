"""`mmasim validate`."""

import click

from mma_sim.calibration.validation import validate
from mma_sim.commands.options import TARGET, format_option
from mma_sim.reports.tables import print_result
from mma_sim.reports.validation import print_validation


@click.command()
@click.option("--target", type=TARGET, metavar="SOC", help="Show only this SoC's figures.")
@format_option
def command(target: str | None, output_format: str) -> None:
    """Show predicted beside published times, and the error with each network left out of the fit."""
    validation = validate(target)
    print_result(output_format, validation.to_dict(), validation.rows(), lambda: print_validation(validation))
