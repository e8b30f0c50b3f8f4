"""A pass that finds the decode and NMS tail of an SSD or YOLO detector, which TIDL runs as one layer of its own.

A tail is weightless arithmetic from the head convolutions to the outputs that either suppresses overlaps or decodes
boxes. To decode, it picks coordinates out of the flattened heads, adds a constant for each position (the grid or the
anchors), and works out sizes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.fusion import is_view
from mma_sim.compiler.support.deny_list import DenyList
from mma_sim.errors import InputError
from mma_sim.graphs.cutting import leading_to, read_from_outside
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.layers import MATRIX_KINDS, LayerKind, kind_of
from mma_sim.graphs.names import UniqueNames

# TIDL returns a short list whatever the graph's own outputs are. Its length is set at compile time; this is typical.
_DETECTIONS_SHAPE = (200, 6)
_VALUES_PER_DETECTION = 7  # a box, its score, its label and its image
_FEW_VALUES = 64  # more than a box-format matrix, a distribution's bins or an image-size input holds

_BODY_KINDS = MATRIX_KINDS | {LayerKind.POOL, LayerKind.RESIZE, LayerKind.NORM}
_BODY_OPS = frozenset(
    {"BatchNormalization", "Relu", "PRelu", "LeakyRelu", "HardSwish", "Swish", "Gelu", "Mish", "Elu"}
    | {"GlobalAveragePool", "GlobalMaxPool", "GridSample", "RoiAlign", "DepthToSpace", "Einsum", "Attention"}
    | {"LSTM", "GRU", "RNN"}
)
_PICKING_OPS = frozenset({"Slice", "Split", "Gather"})
_FLATTENING_OPS = frozenset({"Reshape", "Flatten"})


def fuse_detection_tail(graph: Graph, deployment: Deployment) -> Graph:
    """The graph with TIDL's detection layer: in place of a tail or, if the user asks for it, after bare heads.

    TIDL drops the tail's nodes, so its deny list cannot reach them. So no layer is assumed where that list names one.
    """
    deny_list = DenyList(graph, deployment)
    if deployment.detection_layer is False or deny_list.denies_name("DetectionOutput"):
        return graph
    tail, unmakeable = _find_tail(graph)
    if deployment.detection_layer is None:
        return graph if not tail or unmakeable or any(map(deny_list.denies, tail)) else _with_tail_fused(graph, tail)
    if unmakeable:
        raise InputError(
            f"TIDL's detection layer gives only boxes, scores and labels, and the output '{unmakeable.name}' holds "
            "more, such as key points or mask coefficients; leave out --detection-layer"
        )
    return _with_tail_fused(graph, tail) if tail else _with_layer_after_heads(graph)


def unmakeable_output(graph: Graph) -> Tensor | None:
    """The output that keeps a detector from having the detection layer, since it holds more than that layer gives."""
    return _find_tail(graph)[1]


def _with_layer_after_heads(graph: Graph) -> Graph:
    for head in graph.outputs:
        if len(head.shape) != 4:
            raise InputError(
                f"TIDL's detection layer reads the heads' feature maps, and the output '{head.name}' is not one; "
                "name the head convolutions with --end"
            )
    names = UniqueNames("_", 1)
    for node in graph.nodes:
        names.take(node.name)
    name = names.take("detection_layer")
    detections = Tensor(f"{name}/detections", (graph.outputs[0].shape[0], *_DETECTIONS_SHAPE))
    layer = Node(name, "DetectionOutput", graph.outputs, (detections,))
    return replace(graph, nodes=(*graph.nodes, layer), outputs=(detections,))


def _with_tail_fused(graph: Graph, tail: Sequence[Node]) -> Graph:
    """Replace the tail by one DetectionOutput node, which reads the heads and keeps the tail's nodes in `parts`."""
    heads, last = tuple(tensor for tensor in read_from_outside(tail) if _is_head(graph, tensor)), tail[-1]
    detections = Tensor(last.outputs[0].name, (heads[0].shape[0], *_DETECTIONS_SHAPE))
    parts = tuple(part for node in tail for part in node.source_nodes)
    whole = Node(last.name, "DetectionOutput", heads, (detections,), {}, last.module_path, parts=parts)
    inside = {node.name for node in tail}
    body = (node for node in graph.nodes if node.name not in inside)
    written = {tensor.name for node in tail for tensor in node.outputs}
    others = (tensor for tensor in graph.outputs if tensor.name not in written)
    return replace(graph, nodes=(*body, whole), outputs=(*others, detections))


