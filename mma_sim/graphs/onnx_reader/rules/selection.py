"""Shapes of the operators that pick elements. Where the data decides how many, the shape is the upper bound."""

import math

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Shape, shape_text
from mma_sim.graphs.onnx_reader.values import OperatorCall, UnknownValueError, distinct_axes


def slice_(call: OperatorCall) -> list[Shape]:
    dims = list(call.shape())
    count = call.input(1).tensor.elements if call.has(1) else len(call.required("starts"))
    if count > len(dims):
        raise InputError(f"it has {count} starts for an input of {shape_text(call.shape())}")
    axes = distinct_axes(call.integers(3, "axes") or tuple(range(count)), len(dims))
    steps = call.integers(4) or (1,) * count
    starts = _known_or(call, 1, "starts", tuple(0 if step > 0 else -1 for step in steps))
    ends = _known_or(call, 2, "ends", tuple(2**63 if step > 0 else -(2**63) for step in steps))
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise InputError("its starts, ends, axes and steps do not match in number, or a step is 0")
    spans = []
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        if step < 0 and end in (2**31 - 1, 2**63 - 1):  # to onnxruntime, these mean "to the end" in either direction
            end = -(2**63)
        # Unlike Python, ONNX moves a backward start that lies before the first element onto it.
        spans.append(range(dims[axis])[max(start, -dims[axis]) : end : step])
        dims[axis] = len(spans[-1])
    starts, ends = tuple(span.start for span in spans), tuple(span.stop for span in spans)
    call.attributes.update(starts=starts, ends=ends, axes=axes, steps=steps)
    return [tuple(dims)]


def gather(call: OperatorCall) -> list[Shape]:
    shape = call.shape()
    axis = call.settle_axis(0, len(shape))
    index = call.known_scalar(1)
    if index is not None and not -shape[axis] <= index < shape[axis] and not call.bounded:
        raise InputError(f"axis {axis} of {shape_text(shape)} has no index {index}")
    return [shape[:axis] + call.shape(1) + shape[axis + 1 :]]


def gather_elements(call: OperatorCall) -> list[Shape]:
    call.settle_axis(0, len(call.shape()))
    return [call.shape(1, len(call.shape()))]


def gather_nd(call: OperatorCall) -> list[Shape]:
    indices = call.shape(1, 1)
    indexed = max(call.attributes.get("batch_dims", 0), 0) + indices[-1]
    return [indices[:-1] + call.shape(0, indexed)[indexed:]]


def scatter_elements(call: OperatorCall) -> list[Shape]:
    call.settle_axis(0, len(call.shape()))
    return [call.shape()]


def top_k(call: OperatorCall) -> list[Shape]:
    shape = call.shape()
    axis = call.settle_axis(-1, len(shape))
    counts = _known_or(call, 1, "k", (shape[axis],)) if call.has(1) else (call.required("k"),)
    if len(counts) != 1 or (counts[0] > shape[axis] and not call.bounded):
        raise InputError(f"it cannot take the top {shape_text(counts)} along axis {axis} of {shape_text(shape)}")
    call.attributes["k"] = counts[0]
    return [(*shape[:axis], counts[0], *shape[axis + 1 :])] * 2


def non_max_suppression(call: OperatorCall) -> list[Shape]:
    boxes, scores = call.shape(0), call.shape(1)
    if len(boxes) != 3 or len(scores) != 3 or (boxes[1] != scores[2] and not call.bounded):
        raise InputError(f"boxes of {shape_text(boxes)} do not go with scores of {shape_text(scores)}")
    per_class = min((boxes[1], *_known_or(call, 2, "", (boxes[1],)))) if call.has(2) else 0
    call.bounded = True
    return [(scores[0] * scores[1] * max(per_class, 0), 3)]


def non_zero(call: OperatorCall) -> list[Shape]:
    count = _true_count(call, 0)
    return [(len(call.shape()) or 1, count)]


def compress(call: OperatorCall) -> list[Shape]:
    shape, axis = _along_axis_or_flat(call)
    return [(*shape[:axis], min(shape[axis], _true_count(call, 1)), *shape[axis + 1 :])]


def unique(call: OperatorCall) -> list[Shape]:
    shape, axis = _along_axis_or_flat(call)
    call.bounded = True
    return [shape, *[(shape[axis],)] * 3]


def grid_sample(call: OperatorCall) -> list[Shape]:
    shape, grid = call.shape(0, 3), call.shape(1)
    if len(grid) != len(shape) or grid[-1] != len(shape) - 2 or (grid[0] != shape[0] and not call.bounded):
        raise InputError(f"a grid of {shape_text(grid)} does not suit an input of {shape_text(shape)}")
    call.attributes.setdefault("mode", "linear")
    return [shape[:2] + grid[1:-1]]


def _along_axis_or_flat(call: OperatorCall) -> tuple[Shape, int]:
    shape = call.shape()
    return (shape, call.settle_axis(0, len(shape))) if "axis" in call.attributes else ((math.prod(shape),), 0)


def _true_count(call: OperatorCall, index: int) -> int:
    try:
        return sum(map(bool, call.numbers(index)))
    except UnknownValueError:
        call.bounded = True
        return call.input(index).tensor.elements


def _known_or(call: OperatorCall, index: int, attribute: str, bound: tuple[int, ...]) -> tuple[int, ...]:
    """An operand, or `bound` if the data decides it. A constant whose values are missing is still an error."""
    if call.has(index) and not call.input(index).tensor.constant:
        call.bounded = True
        return bound
    return call.required_integers(index, attribute)
