"""Refitting an adapted module, layer by layer, to the activations of the original.

The original runs first, and a sample of each layer's outputs is kept. The adapted module then runs once, on one large
batch. Each layer is fitted as the pass reaches it, so it learns from what the fitted layers before it really give.
"""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from mma_sim.adapting.recovery.least_squares import MAX_UNKNOWNS, SampledPositions, ridge_regression, windows
from mma_sim.adapting.recovery.outputs import Validator
from mma_sim.adapting.recovery.pairing import NORMS, SubmoduleRun, counterparts, single_runs, spatial_shape_of
from mma_sim.adapting.recovery.running import (
    CONVOLUTIONS,
    WEIGHTED,
    Feed,
    frozen_copy,
    layers_of,
    run,
    unchanged,
    watching,
)
from mma_sim.adapting.recovery.samples import Samples

_FITTING_VALUES = 2**24  # of input in the one batch: 111 images of 224x224
_ROWS_PER_UNKNOWN = 16
_MIN_ROWS = 4096
_MAX_WINDOW_VALUES = 2**26
_UNCHANGED = 1e-8  # of squared error, as a share: no more than rounding
_TINY = 1e-12


class AdaptedModule(Protocol):
    @property
    def module(self) -> nn.Module: ...

    @property
    def kept_outputs(self) -> Mapping[str, Sequence[int]]: ...


@dataclass
class _OriginalRows:
    """Values sampled from a submodule of the original: from its output, or from its input for a batch norm."""

    original: Any
    layer: nn.Module  # the adapted one, whose kind says where the channels are
    kept: Tensor | slice
    positions: SampledPositions
    input_positions: SampledPositions | None  # set where the original's weights can serve, given its input
    rows: list[Tensor] = field(default_factory=list)
    input_rows: list[Tensor] = field(default_factory=list)


def fit_to_original(original: nn.Module, applied: AdaptedModule, samples: Samples, feed: Feed = unchanged) -> bool:
    """Refit `applied.module` in place. False if that did not help on the validation samples, and so was not kept."""
    original, unfitted = frozen_copy(original), frozen_copy(applied.module)
    fitting = samples.fitting.mapped(feed).within(_FITTING_VALUES)
    first = fitting.batch(range(2))
    originals, runs = single_runs(original, first), single_runs(unfitted, first)
    sources = counterparts(originals, runs, applied.kept_outputs)
    generator = torch.Generator().manual_seed(0)
    targets = {
        path: _target(originals[source].module, runs[path], applied.kept_outputs.get(source), len(fitting), generator)
        for path, source in sources.items()
    }
    _record(original, {sources[path]: target for path, target in targets.items()}, fitting)

    batch, validator = fitting.batch(range(len(fitting))), Validator(original, samples)
    unfitted_loss = validator.loss(unfitted, feed)
    # Where the fit fails, as it can when a layer's role has changed, new statistics alone may still help.
    for kinds in (WEIGHTED + NORMS, NORMS):
        module = deepcopy(unfitted)
        layers = {path: layer for path, layer in layers_of(module, kinds).items() if path in runs}
        with watching(layers, partial(_refit, layers, runs, targets)):
            run(module, batch)
        if validator.loss(module, feed) < unfitted_loss:
            applied.module.load_state_dict(module.state_dict())
            return True
    return False


def _target(
    original: nn.Module, own: SubmoduleRun, kept: Sequence[int] | None, count: int, random: torch.Generator
) -> _OriginalRows:
    layer: Any = own.module
    rows, input_positions = _MIN_ROWS, None
    if not isinstance(layer, NORMS):
        unknowns = layer.weight[0].numel()
        most = _MAX_WINDOW_VALUES // (unknowns * getattr(layer, "groups", 1))
        rows = min(max(_ROWS_PER_UNKNOWN * unknowns, rows), most)
        if _has_same_window(layer, original):
            input_rows = max(_ROWS_PER_UNKNOWN * layer.in_channels, _MIN_ROWS)
            input_positions = SampledPositions.drawn(
                count, spatial_shape_of(layer, own.input_shape), input_rows, random
            )
    positions = SampledPositions.drawn(count, spatial_shape_of(layer, own.output_shape), rows, random)
    return _OriginalRows(
        original, layer, slice(None) if kept is None else torch.tensor(kept), positions, input_positions
    )


def _has_same_window(layer: Any, original: Any) -> bool:
    if type(layer) is not type(original) or isinstance(layer, nn.Linear):
        return False
    has_window = layer.transposed or math.prod(layer.kernel_size) > 1
    return has_window and layer.groups == original.groups == 1 and layer.kernel_size == original.kernel_size


