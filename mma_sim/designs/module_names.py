"""The names that an estimate gives a PyTorch module's nodes, as those that its export gives them."""

from collections import defaultdict
from collections.abc import Sequence

from mma_sim.compiler.support.deny_list import name_test
from mma_sim.graphs.graph import Graph, Node


def exported_names(entries: Sequence[str], captured: Graph, exported: Graph) -> tuple[str, ...]:
    """`entries`, with each that names nodes of `captured` only replaced by the same nodes of `exported`."""
    counterparts = _counterparts(captured, exported)
    names: list[str] = []
    for entry in entries:
        matches = name_test(entry)
        found = [counterparts[node.name] for node in captured.nodes if matches(node.name)]
        if found and all(found) and not any(matches(node.name) or matches(node.op) for node in exported.nodes):
            names += (node.name for nodes in found for node in nodes)
        else:
            names.append(entry)
    return tuple(dict.fromkeys(names))


def _counterparts(captured: Graph, exported: Graph) -> dict[str, list[Node]]:
    """The exported nodes for each captured node's name; none where they cannot be told."""
    by_module: dict[str, list[Node]] = defaultdict(list)
    for node in exported.nodes:
        by_module[node.module_path].append(node)
    # A module that is one node gives that node its name. Other nodes are paired in order, by module and operator.
    found = {node.name: by_module[node.name] for node in captured.nodes}
    exported_groups = _by_module_and_operator(exported)
    for key, nodes in _by_module_and_operator(captured).items():
        if len(nodes) == len(exported_groups[key]):
            found |= {node.name: [other] for node, other in zip(nodes, exported_groups[key], strict=True)}
    for node in captured.nodes:
        writer = captured.producers.get(node.inputs[0].name)
        if node.op == "BatchNormalization" and writer and not found[node.name]:
            found[node.name] = found[writer.name]  # the export folded it into that convolution
    return found


def _by_module_and_operator(graph: Graph) -> dict[tuple[str, str], list[Node]]:
    groups: dict[tuple[str, str], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        groups[node.module_path, node.op].append(node)
    return groups
