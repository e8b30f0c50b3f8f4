"""Each torch operator that is one ONNX operator, in the dialect of `mma_sim.graphs.graph`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from mma_sim.graphs.capture.shapes import Arguments, is_plain_recurrence, per_axis, pool_window, reduced_axes
from mma_sim.graphs.graph import Node, Shape, Tensor
from mma_sim.graphs.windows import adaptive_kernel_and_stride, adaptive_windows


class NodeSpec(NamedTuple):
    op: str
    inputs: tuple[Tensor | float | None, ...]  # a number becomes a constant, and None is left out
    attributes: Mapping[str, Any] = {}


# From the arguments (by their names in torch's schema, with a Tensor for each tensor) and the first result's shape.
Translator = Callable[[Arguments, Shape], NodeSpec]


def translate(name: str, arguments: Arguments, shape: Shape) -> NodeSpec:
    return TRANSLATORS[name](arguments, shape) if name in TRANSLATORS else _unknown(name, arguments)


def _unknown(name: str, arguments: Arguments) -> NodeSpec:
    """A node under the operator's torch name."""
    flat = [item for value in arguments.values() for item in (value if isinstance(value, list) else [value])]
    settings = {key: value for key, value in arguments.items() if isinstance(value, int | float | str)}
    return NodeSpec(name, tuple(item for item in flat if isinstance(item, Tensor)), settings)


def _first(arguments: Arguments) -> Tensor:
    return next(iter(arguments.values()))


def _axis(arguments: Arguments) -> int:
    return arguments["dim"] % max(len(_first(arguments).shape), 1)


def _unary(op: str, fixed: Mapping[str, object] | None = None, **renamed: str) -> Translator:
    return lambda arguments, _: NodeSpec(
        op, (_first(arguments),), {**(fixed or {}), **{name: arguments[key] for name, key in renamed.items()}}
    )


def _operands(op: str, count: int, arguments: Arguments, _: Shape) -> NodeSpec:
    return NodeSpec(op, tuple(arguments.values())[:count])


def _along_axis(op: str, arguments: Arguments, _: Shape) -> NodeSpec:
    return NodeSpec(op, (_first(arguments), arguments.get("index")), {"axis": _axis(arguments)})


def _reshaping(op: str, arguments: Arguments, shape: Shape) -> NodeSpec:
    source = _first(arguments)
    return NodeSpec("Identity" if source.shape == shape else op, (source,))


def _window(kernel: Shape, strides: Shape, padding: Shape, dilations: Shape) -> dict[str, object]:
    return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": padding * 2}


def _convolution(arguments: Arguments, _: Shape) -> NodeSpec:
    kernel = arguments["weight"].shape[2:]
    strides, padding, dilations, extra = (
        per_axis(arguments[key], len(kernel)) for key in ("stride", "padding", "dilation", "output_padding")
    )
    attributes = _window(kernel, strides, padding, dilations) | {"group": arguments["groups"]}
    if any(extra):
        attributes["output_padding"] = extra
    op = "ConvTranspose" if arguments["transposed"] else "Conv"
    return NodeSpec(op, (arguments["input"], arguments["weight"], arguments["bias"]), attributes)


def _deformable(arguments: Arguments, _: Shape) -> NodeSpec:
    settings = ((arguments[f"{key}_h"], arguments[f"{key}_w"]) for key in ("stride", "pad", "dilation"))
    attributes = _window(arguments["weight"].shape[2:], *settings) | {"group": arguments["groups"]}
    inputs = [arguments[key] for key in ("input", "weight", "offset", "bias")]
    return NodeSpec("DeformConv", (*inputs, arguments["mask"] if arguments["use_mask"] else None), attributes)


def _pool(op: str, rank: int, arguments: Arguments, _: Shape) -> NodeSpec:
    flags = {key: int(arguments[key]) for key in ("ceil_mode", "count_include_pad") if key in arguments}
    return NodeSpec(op, (arguments["self"],), _window(*pool_window(arguments, rank)) | flags)


def _adaptive_pool(op: str, rank: int, arguments: Arguments, shape: Shape) -> NodeSpec:
    source = arguments["self"]
    if op == "AveragePool" and set(shape[-rank:]) == {1} and len(shape) == rank + 2:  # as the exporter has it
        return NodeSpec("GlobalAveragePool", (source,))
    kernel, strides = zip(*map(adaptive_kernel_and_stride, source.shape[-rank:], shape[-rank:]), strict=True)
    return NodeSpec(op, (source,), _window(kernel, strides, (0,) * rank, (1,) * rank))


