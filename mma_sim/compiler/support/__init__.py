"""Which nodes TIDL takes for the C7x."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.support.checks import Scope
from mma_sim.compiler.support.rules import Finding, first_broken, rules_for
from mma_sim.compiler.support.whole_file import FileProblem, file_problems
from mma_sim.graphs.graph import Graph, Node

__all__ = ["DENY_LIST", "SUBGRAPH_LIMIT", "FileProblem", "Finding", "Support", "file_problems", "judge"]

SUBGRAPH_LIMIT = "subgraph-limit"  # the rule of a node that falls back only because there are too many subgraphs
DENY_LIST = "deny-list"  # the rule of a node that the user sent to the Arm cores


@dataclass(frozen=True)
class Support:
    """What the rules say, by the name of each node as it was read."""

    fallbacks: Mapping[str, Finding]
    warnings: Mapping[str, Finding]

    def falls_back(self, node: Node) -> bool:
        """A joined pattern goes wherever any of its parts has to."""
        return any(part.name in self.fallbacks for part in node.source_nodes)


def judge(graph: Graph, deployment: Deployment) -> Support:
    rules, scope = rules_for(deployment.target.core, deployment.target.mma_side), Scope(graph, deployment)
    fallbacks = _denied(graph, deployment.deny)
    warnings: dict[str, Finding] = {}
    unconstrained = {op for op, own in rules.by_op.items() if not own} | {"DetectionOutput"}
    for whole in graph.nodes:
        if whole.op in (rules.patterns if whole.parts else unconstrained):
            continue
        for node in whole.source_nodes:
            if node.name not in fallbacks and (broken := first_broken(node, rules, scope)):
                (warnings if broken[0].warning else fallbacks)[node.name] = broken[1]
    return Support(fallbacks, warnings)


def _denied(graph: Graph, entries: Sequence[str]) -> dict[str, Finding]:
    if not entries:
        return {}
    denied = re.compile("|".join(".*".join(map(re.escape, entry.split("*"))) for entry in entries), re.DOTALL)
    return {
        node.name: Finding(node.name, node.op, "it is on the deny list", "take it off the list", DENY_LIST, "")
        for whole in graph.nodes
        for node in whole.source_nodes
        if denied.fullmatch(node.op) or denied.fullmatch(node.name)
    }
