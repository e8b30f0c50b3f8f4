"""Space-to-depth, in any of its three forms, as a strided convolution: alone, or merged with the one after it."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import isqrt

from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.transforms.edits.builder import EditBuilder
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.rewrites import arrays
from mma_sim.transforms.rewrites.linear import AxisWindow, LinearMap, is_feature_map
from mma_sim.transforms.rewrites.merges import merged_with_next

Pick = tuple[int, int, int]  # the channel, row and column within a block that an output channel takes


def _as_convolutions(network: IndexedNetwork) -> Iterator[Edit]:
    for node in network.nodes(*_MATCHERS):
        if is_feature_map(node.outputs[0]) and (linear := _MATCHERS[node.op](network.graph, node)):
            _, channels, height, width = linear.source.shape
            what = f"{linear.axes[0].stride}x{linear.axes[1].stride} blocks of {channels} channels at {width}x{height}"
            builder = EditBuilder(network, node)
            linear.add_to(builder)
            yield builder.edit(what)
            yield from merged_with_next(network, node, linear.with_norms(network.graph), what)


def _picking(source: Tensor, result: Tensor, block: int, picks: Sequence[Pick]) -> LinearMap | None:
    if not is_feature_map(source) or block < 2:
        return None
    batch, channels, height, width = source.shape
    if result.shape != (batch, channels * block**2, height / block, width / block):
        return None
    order = [(channel * block + row) * block + column for channel, row, column in picks]
    return LinearMap(
        source, result, (AxisWindow(block, block),) * 2, 1, lambda values: arrays.one_hot(order, channels, block)
    )


def _from_operator(graph: Graph, node: Node) -> LinearMap | None:
    source, block = node.inputs[0], node.attributes["blocksize"]
    if node.attributes.get("mode", "DCR") != "DCR":
        return None
    picks = [(channel, y, x) for y, x, channel in product(range(block), range(block), range(source.shape[1]))]
    return _picking(source, node.outputs[0], block, picks)


def _from_shuffle(graph: Graph, last: Node) -> LinearMap | None:
    """Reshape to N, C, H/b, b, W/b, b; move the two b to the channels; reshape again. PyTorch's PixelUnshuffle."""
    moving = graph.producers.get(last.inputs[0].name)
    first = moving and moving.op == "Transpose" and graph.producers.get(moving.inputs[0].name)
    if not moving or not first or first.op != "Reshape":
        return None
    source, split, order = first.inputs[0], first.outputs[0].shape, moving.attributes["perm"]
    if len(split) != 6 or order[0] or order[4:] != (2, 4):
        return None
    block = split[3]
    if (*split[:2], split[2] * block, split[4] * block) != source.shape or split[5] != block:
        return None
    indexes = (dict(zip(order[1:4], index, strict=True)) for index in product(*(range(split[a]) for a in order[1:4])))
    return _picking(
        source,
        last.outputs[0],
        block,
        [(index_by_axis[1], index_by_axis[3], index_by_axis[5]) for index_by_axis in indexes],
    )


def _from_slices(graph: Graph, concat: Node) -> LinearMap | None:
    """YOLO's Focus: x[..., i::b, j::b] for each i and j, concatenated along the channels."""
    block = isqrt(len(concat.inputs))
    if concat.attributes["axis"] != 1 or block < 2 or block**2 != len(concat.inputs):
        return None
    traces = [_sliced_from(graph, tensor, block) for tensor in concat.inputs]
    source = traces[0][0]
    if any(origin != source or len(starts) != 2 for origin, starts in traces):
        return None
    if len({(starts[2], starts[3]) for _, starts in traces}) < len(traces):
        return None  # without every corner, the slices would also take a size that the blocks do not tile
    picks = [(channel, starts[2], starts[3]) for _, starts in traces for channel in range(source.shape[1])]
    return _picking(source, concat.outputs[0], block, picks)


def _sliced_from(graph: Graph, tensor: Tensor, block: int) -> tuple[Tensor, dict[int, int]]:
    """The tensor of which `tensor` is every `block`th row and column, and the starting index on each axis."""
    starts: dict[int, int] = {}
    while len(starts) < 2 and (node := graph.producers.get(tensor.name)) and node.op == "Slice":
        found, shape = node.attributes, node.inputs[0].shape
        for axis, start, step in zip(found["axes"], found["starts"], found["steps"], strict=True):
            if step == 1 and tensor.shape[axis] == shape[axis]:
                continue
            if axis < 2 or axis in starts or step != block or start >= block:
                return tensor, {}
            starts[axis] = start
        tensor = node.inputs[0]
    return tensor, starts


_MATCHERS = {"SpaceToDepth": _from_operator, "Reshape": _from_shuffle, "Concat": _from_slices}

AS_CONVOLUTION = ChangeType(
    "space-to-depth",
    "Space-to-depth as a convolution",
    "A strided convolution picks the same values, and can fuse with the convolution after it.",
    _as_convolutions,
    exact=True,
)
