"""Where each tensor sits: in L3 while it fits, and in DDR for the rest."""

import heapq
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import TypeVar

from mma_sim.compiler.fusion import Segment
from mma_sim.compiler.plan import ARM_BITS, Buffer, CallTask, LayerTask, PartBoundary, Task
from mma_sim.compiler.precision import Precision
from mma_sim.graphs.graph import Tensor
from mma_sim.targets import Target

Lifetime = tuple[int, int]  # the first and last layer that need a tensor
Name = TypeVar("Name", str, int)  # of a tensor


def allocate_buffers(segment: Segment, precision: Precision, target: Target, boundary: PartBoundary) -> Iterator[Task]:
    """The segment's tasks, each with its buffers."""
    if segment.subgraph is None:
        for layer in segment.layers:
            weight_bytes = layer.weights * ARM_BITS // 8
            yield LayerTask(layer, None, ARM_BITS, weight_bytes, _in_ddr(layer.inputs), _in_ddr(layer.outputs))
        return
    outside = _in_ddr(segment.outside)
    yield CallTask(segment.subgraph, outside)
    buffers = {buffer.tensor.name: buffer for buffer in outside}
    tensors, spans = _lifetimes(segment)
    for tensor in segment.graph.inputs + segment.graph.outputs if boundary.in_ddr else ():
        if tensor.name in boundary.in_ddr:
            stored = segment.stored_as(tensor)
            buffers[stored.name] = Buffer(stored, precision.tensor_bytes(stored))
    spans = {name: span for name, span in spans.items() if name not in buffers}
    sizes = {name: precision.tensor_bytes(tensors[name]) for name in spans}
    resident = fit_into(target.l3_tensor_bytes, sizes, spans)
    buffers |= {name: Buffer(tensors[name], size, resident[name]) for name, size in sizes.items()}
    steps = len(segment.layers)
    for layer, l3_live_bytes, live_bytes in zip(
        segment.layers, _occupancy(resident, spans, steps), _occupancy(sizes, spans, steps), strict=True
    ):
        yield LayerTask(
            layer,
            segment.subgraph,
            8 * precision.lane_bytes(layer),
            layer.weights * precision.weight_value_bytes(layer),
            tuple([buffers[tensor.name] for tensor in layer.inputs]),
            tuple([buffers[tensor.name] for tensor in layer.outputs]),
            l3_live_bytes,
            live_bytes,
            sum([sizes[tensor.name] - resident[tensor.name] for tensor in layer.outputs if tensor.name in sizes]),
        )


def _in_ddr(tensors: tuple[Tensor, ...]) -> tuple[Buffer, ...]:
    """At their own types, as the Arm cores hold them."""
    return tuple([Buffer(tensor, tensor.size_bytes) for tensor in tensors])


def _lifetimes(segment: Segment) -> tuple[dict[str, Tensor], dict[str, Lifetime]]:
    """Each tensor by name, and its life from its writer to its last reader, in order of birth."""
    tensors: dict[str, Tensor] = {}
    spans: dict[str, Lifetime] = {}
    for step, layer in enumerate(segment.layers):
        for tensor in layer.inputs:
            first_step = spans[tensor.name][0] if tensor.name in spans else 0
            tensors[tensor.name] = tensor
            spans[tensor.name] = (first_step, step)
        for tensor in layer.outputs:
            tensors[tensor.name] = tensor
            spans[tensor.name] = (step, step)
    return tensors, dict(sorted(spans.items(), key=lambda item: item[1][0]))


def fit_into(capacity_bytes: int, sizes: Mapping[Name, int], spans: Mapping[Name, Lifetime]) -> dict[Name, int]:
    """The bytes of each tensor that stay in L3. `spans` are in order of birth.

    When it overflows, the tensor that is needed longest gives way first, and of two such the older one.
    """
    resident = dict(sizes)
    soonest_first: list[tuple[int, Name]] = []
    longest_first: list[tuple[int, int, Name]] = []
    used_bytes = 0
    for age, (name, (first, last)) in enumerate(spans.items()):
        while soonest_first and soonest_first[0][0] < first:
            used_bytes -= resident[heapq.heappop(soonest_first)[1]]
        used_bytes += sizes[name]
        heapq.heappush(soonest_first, (last, name))
        heapq.heappush(longest_first, (-last, age, name))
        while used_bytes > capacity_bytes:
            longest = longest_first[0][2]
            spilled = min(resident[longest], used_bytes - capacity_bytes)
            resident[longest] -= spilled
            used_bytes -= spilled
            if not resident[longest]:
                heapq.heappop(longest_first)
    return resident


def _occupancy(sizes: Mapping[str, int], spans: Mapping[str, Lifetime], steps: int) -> tuple[int, ...]:
    changes = [0] * (steps + 2)
    for name, (first, last) in spans.items():
        changes[first] += sizes[name]
        changes[last + 1] -= sizes[name]
    return tuple(accumulate(changes[:steps]))
