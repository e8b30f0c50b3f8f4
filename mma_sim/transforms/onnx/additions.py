"""Adding nodes before a model's input or after its output, so that it takes uint8 pixels or returns uint8 labels."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from mma_sim.graphs.graph import Tensor
from mma_sim.graphs.names import UniqueNames
from mma_sim.transforms.pixels import ImageInput, PixelScaling


class Labelling(NamedTuple):
    """How a model's first output becomes uint8 labels."""

    output: Tensor
    class_axis: int | None  # None if the output is an ArgMax's already


class NodeBuilder:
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


def add_uint8_input(model: ir.Model, image: ImageInput, normalisation: PixelScaling) -> None:
    """Make the image a uint8 input of the same name, followed by Cast, Add and Mul."""
    graph, name = model.graph, image.tensor.name
    pixels, builder = next(value for value in graph.inputs if value.name == name), NodeBuilder(model.graph)
    readers, shape = pixels.uses(), [image.channels if axis == image.channel_axis else 1 for axis in range(4)]
    mean, scale = (np.resize(np.array(values, np.float32), shape) for values in normalisation)
    result = builder.node("Cast", f"{name}/float", [pixels], {"to": int(ir.DataType.FLOAT)})
    result = builder.node("Add", f"{name}/centred", [result, builder.constant(f"{name}/minus_mean", -mean)])
    result = builder.node("Mul", f"{name}/scaled", [result, builder.constant(f"{name}/scale", scale)])
    for reader, index in readers:
        reader.replace_input_with(index, result)
    pixels.type = ir.TensorType(ir.DataType.UINT8)  # not its dtype: a clone shares the old type
    graph.insert_before(graph[0], builder.nodes)


def add_uint8_labels(model: ir.Model, labelling: Labelling) -> None:
    """Replace the first output by `labels`."""
    builder, result = NodeBuilder(model.graph), model.graph.outputs[0]
    if labelling.class_axis is not None:
        result = builder.node("ArgMax", "best_class", [result], {"axis": labelling.class_axis, "keepdims": 1})
    model.graph.outputs[0] = builder.node("Cast", "labels", [result], {"to": int(ir.DataType.UINT8)})
    model.graph.extend(builder.nodes)
