"""A network with its numbers rounded as a SoC rounds them: at the tensors that its ExecutionPlan stores.

The arithmetic stays in floats. docs/data.md lists what is assumed of TIDL.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from onnx.helper import make_node, make_tensor_value_info
from torch import Tensor

from mma_sim.compiler.plan import ExecutionPlan
from mma_sim.graphs.graph import Graph, Node
from mma_sim.graphs.layers import MATRIX_KINDS, RECURRENT_OPS, Layer, LayerKind
from mma_sim.training.metrics import Network

_FLOAT = onnx.TensorProto.FLOAT
_ERRORS_ONLY = 3
_SMALLEST_RANGE = 1e-12  # for a tensor or channel of zeros
_GRID_INPUTS = ("step", "lowest", "highest")


class Rounded(NamedTuple):
    """Something that the C7x holds as integers: a layer's `output`, or its `weights`."""

    part: str
    name: str  # of the tensor, or of the layer whose weights they are


Bits = Mapping[Rounded, int]


class Grid(NamedTuple):
    """The values that a tensor can hold: whole multiples of `step`, from `lowest` to `highest` of them."""

    step: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    def rounded(self, values: np.ndarray) -> np.ndarray:
        return np.clip(np.round(values / self.step), self.lowest, self.highest) * self.step


