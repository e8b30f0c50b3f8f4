"""Fitting one layer to the rows that the original's layer gave, at a sample of its output positions."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mma_sim.adapting.recovery.running import channels_last

MAX_UNKNOWNS = 5000  # for one output channel: the solve is cubic in these
_RIDGES = (0.03, 0.3, 3.0)  # of an input's mean variance, for as many rows as unknowns
_TINY = 1e-12


class SampledPositions(NamedTuple):
    """Sampled pixels of a feature map: each one's sample, and its coordinates as fractions of the height and width."""

    samples: Tensor  # ascending
    coordinates: Tensor

    @classmethod
    def drawn(
        cls, samples: int, spatial_shape: tuple[int, ...], rows: int, generator: torch.Generator
    ) -> "SampledPositions":
        """Draw about `rows` different positions, with the same number from each sample."""
        each = min(math.prod(spatial_shape), math.ceil(rows / samples))
        flat = torch.cat([torch.randperm(math.prod(spatial_shape), generator=generator)[:each] for _ in range(samples)])
        indexes = torch.stack(torch.unravel_index(flat, spatial_shape), 1) if spatial_shape else torch.zeros(samples, 0)
        return cls(torch.arange(samples).repeat_interleave(each), (indexes + 0.5) / torch.tensor(spatial_shape))

    def of_batch(self, first: int, count: int) -> "SampledPositions":
        inside = (self.samples >= first) & (self.samples < first + count)
        return SampledPositions(self.samples[inside] - first, self.coordinates[inside])

    def indexes(self, spatial_shape: tuple[int, ...]) -> Tensor:
        return (self.coordinates * torch.tensor(spatial_shape)).long()

    def rows(self, layer: nn.Module, features: Tensor) -> Tensor:
        """rows x channels of what `layer` reads or writes, whatever its height and width."""
        features = channels_last(layer, features)
        return features[self.samples, *self.indexes(features.shape[1:-1]).T].float()


def windows(layer: Any, source: Tensor, spatial_shape: tuple[int, ...], positions: SampledPositions) -> Tensor:
    """groups x rows x unknowns: the input values that `layer` multiplies by its weights at each of `positions`."""
    if isinstance(layer, nn.Linear):
        return positions.rows(layer, source)[None]
    taps = torch.cartesian_prod(*map(torch.arange, layer.kernel_size)).view(-1, len(spatial_shape))
    stride, dilation, dims = map(torch.tensor, (layer.stride, layer.dilation, source.shape[2:]))
    # A layer may pad by itself, as "same" padding does; its output's size tells by how much.
    implied = ((torch.tensor(spatial_shape) - 1) * stride + taps[-1] * dilation + 1 - dims).clamp(min=0) // 2
    padding = implied if isinstance(layer.padding, str) or not any(layer.padding) else torch.tensor(layer.padding)
    coordinates = (positions.indexes(spatial_shape) * stride - padding)[:, None] + taps * dilation
    inside = coordinates.clamp(min=0).minimum(dims - 1)
    values = source.movedim(1, -1)[positions.samples[:, None], *inside.unbind(-1)].float()
    if layer.padding_mode == "zeros":
        values *= (coordinates == inside).all(-1, keepdim=True).to(values.device)
    return values.transpose(1, 2).reshape(len(values), layer.groups, -1).transpose(0, 1)


def ridge_regression(inputs: Tensor, targets: Tensor, *, with_offset: bool) -> tuple[Tensor, Tensor]:
    """Weights and an offset that give `targets` from `inputs`, both groups x rows x columns, for each group.

    The last quarter of the rows chooses how hard the weights are pulled towards zero.
    """
    input_mean, target_mean = (each.mean(1, keepdim=True) * with_offset for each in (inputs, targets))
    inputs, targets = inputs - input_mean, targets - target_mean
    rows, unknowns = inputs.shape[1:]
    split = rows - max(rows // 4, 1)
    gram, moments = inputs[:, :split].mT @ inputs[:, :split], inputs[:, :split].mT @ targets[:, :split]
    rest, rest_targets = inputs[:, split:], targets[:, split:]
    spreads = inputs.square().mean(1)
    penalties = unknowns * (spreads + spreads.mean(1, keepdim=True)) / 2 + _TINY

    def solve(ridge: float) -> Tensor:
        factor, _ = torch.linalg.cholesky_ex(gram + torch.diag_embed(ridge * penalties))
        return torch.cholesky_solve(moments, factor).nan_to_num(0, 0, 0)

    ridge = min(_RIDGES, key=lambda ridge: float(functional.mse_loss(rest @ solve(ridge), rest_targets)))
    gram.baddbmm_(rest.mT, rest)
    moments.baddbmm_(rest.mT, rest_targets)
    weights = solve(ridge)
    return weights, target_mean - input_mean @ weights
