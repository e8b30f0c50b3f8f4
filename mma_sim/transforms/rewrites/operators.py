"""Operators in a form that the release takes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import isclose

from mma_sim.graphs.graph import Node, Tensor
from mma_sim.transforms.edits.edit import ConstantValues, Edit
from mma_sim.transforms.edits.sketch import Sketch, describe
from mma_sim.transforms.edits.survey import ChangeType, NetworkSurvey
from mma_sim.transforms.rewrites import arithmetic
from mma_sim.transforms.rewrites.linear import FLOATS


def _softmax_over_width(survey: NetworkSurvey, node: Node) -> Edit | None:
    source, axis = node.inputs[0], node.attributes["axis"]
    order = (*range(axis), *range(axis + 1, len(source.shape)), axis)
    sketch = Sketch(survey, node)
    moved = sketch.transpose(source, order)
    shares = sketch.add("Softmax", [moved], moved.shape, axis=len(order) - 1)
    sketch.add("Transpose", [shares], node.outputs[0], perm=tuple(map(order.index, range(len(order)))))
    return sketch.edit(describe(node))


def _gemm_as_product(survey: NetworkSurvey, node: Node) -> Edit | None:
    sketch, found, result = Sketch(survey, node), node.attributes, node.outputs[0]

    def operand(index: int, transposed: bool, factor: float) -> Tensor:
        tensor = node.inputs[index]
        shape = tensor.shape[::-1] if transposed else tensor.shape
        if tensor.constant:
            turn = (lambda array: array.T) if transposed else (lambda array: array)
            return sketch.constant("weight", shape, tensor.dtype, lambda values: factor * turn(values(node, index)))
        tensor = sketch.add("Transpose", [tensor], shape, perm=(1, 0)) if transposed else tensor
        return tensor if factor == 1 else sketch.elementwise("Mul", tensor, factor)

    factors = [operand(0, found["transA"], 1), operand(1, found["transB"], found.get("alpha", 1))]
    product = sketch.add("MatMul", factors, result.shape if len(node.inputs) > 2 else result)
    if len(node.inputs) > 2:
        sketch.add("Add", [product, operand(2, False, found.get("beta", 1))], result)
    return sketch.edit(describe(node))


def _gather_as_slice(survey: NetworkSurvey, node: Node) -> Edit | None:
    (source, index), axis, result = node.inputs, node.attributes["axis"], node.outputs[0]
    if index.scalar is None or len(index.shape) > 1 or (index.scalar < 0 and axis == 0):
        return None
    start, sketch = int(index.scalar) % source.shape[axis], Sketch(survey, node)
    shape = (*source.shape[:axis], 1, *source.shape[axis + 1 :])
    bounds = {"starts": (start,), "ends": (start + 1,), "axes": (axis,), "steps": (1,)}
    part = sketch.add("Slice", [source], result if index.shape else shape, **bounds)
    if not index.shape:
        sketch.add("Squeeze", [part], result, axes=(axis,))
    return sketch.edit(describe(node), fixed_size=index.scalar < 0)


def _gather_as_reshape(survey: NetworkSurvey, node: Node) -> Edit | None:
    """PyTorch's default exporter writes a change of memory layout as a Gather of the flattened tensor."""
    (flat, indices), result = node.inputs, node.outputs[0]
    writer = survey.graph.producers.get(flat.name)
    if writer is None or writer.op != "Reshape" or len(flat.shape) != 1:
        return None
    if not indices.constant or writer.inputs[0].shape != result.shape:
        return None

    def objection(values: ConstantValues) -> str | None:
        is_in_order = values(node, 1).ravel().tolist() == list(range(flat.elements))
        return None if is_in_order else "its indices change the order of the values"

    sketch = Sketch(survey, node)
    sketch.reshape(flat, result)
    return replace(sketch.edit(describe(node), fixed_size=True), objection=objection)


def _two_at_a_time(survey: NetworkSurvey, node: Node) -> Edit | None:
    result, (total, *others) = node.outputs[0], node.inputs
    if not others or any(tensor.constant or tensor.shape != result.shape for tensor in node.inputs):
        return None
    sketch = Sketch(survey, node)
    for operand in others:
        total = sketch.elementwise(node.op if node.op in ("Max", "Min") else "Add", total, operand)
    if node.op == "Mean":
        sketch.elementwise("Mul", total, 1 / len(node.inputs))
    sketch.end_in(result)
    return sketch.edit(describe(node))


