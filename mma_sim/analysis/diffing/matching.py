"""Which layer of a changed network stands for which layer of the original.

Exporters number their nodes, and containers their children, so one new layer can change every name after it. Layers
are therefore matched by structure:

1. Each network is put in an order that depends only on its connections.
2. The two orders are aligned, so that the paired layers are as alike as they can be. Numbered names only break ties.
3. Layers that moved, as when two branches swap places, are found from their matched neighbours.
"""

import re
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from math import log2
from typing import NamedTuple

from mma_sim.analysis.diffing.alignment import align
from mma_sim.compiler.added_layers import OUTSIDE
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.graphs.graph import Shape
from mma_sim.graphs.layers import LayerKind

LayerPair = tuple[LayerEstimate | None, LayerEstimate | None]  # old and new; None for an added or a removed layer

# A layer can turn into another of its family. Any other replacement is one layer removed and one added.
_FAMILIES = {LayerKind.DEPTHWISE: LayerKind.CONV, LayerKind.DECONV: LayerKind.CONV, LayerKind.LOOKUP: LayerKind.SCALE}
_NUMBERING = re.compile(r"[\d_]+")


class _Structure(NamedTuple):
    """What a layer does, whatever it is called and whatever the size of the network's input."""

    family: Hashable
    op: str
    window: Hashable
    in_channels: Hashable
    out_channels: Hashable
    halvings: int  # from the input's height to its own


# Two layers that differ only in their channels must score more than half of an identical pair. Otherwise a widened
# network would match some of its stages with the next ones of the original.
_STRUCTURE_SCORES = (4, 2, 4, 1, 1, 3)
_IDENTICAL_SCORE = 5
_OWN_NAME_SCORE = 12  # for a name that is more than a number
_TIE_SCORES = (4, 3, 1, 1)  # for a name, a submodule, what a layer reads and what reads it


class _LayerGraph:
    """A network's layers, which are known here by their positions in the order in which they run."""

    def __init__(self, estimate: Estimate) -> None:
        self.layers = estimate.layers
        input_shape = estimate.graph.inputs[0].shape if estimate.graph.inputs else ()
        self.structures = [_structure(layer, input_shape) for layer in self.layers]
        self.producers = _producers(self.layers)
        self.consumers: list[list[int]] = [[] for _ in self.layers]
        for index, producers in enumerate(self.producers):
            for producer in producers:
                self.consumers[producer].append(index)
        self.order = _depth_first(self.producers, [index for index, own in enumerate(self.consumers) if not own])

    def traits(self, *, of_conversions: bool) -> dict[int, tuple[Hashable, ...]]:
        """Of the network's own layers or of the conversions, in `order`, as the scores list them."""
        stems = [_NUMBERING.sub("", layer.name) for layer in self.layers]
        uses = Counter(stems)
        return {
            index: (
                *self.structures[index],
                self.structures[index],
                self.layers[index].name if uses[stems[index]] == 1 else object(),
                self.layers[index].name,
                self.layers[index].module_path,
                frozenset(self.structures[other] for other in self.producers[index]),
                frozenset(self.structures[other] for other in self.consumers[index]),
            )
            for index in self.order
            if (self.layers[index].kind is LayerKind.CONVERT) == of_conversions
        }


def match_layers(old: Estimate, new: Estimate) -> list[LayerPair]:
    """Every layer of both, once, in the order in which `new` runs. A removed layer follows the one that it did."""
    before, after = _LayerGraph(old), _LayerGraph(new)
    # Conversions move with the subgraphs' ends, and must not pull the layers around them out of line.
    pairs = _aligned(before, after, of_conversions=False) | _aligned(before, after, of_conversions=True)
    return _in_running_order(old.layers, new.layers, _with_moved_layers(before, after, pairs))


def _aligned(before: _LayerGraph, after: _LayerGraph, *, of_conversions: bool) -> dict[int, int]:
    old, new = before.traits(of_conversions=of_conversions), after.traits(of_conversions=of_conversions)
    unit = sum(_TIE_SCORES) * len(old) + 1  # more than all the ties together
    scores = [unit * score for score in (*_STRUCTURE_SCORES, _IDENTICAL_SCORE, _OWN_NAME_SCORE)]
    positions = align(list(old.values()), list(new.values()), [*scores, *_TIE_SCORES])
    old_indices, new_indices = list(old), list(new)
    return {old_indices[old_position]: new_indices[new_position] for old_position, new_position in positions}


