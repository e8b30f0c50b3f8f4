"""The shapes of an operator's results.

torch's meta kernels know them all, but most are written in Python: they take up to a millisecond a call, and the first
imports sympy. So the common operators are worked out here. A rule gives None for anything unusual or wrong, which
leaves the answer, or the error message, to torch.
"""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import torch

from mma_sim.graphs.capture.fake_tensors import TensorLayout, map_nested
from mma_sim.graphs.graph import Shape
from mma_sim.graphs.windows import window_count, window_extent

Arguments = dict[str, Any]


def result_layouts(operator: Any, name: str, arguments: Arguments) -> Any:
    """What `operator` returns, with a TensorLayout in the place of each tensor, as in `arguments`."""
    if (rule := _RULES.get(name)) and (shape := rule(arguments)) is not None and all(size > 0 for size in shape):
        first = next(iter(arguments.values()))
        dtype = first.dtype if isinstance(first, TensorLayout) else first[0].dtype
        if _keeps_dtype(dtype, arguments):
            return TensorLayout(shape, torch.int64 if name == "argmax" else dtype)
    on_meta = map_nested(TensorLayout.on_meta, TensorLayout, arguments)
    if "device" in on_meta:
        on_meta["device"] = "meta"
    if "pin_memory" in on_meta:
        on_meta["pin_memory"] = None
    if name == "view" and "size" in on_meta:  # results here are contiguous where real ones may not be, and vice versa
        return TensorLayout.of(on_meta["self"].reshape(on_meta["size"]))
    return map_nested(TensorLayout.of, torch.Tensor, operator(**on_meta))


def per_axis(value: int | Sequence[int], rank: int) -> Shape:
    sizes = (value,) if isinstance(value, int) else tuple(value)
    return sizes * rank if len(sizes) == 1 else sizes


def reduced_axes(dim: int | Sequence[int] | None, rank: int) -> Shape:
    axes = [dim] if isinstance(dim, int) else dim or range(rank)
    return tuple(sorted(axis + rank if axis < 0 else axis for axis in axes))


def pool_window(arguments: Arguments, rank: int) -> tuple[Shape, Shape, Shape, Shape]:
    """A pool's kernel, strides, padding and dilations."""
    kernel = arguments["kernel_size"]
    values = kernel, arguments["stride"] or kernel, arguments["padding"], arguments.get("dilation", 1)
    kernel, strides, padding, dilations = (per_axis(value, rank) for value in values)
    return kernel, strides, padding, dilations


def is_plain_recurrence(arguments: Arguments) -> bool:
    """Whether ONNX has this recurrent operator: it takes no packed sequence, and has no projection."""
    matrices = arguments["num_layers"] * (1 + arguments["bidirectional"]) * 2
    return "input" in arguments and len(arguments["params"]) == matrices * (1 + arguments["has_biases"])


def _keeps_dtype(dtype: torch.dtype, arguments: Arguments) -> bool:
    operands = [*arguments.values(), *arguments.get("tensors", ())]
    return (
        dtype.is_floating_point
        and arguments.get("dtype") in (None, dtype)
        and all(operand.dtype == dtype for operand in operands if isinstance(operand, TensorLayout))
    )


def _broadcast(*shapes: Shape) -> Shape | None:
    sizes = [set(column) - {1} or {1} for column in zip_longest(*map(reversed, shapes), fillvalue=1)]
    return tuple([size.pop() for size in reversed(sizes)]) if all(len(size) == 1 for size in sizes) else None


def _elementwise(arguments: Arguments) -> Shape | None:
    if not isinstance(arguments["self"], TensorLayout):
        return None
    return _broadcast(*[operand.shape for operand in arguments.values() if isinstance(operand, TensorLayout)])


def _same(arguments: Arguments) -> Shape:
    return next(iter(arguments.values())).shape


def _per_channel(arguments: Arguments) -> Shape | None:
    shape, *others = [operand.shape for operand in arguments.values() if isinstance(operand, TensorLayout)]
    return shape if all(other == shape[1:2] for other in others) else None


def _prelu(arguments: Arguments) -> Shape | None:
    return _same(arguments) if arguments["weight"].shape == (1,) else _per_channel(arguments)


def _layer_norm(arguments: Arguments) -> Shape | None:
    shape, normalised = arguments["input"].shape, tuple(arguments["normalized_shape"])
    return shape if shape[-len(normalised) :] == normalised else None


