"""A comparison as a table and as a plot."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.comparison import Comparison
from mma_sim.files import PathLike
from mma_sim.reports.figures import COLOURS, LIMIT_COLOUR, new_figure, save_figure
from mma_sim.reports.phrases import shortened
from mma_sim.reports.tables import (
    Column,
    columns_that_fit,
    print_line,
    print_paragraph,
    print_table,
    shortened_to_screen,
)
from mma_sim.reports.time_columns import ARM_COLUMN, time_cells, time_columns, time_notes
from mma_sim.reports.verdicts import budget_text
from mma_sim.targets import BYTES_PER_KB

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BYTES_PER_MB = BYTES_PER_KB**2
_PARAMETERS = Column("parameters", "Params M", ",.2f", 1e6)
_MACS = Column("macs", "MACs G", ",.2f", 1e9)
_LAYERS = Column("layer_count", "Conv/matmul", ",d")
_UTILISATION = Column("utilisation", "MMA", ".0%")
_DDR = Column("ddr_bytes", "DDR MB", ",.1f", _BYTES_PER_MB)
_NAME_HEADINGS = {"model": "Model", "target": "Target", "bits": "Bits", "tidl": "TIDL"}
_PANELS = {"MACs, G": _MACS, "Parameters, M": _PARAMETERS, "MMA utilisation": _UTILISATION, "DDR traffic, MB": _DDR}


def print_comparison(comparison: Comparison) -> None:
    rows = [row | time_cells(row) | {"bits": str(row["bits"])} for row in comparison.rows()]
    varying = _varying_keys(rows)
    counts = [_PARAMETERS, _MACS, _LAYERS]
    columns = [
        *(Column(key, _NAME_HEADINGS[key]) for key in varying),
        *(counts if "model" in varying else []),
        *([Column("cores", "Cores", "d")] if varying[0] == "target" else []),
        *time_columns(rows),
        _UTILISATION,
        _DDR,
        *([Column("verdict", "Verdict")] if comparison.budget else []),
    ]
    columns = columns_that_fit(columns, rows, spare=[_DDR, _UTILISATION, _LAYERS, _PARAMETERS, ARM_COLUMN])
    print_line(_title(rows, varying))
    if "model" not in varying:
        print_line(", ".join(f"{column.heading} {column.text(rows[0])}" for column in counts))
    print_line()
    print_table(columns, shortened_to_screen(columns, rows, varying[0]))
    notes = [f"{budget_text(comparison.budget)} Each row has its SoC to itself."] if comparison.budget else []
    notes += time_notes(rows)
    if notes:
        print_line()
    for note in notes:
        print_paragraph(note)


def plot_comparison(comparison: Comparison, path: PathLike | None = None) -> "Figure":
    """Draw each entry's latency and C7x time, with any limits, beside its counts. Save it to any `path`."""
    rows = comparison.rows()
    varying = _varying_keys(rows)
    panels = {name: column for name, column in _PANELS.items() if "model" in varying or column in (_UTILISATION, _DDR)}
    size_inches = (13, 1.7 + 0.34 * len(rows))
    figure, (latencies, busy_times, *others) = new_figure(
        1, 2 + len(panels), title=f"{_title(rows, varying)} (predicted)", size_inches=size_inches, share_y=True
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
        axes.set(xlabel=heading, xticks=[], xmargin=0.5)
        axes.grid(visible=False)
    latencies.set_yticks(range(len(rows)), [", ".join(_label(row, key) for key in varying) for row in rows])
    latencies.invert_yaxis()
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
    return {"bits": "{}-bit", "tidl": "TIDL {}"}.get(key, "{}").format(shortened(str(row[key]), 32))


def _title(rows: Sequence[dict[str, Any]], varying: Sequence[str]) -> str:
    first = rows[0]
    models = "Models" if "model" in varying else first["model"]
    targets = "several SoCs" if "target" in varying else first["target"]
    return ", ".join(
        [f"{models} on {targets}", *(_label(first, key) for key in ("bits", "tidl") if key not in varying)]
    )