def _with_moved_layers(before: _LayerGraph, after: _LayerGraph, pairs: dict[int, int]) -> dict[int, int]:
    """Pair identical layers that have matched neighbours, unless they have sure partners already."""
    alike = {old: new for old, new in pairs.items() if before.structures[old].window == after.structures[new].window}

    def is_sure(old: int, new: int) -> bool:
        old_neighbours = {alike.get(index) for index in before.producers[old] + before.consumers[old]}
        is_in_place = old_neighbours == {*after.producers[new], *after.consumers[new]}
        return is_in_place or before.structures[old] == after.structures[new]

    sure = {old: new for old, new in alike.items() if is_sure(old, new)}
    taken, pending = set(sure.values()), deque(pairs.items())
    while pending:
        old, new = pending.popleft()
        for old_neighbours, new_neighbours in (
            (before.producers[old], after.producers[new]),
            (before.consumers[old], after.consumers[new]),
        ):
            free: dict[_Structure, deque[int]] = {}
            for index in new_neighbours:
                if index not in taken:
                    free.setdefault(after.structures[index], deque()).append(index)
            for index in old_neighbours:
                if index not in sure and (candidates := free.get(before.structures[index])):
                    sure[index] = candidates.popleft()
                    taken.add(sure[index])
                    pending.append((index, sure[index]))
    return {old: new for old, new in pairs.items() if new not in taken} | sure


def _in_running_order(
    old: Sequence[LayerEstimate], new: Sequence[LayerEstimate], pairs: dict[int, int]
) -> list[LayerPair]:
    originals = {new_index: old[old_index] for old_index, new_index in pairs.items()}
    placed: list[tuple[int, LayerPair]] = [(index, (originals.get(index), layer)) for index, layer in enumerate(new)]
    position = -1
    for index, layer in enumerate(old):
        position = pairs.get(index, position)
        if index not in pairs:
            placed.append((position, (layer, None)))
    return [pair for _, pair in sorted(placed, key=lambda item: item[0])]


def _structure(layer: LayerEstimate, input_shape: Shape) -> _Structure:
    node, shape = layer.layer.node, layer.output_shape
    window = [node.attributes.get(name) for name in ("kernel_shape", "strides", "dilations")]
    is_output = node.outputs[0].name.endswith(OUTSIDE)  # tells the two kinds of conversion apart
    has_height = len(shape) == len(input_shape) == 4 and shape[2] > 1
    return _Structure(
        (_FAMILIES.get(layer.kind, layer.kind), is_output),
        layer.op,
        (layer.kind, repr(window)),
        tuple(_channels(tensor.shape) for tensor in node.feature_inputs),
        _channels(shape),
        round(log2(max(input_shape[2], 1) / shape[2])) if has_height else -1,
    )


def _channels(shape: Shape) -> Shape:
    """An image's second dimension, or the last of a list of tokens or features."""
    return shape[1:2] if len(shape) >= 4 else shape[-1:]


def _producers(layers: Sequence[LayerEstimate]) -> list[list[int]]:
    """The layers that each one reads. A tensor keeps its name as it crosses between the C7x and the Arm cores."""
    writers: dict[str, int] = {}
    producers = []
    for index, layer in enumerate(layers):
        names = [tensor.name.removesuffix(OUTSIDE) for tensor in layer.layer.inputs]
        producers.append(list(dict.fromkeys(writers[name] for name in names if name in writers)))
        writers.update((tensor.name.removesuffix(OUTSIDE), index) for tensor in layer.layer.outputs)
    return producers


def _depth_first(producers: Sequence[Sequence[int]], ends: Iterable[int]) -> list[int]:
    """Each layer after all that it reads, with each branch in one piece."""
    order, seen = [], set()
    pending = [(index, False) for index in ends][::-1]
    while pending:
        index, is_ready = pending.pop()
        if is_ready:
            order.append(index)
        elif index not in seen:
            seen.add(index)
            pending += [(index, True), *((producer, False) for producer in reversed(producers[index]))]
    return order
