"""An Estimate with the look-ups that finding and evaluating edits need."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.fusion import is_view
from mma_sim.compiler.passes import WHOLE_NETWORK
from mma_sim.compiler.plan import Buffer, PartBoundary
from mma_sim.compiler.precision import named_layers
from mma_sim.compiler.support import DENY_LIST, SUBGRAPH_LIMIT
from mma_sim.compiler.support.deny_list import DenyList
from mma_sim.cost_models.conv_forms import ConvMatch, conv_matches
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.layers import LayerKind
from mma_sim.transforms.edits.edit import Edit, apply_edits
from mma_sim.transforms.edits.widths import free_widths, keeps_widths_free

PLACEHOLDER_PREFIX = "rest of subgraph "  # names the nodes that stand for the layers around a neighbourhood
_PAST_THE_LIMIT = -1  # the subgraph of a node that would be on the C7x if there were room for it


@dataclass(frozen=True, eq=False)
class IndexedNetwork:
    """An estimated network, with cached indexes of its nodes, layers and channel groups."""

    estimate: Estimate
    allows_odd_widths: bool = True  # such as 63 channels, which leave room for a bias
    # An edit to the whole network is estimated once to evaluate it, and the same result serves its suggestion.
    _after_one: dict[Edit, Estimate] = field(default_factory=dict, init=False, repr=False)

    @property
    def graph(self) -> Graph:
        return self.estimate.graph

    @property
    def mma_side(self) -> int:
        """The MMA's width in channels, at the deployment's precision."""
        return self.estimate.deployment.target.mma_side * 8 // self.estimate.bits

    @cached_property
    def positions(self) -> Mapping[str, int]:
        return {node.name: position for position, node in enumerate(self.graph.nodes)}

    @cached_property
    def layer_of(self) -> Mapping[str, LayerEstimate]:
        """Each node's layer, by the node's name: the last, if it has several. A view of a subgraph's input has none."""
        return {node.name: item for item in self.estimate.layers for node in item.layer.source_nodes}

    @cached_property
    def free_widths(self) -> list[list[Tensor]]:
        return free_widths(self.graph)

    @cached_property
    def prunable_groups(self) -> Mapping[str, list[Tensor]]:
        """The channel groups that can be pruned directly, by their first producer. A Concat's follows its inputs."""
        writers = ((self.graph.producers[group[0].name], group) for group in self.free_widths)
        return {writer.name: group for writer, group in writers if writer.op != "Concat"}

    def widths_behind(self, names: Iterable[str]) -> set[str]:
        """The first tensor of each group whose pruning would change the channels of the named tensors."""
        found: set[str] = set()
        pending = list(names)
        while pending:
            if (first := self._first_of_group.get(pending.pop())) and first not in found:
                found.add(first)
                if (writer := self.graph.producers[first]).op == "Concat":
                    pending += (tensor.name for tensor in writer.inputs)
        return found

    def widths_pinned_by(self, edit: Edit) -> set[str]:
        """The first tensor of each group that cannot be pruned once `edit` is made."""
        gone = {name for name in edit.vanishing if self._first_of_group.get(name) == name}
        if keeps_widths_free(edit.removed, edit.added):
            return gone
        return gone | self.widths_behind(tensor.name for node in edit.added for tensor in node.inputs + node.outputs)

    @cached_property
    def conv_matches(self) -> Sequence[ConvMatch]:
        return conv_matches(self.estimate)

    @cached_property
    def _nodes_by_op(self) -> Mapping[str, list[Node]]:
        by_op: dict[str, list[Node]] = {}
        for node in self.graph.nodes:
            by_op.setdefault(node.op, []).append(node)
        return by_op

    def nodes(self, *ops: str) -> list[Node]:
        return [node for op in ops for node in self._nodes_by_op.get(op, ())]

    def falls_back(self, node: Node) -> bool:
        """Whether TIDL does not support `node`. The deny list and the limit on subgraphs are no fault of a node."""
        return self._broken_rule(node) not in (None, SUBGRAPH_LIMIT, DENY_LIST)

    def is_denied(self, node: Node) -> bool:
        """Whether the deny list names `node`, which may be a new one."""
        if not self.estimate.deployment.deny or node.name.startswith(PLACEHOLDER_PREFIX):
            return False
        return self._broken_rule(node) == DENY_LIST or self._deny_list.denies(node)

    def subgraph_of(self, node: Node) -> int | None:
        """None on the Arm cores. A node past the limit counts as offloaded, as it will be once the fallbacks go."""
        if self._broken_rule(node) == SUBGRAPH_LIMIT:
            return _PAST_THE_LIMIT
        return self.estimate.plan.node_subgraphs.get(node.name, 0)

    def subgraphs_reading(self, nodes: Sequence[Node]) -> dict[str, set[int | None]]:
        """For each tensor that `nodes` read or write, by name, the subgraphs of its other readers."""
        own = Counter((name, self.subgraph_of(node)) for node in nodes for name in {t.name for t in node.inputs})
        names = {tensor.name for node in nodes for tensor in node.feature_inputs + node.outputs}
        return {
            name: {number for number, count in self._reader_counts.get(name, {}).items() if count > own[name, number]}
            for name in names
        }

    def is_in_l3(self, name: str) -> bool:
        """Whether most of the tensor that a node writes under `name` stays in L3."""
        item = self.layer_of.get(self.graph.producers[name].name)
        buffer = self._buffers.get(name) or (item.task.outputs[0] if item else None)
        return buffer is None or 2 * buffer.l3_bytes > buffer.size_bytes

    def in_detection_layer(self, node: Node) -> bool:
        item = self.layer_of.get(node.name)
        return item is not None and item.kind is LayerKind.DETECTION

    def settings_of(self, node: Node) -> tuple[bool, bool, float | None]:
        """The deployment's settings for `node`: whether its output and weights are 16-bit, and its given Arm time."""
        item, (outputs_16bit, weights_16bit) = self.layer_of.get(node.name), self._nodes_16bit
        given_us = item.arm_time_us if item and item.time_is_given else None
        return node.name in outputs_16bit, node.name in weights_16bit, given_us

    def after(self, edits: Sequence[Edit]) -> Estimate:
        """The estimate of the whole network with `edits` made."""
        if len(edits) != 1:
            return self.estimate_of(apply_edits(self.graph, edits), edits) if edits else self.estimate
        if edits[0] not in self._after_one:
            self._after_one[edits[0]] = self.estimate_of(apply_edits(self.graph, edits), edits)
        return self._after_one[edits[0]]

    def estimate_of(self, graph: Graph, edits: Sequence[Edit] = (), boundary: PartBoundary = WHOLE_NETWORK) -> Estimate:
        """Estimate a part or an edited copy of the graph. New nodes get the precision of those that they replace."""
        deployment = self.estimate.deployment if boundary is WHOLE_NETWORK else self._part_deployment(graph)
        if not (deployment.layers_16bit or deployment.weights_16bit or deployment.arm_times_us):
            return estimate_graph(graph, deployment, boundary)
        outputs_16bit, weights_16bit = (_carried(names, graph, edits) for names in self._nodes_16bit)
        deployment = replace(deployment, layers_16bit=outputs_16bit, weights_16bit=weights_16bit, arm_times_us={})
        estimate = estimate_graph(graph, deployment, boundary)
        arm_times_us = {
            item.name: old.arm_time_us
            for item in estimate.layers
            if item.on_arm and (old := self.layer_of.get(item.name)) and old.time_is_given
        }
        if not arm_times_us:
            return estimate
        return estimate_graph(graph, replace(deployment, arm_times_us=arm_times_us), boundary)

    def _broken_rule(self, node: Node) -> str | None:
        why = self.estimate.plan.fallbacks.get(node.name)
        return why.rule if why else None

    def _part_deployment(self, graph: Graph) -> Deployment:
        """The deployment for a part of the network. Its outputs are not the network's, so it has no detection layer."""
        denied = tuple(node.name for node in graph.nodes if self.is_denied(node))
        return replace(self._plain_deployment, deny=denied) if denied else self._plain_deployment

    @cached_property
    def _first_of_group(self) -> Mapping[str, str]:
        return {tensor.name: group[0].name for group in self.free_widths for tensor in group}

    @cached_property
    def _plain_deployment(self) -> Deployment:
        return replace(self.estimate.deployment, detection_layer=False, deny=())

    @cached_property
    def _deny_list(self) -> DenyList:
        return DenyList(self.graph, self.estimate.deployment)

    @cached_property
    def _reader_counts(self) -> Mapping[str, Mapping[int | None, int]]:
        """By tensor name, how many of its readers each subgraph has."""
        return {name: Counter(map(self.subgraph_of, readers)) for name, readers in self.graph.consumers.items()}

    @cached_property
    def _buffers(self) -> Mapping[str, Buffer]:
        return {buffer.tensor.name: buffer for item in self.estimate.layers for buffer in item.task.outputs}

    @cached_property
    def _nodes_16bit(self) -> list[set[str]]:
        """The main nodes of the layers with 16-bit outputs, and of those with 16-bit weights."""
        deployment, layers = self.estimate.deployment, [item.layer for item in self.estimate.layers]
        return [
            {layer.name for layer in named_layers(layers, names)}
            for names in (deployment.layers_16bit, deployment.weights_16bit)
        ]


