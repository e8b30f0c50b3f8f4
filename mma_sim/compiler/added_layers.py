"""The layers that TIDL runs beside the network's own: conversions, and the pieces of a Split or a large Resize."""

from collections.abc import Iterator
from dataclasses import replace

from mma_sim.compiler.fusion import Segment
from mma_sim.compiler.plan import PartBoundary
from mma_sim.graphs.graph import Node, Tensor
from mma_sim.graphs.layers import Layer, LayerKind, resize_factor

OUTSIDE = "/outside"  # ends the name of a tensor as the application holds it
_LARGEST_RESIZE_FACTOR = 4
_OWN_FORMAT_KINDS = (LayerKind.ARGMAX, LayerKind.DETECTION)


def split_layers(segment: Segment) -> Segment:
    """A Split is one Slice for each output, and a Resize above x4 a chain. The last piece keeps the layer's name."""
    if segment.subgraph is None or not any(layer.node.op in _PIECES for layer in segment.layers):
        return segment
    layers: list[Layer] = []
    for layer in segment.layers:
        layers += _PIECES[layer.node.op](layer) if layer.node.op in _PIECES else [layer]
    return replace(segment, layers=tuple(layers))


def _slices(layer: Layer) -> Iterator[Layer]:
    for number, result in enumerate(layer.outputs, 1):
        name = layer.name if number == len(layer.outputs) else f"{layer.name}#{number}"
        yield replace(layer, node=replace(layer.node, name=name, op="Slice", outputs=(result,)), outputs=(result,))


def _resize_chain(layer: Layer) -> Iterator[Layer]:
    node, stored, number = layer.node, layer.inputs, 1
    while (resize_factor(node) or 0) > _LARGEST_RESIZE_FACTOR:
        source, name = node.inputs[0], f"{layer.name}#{number}"
        shape = (*source.shape[:-2], *(dim * _LARGEST_RESIZE_FACTOR for dim in source.shape[-2:]))
        between = (Tensor(f"{layer.outputs[0].name}#{number}", shape, source.dtype),)
        yield replace(layer, node=replace(node, name=name, outputs=between), inputs=stored, outputs=between)
        node, stored, number = replace(node, inputs=between), between, number + 1
    yield replace(layer, node=node, inputs=stored)


_PIECES = {"Split": _slices, "Resize": _resize_chain}


def add_conversions(segment: Segment, boundary: PartBoundary) -> Segment:
    """A layer for each input and output of a subgraph, between the application's type and TIDL's own format."""
    if segment.subgraph is None:
        return segment
    # An input may enter several subgraphs, and layers' names must differ.
    suffix = f"_{segment.subgraph}" if segment.subgraph else ""
    inputs = [tensor for tensor in segment.graph.inputs if not boundary.shares(tensor)]
    before = [_conversion(f"{tensor.name}/to_c7x{suffix}", _outside(tensor), tensor) for tensor in inputs]
    results = [tensor for tensor in segment.graph.outputs if not tensor.constant and not boundary.shares(tensor)]
    writers = {layer.outputs[0].name: layer.kind for layer in segment.layers if layer.kind in _OWN_FORMAT_KINDS}
    after: list[Layer] = []
    labels = []
    for result in results:
        source = segment.stored_as(result)
        if writers.get(source.name) is LayerKind.ARGMAX and result.dtype == "uint8":
            labels.append(replace(source, dtype="uint8"))  # it writes them as bytes itself
        elif writers.get(source.name) is LayerKind.DETECTION:
            after += _detection_outputs(source)
        else:
            after.append(_conversion(f"{result.name}/from_c7x", source, _outside(result)))
    outside = [layer.inputs[0] for layer in before] + [layer.outputs[0] for layer in after] + labels
    return replace(segment, layers=(*before, *segment.layers, *after), outside=tuple(outside))


def _detection_outputs(detections: Tensor) -> Iterator[Layer]:
    """The list of detections leaves as two outputs: the boxes with their scores, and the labels."""
    *rows, columns = detections.shape
    for part, shape in (("boxes", (*rows, columns - 1)), ("labels", tuple(rows))):
        name = f"{detections.name}/{part}"
        yield _conversion(f"{name}/from_c7x", detections, _outside(Tensor(name, shape)), "OdOutputReformat")


def _outside(tensor: Tensor) -> Tensor:
    """`tensor` as the application holds it."""
    return Tensor(tensor.name + OUTSIDE, tensor.shape, tensor.dtype)


def _conversion(name: str, source: Tensor, result: Tensor, op: str = "DataConvert") -> Layer:
    return Layer(Node(name, op, (source,), (result,)), LayerKind.CONVERT, (), (source,), (result,))