def has_uneven_windows(pool: Node) -> bool:
    """Whether the node of an adaptive pool reads other values than torch does."""
    settings = (pool.attributes.get(key, ()) for key in ("kernel_shape", "strides"))
    axes = zip(*map(reversed, (*settings, pool.inputs[0].shape, pool.outputs[0].shape)), strict=False)
    return any(
        window != range(index * stride, index * stride + kernel)
        for kernel, stride, size, count in axes
        for index, window in enumerate(adaptive_windows(size, count))
    )


def _normalisation(arguments: Arguments, _: Shape) -> NodeSpec:
    inputs = arguments["input"], arguments["weight"] or 1.0, arguments["bias"] or 0.0
    attributes = {"epsilon": arguments["eps"]}
    if arguments.get("training") or arguments.get("use_input_stats"):  # statistics of the input, even in eval mode
        return NodeSpec("InstanceNormalization", inputs, attributes)
    return NodeSpec("BatchNormalization", (*inputs, arguments["running_mean"], arguments["running_var"]), attributes)


def _layer_norm(arguments: Arguments, shape: Shape) -> NodeSpec:
    attributes = {"axis": len(shape) - len(arguments["normalized_shape"]), "epsilon": arguments["eps"]}
    return NodeSpec(
        "LayerNormalization", (arguments["input"], arguments["weight"] or 1.0, arguments["bias"]), attributes
    )


def _linear(arguments: Arguments, _: Shape) -> NodeSpec:
    return NodeSpec("Gemm", tuple(arguments.values()), {"transA": 0, "transB": 1})


def _addmm(arguments: Arguments, _: Shape) -> NodeSpec:
    return NodeSpec("Gemm", (arguments["mat1"], arguments["mat2"], arguments["self"]), {"transA": 0, "transB": 0})


def _clip(low: str, high: str, arguments: Arguments, _: Shape) -> NodeSpec:
    bounds = {"min": (arguments.get(low), -math.inf), "max": (arguments.get(high), math.inf)}
    attributes = {name: float(open_end if bound is None else bound) for name, (bound, open_end) in bounds.items()}
    return NodeSpec("Clip", (arguments["self"],), attributes)


def _resize(mode: str, arguments: Arguments, _: Shape) -> NodeSpec:
    centred = "align_corners" if arguments.get("align_corners") else "half_pixel"
    attributes = {
        "mode": mode.removesuffix("_exact"),
        "coordinate_transformation_mode": "asymmetric" if mode == "nearest" else centred,
        "nearest_mode": "round_prefer_ceil" if mode == "nearest_exact" else "floor",
    }
    return NodeSpec("Resize", (arguments["self"],), attributes)


def _pad(mode: str, arguments: Arguments, shape: Shape) -> NodeSpec:
    amounts = list(arguments.get("pad") or arguments.get("padding", ()))  # torch counts from the last axis
    amounts += [0] * (2 * len(shape) - len(amounts))
    pads = (*amounts[-2::-2], *amounts[::-2])
    attributes = {"pads": pads, "mode": mode, "value": float(arguments.get("value", 0))}
    return NodeSpec("Pad" if any(pads) else "Identity", (arguments["self"],), attributes)


def _slice(arguments: Arguments, shape: Shape) -> NodeSpec:
    source, axis = arguments["self"], _axis(arguments)
    start, end, step = slice(arguments["start"], arguments["end"], arguments["step"]).indices(source.shape[axis])
    attributes = {"starts": (start,), "ends": (end,), "axes": (axis,), "steps": (step,)}
    return NodeSpec("Identity" if shape == source.shape else "Slice", (source,), attributes)


def _flip(arguments: Arguments, shape: Shape) -> NodeSpec:
    axes = reduced_axes(arguments["dims"], len(shape))
    starts, minus_ones = tuple(shape[axis] - 1 for axis in axes), (-1,) * len(axes)
    attributes = {"starts": starts, "ends": minus_ones, "axes": axes, "steps": minus_ones}
    return NodeSpec("Slice", (arguments["self"],), attributes)


def _concatenation(arguments: Arguments, shape: Shape) -> NodeSpec:
    parts = tuple(tensor for tensor in arguments["tensors"] if tensor.elements)
    return NodeSpec("Concat" if len(parts) > 1 else "Identity", parts, {"axis": arguments["dim"] % len(shape)})


