"""A budget check for the terminal."""

from collections.abc import Iterator
from math import ceil

from mma_sim.analysis.budgets import PAPER_BUDGET_TEXT, Budget
from mma_sim.analysis.verdicts import Check, Verdict
from mma_sim.reports.findings import GIVE_A_TIME, file_problem_lines, finding_lines
from mma_sim.reports.phrases import counted, listed, time_text
from mma_sim.reports.summary import title
from mma_sim.reports.tables import Column, print_line, print_lines, print_paragraph, print_table, shortened_to_screen

_DECIMALS = {"ms": 3, "GB/s": 2, "%": 1, "kB": 1, "layers": 0}
_SHARE_KEYS = ("max_load", "max_weight_share")
_LIMIT_PHRASES = {
    "max_load": "using at most {:g}% of the C7x's time",
    "max_ddr_gb_per_s": "DDR traffic within {:,g} GB/s",
    "max_time_ms": "C7x busy for at most {:,g} ms",
    "max_latency_ms": "latency within {:,g} ms",
    "max_weight_kb": "weights within {:,g} kB",
    "max_weight_share": "weights within {:g}% of L3",
    "max_l3_kb": "tensors in L3 within {:,g} kB",
    "min_layers": "at least {:,} conv/matmul layers",
}
_CHECK_TITLES = {"L3": "L3 memory", "DDR": "DDR traffic", "layers": "conv/matmul layers"}
_FAILURES_SPELLED_OUT = 3
_CHECK_COLUMNS = (
    Column("budget", "Budget"),
    Column("model", "Model"),
    Column("value", "Predicted", "s"),
    Column("likely", "Likely range", "s"),
    Column("limit", "Limit", "s"),
    Column("margin", "Margin", "+,.1%"),
    Column("result", "Result"),
)
_LOAD_COLUMNS = (
    Column("model", "Model"),
    Column("frames", "Frames"),
    Column("c7x_share", "C7x load", ",.1%"),
    Column("arm_share", "Arm load", ",.1%"),
    Column("ddr_gb_per_s", "DDR GB/s", ",.2f"),
)


def print_verdict(verdict: Verdict) -> None:
    several = len(verdict.estimates) > 1
    print_line(
        f"{len(verdict.estimates)} models together on {verdict.target.name}" if several else title(verdict.estimates[0])
    )
    for name, estimate in zip(verdict.names, verdict.estimates, strict=True):
        _print_about(name if several else "", file_problem_lines(estimate))
    print_line()
    for note in verdict_notes(verdict):
        print_paragraph(note)
    print_line()
    timed = any(item.interval for item in verdict.checks)
    unused = {"model": not several, "likely": not timed}
    columns = [column for column in _CHECK_COLUMNS if not unused.get(column.key)]
    print_table(columns, shortened_to_screen(_CHECK_COLUMNS, check_rows(verdict), "model"))
    if several and verdict.loads:
        print_line()
        print_table(_LOAD_COLUMNS, shortened_to_screen(_LOAD_COLUMNS, _load_rows(verdict), "model"))
    for name, estimate in zip(verdict.names, verdict.estimates, strict=True):
        _print_about(name if several else "", finding_lines(estimate, in_full=False))
    print_line()
    print_paragraph(conclusion(verdict), f"{verdict.result.upper()}: ")


def _print_about(model: str, lines: list[str]) -> None:
    if lines:
        print_lines(["", *([f"{model}:"] if model else []), *lines])


def _frame_rate_text(budget: Budget) -> str:
    """The frame rate that applies, with each part that was left to its default marked."""
    cameras = counted(budget.camera_count, "camera") + ("" if budget.cameras else " (assumed)")
    return f"{cameras} at {budget.camera_fps:g} frames/s" + ("" if budget.fps else " (assumed)")


def budget_text(budget: Budget) -> str:
    """One sentence on what was applied, for a result that shows only verdicts."""
    confident = " The whole likely range of each time must fit." if budget.confident else ""
    if budget.is_the_papers:
        return f"The MMANet paper's budget applies: {PAPER_BUDGET_TEXT}.{confident}"
    rate = [_frame_rate_text(budget)] if budget.has_frame_rate else []
    limits = [
        _LIMIT_PHRASES[key].format(100 * value if key in _SHARE_KEYS else value)
        for key, value in budget.limits.items()
        if key in _LIMIT_PHRASES
    ]
    return f"Budget: {', '.join(rate + limits)}.{confident}"


def verdict_notes(verdict: Verdict) -> Iterator[str]:
    """What was judged, and what that assumes."""
    several, budgets = len(verdict.estimates) > 1, verdict.budgets
    if verdict.uses_paper_budget or not several:
        yield budget_text(budgets[0]) + (" Each model has six cameras of its own." if several else "")
    elif any(budget.confident for budget in budgets):
        yield "A confident budget passes only if the whole likely range of each time fits."
    if verdict.loads or any(budget.max_time_ms for budget in budgets):
        yield _timing_note(verdict)
    if not verdict.loads and any(
        budget.max_time_ms and not budget.max_latency_ms and estimate.arm_time_us
        for budget, estimate in zip(budgets, verdict.estimates, strict=True)
    ):
        yield "The time limit leaves out the layers on the Arm cores; --max-latency-ms counts them."
    if verdict.loads:
        yield from _frame_rate_notes(verdict)


def _timing_note(verdict: Verdict) -> str:
    simulated = [name for name, each in zip(verdict.names, verdict.estimates, strict=True) if each.timing != "board"]
    if not simulated:
        paper = " The paper used --timing simulator." if verdict.uses_paper_budget else ""
        return f"Board time is how long one inference keeps the C7x busy.{paper}"
    whose = "" if len(simulated) == len(verdict.names) else f" for {', '.join(simulated)}"
    return f"Simulator time is used{whose}. A board is slower, since it takes time to start each layer."


