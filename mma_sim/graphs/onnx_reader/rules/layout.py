"""Shapes of the operators that move, concatenate or resample data."""

import math
from array import array

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Shape, shape_text
from mma_sim.graphs.onnx_reader.rules.arithmetic import broadcast_shapes
from mma_sim.graphs.onnx_reader.values import OperatorCall, checked_shape, distinct_axes, from_front


def reshape(call: OperatorCall) -> list[Shape]:
    shape, asked = call.shape(), call.required_integers(1)
    dims = list(asked)
    if not call.attributes.get("allowzero"):
        dims = [shape[axis] if dim == 0 and axis < len(shape) else dim for axis, dim in enumerate(asked)]
    elements = math.prod(shape)
    if -1 in dims:
        open_axis = dims.index(-1)
        dims[open_axis] = 1
        rest = math.prod(checked_shape(tuple(dims), call.output_names[0]))
        dims[open_axis] = -(-elements // rest) if rest else 0
    if math.prod(checked_shape(tuple(dims), call.output_names[0])) != elements and not call.bounded:
        raise InputError(f"it cannot reshape {shape_text(shape)} to {list(asked)}")
    return [tuple(dims)]


def flatten(call: OperatorCall) -> list[Shape]:
    shape = call.shape()
    axis = len(shape) if call.attributes.get("axis", 1) == len(shape) else call.settle_axis(1, len(shape))
    return [(math.prod(shape[:axis]), math.prod(shape[axis:]))]


def squeeze(call: OperatorCall) -> list[Shape]:
    shape = call.shape()
    ones = tuple(axis for axis, dim in enumerate(shape) if dim == 1)
    axes = call.attributes["axes"] = distinct_axes(call.integers(1, "axes") or ones, len(shape))
    if not set(axes) <= set(ones) and not call.bounded:
        raise InputError(f"it cannot squeeze axes {list(axes)} of {shape_text(shape)}")
    return [tuple(dim for axis, dim in enumerate(shape) if axis not in axes)]


def unsqueeze(call: OperatorCall) -> list[Shape]:
    dims, asked = list(call.shape()), call.required_integers(1, "axes")
    axes = call.attributes["axes"] = distinct_axes(asked, len(dims) + len(asked))
    for axis in sorted(axes):
        dims.insert(axis, 1)
    return [tuple(dims)]


def transpose(call: OperatorCall) -> list[Shape]:
    shape = call.shape()
    perm = call.attributes["perm"] = call.attributes.get("perm") or tuple(reversed(range(len(shape))))
    if sorted(perm) != list(range(len(shape))):
        raise InputError(f"{list(perm[:32])} is not an order of the axes of {shape_text(shape)}")
    return [tuple([shape[axis] for axis in perm])]


def concat(call: OperatorCall) -> list[Shape]:
    parts = [call.input(index) for index in range(len(call.inputs) or 1)]
    if filled := [part for part in parts if 0 not in part.tensor.shape]:
        parts = filled
        call.inputs = [*filled]
    first = parts[0].tensor.shape
    call.required("axis")
    axis = call.settle_axis(0, len(first))
    before, after, total = first[:axis], first[axis + 1 :], 0
    for part in parts:
        shape = part.tensor.shape
        if len(shape) != len(first) or shape[:axis] != before or shape[axis + 1 :] != after:
            if len(shape) != len(first) or not call.bounded:
                raise InputError(f"it cannot concatenate {shape_text(first)} and {shape_text(shape)} along axis {axis}")
            before, after = tuple(map(max, before, shape)), tuple(map(max, after, shape[axis + 1 :]))
        total += shape[axis]
    return [(*before, total, *after)]


def split(call: OperatorCall) -> list[Shape]:
    shape, count = call.shape(), len(call.output_names)
    axis = call.settle_axis(0, len(shape))
    sizes = call.integers(1, "split")
    if not sizes:
        size = -(-shape[axis] // count)
        # Only with num_outputs may the last part be smaller.
        sizes = (size,) * (count - 1) + (
            shape[axis] - size * (count - 1) if "num_outputs" in call.attributes else size,
        )
    if len(sizes) != count or min(sizes) < 0 or (sum(sizes) != shape[axis] and not call.bounded):
        raise InputError(f"it cannot split axis {axis} of {shape_text(shape)} into {count} parts of {list(sizes[:32])}")
    call.attributes["split"] = sizes
    return [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]


def pad(call: OperatorCall) -> list[Shape]:
    shape, given = call.shape(), call.required_integers(1, "pads")
    rank = len(shape)
    axes = distinct_axes(call.integers(3) or tuple(range(rank)), rank)
    if len(given) != 2 * len(axes):
        raise InputError(f"it has {len(given)} pads for {len(axes)} axes")
    pads = [0] * (2 * rank)
    for index, axis in enumerate(axes):
        pads[axis], pads[rank + axis] = given[index], given[len(axes) + index]
    value = call.known_scalar(2) or call.attributes.get("value", 0.0)
    if not isinstance(value, int | float):
        raise InputError("its attribute 'value' has the wrong type")
    call.attributes.update(pads=tuple(pads), value=float(value), mode=call.attributes.get("mode", "constant"))
    return [tuple(dim + pads[axis] + pads[rank + axis] for axis, dim in enumerate(shape))]


def expand(call: OperatorCall) -> list[Shape]:
    asked = checked_shape(call.required_integers(1), call.output_names[0])
    return [broadcast_shapes((call.shape(), asked), call.bounded)]


def tile(call: OperatorCall) -> list[Shape]:
    shape, repeats = call.shape(), call.required_integers(1)
    if len(repeats) != len(shape):
        raise InputError(f"it has {len(repeats)} repeats for an input of {shape_text(shape)}")
    return [tuple(dim * count for dim, count in zip(shape, repeats, strict=True))]


def depth_and_space(call: OperatorCall) -> list[Shape]:
    """DepthToSpace and SpaceToDepth."""
    shape, block = call.shape(), call.required("blocksize")
    if len(shape) == 4 and block > 0:
        batch, channels, height, width = shape
        if call.op == "DepthToSpace" and channels % block**2 == 0:
            return [(batch, channels // block**2, height * block, width * block)]
        if call.op == "SpaceToDepth" and height % block == width % block == 0:
            return [(batch, channels * block**2, height // block, width // block)]
    raise InputError(f"its input {shape_text(shape)} does not divide into blocks of {block}")


def resize(call: OperatorCall) -> list[Shape]:
    shape, attributes = call.shape(), call.attributes
    modern = call.opset >= 11 and call.op == "Resize"
    if call.op == "Upsample":
        call.op, call.written_as = "Resize", "Upsample"
    if not modern:
        attributes["implied_coordinates"] = 1
    attributes["mode"] = attributes.get("mode", "nearest").replace("bilinear", "linear")
    attributes.setdefault("coordinate_transformation_mode", "half_pixel" if modern else "asymmetric")
    attributes.setdefault("nearest_mode", "round_prefer_floor" if modern else "floor")
    axes = distinct_axes(attributes.get("axes") or tuple(range(len(shape))), len(shape))
    old = [shape[axis] for axis in axes]
    by_sizes = modern and call.has(3) and call.shape(3) != (0,)
    given = call.required_integers(3) if by_sizes else attributes.pop("scales", None) or call.numbers(1 + modern)
    if len(given) != len(axes) or not all(0 < number < 2**31 for number in (*given, *old)):
        raise InputError(
            f"it cannot resize {shape_text(shape)} with the {'sizes' if by_sizes else 'scales'} {given[:32]}"
        )
    if by_sizes:
        new = _fitted_sizes(old, given, attributes.get("keep_aspect_ratio_policy", "stretch"))
    else:
        new = [int(_float32(dim * scale)) for dim, scale in zip(old, given, strict=True)]
    resized = dict(zip(axes, new, strict=True))
    return [tuple(resized.get(axis, dim) for axis, dim in enumerate(shape))]


def constant_of_shape(call: OperatorCall) -> list[Shape]:
    return [call.required_integers(0)]


def number_range(call: OperatorCall) -> list[Shape]:
    operands = [number for index in range(3) for number in call.numbers(index)]
    if len(operands) != 3 or not all(map(math.isfinite, operands)) or not operands[2]:
        raise InputError(f"{operands[:32]} is not a start, a limit and a step")
    start, limit, step = operands
    return [(math.ceil(min(max((limit - start) / step, 0), 2**63)),)]


def one_hot(call: OperatorCall) -> list[Shape]:
    shape, depth = call.shape(), call.numbers(1)
    if len(depth) != 1 or not 0 < depth[0] < 2**63:
        raise InputError(f"{list(depth[:32])} is not a depth")
    axis = call.attributes["axis"] = from_front(call.attributes.get("axis", -1), len(shape) + 1)
    return [(*shape[:axis], int(depth[0]), *shape[axis:])]


def _fitted_sizes(old: list[int], sizes: tuple[int, ...], policy: str) -> list[int]:
    if policy == "stretch" or not old:
        return list(sizes)
    ratios = [_float32(size / dim) for size, dim in zip(sizes, old, strict=True)]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [int(_float32(dim * scale) + 0.5) for dim in old]


def _float32(number: float) -> float:
    """Runtimes scale dimensions in single precision, where 10 x 0.7 is 7 and not just under it."""
    return array("f", [number])[0]
