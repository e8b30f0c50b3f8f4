"""Which tensors share memory, and what a write to one means for the others."""

from mma_sim.graphs.capture.fake_tensors import TensorState, ViewOrigin, map_nested
from mma_sim.graphs.capture.operators import NodeSpec, translate
from mma_sim.graphs.capture.schemas import traits_of
from mma_sim.graphs.graph import Tensor

_CUTS = frozenset({"slice", "select", "split", "split_with_sizes"})


def same_memory(one: TensorState, other: TensorState) -> bool:
    return one.layout == other.layout and _root(one) is _root(other)


def mark_views_stale(state: TensorState, through: TensorState | None) -> None:
    """Mark the views that a write to `slot` changes. If it came `through` one of them, only that part changed."""
    pending = [view for view in state.live_views() if not through or (view is not through and _overlap(view, through))]
    while pending:
        view = pending.pop()
        view.stale = True
        pending += view.live_views()


def undo_view(view: ViewOrigin, whole: Tensor, part: Tensor) -> NodeSpec:
    """The operator that gives a view's base, which held `whole`, once the view holds `part`."""
    taken = translate(
        traits_of(view.operator).name, map_nested(lambda _: whole, TensorState, view.arguments), part.shape
    )
    if taken.op == "Transpose":
        order = taken.attributes["perm"]
        return NodeSpec("Transpose", (part,), {"perm": tuple(map(order.index, range(len(order))))})
    if part.elements == whole.elements:
        return NodeSpec("Identity" if part.shape == whole.shape else "Reshape", (part,))
    return NodeSpec("ScatterND", (whole, part))


def _root(state: TensorState) -> TensorState:
    while state.view:
        state = state.view.base
    return state


def _overlap(one: TensorState, other: TensorState) -> bool:
    """False only where two views of one base are certainly apart."""
    (axis, start, end), (other_axis, other_start, other_end) = _extent(one), _extent(other)
    return axis is None or axis != other_axis or (start < other_end and other_start < end)


def _extent(state: TensorState) -> tuple[int | None, int, int]:
    """The axis along which a view is cut from its base, and from where to where."""
    if not state.view or (name := traits_of(state.view.operator).name) not in _CUTS:
        return None, 0, 0
    arguments, base = state.view.arguments, state.view.base.layout
    axis = arguments["dim"] % len(base.shape)
    start = (state.layout.offset - base.offset) // max(base.on_meta().stride(axis), 1)
    return axis, start, start + (1 if name == "select" else state.layout.shape[axis] * arguments.get("step", 1))
