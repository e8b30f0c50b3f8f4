"""Changes to what a network takes or returns. They wrap it, so that it can still be trained."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import nn

from mma_sim.graphs.capture.calls import map_values
from mma_sim.graphs.graph import Graph, Node
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.pytorch.pieces import Piece


class WithInterface(nn.Module):
    """`network` as it is deployed, with layers before some inputs and after some outputs, by their positions.

    In training mode it returns what `network` does, since labels have no gradient.
    """

    def __init__(self, network: nn.Module, before: Mapping[int, nn.Module], after: Mapping[int, nn.Module]) -> None:
        super().__init__()
        self.network = network
        self.before = nn.ModuleDict({str(position): layers for position, layers in before.items()})
        self.after = nn.ModuleDict({str(position): layers for position, layers in after.items()})
        self.training = network.training
        if before:
            self.input_dtype = torch.uint8  # for capture and export

    def forward(self, image: torch.Tensor, *others: Any, **keywords: Any) -> Any:
        result = self.network(_through(self.before, image), *others, **keywords)
        return result if self.training else _through(self.after, result)


def trainable_network(module: nn.Module) -> nn.Module:
    """The module itself, or the network inside it if a change has altered its inputs or outputs."""
    return module.network if isinstance(module, WithInterface) else module


def _through(layers: nn.ModuleDict, value: Any) -> Any:
    positions = map(str, count())
    return map_values(lambda x: layers[key](x) if (key := next(positions)) in layers else x, torch.Tensor, value)


def split_interface(graph: Graph, edit: Edit) -> tuple[Edit, list[tuple[str, str, Piece]]]:
    """Split `edit` into its part inside the network and the pieces that wrap it.

    Each piece comes with "input" or "output", and the name of that tensor.
    """
    if edit.added and (edit.inputs or edit.outputs):
        end, (name,) = ("input", edit.inputs) if edit.inputs else ("output", edit.outputs)
        return replace(edit, added=()), [(end, name, Piece((), edit.added))]
    ops = [node.op for node in edit.added]
    if "ArgMax" not in ops or any(node.op in ("ArgMax", "ArgMin") for node in edit.removed):
        return edit, []
    inner, tail = edit.added[: ops.index("ArgMax")], edit.added[ops.index("ArgMax") :]
    scores = tail[0].inputs[0]
    result = replace(scores, name=tail[-1].outputs[0].name)
    if inner:
        inner = (*inner[:-1], replace(inner[-1], outputs=(result,)))
    else:
        inner = (Node(f"{tail[0].name}:scores", "Identity", (scores,), (result,)),)
    return replace(edit, added=inner), [("output", result.name, Piece((), tail))]


def with_pixel_values(edit: Edit, mean: Sequence[float], std: Sequence[float]) -> Edit:
    """`edit` with the values that turn bytes into (pixel / 255 - mean) / std, if it is the one that takes bytes."""
    if not (edit.inputs and edit.added):
        return edit
    channels = edit.added[0].inputs[0].shape[1]
    means, stds = (np.array(each if len(each) == channels else [np.mean(each)] * channels) for each in (mean, std))
    shift, scale = (tensor.name for node in edit.added for tensor in node.inputs if tensor.constant)
    return replace(edit, recipes={shift: lambda _: -255 * means, scale: lambda _: 1 / (255 * stds)})
