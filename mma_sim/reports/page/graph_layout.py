"""Lays a network out as one long strip, which the page wraps to its width.

As in a drawing of a git history, each layer's output keeps its lane until its last reader, and readers branch off
that lane. So no edge crosses a layer, and the drawing grows in step with the network, however dense it is.
"""

import heapq
from collections import defaultdict
from typing import NamedTuple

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
    written = [layer.layer.outputs for layer in estimate.layers] + [(tensor,) for tensor in estimate.graph.inputs]
    writers = {tensor.name: vertex for vertex, tensors in enumerate(written) for tensor in tensors}
    read = [layer.layer.inputs for layer in estimate.layers] + [() for _ in estimate.graph.inputs]
    return [tuple(dict.fromkeys(writers[each.name] for each in tensors if each.name in writers)) for tensors in read]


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
