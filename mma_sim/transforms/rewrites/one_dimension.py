"""1-D convolutions and pools as 2-D ones on a tensor of height 1, since TIDL's windows need two axes.

A whole chain changes at once, with the activations and sums within it, so that it is reshaped only at its ends.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from mma_sim.compiler.plan import PartBoundary
from mma_sim.graphs.cutting import needed_outside, read_from_outside
from mma_sim.graphs.graph import Graph, Node, Shape, Tensor
from mma_sim.graphs.layers import LayerKind, kind_of
from mma_sim.transforms.edits.builder import EditBuilder, describe
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.rewrites import arrays
from mma_sim.transforms.rewrites.linear import FLOATS, AxisWindow, LinearMap
from mma_sim.transforms.rewrites.pools import pool_strides

_Form = Callable[[EditBuilder, Tensor], Tensor]  # adds a window's 2-D nodes after a tensor of height 1


def _chains(network: IndexedNetwork) -> Iterator[Edit]:
    windows = filter(network.falls_back, network.nodes(*_FORMS))
    forms = {node.name: form for node in windows if _is_1d(node) and (form := _fastest_form(network, node))}
    members: dict[str, Node] = {}
    for node in network.graph.nodes if forms else ():
        follows = any(writer.name in members for writer in _writers(network.graph, node))
        if node.name in forms or (follows and _works_on_any_rank(network, node)):
            members[node.name] = node
    for chain in _connected(network, members):
        yield _as_2d(network, chain, forms)


def _is_1d(node: Node) -> bool:
    tensors = node.feature_inputs + node.outputs
    return len(node.outputs) == 1 and all(len(tensor.shape) == 3 and tensor.dtype in FLOATS for tensor in tensors)


def _works_on_any_rank(network: IndexedNetwork, node: Node) -> bool:
    if not _is_1d(node) or network.subgraph_of(node) is None or network.in_detection_layer(node):
        return False
    if node.op == "Concat":
        return node.attributes["axis"] == 1
    return kind_of(node) in (LayerKind.SCALE, LayerKind.LOOKUP, LayerKind.ELEMENTWISE)


def _writers(graph: Graph, node: Node) -> list[Node]:
    return [graph.producers[tensor.name] for tensor in node.feature_inputs if tensor.name in graph.producers]


def _connected(network: IndexedNetwork, members: Mapping[str, Node]) -> Iterator[list[Node]]:
    """`members` in groups that feed each other, each in the graph's order."""
    graph, unvisited = network.graph, set(members)
    for first in members.values():
        chain, pending = [], [first]
        while pending:
            if (node := pending.pop()).name in unvisited:
                unvisited.remove(node.name)
                chain.append(node)
                pending += _writers(graph, node) + graph.consumers.get(node.outputs[0].name, [])
        if chain:
            yield sorted(chain, key=lambda node: network.positions[node.name])


def _as_2d(network: IndexedNetwork, chain: Sequence[Node], forms: Mapping[str, _Form]) -> Edit:
    """The reshapes copy the batch and the channels and infer the length, so they hold at any size."""
    builder = EditBuilder(network, chain[0])
    rows = {
        tensor.name: builder.add("Reshape", [tensor], _with_height(tensor.shape), shape=(0, 0, 1, -1))
        for tensor in read_from_outside(chain)
    }
    for node in chain:
        builder.name_after(node)
        if node.name in forms:
            row = forms[node.name](builder, rows[node.inputs[0].name])
        else:
            inputs = [
                rows.get(tensor.name) or _operand(builder, node, index) for index, tensor in enumerate(node.inputs)
            ]
            row = builder.add(node.op, inputs, _with_height(node.outputs[0].shape), **node.attributes)
        rows[node.outputs[0].name] = row
    for result in needed_outside(network.graph, chain):
        builder.add("Reshape", [rows[result.name]], result, shape=(0, 0, -1))
    others = sum(node.name in forms for node in chain) - 1
    what = describe(chain[0]) + (f", and {others} more in its chain" if others else "")
    return builder.edit(what, fixed_size=any("output_shape" in node.attributes for node in chain))


def _with_height(shape: Shape) -> Shape:
    return (*shape[:-1], 1, shape[-1])


def _operand(builder: EditBuilder, node: Node, index: int) -> Tensor:
    """A constant input, in a shape that broadcasts as it did."""
    constant = node.inputs[index]
    if len(constant.shape) < 2:
        return constant
    reshaped = builder.constant(
        "weight", _with_height(constant.shape), constant.dtype, lambda values: values(node, index)
    )
    return replace(reshaped, scalar=constant.scalar)


def _fastest_form(network: IndexedNetwork, node: Node) -> _Form | None:
    """Of the forms that the release takes, if there are any."""
    source = replace(node.inputs[0], shape=_with_height(node.inputs[0].shape))
    latencies_us: dict[_Form, float] = {}
    for form in _FORMS[node.op](node) if len(node.feature_inputs) == 1 else ():
        builder = EditBuilder(network, node)
        result = form(builder, source)
        boundary = PartBoundary(in_l3=frozenset([source.name, result.name]))
        estimate = network.estimate_of(Graph(node.name, (source,), (result,), builder.nodes), boundary=boundary)
        if estimate.offloads_whole and result.shape == _with_height(node.outputs[0].shape):
            latencies_us[form] = estimate.call_time_us
    return min(latencies_us, key=latencies_us.__getitem__, default=None)


