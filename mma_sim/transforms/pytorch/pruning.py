"""From new channel counts in a Graph to cuts in a module's stored tensors."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import torch

from mma_sim.errors import InputError
from mma_sim.graphs.capture import capture_calls
from mma_sim.graphs.capture.calls import ModuleCapture
from mma_sim.graphs.graph import Node, Tensor
from mma_sim.transforms.edits.cuts import Cut, KeptChannels, constant_cuts, kept_after_edits, propagate_kept
from mma_sim.transforms.edits.edit import Edit, apply_edits
from mma_sim.transforms.edits.matches import ChangeMatch
from mma_sim.transforms.edits.widths import mixes_channels
from mma_sim.transforms.pytorch import narrowing
from mma_sim.transforms.pytorch.records import ModuleRecord, narrowing_entry
from mma_sim.transforms.pytorch.tracing import CannotApplyError

Cuts = dict[str, tuple[Sequence[int], Cut]]  # each tensor's old shape and what remains of it, by its path


class Pruner:
    def __init__(self, capture: ModuleCapture) -> None:
        self._capture, self._graph, self._module = capture, capture.graph, capture.calls[0].module

    def check(self, edit: Edit) -> None:
        """Each weight that the new widths reach must be one that can be cut, and that no other layer reads."""
        pending, kept, reached = list(edit.widths), {}, {}
        while pending:
            kept[name := pending.pop()] = [0]
            for node in filter(None, [self._graph.producers.get(name), *self._graph.consumers.get(name, ())]):
                reached[node.name] = node
                if not mixes_channels(node) and node.outputs[0].name not in kept:
                    pending.append(node.outputs[0].name)
        for path in self._stored_cuts(self._capture, reached.values(), kept):
            if self._readers[path] > 1:
                raise CannotApplyError(f"the weight {path} is used in {self._readers[path]} places")

    def narrowings(
        self,
        matches: Sequence[ChangeMatch],
        new_tensors: Mapping[tuple[str, int], str],
        channel_scores: Mapping[str, Any],
    ) -> tuple[ModuleRecord, dict[str, list[int]]]:
        """The record's entries, and the channels that remain of each submodule's output.

        `new_tensors` has the paths of the added nodes' weights.
        """
        pruning_matches = [match for match in matches if match.edit.widths]
        if not pruning_matches:
            return [], {}
        widths = {name: width for match in pruning_matches for name, width in match.edit.widths.items()}
        chosen = narrowing.choose_channels(self._graph, widths, lambda node: self._scores(node, channel_scores))
        edited = apply_edits(self._graph, [replace(match.edit, widths={}) for match in matches])
        kept = kept_after_edits(edited, self._graph, chosen)
        kept_outputs = dict(_kept_outputs(self._capture, kept))
        cuts = self._cuts_outside_the_graph(kept_outputs) | self._stored_cuts(
            self._capture, edited.nodes, kept, new_tensors
        )
        by_module: dict[str, Cuts] = {}
        for path, cut in cuts.items():
            owner, _, name = path.rpartition(".")
            by_module.setdefault(owner, {})[name] = cut
        return [narrowing_entry("channels", path, own) for path, own in by_module.items()], kept_outputs

    def _scores(self, node: Node, channel_scores: Mapping[str, Any]) -> torch.Tensor:
        given = channel_scores.get(node.module_path)
        if given is not None and len(given) == node.outputs[0].shape[1]:
            return torch.as_tensor(given)
        if any(self._tensors[key][1].is_meta for key in self._capture.constants[node.inputs[1].name].stored):
            return torch.ones(node.outputs[0].shape[1])
        return narrowing.magnitudes(node, self._capture.values(node.inputs[1]).detach())

    def _stored_cuts(
        self,
        capture: ModuleCapture,
        nodes: Iterable[Node],
        kept: KeptChannels,
        new_tensors: Mapping[tuple[str, int], str] = {},
    ) -> Cuts:
        cuts: Cuts = {}
        for node in nodes:
            for position, cut in constant_cuts(node, kept):
                constant = node.inputs[position]
                if path := new_tensors.get((node.name, position)):
                    cuts[path] = constant.shape, cut
                    continue
                for path, tensor in self._sources(capture, constant):
                    if own := narrowing.stored_cut(constant, cut, path, tensor.shape):
                        cuts[path] = tensor.shape, own
            # A bias that the new layer has and its node does not.
            if (path := new_tensors.get((node.name, len(node.inputs)))) and node.outputs[0].name in kept:
                cuts[path] = node.outputs[0].shape[1:2], {0: kept[node.outputs[0].name]}
        return cuts

    def _cuts_outside_the_graph(self, kept_outputs: Mapping[str, list[int]]) -> Cuts:
        """For the layers that read a narrowed tensor only in training, as an auxiliary head does."""
        if not (capture := self._training_capture):
            return {}
        seeds = {
            call.result.name: kept_outputs[call.path]
            for call in capture.calls
            if call.path in kept_outputs and isinstance(call.result, Tensor)
        }
        cuts = self._stored_cuts(capture, capture.log, propagate_kept(capture.log, seeds, {}))
        return {path: cut for path, cut in cuts.items() if path not in self._readers}

    @cached_property
    def _training_capture(self) -> ModuleCapture | None:
        """None if the graph has all the weights, or if the module cannot be captured in training mode."""
        if all(path in self._readers for path, _ in self._module.named_parameters()):
            return None
        shapes = {tensor.name: (2 * tensor.shape[0], *tensor.shape[1:]) for tensor in self._graph.inputs}
        try:
            return capture_calls(self._module, shapes, self._graph.name, training=True)
        except InputError:
            return None

    def _sources(self, capture: ModuleCapture, constant: Tensor) -> list[tuple[str, torch.Tensor]]:
        keys = capture.constants[constant.name].stored if constant.name in capture.constants else ()
        return sorted((self._tensors[key] for key in keys if key in self._tensors), key=lambda source: source[0])

    @cached_property
    def _tensors(self) -> dict[int, tuple[str, torch.Tensor]]:
        named = chain(self._module.named_parameters(), self._module.named_buffers())
        return {id(tensor): (path, tensor) for path, tensor in named}

    @cached_property
    def _readers(self) -> Counter[str]:
        """How many submodule calls read each stored tensor. A frozen batch norm is two nodes, but one call."""
        uses = {
            (path, id(self._capture.makers.get(node.name)))
            for node in self._graph.nodes
            for tensor in node.inputs
            for path, _ in self._sources(self._capture, tensor)
        }
        return Counter(path for path, _ in uses)


def _kept_outputs(capture: ModuleCapture, kept: KeptChannels) -> Iterator[tuple[str, list[int]]]:
    counts = Counter(call.path for call in capture.calls)
    for call in capture.calls:
        if counts[call.path] == 1 and isinstance(call.result, Tensor) and call.result.name in kept:
            yield call.path, kept[call.result.name]
