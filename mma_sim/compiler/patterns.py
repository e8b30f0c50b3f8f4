"""Passes that find an operator which an exporter spelled out as several nodes, and put it together again.

The new node keeps the nodes it stands for in its `parts`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from mma_sim.graphs.graph import Graph, Node, Tensor

Matcher = Callable[[Graph, Node], Node | None]


def join_patterns(graph: Graph) -> Graph:
    """Replace each spelled-out GELU, SiLU, Mish or layer norm by one node."""
    return join_matches(graph, _MATCHERS)


def join_matches(graph: Graph, matchers: Mapping[str, Matcher]) -> Graph:
    """Try each node on its operator's matcher. A match runs in the place of the part whose name it takes."""
    joined: dict[str, Node | None] = {}
    for node in graph.nodes:
        if node.op in matchers and node.name not in joined:
            whole = matchers[node.op](graph, node)
            if whole and not any(part.name in joined for part in whole.parts):
                joined |= {part.name: None for part in whole.parts} | {whole.name: whole}
    if not joined:
        return graph
    return replace(graph, nodes=tuple(filter(None, (joined.get(node.name, node) for node in graph.nodes))))


def _chain(graph: Graph, first: Node, ops: Sequence[str]) -> list[Node]:
    """`first` and the nodes of `ops` that follow it with nothing else reading in between, or nothing.

    The quantisation markers of a QDQ model may lie between them, and are taken along.
    """
    nodes = [first]
    for op in ops:
        following = graph.sole_consumer(nodes[-1].outputs[0])
        while following and following.op in ("QuantizeLinear", "DequantizeLinear"):
            nodes.append(following)
            following = graph.sole_consumer(following.outputs[0])
        if following is None or following.op != op:
            return []
        nodes.append(following)
    return nodes


def _whole(op: str, source: Tensor, parts: Sequence[Node], axis: int | None = None) -> Node | None:
    """One node for `parts`, if `source` is all that they read from outside."""
    inside = {source.name, *(part.outputs[0].name for part in parts)}
    if any(tensor.name not in inside for part in parts for tensor in part.feature_inputs):
        return None
    attributes, last = {} if axis is None else {"axis": axis}, parts[-1]
    return Node(last.name, op, (source,), last.outputs, attributes, last.module_path, parts=tuple(parts))


def _self_gate(op: str, ops: Sequence[str]) -> Matcher:
    """A matcher for x * f(x)."""

    def match(graph: Graph, first: Node) -> Node | None:
        parts = _chain(graph, first, ops)
        return _whole(op, first.inputs[0], parts) if parts and first.inputs[0] in parts[-1].inputs else None

    return match


def _gelu(graph: Graph, erf: Node) -> Node | None:
    """x * 0.5 * (1 + erf(x / sqrt 2)), with the products in any order."""
    scaling = graph.producers.get(erf.inputs[0].name)
    if scaling is None or scaling.op not in ("Div", "Mul") or len(scaling.feature_inputs) != 1:
        return None
    source = scaling.feature_inputs[0]
    parts = _chain(graph, scaling, ("Erf", "Add", "Mul"))
    if not parts:
        return None
    for factor in parts[-1].feature_inputs:
        halving = graph.producers.get(factor.name)
        if halving and halving.op == "Mul" and halving.feature_inputs == (source,) and graph.sole_consumer(factor):
            return _whole("Gelu", source, [halving, *parts])
    parts = _chain(graph, scaling, ("Erf", "Add", "Mul", "Mul"))
    return _whole("Gelu", source, parts) if parts else None


def _layer_norm(graph: Graph, mean: Node) -> Node | None:
    """(x - mean) / sqrt(variance + epsilon). A scale and shift after it fuse like any others."""
    centring = _chain(graph, mean, ("Sub",))
    if not centring or len(mean.attributes["axes"]) != 1:
        return None
    readers = graph.consumers.get(centring[-1].outputs[0].name, [])
    if len(readers) != 2 or readers[0].op not in ("Pow", "Mul"):
        return None
    rest = _chain(graph, readers[0], ("ReduceMean", "Add", "Sqrt", "Div"))
    if not rest or rest[-1] is not readers[1]:
        return None
    return _whole("LayerNormalization", mean.inputs[0], centring + rest, mean.attributes["axes"][0])


_MATCHERS: dict[str, Matcher] = {
    "Erf": _gelu,
    "ReduceMean": _layer_norm,
    "Sigmoid": _self_gate("Swish", ("Mul",)),
    "Softplus": _self_gate("Mish", ("Tanh", "Mul")),
}
