"""What deployment adds to a model: which output can become labels, and YOLOX's heads as one tensor a level."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mma_sim.deploying.freezing import values_by_name
from mma_sim.deploying.heads import Detector, DetectorLevel
from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph, Tensor
from mma_sim.transforms.onnx.additions import Labelling, NodeBuilder
from mma_sim.transforms.onnx.editing import standard_opset
from mma_sim.transforms.pixels import ImageInput
from mma_sim.transforms.redesigns.interface import MAX_CLASSES

_FIRST_OPSET_WITH_SPLIT_INPUT = 13


def labelling_of(graph: Graph, image: ImageInput | None) -> Labelling | None:
    """None if the first output is uint8 labels already. Raises InputError if it cannot become them."""
    output = source = graph.outputs[0]
    while (writer := graph.producers.get(source.name)) and writer.op in ("Cast", "Identity", "Squeeze", "Reshape"):
        source = writer.inputs[0]
    if writer and writer.op == "ArgMax":
        if output.dtype == "uint8":
            return None
        class_axis, classes = None, writer.inputs[0].shape[writer.attributes["axis"]]
    else:
        class_axis = _channel_axis(graph, output, image) if len(output.shape) == 4 else 1
        if len(output.shape) not in (2, 4) or "float" not in output.dtype or output.shape[class_axis] < 2:
            raise InputError(
                f"--uint8-labels needs scores for two or more classes, as NxC or NxCxHxW, and the output "
                f"'{output.name}' is {'x'.join(map(str, output.shape))} of {output.dtype}"
            )
        classes = output.shape[class_axis]
    if classes > MAX_CLASSES:
        raise InputError(f"uint8 labels hold up to {MAX_CLASSES} classes, and this model has {classes:,}")
    return Labelling(output, class_axis)


def _channel_axis(graph: Graph, tensor: Tensor, image: ImageInput | None) -> int:
    """The axis of `tensor` that holds the last convolution's channels, or failing that the image's channel axis."""
    output_axes = [0, 1, 2, 3]  # in the output, of each axis of the tensor that the walk has reached
    while (writer := graph.producers.get(tensor.name)) and writer.op != "Reshape" and len(tensor.shape) == 4:
        if writer.op in ("Conv", "ConvTranspose"):
            return output_axes[1]
        if writer.op == "Transpose":
            output_axes = [output_axes[writer.attributes["perm"].index(axis)] for axis in range(4)]
        tensor = writer.feature_inputs[0]
    return image.channel_axis if image else 1


def concatenate_yolox_heads(model: ir.Model, detector: Detector) -> Detector:
    """TIDL reads a YOLOX level as one tensor. Where it is three, concatenate them, and split that for their readers."""
    if detector.family != "YOLOX":
        return detector
    levels = [_concatenated(model, level) if len(level.heads) > 1 else level for level in detector.levels]
    model.graph.sort()
    return replace(detector, levels=tuple(levels))


def _concatenated(model: ir.Model, level: DetectorLevel) -> DetectorLevel:
    graph, builder, name = model.graph, NodeBuilder(model.graph), f"head_stride_{level.stride}"
    heads = list(values_by_name(model, [head.name for head in level.heads]).values())
    readers, widths = [head.uses() for head in heads], [head.shape[1] for head in level.heads]
    whole = builder.node("Concat", name, heads, {"axis": 1})
    names = [builder.name(f"{name}/{part}") for part in ("boxes", "objectness", "classes")]
    if standard_opset(model) < _FIRST_OPSET_WITH_SPLIT_INPUT:
        copies = builder.node_with_outputs("Split", name, [whole], {"axis": 1, "split": widths}, names)
    else:
        operands = [whole, builder.constant(f"{name}/widths", np.array(widths, np.int64))]
        copies = builder.node_with_outputs("Split", name, operands, {"axis": 1}, names)
    for head, copy, own_readers in zip(heads, copies, readers, strict=True):
        for reader, index in own_readers:
            reader.replace_input_with(index, copy)
        if head.is_graph_output():
            graph.outputs[graph.outputs.index(head)] = copy
            head.name, copy.name = copy.name, head.name
    graph.extend(builder.nodes)
    batch, _, height, width = level.heads[0].shape
    return replace(level, heads=(Tensor(str(whole.name), (batch, sum(widths), height, width)),))
