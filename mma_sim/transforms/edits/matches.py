"""Finding where changes apply, and what each match saves.

An edit is evaluated on the few layers around it and not on the whole network, so the total work is linear in the
network's size.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import add, attrgetter
from typing import Any, NamedTuple

from mma_sim.compiler.plan import PartBoundary
from mma_sim.compiler.support import SUBGRAPH_LIMIT
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.graphs.graph import Graph, Node
from mma_sim.transforms.edits.edit import Claims, Edit, apply_edits, as_one_edit
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.edits.neighbourhoods import neighbourhood_of

Saving = Callable[[Any], float]  # reads the busy time or the latency that a ChangeMatch or a Suggestion saves
BUSY_TIME: Saving = attrgetter("saving_us")
LATENCY: Saving = attrgetter("call_saving_us")


class EditEffect(NamedTuple):
    """The difference between two estimates."""

    saving_us: float
    call_saving_us: float
    macs_change: int
    weight_bytes_change: int
    fallbacks_removed: int

    @classmethod
    def between(cls, before: Estimate, after: Estimate) -> "EditEffect":
        """The savings are rounded, so that the same times added in another order save nothing."""
        return cls(
            round(before.busy_time_us - after.busy_time_us, 9),
            round(before.call_time_us - after.call_time_us, 9),
            after.macs - before.macs,
            after.weight_bytes - before.weight_bytes,
            fallback_count(before) - fallback_count(after),
        )


class RemainingShares(NamedTuple):
    """The fractions of one layer's time, weights, output bytes and DDR traffic that remain after an edit."""

    time: float
    weights: float
    output: float
    ddr: float


@dataclass(frozen=True, eq=False)
class ChangeMatch:
    """One edit that a kind of change offers in this network, with its predicted effect."""

    change: ChangeType
    edit: Edit
    saving_us: float  # of busy time; below zero where work moves from the Arm cores to the C7x
    call_saving_us: float  # of latency, with the Arm time, calls, conversions and copies that go
    macs_change: int
    weight_bytes_change: int
    fallbacks_removed: int
    # By `layer_key`, where they change.
    layer_shares: Mapping[str, RemainingShares] = field(default_factory=dict, repr=False)

    @classmethod
    def between(cls, change: ChangeType, edit: Edit, before: Estimate, after: Estimate) -> "ChangeMatch":
        """Build it from estimates of the whole network before and after the edit."""
        return cls(change, edit, *EditEffect.between(before, after), _layer_shares(before, after))

    @property
    def is_gain(self) -> bool:
        """The latency falls, and no fallback is added."""
        return saves(self, LATENCY)

    def to_dict(self) -> dict[str, Any]:
        metrics = {key: getattr(self, key) for key in EditEffect._fields}
        return {"layer": self.edit.subject, "what": self.edit.what} | metrics


def saves(match: ChangeMatch, saving: Saving) -> bool:
    """Whether `match` saves time and adds no fallback.

    An edit that resizes tensors may add one, such as a Resize by no power of two, since a rewrite can remove it again.
    """
    return (match.fallbacks_removed >= 0 or match.edit.resizes) and saving(match) > 0


def find_matches(
    network: IndexedNetwork,
    changes: Iterable[ChangeType],
    earlier: Sequence[ChangeMatch] = (),
    evaluator: "EditEvaluator | None" = None,
) -> Iterator[ChangeMatch]:
    """Evaluate every edit that `changes` offer, whether it gains or not, unless its new nodes would fall back.

    Nodes of the detection layer, and those on the deny list, are never changed. Neighbouring fallbacks that gain only
    when offloaded together also give one combined match, which may include `earlier` matches.
    """
    evaluator = evaluator or EditEvaluator(network)
    offers = ((change, edit) for change in changes for edit in change.find(network))
    matches = list(filter(None, (evaluator.evaluate(change, edit) for change, edit in offers)))
    yield from matches
    # While its neighbour stays on the Arm cores, offloading a layer saves no call, and may even add one.
    new_matches = set(matches)
    for run in _runs_of_fallbacks(network, [*earlier, *matches]):
        if not new_matches.isdisjoint(run) and not all(match.is_gain for match in run):
            joint = evaluator.evaluate(_as_one_change(run), as_one_edit([match.edit for match in run]))
            if joint and joint.call_saving_us > sum(match.call_saving_us for match in run if match.is_gain):
                yield joint


