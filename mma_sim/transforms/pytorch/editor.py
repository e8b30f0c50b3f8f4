"""Turning matches in a module's Graph into a ModuleRecord, and applying that to a copy of the module.

Each piece of an edit becomes a swap, which replaces whole submodules, or a splice, which rewrites part of a forward().
"""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from mma_sim.errors import InputError
from mma_sim.graphs.capture import capture_calls, capture_module
from mma_sim.graphs.capture.calls import SubmoduleCall, values_in
from mma_sim.graphs.graph import Graph, Shape, Tensor
from mma_sim.graphs.names import UniqueNames
from mma_sim.transforms.edits.edit import apply_edits
from mma_sim.transforms.edits.matches import ChangeMatch
from mma_sim.transforms.pytorch.interface import split_interface
from mma_sim.transforms.pytorch.layers import size_of
from mma_sim.transforms.pytorch.new_layers import NewLayers
from mma_sim.transforms.pytorch.pieces import Piece, pieces_of
from mma_sim.transforms.pytorch.placement import (
    Placer,
    TraceScope,
    arguments_of,
    describe_call,
    has_tensors,
    merged_scopes,
    opened_paths,
    relative_path,
)
from mma_sim.transforms.pytorch.programs import variables_in
from mma_sim.transforms.pytorch.pruning import Pruner
from mma_sim.transforms.pytorch.records import ModuleRecord, RecordEntry, changed_copy, check_changeable
from mma_sim.transforms.pytorch.resizing import new_resizes, window_entries
from mma_sim.transforms.pytorch.tracing import CannotApplyError


@dataclass(frozen=True)
class AppliedChanges:
    module: nn.Module
    record: ModuleRecord  # `rebuild` makes the same structure from it
    kept_outputs: Mapping[str, list[int]]  # the channels that remain, by the path of each narrowed original submodule


@dataclass(eq=False)
class _Placed:
    """A piece of a match, and either the calls that it swaps or the forward() that it goes into."""

    match: ChangeMatch
    piece: Piece
    layers: NewLayers
    chain: list[SubmoduleCall] = field(default_factory=list)
    scope: TraceScope | None = None


