"""The parts of the page that are words: the verdict, the key figures, fallbacks and advice."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mma_sim.analysis.advice.results import Advice, EstimatedPlan, Suggestion
from mma_sim.analysis.verdicts import Check, Verdict
from mma_sim.cost_models.results import Estimate
from mma_sim.reports.findings import BrokenRule
from mma_sim.reports.phrases import counted, scaled, time_text
from mma_sim.reports.verdicts import check_rows, conclusion, verdict_notes
from mma_sim.transforms.edits.screening import Site, by_change

_VERDICT_TITLES = {"pass": "fits the budget", "fail": "misses the budget", "unproven": "not shown to fit the budget"}


class VerdictSection(NamedTuple):
    state: str  # pass, fail or unsure
    title: str
    sentences: Sequence[str]
    rows: Sequence[Mapping[str, object]]


class Finding(NamedTuple):
    """A cause of fallbacks or a piece of advice, with the layers that it is about."""

    title: str
    paragraphs: Sequence[str]
    layers: Sequence[int]
    tag: str = ""
    figure: str = ""


class AdviceSection(NamedTuple):
    sentences: Sequence[str]
    findings: Sequence[Finding]


def verdict_section(verdict: Verdict) -> VerdictSection:
    title = _capitalised(
        ("probably " if verdict.within_error_band and not verdict.budgets[0].confident else "")
        + _VERDICT_TITLES[verdict.result]
    )
    rows = [
        row | {"margin": f"{item.margin:+,.1%}", "state": _state(item)}
        for row, item in zip(check_rows(verdict), verdict.checks, strict=True)
    ]
    sentences = [_capitalised(conclusion(verdict)), " ".join(verdict_notes(verdict))]
    return VerdictSection(_state(verdict), title, sentences, rows)


def rule_cards(estimate: Estimate, rules: Iterable[BrokenRule]) -> list[Finding]:
    indices = {name: index for index, layer in enumerate(estimate.layers) for name in layer.onnx_names}
    return [
        Finding(
            rule.subject,
            [f"Cause: {rule.constraint}.", rule.remedy and f"Remedy: {rule.remedy}."],
            list({indices[node]: None for node in rule.nodes if node in indices}),
            figure=f"{_time(rule.arm_time_us)} on the Arm cores" if rule.arm_time_us else "",
        )
        for rule in rules
    ]


def advice_section(advice: Advice) -> AdviceSection:
    estimate = advice.estimate
    indices = {name: index for index, layer in enumerate(estimate.layers) for name in layer.onnx_names}

    def layers_of(sites: Iterable[Site]) -> list[int]:
        return list({indices[site.edit.subject]: None for site in sites if site.edit.subject in indices})

    findings = [
        Finding(_capitalised(each.title), _effects(each), layers_of(each.sites), _kind(each), _saving(each, advice))
        for each in advice.suggestions
    ]
    alone = "Each change was made on its own and estimated again, so the savings do not add up."
    sentences = [alone if findings else "None of the changes that mmasim knows makes this network faster."]
    if (plan := advice.plan) and plan.sites:
        title = "With the time to spare" if plan.has_time_to_spare else "Together, for the time budget"
        latency = _time(plan.estimate.call_time_us)
        findings.append(Finding(title, _plan_text(plan, estimate), layers_of(plan.sites), figure=f"latency {latency}"))
    return AdviceSection(sentences, findings)


def _state(judged: Check | Verdict) -> str:
    is_close = judged.within_error_band
    return "unsure" if judged.result == "unproven" or (judged.passed and is_close) else judged.result


def _kind(suggestion: Suggestion) -> str:
    return {"exact": "exact", "retrain": "needs retraining", "interface": "changes the interface"}[suggestion.kind]


def _saving(suggestion: Suggestion, advice: Advice) -> str:
    """Of the time that the advice is ranked by."""
    estimate = advice.estimate
    if advice.by_latency:
        saving_us, total_us, basis = suggestion.call_saving_us, estimate.call_time_us, "latency"
    else:
        saving_us, total_us, basis = suggestion.saving_us, estimate.busy_time_us, f"{estimate.timing} time"
    verb = "adds" if saving_us < 0 else "saves at least" if suggestion.lower_bound else "saves"
    share = f" ({abs(saving_us) / total_us:.1%} of the {basis})" if total_us else ""
    return f"{verb} {_time(abs(saving_us))}{share}"


def _effects(suggestion: Suggestion) -> list[str]:
    removed = suggestion.fallbacks_removed
    fallback_text = f"It {'removes' if removed > 0 else 'adds'} {counted(abs(removed), 'fallback')}." if removed else ""
    weak = ", ".join(suggestion.weak_constants)
    doubt = weak and f"This saving is uncertain: it rests on constants that few measurements back ({weak})."
    interface = suggestion.interface and f"{_capitalised(suggestion.interface)}."
    return [suggestion.how, interface, f"{_macs_text(suggestion.macs_change)} {fallback_text}".strip(), doubt]


def _plan_text(plan: EstimatedPlan, before: Estimate) -> list[str]:
    changes = "; ".join(f"{sites[0].change.title} ({counted(len(sites), 'layer')})" for sites in by_change(plan.sites))
    spare = _time(abs(plan.spare_us))
    subject = "That" if plan.estimate.complete else "That lower bound"
    outcome = f"{subject} is {spare} {'under' if plan.spare_us >= 0 else 'over'} the limit."
    macs = _macs_text(plan.estimate.macs - before.macs)
    verdict = "" if plan.verdict is None else f" Verdict: {plan.verdict.summary}."
    return [f"{changes}.", *(f"{_capitalised(each)}." for each in plan.interface_changes), f"{outcome} {macs}{verdict}"]


def _macs_text(change: int) -> str:
    return f"MACs {'rise' if change > 0 else 'fall'} by {scaled(abs(change))}." if change else ""


def _time(time_us: float) -> str:
    return time_text(time_us).replace("us", "µs")


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
