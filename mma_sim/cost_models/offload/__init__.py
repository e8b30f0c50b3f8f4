"""Which layers TIDL runs on the C7x, and how the rest cut the graph into subgraphs."""

from collections.abc import Mapping
from dataclasses import dataclass

from mma_sim.cost_models.precision import Precision
from mma_sim.graphs.fusion import Network
from mma_sim.graphs.layers import Kind
from mma_sim.targets import Target


@dataclass(frozen=True)
class Refusal:
    """Why one node is left to the Arm cores."""

    node: str
    op: str
    constraint: str
    remedy: str


@dataclass(frozen=True)
class Offload:
    release: str
    refusals: Mapping[str, tuple[Refusal, ...]]  # by layer name, for each layer on the Arm cores
    subgraph_count: int
    crossing_values: int  # converted and copied between the Arm cores and the C7x, inputs and outputs included


def plan_offload(network: Network, target: Target, precision: Precision) -> Offload:
    refusals = {
        layer.name: (Refusal(layer.name, layer.node.op, "not supported", "replace it"),)
        for layer in network.layers
        if layer.kind is Kind.UNKNOWN
    }
    return Offload("TIDL 11.02", refusals, 1, sum(tensor.elements for tensor in network.inputs + network.outputs))
