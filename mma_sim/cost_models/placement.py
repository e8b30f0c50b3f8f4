"""Where each feature map lives: in L3 while it fits, and in DDR for the rest."""

import heapq
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import accumulate

from mma_sim.cost_models.precision import Precision
from mma_sim.graphs.fusion import Network


@dataclass(frozen=True)
class Placement:
    l3_bytes: Mapping[str, int]  # of each map, by name; the rest of it, and any map not named, is in DDR
    live_l3_bytes: tuple[int, ...]  # held in L3 during each layer
    live_bytes: tuple[int, ...]  # that would be held if L3 had no limit


def place(network: Network, precision: Precision, capacity_bytes: int, in_ddr: Collection[str]) -> Placement:
    """Keep each map in L3 from its writer to its last reader. When L3 overflows, spill from the one needed longest.

    Maps named in `in_ddr` are the caller's or the Arm cores', and never enter L3.
    """
    last_use = {tensor.name: step for step, layer in enumerate(network.layers) for tensor in layer.inputs}
    spans: dict[str, tuple[int, int]] = {}
    sizes: dict[str, int] = {}
    resident: dict[str, int] = {}
    ending: dict[int, list[str]] = {}
    longest_first: list[tuple[int, str]] = []
    used_bytes = 0
    arrivals = [(0, network.inputs), *((step, layer.outputs) for step, layer in enumerate(network.layers))]
    for step, tensors in arrivals:
        used_bytes -= sum(resident[name] for name in ending.pop(step - 1, ()))
        for tensor in tensors:
            if (name := tensor.name) not in in_ddr:
                end = last_use.get(name, step)
                spans[name] = step, end
                sizes[name] = resident[name] = precision.map_bytes(tensor)
                used_bytes += sizes[name]
                ending.setdefault(end, []).append(name)
                heapq.heappush(longest_first, (-end, name))
        while used_bytes > capacity_bytes:
            name = longest_first[0][1]
            spilled = min(resident[name], used_bytes - capacity_bytes)
            resident[name] -= spilled
            used_bytes -= spilled
            if not resident[name]:
                heapq.heappop(longest_first)
    steps = len(network.layers)
    return Placement(resident, _occupancy(resident, spans, steps), _occupancy(sizes, spans, steps))


def _occupancy(sizes: Mapping[str, int], spans: Mapping[str, tuple[int, int]], steps: int) -> tuple[int, ...]:
    changes = [0] * (steps + 2)
    for name, (first, last) in spans.items():
        changes[first] += sizes[name]
        changes[last + 1] -= sizes[name]
    return tuple(accumulate(changes[:steps]))
