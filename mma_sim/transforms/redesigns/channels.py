"""Pruning channels, to counts that use the MMA fully.

An edit here adds and removes no node. Its `widths` name every tensor of each group that it narrows, and its
`settings["channels"]` give each group's new count, by the node that first writes the group.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

from mma_sim.cost_models.kernels import dense_block_steps
from mma_sim.graphs.graph import Node, Tensor
from mma_sim.graphs.layers import LayerKind, kind_of
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.edits.widths import channels_of

_MAX_TRIM = 0.25  # of the channels: a count further past a multiple than this is a design's choice, not an accident
_USUAL_SHARE, _OTHER_SHARES = 3 / 4, (7 / 8, 5 / 8, 1 / 2, 3 / 8, 1 / 4)  # of a group's channels that stay
_USUAL_DECODER_SHARE, _OTHER_DECODER_SHARES = 1 / 2, (3 / 4, 1 / 4)
_FEWEST_CHANNELS = 16
_CHANNEL_STEP = 8


def _trims(network: IndexedNetwork) -> Iterator[Edit]:
    for group in network.prunable_groups.values():
        if (width := _trimmed_width(network, group)) < channels_of(group[0]):
            yield _narrowed(network, group, width)


def _trimmed_width(network: IndexedNetwork, group: Sequence[Tensor]) -> int:
    channels, mma_side = channels_of(group[0]), network.mma_side
    excess = channels % mma_side
    if excess > min(_MAX_TRIM * channels, mma_side / 2):
        return channels
    return _with_room_for_bias(network, group, channels - excess)


def _with_room_for_bias(network: IndexedNetwork, group: Sequence[Tensor], width: int) -> int:
    """`width`, or one channel fewer if the bias would otherwise cost a consumer a further pass of the MMA."""
    if not (network.estimate.deployment.target.bias_in_weights and network.allows_odd_widths):
        return width
    mma_side, removed = network.mma_side, channels_of(group[0]) - width
    for reader in _dense_readers(network, group):
        inputs, taps = channels_of(reader.inputs[0]) - removed, prod(reader.attributes["kernel_shape"])
        if inputs * taps % mma_side == 0 and dense_block_steps(inputs * taps + 1, mma_side, mma_side) > mma_side:
            return width - 1
    return width


def _dense_readers(network: IndexedNetwork, group: Sequence[Tensor]) -> Iterator[Node]:
    """The dense convolutions that read a tensor of `group`, directly or through a Concat."""
    consumers = network.graph.consumers
    for node in (node for tensor in group for node in consumers.get(tensor.name, ())):
        for reader in consumers.get(node.outputs[0].name, ()) if node.op == "Concat" else [node]:
            if reader.op == "Conv" and kind_of(reader) is LayerKind.CONV:
                yield reader


def _width_near(network: IndexedNetwork, group: Sequence[Tensor], share: float) -> int:
    """A channel count near that share of the group's. It is a multiple of the MMA's width if one is close."""
    channels, mma_side = channels_of(group[0]), network.mma_side
    wanted = max(channels * share, _FEWEST_CHANNELS)
    step = (
        mma_side
        if abs(round(wanted / mma_side) * mma_side - wanted) <= channels / 12 and wanted > mma_side / 2
        else _CHANNEL_STEP
    )
    width = round(wanted / step) * step
    return _with_room_for_bias(network, group, width) if width < channels else channels


def _usual_prunings(network: IndexedNetwork) -> Iterator[Edit]:
    for group in network.prunable_groups.values():
        if (width := _width_near(network, group, _USUAL_SHARE)) < _trimmed_width(network, group):
            yield _narrowed(network, group, width)


def _other_prunings(network: IndexedNetwork) -> Iterator[Edit]:
    for group in network.prunable_groups.values():
        widths = {_width_near(network, group, share) for share in _OTHER_SHARES}
        widths -= {_width_near(network, group, _USUAL_SHARE), _trimmed_width(network, group), channels_of(group[0])}
        yield from (_narrowed(network, group, width) for width in sorted(widths, reverse=True))


def _narrowed(network: IndexedNetwork, group: Sequence[Tensor], width: int) -> Edit:
    first = group[0]
    size_text = f" at {first.shape[3]}x{first.shape[2]}" if len(first.shape) == 4 else ""
    writer = network.graph.producers[first.name].name
    return _with_channels(network, f"{channels_of(first)} to {width} channels{size_text}", {writer: width})


def _with_channels(network: IndexedNetwork, what: str, channels: Mapping[str, int]) -> Edit:
    widths = {tensor.name: width for writer, width in channels.items() for tensor in network.prunable_groups[writer]}
    return Edit(what, next(iter(channels)), widths=widths, settings={"channels": dict(channels)})


def _as_stored(network: IndexedNetwork, what: str, settings: Mapping[str, Any]) -> Edit | None:
    channels, groups = settings.get("channels"), network.prunable_groups
    if not isinstance(channels, dict) or not channels:
        return None
    for writer, width in channels.items():
        if writer not in groups or type(width) is not int or not 0 < width < channels_of(groups[writer][0]):
            return None
    return _with_channels(network, what, channels)


def _narrower_decoders(network: IndexedNetwork, *shares: float) -> Iterator[Edit]:
    start = _decoder_start(network)
    groups = {writer: group for writer, group in network.prunable_groups.items() if network.positions[writer] >= start}
    for share in shares:
        widths = {writer: _width_near(network, group, share) for writer, group in groups.items()}
        if channels := {writer: width for writer, width in widths.items() if width < channels_of(groups[writer][0])}:
            yield _with_channels(network, f"{share:.0%} of the channels, in {len(channels)} of its layers", channels)


def _decoder_start(network: IndexedNetwork) -> int:
    """The position of the decoder's first node: after the last stride or residual sum before the first upsampling."""
    end = 0
    for position, node in enumerate(network.graph.nodes):
        if node.op in ("Resize", "ConvTranspose") and node.outputs[0].elements > node.inputs[0].elements:
            is_spread = node.inputs[0].shape[2:] == (1, 1)  # an ASPP's or an attention's pooled branch
            if end and not is_spread:
                return end
        elif node.op == "ConvTranspose" and end:
            return end
        elif (node.op == "Add" and len(node.feature_inputs) == 2) or (
            node.op == "Conv" and max(node.attributes["strides"]) > 1
        ):
            end = position + 1
    return len(network.graph.nodes)


TRIM = ChangeType(
    "channels",
    "Trim channels to fit the MMA",
    "Drop the few channels past a multiple of the MMA's width (with the bias, on some SoCs): they cost a whole pass.",
    _trims,
    remake=_as_stored,
)
PRUNE = ChangeType(
    "prune",
    "Prune channels",
    "Remove about a quarter of each layer's channels. With a budget, the plan chooses the amount for each layer.",
    _usual_prunings,
    find_more=_other_prunings,
    remake=_as_stored,
)
NARROW_DECODER = ChangeType(
    "decoder-width",
    "Narrow the decoder",
    "Halve the channels after the encoder. The encoder keeps its pretrained weights.",
    lambda network: _narrower_decoders(network, _USUAL_DECODER_SHARE),
    find_more=lambda network: _narrower_decoders(network, *_OTHER_DECODER_SHARES),
    remake=_as_stored,
)
