"""GELU in the one order that TIDL fuses: Div, Erf, Add, Mul by x, Mul by 0.5."""

from collections.abc import Iterator
from dataclasses import replace
from math import isclose, sqrt
from typing import NamedTuple

from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.transforms.edits.builder import EditBuilder, describe
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork

_ROUNDING = 1e-3  # sqrt 2 in float16, or typed to four places
_MAX_STEPS = 4  # after the Erf: its Add, and products by x and by numbers


class _Gelu(NamedTuple):
    """`result` is x * (1 + erf(x / divisor)) / 2."""

    x: Tensor
    divisor: float
    result: Tensor


def _fusable_gelus(network: IndexedNetwork) -> Iterator[Edit]:
    """The tanh approximation is another function, so it stays."""
    for node in filter(network.falls_back, network.nodes("Gelu")):
        if node.attributes.get("approximate", "none") == "none":
            yield _in_fusing_order(network, node, _Gelu(node.inputs[0], sqrt(2), node.outputs[0]))
    for node in network.nodes("Erf"):
        item = network.layer_of.get(node.name)
        is_fused = item is not None and item.op == "Gelu" and not item.on_arm
        if not is_fused and (gelu := _gelu_around(network.graph, node)):
            yield _in_fusing_order(network, node, gelu)


def _in_fusing_order(network: IndexedNetwork, subject: Node, gelu: _Gelu) -> Edit:
    builder = EditBuilder(network, subject)
    erf = builder.elementwise("Erf", builder.elementwise("Div", gelu.x, gelu.divisor))
    builder.elementwise("Mul", builder.elementwise("Mul", gelu.x, builder.elementwise("Add", erf, 1)), 0.5)
    builder.end_in(gelu.result)
    return builder.edit(describe(replace(subject, op="Gelu")))


def _gelu_around(graph: Graph, erf: Node) -> _Gelu | None:
    """Follow the Erf's result as slope * erf + offset, which is multiplied by x once."""
    scaling = graph.producers.get(erf.inputs[0].name)
    factor = _factor_of(scaling)
    if not scaling or not factor or not isclose(factor, sqrt(0.5), rel_tol=_ROUNDING):
        return None
    x, tensor = scaling.feature_inputs[0], erf.outputs[0]
    slope, offset, has_x = 1.0, 0.0, False
    for _ in range(_MAX_STEPS):
        node = graph.sole_consumer(tensor)
        if not node or len(node.inputs) != 2 or node.outputs[0].shape != x.shape:
            return None
        other = node.inputs[node.inputs[0].name == tensor.name]
        if node.op == "Add" and other.scalar is not None and not has_x:
            offset += other.scalar
        elif number := _factor_of(node):
            slope, offset = slope * number, offset * number
        elif node.op == "Mul" and not has_x and (number := _multiple_of(graph, other, x)):
            slope, offset, has_x = slope * number, offset * number, True
        else:
            return None
        tensor = node.outputs[0]
        if has_x and slope == offset == 0.5:
            return _Gelu(x, 1 / factor, tensor)
    return None


def _factor_of(node: Node | None) -> float | None:
    """The number that `node` multiplies its one tensor by, if that is what it does."""
    if not node or node.op not in ("Mul", "Div") or len(node.feature_inputs) != 1:
        return None
    first, second = (tensor.scalar for tensor in node.inputs)
    if node.op == "Div":
        return 1 / second if second else None
    return first or second


def _multiple_of(graph: Graph, tensor: Tensor, x: Tensor) -> float | None:
    if tensor.name == x.name:
        return 1
    writer = graph.producers.get(tensor.name)
    return _factor_of(writer) if writer and writer.feature_inputs == (x,) else None


FUSABLE_GELU = ChangeType(
    "gelu",
    "GELU in the form that fuses",
    "TIDL makes one layer of Div, Erf, Add, Mul by x and Mul by 0.5, and only in that order.",
    _fusable_gelus,
    exact=True,
)
