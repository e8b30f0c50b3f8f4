"""A pass that gives one form to what PyTorch and its two exporters each write in their own way.

Without it, the same network would get different layers and times by different routes.
"""

from dataclasses import replace

from mma_sim.compiler.patterns import Matcher, fuse_matches
from mma_sim.graphs.graph import Graph, Node

_MAX_READERS_SEARCHED = 64  # keeps the time in step with the nodes, however many read one tensor


def normalise(graph: Graph) -> Graph:
    return fuse_matches(graph, _MATCHERS)


def _nested_concats(graph: Graph, outer: Node) -> Node | None:
    """A concatenation of concatenations along the same axis is one."""
    if _merges_into_next(graph, outer):
        return None
    inputs, parts, pending = [], {outer.name: outer}, list(reversed(outer.inputs))
    while pending:
        tensor = pending.pop()
        inner = graph.producers.get(tensor.name)
        if inner and _merges_into_next(graph, inner):
            parts[inner.name] = inner
            pending += reversed(inner.inputs)
        else:
            inputs.append(tensor)
    if len(parts) == 1:
        return None
    return replace(outer, inputs=tuple(inputs), parts=tuple(reversed(parts.values())))


def _merges_into_next(graph: Graph, node: Node) -> bool:
    reader = graph.sole_consumer(node.outputs[0]) if node.op == "Concat" else None
    if reader is None or reader.op != "Concat" or reader.attributes["axis"] != node.attributes["axis"]:
        return False
    return sum(tensor.name == node.outputs[0].name for tensor in reader.inputs) == 1


def _cancelling_transposes(graph: Graph, first: Node) -> Node | None:
    """A transpose and its inverse do nothing."""
    second = graph.sole_consumer(first.outputs[0])
    if second is None or second.op != "Transpose":
        return None
    order = [first.attributes["perm"][axis] for axis in second.attributes["perm"]]
    if order != sorted(order):
        return None
    return replace(second, op="Identity", inputs=first.inputs, attributes={}, parts=(first, second))


def _repeated_pool(graph: Graph, pool: Node) -> Node | None:
    """The TorchScript exporter merges repeated work, but not near in-place operators, as in DLA's shortcuts."""
    readers = graph.consumers.get(pool.inputs[0].name, [])[:_MAX_READERS_SEARCHED]
    first = next((node for node in readers if (node.op, node.attributes) == (pool.op, pool.attributes)), pool)
    if first is pool or len(pool.outputs) > 1 or first.outputs[0].shape != pool.outputs[0].shape:
        return None
    return replace(pool, op="Identity", inputs=first.outputs[:1], attributes={}, parts=(pool,))


_MATCHERS: dict[str, Matcher] = {
    "AveragePool": _repeated_pool,
    "Concat": _nested_concats,
    "MaxPool": _repeated_pool,
    "Transpose": _cancelling_transposes,
}
