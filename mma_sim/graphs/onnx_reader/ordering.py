"""The nodes that a graph's outputs need, in an order that can run."""

import heapq
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from sys import intern
from typing import TYPE_CHECKING, NamedTuple

from mma_sim.errors import InputError
from mma_sim.graphs.onnx_reader.limits import MAX_NESTING, MAX_NODES
from mma_sim.graphs.onnx_reader.protos import NodeSource, parsed_node

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto

_WITH_SUBGRAPHS = frozenset({"If", "Loop", "Scan", "SequenceMap"})


class FileNode(NamedTuple):
    """A node, with the fields that every pass reads taken out of the protobuf once."""

    source: NodeSource
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    needs: tuple[str, ...]  # its inputs, then the outer tensors that its subgraphs read
    label: str  # its name, or else its first output's

    @property
    def proto(self) -> "NodeProto":
        return parsed_node(self.source)


def live_nodes(nodes: Sequence[NodeSource], outputs: Iterable[str]) -> list[FileNode]:
    """The `nodes` that reach `outputs`. They keep the file's order as far as it can run."""
    check_node_count(len(nodes))
    needed, live = set(outputs), []
    for file_node in reversed(_sorted([_file_node(node, 0) for node in nodes[:]])):
        needed.discard("")
        if not needed.isdisjoint(file_node.outputs):
            needed.update(file_node.needs)
            live.append(file_node)
    return live[::-1]


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(f"the model has more than the limit of {MAX_NODES:,} nodes")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"subgraphs or functions nest deeper than the limit of {MAX_NESTING}, or call themselves")


def _file_node(source: NodeSource, depth: int) -> FileNode:
    node = parsed_node(source)
    try:  # each name is kept once, however many nodes read it
        op, inputs, outputs = (
            intern(node.op_type),
            tuple(map(intern, node.input[:])),
            tuple(map(intern, node.output[:])),
        )
    except TypeError:  # protobuf gives bytes for these
        raise InputError(f"node {node.name!r} has an operator or a tensor whose name is not UTF-8 text") from None
    needs = inputs
    if op in _WITH_SUBGRAPHS:
        needs += tuple(name for attribute in node.attribute for name in _outer_names(attribute.g, depth + 1))
    return FileNode(source, op, inputs, outputs, needs, node.name or next(filter(None, outputs), op))


def _outer_names(graph: "GraphProto", depth: int) -> list[str]:
    check_nesting(depth)
    check_node_count(len(graph.node))
    file_nodes = [_file_node(node, depth) for node in graph.node]
    own = {name for file_node in file_nodes for name in file_node.outputs}
    own.update(info.name for info in graph.input)
    own.update(tensor.name for tensor in graph.initializer)
    own.update(tensor.values.name for tensor in graph.sparse_initializer)
    read = [name for file_node in file_nodes for name in file_node.needs] + [info.name for info in graph.output]
    return [name for name in dict.fromkeys(read) if name and name not in own]


def _sorted(file_nodes: list[FileNode]) -> list[FileNode]:
    writers: dict[str, int] = {}
    read_early = set()  # before any node has written it
    for index, file_node in enumerate(file_nodes):
        for name in file_node.needs:
            if name not in writers:
                read_early.add(name)
        for name in file_node.outputs:
            if name in writers:
                raise InputError(f"the tensor '{name}' is written twice, the second time by node '{file_node.label}'")
            if name:
                writers[name] = index
    if read_early.isdisjoint(writers):
        return file_nodes
    sorter = TopologicalSorter(
        {
            index: [writers[name] for name in file_node.needs if name in writers]
            for index, file_node in enumerate(file_nodes)
        }
    )
    try:
        sorter.prepare()
    except CycleError as error:
        raise InputError(f"the graph has a cycle through node '{file_nodes[error.args[1][0]].label}'") from None
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        first = heapq.heappop(ready)
        ordered.append(file_nodes[first])
        sorter.done(first)
    return ordered
