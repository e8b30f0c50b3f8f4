"""Shapes of the operators that slide a window: convolutions and pools."""

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Shape, shape_text
from mma_sim.graphs.onnx_reader.values import OperatorCall
from mma_sim.graphs.windows import window_count, window_extent


def conv(call: OperatorCall) -> list[Shape]:
    shape, weights, group = _conv_operands(call)
    if weights[0] % group:
        raise InputError(f"its {weights[0]} output channels do not divide into {group} groups")
    _check_channels(call, weights[1] * group, weights[0])
    return [(shape[0], weights[0], *_slide(call, shape[2:], weights[2:]))]


def deform_conv(call: OperatorCall) -> list[Shape]:
    shape, weights, group = _conv_operands(call)
    _check_channels(call, weights[1] * group, weights[0], bias_index=3)
    dims = _slide(call, shape[2:], weights[2:])
    if list(call.shape(2)[2:]) != dims:
        raise InputError(f"its offsets of {shape_text(call.shape(2))} do not suit an input of {shape_text(shape)}")
    return [(shape[0], weights[0], *dims)]


def conv_transpose(call: OperatorCall) -> list[Shape]:
    shape, weights, group = _conv_operands(call)
    if weights[0] % group:
        raise InputError(f"its {weights[0]} input channels do not divide into {group} groups")
    _check_channels(call, weights[0], weights[1] * group)
    dims, attributes, rank = shape[2:], call.attributes, len(shape) - 2
    strides, extents, pads, auto_pad = _geometry(call, rank, weights[2:])
    extra = _per_axis(call, "output_padding", rank, 0)
    unpadded = [(dims[axis] - 1) * strides[axis] + extents[axis] + extra[axis] for axis in range(rank)]
    if "output_shape" in attributes:
        attributes["output_shape"] = attributes["output_shape"][-rank:]
        result = _per_axis(call, "output_shape", rank, 1)
        pads = _split_pads([unpadded[axis] - result[axis] for axis in range(rank)], auto_pad)
    else:
        if auto_pad.startswith("SAME"):
            pads = _split_pads([unpadded[axis] - dims[axis] * strides[axis] for axis in range(rank)], auto_pad)
        result = tuple(unpadded[axis] - pads[axis] - pads[rank + axis] for axis in range(rank))
    if min(result) < 1:
        raise InputError(f"its padding leaves nothing of its {shape_text(dims)} input")
    attributes["pads"] = pads
    return [(shape[0], weights[1] * group, *result)]


def pool(call: OperatorCall) -> list[Shape]:
    shape = call.shape(0, 3)
    call.required("kernel_shape")
    kernel = _per_axis(call, "kernel_shape", len(shape) - 2, 1)
    return [(*shape[:2], *_slide(call, shape[2:], kernel))] * 2  # MaxPool may also return its indices


def max_unpool(call: OperatorCall) -> list[Shape]:
    shape = call.shape(0, 3)
    if asked := call.integers(2):
        return [(*shape[:2], *asked[2 - len(shape) :])]
    rank = len(shape) - 2
    strides, extents, pads, _ = _geometry(call, rank, _per_axis(call, "kernel_shape", rank, 1))
    dims = [(shape[2 + axis] - 1) * strides[axis] + extents[axis] - sum(pads[axis::rank]) for axis in range(rank)]
    return [(*shape[:2], *dims)]


def global_pool(call: OperatorCall) -> list[Shape]:
    shape = call.shape(0, 3)
    return [shape[:2] + (1,) * (len(shape) - 2)]


def _conv_operands(call: OperatorCall) -> tuple[Shape, Shape, int]:
    shape, weights = call.shape(0, 3), call.shape(1)
    if len(weights) != len(shape) or 0 in weights:
        raise InputError(f"weights of {shape_text(weights)} do not suit an input of {shape_text(shape)}")
    if call.attributes.setdefault("kernel_shape", weights[2:]) != weights[2:]:
        raise InputError(f"its kernel_shape differs from that of its {shape_text(weights)} weights")
    group = call.attributes.setdefault("group", 1)
    if group < 1:
        raise InputError(f"its group must be 1 or more, not {group}")
    return shape, weights, group


def _check_channels(call: OperatorCall, in_channels: int, out_channels: int, bias_index: int = 2) -> None:
    shape = call.shape()
    if shape[1] != in_channels:
        raise InputError(f"its weights take {in_channels} channels, but its input {shape_text(shape)} has {shape[1]}")
    if call.has(bias_index) and call.shape(bias_index) != (out_channels,):
        raise InputError(f"its bias is {shape_text(call.shape(bias_index))}, but it has {out_channels} output channels")


def _slide(call: OperatorCall, dims: Shape, kernel: Shape) -> list[int]:
    rank = len(dims)
    strides, extents, pads, auto_pad = _geometry(call, rank, kernel)
    if auto_pad.startswith("SAME"):
        totals = [
            (dims[axis] - 1) // strides[axis] * strides[axis] + extents[axis] - dims[axis] for axis in range(rank)
        ]
        pads = call.attributes["pads"] = _split_pads(totals, auto_pad)
    ceil_mode = bool(call.attributes.get("ceil_mode"))
    counts = [
        window_count(dims[axis], extents[axis], strides[axis], pads[axis], pads[rank + axis], ceil_mode)
        for axis in range(rank)
    ]
    if min(counts) < 1:
        raise InputError(f"its {shape_text(tuple(extents))} window is larger than its {shape_text(dims)} input")
    return counts


def _geometry(call: OperatorCall, rank: int, kernel: Shape) -> tuple[Shape, list[int], Shape, str]:
    """Strides, window extents, explicit pads, and the `auto_pad` that the caller turns into pads."""
    auto_pad = call.attributes.pop("auto_pad", "") or "NOTSET"
    if auto_pad != "NOTSET":
        if auto_pad not in ("VALID", "SAME_UPPER", "SAME_LOWER"):
            raise InputError(f"'{auto_pad}' is not a kind of auto_pad")
        call.attributes.pop("pads", None)
    extents = list(map(window_extent, kernel, _per_axis(call, "dilations", rank, 1)))
    return _per_axis(call, "strides", rank, 1), extents, _per_axis(call, "pads", 2 * rank, 0), auto_pad


def _per_axis(call: OperatorCall, name: str, count: int, least: int) -> Shape:
    """The attribute `name`, which defaults to the `least` that each of its values may be."""
    values = call.attributes[name] = call.attributes.get(name) or (least,) * count
    if len(values) != count or min(values) < least or max(values) >= 2**31:
        raise InputError(f"its {name} must be {count} sizes of {least} or more, not {list(values[:32])}")
    return values


def _split_pads(totals: list[int], auto_pad: str) -> Shape:
    smaller = [max(total, 0) // 2 for total in totals]
    larger = [(max(total, 0) + 1) // 2 for total in totals]
    return tuple(smaller + larger if auto_pad == "SAME_UPPER" else larger + smaller)
