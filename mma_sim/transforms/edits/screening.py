"""Evaluating each edit on the few layers around it, so that the work grows in step with the network."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import add, attrgetter
from typing import Any, NamedTuple

from mma_sim.compiler.plan import Excerpt
from mma_sim.compiler.support import SUBGRAPH_LIMIT
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.graphs.graph import Graph, Node
from mma_sim.transforms.edits.edit import Claims, Edit, apply_edits, as_one_edit
from mma_sim.transforms.edits.excerpts import excerpt_around
from mma_sim.transforms.edits.survey import ChangeType, NetworkSurvey

Saving = Callable[[Any], float]  # reads one of the two savings of a Site or a Suggestion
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


class Shares(NamedTuple):
    """What an edit leaves of one layer's figures."""

    time: float
    weights: float
    output: float
    ddr: float


@dataclass(frozen=True, eq=False)
class Site:
    """One place where a change can be made, and what that does to the layers around it."""

    change: ChangeType
    edit: Edit
    saving_us: float  # of busy time; below zero where work moves from the Arm cores to the C7x
    call_saving_us: float  # of latency, with the Arm time, calls, conversions and copies that go
    macs_change: int
    weight_bytes_change: int
    fallbacks_removed: int
    layer_shares: Mapping[str, Shares] = field(default_factory=dict, repr=False)  # by `layer_key`, where they change

    @classmethod
    def between(cls, change: ChangeType, edit: Edit, before: Estimate, after: Estimate) -> "Site":
        """From two estimates of the whole network."""
        return cls(change, edit, *EditEffect.between(before, after), _layer_shares(before, after))

    @property
    def is_gain(self) -> bool:
        """The latency falls, and no fallback is added."""
        return saves(self, LATENCY)

    def to_dict(self) -> dict[str, Any]:
        figures = {key: getattr(self, key) for key in EditEffect._fields}
        return {"layer": self.edit.subject, "what": self.edit.what} | figures


def saves(site: Site, saving: Saving) -> bool:
    """A new size may add a fallback, such as a Resize that is no longer by a power of two, which a rewrite cures."""
    return (site.fallbacks_removed >= 0 or site.edit.resizes) and saving(site) > 0


def find_sites(
    survey: NetworkSurvey,
    changes: Iterable[ChangeType],
    earlier: Sequence[Site] = (),
    screen: "EditScreen | None" = None,
) -> Iterator[Site]:
    """Every edit that `changes` offer, whether it gains or not, unless its new nodes would be on the Arm cores.

    Nodes of the detection layer, and those that the user denied, are left as they are. Neighbouring fallbacks
    that gain only together also give one joint site, which may take in `earlier` sites.
    """
    screen = screen or EditScreen(survey)
    offers = ((change, edit) for change in changes for edit in change.find(survey))
    sites = list(filter(None, (screen.site(change, edit) for change, edit in offers)))
    yield from sites
    # While its neighbour stays on the Arm cores, offloading a layer saves no call, and may even add one.
    new_sites = set(sites)
    for run in _runs_of_fallbacks(survey, [*earlier, *sites]):
        if not new_sites.isdisjoint(run) and not all(site.is_gain for site in run):
            joint = screen.site(_as_one_change(run), as_one_edit([site.edit for site in run]))
            if joint and joint.call_saving_us > sum(site.call_saving_us for site in run if site.is_gain):
                yield joint


def best_together(sites: Iterable[Site], saving: Saving = LATENCY) -> list[Site]:
    """The sites that save, the best first, without those that clash with a better one."""
    return without_clashes(sorted((site for site in sites if saves(site, saving)), key=saving, reverse=True))


def without_clashes(sites: Iterable[Site]) -> list[Site]:
    claims = Claims()
    return [site for site in sites if claims.take(site.edit)]


def by_change(sites: Iterable[Site]) -> list[list[Site]]:
    groups: dict[ChangeType, list[Site]] = {}
    for site in sites:
        groups.setdefault(site.change, []).append(site)
    return list(groups.values())


