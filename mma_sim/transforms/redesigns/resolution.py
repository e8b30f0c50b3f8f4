"""Fewer pixels: a smaller input, or a larger output stride.

These edits resize tensors and leave every node in place, under its name. A plan makes them first, and finds its other
steps in the resized graph.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from math import prod
from typing import Any

from mma_sim.graphs.graph import Graph, Node, Shape, Tensor
from mma_sim.graphs.layers import LayerKind, kind_of, resize_factor
from mma_sim.parsing import MAX_DIMENSION
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.edits.sizes import FixedSizeError, with_sizes

_USUAL_SHARE, _OTHER_SHARES = 3 / 4, (7 / 8, 5 / 8, 1 / 2)  # of the input's height and width
_MAX_ASPECT_ERROR = 0.04
_USUAL_STRIDE = 32
_SMALLEST_STAGE_SIZE = 6  # an SSD's last levels are smaller, and take any size
_MAX_IMAGE_CHANNELS = 4
_MAX_STAGES_TRIED = 3
_MAX_UNDILATED_LEAD = 2  # convolutions, between the one that lost its stride and the first dilated one

Windows = dict[str, dict[str, tuple[int, ...]]]


def images(graph: Graph) -> list[Tensor]:
    return [tensor for tensor in graph.inputs if len(tensor.shape) == 4 and tensor.shape[1] <= _MAX_IMAGE_CHANNELS]


def _sizes_by_share(graph: Graph) -> dict[float, Shape]:
    """Heights and widths that differ from the image's by whole strides of the network, and keep its aspect ratio."""
    if not images(graph):
        return {}
    spatial_shape = images(graph)[0].shape[2:]
    short, long = sorted(spatial_shape)
    strided = (node.outputs[0].shape for node in graph.nodes if max(node.attributes.get("strides", (1,))) == 2)
    dims = (min(shape[2:]) for shape in strided if len(shape) == 4)
    smallest = min((dim for dim in dims if dim >= _SMALLEST_STAGE_SIZE), default=short)
    stride = max(1 << (round(short / smallest) - 1).bit_length(), 2)
    if short % _USUAL_STRIDE == 0 == long % _USUAL_STRIDE and short >= 8 * _USUAL_STRIDE:
        stride = max(stride, _USUAL_STRIDE)  # so that it also suits a larger output stride
    sizes = {}
    for dim in range(short - stride, max(short // 2, stride) - 1, -stride):
        other = long - round((long - dim * long / short) / stride) * stride
        if abs(other / dim * short / long - 1) <= _MAX_ASPECT_ERROR:
            sizes[dim / short] = (dim, other) if spatial_shape[0] <= spatial_shape[1] else (other, dim)
    shares = (_USUAL_SHARE, *_OTHER_SHARES) if sizes else ()
    return {share: sizes[min(sizes, key=lambda found: abs(found - share))] for share in shares}


def _usual_input(network: IndexedNetwork) -> Iterator[Edit]:
    if (spatial_shape := _sizes_by_share(network.graph).get(_USUAL_SHARE)) and (
        edit := _at_size(network.graph, spatial_shape)
    ):
        yield edit


def _other_inputs(network: IndexedNetwork) -> Iterator[Edit]:
    sizes = _sizes_by_share(network.graph)
    spatial_shapes = dict.fromkeys(
        spatial_shape for spatial_shape in sizes.values() if spatial_shape != sizes[_USUAL_SHARE]
    )
    return filter(None, (_at_size(network.graph, spatial_shape) for spatial_shape in spatial_shapes))


def _at_size(graph: Graph, spatial_shape: Shape) -> Edit | None:
    """`inputs` holds each image at its new shape, and `settings` the new `height` and `width`."""
    first = images(graph)[0]
    alike = (image for image in images(graph) if image.shape[2:] == first.shape[2:])
    inputs = {image.name: replace(image, shape=image.shape[:2] + spatial_shape) for image in alike}
    if first.name not in graph.consumers or _resized(graph, inputs, {}) is None:
        return None
    return Edit(
        f"{first.shape[3]}x{first.shape[2]} to {spatial_shape[1]}x{spatial_shape[0]}",
        graph.consumers[first.name][0].name,
        inputs=inputs,
        settings={"height": spatial_shape[0], "width": spatial_shape[1]},
    )


def _stored_input(network: IndexedNetwork, what: str, settings: Mapping[str, Any]) -> Edit | None:
    spatial_shape = (settings.get("height", 0), settings.get("width", 0))
    is_valid = all(type(dim) is int and 0 < dim <= MAX_DIMENSION for dim in spatial_shape)
    return _at_size(network.graph, spatial_shape) if is_valid and images(network.graph) else None


def _resized(graph: Graph, inputs: Mapping[str, Tensor], windows: Windows) -> Graph | None:
    try:
        return with_sizes(graph, inputs, windows)
    except FixedSizeError:
        return None


def _strided_stages(network: IndexedNetwork) -> Iterator[Edit]:
    """Give the last dilated stage its stride back, then the one before it too.

    `windows` holds the new `strides`, `dilations` and `pads` of each convolution that changes. The outputs keep their
    shapes, so a Resize that leaves the smaller tensors enlarges them more: `settings["resizes"]` holds the old and the
    new factor of each such node, as [old, new].
    """
    original = graph = network.graph
    windows: Windows = {}
    strides: list[int] = []  # at the end of the encoder, at first and after each step
    while images(graph) and len(strides) <= _MAX_STAGES_TRIED and (step := _with_last_stage_strided(graph)):
        graph, conv, more = step
        windows = windows | more
        strides = strides or [round(images(graph)[0].shape[3] / conv.inputs[0].shape[3])]
        strides.append(2 * strides[-1])
        resizes = {
            new.name: [resize_factor(old), resize_factor(new)]
            for old, new in zip(original.nodes, graph.nodes, strict=True)
            if new.op == "Resize" and new.inputs[0] != old.inputs[0] and new.outputs[0] == old.outputs[0]
        }
        settings = {"old_output_stride": strides[0], "output_stride": strides[-1], "resizes": resizes}
        yield Edit(f"output stride {strides[0]} to {strides[-1]}", conv.name, windows=windows, settings=settings)


def _with_last_stage_strided(graph: Graph) -> tuple[Graph, Node, Windows] | None:
    """A dilated stage is two or more spatial convolutions in a row with the same even dilation."""
    convs = [node for node in graph.nodes if _is_2d_conv(node) and min(node.attributes["kernel_shape"]) > 1]
    runs = [list(run) for _, run in groupby(enumerate(convs), lambda item: item[1].attributes["dilations"])]
    starts = [run[0][0] for run in runs if len(run) > 1 and _is_evenly_dilated(run[0][1])]
    for start in reversed(starts[-_MAX_STAGES_TRIED:]):
        first, earlier = convs[start], convs[max(start - _MAX_UNDILATED_LEAD, 0) : start][::-1]
        # A stage begins where the channels widen, which in some networks is just before the dilation does.
        widening = [node for node in earlier[:1] if node.inputs[0].shape[1] < node.outputs[0].shape[1]]
        for conv in [*widening, first, *earlier]:
            is_unstrided = conv.inputs[0].shape[2:] == first.outputs[0].shape[2:]
            if is_unstrided and (windows := _windows_from(graph, conv)):
                strided = _resized(graph, {}, windows)
                if strided and strided.outputs == graph.outputs:
                    return strided, conv, windows
    return None


def _windows_from(graph: Graph, conv: Node) -> Windows | None:
    """A stride for `conv` and for its block's projection shortcut, and half the dilation for all that follows."""
    windows, pixels = {conv.name: _halved(conv) | {"strides": (2, 2)}}, prod(conv.outputs[0].shape[2:])
    smaller = {conv.outputs[0].name}
    for node in graph.nodes:
        follows = [tensor.name in smaller for tensor in node.feature_inputs]
        if not any(follows) or prod(node.outputs[0].shape[2:]) > pixels:
            continue
        smaller.update(tensor.name for tensor in node.outputs)
        if _is_2d_conv(node) and _is_evenly_dilated(node):
            windows[node.name] = _halved(node)
        elif node.op == "Add" and not all(follows):
            if not (projection := _projection(graph, node.feature_inputs[follows.index(False)])):
                return None
            windows[projection.name] = _halved(projection) | {"strides": (2, 2)}
    return windows


def _projection(graph: Graph, tensor: Tensor) -> Node | None:
    while (writer := graph.producers.get(tensor.name)) and graph.sole_consumer(tensor):
        if _is_2d_conv(writer):
            return writer if (*writer.attributes["kernel_shape"], *writer.attributes["strides"]) == (1,) * 4 else None
        if kind_of(writer) is not LayerKind.SCALE:
            break
        tensor = writer.feature_inputs[0]
    return None


def _halved(conv: Node) -> dict[str, tuple[int, ...]]:
    def halves(values: Sequence[int]) -> tuple[int, ...]:
        return tuple(value // 2 if _is_evenly_dilated(conv) else value for value in values)

    window = {key: halves(conv.attributes[key]) for key in ("dilations", "pads")}
    return window | {"strides": conv.attributes["strides"]}


def _is_2d_conv(node: Node) -> bool:
    return node.op == "Conv" and len(node.inputs[0].shape) == 4


def _is_evenly_dilated(conv: Node) -> bool:
    return not any(dilation % 2 for dilation in conv.attributes["dilations"])


SMALLER_INPUT = ChangeType(
    "input-size",
    "Shrink the input",
    "Use about three quarters of the height and width. Small objects get harder to find.",
    _usual_input,
    find_more=_other_inputs,
    remake=_stored_input,
    interface="the model takes a smaller image, and outputs that follow the image's size shrink with it",
)
OUTPUT_STRIDE = ChangeType(
    "output-stride",
    "Raise the output stride",
    "Downsample in a dilated stage, and halve the dilations after it. The weights are kept; edges get coarser.",
    lambda network: list(_strided_stages(network))[:1],
    find_more=lambda network: list(_strided_stages(network))[1:],
)
