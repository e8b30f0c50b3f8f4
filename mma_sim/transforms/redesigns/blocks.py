"""Removing whole blocks.

An edit here adds one Identity, from the block's input to its output, and `removed` is the block: a residual branch with
its sum (and the ReLU after that, if the input has been through one), or a convolution with its norm and activation.
"""

from collections.abc import Iterator

from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.layers import LayerKind, kind_of
from mma_sim.transforms.edits.builder import EditBuilder
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork

_MAX_BLOCK_NODES = 48  # a longer branch is a part of the network with a skip connection round it
_KEEPS_SIGN = ("MaxPool", "AveragePool", "Identity")


def is_residual(edit: Edit) -> bool:
    return any(node.op == "Add" and len(node.feature_inputs) == 2 for node in edit.removed)


def _residual_blocks(network: IndexedNetwork) -> Iterator[Edit]:
    graph = network.graph
    for node in network.nodes("Add"):
        result = node.outputs[0]
        if len(node.feature_inputs) != 2 or len(result.shape) != 4:
            continue
        for shortcut, branch in (node.inputs, node.inputs[::-1]):
            if shortcut.shape == result.shape and _is_convolutional_branch(graph, shortcut, branch):
                after = graph.sole_consumer(result)
                end = after.outputs[0] if after and after.op == "Relu" and _is_rectified(graph, shortcut) else result
                yield _bypassed(network, node, shortcut, end, "residual block")
                break


def _is_convolutional_branch(graph: Graph, start: Tensor, end: Tensor) -> bool:
    """Whether `end` comes from `start` alone, by a few convolutions that nothing else needs, with no self-attention."""
    nodes: dict[str, Node] = {}
    pending = [end]
    while pending:
        if (tensor := pending.pop()).name == start.name:
            continue
        writer = graph.producers.get(tensor.name)
        if writer is None or writer.op in ("Softmax", "Attention") or len(nodes) > _MAX_BLOCK_NODES:
            return False
        if writer.name not in nodes:
            nodes[writer.name] = writer
            pending += writer.feature_inputs
    inner = [tensor.name for node in nodes.values() for tensor in node.outputs if tensor.name != end.name]
    is_private = all(reader.name in nodes for name in inner for reader in graph.consumers.get(name, ()))
    is_private = is_private and graph.output_names.isdisjoint(inner) and graph.sole_consumer(end) is not None
    convs = [node for node in nodes.values() if node.op == "Conv"]
    # A branch that only pools is global context, and one that strides is the inner part of an hourglass.
    at_full_size = any(node.outputs[0].shape[2:] == start.shape[2:] for node in convs)
    return is_private and at_full_size and all(max(node.attributes["strides"]) == 1 for node in convs)


def _is_rectified(graph: Graph, tensor: Tensor) -> bool:
    while (writer := graph.producers.get(tensor.name)) and writer.op in _KEEPS_SIGN:
        tensor = writer.inputs[0]
    return writer is not None and writer.op == "Relu"


def _plain_blocks(network: IndexedNetwork, residual_nodes: set[str]) -> Iterator[Edit]:
    """A dense convolution with its ReLU that keeps its input's shape, as the second of a U-Net's pair does."""
    for item in network.estimate.layers:
        nodes = item.layer.source_nodes
        if item.kind is not LayerKind.CONV or nodes[0].op != "Conv" or nodes[-1].op != "Relu":
            continue
        source, result = nodes[0].inputs[0], nodes[-1].outputs[0]
        is_in_series = network.graph.sole_consumer(source) and _is_rectified(network.graph, source)
        writer = network.layer_of.get(network.graph.producers[source.name].name) if is_in_series else None
        follows_dense = writer is not None and kind_of(writer.layer.node) is LayerKind.CONV
        if follows_dense and source.shape == result.shape and nodes[0].name not in residual_nodes:
            yield _bypassed(network, nodes[0], source, result, "convolution")


def _bypassed(network: IndexedNetwork, subject: Node, source: Tensor, result: Tensor, role: str) -> Edit:
    builder = EditBuilder(network, subject)
    builder.add("Identity", [source], result)
    return builder.edit(f"{role} of {source.shape[1]} channels at {source.shape[-1]}x{source.shape[-2]}")


def _last_of_each_stage(blocks: list[Edit]) -> list[Edit]:
    return list({block.added[0].outputs[0].shape: block for block in blocks}.values())


def _usual_blocks(network: IndexedNetwork) -> list[Edit]:
    return _last_of_each_stage(list(_residual_blocks(network)))


def _other_blocks(network: IndexedNetwork) -> Iterator[Edit]:
    residual = list(_residual_blocks(network))
    usual = set(_last_of_each_stage(residual))
    yield from (block for block in residual if block not in usual)
    yield from _plain_blocks(network, {node.name for block in residual for node in block.removed})


REMOVE_BLOCKS = ChangeType(
    "blocks",
    "Remove blocks",
    "Remove the last residual block of each stage, and keep its shortcut. With a budget, the plan may choose others.",
    _usual_blocks,
    find_more=_other_blocks,
)
