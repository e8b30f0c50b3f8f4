"""A Resize from 1x1 and an Expand only repeat values, which broadcasting does too."""

from collections.abc import Iterator

from mma_sim.graphs.graph import Node
from mma_sim.transforms.edits.builder import EditBuilder, describe
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.rewrites import arrays
from mma_sim.transforms.rewrites.linear import FLOATS


def _broadcasts(network: IndexedNetwork) -> Iterator[Edit]:
    for node in filter(_repeats_values, network.nodes("Resize", "Expand")):
        if edit := _left_to_the_reader(network, node):
            yield edit
        if node.op == "Resize":
            builder = EditBuilder(network, node)
            builder.add("Expand", node.inputs, node.outputs[0], shape=(1, 1, *node.outputs[0].shape[2:]))
            yield builder.edit(describe(node), fixed_size=True)
        if network.falls_back(node):
            yield _added_to_zeros(network, node)


def _repeats_values(node: Node) -> bool:
    source, result = node.inputs[0], node.outputs[0]
    if len(node.inputs) > 1 or source.dtype not in FLOATS or source.elements >= result.elements:
        return False
    extrapolates = node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return node.op == "Expand" or (source.shape == (*result.shape[:2], 1, 1) and not extrapolates)


def _left_to_the_reader(network: IndexedNetwork, node: Node) -> Edit | None:
    """Arithmetic with a tensor of the full size needs no repeats."""
    repeated = node.outputs[0]
    reader = network.graph.sole_consumer(repeated)
    if not reader or reader.op not in ("Add", "Sub", "Mul", "Div"):
        return None
    if not any(tensor != repeated and tensor.shape == reader.outputs[0].shape for tensor in reader.inputs):
        return None
    builder = EditBuilder(network, node)
    operands = [node.inputs[0] if tensor == repeated else tensor for tensor in reader.inputs]
    builder.add(reader.op, operands, reader.outputs[0])
    return builder.edit(f"{describe(node)}, into its {reader.op}", fixed_size=True)


def _added_to_zeros(network: IndexedNetwork, node: Node) -> Edit:
    source, result, builder = node.inputs[0], node.outputs[0], EditBuilder(network, node)
    dims = (1,) * (len(result.shape) - len(source.shape)) + source.shape
    shape = tuple(new if new != old else 1 for old, new in zip(dims, result.shape, strict=True))
    zeros = builder.constant("zeros", shape, source.dtype, lambda values: arrays.filled(shape, 0))
    builder.add("Add", [source, zeros], result)
    return builder.edit(describe(node), fixed_size=True)


BROADCASTS = ChangeType(
    "broadcast",
    "Repeat values by broadcasting",
    "A Resize from 1x1 or an Expand only repeats values, which Add or Mul can do at any size.",
    _broadcasts,
    exact=True,
)
