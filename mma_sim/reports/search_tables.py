"""A search's results in the terminal."""

from collections.abc import Sequence
from shlex import quote
from typing import TYPE_CHECKING

from mma_sim.analysis.search.candidates import Candidate, option_key
from mma_sim.analysis.sweeps import setting_text, settings_text
from mma_sim.reports.phrases import counted, time_text
from mma_sim.reports.tables import (
    Column,
    TableRow,
    columns_that_fit,
    print_line,
    print_lines,
    print_paragraph,
    print_table,
)
from mma_sim.reports.time_columns import ARM_COLUMN, time_cells, time_columns, time_notes

if TYPE_CHECKING:
    from mma_sim.analysis.search.largest import LargestDesigns
    from mma_sim.training.studies import SearchResult

_SHOWN = 10
_SHOWN_AS_COLUMNS = 6
_COMMAND_WIDTH = 96
_OPTION_COLUMNS_WIDTH = 24  # wider options go in a table of their own, one option a row
_MACS = Column("macs", "MACs G", ",.2f", 1e9)
_PARAMETERS = Column("parameters", "Params M", ",.2f", 1e6)
_MERITS = (Column("i_auto", "I_auto", ".1f"), Column("i_i", "I_i", ".3f"), Column("on_front", "Front"))
_MERITS_KEY = (
    "Front: no other trial is both faster and more accurate. I_auto and I_i are the LMFFNet paper's scores, "
    "which rise with mIoU and frames/s and fall with parameters."
)


def print_largest(result: "LargestDesigns") -> None:
    space = result.space
    if not result.designs:
        nearest = min(
            result.estimated, key=lambda candidate: abs(candidate.budget_use - 1) + (candidate.budget_use > 1)
        )
        lack = "has too few layers" if nearest.budget_use <= 1 else f"takes {nearest.budget_use:.0%} of the budget"
        time = f"{nearest.timing} time of {time_text(nearest.busy_time_us)}"
        if space.budget and space.budget.max_latency_ms and nearest.call_time_us:
            time = f"latency of {time_text(nearest.call_time_us)} and a {time}"
        print_paragraph(f"No design found fits. The nearest {lack}, at a {time}: {settings_text(nearest.options)}.")
        return
    that_fit, deployment = " that fit" if space.budget else "", space.deployment
    where = f"at {space.size} on {deployment.target.name}, {deployment.release.title}"
    print_line(f"The largest designs of {space.model}{that_fit}, {where}")
    rows = [{**row, "number": rank} for rank, row in enumerate(result.to_rows(), 1)]
    used = [Column("budget_use", "Budget used", ".1%")] if space.budget else []
    _print_candidates("Rank", [*time_columns(rows), _MACS, _PARAMETERS, *used], rows, result.designs)
    options = space.options_for(result.designs[0].options)
    print_line()
    print_line("To estimate or train the first, give:")
    print_lines(_command_lines([f"--set {quote(f'{name}={_typed(value)}')}" for name, value in options.items()]))


def coverage_text(result: "LargestDesigns") -> str:
    """How much of the space was searched, and how."""
    count, estimated = result.space.candidate_count, len(result.estimated)
    if result.exhaustive and estimated == count:
        return f"Estimated {'the one candidate' if count == 1 else f'all {count:,} candidates'} in full."
    if result.exhaustive:
        return f"Searched all {count:,} candidates, by adding up the costs of blocks from {estimated:,} full estimates."
    if result.used_table:
        what = "Some candidates pass TIDL's limits on subgraphs and need a full estimate, and not all got one"
    else:
        what = f"Only {estimated:,} of the {count:,} candidates were estimated"
    why = "" if result.space.is_built_in else "Each candidate of a function has to be built. "
    return f"{why}{what}, so a larger design may fit. Raise --estimates, or vary fewer values."


def _typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else setting_text(value)


def _command_lines(arguments: Sequence[str]) -> list[str]:
    """Lines that a shell reads as one."""
    lines = [" "]
    for argument in arguments:
        if len(lines[-1]) + len(argument) > _COMMAND_WIDTH:
            lines[-1:] = [f"{lines[-1]} \\", " "]
        lines[-1] += f" {argument}"
    return lines


def print_trials(result: "SearchResult") -> None:
    if not result.trials:
        nothing_fits = "No candidate found fits the budget, so none was trained."
        print_line("No trial has finished yet." if result.unfinished else nothing_fits)
        return
    rows = [{**row, "number": row["trial"]} for row in result.to_rows()]
    over_budget = sum(not row["fits"] for row in rows)
    columns = [Column("miou", "mIoU %", ".1f"), *time_columns(rows), _MACS, _PARAMETERS, *_MERITS]
    columns += [Column("fits", "Fits")] if over_budget else []
    _print_candidates("Trial", columns, rows, [trial.candidate for trial in result.trials])
    print_paragraph(_MERITS_KEY)
    print_line()
    stopped = f"{result.stopped_early} stopped early, " if result.stopped_early else ""
    print_line(f"{counted(len(rows), 'candidate')} trained, {stopped}{result.dropped} dropped as over budget.")
    if over_budget:
        print_line(f"Of those trained, {over_budget} no longer fit the budget, since the predicted times have changed.")
    if over_budget < len(rows):
        print_line(f"The best is trial {result.trials[0].number}, in {result.trials[0].checkpoint}.")


def _print_candidates(
    heading: str, figures: Sequence[Column], rows: Sequence[TableRow], candidates: Sequence[Candidate]
) -> None:
    names = list(candidates[0].options)
    shown = [
        {
            **row,
            **{option_key(name): setting_text(row[option_key(name)]) for name in names},
            **time_cells(row),
        }
        for row in rows[:_SHOWN]
    ]
    options = [Column(option_key(name), name, "s") for name in names]
    widths = [max(len(text) for text in [column.heading, *map(column.text, shown)]) + 2 for column in options]
    fits_beside = sum(widths) <= _OPTION_COLUMNS_WIDTH
    columns = [Column("number", heading, "d"), *(options if fits_beside else []), *figures]
    print_table(columns_that_fit(columns, shown, spare=[_MACS, ARM_COLUMN, _PARAMETERS]), shown)
    if not fits_beside:
        print_line()
        _print_options_by_row(heading, options, shown[:_SHOWN_AS_COLUMNS])
    for note in time_notes(shown):
        print_paragraph(note)
    if len(rows) > _SHOWN:
        print_line(f"--format csv lists {len(rows)}.")


def _print_options_by_row(heading: str, options: Sequence[Column], rows: Sequence[TableRow]) -> None:
    columns = [
        Column("option", "Option"),
        *(Column(str(row["number"]), f"{heading} {row['number']}", "s") for row in rows),
    ]
    print_table(
        columns, [{"option": each.heading, **{str(row["number"]): row[each.key] for row in rows}} for each in options]
    )
