"""What qualifies an estimate, in words: the layers that make it a lower bound, and TIDL's warnings."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mma_sim.compiler.support import SUBGRAPH_LIMIT, Finding
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.reports.phrases import counted, listed, shortened
from mma_sim.reports.tables import paragraph_lines, print_lines

_NAME_WIDTH = 40
_NO_MODEL = "it has no cost model, so only the moving of its data is counted"


class _Group(NamedTuple):
    """The nodes that break one constraint."""

    op: str
    constraint: str
    remedy: str
    members: list[Finding]


def causes(layer: LayerEstimate) -> list[tuple[str, str]]:
    """Why a layer is not timed on the C7x, each with its remedy."""
    return [(f"{why.op}: {why.reason}", why.remedy) for why in _objections(layer)]


def file_problem_lines(estimate: Estimate) -> list[str]:
    """What stops TIDL from compiling the file at all. It belongs at the top of a command's first screen."""
    problems = estimate.plan.file_problems
    lines = [line for each in problems for line in paragraph_lines(f"{each.problem}: {each.remedy}", "  - ")]
    return [f"{estimate.deployment.release.title} cannot compile this file as it is:", *lines] if lines else []


def finding_lines(estimate: Estimate, *, in_full: bool) -> list[str]:
    """All that TIDL's rules say of the network, for the first screen of a command or, `in_full`, with every node."""
    return lower_bound_lines(estimate, in_full=in_full) + warning_lines(estimate, in_full=in_full)


def print_lower_bound(estimate: Estimate) -> None:
    if lines := lower_bound_lines(estimate, in_full=False):
        print_lines(["", *lines])


def lower_bound_lines(estimate: Estimate, *, in_full: bool) -> list[str]:
    """The layers by the constraint they break. In short, only the commonest constraint is spelled out."""
    if estimate.complete:
        return []
    objections = [why for layer in estimate.incomplete_layers for why in _objections(layer)]
    groups = _grouped(why for why in objections if why.rule != SUBGRAPH_LIMIT)
    lines = paragraph_lines(
        f"The times of {shortened(estimate.model, _NAME_WIDTH)} are a lower bound: they lack the true time of "
        f"{counted(len(estimate.incomplete_layers), 'layer')} ({estimate.deployment.release.title})."
    )
    for group in groups if in_full else groups[:1]:
        lines += _group_lines(group, in_full)
    rest = [] if in_full else [f"{group.op} ({_names(group.members)})" for group in groups[1:]]
    rest = [listed(rest, 2)] if rest else []
    if past_the_limit := sum(why.rule == SUBGRAPH_LIMIT for why in objections):
        rest.append(f"{counted(past_the_limit, 'layer')} past the last subgraph")
    if rest:
        lines += paragraph_lines("; ".join(rest), "  - Also: " if groups else "  - ")
    listing = "" if in_full else "`mmasim estimate --layers` lists every cause. "
    return [*lines, f"{listing}Give a measured time with --arm-time-us NAME=US."]


def warning_lines(estimate: Estimate, *, in_full: bool) -> list[str]:
    groups = _grouped(estimate.plan.warnings.values())
    if not groups:
        return []
    heading = f"TIDL accepts {counted(len(estimate.plan.warnings), 'layer')} with a warning"
    if in_full:
        return [f"{heading}:", *(line for group in groups for line in _group_lines(group, in_full))]
    return paragraph_lines(f"{heading}: {listed([f'{group.op}: {group.constraint}' for group in groups], 1)}.")


def _objections(layer: LayerEstimate) -> Sequence[Finding]:
    if layer.fallbacks or layer.complete:
        return layer.fallbacks
    return [Finding(layer.name, layer.op, _NO_MODEL, remedy="", rule="", found="")]


def _grouped(objections: Iterable[Finding]) -> list[_Group]:
    """The commonest first."""
    members: dict[tuple[str, str, str], list[Finding]] = {}
    for why in objections:
        members.setdefault((why.op, why.constraint, why.remedy), []).append(why)
    return sorted((_Group(*key, own) for key, own in members.items()), key=lambda group: -len(group.members))


def _group_lines(group: _Group, in_full: bool) -> list[str]:
    names = [
        (why.node if in_full else shortened(why.node, _NAME_WIDTH)) + (f" ({why.found})" if why.found else "")
        for why in group.members
    ]
    return [
        *paragraph_lines(f"{group.op}: {group.constraint}", "  - "),
        *paragraph_lines(listed(names, len(names) if in_full else 1), "    Layers: "),
        *paragraph_lines(group.remedy, "    Remedy: "),
    ]


def _names(members: Sequence[Finding]) -> str:
    return listed([shortened(why.node, _NAME_WIDTH) for why in members], 1)
