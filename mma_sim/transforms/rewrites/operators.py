"""Rewriting unsupported operators in a form that the TIDL release supports."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import isclose

from mma_sim.graphs.graph import Node, Tensor
from mma_sim.transforms.edits.builder import EditBuilder, describe
from mma_sim.transforms.edits.edit import ConstantValues, Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.rewrites import arithmetic
from mma_sim.transforms.rewrites.linear import FLOATS


def _softmax_over_width(network: IndexedNetwork, node: Node) -> Edit | None:
    source, axis = node.inputs[0], node.attributes["axis"]
    order = (*range(axis), *range(axis + 1, len(source.shape)), axis)
    builder = EditBuilder(network, node)
    moved = builder.transpose(source, order)
    shares = builder.add("Softmax", [moved], moved.shape, axis=len(order) - 1)
    builder.add("Transpose", [shares], node.outputs[0], perm=tuple(map(order.index, range(len(order)))))
    return builder.edit(describe(node))


def _gemm_as_product(network: IndexedNetwork, node: Node) -> Edit | None:
    builder, found, result = EditBuilder(network, node), node.attributes, node.outputs[0]

    def operand(index: int, transposed: bool, factor: float) -> Tensor:
        tensor = node.inputs[index]
        shape = tensor.shape[::-1] if transposed else tensor.shape
        if tensor.constant:
            turn = (lambda array: array.T) if transposed else (lambda array: array)
            return builder.constant("weight", shape, tensor.dtype, lambda values: factor * turn(values(node, index)))
        tensor = builder.add("Transpose", [tensor], shape, perm=(1, 0)) if transposed else tensor
        return tensor if factor == 1 else builder.elementwise("Mul", tensor, factor)

    factors = [operand(0, found["transA"], 1), operand(1, found["transB"], found.get("alpha", 1))]
    product = builder.add("MatMul", factors, result.shape if len(node.inputs) > 2 else result)
    if len(node.inputs) > 2:
        builder.add("Add", [product, operand(2, False, found.get("beta", 1))], result)
    return builder.edit(describe(node))


def _gather_as_slice(network: IndexedNetwork, node: Node) -> Edit | None:
    (source, index), axis, result = node.inputs, node.attributes["axis"], node.outputs[0]
    if index.scalar is None or len(index.shape) > 1 or (index.scalar < 0 and axis == 0):
        return None
    start, builder = int(index.scalar) % source.shape[axis], EditBuilder(network, node)
    shape = (*source.shape[:axis], 1, *source.shape[axis + 1 :])
    bounds = {"starts": (start,), "ends": (start + 1,), "axes": (axis,), "steps": (1,)}
    part = builder.add("Slice", [source], result if index.shape else shape, **bounds)
    if not index.shape:
        builder.add("Squeeze", [part], result, axes=(axis,))
    return builder.edit(describe(node), fixed_size=index.scalar < 0)


def _gather_as_reshape(network: IndexedNetwork, node: Node) -> Edit | None:
    """PyTorch's default exporter writes a change of memory layout as a Gather of the flattened tensor."""
    (flat, indices), result = node.inputs, node.outputs[0]
    writer = network.graph.producers.get(flat.name)
    if writer is None or writer.op != "Reshape" or len(flat.shape) != 1:
        return None
    if not indices.constant or writer.inputs[0].shape != result.shape:
        return None

    def obstacle(values: ConstantValues) -> str | None:
        is_in_order = values(node, 1).ravel().tolist() == list(range(flat.elements))
        return None if is_in_order else "its indices change the order of the values"

    builder = EditBuilder(network, node)
    builder.reshape(flat, result)
    return replace(builder.edit(describe(node), fixed_size=True), obstacle=obstacle)


def _two_at_a_time(network: IndexedNetwork, node: Node) -> Edit | None:
    result, (total, *others) = node.outputs[0], node.inputs
    if not others or any(tensor.constant or tensor.shape != result.shape for tensor in node.inputs):
        return None
    builder = EditBuilder(network, node)
    for operand in others:
        total = builder.elementwise(node.op if node.op in ("Max", "Min") else "Add", total, operand)
    if node.op == "Mean":
        builder.elementwise("Mul", total, 1 / len(node.inputs))
    builder.end_in(result)
    return builder.edit(describe(node))


def _keeping_the_axis(network: IndexedNetwork, node: Node) -> Edit | None:
    source, result, found = node.inputs[0], node.outputs[0], node.attributes
    if found["keepdims"]:
        return None
    axes, builder = found.get("axes") or (found.get("axis", 0),), EditBuilder(network, node)
    shape = tuple(1 if axis in axes else dim for axis, dim in enumerate(source.shape))
    kept = builder.add(node.op, [source], shape, **{**found, "keepdims": 1})
    builder.add("Squeeze", [kept], result, axes=axes)
    return builder.edit(describe(node))


