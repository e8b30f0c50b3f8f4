"""A pass that takes apart the operators which are several layers in one node: Attention and Einsum.

Each new node has the operator as its only `parts`, so it is still judged, and can be named, as that operator.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import prod

from mma_sim.graphs.graph import Graph, Node, Shape, Tensor

_Axes = dict[str, int]  # an operand's dimensions above 1, by their labels in an equation


def decompose(graph: Graph) -> Graph:
    if not any(node.op in _DECOMPOSITIONS for node in graph.nodes):
        return graph
    return replace(graph, nodes=tuple(step for node in graph.nodes for step in _steps_of(node)))


@dataclass
class _Decomposition:
    whole: Node
    nodes: list[Node] = field(default_factory=list)

    def add(self, op: str, shape: Shape, *inputs: Tensor, **attributes: object) -> Tensor:
        name = f"{self.whole.name}/{op}_{len(self.nodes)}"
        result = Tensor(name, shape, self.whole.outputs[0].dtype)
        if all(tensor.constant for tensor in inputs):  # such as constant keys after constant past keys
            return replace(result, constant=True)
        self.nodes.append(Node(name, op, inputs, (result,), attributes, self.whole.module_path, parts=(self.whole,)))
        return result

    def product(self, left: Tensor, right: Tensor, count: int, rows: int, depth: int, columns: int) -> Tensor:
        left, right = replace(left, shape=(count, rows, depth)), replace(right, shape=(count, depth, columns))
        return self.add("MatMul" if depth > 1 else "Mul", (count, rows, columns), left, right)


def _steps_of(node: Node) -> list[Node]:
    """The last step takes the operator's name and outputs. With no step, the operator stays."""
    steps = _Decomposition(node)
    if node.op in _DECOMPOSITIONS:
        _DECOMPOSITIONS[node.op](node, steps)
    return (
        [*steps.nodes[:-1], replace(steps.nodes[-1], name=node.name, outputs=node.outputs)] if steps.nodes else [node]
    )


def _attention(node: Node, steps: _Decomposition) -> None:
    """softmax(queries x keys + mask) x values. The queries of heads that share their keys are just more rows."""
    queries, keys, values, *optional = node.inputs
    masked, past = node.attributes["masked"], node.attributes["past"]
    batch, tokens = queries.shape[0], queries.shape[-2]
    count, length = batch * node.attributes["kv_num_heads"], past + keys.shape[-2]
    rows = batch * node.attributes["q_num_heads"] * tokens // count
    if past:
        keys, values = (
            steps.add("Concat", (*old.shape[:2], length, old.shape[3]), old, new, axis=2)
            for old, new in zip(optional[masked:], (keys, values), strict=False)
        )
    scores = steps.product(queries, keys, count, rows, keys.elements // (count * length), length)
    if masked or node.attributes.get("is_causal"):
        mask = optional[0] if masked else Tensor(f"{node.name}/mask", (tokens, length), "bool", constant=True)
        scores = steps.add("Add", scores.shape, scores, mask)
    shares = steps.add("Softmax", scores.shape, scores, axis=2)
    steps.product(shares, values, count, rows, length, values.elements // (count * length))


def _einsum(node: Node, steps: _Decomposition) -> None:
    """Two operands at a time from the left, as torch takes them. An axis that only one of them has is summed first."""
    equation, arrow, result = node.attributes["equation"].replace(" ", "").partition("->")
    operands = [
        (tensor, _axes(term, tensor.shape)) for term, tensor in zip(equation.split(","), node.inputs, strict=True)
    ]
    if any(prod(axes.values()) != tensor.elements or not tensor.elements for tensor, axes in operands):
        return  # a diagonal, or nothing to multiply
    labels = {label for _, axes in operands for label in axes}
    kept = {label for label in labels if label[0] == "." or (label in result if arrow else equation.count(label) == 1)}
    if len(operands) > 2 and node.inputs[0].constant:  # begin with the data: weights alone make no layer
        operands.sort(key=lambda operand: operand[0].constant)
    left, left_axes = operands.pop(0)
    while operands:
        right, right_axes = operands.pop(0)
        needed = kept.union(*(axes for _, axes in operands))
        left, left_axes = _summed(steps, left, left_axes, needed | right_axes.keys())
        right, right_axes = _summed(steps, right, right_axes, needed | left_axes.keys())
        dims, shared = left_axes | right_axes, left_axes.keys() & right_axes.keys()
        groups = shared & needed, left_axes.keys() - shared, shared - needed, right_axes.keys() - shared
        left = steps.product(left, right, *(prod(dims[label] for label in group) for group in groups))
        left_axes = {label: dim for label, dim in dims.items() if label in needed}


def _summed(steps: _Decomposition, tensor: Tensor, axes: _Axes, needed: set[str]) -> tuple[Tensor, _Axes]:
    remaining = {label: dim for label, dim in axes.items() if label in needed}
    shape = tuple(remaining.values())
    if remaining == axes or tensor.constant:
        return replace(tensor, shape=shape), remaining
    summed = tuple(axis for axis, label in enumerate(axes) if label not in needed)
    source = replace(tensor, shape=tuple(axes.values()))
    return steps.add("ReduceSum", shape, source, axes=summed, keepdims=0), remaining


def _axes(term: str, shape: Shape) -> _Axes:
    """Those that `...` stands for are numbered from the last."""
    before, _, after = term.partition("...")
    unnamed = [f".{index}" for index in reversed(range(len(shape) - len(before) - len(after)))]
    return {label: dim for label, dim in zip([*before, *unnamed, *after], shape, strict=False) if dim > 1}


_DECOMPOSITIONS: dict[str, Callable[[Node, _Decomposition], None]] = {"Attention": _attention, "Einsum": _einsum}
