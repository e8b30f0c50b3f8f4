"""`mmasim targets`."""

import click

from mma_sim.commands.options import TARGET, format_option
from mma_sim.reports.tables import Column, Row, print_line, print_paragraph, print_result, print_table
from mma_sim.reports.text import printable
from mma_sim.targets import SOC_NAMES, Target, load_target
from mma_sim.targets.constants import CONSTANTS

_COLUMNS = (
    Column("name", "Target"),
    Column("cores", "Cores", "d"),
    Column("mma_side", "MMA", "d"),
    Column("clock_mhz", "MHz", ",.0f"),
    Column("l2_kb", "L2 kB", ",.0f"),
    Column("l3_kb", "L3 kB", ",.0f"),
    Column("ddr_gb_per_s", "DDR GB/s", ".1f"),
    Column("error_band", "Error", ".0%"),
    Column("aliases", "Also called"),
)
_CONSTANT_COLUMNS = (Column("name", "Constant"), Column("value", "Value", ",.5g"), Column("meaning", "Meaning"))


@click.command()
@click.argument("names", type=TARGET, nargs=-1, metavar="[SOC|FILE]...")
@format_option
def command(names: tuple[str, ...], output_format: str) -> None:
    """List the SoCs and their validation error. Name a SoC or a target file to see its constants too."""
    targets = [load_target(name) for name in names or SOC_NAMES]
    keys = [column.key for column in _COLUMNS] + ["error_basis"]
    rows = [{key: getattr(target, key) for key in keys} for target in targets]
    document = [row | {"constants": dict(target.constants)} for row, target in zip(rows, targets, strict=True)]
    print_result(output_format, document, rows, lambda: _print(targets, rows, with_constants=bool(names)))


def _print(targets: list[Target], rows: list[Row], *, with_constants: bool) -> None:
    print_table(_COLUMNS, rows)
    print_line()
    print_line("What each error rests on (it is the larger, where there are two):")
    for target in targets:
        print_paragraph(target.error_basis, f"  {printable(target.name)}: ")
    for target in targets if with_constants else ():
        print_line()
        constants = [
            {"name": name, "value": value, "meaning": CONSTANTS[name].meaning}
            for name, value in target.constants.items()
        ]
        print_table(_CONSTANT_COLUMNS, constants, title=f"Constants of {target.name}")
