"""Which layers TIDL runs on the C7x, and how the rest cut the graph into subgraphs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mma_sim.cost_models.offload.checks import Scope
from mma_sim.cost_models.offload.rules import Refusal, Release, first_broken, release_for
from mma_sim.cost_models.offload.subgraphs import Step, crossing_values, split
from mma_sim.cost_models.precision import Precision
from mma_sim.graphs.fusion import Network, is_view
from mma_sim.graphs.graph import Graph
from mma_sim.graphs.layers import MATRIX_KINDS, Kind, Layer
from mma_sim.targets import Target

__all__ = ["SUBGRAPH_LIMIT", "Offload", "Refusal", "plan_offload"]

SUBGRAPH_LIMIT = "subgraph-limit"  # the rule of a layer that is refused only because there are too many subgraphs

Findings = dict[str, tuple[Refusal, ...]]


@dataclass(frozen=True)
class Offload:
    release: str
    refusals: Mapping[str, tuple[Refusal, ...]]  # by layer name, for each layer with a node on the Arm cores
    crossing_values: int  # converted and copied between the Arm cores and the C7x, inputs and outputs included
    warnings: Mapping[str, tuple[Refusal, ...]]  # by layer name: accepted, but in doubt
    subgraphs: Mapping[str, int]  # by layer name, numbered from 0; a layer on the Arm cores is absent
    subgraphs_needed: int  # were there no limit
    max_subgraphs: int  # the layers of any further ones are among the refusals

    @property
    def subgraph_count(self) -> int:
        return min(self.subgraphs_needed, self.max_subgraphs)

    @property
    def too_many_subgraphs(self) -> bool:
        return self.subgraphs_needed > self.max_subgraphs

    def verdicts(self, graph: Graph, layers: Sequence[Layer]) -> list[dict[str, object]]:
        """Where each node of `graph` runs. One that only reshapes or casts an input has no layer."""
        owners = {node.name: layer.name for layer in layers for node in layer.source_nodes}
        broken = {why.node: why.rule for whys in self.refusals.values() for why in reversed(whys)}
        rows: list[dict[str, object]] = []
        for node in graph.nodes:
            layer, rule = owners.get(node.name), broken.get(node.name)
            subgraph = None if rule or layer is None else self.subgraphs.get(layer)
            side = "arm" if layer and subgraph is None else "c7x"
            rows.append(
                {"name": node.name, "op": node.op, "layer": layer, "runs_on": side, "subgraph": subgraph, "rule": rule}
            )
        return rows


def plan_offload(network: Network, target: Target, precision: Precision) -> Offload:
    release = release_for(target.core, target.mma_side)
    refusals, warnings = _judge(release, Scope(network, target, precision))
    layers = network.layers
    if layers and not refusals and _within_node_limit(network, release):
        values = sum(tensor.elements for tensor in network.inputs + network.outputs)
        subgraphs = {layer.node.name: 0 for layer in layers}
        return Offload(release.name, {}, values, warnings, subgraphs, 1, release.max_subgraphs)
    owned_steps = [(layer, step) for layer in layers for step in _steps(layer, refusals.get(layer.name, ()))]
    steps = [step for _, step in owned_steps]
    numbers = split(steps, _node_limit(network, release))
    needed = len(set(numbers) - {None})
    subgraphs = {}
    for index, (layer, _) in enumerate(owned_steps):
        if (number := numbers[index]) is not None and number >= release.max_subgraphs:
            numbers[index] = None
            refusals[layer.name] = (*refusals.get(layer.name, ()), _past_the_limit(layer, release, needed))
        elif number is not None:
            subgraphs[layer.name] = number
    values = crossing_values(steps, numbers, network.outputs)
    return Offload(release.name, refusals, values, warnings, subgraphs, needed, release.max_subgraphs)


def _judge(release: Release, scope: Scope) -> tuple[Findings, Findings]:
    """The refusals and the warnings, by layer name."""
    refusals: Findings = {}
    warnings: Findings = {}
    unconstrained = {op for op, rules in release.rules.items() if not rules}
    for layer in scope.network.layers:
        for whole in layer.nodes:
            parts = whole.attributes.get("parts")
            if whole.op in (release.patterns if parts else unconstrained):
                continue
            for node in parts or (whole,):
                if broken := first_broken(node, layer, release, scope):
                    findings = warnings if broken[0].warning else refusals
                    findings[layer.name] = (*findings.get(layer.name, ()), broken[1])
    return refusals, warnings


def _steps(layer: Layer, refusals: tuple[Refusal, ...]) -> list[Step]:
    """A refused node takes its layer to the Arm cores, unless it is only a cast or reshape of the layer's result."""
    refused = {refusal.node for refusal in refusals}
    only_views = bool(refused) and refused <= {node.name for node in layer.nodes if is_view(node)}
    step = Step(layer.inputs, layer.outputs, bool(refused) and not only_views, _node_count(layer))
    return [step, Step(layer.outputs, layer.outputs, True, 0)] if only_views else [step]


def _node_count(layer: Layer) -> int:
    """Without what exporters fold away, or the tail that the detection layer replaces."""
    if layer.kind is Kind.DETECTION:
        return 1
    folded = ("Identity", "Dropout", "BatchNormalization") if layer.kind in MATRIX_KINDS else ("Identity", "Dropout")
    return sum(node.op not in folded for node in layer.source_nodes)


def _node_limit(network: Network, release: Release) -> int:
    quantised = any(node.op == "DequantizeLinear" for layer in network.layers for node in layer.nodes)
    return release.max_quantised_nodes if quantised else release.max_nodes


def _within_node_limit(network: Network, release: Release) -> bool:
    """Most networks are far below it, which a rough count shows quickly."""
    at_most = 0
    for layer in network.layers:
        for node in layer.nodes:
            at_most += len(node.attributes["parts"]) if "parts" in node.attributes else 1
    return at_most <= release.max_nodes or sum(map(_node_count, network.layers)) <= _node_limit(network, release)


def _past_the_limit(layer: Layer, release: Release, needed: int) -> Refusal:
    return Refusal(
        layer.name,
        layer.node.op,
        f"a network may have {release.max_subgraphs} subgraphs of {release.max_nodes} nodes",
        "remove the Arm layers that cut the graph, or split it into several models",
        SUBGRAPH_LIMIT,
        f"it needs {needed}",
    )
