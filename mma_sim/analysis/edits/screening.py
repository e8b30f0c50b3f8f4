"""Weighing each edit on the few layers around it, so that the work grows in step with the network."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mma_sim.analysis.edits.edit import Claims, Edit, apply_edits
from mma_sim.analysis.edits.survey import Change, Survey
from mma_sim.compiler.plan import Excerpt
from mma_sim.compiler.support import SUBGRAPH_LIMIT
from mma_sim.cost_models.results import Estimate
from mma_sim.graphs.graph import Graph, Node

_MAX_READERS = 8  # of a map whose width changes; in a densely connected block every later layer is one
_Effect = tuple[float, float, int, int]  # the figures of a Site


@dataclass(frozen=True, eq=False)
class Site:
    """One place where a change can be made, and what that does to the layers around it."""

    change: Change
    edit: Edit
    saving_us: float  # of C7x time
    dispatch_saving_us: float  # of the time between layers, which a board spends too
    macs_change: int
    fallbacks_removed: int

    @property
    def is_gain(self) -> bool:
        """A fallback goes, or the time falls both with the dispatch and without."""
        return (self.fallbacks_removed, self.saving_us + min(self.dispatch_saving_us, 0)) > (0, 0)

    def to_dict(self) -> dict[str, Any]:
        figures = {key: getattr(self, key) for key in ("saving_us", "macs_change", "fallbacks_removed")}
        return {"layer": self.edit.subject, "what": self.edit.what} | figures


def find_sites(survey: Survey, changes: Iterable[Change]) -> Iterator[Site]:
    """Every edit that `changes` offer, whether it gains or not, unless its new nodes would be on the Arm cores.

    Networks repeat their blocks, so places that differ only in their names are weighed once.
    """
    befores: dict[Hashable, Estimate] = {}
    effects: dict[Hashable, _Effect | None] = {}
    for change in changes:
        for edit in change.find(survey):
            if any(map(survey.in_detection_layer, edit.removed)):
                continue
            graph, excerpt = _local_graph(survey, _surroundings(survey, edit))
            place, alteration = _outlines(survey, graph, excerpt, edit)
            if (key := (place, alteration)) not in effects:
                if place not in befores:
                    befores[place] = survey.estimate_of(graph, excerpt=excerpt)
                after = survey.estimate_of(apply_edits(graph, [edit]), [edit], excerpt)
                effects[key] = _effect(edit, befores[place], after)
            if effect := effects[key]:
                yield Site(change, edit, *effect)


def best_together(sites: Iterable[Site]) -> list[Site]:
    """The sites that gain, the best first, without those that clash with a better one."""
    gains = (site for site in sites if site.is_gain)
    return without_clashes(sorted(gains, key=lambda site: (-site.fallbacks_removed, -site.saving_us)))


def without_clashes(sites: Iterable[Site]) -> list[Site]:
    claims = Claims()
    return [site for site in sites if claims.take(site.edit)]


def by_change(sites: Iterable[Site]) -> list[list[Site]]:
    groups: dict[Change, list[Site]] = {}
    for site in sites:
        groups.setdefault(site.change, []).append(site)
    return list(groups.values())


def fallback_count(estimate: Estimate) -> int:
    """The layers that are on the Arm cores for a fault of their own."""
    return sum(any(why.rule != SUBGRAPH_LIMIT for why in item.fallbacks) for item in estimate.layers if item.fallbacks)


def _effect(edit: Edit, before: Estimate, after: Estimate) -> _Effect | None:
    refused = {why.node for item in after.layers for why in item.fallbacks}
    if any(node.name in refused for node in edit.added):
        return None
    return (
        before.time_us - after.time_us,
        before.dispatch_time_us - after.dispatch_time_us,
        after.macs - before.macs,
        fallback_count(before) - fallback_count(after),
    )


def _outlines(survey: Survey, graph: Graph, excerpt: Excerpt, edit: Edit) -> tuple[Hashable, Hashable]:
    """All that the estimates of `graph` and of `edit` in it depend on, with numbers in place of names."""
    numbers: dict[str, int] = {}

    def outline(node: Node) -> Hashable:
        tensors = [
            (numbers.setdefault(tensor.name, len(numbers)), tensor.shape, tensor.dtype, tensor.constant, tensor.scalar)
            for tensor in node.inputs + node.outputs
        ]
        return node.op, repr(node.attributes), len(node.inputs), *tensors

    nodes = tuple([(outline(node), survey.settings_of(node)) for node in graph.nodes])
    in_l3, in_ddr, outputs = (frozenset([numbers[name] for name in names]) for names in (*excerpt, graph.output_names))
    place = nodes, in_l3, in_ddr, outputs
    removed = tuple([numbers[node.outputs[0].name] for node in edit.removed])
    widths = tuple([(numbers[name], width) for name, width in edit.widths.items()])
    return place, (removed, tuple(map(outline, edit.added)), widths)


def _surroundings(survey: Survey, edit: Edit) -> list[Node]:
    """The whole layers that `edit` touches, and those before it that new nodes read from afresh or fuse into."""
    graph = survey.graph
    touched = list(edit.removed)
    for name in edit.widths:
        touched += [graph.producers[name], *graph.consumers.get(name, ())[:_MAX_READERS]]
    read_before = {tensor.name for node in edit.removed for tensor in node.inputs}
    for node in edit.added:
        source = node.inputs[0].name
        if (node.op != "Conv" or source not in read_before) and source in graph.producers:
            touched.append(graph.producers[source])
    nodes: dict[str, Node] = {}
    for node in touched:
        if node.name not in nodes:
            item = survey.layer_of.get(node.name)
            members = (node,) if item is None or survey.in_detection_layer(node) else item.layer.source_nodes
            nodes.update((member.name, member) for member in members)
    return sorted(nodes.values(), key=lambda node: survey.positions[node.name])


def _local_graph(survey: Survey, nodes: list[Node]) -> tuple[Graph, Excerpt]:
    """`nodes` as a graph of their own, and those of its inputs and outputs that are inside the network."""
    graph, names = survey.graph, {node.name for node in nodes}
    written = {tensor.name: tensor for node in nodes for tensor in node.outputs}
    inputs = {tensor.name: tensor for node in nodes for tensor in node.feature_inputs if tensor.name not in written}
    outputs = {
        name: tensor
        for name, tensor in written.items()
        if name in graph.output_names or any(reader.name not in names for reader in graph.consumers.get(name, ()))
    }
    inner = frozenset(name for name in inputs | outputs if name in graph.producers and name not in graph.output_names)
    in_l3 = frozenset(name for name in inner if _is_in_l3(survey, name))
    return Graph(graph.name, tuple(inputs.values()), tuple(outputs.values()), tuple(nodes)), Excerpt(
        in_l3, inner - in_l3
    )


def _is_in_l3(survey: Survey, name: str) -> bool:
    writer = survey.graph.producers.get(name)
    item = writer and survey.layer_of.get(writer.name)
    if not item or name in survey.graph.output_names:
        return False
    return 2 * item.spill_bytes < item.layer.outputs[0].elements * item.bits // 8
