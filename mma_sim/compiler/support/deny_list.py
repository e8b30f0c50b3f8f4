"""TIDL's deny list: the operators and nodes that the user sends to the Arm cores."""

import fnmatch
import glob
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.patterns import find_patterns
from mma_sim.compiler.support.rules import rules_for
from mma_sim.errors import InputError, unknown_name
from mma_sim.graphs.graph import Graph, Node


class DenyList:
    """An entry is a node's name or an operator, with * for any text. An operator may be written in any letter case.

    Entries are held against the network as it was read, so one may name a node that a cut or an edit has removed.
    """

    def __init__(self, graph: Graph, deployment: Deployment) -> None:
        self._graph, self._deployment = graph, deployment
        self._tests: list[Callable[[str], object]] = []
        if deployment.deny:
            nodes = graph.nodes_as_read or graph.nodes
            names = dict.fromkeys(name for node in nodes for name in _names_of(node))
            self._tests = [self._test_for(entry, names) for entry in deployment.deny]

    def denies_name(self, name: str) -> bool:
        return any(test(name) for test in self._tests)

    def denies(self, node: Node) -> bool:
        """A node that stands for several is denied with any of them."""
        nodes = (node, *node.parts) if self._tests else ()
        return any(self.denies_name(name) for each in nodes for name in _names_of(each))

    def denied_nodes(self) -> set[str]:
        """A decomposition's operator, such as Swish, denies all its nodes, since that is what its layer is called."""
        if not self._tests:
            return set()
        patterns = [pattern for pattern in find_patterns(self._graph) if self.denies_name(pattern.op)]
        parts = {part.name for pattern in patterns for part in pattern.parts}
        return parts | {node.name for node in self._graph.nodes if self.denies(node)}

    def _test_for(self, entry: str, names: Iterable[str]) -> Callable[[str], object]:
        matches = name_test(entry)
        if any(map(matches, names)):
            return matches
        for known in (lambda: _tidl_operators(self._deployment), _onnx_operators):  # onnx loads only if it must
            if any(map(matches, known())):
                return matches
            if operator := next((op for op in known() if op.lower() == entry.lower()), None):
                return operator.__eq__
        if self._graph.nodes_as_read:
            raise _unknown_entry(entry, [self._graph], self._deployment)
        return matches


def name_test(entry: str) -> Callable[[str], object]:
    """Whether a name is `entry`, in which only * is special."""
    return re.compile(fnmatch.translate("*".join(map(glob.escape, entry.split("*"))))).match


def deployments_for(graphs: Sequence[Graph], deployment: Deployment) -> list[Deployment]:
    """`deployment` for each of several networks, with the entries that apply to it. An entry must apply to one."""
    applying = [[entry for entry in deployment.deny if names_something(entry, graph, deployment)] for graph in graphs]
    for entry in deployment.deny:
        if not any(entry in entries for entries in applying):
            raise _unknown_entry(entry, graphs, deployment)
    return [replace(deployment, deny=tuple(entries)) for entries in applying]


def names_something(entry: str, graph: Graph, deployment: Deployment) -> bool:
    """Whether `entry` is an operator, or matches a node of `graph` as it was read."""
    try:
        DenyList(graph, replace(deployment, deny=(entry,)))
    except InputError:
        return False
    return True


def _unknown_entry(entry: str, graphs: Iterable[Graph], deployment: Deployment) -> InputError:
    names = [name for graph in graphs for node in graph.nodes_as_read for name in _names_of(node)]
    return unknown_name("operator or node to deny", entry, [*sorted(_tidl_operators(deployment)), *names])


def _tidl_operators(deployment: Deployment) -> list[str]:
    return [*rules_for(deployment).by_op.keys() - {"*", "Depthwise"}, "DetectionOutput"]


def _names_of(node: Node) -> tuple[str, ...]:
    return (node.name, node.op, node.written_as) if node.written_as else (node.name, node.op)


@cache
def _onnx_operators() -> list[str]:
    import onnx.defs

    return [schema.name for schema in onnx.defs.get_all_schemas()]
