"""A Layer is what the runtime schedules: one operator with all that is fused into it."""

from dataclasses import dataclass
from enum import StrEnum
from math import prod
from typing import NamedTuple

from mma_sim.graphs.graph import Node, Shape, Tensor


class LayerKind(StrEnum):
    """A family of kernels."""

    CONV = "conv"
    DEPTHWISE = "depthwise"
    DECONV = "deconv"
    MATMUL = "matmul"
    POOL = "pool"
    REDUCE = "reduce"
    ELEMENTWISE = "elementwise"
    SCALE = "scale"  # batch norm and the piecewise linear activations
    LOOKUP = "lookup"  # smooth activations
    RESIZE = "resize"
    CONCAT = "concat"
    COPY = "copy"
    TRANSPOSE = "transpose"
    SOFTMAX = "softmax"
    NORM = "norm"
    ARGMAX = "argmax"
    SCALAR = "scalar"  # sorts, searches and gathers, which go value by value
    DETECTION = "detection"
    CONVERT = "convert"  # between an application's tensors and TIDL's own format
    UNKNOWN = "unknown"


CONV_KINDS = frozenset({LayerKind.CONV, LayerKind.DEPTHWISE, LayerKind.DECONV})
MATRIX_KINDS = CONV_KINDS | {LayerKind.MATMUL}
RECURRENT_OPS = frozenset({"GRU", "LSTM", "RNN"})

_OPS_BY_KIND = {
    LayerKind.CONV: "Conv DeformConv",
    LayerKind.DECONV: "ConvTranspose",
    LayerKind.MATMUL: "Gemm MatMul GRU LSTM RNN",
    LayerKind.POOL: "MaxPool AveragePool LpPool",
    LayerKind.REDUCE: "GlobalAveragePool GlobalMaxPool GlobalLpPool ReduceMean ReduceSum ReduceMax ReduceMin "
    "ReduceProd ReduceL1 ReduceL2 ReduceSumSquare",
    LayerKind.ELEMENTWISE: "Add Sub Mul Div Max Min Sum Mean Mod And Or Xor Not Equal Greater GreaterOrEqual Less "
    "LessOrEqual Where IsNaN IsInf BitShift BitwiseAnd BitwiseOr BitwiseXor BitwiseNot",
    LayerKind.SCALE: "BatchNormalization Relu Clip PRelu LeakyRelu Abs Neg ThresholdedRelu Shrink",
    LayerKind.LOOKUP: "Sigmoid HardSigmoid HardSwish Swish Gelu Elu Selu Celu Mish Tanh Softplus Softsign Erf Sqrt "
    "Exp Log Pow Reciprocal Floor Ceil Round Sign Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh",
    LayerKind.RESIZE: "Resize",
    LayerKind.CONCAT: "Concat",
    LayerKind.COPY: "Slice Split Pad Expand Tile Gather",
    LayerKind.TRANSPOSE: "Transpose DepthToSpace SpaceToDepth",
    LayerKind.SOFTMAX: "Softmax LogSoftmax",
    LayerKind.NORM: "LayerNormalization InstanceNormalization GroupNormalization RMSNormalization LpNormalization",
    LayerKind.ARGMAX: "ArgMax ArgMin",
    LayerKind.SCALAR: "TopK NonMaxSuppression NonZero Unique Compress CumSum GatherElements GatherND ScatterElements "
    "ScatterND Scatter GridSample AffineGrid RoiAlign MaxRoiPool MaxUnpool Col2Im OneHot Trilu Hardmax LRN "
    "MeanVarianceNormalization ReduceLogSum ReduceLogSumExp ReverseSequence",
    LayerKind.DETECTION: "DetectionOutput",
}
_KINDS = {op: kind for kind, ops in _OPS_BY_KIND.items() for op in ops.split()}


class NchwShape(NamedTuple):
    """A feature map as the kernels see it. A 1-D one is a single row, and a 3-D one's depth counts as batch."""

    batch: int
    channels: int
    height: int
    width: int

    @classmethod
    def of(cls, shape: Shape) -> "NchwShape":
        if len(shape) == 4:
            return cls(*shape)
        if len(shape) > 4:
            return cls(shape[0] * prod(shape[2:-2]), shape[1], shape[-2], shape[-1])
        if len(shape) == 3:
            return cls(shape[0], shape[1], 1, shape[2])
        return cls(prod(shape[:-1]), 1, 1, prod(shape[-1:]))


class Window(NamedTuple):
    """A convolution's or pool's window in two dimensions. A 3-D kernel's depth counts as more rows."""

    height: int
    width: int
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int

    @classmethod
    def of(cls, node: Node) -> "Window":
        kernel = node.attributes["kernel_shape"]
        strides = (1, *node.attributes["strides"])
        dilations = (1, *node.attributes["dilations"])
        return cls(prod(kernel[:-1]), kernel[-1], strides[-2], strides[-1], dilations[-2], dilations[-1])


