"""From operators to the layers that run, by the fusions that TIDL makes.

A convolution or matrix product fuses with a zero pad and (if quantised symmetrically) a batch norm before it,
and with biases, batch norms and one ReLU or clip after it. An element-wise layer fuses with a ReLU, and a lone batch
norm with any activation. Operators that move no data (reshapes, casts, quantisation markers) take no layer.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from mma_sim.compiler.deployment import Deployment
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.layers import CONV_KINDS, MATRIX_KINDS, Layer, LayerKind, is_affine, kind_of

_CAST_OPS = frozenset({"Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"})
_VIEW_OPS = _CAST_OPS | {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"}
_IDLE_WHEN_SAME_SIZE = frozenset({"Concat", "Expand", "Gather", "Split", "Tile"})


@dataclass(frozen=True)
class Segment:
    """One subgraph of the C7x, or the Arm cores' work between two."""

    graph: Graph  # its nodes, and its inputs and outputs as the runtime passes them
    subgraph: int | None  # None on the Arm cores
    layers: tuple[Layer, ...]  # in execution order
    stored: Mapping[str, Tensor]  # by the name of a view's result, the tensor whose bytes it shows
    outside: tuple[Tensor, ...] = ()  # what its layers read or write in the application's buffers, at their own types

    def stored_as(self, tensor: Tensor) -> Tensor:
        return self.stored.get(tensor.name, tensor)


@dataclass(slots=True, eq=False)
class _Draft:
    """A layer that more nodes may still be fused into."""

    node: Node
    kind: LayerKind
    nodes: list[Node]
    sources: list[Tensor]
    outputs: tuple[Tensor, ...]
    linear: bool = True  # no activation yet


def fuse(graph: Graph, subgraph: int | None, deployment: Deployment) -> Segment:
    """The layers of one subgraph, or of the Arm cores, where ONNX Runtime makes much the same fusions."""
    # TI's tools quantise asymmetrically where they can from SDK 10 on, and a scale then stays a layer of its own.
    folds_scales = subgraph is not None and (deployment.release.is_early or not deployment.target.asymmetric)
    drafts: dict[_Draft, None] = {}
    writers: dict[str, _Draft] = {}
    stored: dict[str, Tensor] = {}  # for a view, the tensor whose bytes it shows
    private: set[str] = set()  # tensors whose bytes one node alone reads, so that they need never be stored
    for node in graph.nodes:
        features = node.feature_inputs
        sources = [stored.get(tensor.name, tensor) for tensor in features]
        writer = writers.get(sources[0].name) if sources else None
        only_reader = len(features) == 1 and features[0].name in private
        is_a_view = len(features) == 1 and is_view(node)
        # The Arm cores do convert a cast's values, and copy a view of what they did not write.
        if is_a_view and (subgraph is not None or (writer and node.op not in _CAST_OPS)):
            stored[node.outputs[0].name] = sources[0]
            if writer:
                writer.nodes.append(node)
            if only_reader and graph.sole_consumer(node.outputs[0]):
                private.add(node.outputs[0].name)
            continue
        kind = LayerKind.COPY if is_a_view else kind_of(node)
        if writer and only_reader and _can_fuse(writer, node, kind):
            draft = writer
            draft.nodes.append(node)
            draft.outputs = node.outputs
            if kind is LayerKind.LOOKUP:
                draft.node, draft.kind = node, kind
        else:
            draft = _Draft(node, kind, [node], sources, node.outputs)
            while writer and only_reader and kind in CONV_KINDS and _folds_into_conv(writer, folds_scales):
                draft.nodes[:0], draft.sources = writer.nodes, writer.sources
                del drafts[writer]
                only_reader = all(tensor.name in private for tensor in writer.nodes[0].feature_inputs)
                writer = writers.get(draft.sources[0].name)
            drafts[draft] = None
        draft.linear = draft.linear and (kind not in (LayerKind.SCALE, LayerKind.LOOKUP) or is_affine(node))
        writers.update((tensor.name, draft) for tensor in node.outputs)
        if len(node.outputs) == 1 and graph.sole_consumer(node.outputs[0]):
            private.add(node.outputs[0].name)
    layers = tuple(
        Layer(draft.node, draft.kind, tuple(draft.nodes), tuple(draft.sources), draft.outputs) for draft in drafts
    )
    return Segment(graph, subgraph, layers, stored)


def is_view(node: Node) -> bool:
    """Whether `node` leaves its input's values in the same order, so that nothing has to run."""
    if node.op in _VIEW_OPS:
        return True
    if node.op == "Transpose":
        moved = [axis for axis in node.attributes["perm"] if node.inputs[0].shape[axis] > 1]
        return moved == sorted(moved)
    if node.op == "Pad":
        return not any(node.attributes["pads"])
    if node.op == "Slice":
        return node.inputs[0].shape == node.outputs[0].shape and min(node.attributes["steps"], default=1) > 0
    if node.op in ("AveragePool", "MaxPool"):
        one_to_one = len(node.outputs) == 1 and node.inputs[0].shape == node.outputs[0].shape
        return one_to_one and set(node.attributes["kernel_shape"]) == {1}
    if node.op == "Resize":
        return node.inputs[0].shape == node.outputs[0].shape
    if node.op == "Gather" and (node.inputs[1].elements > 1 or node.inputs[0].constant):
        return False
    return node.op in _IDLE_WHEN_SAME_SIZE and node.feature_inputs[0].elements == node.outputs[0].elements


def _can_fuse(draft: _Draft, node: Node, kind: LayerKind) -> bool:
    """Whether `node`, which alone reads `draft`'s output, runs as part of it."""
    if not draft.linear:
        return False
    if draft.kind is LayerKind.SCALE:
        return kind in (LayerKind.SCALE, LayerKind.LOOKUP)
    if draft.kind is LayerKind.TRANSPOSE:
        return node.op == draft.node.op == "Transpose"
    if node.op == "Relu" or (node.op == "Clip" and node.attributes["min"] <= 0 < node.attributes["max"]):
        return draft.kind in MATRIX_KINDS or draft.kind is LayerKind.ELEMENTWISE
    return (draft.kind in MATRIX_KINDS or draft.kind is LayerKind.NORM) and is_affine(node)


def _folds_into_conv(draft: _Draft, folds_scales: bool) -> bool:
    """Whether `draft` is a zero pad of height and width or a bare batch norm, which the next convolution absorbs."""
    node = draft.node
    if node.op == "Pad":
        pads, rank = node.attributes["pads"], len(node.inputs[0].shape)
        zeros = node.attributes["mode"] == "constant" and not node.attributes["value"]
        return zeros and min(pads) >= 0 and not any(pads[:2] + pads[rank : rank + 2])
    return folds_scales and draft.kind is LayerKind.SCALE and draft.linear