def _transpose(arguments: Arguments, shape: Shape) -> NodeSpec:
    order = list(range(len(shape)))
    if "dims" in arguments:
        order = [order[axis] for axis in arguments["dims"]]
    elif order:
        one, other = arguments.get("dim0", 0), arguments.get("dim1", -1)
        order[one], order[other] = order[other], order[one]
    op = "Identity" if order == sorted(order) else "Transpose"
    return NodeSpec(op, (arguments["self"],), {"perm": tuple(order)})


def _reduction(op: str, arguments: Arguments, _: Shape) -> NodeSpec:
    axes = reduced_axes(arguments.get("dim"), len(arguments["self"].shape))
    return NodeSpec(op, (arguments["self"],), {"axes": axes, "keepdims": int(arguments.get("keepdim", 0))})


def _norm(arguments: Arguments, shape: Shape) -> NodeSpec:
    op = {1: "ReduceL1", 2: "ReduceL2"}.get(arguments["ord"])
    return _reduction(op, arguments, shape) if op else _unknown("linalg_vector_norm", arguments)


def _position(op: str, arguments: Arguments, _: Shape) -> NodeSpec:
    return NodeSpec(op, (arguments["self"],), {"axis": _axis(arguments), "keepdims": int(arguments["keepdim"])})


def _cast(arguments: Arguments, _: Shape) -> NodeSpec:
    source, dtype = arguments["self"], arguments["dtype"]
    return NodeSpec("Identity" if dtype is None or str(dtype) == f"torch.{source.dtype}" else "Cast", (source,))


def _recurrent(op: str, arguments: Arguments, _: Shape) -> NodeSpec:
    """One layer of a stack, with each kind of weight stacked over the directions."""
    if not is_plain_recurrence(arguments):
        return _unknown(op.lower(), arguments)
    weights, directions = arguments["params"], 1 + arguments["bidirectional"]
    kinds = len(weights) // directions
    stacks = [_stacked(weights[kind::kinds]) for kind in range(kinds)]
    states = arguments["hx"] if op == "LSTM" else [arguments["hx"]]
    return NodeSpec(op, (arguments["input"], *stacks, *states), {"hidden_size": weights[1].shape[1]})


def _stacked(tensors: list[Tensor]) -> Tensor:
    first, parameters = tensors[0], tuple(entry for tensor in tensors for entry in tensor.parameters or ())
    return replace(first, shape=(len(tensors), *first.shape), parameters=parameters)


def _einsum(arguments: Arguments, _: Shape) -> NodeSpec:
    return NodeSpec("Einsum", tuple(arguments["tensors"]), {"equation": arguments["equation"]})


def _where(arguments: Arguments, _: Shape) -> NodeSpec:
    return NodeSpec("Where", (arguments["mask"], arguments["value"], arguments["self"]))


def _embedding(arguments: Arguments, _: Shape) -> NodeSpec:
    return NodeSpec("Gather", (arguments["weight"], arguments["indices"]), {"axis": 0})


def _index(arguments: Arguments, _: Shape) -> NodeSpec:
    indices = {axis: index for axis, index in enumerate(arguments["indices"]) if index is not None}
    inputs = (arguments["self"], *indices.values())
    return NodeSpec("Gather", inputs, {"axis": min(indices)}) if len(indices) == 1 else NodeSpec("GatherND", inputs)


def _index_put(arguments: Arguments, _: Shape) -> NodeSpec:
    return NodeSpec("ScatterND", (arguments["self"], *arguments["indices"], arguments["values"]))


def _grid_sample(arguments: Arguments, _: Shape) -> NodeSpec:
    attributes = {
        "mode": ("linear", "nearest", "cubic")[arguments["interpolation_mode"]],
        "padding_mode": ("zeros", "border", "reflection")[arguments["padding_mode"]],
        "align_corners": int(arguments["align_corners"]),
    }
    return NodeSpec("GridSample", (arguments["input"], arguments["grid"]), attributes)


