"""Ranking channels by how much the outputs need them, and estimating the damage of pruning them.

A channel is cheap to lose if the outputs hardly depend on it, or if the layers that read it can work it out from the
channels that stay. Channels are dropped a few at a time on that measure, as in Optimal Brain Surgeon.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn

from mma_sim.adapting.recovery.readers import DENSE_OPS, inputs_and_gradients, reach_of
from mma_sim.adapting.recovery.samples import Samples
from mma_sim.graphs.graph import Graph
from mma_sim.transforms.edits.widths import channels_of, free_widths

_MOMENT_VALUES = 2**23  # of input: 55 images of 224x224
_PROBED_VALUES = 2**22
_PROBES = 64  # over all samples; a damage's standard error is about sqrt(2 / this)
_MIN_PROBES, _MAX_PROBED_VALUES = 16, 2**24
_ROWS_PER_CHANNEL = 4  # from one batch
_DROPPING_ROUNDS = 64
_TINY = 1e-20


@dataclass(frozen=True, eq=False)
class _Group:
    """Tensors that share their channels."""

    name: str  # of the first
    width: int
    writers: tuple[str, ...]
    readers: tuple[tuple[str, int], ...]


class _Moments:
    """Running means and second moments of one layer's input, and of the gradient at that input."""

    def __init__(self, channels: int) -> None:
        self._rows, self._sum = 0, torch.zeros(channels, dtype=torch.float64)
        self._products = torch.zeros(channels, channels, dtype=torch.float64)
        self._gradient_products = torch.zeros(channels, channels, dtype=torch.float64)
        self._positions = 1

    def add(self, inputs: Tensor, gradients: Tensor) -> None:
        _, self._positions, channels = inputs.shape
        inputs, gradients = inputs.flatten(0, 1), gradients.flatten(0, 1)
        step = max(len(inputs) // max(_ROWS_PER_CHANNEL * channels, 2**13), 1) | 1  # odd, or it may follow a column
        inputs, gradients = inputs[::step].cpu().double(), gradients[::step].cpu().double()
        self._rows += len(inputs)
        self._sum += inputs.sum(0)
        self._products += inputs.T @ inputs
        self._gradient_products += gradients.T @ gradients

    @property
    def mean(self) -> Tensor:
        return self._sum / self._rows

    @property
    def covariance(self) -> Tensor:
        """The input's covariance, regularised: with few rows, any channel would seem predictable from the others."""
        covariance = self._products / self._rows - torch.outer(self.mean, self.mean)
        spreads = covariance.diagonal().clamp(min=0)
        shrinkage = 1e-4 + 0.3 * len(spreads) / self._rows
        return covariance + torch.diag(shrinkage * (spreads + 0.1 * spreads.mean()) + _TINY)

    @property
    def curvature(self) -> Tensor:
        """The second derivative of the output loss by the input at one position, summed over the positions."""
        return self._gradient_products * (self._positions / self._rows)


class ChannelRanking:
    """Ranks a frozen module's channels from one forward and backward pass over some samples. Damages take another."""

    def __init__(self, module: nn.Module, layers: Mapping[str, nn.Module], graph: Graph, samples: Samples) -> None:
        self._module, self._samples = module, samples
        self._groups = _groups(graph, layers)
        self._layers = {path: layers[path] for group in self._groups for path, _ in group.readers}

    @cached_property
    def scores(self) -> dict[str, Tensor]:
        """Each channel's score, by the path of its layer. Layers whose outputs are summed share their scores."""
        ranks = {group: 1 - order.argsort() / group.width for group, order in self._orders.items()}
        return {path: scores for group, scores in ranks.items() for path in group.writers}

    def damage(self, widths: Mapping[str, int]) -> float | None:
        """The loss from keeping only the best channels of these tensors. None if none of them has been ranked."""
        narrowed = [group for group in self._groups if group.name in widths and group in self._shares]
        changes = [self._shares[group][:, widths[group.name] :].sum(1) for group in narrowed]
        return float(torch.stack(changes).sum(0).square().mean()) if changes else None

    @cached_property
    def _moments(self) -> dict[str, _Moments]:
        moments: dict[str, _Moments] = {}
        generator = torch.Generator().manual_seed(0)
        for batch in self._samples.fitting.within(_MOMENT_VALUES).batches() if self._layers else ():
            for probe in inputs_and_gradients(self._module, self._layers, batch, 1, generator):
                for path, (inputs, gradients) in probe.items():
                    if path not in moments:
                        moments[path] = _Moments(inputs.shape[-1])
                    moments[path].add(inputs, gradients)
        return moments

    @cached_property
    def _orders(self) -> dict[_Group, Tensor]:
        """Each group's channels, the most needed first."""
        return {
            group: _best_first(group.width, [(self._moments[path], offset) for path, offset in group.readers])
            for group in self._groups
            if all(path in self._moments for path, _ in group.readers)
        }

    @cached_property
    def _shares(self) -> dict[_Group, Tensor]:
        """probes x channels: what each channel adds to a projection of the outputs, beyond the better ones.

        In that order, the Cholesky factor of the covariance splits the input into just those parts.
        """
        splits = {
            (group, path, offset): _split(self._moments[path], offset + order)
            for group, order in self._orders.items()
            for path, offset in group.readers
        }
        samples = self._samples.validation.within(_PROBED_VALUES, most=_PROBES)
        probes = ceil(probe_count(samples) / len(samples))
        shares: dict[_Group, list[Tensor]] = {group: [] for group in self._orders}
        generator = torch.Generator().manual_seed(1)
        for batch in samples.batches() if splits else ():
            for probe in inputs_and_gradients(self._module, self._layers, batch, probes, generator):
                sums: dict[_Group, Tensor] = {}
                for (group, path, _), (mean, into_parts, from_parts) in splits.items():
                    inputs, gradients = (rows.cpu() for rows in probe[path])
                    sums[group] = sums.get(group, 0) + ((inputs - mean) @ into_parts * (gradients @ from_parts)).sum(1)
                for group, share in sums.items():
                    shares[group].append(share)
        return {group: torch.cat(each) for group, each in shares.items()}


def probe_count(samples: Samples) -> int:
    """Fewer for large images, each of which takes long."""
    return min(max(samples.count_within(_MAX_PROBED_VALUES), _MIN_PROBES), _PROBES)


def _groups(graph: Graph, layers: Mapping[str, nn.Module]) -> list[_Group]:
    groups = []
    for tensors in free_widths(graph):
        nodes = [graph.producers[tensor.name] for tensor in tensors]
        writers = tuple(node.module_path for node in nodes if node.op in DENSE_OPS)
        width, reach = channels_of(tensors[0]), reach_of(graph, [tensor.name for tensor in tensors], layers)
        readers = tuple(sorted((path, at) for path, at in reach.readers if at + width <= _input_channels(layers[path])))
        if nodes[0].op != "Concat" and writers and readers:
            groups.append(_Group(tensors[0].name, width, writers, readers))
    return groups


def _input_channels(layer: Any) -> int:
    return layer.in_features if isinstance(layer, nn.Linear) else layer.in_channels


class _Reader:
    """One consumer's statistics of a group, updated as channels are dropped and predicted from those that stay."""

    def __init__(self, moments: _Moments, offset: int) -> None:
        self._precision = torch.cholesky_inverse(torch.linalg.cholesky(moments.covariance))
        self._curvature, self._offset = moments.curvature, offset

    def costs(self, count: int) -> Tensor:
        return (self._curvature.diagonal() / self._precision.diagonal())[self._offset : self._offset + count]

    def drop(self, channels: Tensor) -> None:
        dropped = self._offset + channels
        stays = torch.ones(len(self._precision), dtype=torch.bool).index_fill(0, dropped, False)
        across = self._precision[dropped][:, stays]
        prediction = -torch.linalg.solve(self._precision[dropped][:, dropped], across)
        self._precision = self._precision[stays][:, stays].addmm_(across.T, prediction)
        handed = self._curvature[dropped][:, stays] + self._curvature[dropped][:, dropped] @ prediction / 2
        self._curvature = self._curvature[stays][:, stays].addmm_(handed.T, prediction).addmm_(prediction.T, handed)


def _best_first(width: int, moments: Sequence[tuple[_Moments, int]]) -> Tensor:
    readers = [_Reader(*each) for each in moments]
    remaining, dropped = torch.arange(width), []
    while len(remaining):
        order = torch.stack([reader.costs(len(remaining)) for reader in readers]).sum(0).argsort(stable=True)
        worst, others = order.tensor_split([ceil(width / _DROPPING_ROUNDS)])
        dropped.append(remaining[worst])
        remaining = remaining[others.sort().values]
        # A reader that sees the group twice has a _Reader for each, and each drops only its own.
        for reader in readers:
            reader.drop(worst)
    return torch.cat(dropped).flip(0)


def _split(moments: _Moments, channels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean input, and the matrices to and from the part of each channel that no channel before it predicts."""
    is_other = torch.ones(len(moments.mean), dtype=torch.bool).index_fill(0, channels, False)
    order = torch.cat([is_other.nonzero().flatten(), channels])
    factor = torch.linalg.cholesky(moments.covariance[order][:, order])
    inverse = torch.linalg.solve_triangular(factor, torch.eye(len(order), dtype=factor.dtype), upper=False)
    back, last = order.argsort(), slice(-len(channels), None)
    return moments.mean.float(), inverse.T[back, last].float(), factor[back, last].float()
