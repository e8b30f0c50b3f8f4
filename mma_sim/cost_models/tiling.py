"""A layer's kernel and its transfers together: input comes to L2 a tile at a time, while the last one is worked on."""

from math import ceil

from mma_sim.cost_models.kernels import KERNELS, Lanes
from mma_sim.cost_models.placement import Placement
from mma_sim.cost_models.precision import Precision
from mma_sim.cost_models.work import Work
from mma_sim.graphs.layers import Kind, Layer
from mma_sim.targets import Target


def layer_work(layer: Layer, target: Target, precision: Precision, placement: Placement) -> Work:
    """Count what `layer` does. A tile is a quarter of L2, which holds two of input and two of output."""
    lanes = Lanes(target.mma_side // precision.lane_bytes(layer), target)
    input_bytes = l3_input_bytes = ddr_output_bytes = 0
    for tensor in layer.inputs:
        input_bytes += precision.map_bytes(tensor)
        l3_input_bytes += placement.l3_bytes.get(tensor.name, 0)
    for tensor in layer.outputs:
        ddr_output_bytes += precision.map_bytes(tensor) - placement.l3_bytes.get(tensor.name, 0)
    ddr_input_bytes = input_bytes - l3_input_bytes
    tiles = max(input_bytes / (target.l2_bytes / 4), 1)
    weight_bytes = layer.weights * precision.weight_value_bytes(layer)
    first_weight_bytes = min(weight_bytes, target.l2_bytes / 2)
    rest = 1 - 1 / tiles
    return Work(
        setup={"depthwise_setup" if layer.kind is Kind.DEPTHWISE else "layer_setup": 1},
        fill={"l3_byte": l3_input_bytes / tiles, "ddr_byte": first_weight_bytes + ddr_input_bytes / tiles},
        compute={**KERNELS[layer.kind](layer, lanes), "kernel_call": ceil(tiles)},
        transfer={
            "l3_byte": l3_input_bytes * rest,
            "ddr_byte": ddr_input_bytes * rest + ddr_output_bytes + weight_bytes - first_weight_bytes,
        },
    )
