"""Taking uint8 pixels and returning uint8 labels. These changes need no training, but the application must adapt."""

from collections.abc import Iterator
from dataclasses import replace

from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.layers import LayerKind
from mma_sim.transforms.edits.builder import EditBuilder
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.redesigns.resolution import images

MAX_CLASSES = 256  # that uint8 labels hold
_FEWEST_CLASSES = 4  # an output of up to three channels may be an image, a depth or a flow
_ONNX_TYPES = {"float32": 1, "uint8": 2}


def _byte_input(network: IndexedNetwork) -> Iterator[Edit]:
    """Cast, Add and Mul, by a mean and a scale for each channel that the back end supplies."""
    for image in images(network.graph)[:1]:
        if image.dtype != "float32" or image.name not in network.graph.consumers:
            continue
        subject = network.graph.consumers[image.name][0]
        builder, pixels = EditBuilder(network, subject), Tensor(f"{image.name}/bytes", image.shape, "uint8")
        result = builder.add("Cast", [pixels], replace(image, name=f"{image.name}/float"), to=_ONNX_TYPES["float32"])
        for op, role in (("Add", "minus_mean"), ("Mul", "scale")):
            result = builder.elementwise(op, result, builder.constant(role, (1, image.shape[1], 1, 1), image.dtype))
        builder.end_in(image)
        yield Edit(
            f"'{image.name}' from float32 to uint8", subject.name, (), builder.nodes, inputs={image.name: pixels}
        )


def _class_scores(network: IndexedNetwork) -> Tensor | None:
    """The network's only output, if it may be a segmenter's scores."""
    outputs = network.graph.outputs
    if len(outputs) != 1 or any(item.kind is LayerKind.DETECTION for item in network.estimate.layers):
        return None
    scores = outputs[0]
    is_2d = len(scores.shape) == 4 and min(scores.shape[2:]) > 1 and scores.name in network.graph.producers
    return scores if is_2d and "float" in scores.dtype and _is_class_count(scores.shape[1]) else None


def _is_class_count(channels: int) -> bool:
    return _FEWEST_CLASSES <= channels <= MAX_CLASSES


def _add_labels(builder: EditBuilder, scores: Tensor) -> Tensor:
    best = builder.add("ArgMax", [scores], (scores.shape[0], 1, *scores.shape[2:]), axis=1, keepdims=1)
    labels = replace(best, name=f"{best.name}/uint8", dtype="uint8")
    return builder.add("Cast", [best], labels, to=_ONNX_TYPES["uint8"])


def _labels_out(network: IndexedNetwork) -> Iterator[Edit]:
    """`scores.argmax(1, keepdim=True).to(torch.uint8)`, after the whole network. `outputs` holds the new output."""
    if scores := _class_scores(network):
        subject = network.graph.producers[scores.name]
        builder = EditBuilder(network, subject)
        outputs = {scores.name: _add_labels(builder, scores)}
        what = f"{scores.shape[1]} class scores at {scores.shape[3]}x{scores.shape[2]}"
        yield Edit(what, subject.name, (), builder.nodes, outputs=outputs)


def _labels_before_resize(network: IndexedNetwork) -> Iterator[Edit]:
    """ArgMax and a Cast to uint8 of the small scores, in place of the last Resize, which is the subject.

    The application enlarges the labels: PyTorch resizes no int64, and TIDL takes a Cast only at the network's ends.
    """
    graph = network.graph
    for node in network.nodes("Resize"):
        scores, large = node.inputs[0], node.outputs[0].shape
        if len(large) != 4 or not _is_class_count(large[1]) or scores.elements >= node.outputs[0].elements:
            continue
        if (result := _output_after(graph, node)) and (result.dtype != scores.dtype or _class_scores(network)):
            builder = EditBuilder(network, node)
            builder.end_in(replace(_add_labels(builder, scores), name=result.name))
            yield builder.edit(f"labels at {scores.shape[3]}x{scores.shape[2]} in place of {large[3]}x{large[2]}")


def _output_after(graph: Graph, resize: Node) -> Tensor | None:
    """The output that is `resize`'s result, or its labels, with nothing between that changes the best class."""
    result = resize.outputs[0]
    while reader := graph.sole_consumer(result):
        over_classes = reader.op in ("Softmax", "LogSoftmax", "ArgMax") and reader.attributes["axis"] == 1
        is_crop = reader.op == "Slice" and min(reader.attributes["axes"]) > 1 and not any(reader.attributes["starts"])
        if not (over_classes or is_crop or reader.op in ("Cast", "Identity", "Squeeze")):
            return None
        result = reader.outputs[0]
    return result if result.name in graph.output_names and result.name not in graph.consumers else None


BYTE_INPUT = ChangeType(
    "uint8-input",
    "Take the image as uint8",
    "Normalise the image inside the model, so a quarter of the bytes are copied: `mmasim deploy --uint8-input`.",
    _byte_input,
    trains=False,
    interface="the model takes uint8 pixels, and subtracts the mean and scales them itself",
)
ARGMAX = ChangeType(
    "argmax",
    "End in ArgMax",
    "Return one uint8 label per pixel in place of a float for each class: `mmasim deploy --uint8-labels`.",
    _labels_out,
    trains=False,
    interface="the model gives uint8 labels (Nx1xHxW) in place of scores; training needs the scores back",
)
ARGMAX_FIRST = ChangeType(
    "argmax-first",
    "ArgMax in place of upsampling",
    "Return uint8 labels at the low resolution, and enlarge them in the application if need be. Edges get coarser.",
    _labels_before_resize,
    trains=False,
    interface="the model gives small uint8 labels, which the application enlarges; training needs the scores back",
)
