"""Functions, If and Loop. Their bodies are read in line, so that the layers inside them are counted.

Control flow that has to run on the device also leaves a node of its own, from the body's results to its outputs.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Node
from mma_sim.graphs.onnx_reader.limits import MAX_LOOP_PASSES
from mma_sim.graphs.onnx_reader.ordering import Step, check_nesting, check_node_count, live_steps
from mma_sim.graphs.onnx_reader.scopes import Scope, TensorType
from mma_sim.graphs.onnx_reader.sequences import sequence_value, tensors_in
from mma_sim.graphs.onnx_reader.tracer import Expansion, NodeError, Results, Tracer, opset_versions, standard_domain
from mma_sim.graphs.onnx_reader.values import Call, Value, listed_value

if TYPE_CHECKING:
    from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

_FunctionKey = tuple[str, str, str]  # domain, name, overload


def function_expansions(model: "ModelProto") -> dict[tuple[str, str], Expansion]:
    """An entry for each function that the model defines."""
    functions = {(standard_domain(each.domain), each.name, each.overload): each for each in model.functions}
    if functions:
        _inlined_count(model.graph.node, functions, {}, 0)
    bodies: dict[_FunctionKey, list[Step]] = {}

    def inline(tracer: Tracer, call: Call, step: Step, scope: Scope) -> Results:
        if (key := _function_key(step.proto)) not in functions:
            raise InputError(f"the model does not define its overload '{step.proto.overload}'")
        if key not in bodies:
            bodies[key] = live_steps(functions[key].node, functions[key].output)
        return _inline(tracer, call, scope, functions[key], bodies[key])

    return {key[:2]: inline for key in functions}


def _function_key(node: "NodeProto") -> _FunctionKey:
    return standard_domain(node.domain), node.op_type, node.overload


def _inlined_count(
    nodes: Sequence["NodeProto"],
    functions: Mapping[_FunctionKey, "FunctionProto"],
    counts: dict[_FunctionKey, int],
    depth: int,
) -> int:
    """Refuses functions that multiply out past the limits, before any time goes into inlining them."""
    check_nesting(depth)
    total = len(nodes)
    for key in map(_function_key, nodes):
        if key in functions and key not in counts:
            counts[key] = _inlined_count(functions[key].node, functions, counts, depth + 1)
        total += counts.get(key, 0)
        check_node_count(total)
    return total


def _inline(tracer: Tracer, call: Call, caller: Scope, function: "FunctionProto", body: list[Step]) -> Results:
    check_nesting(caller.depth + 1)
    scope = Scope(
        {**caller.opsets, **opset_versions(function.opset_import)},
        [function.value_info],
        depth=caller.depth + 1,
        prefix=f"{call.name}/",
        renames=dict(zip(function.output, call.output_names, strict=False)),
        arguments={**{default.name: default for default in function.attribute_proto}, **call.attribute_protos},
        values={name: value for name, value in zip(function.input, call.inputs, strict=False) if value},
    )
    if absent := set(function.input) - set(scope.values):
        body = [step._replace(inputs=["" if name in absent else name for name in step.inputs]) for step in body]
    tracer.run(body, scope)
    return [scope.find(name) for name in function.output]


def _run_subgraph(
    tracer: Tracer, graph: "GraphProto", outer: Scope, inputs: Sequence[Value] = (), names: Sequence[str] = ()
) -> list[Value]:
    """The outputs of `graph` on `inputs`. They are called `names`, if those are given."""
    check_nesting(outer.depth + 1)
    if len(graph.input) != len(inputs):
        raise InputError(f"its subgraph takes {len(graph.input)} inputs, not {len(inputs)}")
    outputs = [info.name for info in graph.output]
    renames = dict(zip(outputs, names, strict=False))
    infos = [graph.input, graph.value_info, graph.output]
    scope = Scope(outer.opsets, infos, outer, outer.depth + 1, outer.prefix, renames, outer.arguments)
    tracer.add_initializers(graph, scope)
    scope.values.update(zip([info.name for info in graph.input], inputs, strict=True))
    steps = live_steps(graph.node, outputs)
    tracer.count_nodes(len(graph.node) - len(steps) + len(outputs))
    tracer.run(steps, scope)
    return [scope.find(name) for name in outputs]


def _if(tracer: Tracer, call: Call, step: Step, scope: Scope) -> Results:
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
        tracer.count_nodes(0)
    if not tried:
        raise errors[0]
    nodes, results = max(tried, key=lambda branch: _work(branch[0]))
    tracer.nodes += nodes
    shapes = [[value.tensor.shape for value in tensors_in(results)] for _, results in tried]
    call.bounded |= shapes[0] != shapes[-1]
    return _leave_node(tracer, call, results, [])


def _work(nodes: Sequence[Node]) -> int:
    """A rough measure that is enough to rank two branches: the elements read and written."""
    return sum(tensor.elements for node in nodes for tensor in node.inputs + node.outputs)


def _loop(tracer: Tracer, call: Call, step: Step, scope: Scope) -> Results:
    """Unrolls the passes that are certain to run, and always reads one if the data decides."""
    body, trips = call.required("body"), call.known_scalar(0)
    condition = call.input(1) if call.has(1) else listed_value("condition", (True,), (), "bool")
    carried = [call.input(index) for index in range(2, len(call.inputs))]
    if len(body.output) <= len(carried):
        raise InputError("its body has too few outputs")
    counted = isinstance(trips, int) and trips < 2**31 - 1  # a while loop gives the largest integer instead
    limit = 1 if counted and trips > MAX_LOOP_PASSES else trips if counted else MAX_LOOP_PASSES
    passes: list[list[Value]] = []
    going = tracer.constants.scalar(condition)
    while len(passes) < limit and (going or (going is None and not passes)):
        counter = listed_value(tracer.tensor_names.take(f"{call.name}/pass"), (len(passes),), ())
        results = _run_subgraph(tracer, body, scope, [counter, condition, *carried])
        passes.append(results[1 + len(carried) :])
        carried = results[1 : 1 + len(carried)]
        if call.has(1):
            condition = results[0]
        going = tracer.constants.scalar(condition) if counted or (call.has(1) and trips is not None) else None
        if not counted and len(passes) > 1 and going and len(passes) == limit:
            going = None
    count = trips if counted and going is not False and trips > 0 else len(passes)
    call.bounded |= going is None
    call.inputs = [*call.inputs[:1], condition]
    stacks = [list(stack) for stack in zip(*passes, strict=True)]
    return _leave_node(tracer, call, carried, [(stack, count) for stack in stacks])


def _leave_node(tracer: Tracer, call: Call, results: list[Value], stacks: list[tuple[list[Value], int]]) -> Results:
    """Add the node that gives `results` as they are, then each list in `stacks` as one tensor of that many rows."""
    operands = tensors_in([*call.inputs, *results, *[value for stack, _ in stacks for value in stack]])
    call.bounded |= any(value.bounded for value in operands)
    if not stacks and all(value.tensor.constant for value in operands):
        return results
    names = call.output_names + [""] * (len(results) + len(stacks))
    groups = [tensors_in([result]) for result in results]
    types: list[TensorType] = [(item.tensor.shape, item.tensor.dtype) for group in groups for item in group]
    types += [((count, *stack[0].tensor.shape), stack[0].tensor.dtype) for stack, count in stacks]
    call.inputs, call.attributes = [*operands], {}
    call.output_names = [name for name, group in zip(names, groups, strict=False) for _ in group] + names[
        len(results) :
    ]
    made = iter(tracer.emit(call, types))
    return [
        next(made) if result.items is None else sequence_value(name, [next(made) for _ in result.items], call.bounded)
        for name, result in zip(names, results, strict=False)
    ] + list(made)


CONTROL_FLOW: Mapping[tuple[str, str], Expansion] = {("", "If"): _if, ("", "Loop"): _loop}
