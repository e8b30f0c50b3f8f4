"""Which channels each tensor keeps when widths change, and so which parts of each stored weight."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import nn

from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.transforms.edits.cuts import Cut, KeptChannels, weight_axes
from mma_sim.transforms.edits.widths import channel_groups, mixes_channels
from mma_sim.transforms.pytorch.tracing import CannotApplyError

_SIZE_ATTRIBUTES = ("num_features", "num_parameters")


def choose_channels(graph: Graph, widths: Mapping[str, int], scores_of: Callable[[Node], torch.Tensor]) -> KeptChannels:
    """Choose the channels to keep in each group. The scores of all the layers that produce it count equally."""
    kept: KeptChannels = {}
    sets = channel_groups(graph)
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
    return weight.abs().movedim(weight_axes(node)[0], 0).flatten(1).sum(1)


def stored_cut(constant: Tensor, cut: Cut, path: str, shape: Sequence[int]) -> Cut:
    """Translate a `cut` of `constant` to the stored tensor that it was computed from, as in a frozen batch norm."""
    if tuple(shape) == constant.shape:
        return cut
    widths = {constant.shape[axis]: indices for axis, indices in cut.items()}
    if len(shape) == 2 and tuple(shape[::-1]) == constant.shape:
        return {1 - axis: indices for axis, indices in cut.items()}
    if sum(size > 1 for size in shape) > 1 or (len(widths) < len(cut)):
        raise CannotApplyError(f"forward() reshapes the weight {path}, so its channels cannot be followed")
    return {axis: widths[size] for axis, size in enumerate(shape) if size in widths}


def narrow(module: nn.Module, cuts: Mapping[str, Cut]) -> None:
    """Prune the module's own tensors, by name, and update its size attributes, such as `out_channels`."""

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