def fallback_count(estimate: Estimate) -> int:
    """The layers that are on the Arm cores for a reason of their own. The pieces of one node count once."""
    first_reasons = (item.fallbacks[0] for item in estimate.layers if item.fallbacks)
    return len({why.node for why in first_reasons if why.rule != SUBGRAPH_LIMIT})


def layer_key(item: LayerEstimate) -> str:
    """The name of a layer's first node, which an edit to its activation leaves as it is."""
    nodes = item.layer.nodes
    return nodes[0].source_nodes[0].name if nodes else item.name


class EditScreen:
    """Networks repeat their blocks, so places that differ only in their names are evaluated once."""

    def __init__(self, survey: NetworkSurvey) -> None:
        self.survey = survey
        self._befores: dict[Hashable, Estimate] = {}
        self._results: dict[Hashable, tuple[EditEffect, dict[int, Shares]] | None] = {}  # the shares by node position

    def site(self, change: ChangeType, edit: Edit) -> Site | None:
        """None if the edit touches what must stay, or if a new node would be on the Arm cores."""
        survey = self.survey
        subject = survey.graph.nodes[survey.positions[edit.subject]]
        if any(survey.in_detection_layer(node) or survey.is_denied(node) for node in (subject, *edit.removed)):
            return None
        if edit.inputs or edit.outputs or edit.windows or _retypes_output(survey.graph, edit):
            after = survey.after([edit])
            return None if _adds_fallback(edit, after) else Site.between(change, edit, survey.estimate, after)
        graph, excerpt = excerpt_around(survey, edit)
        place, alteration = _outlines(survey, graph, excerpt, edit)
        if (key := (place, alteration)) not in self._results:
            if place not in self._befores:
                self._befores[place] = survey.estimate_of(graph, excerpt=excerpt)
            before, after = self._befores[place], survey.estimate_of(apply_edits(graph, [edit]), [edit], excerpt)
            self._results[key] = None if _adds_fallback(edit, after) else _by_position(before, after, graph)
        if not (result := self._results[key]):
            return None
        return Site(change, edit, *result[0], {graph.nodes[index].name: each for index, each in result[1].items()})


def _adds_fallback(edit: Edit, after: Estimate) -> bool:
    return any(node.name in after.plan.fallbacks for node in edit.added)


def _retypes_output(graph: Graph, edit: Edit) -> bool:
    results = (tensor for node in edit.added for tensor in node.outputs if tensor.name in graph.output_names)
    return any(tensor not in graph.outputs for tensor in results)


def _by_position(before: Estimate, after: Estimate, graph: Graph) -> tuple[EditEffect, dict[int, Shares]]:
    """`after` is of an edited `graph`. `before` may be of a like place, whose nodes have other names."""
    names = {old.name: node.name for old, node in zip(before.graph.nodes, graph.nodes, strict=True)}
    shares = _layer_shares(before, after, names)
    positions = {index: shares[node.name] for index, node in enumerate(graph.nodes) if node.name in shares}
    return EditEffect.between(before, after), positions


def _layer_shares(before: Estimate, after: Estimate, new_names: Mapping[str, str] = {}) -> dict[str, Shares]:
    """New layers count towards the layers that go."""
    old = {new_names.get(key, key): figures for key, figures in _figures(before, bool(new_names)).items()}
    new = _figures(after, bool(new_names))
    shares = {key: _ratios([new[key]], [figures]) for key, figures in old.items() if new.get(key, figures) != figures}
    if gone := [key for key in old if key not in new]:
        replaced = _ratios([figures for key, figures in new.items() if key not in old], [old[key] for key in gone])
        shares |= dict.fromkeys(gone, Shares(*(min(share, 1) for share in replaced)))
    return shares


