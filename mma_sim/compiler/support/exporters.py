"""Where the choice of PyTorch's exporter changes what TIDL takes."""

from dataclasses import replace

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.patterns import find_patterns
from mma_sim.compiler.support.rules import rules_for
from mma_sim.compiler.support.scope import RuleScope
from mma_sim.graphs.graph import Graph


def default_exporter_fallbacks(graph: Graph, deployment: Deployment) -> list[str]:
    """The operators that PyTorch's default exporter would write for a module's supported nodes, and TIDL not take.

    A module is read as `mmasim export` writes it. Where that form is the one that falls back, its remedy says so.
    """
    if graph.onnx_file:
        return []
    rules, scope = rules_for(deployment), RuleScope(graph, deployment)
    as_exported = [
        replace(pattern, parts=())
        for pattern in find_patterns(graph)
        if pattern.op == "Gelu" and (rules.fuses(pattern, scope) or "Erf" not in (part.op for part in pattern.parts))
    ]
    as_exported += [
        replace(node, op="ReduceMean", attributes={"axes": (2, 3), "keepdims": 1})
        for node in graph.nodes
        if node.op == "GlobalAveragePool" and not rules.first_broken(node, scope)
    ]
    return sorted({node.op for node in as_exported if rules.first_broken(node, scope)})
