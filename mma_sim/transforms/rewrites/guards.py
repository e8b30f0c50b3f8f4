"""The guard that exporters put after masked attention: Where(IsNaN(softmax), 0, softmax).

Softmax gives NaN only for a row without a finite score. Where no row can be so, the guard does nothing.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import inf, prod

from mma_sim.compiler.fusion import is_view
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.transforms.edits.builder import EditBuilder, describe
from mma_sim.transforms.edits.edit import ConstantValues, Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork

_LARGEST_VALUES = {"float32": 3.4028234663852886e38, "float16": 65504.0}
_LARGEST_SCORE = 1e4  # assumed of a product of queries and keys
_MAX_DEPTH = 8  # of the arithmetic that makes a mask


def _idle_guards(network: IndexedNetwork) -> Iterator[Edit]:
    graph = network.graph
    for where in network.nodes("Where"):
        condition, _, shares = where.inputs
        test, softmax = graph.producers.get(condition.name), graph.producers.get(shares.name)
        if not test or not softmax or (test.op, softmax.op) != ("IsNaN", "Softmax") or test.inputs != (shares,):
            continue
        scores, result = softmax.inputs[0], where.outputs[0]
        if result.shape != shares.shape or scores.dtype not in _LARGEST_VALUES:
            continue
        builder = EditBuilder(network, where)
        builder.add("Softmax", [scores], result, **softmax.attributes)
        edit, largest = builder.edit(describe(test)), _LARGEST_VALUES[scores.dtype]
        if _largest_magnitude(graph, scores) <= largest:
            yield edit
        elif softmax.attributes["axis"] == len(scores.shape) - 1 and (masking := _constant_masking(graph, scores)):
            room = largest - _largest_magnitude(graph, masking.feature_inputs[0])
            if room > 0:
                yield replace(edit, fixed_size=True, obstacle=partial(_wholly_masked_row, masking, room))


def _constant_masking(graph: Graph, scores: Tensor) -> Node | None:
    """The node that adds a constant mask to give `scores`."""
    node = graph.producers.get(scores.name)
    is_masking = node and node.op == "Add" and len(node.feature_inputs) == 1
    return node if node and is_masking and all(tensor.scalar is None for tensor in node.inputs) else None


def _wholly_masked_row(masking: Node, room: float, values: ConstantValues) -> str | None:
    mask = values(masking, 0 if masking.inputs[0].constant else 1)
    is_finite = abs(mask) <= room
    if (is_finite | (mask < 0)).all() and is_finite.any(axis=-1).all():
        return None
    return "its mask hides a whole row, so the guard is needed"


def _largest_magnitude(graph: Graph, tensor: Tensor, depth: int = _MAX_DEPTH) -> float:
    """A bound on `tensor`'s values. It is infinite for a network's input, which may well be a mask of -inf."""
    if tensor.dtype == "bool":
        return 1
    if tensor.constant:
        return inf if tensor.scalar is None else abs(tensor.scalar)
    node = graph.producers.get(tensor.name)
    if not node or not depth:
        return inf
    if node.op in ("MatMul", "Einsum"):
        return _LARGEST_SCORE
    if node.op == "Div" and (divisor := node.inputs[1].scalar):
        return _largest_magnitude(graph, node.inputs[0], depth - 1) / abs(divisor)
    moves_values = is_view(node) or node.op in ("Transpose", "Expand", "Slice")
    combine = max if moves_values else {"Add": sum, "Sub": sum, "Mul": prod, "Where": max}.get(node.op)
    if combine is None:
        return inf
    return combine([_largest_magnitude(graph, operand, depth - 1) for operand in node.inputs])  # type: ignore[operator]


IDLE_GUARDS = ChangeType(
    "nan-guard",
    "Drop NaN guards after attention",
    "IsNaN and Where act only on a row that is wholly masked. `optimize` checks that a constant mask has none.",
    _idle_guards,
    exact=True,
)
