"""The forms that a square convolution can take, and the MMANet paper's rule for choosing one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.passes import compile_graph
from mma_sim.compiler.plan import PartBoundary
from mma_sim.cost_models.estimating import estimate_plan
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.layers import Layer, LayerKind, Window
from mma_sim.parsing import Size, parse_size, positive_count

DEFAULT_MIN_SAVING = 0.15  # a standard convolution does several times the work, so a DSC has to earn its place
FORMS = ("standard", "dsc", "idsc", "cp")
_IMAGE_CHANNELS = 3
_MAX_COUNT = 1_000_000


class ConvShape(NamedTuple):
    """What a convolution has to do, whatever its form."""

    size: Size  # of its input
    channels: int
    out_channels: int
    stride: int = 1
    kernel: int = 3
    dilation: int = 1
    batch: int = 1


@dataclass(frozen=True)
class ConvChoice:
    shape: ConvShape
    standard: Estimate
    dsc: Estimate
    min_saving: float

    @property
    def saving(self) -> float:
        """The share of the standard form's simulator time that a DSC saves. The paper's rule goes by this."""
        return 1 - self.dsc.time_us / self.standard.time_us

    @property
    def board_saving(self) -> float:
        """The same on a board, which dispatches two layers for a DSC."""
        return 1 - self.dsc.board_time_us / self.standard.board_time_us

    @property
    def decision(self) -> str:
        """DSC where it saves enough, unless TIDL would run only one of the two forms on the C7x."""
        if self.standard.offloads_whole != self.dsc.offloads_whole:
            return "standard" if self.standard.offloads_whole else "dsc"
        return "dsc" if self.saving >= self.min_saving else "standard"


class ConvMatch(NamedTuple):
    """A standard convolution, or a depthwise one and the 1x1 after it, that could take the other form."""

    layers: tuple[Layer, ...]
    shape: ConvShape

    @property
    def form(self) -> str:
        return "standard" if len(self.layers) == 1 else "dsc"


def choose_conv_form(
    size: Size | str | Sequence[int], channels: int, out_channels: int | None = None, stride: int = 1
) -> ConvChoice:
    """The rule for one 3x3 convolution on the default target."""
    return choose_form(conv_shape(size, channels, out_channels, stride), Deployment())


def conv_shape(size: str | Sequence[int], channels: int, out_channels: int | None = None, stride: int = 1) -> ConvShape:
    """A checked 3x3 shape."""
    return ConvShape(
        parse_size(size),
        positive_count(channels, "the channels", _MAX_COUNT),
        positive_count(channels if out_channels is None else out_channels, "the output channels", _MAX_COUNT),
        positive_count(stride, "the stride", _MAX_COUNT),
    )


def choose_form(shape: ConvShape, deployment: Deployment, min_saving: float = DEFAULT_MIN_SAVING) -> ConvChoice:
    if not 0 <= min_saving < 1:
        raise InputError(f"the least saving is a fraction from 0 to below 1, such as 0.15, not {min_saving}")
    return ConvChoice(shape, time_form("standard", shape, deployment), time_form("dsc", shape, deployment), min_saving)


def time_form(form: str, shape: ConvShape, deployment: Deployment) -> Estimate:
    return time_form_graph(form_graph(form, shape), deployment)


def time_form_graph(graph: Graph, deployment: Deployment) -> Estimate:
    """Time one form as it would run inside a network. Only an image (three channels or fewer) comes from DDR.

    As in the paper, the form is timed on the C7x even where TIDL would refuse it: `offloads_whole` tells.
    """
    source, result = graph.inputs[0].name, graph.outputs[0].name
    in_ddr = frozenset([source] if graph.inputs[0].shape[1] <= _IMAGE_CHANNELS else [])
    unnamed = Deployment(deployment.target, deployment.bits, tidl=deployment.tidl, timing=deployment.timing)
    boundary = PartBoundary(frozenset([source, result]) - in_ddr, in_ddr)
    return estimate_plan(compile_graph(graph, unnamed, boundary, all_on_c7x=True))


def form_graph(form: str, shape: ConvShape) -> Graph:
    k, stride = shape.kernel, shape.stride
    pointwise = ("1x1", (1, 1), (1, 1), shape.out_channels)
    depthwise = (f"depthwise {k}x{k}", (k, k), (stride, stride), None)
    steps: dict[str, list[tuple[str, tuple[int, int], tuple[int, int], int | None]]] = {
        "standard": [(f"{k}x{k}", (k, k), (stride, stride), shape.out_channels)],
        "dsc": [depthwise, pointwise],
        "idsc": [pointwise, depthwise],
        "cp": [
            (f"depthwise {k} wide", (1, k), (1, stride), None),
            ("first 1x1", (1, 1), (1, 1), shape.channels),
            (f"depthwise {k} tall", (k, 1), (stride, 1), None),
            pointwise,
        ],
    }
    source = tensor = Tensor("input", (shape.batch, shape.channels, shape.size.height, shape.size.width))
    nodes = []
    for name, kernel, strides, out_channels in steps[form]:
        nodes.append(conv_node(name, tensor, out_channels, kernel, strides, shape.dilation))
        tensor = nodes[-1].outputs[0]
    return Graph(form, (source,), (tensor,), tuple(nodes))


def conv_node(
    name: str,
    source: Tensor,
    out_channels: int | None,
    kernel: tuple[int, int],
    strides: tuple[int, int] = (1, 1),
    dilation: int = 1,
) -> Node:
    """A padded convolution of `source`; a depthwise one if `out_channels` is None."""
    batch, channels, height, width = source.shape
    groups = channels if out_channels is None else 1
    weights = Tensor(f"{name}.weight", (out_channels or channels, channels // groups, *kernel), constant=True)
    result = Tensor(f"{name}.output", (batch, weights.shape[0], -(-height // strides[0]), -(-width // strides[1])))
    dilations = tuple(dilation if size > 1 else 1 for size in kernel)
    # Patches that tile the input need no padding, and TIDL runs most of them only without it.
    tiles_input = kernel == strides and height % kernel[0] == width % kernel[1] == 0
    reach = [0 if tiles_input and dilation == 1 else (size - 1) * dilation for size in kernel]
    pads = (*(span // 2 for span in reach), *(span - span // 2 for span in reach))
    attributes = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads, "group": groups}
    return Node(name, "Conv", (source, weights), (result,), attributes)


def conv_matches(estimate: Estimate) -> list[ConvMatch]:
    """Every square, ungrouped convolution above 1x1, and every depthwise one that only a 1x1 reads."""
    layers = [item.layer for item in estimate.layers]
    following_layers = next_layers(estimate)
    matches = []
    for layer in layers:
        if not _is_square_2d(layer) or Window.of(layer.node).width == 1:
            continue
        members: tuple[Layer, ...] = (layer,)
        if layer.kind is LayerKind.DEPTHWISE:
            following = following_layers.get(layer.name)
            if not (following and _is_square_2d(following) and Window.of(following.node)[:4] == (1, 1, 1, 1)):
                continue
            members += (following,)
        if members[-1].node.attributes["group"] == 1:
            batch, channels, height, width = layer.node.inputs[0].shape
            window, out_channels = Window.of(layer.node), members[-1].node.outputs[0].shape[1]
            shape = ConvShape(
                Size(width, height), channels, out_channels, window.stride_x, window.width, window.dilation_x, batch
            )
            matches.append(ConvMatch(members, shape))
    return matches


def next_layers(estimate: Estimate) -> dict[str, Layer]:
    """By a layer's name, the one layer that reads its output as it is, looking past an activation's own layer."""
    readers: dict[str, list[Layer]] = {}
    for item in estimate.layers:
        for tensor in item.layer.inputs:
            readers.setdefault(tensor.name, []).append(item.layer)
    following: dict[str, Layer] = {}
    for layer in reversed([item.layer for item in estimate.layers]):
        result = layer.outputs[0]
        is_output = not estimate.graph.output_names.isdisjoint(node.outputs[0].name for node in layer.nodes)
        if len(found := readers.get(result.name, [])) == 1 and not is_output:
            is_activation = found[0].kind in (LayerKind.SCALE, LayerKind.LOOKUP)
            reader = following.get(found[0].name) if is_activation else found[0]
            if reader and reader.node.inputs[0].shape[:2] == result.shape[:2]:
                following[layer.name] = reader
    return following


def _is_square_2d(layer: Layer) -> bool:
    if layer.node.op != "Conv" or len(layer.node.inputs[0].shape) != 4:
        return False
    window = Window.of(layer.node)
    return window[0::2] == window[1::2]
