"""A Graph as JSON lines: the form of every graph that ships. It is internal, not a format for users.

The first line holds the graph's name, its inputs and outputs, and what its ONNX file said of itself. Each further line
is a node. A tensor or node is the list of its fields, without the last ones where they have their defaults. A tensor
that has appeared already is only its name.
"""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from mma_sim.graphs.graph import DeclaredInput, Graph, Node, OnnxFile, Tensor


def graph_to_text(graph: Graph) -> str:
    written: dict[str, Tensor] = {}

    def entries(tensors: tuple[Tensor, ...]) -> list[object]:
        found: list[object] = []
        for tensor in tensors:
            # One weight may be read under one name at two shapes, as when it is transposed.
            found.append(tensor.name if written.get(tensor.name) == tensor else _field_values(tensor))
            written[tensor.name] = tensor
        return found

    rows: list[object] = [[graph.name, entries(graph.inputs), entries(graph.outputs), graph.onnx_file]]
    for node in graph.nodes:
        name, op, inputs, outputs, *others = _field_values(node)
        rows.append([name, op, entries(inputs), entries(outputs), *others])
    return "".join(json.dumps(row, separators=(",", ":"), sort_keys=True) + "\n" for row in rows)


def read_graph_file(path: Path) -> Graph:
    known: dict[str, Tensor] = {}

    def tensors(entries: list[Any]) -> tuple[Tensor, ...]:
        found = []
        for entry in entries:
            tensor = known[entry] if isinstance(entry, str) else Tensor(*_tupled(entry))
            known[tensor.name] = tensor
            found.append(tensor)
        return tuple(found)

    def node(name: str, op: str, inputs: list[Any], outputs: list[Any], attributes: Any, *others: Any) -> Node:
        attributes = {key: _tupled(value) for key, value in attributes.items()}
        return Node(name, op, tensors(inputs), tensors(outputs), attributes, *_tupled(list(others)))

    header, *rows = json.loads("[" + ",".join(path.read_text(encoding="utf-8").splitlines()) + "]")
    name, inputs, outputs, onnx_file = header
    ends = tensors(inputs), tensors(outputs)
    nodes = tuple([node(*row) for row in rows])
    return Graph(name, *ends, nodes, onnx_file=onnx_file and _onnx_file(*_tupled(onnx_file)), nodes_as_read=nodes)


def _field_values(item: Tensor | Node) -> list[Any]:
    kept = list(fields(item))
    while getattr(item, kept[-1].name) == kept[-1].default:
        kept.pop()
    return [getattr(item, field.name) for field in kept]


def _onnx_file(opset: int, ir_version: int, inputs: tuple[Any, ...]) -> OnnxFile:
    return OnnxFile(opset, ir_version, tuple(DeclaredInput(*entry) for entry in inputs))


def _tupled(value: Any) -> Any:
    if type(value) is not list:
        return value
    return tuple([_tupled(item) if type(item) is list else item for item in value])
