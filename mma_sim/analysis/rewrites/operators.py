"""Operators in a spelling that TIDL takes."""

from collections.abc import Callable, Iterator
from math import isclose

from mma_sim.analysis.edits.edit import Edit
from mma_sim.analysis.edits.sketch import Sketch, describe
from mma_sim.analysis.edits.survey import Change, Survey
from mma_sim.analysis.rewrites import arrays
from mma_sim.graphs.graph import Node, Tensor


def _softmax_over_width(survey: Survey, node: Node) -> Edit | None:
    source, axis = node.inputs[0], node.attributes["axis"]
    order = (*range(axis), *range(axis + 1, len(source.shape)), axis)
    sketch = Sketch(survey, node)
    moved = sketch.add("Transpose", [source], tuple(source.shape[index] for index in order), perm=order)
    shares = sketch.add("Softmax", [moved], moved.shape, axis=len(order) - 1)
    sketch.add("Transpose", [shares], node.outputs[0], perm=tuple(map(order.index, range(len(order)))))
    return sketch.edit(describe(node))


def _gemm_as_product(survey: Survey, node: Node) -> Edit | None:
    sketch, found, result = Sketch(survey, node), node.attributes, node.outputs[0]

    def operand(index: int, transposed: bool, factor: float) -> Tensor:
        tensor = node.inputs[index]
        shape = tensor.shape[::-1] if transposed else tensor.shape
        if tensor.constant:
            turn = (lambda array: array.T) if transposed else (lambda array: array)
            return sketch.constant("weight", shape, tensor.dtype, lambda values: factor * turn(values(node, index)))
        tensor = sketch.add("Transpose", [tensor], shape, perm=(1, 0)) if transposed else tensor
        return tensor if factor == 1 else sketch.add("Mul", [tensor, _number(sketch, factor, tensor)], shape)

    factors = [operand(0, found["transA"], 1), operand(1, found["transB"], found.get("alpha", 1))]
    product = sketch.add("MatMul", factors, result.shape if len(node.inputs) > 2 else result)
    if len(node.inputs) > 2:
        sketch.add("Add", [product, operand(2, False, found.get("beta", 1))], result)
    return sketch.edit(describe(node))


def _gather_as_slice(survey: Survey, node: Node) -> Edit | None:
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


def _two_at_a_time(survey: Survey, node: Node) -> Edit | None:
    result, (total, *others) = node.outputs[0], node.inputs
    if not others or any(tensor.constant or tensor.shape != result.shape for tensor in node.inputs):
        return None
    sketch = Sketch(survey, node)
    steps = [(node.op if node.op in ("Max", "Min") else "Add", tensor) for tensor in others]
    steps += [("Mul", _number(sketch, 1 / len(node.inputs), result))] if node.op == "Mean" else []
    for index, (op, operand) in enumerate(steps, 1):
        total = sketch.add(op, [total, operand], result if index == len(steps) else result.shape)
    return sketch.edit(describe(node))


def _keeping_the_axis(survey: Survey, node: Node) -> Edit | None:
    source, result, found = node.inputs[0], node.outputs[0], node.attributes
    if found["keepdims"]:
        return None
    axes, sketch = found.get("axes") or (found.get("axis", 0),), Sketch(survey, node)
    shape = tuple(1 if axis in axes else side for axis, side in enumerate(source.shape))
    kept = sketch.add(node.op, [source], shape, **{**found, "keepdims": 1})
    sketch.add("Squeeze", [kept], result, axes=axes)
    return sketch.edit(describe(node))


def _number(sketch: Sketch, value: float, like: Tensor) -> Tensor:
    return sketch.constant("factor", (), like.dtype, lambda values: arrays.filled((), value))


_RESPELLINGS: dict[str, Callable[[Survey, Node], Edit | None]] = {
    "Softmax": _softmax_over_width,
    "Gemm": _gemm_as_product,
    "Gather": _gather_as_slice,
    **dict.fromkeys(("Sum", "Mean", "Max", "Min"), _two_at_a_time),
    **dict.fromkeys(("ArgMax", "ArgMin", "ReduceMax", "ReduceMin"), _keeping_the_axis),
}


def _respelled(survey: Survey) -> Iterator[Edit]:
    refused = filter(survey.falls_back, survey.nodes(*_RESPELLINGS))
    return filter(None, (_RESPELLINGS[node.op](survey, node) for node in refused))


def _hard_swishes(survey: Survey) -> Iterator[Edit]:
    for gate in survey.nodes("HardSigmoid"):
        product, found = survey.graph.sole_consumer(gate.outputs[0]), gate.attributes
        has_its_slope = isclose(found.get("alpha", 0.2), 1 / 6, rel_tol=1e-6) and found.get("beta", 0.5) == 0.5
        if has_its_slope and product and product.op == "Mul" and gate.inputs[0] in product.inputs:
            sketch = Sketch(survey, product)
            sketch.add("HardSwish", gate.inputs, product.outputs[0])
            yield sketch.edit(describe(gate))


RESPELLED = Change(
    "respell",
    "Operators in a supported form",
    "Softmax over the width, Gemm as MatMul and Add, Gather as Slice, two inputs at a time, keepdims on.",
    _respelled,
    exact=True,
)
HARD_SWISH = Change(
    "hard-swish", "Hard swish as one node", "x * HardSigmoid(x) takes two layers.", _hard_swishes, exact=True
)
