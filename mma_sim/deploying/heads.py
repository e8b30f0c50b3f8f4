"""Reading a YOLO detector's heads, strides, anchors and class count from the graph around its detection layer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import log2
from typing import Any

import numpy as np
import onnx_ir as ir

from mma_sim.compiler.plan import ExecutionPlan, LayerTask
from mma_sim.deploying.freezing import values_by_name
from mma_sim.graphs.cutting import leading_to
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.layers import LayerKind
from mma_sim.parsing import Size
from mma_sim.transforms.onnx.agreement import run
from mma_sim.transforms.onnx.parts import part_computing
from mma_sim.transforms.pixels import image_input

_BOX_VALUES = 4
_BOX_AND_OBJECTNESS = 5
_YOLOV8_BOX_CHANNELS = 64  # a distribution over 16 distances for each of a box's sides
_MAX_OUTPUTS = 2  # the boxes with their scores, and the labels
_OTHER_HEADS = "its heads are not those of YOLOv5, YOLOv8 or YOLOX"


class UndescribedError(Exception):
    """Why no meta-architecture file can describe a detector."""


@dataclass(frozen=True)
class DetectorLevel:
    stride: int
    heads: tuple[Tensor, ...]  # YOLOv8's boxes and classes; YOLOX's boxes, objectness and classes; or all in one
    anchors: tuple[tuple[float, float], ...] = ()  # YOLOv5's widths and heights, in pixels


@dataclass(frozen=True)
class Detector:
    family: str  # YOLOv5, YOLOv8 or YOLOX
    classes: int
    levels: tuple[DetectorLevel, ...]  # the finest first
    input_size: Size
    outputs: tuple[str, ...]
    nms_threshold: float = 0.45
    confidence_threshold: float = 0.3

    @property
    def head_names(self) -> list[str]:
        return [head.name for level in self.levels for head in level.heads]

    def to_dict(self) -> dict[str, Any]:
        levels = [
            {"stride": level.stride, "heads": [head.name for head in level.heads], "anchors": level.anchors}
            for level in self.levels
        ]
        return {"family": self.family, "classes": self.classes, "levels": levels, "outputs": self.outputs}


def detection_task(plan: ExecutionPlan) -> LayerTask | None:
    return next((task for task in plan.layer_tasks if task.layer.kind is LayerKind.DETECTION), None)


def describe_detector(plan: ExecutionPlan, model: ir.Model) -> Detector | None:
    """None if the plan has no detection layer. `model` is the one that the plan was made from."""
    if (task := detection_task(plan)) is None:
        return None
    graph, tail, image = plan.graph, task.layer.node.parts, image_input(plan.graph)
    if image is None:
        raise UndescribedError("its input is not an image, so its strides are not known")
    written = {tensor.name for node in tail for tensor in node.outputs}
    outputs = tuple(tensor.name for tensor in graph.outputs if tensor.name in written) or ("detections",)
    if len(outputs) > _MAX_OUTPUTS:
        raise UndescribedError(f"its tail has {len(outputs)} outputs, and TIDL's detection layer makes one or two")
    levels = _levels(graph, task.layer.node.inputs, image.size)
    family, classes, levels = _read_family(graph, tail, levels, model)
    return Detector(family, classes, tuple(levels), image.size, outputs, **_thresholds(tail, model))


def _levels(graph: Graph, sources: Sequence[Tensor], size: Size) -> list[DetectorLevel]:
    by_size: dict[tuple[int, ...], dict[Tensor, None]] = {}
    for source in sources:
        if len(source.shape) == 4:
            by_size.setdefault(source.shape[2:], {}).update(dict.fromkeys(_heads_in(graph, source)))
    levels = []
    for (height, width), heads in sorted(by_size.items(), reverse=True):
        stride = 2 ** max(round(log2(size.width / width)), 0)
        if abs(size.width / stride - width) >= 1 or abs(size.height / stride - height) >= 1:
            raise UndescribedError(f"a head of {width}x{height} has no power-of-two stride in an image of {size}")
        levels.append(DetectorLevel(stride, tuple(heads)))
    return levels


def _heads_in(graph: Graph, tensor: Tensor) -> list[Tensor]:
    """The raw heads that `tensor` holds. A bare output may concatenate them, and one convolution may make several."""
    writer = graph.producers.get(tensor.name)
    if writer and (writer.op == "Sigmoid" or _concatenates_channels(writer)):
        return [head for source in writer.inputs for head in _heads_in(graph, source)]
    reader = graph.sole_consumer(tensor)
    is_split = reader is not None and reader.op == "Split" and reader.attributes["axis"] == 1
    return list(reader.outputs) if reader and is_split else [tensor]


def _concatenates_channels(node: Node) -> bool:
    return node.op == "Concat" and node.attributes["axis"] == 1 and len(node.outputs[0].shape) == 4


def _read_family(
    graph: Graph, tail: Sequence[Node], levels: Sequence[DetectorLevel], model: ir.Model
) -> tuple[str, int, list[DetectorLevel]]:
    """The family, the class count, and the levels as that family's file names them."""
    ops = {node.op for node in tail}
    levels = [replace(level, heads=_boxes_first(graph, tail, level.heads)) for level in levels]
    widths = {tuple(head.shape[1] for head in level.heads) for level in levels}
    match list(widths):
        case [(boxes, classes)] if boxes == _YOLOV8_BOX_CHANNELS and "Exp" not in ops:
            return "YOLOv8", classes, levels
        case [(boxes, 1, classes)] if boxes == _BOX_VALUES and (not tail or "Exp" in ops):
            return "YOLOX", classes, [_as_concatenated(graph, level) for level in levels]
        case [(channels,)] if "Exp" not in ops:
            levels = _with_anchors(graph, tail, levels, model)
            per_anchor, spare = divmod(channels, len(levels[0].anchors))
            if not spare and per_anchor > _BOX_AND_OBJECTNESS:
                return "YOLOv5", per_anchor - _BOX_AND_OBJECTNESS, levels
    raise UndescribedError(_OTHER_HEADS)