class MatrixProduct(NamedTuple):
    """`count` products of a rows x depth matrix and a depth x columns matrix."""

    count: int  # type: ignore[assignment]
    rows: int
    depth: int
    columns: int

    @classmethod
    def of(cls, node: Node) -> "MatrixProduct":
        left, right, result = node.inputs[0].shape, node.inputs[1].shape, node.outputs[0].shape
        if node.op in RECURRENT_OPS:  # one product a step and direction, from the input and the state to the gates
            steps, batch = left[1::-1] if node.attributes.get("layout") else left[:2]
            return cls(steps * right[0], batch, right[2] + node.inputs[2].shape[2], right[1])
        if node.op == "Gemm":
            depth = left[0 if node.attributes["transA"] else 1]
            left, right = (result[0], depth), (depth, result[1])
        depth, stationary, columns = left[-1], right, right[-1] if len(right) > 1 else 1
        if node.inputs[0].constant and not node.inputs[1].constant:  # weights x data is data x weights, transposed
            stationary, columns = left, left[-2] if len(left) > 1 else 1
        # Where one matrix serves several of the batch, they are just more rows.
        count = prod(stationary[:-2])
        return cls(count, prod(result) // max(count * columns, 1), depth, columns)


@dataclass(frozen=True, slots=True)
class Layer:
    node: Node  # the operator that sets the cost
    kind: LayerKind
    nodes: tuple[Node, ...]  # all that it stands for, in order
    inputs: tuple[Tensor, ...]  # the feature maps it reads, each as the layer before it (or the caller) stored it
    outputs: tuple[Tensor, ...]

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def source_nodes(self) -> tuple[Node, ...]:
        """The nodes of the Graph that it covers, with recognised patterns taken apart again."""
        return tuple([part for node in self.nodes for part in node.parts or (node,)])

    @property
    def aliases(self) -> tuple[str, ...]:
        """Every name that a user or TIDL may call it by: its nodes' and their outputs'."""
        names = [name for node in self.source_nodes for name in (node.name, *(out.name for out in node.outputs))]
        return tuple(names if self.name in names else [self.name, *names])

    @property
    def macs(self) -> int:
        """What runs on each frame."""
        return macs_of(self.node, self.kind)

    @property
    def folded_macs(self) -> int:
        """What gave it its constants, once, before any frame."""
        return sum([node.folded_macs for node in self.source_nodes])

    @property
    def weights(self) -> int:
        """The values it streams from DDR. Biases and batch norms fold into one value for each output channel."""
        node = self.node
        if self.kind not in MATRIX_KINDS or node.op in RECURRENT_OPS:
            return sum(tensor.elements for member in self.nodes for tensor in learned_tensors(member))
        matrices = sum([tensor.elements for tensor in node.inputs[:2] if tensor.constant])
        if self.kind is LayerKind.MATMUL:
            return matrices + (MatrixProduct.of(node).columns if matrices else 0)
        return matrices + node.outputs[0].shape[1]


def macs_of(node: Node, kind: LayerKind) -> int:
    """As torch's FLOP counter has them, halved: a transposed convolution counts its input's pixels."""
    if kind is LayerKind.MATMUL:
        return prod(MatrixProduct.of(node))
    if kind in CONV_KINDS:
        pixels = node.inputs[0] if kind is LayerKind.DECONV else node.outputs[0]
        return pixels.elements * prod(node.inputs[1].shape[1:])
    return 0


def kind_of(node: Node) -> LayerKind:
    kind = _KINDS.get(node.op, LayerKind.UNKNOWN)
    if node.op == "Conv" and node.inputs[1].shape[:2] == (node.attributes["group"], 1):
        return LayerKind.DEPTHWISE
    return LayerKind.SCALE if kind is LayerKind.ELEMENTWISE and is_affine(node) else kind


def resize_factor(node: Node) -> int | None:
    """The power of two by which a Resize enlarges both height and width, if it does."""
    source, result = NchwShape.of(node.inputs[0].shape), NchwShape.of(node.outputs[0].shape)
    factor = result.width // source.width
    is_even = (result.height, result.width) == (factor * source.height, factor * source.width)
    return factor if is_even and factor.bit_count() == 1 else None


def is_affine(node: Node) -> bool:
    """Whether `node` scales or shifts one tensor by constants along one axis at most, as a batch norm does."""
    if node.op not in ("Add", "Sub", "Mul", "Div"):
        return node.op == "BatchNormalization"
    data, operand = node.inputs
    if data.constant and node.op != "Div":
        data, operand = operand, data
    along_one_axis = operand.elements == max(operand.shape, default=1)
    return operand.constant and along_one_axis and data.elements == node.outputs[0].elements


def learned_tensors(node: Node) -> list[Tensor]:
    """The constants of `node` that count as parameters: not running statistics, indices or a formula's scalars."""
    if node.op == "BatchNormalization":
        return list(node.inputs[1:3])
    is_formula = _KINDS.get(node.op) in (LayerKind.ELEMENTWISE, LayerKind.LOOKUP)
    return [
        tensor
        for tensor in node.inputs
        if tensor.constant and tensor.dtype not in ("int64", "bool") and not (is_formula and tensor.elements == 1)
    ]
