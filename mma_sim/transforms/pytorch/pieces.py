"""Splitting an Edit into connected pieces, each of which can be applied to a module alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import networkx

from mma_sim.graphs.graph import Node, Tensor
from mma_sim.transforms.edits.edit import Edit


@dataclass(frozen=True, eq=False)
class Piece:
    removed: tuple[Node, ...]
    added: tuple[Node, ...]

    @cached_property
    def removed_names(self) -> frozenset[str]:
        return frozenset(node.name for node in self.removed)

    @cached_property
    def inputs(self) -> list[Tensor]:
        """What the new nodes read from the rest of the network."""
        written = {tensor.name for node in self.added for tensor in node.outputs}
        read = {tensor.name: tensor for node in self.added for tensor in node.feature_inputs}
        return [tensor for name, tensor in read.items() if name not in written]

    @cached_property
    def outputs(self) -> list[Tensor]:
        """The old tensors that the new nodes now produce."""
        old = {tensor.name for node in self.removed for tensor in node.outputs}
        return [tensor for node in self.added for tensor in node.outputs if tensor.name in old]

    @property
    def has_trained_weights(self) -> bool:
        return any(tensor.parameters for node in self.removed for tensor in node.inputs)


def pieces_of(edit: Edit) -> Iterator[Piece]:
    """The connected pieces of `edit`. Two nodes are connected by a tensor that only the old or the new graph has.

    A node that comes back with other shapes and nothing else needs no change in a module.
    """
    writers = {node.outputs[0].name: node for node in edit.removed}
    same = {new.outputs[0].name for new in edit.added if _only_follows(writers.get(new.outputs[0].name), new)}
    removed, added = (
        [node for node in group if node.outputs[0].name not in same] for group in (edit.removed, edit.added)
    )
    old, new = ({tensor.name for node in group for tensor in node.outputs} for group in (removed, added))
    nodes, inside, links = [*removed, *added], old ^ new, networkx.Graph()
    for index, node in enumerate(nodes):
        links.add_edges_from((index, tensor.name) for tensor in node.outputs)
        links.add_edges_from((index, tensor.name) for tensor in node.inputs if tensor.name in inside)
    for component in networkx.connected_components(links):
        indexes = sorted(each for each in component if isinstance(each, int))
        yield Piece(
            tuple(nodes[index] for index in indexes if index < len(removed)),
            tuple(nodes[index] for index in indexes if index >= len(removed)),
        )


def _only_follows(old: Node | None, new: Node) -> bool:
    if old is None or (old.op, dict(old.attributes)) != (new.op, dict(new.attributes)):
        return False
    if [tensor.name for tensor in old.inputs] != [tensor.name for tensor in new.inputs]:
        return False
    return old.op != "Resize" or _scales(old) == _scales(new)


def _scales(resize: Node) -> list[float]:
    return [after / before for before, after in zip(resize.inputs[0].shape, resize.outputs[0].shape, strict=True)]
