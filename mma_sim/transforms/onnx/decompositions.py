"""An operator that an older opset lacks, as the simpler ones that define it."""

from math import sqrt

import onnx
import onnx_ir as ir

from mma_sim.transforms.onnx import editing
from mma_sim.transforms.onnx.replacement import CannotLowerError, Replacement, rank_of, setting

_FIRST_OPSET_WITH_AXES_AS_INPUT = 18


def decompose(node: ir.Node, own_opset: int, names: set[str]) -> bool:
    """Replace `node` with operators of `own_opset`, if ONNX defines it so. `names` are those that the model uses."""
    schema, new = onnx.defs.get_schema(node.op_type, own_opset), Replacement(node, names)
    if node.op_type in ("LayerNormalization", "RMSNormalization") and not any(value.name for value in node.outputs[1:]):
        _normalisation(node, new, own_opset)
    elif node.op_type == "Gelu" and setting(node, "approximate", "none") == "none":
        _gelu(node, new)
    elif schema.has_context_dependent_function or schema.has_function:  # type: ignore[attr-defined]
        _inline(node, new, schema, _definition(node, schema, own_opset))
    else:
        return False
    return True


def _normalisation(node: ir.Node, new: Replacement, opset: int) -> None:
    """In the pattern that exporters write and TIDL fuses. ONNX's own definitions compute with shapes."""
    source, scale, bias, *_ = *node.inputs, None
    axis = setting(node, "axis", -1)
    axes = list(range(axis if axis < 0 else axis - rank_of(node), 0))

    def mean(value: ir.Value | None) -> ir.Value:
        if opset < _FIRST_OPSET_WITH_AXES_AS_INPUT:
            return new.add("ReduceMean", value, axes=axes)
        return new.add("ReduceMean", value, new.constant(axes, "int64"))

    centred = new.add("Sub", source, mean(source)) if node.op_type == "LayerNormalization" else source
    variance = mean(new.add("Pow", centred, _constant_like(source, 2, new)))
    epsilon = _constant_like(source, setting(node, "epsilon", 1e-5), new)
    deviation = new.add("Sqrt", new.add("Add", variance, epsilon))
    scaled = new.add("Mul", new.add("Div", centred, deviation), scale)
    new.finish(scaled if bias is None else new.add("Add", scaled, bias))


def _gelu(node: ir.Node, new: Replacement) -> None:
    """In the one order that TIDL fuses, which is not that of ONNX's definition."""
    source = node.inputs[0]

    def number(value: float) -> ir.Value:
        return _constant_like(source, value, new)

    gate = new.add("Add", new.add("Erf", new.add("Div", source, number(sqrt(2)))), number(1))
    new.finish(new.add("Mul", new.add("Mul", source, gate), number(0.5)))


def _constant_like(source: ir.Value | None, value: float, new: Replacement) -> ir.Value:
    if source is not None and source.dtype is not None:
        return new.constant(value, source.dtype.numpy())
    return new.add("CastLike", new.constant(value, "float32"), source)  # as in a function, whose types are open


def _definition(node: ir.Node, schema: onnx.defs.OpSchema, opset: int) -> onnx.FunctionProto:
    """The body that ONNX gives the operator. It may depend on the node's attributes and types."""
    if any(attribute.is_ref() for attribute in node.attributes.values()):
        raise CannotLowerError("an attribute of it is set by the function's caller")
    types = [_type_of(value).SerializeToString() for value in node.inputs]
    try:
        if schema.has_context_dependent_function:  # type: ignore[attr-defined]
            proto = ir.serde.serialize_node(node).SerializeToString()
            body = schema.get_context_dependent_function_with_opset_version(opset, proto, types)  # type: ignore[attr-defined]
        else:
            body = schema.get_function_with_opset_version(opset)  # type: ignore[attr-defined]
    except (RuntimeError, ValueError, IndexError):
        body = b""
    function = onnx.FunctionProto.FromString(body)
    if not function.node or any(attribute.HasField("g") for step in function.node for attribute in step.attribute):
        raise CannotLowerError("ONNX has no plain definition of it for these inputs")
    return function


def _type_of(value: ir.Value | None) -> onnx.TypeProto:
    return onnx.TypeProto() if value is None else ir.serde.serialize_value(value).type


def _inline(node: ir.Node, new: Replacement, schema: onnx.defs.OpSchema, function: onnx.FunctionProto) -> None:
    defaults = (item.default_value for item in schema.attributes.values() if item.default_value.type)
    arguments = {proto.name: ir.serde.deserialize_attribute(proto) for proto in defaults} | dict(node.attributes)
    values = dict(zip(function.input, node.inputs, strict=False))
    for step in function.node:
        attributes = []
        for proto in step.attribute:
            if not proto.ref_attr_name:
                attributes.append(ir.serde.deserialize_attribute(proto))
            elif (argument := arguments.get(proto.ref_attr_name)) is not None:
                attributes.append(ir.Attr(proto.name, argument.type, argument.value))
        op = "Add" if step.op_type == "Sum" and len(step.input) == 2 else step.op_type  # TIDL has no Sum
        outputs = new.add_node(op, map(values.get, step.input), attributes, len(step.output))
        values.update((name, value) for name, value in zip(step.output, outputs, strict=True) if name)
    new.finish(*(values.get(name) or ir.Value() for name in function.output))
    editing.remove_unused(values.values())  # such as what serves an optional output