def best_together(matches: Iterable[ChangeMatch], saving: Saving = LATENCY) -> list[ChangeMatch]:
    """The matches that save time, best first, without those that clash with a better one."""
    return without_clashes(sorted((match for match in matches if saves(match, saving)), key=saving, reverse=True))


def without_clashes(matches: Iterable[ChangeMatch]) -> list[ChangeMatch]:
    claims = Claims()
    return [match for match in matches if claims.take(match.edit)]


def by_change(matches: Iterable[ChangeMatch]) -> list[list[ChangeMatch]]:
    groups: dict[ChangeType, list[ChangeMatch]] = {}
    for match in matches:
        groups.setdefault(match.change, []).append(match)
    return list(groups.values())


def fallback_count(estimate: Estimate) -> int:
    """Count the unsupported or denied nodes, leaving out those that fall back only for the limit on subgraphs."""
    first_reasons = (item.fallbacks[0] for item in estimate.layers if item.fallbacks)
    return len({why.node for why in first_reasons if why.rule != SUBGRAPH_LIMIT})


def layer_key(item: LayerEstimate) -> str:
    """The name of a layer's first node, which an edit to its activation leaves as it is."""
    nodes = item.layer.nodes
    return nodes[0].source_nodes[0].name if nodes else item.name


class EditEvaluator:
    """Evaluates edits. Networks repeat their blocks, so edits that differ only in names are estimated once."""

    def __init__(self, network: IndexedNetwork) -> None:
        self.network = network
        self._befores: dict[Hashable, Estimate] = {}
        self._results: dict[
            Hashable, tuple[EditEffect, dict[int, RemainingShares]] | None
        ] = {}  # the shares by node position

    def evaluate(self, change: ChangeType, edit: Edit) -> ChangeMatch | None:
        """The edit with its effect. None if it touches a denied or detection node, or if a new node would fall back."""
        network = self.network
        subject = network.graph.nodes[network.positions[edit.subject]]
        if any(network.in_detection_layer(node) or network.is_denied(node) for node in (subject, *edit.removed)):
            return None
        if edit.inputs or edit.outputs or edit.windows or _retypes_output(network.graph, edit):
            after = network.after([edit])
            return None if _adds_fallback(edit, after) else ChangeMatch.between(change, edit, network.estimate, after)
        graph, boundary = neighbourhood_of(network, edit)
        surroundings, alteration = _outlines(network, graph, boundary, edit)
        if (key := (surroundings, alteration)) not in self._results:
            if surroundings not in self._befores:
                self._befores[surroundings] = network.estimate_of(graph, boundary=boundary)
            before, after = (
                self._befores[surroundings],
                network.estimate_of(apply_edits(graph, [edit]), [edit], boundary),
            )
            self._results[key] = None if _adds_fallback(edit, after) else _by_position(before, after, graph)
        if not (result := self._results[key]):
            return None
        return ChangeMatch(
            change, edit, *result[0], {graph.nodes[index].name: each for index, each in result[1].items()}
        )


def _adds_fallback(edit: Edit, after: Estimate) -> bool:
    return any(node.name in after.plan.fallbacks for node in edit.added)


def _retypes_output(graph: Graph, edit: Edit) -> bool:
    results = (tensor for node in edit.added for tensor in node.outputs if tensor.name in graph.output_names)
    return any(tensor not in graph.outputs for tensor in results)


def _by_position(before: Estimate, after: Estimate, graph: Graph) -> tuple[EditEffect, dict[int, RemainingShares]]:
    """An edit's effect, and its layer shares by node position, so that they also serve a block with other names.

    `after` estimates the edited `graph`. `before` may estimate an identical block whose nodes have other names.
    """
    names = {old.name: node.name for old, node in zip(before.graph.nodes, graph.nodes, strict=True)}
    shares = _layer_shares(before, after, names)
    positions = {index: shares[node.name] for index, node in enumerate(graph.nodes) if node.name in shares}
    return EditEffect.between(before, after), positions


def _layer_shares(before: Estimate, after: Estimate, new_names: Mapping[str, str] = {}) -> dict[str, RemainingShares]:
    """What remains of each layer that changed. The cost of new layers is counted against the removed ones."""
    old = {new_names.get(key, key): metrics for key, metrics in _layer_metrics(before, bool(new_names)).items()}
    new = _layer_metrics(after, bool(new_names))
    shares = {key: _ratios([new[key]], [metrics]) for key, metrics in old.items() if new.get(key, metrics) != metrics}
    if gone := [key for key in old if key not in new]:
        replaced = _ratios([metrics for key, metrics in new.items() if key not in old], [old[key] for key in gone])
        shares |= dict.fromkeys(gone, RemainingShares(*(min(share, 1) for share in replaced)))
    return shares


