"""Shape inference for a Graph whose input size, or a convolution's stride, has changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from math import prod
from typing import Any

from mma_sim.graphs.cutting import leading_to
from mma_sim.graphs.graph import Graph, Node, Shape, Tensor
from mma_sim.graphs.layers import MATRIX_KINDS, LayerKind, kind_of

_SHAPE_KEEPING_KINDS = frozenset({LayerKind.SCALE, LayerKind.LOOKUP, LayerKind.SOFTMAX, LayerKind.NORM})
_SHAPE_KEEPING_OPS = frozenset({"Identity", "Dropout", "Cast", "QuantizeLinear", "DequantizeLinear"})
_BROADCASTING_OPS = frozenset({"Add", "Sub", "Mul", "Div", "Pow"})
_SIZE_SETTING_OPS = frozenset({"Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize"})
_IMPLIED_SETTINGS = ("shape", "sizes", "scales")  # the output's shape says the same
_FEW_WEIGHTS = 64  # more than a box decoder's own convolution has
_MAX_POOLED_SIZE = 8


class FixedSizeError(Exception):
    """A node cannot follow the new size. Its name is the message."""


def with_sizes(graph: Graph, inputs: Mapping[str, Tensor], windows: Mapping[str, Mapping[str, Any]]) -> Graph:
    """`graph` with other `inputs` and with new attributes for the nodes in `windows`. Every name stays."""
    resizing = _Resizing(graph, inputs)
    nodes = tuple(resizing.follow(node, windows.get(node.name, {})) for node in graph.nodes)
    sources, results = (tuple(map(resizing.now, tensors)) for tensors in (graph.inputs, graph.outputs))
    return replace(graph, inputs=sources, outputs=results, nodes=nodes)


def pools_to_fixed_size(node: Node) -> bool:
    """Whether `node` is what an adaptive pool is exported as: large windows that give a few values."""
    if node.op not in ("AveragePool", "MaxPool") or len(spatial_shape := node.outputs[0].shape[2:]) != 2:
        return False
    is_coarse = max(spatial_shape) <= _MAX_POOLED_SIZE and min(node.attributes["strides"]) > 2
    return (spatial_shape == (1, 1) or is_coarse) and not any(node.attributes["pads"])


class _Resizing:
    def __init__(self, graph: Graph, inputs: Mapping[str, Tensor]) -> None:
        self._changed = dict(inputs)
        # What each old height and width has become, as last seen. A Resize goes to the size of an earlier tensor.
        images = (tensor for tensor in graph.inputs if len(tensor.shape) == 4)
        self._spatial_shapes: dict[Shape, Shape] = {old.shape[2:]: self.now(old).shape[2:] for old in images}
        weighted = (node.outputs[0] for node in graph.nodes if _has_weights(node))
        self._before_weights = {node.name for node in leading_to(graph.nodes, weighted)}

    def now(self, tensor: Tensor) -> Tensor:
        return self._changed.get(tensor.name, tensor)

    def follow(self, old: Node, window: Mapping[str, Any]) -> Node:
        node = old
        if window or old.op in ("Resize", "Expand") or any(tensor.name in self._changed for tensor in old.inputs):
            attributes = {key: value for key, value in old.attributes.items() if key not in _IMPLIED_SETTINGS}
            node = replace(old, inputs=tuple(map(self.now, old.inputs)), attributes=attributes | dict(window))
            node = self._with_outputs(old, node)
        for before, after in zip(old.outputs, node.outputs, strict=True):
            if min(after.shape, default=1) < 1 <= min(before.shape, default=1):
                raise FixedSizeError(old.name)
            if after.shape != before.shape:
                self._changed[before.name] = after
            if len(before.shape) == 4 and old.op in _SIZE_SETTING_OPS:
                self._spatial_shapes[before.shape[2:]] = after.shape[2:]
        return node

    def _with_outputs(self, old: Node, node: Node) -> Node:
        if pools_to_fixed_size(old):
            return _with_windows_fitted(node)
        if old.op in ("Resize", "Expand"):
            shapes = [self._enlarged(old, node)]
        elif old.op in ("Reshape", "Flatten", "Squeeze", "Unsqueeze"):
            shapes = [_reshaped(old, node, self._spatial_shapes)]
        elif old.op == "Split":
            shapes = [_other_axes_follow(old, node, {old.attributes["axis"]}, result) for result in old.outputs]
        elif old.op in _BROADCASTING_OPS or kind_of(old) is LayerKind.ELEMENTWISE:
            node = self._with_grids_fitted(old, node)
            shapes = [_broadcast(old, [tensor.shape for tensor in node.inputs])]
        elif old.op in _SHAPE_KEEPING_OPS or kind_of(old) in _SHAPE_KEEPING_KINDS:
            shapes = [node.inputs[0].shape]
        elif rule := _RULES.get("Reduce" if kind_of(old) in (LayerKind.REDUCE, LayerKind.ARGMAX) else old.op):
            shapes = [rule(old, node)]
        else:
            shapes = []
        if len(shapes) != len(old.outputs):
            raise FixedSizeError(old.name)
        if old.op == "Slice":
            node = _with_bounds_fitted(old, node)
        outputs = tuple(replace(tensor, shape=shape) for tensor, shape in zip(old.outputs, shapes, strict=True))
        return replace(node, outputs=outputs)

    def _enlarged(self, old: Node, node: Node) -> Shape:
        before, source, result = old.inputs[0].shape, node.inputs[0].shape, old.outputs[0].shape
        if len(result) == 4 and result[2:] in self._spatial_shapes:
            return result[:2] + self._spatial_shapes[result[2:]]
        if before == source:
            return result
        if len(before) != len(result):
            raise FixedSizeError(old.name)
        return tuple(dim * new // was for dim, new, was in zip(result, source, before, strict=True))

    def _with_grids_fitted(self, old: Node, node: Node) -> Node:
        """Resize a detector's grid: a constant with a value for each position, used after the last weights."""
        if old.name in self._before_weights or len(old.feature_inputs) != 1:
            return node
        before, source = old.feature_inputs[0].shape, node.feature_inputs[0].shape

        def fitted(grid: Tensor) -> Tensor:
            shape = list(grid.shape)
            for axis in range(-min(len(shape), len(source)), 0):
                shape[axis] = source[axis] if shape[axis] == before[axis] else shape[axis]
            return replace(grid, shape=tuple(shape))

        return replace(node, inputs=tuple(fitted(tensor) if tensor.constant else tensor for tensor in node.inputs))


