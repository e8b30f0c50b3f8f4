"""Nodes that are constants, and operators that decompose into those in the table of shape rules."""

from collections.abc import Mapping
from math import prod

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Tensor
from mma_sim.graphs.onnx_reader.ordering import FileNode
from mma_sim.graphs.onnx_reader.protos import DTYPE_CODES, attribute_values, dtype_name
from mma_sim.graphs.onnx_reader.scopes import NameScope
from mma_sim.graphs.onnx_reader.tracer import Expansion, Results, ShapeTracer
from mma_sim.graphs.onnx_reader.values import OnnxValue, OperatorCall, checked_shape, listed_value, stored_value

_ONNXRUNTIME = "com.microsoft"
_LISTED_DTYPES = {"value_int": "int64", "value_float": "float32", "value_string": "object"}


def _constant(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    name = tracer.tensor_names.take(call.output_names[0])
    for key, value in call.attributes.items():
        if key == "value" and hasattr(value, "data_type"):
            return [stored_value(name, value)]
        if key == "sparse_value" and hasattr(value, "indices"):
            return [
                OnnxValue(
                    Tensor(name, checked_shape(tuple(value.dims), name), dtype_name(value.values.data_type), True)
                )
            ]
        if dtype := _LISTED_DTYPES.get(str(key).removesuffix("s")):
            numbers, shape = (value, (len(value),)) if isinstance(value, tuple) else ((value,), ())
            return [OnnxValue(Tensor(name, shape, dtype, True), None, None if dtype == "object" else numbers)]
    raise InputError("it holds no value")


def _shape(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    dims = call.shape()[call.attributes.get("start") : call.attributes.get("end")]
    numbers, shape = (dims, (len(dims),)) if call.op == "Shape" else ((prod(dims),), ())
    return [listed_value(tracer.tensor_names.take(call.output_names[0]), numbers, shape, bounded=call.bounded)]


def _cast_like(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    call.written_as = call.op
    return tracer.apply(call, "Cast", call.inputs[:1], call.output_names, to=DTYPE_CODES[call.input(1).tensor.dtype])


def _gemm(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    """From opset 29, Gemm's first operand may have any rank. It is then a MatMul, and an Add for the bias."""
    name, rank = call.output_names[0], len(call.shape())
    if rank == 2 or call.opset < 29:
        return tracer.emit_by_rule(call)
    left, right, *_ = [*call.inputs, None]
    if call.attributes.get("transA") and rank > 2:
        perm = (*range(rank - 2), rank - 1, rank - 2)
        (left,) = tracer.apply(call, "Transpose", [left], [f"{name}/left"], perm=perm)
    if call.attributes.get("transB"):
        (right,) = tracer.apply(call, "Transpose", [right], [f"{name}/right"])
    product = tracer.apply(call, "MatMul", [left, right], [f"{name}/product" if call.has(2) else name])
    return tracer.apply(call, "Add", [*product, call.input(2)], [name]) if call.has(2) else product


def _plain(op: str, operands: tuple[int, ...] | slice, dtype: str = "") -> Expansion:
    """Reads a node as `op` on the inputs at `operands`, which leaves out its scales and zero points."""

    def read(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
        if call.attributes.get("channels_last"):
            raise InputError("it was laid out for one runtime; give the model as it was before that optimisation")
        call.attributes = attribute_values(call.attribute_protos, checked=True)
        indices = range(len(call.inputs))[operands] if isinstance(operands, slice) else operands
        call.written_as = "" if call.op == op else call.op
        call.op, call.opset = op, scope.opsets.get("", 1)
        call.inputs = [call.inputs[index] if call.has(index) else None for index in indices]
        return tracer.emit_by_rule(call, dtype)

    return read


def _fused(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    """onnxruntime's FusedConv and FusedGemm: the operator, then an optional sum, then an activation."""
    name, call.written_as = call.output_names[0], call.op
    call.attributes = attribute_values(call.attribute_protos, checked=True)
    activation = call.attributes.get("activation", "Identity")
    if activation not in ("Clip", "HardSigmoid", "Identity", "LeakyRelu", "Relu", "Sigmoid", "Tanh"):
        raise InputError(f"its activation '{activation}' is not known")
    own = {key: value for key, value in call.attributes.items() if not str(key).startswith("activation")}
    results = tracer.apply(call, call.op.removeprefix("Fused"), call.inputs[:3], [f"{name}/linear"], **own)
    if call.has(3):
        results = tracer.apply(call, "Add", [results[0], call.inputs[3]], [f"{name}/sum"])
    keys = ("min", "max") if activation == "Clip" else ("alpha", "beta")
    parameters = dict(zip(keys, call.attributes.get("activation_params", ()), strict=False))
    return tracer.apply(call, activation, results, [name], **parameters)


DECOMPOSITIONS: Mapping[tuple[str, str], Expansion] = {
    ("", "Constant"): _constant,
    ("", "Shape"): _shape,
    ("", "Size"): _shape,
    ("", "CastLike"): _cast_like,
    ("", "Gemm"): _gemm,
    ("", "QLinearConv"): _plain("Conv", (0, 3, 8)),
    ("", "QLinearMatMul"): _plain("MatMul", (0, 3)),
    ("", "ConvInteger"): _plain("Conv", (0, 1), "int32"),
    ("", "MatMulInteger"): _plain("MatMul", (0, 1), "int32"),
    (_ONNXRUNTIME, "FusedConv"): _fused,
    (_ONNXRUNTIME, "FusedGemm"): _fused,
    (_ONNXRUNTIME, "QGemm"): _plain("Gemm", (0, 3, 6)),
    (_ONNXRUNTIME, "QLinearConcat"): _plain("Concat", slice(2, None, 3)),
    (_ONNXRUNTIME, "QLinearWhere"): _plain("Where", (0, 1, 4)),
    (_ONNXRUNTIME, "DynamicQuantizeMatMul"): _plain("MatMul", (0, 1)),
    **{(_ONNXRUNTIME, f"QLinear{op}"): _plain(op, (0, 3)) for op in ("Add", "Mul")},
    **{
        (_ONNXRUNTIME, f"QLinear{op}"): _plain(op, (0,))
        for op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
    **{
        (_ONNXRUNTIME, op): _plain(op, slice(None))
        for op in ("DequantizeLinear", "Gelu", "GridSample", "QuantizeLinear")
    },
}
