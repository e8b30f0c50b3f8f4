"""Advice for the terminal. The report of `optimize` shares its table."""

from collections.abc import Sequence

from mma_sim.analysis.advice.results import Advice, EstimatedPlan, Suggestion
from mma_sim.compiler.support import SUBGRAPH_LIMIT
from mma_sim.cost_models.results import Estimate
from mma_sim.reports.change_effects import metric_changes
from mma_sim.reports.phrases import counted, kb_text, listed, scaled, shortened, time_text
from mma_sim.reports.summary import title
from mma_sim.reports.tables import (
    Column,
    TableRow,
    columns_that_fit,
    print_line,
    print_paragraph,
    print_table,
    shortened_to_screen,
)
from mma_sim.reports.verdicts import budget_text, conclusion
from mma_sim.targets.constants import CONSTANTS
from mma_sim.transforms.edits.matches import ChangeMatch, by_change, fallback_count
from mma_sim.transforms.redesigns.channels import NARROW_DECODER
from mma_sim.transforms.redesigns.resolution import OUTPUT_STRIDE

KIND_TEXTS = {"exact": "exact", "retrain": "needs retraining", "interface": "changes I/O"}

# These keep the answer to a screen of 30 lines, unless every layer is asked for.
_LISTED = 10  # suggestions in the table
_LISTED_WITH_PLAN = 13  # suggestions in the table and changes in the plan, together
_EXPLAINED = 3
_NAMES_SHOWN = 2
_DSCS_SHOWN = 6
_NAME_WIDTH = 48
_WHOLE_NETWORK_CHANGES = (NARROW_DECODER, OUTPUT_STRIDE)  # their amount says more than a layer's name
_PLAN_LINE_WIDTH = 87  # for a change's words and one name
_MATCHES_COLUMN, _MACS_COLUMN = Column("matches", "Matches", ",d"), Column("macs", "MACs", "+.1%")


def suggestion_row(suggestion: Suggestion) -> TableRow:
    return {**suggestion.effects(), "places": len(suggestion.sites), "layers": suggestion.layers}


def advice_rows(advice: Advice) -> list[TableRow]:
    """A row a suggestion. With a budget, `planned_layers` holds the layers that the plan changes."""
    if not advice.plan:
        return list(map(suggestion_row, advice.suggestions))
    planned = {matches[0].change.key: matches for matches in by_change(advice.plan.sites)}
    rows = {suggestion.change: suggestion_row(suggestion) for suggestion in advice.suggestions}
    for key, matches in planned.items():
        row = rows.get(key) or {"change": key, "title": matches[0].change.title, "exact": matches[0].change.exact}
        rows[key] = {**row, "planned_layers": [match.edit.subject for match in matches]}
    return list(rows.values())


def print_advice(advice: Advice, every_layer: bool) -> None:
    room = _LISTED
    if plan := advice.plan:
        room = _LISTED_WITH_PLAN - len(by_change(plan.sites)) - 2 * len(plan.interface_changes)
    suggestions = advice.suggestions if every_layer else _foremost(advice.suggestions, min(room, _LISTED))
    estimate = advice.estimate
    print_line(title(estimate))
    print_paragraph(state_text(estimate), "Now: ")
    print_line()
    if suggestions:
        ranked_time = "latency" if advice.by_latency else f"{estimate.timing} time"
        print_line(f"Each change on its own, by the {ranked_time} that it saves (the savings do not add up)")
        print_suggestions(suggestions, estimate, by_latency=advice.by_latency, every_layer=every_layer)
        if any(item.exact for item in suggestions):
            print_line("An exact change keeps the outputs the same; `mmasim optimize` makes those.")
    else:
        print_line("No known change is predicted to make it faster.")
    shown = suggestions if every_layer else () if advice.plan else suggestions[:_EXPLAINED]
    if shown:
        print_line()
    for number, suggestion in enumerate(shown, 1):
        print_matches(f"{number}. ", suggestion.how, suggestion.sites, every_layer, by_latency=advice.by_latency)
        if every_layer:
            _print_effects(advice, suggestion)
    if advice.plan:
        print_line()
        _print_plan(advice.plan, every_layer, advice.by_latency)
    if suggestions and not every_layer:
        more = len(advice.suggestions) - len(suggestions)
        adds = f"adds {counted(more, 'smaller change')}, " if more else ""
        print_line(f"--layers {adds}explains every change and lists its layers.")


