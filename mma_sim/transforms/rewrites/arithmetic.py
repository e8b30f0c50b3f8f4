"""Arithmetic, activations and norms that a release lacks, from the operators that it has.

Each function adds the nodes that compute a node's output, or adds none if it has no form for that node.
"""

from collections.abc import Callable
from math import isinf, prod

from mma_sim.graphs.graph import Node, Tensor
from mma_sim.transforms.edits.builder import EditBuilder


def _negated(builder: EditBuilder, node: Node, index: int) -> Tensor:
    operand = node.inputs[index]
    if operand.constant:
        return builder.constant("weight", operand.shape, operand.dtype, lambda values: -values(node, index))
    return builder.elementwise("Mul", operand, -1)


def _negation(builder: EditBuilder, node: Node) -> None:
    _negated(builder, node, 0)


def _difference(builder: EditBuilder, node: Node) -> None:
    operands = node.inputs[0], _negated(builder, node, 1)
    builder.elementwise("Add", *sorted(operands, key=lambda tensor: tensor.constant))


def _magnitude(builder: EditBuilder, node: Node) -> None:
    positive = builder.elementwise("Relu", node.inputs[0])
    builder.elementwise("Add", positive, builder.elementwise("Relu", _negated(builder, node, 0)))


def _power(builder: EditBuilder, node: Node) -> None:
    base, exponent = node.inputs
    product = base
    for _ in range(int(exponent.scalar) - 1 if exponent.scalar in (2, 3) else 0):
        product = builder.elementwise("Mul", product, base)


def _extremum(builder: EditBuilder, node: Node) -> None:
    """Against a number, a Clip. Of two tensors, max(a, b) = a + relu(b - a) and min(a, b) = a - relu(a - b)."""
    if len(node.inputs) != 2:
        return
    first, second = sorted(node.inputs, key=lambda tensor: tensor.constant)
    if second.scalar is not None:
        bounds = (second.scalar, float("inf")) if node.op == "Max" else (float("-inf"), second.scalar)
        _add_clip(builder, first, *bounds)
    elif not second.constant:
        larger, smaller = (second, first) if node.op == "Max" else (first, second)
        excess = builder.elementwise(
            "Relu", builder.elementwise("Add", larger, builder.elementwise("Mul", smaller, -1))
        )
        builder.elementwise("Add", first, excess if node.op == "Max" else builder.elementwise("Mul", excess, -1))


def _shifted_clip(builder: EditBuilder, node: Node) -> None:
    if len(node.inputs) == 1 and node.attributes["min"] < node.attributes["max"]:
        _add_clip(builder, node.inputs[0], node.attributes["min"], node.attributes["max"])


def _add_clip(builder: EditBuilder, tensor: Tensor, low: float, high: float) -> None:
    """TIDL needs low <= 0 < high, so other bounds are moved there and back."""
    shift = 0 if low <= 0 < high else high - 1 if isinf(low) else low
    tensor = builder.elementwise("Add", tensor, -shift) if shift else tensor
    tensor = builder.add("Clip", [tensor], tensor.shape, min=low - shift, max=high - shift)
    if shift:
        builder.elementwise("Add", tensor, shift)


def _hard_swish(builder: EditBuilder, node: Node) -> None:
    x = node.inputs[0]
    builder.elementwise("Mul", x, builder.add("HardSigmoid", [x], x.shape, alpha=1 / 6, beta=0.5))


def _index_of_least(builder: EditBuilder, node: Node) -> None:
    builder.add("ArgMax", [_negated(builder, node, 0)], node.outputs[0].shape, **node.attributes)


def _layer_norm(builder: EditBuilder, node: Node) -> None:
    tensor = _add_norm(builder, node, node.attributes["axis"])
    for op, operand in zip(("Mul", "Add"), node.inputs[1:], strict=False):
        tensor = builder.elementwise(op, tensor, operand)


def _instance_norm(builder: EditBuilder, node: Node) -> None:
    if len(node.feature_inputs) > 1:
        return
    tensor = _add_norm(builder, node, 2)
    shape = (tensor.shape[1], *(1 for _ in tensor.shape[2:]))
    scale = builder.constant("weight", shape, tensor.dtype, lambda values: values(node, 1))
    shift = builder.constant("bias", shape, tensor.dtype, lambda values: values(node, 2))
    builder.elementwise("Add", builder.elementwise("Mul", tensor, scale), shift)


def _add_norm(builder: EditBuilder, node: Node, first_axis: int) -> Tensor:
    """Normalise the axes from `first_axis` on, in the decomposition that TIDL fuses into a layer norm."""
    x = source = node.inputs[0]
    if first_axis < len(source.shape) - 1:
        x = builder.reshape(source, (*source.shape[:first_axis], prod(source.shape[first_axis:])))

    def mean(tensor: Tensor) -> Tensor:
        return builder.add("ReduceMean", [tensor], (*x.shape[:-1], 1), axes=(first_axis,), keepdims=1)

    centred = builder.elementwise("Sub", x, mean(x))
    variance = mean(builder.elementwise("Pow", centred, 2))
    deviation = builder.elementwise("Sqrt", builder.elementwise("Add", variance, node.attributes.get("epsilon", 1e-5)))
    normalised = builder.elementwise("Div", centred, deviation)
    return normalised if x is source else builder.reshape(normalised, source.shape)


FORMS: dict[str, Callable[[EditBuilder, Node], None]] = {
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
