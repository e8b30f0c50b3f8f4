"""A linear map that one 2-D convolution can compute, and the algebra that makes one from others.

Only shapes are worked out here. The weights are recipes, which nothing runs unless a file is written.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd
from typing import NamedTuple

from mma_sim.graphs.graph import Graph, Node, Shape, Tensor
from mma_sim.graphs.layers import is_affine
from mma_sim.transforms.edits.builder import EditBuilder
from mma_sim.transforms.edits.edit import Array, ConstantValues, WeightRecipe
from mma_sim.transforms.rewrites import arrays

FLOATS = ("float32", "float16")


class AxisWindow(NamedTuple):
    """A window along the height or the width."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def taps(self) -> range:
        """Where each tap reads, from the pixel that its output stands for."""
        return range(-self.before, self.span - self.before, self.dilation)

    @property
    def is_padded(self) -> bool:
        return bool(self.before or self.after)

    @property
    def shrink(self) -> int:
        """Windows with the same stride and shrink give outputs of the same size, whatever the input's."""
        return self.span - self.before - self.after

    def outputs(self, length: int) -> int:
        return (length - self.shrink) // self.stride + 1

    def over(self, taps: Sequence[int]) -> "AxisWindow":
        """The smallest window that has all of `taps` and gives the same size."""
        first, last = min(taps), max(taps)
        dilation = gcd(*(tap - first for tap in taps)) or 1
        return AxisWindow((last - first) // dilation + 1, self.stride, dilation, -first, last + 1 - self.shrink)

    def inside(self, length: int) -> list[list[bool]]:
        """For each output, which taps read the input and not its padding. One row stands for all if none do."""
        starts = range(self.outputs(length) if self.is_padded else 1)
        return [[0 <= start * self.stride + tap < length for tap in self.taps] for start in starts]


def axes_of(node: Node) -> tuple[AxisWindow, ...]:
    found = node.attributes
    pads = found["pads"]
    per_axis = zip(found["kernel_shape"], found["strides"], found["dilations"], pads[:2], pads[2:], strict=True)
    return tuple(
        AxisWindow(kernel, stride, dilation if kernel > 1 else 1, *pad) for kernel, stride, dilation, *pad in per_axis
    )


def is_feature_map(tensor: Tensor) -> bool:
    return len(tensor.shape) == 4 and tensor.dtype in FLOATS and not tensor.constant


@dataclass(frozen=True)
class LinearMap:
    """A linear function from `source` to `result`, in the form of a 2-D convolution."""

    source: Tensor
    result: Tensor
    axes: tuple[AxisWindow, ...]
    groups: int
    weights: WeightRecipe
    bias: WeightRecipe | None = None

    @classmethod
    def of(cls, node: Node) -> "LinearMap | None":
        """`node`, if it is a 2-D convolution with constant weights."""
        if node.op != "Conv" or not is_feature_map(node.inputs[0]) or len(node.feature_inputs) > 1:
            return None
        bias = (lambda values: values(node, 2)) if len(node.inputs) > 2 else None
        groups = node.attributes["group"]
        return cls(node.inputs[0], node.outputs[0], axes_of(node), groups, lambda values: values(node, 1), bias)

    @classmethod
    def identity(cls, source: Tensor) -> "LinearMap":
        channels = source.shape[1]
        return cls(
            source, source, (AxisWindow(), AxisWindow()), channels, lambda values: arrays.filled((channels, 1, 1, 1), 1)
        )

    def with_norms(self, graph: Graph) -> "LinearMap":
        """Fold in the batch norms, scales and shifts that follow, as long as nothing else reads the values between."""
        linear = self
        while (node := graph.sole_consumer(linear.result)) and scales_channels(node):
            linear = linear.scaled_by(node)
        return linear

    def scaled_by(self, node: Node) -> "LinearMap":
        def weights(values: ConstantValues) -> Array:
            return self.weights(values) * _scale_and_shift(node, values)[0].reshape(-1, 1, 1, 1)

        def bias(values: ConstantValues) -> Array:
            scale, shift = _scale_and_shift(node, values)
            return self.bias_values(values) * scale + shift

        shifts = self.bias or node.op not in ("Identity", "Mul", "Div")
        return replace(self, result=node.outputs[0], weights=weights, bias=bias if shifts else None)

    def bias_values(self, values: ConstantValues) -> Array:
        return self.bias(values) if self.bias else arrays.filled(self.result.shape[1:2], 0)

    def in_groups(self, groups: int) -> "LinearMap":
        """The same function in fewer, wider groups."""
        return replace(
            self, groups=groups, weights=lambda v: arrays.block_diagonal(self.weights(v), self.groups, groups)
        )

    def in_window(self, axes: Sequence[AxisWindow]) -> "LinearMap":
        """The same function in a larger window, with zeros at the new taps."""
        rows, columns = ([new.taps.index(tap) for tap in old.taps] for old, new in zip(self.axes, axes, strict=True))
        kernel = [axis.kernel for axis in axes]
        return replace(self, axes=tuple(axes), weights=lambda v: arrays.placed(self.weights(v), kernel, rows, columns))

    def in_odd_square(self) -> "LinearMap":
        """In the nearest window that TIDL may take: square, odd, and dilated only at stride 1."""
        is_strided = any(axis.stride > 1 for axis in self.axes)
        dilation = 1 if is_strided else gcd(*(axis.dilation for axis in self.axes if axis.kernel > 1)) or 1
        kernel = max((axis.span - 1) // dilation + 1 for axis in self.axes) | 1
        axes = []
        for axis in self.axes:
            added = kernel - (axis.span - 1) // dilation - 1
            before, after = axis.before + (added + 1) // 2 * dilation, axis.after + added // 2 * dilation
            axes.append(AxisWindow(kernel, axis.stride, dilation, before, after))
        return self.in_window(axes)

    def then(self, second: "LinearMap") -> "LinearMap | None":
        """Compose this with `second`, leaving out this one's bias, which `bias_through` gives.

        Where `second` pads, it reads zeros. One convolution does the same only if this one's windows tile its input, so
        that a pixel in the padding of its output lies wholly in the padding of its input.
        """
        axes, landings = [], []
        for inner, outer, length in zip(self.axes, second.axes, self.source.shape[2:], strict=True):
            if outer.is_padded and (inner.is_padded or inner.span != inner.stride or length % inner.stride):
                return None
            taps = [[tap * inner.stride + offset for offset in inner.taps] for tap in outer.taps]
            shrink = inner.shrink + (outer.shrink - 1) * inner.stride
            axis = AxisWindow(stride=inner.stride * outer.stride, after=1 - shrink).over(
                [tap for row in taps for tap in row]
            )
            axes.append(axis)
            landings.append([[axis.taps.index(tap) for tap in row] for row in taps])
        groups = gcd(self.groups, second.groups)

        def weights(values: ConstantValues) -> Array:
            pair = (linear.in_groups(groups).weights(values) for linear in (self, second))
            return arrays.composed(next(pair), next(pair), groups, *landings)

        return LinearMap(self.source, second.result, tuple(axes), groups, weights, second.bias)

    def bias_through(self, second: "LinearMap") -> tuple[Shape, WeightRecipe]:
        """What this one's bias adds to `second`'s output. That is less near a padded border, so it varies by pixel."""
        per_axis = list(zip(second.axes, second.source.shape[2:], strict=True))

        def response(values: ConstantValues) -> Array:
            rows, columns = (axis.inside(length) for axis, length in per_axis)
            return arrays.response_to_bias(
                second.weights(values), second.groups, self.bias_values(values), rows, columns
            )

        spatial_shape = (axis.outputs(length) if axis.is_padded else 1 for axis, length in per_axis)
        return (1, second.result.shape[1], *spatial_shape), response

    def add_to(self, builder: EditBuilder, *, last: bool = True) -> Tensor:
        """Add the convolution. It produces `result` if it is the `last` new node, and otherwise a new tensor."""
        (height, width), dtype, channels = self.axes, self.source.dtype, self.result.shape[1]
        shape = (channels, self.source.shape[1] // self.groups, height.kernel, width.kernel)
        inputs = [self.source, builder.constant("weight", shape, dtype, self.weights)]
        inputs += [builder.constant("bias", (channels,), dtype, self.bias)] if self.bias else []
        spatial_shape = (axis.outputs(length) for axis, length in zip(self.axes, self.source.shape[2:], strict=True))
        kernel, strides, dilations, before, after = zip(height, width, strict=True)
        window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": before + after}
        result = self.result if last else (self.source.shape[0], channels, *spatial_shape)
        return builder.add("Conv", inputs, result, group=self.groups, **window)


def aligned(linears: Sequence[LinearMap]) -> list[LinearMap]:
    """Give convolutions of one input a common window. Empty if their strides or output sizes could differ."""
    axes = []
    for same in zip(*(linear.axes for linear in linears), strict=True):
        if len({(axis.stride, axis.shrink) for axis in same}) > 1:
            return []
        axes.append(same[0].over([tap for axis in same for tap in axis.taps]))
    return [linear.in_window(axes) for linear in linears]


def scales_channels(node: Node) -> bool:
    """Whether `node` multiplies or shifts each channel of one tensor by a constant."""
    if len(node.feature_inputs) != 1 or len(node.outputs) != 1 or len(node.outputs[0].shape) != 4:
        return False
    if node.op in ("Identity", "BatchNormalization"):
        return not node.inputs[0].constant and not node.attributes.get("training_mode")
    if not is_affine(node) or node.feature_inputs[0].shape != node.outputs[0].shape:
        return False
    constant = next(tensor for tensor in node.inputs if tensor.constant)
    return constant.elements == (1, 1, 1, *constant.shape)[-3]


def _scale_and_shift(node: Node, values: ConstantValues) -> tuple[Array, Array]:
    one, zero = arrays.filled((1,), 1), arrays.filled((1,), 0)
    if node.op == "Identity":
        return one, zero
    if node.op == "BatchNormalization":
        gain, offset, mean, variance = (values(node, index) for index in range(1, 5))
        scale = gain / (variance + node.attributes.get("epsilon", 1e-5)) ** 0.5
        return scale, offset - mean * scale
    constant_first = node.inputs[0].constant
    constant = values(node, 0 if constant_first else 1).reshape(-1)
    if node.op in ("Mul", "Div"):
        return constant if node.op == "Mul" else 1 / constant, zero
    if node.op == "Sub":
        return (-one, constant) if constant_first else (one, -constant)
    return one, constant
