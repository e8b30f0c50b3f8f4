"""A network's CPU fallbacks, grouped by the rule of TIDL's that they break."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from mma_sim.compiler.support import SUBGRAPH_LIMIT, RuleFinding
from mma_sim.cost_models.results import Estimate


class FallbackCause(NamedTuple):
    """The nodes that break one rule."""

    findings: tuple[RuleFinding, ...]
    arm_time_us: float

    @property
    def operators(self) -> list[str]:
        return list(dict.fromkeys(finding.op for finding in self.findings))

    @property
    def constraint(self) -> str:
        return self.findings[0].constraint

    @property
    def is_subgraph_limit(self) -> bool:
        """Whether the nodes are supported, and fall back only because the others make too many subgraphs."""
        return self.findings[0].rule == SUBGRAPH_LIMIT

    def to_dict(self) -> dict[str, Any]:
        first = self.findings[0]
        return {
            "ops": self.operators,
            "rule": first.rule,
            "constraint": first.constraint,
            "remedy": first.remedy,
            "cured_in": first.cured_in,
            "nodes": [finding.node for finding in self.findings],
            "arm_time_us": self.arm_time_us,
        }


def fallback_causes(estimate: Estimate, findings: Iterable[RuleFinding] | None = None) -> list[FallbackCause]:
    """Of `findings`, or else of all its fallbacks. The slowest is first, and the subgraph limit last."""
    times_us: dict[str, float] = defaultdict(float)
    for layer in estimate.layers:
        if layer.fallbacks:
            times_us[layer.fallbacks[0].node] += layer.arm_time_us
    groups: dict[tuple[str, str | None], list[RuleFinding]] = {}
    for finding in estimate.plan.fallbacks.values() if findings is None else findings:
        groups.setdefault((finding.rule, finding.cured_in), []).append(finding)
    causes = [FallbackCause(tuple(own), sum(times_us[finding.node] for finding in own)) for own in groups.values()]
    return sorted(causes, key=lambda cause: (cause.is_subgraph_limit, -cause.arm_time_us))
