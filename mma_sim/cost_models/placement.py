"""Where each feature map lives: in L3 while it fits, and in DDR for the rest."""

import heapq
from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from itertools import accumulate

from mma_sim.cost_models.precision import Precision
from mma_sim.graphs.fusion import Network
from mma_sim.graphs.layers import Kind

Span = tuple[int, int]  # the first and last layer that need a map


@dataclass(frozen=True)
class Placement:
    l3_bytes: Mapping[str, int]  # of each map, by name; the rest of it, and any map not named, is in DDR
    live_l3_bytes: tuple[int, ...] = ()  # held in L3 during each layer
    live_bytes: tuple[int, ...] = ()  # that would be held if L3 had no limit
    spill_bytes: Mapping[str, int] = field(default_factory=dict)  # of each map, sent to DDR for want of room
    joined_in: Mapping[str, str] = field(default_factory=dict)  # for a map written straight into a concatenation


def place(network: Network, precision: Precision, capacity_bytes: int, in_ddr: Set[str]) -> Placement:
    """Keep each map in L3 from its writer to its last reader. Maps in `in_ddr` are the caller's, and never enter it."""
    joined_in = _joined_in_place(network)
    spans = _spans(network, joined_in, in_ddr)
    maps = {tensor.name: tensor for tensor in network.inputs}
    maps |= {tensor.name: tensor for layer in network.layers for tensor in layer.outputs}
    sizes = {name: precision.map_bytes(maps[name]) for name in spans}
    parts = [(part, whole) for part, whole in joined_in.items() if whole in spans]
    for part, whole in parts:
        sizes[whole] -= precision.map_bytes(maps[part])
    resident = _fit_into(capacity_bytes, sizes, spans)
    l3_bytes = dict(resident)
    for part, whole in parts:
        l3_bytes[whole] += l3_bytes[part]
    steps = len(network.layers)
    spill_bytes = {name: size - resident[name] for name, size in sizes.items()}
    return Placement(
        l3_bytes, _occupancy(resident, spans, steps), _occupancy(sizes, spans, steps), spill_bytes, joined_in
    )


def _joined_in_place(network: Network) -> dict[str, str]:
    """A map that only a channel concatenation reads is written into its place there. Others have to be copied."""
    readers = Counter([tensor.name for layer in network.layers for tensor in layer.inputs])
    readers.update(tensor.name for tensor in network.inputs + network.outputs)
    return {
        tensor.name: layer.outputs[0].name
        for layer in network.layers
        if layer.kind is Kind.CONCAT and layer.node.attributes["axis"] == 1
        for tensor in layer.inputs
        if readers[tensor.name] == 1
    }


def _spans(network: Network, joined_in: Mapping[str, str], in_ddr: Set[str]) -> dict[str, Span]:
    """The life of each map that may sit in L3, in order of birth. A part lives as long as its whole, and beside it."""
    last_use = {tensor.name: step for step, layer in enumerate(network.layers) for tensor in layer.inputs}
    births = {tensor.name: 0 for tensor in network.inputs}
    births |= {tensor.name: step for step, layer in enumerate(network.layers) for tensor in layer.outputs}
    spans = {name: (step, last_use.get(name, step)) for name, step in births.items() if name not in in_ddr}
    for part, whole in reversed(list(joined_in.items())):
        if whole in spans:
            spans[part] = births[part], spans[whole][1]
        else:
            del spans[part]
    return spans


def _fit_into(capacity_bytes: int, sizes: Mapping[str, int], spans: Mapping[str, Span]) -> dict[str, int]:
    """The bytes of each map that stay in L3. When it overflows, the map that is needed longest gives way first."""
    resident = dict(sizes)
    soonest_first: list[tuple[int, str]] = []
    longest_first: list[tuple[int, str]] = []
    used_bytes = 0
    for name, (first, last) in spans.items():
        while soonest_first and soonest_first[0][0] < first:
            used_bytes -= resident[heapq.heappop(soonest_first)[1]]
        used_bytes += sizes[name]
        heapq.heappush(soonest_first, (last, name))
        heapq.heappush(longest_first, (-last, name))
        while used_bytes > capacity_bytes:
            longest = longest_first[0][1]
            spilled = min(resident[longest], used_bytes - capacity_bytes)
            resident[longest] -= spilled
            used_bytes -= spilled
            if not resident[longest]:
                heapq.heappop(longest_first)
    return resident


def _occupancy(sizes: Mapping[str, int], spans: Mapping[str, Span], steps: int) -> tuple[int, ...]:
    changes = [0] * (steps + 2)
    for name, (first, last) in spans.items():
        changes[first] += sizes[name]
        changes[last + 1] -= sizes[name]
    return tuple(accumulate(changes[:steps]))