def _print_effects(advice: Advice, suggestion: Suggestion) -> None:
    budget = advice.plan.verdict.budgets[0] if advice.plan and advice.plan.verdict is not None else None
    texts = [
        f"{metric.label} {metric.value} ({'; '.join(filter(None, (metric.change, metric.outcome)))})"
        for metric in metric_changes(advice.estimate, suggestion.estimate, budget)
    ]
    print_paragraph(", ".join(texts), "   Then: ")


def _foremost(suggestions: Sequence[Suggestion], count: int) -> Sequence[Suggestion]:
    """The largest few, and others up to `count`: first those that remove a fallback."""
    rest = sorted(suggestions[_EXPLAINED:], key=lambda item: not item.fallbacks_removed)[: max(count - _EXPLAINED, 0)]
    return [*suggestions[:_EXPLAINED], *sorted(rest, key=suggestions.index)]


def state_text(estimate: Estimate) -> str:
    bound = "" if estimate.complete else "at least "
    parts = [
        f"latency {bound}{time_text(estimate.call_time_us)}",
        f"{estimate.timing} time {time_text(estimate.busy_time_us)}",
        f"{scaled(estimate.macs)} MACs",
        f"{kb_text(estimate.weight_bytes)} of weights",
    ]
    if fallbacks := fallback_count(estimate):
        parts.append(counted(fallbacks, "CPU fallback"))
    if left_over := sum(any(why.rule == SUBGRAPH_LIMIT for why in layer.fallbacks) for layer in estimate.layers):
        parts.append(f"{counted(left_over, 'layer')} past TIDL's subgraph limit")
    return ", ".join(parts)


def print_suggestions(
    suggestions: Sequence[Suggestion],
    before: Estimate,
    with_kind: bool = True,
    *,
    by_latency: bool = True,
    every_layer: bool = False,
) -> None:
    """The table, and what its marks mean. The C7x's time has a column only if a change saves another amount of it."""
    rows = [
        {
            "number": number,
            "title": item.title,
            "matches": len(item.sites),
            "saving": _marks(item, by_latency) + time_text(item.call_saving_us if by_latency else item.saving_us),
            "latency": _share(-item.call_saving_us, before.call_time_us),
            "busy_time": _share(-item.saving_us, before.busy_time_us),
            "macs": _share(item.macs_change, before.macs),
            "fallbacks": f"{-item.fallbacks_removed:+,d}" if item.fallbacks_removed else None,
            "kind": KIND_TEXTS[item.kind],
        }
        for number, item in enumerate(suggestions, 1)
    ]
    shown = {
        "kind": with_kind,
        "fallbacks": any(item.fallbacks_removed for item in suggestions),
        "busy_time": not by_latency or any(abs(item.saving_us - item.call_saving_us) >= 0.05 for item in suggestions),
    }
    busy_column = Column("busy_time", f"{before.timing.capitalize()} time", "+.1%")
    latency_column = Column("latency", "Latency", "+.1%")
    ranked_column, other_column = (latency_column, busy_column) if by_latency else (busy_column, latency_column)
    columns = [
        Column("number", "#", "d"),
        Column("title", "Change"),
        _MATCHES_COLUMN,
        Column("saving", "Saves", "s"),
        ranked_column,
        other_column,
        _MACS_COLUMN,
        Column("fallbacks", "Fallbacks", "s"),
        Column("kind", "Kind"),
    ]
    columns = [column for column in columns if shown.get(column.key, True)]
    columns = columns_that_fit(columns, rows, [_MATCHES_COLUMN, other_column])
    print_table(columns, shortened_to_screen(columns, rows, "title"))
    if by_latency and any(item.lower_bound for item in suggestions):
        print_line(">= marks a saving that may be larger: the operator that it removes has no cost model.")
    _print_rough_savings(suggestions, every_layer)


def rough_saving_text(constants: Sequence[str]) -> str:
    """Why a saving is less certain than the others."""
    named = " and ".join(f"{name} ({CONSTANTS[name].meaning})" for name in constants)
    return f"few published measurements back the cost model's {named}"


