"""Collects nodes, names them after their submodules, and keeps those that reach an output."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import nn

from mma_sim.graphs.capture.fake_tensors import TensorLayout
from mma_sim.graphs.capture.operators import NodeSpec
from mma_sim.graphs.capture.paths import SubmodulePaths
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.names import UniqueNames

_PREPARING_OPS = frozenset({"Cast", "Pad", "Reshape", "Transpose", "Unsqueeze"})


class GraphBuilder:
    def __init__(self, module: nn.Module) -> None:
        self.paths = SubmodulePaths(module)
        self.log: list[Node] = []  # each node that forward() asked for: the unused ones, and the repeats, too
        self.renamed: dict[str, Tensor] = {}  # the graph's outputs, by the names that they have in the log
        self._nodes: list[Node] = []
        self._results: dict[object, Node] = {}
        self._main_ops: dict[str, str] = {}
        self._counted_products: set[tuple[str, int]] = set()
        self.names = UniqueNames("_", 1)

    def add(
        self, translation: NodeSpec, layouts: Sequence[TensorLayout], products: frozenset[tuple[str, int]] = frozenset()
    ) -> tuple[Tensor, ...]:
        """The outputs of a node that does this, which is appended unless there is one already.

        `products` made its constants. Each counts at the first node that needs it.
        """
        op, operands, attributes = translation
        # Exporters work a repeated expression out once. An unknown operator may be random, or have hidden settings.
        key = op, *(getattr(operand, "name", operand) for operand in operands), None, *attributes.items(), *layouts
        if op[0].isupper() and key in self._results:
            self.log.append(self._results[key])
            return self._results[key].outputs
        path, owner = self.paths.running_in(sys._getframe())
        # A plain layer's node is `features.0`; one of several that a block runs itself is `layer1.0.add`.
        is_leaf = path and owner is not None and not owner._modules
        is_layer = is_leaf and op not in _PREPARING_OPS and self._main_ops.setdefault(path, op) == op
        name = self.names.take(path if is_layer else f"{path}.{op.lower()}".lstrip("."))
        number = TensorLayout((), layouts[0].dtype if layouts[0].dtype.is_floating_point else torch.float32)
        inputs = [
            operand
            if isinstance(operand, Tensor)
            else number.constant(self.names.take(f"{name}:value"), float(operand))
            for operand in operands
            if operand is not None
        ]
        outputs = tuple([layout.tensor(self.names.take(f"{name}:{index}")) for index, layout in enumerate(layouts)])
        folded_macs = sum(macs for _, macs in products - self._counted_products)
        self._counted_products |= products
        self._nodes.append(Node(name, op, tuple(inputs), outputs, attributes, path, folded_macs))
        self._results[key] = self._nodes[-1]
        self.log.append(self._nodes[-1])
        return outputs

    def graph(self, name: str, inputs: Sequence[Tensor], results: Mapping[str, Tensor]) -> Graph:
        """The graph that computes `results`, whose keys name its outputs."""
        renamed = self.renamed
        outputs = []
        for key, tensor in results.items():
            outputs.append(replace(tensor, name=self.names.take(key)))
            if tensor.name in renamed or tensor in inputs:
                self._nodes.append(Node(self.names.take("identity"), "Identity", (tensor,), (outputs[-1],)))
            else:
                renamed[tensor.name] = outputs[-1]

        def rename(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
            return tuple([renamed.get(tensor.name, tensor) for tensor in tensors])

        needed = {tensor.name for tensor in outputs} | set(renamed)
        nodes = []
        for node in reversed(self._nodes):
            if any(tensor.name in needed for tensor in node.outputs):
                if node.op == "MaxPool" and node.outputs[-1].name not in needed:
                    node = replace(node, outputs=node.outputs[:1])  # torch gives the positions whether asked or not
                needed.update(tensor.name for tensor in node.inputs)
                if any(tensor.name in renamed for tensor in node.inputs + node.outputs):
                    node = replace(node, inputs=rename(node.inputs), outputs=rename(node.outputs))
                nodes.append(node)
        used_inputs = tuple(tensor for tensor in inputs if tensor.name in needed)
        in_order = tuple(reversed(nodes))
        return Graph(name, used_inputs, tuple(outputs), in_order, nodes_as_read=in_order)
