"""Replacing unsupported pools with chains of supported ones, and removing pools that are computed twice."""

from collections.abc import Iterator, Sequence

from mma_sim.graphs.graph import Node, Tensor
from mma_sim.transforms.edits.builder import EditBuilder, describe
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.rewrites.linear import AxisWindow, axes_of, is_feature_map

# TIDL takes each of these with a window of the same size, and a max pool with a 1x1 window too.
_STRIDES = {"MaxPool": ((2, 2), (2, 1), (1, 2), (3, 1), (1, 3)), "AveragePool": ((2, 2),)}


def pool_axes(node: Node) -> tuple[AxisWindow, ...]:
    """The window of a plain 2-D pool, or of a reduction over height and width. Empty for any other node."""
    source, result = node.inputs[0], node.outputs[0]
    if not is_feature_map(source) or len(node.inputs) > 1 or len(node.outputs) > 1:
        return ()
    if "kernel_shape" not in node.attributes:
        is_spatial = sorted(node.attributes.get("axes", (2, 3))) == [2, 3]
        return tuple(AxisWindow(length) for length in source.shape[2:]) if is_spatial else ()
    axes = axes_of(node)
    per_axis = zip(axes, source.shape[2:], result.shape[2:], strict=True)
    return axes if all(axis.dilation == 1 and axis.outputs(length) == count for axis, length, count in per_axis) else ()


def _chains(network: IndexedNetwork) -> Iterator[Edit]:
    centred: dict[str, dict[int, Node]] = {}
    for node in network.nodes("MaxPool", "AveragePool"):
        if not (axes := pool_axes(node)):
            continue
        (kernel, stride, *_), pads = axes[0], node.attributes["pads"]
        if all(axis.kernel == axis.stride for axis in axes) and not any(pads):
            if len(windows := pool_strides(node.op, kernel, axes[1].kernel)) > 1:
                yield _tilings(network, node, windows)
        elif node.op == "MaxPool" and axes[0][:2] == axes[1][:2] and stride <= 2 and max(pads) <= (kernel - 1) // 2:
            if kernel > 3 and (kernel % 2 or stride == 2):
                yield _chain_of_3x3(network, [node])
            if kernel > 1 and stride == 1 and min(pads) == kernel // 2:
                centred.setdefault(node.inputs[0].name, {})[kernel] = node
        is_odd_square = axes[0][:2] == axes[1][:2] and kernel % 2 and (node.op == "MaxPool" or kernel == 3)
        if is_odd_square and network.falls_back(node) and min(pads) < kernel // 2 and max(pads) <= kernel // 2:
            yield from (_padded_and_cropped(network, node, axes, slices) for slices in ([(2, 3)], [(2,), (3,)]))
    for by_kernel in centred.values():
        if len(by_kernel) > 1:
            yield _chain_of_3x3(network, [by_kernel[kernel] for kernel in sorted(by_kernel)])


def pool_strides(op: str, stride_y: float, stride_x: float) -> list[tuple[int, int]]:
    """Strides of `op` that TIDL takes and that multiply to these, or none if there are no such strides."""
    steps = []
    for step_y, step_x in _STRIDES[op]:
        while stride_y % step_y == stride_x % step_x == 0:
            steps.append((step_y, step_x))
            stride_y, stride_x = stride_y / step_y, stride_x / step_x
    return steps if stride_y == stride_x == 1 else []


def _tilings(network: IndexedNetwork, node: Node, windows: Sequence[tuple[int, int]]) -> Edit:
    builder, tensor = EditBuilder(network, node), node.inputs[0]
    for index, window in enumerate(windows, 1):
        result = node.outputs[0] if index == len(windows) else None
        tensor = builder.pool(node.op, tensor, result, kernel_shape=window, strides=window, pads=(0,) * 4)
    return builder.edit(describe(node))


def _chain_of_3x3(network: IndexedNetwork, nodes: Sequence[Node]) -> Edit:
    """One chain of 3x3 max pools for the largest of `nodes`, which gives the smaller ones on its way, as in SPP.

    The chain for an even window ends in a 2x2.
    """
    largest = nodes[-1]
    results = {node.attributes["kernel_shape"][0] // 2: node.outputs[0] for node in nodes}
    builder, tensor, count = EditBuilder(network, largest), largest.inputs[0], max(results)
    for index in range(1, count + 1):
        pads = tuple(int(index <= pad) for pad in largest.attributes["pads"])
        kernel, strides = 3, (1, 1)
        if index == count:
            kernel, strides = 2 + largest.attributes["kernel_shape"][0] % 2, largest.attributes["strides"]
        tensor = builder.pool(
            "MaxPool", tensor, results.get(index), kernel_shape=(kernel,) * 2, strides=strides, pads=pads
        )
    return builder.edit(describe(largest) + (f", and {len(nodes) - 1} smaller" if len(nodes) > 1 else ""))


def _padded_and_cropped(
    network: IndexedNetwork, node: Node, axes: Sequence[AxisWindow], slices: Sequence[Sequence[int]]
) -> Edit:
    """TIDL's 3x3 pools pad by 1 all round. For less padding, crop their result, and subsample it for a stride.

    `slices` has the axes of each Slice, since early releases take only one.
    """
    builder, tensor, reach = EditBuilder(network, node), node.inputs[0], axes[0].kernel // 2
    counting = {name: value for name, value in node.attributes.items() if name == "count_include_pad"}
    for _ in range(reach):
        tensor = builder.pool(node.op, tensor, None, kernel_shape=(3, 3), strides=(1, 1), pads=(1,) * 4, **counting)
    kept = [
        range(reach - axis.before, length - reach + axis.after)
        for axis, length in zip(axes, tensor.shape[2:], strict=True)
    ]
    for sliced in slices:
        tensor = builder.crop(tensor, {index: kept[index - 2] for index in sliced})
    if axes[0].stride > 1:
        builder.pool("MaxPool", tensor, None, kernel_shape=(1, 1), strides=node.attributes["strides"], pads=(0,) * 4)
    builder.end_in(node.outputs[0])
    return builder.edit(describe(node), fixed_size=True)


def _repeats(network: IndexedNetwork) -> Iterator[Edit]:
    """A pool that repeats an earlier one, as where each stage shrinks the image afresh."""
    firsts: dict[object, Tensor] = {}
    originals: dict[str, Tensor] = {}
    repeats = []
    for node in network.graph.nodes:
        if node.op in ("AveragePool", "MaxPool", "GlobalAveragePool") and len(node.outputs) == 1:
            source, result = originals.get(node.inputs[0].name, node.inputs[0]), node.outputs[0]
            first = firsts.setdefault((node.op, source.name, *sorted(node.attributes.items())), result)
            if first is not result:
                originals[result.name] = first
                repeats.append(node)
    for node in repeats:
        reader = network.graph.sole_consumer(node.outputs[0])
        if not (reader and reader.outputs[0].name in originals):
            builder = EditBuilder(network, node)
            builder.add("Identity", [originals[node.outputs[0].name]], node.outputs[0])
            yield builder.edit(describe(node))


CHAINS = ChangeType(
    "pool-chain",
    "Pools as chains of small ones",
    "TIDL supports 2x2 and 3x3 pools, and a chain of them covers the same window.",
    _chains,
    exact=True,
)
REPEATS = ChangeType(
    "pool-once", "Compute repeated pools once", "An earlier pool gives the same tensor.", _repeats, exact=True
)
