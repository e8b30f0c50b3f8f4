"""Predicted beside published times."""

from dataclasses import asdict
from itertools import groupby

from mma_sim.calibration.validation import Validation
from mma_sim.reports.tables import Column, print_line, print_table

_COMPARISON_COLUMNS = (
    Column("soc", "SoC"),
    Column("name", "What"),
    Column("published_us", "Published us", ",.1f"),
    Column("predicted_us", "Predicted us", ",.1f"),
    Column("error", "Error", "+.1%"),
    Column("left_out_error", "Left out", "+.1%"),
    Column("in_fit", "In the fit"),
)
_SUMMARY_COLUMNS = (
    Column("source", "Against"),
    Column("soc", "SoC"),
    Column("figures", "Figures", "d"),
    Column("in_fit", "In the fit"),
    Column("mean_error", "Mean error", ".1%"),
    Column("worst_error", "Worst", ".1%"),
    Column("left_out_mean_error", "Left out: mean", ".1%"),
    Column("left_out_worst_error", "Worst", ".1%"),
)


def print_validation(validation: Validation) -> None:
    for source, rows in groupby(validation.rows(), key=lambda row: row["source"]):
        print_table(_COMPARISON_COLUMNS, list(rows), title=source[0].upper() + source[1:])
        print_line()
    summaries = sorted(validation.summaries, key=lambda summary: not summary.in_fit)
    print_table(_SUMMARY_COLUMNS, [asdict(summary) for summary in summaries], title="Absolute errors")
    print_line()
    print_line("Left out: predicted by a fit that saw no figure of that network, on any SoC.")
    print_line("Not in the fit: doubtful figures, and MMANet, which is rebuilt from its paper's totals.")