def _layer_metrics(estimate: Estimate, is_neighbourhood: bool) -> dict[str, tuple[float, ...]]:
    """Each layer's totals, in the order of `RemainingShares`. A neighbourhood's own conversions are not counted."""
    metrics: dict[str, tuple[float, ...]] = {}
    for item in estimate.layers:
        if item.layer.nodes or not is_neighbourhood:
            key, own = layer_key(item), (item.latency_us, item.weight_bytes, output_bytes(item), item.ddr_bytes)
            metrics[key] = tuple(map(add, metrics[key], own)) if key in metrics else own
    return metrics


def output_bytes(item: LayerEstimate) -> int:
    return sum(buffer.size_bytes for buffer in item.task.outputs)


def _ratios(new: Sequence[Sequence[float]], old: Sequence[Sequence[float]]) -> RemainingShares:
    totals = (
        (sum(row[index] for row in new), sum(row[index] for row in old))
        for index in range(len(RemainingShares._fields))
    )
    return RemainingShares(*(after / before if before else 1 for after, before in totals))


def _outlines(network: IndexedNetwork, graph: Graph, boundary: PartBoundary, edit: Edit) -> tuple[Hashable, Hashable]:
    """Cache keys for `graph` and for `edit` in it: all that their estimates depend on, with numbers for names."""
    numbers: dict[str, int] = {}

    def outline(node: Node) -> Hashable:
        tensors = [
            (numbers.setdefault(tensor.name, len(numbers)), tensor.shape, tensor.dtype, tensor.constant, tensor.scalar)
            for tensor in node.inputs + node.outputs
        ]
        weight_types = tuple([tensor.quantised_dtype for tensor in node.inputs])
        return node.op, network.is_denied(node), repr(node.attributes), weight_types, *tensors

    nodes = tuple([(outline(node), network.settings_of(node)) for node in graph.nodes])
    in_l3, in_ddr, outputs = (frozenset([numbers[name] for name in names]) for names in (*boundary, graph.output_names))
    surroundings = nodes, in_l3, in_ddr, outputs
    removed = tuple([numbers[node.outputs[0].name] for node in edit.removed])
    widths = tuple([(numbers[name], width) for name, width in edit.widths.items()])
    return surroundings, (removed, tuple(map(outline, edit.added)), widths)


def _runs_of_fallbacks(network: IndexedNetwork, matches: Sequence[ChangeMatch]) -> Iterator[list[ChangeMatch]]:
    """The best match for each fallback, in groups of two or more whose Arm layers feed each other directly."""
    offloading = without_clashes(sorted((match for match in matches if match.fallbacks_removed > 0), key=LATENCY)[::-1])
    layers = {match: _arm_layer_nodes(network, match.edit) for match in offloading}
    writers = {tensor.name: match for match in offloading for node in layers[match] for tensor in node.outputs}
    neighbours: dict[ChangeMatch, list[ChangeMatch]] = {match: [] for match in offloading}
    for match in offloading:
        for source in (writers[t.name] for node in layers[match] for t in node.inputs if t.name in writers):
            neighbours[match].append(source)
            neighbours[source].append(match)
    for first in offloading:
        run, pending = [], [first]
        while pending:
            if (match := pending.pop()) in neighbours:
                run.append(match)
                pending += neighbours.pop(match)
        if len(run) > 1:
            yield sorted(run, key=lambda match: network.positions[match.edit.subject])


def _arm_layer_nodes(network: IndexedNetwork, edit: Edit) -> list[Node]:
    items = {item.name: item for node in edit.removed if (item := network.layer_of.get(node.name))}
    return [node for item in items.values() if item.on_arm for node in item.layer.source_nodes]


def _as_one_change(run: Sequence[ChangeMatch]) -> ChangeType:
    changes = sorted({match.change for match in run}, key=lambda change: change.key)
    if len(changes) == 1:
        return changes[0]
    return ChangeType(
        "+".join(change.key for change in changes),
        "Replace several fallbacks in a row",
        "These save the most when made together. " + " ".join(f"{change.title}: {change.how}" for change in changes),
        _finds_nothing,
        all(change.exact for change in changes),
    )


def _finds_nothing(network: IndexedNetwork) -> Iterable[Edit]:
    return ()
