"""A larger output stride in a module: new windows for some convolutions, and new factors for some resizes."""

from collections.abc import Iterator
from dataclasses import replace

from torch import nn

from mma_sim.graphs.capture.calls import ModuleCapture
from mma_sim.graphs.graph import Graph
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.matches import ChangeMatch
from mma_sim.transforms.pytorch.pieces import Piece
from mma_sim.transforms.pytorch.placement import describe_call
from mma_sim.transforms.pytorch.records import RecordEntry
from mma_sim.transforms.pytorch.tracing import CannotApplyError


def window_entries(capture: ModuleCapture, match: ChangeMatch) -> Iterator[RecordEntry]:
    for name, window in match.edit.windows.items():
        call, node = capture.makers[name], capture.nodes[name]
        old_pads = node.attributes["pads"]
        if not isinstance(call.module, nn.Conv2d) or call.module.padding not in (old_pads[:2], "same"):
            raise CannotApplyError(f"{describe_call(call)} is not a plain Conv2d")
        if sum(other.module is call.module for other in capture.calls) > 1:
            raise CannotApplyError(f"{describe_call(call)} shares its weights with another place")
        settings = {"stride": window["strides"], "dilation": window["dilations"], "padding": window["pads"][:2]}
        yield {"change": match.change.key, "modules": [call.path], "window": {k: list(v) for k, v in settings.items()}}


def new_resizes(capture: ModuleCapture, edit: Edit, resized: Graph) -> Iterator[Piece]:
    """The resizes that must enlarge by more. One that is given a size, not a factor, does so by itself."""
    for node in resized.nodes:
        if node.name in edit.settings.get("resizes", ()) and node.name in capture.resizes_by_factor:
            yield Piece((capture.nodes[node.name],), (replace(node, name=f"{node.name}/Resize"),))
