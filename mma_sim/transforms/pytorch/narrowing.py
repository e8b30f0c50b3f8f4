"""Which channels each tensor keeps when widths change, and so which parts of each stored weight."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TypeAlias

import torch
from torch import nn

from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.transforms.edits.widths import channels_of, joins_channels, keeps_channels, mixes_channels, tied_maps
from mma_sim.transforms.pytorch.tracing import CannotApplyError

Kept: TypeAlias = dict[str, list[int]]  # the channels that remain, by the name of a tensor of the graph
Cut: TypeAlias = dict[int, list[int]]  # the indices that remain, by axis

_SIZE_ATTRIBUTES = ("num_features", "num_parameters")


def choose_channels(graph: Graph, widths: Mapping[str, int], scores_of: Callable[[Node], torch.Tensor]) -> Kept:
    """The best channels of each tied set, by the scores of all the layers that write it. Each has an equal say."""
    kept: Kept = {}
    sets = tied_maps(graph)
    for name, width in widths.items():
        if name in kept or name not in sets:
            continue
        writers = [graph.producers[tensor.name] for tensor in sets[name] if tensor.name in graph.producers]
        if scores := [scores_of(node).abs().float().cpu() for node in filter(mixes_channels, writers)]:
            total = sum((each / each.mean().clamp(min=1e-20) for each in scores), torch.zeros(1))
            best = sorted(total.argsort(descending=True, stable=True)[:width].tolist())
            kept |= {tensor.name: best for tensor in sets[name]}
    return kept


def magnitudes(node: Node, weight: torch.Tensor) -> torch.Tensor:
    """The L1 norm of the weights of each output channel."""
    return weight.abs().movedim(_weight_axes(node)[0], 0).flatten(1).sum(1)


def followed(edited: Graph, original: Graph, chosen: Kept) -> Kept:
    """`chosen`, with what follows from it in the `edited` graph, whose tensors still have their old widths."""
    kept: Kept = {}
    for maps in {id(maps): maps for maps in tied_maps(edited).values()}.values():
        if indices := next((chosen[tensor.name] for tensor in maps if tensor.name in chosen), None):
            kept |= {tensor.name: indices for tensor in maps}
    return spread(edited.nodes, kept, original.producers)


def spread(nodes: Sequence[Node], kept: Kept, old_writers: Mapping[str, Node]) -> Kept:
    """`kept`, with the tensors that take their channels from those. A concatenation may have lost some inputs."""
    kept = dict(kept)
    for node in nodes:
        result = node.outputs[0]
        if joins_channels(node):
            old = old_writers.get(result.name, node)
            lost_inputs = sum(map(channels_of, node.inputs)) < channels_of(result)
            if lost_inputs or any(tensor.name in kept for tensor in node.inputs):
                parts = (old if lost_inputs else node).inputs
                present = {tensor.name for tensor in node.inputs}
                kept[result.name] = [
                    offset + index
                    for offset, part in zip(accumulate(map(channels_of, parts), initial=0), parts, strict=False)
                    if part.name in present
                    for index in kept.get(part.name, range(channels_of(part)))
                ]
        elif (sources := [tensor for tensor in node.feature_inputs if tensor.name in kept]) and keeps_channels(node):
            kept.setdefault(result.name, kept[sources[0].name])
    return kept


def constant_cuts(node: Node, kept: Kept) -> Iterator[tuple[int, Cut]]:
    """For each constant input of `node` that loses channels, its position and what remains of it."""
    outputs = kept.get(node.outputs[0].name)
    is_mixing = mixes_channels(node)
    for position, tensor in enumerate(node.inputs):
        if not tensor.constant:
            continue
        if is_mixing and position == 1:
            sides = zip(_weight_axes(node), (outputs, kept.get(node.inputs[0].name)), strict=True)
            cut = {axis: indices for axis, indices in sides if indices}
        else:
            width = channels_of(node.outputs[0])
            cut = {tensor.shape.index(width): outputs} if outputs and width in tensor.shape else {}
        if cut:
            yield position, cut


def stored_cut(constant: Tensor, cut: Cut, path: str, shape: Sequence[int]) -> Cut:
    """The same for a stored tensor that `constant` was worked out from, as a frozen batch norm's scale is."""
    if tuple(shape) == constant.shape:
        return cut
    widths = {constant.shape[axis]: indices for axis, indices in cut.items()}
    if len(shape) == 2 and tuple(shape[::-1]) == constant.shape:
        return {1 - axis: indices for axis, indices in cut.items()}
    if sum(side > 1 for side in shape) > 1 or (len(widths) < len(cut)):
        raise CannotApplyError(f"forward() reshapes the weight {path}, so its channels cannot be followed")
    return {axis: widths[side] for axis, side in enumerate(shape) if side in widths}


def narrow(module: nn.Module, cuts: Mapping[str, Cut]) -> None:
    """Cut the module's own tensors, by name, and bring the sizes that it states into line."""

    was_depthwise = getattr(module, "groups", 1) > 1
    for name, cut in cuts.items():
        old = values = getattr(module, name)
        for axis, indices in cut.items():
            values = values.detach().index_select(axis, torch.tensor(indices, device=old.device))
        setattr(module, name, nn.Parameter(values, old.requires_grad) if isinstance(old, nn.Parameter) else values)
        for attribute in _SIZE_ATTRIBUTES:
            if vars(module).get(attribute) == old.numel():
                setattr(module, attribute, values.numel())
    if "weight" in cuts and isinstance(module, nn.Linear):
        module.out_features, module.in_features = module.weight.shape
    elif "weight" in cuts and isinstance(module, nn.modules.conv._ConvNd):
        first, second = module.weight.shape[:2]
        module.groups = first if was_depthwise else 1
        channels = (first, second * module.groups)
        module.out_channels, module.in_channels = channels[::-1] if module.transposed else channels


def _weight_axes(node: Node) -> tuple[int, int]:
    """Of the outputs, and of the inputs."""
    return (0, 1) if node.op == "Conv" or node.attributes.get("transB") else (1, 0)
