"""What the rules' tests share.

A check takes a rule's arguments and returns a test of one node. A test returns None if the node passes, and otherwise
what it found, in a few words.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.fusion import is_view
from mma_sim.graphs.graph import Graph, Node, Shape, Tensor

_MAX_MOVES_FOLLOWED = 8  # keeps a long chain of reshapes linear


class Scope:
    """What a test may need to know beyond its node."""

    def __init__(self, graph: Graph, deployment: Deployment) -> None:
        self.graph, self.deployment = graph, deployment

    def lane_bytes(self, node: Node) -> int:
        """Precision is assigned after fusion, so only what is asked for `node` and its own tensors shows here."""
        names = {node.name, *(tensor.name for tensor in node.inputs + node.outputs)}
        named = not names.isdisjoint(self.deployment.layers_16bit + self.deployment.weights_16bit)
        return 2 if named else self.deployment.bits // 8

    @cached_property
    def patch_slices(self) -> frozenset[str]:
        """The nodes of Swin's patch merging: slices, one or two deep, of which four are joined along the last axis."""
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


Test = Callable[[Node, Scope], str | None]


def sides_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def gives_unsigned(node: Node) -> bool:
    return node.op in ("Relu", "Softmax", "Sigmoid", "HardSigmoid") or (
        node.op == "Clip" and node.attributes["min"] >= 0
    )
