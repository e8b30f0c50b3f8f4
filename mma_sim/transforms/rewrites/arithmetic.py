"""Arithmetic, activations and norms that a release lacks, from the operators that it has.

Each function adds the nodes that compute a node's output, or adds none if it has no form for that node.
"""

from collections.abc import Callable
from math import isinf, prod

from mma_sim.graphs.graph import Node, Tensor
from mma_sim.transforms.edits.sketch import Sketch


def _negated(sketch: Sketch, node: Node, index: int) -> Tensor:
    operand = node.inputs[index]
    if operand.constant:
        return sketch.constant("weight", operand.shape, operand.dtype, lambda values: -values(node, index))
    return sketch.elementwise("Mul", operand, -1)


def _negation(sketch: Sketch, node: Node) -> None:
    _negated(sketch, node, 0)


def _difference(sketch: Sketch, node: Node) -> None:
    operands = node.inputs[0], _negated(sketch, node, 1)
    sketch.elementwise("Add", *sorted(operands, key=lambda tensor: tensor.constant))


def _magnitude(sketch: Sketch, node: Node) -> None:
    positive = sketch.elementwise("Relu", node.inputs[0])
    sketch.elementwise("Add", positive, sketch.elementwise("Relu", _negated(sketch, node, 0)))


def _power(sketch: Sketch, node: Node) -> None:
    base, exponent = node.inputs
    product = base
    for _ in range(int(exponent.scalar) - 1 if exponent.scalar in (2, 3) else 0):
        product = sketch.elementwise("Mul", product, base)


def _extremum(sketch: Sketch, node: Node) -> None:
    """Against a number, a Clip. Of two tensors, max(a, b) = a + relu(b - a) and min(a, b) = a - relu(a - b)."""
    if len(node.inputs) != 2:
        return
    first, second = sorted(node.inputs, key=lambda tensor: tensor.constant)
    if second.scalar is not None:
        bounds = (second.scalar, float("inf")) if node.op == "Max" else (float("-inf"), second.scalar)
        _add_clip(sketch, first, *bounds)
    elif not second.constant:
        larger, smaller = (second, first) if node.op == "Max" else (first, second)
        excess = sketch.elementwise("Relu", sketch.elementwise("Add", larger, sketch.elementwise("Mul", smaller, -1)))
        sketch.elementwise("Add", first, excess if node.op == "Max" else sketch.elementwise("Mul", excess, -1))


def _shifted_clip(sketch: Sketch, node: Node) -> None:
    if len(node.inputs) == 1 and node.attributes["min"] < node.attributes["max"]:
        _add_clip(sketch, node.inputs[0], node.attributes["min"], node.attributes["max"])


def _add_clip(sketch: Sketch, tensor: Tensor, low: float, high: float) -> None:
    """TIDL needs low <= 0 < high, so other bounds are moved there and back."""
    shift = 0 if low <= 0 < high else high - 1 if isinf(low) else low
    tensor = sketch.elementwise("Add", tensor, -shift) if shift else tensor
    tensor = sketch.add("Clip", [tensor], tensor.shape, min=low - shift, max=high - shift)
    if shift:
        sketch.elementwise("Add", tensor, shift)


def _hard_swish(sketch: Sketch, node: Node) -> None:
    x = node.inputs[0]
    sketch.elementwise("Mul", x, sketch.add("HardSigmoid", [x], x.shape, alpha=1 / 6, beta=0.5))


def _index_of_least(sketch: Sketch, node: Node) -> None:
    sketch.add("ArgMax", [_negated(sketch, node, 0)], node.outputs[0].shape, **node.attributes)


def _layer_norm(sketch: Sketch, node: Node) -> None:
    tensor = _add_norm(sketch, node, node.attributes["axis"])
    for op, operand in zip(("Mul", "Add"), node.inputs[1:], strict=False):
        tensor = sketch.elementwise(op, tensor, operand)


def _instance_norm(sketch: Sketch, node: Node) -> None:
    if len(node.feature_inputs) > 1:
        return
    tensor = _add_norm(sketch, node, 2)
    shape = (tensor.shape[1], *(1 for _ in tensor.shape[2:]))
    scale = sketch.constant("weight", shape, tensor.dtype, lambda values: values(node, 1))
    shift = sketch.constant("bias", shape, tensor.dtype, lambda values: values(node, 2))
    sketch.elementwise("Add", sketch.elementwise("Mul", tensor, scale), shift)


def _add_norm(sketch: Sketch, node: Node, first_axis: int) -> Tensor:
    """Normalise the axes from `first_axis` on, in the decomposition that TIDL fuses into a layer norm."""
    x = source = node.inputs[0]
    if first_axis < len(source.shape) - 1:
        x = sketch.reshape(source, (*source.shape[:first_axis], prod(source.shape[first_axis:])))

    def mean(tensor: Tensor) -> Tensor:
        return sketch.add("ReduceMean", [tensor], (*x.shape[:-1], 1), axes=(first_axis,), keepdims=1)

    centred = sketch.elementwise("Sub", x, mean(x))
    variance = mean(sketch.elementwise("Pow", centred, 2))
    deviation = sketch.elementwise("Sqrt", sketch.elementwise("Add", variance, node.attributes.get("epsilon", 1e-5)))
    normalised = sketch.elementwise("Div", centred, deviation)
    return normalised if x is source else sketch.reshape(normalised, source.shape)


FORMS: dict[str, Callable[[Sketch, Node], None]] = {
    "Neg": _negation,
    "Sub": _difference,
    "Abs": _magnitude,
    "Pow": _power,
    "Max": _extremum,
    "Min": _extremum,
    "Clip": _shifted_clip,
    "HardSwish": _hard_swish,
    "ArgMin": _index_of_least,
    "LayerNormalization": _layer_norm,
    "InstanceNormalization": _instance_norm,
}