def _figures(estimate: Estimate, is_excerpt: bool) -> dict[str, tuple[float, ...]]:
    """In the order of `Shares`. An excerpt's conversions are not the network's."""
    figures: dict[str, tuple[float, ...]] = {}
    for item in estimate.layers:
        if item.layer.nodes or not is_excerpt:
            key, own = layer_key(item), (item.latency_us, item.weight_bytes, output_bytes(item), item.ddr_bytes)
            figures[key] = tuple(map(add, figures[key], own)) if key in figures else own
    return figures


def output_bytes(item: LayerEstimate) -> int:
    return sum(buffer.size_bytes for buffer in item.task.outputs)


def _ratios(new: Sequence[Sequence[float]], old: Sequence[Sequence[float]]) -> Shares:
    totals = ((sum(row[index] for row in new), sum(row[index] for row in old)) for index in range(len(Shares._fields)))
    return Shares(*(after / before if before else 1 for after, before in totals))


def _outlines(survey: NetworkSurvey, graph: Graph, excerpt: Excerpt, edit: Edit) -> tuple[Hashable, Hashable]:
    """All that the estimates of `graph` and of `edit` in it depend on, with numbers in place of names."""
    numbers: dict[str, int] = {}

    def outline(node: Node) -> Hashable:
        tensors = [
            (numbers.setdefault(tensor.name, len(numbers)), tensor.shape, tensor.dtype, tensor.constant, tensor.scalar)
            for tensor in node.inputs + node.outputs
        ]
        weight_types = tuple([tensor.quantised_dtype for tensor in node.inputs])
        return node.op, survey.is_denied(node), repr(node.attributes), weight_types, *tensors

    nodes = tuple([(outline(node), survey.settings_of(node)) for node in graph.nodes])
    in_l3, in_ddr, outputs = (frozenset([numbers[name] for name in names]) for names in (*excerpt, graph.output_names))
    place = nodes, in_l3, in_ddr, outputs
    removed = tuple([numbers[node.outputs[0].name] for node in edit.removed])
    widths = tuple([(numbers[name], width) for name, width in edit.widths.items()])
    return place, (removed, tuple(map(outline, edit.added)), widths)


def _runs_of_fallbacks(survey: NetworkSurvey, sites: Sequence[Site]) -> Iterator[list[Site]]:
    """The best site for each fallback, in groups of two or more whose Arm layers feed each other directly."""
    offloading = without_clashes(sorted((site for site in sites if site.fallbacks_removed > 0), key=LATENCY)[::-1])
    layers = {site: _arm_layer_nodes(survey, site.edit) for site in offloading}
    writers = {tensor.name: site for site in offloading for node in layers[site] for tensor in node.outputs}
    neighbours: dict[Site, list[Site]] = {site: [] for site in offloading}
    for site in offloading:
        for source in (writers[t.name] for node in layers[site] for t in node.inputs if t.name in writers):
            neighbours[site].append(source)
            neighbours[source].append(site)
    for first in offloading:
        run, pending = [], [first]
        while pending:
            if (site := pending.pop()) in neighbours:
                run.append(site)
                pending += neighbours.pop(site)
        if len(run) > 1:
            yield sorted(run, key=lambda site: survey.positions[site.edit.subject])


def _arm_layer_nodes(survey: NetworkSurvey, edit: Edit) -> list[Node]:
    items = {item.name: item for node in edit.removed if (item := survey.layer_of.get(node.name))}
    return [node for item in items.values() if item.on_arm for node in item.layer.source_nodes]


def _as_one_change(run: Sequence[Site]) -> ChangeType:
    changes = sorted({site.change for site in run}, key=lambda change: change.key)
    if len(changes) == 1:
        return changes[0]
    return ChangeType(
        "+".join(change.key for change in changes),
        "Offload neighbouring layers",
        "These save the most when made together. " + " ".join(f"{change.title}: {change.how}" for change in changes),
        _finds_nothing,
        all(change.exact for change in changes),
    )


def _finds_nothing(survey: NetworkSurvey) -> Iterable[Edit]:
    return ()
