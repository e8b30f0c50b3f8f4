"""Advice for the terminal. The report of `optimize` shares its table."""

from collections.abc import Sequence

from mma_sim.analysis.advice.results import Advice, Plan, Suggestion
from mma_sim.compiler.support import SUBGRAPH_LIMIT
from mma_sim.cost_models.results import Estimate
from mma_sim.reports.phrases import counted, kb_text, listed, scaled, shortened, time_text
from mma_sim.reports.summary import title
from mma_sim.reports.tables import Column, Row, print_line, print_paragraph, print_table, shortened_to_screen
from mma_sim.reports.verdicts import budget_text, conclusion
from mma_sim.targets.constants import CONSTANTS
from mma_sim.transforms.edits.screening import BUSY_TIME, LATENCY, Site, by_change, fallback_count
from mma_sim.transforms.redesigns.channels import NARROW_DECODER
from mma_sim.transforms.redesigns.resolution import OUTPUT_STRIDE

# These keep the answer to a screen of 30 lines, unless every layer is asked for.
_LISTED = 10  # suggestions in the table
_LISTED_WITH_PLAN = 14  # suggestions in the table and changes in the plan, together
_EXPLAINED = 3
_NAMES_SHOWN = 2
_DSCS_SHOWN = 6
_NAME_WIDTH = 48
_LOWER_BOUND_KEY = " One marked >= leaves out an operator whose work is not known."
_WHOLE_NETWORK_CHANGES = (NARROW_DECODER, OUTPUT_STRIDE)  # their amount says more than a layer's name
_PLAN_LINE_WIDTH = 87  # for a change's words and one name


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
    room = _LISTED
    if plan := advice.plan:
        room = _LISTED_WITH_PLAN - len(by_change(plan.sites)) - 2 * len(plan.interface_changes)
    suggestions = advice.suggestions if every_layer else _foremost(advice.suggestions, min(room, _LISTED))
    estimate = advice.estimate
    print_line(title(estimate))
    print_paragraph(state_text(estimate), "Now: ")
    print_line()
    if suggestions:
        print_suggestions(suggestions, estimate, by_latency=advice.by_latency, every_layer=every_layer)
        exact = " `mmasim optimize` makes the exact ones." * any(item.exact for item in suggestions)
        print_paragraph("Each is estimated alone, so the savings do not add up." + exact)
    else:
        print_line("No known change is predicted to make it faster.")
    shown = suggestions if every_layer else () if advice.plan else suggestions[:_EXPLAINED]
    if shown:
        print_line()
    for number, suggestion in enumerate(shown, 1):
        print_places(f"{number}. ", suggestion.how, suggestion.sites, every_layer, by_latency=advice.by_latency)
    if advice.plan:
        print_line()
        _print_plan(advice.plan, every_layer, advice.by_latency)
    if suggestions and not every_layer:
        more = len(advice.suggestions) - len(suggestions)
        adds = f"adds {counted(more, 'smaller change')}, " if more else ""
        print_line(f"--layers {adds}explains every change and lists every place.")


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
    if refused := fallback_count(estimate):
        parts.append(counted(refused, "fallback"))
    if left_over := sum(any(why.rule == SUBGRAPH_LIMIT for why in layer.fallbacks) for layer in estimate.layers):
        parts.append(f"{counted(left_over, 'layer')} past the last subgraph")
    return ", ".join(parts)


def print_suggestions(
    suggestions: Sequence[Suggestion],
    before: Estimate,
    with_kind: bool = True,
    *,
    by_latency: bool = True,
    every_layer: bool = False,
) -> None:
    """The table, and what its marks mean. The other time has a column only if it saves something else."""
    busy_name = f"{before.timing} time"
    saving, other_saving = (LATENCY, BUSY_TIME) if by_latency else (BUSY_TIME, LATENCY)
    total_us, other_name = (before.call_time_us, before.timing) if by_latency else (before.busy_time_us, "latency")
    rows = [
        {
            "number": number,
            "title": item.title,
            "places": len(item.sites),
            "saving": _marks(item, by_latency) + f"{round(saving(item), 1) + 0:,.1f}",
            "share": _share(saving(item), total_us),
            "other_saving": round(other_saving(item), 1) + 0,
            "macs_share": _share(item.macs_change, before.macs),
            "fallbacks_removed": item.fallbacks_removed,
            "kind": item.kind,
        }
        for number, item in enumerate(suggestions, 1)
    ]
    shown = {
        "kind": with_kind,
        "fallbacks_removed": any(item.fallbacks_removed for item in suggestions),
        "other_saving": any(abs(item.saving_us - item.call_saving_us) >= 0.05 for item in suggestions),
    }
    columns = [
        Column("number", "#", "d"),
        Column("title", "Change"),
        Column("places", "Places", ",d"),
        Column("saving", "Latency" if by_latency else before.timing.capitalize(), "s"),
        Column("share", "Share", ".1%"),
        Column("other_saving", other_name.capitalize(), ",.1f"),
        Column("macs_share", "MACs", "+.1%"),
        Column("fallbacks_removed", "Offloads", ",d"),
        Column("kind", "Kind"),
    ]
    columns = [column for column in columns if shown.get(column.key, True)]
    print_table(columns, shortened_to_screen(columns, rows, "title"))
    lower_bounds = _LOWER_BOUND_KEY * (by_latency and any(item.lower_bound for item in suggestions))
    names = ["latency", busy_name] if by_latency else [busy_name, "latency"]
    print_paragraph(f"Savings are in us of {' and of '.join(names[: 1 + shown['other_saving']])}.{lower_bounds}")
    _print_weak_constants(suggestions, every_layer)


