"""The layers for one piece of an edit, and the values of their weights."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import torch

from mma_sim.graphs.capture.calls import ModuleCapture
from mma_sim.graphs.capture.fake_tensors import NeedsDataError
from mma_sim.graphs.graph import Node, Tensor
from mma_sim.transforms.edits.edit import Array
from mma_sim.transforms.edits.matches import ChangeMatch
from mma_sim.transforms.onnx.initial_weights import with_initial_weights
from mma_sim.transforms.pytorch.layers import describe_layers, is_tensor, tensor_paths, unsupported, with_even_pads
from mma_sim.transforms.pytorch.pieces import Piece
from mma_sim.transforms.pytorch.tracing import CannotApplyError

_CARRIED_ON_REBUILDING = ("dsc", "standard")  # by `carry_weights`, so that a stored record gives their weights too


class NewLayers:
    def __init__(self, capture: ModuleCapture, match: ChangeMatch, piece: Piece, *, holds_values: bool = False) -> None:
        """With `holds_values`, the description includes every constant's values, since no state_dict will hold them."""
        if node := next(filter(unsupported, piece.added), None):
            raise CannotApplyError(f"it adds a {node.op}, which has no PyTorch form here")
        if match.change.exact and not piece.removed_names.isdisjoint(capture.uneven_pools):
            raise CannotApplyError("the adaptive pool's windows differ in size, so the rewrite would not be exact")
        if match.edit.fixed_size and piece.has_trained_weights and any(map(_holds_a_size, piece.added)):
            raise CannotApplyError("it holds at one input size only, so the module could run at no other")
        # Layers with no weights can stay beside the new ones, for other sizes.
        is_weightless = not (
            piece.has_trained_weights or holds_values or any(node.op == "Conv" for node in piece.added)
        )
        may_miss_a_size = (
            is_weightless and not match.change.exact and all(map(_resamples, (piece.removed, piece.added)))
        )
        is_fixed = match.edit.fixed_size and not piece.has_trained_weights
        self.is_size_bound = is_fixed or (may_miss_a_size and not match.edit.resizes and not match.change.interface)
        edit = match.edit
        if not match.change.exact and match.change.key not in _CARRIED_ON_REBUILDING and edit.removed:
            edit = with_initial_weights(edit)
            biased = {node.name: node for node in edit.added}
            piece = replace(piece, added=tuple(biased.get(node.name, node) for node in piece.added))
        self._capture, self._edit, self._piece = capture, edit, piece
        self._nodes = self._with_bias(list(with_even_pads(piece.added)))
        self._is_trained = not holds_values and (piece.has_trained_weights or not match.change.exact)
        self._holds_values = holds_values

    @cached_property
    def described(self) -> dict[str, Any]:
        outputs = self._piece.outputs or self._nodes[-1].outputs
        described = describe_layers(self._nodes, self._piece.inputs, outputs, trained=self._is_trained)
        for node, layer in zip(self._nodes, described["layers"] if not self._is_trained else (), strict=False):
            for tensor, operand in zip(node.inputs, layer["operands"], strict=True):
                if is_tensor(operand) and (values := self._values(tensor)) is not None:
                    if values.min() == values.max():
                        operand["values"] = float(values.min())
                    elif self._holds_values:
                        operand["values"] = values.tolist()
        return described

    def tensors(self, path: str) -> dict[tuple[str, int], str]:
        """Where each weight is once the layers sit at `path`, by the name of its node and its position there."""
        prefix = f"{path}.{'planned.' if self._is_wrapped(path) else ''}".lstrip(".")
        return {(node.name, position): prefix + name for node, position, name in self._operands()}

    def weights(self, path: str) -> dict[str, torch.Tensor]:
        """The weights that the edit has values for, by their paths."""
        paths = self.tensors(path)
        values = {
            paths[node.name, position]: self._values(node.inputs[position]) for node, position, _ in self._operands()
        }
        return {name: tensor for name, tensor in values.items() if tensor is not None}

    def _is_wrapped(self, path: str) -> bool:
        """A swap that holds at one size keeps the old submodule beside the new layers."""
        return self.is_size_bound and any(call.path == path for call in self._capture.calls)

    def _operands(self) -> Iterator[tuple[Node, int, str]]:
        for node, names in zip(self._nodes, tensor_paths(self.described), strict=True):
            yield from ((node, position, name) for position, name in names.items())

    def _values(self, tensor: Tensor) -> torch.Tensor | None:
        def old_values(node: Node, position: int) -> Array:
            return self._capture.values(node.inputs[position]).detach().double().numpy()

        try:
            if recipe := self._edit.recipes.get(tensor.name):
                return torch.from_numpy(np.array(recipe(old_values), float).reshape(tensor.shape))
            return self._capture.values(tensor).detach() if tensor.name in self._capture.constants else None
        except NeedsDataError:  # the module is on the meta device
            return None

    def _with_bias(self, nodes: list[Node]) -> list[Node]:
        """Give a last convolution with new weights a bias, if the layers that it replaces had one or a batch norm."""
        last = nodes[-1]
        shifts = any(
            node.op == "BatchNormalization" or (node.op == "Conv" and len(node.inputs) > 2)
            for node in self._piece.removed
        )
        if last.op != "Conv" or len(last.inputs) > 2 or not shifts or last.inputs[1].name in self._edit.recipes:
            return nodes
        bias = Tensor(f"{last.name}:bias", last.inputs[1].shape[:1], last.inputs[1].dtype, constant=True)
        return [*nodes[:-1], replace(last, inputs=(*last.inputs, bias))]


def _holds_a_size(node: Node) -> bool:
    if node.op in ("Conv", "ConvTranspose"):
        return False
    return node.op == "Expand" or any(tensor.constant and prod(tensor.shape[2:]) > 1 for tensor in node.inputs)


def _resamples(nodes: Sequence[Node]) -> bool:
    """A Graph does not say whether a pool or a resize was given its factor or the size to end at."""
    return any(node.op in ("Resize", "AveragePool", "MaxPool") for node in nodes)
