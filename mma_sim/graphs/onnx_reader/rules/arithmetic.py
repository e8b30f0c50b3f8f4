"""Shapes of element-wise operators, normalisations, reductions and matrix products."""

import math
from collections.abc import Iterable
from string import ascii_letters

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Shape, shape_text
from mma_sim.graphs.onnx_reader.values import OperatorCall, distinct_axes


def broadcast_shapes(shapes: Iterable[Shape], bounded: bool = False) -> Shape:
    """The shape that `shapes` broadcast to. Dimensions that are only upper bounds need not agree."""
    result: Shape = ()
    for shape in shapes:
        if not result or shape == result:
            result = shape
            continue
        rank = max(len(result), len(shape))
        pairs = list(zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape, strict=True))
        if not bounded and any(a != b and a != 1 and b != 1 for a, b in pairs):
            raise InputError(f"the shapes {shape_text(result)} and {shape_text(shape)} do not broadcast")
        result = tuple([b if a == 1 else a if b == 1 else max(a, b) for a, b in pairs])
    return result


def same_shape(call: OperatorCall) -> list[Shape]:
    return [call.shape()]


def dropout(call: OperatorCall) -> list[Shape]:
    return [call.shape()] * 2


def dynamic_quantize(call: OperatorCall) -> list[Shape]:
    return [call.shape(), (), ()]


def binary(call: OperatorCall) -> list[Shape]:
    if len(call.inputs) != 2:
        raise InputError(f"it takes 2 inputs, not {len(call.inputs)}")
    if call.attributes.get("broadcast"):  # before opset 7, the second operand is fitted to the first
        return [call.shape()]
    return [broadcast_shapes((call.shape(0), call.shape(1)), call.bounded)]


def variadic(call: OperatorCall) -> list[Shape]:
    count = 3 if call.op == "Where" else len(call.inputs) or 1
    return [broadcast_shapes(map(call.shape, range(count)), call.bounded)]


def prelu(call: OperatorCall) -> list[Shape]:
    if call.opset >= 7:
        _check_fits(call, 1, call.shape())
    return [call.shape()]


def clip(call: OperatorCall) -> list[Shape]:
    for index, name, open_bound in ((1, "min", -math.inf), (2, "max", math.inf)):
        bound = call.known_scalar(index)
        bound = call.attributes.get(name, open_bound) if bound is None else float(bound)
        # Exporters write an open bound as the largest float32.
        call.attributes[name] = bound if abs(bound) < 3.4e38 else open_bound
    return [call.shape()]


def softmax(call: OperatorCall) -> list[Shape]:
    call.settle_axis(-1 if call.opset >= 13 else min(1, len(call.shape()) - 1), len(call.shape()))
    return [call.shape()]


def channel_norm(call: OperatorCall) -> list[Shape]:
    """Batch and instance normalisation. In training mode, the first also returns its statistics."""
    shape = call.shape(0, 1)
    channels = shape[1] if len(shape) > 1 else 1
    for index in range(1, 5 if call.op == "BatchNormalization" else 3):
        if call.shape(index, 1)[0] != channels:
            raise InputError(f"it is for {call.shape(index)[0]} channels, but its input is {shape_text(shape)}")
    return [shape, *[(channels,)] * 4]


def layer_norm(call: OperatorCall) -> list[Shape]:
    shape = call.shape()
    axis = call.settle_axis(-1, len(shape))
    for index in (1, 2) if call.has(2) else (1,):
        if call.input(index).tensor.elements != math.prod(shape[axis:]):
            _check_fits(call, index, shape)
    return [shape, *[shape[:axis] + (1,) * (len(shape) - axis)] * 2]


def reduction(call: OperatorCall) -> list[Shape]:
    shape = call.shape()
    every_axis = () if call.attributes.get("noop_with_empty_axes") else range(len(shape))
    axes = distinct_axes(tuple(dict.fromkeys(call.integers(1, "axes") or every_axis)), len(shape))
    call.attributes["axes"] = tuple(sorted(axes))
    return [_reduced(call, axes)]


def arg_reduction(call: OperatorCall) -> list[Shape]:
    return [_reduced(call, (call.settle_axis(0, len(call.shape())),))]


def gemm(call: OperatorCall) -> list[Shape]:
    a, b = call.shape(0), call.shape(1)
    if len(a) != 2 or len(b) != 2:
        raise InputError(f"it multiplies two matrices, not {shape_text(a)} and {shape_text(b)}")
    a = a[::-1] if call.attributes.setdefault("transA", 0) else a
    b = b[::-1] if call.attributes.setdefault("transB", 0) else b
    shape = _product(a, b, call.bounded)
    if call.has(2):
        _check_fits(call, 2, shape)
    return [shape]


def matmul(call: OperatorCall) -> list[Shape]:
    return [_product(call.shape(0, 1), call.shape(1, 1), call.bounded)]


