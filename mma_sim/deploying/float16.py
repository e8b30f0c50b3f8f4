"""A float16 model as the float32 one that TIDL reads. TIDL then chooses the precision itself."""

import numpy as np
import onnx_ir as ir


def to_float32(model: ir.Model) -> None:
    """Every float16 tensor becomes float32. The model must be frozen, so that its constants are initializers."""
    for graph in model.graphs():
        for value in (*graph.inputs, *graph.initializers.values(), *(out for node in graph for out in node.outputs)):
            if value.const_value is not None and value.const_value.dtype == ir.DataType.FLOAT16:
                value.const_value = ir.tensor(value.const_value.numpy().astype(np.float32), name=value.name)
            if value.dtype == ir.DataType.FLOAT16:
                value.dtype = ir.DataType.FLOAT
        for node in graph:
            if node.op_type == "Cast" and node.attributes["to"].value == ir.DataType.FLOAT16:
                node.attributes.add(ir.AttrInt64("to", int(ir.DataType.FLOAT)))
