"""Weighing each edit on the few layers around it, so that the work grows in step with the network."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mma_sim.analysis.edits.edit import Claims, Edit, apply_edits
from mma_sim.analysis.edits.survey import SUBGRAPH_LIMIT, Change, Survey
from mma_sim.cost_models.results import Estimate
from mma_sim.graphs.graph import Graph, Node

_MAX_READERS = 8  # of a map whose width changes; in a densely connected block every later layer is one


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
    """Every edit that `changes` offer, whether it gains or not, unless its new nodes would be on the Arm cores."""
    befores: dict[tuple[str, ...], tuple[Graph, frozenset[str], Estimate]] = {}
    for change in changes:
        for edit in change.find(survey):
            if any(map(survey.in_detection_layer, edit.removed)):
                continue
            nodes = _surroundings(survey, edit)
            if (key := tuple(node.name for node in nodes)) not in befores:
                graph, inner = _local_graph(survey, nodes)
                befores[key] = graph, inner, survey.estimate_of(graph, inner=inner)
            graph, inner, before = befores[key]
            after = survey.estimate_of(apply_edits(graph, [edit]), [edit], inner)
            refused = {why.node for item in after.layers for why in item.refusals}
            if any(node.name in refused for node in edit.added):
                continue
            yield Site(
                change,
                edit,
                before.time_us - after.time_us,
                before.dispatch_time_us - after.dispatch_time_us,
                after.macs - before.macs,
                fallback_count(before) - fallback_count(after),
            )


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
    return sum(any(why.rule != SUBGRAPH_LIMIT for why in item.refusals) for item in estimate.layers if item.refusals)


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


def _local_graph(survey: Survey, nodes: list[Node]) -> tuple[Graph, frozenset[str]]:
    """`nodes` as a graph of their own, and those of its inputs and outputs that the network keeps in L3."""
    graph, names = survey.graph, {node.name for node in nodes}
    written = {tensor.name: tensor for node in nodes for tensor in node.outputs}
    inputs = {tensor.name: tensor for node in nodes for tensor in node.feature_inputs if tensor.name not in written}
    outputs = {
        name: tensor
        for name, tensor in written.items()
        if name in graph.output_names or any(reader.name not in names for reader in graph.consumers.get(name, ()))
    }
    inner = frozenset(name for name in inputs | outputs if _is_in_l3(survey, name))
    return Graph(graph.name, tuple(inputs.values()), tuple(outputs.values()), tuple(nodes)), inner


def _is_in_l3(survey: Survey, name: str) -> bool:
    writer = survey.graph.producers.get(name)
    item = writer and survey.layer_of.get(writer.name)
    if not item or name in survey.graph.output_names:
        return False
    return 2 * item.spill_bytes < item.layer.outputs[0].elements * item.bits // 8
