"""Nodes that deployment adds to a model: bytes in, labels out, and YOLOX's heads as one tensor a level."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from mma_sim.deploying.freezing import values_by_name
from mma_sim.deploying.heads import Detector, Level
from mma_sim.deploying.pixels import ImageInput, Normalisation
from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph, Tensor
from mma_sim.graphs.names import UniqueNames
from mma_sim.transforms.onnx.editing import standard_opset

MAX_CLASSES = 256
_FIRST_OPSET_WITH_SPLIT_INPUT = 13


class Labelling(NamedTuple):
    """How a model's first output becomes uint8 labels."""

    output: Tensor
    class_axis: int | None  # None if the output is an ArgMax's already


class _Builder:
    """Makes nodes whose names, and whose outputs' names, the graph does not use yet."""

    def __init__(self, graph: ir.Graph) -> None:
        self._graph, self._names = graph, UniqueNames("_", 2)
        self.nodes: list[ir.Node] = []
        for name in {*ir.convenience.create_value_mapping(graph), *(str(node.name) for node in graph)}:
            self._names.take(name)

    def name(self, wanted: str) -> str:
        return self._names.take(wanted)

    def constant(self, name: str, values: "np.ndarray[Any, Any]") -> ir.Value:
        name = self.name(name)
        value = ir.val(name, const_value=ir.tensor(values, name=name))
        self._graph.register_initializer(value)
        return value

    def node(self, op: str, name: str, inputs: Sequence[ir.Value], attributes: Mapping[str, Any] = {}) -> ir.Value:
        """The node's one output, which is called `name`."""
        return self.node_with_outputs(op, name, inputs, attributes, [self.name(name)])[0]

    def node_with_outputs(
        self, op: str, name: str, inputs: Sequence[ir.Value], attributes: Mapping[str, Any], outputs: Sequence[str]
    ) -> Sequence[ir.Value]:
        results = [ir.Value(name=output) for output in outputs]
        self.nodes.append(ir.node(op, inputs, attributes, outputs=results, name=self.name(f"{name}/{op}")))
        return results


def take_bytes(model: ir.Model, image: ImageInput, normalisation: Normalisation) -> None:
    """Make the image a uint8 input of the same name, followed by Cast, Add and Mul."""
    graph, name = model.graph, image.tensor.name
    pixels, builder = values_by_name(model, [name])[name], _Builder(model.graph)
    readers, shape = pixels.uses(), [image.channels if axis == image.channel_axis else 1 for axis in range(4)]
    mean, scale = (np.resize(np.array(values, np.float32), shape) for values in normalisation)
    result = builder.node("Cast", f"{name}/float", [pixels], {"to": int(ir.DataType.FLOAT)})
    result = builder.node("Add", f"{name}/centred", [result, builder.constant(f"{name}/minus_mean", -mean)])
    result = builder.node("Mul", f"{name}/scaled", [result, builder.constant(f"{name}/scale", scale)])
    for reader, index in readers:
        reader.replace_input_with(index, result)
    pixels.type = ir.TensorType(ir.DataType.UINT8)  # not its dtype: a clone shares the old type
    graph.insert_before(graph[0], builder.nodes)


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
    """Where the last convolution's channels end up in `tensor`. If that cannot be followed, where the image has its."""
    places = [0, 1, 2, 3]  # in the output, of each axis of the tensor that the walk has reached
    while (writer := graph.producers.get(tensor.name)) and writer.op != "Reshape" and len(tensor.shape) == 4:
        if writer.op in ("Conv", "ConvTranspose"):
            return places[1]
        if writer.op == "Transpose":
            places = [places[writer.attributes["perm"].index(axis)] for axis in range(4)]
        tensor = writer.feature_inputs[0]
    return image.channel_axis if image else 1


def give_labels(model: ir.Model, labelling: Labelling) -> None:
    """Replace the first output by `labels`."""
    builder, result = _Builder(model.graph), model.graph.outputs[0]
    if labelling.class_axis is not None:
        result = builder.node("ArgMax", "best_class", [result], {"axis": labelling.class_axis, "keepdims": 1})
    model.graph.outputs[0] = builder.node("Cast", "labels", [result], {"to": int(ir.DataType.UINT8)})
    model.graph.extend(builder.nodes)


def join_yolox_heads(model: ir.Model, detector: Detector) -> Detector:
    """TIDL reads a YOLOX level as one tensor. Where it is three, concatenate them, and split that for their readers."""
    if detector.family != "YOLOX":
        return detector
    levels = [_joined(model, level) if len(level.heads) > 1 else level for level in detector.levels]
    model.graph.sort()
    return replace(detector, levels=tuple(levels))


def _joined(model: ir.Model, level: Level) -> Level:
    graph, builder, name = model.graph, _Builder(model.graph), f"head_stride_{level.stride}"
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
