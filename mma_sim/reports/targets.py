"""Targets and their constants, as rows and for the terminal."""

from collections.abc import Sequence
from typing import Any

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.uncertainty import constant_spread
from mma_sim.reports.tables import Column, print_line, print_paragraph, print_table
from mma_sim.targets import Target
from mma_sim.targets.constants import CONSTANTS

_COLUMNS = (
    Column("name", "Target"),
    Column("cores", "C7xs", "d"),
    Column("mma_side", "MMA size", "d"),
    Column("clock_mhz", "MHz", ",.0f"),
    Column("l2_kb", "L2 kB", ",.0f"),
    Column("l3_kb", "L3 kB", ",.0f"),
    Column("ddr_gb_per_s", "DDR GB/s", ".1f"),
    Column("error_band", "Error", ".0%"),
    Column("aliases", "Also called"),
)
_OTHER_KEYS = ("arm_core", "arm_cores", "arm_clock_mhz", "error_basis")
_CONSTANT_COLUMNS = (
    Column("name", "Constant"),
    Column("value", "Value", ",.5g"),
    Column("spread", "Uncertainty", ".0%"),
    Column("meaning", "Meaning"),
)


def target_row(target: Target) -> dict[str, Any]:
    return {key: getattr(target, key) for key in (*(column.key for column in _COLUMNS), *_OTHER_KEYS)}


def print_targets(targets: Sequence[Target]) -> None:
    print_table(_COLUMNS, map(target_row, targets))
    print_line()
    print_line("Error is that of a predicted latency:")
    for target in targets:
        print_paragraph(target.error_basis, f"  {target.name}: ")


def constant_rows(deployment: Deployment) -> list[dict[str, Any]]:
    """`spread` is how well the published times fix a constant, and `rests_on` the one family that does, if any."""
    fit = deployment.target.fit
    return [
        {
            "name": name,
            "value": value,
            "spread": constant_spread(name, deployment),
            "rests_on": fit.sole_sources.get(name),
            "meaning": CONSTANTS[name].meaning,
        }
        for name, value in deployment.constants.items()
    ]


def print_constants(deployment: Deployment) -> None:
    rows = constant_rows(deployment)
    print_line()
    print_table(
        _CONSTANT_COLUMNS, rows, title=f"Cost model constants of {deployment.target.name}, {deployment.release.title}"
    )
    names = ", ".join(f"{row['name']} ({row['rests_on']})" for row in rows if row["rests_on"])
    print_line()
    print_paragraph(f"Uncertainty is one standard deviation. Fitted to one family of networks only: {names}.")
