"""A comparison as a table and as a plot."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.comparison import ModelComparison
from mma_sim.files import PathLike
from mma_sim.reports.figures import COLOURS, LIMIT_COLOUR, new_figure, save_figure
from mma_sim.reports.phrases import shortened
from mma_sim.reports.tables import (
    Column,
    columns_that_fit,
    print_line,
    print_lines,
    print_paragraph,
    print_table,
    shortened_to_screen,
)
from mma_sim.reports.text import shape_text
from mma_sim.reports.time_columns import ARM_COLUMN, time_cells, time_columns, time_notes
from mma_sim.reports.verdicts import budget_text
from mma_sim.targets import BYTES_PER_KB

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BYTES_PER_MB = BYTES_PER_KB**2
_MOST_REASONS = 3  # for the fallbacks of one row
_CORES = Column("cores", "C7x cores", "d")
_PARAMETERS = Column("parameters", "Params M", ",.2f", 1e6)
_MACS = Column("macs", "MACs G", ",.2f", 1e9)
_LAYERS = Column("layer_count", "Conv/matmul", ",d")
_UTILISATION = Column("utilisation", "MMA use", ".0%")
_DDR = Column("ddr_bytes", "DDR MB", ",.1f", _BYTES_PER_MB)
_NAME_HEADINGS = {"model": "Model", "target": "Target", "bits": "Bits", "tidl": "TIDL"}
_PANELS = {"MACs, G": _MACS, "Params, M": _PARAMETERS, "MMA use": _UTILISATION, "DDR, MB": _DDR}


def print_comparison(comparison: ModelComparison) -> None:
    rows = comparison.rows()
    reasons = list(dict.fromkeys(reason for row in rows for reason in row["fallback_reasons"][:_MOST_REASONS]))
    rows = [_shown_row(row, reasons) for row in rows]
    varying = _varying_keys(rows)
    counts = [_PARAMETERS, _MACS, _LAYERS]
    latency, interval, busy_time, *arm_time = time_columns(rows)
    columns = [
        *(Column(key, _NAME_HEADINGS[key]) for key in varying),
        *([Column("input", "Input")] if _inputs_differ(rows) else []),
        *([_CORES] if varying[0] == "target" else []),
        *([Column("original_call_time_us", "Before ms", ",.2f", 1e3)] if comparison.is_optimized else []),
        *(latency, interval),
        *([Column("change_text", "Vs first", "s")] if len(rows) > 1 else []),
        *(busy_time, *arm_time),
        *(counts if "model" in varying else []),
        *(_UTILISATION, _DDR),
        *([Column("fallback_text", "Fallbacks")] if reasons else []),
        *([Column("verdict", "Verdict")] if comparison.budget else []),
    ]
    spare = [_DDR, _UTILISATION, _LAYERS, ARM_COLUMN, _PARAMETERS, _MACS, _CORES, interval]
    columns = columns_that_fit(columns, rows, spare)
    print_line(_title(comparison, rows, varying))
    if "model" not in varying:
        print_line(", ".join(f"{column.heading} {column.text(rows[0])}" for column in counts))
    print_line()
    print_table(columns, shortened_to_screen(columns, rows, varying[0]))
    if reasons:
        print_lines(["", "Why layers fall back to the Arm cores (`mmasim estimate` gives the remedies):"])
    for number, reason in enumerate(reasons, 1):
        print_paragraph(reason, f"{number:>3}. ")
    notes = [f"{budget_text(comparison.budget)} Each row has its SoC to itself."] if comparison.budget else []
    if comparison.is_optimized:
        notes.append("Before is the latency without the rewrites of `mmasim optimize`; all else is with them.")
    if notes := [*notes, *time_notes(rows)]:
        print_line()
    for note in notes:
        print_paragraph(note)


def _shown_row(row: dict[str, Any], reasons: Sequence[str]) -> dict[str, Any]:
    own = row["fallback_reasons"]
    numbers = ",".join(str(reasons.index(reason) + 1) for reason in own[:_MOST_REASONS])
    shape = row["input_shape"] or ()
    is_one_image = len(shape) == 4 and shape[:2] == [1, 3]
    return {
        **row,
        **time_cells(row),
        "bits": str(row["bits"]),
        "input": shape_text(shape[:1:-1] if is_one_image else shape),
        "change_text": _change_text(row["change"]),
        "fallback_text": f"see {numbers}{',...' if len(own) > _MOST_REASONS else ''}" if own else None,
    }


def _change_text(change: float | None) -> str | None:
    if change is None:
        return None
    if change == 0:
        return "0%"
    return f"{change:+.1%}" if change < 1 else f"{1 + change:,.1f}x"


def _inputs_differ(rows: Sequence[dict[str, Any]]) -> bool:
    return any(row["input_shape"] != rows[0]["input_shape"] for row in rows)


def plot_comparison(comparison: ModelComparison, path: PathLike | None = None) -> "Figure":
    """Draw each entry's latency and C7x time, with any limits, beside its counts. Save it to any `path`."""
    rows = comparison.rows()
    varying = _varying_keys(rows)
    panels = {name: column for name, column in _PANELS.items() if "model" in varying or column in (_UTILISATION, _DDR)}
    size_inches = (13, 1.7 + 0.34 * len(rows))
    figure, (latencies, busy_times, *others) = new_figure(
        1,
        2 + len(panels),
        title=f"{_title(comparison, rows, varying)} (predicted)",
        size_inches=size_inches,
        share_y=True,
    )
    latencies.get_gridspec().set_width_ratios([2.5, 2.5] + [1] * len(panels))  # type: ignore[union-attr]
    budget, timings = comparison.budget or Budget(), {row["timing"] for row in rows}
    latency_limits_us = [budget.max_latency_ms and budget.max_latency_ms * 1e3] * len(rows)
    time_limits_us = [budget.time_limit_us(entry.target, entry.estimate.batch) for entry in comparison.entries]
    busy_title = f"{timings.pop().capitalize()} time" if len(timings) == 1 else "C7x time"
    _draw_times(latencies, "Latency", rows, "call_time", latency_limits_us)
    _draw_times(busy_times, busy_title, rows, "busy_time", time_limits_us)
    for axes, (heading, column) in zip(others, panels.items(), strict=True):
        bars = axes.barh(range(len(rows)), [row[column.key] for row in rows], color=COLOURS[4])
        axes.bar_label(bars, [column.text(row) for row in rows], padding=3, fontsize=8)
        axes.set(xlabel=heading, xticks=[], xmargin=0.7)
        axes.grid(visible=False)
    keys = [*varying, "input_shape"] if _inputs_differ(rows) else varying
    latencies.set_yticks(range(len(rows)), [", ".join(_label(row, key) for key in keys) for row in rows])
    latencies.set_ylim(len(rows) - 0.4, -0.6)
    if comparison.budget:
        others[-1].secondary_yaxis("right").set_yticks(range(len(rows)), [row["verdict"] for row in rows], fontsize=9)
    if path is not None:
        save_figure(figure, path, comparison.source_files)
    return figure