def _find_tail(graph: Graph) -> tuple[list[Node], Tensor | None]:
    """The tail's nodes, if there is one, and any output of it that the detection layer cannot make."""
    nodes = _after_last_weights(graph)
    results = _detections(graph, nodes) if nodes else []
    tail = leading_to(nodes, results)
    inside = {node.name for node in tail}
    readers = (reader for node in tail for out in node.outputs for reader in graph.consumers.get(out.name, ()))
    if not tail or any(reader.name not in inside for reader in readers):
        return [], None
    if any(node.op in ("Sin", "Cos") for node in tail):  # a rotated box has an angle too
        return tail, results[0]
    suppresses = any(node.op == "NonMaxSuppression" for node in tail)
    return tail, _with_extra_values(graph, results) if suppresses else _beyond_boxes_and_scores(graph, tail, results)


def _is_head(graph: Graph, tensor: Tensor) -> bool:
    writer = graph.producers.get(tensor.name)
    return len(tensor.shape) == 4 and writer is not None and writer.op == "Conv"


def _after_last_weights(graph: Graph) -> list[Node]:
    """The nodes between the network's body and its outputs, in order; none if they could not be a tail."""
    found: dict[str, str] = {}
    pending = list(graph.outputs)
    while pending:
        node = graph.producers.get(pending.pop().name)
        if node and node.name not in found and not _is_body(graph, node):
            found[node.name] = node.op
            pending += node.feature_inputs
    if (_PICKING_OPS | {"NonMaxSuppression"}).isdisjoint(found.values()):
        return []
    return [node for node in graph.nodes if node.name in found]


def _is_body(graph: Graph, node: Node) -> bool:
    if node.op == "MatMul":
        return not any(tensor.constant and tensor.elements <= _FEW_VALUES for tensor in node.inputs)
    if node.op == "Conv":
        return not _takes_expectation(graph, node)
    return node.op in _BODY_OPS or kind_of(node) in _BODY_KINDS


def _takes_expectation(graph: Graph, conv: Node) -> bool:
    """Whether `conv` is YOLOv8's fixed one, from a Softmax over distances to their mean."""
    source = graph.producers.get(conv.inputs[0].name)
    if source and source.op == "Transpose":
        source = graph.producers.get(source.inputs[0].name)
    return source is not None and source.op == "Softmax" and conv.outputs[0].shape[1] == 1


def _detections(graph: Graph, nodes: Sequence[Node]) -> list[Tensor]:
    """The outputs that hold boxes, and those that hold the same positions' scores."""
    sources = read_from_outside(nodes)
    head_sizes = {tensor.name: tensor.shape[2:] for tensor in sources if _is_head(graph, tensor)}
    if not head_sizes:
        return []
    strangers = {t.name for t in sources if t.name not in head_sizes and t.elements > _FEW_VALUES}
    impure = _made_from(nodes, _reads(strangers))
    nodes = [node for node in nodes if node.outputs[0].name not in impure]
    flattened = _made_from(nodes, lambda node: node.op in _FLATTENING_OPS)
    fewest_positions = min(height * width for height, width in head_sizes.values())
    with_boxes = _made_from(nodes, lambda node: node.op == "NonMaxSuppression")
    with_boxes |= flattened.intersection(*_geometry(nodes, fewest_positions))
    boxes = [tensor for tensor in graph.outputs if tensor.name in with_boxes]
    box_head_sizes = {head_sizes[t.name] for t in read_from_outside(leading_to(nodes, boxes)) if t.name in head_sizes}
    if not box_head_sizes:
        return []
    other_heads = {name for name, size in head_sizes.items() if size not in box_head_sizes}
    wanted = with_boxes | (flattened - _made_from(nodes, _reads(other_heads)))
    return [tensor for tensor in graph.outputs if tensor.name in wanted]


