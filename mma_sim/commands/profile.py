"""`mmasim profile`."""

from pathlib import Path

import click

from mma_sim.calibration.profiling import profile
from mma_sim.commands.options import FILE, MODEL, ModelOptions, deployment_options, format_option, model_options
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.reports.measured import print_profile, profile_rows
from mma_sim.reports.tables import print_message, print_result

layer_info_option = click.option(
    "--layer-info", multiple=True, type=FILE, metavar="FILE", help="TIDL's *.layer_info.txt; once for each subgraph."
)


@click.command()
@click.argument("model", type=MODEL)
@click.argument("log", type=FILE)
@layer_info_option
@model_options
@deployment_options
@format_option
def command(
    model: str,
    log: Path,
    layer_info: tuple[Path, ...],
    model_options: ModelOptions,
    deployment: Deployment,
    output_format: str,
) -> None:
    """Compare the layer times measured in LOG with those predicted for MODEL, and list the slow layers.

    LOG holds the table that a board prints at debug_level 1, or the CSV of perfsim, TI's simulator.
    Other text around the table is ignored.
    """
    result = profile(estimate_graph(model_options.load(model), deployment), log, layer_info)
    for note in result.notes:
        print_message(f"Note: {note}")
    print_result(output_format, result.to_dict(), profile_rows(result), lambda: print_profile(result))
