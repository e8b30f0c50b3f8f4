"""The parts of the page that are words: the verdict, the key figures, fallbacks and advice."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mma_sim.analysis.advice.results import Advice, Plan, Suggestion
from mma_sim.analysis.verdicts import Check, Verdict
from mma_sim.cost_models.results import Estimate
from mma_sim.reports.findings import assumption_notes, causes
from mma_sim.reports.phrases import counted, interval_text, kb_text, scaled, time_text
from mma_sim.reports.summary import breakdown_parts, frame_rate_basis
from mma_sim.reports.verdicts import check_row, conclusion, verdict_notes
from mma_sim.transforms.edits.screening import Site, by_change

_VERDICT_TITLES = {"pass": "fits the budget", "fail": "misses the budget", "unproven": "not shown to fit the budget"}


class VerdictSection(NamedTuple):
    state: str  # pass, fail or unsure
    title: str
    sentences: Sequence[str]
    rows: Sequence[Mapping[str, object]]


class KeyFigure(NamedTuple):
    title: str
    value: str
    note: str


class Part(NamedTuple):
    """One stretch of the bar that breaks the latency down."""

    text: str
    style: str
    start_percent: float
    percent: float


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
    rows = [check_row(item) | {"margin": f"{item.margin:+,.1%}", "state": _state(item)} for item in verdict.checks]
    sentences = [_capitalised(conclusion(verdict)), " ".join(verdict_notes(verdict))]
    return VerdictSection(_state(verdict), title, sentences, rows)


def latency_figure(estimate: Estimate) -> KeyFigure:
    return _time_figure("Latency", estimate.call_time_us, estimate.call_time_interval_us, estimate.complete)


def breakdown(estimate: Estimate) -> list[Part]:
    parts, start_percent = [], 0.0
    for name, time_us in breakdown_parts(estimate).items():
        percent, style = 100 * time_us / estimate.call_time_us, name.lower()
        parts.append(Part(f"{_capitalised(name)} {_time(time_us)}", style, round(start_percent, 3), round(percent, 3)))
        start_percent += percent
    return parts


def key_figures(estimate: Estimate) -> list[KeyFigure]:
    target, complete = estimate.deployment.target, estimate.complete
    rate = "-" if estimate.frames_per_s is None else f"{'' if complete else '≤ '}{estimate.frames_per_s:,.1f}"
    spills = estimate.l3_demand_bytes > estimate.l3_peak_bytes
    l3_note = f"spills: needs {kb_text(estimate.l3_demand_bytes)}" if spills else f"of {kb_text(target.l3_bytes)}"
    on_arm = sum(layer.on_arm for layer in estimate.layers)
    return [
        _time_figure("Board time: the C7x is busy", estimate.board_time_us, estimate.board_time_interval_us, complete),
        _time_figure("Simulator time: no dispatch", estimate.time_us, estimate.time_interval_us, complete),
        KeyFigure("Frames/s, overlapped", rate, frame_rate_basis(estimate)),
        KeyFigure("Subgraphs", str(estimate.subgraph_count), f"{counted(on_arm, 'layer')} on the Arm cores"),
        KeyFigure("MACs", scaled(estimate.macs), f"{estimate.utilisation:.1%} of the MMA's peak"),
        KeyFigure("Weights", kb_text(estimate.weight_bytes), f"{scaled(estimate.parameters)} parameters"),
        KeyFigure("L3 peak", kb_text(estimate.l3_peak_bytes), l3_note),
        KeyFigure("DDR traffic", kb_text(estimate.ddr_bytes), "in one inference"),
    ]


def _time_figure(title: str, time_us: float, interval_us: Sequence[float], complete: bool) -> KeyFigure:
    if not complete:
        return KeyFigure(title, f"≥ {_time(time_us)}", "a lower bound")
    return KeyFigure(title, _time(time_us), f"likely {interval_text(time_us, interval_us)}" if time_us else "")


def offload_sentences(estimate: Estimate) -> list[str]:
    plan, release = estimate.plan, estimate.deployment.release.title
    if on_arm := sum(layer.on_arm for layer in estimate.layers):
        sentences = [
            f"{release} leaves {counted(on_arm, 'layer')} to the Arm cores, for {_time(estimate.arm_time_us)}. "
            f"The rest runs in {counted(estimate.subgraph_count, 'subgraph')}, each with its conversions and copies."
        ]
    else:
        sentences = [f"None: {release} runs every layer on the C7x."]
    if plan.too_many_subgraphs:
        sentences.append(f"It needs {plan.subgraphs_needed:,} subgraphs, and TIDL runs at most {plan.subgraph_count}.")
    if not estimate.complete:
        sentences.append(
            f"The work of {counted(len(estimate.incomplete_layers), 'layer')} is not known, so the times are a lower "
            "bound. Give a measured time with --arm-time-us NAME=US."
        )
    return [*sentences, *(note.replace("`", "") for note in assumption_notes(estimate))]


def fallbacks(estimate: Estimate) -> list[Finding]:
    """Why layers are not on the C7x, each cause with the Arm time of its layers. The longest comes first."""

    def arm_time_us(finding: Finding) -> float:
        return sum(estimate.layers[index].arm_time_us for index in finding.layers)

    findings = sorted(_by_cause(map(causes, estimate.layers), ""), key=arm_time_us, reverse=True)
    return [finding._replace(figure=f"{_time(arm_time_us(finding))} on the Arm cores") for finding in findings]


def doubts(estimate: Estimate) -> list[Finding]:
    """What TIDL accepts, but may not run as meant."""
    warnings = (
        [why for name in layer.onnx_names if (why := estimate.plan.warnings.get(name))] for layer in estimate.layers
    )
    pairs = ([(f"{each.op}: {each.constraint}", each.remedy) for each in own] for own in warnings)
    return _by_cause(pairs, "a warning: it stays on the C7x")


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
        latency = latency_figure(plan.estimate).value
        findings.append(Finding(title, _plan_text(plan, estimate), layers_of(plan.sites), figure=f"latency {latency}"))
    return AdviceSection(sentences, findings)


def _state(judged: Check | Verdict) -> str:
    is_close = judged.within_error_band
    return "unsure" if judged.result == "unproven" or (judged.passed and is_close) else judged.result


def _by_cause(causes_by_layer: Iterable[Iterable[tuple[str, str]]], tag: str) -> list[Finding]:
    layers: dict[tuple[str, str], list[int]] = {}
    for index, own in enumerate(causes_by_layer):
        for cause in dict.fromkeys(own):
            layers.setdefault(cause, []).append(index)
    findings = []
    for (why, remedy), found in layers.items():
        op, _, constraint = why.partition(": ")
        findings.append(Finding(op, [f"Cause: {constraint}.", remedy and f"Remedy: {remedy}."], found, tag))
    return sorted(findings, key=lambda finding: -len(finding.layers))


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


def _plan_text(plan: Plan, before: Estimate) -> list[str]:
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
