"""Means, sums and large pools in the forms that a release takes: a matrix product, a global pool or a reduction."""

from collections.abc import Iterator, Sequence
from math import prod

from mma_sim.graphs.graph import Node, Tensor
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.sketch import Sketch, describe
from mma_sim.transforms.edits.survey import ChangeType, NetworkSurvey
from mma_sim.transforms.rewrites import arrays
from mma_sim.transforms.rewrites.linear import FLOATS, AxisWindow, LinearMap, is_planes
from mma_sim.transforms.rewrites.pools import pool_axes

_MAX_MATRIX_VALUES = 2**21
_MAX_GLOBAL_POOL_PIXELS = 1024


def _reductions(survey: NetworkSurvey) -> Iterator[Edit]:
    """Only those that fall back: where TIDL takes a ReduceMean, it makes this same matrix product of it."""
    for node in filter(survey.falls_back, survey.nodes("GlobalAveragePool", "ReduceMean", "ReduceSum")):
        yield from _sums(survey, node, node.attributes.get("axes") or range(2, len(node.inputs[0].shape)))
    for node in filter(survey.falls_back, survey.nodes("AveragePool", "GlobalMaxPool", "ReduceMax")):
        if not (axes := pool_axes(node)) or any(axis.is_padded for axis in axes):
            continue
        if "Max" in node.op:
            yield _maximum_of_a_column(survey, node)
        elif tuple(axis.kernel for axis in axes) == node.inputs[0].shape[2:]:
            yield from _sums(survey, node, (2, 3))
        elif edit := _windows_as_product(survey, node, axes):
            yield edit


def _sums(survey: NetworkSurvey, node: Node, axes: Sequence[int]) -> Iterator[Edit]:
    """Each way to take the mean or sum over `axes`."""
    source, axes = node.inputs[0], sorted(axes)
    if source.dtype not in FLOATS or len(node.inputs) > 1 or not axes or 0 in axes:
        return
    count = prod(source.shape[axis] for axis in axes)
    factor = 1 if node.op == "ReduceSum" else 1 / count

    def finished(sketch: Sketch, total: Tensor, *, fixed_size: bool) -> Edit:
        if total.shape != node.outputs[0].shape and fixed_size:
            sketch.reshape(total, node.outputs[0].shape)
        elif total.shape != node.outputs[0].shape:
            sketch.add("Squeeze", [total], node.outputs[0].shape, axes=tuple(axes))
        sketch.end_in(node.outputs[0])
        # An average pool's window covers the whole input at one size only.
        return sketch.edit(describe(node), fixed_size=fixed_size or node.op == "AveragePool")

    if count <= _MAX_MATRIX_VALUES:
        sketch = Sketch(survey, node)
        yield finished(sketch, _add_product(sketch, source, axes, factor), fixed_size=True)
    if node.op.endswith("Pool"):
        sketch = Sketch(survey, node)
        mean = sketch.add("ReduceMean", [source], node.outputs[0].shape, axes=tuple(axes), keepdims=1)
        yield finished(sketch, mean, fixed_size=False)
    if is_planes(source) and axes == [2, 3] and node.op != "ReduceSum":
        sketch = Sketch(survey, node)
        small = _add_halvings(sketch, source)
        mean = sketch.add("GlobalAveragePool", [small], (*source.shape[:2], 1, 1))
        yield finished(sketch, mean, fixed_size=small is not source)
    if is_planes(source) and axes == [1]:
        sketch, plane = Sketch(survey, node), Tensor("", (source.shape[0], 1, *source.shape[2:]))
        linear = LinearMap(
            source, plane, (AxisWindow(), AxisWindow()), 1, lambda values: arrays.filled((1, count, 1, 1), factor)
        )
        yield finished(sketch, linear.add_to(sketch, last=False), fixed_size=False)


def _add_product(sketch: Sketch, source: Tensor, axes: Sequence[int], factor: float) -> Tensor:
    """Move `axes` to the end, make them one, and multiply by a column."""
    kept = [axis for axis in range(len(source.shape)) if axis not in axes]
    rows, count = tuple(source.shape[axis] for axis in kept), prod(source.shape[axis] for axis in axes)
    if (order := [*kept, *axes]) != sorted(order):
        source = sketch.transpose(source, order)
    if len(axes) > 1:
        source = sketch.reshape(source, (*rows, count))
    column = sketch.constant("matrix", (count, 1), source.dtype, lambda values: arrays.filled((count, 1), factor))
    return sketch.add("MatMul", [source, column], (*rows, 1))


def _add_halvings(sketch: Sketch, tensor: Tensor) -> Tensor:
    """2x2 average pools, while the sides are even and too large for a global pool."""
    while prod(tensor.shape[2:]) > _MAX_GLOBAL_POOL_PIXELS and not any(side % 2 for side in tensor.shape[2:]):
        tensor = sketch.pool("AveragePool", tensor, None, kernel_shape=(2, 2), strides=(2, 2), pads=(0,) * 4)
    return tensor


def _windows_as_product(survey: NetworkSurvey, node: Node, axes: Sequence[AxisWindow]) -> Edit | None:
    source, result, sketch = node.inputs[0], node.outputs[0], Sketch(survey, node)
    pixels, outputs = prod(source.shape[2:]), prod(result.shape[2:])
    if pixels * outputs > _MAX_MATRIX_VALUES:
        return None
    factor = 1 / (axes[0].kernel * axes[1].kernel)
    height, width = zip(axes, source.shape[2:], strict=True)
    matrix = sketch.constant(
        "matrix",
        (pixels, outputs),
        source.dtype,
        lambda values: arrays.pooling_matrix(_taken(*height), _taken(*width), factor),
    )
    rows = sketch.reshape(source, (*source.shape[:2], pixels))
    sketch.reshape(sketch.add("MatMul", [rows, matrix], (*source.shape[:2], outputs)), result)
    return sketch.edit(describe(node), fixed_size=True)


def _taken(axis: AxisWindow, side: int) -> list[list[bool]]:
    starts = range(0, axis.outputs(side) * axis.stride, axis.stride)
    return [[start <= pixel < start + axis.kernel for pixel in range(side)] for start in starts]


def _maximum_of_a_column(survey: NetworkSurvey, node: Node) -> Edit:
    (batch, channels, height, width), sketch = node.inputs[0].shape, Sketch(survey, node)
    column = sketch.reshape(node.inputs[0], (batch, channels, height * width, 1))
    sketch.reshape(sketch.add("ReduceMax", [column], (batch, channels, 1, 1), axes=(2,), keepdims=1), node.outputs[0])
    return sketch.edit(describe(node), fixed_size=True)


REDUCTIONS = ChangeType(
    "pool-product",
    "Offload large pools and means",
    "A matrix product, a reduction or a global pool gives the same values, whichever this TIDL release supports.",
    _reductions,
    exact=True,
)
