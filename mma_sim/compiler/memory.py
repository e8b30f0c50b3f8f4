"""Where each feature map lives: in L3 while it fits, and in DDR for the rest."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from itertools import accumulate

from mma_sim.compiler.fusion import Segment
from mma_sim.compiler.plan import ARM_BITS, Buffer, CallTask, Excerpt, LayerTask, Task
from mma_sim.compiler.precision import Precision
from mma_sim.graphs.layers import Kind
from mma_sim.targets import Target

Span = tuple[int, int]  # the first and last layer that need a map


def place(segment: Segment, precision: Precision, target: Target, excerpt: Excerpt) -> Iterator[Task]:
    """The segment's tasks. A tensor stays in L3 from its writer to its last reader, unless it is the runtime's."""
    if segment.subgraph is None:
        for layer in segment.layers:
            inputs, outputs = (tuple(Buffer(t, t.size_bytes) for t in side) for side in (layer.inputs, layer.outputs))
            yield LayerTask(layer, None, ARM_BITS, layer.weights * ARM_BITS // 8, inputs, outputs)
        return
    graph = segment.graph
    crossing = [tuple(t for t in side if not excerpt.shares(t)) for side in (graph.inputs, graph.outputs)]
    yield CallTask(segment.subgraph, *crossing)
    in_ddr = {
        segment.stored_as(tensor).name for tensor in graph.inputs + graph.outputs if tensor.name not in excerpt.in_l3
    }
    joined_in = _joined_in_place(segment)
    spans = _spans(segment, joined_in, in_ddr)
    maps = {tensor.name: tensor for tensor in graph.inputs}
    maps |= {tensor.name: tensor for layer in segment.layers for tensor in layer.outputs}
    sizes = {name: precision.map_bytes(maps[name]) for name in spans}
    parts = [(part, whole) for part, whole in joined_in.items() if whole in spans]
    for part, whole in parts:
        sizes[whole] -= precision.map_bytes(maps[part])
    resident = _fit_into(target.l3_bytes, sizes, spans)
    l3_bytes = dict(resident)
    for part, whole in parts:
        l3_bytes[whole] += l3_bytes[part]
    buffers = {
        name: Buffer(tensor, precision.map_bytes(tensor), l3_bytes.get(name, 0)) for name, tensor in maps.items()
    }
    steps = len(segment.layers)
    occupancy = zip(_occupancy(resident, spans, steps), _occupancy(sizes, spans, steps), strict=True)
    for layer, live in zip(segment.layers, occupancy, strict=True):
        inputs = tuple([buffers[tensor.name] for tensor in layer.inputs if tensor.name not in joined_in])
        outputs = tuple([buffers[tensor.name] for tensor in layer.outputs])
        for joined in (buffers[tensor.name] for tensor in layer.inputs if tensor.name in joined_in):
            tensor, size_bytes, held_bytes = outputs[0]
            outputs = (Buffer(tensor, size_bytes - joined.size_bytes, held_bytes - joined.l3_bytes),)
        spill_bytes = sum([sizes[t.name] - resident[t.name] for t in layer.outputs if t.name in sizes])
        bits, weight_bytes = 8 * precision.lane_bytes(layer), layer.weights * precision.weight_value_bytes(layer)
        yield LayerTask(layer, segment.subgraph, bits, weight_bytes, inputs, outputs, *live, spill_bytes)


def _joined_in_place(segment: Segment) -> dict[str, str]:
    """A map that only a channel concatenation reads is written into its place there. Others have to be copied."""
    readers = Counter([tensor.name for layer in segment.layers for tensor in layer.inputs])
    readers.update(tensor.name for tensor in map(segment.stored_as, segment.graph.inputs + segment.graph.outputs))
    return {
        tensor.name: layer.outputs[0].name
        for layer in segment.layers
        if layer.kind is Kind.CONCAT and layer.node.attributes["axis"] == 1
        for tensor in layer.inputs
        if readers[tensor.name] == 1
    }


def _spans(segment: Segment, joined_in: Mapping[str, str], in_ddr: Set[str]) -> dict[str, Span]:
    """The life of each map that may sit in L3, in order of birth. A part lives as long as its whole, and beside it."""
    last_use = {tensor.name: step for step, layer in enumerate(segment.layers) for tensor in layer.inputs}
    births = {tensor.name: 0 for tensor in segment.graph.inputs}
    births |= {tensor.name: step for step, layer in enumerate(segment.layers) for tensor in layer.outputs}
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
