"""Seeded random ONNX graphs that onnxruntime can run, for property tests and the fuzzer."""

import math
import random

import numpy as np
import onnx
import onnxruntime

from tests.onnx_builder import OnnxBuilder

INT64_MAX = 2**63 - 1


def run_in_onnxruntime(model, feeds):
    """Every output of `model`, by name."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip([output.name for output in model.graph.output], session.run(None, feeds), strict=True))


def random_model(seed, length=6):
    """A model in which every step's result is an output, and onnxruntime's shape for each by name.

    Each step is drawn for the shape that onnxruntime gave the one before, so nothing here works out a shape.
    """
    draw = random.Random(seed)
    net = OnnxBuilder(opset=draw.choice([9, 10, 11, 13, 17, 18, 19, 21]))
    shape = (
        draw.randint(1, 2),
        draw.choice([2, 4, 6]),
        *[draw.randint(5, 12) for _ in range(draw.choice([1, 2, 2, 3]))],
    )
    x, feeds, shapes = net.input(shape), {"x": np.ones(shape, np.float32)}, {}
    while len(shapes) < length:
        steps = ANY_RANK + (IMAGE_LIKE * 3 if 3 <= len(shape) <= 5 else [])
        kept = len(net.nodes)
        y = draw.choice(steps)(net, draw, x, shape)
        try:
            result = run_in_onnxruntime(net.model(y), feeds)[y]
        except Exception:  # onnxruntime's errors share no base class
            result = None
        if result is None or not 1 < result.size < 20_000 or result.ndim > 6:
            del net.nodes[kept:]
        else:
            x, shape, shapes[y] = y, result.shape, result.shape
    return net.model(*shapes), shapes


def _each(draw, count, low, high):
    return [draw.randint(low, high) for _ in range(count)]


def _axis(draw, net, shape):
    return draw.randrange(-len(shape) if net.opset >= 11 else 0, len(shape))


def _operand(net, op, x, since, name, values, **attributes):
    """`values` as an input from opset `since`, and as an attribute before it."""
    if net.opset >= since:
        return net.op(op, x, values, **attributes)
    return net.op(op, x, **{name: values}, **attributes)


def _window(draw, shape, dilated):
    rank = len(shape) - 2
    kernel = [draw.randint(1, min(side, 4)) for side in shape[2:]]
    window = {"kernel_shape": kernel, "strides": _each(draw, rank, 1, 3)}
    if draw.random() < 0.3:
        return {**window, "auto_pad": draw.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])}
    if dilated:
        window["dilations"] = [
            draw.randint(1, 2 if 2 * k <= side else 1) for k, side in zip(kernel, shape[2:], strict=True)
        ]
    return {**window, "pads": [draw.randrange(k) for k in kernel * 2]}


def _conv(net, draw, x, shape):
    window, group = _window(draw, shape, True), math.gcd(shape[1], draw.choice([1, 2, shape[1]]))
    weights = net.weight(group * draw.randint(1, 3), shape[1] // group, *window["kernel_shape"])
    return net.op("Conv", x, weights, group=group, **window)


def _conv_transpose(net, draw, x, shape):
    window, group = _window(draw, shape, True), math.gcd(shape[1], draw.randint(1, 2))
    if draw.random() < 0.2:
        window["output_shape"] = [side * stride for side, stride in zip(shape[2:], window["strides"], strict=True)]
    else:
        window["output_padding"] = [draw.randrange(stride) for stride in window["strides"]]
    return net.op("ConvTranspose", x, net.weight(shape[1], 2, *window["kernel_shape"]), group=group, **window)


def _pool(net, draw, x, shape):
    op = draw.choice(["MaxPool", "AveragePool"])
    window = _window(draw, shape, net.opset >= (10 if op == "MaxPool" else 19))
    return net.op(op, x, **window, **({"ceil_mode": draw.randint(0, 1)} if net.opset >= 10 else {}))


def _resize(net, draw, x, shape):
    scales = [1.0, 1.0, *[draw.choice([0.5, 0.7, 1.1, 4 / 3, 1.5, 2.0]) for _ in shape[2:]]]
    if net.opset < 11:
        return net.op("Resize" if net.opset == 10 else "Upsample", x, scales)
    nothing, sizes = np.zeros(0, np.float32), _each(draw, len(shape) - 2, 2, 15)
    if draw.random() < 0.4:
        return net.op("Resize", x, nothing, scales)
    if net.opset < 18:
        return net.op("Resize", x, nothing, nothing, [*shape[:2], *sizes])
    policy = draw.choice(["stretch", "not_larger", "not_smaller"])
    return net.op("Resize", x, "", "", sizes, axes=list(range(2, len(shape))), keep_aspect_ratio_policy=policy)


def _blocks(net, draw, x, shape):
    return net.op(draw.choice(["DepthToSpace", "SpaceToDepth"]), x, blocksize=2)


def _slice(net, draw, x, shape):
    axis = _axis(draw, net, shape)
    start, end = (draw.choice([draw.randint(-15, 15), draw.randint(-3, 3), -INT64_MAX, 2**62]) for _ in range(2))
    if net.opset < 10:
        return net.op("Slice", x, starts=[start], ends=[end], axes=[axis])
    return net.op("Slice", x, [start], [end], [axis], [draw.choice([1, 2, 3, -1, -2])])


def _pad(net, draw, x, shape):
    if net.opset >= 18 and draw.random() < 0.5:
        return net.op("Pad", x, _each(draw, 2, 0, 3), "", [_axis(draw, net, shape)])
    return _operand(net, "Pad", x, 11, "pads", _each(draw, 2 * len(shape), draw.choice([-1, 0]), 1))


def _reduce(net, draw, x, shape):
    op = draw.choice(["ReduceMean", "ReduceSum", "ReduceMax"])
    since = 13 if op == "ReduceSum" else 18
    return _operand(net, op, x, since, "axes", [_axis(draw, net, shape)], keepdims=draw.randint(0, 1))


def _split(net, draw, x, shape):
    axis = _axis(draw, net, shape)
    if draw.random() < 0.5:
        return net.op("Split", x, axis=axis, outputs=3, **({"num_outputs": 3} if net.opset >= 18 else {}))[-1]
    return _operand(net, "Split", x, 13, "split", [1, shape[axis] - 1], axis=axis, outputs=2)[1]


def _computed_reshape(net, draw, x, shape):
    side = net.op("Gather", net.op("Shape", x), [draw.randrange(len(shape))])
    side = net.op("Div", net.op("Mul", side, [draw.choice([-3, 3])]), [draw.choice([-3, 2, 3, 4])])
    return net.op("Reshape", x, net.op("Concat", [draw.randint(0, 1)], net.op("Abs", side), [-1], axis=0))


def _top_k(net, draw, x, shape):
    if net.opset < 10:
        return net.op("TopK", x, k=2, outputs=2)[0]
    return net.op("TopK", x, [2], axis=_axis(draw, net, shape), outputs=2)[0]


IMAGE_LIKE = [_conv, _conv_transpose, _pool, _resize, _blocks]
ANY_RANK = [
    _slice,
    _slice,
    _pad,
    _reduce,
    _split,
    _computed_reshape,
    _top_k,
    lambda net, draw, x, shape: net.op("Transpose", x, perm=draw.sample(range(len(shape)), len(shape))),
    lambda net, draw, x, shape: net.op("Flatten", x, axis=_axis(draw, net, shape)),
    lambda net, draw, x, shape: net.op("Concat", x, x, axis=_axis(draw, net, shape)),
    lambda net, draw, x, shape: net.op("Gather", x, np.zeros(_each(draw, draw.randint(0, 2), 1, 3), np.int64), axis=-1),
    lambda net, draw, x, shape: net.op("Tile", x, _each(draw, len(shape), 1, 2)),
    lambda net, draw, x, shape: net.op("Expand", x, [2, *[draw.choice([1, side]) for side in shape]]),
    lambda net, draw, x, shape: net.op("Mul", net.weight(*[draw.choice([1, side]) for side in shape[1:]]), x),
    lambda net, draw, x, shape: net.op("MatMul", x, net.weight(shape[-1], *_each(draw, draw.randint(0, 1), 2, 5))),
    lambda net, draw, x, shape: net.op("Einsum", x, net.weight(3, shape[-1]), equation="...i, ji"),
    lambda net, draw, x, shape: net.op("Gemm", x, net.weight(3, shape[0]), net.weight(3), transA=1, transB=1),
    lambda net, draw, x, shape: _operand(net, "Unsqueeze", x, 13, "axes", [_axis(draw, net, shape)]),
    lambda net, draw, x, shape: net.op("Squeeze", x),
]


def onnxruntime_shapes(model, **feeds):
    """The shapes of `model`'s outputs. An input without a feed gets ones."""
    stored = {tensor.name for tensor in model.graph.initializer}
    for info in model.graph.input:
        if info.name not in feeds and info.name not in stored:
            kind = info.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            feeds[info.name] = np.ones([dim.dim_value for dim in kind.shape.dim], dtype)
    results = run_in_onnxruntime(model, feeds).values()
    return [array.shape for result in results for array in (result if isinstance(result, list) else [result])]
