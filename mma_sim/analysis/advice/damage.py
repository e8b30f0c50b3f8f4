"""The accuracy that a change is assumed to cost when no samples measure it: rules of thumb, in an arbitrary unit.

The unit is about that of halving the channels of one 64-channel layer. Narrow layers, which are mostly the first ones,
have less to spare than wide ones, whatever their MACs.
"""

from math import log2, prod, sqrt

from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import ChangeMatch
from mma_sim.transforms.edits.widths import channels_of, mixes_channels
from mma_sim.transforms.redesigns.blocks import is_residual

_REFERENCE_CHANNELS = 64
_ANY_PRUNING = 0.01  # so that a few channels are not cut from every layer for next to nothing
_FLAT = {
    "uint8-input": 0.0,
    "argmax": 0.0,
    "relu": 0.03,
    "standard": 0.1,
    "square": 0.1,
    "attention": 0.2,
    "image-reads": 0.3,
    "listed-window": 0.3,
    "argmax-first": 1.0,
    "output-stride": 2.0,  # for each stage
}
_DSC, _RESIDUAL_BLOCK, _PLAIN_BLOCK = 1.5, 2.5, 4.0  # each times the layer's sensitivity
_SMALLER_INPUT = 0.3  # of what pruning every layer by the same share as the pixels would do


def assumed_damage(network: IndexedNetwork, match: ChangeMatch) -> float:
    edit, key = match.edit, match.change.key
    if match.change.exact:
        return 0.0
    if key == "output-stride":
        return _FLAT[key] * _stages(edit)
    if key in _FLAT:
        return _FLAT[key]
    if key == "input-size":
        old = next(tensor for tensor in network.graph.inputs if tensor.name in edit.inputs)
        layers = sum(_sensitivity(channels_of(node.outputs[0])) for node in network.graph.nodes if mixes_channels(node))
        return _SMALLER_INPUT * layers * _loss(prod(edit.inputs[old.name].shape) / old.elements)
    if "channels" in edit.settings:
        return sum(_pruning(network, writer, width) for writer, width in edit.settings["channels"].items())
    sensitivity = _sensitivity(channels_of(edit.added[-1].outputs[0]))
    return sensitivity * (_DSC if key == "dsc" else _RESIDUAL_BLOCK if is_residual(edit) else _PLAIN_BLOCK)


def _stages(edit: Edit) -> float:
    return log2(edit.settings["output_stride"] / edit.settings["old_output_stride"])


def _pruning(network: IndexedNetwork, writer: str, width: int) -> float:
    group = network.prunable_groups[writer]
    channels, writers = channels_of(group[0]), sum(mixes_channels(network.graph.producers[each.name]) for each in group)
    return _ANY_PRUNING + writers * _sensitivity(channels) * _loss(width / channels)


def _sensitivity(channels: int) -> float:
    return sqrt(_REFERENCE_CHANNELS / channels)


def _loss(share_kept: float) -> float:
    """The first channels to go matter least: 0.17 for a quarter of them, 1 for half, 4.5 for three quarters."""
    return 2 * (1 - share_kept) ** 2 / share_kept
