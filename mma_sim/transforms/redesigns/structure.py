"""Parts of a network that cost more on the C7x than their few MACs suggest. Each change needs retraining."""

from collections.abc import Iterator
from dataclasses import replace

from mma_sim.compiler.fusion import is_view
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.layers import LayerKind, NchwShape, is_affine, kind_of
from mma_sim.transforms.edits.builder import EditBuilder, describe
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.redesigns.convolutions import POINTWISE, add_conv, window_of

_ACTIVATIONS = {"PRelu", "LeakyRelu", "Elu", "Selu", "Celu", "Gelu", "Swish", "HardSwish", "Mish", "Softplus"}
_GATES = frozenset({"Sigmoid", "HardSigmoid"})
_MAX_BRANCH_NODES = 16  # between a global pool and the node that merges its result into the main path
_MAX_IMAGE_CHANNELS = 4


def _to_relu(network: IndexedNetwork) -> Iterator[Edit]:
    for item in network.estimate.layers:
        for node in item.layer.nodes:
            source = node.inputs[0] if node.op in _ACTIVATIONS else _self_gated(network.graph, node)
            if source:
                builder = EditBuilder(network, node)
                builder.add("Relu", [source], node.outputs[0])
                yield builder.edit(describe(node if node.op in _ACTIVATIONS else replace(node, op="Gated activation")))


def _self_gated(graph: Graph, product: Node) -> Tensor | None:
    """x, if `product` is x times a function of x alone, as in a decomposed hard swish or tanh GELU."""
    if product.op != "Mul" or len(product.feature_inputs) != 2:
        return None
    for gate, other in (product.inputs, product.inputs[::-1]):
        scaling = graph.producers.get(other.name)
        sources = [other, *(scaling.feature_inputs if scaling and scaling.op == "Mul" and is_affine(scaling) else ())]
        for source in sources:
            if _is_function_of(graph, gate, source, _MAX_BRANCH_NODES // 2) and gate != source:
                return source
    return None


def _is_function_of(graph: Graph, tensor: Tensor, source: Tensor, depth: int) -> bool:
    if tensor.name == source.name:
        return True
    writer = graph.producers.get(tensor.name)
    if not depth or not writer or kind_of(writer) not in (LayerKind.SCALE, LayerKind.LOOKUP, LayerKind.ELEMENTWISE):
        return False
    return all(_is_function_of(graph, operand, source, depth - 1) for operand in set(writer.feature_inputs))


def _without_attention(network: IndexedNetwork) -> Iterator[Edit]:
    """Gates that multiply a feature map, and context from a global pool that is added to it.

    An Identity passes the main path on. A transformer's self-attention is what the network computes, so it stays.
    """
    graph = network.graph
    for node in network.nodes("Mul", "Add"):
        if len(node.feature_inputs) != 2 or len(node.outputs[0].shape) != 4 or _self_gated(graph, node):
            continue
        for branch, main in (node.inputs, node.inputs[::-1]):
            if main.shape == node.outputs[0].shape and (role := _branch_role(graph, node, branch, main)):
                builder = EditBuilder(network, node)
                builder.add("Identity", [main], node.outputs[0])
                yield builder.edit(describe(replace(node, op=role, inputs=(main,))))
                break


def _branch_role(graph: Graph, merge: Node, branch: Tensor, main: Tensor) -> str | None:
    if _is_global(graph, branch) and not _is_global(graph, main):
        return "Channel attention" if merge.op == "Mul" else "Global context"
    writer = graph.producers.get(branch.name)
    while writer and is_view(writer):
        writer = graph.producers.get(writer.inputs[0].name)
    return "Attention gate" if merge.op == "Mul" and writer and writer.op in _GATES else None


def _is_global(graph: Graph, tensor: Tensor) -> bool:
    """Whether `tensor` has one value per channel, or is upsampled from the few values of a large pool."""
    if len(tensor.shape) != 4:
        return False
    for _ in range(_MAX_BRANCH_NODES):
        writer = graph.producers.get(tensor.name)
        if not writer or len(tensor.shape) != 4:
            return False
        if tensor.shape[2:] == (1, 1):
            return True
        if len(writer.feature_inputs) != 1:
            return False
        tensor = writer.feature_inputs[0]
        if writer.op in ("AveragePool", "MaxPool") and len(tensor.shape) == 4:
            return max(writer.outputs[0].shape[2:]) <= 8 and min(writer.attributes["strides"]) > 2
    return False


def _without_pooled_branches(network: IndexedNetwork) -> Iterator[Edit]:
    """The image-level branch of an ASPP, and the branches of a pyramid pooling module.

    A Concat of the other branches takes the old one's place, and its readers lose the input channels that go.
    """
    graph = network.graph
    free = {group[0].name for group in network.free_widths}
    for node in network.nodes("Concat"):
        result = node.outputs[0]
        kept = [tensor for tensor in node.inputs if not _is_global(graph, tensor)]
        if result.name in free and 0 < len(kept) < len(node.inputs):
            builder = EditBuilder(network, node)
            builder.add("Concat", kept, result, axis=1)
            what = describe(replace(node, op="Pooled branches", inputs=(result,)))
            yield builder.edit(what, widths={result.name: sum(tensor.shape[1] for tensor in kept)})


def _attention_and_pooling(network: IndexedNetwork) -> Iterator[Edit]:
    yield from _without_attention(network)
    yield from _without_pooled_branches(network)


def _image_read_once(network: IndexedNetwork) -> Iterator[Edit]:
    """Feed the layers that read the image again from the first layer's output, which has fewer pixels."""
    for image in network.graph.inputs:
        if len(image.shape) != 4 or image.shape[1] > _MAX_IMAGE_CHANNELS:
            continue
        readers = [item.layer for item in network.estimate.layers if image in item.layer.inputs]
        shrinking = [layer for layer in readers if layer.kind in (LayerKind.CONV, LayerKind.POOL, LayerKind.RESIZE)]
        if len(shrinking) < 2:
            continue
        stem = max(
            shrinking, key=lambda layer: (NchwShape.of(layer.outputs[0].shape).width, layer.kind is LayerKind.CONV)
        )
        for layer in shrinking:
            if layer is not stem and len(stem.outputs[0].shape) == 4:
                yield from _fed_from(network, layer.node, stem.outputs[0])


def _fed_from(network: IndexedNetwork, node: Node, source: Tensor) -> Iterator[Edit]:
    result, builder = node.outputs[0], EditBuilder(network, node)
    while source.shape[3] >= 2 * result.shape[3] and source.shape[2] > 1:
        source = builder.pool("AveragePool", source, None, kernel_shape=(2, 2), strides=(2, 2), pads=(0, 0, 0, 0))
    add_conv(builder, source, result, 1, **(window_of(node) | {"strides": (1, 1)} if node.op == "Conv" else POINTWISE))
    if source.shape[2:] == result.shape[2:]:
        yield builder.edit(describe(node))


TO_RELU = ChangeType(
    "relu",
    "Activations to ReLU",
    "Only ReLU and ReLU6 fuse into the layer before them. Any other activation runs as a layer of its own.",
    _to_relu,
)
DROP_ATTENTION = ChangeType(
    "attention",
    "Drop gates and global pools",
    "Remove squeeze-and-excitation and similar branches. They read whole tensors to do very few MACs.",
    _attention_and_pooling,
)
READ_IMAGE_ONCE = ChangeType(
    "image-reads",
    "Read the input image once",
    "Several layers read the full-size image. Feed the later ones from the first layer, through a 1x1 if need be.",
    _image_read_once,
)