def grid_for(low: np.ndarray, high: np.ndarray, bits: int, *, zero_point: bool, power_of_two: bool) -> Grid:
    """The finest grid that covers `low` to `high`, and zero.

    Without a zero point, a range with no negative values is unsigned, and any other is centred on zero.
    """
    low, high, levels = np.minimum(low, 0), np.maximum(high, 0), 2**bits
    if zero_point:
        step = np.maximum(high - low, _SMALLEST_RANGE) / (levels - 1)
        lowest = np.round(low / step)
    else:
        lowest = np.where(low < 0, -levels // 2, 0)
        step = np.maximum(np.maximum(-low, high), _SMALLEST_RANGE) / (lowest + levels - 1)
    if power_of_two:
        step = np.exp2(np.ceil(np.log2(step)))
    return Grid(*(np.asarray(each, np.float32) for each in (step, lowest, lowest + levels - 1)))


def bits_of(plan: ExecutionPlan) -> dict[Rounded, int]:
    """The precision of all that is rounded. The Arm cores work in floats."""
    bits = {}
    graph_inputs = {tensor.name for tensor in plan.graph.inputs}
    for task in plan.layer_tasks:
        if task.on_arm or _only_moves_values(task.layer):
            continue
        if _weights_name(task.layer):
            bits[Rounded("weights", task.layer.name)] = 8 * task.weight_bytes // task.layer.weights
        for tensor, size_bytes, _ in task.outputs:
            if tensor.dtype == "float32" and (tensor.name in plan.graph.producers or tensor.name in graph_inputs):
                bits[Rounded("output", tensor.name)] = 8 * size_bytes // tensor.elements
    return bits


class Simulation:
    """`model`, ready to run at any precisions. `plan` is its own, and `images`, each CxHxW, set the tensors' ranges.

    Grids and weights are inputs of one session, so that trying other precisions costs only a run.
    """

    def __init__(self, model: onnx.ModelProto, plan: ExecutionPlan, images: Sequence[Tensor]) -> None:
        self.asymmetric = plan.deployment.target.asymmetric
        self.input_name = plan.graph.inputs[0].name
        rounded = bits_of(plan)
        self.layers = {
            task.layer.name: task.layer for task in plan.layer_tasks if Rounded("weights", task.layer.name) in rounded
        }
        tensors = [name for part, name in rounded if part == "output"]
        self.ranges, self.constants = _calibrated(model, tensors, self.layers.values(), images)
        self.session = _session(_with_rounding(model, plan.graph, tensors, self.layers.values()))
        self._weights: dict[tuple[str, int], np.ndarray] = {}

    def network(self, bits: Bits) -> Network:
        """The network at `bits`, which has a precision for each key of `bits_of`."""
        feeds = {}
        for (part, name), count in bits.items():
            if part == "weights":
                feeds[f"{name}/rounded_weights"] = self.rounded_weights(name, count)
            else:
                grid = self.grid(name, count)
                feeds |= {f"{name}/{key}": value for key, value in zip(_GRID_INPUTS, grid, strict=True)}

        def run(image: Tensor) -> Tensor:
            return torch.from_numpy(self.session.run(None, feeds | {self.input_name: _batch_of(image)})[0])

        return lambda images: torch.cat([run(image) for image in images])

    def grid(self, tensor: str, bits: int) -> Grid:
        low, high = self.ranges[tensor]
        return grid_for(low, high, bits, zero_point=self.asymmetric, power_of_two=not self.asymmetric)

    def rounded_weights(self, layer_name: str, bits: int) -> np.ndarray:
        """What is rounded is the weights times the batch norms that fold into them, which stay nodes of the model."""
        if (layer_name, bits) not in self._weights:
            layer = self.layers[layer_name]
            weights = self.constants[_weights_name(layer)]
            by_channel, folded = _by_output_channel(weights, layer.node), _folded_scales(layer, self.constants)
            values = by_channel * folded
            per_channel = self.asymmetric or layer.kind is LayerKind.DEPTHWISE
            largest = np.abs(values).max((2, 3) if per_channel else None, keepdims=True)
            grid = grid_for(-largest, largest, bits, zero_point=False, power_of_two=not self.asymmetric)
            result = np.empty(weights.shape, np.float32)
            _by_output_channel(result, layer.node)[:] = grid.rounded(values) / np.where(folded == 0, 1, folded)
            self._weights[layer_name, bits] = result
        return self._weights[layer_name, bits]


def _only_moves_values(layer: Layer) -> bool:
    """Such a layer keeps its input's grid."""
    is_nearest_resize = layer.kind is LayerKind.RESIZE and layer.node.attributes["mode"] == "nearest"
    return layer.kind in (LayerKind.COPY, LayerKind.TRANSPOSE) or layer.node.op == "MaxPool" or is_nearest_resize


def _weights_name(layer: Layer) -> str:
    """The matrix of a convolution or a fully connected layer, if it is one."""
    node = layer.node
    if layer.kind not in MATRIX_KINDS or node.op in RECURRENT_OPS or node.parts:
        return ""
    return node.inputs[1].name if node.inputs[1].constant and len(node.inputs[1].shape) > 1 else ""


def _by_output_channel(weights: np.ndarray, node: Node) -> np.ndarray:
    """A view of `weights` with the axes group, output channel, input channel and tap."""
    if node.op in ("Gemm", "MatMul"):
        matrices = weights.reshape(-1, *weights.shape[-2:], 1)
        return matrices if node.attributes.get("transB") else matrices.swapaxes(1, 2)
    groups = node.attributes["group"]
    filters = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
    return filters.swapaxes(1, 2) if node.op == "ConvTranspose" else filters


def _folded_scales(layer: Layer, constants: Mapping[str, np.ndarray]) -> np.ndarray:
    """The product of the channels' scales that are fused before and after a layer, laid out as its weights' view."""
    groups, outputs, inputs, _ = _by_output_channel(constants[_weights_name(layer)], layer.node).shape
    product, shape = np.ones((1, 1, 1, 1), np.float32), (groups, 1, inputs, 1)
    for node in layer.nodes:
        if node is layer.node:
            shape = (groups, outputs, 1, 1)
        elif (scale := _scale_of(node, constants)).size in (1, np.prod(shape)):
            product = product * scale.reshape(shape if scale.size > 1 else 1)
    return product


def _scale_of(node: Node, constants: Mapping[str, np.ndarray]) -> np.ndarray:
    operands = [constants[tensor.name] for tensor in node.inputs if tensor.name in constants]
    if node.op == "BatchNormalization":
        return operands[0] / np.sqrt(operands[3] + node.attributes.get("epsilon", 1e-5))
    if node.op in ("Mul", "Div") and operands:
        return operands[0] if node.op == "Mul" else 1 / operands[0]
    return np.ones(1, np.float32)


def _calibrated(
    model: onnx.ModelProto, tensors: Sequence[str], layers: Iterable[Layer], images: Sequence[Tensor]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The range of each of `tensors`, and the values of the constants of `layers`.

    A range is the mean of the images' extremes, so that one outlier does not coarsen it.
    """
    probed = _copy(model)
    graph = probed.graph
    defined = {name for node in graph.node for name in node.output} | {each.name for each in graph.initializer}
    operands = (tensor for layer in layers for node in layer.nodes for tensor in node.inputs)
    floats = (tensor.name for tensor in operands if tensor.constant and tensor.dtype == "float32")
    constants = [name for name in dict.fromkeys(floats) if name in defined]
    extremes = [(op, name) for name in tensors for op in ("ReduceMin", "ReduceMax")]
    for op, name in [*extremes, *(("Identity", name) for name in constants)]:
        graph.node.append(make_node(op, [name], [f"{name}/{op}"]))
        graph.output.append(make_tensor_value_info(f"{name}/{op}", _FLOAT, None))
    session, wanted = _session(probed), [f"{name}/{op}" for op, name in extremes]
    feeds = [{graph.input[0].name: _batch_of(image)} for image in images]
    found = [[value.item() for value in session.run(wanted, feed)] if wanted else [] for feed in feeds]
    values = session.run([f"{name}/Identity" for name in constants], feeds[0]) if constants else []
    ranges = np.mean(found, axis=0).reshape(-1, 2)
    return dict(zip(tensors, ranges, strict=True)), dict(zip(constants, values, strict=True))


def _with_rounding(
    model: onnx.ModelProto, graph: Graph, tensors: Sequence[str], layers: Iterable[Layer]
) -> onnx.ModelProto:
    """`model` with each of `tensors` rounded to a grid that is an input, and the weights of `layers` as inputs."""
    result, to_round = _copy(model), set(tensors)
    by_output = {layer.node.outputs[0].name: layer for layer in layers}
    inputs = [make_tensor_value_info(f"{name}/{key}", _FLOAT, ()) for name in tensors for key in _GRID_INPUTS]
    rounded_inputs = to_round & {tensor.name for tensor in graph.inputs}
    nodes = [node for name in rounded_inputs for node in _rounding_nodes(name, name, f"{name}/rounded")]
    for node in result.graph.node:
        node.input[:] = [f"{name}/rounded" if name in rounded_inputs else name for name in node.input]
        if layer := by_output.get(node.output[0]):
            node.input[1] = f"{layer.name}/rounded_weights"
            inputs.append(make_tensor_value_info(node.input[1], _FLOAT, layer.node.inputs[1].shape))
        outputs = [name for name in node.output if name in to_round]
        node.output[:] = [f"{name}/exact" if name in to_round else name for name in node.output]
        nodes += [node, *(step for name in outputs for step in _rounding_nodes(name, f"{name}/exact", name))]
    unread = {_weights_name(layer) for layer in by_output.values()} - {name for node in nodes for name in node.input}
    initializers = [tensor for tensor in result.graph.initializer if tensor.name not in unread]
    result.graph.CopyFrom(
        onnx.helper.make_graph(nodes, "rounded", [*result.graph.input, *inputs], result.graph.output, initializers)
    )
    return result


def _rounding_nodes(name: str, source: str, result: str) -> list[onnx.NodeProto]:
    """`Grid.rounded` in ONNX."""
    step, lowest, highest = (f"{name}/{key}" for key in _GRID_INPUTS)
    return [
        make_node("Div", [source, step], [f"{name}/steps"]),
        make_node("Round", [f"{name}/steps"], [f"{name}/whole"]),
        make_node("Clip", [f"{name}/whole", lowest, highest], [f"{name}/clipped"]),
        make_node("Mul", [f"{name}/clipped", step], [result]),
    ]


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copied = onnx.ModelProto()
    copied.CopyFrom(model)
    return copied


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = _ERRORS_ONLY
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _batch_of(image: Tensor) -> np.ndarray:
    return image[None].contiguous().numpy()
