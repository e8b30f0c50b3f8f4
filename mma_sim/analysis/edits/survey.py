"""An Estimate with the look-ups that finding and weighing edits need."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mma_sim.analysis.edits.edit import Edit, apply_edits
from mma_sim.analysis.edits.widths import free_widths
from mma_sim.compiler.fusion import is_view
from mma_sim.compiler.passes import WHOLE_NETWORK
from mma_sim.compiler.plan import Excerpt
from mma_sim.compiler.support import SUBGRAPH_LIMIT
from mma_sim.cost_models.conv_forms import ConvSite, conv_sites
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.layers import Kind


@dataclass(frozen=True, eq=False)
class Survey:
    estimate: Estimate

    @property
    def graph(self) -> Graph:
        return self.estimate.graph

    @property
    def mma_side(self) -> int:
        """At the deployment's precision."""
        return self.estimate.deployment.target.mma_side * 8 // self.estimate.bits

    @cached_property
    def positions(self) -> Mapping[str, int]:
        return {node.name: position for position, node in enumerate(self.graph.nodes)}

    @cached_property
    def layer_of(self) -> Mapping[str, LayerEstimate]:
        """Each node's layer, by the node's name. A view of one of the network's inputs has none."""
        return {node.name: item for item in self.estimate.layers for node in item.layer.source_nodes}

    @cached_property
    def free_widths(self) -> list[list[Tensor]]:
        return free_widths(self.graph)

    @cached_property
    def conv_sites(self) -> Sequence[ConvSite]:
        return conv_sites(self.estimate)

    @cached_property
    def _nodes_by_op(self) -> Mapping[str, list[Node]]:
        by_op: dict[str, list[Node]] = {}
        for node in self.graph.nodes:
            by_op.setdefault(node.op, []).append(node)
        return by_op

    def nodes(self, *ops: str) -> list[Node]:
        return [node for op in ops for node in self._nodes_by_op.get(op, ())]

    def falls_back(self, node: Node) -> bool:
        item = self.layer_of.get(node.name)
        return item is not None and any(why.node == node.name and why.rule != SUBGRAPH_LIMIT for why in item.fallbacks)

    def in_detection_layer(self, node: Node) -> bool:
        item = self.layer_of.get(node.name)
        return item is not None and item.kind is Kind.DETECTION

    def settings_of(self, node: Node) -> tuple[bool, bool, float | None]:
        """What the deployment sets by name: whether `node`'s output and weights are 16-bit, and its Arm time."""
        item, (wide, wide_weights) = self.layer_of.get(node.name), self._wide_nodes
        return node.name in wide, node.name in wide_weights, item.arm_time_us if item else None

    def after(self, edits: Sequence[Edit]) -> Estimate:
        """The estimate of the whole network with `edits` made."""
        return self.estimate_of(apply_edits(self.graph, edits), edits) if edits else self.estimate

    def estimate_of(self, graph: Graph, edits: Sequence[Edit] = (), excerpt: Excerpt = WHOLE_NETWORK) -> Estimate:
        """Time a part or an edited form of the graph. New nodes take the precision of those that they replace."""
        deployment = self.estimate.deployment
        if not (deployment.layers_16bit or deployment.weights_16bit or deployment.arm_times_us):
            return estimate_graph(graph, deployment, excerpt)
        wide, wide_weights = (_carried(names, graph, edits) for names in self._wide_nodes)
        deployment = replace(deployment, layers_16bit=wide, weights_16bit=wide_weights, arm_times_us={})
        estimate = estimate_graph(graph, deployment, excerpt)
        arm_times_us = {
            item.name: old.arm_time_us
            for item in estimate.layers
            if item.on_arm and (old := self.layer_of.get(item.name)) and old.time_is_given
        }
        if not arm_times_us:
            return estimate
        return estimate_graph(graph, replace(deployment, arm_times_us=arm_times_us), excerpt)

    @cached_property
    def _wide_nodes(self) -> list[set[str]]:
        """The main nodes of the layers with 16-bit outputs, and of those with 16-bit weights."""
        deployment = self.estimate.deployment
        return [
            {item.name for item in self.estimate.layers if names and not names.isdisjoint(item.layer.aliases)}
            for names in (set(deployment.layers_16bit), set(deployment.weights_16bit))
        ]


@dataclass(frozen=True)
class Change:
    """One kind of change: how it is told, and the function that finds where it could be made."""

    key: str
    title: str
    how: str
    find: Callable[[Survey], Iterable[Edit]]  # it may offer several edits for one place: the best one is taken
    exact: bool = False


def _carried(wide_nodes: set[str], graph: Graph, edits: Sequence[Edit]) -> tuple[str, ...]:
    """The outputs of `wide_nodes` in `graph`, and of the nodes that took their place."""
    heirs = {new.name for edit in edits if any(old.name in wide_nodes for old in edit.removed) for new in edit.added}
    nodes = (node for node in graph.nodes if node.name in wide_nodes or node.name in heirs)
    return tuple(node.outputs[0].name for node in nodes if not is_view(node))
