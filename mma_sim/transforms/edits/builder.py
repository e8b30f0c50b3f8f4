"""Building an Edit. The caller adds the new nodes, and the builder works out which old ones they make unnecessary."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, cast

from mma_sim.graphs.graph import Node, Shape, Tensor
from mma_sim.graphs.layers import LayerKind, kind_of
from mma_sim.transforms.edits.edit import Array, Edit, WeightRecipe
from mma_sim.transforms.edits.indexed_network import IndexedNetwork


class EditBuilder:
    """Collects the new nodes and constants of one edit, and names them after the node `subject`."""

    def __init__(self, network: IndexedNetwork, subject: Node) -> None:
        self._network, self._subject, self._namesake = network, subject, subject
        self._nodes: list[Node] = []
        self._recipes: dict[str, WeightRecipe] = {}
        self._name_counts: dict[str, int] = {}

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(self._nodes)

    def name_after(self, node: Node) -> None:
        """Name the next nodes after `node`, and put them in its submodule. For an edit that replaces many layers."""
        self._namesake = node

    def constant(self, role: str, shape: Shape, dtype: str, recipe: WeightRecipe | None = None) -> Tensor:
        """A new weight. Without a recipe it has to be trained."""
        tensor = Tensor(self._new_name(role), shape, dtype, constant=True)
        if recipe:
            self._recipes[tensor.name] = recipe
        return tensor

    def add(self, op: str, inputs: Sequence[Tensor], result: Tensor | Shape, **attributes: Any) -> Tensor:
        """Add a node. `result` is the shape of a new tensor, or an existing tensor that the node now produces."""
        name = self._new_name(op)
        if not isinstance(result, Tensor):
            result = Tensor(f"{name}_output", result, "int64" if op in ("ArgMax", "ArgMin") else inputs[0].dtype)
        self._nodes.append(Node(name, op, tuple(inputs), (result,), attributes, self._namesake.module_path))
        return result

    def elementwise(self, op: str, first: Tensor, *others: Tensor | float) -> Tensor:
        """Add a node whose operands broadcast. A number becomes a constant."""
        inputs = [first, *(each if isinstance(each, Tensor) else self._number(each, first.dtype) for each in others)]
        dims = zip_longest(*(reversed(tensor.shape) for tensor in inputs), fillvalue=1)
        return self.add(op, inputs, tuple(map(max, dims))[::-1])

    def end_in(self, result: Tensor) -> None:
        """Make the last node produce `result`, an existing tensor of the graph."""
        self._nodes[-1] = replace(self._nodes[-1], outputs=(result,))

    def pool(self, op: str, source: Tensor, result: Tensor | None, **window: Any) -> Tensor:
        """Add a 2-D pool of `kernel_shape`, `strides` and `pads`."""
        axes = zip(source.shape[2:], window["kernel_shape"], window["strides"], strict=True)
        pads = window["pads"]
        spatial_shape = [
            (dim + pads[i] + pads[i + 2] - kernel) // stride + 1 for i, (dim, kernel, stride) in enumerate(axes)
        ]
        return self.add(op, [source], result or (*source.shape[:2], *spatial_shape), dilations=(1, 1), **window)

    def reshape(self, source: Tensor, result: Tensor | Shape) -> Tensor:
        """Add a reshape that keeps the first axis, whatever its size, unless that changes."""
        shape = result.shape if isinstance(result, Tensor) else result
        return self.add("Reshape", [source], result, shape=(0, *shape[1:]) if shape[0] == source.shape[0] else shape)

    def transpose(self, source: Tensor, order: Sequence[int]) -> Tensor:
        return self.add("Transpose", [source], tuple(source.shape[axis] for axis in order), perm=tuple(order))

    def crop(self, source: Tensor, kept: Mapping[int, range]) -> Tensor:
        """Add a slice that keeps a range of each of these axes."""
        shape = tuple(len(kept[axis]) if axis in kept else dim for axis, dim in enumerate(source.shape))
        starts, ends, steps = zip(*((span.start, span.stop, span.step) for span in kept.values()), strict=True)
        return self.add("Slice", [source], shape, starts=starts, ends=ends, axes=tuple(kept), steps=steps)

    def split(self, source: Tensor, results: Sequence[Tensor]) -> None:
        attributes = {"axis": 1, "split": tuple(result.shape[1] for result in results)}
        name, path = self._new_name("Split"), self._namesake.module_path
        self._nodes.append(Node(name, "Split", (source,), tuple(results), attributes, path))

    def edit(self, what: str, *, fixed_size: bool = False, widths: Mapping[str, int] | None = None) -> Edit:
        """The finished Edit. It removes the old producers of the new nodes' outputs, and whatever fed only those."""
        graph = self._network.graph
        written = (tensor.name for node in self._nodes for tensor in node.outputs)
        removed = {graph.producers[name].name: graph.producers[name] for name in written if name in graph.producers}
        still_read = {tensor.name for node in self._nodes for tensor in node.inputs}

        def is_unused(name: str) -> bool:
            wanted = name in still_read or name in graph.output_names
            return not wanted and all(reader.name in removed for reader in graph.consumers.get(name, ()))

        pending = list(removed.values())
        while pending:
            for tensor in pending.pop().feature_inputs:
                writer = graph.producers.get(tensor.name)
                if writer and writer.name not in removed and all(is_unused(out.name) for out in writer.outputs):
                    removed[writer.name] = writer
                    pending.append(writer)
        in_order = tuple(sorted(removed.values(), key=lambda node: self._network.positions[node.name]))
        return Edit(what, self._subject.name, in_order, tuple(self._nodes), self._recipes, widths or {}, fixed_size)

    def _number(self, value: float, dtype: str) -> Tensor:
        return replace(self.constant("number", (), dtype, lambda values: cast(Array, value)), scalar=value)

    def _new_name(self, role: str) -> str:
        while True:
            stem = f"{self._namesake.name}/{role}"
            count = self._name_counts[stem] = self._name_counts.get(stem, 0) + 1
            name = stem + (f"_{count}" if count > 1 else "")
            if name not in self._network.positions and f"{name}_output" not in self._network.graph.producers:
                return name


def describe(node: Node) -> str:
    """A node in a few words: `3x3 conv, 32 to 64 at 80x60`, or `Gelu of 1x56x56x384`."""
    source, result = (node.feature_inputs or node.inputs)[0].shape, node.outputs[0].shape
    if len(source) != 4 or len(result) != 4 or "kernel_shape" not in node.attributes:
        return f"{node.op} of {'x'.join(map(str, source))}"
    kernel = "x".join(map(str, node.attributes["kernel_shape"]))
    op = {LayerKind.CONV: "conv", LayerKind.DEPTHWISE: "depthwise"}.get(kind_of(node), node.op)
    channels = f"{source[1]} to {result[1]}" if source[1] != result[1] else f"{source[1]} channels"
    return f"{kernel} {op}, {channels} at {source[3]}x{source[2]}"
