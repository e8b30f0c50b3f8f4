"""Several convolutions as one: in series, side by side, or summed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from math import gcd
from typing import NamedTuple

from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.transforms.edits.builder import EditBuilder, describe
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.rewrites import arrays
from mma_sim.transforms.rewrites.linear import LinearMap, aligned, is_feature_map, scales_channels


class ConvBranch(NamedTuple):
    """A convolution with its batch norms, and the ReLU or clip that fuses into it."""

    node: Node
    linear: LinearMap
    activation: Node | None

    @property
    def result(self) -> Tensor:
        return self.activation.outputs[0] if self.activation else self.linear.result

    @property
    def activation_key(self) -> tuple[object, ...]:
        return (self.activation.op, *sorted(self.activation.attributes.items())) if self.activation else ()

    def add_to(self, builder: EditBuilder, linear: LinearMap, result: Tensor | None = None) -> Tensor:
        """Add `linear`, and this branch's activation after it. They produce `result`, or a new tensor."""
        if not self.activation:
            return replace(linear, result=result).add_to(builder) if result else linear.add_to(builder, last=False)
        sums = linear.add_to(builder, last=False)
        return builder.add(self.activation.op, [sums], result or sums.shape, **self.activation.attributes)


def branch_of(graph: Graph, node: Node) -> ConvBranch | None:
    if not (linear := LinearMap.of(node)):
        return None
    linear = linear.with_norms(graph)
    reader = graph.sole_consumer(linear.result)
    fuses = reader and reader.op in ("Relu", "Clip") and len(reader.inputs) == 1
    return ConvBranch(node, linear, reader if fuses else None)


def merged_with_next(network: IndexedNetwork, subject: Node, first: LinearMap, what: str) -> Iterator[Edit]:
    """`first` and the convolution that alone reads it, in their own window and in the nearest odd square."""
    reader = network.graph.sole_consumer(first.result)
    if not reader or not (second := LinearMap.of(reader)):
        return
    second = second.with_norms(network.graph)
    if not (merged := first.then(second)):
        return
    shape, through = first.bias_through(second)
    has_border = bool(first.bias) and any(axis.is_padded for axis in second.axes)
    if first.bias and not has_border:
        merged = replace(merged, bias=lambda values: second.bias_values(values) + through(values).reshape(-1))
    pairs = zip(first.axes, second.axes, strict=True)
    needs_whole_tiles = subject.op == "Conv" and any(inner.stride > 1 and outer.is_padded for inner, outer in pairs)
    for linear in {option.axes: option for option in (merged.in_odd_square(), merged)}.values():
        builder = EditBuilder(network, subject)
        result = linear.add_to(builder, last=not has_border)
        if has_border:
            builder.add("Add", [result, builder.constant("border_bias", shape, result.dtype, through)], merged.result)
        kernel = "x".join(str(axis.kernel) for axis in second.axes)
        yield builder.edit(f"{what}, and a {kernel}", fixed_size=has_border or needs_whole_tiles)


def _in_series(network: IndexedNetwork) -> Iterator[Edit]:
    for node in network.nodes("Conv"):
        if (branch := branch_of(network.graph, node)) and not branch.activation:
            yield from merged_with_next(network, node, branch.linear, describe(node))


def _side_by_side(network: IndexedNetwork) -> Iterator[Edit]:
    graph = network.graph
    siblings: list[ConvBranch] = []
    for node in network.nodes("Conv"):
        if node.attributes["group"] == 1 and len(graph.consumers.get(node.inputs[0].name, ())) > 1:
            siblings += filter(None, [branch_of(graph, node)])
    yield from _into_concat(network, {branch.result.name: branch for branch in siblings})
    alike: dict[object, list[ConvBranch]] = {}
    for branch in siblings:
        alike.setdefault((branch.linear.source.name, branch.linear.axes), []).append(branch)
    for branches in alike.values():
        if len(branches) > 1:
            yield _with_split(network, branches)