_SAME_NAME = "Abs Acos Asin Atan Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh"
_SAME_NAME += " Softplus Sqrt Tan Tanh HardSwish Selu"
_BINARY = {
    "Add": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Div": "div",
    "Pow": "pow",
    "Mod": "remainder fmod",
    "Max": "maximum",
    "Min": "minimum",
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "And": "logical_and bitwise_and",
    "Or": "logical_or bitwise_or",
    "Xor": "logical_xor bitwise_xor",
    "PRelu": "prelu",
    "MatMul": "matmul mm bmm mv dot",
}
_GROUPS: list[tuple[str, Translator]] = [
    *[(op.lower(), _unary(op)) for op in _SAME_NAME.split()],
    *[(names, partial(_operands, op, 2)) for op, names in _BINARY.items()],
    ("where", partial(_operands, "Where", 3)),
    ("masked_fill", _where),
    ("logical_not bitwise_not", _unary("Not")),
    ("elu", _unary("Elu", alpha="alpha")),
    ("celu", _unary("Celu", alpha="alpha")),
    ("leaky_relu", _unary("LeakyRelu", alpha="negative_slope")),
    ("hardsigmoid", _unary("HardSigmoid", {"alpha": 1 / 6, "beta": 0.5})),
    ("hardtanh", partial(_clip, "min_val", "max_val")),
    ("clamp clamp_min clamp_max", partial(_clip, "min", "max")),
    ("convolution _convolution", _convolution),
    ("torchvision::deform_conv2d", _deformable),
    ("linear", _linear),
    ("addmm", _addmm),
    ("batch_norm instance_norm", _normalisation),
    ("layer_norm", _layer_norm),
    *[(f"max_pool{n}d max_pool{n}d_with_indices", partial(_pool, "MaxPool", n)) for n in (1, 2, 3)],
    *[(f"avg_pool{n}d", partial(_pool, "AveragePool", n)) for n in (1, 2, 3)],
    *[(f"adaptive_max_pool{n}d", partial(_adaptive_pool, "MaxPool", n)) for n in (1, 2, 3)],
    *[(f"adaptive_avg_pool{n}d", partial(_adaptive_pool, "AveragePool", n)) for n in (1, 2, 3)],
    ("upsample_nearest1d upsample_nearest2d upsample_nearest3d", partial(_resize, "nearest")),
    ("_upsample_nearest_exact1d _upsample_nearest_exact2d", partial(_resize, "nearest_exact")),
    ("upsample_linear1d upsample_bilinear2d _upsample_bilinear2d_aa upsample_trilinear3d", partial(_resize, "linear")),
    ("upsample_bicubic2d _upsample_bicubic2d_aa", partial(_resize, "cubic")),
    ("grid_sampler", _grid_sample),
    ("pixel_shuffle", _unary("DepthToSpace", {"mode": "CRD"}, blocksize="upscale_factor")),
    ("constant_pad_nd", partial(_pad, "constant")),
    ("_pad_circular", partial(_pad, "wrap")),
    ("reflection_pad1d reflection_pad2d reflection_pad3d", partial(_pad, "reflect")),
    ("replication_pad1d replication_pad2d replication_pad3d", partial(_pad, "edge")),
    ("view _unsafe_view _reshape_alias squeeze", partial(_reshaping, "Reshape")),
    ("unsqueeze", lambda a, shape: NodeSpec("Unsqueeze", (a["self"],), {"axes": (a["dim"] % len(shape),)})),
    ("expand", partial(_reshaping, "Expand")),
    ("repeat", partial(_reshaping, "Tile")),
    ("alias detach clone lift_fresh lift_fresh_copy", _unary("Identity")),
    ("fake_quantize_per_tensor_affine fake_quantize_per_channel_affine", _unary("Identity")),
    ("fused_moving_avg_obs_fake_quant", _unary("Identity")),
    ("_to_copy", _cast),
    ("permute transpose t", _transpose),
    ("slice", _slice),
    ("flip", _flip),
    ("split split_with_sizes unsafe_split", partial(_along_axis, "Split")),
    ("cat", _concatenation),
    ("select index_select", partial(_along_axis, "Gather")),
    ("gather", partial(_along_axis, "GatherElements")),
    ("index", _index),
    ("index_put _index_put_impl", _index_put),
    ("lstm", partial(_recurrent, "LSTM")),
    ("gru", partial(_recurrent, "GRU")),
    ("rnn_tanh rnn_relu", partial(_recurrent, "RNN")),
    ("einsum", _einsum),
    ("embedding", _embedding),
    ("_softmax", partial(_along_axis, "Softmax")),
    ("_log_softmax", partial(_along_axis, "LogSoftmax")),
    ("topk", partial(_along_axis, "TopK")),
    ("cumsum", partial(_along_axis, "CumSum")),
    ("mean", partial(_reduction, "ReduceMean")),
    ("sum", partial(_reduction, "ReduceSum")),
    ("prod", partial(_reduction, "ReduceProd")),
    ("amax", partial(_reduction, "ReduceMax")),
    ("amin", partial(_reduction, "ReduceMin")),
    ("logsumexp", partial(_reduction, "ReduceLogSumExp")),
    ("linalg_vector_norm", _norm),
    ("argmax", partial(_position, "ArgMax")),
    ("argmin", partial(_position, "ArgMin")),
]
TRANSLATORS = {name: translator for names, translator in _GROUPS for name in names.split()}
