"""An Edit's new nodes and constants as ONNX, in the spelling of one opset."""

from math import isinf
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mma_sim.analysis.edits.edit import Edit, Values
from mma_sim.graphs.graph import Node, Shape, Tensor


class Translation(NamedTuple):
    nodes: list[onnx.NodeProto]
    initializers: list[onnx.TensorProto]


def missing_operator(edit: Edit, opset: int) -> str | None:
    """An operator of `edit` that `opset` does not have. Before 13, Softmax flattens the axes from its own on."""
    for node in edit.added:
        if not onnx.defs.has(node.op, opset) or (node.op == "Softmax" and opset < 13):
            return node.op
    return None


def translate(edit: Edit, opset: int, values: Values | None) -> Translation:
    """Without `values`, the new weights are only named."""
    result = Translation([], [])
    with np.errstate(all="ignore"):  # weights that overflow are caught when the rewrite is run
        for node in edit.added:
            for tensor in node.inputs:
                if tensor.constant and not values:
                    result.initializers.append(onnx.TensorProto(name=tensor.name))
                elif tensor.constant and values:
                    array = np.asarray(edit.recipes[tensor.name](values)).astype(tensor.dtype).reshape(tensor.shape)
                    result.initializers.append(numpy_helper.from_array(array, tensor.name))
            _add_node(result, node, opset)
    return result


def value_info(tensor: Tensor, shape: Shape | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)), shape)


def _add_node(result: Translation, node: Node, opset: int) -> None:
    """Each of the node's settings becomes an attribute or an input, whichever the opset's schema has by that name."""
    schema = onnx.defs.get_schema(node.op, opset)
    settings: dict[str, Any] = {
        name: value for name, value in node.attributes.items() if not (isinstance(value, float) and isinf(value))
    }
    inputs = [tensor.name for tensor in node.inputs]
    for formal in schema.inputs[len(inputs) :]:
        inputs.append(f"{node.name}_{formal.name}" if formal.name in settings else "")
        if inputs[-1]:
            dtype = node.inputs[0].dtype if node.op == "Clip" else "int64"
            result.initializers.append(numpy_helper.from_array(np.array(settings[formal.name], dtype), inputs[-1]))
    while not inputs[-1]:
        inputs.pop()
    attributes = {name: value for name, value in settings.items() if name in schema.attributes}
    outputs = [tensor.name for tensor in node.outputs]
    result.nodes.append(helper.make_node(node.op, inputs, outputs, node.name, **attributes))
