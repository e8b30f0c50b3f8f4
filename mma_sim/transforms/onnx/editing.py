"""The steps that rewriting and lowering share, on a model in onnx_ir's form."""

import logging
from collections.abc import Container, Iterable, Iterator, Sequence

import onnx
import onnx_ir as ir

from mma_sim.errors import InputError
from mma_sim.transforms.edits.edit import Array

FIRST_IR_WITH_FREE_INITIALIZERS = 4  # before it, each initializer is also listed as an input

# Unless the application sets up logging, onnx_ir's warnings would reach the terminal, some with a traceback.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())


def parsed(source: onnx.ModelProto) -> ir.Model:
    """An editable form of `source`. It shares the weights, and editing it leaves `source` as it is."""
    try:
        return ir.serde.deserialize_model(source)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise InputError(f"onnx_ir cannot read the model, so it cannot be rewritten: {cause}") from None


def serialized(model: ir.Model, source: onnx.ModelProto) -> onnx.ModelProto:
    """`model` as a ModelProto, with the parts of its `source` that onnx_ir drops or fills in."""
    result = ir.serde.serialize_model(model)
    graph = result.graph
    unrecorded = model.graph.initializers.keys() - {info.name for info in source.graph.value_info}
    for index in reversed(range(len(graph.value_info))):
        if graph.value_info[index].name in unrecorded:
            del graph.value_info[index]
    del graph.output[:]
    graph.output.extend(source.graph.output)
    output_names = {info.name for info in graph.output}
    graph.value_info.extend(info for info in source.graph.value_info if info.name in output_names)
    graph.sparse_initializer.extend(source.graph.sparse_initializer)
    result.training_info.extend(source.training_info)
    return result


def standard_opset(model: ir.Model | ir.Function) -> int:
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx", 1))


def label(node: ir.Node) -> str:
    """The name that the node has in a Graph."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)


def operands(node: ir.Node) -> Iterator[ir.Value]:
    """What `node` reads, with the outer tensors that its subgraphs read."""
    yield from filter(None, node.inputs)
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH and (body := attribute.value) is not None:
            yield from (value for inner in body for value in operands(inner) if value.graph is not body)


def upstream(values: Iterable[ir.Value], stops: Container[str | None] = ()) -> list[ir.Node]:
    """The nodes that `values` are computed from, going back no further than the tensors named in `stops`."""
    found: dict[ir.Node, None] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.name not in stops and (node := value.producer()) is not None and node not in found:
            found[node] = None
            pending += operands(node)
    return list(reversed(found))


def stored_array(value: ir.Value | None) -> "Array | None":
    """The contents of an initializer or a Constant. None for a tensor that is computed."""
    while value is not None and (node := value.producer()) is not None and node.op_type == "Identity":
        value = node.inputs[0]
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def take_over(old: Sequence[ir.Value], new: Sequence[ir.Value]) -> None:
    """Give each new tensor the old one's name, type, metadata and consumers."""
    for before, after in zip(old, new, strict=True):
        after.name, after.type, after.shape = before.name, before.type, before.shape
        after.doc_string = before.doc_string
        after.metadata_props.update(before.metadata_props)
        after.meta.update(before.meta)
        if before.is_graph_output() and before.graph is not None:
            outputs = before.graph.outputs
            for index in [index for index, output in enumerate(outputs) if output is before]:
                outputs[index] = after
        for reader, index in tuple(before.uses()):
            reader.replace_input_with(index, after)


def remove_unused(values: Iterable[ir.Value | None]) -> None:
    """Take out those of `values` that nothing reads, and then whatever served only them.

    onnx_ir's own pass would also take out the dead nodes that the file came with.
    """
    pending = list(filter(None, values))
    while pending:
        value = pending.pop()
        node, graph = value.producer(), value.graph
        if graph is None or any(map(_is_used, [value] if node is None else node.outputs)):
            continue
        if node is not None:
            pending += operands(node)
            graph.remove(node, safe=True)
        elif value.is_initializer() and value.name:
            del graph.initializers[value.name]
            if value.is_graph_input():
                graph.inputs.remove(value)


def _is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()
