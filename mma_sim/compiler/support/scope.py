"""What the rules' tests share.

A check takes a rule's arguments and returns a test of one node. A test returns None if the node passes, and otherwise
what it found, in a few words.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.fusion import is_view
from mma_sim.graphs.graph import Graph, Node, Shape, Tensor

_MAX_MOVES_FOLLOWED = 8  # keeps a long chain of reshapes linear
_FUSED_AFTER = ("BatchNormalization", "Relu", "Clip")


class RuleScope:
    """What a test may need to know beyond its node."""

    def __init__(self, graph: Graph, deployment: Deployment) -> None:
        self.graph, self.deployment = graph, deployment

    def lane_bytes(self, node: Node) -> int:
        """16 bits if they are asked for the node's own layer, or for the output of the layer before.

        Precision is assigned after fusion, so this goes by the batch norms and activations that will be fused.
        """
        outputs_16bit, weights_16bit = self.deployment.layers_16bit, self.deployment.weights_16bit
        if outputs_16bit or weights_16bit:
            own, before = _names_in(self._with_fused_after(node)), _names_in(self._layer_before(node))
            if not own.isdisjoint(outputs_16bit + weights_16bit) or not before.isdisjoint(outputs_16bit):
                return 2
        return self.deployment.bits // 8

    def _with_fused_after(self, node: Node) -> Iterator[Node]:
        yield node
        while (reader := self.graph.sole_consumer(node.outputs[0])) and reader.op in _FUSED_AFTER:
            yield (node := reader)

    def _layer_before(self, node: Node) -> Iterator[Node]:
        while writer := self.graph.producers.get(node.inputs[0].name):
            yield (node := writer)
            if writer.op not in _FUSED_AFTER:
                return

    @cached_property
    def patch_slices(self) -> frozenset[str]:
        """Swin's patch merging: slices, one or two deep, of which four are concatenated along the last axis."""
        slices = {node.outputs[0].name: node for node in self.graph.nodes if node.op == "Slice"}
        found: list[Node] = []
        for node in self.graph.nodes:
            if node.op == "Concat" and node.attributes["axis"] == len(node.outputs[0].shape) - 1:
                last = [slices[tensor.name] for tensor in node.inputs if tensor.name in slices]
                if len(last) == len(node.inputs) == 4:
                    found += last + [slices[name] for part in last if (name := part.inputs[0].name) in slices]
        return frozenset(node.name for node in found)

    @cached_property
    def boundary_views(self) -> frozenset[str]:
        """The nodes that only casts and reshapes part from one of the network's inputs or outputs."""
        views = [node for node in self.graph.nodes if is_view(node)]
        from_inputs, to_outputs = {tensor.name for tensor in self.graph.inputs}, set(self.graph.output_names)
        found = set()
        for node in views:
            if node.feature_inputs[0].name in from_inputs:
                from_inputs.add(node.outputs[0].name)
                found.add(node.name)
        for node in reversed(views):
            if node.outputs[0].name in to_outputs:
                to_outputs.add(node.feature_inputs[0].name)
                found.add(node.name)
        return frozenset(found)

    def is_unsigned(self, tensor: Tensor) -> bool:
        """Whether quantisation will make it so, going by the operator that computes it."""
        writer = self.graph.producers.get(tensor.name)
        for _ in range(_MAX_MOVES_FOLLOWED):
            if writer and (is_view(writer) or writer.op == "Transpose"):
                writer = self.graph.producers.get(writer.inputs[0].name)
        return writer is not None and gives_unsigned(writer)

    def is_batch_axis(self, shape: Shape) -> bool:
        """The first axis is the batch only while it has the input's length: attention stacks Q, K and V there too."""
        return len(shape) >= 4 and any(shape[:1] == tensor.shape[:1] for tensor in self.graph.inputs[:1])


RuleTest = Callable[[Node, RuleScope], str | None]


def _names_in(nodes: Iterable[Node]) -> set[str]:
    """Those of the nodes, of their outputs, and of the PyTorch modules that hold them."""
    names = set()
    for node in nodes:
        path = node.module_path.split(".")
        names |= {node.name, node.outputs[0].name, *(".".join(path[: depth + 1]) for depth in range(len(path)))}
    return names


def gives_unsigned(node: Node) -> bool:
    return node.op in ("Relu", "Softmax", "Sigmoid", "HardSigmoid") or (
        node.op == "Clip" and node.attributes["min"] >= 0
    )
