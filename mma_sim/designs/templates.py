"""A design's graph for any size and number of classes, worked out without torch from one capture: its template.

A template is captured at `TEMPLATE_SHAPE`. There, every Resize, crop and Pad that the design can have is present, and
two tensors have the same height or width only if they do at all sizes. So the first node that gives a height or width
tells what it becomes, and every other tensor that has it follows. A Resize, crop or Pad that then changes nothing is
dropped, as the PyTorch code skips it. A design that follows the size in some other way needs a new rule here.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph, Node, Shape, Tensor, shape_text
from mma_sim.graphs.names import UniqueNames
from mma_sim.graphs.windows import adaptive_kernel_and_stride, window_count, window_extent

# A power of two plus 3 is odd from its second halving on, and halves differently when rounded up and down.
TEMPLATE_SHAPE = (1, 3, 2051, 4099)

# More than any layer's own width, so a count of channels that reaches it is the classes plus a fixed number.
TEMPLATE_CLASSES = 1009

_OPTIONAL_OPS = ("Resize", "Slice", "Pad")


def graph_at_shape(template: Graph, input_shape: Shape, classes: int) -> Graph:
    """The graph that capturing the template's design, with `classes`, on an input of `input_shape` would give."""
    if len(input_shape) != 4 or input_shape[1] != 3:
        raise InputError(
            f"{template.name} takes images of 3 channels, such as 1x3x480x640, not {shape_text(input_shape)}"
        )
    (image,), (output,) = template.inputs, template.outputs
    shapes = _output_shapes(template, input_shape, classes)
    tensors = {image.name: replace(image, shape=input_shape)}  # by their names in the template
    optional_names = UniqueNames("_", 1)  # capture numbers only the nodes that are present
    nodes = []
    for node in template.nodes:
        name, inputs = node.name, tuple([tensors.get(old.name) or _weight(old, classes) for old in node.inputs])
        outputs = tuple([Tensor(old.name, shapes[old.shape], old.dtype) for old in node.outputs])
        if node.op in _OPTIONAL_OPS:
            if outputs[0].shape == inputs[0].shape:
                tensors[node.outputs[0].name] = inputs[0]
                continue
            name = optional_names.take(f"{node.module_path}.{node.op.lower()}".lstrip("."))
            outputs = (replace(outputs[0], name=f"{name}:0"),)
        for old, new in zip(node.outputs, outputs, strict=True):
            tensors[old.name] = new
        attributes = _attributes(node, inputs[0].shape, outputs[0].shape)
        nodes.append(Node(name, node.op, inputs, outputs, attributes, node.module_path))
    result = replace(tensors[output.name], name=output.name)
    in_order = (*nodes[:-1], replace(nodes[-1], outputs=(result,)))
    return Graph(template.name, (tensors[image.name],), (result,), in_order, nodes_as_read=in_order)


def _channels(in_template: int, classes: int) -> int:
    return in_template - TEMPLATE_CLASSES + classes if in_template >= TEMPLATE_CLASSES else in_template


def _weight(old: Tensor, classes: int) -> Tensor:
    if max(old.shape, default=0) < TEMPLATE_CLASSES:
        return old
    shape = tuple(_channels(dimension, classes) for dimension in old.shape)
    return replace(old, shape=shape, parameters=tuple((name, prod(shape)) for name, _ in old.parameters or ()))


def _output_shapes(template: Graph, input_shape: Shape, classes: int) -> dict[Shape, Shape]:
    """What the shape of each node's output becomes."""
    heights, widths = (_sizes_along(axis, template, input_shape) for axis in (2, 3))

    def resized(old: Shape) -> Shape:
        rest = (heights[old[2]], widths[old[3]]) if len(old) == 4 else old[2:]
        return (input_shape[0], _channels(old[1], classes), *rest)

    return {old: resized(old) for old in {tensor.shape for node in template.nodes for tensor in node.outputs}}


def _sizes_along(axis: int, template: Graph, input_shape: Shape) -> dict[int, int]:
    """What each of the template's heights, or each of its widths, becomes."""
    sizes = {template.inputs[0].shape[axis]: input_shape[axis]}
    for node in template.nodes:
        output = node.outputs[0]
        if len(output.shape) != 4 or (old := output.shape[axis]) in sizes:
            continue
        if node.op == "Pad":
            # It pads so that its reader gives an earlier size, or else to the size of that reader's other input.
            wanted = template.consumers[output.name][0].outputs[0].shape[axis]
            if wanted in sizes:
                sizes[old] = sizes[wanted] + old - wanted
            continue
        sizes[old] = _output_size(node, axis, sizes[node.inputs[0].shape[axis]])
        if sizes[old] < 1:
            raise InputError(
                f"an image of {input_shape[3]}x{input_shape[2]} is too small for {template.name}: "
                f"its layer '{node.name}' would have no output"
            )
    return sizes


def _output_size(node: Node, axis: int, input_size: int) -> int:
    """The height or width of the output of a node that is the first to have it."""
    old_input_size, old_size = node.inputs[0].shape[axis], node.outputs[0].shape[axis]
    if node.op == "GlobalAveragePool" or _is_adaptive_pool(node):
        return old_size
    if node.op == "Resize" and old_size > old_input_size:
        return input_size * (old_size // old_input_size)
    if node.op == "Resize":
        return input_size // (old_input_size // old_size)
    if node.op not in ("Conv", "ConvTranspose", "AveragePool", "MaxPool"):
        raise NotImplementedError(f"there is no rule for the output size of '{node.name}' ({node.op})")
    kernel, dilation, stride = (node.attributes[key][axis - 2] for key in ("kernel_shape", "dilations", "strides"))
    if node.op == "ConvTranspose":
        return old_size + (input_size - old_input_size) * stride
    before, after = node.attributes["pads"][axis - 2 :: 2]
    ceil_mode = bool(node.attributes.get("ceil_mode"))
    return window_count(input_size, window_extent(kernel, dilation), stride, before, after, ceil_mode)


def _attributes(node: Node, input_shape: Shape, output_shape: Shape) -> Mapping[str, Any]:
    """Those of the template's `node`, at its new shapes."""
    if node.op == "Slice":
        return {**node.attributes, "ends": tuple(output_shape[axis] for axis in node.attributes["axes"])}
    if node.op == "Pad":
        starts = node.attributes["pads"][:4]
        ends = (after - before - start for after, before, start in zip(output_shape, input_shape, starts, strict=True))
        return {**node.attributes, "pads": (*starts, *ends)}
    if _is_adaptive_pool(node):
        kernel, strides = zip(*map(adaptive_kernel_and_stride, input_shape[2:], output_shape[2:]), strict=True)
        return {**node.attributes, "kernel_shape": kernel, "strides": strides}
    return node.attributes


def _is_adaptive_pool(node: Node) -> bool:
    """Capture gives every other pool a `ceil_mode`."""
    return node.op in ("AveragePool", "MaxPool") and "ceil_mode" not in node.attributes
