"""Part of a graph, as a graph of its own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from mma_sim.errors import InputError, unknown_name
from mma_sim.graphs.graph import Graph, Node, Tensor


def cut_graph(graph: Graph, start: Sequence[str] = (), end: Sequence[str] = ()) -> Graph:
    """The nodes that follow from `start` and lead to `end`. If either is empty, that end stays as it is.

    A name is a node's, a tensor's or a PyTorch module's path. A named node or module is kept, and a named tensor is
    where the cut runs. Tensors that come from outside become inputs; those at `end` become the outputs.
    """
    nodes = _following(graph, start) if start else list(graph.nodes)
    written = {tensor.name for node in nodes for tensor in node.outputs}
    outputs = [] if end else [tensor for tensor in graph.outputs if tensor.name in written]
    for name in end:
        found = [tensor for tensor in _results(graph, name) if tensor.name in written]
        if not found:
            raise InputError(f"nothing lies between {_listed(start) or 'the input'} and '{name}'")
        outputs += found
    nodes = leading_to(nodes, outputs)
    if not nodes:
        raise InputError(f"nothing follows {_listed(start)}")
    kept = {node.name for node in nodes}
    for name in start:
        if not any(node.name in kept for node in _first_nodes(graph, name)):
            raise InputError(f"nothing lies between '{name}' and {_listed(end) or 'the output'}")
    return replace(graph, inputs=read_from_outside(nodes), outputs=tuple(dict.fromkeys(outputs)), nodes=tuple(nodes))


def leading_to(nodes: Sequence[Node], results: Iterable[Tensor]) -> list[Node]:
    """Those of `nodes` that `results` depend on, in order."""
    needed = {tensor.name for tensor in results}
    kept = []
    for node in reversed(nodes):
        if any(tensor.name in needed for tensor in node.outputs):
            kept.append(node)
            needed.update(tensor.name for tensor in node.inputs)
    return kept[::-1]


def read_from_outside(nodes: Sequence[Node]) -> tuple[Tensor, ...]:
    """The feature maps that `nodes` read and do not write."""
    written = {tensor.name for node in nodes for tensor in node.outputs}
    return tuple({t.name: t for node in nodes for t in node.feature_inputs if t.name not in written}.values())


def needed_outside(graph: Graph, nodes: Sequence[Node]) -> tuple[Tensor, ...]:
    """The tensors that `nodes` write for the rest of `graph`, or as its outputs."""
    inside = {node.name for node in nodes}
    return tuple(
        tensor
        for node in nodes
        for tensor in node.outputs
        if tensor.name in graph.output_names
        or any(reader.name not in inside for reader in graph.consumers.get(tensor.name, ()))
    )


def _following(graph: Graph, start: Sequence[str]) -> list[Node]:
    first = {node.name for name in start for node in _first_nodes(graph, name)}
    reached: set[str] = set()
    nodes = []
    for node in graph.nodes:
        if node.name in first or any(tensor.name in reached for tensor in node.inputs):
            nodes.append(node)
            reached.update(tensor.name for tensor in node.outputs)
    return nodes


def _first_nodes(graph: Graph, name: str) -> list[Node]:
    found = _named(graph, name)
    return graph.consumers.get(name, []) if isinstance(found, Tensor) else found


def _results(graph: Graph, name: str) -> tuple[Tensor, ...]:
    found = _named(graph, name)
    return (found,) if isinstance(found, Tensor) else needed_outside(graph, found)


def _named(graph: Graph, name: str) -> list[Node] | Tensor:
    """The nodes of the module or node called `name`, or else the tensor. A node is often named after its module."""
    nodes = [node for node in graph.nodes if node.name == name or f"{node.module_path}.".startswith(f"{name}.")]
    if nodes and name:
        return nodes
    tensors = {tensor.name: tensor for node in graph.nodes for tensor in node.feature_inputs + node.outputs}
    if name in tensors:
        return tensors[name]
    paths = [node.module_path.split(".") for node in graph.nodes if node.module_path]
    modules = (".".join(path[:depth]) for path in paths for depth in range(1, len(path) + 1))
    raise unknown_name("node, tensor or module", name, [*modules, *(node.name for node in graph.nodes), *tensors])


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
