"""The ExecutionPlan: the one statement of how a network runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.support import FileProblem, RuleFinding, file_problems
from mma_sim.graphs.graph import Graph, Tensor
from mma_sim.graphs.layers import Layer, LayerKind

ARM_BITS = 32  # ONNX Runtime runs the Arm cores' layers in floats


class Buffer(NamedTuple):
    """A tensor in memory. What is not in L3 is in DDR."""

    tensor: Tensor
    size_bytes: int
    l3_bytes: int = 0


class LayerTask(NamedTuple):
    """One layer on one device. A board dispatches each layer of the C7x before it runs."""

    layer: Layer
    subgraph: int | None  # numbered from 0; None on the Arm cores
    bits: int  # that it computes at
    weight_bytes: int
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    l3_live_bytes: int = 0  # the tensors held in L3 while it runs
    live_bytes: int = 0  # the same if L3 had no limit
    spill_bytes: int = 0  # of its outputs, sent to DDR for want of room

    @property
    def on_arm(self) -> bool:
        return self.subgraph is None


class CallTask(NamedTuple):
    """The Arm core's share of one subgraph: messages to and from the C7x, and copies of what crosses."""

    subgraph: int
    crossing: tuple[Buffer, ...]  # its inputs and outputs, at the application's types


Task = LayerTask | CallTask


class PartBoundary(NamedTuple):
    """For a graph that is a part of a network: its inputs and outputs that the rest of the C7x's layers share.

    They stay in TIDL's own format, so nothing converts or copies them.
    """

    in_l3: frozenset[str] = frozenset()
    in_ddr: frozenset[str] = frozenset()

    def shares(self, tensor: Tensor) -> bool:
        return tensor.name in self.in_l3 or tensor.name in self.in_ddr


@dataclass(frozen=True)
class ExecutionPlan:
    graph: Graph  # as it was read
    deployment: Deployment
    tasks: tuple[Task, ...] = field(repr=False)  # in the order in which they run
    fallbacks: Mapping[str, RuleFinding] = field(repr=False)  # by node name: why TIDL leaves it to the Arm cores
    warnings: Mapping[str, RuleFinding] = field(repr=False)  # by node name: accepted, but in doubt
    node_subgraphs: Mapping[str, int | None] = field(repr=False)  # by node name; empty if one subgraph holds them all
    subgraph_count: int
    subgraphs_needed: int  # were there no limit

    @property
    def too_many_subgraphs(self) -> bool:
        return self.subgraphs_needed > self.subgraph_count

    @property
    def assumed_detection_layer(self) -> Layer | None:
        """TIDL's detection layer, if it stands in for a recognised tail without the user having asked for it."""
        if self.deployment.detection_layer is not None:
            return None
        layers = (task.layer for task in reversed(self.layer_tasks))
        return next((layer for layer in layers if layer.kind is LayerKind.DETECTION and layer.node.parts), None)

    @cached_property
    def file_problems(self) -> tuple[FileProblem, ...]:
        """What stops TIDL from compiling the file as it is. The tasks are those of the file once that is mended."""
        return file_problems(self.graph, self.deployment)

    @property
    def layer_tasks(self) -> list[LayerTask]:
        return [task for task in self.tasks if isinstance(task, LayerTask)]

    def node_verdicts(self) -> list[dict[str, object]]:
        """Where each node of the graph runs. One that only reshapes or casts a subgraph's input has no layer."""
        owners = {node.name: task.layer.name for task in self.layer_tasks for node in task.layer.source_nodes}
        rows: list[dict[str, object]] = []
        for node in self.graph.nodes:
            subgraph, fallback = self.node_subgraphs.get(node.name, 0), self.fallbacks.get(node.name)
            device = {"runs_on": "arm" if subgraph is None else "c7x", "subgraph": subgraph}
            rows.append({"name": node.name, "op": node.op, "layer": owners.get(node.name), **device})
            rows[-1]["rule"] = fallback and fallback.rule
        return rows
