"""Which nodes a release of TIDL takes for the C7x."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.patterns import find_patterns, fuse_patterns
from mma_sim.compiler.support.deny_list import DenyList
from mma_sim.compiler.support.exporters import default_exporter_fallbacks
from mma_sim.compiler.support.rules import RuleFinding, later_releases, rules_for
from mma_sim.compiler.support.scope import RuleScope
from mma_sim.compiler.support.whole_file import FileProblem, file_problems
from mma_sim.graphs.graph import Graph, Node

__all__ = [
    "DENY_LIST",
    "SUBGRAPH_LIMIT",
    "FileProblem",
    "NodeSupport",
    "RuleFinding",
    "default_exporter_fallbacks",
    "file_problems",
    "join_fused_patterns",
    "judge",
]

SUBGRAPH_LIMIT = "subgraph-limit"  # the rule of a node that falls back only because there are too many subgraphs
DENY_LIST = "deny-list"  # the rule of a node that the user sent to the Arm cores


@dataclass(frozen=True)
class NodeSupport:
    """What the rules say, by the name of each node as it was read."""

    fallbacks: Mapping[str, RuleFinding]
    warnings: Mapping[str, RuleFinding]

    def falls_back(self, node: Node) -> bool:
        return not node.parts and node.name in self.fallbacks


def fuse_supported_patterns(graph: Graph, deployment: Deployment) -> Graph:
    """Make one node of each decomposition that the release fuses. One that holds a denied node stays apart."""
    rules, scope, deny_list = rules_for(deployment), RuleScope(graph, deployment), DenyList(graph, deployment)
    return fuse_patterns(graph, lambda pattern: rules.fuses(pattern, scope) and not deny_list.denies(pattern))


def judge(graph: Graph, deployment: Deployment) -> NodeSupport:
    """Judge the nodes one by one. A fused pattern and a detection layer always run on the C7x."""
    rules, scope = rules_for(deployment), RuleScope(graph, deployment)
    denied = DenyList(graph, deployment).denied_nodes()
    fallbacks: dict[str, RuleFinding] = {}
    warnings: dict[str, RuleFinding] = {}
    unsupported = []
    for node in graph.nodes:
        if node.parts or node.op == "DetectionOutput":
            continue
        if node.name in denied:
            op = node.written_as or node.op
            fallbacks[node.name] = RuleFinding(
                node.name, op, "it is on the deny list", "take it off the list", DENY_LIST, ""
            )
        elif broken := rules.first_broken(node, scope):
            rule, finding = broken
            if rule.warning:
                warnings[node.name] = finding
            else:
                fallbacks[node.name] = finding
                unsupported.append(node)
    for name, release in _cures(unsupported, scope).items():
        fallbacks[name] = replace(fallbacks[name], cured_in=release)
    return NodeSupport(fallbacks, warnings)


def _cures(nodes: list[Node], scope: RuleScope) -> dict[str, str]:
    """By node name, the first later release that takes it, alone or in a pattern."""
    releases = later_releases(scope.deployment.tidl) if nodes else []
    patterns = find_patterns(scope.graph) if releases else []
    cures: dict[str, str] = {}
    for release in releases:
        rules = rules_for(scope.deployment, release)
        fused = {part.name for pattern in patterns if rules.fuses(pattern, scope) for part in pattern.parts}
        for node in nodes:
            if node.name not in cures:
                broken = None if node.name in fused else rules.first_broken(node, scope)
                if broken is None or broken[0].warning:
                    cures[node.name] = release
    return cures
