"""A budget check for the terminal."""

from collections.abc import Iterator

from mma_sim.analysis.budgets import PAPER_BUDGET, PAPER_BUDGET_TEXT, Budget
from mma_sim.analysis.verdicts import Check, Verdict
from mma_sim.reports.findings import print_lower_bound
from mma_sim.reports.phrases import counted
from mma_sim.reports.summary import title
from mma_sim.reports.tables import Column, print_line, print_paragraph, print_table, shortened_to_screen

_DECIMALS = {"ms": 3, "GB/s": 2, "%": 1, "kB": 1, "layers": 0}
_CHECK_COLUMNS = (
    Column("budget", "Budget"),
    Column("model", "Model"),
    Column("value", "Predicted", "s"),
    Column("limit", "Limit", "s"),
    Column("margin", "Margin", "+,.1%"),
    Column("result", "Result"),
)
_CORE_COLUMNS = (Column("core", "Core", "d"), Column("load", "Load", ",.1%"), Column("cameras", "Cameras"))


def print_verdict(verdict: Verdict) -> None:
    several = len(verdict.estimates) > 1
    if several:
        print_line(f"{len(verdict.estimates)} models together on {verdict.target.name}")
    else:
        print_line(title(verdict.estimates[0]))
    for note in _notes(verdict):
        print_paragraph(note)
    print_line()
    columns = [column for column in _CHECK_COLUMNS if several or column.key != "model"]
    print_table(columns, shortened_to_screen(_CHECK_COLUMNS, list(map(check_row, verdict.checks)), "model"))
    if verdict.cores:
        print_line()
        print_table(_CORE_COLUMNS, _core_rows(verdict))
    if any(item.lower_bound for item in verdict.checks):
        for estimate in verdict.estimates:
            print_lower_bound(estimate)
    print_line()
    print_paragraph(conclusion(verdict), f"{verdict.result.upper()}: ")


def _frame_rate_text(budget: Budget) -> str:
    """The frame rate that applies, with each part that was left to its default marked."""
    cameras = counted(budget.camera_count, "camera") + ("" if budget.cameras else " (assumed)")
    return f"{cameras} at {budget.camera_fps:g} frames/s" + ("" if budget.fps else " (assumed)")


def budget_text(budget: Budget) -> str:
    """One sentence on what was applied, for a result that shows only verdicts."""
    if budget == PAPER_BUDGET:
        return f"The MMANet paper's budget applies: {PAPER_BUDGET_TEXT}."
    rate = [_frame_rate_text(budget)] if budget.has_frame_rate else []
    limits = [f"{key} {value:,g}" for key, value in budget.limits.items() if key not in ("cameras", "fps")]
    return f"Budget: {', '.join(rate + limits)}."


def _notes(verdict: Verdict) -> Iterator[str]:
    if verdict.uses_paper_budget:
        each = " Each model has six cameras of its own." if len(verdict.estimates) > 1 else ""
        yield budget_text(PAPER_BUDGET) + each
    elif verdict.cores:
        for name, budget in zip(verdict.names, verdict.budgets, strict=True):
            yield f"{name}: {_frame_rate_text(budget)}."
        if all(budget.max_load is None for budget in verdict.budgets):
            yield "The frames may take all of a core's time; --max-load 85% keeps the MMANet paper's reserve."
    if verdict.cores and any(estimate.batch > 1 for estimate in verdict.estimates):
        yield "Batches are taken to be full, and the wait for a batch to fill is in no figure."


def check_row(check: Check) -> dict[str, object]:
    result = check.result if check.passed else check.result.upper()
    if check.fails_with_dispatch:
        result += ", but not with dispatch"
    elif check.within_error_band:
        result += ", within the error band"
    return {
        "budget": check.budget,
        "model": check.model or "all",
        "value": (">= " if check.lower_bound else "") + _amount(check.value, check.unit),
        "limit": ("at least " if check.is_minimum else "") + _amount(check.limit, check.unit),
        "margin": check.margin,
        "result": result,
    }


def _amount(number: float, unit: str) -> str:
    return f"{number:,.{_DECIMALS[unit]}f}" + {"%": "%", "layers": ""}.get(unit, f" {unit}")


def _core_rows(verdict: Verdict) -> list[dict[str, object]]:
    return [
        {
            "core": number,
            "load": core.load,
            "cameras": ", ".join(
                f"{count} of {name}" for count, name in zip(core.cameras, verdict.names, strict=True) if count
            )
            or "none",
        }
        for number, core in enumerate(verdict.cores, 1)
    ]


def conclusion(verdict: Verdict) -> str:
    def names(result: str) -> str:
        return ", ".join({item.budget: None for item in verdict.checks if item.result == result})

    sentences = ["every budget is met."] if verdict.passed else []
    if broken := names("fail"):
        sentences.append(f"not met: {broken}.")
    if unproven := names("unproven"):
        sentences.append(f"{'A' if broken else 'a'} lower bound cannot pass: {unproven}.")
    if verdict.within_error_band:
        band = f"{verdict.target.error_band:.1%}"
        sentences.append(f"The margin is inside the {band} error band, so a board could give the other verdict.")
    if verdict.fails_with_dispatch:
        figures = ", ".join(
            f"{item.budget} {_amount(item.value_with_dispatch or 0, item.unit)}"
            for item in verdict.checks
            if item.fails_with_dispatch
        )
        sentences.append(f"A board also spends time between layers (dispatch), and with that it would fail: {figures}.")
    return " ".join(sentences)
