"""Work as counts of things that each take a fixed number of cycles.

Kernels and the memory model only count; a target's constants set the cycles per unit. So a layer's cycles can be added
up by hand, and a fit can try new constants without going through the graph again.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from mma_sim.compiler.deployment import Deployment
from mma_sim.targets.constants import ARM_CONSTANTS, CONSTANTS

Counts = Mapping[str, float]
TimeTotal = Literal["simulator_us", "board_us", "arm_us", "latency_us"]  # the sums of a timeline's breakdown

_NONE: Counts = {}
_ITEM_CONSTANTS = [(name.removesuffix("_cycles"), name) for name in CONSTANTS if name.endswith("_cycles")]
_ARM_ITEMS = [name.removesuffix("_cycles") for name in ARM_CONSTANTS]


class Work(NamedTuple):
    """A task takes setup + fill + max(compute, transfer) + dispatch + arm: a layer's tiles are double-buffered."""

    setup: Counts = _NONE
    fill: Counts = _NONE  # the weights and the first tile, which must arrive before the kernel starts
    compute: Counts = _NONE
    transfer: Counts = _NONE  # the other tiles, and outputs on their way to DDR
    dispatch: Counts = _NONE  # what a board adds to a layer, and TI's simulator leaves out
    arm: Counts = _NONE  # on the Arm cores: a layer that falls back, or a call's messages and copies

    def timed_as(self, total: TimeTotal) -> "Work":
        """Only the phases that count in `total`."""
        if total == "arm_us":
            return Work(arm=self.arm)
        if total == "latency_us":
            return self
        return self._replace(arm=_NONE, dispatch=self.dispatch if total == "board_us" else _NONE)


def cycles_per_unit(deployment: Deployment) -> dict[str, float]:
    """The cost of one of each thing that is counted, in cycles of the C7x's clock."""
    target, constants = deployment.target, deployment.constants
    unit_cycles = {item: constants[name] for item, name in _ITEM_CONSTANTS}
    for item in _ARM_ITEMS:
        unit_cycles[item] *= target.clock_mhz / target.arm_clock_mhz
    ddr_byte = 1 / min(_ddr_rates(deployment).values())
    return unit_cycles | {
        "l3_byte": 1 / constants["l3_bytes_per_cycle"],
        "ddr_byte": ddr_byte,
        "refetched_byte": ddr_byte * constants["refetch_share"],
        "call": constants["call_us"] * target.clock_mhz,
        "host_byte": constants["host_ns_per_byte"] * target.clock_mhz / 1e3,
        "detection": constants["detection_us"] * target.clock_mhz,
    }


def constant_powers(deployment: Deployment) -> dict[str, Mapping[str, int]]:
    """The power of each constant in each item's cycles per unit. Fits and intervals take derivatives from these."""
    rates = _ddr_rates(deployment)
    ddr_byte = {min(rates, key=rates.__getitem__): -1}
    return {
        **{item: {name: 1} for item, name in _ITEM_CONSTANTS},
        "l3_byte": {"l3_bytes_per_cycle": -1},
        "ddr_byte": ddr_byte,
        "refetched_byte": ddr_byte | {"refetch_share": 1},
        "call": {"call_us": 1},
        "host_byte": {"host_ns_per_byte": 1},
        "detection": {"detection_us": 1},
    }


def _ddr_rates(deployment: Deployment) -> dict[str, float]:
    """Bytes a cycle, by the constant that sets them. A core gets the lower: a share of DDR's peak, or its port's."""
    target, constants = deployment.target, deployment.constants
    return {
        "ddr_efficiency": constants["ddr_efficiency"] * target.ddr_gb_per_s * 1e3 / target.clock_mhz,
        "ddr_port_bytes_per_cycle": constants["ddr_port_bytes_per_cycle"],
    }


def cycles_of(counts: Counts, unit_cycles: Mapping[str, float]) -> float:
    cycles = 0.0
    for name, count in counts.items():
        cycles += count * unit_cycles[name]
    return cycles
