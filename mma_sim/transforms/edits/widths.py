"""Which tensors must have the same number of channels (their width), and what else changes with that number."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from mma_sim.graphs.cutting import read_from_outside
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.layers import LayerKind, kind_of

_CHANNEL_WISE_KINDS = frozenset(
    {LayerKind.ELEMENTWISE, LayerKind.SCALE, LayerKind.LOOKUP, LayerKind.POOL, LayerKind.RESIZE, LayerKind.DEPTHWISE}
)
_KEEPING_OPS = frozenset(
    {"Identity", "Dropout", "Cast", "QuantizeLinear", "DequantizeLinear", "Flatten", "Reshape", "Squeeze", "Unsqueeze"}
    | {"Pad", "Slice", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "InstanceNormalization"}
)


def channels_of(tensor: Tensor) -> int:
    return tensor.shape[1] if len(tensor.shape) > 1 else 0


def free_widths(graph: Graph) -> list[list[Tensor]]:
    """The groups of tensors whose shared channel count can be changed, each in the order of computation.

    Dense layers accept any count. A group's count is fixed if it holds a network input or output, or a tensor that is
    split, reshaped or read by a grouped convolution. The count of a group that starts with a Concat follows its inputs.
    """
    sets = channel_groups(graph)
    fixed = {id(sets[tensor.name]) for tensor in graph.inputs + graph.outputs if tensor.name in sets}
    sources: dict[int, list[Node]] = {}
    for node in graph.nodes:
        if mixes_channels(node) or concatenates_channels(node):
            sources.setdefault(id(sets[node.outputs[0].name]), []).append(node)
        elif not keeps_channels(node):
            fixed.update(id(sets[tensor.name]) for tensor in node.feature_inputs + node.outputs)
    fixed.update(key for key, nodes in sources.items() if len(nodes) > 1 and any(map(concatenates_channels, nodes)))
    for node in reversed(graph.nodes):
        if concatenates_channels(node) and id(sets[node.outputs[0].name]) in fixed:
            fixed.update(id(sets[tensor.name]) for tensor in node.feature_inputs)
    return list({id(tensors): tensors for tensors in sets.values() if id(tensors) not in fixed}.values())


def with_widths(nodes: Iterable[Node], widths: Mapping[str, int]) -> list[Node]:
    """`nodes` with new channel counts for the named tensors, and with the later shapes and weights adjusted."""
    changed: dict[str, Tensor] = {}
    result = []
    for node in nodes:
        if node.outputs[0].name in widths or any(tensor.name in changed for tensor in node.inputs):
            old, node = node.outputs[0], _refitted(node, changed, widths)
            if node.outputs[0] != old:
                changed[old.name] = node.outputs[0]
        result.append(node)
    return result


def keeps_widths_free(old: Sequence[Node], new: Sequence[Node]) -> bool:
    """Whether the `new` nodes pass on a change of channel count just as the `old` ones did."""
    if not all(mixes_channels(node) or concatenates_channels(node) or keeps_channels(node) for node in new):
        return False
    old_sets, new_sets = (channel_groups(Graph("", read_from_outside(nodes), (), tuple(nodes))) for nodes in (old, new))
    pairs = {(id(old_sets[name]), id(new_sets[name])) for name in old_sets.keys() & new_sets.keys()}
    return len(pairs) == len({one for one, _ in pairs}) == len({other for _, other in pairs})


def channel_groups(graph: Graph) -> dict[str, list[Tensor]]:
    """For each tensor, the list of those that share its channels. The members of a group share one list object."""
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while (above := leaders.get(name, name)) != name:
            leaders[name] = leaders.get(above, above)
            name = leaders[name]
        return name

    for node in filter(keeps_channels, graph.nodes):
        first, *others = [tensor for tensor in node.feature_inputs + node.outputs if _follows(tensor, node)]
        for tensor in others:
            leaders[leader(tensor.name)] = leader(first.name)
    members: dict[str, list[Tensor]] = {}
    sets = {}
    for tensor in (*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs)):
        sets[tensor.name] = members.setdefault(leader(tensor.name), [])
        sets[tensor.name].append(tensor)
    return sets


def _follows(tensor: Tensor, node: Node) -> bool:
    return channels_of(tensor) == channels_of(node.outputs[0])


def mixes_channels(node: Node) -> bool:
    """Whether `node` is a dense layer, whose input and output channel counts are independent."""
    if node.op in ("Conv", "ConvTranspose"):
        return node.attributes["group"] == 1 and node.inputs[1].constant
    is_product = node.op == "Gemm" or (node.op == "MatMul" and len(node.inputs[0].shape) == 2)
    return is_product and not node.attributes.get("transA") and node.inputs[1].constant


def concatenates_channels(node: Node) -> bool:
    return node.op == "Concat" and node.attributes["axis"] == 1


def multiplies_rows(node: Node) -> bool:
    """A product along the last axis, as a large pool is rewritten into."""
    return (
        node.op == "MatMul" and len(node.inputs[0].shape) > 2 == len(node.inputs[1].shape) and node.inputs[1].constant
    )


def keeps_channels(node: Node) -> bool:
    """Whether `node` works on each channel alone, so that its output has the channels of its input."""
    if multiplies_rows(node):
        return not node.inputs[0].constant
    if len(node.outputs) > 1 or not (node.op in _KEEPING_OPS or kind_of(node) in _CHANNEL_WISE_KINDS):
        return False
    result, tensors = node.outputs[0], node.feature_inputs
    is_spread = [channels_of(tensor) == 1 and len(tensor.shape) == len(result.shape) for tensor in tensors]
    agreeing = all(_follows(tensor, node) or spread for tensor, spread in zip(tensors, is_spread, strict=True))
    return agreeing and any(_follows(tensor, node) for tensor in tensors)


def _refitted(node: Node, changed: Mapping[str, Tensor], widths: Mapping[str, int]) -> Node:
    inputs = [changed.get(tensor.name, tensor) for tensor in node.inputs]
    tensors = [channels_of(tensor) for tensor in inputs if not tensor.constant]
    old_width, attributes = channels_of(node.outputs[0]), node.attributes
    if concatenates_channels(node):
        width = sum(map(channels_of, inputs))
    else:
        width = widths.get(node.outputs[0].name, max(tensors) if keeps_channels(node) else old_width)
    if multiplies_rows(node) or node.op == "Reshape":
        attributes = {key: value for key, value in attributes.items() if key != "shape"}
    elif node.op in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        groups = max(tensors[0] * attributes.get("group", 1) // channels_of(node.inputs[0]), 1)
        groups = 1 if attributes.get("group", 1) == 1 else groups
        outputs_first = node.op == "Conv" or attributes.get("transB")
        dims = (width, tensors[0] // groups) if outputs_first else (tensors[0], width // groups)
        inputs[1] = replace(inputs[1], shape=dims + inputs[1].shape[2:], parameters=None)
        inputs[2:] = [_resized(bias, old_width, width) for bias in inputs[2:]]
        attributes = {**attributes, "group": groups} if "group" in attributes else attributes
    else:
        inputs = [_resized(tensor, old_width, width) if tensor.constant else tensor for tensor in inputs]
    shape = node.outputs[0].shape
    result = replace(node.outputs[0], shape=(shape[0], width, *shape[2:])) if width else node.outputs[0]
    return replace(node, inputs=tuple(inputs), outputs=(result, *node.outputs[1:]), attributes=attributes)


def _resized(constant: Tensor, old_width: int, width: int) -> Tensor:
    """A constant with one value a channel, for `width` channels."""
    if old_width not in constant.shape:
        return constant
    axis = constant.shape.index(old_width)
    return replace(constant, shape=(*constant.shape[:axis], width, *constant.shape[axis + 1 :]), parameters=None)
