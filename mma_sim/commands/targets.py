"""`mmasim targets`."""

import click

from mma_sim.commands.options import TARGET, format_option
from mma_sim.reports.tables import print_result
from mma_sim.reports.targets import print_targets, target_row
from mma_sim.targets import SOC_NAMES, load_target


@click.command()
@click.argument("names", type=TARGET, nargs=-1, metavar="[SOC|FILE]...")
@format_option
def command(names: tuple[str, ...], output_format: str) -> None:
    """List the SoCs and their validation error. Name a SoC or a target file to see its constants too."""
    targets = [load_target(name) for name in names or SOC_NAMES]
    rows = list(map(target_row, targets))
    document = [row | {"constants": dict(target.constants)} for row, target in zip(rows, targets, strict=True)]
    print_result(output_format, document, rows, lambda: print_targets(targets, with_constants=bool(names)))