def _into_concat(network: IndexedNetwork, by_result: dict[str, ConvBranch]) -> Iterator[Edit]:
    """Neighbours in a concatenation need no splitting afterwards, and their windows may differ."""

    def run_key(tensor: Tensor) -> object:
        branch = by_result.get(tensor.name) if network.graph.sole_consumer(tensor) else None
        return (branch.linear.source.name, branch.activation_key) if branch else object()

    for concat in network.nodes("Concat"):
        if concat.attributes["axis"] != 1 or concat.feature_inputs != concat.inputs:
            continue
        start = 0
        for _, run in groupby(concat.inputs, run_key):
            branches = [by_result.get(tensor.name) for tensor in run]
            before, start = concat.inputs[:start], start + len(branches)
            if len(branches) > 1 and (linear := _stacked(members := list(filter(None, branches)))):
                builder, is_whole = EditBuilder(network, members[0].node), len(members) == len(concat.inputs)
                concatenated = members[0].add_to(builder, linear, concat.outputs[0] if is_whole else None)
                if not is_whole:
                    builder.add("Concat", [*before, concatenated, *concat.inputs[start:]], concat.outputs[0], axis=1)
                yield builder.edit(_side_by_side_text(members))


def _with_split(network: IndexedNetwork, branches: Sequence[ConvBranch]) -> Edit:
    if len({branch.activation_key for branch in branches}) > 1:
        branches = [branch._replace(activation=None) for branch in branches]
    builder, linear = EditBuilder(network, branches[0].node), _stacked(branches)
    assert linear, "equal windows are always in step"
    builder.split(branches[0].add_to(builder, linear), [branch.result for branch in branches])
    return builder.edit(_side_by_side_text(branches))


def _stacked(branches: Sequence[ConvBranch]) -> LinearMap | None:
    if not (linears := aligned([branch.linear for branch in branches])):
        return None
    batch, _, *spatial_shape = linears[0].result.shape
    shape = (batch, sum(linear.result.shape[1] for linear in linears), *spatial_shape)
    return replace(
        linears[0],
        result=replace(linears[0].result, shape=shape),
        weights=lambda values: arrays.stacked([linear.weights(values) for linear in linears]),
        bias=lambda values: arrays.stacked([linear.bias_values(values) for linear in linears]),
    )


def _side_by_side_text(branches: Sequence[ConvBranch]) -> str:
    return f"{describe(branches[0].node)}, and {len(branches) - 1} more"


def _summed(network: IndexedNetwork) -> Iterator[Edit]:
    """A sum of two convolutions of one tensor, or of a convolution and its own input."""
    for node in network.nodes("Add"):
        if not all(is_feature_map(tensor) and tensor.shape == node.outputs[0].shape for tensor in node.inputs):
            continue
        for term, other in (node.inputs, node.inputs[::-1]):
            conv, linear = _traced(network.graph, term, None)
            partner = _traced(network.graph, other, linear.source)[1]
            if conv and partner.source.name == linear.source.name and (pair := aligned([linear, partner])):
                builder = EditBuilder(network, conv)
                _sum(pair[0], pair[1], node.outputs[0]).add_to(builder)
                yield builder.edit(f"{describe(conv)}, and what is added to it")
                break


def _traced(graph: Graph, tensor: Tensor, source: Tensor | None) -> tuple[Node | None, LinearMap]:
    """The convolution behind `tensor`, if any, and the linear function up to `tensor`. The search stops at `source`."""
    norms: list[Node] = []
    conv, linear = None, None
    while tensor != source and graph.sole_consumer(tensor) and (writer := graph.producers.get(tensor.name)):
        if not scales_channels(writer):
            conv = writer if (linear := LinearMap.of(writer)) else None
            break
        norms.append(writer)
        tensor = writer.feature_inputs[0]
    linear = linear or LinearMap.identity(tensor)
    for norm in reversed(norms):
        linear = linear.scaled_by(norm)
    return conv, linear


def _sum(one: LinearMap, other: LinearMap, result: Tensor) -> LinearMap:
    groups = gcd(one.groups, other.groups)
    return replace(
        one,
        result=result,
        groups=groups,
        weights=lambda values: one.in_groups(groups).weights(values) + other.in_groups(groups).weights(values),
        bias=(lambda values: one.bias_values(values) + other.bias_values(values)) if one.bias or other.bias else None,
    )


IN_SERIES = ChangeType(
    "merge-series",
    "Merge convolutions in series",
    "Nothing non-linear lies between them, so one convolution does both.",
    _in_series,
    exact=True,
)
SIDE_BY_SIDE = ChangeType(
    "merge-parallel",
    "Merge parallel convolutions",
    "They read the same tensor, so one convolution gives all their channels.",
    _side_by_side,
    exact=True,
)
SUMMED = ChangeType(
    "merge-sum",
    "Fold a sum into its convolution",
    "Both terms are linear in the same tensor, so their weights add.",
    _summed,
    exact=True,
)