def _marks(suggestion: Suggestion, by_latency: bool) -> str:
    return ">= " * (suggestion.lower_bound and by_latency) + "~" * bool(suggestion.weak_constants)


def _print_rough_savings(suggestions: Sequence[Suggestion], every_layer: bool) -> None:
    rough: dict[tuple[str, ...], list[str]] = {}
    for number, item in enumerate(suggestions, 1):
        if item.weak_constants:
            rough.setdefault(item.weak_constants, []).append(f"#{number}")
    if every_layer:
        for constants, numbers in rough.items():
            print_paragraph(f"{', '.join(numbers)}: {rough_saving_text(constants)}.", "~ ")
    elif rough:
        print_line("~ marks a rough saving, which few published measurements back.")


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 3) + 0 if whole else None  # adding zero turns -0.0 into 0.0


def print_matches(
    label: str, text: str, matches: Sequence[ChangeMatch], every_layer: bool, *, by_latency: bool = True
) -> None:
    if not every_layer:
        first, more = matches[0].edit, f", and {len(matches) - 1:,} more" * (len(matches) > 1)
        print_paragraph(f"{text} At {shortened(first.subject, _NAME_WIDTH)} ({first.what}){more}.", label)
        return
    print_paragraph(text, label)
    for match in matches:
        saving_us = round(match.call_saving_us if by_latency else match.saving_us, 1) + 0
        print_line(f"{' ' * len(label)}{saving_us:8,.1f} us  {match.edit.subject}: {match.edit.what}")


def change_text(matches: Sequence[ChangeMatch]) -> str:
    """`Prune channels (needs retraining)`."""
    return f"{matches[0].change.title} ({KIND_TEXTS[matches[0].change.kind]})"


def matches_text(count: int) -> str:
    return "1 match" if count == 1 else f"{count:,} matches"


def names_text(names: Sequence[str], every_layer: bool, most: int = _NAMES_SHOWN) -> str:
    return listed(names, len(names)) if every_layer else listed([shortened(name, _NAME_WIDTH) for name in names], most)


def _print_plan(plan: EstimatedPlan, every_layer: bool, by_latency: bool) -> None:
    if plan.verdict is not None:
        print_paragraph(budget_text(plan.verdict.budgets[0]))
    print_paragraph(plan_heading(plan))
    for matches in by_change(plan.sites):
        text = f"{change_text(matches)}, {matches_text(len(matches))}."
        if every_layer:
            print_matches("  - ", text, matches, every_layer, by_latency=by_latency)
        elif matches[0].change in _WHOLE_NETWORK_CHANGES or matches[0].change.interface:
            print_line(f"  - {change_text(matches)}: {matches[0].edit.what}.")
        elif plan.has_time_to_spare:
            print_paragraph(
                f"{text} At {names_text([match.edit.subject for match in matches], False, _DSCS_SHOWN)}.", "  - "
            )
        else:
            first = shortened(matches[0].edit.subject, _PLAN_LINE_WIDTH - len(text))
            print_line(f"  - {text} At {first}{', ...' if len(matches) > 1 else '.'}")
    if plan.sites:
        print_paragraph(state_text(plan.estimate), "Then: ")
    for change in plan.interface_changes:
        print_paragraph(f"{change}.", "New I/O: ")
    if plan.verdict is not None:
        print_paragraph(conclusion(plan.verdict), f"{plan.verdict.result.upper()}: ")


def plan_heading(plan: EstimatedPlan) -> str:
    if plan.verdict is None:
        return "With no budget, the plan makes these changes:" if plan.sites else "With no budget, the plan is empty."
    if plan.has_time_to_spare:
        fits = "It fits as it is" if plan.meets_budget else "Its time fits"
        if plan.sites:
            return f"{fits}, with time to spare for these changes, which may raise its accuracy:"
        return f"{fits}, so no change is planned."
    if plan.meets_budget and plan.needs_new_interface:
        return "The budget can be met only by changing the model's input or output:"
    if plan.meets_budget:
        basis = "measured" if plan.by_measured_damage else "expected"
        return f"These changes meet the budget with the least {basis} loss of accuracy:"
    return "No set of known changes meets the budget." + " This one comes closest:" * bool(plan.sites)
