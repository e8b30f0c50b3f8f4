"""`mmasim validate`."""

from pathlib import Path

import click

from mma_sim.calibration.validation import validate
from mma_sim.commands.options import TARGET, format_option
from mma_sim.commands.plot_outputs import check_outputs, outputs_option, write_outputs
from mma_sim.reports.tables import print_result
from mma_sim.reports.validation import print_validation, validation_figure


@click.command()
@click.option("--target", type=TARGET, metavar="SOC", help="Show only this SoC's times.")
@click.option("--tidl", metavar="RELEASE", help="Show only the times from SDKs close to this release.")
@click.option("--all", "every_time", is_flag=True, help="List every published time too.")
@outputs_option
@format_option
def command(
    target: str | None, tidl: str | None, every_time: bool, outputs: tuple[Path, ...], output_format: str
) -> None:
    """Show how close the predictions are to published measurements, by SoC, TIDL release and family of networks."""
    check_outputs(outputs)
    validation = validate(target, tidl=tidl)
    rows = validation.rows()
    write_outputs(outputs, lambda: validation_figure(validation), rows, ())
    print_result(output_format, validation.to_dict(), rows, lambda: print_validation(validation, every_time=every_time))