def _keeping_the_axis(survey: NetworkSurvey, node: Node) -> Edit | None:
    source, result, found = node.inputs[0], node.outputs[0], node.attributes
    if found["keepdims"]:
        return None
    axes, sketch = found.get("axes") or (found.get("axis", 0),), Sketch(survey, node)
    shape = tuple(1 if axis in axes else side for axis, side in enumerate(source.shape))
    kept = sketch.add(node.op, [source], shape, **{**found, "keepdims": 1})
    sketch.add("Squeeze", [kept], result, axes=axes)
    return sketch.edit(describe(node))


def _unsqueeze_as_reshape(survey: NetworkSurvey, node: Node) -> Edit | None:
    source, result, sketch = node.inputs[0], node.outputs[0], Sketch(survey, node)
    added = {axis % len(result.shape) for axis in node.attributes.get("axes", ())}
    first = next((axis for axis in range(len(result.shape)) if axis not in added), None)
    shape = tuple(-1 if axis == first else side for axis, side in enumerate(result.shape))
    sketch.add("Reshape", [source], result, shape=shape)
    return sketch.edit(describe(node), fixed_size=True)


def _one_axis_at_a_time(survey: NetworkSurvey, node: Node) -> Edit | None:
    sketch, tensor, found = Sketch(survey, node), node.inputs[0], node.attributes
    if len(node.inputs) > 1 or len(found["axes"]) < 2 or set(found["steps"]) != {1}:
        return None
    for axis, start, end in zip(found["axes"], found["starts"], found["ends"], strict=True):
        tensor = sketch.crop(tensor, {axis: range(start, end)})
    sketch.end_in(node.outputs[0])
    return sketch.edit(describe(node), fixed_size=True)


def _depth_to_space_as_transpose(survey: NetworkSurvey, node: Node) -> Edit | None:
    source, result, block = node.inputs[0], node.outputs[0], node.attributes["blocksize"]
    (batch, _, *plane), channels, sketch = source.shape, result.shape[1], Sketch(survey, node)
    if node.attributes.get("mode", "DCR") == "DCR":
        depth, order = (block, block, channels), (0, 3, 4, 1, 5, 2)
    else:
        depth, order = (channels, block, block), (0, 1, 4, 2, 5, 3)
    sketch.reshape(sketch.transpose(sketch.reshape(source, (batch, *depth, *plane)), order), result)
    return sketch.edit(describe(node), fixed_size=True)


def _from_simpler_arithmetic(survey: NetworkSurvey, node: Node) -> Edit | None:
    sketch = Sketch(survey, node)
    if node.inputs[0].dtype in FLOATS and len(node.outputs) == 1:
        arithmetic.FORMS[node.op](sketch, node)
    if not sketch.nodes or sketch.nodes[-1].outputs[0].shape != node.outputs[0].shape:
        return None
    sketch.end_in(node.outputs[0])
    return sketch.edit(describe(node), fixed_size=any(new.op == "Reshape" for new in sketch.nodes))


_FORMS: tuple[tuple[Sequence[str], Callable[[NetworkSurvey, Node], Edit | None]], ...] = (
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


def _supported_forms(survey: NetworkSurvey) -> Iterator[Edit]:
    for ops, form in _FORMS:
        yield from filter(None, (form(survey, node) for node in survey.nodes(*ops) if survey.falls_back(node)))


def _hard_swishes(survey: NetworkSurvey) -> Iterator[Edit]:
    for gate in survey.nodes("HardSigmoid"):
        product, found = survey.graph.sole_consumer(gate.outputs[0]), gate.attributes
        has_its_slope = isclose(found.get("alpha", 0.2), 1 / 6, rel_tol=1e-6) and found.get("beta", 0.5) == 0.5
        if has_its_slope and product and product.op == "Mul" and gate.inputs[0] in product.inputs:
            sketch = Sketch(survey, product)
            sketch.add("HardSwish", gate.inputs, product.outputs[0])
            yield sketch.edit(describe(gate))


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
