"""A layer's kernel and its transfers together: input comes to L2 a tile at a time, while the last one is worked on."""

from math import ceil, prod

from mma_sim.compiler.plan import Buffer, LayerTask
from mma_sim.cost_models.kernels import KERNELS, Lanes
from mma_sim.cost_models.work import Work
from mma_sim.graphs.layers import Layer, LayerKind, Window
from mma_sim.targets import Target

_LAYER_SETUP, _DEPTHWISE_SETUP, _DISPATCH = {"layer_setup": 1}, {"depthwise_setup": 1}, {"dispatch": 1}


def c7x_work(task: LayerTask, target: Target) -> Work:
    """Count what a layer does on the C7x.

    L2 holds two tiles of input and two of output, and each tile takes one kernel call. The kernel starts when the first
    tile and the first half-L2 of weights are in. Weights then come from L3 again for every tile.
    """
    layer, weight_bytes, lane_bytes = task.layer, task.weight_bytes, task.bits // 8
    (input_bytes, l3_input_bytes), (output_bytes, l3_output_bytes) = _bytes(task.inputs), _bytes(task.outputs)
    ddr_output_bytes = output_bytes - l3_output_bytes
    if layer.kind is LayerKind.COPY:  # a slice reads only what it writes
        read_share = min(output_bytes / max(input_bytes, 1), 1)
        input_bytes, l3_input_bytes = round(input_bytes * read_share), round(l3_input_bytes * read_share)
    ddr_input_bytes = input_bytes - l3_input_bytes
    half_l2_bytes = target.l2_bytes / 2
    tiles = max(2 * input_bytes / half_l2_bytes, 1)
    later_share = _input_passes(layer, half_l2_bytes / lane_bytes) - 1 / tiles
    first_weight_bytes = min(weight_bytes, half_l2_bytes)
    kernel = KERNELS[layer.kind](layer, Lanes(target.mma_side // lane_bytes, target))
    transfer = {
        "l3_byte": l3_input_bytes * later_share + _reread_weight_bytes(layer, weight_bytes, tiles),
        "ddr_byte": ddr_input_bytes * later_share + ddr_output_bytes + weight_bytes - first_weight_bytes,
    }
    if refetched_bytes := _refetched_weight_bytes(task, target):
        transfer["refetched_byte"] = refetched_bytes
    return Work(
        setup=_DEPTHWISE_SETUP if layer.kind is LayerKind.DEPTHWISE else _LAYER_SETUP,
        fill={"l3_byte": l3_input_bytes / tiles, "ddr_byte": ddr_input_bytes / tiles + first_weight_bytes},
        compute={**kernel, "kernel_call": ceil(tiles)},
        transfer=transfer,
        dispatch=_DISPATCH,
    )


def _bytes(buffers: tuple[Buffer, ...]) -> tuple[int, int]:
    """In all, and in L3."""
    size_bytes = l3_bytes = 0
    for buffer in buffers:
        size_bytes += buffer.size_bytes
        l3_bytes += buffer.l3_bytes
    return size_bytes, l3_bytes


def _refetched_weight_bytes(task: LayerTask, target: Target) -> float:
    """A pass of the MMA needs the weights of S output channels, which L2 has one tile's room for.

    In a deeper convolution, the share that overflows comes from DDR again for each further block of S pixels.
    """
    if task.layer.kind is not LayerKind.CONV:
        return 0
    weights, result = task.layer.node.inputs[1], task.layer.node.outputs[0]
    pass_bytes = prod(weights.shape[1:]) * target.mma_side  # at 16 bits, half the channels of twice the bytes
    tile_bytes = target.l2_bytes / 4
    if pass_bytes <= tile_bytes:
        return 0
    blocks = ceil(result.elements / result.shape[1] / (target.mma_side * 8 // task.bits))
    return task.weight_bytes * (1 - tile_bytes / pass_bytes) * (blocks - 1)


def _input_passes(layer: Layer, l2_values: float) -> int:
    """The rows under a window stay in L2 from tile to tile. If they do not fit, each window row reads them anew."""
    if layer.kind is not LayerKind.CONV:
        return 1
    source, weights = layer.node.inputs[:2]
    if source.elements <= l2_values:
        return 1
    window = Window.of(layer.node)
    rows = (window.height - 1) * window.dilation_y + 1
    return 1 if rows * source.shape[-1] * weights.shape[1] <= l2_values else window.height


def _reread_weight_bytes(layer: Layer, weight_bytes: int, tiles: float) -> float:
    """Every tile of a convolution needs all of its group's weights."""
    if layer.kind not in (LayerKind.CONV, LayerKind.DECONV, LayerKind.MATMUL):
        return weight_bytes
    return weight_bytes * max(tiles / layer.node.attributes.get("group", 1), 1)
