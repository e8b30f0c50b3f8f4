"""Which changes an Ultralytics model's yaml can express. Any other would be lost when train() rebuilds the model."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from mma_sim.graphs.graph import Graph, Node
from mma_sim.transforms.edits.matches import ChangeMatch
from mma_sim.transforms.edits.widths import mixes_channels
from mma_sim.transforms.pytorch.ultralytics.layers import (
    PASSING,
    STAGES,
    has_shortcut,
    is_conv_block,
    kind_of_layer,
    output_conv,
)
from mma_sim.transforms.pytorch.ultralytics.rows import WIDTH_STEP, rows_of

_CANNOT = "Ultralytics' yaml cannot state"


class YamlObstacles:
    """Called with a match, says why `model`'s yaml cannot express it, or returns None. `graph` is the model's."""

    def __init__(self, model: Any, graph: Graph) -> None:
        self._model, self._graph = model, graph
        self._readers: dict[int, list[int]] = {}
        self._sources = [row.source_numbers(number) for number, row in enumerate(rows_of(model.yaml))]
        for number, sources in enumerate(self._sources):
            for source in sources:
                self._readers.setdefault(source, []).append(number)

    def __call__(self, match: ChangeMatch) -> str | None:
        key, edit = match.change.key, match.edit
        if key == "relu":
            return None if all(map(self._is_activation, edit.removed)) else f"{_CANNOT} this activation"
        if key == "pool-chain" and all(map(self._is_pool_of_sppf, edit.removed)):
            return None
        if key == "blocks":
            return None if self._is_block_of_stage(edit.removed) else f"{_CANNOT} the layer without this block"
        if edit.widths and not edit.removed:
            return next(filter(None, (self._width_obstacle(*each) for each in edit.widths.items())), None)
        if match.change.exact:
            return f"{_CANNOT} this rewrite; `mmasim deploy` makes it in the exported file"
        if key == "input-size":
            return "Ultralytics takes the size as `imgsz`; adapt the model for a smaller input shape, and give it that"
        return f"{_CANNOT} this change, so its train() would undo it"

    def _locate(self, node: Node) -> tuple[int, Any, str]:
        """The number of the layer that `node` is in, that layer, and the path inside it."""
        _, number, *inside = node.module_path.split(".")
        return int(number), self._model.model[int(number)], ".".join(inside)

    def _is_activation(self, node: Node) -> bool:
        owner, _, name = node.module_path.rpartition(".")
        return name == "act" and is_conv_block(self._model.get_submodule(owner))

    def _is_pool_of_sppf(self, node: Node) -> bool:
        _, layer, inside = self._locate(node)
        return inside == "m" and _splits_into_rows(layer)

    def _is_block_of_stage(self, nodes: tuple[Node, ...]) -> bool:
        _, layer, inside = self._locate(nodes[-1])  # the sum
        if kind_of_layer(layer) not in STAGES or inside.count(".") != 1:
            return False
        return kind_of_layer(layer.get_submodule(inside)) == "Bottleneck"

    def _width_obstacle(self, tensor: str, width: int) -> str | None:
        writer = self._graph.producers[tensor]
        if not mixes_channels(writer):
            return None
        number, layer, _ = self._locate(writer)
        conv = self._model.get_submodule(writer.module_path)
        is_inside_sppf = _splits_into_rows(layer) and conv is layer.cv1.conv
        if conv is not output_conv(layer) and not is_inside_sppf:
            return f"{_CANNOT} this width: it follows from others in {kind_of_layer(layer)}"
        if width % WIDTH_STEP:
            return f"{_CANNOT} a width that is no multiple of {WIDTH_STEP}"
        if not is_inside_sppf and (reader := next(self._bound_readers(number), None)) is not None:
            return f"{_CANNOT} this width alone: the widths inside {kind_of_layer(reader)} follow from it"
        return None

    def _bound_readers(self, number: int) -> Iterator[nn.Module]:
        """The layers that read this one's channels, and whose own widths would change with them."""
        layers = self._model.model
        for reader_number in self._readers.get(number, ()):
            reader = layers[reader_number]
            if kind_of_layer(reader) in PASSING or _is_chain_of_pools(reader):
                yield from self._bound_readers(reader_number)
            elif kind_of_layer(reader) in ("Detect", "Segment", "Pose", "OBB"):
                yield from [reader] * (self._sources[reader_number][0] == number)  # the finest level sets them all
            elif output_conv(reader) is None or (kind_of_layer(reader) == "SPPF" and not _splits_into_rows(reader)):
                yield reader


def _splits_into_rows(layer: Any) -> bool:
    return kind_of_layer(layer) == "SPPF" and not has_shortcut(layer) and layer.cv1.conv.out_channels % WIDTH_STEP == 0


def _is_chain_of_pools(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Sequential) and all(isinstance(each, nn.MaxPool2d) for each in layer)
