"""Grouping the nodes that run on the C7x into subgraphs, each of which is one call to the C7x."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest
from itertools import groupby
from math import ceil
from sys import maxsize
from typing import NamedTuple

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.fusion import is_view
from mma_sim.compiler.support import SUBGRAPH_LIMIT, NodeSupport, RuleFinding
from mma_sim.compiler.support.rules import ReleaseRules, rules_for
from mma_sim.graphs.cutting import needed_outside, read_from_outside
from mma_sim.graphs.graph import Graph, Node
from mma_sim.graphs.layers import kind_of, macs_of


class GraphPart(NamedTuple):
    graph: Graph
    subgraph: int | None  # numbered from 0; None on the Arm cores


@dataclass(frozen=True)
class Partition:
    parts: tuple[GraphPart, ...]  # in an order in which they can run
    past_the_limit: Mapping[str, RuleFinding]  # by node name, for the subgraphs that TIDL has no room for
    subgraphs_needed: int

    @property
    def subgraph_count(self) -> int:
        return sum(part.subgraph is not None for part in self.parts)

    @property
    def node_subgraphs(self) -> dict[str, int | None]:
        """By node name; empty if one subgraph holds them all."""
        if [part.subgraph for part in self.parts] == [0]:
            return {}
        return {
            source.name: part.subgraph
            for part in self.parts
            for node in part.graph.nodes
            for source in node.source_nodes
        }


class _DeviceRun(NamedTuple):
    """Nodes that run one after another on one device."""

    nodes: list[Node]
    on_arm: bool


def partition(graph: Graph, support: NodeSupport, deployment: Deployment, *, unlimited: bool = False) -> Partition:
    rules = rules_for(deployment)
    if unlimited:
        rules = rules._replace(max_subgraphs=maxsize, max_nodes=maxsize)
    runs = [_DeviceRun(list(graph.nodes), on_arm=False)] if graph.nodes else []
    if support.fallbacks:
        # Between fallbacks, TIDL makes no subgraph of nodes that compute nothing.
        runs = [run._replace(on_arm=run.on_arm or all(map(is_view, run.nodes))) for run in _runs(graph, support)]
    runs = [piece for run in runs for piece in _within_node_limit(run, graph, rules)]
    offloaded = kept = [index for index, run in enumerate(runs) if not run.on_arm]
    if len(offloaded) > rules.max_subgraphs:
        mma_side = deployment.target.mma_side
        kept = sorted(nlargest(rules.max_subgraphs, offloaded, key=lambda index: _cost_in_macs(runs[index], mma_side)))
    numbers = {index: number for number, index in enumerate(kept)}
    past_the_limit = {
        source.name: _past_the_limit(source, rules, len(offloaded))
        for index in offloaded
        if index not in numbers
        for node in runs[index].nodes
        for source in node.source_nodes
    }
    parts = []
    for number, indices in groupby(range(len(runs)), numbers.get):
        nodes = [node for index in indices for node in runs[index].nodes]
        parts.append(GraphPart(graph if len(runs) == 1 else _part_of(graph, nodes), number))
    return Partition(tuple(parts), past_the_limit, len(offloaded))


def _cost_in_macs(run: _DeviceRun, mma_side: int) -> int:
    """In a cycle the MMA does `mma_side` squared MACs, and the vector unit writes `mma_side` values."""
    working = [node for node in run.nodes if not is_view(node)]
    return sum(macs_of(node, kind_of(node)) + node.outputs[0].elements * mma_side for node in working)


def _is_folded_by_exporter(node: Node, graph: Graph) -> bool:
    """A module's batch norm after a convolution will be part of that convolution in the file that TIDL reads."""
    if graph.onnx_file or node.op != "BatchNormalization":
        return False
    writer = graph.producers.get(node.inputs[0].name)
    return writer is not None and writer.op == "Conv" and graph.sole_consumer(node.inputs[0]) is not None


