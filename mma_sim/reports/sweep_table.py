"""A sweep for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from mma_sim.analysis.sweeps import Sweep, SweepPoint, setting_text, settings_text
from mma_sim.reports.tables import Column, TableRow, columns_that_fit, print_line, print_paragraph, print_table
from mma_sim.reports.time_columns import ARM_COLUMN, time_cells, time_columns, time_notes
from mma_sim.reports.verdicts import budget_text
from mma_sim.targets import BYTES_PER_KB

_LIMIT = Column("time_limit_us", "Limit ms", ",.2f", 1e3)
_MACS = Column("macs", "MACs G", ",.2f", 1e9)
_WEIGHTS = Column("weight_bytes", "Weights kB", ",.0f", BYTES_PER_KB)
_LAYERS = Column("layer_count", "Conv/matmul", ",d")


def print_sweep(result: Sweep) -> None:
    rows = list(map(_shown_row, result.points))
    columns = [
        *(Column(f"={name}", name) for name in result.varied),
        *time_columns(rows),
        *([_LIMIT] if len({row["time_limit_us"] for row in rows}) > 1 else []),
        *(_MACS, _WEIGHTS, _LAYERS),
        *([Column("verdict", "Verdict")] if result.budget else []),
    ]
    title = sweep_title(result)
    print_table(columns_that_fit(columns, rows, spare=[_LAYERS, _WEIGHTS, ARM_COLUMN]), rows, title)
    notes = [*time_notes(rows), *_budget_notes(result)]
    if notes:
        print_line()
    for note in notes:
        print_paragraph(note)


def sweep_title(result: Sweep, other_settings: Mapping[str, Any] | None = None) -> str:
    """The model and what does not vary, as in `mmanet on tda4vm, 8-bit, TIDL 11.02`."""
    fixed = {**result.fixed_settings, **(other_settings or {})}
    parts = [f"{result.model} on {fixed.pop('target')}" if "target" in fixed else result.model]
    parts += [text.format(fixed.pop(name)) for name, text in (("bits", "{}-bit"), ("tidl", "TIDL {}")) if name in fixed]
    return ", ".join([*parts, settings_text(fixed)] if fixed else parts)


def _budget_notes(result: Sweep) -> Iterator[str]:
    if not result.budget:
        return
    metrics = [point.metrics for point in result.points]
    yield budget_text(result.budget)
    limits_us = {each["time_limit_us"] for each in metrics}
    if len(limits_us) == 1 and (limit_us := limits_us.pop()):
        yield f"The limit on the {metrics[0]['timing']} time is {limit_us / 1e3:,.2f} ms."
    if not (best := result.largest_passing):
        yield "No row meets the budget."
    elif len({each["macs"] for each in metrics}) > 1:
        yield f"The largest network that meets the budget, by MACs: {settings_text(best.settings)}"


def _shown_row(point: SweepPoint) -> TableRow:
    settings = {f"={name}": setting_text(value) for name, value in point.settings.items()}
    return {**settings, **point.metrics, **time_cells(point.metrics)}
