"""An edit's neighbourhood: the few layers around it, as a graph that compiles as it does inside the network."""

from collections.abc import Collection, Sequence

from mma_sim.compiler.plan import PartBoundary
from mma_sim.graphs.cutting import read_from_outside
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import PLACEHOLDER_PREFIX, IndexedNetwork
from mma_sim.transforms.edits.widths import mixes_channels

_MAX_READERS = 8  # of a tensor whose width changes; in a densely connected block every later layer is one
PLACEHOLDER_OP = "LeakyRelu"  # every release takes it, and no convolution fuses with it


def neighbourhood_of(network: IndexedNetwork, edit: Edit) -> tuple[Graph, PartBoundary]:
    """The graph of the layers that `edit` touches, and which of its inputs and outputs stay inside a subgraph."""
    nodes = _surroundings(network, edit)
    if any(network.subgraph_of(node) is None for node in nodes):
        return _between_placeholders(network, nodes)
    graph, readers = network.graph, network.subgraphs_reading(nodes)
    inputs = read_from_outside(nodes)
    outputs = [tensor for tensor in _written(nodes) if readers[tensor.name] or tensor.name in graph.output_names]
    shared = {tensor.name for tensor in inputs if _writing_subgraph(network, tensor) is not None}
    shared |= {tensor.name for tensor in outputs if None not in readers[tensor.name]} - graph.output_names
    in_l3 = frozenset(filter(network.is_in_l3, shared))
    return Graph(graph.name, inputs, tuple(outputs), tuple(nodes)), PartBoundary(in_l3, frozenset(shared - in_l3))


def _surroundings(network: IndexedNetwork, edit: Edit) -> list[Node]:
    """The nodes of each layer that `edit` touches, and of the earlier layers that its new nodes read or fuse into."""
    graph = network.graph
    touched = list(edit.removed)
    for name in edit.widths:
        touched += [graph.producers[name], *_followers(graph, name, edit.widths)]
    read_before = {tensor.name for node in edit.removed for tensor in node.inputs}
    for node in edit.added:
        source = node.inputs[0].name
        if (node.op != "Conv" or source not in read_before) and source in graph.producers:
            touched.append(graph.producers[source])
    nodes: dict[str, Node] = {}
    for node in touched:
        if node.name not in nodes:
            item = network.layer_of.get(node.name)
            members = (node,) if item is None or network.in_detection_layer(node) else item.layer.source_nodes
            nodes.update((member.name, member) for member in (*members, node))
    return sorted(nodes.values(), key=lambda node: network.positions[node.name])


def _followers(graph: Graph, name: str, widths: Collection[str]) -> list[Node]:
    """The first few nodes that a tensor's new width reaches: its readers, and those past a concatenation of it."""
    nodes = list(graph.consumers.get(name, ())[:_MAX_READERS])
    for node in nodes:
        result = node.outputs[0].name
        if len(nodes) < 2 * _MAX_READERS and result not in widths and not mixes_channels(node):
            nodes += graph.consumers.get(result, ())[:_MAX_READERS]
    return nodes


def _between_placeholders(network: IndexedNetwork, nodes: Sequence[Node]) -> tuple[Graph, PartBoundary]:
    """`nodes`, some of which are on the Arm cores, with one placeholder node for each subgraph that they touch.

    The placeholders make the compiler add the calls, conversions and copies that the network pays for those nodes,
    and drop them once the nodes are offloaded.
    """
    graph, readers = network.graph, network.subgraphs_reading(nodes)
    next_subgraphs = {network.subgraph_of(node) for node in nodes}
    for tensor in _written([node for node in nodes if network.subgraph_of(node) is None]):
        next_subgraphs.add(min((number for number in readers[tensor.name] if number is not None), default=None))
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []
    written_by: dict[int, list[Tensor]] = {}
    read_by: dict[int, list[Tensor]] = {}

    def pass_on(tensor: Tensor, subgraphs: set[int | None]) -> None:
        for number in sorted(number for number in subgraphs & next_subgraphs if number is not None):
            read_by.setdefault(number, []).append(tensor)
        if tensor.name in graph.output_names or None in subgraphs or subgraphs - next_subgraphs:
            outputs.append(tensor)

    for tensor in read_from_outside(nodes):
        if (writer := _writing_subgraph(network, tensor)) is None:
            inputs.append(tensor)
        else:
            written_by.setdefault(writer, []).append(tensor)
            pass_on(tensor, readers[tensor.name] - {writer})
    for tensor in _written(nodes):
        pass_on(tensor, readers[tensor.name])

    starts = [_placeholder(f"{number}, before", (), tensors) for number, tensors in written_by.items()]
    ends = [_placeholder(f"{number}, after", tensors, ()) for number, tensors in read_by.items()]
    first, last = [node.inputs[0] for node in starts], [node.outputs[0] for node in ends]
    boundary = PartBoundary(in_l3=frozenset(tensor.name for tensor in first + last))
    return Graph(graph.name, (*inputs, *first), (*outputs, *last), (*starts, *nodes, *ends)), boundary


def _placeholder(label: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Node:
    """A node that stands for the rest of a subgraph. Its unconnected input or output has one value per sample."""
    name = PLACEHOLDER_PREFIX + label
    link = Tensor(f"{name}/link", (*(inputs or outputs)[0].shape[:1], 1, 1, 1))
    return Node(name, PLACEHOLDER_OP, tuple(inputs) or (link,), tuple(outputs) or (link,))


def _writing_subgraph(network: IndexedNetwork, tensor: Tensor) -> int | None:
    writer = network.graph.producers.get(tensor.name)
    return network.subgraph_of(writer) if writer else None


def _written(nodes: Sequence[Node]) -> list[Tensor]:
    return [tensor for node in nodes for tensor in node.outputs]
