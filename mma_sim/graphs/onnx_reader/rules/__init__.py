"""The table of shape rules. Operators that are not in it go to ONNX's own inference."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Shape
from mma_sim.graphs.onnx_reader.protos import dtype_name
from mma_sim.graphs.onnx_reader.rules import arithmetic, layout, selection, windows
from mma_sim.graphs.onnx_reader.values import OperatorCall

_Dtypes = Callable[[OperatorCall], tuple[str, ...]]


def _like(index: int, *others: str) -> _Dtypes:
    return lambda call: (call.input(index).tensor.dtype, *others)


def _fixed(*dtypes: str) -> _Dtypes:
    return lambda call: dtypes


def _cast(call: OperatorCall) -> tuple[str, ...]:
    return (dtype_name(call.required("to")),)


def _filled(call: OperatorCall) -> tuple[str, ...]:
    if "value" not in call.attributes:
        return ("float32",)
    if not hasattr(call.attributes["value"], "data_type"):
        raise InputError("its attribute 'value' has the wrong type")
    return (dtype_name(call.attributes["value"].data_type),)


def _quantized(call: OperatorCall) -> tuple[str, ...]:
    """QuantizeLinear's type is its zero point's, and DequantizeLinear's its scale's, unless an attribute names it."""
    if code := call.attributes.get("output_dtype"):
        return (dtype_name(code),)
    index = 2 if call.op == "QuantizeLinear" else 1
    return (call.input(index).tensor.dtype if call.has(index) else "uint8",)


class ShapeRule(NamedTuple):
    shapes: Callable[[OperatorCall], list[Shape]]
    data_inputs: int | None = None  # the inputs after these only configure the operator
    dtypes: _Dtypes = _like(0)  # for each output; the last one serves for any more


_GROUPS: Mapping[str, ShapeRule] = {
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh CumSum Elu Erf Exp Floor Gelu HardSigmoid "
    "HardSwish Identity LeakyRelu Log LpNormalization LRN MeanVarianceNormalization Mish Neg Not Reciprocal Relu Round "
    "Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Trilu": ShapeRule(
        arithmetic.same_shape, 1
    ),
    "GroupNormalization ScatterND": ShapeRule(arithmetic.same_shape),
    "IsInf IsNaN": ShapeRule(arithmetic.same_shape, 1, _fixed("bool")),
    "Cast": ShapeRule(arithmetic.same_shape, 1, _cast),
    "QuantizeLinear DequantizeLinear": ShapeRule(arithmetic.same_shape, 1, _quantized),
    "DynamicQuantizeLinear": ShapeRule(arithmetic.dynamic_quantize, 1, _fixed("uint8", "float32", "uint8")),
    "Dropout": ShapeRule(arithmetic.dropout, 1, _like(0, "bool")),
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Mod Mul Or Pow Sub Xor": ShapeRule(arithmetic.binary, 2),
    "Equal Greater GreaterOrEqual Less LessOrEqual": ShapeRule(arithmetic.binary, 2, _fixed("bool")),
    "Max Mean Min Sum": ShapeRule(arithmetic.variadic),
    "Where": ShapeRule(arithmetic.variadic, 3, _like(1)),
    "PRelu": ShapeRule(arithmetic.prelu, 2),
    "Clip": ShapeRule(arithmetic.clip, 1),
    "Hardmax LogSoftmax Softmax": ShapeRule(arithmetic.softmax, 1),
    "BatchNormalization InstanceNormalization": ShapeRule(arithmetic.channel_norm),
    "LayerNormalization RMSNormalization": ShapeRule(arithmetic.layer_norm, 3, _like(0, "float32")),
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
    "ReduceSumSquare": ShapeRule(arithmetic.reduction, 1),
    "ArgMax ArgMin": ShapeRule(arithmetic.arg_reduction, 1, _fixed("int64")),
    "Gemm": ShapeRule(arithmetic.gemm, 3),
    "MatMul": ShapeRule(arithmetic.matmul, 2),
    "Einsum": ShapeRule(arithmetic.einsum),
    "Attention": ShapeRule(arithmetic.attention),
    "GRU LSTM RNN": ShapeRule(arithmetic.recurrent),
    "Conv": ShapeRule(windows.conv, 3),
    "ConvTranspose": ShapeRule(windows.conv_transpose, 3),
    "DeformConv": ShapeRule(windows.deform_conv),
    "MaxUnpool": ShapeRule(windows.max_unpool, 2),
    "AveragePool LpPool MaxPool": ShapeRule(windows.pool, 1, _like(0, "int64")),
    "GlobalAveragePool GlobalLpPool GlobalMaxPool": ShapeRule(windows.global_pool, 1),
    "Reshape": ShapeRule(layout.reshape, 1),
    "Flatten": ShapeRule(layout.flatten, 1),
    "Squeeze": ShapeRule(layout.squeeze, 1),
    "Unsqueeze": ShapeRule(layout.unsqueeze, 1),
    "Transpose": ShapeRule(layout.transpose, 1),
    "Concat": ShapeRule(layout.concat),
    "Split": ShapeRule(layout.split, 1),
    "Pad": ShapeRule(layout.pad, 1),
    "Expand": ShapeRule(layout.expand, 1),
    "Tile": ShapeRule(layout.tile, 1),
    "DepthToSpace SpaceToDepth": ShapeRule(layout.depth_and_space, 1),
    "Resize Upsample": ShapeRule(layout.resize, 1),
    "ConstantOfShape": ShapeRule(layout.constant_of_shape, 0, _filled),
    "Range": ShapeRule(layout.number_range, 0),
    "OneHot": ShapeRule(layout.one_hot, 1, _like(2)),
    "Slice": ShapeRule(selection.slice_, 1),
    "Gather": ShapeRule(selection.gather, 2),
    "GatherElements": ShapeRule(selection.gather_elements, 2),
    "GatherND": ShapeRule(selection.gather_nd, 2),
    "Scatter ScatterElements": ShapeRule(selection.scatter_elements, 3),
    "TopK": ShapeRule(selection.top_k, 1, _like(0, "int64")),
    "NonMaxSuppression": ShapeRule(selection.non_max_suppression, 2, _fixed("int64")),
    "NonZero": ShapeRule(selection.non_zero, 1, _fixed("int64")),
    "Compress": ShapeRule(selection.compress, 2),
    "Unique": ShapeRule(selection.unique, 1, _like(0, "int64")),
    "GridSample": ShapeRule(selection.grid_sample, 2),
}
SHAPE_RULES: Mapping[str, ShapeRule] = {op: rule for ops, rule in _GROUPS.items() for op in ops.split()}
