"""The table of shape rules. Operators that are not in it go to ONNX's own inference."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Shape
from mma_sim.graphs.onnx_reader.protos import dtype_name
from mma_sim.graphs.onnx_reader.rules import arithmetic, layout, selection, windows
from mma_sim.graphs.onnx_reader.values import Call

_Dtypes = Callable[[Call], tuple[str, ...]]


def _like(index: int, *others: str) -> _Dtypes:
    return lambda call: (call.input(index).tensor.dtype, *others)


def _fixed(*dtypes: str) -> _Dtypes:
    return lambda call: dtypes


def _cast(call: Call) -> tuple[str, ...]:
    return (dtype_name(call.required("to")),)


def _filled(call: Call) -> tuple[str, ...]:
    if "value" not in call.attributes:
        return ("float32",)
    if not hasattr(call.attributes["value"], "data_type"):
        raise InputError("its attribute 'value' has the wrong type")
    return (dtype_name(call.attributes["value"].data_type),)


def _quantized(call: Call) -> tuple[str, ...]:
    """QuantizeLinear's type is its zero point's, and DequantizeLinear's its scale's, unless an attribute names it."""
    if code := call.attributes.get("output_dtype"):
        return (dtype_name(code),)
    index = 2 if call.op == "QuantizeLinear" else 1
    return (call.input(index).tensor.dtype if call.has(index) else "uint8",)


class Rule(NamedTuple):
    shapes: Callable[[Call], list[Shape]]
    data_inputs: int | None = None  # the inputs after these only configure the operator
    dtypes: _Dtypes = _like(0)  # for each output; the last one serves for any more


_GROUPS: Mapping[str, Rule] = {
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh CumSum Elu Erf Exp Floor Gelu HardSigmoid "
    "HardSwish Identity LeakyRelu Log LpNormalization LRN MeanVarianceNormalization Mish Neg Not Reciprocal Relu Round "
    "Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Trilu": Rule(
        arithmetic.same_shape, 1
    ),
    "GroupNormalization ScatterND": Rule(arithmetic.same_shape),
    "IsInf IsNaN": Rule(arithmetic.same_shape, 1, _fixed("bool")),
    "Cast": Rule(arithmetic.same_shape, 1, _cast),
    "QuantizeLinear DequantizeLinear": Rule(arithmetic.same_shape, 1, _quantized),
    "DynamicQuantizeLinear": Rule(arithmetic.dynamic_quantize, 1, _fixed("uint8", "float32", "uint8")),
    "Dropout": Rule(arithmetic.dropout, 1, _like(0, "bool")),
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Mod Mul Or Pow Sub Xor": Rule(arithmetic.binary, 2),
    "Equal Greater GreaterOrEqual Less LessOrEqual": Rule(arithmetic.binary, 2, _fixed("bool")),
    "Max Mean Min Sum": Rule(arithmetic.variadic),
    "Where": Rule(arithmetic.variadic, 3, _like(1)),
    "PRelu": Rule(arithmetic.prelu, 2),
    "Clip": Rule(arithmetic.clip, 1),
    "Hardmax LogSoftmax Softmax": Rule(arithmetic.softmax, 1),
    "BatchNormalization InstanceNormalization": Rule(arithmetic.channel_norm),
    "LayerNormalization RMSNormalization": Rule(arithmetic.layer_norm, 3, _like(0, "float32")),
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
    "ReduceSumSquare": Rule(arithmetic.reduction, 1),
    "ArgMax ArgMin": Rule(arithmetic.arg_reduction, 1, _fixed("int64")),
    "Gemm": Rule(arithmetic.gemm, 3),
    "MatMul": Rule(arithmetic.matmul, 2),
    "Einsum": Rule(arithmetic.einsum),
    "Attention": Rule(arithmetic.attention),
    "GRU LSTM RNN": Rule(arithmetic.recurrent),
    "Conv": Rule(windows.conv, 3),
    "ConvTranspose": Rule(windows.conv_transpose, 3),
    "DeformConv": Rule(windows.deform_conv),
    "MaxUnpool": Rule(windows.max_unpool, 2),
    "AveragePool LpPool MaxPool": Rule(windows.pool, 1, _like(0, "int64")),
    "GlobalAveragePool GlobalLpPool GlobalMaxPool": Rule(windows.global_pool, 1),
    "Reshape": Rule(layout.reshape, 1),
    "Flatten": Rule(layout.flatten, 1),
    "Squeeze": Rule(layout.squeeze, 1),
    "Unsqueeze": Rule(layout.unsqueeze, 1),
    "Transpose": Rule(layout.transpose, 1),
    "Concat": Rule(layout.concat),
    "Split": Rule(layout.split, 1),
    "Pad": Rule(layout.pad, 1),
    "Expand": Rule(layout.expand, 1),
    "Tile": Rule(layout.tile, 1),
    "DepthToSpace SpaceToDepth": Rule(layout.depth_and_space, 1),
    "Resize Upsample": Rule(layout.resize, 1),
    "ConstantOfShape": Rule(layout.constant_of_shape, 0, _filled),
    "Range": Rule(layout.number_range, 0),
    "OneHot": Rule(layout.one_hot, 1, _like(2)),
    "Slice": Rule(selection.slice_, 1),
    "Gather": Rule(selection.gather, 2),
    "GatherElements": Rule(selection.gather_elements, 2),
    "GatherND": Rule(selection.gather_nd, 2),
    "Scatter ScatterElements": Rule(selection.scatter_elements, 3),
    "TopK": Rule(selection.top_k, 1, _like(0, "int64")),
    "NonMaxSuppression": Rule(selection.non_max_suppression, 2, _fixed("int64")),
    "NonZero": Rule(selection.non_zero, 1, _fixed("int64")),
    "Compress": Rule(selection.compress, 2),
    "Unique": Rule(selection.unique, 1, _like(0, "int64")),
    "GridSample": Rule(selection.grid_sample, 2),
}
RULES: Mapping[str, Rule] = {op: rule for ops, rule in _GROUPS.items() for op in ops.split()}