@dataclass(frozen=True)
class ChangeType:
    """One kind of change: its name and description, and the function that finds where it applies."""

    key: str
    title: str
    how: str
    find: Callable[[IndexedNetwork], Iterable[Edit]]  # it may offer alternatives for the same nodes; the best is taken
    exact: bool = False
    # Where `find` gives one typical amount to suggest, such as a pruning ratio, this gives others for a plan to try.
    find_more: Callable[[IndexedNetwork], Iterable[Edit]] | None = None
    # Rebuilds an edit from a stored step's description and settings, since a later release's `find` may not offer it.
    remake: Callable[[IndexedNetwork, str, Mapping[str, Any]], Edit | None] | None = None
    trains: bool = True  # unless it is exact, the network needs training afterwards
    interface: str = ""  # what changes for the model's caller, if anything does

    @property
    def kind(self) -> str:
        return "exact" if self.exact else "interface" if self.interface else "retrain"

    def all_edits(self, network: IndexedNetwork) -> list[Edit]:
        return [*self.find(network), *(self.find_more(network) if self.find_more else ())]


def _carried(nodes_16bit: set[str], graph: Graph, edits: Sequence[Edit]) -> tuple[str, ...]:
    """The output tensors of `nodes_16bit` in `graph`, and of the nodes that replaced them."""
    successors = {
        new.name for edit in edits if any(old.name in nodes_16bit for old in edit.removed) for new in edit.added
    }
    nodes = (node for node in graph.nodes if node.name in nodes_16bit or node.name in successors)
    return tuple(node.outputs[0].name for node in nodes if not is_view(node))
