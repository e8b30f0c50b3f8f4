"""What each match does to the outputs, in the units of `output_loss`, from a few passes for all of them.

- A narrower tensor needs no pass of its own: see channels.py.
- Other local changes are made together, in rounds, if different layers read them. What each reader's input loses,
  beyond what a refit can restore, is weighted by the original's gradient there.
- A change that reaches an output, or alters sizes throughout, is made alone and measured on the outputs.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import ceil

import torch
from torch import Tensor, nn

from mma_sim.adapting.recovery.channels import ChannelRanking, probe_count
from mma_sim.adapting.recovery.feeding import feed_for, outputs_correspond, resized_back
from mma_sim.adapting.recovery.least_squares import ridge_regression
from mma_sim.adapting.recovery.outputs import Validator
from mma_sim.adapting.recovery.readers import as_rows, dense_layers, inputs_and_gradients, reach_of
from mma_sim.adapting.recovery.running import frozen_copy, run, unchanged, watching
from mma_sim.adapting.recovery.samples import Batch, Samples
from mma_sim.graphs.graph import Graph
from mma_sim.transforms.edits.edit import Claims
from mma_sim.transforms.edits.matches import ChangeMatch
from mma_sim.transforms.pytorch import apply_matches

MAX_DAMAGE = 100.0  # far past the loss of outputs that are noise; it also stands for NaN
_ROUND_VALUES = 2**22  # of input: 27 images of 224x224
_PROBED_SHARE = 4  # one of a round's samples in this many is measured, and the others fit the readers
_ROWS_PER_CHANNEL = 16


@dataclass
class _Round:
    """Matches that are measured in one forward pass, because different layers read their results."""

    readers: dict[ChangeMatch, set[str]] = field(default_factory=dict)
    layers: set[str] = field(default_factory=set)  # that its matches remove or are read by
    claims: Claims = field(default_factory=Claims)


class DamageMeter:
    """Measures how far each match would move the outputs of `module`, from which `graph` was captured."""

    def __init__(self, module: nn.Module, graph: Graph, samples: Samples) -> None:
        self._module, self._graph, self._samples = module, graph, samples
        self._frozen = frozen_copy(module)
        self._layers = dense_layers(self._frozen, samples.batch(range(2)))
        self._ranking = ChannelRanking(self._frozen, self._layers, graph, samples)

    @property
    def channel_scores(self) -> Mapping[str, Tensor]:
        """The scores to give `apply_matches`. The damages assume that the channels with the highest ones are kept."""
        return self._ranking.scores

    def damages(self, matches: Sequence[ChangeMatch]) -> list[float]:
        """The damage of each match: zero or more, and roughly additive. Each must be applicable to the module."""
        damages: dict[ChangeMatch, float] = {}
        local: dict[ChangeMatch, set[str]] = {}
        for match in matches:
            edit = match.edit
            if match.change.exact or not (edit.removed or edit.widths or edit.resizes):
                damages[match] = 0.0
            elif not edit.removed and (damage := self._ranking.damage(edit.widths)) is not None:
                damages[match] = damage
            elif readers := self._readers(match):
                local[match] = readers
            else:
                damages[match] = self._measured_alone(match)
        damages |= self._measured_in_rounds(local) if local else {}
        return [damages[match] if damages[match] < MAX_DAMAGE else MAX_DAMAGE for match in matches]

    def _readers(self, match: ChangeMatch) -> set[str]:
        """The layers through which all of the match's effect passes. Empty if some of it reaches an output directly."""
        replaced = {node.module_path for node in match.edit.removed}
        layers = {path: layer for path, layer in self._layers.items() if path not in replaced}
        written = (tensor.name for node in match.edit.added for tensor in node.outputs)
        reach = reach_of(self._graph, written, layers)
        return set() if reach.reaches_output else {path for path, _ in reach.readers}

    @cached_property
    def _validator(self) -> Validator:
        return Validator(self._frozen, self._samples, _ROUND_VALUES // 2)

    def _measured_alone(self, match: ChangeMatch) -> float:
        scores = self.channel_scores if match.edit.widths else None
        module = apply_matches(self._module, self._graph, [match], scores).module.eval()
        feed = feed_for(self._graph, [match])
        if feed is unchanged or outputs_correspond(self._frozen, module, self._samples, feed):
            return self._validator.loss(module, feed)
        # A detector's list of boxes gets shorter with its input. The loss of detail can still be measured.
        return self._validator.loss(self._frozen, partial(resized_back, feed))

    def _measured_in_rounds(self, readers: Mapping[ChangeMatch, set[str]]) -> dict[ChangeMatch, float]:
        layers = {path: self._layers[path] for path in sorted(set().union(*readers.values()))}
        probed = _ProbedLayers(self._frozen, layers, self._samples.fitting.within(_ROUND_VALUES, most=64))
        damages = {}
        for each in _rounds(readers):
            module = apply_matches(self._module, self._graph, list(each.readers)).module.eval()
            effects = probed.effects(module, set().union(*each.readers.values()))
            for match, paths in each.readers.items():
                seen = [effects[path] for path in paths if path in effects]
                damages[match] = (
                    float(torch.stack(seen).sum(0).square().mean()) if seen else self._measured_alone(match)
                )
        return damages


def _rounds(readers: Mapping[ChangeMatch, set[str]]) -> list[_Round]:
    rounds: list[_Round] = []
    for match, paths in readers.items():
        layers = paths | {
            node.module_path for node in match.edit.removed if len(node.inputs) > len(node.feature_inputs)
        }
        free = (each for each in rounds if each.layers.isdisjoint(layers) and each.claims.take(match.edit))
        if (chosen := next(free, None)) is None:
            rounds.append(chosen := _Round())
            chosen.claims.take(match.edit)
        chosen.readers[match] = paths
        chosen.layers |= layers
    return rounds


class _ProbedLayers:
    """The inputs of some of the original's layers on one batch, and the gradients there for its first few samples."""

    def __init__(self, original: nn.Module, layers: Mapping[str, nn.Module], samples: Samples) -> None:
        self._layers, self._batch = layers, samples.batch(range(len(samples)))
        self._inputs: dict[str, Tensor] = {}
        with watching(layers, lambda path, source, _: self._inputs.__setitem__(path, source.clone())):
            run(original, self._batch)
        self._probed = ceil(len(samples) / _PROBED_SHARE)
        first: Batch = {name: tensor[: self._probed] for name, tensor in self._batch.items()}
        probes = ceil(probe_count(samples) / 2 / self._probed)
        self._gradients: dict[str, list[Tensor]] = {}
        for probe in inputs_and_gradients(original, layers, first, probes, torch.Generator().manual_seed(0)):
            for path, (_, gradients) in probe.items():
                self._gradients.setdefault(path, []).append(gradients.bfloat16())  # for half the memory

    def effects(self, module: nn.Module, paths: Iterable[str]) -> dict[str, Tensor]:
        """For each reader, how far its new input moves each projection of the outputs.

        The reader then gives the original's output, so that later ones see their own match alone.
        """
        effects = {}

        def measure(path: str, source: Tensor, output: Tensor) -> Tensor:
            layer = self._layers[path]
            errors = self._errors(as_rows(layer, self._inputs[path]), as_rows(layer, source))
            effects[path] = torch.cat([(errors * gradients).sum((1, 2)) for gradients in self._gradients[path]])
            return layer(self._inputs[path])

        submodules = dict(module.named_modules())
        with watching({path: submodules[path] for path in paths if path in self._gradients}, measure):
            run(module, self._batch)
        return effects

    def _errors(self, wanted: Tensor, given: Tensor) -> Tensor:
        """The errors on the probed samples of a linear fit from `given` to `wanted`, made on the other samples."""
        if wanted.shape == given.shape:
            wanted = wanted - given
        inputs, targets = given[self._probed :].flatten(0, 1), wanted[self._probed :].flatten(0, 1)
        step = max(len(inputs) // (_ROWS_PER_CHANNEL * inputs.shape[1] + 2**11), 1) | 1
        (weights,), (offset,) = ridge_regression(inputs[None, ::step], targets[None, ::step], with_offset=True)
        return wanted[: self._probed] - given[: self._probed] @ weights - offset