def _convolution(arguments: Arguments) -> Shape | None:
    shape, weight, groups = arguments["input"].shape, arguments["weight"].shape, arguments["groups"]
    transposed = arguments["transposed"]
    if len(shape) != len(weight):
        return None
    if shape[1] != (channels := weight[0] if transposed else weight[1] * groups):
        raise ValueError(f"the convolution takes {channels} channels, but its input {shape} has {shape[1]}")
    settings = [per_axis(arguments[key], len(shape) - 2) for key in ("stride", "padding", "dilation", "output_padding")]
    sizes = [
        (size - 1) * stride - 2 * pad + window_extent(kernel, dilation) + extra
        if transposed
        else window_count(size, window_extent(kernel, dilation), stride, pad, pad)
        for size, kernel, stride, pad, dilation, extra in zip(shape[2:], weight[2:], *settings, strict=True)
    ]
    if min(sizes) < 1:
        raise ValueError(f"the convolution's input {shape} is smaller than its kernel")
    return (shape[0], weight[1] * groups if transposed else weight[0], *sizes)


def _pool(arguments: Arguments) -> Shape | None:
    shape = arguments["self"].shape
    if len(shape) != 4:
        return None
    sizes = [
        window_count(size, window_extent(kernel, dilation), stride, pad, pad, arguments["ceil_mode"])
        for size, kernel, stride, pad, dilation in zip(shape[2:], *pool_window(arguments, 2), strict=True)
    ]
    return (*shape[:2], *sizes)


def _resized(arguments: Arguments) -> Shape | None:
    shape, size = arguments["self"].shape, arguments["output_size"]
    return (*shape[:2], *size) if len(shape) == 4 and len(size) == 2 else None


def _concatenation(arguments: Arguments) -> Shape | None:
    shapes = [tensor.shape for tensor in arguments["tensors"]]
    if not shapes or not -len(shapes[0]) <= arguments["dim"] < len(shapes[0]):
        return None
    axis = arguments["dim"] % len(shapes[0])
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        return None
    return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])


def _reduction(arguments: Arguments) -> Shape | None:
    shape = arguments["self"].shape
    axes = reduced_axes(arguments.get("dim"), len(shape))
    if not set(axes) <= set(range(len(shape))):
        return None
    if arguments.get("keepdim"):
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _linear(arguments: Arguments) -> Shape | None:
    shape, weight = arguments["input"].shape, arguments["weight"].shape
    return (*shape[:-1], weight[0]) if shape[-1:] == weight[1:] else None


def _embedding(arguments: Arguments) -> Shape:
    """Unlike torch, this takes indices of any type: capture's inputs are all floats."""
    return (*arguments["indices"].shape, *arguments["weight"].shape[1:])


def _matrix_product(arguments: Arguments) -> Shape | None:
    left, right = (operand.shape for operand in arguments.values())
    if min(len(left), len(right)) < 2 or left[-1] != right[-2] or (batch := _broadcast(left[:-2], right[:-2])) is None:
        return None
    return (*batch, left[-2], right[-1])


def _padded(arguments: Arguments) -> Shape | None:
    sizes, pad = list(arguments["self"].shape), arguments["pad"]
    if len(pad) % 2 or len(pad) > 2 * len(sizes):
        return None
    for index, amount in enumerate(pad):
        sizes[-1 - index // 2] += amount
    return tuple(sizes)


_RULES: dict[str, Callable[[Arguments], Shape | None]] = {
    name: rule
    for rule, names in (
        (_elementwise, "add sub mul div pow sqrt rsqrt neg exp clamp relu hardtanh leaky_relu elu"),
        (_elementwise, "sigmoid tanh gelu mish hardswish hardsigmoid softplus"),
        (_same, "clone _softmax _log_softmax"),
        (_per_channel, "batch_norm instance_norm"),
        (_prelu, "prelu"),
        (_layer_norm, "layer_norm"),
        (_convolution, "convolution"),
        (_pool, "max_pool2d avg_pool2d"),
        (_resized, "adaptive_avg_pool2d upsample_nearest2d upsample_bilinear2d upsample_bicubic2d"),
        (_concatenation, "cat"),
        (_reduction, "mean sum amax argmax"),
        (_embedding, "embedding"),
        (_linear, "linear"),
        (_matrix_product, "matmul bmm mm"),
        (_padded, "constant_pad_nd"),
    )
    for name in names.split()
}
