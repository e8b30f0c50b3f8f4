"""One convolution in another shape: wider groups, a window that TIDL takes, or fewer taps."""

from collections.abc import Iterator
from dataclasses import replace

from mma_sim.graphs.graph import Node
from mma_sim.transforms.edits.builder import EditBuilder, describe
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.rewrites.linear import AxisWindow, LinearMap
from mma_sim.transforms.rewrites.merges import branch_of
from mma_sim.transforms.rewrites.pools import pool_strides


def _replaced(network: IndexedNetwork, node: Node, linear: LinearMap, note: str, *, fixed_size: bool = False) -> Edit:
    builder = EditBuilder(network, node)
    linear.add_to(builder)
    return builder.edit(f"{describe(node)}, {note}", fixed_size=fixed_size)


def _wider_groups(network: IndexedNetwork) -> Iterator[Edit]:
    """Offer the widest groups that fit half the MMA's width and all of it, and one dense convolution."""
    for node in network.nodes("Conv"):
        groups = node.attributes["group"]
        if groups == 1 or not (linear := LinearMap.of(node)):
            continue
        channels, mma_side = max(linear.source.shape[1], linear.result.shape[1]), network.mma_side
        if channels == groups > mma_side and not network.falls_back(node):
            continue  # TIDL has a special kernel for a depthwise layer with this many channels
        divisors = [count for count in range(1, groups) if groups % count == 0]
        fitting = {
            next((count for count in divisors if channels <= count * most), 1) for most in (mma_side // 2, mma_side)
        }
        for count in sorted(fitting | {1}):
            yield _replaced(network, node, linear.in_groups(count), f"{groups} groups to {count}")


def _odd_squares(network: IndexedNetwork) -> Iterator[Edit]:
    for node in filter(network.falls_back, network.nodes("Conv")):
        if (linear := LinearMap.of(node)) and (square := linear.in_odd_square()).axes != linear.axes:
            yield _replaced(network, node, square, f"as {square.axes[0].kernel}x{square.axes[1].kernel}")


def _subsampled(network: IndexedNetwork) -> Iterator[Edit]:
    """A convolution at stride 1 or 2, and 1x1 max pools that drop the outputs between the wanted ones."""
    for node in filter(network.falls_back, network.nodes("Conv")):
        if not (branch := branch_of(network.graph, node)):
            continue
        for stride in (1, 2):
            pools = pool_strides("MaxPool", *(axis.stride / stride for axis in branch.linear.axes))
            inner = replace(branch.linear, axes=tuple(axis._replace(stride=stride) for axis in branch.linear.axes))
            for linear in {option.axes: option for option in (inner.in_odd_square(), inner)}.values() if pools else ():
                builder = EditBuilder(network, node)
                tensor = branch.add_to(builder, linear)
                for index, strides in enumerate(pools, 1):
                    result = branch.result if index == len(pools) else None
                    tensor = builder.pool(
                        "MaxPool", tensor, result, kernel_shape=(1, 1), strides=strides, pads=(0,) * 4
                    )
                yield builder.edit(f"{describe(node)}, at stride {stride}")


def _without_idle_taps(network: IndexedNetwork) -> Iterator[Edit]:
    for node in network.nodes("Conv"):
        if max(node.attributes["pads"]) >= min(node.outputs[0].shape[2:]) and (linear := LinearMap.of(node)):
            cropped = _cropped(linear)
            if cropped and cropped.axes != linear.axes:
                kernel = "x".join(str(axis.kernel) for axis in cropped.axes)
                yield _replaced(network, node, cropped, f"as {kernel}", fixed_size=True)


def _cropped(linear: LinearMap) -> LinearMap | None:
    """`linear` without the outer taps that read only padding."""
    axes: list[AxisWindow] = []
    kept = []
    for axis, dim in zip(linear.axes, linear.source.shape[2:], strict=True):
        used = [index for index, reads in enumerate(zip(*axis.inside(dim), strict=True)) if any(reads)]
        if not used:
            return None
        kept.append(slice(used[0], used[-1] + 1))
        axes.append(axis.over(axis.taps[kept[-1]]))
    if any(min(axis.before, axis.after) < 0 for axis in axes):
        return None
    return replace(linear, axes=tuple(axes), weights=lambda values: linear.weights(values)[..., kept[0], kept[1]])


WIDER_GROUPS = ChangeType(
    "join-groups",
    "Merge narrow conv groups",
    "Pad a grouped or depthwise convolution's weights with zeros, so that the MMA runs several groups in one pass.",
    _wider_groups,
    exact=True,
)
ODD_SQUARES = ChangeType(
    "pad-kernel",
    "Pad kernels to an odd square",
    "TIDL supports the kernel once it is padded with zeros.",
    _odd_squares,
    exact=True,
)
SUBSAMPLED = ChangeType(
    "subsample",
    "Lower the stride and subsample",
    "TIDL does not support the stride, but a lower stride and a 1x1 max pool give the same outputs.",
    _subsampled,
    exact=True,
)
CROPPED = ChangeType(
    "crop-kernel",
    "Crop oversized kernels",
    "The kernel reaches past the whole input, so its outer weights only ever multiply padding.",
    _without_idle_taps,
    exact=True,
)
