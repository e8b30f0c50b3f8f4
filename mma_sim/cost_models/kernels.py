"""One function a kernel family, from a layer's shapes to the steps it takes.

In the formulas S is the lanes of a vector (`mma_side`, halved at 16 bits), h x w the output's size, kh x kw the
window, and Ni and No the channels of one group. The count `plane` is of the channels that a kernel starts on one by
one, each of which has a fixed overhead.
"""

from collections import Counter
from collections.abc import Callable
from math import prod
from typing import NamedTuple

from mma_sim.compiler.added_layers import OUTSIDE
from mma_sim.cost_models.work import Counts
from mma_sim.graphs.layers import Layer, LayerKind, MatrixProduct, NchwShape, Window, resize_factor
from mma_sim.targets import Target


class Lanes(NamedTuple):
    """The core at one layer's precision."""

    count: int  # type: ignore[assignment]
    target: Target

    def vectors(self, values: int) -> int:
        return -(-values // self.count)


def dense_block_steps(depth: int, outputs: int, lanes: int) -> int:
    """MMA steps to turn one block of `lanes` pixels, `depth` values each, into `outputs` channels.

    The features load into the S x S panel a row a step while the weights pass through the panel before it, a channel
    a step. A depth within one panel has a path that stops early; a deeper one always goes through whole panels.
    """
    whole_passes, last_outputs = divmod(outputs, lanes)
    if depth < lanes:
        return whole_passes * lanes + (max(depth, last_outputs) if last_outputs else 0)
    return -(-outputs // lanes) * -(-depth // lanes) * lanes


def pixel_blocks(shape: NchwShape, window: Window, lanes: Lanes) -> int:
    """Rows lie end to end, with their padding if memory holds it."""
    padding = (window.width - 1) * window.dilation_x // 2 * lanes.target.pads_in_memory
    return shape.batch * lanes.vectors(shape.height * (shape.width + padding) - padding)


def _row_flow(shape: NchwShape, window: Window, inputs: int, outputs: int, groups: int, lanes: Lanes) -> Counts:
    depth = inputs * window.height * window.width + lanes.target.bias_in_weights
    steps = groups * pixel_blocks(shape, window, lanes) * dense_block_steps(depth, outputs, lanes.count)
    counts = {"mma_step": steps}
    if window.height != window.width and inputs > 1:
        counts["oblong_step"] = steps
    if groups > 1:
        shares_call = window.stride_x == window.stride_y == 1
        counts["group" if shares_call else "strided_group"] = groups
    return counts


def conv(layer: Layer, lanes: Lanes) -> Counts:
    """groups x blocks x ceil(No / S) x S ceil((Ni kh kw + bias) / S)."""
    node = layer.node
    groups, shape = node.attributes.get("group", 1), NchwShape.of(node.outputs[0].shape)
    return _row_flow(shape, Window.of(node), node.inputs[1].shape[1], shape.channels // groups, groups, lanes)


def deconv(layer: Layer, lanes: Lanes) -> Counts:
    """A convolution at the input's size, with kernel ceil(k / stride) and stride^2 x No outputs."""
    node = layer.node
    groups, shape, window = node.attributes["group"], NchwShape.of(node.inputs[0].shape), Window.of(node)
    phase = Window(-(-window.height // window.stride_y), -(-window.width // window.stride_x), 1, 1, 1, 1)
    outputs = node.inputs[1].shape[1] * prod(node.attributes["strides"])
    return _row_flow(shape, phase, shape.channels // groups, outputs, groups, lanes)


def depthwise(layer: Layer, lanes: Lanes) -> Counts:
    """Column flow: channels x h x ceil(w / S) x stride x the rows that the window spans.

    A dilated window runs as a square one with zeros between its taps. An undilated column has no such kernel, and
    runs in row flow as groups of one channel.
    """
    shape, window = NchwShape.of(layer.node.outputs[0].shape), Window.of(layer.node)
    rows = (window.height - 1) * window.dilation_y + 1
    if window.width == 1 < window.height == rows:
        return conv(layer, lanes)
    if window.dilation_x > 1 and shape.height > 1:
        rows = max(rows, (window.width - 1) * window.dilation_x + 1)
    count = shape.batch * shape.channels
    strips = count * shape.height * lanes.vectors(shape.width) * window.stride_x
    counts = {"column_step": strips * window.height, "plane": count}
    return counts if rows == window.height else counts | {"dilated_step": strips * (rows - window.height)}


def matmul(layer: Layer, lanes: Lanes) -> Counts:
    """products x ceil((depth + bias) / S) x ceil(columns / S) x max(rows, S): a panel takes S steps to load."""
    count, rows, depth, columns = MatrixProduct.of(layer.node)
    bias = lanes.target.bias_in_weights and len(layer.node.inputs) > 2
    steps = count * lanes.vectors(depth + bias) * lanes.vectors(columns) * max(rows, lanes.count)
    return {"mma_step": steps} if count == 1 else {"mma_step": steps, "group": count}


def pool(layer: Layer, lanes: Lanes) -> Counts:
    """Along each input row in 1 + log2(kw) steps a vector, then down the columns in kh steps an output vector."""
    source, shape = NchwShape.of(layer.node.inputs[0].shape), NchwShape.of(layer.node.outputs[0].shape)
    count, window = shape.batch * shape.channels, Window.of(layer.node)
    along_rows = source.height * lanes.vectors(source.width) * (1 + (window.width - 1).bit_length())
    down_columns = shape.height * lanes.vectors(shape.width) * window.height
    step = "max_pool_step" if layer.node.op == "MaxPool" else "average_pool_step"
    return {step: count * (along_rows + down_columns), "plane": count}


def reduce(layer: Layer, lanes: Lanes) -> Counts:
    """One pass over the input, and a sum across the lanes for each result that is not side by side with the next."""
    source, result = layer.node.inputs[0], layer.node.outputs[0]
    across_lanes = len(source.shape) - 1 in layer.node.attributes.get("axes", (len(source.shape) - 1,))
    return {"vector_step": lanes.vectors(source.elements), "plane": result.elements * across_lanes}


def elementwise(layer: Layer, lanes: Lanes) -> Counts:
    """One step for each vector of each operand, at the output's size."""
    return {"vector_step": len(layer.node.inputs) * lanes.vectors(layer.outputs[0].elements)}


def scale(layer: Layer, lanes: Lanes) -> Counts:
    """Two steps a vector: the products are widened, then rounded and packed again."""
    return {"vector_step": 2 * lanes.vectors(layer.outputs[0].elements)}


def lookup(layer: Layer, lanes: Lanes) -> Counts:
    """One table lookup a vector. A core without the tables works in floats, on a quarter of the lanes."""
    return {"lookup_step": lanes.vectors(layer.outputs[0].elements) * (1 if lanes.target.lookup_tables else 4)}


def resize(layer: Layer, lanes: Lanes) -> Counts:
    """channels x h x ceil(w / S) by a power of two; any other scale goes value by value."""
    shape = NchwShape.of(layer.node.outputs[0].shape)
    count = shape.batch * shape.channels
    if resize_factor(layer.node) is None:
        return {"scalar_step": prod(shape), "plane": count}
    step = "nearest_step" if layer.node.attributes["mode"] == "nearest" else "bilinear_step"
    return {step: count * shape.height * lanes.vectors(shape.width), "plane": count}


def concat(layer: Layer, lanes: Lanes) -> Counts:
    """Every input is copied, and rescaled to the output's range on the way."""
    return {"concat_step": lanes.vectors(layer.outputs[0].elements)}


def copy(layer: Layer, lanes: Lanes) -> Counts:
    """One step a vector written."""
    return {"vector_step": sum(lanes.vectors(tensor.elements) for tensor in layer.outputs)}


def transpose(layer: Layer, lanes: Lanes) -> Counts:
    """A copy in whole rows where the last axis stays; otherwise the streaming engine gathers 4 bytes of 16 rows."""
    result = layer.outputs[0]
    order = layer.node.attributes.get("perm", ())
    if order and order[-1] == len(order) - 1:
        return {"vector_step": prod(result.shape[:-1]) * lanes.vectors(result.shape[-1])}
    return {"vector_step": 4 * lanes.vectors(result.elements)}


def softmax(layer: Layer, lanes: Lanes) -> Counts:
    """Three passes (maximum, exponent and sum, scale), the last two on widened values."""
    return _row_statistics(layer, lanes, passes=5) | dict(lookup(layer, lanes))


def norm(layer: Layer, lanes: Lanes) -> Counts:
    """Three passes (mean, variance, scale) on widened values."""
    return _row_statistics(layer, lanes, passes=6)


def _row_statistics(layer: Layer, lanes: Lanes, passes: int) -> dict[str, float]:
    shape = layer.node.inputs[0].shape
    along_rows = layer.node.attributes.get("axis") == len(shape) - 1
    rows = prod(shape[:-1] if along_rows else shape[:2])
    return {"vector_step": passes * rows * lanes.vectors(prod(shape) // max(rows, 1)), "plane": 2 * rows}


def argmax(layer: Layer, lanes: Lanes) -> Counts:
    """A compare and a select for each input vector."""
    return {"argmax_step": lanes.vectors(layer.node.inputs[0].elements)}


def detection(layer: Layer, lanes: Lanes) -> Counts:
    """A flat time to sort and suppress the boxes that pass the threshold, and a scan of every box and class.

    With a box head and a class head for each level (SSD, YOLOv8), every class is scored. Other heads have an objectness
    score, by which most boxes are passed over.
    """
    heads_by_level = Counter(head.shape[2:] for head in layer.node.inputs)
    score = "ssd_score" if 2 in heads_by_level.values() else "yolo_score"
    return {"detection": 1, score: sum(head.elements for head in layer.node.inputs)}


def convert(layer: Layer, lanes: Lanes) -> Counts:
    """Bytes are copied a vector at a time. Floats and wider integers are converted value by value."""
    source, result = layer.inputs[0], layer.outputs[0]
    outside = result if result.name.endswith(OUTSIDE) else source
    if outside.size_bytes == outside.elements:
        return {"vector_step": lanes.vectors(result.elements)}
    return {"conversion_step": result.elements}


def scalar(layer: Layer, lanes: Lanes) -> Counts:
    """A sort, a search or a gather by computed indices goes value by value."""
    return {"scalar_step": max(tensor.elements for tensor in layer.inputs + layer.outputs)}


def unknown(layer: Layer, lanes: Lanes) -> Counts:
    """No model: only its setup and transfers are charged, and the estimate is a lower bound."""
    return {}


KERNELS: dict[LayerKind, Callable[[Layer, Lanes], Counts]] = {
    LayerKind.CONV: conv,
    LayerKind.DEPTHWISE: depthwise,
    LayerKind.DECONV: deconv,
    LayerKind.MATMUL: matmul,
    LayerKind.POOL: pool,
    LayerKind.REDUCE: reduce,
    LayerKind.ELEMENTWISE: elementwise,
    LayerKind.SCALE: scale,
    LayerKind.LOOKUP: lookup,
    LayerKind.RESIZE: resize,
    LayerKind.CONCAT: concat,
    LayerKind.COPY: copy,
    LayerKind.TRANSPOSE: transpose,
    LayerKind.SOFTMAX: softmax,
    LayerKind.NORM: norm,
    LayerKind.ARGMAX: argmax,
    LayerKind.DETECTION: detection,
    LayerKind.CONVERT: convert,
    LayerKind.SCALAR: scalar,
    LayerKind.UNKNOWN: unknown,
}
