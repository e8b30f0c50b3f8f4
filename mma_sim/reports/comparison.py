"""A comparison as a table and as a plot."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mma_sim.analysis.comparison import Compared, Comparison
from mma_sim.files import PathLike
from mma_sim.reports.figures import COLOURS, LIMIT_COLOUR, new_figure, save_figure
from mma_sim.reports.phrases import shortened
from mma_sim.reports.tables import Column, print_line, print_paragraph, print_table, shortened_to_screen
from mma_sim.reports.verdicts import budget_text
from mma_sim.targets import BYTES_PER_KB

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BYTES_PER_MB = BYTES_PER_KB**2
_PARAMETERS = Column("parameters", "Params M", ",.2f", 1e6)
_MACS = Column("macs", "MACs G", ",.2f", 1e9)
_UTILISATION = Column("utilisation", "MMA", ".0%")
_DDR = Column("ddr_bytes", "DDR MB", ",.1f", _BYTES_PER_MB)
_PANELS = {"MACs, G": _MACS, "Parameters, M": _PARAMETERS, "MMA utilisation": _UTILISATION, "DDR traffic, MB": _DDR}


def print_comparison(comparison: Comparison) -> None:
    rows = [row | {"time": _time_text(row), "bits": str(row["bits"])} for row in comparison.rows()]
    varying = _varying_keys(rows)
    counts = [_PARAMETERS, _MACS, Column("layer_count", "Layers", ",d")]
    by_soc = [Column("cores", "Cores", "d"), Column("error_band", "Error", ".0%")]
    columns = [
        *(Column(key, key.capitalize()) for key in varying),
        *(counts if "model" in varying else []),
        *(by_soc if varying[0] == "target" else []),
        Column("time", "Time ms", "s"),
        _UTILISATION,
        _DDR,
        Column("verdict", "Verdict"),
    ]
    print_line(_title(rows, varying))
    if "model" not in varying:
        print_line(", ".join(f"{column.heading} {column.text(rows[0])}" for column in counts))
    print_line()
    print_table(columns, shortened_to_screen(columns, rows, varying[0]))
    print_line()
    print_paragraph(budget_text(comparison.budget) + " Each row has its SoC to itself.")
    bands = {row["target"]: f"{row['error_band']:.1%} on {row['target']}" for row in rows}
    print_paragraph(
        f"Error band of the times: {', '.join(bands.values())}. "
        "(close) marks a verdict that this, or a board's dispatch time, could turn round."
    )
    if not all(row["complete"] for row in rows):
        print_line("A time with >= is a lower bound; `mmasim estimate` names the layers that make it so.")


def plot_comparison(comparison: Comparison, path: PathLike | None = None) -> "Figure":
    """Draw each entry's time against its limit, beside its counts. Save it to any `path`."""
    rows = comparison.rows()
    varying = _varying_keys(rows)
    panels = {name: column for name, column in _PANELS.items() if "model" in varying or column in (_UTILISATION, _DDR)}
    size_inches = (13, 1.5 + 0.34 * len(rows))
    figure, (times, *others) = new_figure(
        1, 1 + len(panels), title=f"{_title(rows, varying)} (predicted)", size_inches=size_inches, share_y=True
    )
    times.get_gridspec().set_width_ratios([2.5] + [1] * len(panels))  # type: ignore[union-attr]
    _draw_times(times, comparison.entries, rows)
    for axes, (heading, column) in zip(others, panels.items(), strict=True):
        bars = axes.barh(range(len(rows)), [row[column.key] for row in rows], color=COLOURS[4])
        axes.bar_label(bars, [column.text(row) for row in rows], padding=3, fontsize=8)
        axes.set(xlabel=heading, xticks=[], xmargin=0.3)
        axes.grid(visible=False)
    labels = [
        ", ".join(f"{row[key]}-bit" if key == "bits" else shortened(row[key], 32) for key in varying) for row in rows
    ]
    times.set_yticks(range(len(rows)), labels)
    times.invert_yaxis()
    others[-1].secondary_yaxis("right").set_yticks(range(len(rows)), [row["verdict"] for row in rows], fontsize=9)
    if path is not None:
        save_figure(figure, path, comparison.source_files)
    return figure


def _draw_times(axes: "Axes", entries: Sequence[Compared], rows: Sequence[dict[str, Any]]) -> None:
    times_ms = [row["time_us"] / 1e3 for row in rows]
    errors_ms = [time_ms * row["error_band"] for time_ms, row in zip(times_ms, rows, strict=True)]
    bars = axes.barh(range(len(rows)), times_ms, xerr=errors_ms, color=COLOURS[0], ecolor="#222222")
    axes.bar_label(bars, list(map(_time_text, rows)), padding=3, fontsize=8)
    for place, entry in enumerate(entries):
        if limit_us := entry.verdict.budgets[0].time_limit_us(entry.verdict.target, entry.estimate.batch):
            axes.vlines(limit_us / 1e3, place - 0.5, place + 0.5, LIMIT_COLOUR, linewidth=2)
    limit = ", and limit (line)" if limit_us else ""
    axes.set(xlabel=f"C7x time in ms, with error band{limit}", xmargin=0.2)
    axes.grid(visible=False, axis="y")


def _varying_keys(rows: Sequence[dict[str, Any]]) -> list[str]:
    """What tells the rows apart."""
    return [key for key in ("model", "target", "bits") if len({row[key] for row in rows}) > 1] or ["model"]


def _title(rows: Sequence[dict[str, Any]], varying: Sequence[str]) -> str:
    first = rows[0]
    models = "Models" if "model" in varying else first["model"]
    targets = "several SoCs" if "target" in varying else first["target"]
    return f"{models} on {targets}" + ("" if "bits" in varying else f", {first['bits']}-bit")


def _time_text(row: dict[str, Any]) -> str:
    return f"{'' if row['complete'] else '>= '}{row['time_us'] / 1e3:,.2f}"
