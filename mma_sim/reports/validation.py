"""Predicted beside published times, as tables and as a plot."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from mma_sim.calibration.measurements import ARM_LATENCIES, BOARD_LATENCIES
from mma_sim.calibration.validation import Validation
from mma_sim.reports.figures import COLOURS, MUTED_COLOUR, new_figure
from mma_sim.reports.tables import Column, print_line, print_paragraph, print_table
from mma_sim.targets import SOC_NAMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COMPARISON_COLUMNS = (
    Column("soc", "SoC"),
    Column("releases", "Releases"),
    Column("name", "What"),
    Column("published_us", "Published us", ",.1f"),
    Column("error", "Fitted", "+.1%"),
    Column("held_out_error", "Held out", "+.1%"),
    Column("covered", "In range"),
)
_ERROR_COLUMNS = (
    Column("measurements", "Count", "d"),
    Column("mean_error", "Fitted", ".1%"),
    Column("held_out_mean_error", "Held out", ".1%"),
    Column("held_out_bias", "Bias", "+.1%"),
    Column("held_out_worst_error", "Worst", "+.1%"),
    Column("coverage", "In range", ".0%"),
)
_HEADINGS = {
    "source": "Published measurements",
    "soc": "Board latencies by SoC",
    "releases": "Board latencies by release",
    "family": "Board latencies by family",
}
_KEY_WIDTH = 14
_KEY = {
    "Count": "Repeated reports of one network, SoC and group of releases count once, by their median.",
    "Fitted": "The mean absolute error on measurements that the cost model was fitted to.",
    "Held out": "The same with that family of networks held out of the fit: the better guide for a new network.",
    "Bias, Worst": "The mean and the largest held-out error. Below zero, the prediction was too fast.",
    "In range": "The share of measurements inside the predicted likely range. It should be 80%.",
    "Never fitted": "MMANet, which is rebuilt from its paper's totals, and Arm times that were measured with "
    "TensorFlow Lite or with graph optimisation off.",
}


def print_validation(validation: Validation, *, every_time: bool = False) -> None:
    rows = validation.rows()
    for source, in_fit in dict.fromkeys((row["source"], row["in_fit"]) for row in rows) if every_time else ():
        own = [row for row in rows if (row["source"], row["in_fit"]) == (source, in_fit)]
        print_table(_COMPARISON_COLUMNS, own, title=_label(source[0].upper() + source[1:], in_fit))
        print_line()
    print_line("How far the predictions are from published measurements")
    print_line()
    for by, heading in _HEADINGS.items():
        summaries = [
            asdict(item) | {"group": _label(item.group, item.in_fit)} for item in validation.summaries if item.by == by
        ]
        if summaries:
            print_table((Column("group", heading), *_ERROR_COLUMNS), summaries)
            print_line()
    for term, meaning in _KEY.items():
        print_paragraph(meaning, term.ljust(_KEY_WIDTH))
    if every_time and validation.sole_sources:
        names = ", ".join(f"{name} ({family})" for name, family in validation.sole_sources.items())
        print_line()
        print_paragraph(f"Fitted to one family only, so predictions that use them get a wider range: {names}.")


def _label(group: str, in_fit: bool) -> str:
    return group if in_fit else f"{group}, never fitted"


def validation_figure(validation: Validation) -> "Figure":
    """Held-out predictions of whole networks' latencies: against the published ones, and their errors by family."""
    title = "Latency, as predicted with each family of networks held out of the fit"
    figure, (times, errors) = new_figure(1, 2, title=title, size_inches=(12, 5.5))
    _draw_times(times, validation)
    _draw_errors(errors, validation)
    return figure


def _draw_times(axes: "Axes", validation: Validation) -> None:
    shown = [item for item in validation.comparisons if item.held_out_interval_us and item.in_fit]
    for soc, colour in zip(SOC_NAMES, COLOURS, strict=False):
        for source, marker in ((BOARD_LATENCIES, "o"), (ARM_LATENCIES, "s")):
            own = [item for item in shown if (item.soc, item.source) == (soc, source)]
            published_ms = [item.published_us / 1e3 for item in own]
            bounds_ms = [[bound / 1e3 for bound in item.held_out_interval_us or ()] for item in own]
            if own:
                axes.vlines(published_ms, *zip(*bounds_ms, strict=True), color=colour, linewidth=0.8, alpha=0.6)
                label = soc if source == BOARD_LATENCIES else f"{soc}, Arm cores only"
                axes.plot(
                    published_ms, [item.held_out_us / 1e3 for item in own], marker, color=colour, ms=4, label=label
                )
    axes.set(xscale="log", yscale="log", xlabel="Published latency (ms)")
    axes.set_ylabel("Predicted latency and its interval (ms)")
    axes.axline((1, 1), (10, 10), color=MUTED_COLOUR, linewidth=0.8)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_formatter("")
    axes.legend(fontsize=8, frameon=False)


def _draw_errors(axes: "Axes", validation: Validation) -> None:
    boards = [item for item in validation.comparisons if item.source == BOARD_LATENCIES]
    families = sorted({item.family for item in boards}, reverse=True)
    for item in boards:
        colour = COLOURS[SOC_NAMES.index(item.soc)]
        face = colour if item.covered else "white"
        axes.plot(item.held_out_error, families.index(item.family), "o", color=colour, markerfacecolor=face, ms=6)
    axes.axvline(0, color=MUTED_COLOUR, linewidth=0.8)
    axes.set_yticks(range(len(families)), families)
    axes.xaxis.set_major_formatter("{x:+.0%}")
    axes.set_xlabel("Error on boards (below zero is too fast)\nHollow: the published time is outside the interval")
