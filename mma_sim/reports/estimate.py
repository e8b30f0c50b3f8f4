"""An Estimate for the terminal: its summary, its layers and its submodules."""

from collections.abc import Iterable, Sequence
from heapq import nlargest

from mma_sim.analysis.slow_causes import slow_causes
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.reports.findings import file_problem_lines, finding_lines
from mma_sim.reports.summary import KeyFigure, LatencyPart, is_unvalidated, latency_share, summarise
from mma_sim.reports.tables import (
    Column,
    TableRow,
    paragraph_lines,
    print_line,
    print_lines,
    print_table,
    shortened_to_screen,
)
from mma_sim.reports.text import shape_text

_SCREEN_LINES = 30
_TABLE_HEAD_LINES = 3
_WANTED_SHOWN, _MOST_SHOWN = 3, 5  # of the slowest layers
_LABEL_WIDTH = 16

_SHARE_COLUMNS = (Column("time_us", "Time us", ",.1f"), Column("share", "Share", ".1%"))
_NAME_COLUMNS = (
    Column("number", "#", "d"),
    Column("name", "Layer"),
    Column("op", "Op"),
    Column("output_shape", "Output"),
)
_CAUSE_COLUMN = Column("cause", "Main cause")
_SLOWEST_COLUMNS = (*_NAME_COLUMNS, *_SHARE_COLUMNS, _CAUSE_COLUMN)
_LAYER_COLUMNS = (
    *_NAME_COLUMNS,
    *_SHARE_COLUMNS,
    Column("utilisation", "MMA use", ".0%"),
    Column("unit", "Runs on"),
    Column("bound", "Bound by"),
    _CAUSE_COLUMN,
)
_MODULE_COLUMNS = (Column("module", "Submodule"), *_SHARE_COLUMNS)


def print_totals(estimate: Estimate) -> None:
    print_lines(_total_lines(estimate, in_full=False))


def print_summary(estimate: Estimate, *, every_layer: bool = False) -> None:
    """The totals, then every layer, or as many of the slowest as there is room for. Blank lines give way first."""
    lines = [*_total_lines(estimate, in_full=every_layer), ""]
    numbered = list(enumerate(estimate.layers, 1))
    if every_layer:
        print_lines(lines)
        print_table(_LAYER_COLUMNS, _layer_rows(estimate, numbered), "Layers, in the order they run")
        return
    while "" in lines and len(lines) + _TABLE_HEAD_LINES + _WANTED_SHOWN > _SCREEN_LINES:
        lines.remove("")
    print_lines(lines)
    shown = min(max(_SCREEN_LINES - len(lines) - _TABLE_HEAD_LINES, 1), _MOST_SHOWN)
    if len(numbered) <= shown:
        heading = "Layers, in the order they run"
    else:
        heading = "The slowest layers (--layers lists all; --explain NUMBER explains one)"
        numbered = nlargest(shown, numbered, key=lambda item: item[1].latency_us)
    rows = shortened_to_screen(_SLOWEST_COLUMNS, _layer_rows(estimate, numbered), "name")
    print_table(_SLOWEST_COLUMNS, rows, heading)


def module_rows(estimate: Estimate, depth: int) -> list[TableRow]:
    times_us = estimate.time_by_module(depth)
    total_us = sum(times_us.values()) or 1
    return [{"module": path, "time_us": time_us, "share": time_us / total_us} for path, time_us in times_us.items()]


def print_modules(estimate: Estimate, rows: Sequence[TableRow]) -> None:
    print_line(f"{estimate.timing.capitalize()} time{' and Arm time' if estimate.arm_time_us else ''}, by submodule")
    print_table(_MODULE_COLUMNS, [{**row, "module": row["module"] or "(top level)"} for row in rows])
    if not any(row["module"] for row in rows):
        print_line("This model names no submodules. A file from PyTorch's exporter does, as does file.py:function.")


def _total_lines(estimate: Estimate, *, in_full: bool) -> list[str]:
    summary = summarise(estimate)
    blocks = (
        file_problem_lines(estimate),
        [*_figure_lines(summary.headlines), *_part_lines(summary.latency_parts)],
        _figure_lines([*summary.resources, *summary.caveats]),
        finding_lines(estimate, in_full=in_full),
    )
    return [summary.title, *(line for block in blocks if block for line in ("", *block))]


def _figure_lines(figures: Iterable[KeyFigure]) -> list[str]:
    return [
        line for label, value, note in figures for line in paragraph_lines(f"{value} {note}", label.ljust(_LABEL_WIDTH))
    ]


def _part_lines(parts: Sequence[LatencyPart]) -> list[str]:
    time_width = max((len(part.time) for part in parts), default=0)
    return [
        f"{'' if index else 'Time goes to':{_LABEL_WIDTH}}{part.time:>{time_width}} {part.share:4.0%}  {part.activity}"
        for index, part in enumerate(parts)
    ]


def _layer_rows(estimate: Estimate, numbered: Iterable[tuple[int, LayerEstimate]]) -> list[TableRow]:
    return [
        {
            "number": number,
            "name": layer.name,
            "op": f"{layer.op}*" if is_unvalidated(layer) else layer.op,
            "output_shape": shape_text(layer.output_shape),
            "time_us": layer.latency_us,
            "share": latency_share(estimate, layer.latency_us),
            "utilisation": layer.utilisation if layer.macs and not layer.on_arm else None,
            "unit": layer.unit,
            "bound": None if layer.on_arm else layer.bound,
            "cause": slow_causes(estimate, layer)[0].name,
        }
        for number, layer in numbered
    ]
