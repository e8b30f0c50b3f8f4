"""From new channel counts to edits that cut the weights. The channels with the largest weights stay."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from mma_sim.graphs.graph import Graph, Node
from mma_sim.transforms.edits.cuts import Cut, KeptChannels, constant_cuts, weight_axes
from mma_sim.transforms.edits.edit import Array, ConstantValues, Edit, WeightRecipe
from mma_sim.transforms.edits.widths import channel_groups, mixes_channels

_STATE_THEIR_SHAPE = ("Reshape", "Resize")


def largest_channels(graph: Graph, widths: Mapping[str, int], values: ConstantValues) -> KeptChannels:
    """Choose the channels to keep in each group of `widths`. All the layers that produce a group count equally."""
    kept: KeptChannels = {}
    groups = channel_groups(graph)
    for name, width in widths.items():
        if name in kept or name not in groups:
            continue
        writers = (graph.producers[tensor.name] for tensor in groups[name])
        if sizes := [_magnitudes(graph, node, values) for node in writers if mixes_channels(node)]:
            total = np.sum([each / max(each.mean(), 1e-20) for each in sizes], axis=0)
            best = sorted(np.argsort(-total, kind="stable")[:width].tolist())
            kept |= {tensor.name: best for tensor in groups[name]}
    return kept


def _magnitudes(graph: Graph, node: Node, values: ConstantValues) -> Array:
    """The L1 norm of each output channel's weights, with the scale of a batch norm after it."""
    weights = np.moveaxis(values(node, 1).reshape(node.inputs[1].shape), weight_axes(node)[0], 0)
    sizes = np.abs(weights).reshape(len(weights), -1).sum(1)
    if (norm := graph.sole_consumer(node.outputs[0])) and norm.op == "BatchNormalization":
        sizes = sizes * np.abs(values(norm, 1)) / np.sqrt(values(norm, 4) + norm.attributes.get("epsilon", 1e-5))
    return np.asarray(sizes)


def is_cut(node: Node, kept: KeptChannels) -> bool:
    """Whether `node` itself must change in the file, and not only the tensors that it reads."""
    states_shape = node.op in _STATE_THEIR_SHAPE and node.written_as != "Upsample"
    return any(constant_cuts(node, kept)) or (states_shape and node.outputs[0].name in kept)


def cutting_edits(unpruned: Graph, pruned: Graph, kept: KeptChannels) -> Iterator[Edit]:
    """An edit for each node that pruning changes. The two graphs have the same nodes."""
    for old, new in zip(unpruned.nodes, pruned.nodes, strict=True):
        if not is_cut(old, kept):
            continue
        inputs = list(new.inputs)
        recipes: dict[str, WeightRecipe] = {}
        for position, cut in constant_cuts(old, kept):
            shape = tuple(len(cut[axis]) if axis in cut else dim for axis, dim in enumerate(old.inputs[position].shape))
            inputs[position] = replace(inputs[position], name=f"{old.name}/pruned_{position}", shape=shape)
            recipes[inputs[position].name] = partial(_cut, old, position, cut)
        yield Edit("pruned", old.name, (old,), (replace(new, inputs=tuple(inputs)),), recipes)


def _cut(node: Node, position: int, cut: Cut, values: ConstantValues) -> Array:
    array = values(node, position).reshape(node.inputs[position].shape)
    for axis, indices in cut.items():
        array = array.take(indices, axis)
    return array