class ModuleEditor:
    """Applies matches to copies of one module, from which `graph` was captured."""

    def __init__(self, module: nn.Module, graph: Graph) -> None:
        check_changeable(module)
        self.module, self.graph = module, graph
        self.capture = capture_calls(module, {tensor.name: tensor.shape for tensor in graph.inputs}, graph.name)
        if [node.name for node in self.capture.graph.nodes] != [node.name for node in graph.nodes]:
            raise InputError(f"the graph is not that of the whole of {graph.name}, so the module cannot be changed")
        self._placer, self._pruner = Placer(self.capture), Pruner(self.capture)

    def obstacles(self, matches: Sequence[ChangeMatch]) -> list[str | None]:
        """Why each match cannot be made, if all the others that can are made too.

        A submodule that runs several times can then change, if the matches change each of its calls alike.
        """
        swaps: Counter[Hashable] = Counter()
        for match in matches:
            with suppress(CannotApplyError):
                swaps.update(self._swaps(list(self._pieces(match))))
        return [self._obstacle(match, swaps) for match in matches]

    def obstacle(self, match: ChangeMatch) -> str | None:
        return self.obstacles([match])[0]

    def apply(self, matches: Sequence[ChangeMatch], channel_scores: Mapping[str, Any] | None = None) -> AppliedChanges:
        try:
            resized = apply_edits(self.graph, [match.edit for match in matches if match.edit.resizes])
            placed = [each for match in matches for each in self._pieces(match)]
            placed += self._new_resizes(matches, resized)
            swaps = Counter(self._swaps(placed))
            for each in placed:
                self._settle(each, swaps)
            record, paths = self._entries(placed, resized)
            record = [entry for match in matches for entry in window_entries(self.capture, match)] + record
            weights = {name: values for each in placed for name, values in each.layers.weights(paths[each]).items()}
            new_tensors = {key: path for each in placed for key, path in each.layers.tensors(paths[each]).items()}
            narrowings, kept_outputs = self._pruner.narrowings(matches, new_tensors, channel_scores or {})
            record += [*narrowings, *(entry for match in matches for entry in self._interface_entries(match))]
        except CannotApplyError as error:
            raise InputError(f"{self.graph.name} cannot take the changes: {error}") from None
        return AppliedChanges(changed_copy(self.module, record, weights), record, kept_outputs)

    def _obstacle(self, match: ChangeMatch, swaps: Counter[Hashable]) -> str | None:
        try:
            placed = list(self._pieces(match))
            for each in placed:
                self._settle(each, swaps)
            self._entries(placed, self.graph)
            self._pruner.check(match.edit)
            list(self._interface_entries(match))
            if match.edit.resizes:
                self._check_resizing(match)
        except CannotApplyError as error:
            return str(error)
        return None

    def _check_resizing(self, match: ChangeMatch) -> None:
        """Only a run shows whether forward() follows the new sizes as the Graph does."""
        list(window_entries(self.capture, match))
        planned = apply_edits(self.graph, [match.edit])
        try:
            shapes = {tensor.name: tensor.shape for tensor in planned.inputs}
            found = capture_module(self.apply([match]).module, shapes, self.graph.name)
        except InputError as error:
            raise CannotApplyError(f"the module does not run at the new size: {error}") from None
        if [tensor.shape for tensor in found.outputs] != [tensor.shape for tensor in planned.outputs]:
            raise CannotApplyError("the module's outputs do not follow the new size as those of its graph do")

    def _new_resizes(self, matches: Sequence[ChangeMatch], resized: Graph) -> Iterator[_Placed]:
        """Replacements for the resizes whose factor changes. One that fails is skipped, as forward() may compute it."""
        removed = {node.name for match in matches for node in match.edit.removed}
        for match in matches:
            for piece in new_resizes(self.capture, match.edit, resized) if match.edit.windows else ():
                if removed.isdisjoint(piece.removed_names):
                    with suppress(CannotApplyError):
                        placed = _Placed(
                            match, piece, NewLayers(self.capture, match, piece), self._placer.chain(piece) or []
                        )
                        self._settle(placed, Counter(self._swaps([placed])))
                        self._entries([placed], resized)
                        yield placed

    def _pieces(self, match: ChangeMatch) -> Iterator[_Placed]:
        for piece in pieces_of(split_interface(self.graph, match.edit)[0]):
            self._placer.check(piece)
            chain = self._placer.chain(piece) or []
            layers = NewLayers(self.capture, match, piece)
            yield _Placed(match, piece, layers, [] if layers.is_size_bound and len(chain) > 1 else chain)

    def _swaps(self, placed: Sequence[_Placed]) -> Iterator[Hashable]:
        """One key for each swap. Swaps with equal keys replace the same submodules with the same layers."""
        for each in placed:
            sizes = [size_of(each.piece.inputs[0].shape)] if each.chain and each.layers.is_size_bound else []
            yield tuple(map(self._placer.slot, each.chain)), json.dumps([each.layers.described, sizes])

    def _settle(self, placed: _Placed, swaps: Counter[Hashable]) -> None:
        """Turn a swap into a splice, unless every call of its submodules gets the same swap."""
        count = swaps[next(self._swaps([placed]))]
        if not placed.chain or any(self._placer.calls_by_slot[self._placer.slot(c)] != count for c in placed.chain):
            placed.chain, placed.scope = [], self._placer.scope(placed.piece)

    def _entries(self, placed: Sequence[_Placed], resized: Graph) -> tuple[ModuleRecord, dict[_Placed, str]]:
        """The swaps and splices, and the path of each piece's layers."""
        spliced = [(each, each.scope) for each in placed if each.scope]
        scopes = dict(zip((each for each, _ in spliced), merged_scopes([scope for _, scope in spliced]), strict=True))
        entries: dict[Hashable, RecordEntry] = {}
        names, paths = UniqueNames("_", 2), {}
        for each in placed:
            key = each if each in scopes else next(self._swaps([each]))
            if key not in entries:
                entries[key] = self._splice(each, scopes[each], names, resized) if each in scopes else self._swap(each)
            paths[each] = entries[key]["forward"]["at"] if each in scopes else entries[key]["modules"][-1]
        return list(entries.values()), paths

    def _swap(self, placed: _Placed) -> RecordEntry:
        sizes = {"sizes": [size_of(placed.piece.inputs[0].shape)]} if placed.layers.is_size_bound else {}
        return _entry(placed, placed.chain) | sizes

    def _splice(self, placed: _Placed, scope: TraceScope, names: UniqueNames, resized: Graph) -> RecordEntry:
        splice, calls = self._placer.splice(placed.piece, scope)
        calls = [call for call in calls if has_tensors(call.module)]
        held = {id(parameter) for call in calls for parameter in call.module.parameters()}
        for node in placed.piece.removed:
            stored = (self.capture.constants[tensor.name].stored for tensor in node.inputs if tensor.parameters)
            if any(held.isdisjoint(each) for each in stored):
                raise CannotApplyError(f"{describe_call(self.capture.makers[node.name])} does more than this one layer")
        forward = {
            "of": scope.call.path,
            "arguments": self._placer.traced(scope).form,
            "opened": opened_paths(scope),
            "inputs": list(splice.inputs),
            "removed": list(splice.removed),
            "outputs": list(splice.outputs),
            "at": _splice_path(placed, scope.call, calls, names),
        }
        entry = _entry(placed, calls) | {"forward": forward}
        if placed.layers.is_size_bound:
            given = variables_in(arguments_of(scope.call))
            entry["sizes"] = [size_of(_shape_in(resized, each)) for each in given if isinstance(each, Tensor)]
        return entry

    def _interface_entries(self, match: ChangeMatch) -> Iterator[RecordEntry]:
        whole = self.capture.calls[0]
        for end, name, piece in split_interface(self.graph, match.edit)[1]:
            tensors = values_in(Tensor, whole.arguments if end == "input" else whole.result)
            if name not in (names := [tensor.name for tensor in tensors]):
                raise CannotApplyError(f"forward() has no plain {end} for the tensor {name}")
            layers = NewLayers(self.capture, match, piece, holds_values=True)
            yield {"change": match.change.key, "modules": [], end: names.index(name), "layers": layers.described}


def _shape_in(graph: Graph, tensor: Tensor) -> Shape:
    writer = graph.producers.get(tensor.name)
    return next(
        (each for each in (writer.outputs if writer else graph.inputs) if each.name == tensor.name), tensor
    ).shape


def _entry(placed: _Placed, calls: Sequence[SubmoduleCall]) -> RecordEntry:
    return {
        "change": placed.match.change.key,
        "modules": [call.path for call in calls],
        "kinds": [type(call.module).__name__ for call in calls],
        "layers": placed.layers.described,
    }


def _splice_path(placed: _Placed, scope: SubmoduleCall, calls: Sequence[SubmoduleCall], names: UniqueNames) -> str:
    """The path for the new layers: that of the submodule whose result they give, or else a new attribute."""
    outputs = [tensor.name for tensor in placed.piece.outputs]
    for call in calls:
        if isinstance(call.result, Tensor) and [call.result.name] == outputs:
            relative_path(scope, call)
            return call.path
    wanted = f"{scope.path}.{re.sub(r'[^a-z0-9]+', '_', placed.match.change.key)}".lstrip(".")
    while hasattr(scope.module, (path := names.take(wanted)).rpartition(".")[2]):
        pass
    return path
