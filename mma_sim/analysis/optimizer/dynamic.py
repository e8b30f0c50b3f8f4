"""What a model's dynamic dimensions mean for a rewrite, which is found at one size but must hold at all."""

from collections.abc import Mapping

import onnx

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph, Shape
from mma_sim.graphs.onnx_reader import graph_from_proto
from mma_sim.graphs.onnx_reader.protos import declared_shape


def dynamic_axes(model: onnx.ModelProto, graph: Graph) -> dict[str, list[int]]:
    """The axes that the file leaves open, for each input that has any. `graph` must have the sides that it fixes."""
    stated = {info.name: declared_shape(info) for info in model.graph.input}
    open_axes: dict[str, list[int]] = {}
    for tensor in graph.inputs:
        sides = stated[tensor.name] or ("?",) * len(tensor.shape)
        axes = [axis for axis, side in enumerate(sides) if isinstance(side, str) or side < 1]
        if any(side != tensor.shape[axis] for axis, side in enumerate(sides) if axis not in axes):
            raise InputError(
                f"optimize keeps a file's shapes, and this one fixes '{tensor.name}' at {'x'.join(map(str, sides))}; "
                "leave the size out, or export the model again at the size you want"
            )
        open_axes |= {tensor.name: axes} if axes else {}
    return open_axes


def at_second_size(model: onnx.ModelProto, graph: Graph, open_axes: Mapping[str, list[int]]) -> Graph | None:
    """The file's graph with every dynamic side doubled, if it can be read so."""
    shapes: dict[str, Shape] = {
        tensor.name: tuple(
            side * (1 + (axis in open_axes.get(tensor.name, ()))) for axis, side in enumerate(tensor.shape)
        )
        for tensor in graph.inputs
    }
    try:
        return graph_from_proto(model, graph.name, shapes)
    except InputError:
        return None


def steady_maps(graph: Graph, second: Graph | None) -> set[str]:
    """The maps whose sides after the first are the same at both sizes."""
    one, other = (
        {(tensor.name, tensor.shape[1:]) for node in nodes for tensor in node.feature_inputs + node.outputs}
        for nodes in (graph.nodes, second.nodes if second else ())
    )
    return {name for name, _ in one & other}


def pads_by_size(node: onnx.NodeProto) -> bool:
    """Whether a strided window's padding, or its last place, depends on the size of its input."""
    found = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    adapts = found.get("auto_pad", b"").startswith(b"SAME") or bool(found.get("ceil_mode"))
    return adapts and max(found.get("strides") or [1]) > 1
