"""A few of a model's nodes as a model of their own, for onnxruntime to run."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from mma_sim.graphs.graph import Tensor
from mma_sim.transforms.onnx import editing


def part_computing(
    results: Sequence[ir.Value], tensors: Mapping[str, Tensor], inner: Collection[str], whole: ir.Model
) -> onnx.ModelProto:
    """The nodes that compute `results`, as a model whose inputs are the nearest `tensors` that are not `inner`."""
    nodes: dict[ir.Node, None] = {}
    inputs: dict[str, Tensor] = {}
    pending = list(results)
    while pending:
        value = pending.pop()
        if (name := str(value.name)) in tensors and name not in inner:
            inputs[name] = tensors[name]
        elif (node := value.producer()) is not None and node not in nodes:
            nodes[node] = None
            pending += editing.operands(node)
    return part_model(list(reversed(nodes)), inputs.values(), [str(value.name) for value in results], whole)


def part_model(
    nodes: Sequence[ir.Node], inputs: Iterable[Tensor], outputs: Iterable[str], whole: ir.Model
) -> onnx.ModelProto:
    """`nodes` with their weights, at the opsets of `whole`. The inputs may have any shape."""
    model = onnx.ModelProto(ir_version=max(whole.ir_version, editing.FIRST_IR_WITH_FREE_INITIALIZERS))
    model.opset_import.extend(helper.make_opsetid(*opset) for opset in whole.opset_imports.items())
    graph = model.graph
    graph.name = "part"
    for tensor in inputs:
        dtype = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
        graph.input.append(helper.make_tensor_value_info(tensor.name, dtype, None))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    graph.node.extend(map(ir.serde.serialize_node, nodes))
    for value in dict.fromkeys(value for node in nodes for value in editing.operands(node)):
        if value.const_value is not None and value.producer() is None:
            ir.serde.serialize_tensor_into(graph.initializer.add(), value.const_value)
            graph.initializer[-1].name = str(value.name)
    return model
