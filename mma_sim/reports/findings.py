"""What TIDL's rules say of a network, in words: file problems, fallbacks, the detection layer and warnings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mma_sim.analysis.fallback_causes import FallbackCause, fallback_causes
from mma_sim.compiler.detection import unmakeable_output
from mma_sim.compiler.support import DENY_LIST, FileProblem, RuleFinding, default_exporter_fallbacks
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.reports.phrases import counted, listed, shortened, time_text
from mma_sim.reports.tables import paragraph_lines

GIVE_A_TIME = "give a measured time with --arm-time-us NAME=US"

_NAME_WIDTH = 40
_RULES_IN_SHORT = 2


class BrokenRule(NamedTuple):
    """One of TIDL's rules, with the nodes that break it."""

    subject: str  # their operators
    constraint: str
    remedy: str
    nodes: Mapping[str, str]  # what each has in place of what the rule asks for, by its name
    arm_time_us: float


class OffloadFindings(NamedTuple):
    """The terminal and the page both show these."""

    file_heading: str
    file_problems: Sequence[str]
    fallback_heading: str
    fallbacks: Sequence[BrokenRule]  # the costliest first, and last the subgraph limit, which follows from the others
    notes: Sequence[str]
    warning_heading: str
    warnings: Sequence[BrokenRule]


def offload_findings(estimate: Estimate, *, in_full: bool = True) -> OffloadFindings:
    """Unless `in_full`, a note names only the first few of its layers."""
    plan, release = estimate.plan, estimate.deployment.release.title
    warnings = sorted(fallback_causes(estimate, plan.warnings.values()), key=lambda cause: -len(cause.findings))
    on_arm = counted(sum(layer.on_arm for layer in estimate.layers), "layer")
    arm_time = time_text(estimate.arm_time_us)
    return OffloadFindings(
        file_heading=f"{release} cannot compile this file as it is",
        file_problems=[f"{each.problem}: {_remedy(each)}" for each in plan.file_problems],
        fallback_heading=f"CPU fallbacks: {release} leaves {on_arm} ({arm_time}) on the Arm cores",
        fallbacks=list(map(_broken_rule, fallback_causes(estimate))),
        notes=[*_lower_bound_notes(estimate, in_full), *_assumption_notes(estimate)],
        warning_heading=f"TIDL offloads {counted(len(plan.warnings), 'node')} with a warning",
        warnings=list(map(_broken_rule, warnings)),
    )


def causes(layer: LayerEstimate) -> list[tuple[str, str]]:
    """Why a layer falls back or has no full time, each with its remedy."""
    found = [(f"{why.op}: {why.reason}", _remedy(why)) for why in layer.fallbacks]
    no_model = f"{layer.op}: mmasim has no cost model for it, so only the time to move its data is counted"
    return found if layer.complete else [*found, (no_model, GIVE_A_TIME)]


def file_problem_lines(estimate: Estimate) -> list[str]:
    """What stops TIDL from compiling the file at all. It belongs at the top of a command's first screen."""
    found = offload_findings(estimate)
    lines = [line for problem in found.file_problems for line in paragraph_lines(problem, "  - ")]
    return [f"{found.file_heading}:", *lines] if lines else []


def finding_lines(estimate: Estimate, *, in_full: bool) -> list[str]:
    """The rest of the findings, for the first screen of a command or, `in_full`, with every node."""
    found = offload_findings(estimate, in_full=in_full)
    notes = [line for note in found.notes for line in paragraph_lines(note)]
    return [*_fallback_lines(found, in_full), *notes, *_warning_lines(found, in_full)]


def _broken_rule(cause: FallbackCause) -> BrokenRule:
    first = cause.findings[0]
    operators = [shortened(op, _NAME_WIDTH) for op in cause.operators]
    return BrokenRule(
        subject="Further subgraphs" if cause.is_subgraph_limit else listed(operators, 3),
        constraint=cause.constraint,
        remedy="" if first.rule == DENY_LIST else _remedy(first),
        nodes={why.node: why.found for why in cause.findings},
        arm_time_us=cause.arm_time_us,
    )


def _remedy(why: RuleFinding | FileProblem) -> str:
    return f"{why.remedy}; or use TIDL {why.cured_in}, which supports it" if why.cured_in else why.remedy


def _lower_bound_notes(estimate: Estimate, in_full: bool) -> Iterator[str]:
    if names := [f"{_name(layer.name, in_full)} ({layer.op})" for layer in estimate.incomplete_layers]:
        yield (
            f"The real times of {shortened(estimate.model, _NAME_WIDTH)} may be higher: mmasim has no cost model for "
            f"{listed(names, len(names) if in_full else 2)}. To count them in full, {GIVE_A_TIME}."
        )


def _assumption_notes(estimate: Estimate) -> Iterator[str]:
    """What the estimate takes for granted about the detection layer and the exporter."""
    if layer := estimate.plan.assumed_detection_layer:
        yield (
            f"TIDL's detection layer is assumed to replace the {counted(len(layer.node.parts), 'node')} that decode "
            "the boxes. `mmasim deploy` writes the file that it needs; --no-detection-layer keeps those nodes."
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


def _fallback_lines(found: OffloadFindings, in_full: bool) -> list[str]:
    if not (rules := found.fallbacks):
        return []
    lines = paragraph_lines(f"{found.fallback_heading}.")
    shown = len(rules) if in_full or len(rules) + bool(found.warnings) <= _RULES_IN_SHORT else 1
    for rule in rules[:shown]:
        lines += _rule_lines(rule, in_full, f", {time_text(rule.arm_time_us)}")
    if rest := [f"{rule.subject} ({time_text(rule.arm_time_us)})" for rule in rules[shown:]]:
        lines += paragraph_lines(f"{listed(rest, 3)}; `mmasim estimate --layers` explains each", "  - Also: ")
    return lines


def _warning_lines(found: OffloadFindings, in_full: bool) -> list[str]:
    if not found.warnings:
        return []
    if in_full:
        return [f"{found.warning_heading}:", *(line for rule in found.warnings for line in _rule_lines(rule, in_full))]
    reasons = [f"{rule.subject}: {rule.constraint}" for rule in found.warnings]
    return paragraph_lines(f"{found.warning_heading}. {listed(reasons, 1)}.")


def _rule_lines(rule: BrokenRule, in_full: bool, time: str = "") -> list[str]:
    names = [_name(node, in_full) + (f" ({found})" if found else "") for node, found in rule.nodes.items()]
    return [
        *paragraph_lines(f"{rule.subject} ({counted(len(names), 'node')}{time}): {rule.constraint}", "  - "),
        *paragraph_lines(listed(names, len(names) if in_full else 1), "    Nodes: "),
        *paragraph_lines(rule.remedy, "    Remedy: "),
    ]


def _name(name: str, in_full: bool) -> str:
    return name if in_full else shortened(name, _NAME_WIDTH)
