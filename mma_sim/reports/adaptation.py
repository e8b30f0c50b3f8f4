"""What `mmasim adapt` did, for the terminal."""

from collections import Counter
from collections.abc import Iterator

from mma_sim.adapting.results import Adaptation
from mma_sim.analysis.advice.results import outcome
from mma_sim.reports.advice import change_text, matches_text, names_text, state_text
from mma_sim.reports.phrases import capitalised
from mma_sim.reports.summary import title
from mma_sim.reports.tables import TableRow, paragraph_lines, print_lines
from mma_sim.reports.verdicts import conclusion
from mma_sim.transforms.edits.matches import by_change

_LABEL_WIDTH = 11
_REASONS_SHOWN = 3


def adaptation_rows(result: Adaptation) -> list[TableRow]:
    """The totals before and after."""
    return [{"stage": "before", **outcome(result.before)}, {"stage": "after", **outcome(result.after)}]


def print_adaptation(result: Adaptation, every_layer: bool) -> None:
    sections = {
        "Changed": _changes(result, every_layer),
        "Skipped": _left_out(result, every_layer),
        "New I/O": (f"{capitalised(change)}." for change in result.choice.interface_changes),
        "Before": [state_text(result.before)],
        "After": [state_text(result.after)],
        "Accuracy": _accuracy(result),
        "Note": result.notes,
        "Wrote": [", ".join(map(str, result.files))] if result.files else [],
    }
    lines = [title(result.before), ""]
    for label, texts in sections.items():
        for index, text in enumerate(texts):
            lines += paragraph_lines(text, ("" if index else label).ljust(_LABEL_WIDTH))
    if (verdict := result.verdict) is not None:
        closest = " No set of known changes meets the budget, and this one comes closest."
        tried_all = not (verdict.passed or result.choice.meets_budget or result.followed_a_plan)
        lines += ["", *paragraph_lines(conclusion(verdict) + closest * tried_all, f"{verdict.result.upper()}: ")]
    print_lines(lines)


def _changes(result: Adaptation, every_layer: bool) -> Iterator[str]:
    for matches in by_change(result.choice.sites):
        heading = change_text(matches)
        if every_layer:
            yield f"{heading}:"
            yield from (f"- {match.edit.subject}: {match.edit.what}" for match in matches)
        elif len(matches) == 1:
            yield f"{heading}: {matches[0].edit.what}, at {names_text([matches[0].edit.subject], False)}"
        else:
            yield f"{heading}, {matches_text(len(matches))}"
    if not every_layer and len(result.choice.sites) > len(by_change(result.choice.sites)):
        yield "(--layers lists each match.)"
    if not result.choice.sites:
        listed = Counter(entry["change"] for entry in result.plan.module_record or ())
        yield from (f"{change}, {matches_text(count)}" for change, count in listed.items())
        if not listed:
            yield ("Nothing: the model meets the budget as it is." if result.verdict else "Nothing.")


def _left_out(result: Adaptation, every_layer: bool) -> Iterator[str]:
    by_reason: dict[tuple[str, str], list[str]] = {}
    for change, subject, reason in result.choice.left_out:
        by_reason.setdefault((change, reason), []).append(subject)
    shown = list(by_reason.items())[: None if every_layer else _REASONS_SHOWN]
    yield from (f"{change} at {names_text(names, every_layer, 1)}: {reason}." for (change, reason), names in shown)
    if len(shown) < len(by_reason):
        yield f"--layers lists {len(by_reason) - len(shown)} more."


def _accuracy(result: Adaptation) -> Iterator[str]:
    if recovery := result.recovery:
        yield f"Straight after the changes, {recovery.changed}."
        yield f"After fitting the new layers to the original, {recovery.fitted}."
        if recovery.distilled:
            yield f"After distillation, {recovery.distilled}."
        if recovery.at_new_size:
            yield "The original was given the smaller input too, so these figures do not count the detail that is lost."
        if result.choice.needs_training:
            yield "Training on labelled data recovers more."
    elif result.needs_training:
        samples = " With --data, a folder of images, adapt recovers part of the accuracy." * (result.module is not None)
        yield f"The result needs training before use: its outputs are not the original's.{samples}"
    elif result.choice.sites:
        yield "These changes need no training."
