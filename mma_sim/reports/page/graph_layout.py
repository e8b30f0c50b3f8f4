"""Lays a network out as one long strip, which the page wraps to its width.

As in a drawing of a git history, each layer's output keeps its lane until its last reader, and readers branch off
that lane. So no edge crosses a layer, and the drawing grows in step with the network, however dense it is.
"""

import heapq
from collections import defaultdict
from typing import NamedTuple

from mma_sim.compiler.added_layers import OUTSIDE
from mma_sim.cost_models.results import Estimate


class Vertex(NamedTuple):
    column: int
    lane: int
    last_column: int  # that its lane is kept for
    sources: tuple[int, ...]  # the vertices it reads


def lay_out(estimate: Estimate) -> list[Vertex]:
    """One vertex for each layer, in order, and then one for each of the graph's inputs."""
    sources = _sources(estimate)
    columns = [0] * len(sources)
    last_columns = [0] * len(sources)
    for vertex in range(len(estimate.layers)):
        column = 1 + max((columns[source] for source in sources[vertex]), default=0)
        columns[vertex] = last_columns[vertex] = column
        for source in sources[vertex]:
            last_columns[source] = max(last_columns[source], column - 1)
    return list(map(Vertex, columns, _lanes(columns, last_columns, sources), last_columns, sources))


def _sources(estimate: Estimate) -> list[tuple[int, ...]]:
    """A tensor that crosses a subgraph's edge has one writer on the Arm side of it, and another on the C7x's."""
    inputs = estimate.graph.inputs
    arm_writers = {tensor.name: vertex for vertex, tensor in enumerate(inputs, len(estimate.layers))}
    c7x_writers: dict[str, int] = {}

    def writer_of(name: str, on_arm: bool) -> int | None:
        name = name.removesuffix(OUTSIDE)
        nearer, further = (arm_writers, c7x_writers) if on_arm else (c7x_writers, arm_writers)
        while name not in nearer and name not in further:  # it comes from a node that is no layer, such as a Reshape
            node = estimate.graph.producers.get(name)
            if not (node and node.feature_inputs):
                return None
            name = node.feature_inputs[0].name
        return nearer.get(name, further.get(name))

    sources = []
    for vertex, item in enumerate(estimate.layers):
        found = [writer_of(each.name, item.on_arm or each.name.endswith(OUTSIDE)) for each in item.layer.inputs]
        sources.append(tuple(source for source in dict.fromkeys(found) if source is not None))
        for tensor in item.layer.outputs:
            writers = arm_writers if item.on_arm or tensor.name.endswith(OUTSIDE) else c7x_writers
            writers[tensor.name.removesuffix(OUTSIDE)] = vertex
    return sources + [() for _ in inputs]


def _lanes(columns: list[int], last_columns: list[int], sources: list[tuple[int, ...]]) -> list[int]:
    """A vertex goes on in the lane of a source that ends with it, or else takes the lowest free lane."""
    starting, ending = defaultdict(list), defaultdict(list)
    for vertex, (column, last_column) in enumerate(zip(columns, last_columns, strict=True)):
        starting[column].append(vertex)
        ending[last_column].append(vertex)
    lanes = [0] * len(columns)
    free = list(range(len(columns)))
    for column in sorted(starting):
        ended = set(ending[column - 1])
        unplaced = []
        for vertex in starting[column]:
            if open_sources := ended.intersection(sources[vertex]):
                source = min(open_sources, key=lanes.__getitem__)
                ended.remove(source)
                lanes[vertex] = lanes[source]
            else:
                unplaced.append(vertex)
        for source in ended:
            heapq.heappush(free, lanes[source])
        for vertex in unplaced:
            lanes[vertex] = heapq.heappop(free)
    return lanes
