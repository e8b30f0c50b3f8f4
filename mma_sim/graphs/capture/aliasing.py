"""Which tensors share memory, and what a write to one means for the others."""

from mma_sim.graphs.capture.operators import Translation, translate
from mma_sim.graphs.capture.schemas import facts_of
from mma_sim.graphs.capture.stand_ins import Slot, View, map_nested
from mma_sim.graphs.graph import Tensor

_CUTS = frozenset({"slice", "select", "split", "split_with_sizes"})


def same_memory(one: Slot, other: Slot) -> bool:
    return one.layout == other.layout and _root(one) is _root(other)


def mark_views_stale(slot: Slot, through: Slot | None) -> None:
    """Mark the views that a write to `slot` changes. If it came `through` one of them, only that part changed."""
    pending = [view for view in slot.live_views() if not through or (view is not through and _overlap(view, through))]
    while pending:
        view = pending.pop()
        view.stale = True
        pending += view.live_views()


def undo_view(view: View, whole: Tensor, part: Tensor) -> Translation:
    """The operator that gives a view's base, which held `whole`, once the view holds `part`."""
    taken = translate(facts_of(view.operator).name, map_nested(lambda _: whole, Slot, view.arguments), part.shape)
    if taken.op == "Transpose":
        order = taken.attributes["perm"]
        return Translation("Transpose", (part,), {"perm": tuple(map(order.index, range(len(order))))})
    if part.elements == whole.elements:
        return Translation("Identity" if part.shape == whole.shape else "Reshape", (part,))
    return Translation("ScatterND", (whole, part))


def _root(slot: Slot) -> Slot:
    while slot.view:
        slot = slot.view.base
    return slot


def _overlap(one: Slot, other: Slot) -> bool:
    """False only where two views of one base are certainly apart."""
    (axis, start, end), (other_axis, other_start, other_end) = _extent(one), _extent(other)
    return axis is None or axis != other_axis or (start < other_end and other_start < end)


def _extent(slot: Slot) -> tuple[int | None, int, int]:
    """The axis along which a view is cut from its base, and from where to where."""
    if not slot.view or (name := facts_of(slot.view.operator).name) not in _CUTS:
        return None, 0, 0
    arguments, base = slot.view.arguments, slot.view.base.layout
    axis = arguments["dim"] % len(base.shape)
    start = (slot.layout.offset - base.offset) // max(base.on_meta().stride(axis), 1)
    return axis, start, start + (1 if name == "select" else slot.layout.shape[axis] * arguments.get("step", 1))