def _frame_rate_notes(verdict: Verdict) -> Iterator[str]:
    if all(budget.max_load is None for budget in verdict.budgets):
        yield "This allows the C7x to be busy all the time; --max-load 85% would keep some in reserve."
    if verdict.target.cores > 1:
        yield f"Frames alternate over the {verdict.target.cores} C7x cores."
    in_flight = sum(load.inferences_in_flight for load in verdict.loads)
    if verdict.passed and in_flight > 1:
        latency = (
            f"At a latency of {time_text(verdict.estimates[0].call_time_us)}, the" if len(verdict.loads) == 1 else "The"
        )
        yield f"{latency} application must overlap {ceil(in_flight)} inferences to keep this rate."
    if any(estimate.batch > 1 for estimate in verdict.estimates):
        yield "Batches are assumed to be full, and the wait for one to fill is not counted."


def check_title(verdict: Verdict, check: Check) -> str:
    """The metric that `check` limits, by the name that `estimate` gives it."""
    if check.budget not in ("time", "frame time"):
        return _CHECK_TITLES.get(check.budget, check.budget)
    estimate = dict(zip(verdict.names, verdict.estimates, strict=True)).get(check.model or "", verdict.estimates[0])
    per_frame = " per batch" if estimate.batch > 1 else " per frame"
    return f"{estimate.timing} time{per_frame if check.budget == 'frame time' else ''}"


def check_rows(verdict: Verdict) -> list[dict[str, object]]:
    return [
        {
            "budget": check_title(verdict, check),
            "model": check.model or "all",
            "value": (">= " if check.lower_bound else "") + amount_text(check.value, check.unit),
            "likely": _likely_text(check),
            "limit": ("at least " if check.is_minimum else "") + amount_text(check.limit, check.unit),
            "margin": check.margin,
            "result": (check.result if check.passed else check.result.upper()) + " (close)" * check.within_error_band,
        }
        for check in verdict.checks
    ]


def _likely_text(check: Check) -> str:
    if check.lower_bound or not check.interval:
        return ""
    decimals = 2 if check.unit == "ms" else 1
    return " to ".join(f"{end:,.{decimals}f}" for end in check.interval)


def amount_text(number: float, unit: str) -> str:
    return f"{number:,.{_DECIMALS[unit]}f}" + {"%": "%", "layers": ""}.get(unit, f" {unit}")


def _load_rows(verdict: Verdict) -> list[dict[str, object]]:
    return [
        {"model": name, "frames": _frame_rate_text(budget), **load._asdict()}
        for name, budget, load in zip(verdict.names, verdict.budgets, verdict.loads, strict=True)
    ]


def conclusion(verdict: Verdict) -> str:
    """Why the verdict is what it is. It follows the result and a colon, so it starts in lower case."""
    sentences = []
    if verdict.passed:
        tightest = min(verdict.checks, key=lambda check: (not check.within_error_band, check.margin))
        sentences.append(f"every budget is met; {margin_text(verdict, tightest)}.")
    if broken := [check for check in verdict.checks if check.result == "fail"]:
        texts = [margin_text(verdict, check) for check in broken[:_FAILURES_SPELLED_OUT]]
        more = [f"{len(broken) - len(texts)} more are not met"] if len(broken) > len(texts) else []
        sentences.append(f"{'; '.join(texts + more)}.")
    if unproven := {check_title(verdict, check): None for check in verdict.checks if check.result == "unproven"}:
        operators = list(dict.fromkeys(layer.op for each in verdict.estimates for layer in each.incomplete_layers))
        sentences.append(
            f"{'The' if broken else 'the'} real {' and '.join(unproven)} may be over the limit, because mmasim has no "
            f"cost model for {listed(operators)}. To settle it, {GIVE_A_TIME}."
        )
    if verdict.within_error_band:
        sentences.append(_close_call_text(verdict))
    return " ".join(sentences)


def margin_text(verdict: Verdict, check: Check) -> str:
    """The metric that was judged and its distance from the limit: `latency is 9.000 ms, 1.000 ms under its limit`."""
    whose = f" of {check.model}" if check.model and len(verdict.names) > 1 else ""
    verb = "are" if check.budget in ("weights", "layers") else "is"
    bound = "likely up to " if check.confident and check.interval else "at least " if check.lower_bound else ""
    value, limit = amount_text(check.judged_value, check.unit), amount_text(check.limit, check.unit)
    return f"{check_title(verdict, check)}{whose} {verb} {bound}{value}, {gap_text(check)} of {limit}"


def gap_text(check: Check) -> str:
    """`1.000 ms under the limit`, or `just under the limit` if the gap is too small to print."""
    gap = abs(check.judged_value - check.limit)
    side = "over" if check.judged_value > check.limit else "under"
    if check.margin == 0:
        distance = "exactly at"
    elif round(gap, _DECIMALS[check.unit]) == 0:
        distance = f"just {side}"
    else:
        distance = f"{amount_text(gap, check.unit)} {side}"
    return f"{distance} the {'minimum' if check.is_minimum else 'limit'}"


def _close_call_text(verdict: Verdict) -> str:
    if verdict.passed:
        return "It is close, so a board could still fail; --confident requires the whole likely range to fit."
    if all(item.value <= item.limit for item in verdict.failures):
        return "The prediction fits, but the top of its likely range does not."
    return "The limit is inside the likely range, so a board could still pass."