def _marks(suggestion: Suggestion, by_latency: bool) -> str:
    return "? " * bool(suggestion.weak_constants) + ">= " * (suggestion.lower_bound and by_latency)


def _print_weak_constants(suggestions: Sequence[Suggestion], every_layer: bool) -> None:
    weak = {number: item.weak_constants for number, item in enumerate(suggestions, 1) if item.weak_constants}
    if every_layer:
        for number, names in weak.items():
            constants = ", ".join(map(_constant_text, names))
            print_paragraph(f"Saving {number} rests on what is weakly known: {constants}.", "? ")
    elif weak:
        number, names = next(iter(weak.items()))
        example = f"as saving {number} does on {_constant_text(names[0])}"
        print_paragraph(f"One marked ? rests on a weakly known constant, {example}. --layers names them all.")


def _constant_text(name: str) -> str:
    return f"{name} ({CONSTANTS[name].meaning})"


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 3) + 0 if whole else None  # adding zero turns -0.0 into 0.0


def print_places(label: str, text: str, sites: Sequence[Site], every_layer: bool, *, by_latency: bool = True) -> None:
    if not every_layer:
        print_paragraph(f"{text} At {names_text([site.edit.subject for site in sites], every_layer)}.", label)
        return
    print_paragraph(text, label)
    for site in sites:
        saving_us = round(site.call_saving_us if by_latency else site.saving_us, 1) + 0
        print_line(f"{' ' * len(label)}{saving_us:8,.1f} us  {site.edit.subject}: {site.edit.what}")


def names_text(names: Sequence[str], every_layer: bool, most: int = _NAMES_SHOWN) -> str:
    return listed(names, len(names)) if every_layer else listed([shortened(name, _NAME_WIDTH) for name in names], most)


def _print_plan(plan: Plan, every_layer: bool, by_latency: bool) -> None:
    if plan.verdict is not None:
        print_paragraph(budget_text(plan.verdict.budgets[0]))
    print_paragraph(_plan_heading(plan))
    for sites in by_change(plan.sites):
        text = f"{sites[0].change.title} ({sites[0].change.kind}), {counted(len(sites), 'place')}."
        if every_layer:
            print_places("  - ", text, sites, every_layer, by_latency=by_latency)
        elif sites[0].change in _WHOLE_NETWORK_CHANGES or sites[0].change.interface:
            print_line(f"  - {sites[0].change.title} ({sites[0].change.kind}): {sites[0].edit.what}.")
        elif plan.has_time_to_spare:
            print_paragraph(
                f"{text} At {names_text([site.edit.subject for site in sites], False, _DSCS_SHOWN)}.", "  - "
            )
        else:
            first = shortened(sites[0].edit.subject, _PLAN_LINE_WIDTH - len(text))
            print_line(f"  - {text} At {first}{', ...' if len(sites) > 1 else '.'}")
    if plan.sites:
        print_paragraph(state_text(plan.estimate), "Then: ")
    for change in plan.interface_changes:
        print_paragraph(f"{change}.", "Interface: ")
    if plan.verdict is not None:
        print_paragraph(conclusion(plan.verdict), f"{plan.verdict.result.upper()}: ")


def _plan_heading(plan: Plan) -> str:
    if plan.verdict is None:
        return "With no budget, the plan takes these gains:" if plan.sites else "With no budget, the plan is empty."
    if plan.has_time_to_spare:
        fits = "It fits as it is" if plan.meets_budget else "Its time fits"
        if plan.sites:
            return f"{fits}, and these DSCs can become standard convolutions within it:"
        return f"{fits}, and no DSC can become standard."
    if plan.meets_budget and plan.needs_new_interface:
        return "No set that keeps the model's input and output meets it. These changes do:"
    if plan.meets_budget:
        basis = "" if plan.by_measured_damage else ", by rules of thumb"
        hint = "" if plan.interface_changes else " (--changes all may change the interface too)"
        return f"These meet it for the least harm{basis}{hint}:"
    if plan.spare_us < 0:
        closest = "The closest set is" if plan.sites else "It stays"
        return f"No set of known changes meets it. {closest} {time_text(-plan.spare_us)} over."
    return "No set of known changes meets all of it." + " With these, its predicted time fits:" * bool(plan.sites)
