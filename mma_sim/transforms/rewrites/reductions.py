"""Means, sums and large pools in the forms that a release takes: a matrix product, a global pool or a reduction."""

from collections.abc import Iterator, Sequence
from math import prod

from mma_sim.graphs.graph import Node, Tensor
from mma_sim.transforms.edits.builder import EditBuilder, describe
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.rewrites import arrays
from mma_sim.transforms.rewrites.linear import FLOATS, AxisWindow, LinearMap, is_feature_map
from mma_sim.transforms.rewrites.pools import pool_axes

_MAX_MATRIX_VALUES = 2**21
_MAX_GLOBAL_POOL_PIXELS = 1024


def _reductions(network: IndexedNetwork) -> Iterator[Edit]:
    """Only those that fall back: where TIDL takes a ReduceMean, it makes this same matrix product of it."""
    for node in filter(network.falls_back, network.nodes("GlobalAveragePool", "ReduceMean", "ReduceSum")):
        yield from _sums(network, node, node.attributes.get("axes") or range(2, len(node.inputs[0].shape)))
    for node in filter(network.falls_back, network.nodes("AveragePool", "GlobalMaxPool", "ReduceMax")):
        if not (axes := pool_axes(node)) or any(axis.is_padded for axis in axes):
            continue
        if "Max" in node.op:
            yield _maximum_of_a_column(network, node)
        elif tuple(axis.kernel for axis in axes) == node.inputs[0].shape[2:]:
            yield from _sums(network, node, (2, 3))
        elif edit := _windows_as_product(network, node, axes):
            yield edit


def _sums(network: IndexedNetwork, node: Node, axes: Sequence[int]) -> Iterator[Edit]:
    """Each way to take the mean or sum over `axes`."""
    source, axes = node.inputs[0], sorted(axes)
    if source.dtype not in FLOATS or len(node.inputs) > 1 or not axes or 0 in axes:
        return
    count = prod(source.shape[axis] for axis in axes)
    factor = 1 if node.op == "ReduceSum" else 1 / count

    def finished(builder: EditBuilder, total: Tensor, *, fixed_size: bool) -> Edit:
        if total.shape != node.outputs[0].shape and fixed_size:
            builder.reshape(total, node.outputs[0].shape)
        elif total.shape != node.outputs[0].shape:
            builder.add("Squeeze", [total], node.outputs[0].shape, axes=tuple(axes))
        builder.end_in(node.outputs[0])
        # An average pool's window covers the whole input at one size only.
        return builder.edit(describe(node), fixed_size=fixed_size or node.op == "AveragePool")

    if count <= _MAX_MATRIX_VALUES:
        builder = EditBuilder(network, node)
        yield finished(builder, _add_product(builder, source, axes, factor), fixed_size=True)
    if node.op.endswith("Pool"):
        builder = EditBuilder(network, node)
        mean = builder.add("ReduceMean", [source], node.outputs[0].shape, axes=tuple(axes), keepdims=1)
        yield finished(builder, mean, fixed_size=False)
    if is_feature_map(source) and axes == [2, 3] and node.op != "ReduceSum":
        builder = EditBuilder(network, node)
        small = _add_halvings(builder, source)
        mean = builder.add("GlobalAveragePool", [small], (*source.shape[:2], 1, 1))
        yield finished(builder, mean, fixed_size=small is not source)
    if is_feature_map(source) and axes == [1]:
        builder, one_channel = EditBuilder(network, node), Tensor("", (source.shape[0], 1, *source.shape[2:]))
        linear = LinearMap(
            source, one_channel, (AxisWindow(), AxisWindow()), 1, lambda values: arrays.filled((1, count, 1, 1), factor)
        )
        yield finished(builder, linear.add_to(builder, last=False), fixed_size=False)


def _add_product(builder: EditBuilder, source: Tensor, axes: Sequence[int], factor: float) -> Tensor:
    """Move `axes` to the end, make them one, and multiply by a column."""
    kept = [axis for axis in range(len(source.shape)) if axis not in axes]
    rows, count = tuple(source.shape[axis] for axis in kept), prod(source.shape[axis] for axis in axes)
    if (order := [*kept, *axes]) != sorted(order):
        source = builder.transpose(source, order)
    if len(axes) > 1:
        source = builder.reshape(source, (*rows, count))
    column = builder.constant("matrix", (count, 1), source.dtype, lambda values: arrays.filled((count, 1), factor))
    return builder.add("MatMul", [source, column], (*rows, 1))


def _add_halvings(builder: EditBuilder, tensor: Tensor) -> Tensor:
    """2x2 average pools, while the height and width are even and too large for a global pool."""
    while prod(tensor.shape[2:]) > _MAX_GLOBAL_POOL_PIXELS and not any(dim % 2 for dim in tensor.shape[2:]):
        tensor = builder.pool("AveragePool", tensor, None, kernel_shape=(2, 2), strides=(2, 2), pads=(0,) * 4)
    return tensor


def _windows_as_product(network: IndexedNetwork, node: Node, axes: Sequence[AxisWindow]) -> Edit | None:
    source, result, builder = node.inputs[0], node.outputs[0], EditBuilder(network, node)
    pixels, outputs = prod(source.shape[2:]), prod(result.shape[2:])
    if pixels * outputs > _MAX_MATRIX_VALUES:
        return None
    factor = 1 / (axes[0].kernel * axes[1].kernel)
    height, width = zip(axes, source.shape[2:], strict=True)
    matrix = builder.constant(
        "matrix",
        (pixels, outputs),
        source.dtype,
        lambda values: arrays.pooling_matrix(_taken(*height), _taken(*width), factor),
    )
    rows = builder.reshape(source, (*source.shape[:2], pixels))
    builder.reshape(builder.add("MatMul", [rows, matrix], (*source.shape[:2], outputs)), result)
    return builder.edit(describe(node), fixed_size=True)


def _taken(axis: AxisWindow, dim: int) -> list[list[bool]]:
    starts = range(0, axis.outputs(dim) * axis.stride, axis.stride)
    return [[start <= pixel < start + axis.kernel for pixel in range(dim)] for start in starts]


def _maximum_of_a_column(network: IndexedNetwork, node: Node) -> Edit:
    (batch, channels, height, width), builder = node.inputs[0].shape, EditBuilder(network, node)
    column = builder.reshape(node.inputs[0], (batch, channels, height * width, 1))
    builder.reshape(builder.add("ReduceMax", [column], (batch, channels, 1, 1), axes=(2,), keepdims=1), node.outputs[0])
    return builder.edit(describe(node), fixed_size=True)


REDUCTIONS = ChangeType(
    "pool-product",
    "Offload large pools and means",
    "A matrix product, a reduction or a global pool gives the same values, whichever this TIDL release supports.",
    _reductions,
    exact=True,
)
