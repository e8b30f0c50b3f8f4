"""The cost model's constants: what each one means, what is known of it beforehand, and its physical bounds."""

from typing import NamedTuple

# How far a prior may be off: the spread of the constant's logarithm around it.
MEASURED = 0.15  # timed on a board by itself
DOCUMENTED = 0.35  # read from TI's simulator settings or its per-layer output
REASONED = 0.6  # a guess from the hardware


class Constant(NamedTuple):
    meaning: str
    prior: float
    spread: float
    low: float
    high: float


CONSTANTS = {
    "layer_setup_cycles": Constant("to set up a layer and its DMA", 6000, DOCUMENTED, 1000, 12000),
    "depthwise_setup_cycles": Constant("to set up a depthwise layer", 3600, DOCUMENTED, 1000, 12000),
    "kernel_call_cycles": Constant("to enter and drain one kernel call, on one L2 tile", 500, REASONED, 100, 2000),
    "group_cycles": Constant("to move on to the next group within a call", 180, REASONED, 20, 2000),
    # Its prior is a layer's setup.
    "strided_group_cycles": Constant("to set up a strided group, a pass of its own", 4000, DOCUMENTED, 500, 15000),
    "plane_cycles": Constant("to move on to the next plane in a plane-by-plane kernel", 20, REASONED, 1, 300),
    "mma_step_cycles": Constant("for one vector through the MMA, with bank conflicts", 1.1, DOCUMENTED, 1, 5),
    "column_step_cycles": Constant("for one row of one strip through the depthwise kernel", 1.1, DOCUMENTED, 0.3, 4),
    "vector_step_cycles": Constant("to load, work on and store one vector", 1.5, DOCUMENTED, 0.5, 6),
    "pool_step_cycles": Constant("to take one more vector into a pool's sum or maximum", 1.5, REASONED, 1, 6),
    "resize_step_cycles": Constant("for one output vector of a resize by a power of two", 3, REASONED, 1, 10),
    "scalar_step_cycles": Constant("for one value in a kernel that has no vector form", 3, REASONED, 0.25, 12),
    "lookup_step_cycles": Constant("for one vector through a lookup table", 8, REASONED, 2, 64),
    "l3_bytes_per_cycle": Constant("that the DMA moves from L3 to L2", 55.9, MEASURED, 16, 64),
    "ddr_efficiency": Constant("of DDR's peak rate that transfers reach", 0.64, MEASURED, 0.3, 0.9),
    "ddr_port_bytes_per_cycle": Constant("that one core's DMA can move to or from DDR", 12, REASONED, 8, 32),
    "detection_us": Constant("to decode boxes and suppress overlaps; assumed, never fitted", 500, REASONED, 500, 500),
    "dispatch_cycles": Constant(
        "that a board's runtime adds to each layer, and perfsim not", 7000, REASONED, 500, 30000
    ),
    "call_us": Constant("for the messages of one call", 150, REASONED, 50, 600),
    "host_ns_per_value": Constant(
        "for the Arm core to convert and copy one input or output value", 0.7, REASONED, 0.1, 3
    ),
}