def _runs(graph: Graph, support: NodeSupport) -> list[_DeviceRun]:
    """The C7x's connected groups of nodes, with the Arm cores' nodes between them.

    A node's stage is the most returns from the Arm cores on any path to it. So no path between two nodes of one stage
    passes through the Arm cores, and each connected part of a stage can be one subgraph.
    """
    nodes, sources = graph.nodes, _sources(graph.nodes)
    on_arm = [
        support.falls_back(node)
        or (_is_folded_by_exporter(node, graph) and support.falls_back(graph.producers[node.inputs[0].name]))
        for node in nodes
    ]
    stages: list[int] = []
    groups = _Groups(len(nodes))
    for index in range(len(nodes)):
        stage = max([stages[source] + (on_arm[source] and not on_arm[index]) for source in sources[index]], default=0)
        stages.append(stage)
        for source in sources[index]:
            if stages[source] == stage and not on_arm[index]:
                groups.merge(source, index)
    _postpone(on_arm, sources, stages, groups)
    members: dict[int, list[Node]] = {}
    for index, node in enumerate(nodes):
        members.setdefault(groups.find(index), []).append(node)
    in_order = sorted(members, key=lambda leader: (stages[leader], on_arm[leader]))
    return [_DeviceRun(members[leader], on_arm[leader]) for leader in in_order]


def _within_node_limit(run: _DeviceRun, graph: Graph, rules: ReleaseRules) -> list[_DeviceRun]:
    """The fewest pieces that keep to the limit, of nearly equal lengths."""
    if run.on_arm or sum([len(node.parts) or 1 for node in run.nodes]) <= rules.max_nodes:
        return [run]
    limit = rules.max_quantised_nodes if any(node.op == "DequantizeLinear" for node in run.nodes) else rules.max_nodes
    counts = [nodes_counted(node, graph) for node in run.nodes]
    left, room, length = sum(counts), 0, 0
    pieces: list[_DeviceRun] = []
    for node, count in zip(run.nodes, counts, strict=True):
        if not pieces or (count and (room <= 0 or count > limit - length)):
            pieces.append(_DeviceRun([], on_arm=False))
            room, length = ceil(left / max(ceil(left / limit), 1)), 0
        pieces[-1].nodes.append(node)
        left, room, length = left - count, room - count, length + count
    return pieces


def nodes_counted(node: Node, graph: Graph) -> int:
    """Toward the limit on a subgraph's nodes."""
    if node.op in ("Identity", "Dropout") or _is_folded_by_exporter(node, graph):
        return 0
    return 1 if node.op == "DetectionOutput" else len(node.source_nodes)


def _part_of(graph: Graph, nodes: Sequence[Node]) -> Graph:
    return replace(graph, inputs=read_from_outside(nodes), outputs=needed_outside(graph, nodes), nodes=tuple(nodes))


def _past_the_limit(node: Node, rules: ReleaseRules, needed: int) -> RuleFinding:
    return RuleFinding(
        node.name,
        node.op,
        f"TIDL offloads only the {rules.max_subgraphs} costliest subgraphs, of up to {rules.max_nodes} nodes each",
        "remove the CPU fallbacks that break the graph up, or split it into several models",
        SUBGRAPH_LIMIT,
        f"it needs {needed}",
    )


class _Groups:
    """Disjoint sets of nodes, by their positions."""

    def __init__(self, count: int) -> None:
        self.parents = list(range(count))

    def find(self, index: int) -> int:
        while self.parents[index] != index:
            self.parents[index] = index = self.parents[self.parents[index]]
        return index

    def merge(self, index: int, into: int) -> None:
        self.parents[self.find(index)] = self.find(into)


def _sources(nodes: Sequence[Node]) -> list[list[int]]:
    writers = {tensor.name: index for index, node in enumerate(nodes) for tensor in node.outputs}
    return [[writers[tensor.name] for tensor in node.inputs if tensor.name in writers] for node in nodes]


def _postpone(on_arm: Sequence[bool], sources: Sequence[list[int]], stages: Sequence[int], groups: _Groups) -> None:
    """Let a group that nothing needs until a later stage join its readers there. A group's stage is its leader's."""
    readers: dict[int, list[int]] = {}
    for index, own_sources in enumerate(sources):
        for source in own_sources:
            if not on_arm[source] and groups.find(source) != groups.find(index):
                readers.setdefault(groups.find(source), []).append(index)
    for leader in sorted(readers, key=stages.__getitem__, reverse=True):
        needed = [stages[groups.find(reader)] for reader in readers[leader]]
        first = min(needed)
        for reader, stage in zip(readers[leader], needed, strict=True):
            if stage == first and not on_arm[reader]:
                groups.merge(leader, reader)
