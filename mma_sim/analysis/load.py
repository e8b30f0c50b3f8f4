"""Sharing a SoC's C7x cores between cameras. All the frames of one camera run on one core."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

_MAX_SEARCH_NODES = 2000


class Streams(NamedTuple):
    """The cameras that feed one model."""

    cameras: int
    load_each: float  # the share of a core's time that one camera takes


class CoreLoad(NamedTuple):
    cameras: tuple[int, ...]  # of each model, in order
    load: float  # the share of the core's time that they take


def place_cameras(streams: Sequence[Streams], cores: int, max_load: float) -> tuple[CoreLoad, ...]:
    """Spread the cameras evenly. If that overloads a core, search for a placement that does not."""
    placed = _core_loads(_heaviest_first(streams, cores), streams)
    mean_load = sum(core.load for core in placed) / cores
    might_fit = max(mean_load, *(stream.load_each for stream in streams)) <= max_load
    if len(streams) > 1 and might_fit and busiest(placed) > max_load and (counts := _searched(streams, cores)):
        return min(placed, _core_loads(counts, streams), key=busiest)
    return placed


def busiest(cores: Sequence[CoreLoad]) -> float:
    return max(core.load for core in cores)


def _core_loads(counts: Sequence[Sequence[int]], streams: Sequence[Streams]) -> tuple[CoreLoad, ...]:
    return tuple(
        CoreLoad(tuple(row), sum(count * stream.load_each for count, stream in zip(row, streams, strict=True)))
        for row in counts
    )


def _heaviest_first(streams: Sequence[Streams], cores: int) -> list[list[int]]:
    """Give each camera to the idlest core so far."""
    counts = [[0] * len(streams) for _ in range(cores)]
    idlest_first = [(0.0, core) for core in range(cores)]
    for model, stream in sorted(enumerate(streams), key=lambda item: -item[1].load_each):
        for _ in range(stream.cameras):
            load, core = idlest_first[0]
            counts[core][model] += 1
            heapq.heapreplace(idlest_first, (load + stream.load_each, core))
    return counts


def _searched(streams: Sequence[Streams], cores: int) -> list[list[int]]:
    """Minimise the busiest core's load, as an integer program over the cameras of each model on each core."""
    import numpy
    from scipy.optimize import LinearConstraint, milp

    cameras, loads = zip(*streams, strict=True)
    is_peak = numpy.append(numpy.zeros(cores * len(streams)), 1)  # the last unknown is the busiest core's load
    each_model = numpy.column_stack([numpy.tile(numpy.eye(len(streams)), cores), numpy.zeros(len(streams))])
    each_core = numpy.column_stack([numpy.kron(numpy.eye(cores), loads), -numpy.ones(cores)])
    constraints = [LinearConstraint(each_model, cameras, cameras), LinearConstraint(each_core, ub=0)]
    found = milp(is_peak, integrality=1 - is_peak, constraints=constraints, options={"node_limit": _MAX_SEARCH_NODES})
    return [] if found.x is None else found.x[:-1].round().astype(int).reshape(cores, -1).tolist()
