"""Work as counts of things that each have one price in cycles.

Kernels and placement only count; a target's constants set the prices. So a layer's cycles can be added up by hand,
and a fit can try new constants without going through the graph again.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from mma_sim.compiler.deployment import Deployment
from mma_sim.targets.constants import CONSTANTS

Counts = Mapping[str, float]
Total = Literal["simulator_us", "board_us", "arm_us", "latency_us"]  # the sums of a timeline's breakdown

_NONE: Counts = {}
_PRICED_DIRECTLY = [(name.removesuffix("_cycles"), name) for name in CONSTANTS if name.endswith("_cycles")]


class Work(NamedTuple):
    """A task takes setup + fill + max(compute, transfer) + dispatch + arm: a layer's tiles are double-buffered."""

    setup: Counts = _NONE
    fill: Counts = _NONE  # the weights and the first tile, which must arrive before the kernel starts
    compute: Counts = _NONE
    transfer: Counts = _NONE  # the other tiles, and outputs on their way to DDR
    dispatch: Counts = _NONE  # what a board adds to a layer, and TI's simulator leaves out
    arm: Counts = _NONE  # on the Arm cores: a layer that falls back, or a call's messages and copies

    def timed_as(self, total: Total) -> "Work":
        """Only the phases that count in `total`."""
        if total == "arm_us":
            return Work(arm=self.arm)
        if total == "latency_us":
            return self
        return self._replace(arm=_NONE, dispatch=self.dispatch if total == "board_us" else _NONE)


def prices_in_cycles(deployment: Deployment) -> dict[str, float]:
    """The price of one of each thing that is counted."""
    target = deployment.target
    constants = target.constants
    prices = {item: constants[name] for item, name in _PRICED_DIRECTLY}
    return prices | {
        "l3_byte": 1 / constants["l3_bytes_per_cycle"],
        "ddr_byte": 1 / target.ddr_bytes_per_cycle,
        "call": constants["call_us"] * target.clock_mhz,
        "host_byte": constants["host_ns_per_value"] * target.clock_mhz / 4e3,
        "arm_step": target.clock_mhz / target.arm_clock_mhz,
        "detection": constants["detection_us"] * target.clock_mhz,
    }


def cycles_of(counts: Counts, prices: Mapping[str, float]) -> float:
    cycles = 0.0
    for name, count in counts.items():
        cycles += count * prices[name]
    return cycles
