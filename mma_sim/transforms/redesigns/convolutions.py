"""Other forms for a convolution. Each needs retraining."""

from collections.abc import Iterable, Iterator
from typing import Any

from mma_sim.cost_models.conv_forms import ConvMatch, choose_form, next_layers
from mma_sim.cost_models.results import Estimate
from mma_sim.graphs.graph import Node, Shape, Tensor
from mma_sim.graphs.layers import Window
from mma_sim.transforms.edits.builder import EditBuilder, describe
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork

POINTWISE = {"kernel_shape": (1, 1), "strides": (1, 1), "dilations": (1, 1), "pads": (0, 0, 0, 0)}


def with_other_forms(estimate: Estimate, matches: Iterable[ConvMatch]) -> Estimate:
    """The whole network's estimate with each of `matches` in its other form: a DSC for a standard one, and back."""
    network = IndexedNetwork(estimate)
    return network.after([_other_form(network, match) for match in matches])


def forms_by_paper_rule(network: IndexedNetwork, min_saving: float) -> Iterator[tuple[ChangeType, Edit]]:
    """An edit wherever the MMANet paper's rule picks the other form: a DSC only if it saves `min_saving`."""
    shapes = {match.shape for match in network.conv_matches}
    decisions = {shape: choose_form(shape, network.estimate.deployment, min_saving).decision for shape in shapes}
    for match in network.conv_matches:
        if decisions[match.shape] != match.form:
            yield TO_DSC if match.form == "standard" else TO_STANDARD, _other_form(network, match)


def add_conv(builder: EditBuilder, source: Tensor, result: Tensor | Shape, groups: int, **window: Any) -> Tensor:
    """Add a convolution with new weights."""
    channels = (result.shape if isinstance(result, Tensor) else result)[1]
    weights = builder.constant("weight", (channels, source.shape[1] // groups, *window["kernel_shape"]), source.dtype)
    return builder.add("Conv", [source, weights], result, group=groups, **window)


def window_of(node: Node) -> dict[str, Any]:
    return {name: node.attributes[name] for name in POINTWISE}


def _other_form(network: IndexedNetwork, match: ConvMatch) -> Edit:
    first, result = match.layers[0].node, match.layers[-1].node.outputs[0]
    source, builder = first.inputs[0], EditBuilder(network, first)
    if match.form == "standard":
        shape = source.shape[:2] + result.shape[2:]
        add_conv(builder, add_conv(builder, source, shape, source.shape[1], **window_of(first)), result, 1, **POINTWISE)
        return builder.edit(describe(first))
    add_conv(builder, source, result, 1, **window_of(first))
    return builder.edit(f"{describe(first)}, and a 1x1 to {result.shape[1]}")


def _to_dsc(network: IndexedNetwork) -> Iterator[Edit]:
    """Only where the paper's rule chooses a DSC: a small saving is not worth most of a layer's MACs."""
    matches = [match for match in network.conv_matches if match.form == "standard"]
    shapes = {match.shape for match in matches}
    decisions = {shape: choose_form(shape, network.estimate.deployment).decision for shape in shapes}
    return (_other_form(network, match) for match in matches if decisions[match.shape] == "dsc")


def _to_standard(network: IndexedNetwork) -> Iterator[Edit]:
    return (_other_form(network, match) for match in network.conv_matches if match.form == "dsc")


def _to_square(network: IndexedNetwork) -> Iterator[Edit]:
    """A kx1 and a 1xk in either order, with or without an activation between them, as one kxk."""
    lines = list(filter(_is_1xk_or_kx1, network.nodes("Conv")))
    following_layers = next_layers(network.estimate) if lines else {}
    paired = set()
    for first in lines:
        following = following_layers.get(first.name)
        if first.name in paired or not following or not _is_1xk_or_kx1(second := following.node):
            continue
        one, other = window_of(first), window_of(second)
        groups = min(first.attributes["group"], second.attributes["group"])
        if one["kernel_shape"] != other["kernel_shape"][::-1] or first.inputs[0].shape[1] % groups:
            continue
        paired.add(second.name)
        window = {name: tuple(map(max, one[name], other[name])) for name in one}
        builder = EditBuilder(network, first)
        add_conv(builder, first.inputs[0], second.outputs[0], groups, **window)
        yield builder.edit(f"{describe(first)}, and a {'x'.join(map(str, other['kernel_shape']))}")


def _is_1xk_or_kx1(node: Node) -> bool:
    return node.op == "Conv" and len(node.inputs[0].shape) == 4 and Window.of(node)[:2].count(1) == 1


TO_DSC = ChangeType(
    "dsc",
    "Make convolutions separable",
    "Use a depthwise-separable convolution (DSC): a depthwise one with the same kernel, then a 1x1.",
    _to_dsc,
)
TO_STANDARD = ChangeType(
    "standard",
    "Make separable convs standard",
    "Replace a depthwise convolution and its 1x1 by one standard convolution, which uses the MMA better.",
    _to_standard,
)
TO_SQUARE = ChangeType(
    "square", "Factorised kernels to square", "Replace each pair of kx1 and 1xk convolutions by one kxk.", _to_square
)
