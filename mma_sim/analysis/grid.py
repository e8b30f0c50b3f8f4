"""Estimates at the combinations of some settings: the one loop under compare, sweep, search and the conv forms."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, TypeVar

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph

Axes = Mapping[str, Sequence[Any]]  # each setting's values, by its name
GridPoint = Mapping[str, Any]  # one value of each setting
Position = tuple[int, ...]  # a point, as the index of each setting's value
Kept = TypeVar("Kept")

DEPLOYMENT_AXES = ("target", "bits", "tidl")  # these change how a network runs, and all others the network


def _raise(point: GridPoint, error: InputError) -> None:
    raise error


@dataclass(frozen=True)
class EstimateGrid:
    """`read` gives the network at a point, and its deployment apart from the settings that `axes` vary."""

    axes: Axes
    read: Callable[[GridPoint], tuple[Graph, Deployment]]
    estimate: Callable[[Graph, Deployment], Estimate] = estimate_graph

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    def point_at(self, position: Sequence[int]) -> dict[str, Any]:
        return self._point(dict(zip(self.axes, position, strict=True)))

    def position_of(self, point: GridPoint) -> Position:
        return tuple(values.index(point[name]) for name, values in self.axes.items())

    def estimate_at(self, point: GridPoint) -> Estimate:
        """One point, for a search that visits only a few."""
        return self._estimate(*self.read(_network_settings(point)), point)

    def estimate_all(
        self,
        keep: Callable[[GridPoint, Estimate], Kept],
        on_error: Callable[[GridPoint, InputError], None] = _raise,
    ) -> list[Kept]:
        """What `keep` makes of each point's estimate, in the grid's order: the last setting changes fastest.

        Reading is the slow part, so each network is read once for all its targets, precisions and releases. If
        `on_error` returns, the point is left out; for a network that cannot be read, it is called once.
        """
        kept: dict[Position, Kept] = {}
        for network_indices in self._combinations([name for name in self.axes if name not in DEPLOYMENT_AXES]):
            try:
                graph, deployment = self.read(self._point(network_indices))
            except InputError as error:
                on_error(self._point(network_indices), error)
                continue
            for deployment_indices in self._combinations([name for name in self.axes if name in DEPLOYMENT_AXES]):
                position = tuple((network_indices | deployment_indices)[name] for name in self.axes)
                point = self.point_at(position)
                try:
                    kept[position] = keep(point, self._estimate(graph, deployment, point))
                except InputError as error:
                    on_error(point, error)
        return [kept[position] for position in sorted(kept)]

    def _estimate(self, graph: Graph, deployment: Deployment, point: GridPoint) -> Estimate:
        varied = {name: point[name] for name in DEPLOYMENT_AXES if name in point}
        return self.estimate(graph, replace(deployment, **varied) if varied else deployment)

    def _combinations(self, names: Sequence[str]) -> Iterator[dict[str, int]]:
        for indices in product(*(range(len(self.axes[name])) for name in names)):
            yield dict(zip(names, indices, strict=True))

    def _point(self, indices: Mapping[str, int]) -> dict[str, Any]:
        return {name: self.axes[name][index] for name, index in indices.items()}


def _network_settings(point: GridPoint) -> GridPoint:
    return {name: value for name, value in point.items() if name not in DEPLOYMENT_AXES}
