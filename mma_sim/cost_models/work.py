"""Work as counts of things that each have one price in cycles.

Kernels and placement only count; a target's constants set the prices. So a layer's cycles can be added up by hand,
and a fit can try new constants without going through the graph again.
"""

from collections.abc import Mapping
from typing import NamedTuple

from mma_sim.targets import Target
from mma_sim.targets.constants import CONSTANTS

Counts = Mapping[str, float]

_PRICED_DIRECTLY = [(name.removesuffix("_cycles"), name) for name in CONSTANTS if name.endswith("_cycles")]


class Work(NamedTuple):
    """A layer takes setup + fill + max(compute, transfer): its tiles are double-buffered."""

    setup: Counts
    fill: Counts  # the weights and the first tile, which must arrive before the kernel starts
    compute: Counts
    transfer: Counts  # the other tiles, and outputs on their way to DDR


def prices_in_cycles(target: Target) -> dict[str, float]:
    """The price of one of each thing that is counted."""
    constants = target.constants
    prices = {item: constants[name] for item, name in _PRICED_DIRECTLY}
    return prices | {
        "l3_byte": 1 / constants["l3_bytes_per_cycle"],
        "ddr_byte": 1 / target.ddr_bytes_per_cycle,
        "call": constants["call_us"] * target.clock_mhz,
        "host_value": constants["host_ns_per_value"] * target.clock_mhz / 1e3,
        "detection": constants["detection_us"] * target.clock_mhz,
    }


def cycles_of(counts: Counts, prices: Mapping[str, float]) -> float:
    cycles = 0.0
    for name, count in counts.items():
        cycles += count * prices[name]
    return cycles
