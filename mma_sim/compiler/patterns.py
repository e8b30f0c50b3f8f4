"""Passes that find an operator which an exporter decomposed into several nodes, and put it together again.

The new node keeps the nodes it stands for in its `parts`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from mma_sim.graphs.graph import Graph, Node, Tensor

Matcher = Callable[[Graph, Node], Node | None]

_CONSTANT_TOLERANCE = 0.01  # a QDQ file rounds a formula's constants
_TANH_GELU_OPS = ("Mul", "Mul", "Add", "Mul", "Tanh", "Add", "Mul", "Mul")  # after the one that squares x


def fuse_patterns(graph: Graph, is_wanted: Callable[[Node], bool] = bool) -> Graph:
    """Replace each decomposed GELU, SiLU, Mish or layer norm by one node. TIDL fuses only some of them."""
    return fuse_matches(graph, _MATCHERS, is_wanted)


def find_patterns(graph: Graph) -> list[Node]:
    """The nodes that `fuse_patterns` would make."""
    matches = (_MATCHERS[node.op](graph, node) for node in graph.nodes if node.op in _MATCHERS)
    return [match for match in matches if match]


def fuse_matches(graph: Graph, matchers: Mapping[str, Matcher], is_wanted: Callable[[Node], bool] = bool) -> Graph:
    """Try each node on its operator's matcher. A match runs in the place of the part whose name it takes."""
    fused: dict[str, Node | None] = {}
    for node in graph.nodes:
        if node.op in matchers and node.name not in fused:
            whole = matchers[node.op](graph, node)
            if whole and not any(part.name in fused for part in whole.parts) and is_wanted(whole):
                fused |= {part.name: None for part in whole.parts} | {whole.name: whole}
    if not fused:
        return graph
    return replace(graph, nodes=tuple(filter(None, (fused.get(node.name, node) for node in graph.nodes))))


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
            parts = [halving, *parts]
            break
    else:
        parts = _chain(graph, scaling, ("Erf", "Add", "Mul", "Mul"))
    factor_before_erf = 2**0.5 if scaling.op == "Div" else 0.5**0.5
    return _whole("Gelu", source, parts) if _has_constants(parts, (factor_before_erf, 1, 0.5)) else None


def _tanh_gelu(graph: Graph, tanh: Node) -> Node | None:
    """x * 0.5 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))), as PyTorch's TorchScript exporter writes it."""
    first: Node | None = tanh
    for _ in _TANH_GELU_OPS[: _TANH_GELU_OPS.index("Tanh") + 1]:
        writers = [graph.producers.get(tensor.name) for tensor in first.feature_inputs] if first else []
        first = writers[-1] if writers else None
    parts = _chain(graph, first, _TANH_GELU_OPS) if first and first.op == "Mul" else []
    if not _has_constants(parts, (0.044715, (2 / math.pi) ** 0.5, 1, 0.5)):
        return None
    return _whole("Gelu", parts[0].inputs[0], parts)


def _has_constants(parts: Sequence[Node], expected: Sequence[float]) -> bool:
    """Whether the parts' constants are these numbers, in any order. A file without weights may not say."""
    constants = [tensor for part in parts for tensor in part.inputs if tensor.constant]
    if len(constants) != len(expected) or any(tensor.elements != 1 for tensor in constants):
        return False
    known = [tensor.scalar for tensor in constants if tensor.scalar is not None]
    return all(any(math.isclose(number, each, rel_tol=_CONSTANT_TOLERANCE) for each in expected) for number in known)


def _layer_norm(graph: Graph, mean: Node) -> Node | None:
    """(x - mean) / sqrt(variance + epsilon). A scale and shift after it fuse like any others."""
    centring = _chain(graph, mean, ("Sub",))
    if not centring or len(mean.attributes["axes"]) != 1:
        return None
    readers = graph.consumers.get(centring[-1].outputs[0].name, [])
    if len(readers) != 2 or readers[0].op not in ("Pow", "Mul") or readers[0].inputs[1].scalar not in (2, None):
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
    "Tanh": _tanh_gelu,
}
