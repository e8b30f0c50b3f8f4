"""Changes for the CPU fallbacks that no exact rewrite can offload."""

from collections.abc import Collection, Iterator
from functools import partial
from math import log2

from mma_sim.graphs.graph import Node, Tensor
from mma_sim.transforms.edits.builder import EditBuilder, describe
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.edits.neighbourhoods import PLACEHOLDER_OP
from mma_sim.transforms.redesigns.convolutions import POINTWISE, add_conv

_LINEAR = {"mode": "linear", "coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_floor"}
_THREE = {"kernel_shape": (3, 3), "dilations": (1, 1), "pads": (1, 1, 1, 1)}


def nearest_supported(offloaded: Collection[str]) -> ChangeType:
    """The change to a kernel or scale that TIDL supports, for nodes other than those already `offloaded`."""
    how = "Use 3x3 kernels at stride 1 or 2, shrink with 2x2 pools, and enlarge by a power of two and crop."
    return ChangeType("listed-window", "Use a supported kernel or scale", how, partial(_nearest_supported, offloaded))


def _nearest_supported(offloaded: Collection[str], network: IndexedNetwork) -> Iterator[Edit]:
    """Downsample with 2x2 pools or upsample with a resize, apply a supported kernel, and crop to the old size."""
    for node in filter(network.falls_back, network.nodes("Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize")):
        source, result = node.inputs[0], node.outputs[0]
        if node.name in offloaded or len(source.shape) != 4 or len(node.feature_inputs) > 1 or len(node.outputs) > 1:
            continue
        builder = EditBuilder(network, node)
        growth = max(new / old for old, new in zip(source.shape[2:], result.shape[2:], strict=True))
        halvings = max(round(-log2(growth)), 0)
        stride = 2 if halvings and node.op != "Resize" else 1
        for _ in range(halvings - stride // 2):
            source = builder.pool("AveragePool", source, None, kernel_shape=(2, 2), strides=(2, 2), pads=(0,) * 4)
        if node.op.endswith("Pool"):
            source = builder.pool(node.op, source, None, kernel_shape=(3, 3), strides=(stride,) * 2, pads=(1,) * 4)
        elif node.op != "Resize":
            window = (_THREE if max(node.attributes["kernel_shape"]) > 1 else POINTWISE) | {"strides": (stride,) * 2}
            shape = (*result.shape[:2], *(-(-dim // stride) for dim in source.shape[2:]))
            source = add_conv(builder, source, shape, node.attributes["group"], **window)
        if min(source.shape) > 0:
            _add_enlargement(builder, source, result)
            yield builder.edit(describe(node))


def _add_enlargement(builder: EditBuilder, source: Tensor, result: Tensor) -> None:
    """Add a resize by a power of two, which TIDL takes, and crop that to `result`."""
    shortfall = max(-(-new // old) for old, new in zip(source.shape[2:], result.shape[2:], strict=True))
    scale = 1 << (shortfall - 1).bit_length()
    shape = (*source.shape[:2], *(dim * scale for dim in source.shape[2:]))
    if scale > 1:
        source = builder.add("Resize", [source], shape, **_LINEAR)
    for axis in (2, 3):  # one at a time, as PyTorch crops
        if source.shape[axis] != result.shape[axis] or (axis == 3 and not builder.nodes):
            source = builder.crop(source, {axis: range(result.shape[axis])})
    builder.end_in(result)


def remaining_fallbacks(network: IndexedNetwork, offloaded: Collection[str]) -> list[ChangeType]:
    """A change for each TIDL rule that nodes not already `offloaded` break. It stands for that rule's remedy."""
    groups: dict[tuple[str, str], list[Node]] = {}
    for node in filter(network.falls_back, network.graph.nodes):
        if node.name not in offloaded:
            why = network.estimate.plan.fallbacks[node.name]
            groups.setdefault((why.rule, why.remedy), []).append(node)
    changes = []
    for (rule, remedy), nodes in groups.items():
        ops = list(dict.fromkeys(node.op for node in nodes))
        title = f"Replace {', '.join(ops[:2])}" + (f" and {len(ops) - 2} more" if len(ops) > 2 else "")
        how = f"{remedy[0].upper()}{remedy[1:]}."
        if len(cures := {network.estimate.plan.fallbacks[node.name].cured_in for node in nodes}) == 1 and all(cures):
            how += f" TIDL {cures.pop()} supports it as it is."
        changes.append(ChangeType(f"arm-{rule}", title, how, partial(_placeholders, nodes)))
    return changes


def _placeholders(nodes: list[Node], network: IndexedNetwork) -> Iterator[Edit]:
    """Edits that count each node as one element-wise pass over its tensors, since its real replacement is not known."""
    for node in nodes:
        builder = EditBuilder(network, node)
        for result in node.outputs:
            builder.add(PLACEHOLDER_OP, node.feature_inputs, result)
        yield builder.edit(describe(node))
