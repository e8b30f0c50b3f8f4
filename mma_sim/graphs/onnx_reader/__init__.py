"""Reads an ONNX model as a Graph with static shapes, without the values of its weights. See docs/models.md."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mma_sim.errors import InputError
from mma_sim.graphs.cutting import leading_to
from mma_sim.graphs.graph import DeclaredInput, Graph, Node, OnnxFile, Shape, Tensor, shape_text
from mma_sim.graphs.onnx_reader import inputs
from mma_sim.graphs.onnx_reader.constants import ConstantEvaluator
from mma_sim.graphs.onnx_reader.control_flow import CONTROL_FLOW, function_expansions
from mma_sim.graphs.onnx_reader.decompositions import DECOMPOSITIONS
from mma_sim.graphs.onnx_reader.external_data import external_files
from mma_sim.graphs.onnx_reader.loading import load_structure
from mma_sim.graphs.onnx_reader.ordering import FileNode, live_nodes
from mma_sim.graphs.onnx_reader.protos import NodeSource, dtype_name, parsed_node
from mma_sim.graphs.onnx_reader.scopes import NameScope
from mma_sim.graphs.onnx_reader.sequences import SEQUENCES, tensors_in
from mma_sim.graphs.onnx_reader.tracer import ShapeTracer, opset_versions
from mma_sim.graphs.onnx_reader.values import OnnxValue
from mma_sim.parsing import Size

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto

_MAX_NODES_HELD_PARSED = 4000  # in a larger graph, memory matters more than parsing each node twice


def read_onnx(path: Path, input_shapes: Mapping[str, Shape] = {}, size: Size | None = None) -> Graph:
    """The Graph of an ONNX file.

    `input_shapes` replaces inputs' shapes by name, where "" means the first input. `size` sets only the image's.
    """
    path = Path(path)
    encoded: list[bytes] = []
    model = load_structure(path, encoded)
    try:
        nodes = encoded if len(encoded) > _MAX_NODES_HELD_PARSED else list(map(parsed_node, encoded))
        graph = _read(model, [*nodes, *model.graph.node], path.stem, input_shapes, size, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return replace(graph, source_files=(path, *external_files(model.graph, path.parent)))


def graph_from_proto(
    model: "ModelProto", name: str, input_shapes: Mapping[str, Shape] = {}, size: Size | None = None
) -> Graph:
    """The Graph of a model in memory, which is left unchanged. See `read_onnx`."""
    return _read(model, model.graph.node, name, input_shapes, size, None)


def _read(
    model: "ModelProto",
    nodes: Sequence[NodeSource],
    name: str,
    given: Mapping[str, Shape],
    size: Size | None,
    folder: Path | None,
) -> Graph:
    graph, opsets = model.graph, opset_versions(model.opset_import)
    if not opsets:
        raise InputError("the model names no opset, so the file may be truncated")
    output_names = list(dict.fromkeys(info.name for info in graph.output))
    if not output_names:
        raise InputError("the model has no outputs")
    file_nodes = live_nodes(nodes, output_names)
    tracer = ShapeTracer(
        ConstantEvaluator(folder),
        {**DECOMPOSITIONS, **SEQUENCES, **CONTROL_FLOW, **function_expansions(model, file_nodes)},
    )
    scope = NameScope(opsets, [graph.input, graph.value_info, graph.output])
    tracer.add_initializers(graph, scope)
    real_inputs, declared = _add_inputs(tracer, graph, scope, file_nodes, given, size)
    try:
        tracer.run(file_nodes, scope)
        outputs = tuple(tensor for output in output_names for tensor in _output_tensors(tracer, scope, output))
        # Some nodes' results served only to work out shapes.
        kept = tuple(leading_to(tracer.nodes, outputs))
        file = OnnxFile(opsets.get("", 0), model.ir_version, declared)
        result = Graph(name, real_inputs, outputs, kept, onnx_file=file, nodes_as_read=kept)
        _check_not_empty(result)
        if tracer.resized and any(node.op == "Resize" for node in kept):
            _check_resizes_follow(result, _at_own_shapes(model, nodes, folder))
        return result
    except InputError as error:
        if not tracer.resized and not given and not size:
            raise
        shapes = ", ".join(f"'{tensor.name}' at {shape_text(tensor.shape)}" for tensor in real_inputs)
        advice = "; the file was exported for another shape, so export it again at this one" if tracer.resized else ""
        raise InputError(f"with the input {shapes}, {error}{advice}") from None


def _add_inputs(
    tracer: ShapeTracer,
    graph: "GraphProto",
    scope: NameScope,
    file_nodes: list[FileNode],
    given: Mapping[str, Shape],
    size: Size | None,
) -> tuple[tuple[Tensor, ...], tuple[DeclaredInput, ...]]:
    """Put the inputs that something reads into `scope`. Return those that are not weights, as read and as declared."""
    infos = {info.name: info for info in graph.input if info.name not in scope.values}
    if len(infos) > 1:
        read = {name for file_node in file_nodes for name in file_node.needs}.union(
            given, (info.name for info in graph.output)
        )
        infos = {name: info for name, info in infos.items() if name in read}
    if not infos or "" in infos:
        raise InputError("the model has no inputs, or one without a name")
    declared = inputs.declared_shapes(list(infos.values()))
    weights = {
        name: shape
        for name, shape in inputs.weight_inputs(declared, scope.values, file_nodes).items()
        if name not in given
    }
    real = {name: shape for name, shape in declared.items() if name not in weights}
    shapes, tracer.symbols = inputs.input_shapes(real, given, size, file_nodes)
    tracer.resized = any(inputs.differs(real[name], shape) for name, shape in shapes.items())
    for name, shape in {**shapes, **weights}.items():
        dtype = dtype_name(infos[name].type.tensor_type.elem_type)
        scope.values[name] = OnnxValue(Tensor(tracer.tensor_names.take(name), shape, dtype, name in weights))
    tensors = {name: scope.values[name].tensor for name in shapes}
    return tuple(tensors.values()), tuple(DeclaredInput(t.name, real[name], t.dtype) for name, t in tensors.items())


def _output_tensors(tracer: ShapeTracer, scope: NameScope, name: str) -> list[Tensor]:
    """A graph output under its own name, even where it only passes on another tensor. A sequence gives its items."""
    value = scope.find(name)
    tensor = tracer.graph_tensor(value)
    if value.items is not None:
        return [tracer.graph_tensor(item) for item in tensors_in([value])]
    if tensor.name == name:
        return [tensor]
    renamed = replace(tensor, name=tracer.tensor_names.take(name))
    if not tensor.constant:
        tracer.nodes.append(Node(tracer.node_names.take(name), "Identity", (tensor,), (renamed,)))
    return [renamed]


def _at_own_shapes(model: "ModelProto", nodes: Sequence[NodeSource], folder: Path | None) -> Sequence[Node]:
    """Its nodes at the input shapes that the file fixes; none if it leaves some open."""
    try:
        return _read(model, nodes, "", {}, None, folder).nodes
    except InputError:
        return ()


def _check_resizes_follow(graph: Graph, as_exported: Sequence[Node]) -> None:
    """An exporter writes a Resize's size as a constant, which would leave all after it at the old input's size."""
    originals = {node.name: node for node in as_exported if node.op == "Resize"}
    for node in graph.nodes:
        if node.op == "Resize" and (old := originals.get(node.name)):
            shapes = (each.shape for each in (old.inputs[0], old.outputs[0], node.inputs[0], node.outputs[0]))
            for old_source, old_result, source, result in zip(*shapes, strict=False):
                if result == old_result and abs(old_result * source / old_source - result) >= 1:
                    fixed = shape_text(node.outputs[0].shape)
                    raise InputError(f"node '{node.name}' (Resize): the file fixes its output at {fixed}")


def _check_not_empty(graph: Graph) -> None:
    for node in graph.nodes:
        for tensor in node.outputs:
            if 0 in tensor.shape and (tensor.name in graph.consumers or tensor.name in graph.output_names):
                raise InputError(f"node '{node.name}' ({node.op}): its output is empty ({shape_text(tensor.shape)})")
