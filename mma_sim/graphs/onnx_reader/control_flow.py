"""Functions, If, Loop and Scan. Their bodies are read in line, so that the layers inside them are counted.

Control flow that has to run on the device also leaves a node of its own, from the body's results to its outputs.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Node
from mma_sim.graphs.onnx_reader.limits import MAX_LOOP_PASSES
from mma_sim.graphs.onnx_reader.ordering import FileNode, check_nesting, check_node_count, live_nodes
from mma_sim.graphs.onnx_reader.scopes import NameScope, TensorType
from mma_sim.graphs.onnx_reader.sequences import sequence_value, tensors_in
from mma_sim.graphs.onnx_reader.tracer import (
    Expansion,
    NodeError,
    Results,
    ShapeTracer,
    opset_versions,
    standard_domain,
)
from mma_sim.graphs.onnx_reader.values import OnnxValue, OperatorCall, from_front, listed_value

if TYPE_CHECKING:
    from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

_FunctionKey = tuple[str, str, str]  # domain, name, overload


def function_expansions(model: "ModelProto", file_nodes: Sequence[FileNode]) -> dict[tuple[str, str], Expansion]:
    """An entry for each function that the model defines."""
    functions = {(standard_domain(each.domain), each.name, each.overload): each for each in model.functions}
    if functions:
        _inlined_count((file_node.proto for file_node in file_nodes), functions, {}, 0)
    bodies: dict[_FunctionKey, list[FileNode]] = {}

    def inline(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
        if (key := _function_key(file_node.proto)) not in functions:
            raise InputError(f"the model does not define its overload '{file_node.proto.overload}'")
        if key not in bodies:
            bodies[key] = live_nodes(functions[key].node, functions[key].output)
        return _inline(tracer, call, scope, functions[key], bodies[key])

    return {key[:2]: inline for key in functions}


def _function_key(node: "NodeProto") -> _FunctionKey:
    return standard_domain(node.domain), node.op_type, node.overload


def _inlined_count(
    nodes: Iterable["NodeProto"],
    functions: Mapping[_FunctionKey, "FunctionProto"],
    counts: dict[_FunctionKey, int],
    depth: int,
) -> int:
    """Refuses functions that multiply out past the limits, before any time goes into inlining them."""
    check_nesting(depth)
    total = 0
    for key in map(_function_key, nodes):
        if key in functions and key not in counts:
            counts[key] = _inlined_count(functions[key].node, functions, counts, depth + 1)
        total += 1 + counts.get(key, 0)
        check_node_count(total)
    return total


def _inline(
    tracer: ShapeTracer, call: OperatorCall, caller: NameScope, function: "FunctionProto", body: list[FileNode]
) -> Results:
    check_nesting(caller.depth + 1)
    scope = NameScope(
        {**caller.opsets, **opset_versions(function.opset_import)},
        [function.value_info],
        depth=caller.depth + 1,
        prefix=f"{call.name}/",
        renames=dict(zip(function.output, call.output_names, strict=False)),
        arguments={attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute_protos)},
        values={name: value for name, value in zip(function.input, call.inputs, strict=False) if value},
    )
    if absent := set(function.input) - set(scope.values):
        body = [
            file_node._replace(inputs=tuple("" if name in absent else name for name in file_node.inputs))
            for file_node in body
        ]
    tracer.run([*body], scope)
    return [scope.find(name) for name in function.output]


def _run_subgraph(
    tracer: ShapeTracer,
    graph: "GraphProto",
    outer: NameScope,
    inputs: Sequence[OnnxValue] = (),
    names: Sequence[str] = (),
) -> list[OnnxValue]:
    """The outputs of `graph` on `inputs`. They are called `names`, if those are given."""
    check_nesting(outer.depth + 1)
    if len(graph.input) != len(inputs):
        raise InputError(f"its subgraph takes {len(graph.input)} inputs, not {len(inputs)}")
    outputs = [info.name for info in graph.output]
    renames = dict(zip(outputs, names, strict=False))
    infos = [graph.input, graph.value_info, graph.output]
    scope = NameScope(outer.opsets, infos, outer, outer.depth + 1, outer.prefix, renames, outer.arguments)
    tracer.add_initializers(graph, scope)
    scope.values.update(zip([info.name for info in graph.input], inputs, strict=True))
    file_nodes = live_nodes(graph.node, outputs)
    tracer.count_nodes(len(graph.node) - len(file_nodes) + len(outputs))
    tracer.run(file_nodes, scope)
    return [scope.find(name) for name in outputs]


def _if(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    """The branch that a known condition takes. If the data decides, the branch with more work."""
    branches = call.required("then_branch"), call.required("else_branch")
    if (condition := call.known_scalar(0)) is not None:
        return _run_subgraph(tracer, branches[0 if condition else 1], scope, names=call.output_names)
    start, tried, errors = len(tracer.nodes), [], []
    for branch in branches:
        try:
            results = _run_subgraph(tracer, branch, scope)
            tried.append((tracer.nodes[start:], results))
        except NodeError as error:  # a branch may be for other shapes than these
            errors.append(error)
        del tracer.nodes[start:]
        tracer.count_nodes(0)  # a passed limit is not the branch's own fault
    if not tried:
        raise errors[0]
    nodes, results = max(tried, key=lambda branch: _work(branch[0]))
    tracer.nodes += nodes
    shapes = [[value.tensor.shape for value in tensors_in(results)] for _, results in tried]
    call.bounded |= shapes[0] != shapes[-1]
    return _leave_node(tracer, call, results)


def _work(nodes: Sequence[Node]) -> int:
    """A rough measure that is enough to rank two branches: the elements read and written."""
    return sum(tensor.elements for node in nodes for tensor in node.inputs + node.outputs)


def _loop(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    """Unrolls the passes that are certain to run. If the data decides, it reads one."""
    condition = call.input(1) if call.has(1) else listed_value("condition", (True,), (), "bool")
    carried = [call.input(index) for index in range(2, len(call.inputs))]
    body, trips = _body(call, 1 + len(carried)), call.known_scalar(0)
    counted = isinstance(trips, int) and trips < 2**31 - 1  # a while loop gives the largest integer instead
    if counted:
        most = trips if trips <= MAX_LOOP_PASSES else 1
    else:
        most = 1 if call.has(0) and trips is None else MAX_LOOP_PASSES
    rows: list[list[OnnxValue]] = []
    going = tracer.constants.scalar(condition)
    while len(rows) < most and (going or (going is None and not rows)):
        counter = listed_value(tracer.tensor_names.take(f"{call.name}/pass"), (len(rows),), ())
        results = _run_subgraph(tracer, body, scope, [counter, condition, *carried])
        carried, condition = results[1 : 1 + len(carried)], results[0] if call.has(1) else condition
        rows.append(results[1 + len(carried) :])
        going = tracer.constants.scalar(condition)
    stopped = going is not None and not going
    call.bounded |= not stopped and not (counted and going)
    call.inputs = [*call.inputs[:1], condition]
    return _leave_node(tracer, call, carried, rows, trips if counted and not stopped else len(rows))


def _scan(tracer: ShapeTracer, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
    """A loop over the slices of its last inputs."""
    count = call.required("num_scan_inputs")
    if not 0 < count <= len(call.inputs):
        raise InputError(f"it cannot scan {count} of its {len(call.inputs)} inputs")
    operands = [call.input(index) for index in range(len(call.inputs))]
    carried, axes = operands[:-count], call.attributes.get("scan_input_axes", ()) + (0,) * count
    scanned = list(zip(operands[-count:], axes, strict=False))
    trips = call.shape(len(carried))[from_front(axes[0], len(call.shape(len(carried))))]
    body, rows = _body(call, len(carried)), []
    for index in range(trips if trips <= MAX_LOOP_PASSES else 1):
        counter = listed_value(tracer.tensor_names.take(f"{call.name}/pass"), (index,), ())
        slices = [
            tracer.apply(call, "Gather", [each, counter], [f"{call.name}/slice"], axis=axis) for each, axis in scanned
        ]
        results = _run_subgraph(tracer, body, scope, carried + tensors_in(each[0] for each in slices))
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    call.inputs = []
    return _leave_node(tracer, call, carried, rows, trips)


def _body(call: OperatorCall, least_outputs: int) -> "GraphProto":
    if len(call.required("body").output) < least_outputs:
        raise InputError("its body has too few outputs")
    return call.attributes["body"]


def _leave_node(
    tracer: ShapeTracer,
    call: OperatorCall,
    results: list[OnnxValue],
    rows: Sequence[list[OnnxValue]] = (),
    trips: int = 0,
) -> Results:
    """Add the node that gives `results` as they are, then each value of a pass's row stacked `trips` times."""
    operands = tensors_in([*call.inputs, *results, *[value for row in rows for value in row]])
    call.bounded |= any(value.bounded for value in operands)
    stacked = rows[0] if rows else []
    if not stacked and all(value.tensor.constant for value in operands):
        return results
    names = [*call.output_names] + [""] * (len(results) + len(stacked))
    groups = [tensors_in([result]) for result in results]
    types: list[TensorType] = [(item.tensor.shape, item.tensor.dtype) for group in groups for item in group]
    for value, axis in zip(stacked, call.attributes.get("scan_output_axes", ()) + (0,) * len(stacked), strict=False):
        shape = value.tensor.shape
        position = from_front(axis, len(shape) + 1)
        types.append(((*shape[:position], trips, *shape[position:]), value.tensor.dtype))
    call.inputs, call.attributes = [*operands], {}
    call.output_names = [name for name, group in zip(names, groups, strict=False) for _ in group] + names[
        len(results) :
    ]
    made = iter(tracer.emit(call, types))
    return [
        next(made) if result.items is None else sequence_value(name, [next(made) for _ in result.items], call.bounded)
        for name, result in zip(names, results, strict=False)
    ] + list(made)


CONTROL_FLOW: Mapping[tuple[str, str], Expansion] = {("", "If"): _if, ("", "Loop"): _loop, ("", "Scan"): _scan}
