"""The cost model's constants: what each one means, what is known of it beforehand, and its physical bounds."""

from typing import NamedTuple

from mma_sim.parsing import number_within

STORED_RANGE = (1e-6, 1e9)  # a target file may set a constant far beyond the bounds of a fit

# How far a prior may be off: the spread of the constant's logarithm around it.
MEASURED = 0.15  # timed on a board by itself
DOCUMENTED = 0.35  # read from TI's simulator settings or its per-layer output
REASONED = 0.6  # a guess from the hardware
GUESSED = 0.8  # only its order of magnitude is known


class Constant(NamedTuple):
    meaning: str
    prior: float
    spread: float
    low: float
    high: float


_LAYERS = {
    "layer_setup_cycles": Constant("to set up a layer and its DMA", 6000, DOCUMENTED, 1000, 12000),
    "depthwise_setup_cycles": Constant("to set up a depthwise layer", 3600, DOCUMENTED, 1000, 12000),
    "kernel_call_cycles": Constant("to enter and drain one kernel call, on one L2 tile", 500, REASONED, 100, 2000),
    "group_cycles": Constant("to move on to the next group within a call", 180, REASONED, 20, 2000),
    # Its prior is the setup and dispatch of a layer.
    "strided_group_cycles": Constant("to run a strided group as a pass of its own", 12000, REASONED, 500, 50000),
    "plane_cycles": Constant("to move on to the next channel in a channel-wise kernel", 20, REASONED, 1, 300),
}
_KERNELS = {
    "mma_step_cycles": Constant("for one vector through the MMA, with bank conflicts", 1.1, MEASURED, 1, 5),
    "oblong_step_cycles": Constant("more for an MMA step of a kernel that is not square", 0.4, GUESSED, 0.01, 3),
    "column_step_cycles": Constant("for one row of one strip through the depthwise kernel", 1.1, DOCUMENTED, 0.3, 4),
    "dilated_step_cycles": Constant("for one row that a dilated depthwise kernel skips", 0.8, REASONED, 0.05, 4),
    "vector_step_cycles": Constant("to load, work on and store one vector", 1.3, DOCUMENTED, 0.5, 6),
    "concat_step_cycles": Constant("to rescale and copy one vector of a concatenation", 1.5, REASONED, 0.2, 10),
    "max_pool_step_cycles": Constant("to take one more vector into a pool's maximum", 1.2, GUESSED, 0.1, 6),
    "average_pool_step_cycles": Constant("to take one more vector into a pool's sum", 2, GUESSED, 0.1, 10),
    "nearest_step_cycles": Constant("for one output vector of a nearest resize", 1.6, REASONED, 0.5, 10),
    "bilinear_step_cycles": Constant("for one output vector of a bilinear resize", 5, GUESSED, 1, 40),
    "argmax_step_cycles": Constant("for one input vector of an ArgMax", 3, REASONED, 1, 20),
    "lookup_step_cycles": Constant("for one vector through a lookup table", 8, REASONED, 2, 64),
    "scalar_step_cycles": Constant("for one value in a kernel that has no vector form", 3, REASONED, 0.25, 12),
    "conversion_step_cycles": Constant("to convert one value to or from a float", 0.4, DOCUMENTED, 0.01, 3),
    "detection_us": Constant("to sort a detector's boxes and suppress overlaps", 600, REASONED, 50, 5000),
    "ssd_score_cycles": Constant("for each value of separate box and class heads", 0.6, GUESSED, 0.01, 10),
    "yolo_score_cycles": Constant("for each value of heads with an objectness score", 0.4, GUESSED, 0.01, 10),
}
_MEMORY = {
    "l3_bytes_per_cycle": Constant("that the DMA moves from L3 to L2", 55.9, MEASURED, 12, 80),
    "ddr_efficiency": Constant("of DDR's peak rate that transfers reach", 0.64, MEASURED, 0.15, 0.9),
    "ddr_port_bytes_per_cycle": Constant("that one core's DMA can move to or from DDR", 12, DOCUMENTED, 1.5, 32),
    "refetch_share": Constant("of the weights that overflow a tile, read again for each block", 1, DOCUMENTED, 0.01, 3),
}
_RUNTIME = {
    "dispatch_cycles": Constant("that a board adds to each layer, and perfsim does not", 10000, REASONED, 500, 100000),
    "call_us": Constant("for the messages of one subgraph", 150, REASONED, 30, 1500),
    # A user of a TDA4VM timed the copy of a 1.2 MB input at 0.5 ms.
    "host_ns_per_byte": Constant("for an Arm core to copy a byte of an input or output", 0.4, DOCUMENTED, 0.01, 3),
}
# In cycles of an Arm core.
ARM_CONSTANTS = {
    "arm_layer_cycles": Constant("of an Arm core, to start one layer", 20000, GUESSED, 1000, 500000),
    "arm_mac_cycles": Constant("of an Arm core, for a MAC of a matrix product", 0.35, DOCUMENTED, 0.1, 3),
    "arm_depthwise_mac_cycles": Constant("of an Arm core, for a MAC of a depthwise layer", 2, GUESSED, 0.2, 30),
    "arm_unfold_cycles": Constant("of an Arm core, to lay one value out for a convolution", 2, GUESSED, 0.2, 30),
    "arm_value_cycles": Constant("of an Arm core, to read or write one value in DDR", 2, GUESSED, 0.2, 30),
    "arm_scalar_cycles": Constant("of an Arm core, for a value of a pool, resize or search", 10, GUESSED, 1, 100),
}
CONSTANTS = _LAYERS | _KERNELS | _MEMORY | _RUNTIME | ARM_CONSTANTS


class Adjustment(NamedTuple):
    """A fitted factor on some constants, for one kind of core or one group of releases."""

    constants: tuple[str, ...]
    core: str = ""  # a C7x or Arm core; any, if empty
    early_only: bool = False  # only on the releases of SDK 8 and 9
    prior: float = 1.0
    spread: float = 0.5

    def applies(self, cores: tuple[str, str], is_early: bool) -> bool:
        return self.core in ("", *cores) and (is_early or not self.early_only)


ADJUSTMENTS = {
    "small_core_mma_step": Adjustment(("mma_step_cycles",), "c7500"),
    "small_core_strided_group": Adjustment(("strided_group_cycles",), "c7500"),
    "small_core_dispatch": Adjustment(("dispatch_cycles",), "c7500"),
    # Its buses are half as wide.
    "small_core_l3_rate": Adjustment(("l3_bytes_per_cycle",), "c7500", prior=0.5, spread=MEASURED),
    "small_core_ddr_port": Adjustment(("ddr_port_bytes_per_cycle",), "c7500", prior=0.5),
    "early_dispatch": Adjustment(("dispatch_cycles",), early_only=True),
    "early_small_core_refetch": Adjustment(("refetch_share",), "c7500", early_only=True, spread=1.0),
    # It runs in order, and its vector unit is half as wide.
    "a53": Adjustment(tuple(ARM_CONSTANTS), "a53", prior=1.6),
}


def read_constant(value: object, name: str) -> float:
    """As a target file gives it."""
    low, high = STORED_RANGE
    return number_within(value, name, low, 1 if name == "ddr_efficiency" else high)
