"""What a change does, in words: to each total and budget of the network, and at each layer."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.verdicts import Check, Verdict, check
from mma_sim.cost_models.results import Estimate
from mma_sim.graphs.graph import Graph, Node
from mma_sim.graphs.layers import LayerKind, kind_of
from mma_sim.reports.phrases import kb_text, listed, scaled, time_text
from mma_sim.reports.text import shape_text
from mma_sim.reports.verdicts import amount_text, check_title, gap_text
from mma_sim.transforms.edits.matches import ChangeMatch, fallback_count
from mma_sim.transforms.edits.widths import channels_of


class MetricChange(NamedTuple):
    label: str
    value: str  # with the change made
    change: str  # such as -5.9%
    check: Check | None = None  # of `value`, if the budget limits it

    @property
    def outcome(self) -> str:
        """`FAIL: 0.300 ms over the limit`."""
        if not (limited := self.check):
            return ""
        subject = "the top of its likely range is " if limited.confident and limited.interval else ""
        return f"{limited.result if limited.passed else limited.result.upper()}: {subject}{gap_text(limited)}"


def metric_changes(before: Estimate, after: Estimate, budget: Budget | None) -> list[MetricChange]:
    """Every metric that `budget` limits, then the totals that it does not."""
    limited = list(_limited_metrics(check(before, budget), check(after, budget))) if budget else []
    shown = {metric.check.budget for metric in limited if metric.check}
    totals: list[tuple[set[str], str, Callable[[Estimate], float], Callable[[float], str]]] = [
        ({"latency"}, "latency", lambda estimate: estimate.call_time_us, time_text),
        ({"time", "frame time"}, f"{before.timing} time", lambda estimate: estimate.busy_time_us, time_text),
        (set(), "MACs", lambda estimate: estimate.macs, scaled),
        ({"weights"}, "weights", lambda estimate: estimate.weight_bytes, kb_text),
        ({"L3"}, "L3 memory", lambda estimate: estimate.l3_demand_bytes, kb_text),
        ({"DDR"}, "DDR traffic", lambda estimate: estimate.ddr_bytes, kb_text),
    ]
    metrics = limited + [
        MetricChange(label, text(total(after)), _relative(total(before), total(after)))
        for budgets, label, total, text in totals
        if shown.isdisjoint(budgets)
    ]
    old_count, new_count = fallback_count(before), fallback_count(after)
    if old_count or new_count:
        difference = f"{new_count - old_count:+,d}" if new_count != old_count else "no change"
        metrics.append(MetricChange("CPU fallbacks", f"{new_count:,}", difference))
    return metrics


def _limited_metrics(before: Verdict, after: Verdict) -> Iterator[MetricChange]:
    old_checks, new_checks = _checks_by_budget(before, after), _checks_by_budget(after, before)
    for budget, old in old_checks.items():
        new = new_checks[budget]
        yield MetricChange(
            check_title(after, new), amount_text(new.value, new.unit), _relative(old.value, new.value), new
        )


def _checks_by_budget(verdict: Verdict, other: Verdict) -> dict[str, Check]:
    """A verdict leaves out an Arm load that is light, but its value is wanted if the `other` has one."""
    checks = {each.budget: each for each in verdict.checks}
    for missing in (each for each in other.checks if each.budget not in checks):
        checks[missing.budget] = replace(
            missing, value=100 * verdict.loads[0].arm_share, interval=None, lower_bound=False
        )
    return checks


def _relative(old: float, new: float) -> str:
    if round(new - old, 6) == 0:
        return "no change"
    return f"{new / old - 1:+.1%}" if old else "up from 0"


def node_changes(match: ChangeMatch, graph: Graph) -> dict[str, str]:
    """What happens to each node of `graph` that `match` changes, by the node's name."""
    edit = match.edit
    changes = {}
    for name, channels in edit.widths.items():
        if writer := graph.producers.get(name):
            tensor = next(output for output in writer.outputs if output.name == name)
            changes[writer.name] = f"{channels_of(tensor)} to {channels} channels"
    if edit.widths and not edit.removed:
        return changes
    new_nodes = [node for node in edit.added if node.op != "Identity"]
    changes |= dict.fromkeys(
        (node.name for node in edit.removed), f"goes with {edit.subject}" if new_nodes else "removed"
    )
    changes |= {name: _window_text(window) for name, window in edit.windows.items()}
    fate = f"; becomes {listed(list(map(_operator_text, new_nodes)), 3)}" if new_nodes else "; removed"
    is_known = edit.removed and not match.change.key.startswith("arm-")  # otherwise its new nodes are placeholders
    return changes | {edit.subject: edit.what + (fate if is_known else "")}


def _window_text(window: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key.removesuffix('s')} becomes {shape_text(window[key])}"
        for key in ("strides", "dilations")
        if key in window
    )


def _operator_text(node: Node) -> str:
    if "kernel_shape" not in node.attributes:
        return node.op
    operator = "depthwise" if kind_of(node) is LayerKind.DEPTHWISE else node.op
    return f"{shape_text(node.attributes['kernel_shape'])} {operator}"
