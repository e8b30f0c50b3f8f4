"""Which channels each tensor keeps once groups are pruned, and so which parts of each weight."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TypeAlias

from mma_sim.graphs.graph import Graph, Node
from mma_sim.transforms.edits.widths import (
    channel_groups,
    channels_of,
    concatenates_channels,
    keeps_channels,
    mixes_channels,
    multiplies_rows,
)

KeptChannels: TypeAlias = dict[str, list[int]]  # the channels that remain, by the name of a tensor of the graph
Cut: TypeAlias = dict[int, list[int]]  # the indices that remain, by axis


def kept_after_edits(edited: Graph, original: Graph, chosen: KeptChannels) -> KeptChannels:
    """The channels that every tensor keeps, given those `chosen` for the pruned groups.

    The tensors of the `edited` graph must still have their old channel counts.
    """
    kept: KeptChannels = {}
    for group in {id(group): group for group in channel_groups(edited).values()}.values():
        if indices := next((chosen[tensor.name] for tensor in group if tensor.name in chosen), None):
            kept |= {tensor.name: indices for tensor in group}
    return propagate_kept(edited.nodes, kept, original.producers)


def propagate_kept(nodes: Sequence[Node], kept: KeptChannels, old_writers: Mapping[str, Node]) -> KeptChannels:
    """Extend `kept` to the tensors that get their channels from those in it. A Concat may have lost some inputs."""
    kept = dict(kept)
    for node in nodes:
        result = node.outputs[0]
        if concatenates_channels(node):
            old = old_writers.get(result.name, node)
            lost_inputs = sum(map(channels_of, node.inputs)) < channels_of(result)
            if lost_inputs or any(tensor.name in kept for tensor in node.inputs):
                parts = (old if lost_inputs else node).inputs
                present = {tensor.name for tensor in node.inputs}
                kept[result.name] = [
                    offset + index
                    for offset, part in zip(accumulate(map(channels_of, parts), initial=0), parts, strict=False)
                    if part.name in present
                    for index in kept.get(part.name, range(channels_of(part)))
                ]
        elif (sources := [tensor for tensor in node.feature_inputs if tensor.name in kept]) and keeps_channels(node):
            kept.setdefault(result.name, kept[sources[0].name])
    return kept


def constant_cuts(node: Node, kept: KeptChannels) -> Iterator[tuple[int, Cut]]:
    """For each constant input of `node` that loses channels, its position and what remains of it."""
    outputs = kept.get(node.outputs[0].name)
    is_mixing = mixes_channels(node)
    for position, tensor in enumerate(node.inputs):
        if not tensor.constant or multiplies_rows(node):
            continue
        if is_mixing and position == 1:
            by_axis = zip(weight_axes(node), (outputs, kept.get(node.inputs[0].name)), strict=True)
            cut = {axis: indices for axis, indices in by_axis if indices}
        else:
            width = channels_of(node.outputs[0])
            cut = {tensor.shape.index(width): outputs} if outputs and width in tensor.shape else {}
        if cut:
            yield position, cut


def weight_axes(node: Node) -> tuple[int, int]:
    """The axes of `node`'s weight that hold its output channels and its input channels."""
    return (0, 1) if node.op == "Conv" or node.attributes.get("transB") else (1, 0)