def _geometry(nodes: Sequence[Node], fewest_positions: int) -> tuple[set[str], set[str]]:
    """The tensors that follow from a position on the grid, and those that follow from a box's size."""
    picked = _made_from(nodes, lambda node: node.op in _PICKING_OPS)

    def adds_grid(node: Node) -> bool:
        if node.op not in ("Add", "Sub") or not any(tensor.name in picked for tensor in node.inputs):
            return False
        return any(tensor.constant and tensor.elements >= max(fewest_positions, 5) for tensor in node.inputs)

    def sizes_box(node: Node) -> bool:
        """By an exponential (SSD, YOLOv3, YOLOX), a square (YOLOv5), or a distance back from the anchor (YOLOv8)."""
        if node.op == "Sub":
            return node.inputs[0].constant and adds_grid(node)
        return node.op in ("Exp", "Pow") or (node.op == "Mul" and node.inputs[0] == node.inputs[1])

    return _made_from(nodes, adds_grid), _made_from(nodes, sizes_box)


def _with_extra_values(graph: Graph, results: Sequence[Tensor]) -> Tensor | None:
    """After NMS, an output has one long axis, that of the detections, and may have the batch before it."""
    for tensor in results:
        dims = tensor.shape[1:] if tensor.shape[:1] == graph.inputs[0].shape[:1] else tensor.shape
        if prod(sorted(dims)[:-1]) > _VALUES_PER_DETECTION:
            return tensor
    return None


def _beyond_boxes_and_scores(graph: Graph, tail: Sequence[Node], results: Sequence[Tensor]) -> Tensor | None:
    """An output with mask coefficients or key points, told by the pieces that are concatenated into it.

    Coefficients leave their head untouched, while scores pass a Sigmoid or Softmax. Key points are positions with no
    size, where a box has as many values of its position as of its size.
    """
    positioned, sized = _geometry(tail, 1)
    squashed = _made_from(tail, lambda node: node.op in ("Sigmoid", "Softmax"))
    pieces = [(result, piece) for result in results for piece in _pieces(graph, result)]
    box_heads = read_from_outside(leading_to(tail, [piece for _, piece in pieces if piece.name in sized]))
    known = positioned | sized | {head.name for head in box_heads}  # YOLOv5 also returns its heads, for training
    others = [(result, piece) for result, piece in pieces if piece.name not in known]
    untouched = [result for result, piece in others if piece.name not in squashed]
    if untouched and len(untouched) < len(others):  # with no other scores, they are the scores' logits
        return untouched[0]
    points = [(result, piece) for result, piece in pieces if piece.name in positioned and piece.name not in sized]
    size_values = sum(piece.elements for _, piece in pieces if piece.name in sized)
    return points[-1][0] if sum(piece.elements for _, piece in points) not in (0, size_values) else None


def _pieces(graph: Graph, result: Tensor) -> list[Tensor]:
    """The tensors that are only moved and concatenated to give `result`."""
    pieces, pending, seen = [], [result], {result.name}
    while pending:
        tensor = pending.pop()
        writer = graph.producers.get(tensor.name)
        if writer and (writer.op in ("Concat", "Transpose") or is_view(writer)):
            pending += [source for source in writer.feature_inputs if source.name not in seen]
            seen.update(source.name for source in writer.feature_inputs)
        else:
            pieces.append(tensor)
    return pieces


def _reads(names: set[str]) -> Callable[[Node], bool]:
    return lambda node: any(tensor.name in names for tensor in node.inputs)


def _made_from(nodes: Sequence[Node], is_origin: Callable[[Node], bool]) -> set[str]:
    """The names of the tensors that the origins write, and of all that follow from those."""
    names: set[str] = set()
    for node in nodes:
        if any(tensor.name in names for tensor in node.inputs) or is_origin(node):
            names.update(tensor.name for tensor in node.outputs)
    return names