def _unsqueeze_as_reshape(network: IndexedNetwork, node: Node) -> Edit | None:
    source, result, builder = node.inputs[0], node.outputs[0], EditBuilder(network, node)
    added = {axis % len(result.shape) for axis in node.attributes.get("axes", ())}
    first = next((axis for axis in range(len(result.shape)) if axis not in added), None)
    shape = tuple(-1 if axis == first else dim for axis, dim in enumerate(result.shape))
    builder.add("Reshape", [source], result, shape=shape)
    return builder.edit(describe(node), fixed_size=True)


def _one_axis_at_a_time(network: IndexedNetwork, node: Node) -> Edit | None:
    builder, tensor, found = EditBuilder(network, node), node.inputs[0], node.attributes
    if len(node.inputs) > 1 or len(found["axes"]) < 2 or set(found["steps"]) != {1}:
        return None
    for axis, start, end in zip(found["axes"], found["starts"], found["ends"], strict=True):
        tensor = builder.crop(tensor, {axis: range(start, end)})
    builder.end_in(node.outputs[0])
    return builder.edit(describe(node), fixed_size=True)


def _depth_to_space_as_transpose(network: IndexedNetwork, node: Node) -> Edit | None:
    source, result, block = node.inputs[0], node.outputs[0], node.attributes["blocksize"]
    (batch, _, *spatial_shape), channels, builder = source.shape, result.shape[1], EditBuilder(network, node)
    if node.attributes.get("mode", "DCR") == "DCR":
        depth, order = (block, block, channels), (0, 3, 4, 1, 5, 2)
    else:
        depth, order = (channels, block, block), (0, 1, 4, 2, 5, 3)
    builder.reshape(builder.transpose(builder.reshape(source, (batch, *depth, *spatial_shape)), order), result)
    return builder.edit(describe(node), fixed_size=True)


def _from_simpler_arithmetic(network: IndexedNetwork, node: Node) -> Edit | None:
    builder = EditBuilder(network, node)
    if node.inputs[0].dtype in FLOATS and len(node.outputs) == 1:
        arithmetic.FORMS[node.op](builder, node)
    if not builder.nodes or builder.nodes[-1].outputs[0].shape != node.outputs[0].shape:
        return None
    builder.end_in(node.outputs[0])
    return builder.edit(describe(node), fixed_size=any(new.op == "Reshape" for new in builder.nodes))


_FORMS: tuple[tuple[Sequence[str], Callable[[IndexedNetwork, Node], Edit | None]], ...] = (
    (["Softmax"], _softmax_over_width),
    (["Gemm"], _gemm_as_product),
    (["Gather"], _gather_as_slice),
    (["Gather"], _gather_as_reshape),
    (["Sum", "Mean", "Max", "Min"], _two_at_a_time),
    (["ArgMax", "ArgMin", "ReduceMax", "ReduceMin"], _keeping_the_axis),
    (["Unsqueeze"], _unsqueeze_as_reshape),
    (["Slice"], _one_axis_at_a_time),
    (["DepthToSpace"], _depth_to_space_as_transpose),
    (list(arithmetic.FORMS), _from_simpler_arithmetic),
)


def _supported_forms(network: IndexedNetwork) -> Iterator[Edit]:
    for ops, form in _FORMS:
        yield from filter(None, (form(network, node) for node in network.nodes(*ops) if network.falls_back(node)))


def _hard_swishes(network: IndexedNetwork) -> Iterator[Edit]:
    for gate in network.nodes("HardSigmoid"):
        product, found = network.graph.sole_consumer(gate.outputs[0]), gate.attributes
        has_its_slope = isclose(found.get("alpha", 0.2), 1 / 6, rel_tol=1e-6) and found.get("beta", 0.5) == 0.5
        if has_its_slope and product and product.op == "Mul" and gate.inputs[0] in product.inputs:
            builder = EditBuilder(network, product)
            builder.add("HardSwish", gate.inputs, product.outputs[0])
            yield builder.edit(describe(gate))


SUPPORTED_FORMS = ChangeType(
    "respell",
    "Operators in a supported form",
    "This TIDL release does not support the operator in this form, but supports others that compute the same.",
    _supported_forms,
    exact=True,
)
HARD_SWISH = ChangeType(
    "hard-swish",
    "Hard swish as one node",
    "x * HardSigmoid(x) runs as two layers, and HardSwish as one.",
    _hard_swishes,
    exact=True,
)