def _boxes_first(graph: Graph, tail: Sequence[Node], heads: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Order a level's heads with the boxes first. Widths may mislead: there may be as many classes as box channels."""
    for node in graph.nodes:
        if _concatenates_channels(node) and node.outputs[0].shape[2:] == heads[0].shape[2:]:
            concatenated = tuple(_heads_in(graph, node.outputs[0]))
            if set(concatenated) == set(heads):
                return concatenated
    decoding = leading_to(tail, [node.outputs[0] for node in tail if node.op in ("Exp", "Softmax")])
    decoded = {tensor.name for node in decoding for tensor in node.inputs}
    box_channels = _YOLOV8_BOX_CHANNELS if len(heads) == 2 else _BOX_VALUES
    boxes = min(heads, key=lambda head: (head.shape[1] != box_channels, head.name not in decoded))
    return (boxes, *sorted((head for head in heads if head != boxes), key=lambda head: head.shape[1]))


def _as_concatenated(graph: Graph, level: DetectorLevel) -> DetectorLevel:
    """The level as the one tensor that holds its raw heads, if the graph has it."""
    writer = graph.producers.get(level.heads[0].name)
    if writer and writer.op == "Split" and writer.outputs == level.heads:
        return replace(level, heads=writer.inputs[:1])
    for node in graph.consumers.get(level.heads[0].name, ()):
        if _concatenates_channels(node) and node.inputs == level.heads:
            return replace(level, heads=node.outputs)
    return level


def _with_anchors(
    graph: Graph, tail: Sequence[Node], levels: Sequence[DetectorLevel], model: ir.Model
) -> list[DetectorLevel]:
    """YOLOv5 sizes a box as (2 sigmoid(x))^2 * anchor, so heads of zeros give the anchors, in any decomposition."""
    sizes = [_after_scaling(graph, node.outputs[0]) for node in tail if _is_square(node)]
    names = [tensor.name for tensor in sizes if tensor.shape[-1] == 2]
    heads = [level.heads[0] for level in levels]
    zeros = {head.name: np.zeros(head.shape, head.dtype) for head in heads}
    by_positions: dict[int, list[tuple[float, float]]] = {}
    sizing = part_computing(list(values_by_name(model, names).values()), {head.name: head for head in heads}, (), model)
    for values in run(sizing, zeros).values() if names else ():
        # An anchor comes once for each position of its level.
        for (width, height), count in Counter(map(tuple, values.reshape(-1, 2).tolist())).items():
            by_positions.setdefault(count, []).append((round(width, 4), round(height, 4)))
    anchors = [tuple(by_positions.get(head.elements // head.shape[1], ())) for head in heads]
    if not all(anchors) or len(set(map(len, anchors))) > 1:
        raise UndescribedError("its heads are like YOLOv5's, and the graph does not hold their anchors")
    return [replace(level, anchors=own) for level, own in zip(levels, anchors, strict=True)]


def _is_square(node: Node) -> bool:
    return node.op == "Pow" or (node.op == "Mul" and node.inputs[0] == node.inputs[1])


def _after_scaling(graph: Graph, tensor: Tensor) -> Tensor:
    while (reader := graph.sole_consumer(tensor)) and reader.op == "Mul" and len(reader.feature_inputs) == 1:
        tensor = reader.outputs[0]
    return tensor


def _thresholds(tail: Sequence[Node], model: ir.Model) -> Mapping[str, float]:
    """The thresholds of the graph's own NonMaxSuppression, if it has one."""
    names = [node.outputs[0].name for node in tail if node.op == "NonMaxSuppression"][:1]
    suppression = next((value.producer() for value in values_by_name(model, names).values()), None)
    operands = suppression.inputs[3:] if suppression else ()
    return {
        key: round(operand.const_value.numpy().item(), 6)
        for key, operand in zip(("nms_threshold", "confidence_threshold"), operands, strict=False)
        if operand is not None and operand.const_value is not None
    }
