"""A Graph as JSON lines: the form in which the built-in designs ship. It is internal, not a format for users.

The first line is the graph's name, inputs and outputs, and each further line is a node. A tensor is spelled out where
it first appears, and is only its name after that.
"""

import json
from dataclasses import astuple
from pathlib import Path
from typing import Any

from mma_sim.graphs.graph import Graph, Node, Tensor


def graph_to_text(graph: Graph) -> str:
    written: set[str] = set()

    def spell(tensors: tuple[Tensor, ...]) -> list[object]:
        entries: list[object] = []
        for tensor in tensors:
            entries.append(tensor.name if tensor.name in written else astuple(tensor))
            written.add(tensor.name)
        return entries

    rows: list[object] = [[graph.name, spell(graph.inputs), spell(graph.outputs)]]
    rows += [
        [node.name, node.op, spell(node.inputs), spell(node.outputs), dict(node.attributes), node.module_path]
        for node in graph.nodes
    ]
    return "".join(json.dumps(row, separators=(",", ":"), sort_keys=True) + "\n" for row in rows)


def read_graph_file(path: Path) -> Graph:
    known: dict[str, Tensor] = {}

    def tensors(entries: list[Any]) -> tuple[Tensor, ...]:
        for entry in entries:
            if not isinstance(entry, str):
                known[entry[0]] = Tensor(*_tupled(entry))
        return tuple([known[entry if isinstance(entry, str) else entry[0]] for entry in entries])

    (name, inputs, outputs), *rows = json.loads("[" + ",".join(path.read_text(encoding="utf-8").splitlines()) + "]")
    ends = tensors(inputs), tensors(outputs)
    nodes = [
        Node(
            node_name, op, tensors(reads), tensors(writes), {k: _tupled(v) for k, v in attributes.items()}, module_path
        )
        for node_name, op, reads, writes, attributes, module_path in rows
    ]
    return Graph(name, *ends, tuple(nodes), nodes_as_read=tuple(nodes))


def _tupled(value: Any) -> Any:
    return tuple([_tupled(item) for item in value]) if isinstance(value, list) else value