def _record(original: nn.Module, targets: Mapping[str, _OriginalRows], samples: Samples) -> None:
    first = 0

    def keep_rows(path: str, source: Tensor, output: Tensor) -> None:
        target = targets[path]
        features = source if isinstance(target.layer, NORMS) else output
        target.rows.append(target.positions.of_batch(first, len(source)).rows(target.layer, features)[:, target.kept])
        if target.input_positions:
            target.input_rows.append(target.input_positions.of_batch(first, len(source)).rows(target.layer, source))

    with watching({path: target.original for path, target in targets.items()}, keep_rows):
        for batch in samples.batches():
            run(original, batch)
            first += len(next(iter(batch.values())))


def _refit(
    layers: Mapping[str, Any],
    runs: Mapping[str, SubmoduleRun],
    targets: Mapping[str, _OriginalRows],
    path: str,
    source: Tensor,
    output: Tensor,
) -> Tensor | None:
    if isinstance(layers[path], NORMS):
        return _refit_norm(layers[path], source, targets.get(path))
    # A weight that is computed, as by weight norm, cannot be set.
    if path in targets and "weight" in layers[path]._parameters:
        return _refit_weights(layers[path], source, output, targets[path], runs[path])
    return None


def _refit_weights(layer: Any, source: Tensor, output: Tensor, target: _OriginalRows, own: SubmoduleRun) -> Tensor:
    """Fit the layer in two steps, each kept only if it lowers the error. Returns the layer's new output."""
    wanted = torch.cat(target.rows)
    # A batch norm that follows takes up any offset.
    with_offset = own.feeds_norm or layer.bias is not None

    def error_of(output: Tensor) -> float:
        errors = wanted - target.positions.rows(layer, output)
        return float((errors - errors.mean(0) * own.feeds_norm).square().mean())

    def attempt(weight: Tensor, offset: Tensor | float = 0.0) -> Tensor:
        before = deepcopy(layer.state_dict())
        layer.weight.copy_(weight)
        if layer.bias is not None:
            layer.bias += offset
        if error_of(new := layer.forward(source)) < error_of(output):
            return new
        layer.load_state_dict(before)
        return output

    if error_of(output) <= _UNCHANGED * float(wanted.square().mean()):
        return output
    if target.input_positions:
        output = attempt(_mixed_weights(layer, source, target, target.input_positions))
    if isinstance(layer, (*CONVOLUTIONS, nn.Linear)) and layer.weight[0].numel() <= MAX_UNKNOWNS:
        inputs = windows(layer, source, spatial_shape_of(layer, own.output_shape), target.positions)
        errors = (wanted - target.positions.rows(layer, output)).view(len(wanted), len(inputs), -1).transpose(0, 1)
        change, offset = ridge_regression(inputs, errors, with_offset=with_offset)
        output = attempt(layer.weight + change.mT.reshape(layer.weight.shape), offset.flatten())
    return output


def _mixed_weights(layer: Any, source: Tensor, target: _OriginalRows, positions: SampledPositions) -> Tensor:
    """The original's weights, applied to the best linear guess at its input.

    That has far fewer unknowns than the weights themselves, so it needs few samples.
    """
    inputs, wanted = positions.rows(layer, source), torch.cat(target.input_rows)
    (mix,), _ = ridge_regression(inputs[None], wanted[None], with_offset=False)
    weight = target.original.weight.float()
    if layer.transposed:
        return torch.einsum("ac,co...->ao...", mix, weight[:, target.kept])
    return torch.einsum("ac,oc...->oa...", mix, weight[target.kept])


def _refit_norm(norm: Any, source: Tensor, target: _OriginalRows | None) -> Tensor | None:
    """New statistics, so that `norm` gives what the original's did and goes on doing so in training.

    The samples need not be like the data that the original was trained on. So the statistics are the original's,
    moved by as much as this layer's input has moved on the samples.
    """
    if norm.running_mean is None:
        return None
    if target is None or target.original.running_mean is None:
        _restate(norm, *torch.var_mean(source.float(), [0, *range(2, source.ndim)], correction=0))
        return None
    wanted, given = torch.cat(target.rows), target.positions.rows(norm, source)
    if (wanted - given).square().mean() <= _UNCHANGED * wanted.square().mean():
        return None
    (wanted_variance, wanted_mean), (given_variance, given_mean) = (
        torch.var_mean(rows, 0, correction=0) for rows in (wanted, given)
    )
    mean, variance = target.original.running_mean[target.kept], target.original.running_var[target.kept]
    floor = 1e-3 * variance + _TINY  # a channel that hardly varies on the samples keeps its scale
    ratio = (given_variance + floor) / (wanted_variance + floor)
    norm.running_mean.copy_(given_mean + (mean - wanted_mean) * ratio.sqrt())
    norm.running_var.copy_(variance * ratio)
    return norm.forward(source)


def _restate(norm: Any, variance: Tensor, mean: Tensor) -> None:
    """Give a new batch norm the statistics of its input, and a scale and bias that leave its output as it is."""
    if norm.affine:
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        norm.bias += scale * (mean - norm.running_mean)
        norm.weight.copy_(scale * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)
