"""Advice, and what the optimiser did, for the terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mma_sim.analysis.advice.results import Advice, Plan, Suggestion
from mma_sim.analysis.edits.screening import Site, by_change, fallback_count
from mma_sim.cost_models.results import Estimate
from mma_sim.reports.phrases import counted, listed, scaled, shortened, time_text
from mma_sim.reports.summary import title
from mma_sim.reports.tables import Column, Row, print_line, print_paragraph, print_table, shortened_to_screen
from mma_sim.reports.verdicts import budget_text, conclusion

if TYPE_CHECKING:
    from mma_sim.analysis.optimizer import Optimization

# These keep the answer to a screen of 30 lines, unless every layer is asked for.
_LISTED = 10  # suggestions in the table
_LISTED_WITH_PLAN = 15  # suggestions in the table and changes in the plan, together
_EXPLAINED = 3
_NAMES_SHOWN = 2
_DSCS_SHOWN = 6
_NAME_WIDTH = 48
_PLAN_LINE_WIDTH = 87  # for a change's words and one name
_COLUMNS = (
    Column("number", "#", "d"),
    Column("title", "Change"),
    Column("places", "Places", ",d"),
    Column("saving", "Saves us", "s"),
    Column("share", "Share", ".1%"),
    Column("macs_share", "MACs", "+.1%"),
    Column("fallbacks_removed", "Off Arm", ",d"),
    Column("kind", "Kind"),
)


def suggestion_row(suggestion: Suggestion) -> Row:
    return {**suggestion.figures(), "places": len(suggestion.sites), "layers": suggestion.layers}


def advice_rows(advice: Advice) -> list[Row]:
    """A row a suggestion. With a budget, `planned_layers` holds the places that the plan takes."""
    if not advice.plan:
        return list(map(suggestion_row, advice.suggestions))
    planned = {sites[0].change.key: sites for sites in by_change(advice.plan.sites)}
    rows = {suggestion.change: suggestion_row(suggestion) for suggestion in advice.suggestions}
    for key, sites in planned.items():
        row = rows.get(key) or {"change": key, "title": sites[0].change.title, "exact": sites[0].change.exact}
        rows[key] = {**row, "planned_layers": [site.edit.subject for site in sites]}
    return list(rows.values())


def print_advice(advice: Advice, every_layer: bool) -> None:
    room = _LISTED_WITH_PLAN - len(by_change(advice.plan.sites)) if advice.plan else _LISTED
    suggestions = advice.suggestions if every_layer else _foremost(advice.suggestions, min(room, _LISTED))
    estimate = advice.estimate
    print_line(title(estimate))
    print_paragraph(_state(estimate), "Now: ")
    print_line()
    if suggestions:
        _print_suggestions(suggestions, estimate)
        print_paragraph("Each is estimated alone, so the savings do not add up." + _remarks(suggestions))
    else:
        print_line("No known change is predicted to make it faster.")
    shown = suggestions if every_layer else () if advice.plan else suggestions[:_EXPLAINED]
    if shown:
        print_line()
    for number, suggestion in enumerate(shown, 1):
        _print_places(f"{number}. ", suggestion.how, suggestion.sites, every_layer)
    if advice.plan:
        print_line()
        _print_plan(advice.plan, estimate, every_layer)
    if suggestions and not every_layer:
        more = len(advice.suggestions) - len(suggestions)
        adds = f"adds {counted(more, 'smaller change')}, " if more else ""
        print_line(f"--layers {adds}explains every change and lists every place.")


def print_optimization(result: "Optimization", every_layer: bool) -> None:
    print_line(title(result.before))
    print_line()
    if result.rewrites:
        _print_suggestions(result.rewrites, result.before, with_kind=False)
        for number, rewrite in enumerate(result.rewrites if every_layer else (), 1):
            _print_places(f"{number}. ", rewrite.how, rewrite.sites, every_layer)
        print_line()
        print_paragraph(_state(result.before), "Before:  ")
        print_paragraph(_state(result.after), "After:   ")
    else:
        print_line("No exact rewrite is predicted to gain. `mmasim advise` also ranks changes that need retraining.")
    layers_by_reason: dict[str, dict[str, None]] = {}
    for item in result.skipped:
        layers_by_reason.setdefault(item.reason, {})[item.layer] = None
    for reason, layers in layers_by_reason.items():
        print_paragraph(f"{_names(list(layers), every_layer)}: {reason}.", "Skipped: ")
    if result.rewrites and result.max_error is not None:
        finding = f"differ by {result.max_error:.1g} of their largest value" if result.max_error else "are the same"
        print_paragraph(f"in onnxruntime the outputs {finding}.", "Checked: ")
    elif result.rewrites:
        print_line("The model has no weights to rewrite, so this is only the predicted gain.")


def _foremost(suggestions: Sequence[Suggestion], count: int) -> Sequence[Suggestion]:
    """The largest few, and others up to `count`: first those that end a fallback, which also save the Arm time."""
    rest = sorted(suggestions[_EXPLAINED:], key=lambda item: not item.fallbacks_removed)[: max(count - _EXPLAINED, 0)]
    return [*suggestions[:_EXPLAINED], *sorted(rest, key=lambda item: -item.saving_us)]


def _state(estimate: Estimate) -> str:
    bound = "" if estimate.complete else "at least "
    times = f"{bound}{time_text(estimate.time_us)} on the C7x, {bound}{time_text(estimate.call_time_us)} a call"
    parts = [times, f"{scaled(estimate.macs)} MACs"]
    if refused := fallback_count(estimate):
        parts.append(f"{counted(refused, 'layer')} on the Arm cores")
    if left_over := sum(bool(layer.fallbacks) for layer in estimate.layers) - refused:
        parts.append(f"{counted(left_over, 'layer')} past the last subgraph")
    return ", ".join(parts)


def _print_suggestions(suggestions: Sequence[Suggestion], before: Estimate, with_kind: bool = True) -> None:
    rows = [
        {
            "number": number,
            "title": item.title,
            "places": len(item.sites),
            "saving": f"{'>= ' if item.lower_bound else ''}{round(item.saving_us, 1) + 0:,.1f}",
            "share": _share(item.saving_us, before.time_us),
            "macs_share": _share(item.macs_change, before.macs),
            "fallbacks_removed": item.fallbacks_removed,
            "kind": "exact" if item.exact else "retrain",
        }
        for number, item in enumerate(suggestions, 1)
    ]
    shown = {"kind": with_kind, "fallbacks_removed": any(item.fallbacks_removed for item in suggestions)}
    columns = [column for column in _COLUMNS if shown.get(column.key, True)]
    print_table(columns, shortened_to_screen(columns, rows, "title"))


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 3) + 0 if whole else None  # adding zero turns -0.0 into 0.0


def _remarks(suggestions: Sequence[Suggestion]) -> str:
    exact = " `mmasim optimize` makes the exact ones." * any(item.exact for item in suggestions)
    return exact + " A saving marked >= leaves out the Arm time that goes." * any(i.lower_bound for i in suggestions)


def _print_places(label: str, text: str, sites: Sequence[Site], every_layer: bool) -> None:
    if not every_layer:
        print_paragraph(f"{text} At {_names([site.edit.subject for site in sites], every_layer)}.", label)
        return
    print_paragraph(text, label)
    for site in sites:
        print_line(f"{' ' * len(label)}{round(site.saving_us, 1) + 0:8,.1f} us  {site.edit.subject}: {site.edit.what}")


def _names(names: Sequence[str], every_layer: bool, most: int = _NAMES_SHOWN) -> str:
    return listed(names, len(names)) if every_layer else listed([shortened(name, _NAME_WIDTH) for name in names], most)


def _print_plan(plan: Plan, before: Estimate, every_layer: bool) -> None:
    print_paragraph(budget_text(plan.verdict.budgets[0]))
    if plan.has_time_to_spare:
        fits = "It fits as it is" if before.complete else "Its lower bound fits"
        which = (
            "these DSCs can become standard convolutions within it:" if plan.sites else "no DSC can become standard."
        )
        print_paragraph(f"{fits}, and {which}")
    elif plan.meets_budget:
        meet = "meet it" if plan.estimate.complete else "bring its lower bound within it"
        print_line(f"These changes {meet} while giving up the fewest MACs:")
    else:
        closest = "The closest set is" if plan.sites else "It stays"
        print_line(f"No set of known changes meets it. {closest} {time_text(-plan.spare_us)} over.")
    for sites in by_change(plan.sites):
        change = sites[0].change
        text = f"{change.title} ({'exact' if change.exact else 'retrain'}), {counted(len(sites), 'place')}."
        if every_layer:
            _print_places("  - ", text, sites, every_layer)
        elif plan.has_time_to_spare:
            print_paragraph(f"{text} At {_names([site.edit.subject for site in sites], False, _DSCS_SHOWN)}.", "  - ")
        else:
            first = shortened(sites[0].edit.subject, _PLAN_LINE_WIDTH - len(text))
            print_line(f"  - {text} At {first}{', ...' if len(sites) > 1 else '.'}")
    if plan.sites:
        print_paragraph(_state(plan.estimate), "Then: ")
    print_paragraph(conclusion(plan.verdict), f"{plan.verdict.result.upper()}: ")
