"""Putting new nodes in the place of one that an older opset cannot express."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

from mma_sim.transforms.onnx import editing


class CannotLowerError(Exception):
    """A node has no form in the older opset. The message says why."""


class Replacement:
    """New nodes, which go in front of `node` and are named after it. `names` holds those that the model uses."""

    def __init__(self, node: ir.Node, names: set[str]) -> None:
        self._node, self._names = node, names

    def add(self, op: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self.add_node(op, inputs, ir.convenience.convert_attributes(attributes), 1)[0]

    def add_node(
        self, op: str, inputs: Iterable[ir.Value | None], attributes: Iterable[ir.Attr], output_count: int
    ) -> Sequence[ir.Value]:
        name = self._new_name(f"{editing.label(self._node)}/{op}")
        outputs = [ir.Value(name=self._new_name(f"{name}_output")) for _ in range(output_count)]
        metadata = dict(self._node.metadata_props)  # it names the PyTorch module
        self._node.prepend(
            ir.Node("", op, inputs, list(attributes), outputs=outputs, name=name, metadata_props=metadata)
        )
        return outputs

    def constant(self, values: Any, dtype: Any) -> ir.Value:
        """As a node, since a function's body has no initializers."""
        return self.add("Constant", value=ir.Tensor(np.array(values, dtype)))

    def finish(self, *results: ir.Value) -> None:
        """Take the node out. `results` take the place of its outputs."""
        pairs = [(old, new) for old, new in zip(self._node.outputs, results, strict=False) if old.name]
        editing.take_over([old for old, _ in pairs], [new for _, new in pairs])
        editing.remove_unused(self._node.outputs)

    def _new_name(self, wanted: str) -> str:
        numbered = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
        self._names.add(name := next(name for name in numbered if name not in self._names))
        return name


def setting(node: ir.Node, name: str, default: Any) -> Any:
    if name not in node.attributes:
        return default
    if node.attributes[name].is_ref():
        raise CannotLowerError(f"its attribute {name} is set by the function's caller")
    return node.attributes[name].value


def rank_of(node: ir.Node) -> int:
    """The rank of the node's first input."""
    if node.inputs[0] is None or node.inputs[0].shape is None:
        raise CannotLowerError("the rank of its input is not known")
    return len(node.inputs[0].shape)