def _draw_times(
    axes: "Axes", title: str, rows: Sequence[dict[str, Any]], key: str, limits_us: Sequence[float | None]
) -> None:
    """A bar for each row's time under `key`, with its interval and any limit."""
    times_ms, below_ms, above_ms, labels = [], [], [], []
    for row in rows:
        time_us = row[f"{key}_us"]
        low_us, high_us = row[f"{key}_interval_us"] if row["complete"] else (time_us, time_us)
        times_ms.append(time_us / 1e3)
        below_ms.append((time_us - low_us) / 1e3)
        above_ms.append((high_us - time_us) / 1e3)
        labels.append(f"{'' if row['complete'] else '>= '}{time_us / 1e3:,.2f}")
    bars = axes.barh(range(len(rows)), times_ms, xerr=[below_ms, above_ms], color=COLOURS[0], ecolor="#222222")
    axes.bar_label(bars, labels, padding=3, fontsize=8, bbox={"facecolor": "white", "linewidth": 0, "pad": 0.5})
    for place, limit_us in enumerate(limits_us):
        if limit_us:
            axes.vlines(limit_us / 1e3, place - 0.5, place + 0.5, LIMIT_COLOUR, linewidth=2)
    limit = " and limit" if any(limits_us) else ""
    axes.set(xlabel=f"{title}, ms\nwith likely range{limit}", xmargin=0.2)
    axes.grid(visible=False, axis="y")


def _varying_keys(rows: Sequence[dict[str, Any]]) -> list[str]:
    """What tells the rows apart."""
    return [key for key in _NAME_HEADINGS if len({row[key] for row in rows}) > 1] or ["model"]


def _label(row: dict[str, Any], key: str) -> str:
    if key == "input_shape":
        return shape_text(row[key] or ())
    return {"bits": "{}-bit", "tidl": "TIDL {}"}.get(key, "{}").format(shortened(str(row[key]), 32))


def _title(comparison: ModelComparison, rows: Sequence[dict[str, Any]], varying: Sequence[str]) -> str:
    first = rows[0]
    models = "Models" if "model" in varying else first["model"]
    targets = "several SoCs" if "target" in varying else first["target"]
    parts = [f"{models} on {targets}", *(_label(first, key) for key in ("bits", "tidl") if key not in varying)]
    if first["input_shape"] and not _inputs_differ(rows):
        parts.append(f"input {shape_text(first['input_shape'])}")
    return ", ".join([*parts, "after optimize"] if comparison.is_optimized else parts)
