"""What TIDL's rules say of a network, in words: file problems, fallbacks, the detection layer and warnings."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mma_sim.compiler.detection import unmakeable_output
from mma_sim.compiler.support import DENY_LIST, SUBGRAPH_LIMIT, FileProblem, Finding, default_exporter_fallbacks
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.reports.phrases import counted, listed, shortened, time_text
from mma_sim.reports.tables import paragraph_lines

_NAME_WIDTH = 40
_CAUSES_IN_SHORT = 2
_NO_MODEL = "it has no cost model, so only the moving of its data is counted"
_GIVE_A_TIME = "give a measured time with --arm-time-us NAME=US"


class _Cause(NamedTuple):
    """The nodes that break one rule in one way."""

    findings: list[Finding]
    arm_time_us: float


def causes(layer: LayerEstimate) -> list[tuple[str, str]]:
    """Why a layer falls back or has no full time, each with its remedy."""
    found = [(f"{why.op}: {why.reason}", _remedy(why)) for why in layer.fallbacks]
    return found if layer.complete else [*found, (f"{layer.op}: {_NO_MODEL}", _GIVE_A_TIME)]


def file_problem_lines(estimate: Estimate) -> list[str]:
    """What stops TIDL from compiling the file at all. It belongs at the top of a command's first screen."""
    problems = estimate.plan.file_problems
    lines = [line for each in problems for line in paragraph_lines(f"{each.problem}: {_remedy(each)}", "  - ")]
    return [f"{estimate.deployment.release.title} cannot compile this file as it is:", *lines] if lines else []


def finding_lines(estimate: Estimate, *, in_full: bool) -> list[str]:
    """All that TIDL's rules say of the network, for the first screen of a command or, `in_full`, with every node."""
    return [
        *_fallback_lines(estimate, in_full),
        *_lower_bound_lines(estimate, in_full),
        *(line for note in assumption_notes(estimate) for line in paragraph_lines(note)),
        *_warning_lines(estimate, in_full),
    ]


def assumption_notes(estimate: Estimate) -> Iterator[str]:
    """What the estimate takes for granted about the detection layer and the exporter."""
    if layer := estimate.plan.assumed_detection_layer:
        yield (
            f"TIDL's detection layer is assumed in place of the {counted(len(layer.node.parts), 'node')} that decode "
            "the boxes. It needs a meta-architecture file; --no-detection-layer judges those nodes one by one."
        )
    elif estimate.deployment.detection_layer is None and (output := unmakeable_output(estimate.graph)):
        yield (
            f"No detection layer is assumed: it gives only boxes, scores and labels, and the output "
            f"'{shortened(output.name, _NAME_WIDTH)}' holds more, such as key points or mask coefficients."
        )
    if operators := default_exporter_fallbacks(estimate.graph, estimate.deployment):
        yield (
            "Export it with `mmasim export`, or with dynamo=False at opset 17. PyTorch's default exporter writes "
            f"{' and '.join(operators)}, which {estimate.deployment.release.title} leaves to the Arm cores."
        )


def _remedy(why: Finding | FileProblem) -> str:
    return f"{why.remedy}; or use TIDL {why.cured_in}, which takes it" if why.cured_in else why.remedy


def _fallback_lines(estimate: Estimate, in_full: bool) -> list[str]:
    """The costliest cause first, and last the subgraph limit, which follows from the others."""
    if not estimate.plan.fallbacks:
        return []
    times_us = {layer.fallbacks[0].node: layer.arm_time_us for layer in estimate.layers if layer.fallbacks}
    found = _grouped(estimate.plan.fallbacks.values(), times_us)
    found.sort(key=lambda cause: (cause.findings[0].rule == SUBGRAPH_LIMIT, -cause.arm_time_us))
    on_arm = sum(layer.on_arm for layer in estimate.layers)
    on_c7x = f"the C7x runs {counted(estimate.subgraph_count, 'subgraph')}"
    lines = paragraph_lines(
        f"On {estimate.deployment.release.title}, the Arm cores run {counted(on_arm, 'layer')} in "
        f"{time_text(estimate.arm_time_us)}, and {on_c7x if estimate.subgraph_count else 'the C7x runs nothing'}:"
    )
    shown = len(found) if in_full or len(found) <= _CAUSES_IN_SHORT else 1
    for cause in found[:shown]:
        lines += _cause_lines(cause, in_full, f", {time_text(cause.arm_time_us)}")
    if rest := [f"{_subject(cause)} ({time_text(cause.arm_time_us)})" for cause in found[shown:]]:
        lines += paragraph_lines(f"{listed(rest, 3)}; `mmasim estimate --layers` explains each", "  - Also: ")
    return lines


def _lower_bound_lines(estimate: Estimate, in_full: bool) -> list[str]:
    if not (layers := estimate.incomplete_layers):
        return []
    names = [f"{_name(layer.name, in_full)} ({layer.op})" for layer in layers]
    return paragraph_lines(
        f"The times of {shortened(estimate.model, _NAME_WIDTH)} are a lower bound, since there is no cost model for "
        f"{listed(names, len(names) if in_full else 2)}; {_GIVE_A_TIME}."
    )


def _warning_lines(estimate: Estimate, in_full: bool) -> list[str]:
    if not (found := sorted(_grouped(estimate.plan.warnings.values(), {}), key=lambda cause: -len(cause.findings))):
        return []
    heading = f"TIDL accepts {counted(len(estimate.plan.warnings), 'node')} with a warning"
    if in_full:
        return [f"{heading}:", *(line for cause in found for line in _cause_lines(cause, in_full))]
    reasons = [f"{_subject(cause)}: {cause.findings[0].constraint}" for cause in found]
    return paragraph_lines(f"{heading}. {listed(reasons, 1)}.")


def _grouped(findings: Iterable[Finding], times_us: dict[str, float]) -> list[_Cause]:
    members: dict[tuple[str, str | None], list[Finding]] = {}
    for why in findings:
        members.setdefault((why.rule, why.cured_in), []).append(why)
    return [_Cause(own, sum(times_us.get(why.node, 0.0) for why in own)) for own in members.values()]


def _cause_lines(cause: _Cause, in_full: bool, time: str = "") -> list[str]:
    first, count = cause.findings[0], len(cause.findings)
    names = [_name(why.node, in_full) + (f" ({why.found})" if why.found else "") for why in cause.findings]
    return [
        *paragraph_lines(f"{_subject(cause)} ({counted(count, 'node')}{time}): {first.constraint}", "  - "),
        *paragraph_lines(listed(names, count if in_full else 1), "    Nodes: "),
        *([] if first.rule == DENY_LIST else paragraph_lines(_remedy(first), "    Remedy: ")),
    ]


def _subject(cause: _Cause) -> str:
    if cause.findings[0].rule == SUBGRAPH_LIMIT:
        return "Further subgraphs"
    operators = list(dict.fromkeys(shortened(why.op, _NAME_WIDTH) for why in cause.findings))
    return listed(operators, 3)


def _name(name: str, in_full: bool) -> str:
    return name if in_full else shortened(name, _NAME_WIDTH)