def _axis_of(node: Node) -> AxisWindow:
    found = node.attributes
    (kernel,), (stride,), (dilation,) = found["kernel_shape"], found["strides"], found["dilations"]
    return AxisWindow(kernel, stride, dilation if kernel > 1 else 1, *found["pads"])


def _convolution_forms(node: Node) -> Iterator[_Form]:
    """A row or a square of the next odd size, at the stride or at stride 1 with 1x1 max pools to subsample."""
    axis = _axis_of(node)
    subsamplings = pool_strides("MaxPool", 1, axis.stride)
    for stride, pools in [(axis.stride, [])] + [(1, subsamplings)] * bool(subsamplings):
        for is_square in (False, True):
            yield partial(_add_convolution, node, axis._replace(stride=stride), is_square, pools)


def _add_convolution(
    node: Node,
    axis: AxisWindow,
    is_square: bool,
    pools: Sequence[tuple[int, int]],
    builder: EditBuilder,
    source: Tensor,
) -> Tensor:
    # On one row, any stride down the height gives one row, so the two strides can be equal.
    axes = (AxisWindow(stride=axis.stride), axis)
    bias = (lambda values: values(node, 2)) if len(node.inputs) > 2 else None
    groups = node.attributes["group"]
    linear = LinearMap(source, node.outputs[0], axes, groups, lambda values: values(node, 1)[:, :, None], bias)
    if is_square:
        linear = linear.in_odd_square()
    elif axis.kernel % 2 == 0:
        linear = linear.in_window((axes[0], axis._replace(kernel=axis.kernel + 1, after=axis.after + axis.dilation)))
    tensor = linear.add_to(builder, last=False)
    for strides in pools:
        tensor = builder.pool("MaxPool", tensor, None, kernel_shape=(1, 1), strides=strides, pads=(0,) * 4)
    return tensor


def _transposed_forms(node: Node) -> Iterator[_Form]:
    axis = _axis_of(node)
    if axis.dilation == 1 and min(axis.before, axis.after) >= 0 and axis.shrink > 0:
        yield partial(_add_transposed, node, axis)


def _add_transposed(node: Node, axis: AxisWindow, builder: EditBuilder, source: Tensor) -> Tensor:
    """The same window on both axes. One row of its weights gives the first row of the output; the rest is cropped."""
    weights, kernel = node.inputs[1], (axis.kernel, axis.kernel)
    square = builder.constant(
        "weight",
        (*weights.shape[:2], *kernel),
        weights.dtype,
        lambda values: arrays.placed(values(node, 1)[:, :, None], kernel, [axis.before], range(axis.kernel)),
    )
    (extra,) = node.attributes.get("output_padding", (0,))
    batch, channels, length = node.outputs[0].shape
    rows = builder.add(
        "ConvTranspose",
        [source, square, *node.inputs[2:]],
        (batch, channels, axis.shrink + extra, length),
        kernel_shape=kernel,
        strides=(axis.stride,) * 2,
        dilations=(1, 1),
        pads=(axis.before, axis.before, axis.after, axis.after),
        output_padding=(extra, extra),
        group=node.attributes["group"],
    )
    return rows if rows.shape[2] == 1 else builder.crop(rows, {2: range(1)})


def _pool_forms(node: Node) -> Iterator[_Form]:
    """The pool or a chain of smaller ones, each as a row or as a square whose other rows are padding."""
    axis = _axis_of(node)
    chains = [[axis]] if axis.dilation == 1 else []
    if chains and axis.kernel == axis.stride > 3 and not axis.is_padded:
        chains.append([AxisWindow(step, step) for _, step in pool_strides("MaxPool", 1, axis.kernel)])
    elif chains and node.op == "MaxPool" and axis.before == axis.after == (axis.kernel - 1) / 2 > 1:
        chains.append([AxisWindow(3, 1, 1, 1, 1)] * (axis.before - 1) + [AxisWindow(3, axis.stride, 1, 1, 1)])
    for chain in filter(None, chains):
        for is_square in (False, True):
            yield partial(_add_pools, node, chain, is_square)


def _add_pools(
    node: Node, chain: Sequence[AxisWindow], is_square: bool, builder: EditBuilder, tensor: Tensor
) -> Tensor:
    for axis in chain:
        height = axis.kernel if is_square else 1
        counts_padding = bool(node.attributes.get("count_include_pad")) and axis.is_padded
        tensor = builder.pool(
            node.op,
            tensor,
            None,
            kernel_shape=(height, axis.kernel),
            strides=(axis.stride if is_square else 1, axis.stride),
            pads=((height - 1) // 2, axis.before, height // 2, axis.after),
            **({"count_include_pad": 1} if counts_padding else {}),
        )
        if counts_padding and height > 1:  # the rows of padding count too
            tensor = builder.elementwise("Mul", tensor, height)
    return tensor


_FORMS: dict[str, Callable[[Node], Iterator[_Form]]] = {
    "Conv": _convolution_forms,
    "ConvTranspose": _transposed_forms,
    "MaxPool": _pool_forms,
    "AveragePool": _pool_forms,
}

AS_2D = ChangeType(
    "1d-as-2d",
    "1-D layers as 2-D",
    "TIDL supports only 2-D convolutions and pools. A chain of 1-D layers is reshaped to a height of 1 once.",
    _chains,
    exact=True,
)
