"""The PyTorch back end: it makes an edit's change in a copy of the module that the Graph was captured from.

Where an edit covers whole calls of submodules, they are swapped. Otherwise the forward() of the smallest submodule
around it is traced and rewritten. New widths cut the stored tensors of the layers that the Graph ties together.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from mma_sim.graphs.graph import Graph
from mma_sim.transforms.edits.matches import ChangeMatch
from mma_sim.transforms.pytorch.editor import AppliedChanges, ModuleEditor
from mma_sim.transforms.pytorch.interface import WithInterface, trainable_network
from mma_sim.transforms.pytorch.records import ModuleRecord, rebuild

__all__ = [
    "AppliedChanges",
    "ModuleRecord",
    "WithInterface",
    "apply_matches",
    "editor_for",
    "obstacle",
    "rebuild",
    "trainable_network",
]


def obstacle(module: nn.Module, graph: Graph, match: ChangeMatch) -> str | None:
    """Why `match` cannot be applied to `module`, from which `graph` was captured; None if it can."""
    return editor_for(module, graph).obstacle(match)


def apply_matches(
    module: nn.Module, graph: Graph, matches: Sequence[ChangeMatch], channel_scores: Mapping[str, Any] | None = None
) -> AppliedChanges:
    """A copy of `module` with `matches` applied.

    `channel_scores` has a score for each output channel, by the path of a convolution or a linear layer. The best
    channels are kept: by default, those with the largest weights.
    """
    return editor_for(module, graph).apply(matches, channel_scores)


def editor_for(module: nn.Module, graph: Graph) -> ModuleEditor:
    """The module's editor, which is cached on the graph so that the module is captured and traced only once."""
    editor = vars(graph).get("_editor")
    if editor is None or editor.module is not module:
        editor = vars(graph)["_editor"] = ModuleEditor(module, graph)
    return editor