def _has_weights(node: Node) -> bool:
    return kind_of(node) in MATRIX_KINDS and any(each.constant and each.elements > _FEW_WEIGHTS for each in node.inputs)


def _with_windows_fitted(node: Node) -> Node:
    axes = list(zip(node.inputs[0].shape[2:], node.outputs[0].shape[2:], strict=True))
    if any(dim < count for dim, count in axes):
        raise FixedSizeError(node.name)
    strides = tuple(dim // count for dim, count in axes)
    kernel = tuple(dim - (count - 1) * (dim // count) for dim, count in axes)
    return replace(node, attributes={**node.attributes, "kernel_shape": kernel, "strides": strides})


def _broadcast(old: Node, shapes: Sequence[Shape]) -> Shape:
    axes = [set(dims) - {1} for dims in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(dims) > 1 for dims in axes):
        raise FixedSizeError(old.name)
    return tuple(max(dims, default=1) for dims in reversed(axes))


def _window(old: Node, node: Node) -> Shape:
    def spans(each: Node) -> list[tuple[int, int]]:
        """For each axis, how far the window can move, and its stride."""
        kernel, dilations, pads = (each.attributes[name] for name in ("kernel_shape", "dilations", "pads"))
        axes = zip(each.inputs[0].shape[2:], each.attributes["strides"], strict=True)
        return [
            (dim + pads[axis] + pads[axis + len(kernel)] - (kernel[axis] - 1) * dilations[axis] - 1, stride)
            for axis, (dim, stride) in enumerate(axes)
        ]

    result = old.outputs[0].shape
    rounds_up = old.attributes.get("ceil_mode") or result[2:] != tuple(span // step + 1 for span, step in spans(old))
    return result[:2] + tuple((-(-span // step) if rounds_up else span // step) + 1 for span, step in spans(node))


def _transposed_window(old: Node, node: Node) -> Shape:
    dims = (tensor.shape[2:] for tensor in (old.outputs[0], node.inputs[0], old.inputs[0]))
    axes = zip(*dims, old.attributes["strides"], strict=True)
    return old.outputs[0].shape[:2] + tuple(dim + (new - was) * stride for dim, new, was, stride in axes)


def _other_axes_follow(old: Node, node: Node, fixed_axes: set[int], result: Tensor) -> Shape:
    before, source = old.inputs[0].shape, node.inputs[0].shape
    if any(before[axis] != source[axis] for axis in fixed_axes):
        raise FixedSizeError(old.name)
    return tuple(result.shape[axis] if axis in fixed_axes else dim for axis, dim in enumerate(source))


def _concatenated(old: Node, node: Node) -> Shape:
    axis, shapes = old.attributes["axis"], [tensor.shape for tensor in node.inputs]
    if len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) > 1:
        raise FixedSizeError(old.name)
    return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])


def _with_bounds_fitted(old: Node, node: Node) -> Node:
    """A slice of an axis that changes keeps its distance from both ends."""
    axes = zip(old.attributes["axes"], old.attributes["ends"], strict=True)
    ends = tuple(end + node.inputs[0].shape[axis] - old.inputs[0].shape[axis] for axis, end in axes)
    return replace(node, attributes={**node.attributes, "ends": ends})


def _sliced(old: Node, node: Node) -> Shape:
    bounds, shape = _with_bounds_fitted(old, node).attributes, list(node.inputs[0].shape)
    for axis, start, end, step in zip(*(bounds[name] for name in ("axes", "starts", "ends", "steps")), strict=True):
        was, kept = old.inputs[0].shape[axis], old.outputs[0].shape[axis]
        if shape[axis] != was and (step < 0 or 2 * kept * step <= was):
            raise FixedSizeError(old.name)
        shape[axis] = kept if shape[axis] == was else len(range(start, end, step))
    return tuple(shape)


def _reduced(old: Node, node: Node) -> Shape:
    source, settings = node.inputs[0].shape, old.attributes
    axes = (settings["axis"],) if "axis" in settings else settings.get("axes", range(2, len(source)))
    if len(old.outputs[0].shape) == len(source):
        return tuple(1 if axis in axes else dim for axis, dim in enumerate(source))
    return tuple(dim for axis, dim in enumerate(source) if axis not in axes)


def _reshaped(old: Node, node: Node, spatial_shapes: Mapping[Shape, Shape]) -> Shape:
    """A reshape's new output shape.

    Input and output axes are matched in runs of equal product. A run that changes must become one axis, or a height and
    width whose new values are known.
    """
    sources = [(was, new) for was, new in zip(old.inputs[0].shape, node.inputs[0].shape, strict=True) if was > 1]
    shape = list(old.outputs[0].shape)
    if 0 in shape:
        raise FixedSizeError(old.name)
    results = [axis for axis, dim in enumerate(shape) if dim > 1]
    while sources:
        run, axes = [sources.pop()], [results.pop()]
        while (taken := prod(was for was, _ in run)) != (given := prod(shape[axis] for axis in axes)):
            if taken < given:
                run.append(sources.pop())
            else:
                axes.append(results.pop())
        if any(was != new for was, new in run):
            size, axes = prod(new for _, new in run), axes[::-1]
            dims = (size,) if len(axes) == 1 else spatial_shapes.get(tuple(shape[axis] for axis in axes), ())
            if prod(dims) != size or not dims:
                raise FixedSizeError(old.name)
            for axis, dim in zip(axes, dims, strict=True):
                shape[axis] = dim
    return tuple(shape)


def _product(old: Node, node: Node) -> Shape:
    left, right = node.inputs[0].shape, node.inputs[1].shape
    if min(len(left), len(right)) < 2 or left[-1] != right[-2]:
        raise FixedSizeError(old.name)
    return (*_broadcast(old, [left[:-2], right[:-2]]), left[-2], right[-1])


def _scaled(old: Node, node: Node) -> Shape:
    axes = list(zip(old.outputs[0].shape, node.inputs[0].shape, old.inputs[0].shape, strict=True))
    if any(dim * new % was for dim, new, was in axes):
        raise FixedSizeError(old.name)
    return tuple(dim * new // was for dim, new, was in axes)


def _padded(old: Node, node: Node) -> Shape:
    axes = zip(old.outputs[0].shape, node.inputs[0].shape, old.inputs[0].shape, strict=True)
    return tuple(dim + new - was for dim, new, was in axes)


# Each takes the node as it was and the node with its new inputs, and gives the new output's shape.
_RULES: Mapping[str, Callable[[Node, Node], Shape]] = {
    **dict.fromkeys(("Conv", "MaxPool", "AveragePool"), _window),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _scaled),
    "ConvTranspose": _transposed_window,
    "Concat": _concatenated,
    "Slice": _sliced,
    "Pad": _padded,
    "Reduce": _reduced,
    "MatMul": _product,
    "Transpose": lambda old, node: tuple(node.inputs[0].shape[axis] for axis in old.attributes["perm"]),
}
