"""The cost model's constants: what each one means, what is known of it beforehand, and its physical bounds."""

from typing import NamedTuple


class Constant(NamedTuple):
    meaning: str
    prior: float  # from TI's documents or the hardware; the fit starts here and is held near it
    low: float
    high: float


CONSTANTS = {
    "layer_setup_cycles": Constant("to set up a layer and its DMA", 6000, 1000, 12000),
    "depthwise_setup_cycles": Constant("to set up a depthwise layer", 3600, 1000, 12000),
    "kernel_call_cycles": Constant("to enter and drain one kernel call, on one L2 tile", 500, 100, 2000),
    "group_cycles": Constant("to move on to the next group within a call", 180, 20, 2000),
    "strided_group_cycles": Constant(
        "for a strided group, which is a pass of its own with its own DMA", 6000, 500, 15000
    ),
    "plane_cycles": Constant("to move on to the next plane in a plane-by-plane kernel", 20, 1, 150),
    "mma_step_cycles": Constant("for one vector through the MMA, with bank conflicts", 1.1, 1, 4),
    "vector_step_cycles": Constant("to load, work on and store one vector", 1.5, 1, 6),
    "copy_step_cycles": Constant("to copy one vector", 1.5, 0.1, 6),
    "pool_step_cycles": Constant("to take one vector of one window row into a pool", 3, 1, 10),
    "resize_step_cycles": Constant("for one output vector of a resize by a power of two", 3, 1, 10),
    "scalar_step_cycles": Constant("for one value in a kernel that has no vector form", 3, 0.25, 12),
    "lookup_step_cycles": Constant("for one vector of a table lookup or a smooth function", 8, 2, 64),
    "l3_bytes_per_cycle": Constant("that the DMA moves from L3 to L2", 55.9, 20, 64),
    "ddr_efficiency": Constant("of DDR's peak rate that transfers reach", 0.64, 0.3, 0.9),
    "ddr_port_bytes_per_cycle": Constant("that one core's DMA can move to or from DDR", 16, 8, 32),
    "detection_us": Constant("to decode boxes and suppress overlaps; assumed, never fitted", 500, 500, 500),
    "dispatch_cycles": Constant("that a board's runtime adds to each layer, and perfsim does not", 7000, 500, 20000),
    "call_us": Constant("for the messages of one call", 150, 50, 600),
    "host_ns_per_value": Constant("for the Arm core to convert and copy one input or output value", 0.7, 0.1, 3),
}
