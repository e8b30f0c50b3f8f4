"""An Edit's new nodes and constants as ONNX, in the form that one opset gives each operator."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isinf
from operator import mod
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from mma_sim.graphs.graph import Node, Tensor
from mma_sim.graphs.onnx_reader.limits import MAX_STORED_BYTES
from mma_sim.transforms.edits.edit import Array, ConstantValues, Edit

_FIRST_OPSET_WITH_SIZES = 11
_FLOAT_SETTINGS = ("roi", "scales")  # Resize's; any other setting is an int64, or of the data's own type


@dataclass
class Translation:
    """Nodes that belong to no graph yet. `inputs` stand for the model's tensors of the same names."""

    inputs: dict[str, ir.Value]
    nodes: list[ir.Node] = field(default_factory=list)
    initializers: list[ir.Value] = field(default_factory=list)

    @property
    def outputs(self) -> list[ir.Value]:
        return [value for node in self.nodes for value in node.outputs]

    def add_initializer(self, name: str, array: "Array | None") -> ir.Value:
        self.initializers.append(ir.Value(name=name, const_value=None if array is None else ir.Tensor(array)))
        return self.initializers[-1]


def missing_operator(edit: Edit, opset: int) -> str | None:
    """An operator of `edit` that `opset` does not have. Before 13, Softmax flattens the axes from its own on."""
    for node in edit.added:
        if not onnx.defs.has(node.op, opset) or (node.op == "Softmax" and opset < 13):
            return node.op
    return None


def translate(edit: Edit, opset: int, values: ConstantValues | None) -> Translation:
    """Without `values`, the new weights are only named."""
    result = Translation({name: ir.Value(name=name) for name in sorted(edit.needed)})
    known = result.inputs | {tensor.name: ir.Value(name=tensor.name) for node in edit.added for tensor in node.outputs}
    for node in edit.added:
        inputs: list[ir.Value | None] = []
        for index, tensor in enumerate(node.inputs):
            # A weight that is taken over as it is gets a name of its own: the file may have it in another layout.
            name = f"{node.name}_input_{index}" if tensor.constant and tensor.name not in edit.recipes else tensor.name
            if name not in known:
                known[name] = result.add_initializer(name, _weight(edit, tensor, values) if values else None)
            inputs.append(known[name])
        outputs = [known[tensor.name] for tensor in node.outputs]
        _add_node(result, node, inputs, outputs, onnx.defs.get_schema(node.op, opset))
    return result


def _weight(edit: Edit, tensor: Tensor, values: ConstantValues) -> Array:
    """A new node's weight: computed by its recipe, or else copied from a removed node."""
    with np.errstate(all="ignore"):  # weights that overflow are caught when the rewrite is run
        if tensor.name in edit.recipes:
            array = edit.recipes[tensor.name](values)
        else:
            array = next(values(node, node.inputs.index(tensor)) for node in edit.removed if tensor in node.inputs)
        return np.asarray(array).astype(tensor.dtype).reshape(tensor.shape)


def _add_node(
    result: Translation, node: Node, inputs: list[ir.Value | None], outputs: list[ir.Value], schema: onnx.defs.OpSchema
) -> None:
    """Each of the node's settings becomes an attribute or an input, whichever the schema has by that name."""
    settings = _settings(node, schema.since_version)
    for formal in schema.inputs[len(inputs) :]:
        if formal.name not in settings and formal.option != formal.option.Single:
            inputs.append(None)
            continue
        dtype = "float32" if formal.name in _FLOAT_SETTINGS else "int64"
        if formal.type_str == schema.inputs[0].type_str:
            dtype = node.inputs[0].dtype
        array = np.array(settings.get(formal.name, ()), dtype)
        inputs.append(_setting_input(result, f"{node.name}_{formal.name}", array))
    while inputs[-1] is None:
        inputs.pop()
    attributes = [
        schema_attribute(schema, name, value) for name, value in settings.items() if name in schema.attributes
    ]
    result.nodes.append(ir.Node("", node.op, inputs, attributes, outputs=outputs, name=node.name))


def _settings(node: Node, opset: int) -> Mapping[str, Any]:
    """The node's attributes under ONNX's names, with those that a Graph leaves to the output's shape."""
    settings = {name: value for name, value in node.attributes.items() if name != "auto_pad"}  # pads say the same
    old, new = node.inputs[0].shape, node.outputs[0].shape
    if node.op == "Clip":
        return {name: bound for name, bound in settings.items() if not isinf(bound)}
    if node.op == "Pad" and "value" in settings:
        settings["constant_value"] = settings["value"]
    elif node.op in ("Reshape", "Expand"):
        settings.setdefault("shape", new)
    elif node.op == "Split":
        settings.setdefault("split", [tensor.shape[settings["axis"]] for tensor in node.outputs])
    elif node.op == "Tile":
        settings.setdefault("repeats", [after // before for before, after in zip(old, new, strict=True)])
    elif (
        node.op == "Resize"
        and "scales" not in settings
        and any(map(mod, new, old))
        and opset >= _FIRST_OPSET_WITH_SIZES
    ):
        settings.setdefault("sizes", new)  # a scale that is not whole may round to another size
    elif node.op == "Resize" and "sizes" not in settings:
        settings.setdefault("scales", [after / before for before, after in zip(old, new, strict=True)])
    return settings


def _setting_input(result: Translation, name: str, array: Array) -> ir.Value:
    if array.nbytes <= MAX_STORED_BYTES or array.dtype != np.int64:
        return result.add_initializer(name, array)
    # The reader takes so large a tensor for a weight and steps over it, but it reads a list of any length.
    value = ir.Value(name=name)
    listed = ir.AttrInt64s("value_ints", array.tolist())
    result.nodes.append(ir.Node("", "Constant", [], [listed], outputs=[value], name=name))
    return value


def schema_attribute(schema: onnx.defs.OpSchema, name: str, value: Any) -> ir.Attr:
    """An attribute of the type that `schema` asks for, whether `value` is an int or a float, a tuple or a list."""
    kind = ir.AttributeType[schema.attributes[name].type.name]  # type: ignore[attr-defined]
    if kind == ir.AttributeType.INTS:
        return ir.AttrInt64s(name, [int(item) for item in value])
    if kind == ir.AttributeType.FLOATS:
        return ir.AttrFloat32s(name, [float(item) for item in value])
    if kind == ir.AttributeType.INT:
        return ir.AttrInt64(name, int(value))
    return ir.AttrFloat32(name, float(value)) if kind == ir.AttributeType.FLOAT else ir.Attr(name, kind, value)
