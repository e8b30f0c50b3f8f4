"""Targets and their constants, as rows and for the terminal."""

from collections.abc import Sequence
from typing import Any

from mma_sim.reports.tables import Column, print_line, print_paragraph, print_table
from mma_sim.targets import Target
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


def target_row(target: Target) -> dict[str, Any]:
    return {key: getattr(target, key) for key in (*(column.key for column in _COLUMNS), "error_basis")}


def print_targets(targets: Sequence[Target], *, with_constants: bool) -> None:
    print_table(_COLUMNS, map(target_row, targets))
    print_line()
    print_line("What each error rests on (it is the larger, where there are two):")
    for target in targets:
        print_paragraph(target.error_basis, f"  {target.name}: ")
    for target in targets if with_constants else ():
        print_line()
        constants = [
            {"name": name, "value": value, "meaning": CONSTANTS[name].meaning}
            for name, value in target.constants.items()
        ]
        print_table(_CONSTANT_COLUMNS, constants, title=f"Constants of {target.name}")
