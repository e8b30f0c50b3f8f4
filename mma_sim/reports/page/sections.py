"""The parts of the page that are words: the verdict, TIDL's rules and advice."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mma_sim.analysis.advice.results import Advice, EstimatedPlan, Suggestion
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.verdicts import Check, Verdict
from mma_sim.compiler.added_layers import OUTSIDE
from mma_sim.cost_models.results import Estimate
from mma_sim.graphs.layers import LayerKind
from mma_sim.reports.advice import KIND_TEXTS, change_text, matches_text, plan_heading, rough_saving_text
from mma_sim.reports.change_effects import MetricChange, metric_changes, node_changes
from mma_sim.reports.findings import BrokenRule
from mma_sim.reports.phrases import capitalised, time_text
from mma_sim.reports.verdicts import check_rows, conclusion, verdict_notes
from mma_sim.transforms.edits.matches import ChangeMatch, by_change

_VERDICT_TITLES = {"pass": "fits the budget", "fail": "misses the budget", "unproven": "not shown to fit the budget"}


class VerdictSection(NamedTuple):
    state: str  # pass, fail or unsure
    title: str
    sentences: Sequence[str]
    rows: Sequence[Mapping[str, object]]


class Card(NamedTuple):
    """A rule that layers break, or a change to make."""

    title: str
    paragraphs: Sequence[str]
    layers: Mapping[int, str]  # a few words on each layer that it is about, by the layer's index
    tag: str = ""
    headline: str = ""
    metrics: Sequence[MetricChange] = ()
    bullets: Sequence[str] = ()  # listed after the first paragraph


def verdict_section(verdict: Verdict) -> VerdictSection:
    is_unsure = verdict.within_error_band and not verdict.budgets[0].confident
    title = capitalised("probably " * is_unsure + _VERDICT_TITLES[verdict.result])
    rows = [
        row | {"margin": f"{check.margin:+,.1%}", "state": state_of(check)}
        for row, check in zip(check_rows(verdict), verdict.checks, strict=True)
    ]
    sentences = [capitalised(conclusion(verdict)), " ".join(verdict_notes(verdict))]
    return VerdictSection(state_of(verdict), title, sentences, rows)


def state_of(judged: Check | Verdict) -> str:
    """The class that colours a result."""
    return "unsure" if judged.result == "unproven" or (judged.passed and judged.within_error_band) else judged.result


def rule_cards(estimate: Estimate, rules: Iterable[BrokenRule]) -> list[Card]:
    indices = _layer_indices(estimate)
    return [
        Card(
            rule.subject,
            [f"Cause: {rule.constraint}.", rule.remedy and f"Remedy: {rule.remedy}."],
            {index: found for node, found in rule.nodes.items() for index in indices.get(node, ())},
            headline=f"{time_text(rule.arm_time_us)} on the Arm cores" if rule.arm_time_us else "",
        )
        for rule in rules
    ]


def advice_cards(advice: Advice, budget: Budget | None) -> list[Card]:
    """The plan, if it changes anything, and then each change on its own."""
    estimate, indices = advice.estimate, _layer_indices(advice.estimate)

    def layers_of(matches: Iterable[ChangeMatch], *, titled: bool = False) -> dict[int, str]:
        texts: dict[int, dict[str, str]] = {}
        for match in matches:
            for node, text in node_changes(match, estimate.graph).items():
                for index in indices.get(node, ()):
                    # A layer that fuses several of the nodes takes the words of the one that the change is named after.
                    own = texts.setdefault(index, {})
                    if match.change.key not in own or node == match.edit.subject:
                        own[match.change.key] = f"{match.change.title}: {text}" if titled else text
            for index in _conversions(estimate, match):
                texts.setdefault(index, {})[match.change.key] = f"{match.change.title}: " * titled + match.edit.what
        return {index: ". ".join(own.values()) for index, own in sorted(texts.items())}

    cards = [
        Card(
            each.title,
            _paragraphs(each),
            layers_of(each.sites),
            KIND_TEXTS[each.kind],
            _saving_text(each, advice),
            metric_changes(estimate, each.estimate, budget),
        )
        for each in advice.suggestions
    ]
    if (plan := advice.plan) and plan.sites:
        metrics = metric_changes(estimate, plan.estimate, budget)
        bullets = [f"{change_text(matches)}, {matches_text(len(matches))}" for matches in by_change(plan.sites)]
        layers = layers_of(plan.sites, titled=True)
        cards.insert(0, Card("Plan for the budget", _plan_paragraphs(plan), layers, metrics=metrics, bullets=bullets))
    return cards


def _layer_indices(estimate: Estimate) -> dict[str, list[int]]:
    """By the name of a node. A Split or a large Resize is several layers."""
    indices: dict[str, list[int]] = {}
    for index, layer in enumerate(estimate.layers):
        for name in layer.onnx_names:
            indices.setdefault(name, []).append(index)
    return indices


def _conversions(estimate: Estimate, match: ChangeMatch) -> list[int]:
    """The layers that convert the inputs and outputs which `match` changes."""
    ends = match.edit.inputs.keys() | match.edit.outputs.keys()
    return [
        index
        for index, item in enumerate(estimate.layers if ends else ())
        if item.kind is LayerKind.CONVERT
        and any(tensor.name.removesuffix(OUTSIDE) in ends for tensor in item.layer.inputs + item.layer.outputs)
    ]


def _saving_text(suggestion: Suggestion, advice: Advice) -> str:
    """Of the time that the advice is ranked by."""
    saving_us = suggestion.call_saving_us if advice.by_latency else suggestion.saving_us
    basis = "latency" if advice.by_latency else f"{advice.estimate.timing} time"
    verb = "adds" if saving_us < 0 else "saves at least" if suggestion.lower_bound else "saves"
    return f"{verb} {time_text(abs(saving_us))} of {basis}"


def _paragraphs(suggestion: Suggestion) -> list[str]:
    interface = suggestion.interface and f"{capitalised(suggestion.interface)}."
    doubt = f"The saving is rough: {rough_saving_text(weak)}." if (weak := suggestion.weak_constants) else ""
    return [suggestion.how, interface, doubt]


def _plan_paragraphs(plan: EstimatedPlan) -> list[str]:
    verdict = "" if plan.verdict is None else f"{plan.verdict.result.upper()}: {conclusion(plan.verdict)}"
    return [plan_heading(plan), *(f"{capitalised(each)}." for each in plan.interface_changes), verdict]
