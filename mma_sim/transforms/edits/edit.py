"""An Edit takes nodes out of a Graph and puts others in."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.transforms.edits.sizes import with_sizes
from mma_sim.transforms.edits.widths import with_widths

if TYPE_CHECKING:
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[Any]"
ConstantValues: TypeAlias = Callable[[Node, int], Array]  # gives the values of a node's constant input, by position
# Computes a new constant from the old ones. It is called only when a model is written.
WeightRecipe: TypeAlias = Callable[[ConstantValues], Array]
Ordered = TypeVar("Ordered")


@dataclass(frozen=True, eq=False)
class Edit:
    """A change to one part of a graph. The added nodes must produce every removed tensor that is still read."""

    what: str  # such as "3x3 conv, 32 to 64 at 80x60"
    subject: str  # the node that it is named after
    removed: tuple[Node, ...] = ()
    added: tuple[Node, ...] = ()
    recipes: Mapping[str, WeightRecipe] = field(default_factory=dict)  # by the new constant's name
    widths: Mapping[str, int] = field(default_factory=dict)  # new channel counts by tensor; consumers adjust
    fixed_size: bool = False  # it is exact at this height and width only
    obstacle: Callable[[ConstantValues], str | None] | None = None  # says why it is not exact with these weights, if so
    inputs: Mapping[str, Tensor] = field(default_factory=dict)  # the network's new inputs, by the old ones' names
    outputs: Mapping[str, Tensor] = field(default_factory=dict)  # new outputs, by the old ones that they read
    windows: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # new strides, dilations and pads, by node
    settings: Mapping[str, Any] = field(default_factory=dict)  # plain JSON that a plan stores; its finder documents it

    @property
    def resizes(self) -> bool:
        """Whether it changes heights and widths throughout. Other edits must then be found in the resized graph."""
        return bool(self.windows or (self.inputs and not self.added))

    @property
    def vanishing(self) -> set[str]:
        """The names of the tensors that no longer exist after the edit."""
        return _written(self.removed) - _written(self.added)

    @property
    def needed(self) -> set[str]:
        """The names of the tensors that the new nodes read from the rest of the graph."""
        read = {tensor.name for node in self.added for tensor in node.feature_inputs}
        return read - _written(self.added) - {tensor.name for tensor in self.inputs.values()}


def as_one_edit(edits: Sequence[Edit]) -> Edit:
    """Combine `edits`, which must not clash, into one that is named after the first."""

    def obstacle(values: ConstantValues) -> str | None:
        return next(filter(None, (edit.obstacle(values) for edit in edits if edit.obstacle)), None)

    return Edit(
        f"{edits[0].what}, and {len(edits) - 1} more beside it",
        edits[0].subject,
        tuple(node for edit in edits for node in edit.removed),
        tuple(node for edit in edits for node in edit.added),
        {name: recipe for edit in edits for name, recipe in edit.recipes.items()},
        {name: width for edit in edits for name, width in edit.widths.items()},
        any(edit.fixed_size for edit in edits),
        obstacle,
    )


class Claims:
    """The nodes and tensors that a set of edits changes or needs, for telling whether another edit clashes with it."""

    def __init__(self) -> None:
        self._taken: set[tuple[str, str]] = set()
        self._needed: set[str] = set()
        self._vanishing: set[str] = set()

    def take(self, edit: Edit) -> bool:
        """Add `edit` to the set if it can be made together with the others."""
        parts, needed, vanishing = claimed_parts(edit), edit.needed, edit.vanishing
        if parts & self._taken or needed & self._vanishing or vanishing & self._needed:
            return False
        self._taken |= parts
        self._needed |= needed
        self._vanishing |= vanishing
        return True


def claimed_parts(edit: Edit) -> set[tuple[str, str]]:
    """The things that only one edit may change: a node to remove, or a width, window, input or output to set."""
    parts = {("node", node.name) for node in edit.removed} | {("width", name) for name in edit.widths}
    parts |= {("window", name) for name in edit.windows}
    parts |= {("size" if edit.resizes else "type", name) for name in edit.inputs}
    retyped = (tensor for node in edit.added for tensor in node.outputs if tensor.dtype == "uint8")
    return parts | {("type", name) for name in edit.outputs} | {("type", tensor.name) for tensor in retyped}


def apply_edits(graph: Graph, edits: Sequence[Edit]) -> Graph:
    """`graph` with `edits`, which must not clash. New nodes run as early as the first one that they replace."""
    if resizing := [edit for edit in edits if edit.resizes]:
        windows = {name: window for edit in resizing for name, window in edit.windows.items()}
        graph = with_sizes(graph, {name: new for edit in resizing for name, new in edit.inputs.items()}, windows)
    if ends := [edit for edit in edits if edit.added and not edit.removed]:
        graph = _with_new_ends(graph, ends)
    replacing: dict[str, tuple[Node, ...]] = {}
    for edit in edits:
        replacing |= {node.name: () if index else edit.added for index, node in enumerate(edit.removed)}
    spliced = [new for node in graph.nodes for new in replacing.get(node.name, (node,))]
    nodes = list(in_order(spliced, _input_names, _output_names))
    if widths := {name: width for edit in edits for name, width in edit.widths.items()}:
        nodes = with_widths(nodes, widths)
    wanted, live = set(graph.output_names), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(_output_names(node)):
            wanted.update(_input_names(node))
            live.append(node)
    written = {tensor.name: tensor for node in live for tensor in node.outputs}
    outputs = tuple(written.get(tensor.name, tensor) for tensor in graph.outputs)
    return replace(graph, outputs=outputs, nodes=tuple(reversed(live)))


def _with_new_ends(graph: Graph, edits: Sequence[Edit]) -> Graph:
    """`graph` with the nodes that `edits` put before its inputs or after its outputs."""
    before = (node for edit in edits if edit.inputs for node in edit.added)
    after = (node for edit in edits if edit.outputs for node in edit.added)
    inputs = {name: tensor for edit in edits for name, tensor in edit.inputs.items()}
    outputs = {name: tensor for edit in edits for name, tensor in edit.outputs.items()}
    return replace(
        graph,
        inputs=tuple(inputs.get(tensor.name, tensor) for tensor in graph.inputs),
        outputs=tuple(outputs.get(tensor.name, tensor) for tensor in graph.outputs),
        nodes=(*before, *graph.nodes, *after),
    )


def in_order(
    steps: Sequence[Ordered], reads: Callable[[Ordered], Iterable[str]], writes: Callable[[Ordered], Iterable[str]]
) -> Iterator[Ordered]:
    """Sort `steps` topologically, keeping their given order wherever their dependencies allow."""
    unwritten = {name for step in steps for name in writes(step)}
    waiting: dict[str, list[Ordered]] = {}
    pending = list(reversed(steps))
    while pending:
        step = pending.pop()
        if missing := [name for name in reads(step) if name in unwritten]:
            waiting.setdefault(missing[-1], []).append(step)
            continue
        yield step
        for name in writes(step):
            unwritten.discard(name)
            pending += reversed(waiting.pop(name, ()))


def _input_names(node: Node) -> list[str]:
    return [tensor.name for tensor in node.inputs]


def _output_names(node: Node) -> list[str]:
    return [tensor.name for tensor in node.outputs]


def _written(nodes: Iterable[Node]) -> set[str]:
    return {tensor.name for node in nodes for tensor in node.outputs}
