"""Sequences and optionals. They are followed item by item, so the Graph holds only tensors."""

from collections.abc import Iterable, Mapping

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Tensor
from mma_sim.graphs.onnx_reader.limits import MAX_SEQUENCE_LENGTH
from mma_sim.graphs.onnx_reader.ordering import FileNode
from mma_sim.graphs.onnx_reader.scopes import NameScope
from mma_sim.graphs.onnx_reader.tracer import Expansion, Results, ShapeTracer
from mma_sim.graphs.onnx_reader.values import OnnxValue, OperatorCall, listed_value


def tensors_in(values: Iterable[OnnxValue | None]) -> list[OnnxValue]:
    """`values`, with each sequence replaced by its items."""
    return [item for value in values if value for item in ((value,) if value.items is None else value.items)]


def sequence_value(name: str, items: Iterable[OnnxValue | None], bounded: bool) -> OnnxValue:
    listed = tuple(tensors_in(items))
    _check_length(len(listed))
    return OnnxValue(Tensor(name, ()), items=listed, bounded=bounded)


def _check_length(length: int) -> None:
    if length > MAX_SEQUENCE_LENGTH:
        raise InputError(f"a sequence of {length:,} tensors is longer than the limit of {MAX_SEQUENCE_LENGTH:,}")


def _items(call: OperatorCall) -> list[OnnxValue]:
    if (items := call.input(0).items) is None:
        raise InputError(f"'{call.input(0).tensor.name}' is not a sequence")
    return list(items)


def _position(call: OperatorCall, index: int, last: int) -> int:
    """The position that input `index` gives, from the front. It is `last` if that input is absent."""
    length = len(_items(call))
    positions = call.required_integers(index) if call.has(index) else (last,)
    if len(positions) != 1 or not -length <= positions[0] <= last or last < 0:
        raise InputError(f"a sequence of {length} tensors has no position {list(positions[:32])}")
    return positions[0] + length if positions[0] < 0 else positions[0]


def _construct(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    return [sequence_value(call.output_names[0], call.inputs, call.bounded)]


def _edit(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    items = _items(call)
    if call.op == "SequenceInsert":
        items.insert(_position(call, 2, len(items)), call.input(1))
    else:
        del items[_position(call, 1, len(items) - 1)]
    return [sequence_value(call.output_names[0], items, call.bounded)]


def _at(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    items = _items(call)
    return [items[_position(call, 1, len(items) - 1)]]


def _length(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    return [
        listed_value(tracer.tensor_names.take(call.output_names[0]), (len(_items(call)),), (), bounded=call.bounded)
    ]


def _split(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    name, axis = call.output_names[0], call.settle_axis(0, len(call.shape()))
    dim, sizes = call.shape()[axis], call.required_integers(1) if call.has(1) else (1,)
    if not call.has(1) or not call.shape(1):
        if (size := sizes[0]) < 1:
            raise InputError(f"it cannot split into parts of {size}")
        _check_length(dim // size)
        sizes = tuple(min(size, dim - start) for start in range(0, dim, size))
    tracer.count_nodes(len(sizes))
    names = [f"{name}/{index}" for index in range(len(sizes))]
    parts = tracer.apply(call, "Split", call.inputs[:1], names, axis=axis, split=sizes) if sizes else []
    if not call.has(1) and not call.attributes.get("keepdims", 1):
        parts = [tracer.apply(call, "Squeeze", [part], [f"{name}/item"], axes=(axis,))[0] for part in parts]
    return [sequence_value(name, parts, call.bounded)]


def _concat(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    name, axis = call.output_names[0], call.required("axis")
    parts: Results = _items(call)
    if call.attributes.get("new_axis"):
        parts = [tracer.apply(call, "Unsqueeze", [part], [f"{name}/item"], axes=(axis,))[0] for part in parts]
    return tracer.apply(call, "Concat", parts, [name], axis=axis)


def _identity(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    if call.input(0).items is not None:
        return call.inputs[:1]
    return tracer.emit_by_rule(call)


def _optional(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    """An optional is its content, or else an empty sequence."""
    return call.inputs[:1] if call.has(0) else _construct(tracer, call, file_node, scope)


def _has_element(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    present = call.has(0) and call.input(0).items != ()
    return [listed_value(tracer.tensor_names.take(call.output_names[0]), (present,), (), "bool")]


SEQUENCES: Mapping[tuple[str, str], Expansion] = {
    ("", "ConcatFromSequence"): _concat,
    ("", "Identity"): _identity,
    ("", "Optional"): _optional,
    ("", "OptionalGetElement"): _optional,
    ("", "OptionalHasElement"): _has_element,
    ("", "SequenceAt"): _at,
    ("", "SequenceConstruct"): _construct,
    ("", "SequenceEmpty"): _construct,
    ("", "SequenceErase"): _edit,
    ("", "SequenceInsert"): _edit,
    ("", "SequenceLength"): _length,
    ("", "SplitToSequence"): _split,
}
