"""`mmasim targets`."""

import click

from mma_sim.commands.options import TARGET, format_option, tidl_option
from mma_sim.compiler.deployment import Deployment
from mma_sim.reports.tables import print_result
from mma_sim.reports.targets import print_constants, print_targets, target_row
from mma_sim.targets import SOC_NAMES, load_target


@click.command()
@click.argument("names", type=TARGET, nargs=-1, metavar="[SOC|FILE]...")
@tidl_option
@format_option
def command(names: tuple[str, ...], tidl: str, output_format: str) -> None:
    """List the supported SoCs. Name a SoC or a target file to see its cost model's constants too."""
    deployments = [Deployment(load_target(name), tidl=tidl) for name in names or SOC_NAMES]
    rows = [target_row(deployment.target) for deployment in deployments]
    document = [row | {"constants": dict(each.constants)} for row, each in zip(rows, deployments, strict=True)]

    def print_terminal() -> None:
        print_targets([deployment.target for deployment in deployments])
        for deployment in deployments if names else ():
            print_constants(deployment)

    print_result(output_format, document, rows, print_terminal)
