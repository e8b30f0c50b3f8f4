"""ONNX's own inference and reference code, for the rare operators. Imported only when a model has one."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import onnx
from onnx import helper, numpy_helper

from mma_sim.errors import InputError
from mma_sim.graphs.onnx_reader.limits import MAX_RANK
from mma_sim.graphs.onnx_reader.protos import DTYPE_CODES, declared_shape, dtype_name
from mma_sim.graphs.onnx_reader.scopes import TensorType
from mma_sim.graphs.onnx_reader.values import OnnxValue, OperatorCall, UnknownValueError


def is_standard(op: str) -> bool:
    return onnx.defs.has(op)


def inferred_types(call: OperatorCall, domain: str, outer: Mapping[str, OnnxValue]) -> list[TensorType] | None:
    """The types of `call`'s outputs, if ONNX can tell them. `outer` holds what its subgraphs read from outside."""
    try:
        schema = onnx.defs.get_schema(call.op, min(call.opset, onnx.defs.onnx_opset_version()), domain)
    except onnx.defs.SchemaError:
        return None
    node = _node(call, domain)
    operands = {name: value for name, value in zip(node.input, call.inputs, strict=True) if value}
    types = {name: _type(value) for name, value in {**outer, **operands}.items()}
    data = {}
    for name, value in operands.items():
        if len(value.tensor.shape) <= 1 and value.tensor.elements <= 2 * MAX_RANK:
            with suppress(UnknownValueError):
                call.constants.numbers(value)
                data[name] = numpy_helper.from_array(value.as_array(), name)
    opsets = [helper.make_opsetid(domain, call.opset)]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError, ValueError) as error:
        raise InputError(f"ONNX finds it invalid: {str(error).strip().splitlines()[0]}") from None
    results: list[TensorType] = []
    for name in node.output:
        info = helper.make_value_info(name, inferred.get(name, onnx.TypeProto()))
        shape = declared_shape(info) if name else ()
        dims = tuple(dim for dim in shape or () if isinstance(dim, int))
        if dims != shape:
            return None
        results.append((dims, dtype_name(info.type.tensor_type.elem_type) if name else ""))
    return results


def evaluate(call: OperatorCall, arrays: list[Any]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    if any(attribute.HasField("g") for attribute in call.attribute_protos):
        raise InputError("subgraphs are not run")
    node = _node(call, "")
    inputs = {name: array for name, array in zip(node.input, arrays, strict=True) if name}
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], "constant", [onnx.ValueInfoProto(name=name) for name in inputs], outputs)
    results = iter(ReferenceEvaluator(graph, opsets={"": call.opset}).run(None, inputs))
    return [next(results) if name else None for name in node.output]


def _node(call: OperatorCall, domain: str) -> onnx.NodeProto:
    node = helper.make_node(
        call.op,
        [f"input {index + 1}" if value else "" for index, value in enumerate(call.inputs)],
        [f"output {index + 1}" if name else "" for index, name in enumerate(call.output_names)],
        domain=domain,
    )
    node.attribute.extend(call.attribute_protos)
    return node


def _type(value: OnnxValue) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(DTYPE_CODES[value.tensor.dtype], value.tensor.shape)
