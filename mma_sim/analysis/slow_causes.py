"""Why a layer takes the time that it does: its cost model's terms, shared out among causes that a designer knows."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import NamedTuple

from mma_sim.cost_models.kernels import dense_block_steps
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.cost_models.work import cycles_of, cycles_per_unit
from mma_sim.graphs.layers import LayerKind, Window
from mma_sim.targets import Target

_NOTABLE_SHARE = 0.15  # of a layer's time

EXPLANATIONS = {
    "CPU fallback": "It is not offloaded, so it runs in floating point on the Arm cores.",
    "conversion": "TIDL adds this layer to convert a tensor to or from its own format.",
    "overhead": "Starting a layer has a fixed cost, however little work it does.",
    "spilling": "Its inputs or outputs do not fit in L3, so they go through the slower DDR.",
    "loading weights": "Its weights are read from DDR in every inference.",
    "L3 traffic": "It waits for its data to arrive from L3.",
    "dilation": "The kernel also steps over the gaps between its taps, and over the wide padding.",
    "depthwise": "A depthwise convolution works on one channel at a time, which leaves most of the MMA idle.",
    "narrow groups": "The MMA runs one group at a time, and a group's channels do not fill it.",
    "narrow channels": "It has too few input or output channels to fill the MMA.",
    "uneven channels": "Its channels are not a multiple of the MMA's width, so the last pass is partly empty.",
    "small tensor": "Its rows or matrices are too small to fill the MMA.",
    "oblong kernel": "A kernel that is not square costs more per step.",
    "not vectorised": "This operator works on one value at a time.",
    "activation": "Only ReLU and ReLU6 fuse into the layer before. Others are computed in a slow pass of their own.",
    "box decoding": "It scores every box and class, then sorts the boxes and suppresses overlaps.",
    "arithmetic": "This is useful work: only fewer MACs would shorten it.",
    "tensor size": "It passes over whole tensors, so its time grows with their size.",
}
_CAUSE_OF_ITEM = {
    "dilated_step": "dilation",
    "group": "narrow groups",
    "strided_group": "narrow groups",
    "oblong_step": "oblong kernel",
    "scalar_step": "not vectorised",
    "kernel_call": "overhead",
    "lookup_step": "activation",
    **dict.fromkeys(("detection", "ssd_score", "yolo_score"), "box decoding"),
}


class SlowCause(NamedTuple):
    name: str
    share: float  # of the layer's time

    @property
    def explanation(self) -> str:
        return EXPLANATIONS[self.name]


def slow_causes(estimate: Estimate, layer: LayerEstimate, least_share: float = _NOTABLE_SHARE) -> list[SlowCause]:
    """The largest cause, then the others that take `least_share` or more. All the shares add up to one."""
    if layer.on_arm or layer.time_is_given:
        return [SlowCause("CPU fallback", 1.0)]
    if layer.kind is LayerKind.CONVERT:
        return [SlowCause("conversion", 1.0)]
    cycles: dict[str, float] = {}
    for name, part in _cycles_by_cause(layer, estimate.deployment.target, cycles_per_unit(estimate.deployment)):
        cycles[name] = cycles.get(name, 0) + part
    total = sum(cycles.values())
    causes = sorted((SlowCause(name, part / total) for name, part in cycles.items() if part), key=lambda c: -c.share)
    return causes[:1] + [cause for cause in causes[1:] if cause.share >= least_share]


def _cycles_by_cause(
    layer: LayerEstimate, target: Target, unit_cycles: Mapping[str, float]
) -> Iterator[tuple[str, float]]:
    """Compute and transfer overlap, so only the longer of them counts."""
    work = layer.work
    yield "overhead", cycles_of(work.dispatch, unit_cycles) + layer.setup_cycles
    waits_for_transfers = layer.transfer_cycles > layer.compute_cycles
    moves = [work.fill, work.transfer] if waits_for_transfers else [work.fill]
    ddr_bytes = sum(counts.get("ddr_byte", 0) for counts in moves)
    # The first tile's share of the inputs comes with the fill; all else that the fill takes from DDR is weights.
    weight_bytes = layer.weight_bytes if waits_for_transfers else min(layer.weight_bytes, target.l2_bytes / 2)
    refetched_bytes = sum(counts.get("refetched_byte", 0) for counts in moves)
    yield "loading weights", weight_bytes * unit_cycles["ddr_byte"] + refetched_bytes * unit_cycles["refetched_byte"]
    yield "spilling", round(ddr_bytes - weight_bytes) * unit_cycles["ddr_byte"]
    yield "L3 traffic", sum(counts.get("l3_byte", 0) for counts in moves) * unit_cycles["l3_byte"]
    for item, count in () if waits_for_transfers else work.compute.items():
        if layer.kind is LayerKind.DEPTHWISE and item not in ("dilated_step", "kernel_call"):
            yield "depthwise", count * unit_cycles[item]
        elif item == "mma_step":
            yield from ((name, share * count * unit_cycles[item]) for name, share in _mma_shares(layer, count, target))
        elif item == "lookup_step" and layer.kind is LayerKind.SOFTMAX:
            yield "tensor size", count * unit_cycles[item]
        elif item == "group" and layer.kind is LayerKind.MATMUL:
            yield "small tensor", count * unit_cycles[item]
        else:
            yield _CAUSE_OF_ITEM.get(item, "tensor size"), count * unit_cycles[item]


def _mma_shares(layer: LayerEstimate, steps: float, target: Target) -> Iterator[tuple[str, float]]:
    """Of the MMA's steps: the share that does useful work, and the shares that empty channels and pixels waste."""
    width, node = target.mma_side * 8 // layer.bits, layer.layer.node
    useful = min(layer.macs / (steps * width**2), 1) if steps else 1
    yield "arithmetic", useful
    if layer.kind is not LayerKind.CONV:
        is_narrow = layer.kind is LayerKind.DECONV
        yield "narrow channels" if is_narrow else "small tensor", 1 - useful
        return
    groups, weights = node.attributes.get("group", 1), node.inputs[1].shape
    outputs, depth = weights[0] // groups, prod(weights[1:])
    channel_fill = depth * outputs / (width * dense_block_steps(depth + target.bias_in_weights, outputs, width) or 1)
    channel_fill = max(channel_fill, useful)
    if min(outputs, depth) >= width:
        yield "uneven channels", 1 - channel_fill
    else:
        yield "narrow groups" if groups > 1 else "narrow channels", 1 - channel_fill
    pads_are_wide = target.pads_in_memory and Window.of(node).dilation_x > 1
    yield "dilation" if pads_are_wide else "small tensor", channel_fill - useful