def einsum(call: OperatorCall) -> list[Shape]:
    equation = call.attributes["equation"] = call.required("equation").replace(" ", "")
    left, arrow, output = equation.replace("...", "*").partition("->")
    terms = left.split(",")
    dims: dict[str, Shape] = {"*": ()}  # an ellipsis stands for any number of axes, and a letter for one
    for index, term in enumerate(terms):
        rest = call.shape(index)
        spare = len(rest) - len(term) + 1
        if term.count("*") > 1 or term.strip(ascii_letters + "*") or (spare < 0 if "*" in term else spare != 1):
            raise InputError(f"its equation '{equation}' does not suit an input of {shape_text(rest)}")
        for label in term:
            count = spare if label == "*" else 1
            dims[label], rest = broadcast_shapes((dims.get(label, ()), rest[:count]), call.bounded), rest[count:]
    if not arrow:
        output = "*" + "".join(sorted(label for label in dims if label != "*" and left.count(label) == 1))
    if len(terms) != len(call.inputs) or not set(output) <= set(dims):
        raise InputError(f"its equation '{equation}' does not suit its inputs")
    return [tuple(dim for label in output for dim in dims[label])]


def attention(call: OperatorCall) -> list[Shape]:
    """The result, the keys and the values with their past, and the scores."""
    heads = [call.attributes.get(f"{part}_num_heads") for part in ("q", "kv", "kv")]
    queries, keys, values = (_by_head(call.shape(index), count) for index, count in enumerate(heads))
    if keys[:3] != values[:3] or (queries[0], queries[3]) != (keys[0], keys[3]) or queries[1] % keys[1]:
        raise InputError(f"its queries, keys and values, of {shape_text(queries)} and so on by head, do not match")
    past = call.shape(4, 4)[2] if call.has(4) else 0
    if past and any(call.shape(i) != (*new[:2], past, new[3]) for i, new in ((4, keys), (5, values))):
        raise InputError("its past keys and values do not match")
    call.attributes.update(q_num_heads=queries[1], kv_num_heads=keys[1], masked=int(call.has(3)), past=past)
    (batch, count, tokens, _), length = queries, past + keys[2]
    result = (batch, count, tokens, values[3]) if len(call.shape()) == 4 else (batch, tokens, count * values[3])
    return [result, *[(*part[:2], length, part[3]) for part in (keys, values)], (batch, count, tokens, length)]


def _by_head(shape: Shape, heads: object) -> Shape:
    """As batch x heads x tokens x channels."""
    if len(shape) == 3 and isinstance(heads, int) and heads > 0 and not shape[2] % heads:
        shape = (shape[0], heads, shape[1], shape[2] // heads)
    if len(shape) != 4 or 0 in shape:
        raise InputError(f"its input of {shape_text(shape)} does not divide into heads")
    return shape


def recurrent(call: OperatorCall) -> list[Shape]:
    """RNN, GRU and LSTM: the sequence, then the last states."""
    shape, weights, recurrence = call.shape(0), call.shape(1), call.shape(2)
    if not len(shape) == len(weights) == len(recurrence) == 3 or shape[2] != weights[2]:
        raise InputError(f"weights of {shape_text(weights)} do not suit an input of {shape_text(shape)}")
    directions, hidden = weights[0], call.attributes.setdefault("hidden_size", recurrence[2])
    if hidden != recurrence[2]:
        raise InputError(f"its hidden_size of {hidden} differs from its weights' {recurrence[2]}")
    batch_first = call.attributes.get("layout")
    state = (shape[0], directions, hidden) if batch_first else (directions, shape[1], hidden)
    if call.has(5) and call.shape(5) != state and not call.bounded:
        raise InputError(f"its initial state is {shape_text(call.shape(5))}, not {shape_text(state)}")
    return [(*shape[:2], directions, hidden) if batch_first else (shape[0], *state), state, state]


def _product(a: Shape, b: Shape, bounded: bool) -> Shape:
    if a[-1] != b[-2 if len(b) > 1 else 0] and not bounded:
        raise InputError(f"it cannot multiply {shape_text(a)} by {shape_text(b)}")
    return broadcast_shapes((a[:-2], b[:-2]), bounded) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _reduced(call: OperatorCall, axes: tuple[int, ...]) -> Shape:
    keep = call.attributes.setdefault("keepdims", 1)
    return tuple([1 if axis in axes else dim for axis, dim in enumerate(call.shape()) if keep or axis not in axes])


def _check_fits(call: OperatorCall, index: int, shape: Shape) -> None:
    if broadcast_shapes((shape, call.shape(index)), call.bounded) != shape and not call.bounded:
        raise InputError(f"its operand of {shape_text(call.shape(index))} does not fit {shape_text(shape)}")
