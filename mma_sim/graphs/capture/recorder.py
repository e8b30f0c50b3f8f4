"""Intercepts each torch operator that forward() calls, and records it instead of running it."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mma_sim.graphs.capture.builder import GraphBuilder
from mma_sim.graphs.capture.expansions import EXPANSIONS
from mma_sim.graphs.capture.operators import TRANSLATORS, Translation, unknown_operator
from mma_sim.graphs.capture.shapes import Arguments, result_layouts
from mma_sim.graphs.capture.stand_ins import Content, Layout, Slot, StandIn, View, map_nested

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Facts(NamedTuple):
    """What an operator's schema says."""

    name: str
    defaults: Arguments
    is_composite: bool  # torch defines it by other operators, and it has no translation of its own
    is_view: bool
    needs_values: bool
    reads_shape_only: bool
    written: tuple[str, ...]  # the arguments that receive its results


@cache
def _facts(operator: Any) -> _Facts:
    schema = operator._schema
    name = schema.name.removeprefix("aten::")
    is_composite = operator.has_kernel_for_dispatch_key(_COMPOSITE) and (
        name not in TRANSLATORS or schema.overload_name == "vec" or (name == "where" and len(schema.arguments) == 1)
    )
    in_place = name.endswith("_") and not name.endswith("__") and schema.is_mutable
    return _Facts(
        name,
        {argument.name: argument.default_value for argument in schema.arguments},
        is_composite,
        operator.is_view,
        bool(_NEEDS_VALUES.intersection(operator.tags)) and name not in TRANSLATORS,
        name.endswith("_like") or name.startswith("new_"),
        tuple(argument.name for index, argument in enumerate(schema.arguments) if argument.is_out or in_place > index),
    )


class Recorder(TorchDispatchMode):
    def __init__(self, builder: GraphBuilder) -> None:
        super().__init__()
        self._builder = builder
        self._real_tensors: dict[int, tuple[torch.Tensor, StandIn]] = {}  # each is kept, so that its id stays its own
        self._layouts: dict[object, Any] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator imports torch._dynamo, which takes seconds

    def input(self, name: str, layout: Layout) -> StandIn:
        return StandIn(Slot(layout, Content(self._builder.tensor(name, layout))), self.read)

    def stand_in(self, tensor: torch.Tensor, name: str = "constant") -> StandIn:
        """What takes the place of `tensor`, which is itself never written to."""
        if isinstance(tensor, StandIn) and tensor.read == self.read:
            return tensor
        if id(tensor) not in self._real_tensors:
            layout = Layout(tuple(tensor.shape), tensor.dtype)
            compute = None if tensor.is_meta else tensor.computed if isinstance(tensor, StandIn) else tensor.cpu
            content = self._constant(name, layout, compute, known=True)
            self._real_tensors[id(tensor)] = tensor, StandIn(Slot(layout, content), self.read)
        return self._real_tensors[id(tensor)][1]

    def read(self, slot: Slot) -> Content:
        if slot.stale and slot.view:
            slot.content = self._record(slot.view.operator, slot.view.arguments)[1][slot.view.position]
            slot.stale = False
        return slot.content

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        facts = _facts(operator)
        arguments = facts.defaults | dict(zip(facts.defaults, args, strict=False)) | (kwargs or {})
        if facts.written:
            return self._run_in_place(operator, arguments)
        if expand := EXPANSIONS.get(facts.name):
            with self:
                if (result := expand(arguments)) is not NotImplemented:
                    return result
        if facts.is_composite:
            with self:
                return operator._op_dk(_COMPOSITE, *args, **(kwargs or {}))
        return self._run(operator, arguments)

    def _run(self, operator: Any, arguments: Arguments) -> Any:
        facts = _facts(operator)
        arguments = map_nested(lambda tensor: self.stand_in(tensor).slot, torch.Tensor, arguments)
        if facts.needs_values:
            result = operator(**map_nested(lambda slot: self.read(slot).real(), Slot, arguments))
            return map_nested(self.stand_in, torch.Tensor, result)
        layouts, contents = self._record(operator, arguments)
        results = enumerate(contents)

        def wrap(layout: Layout) -> StandIn:
            position, content = next(results)
            slot = Slot(layout, content)
            if facts.is_view:
                slot.view = View(next(iter(arguments.values())), operator, arguments, position)
                slot.view.base.views.append(slot)
            return StandIn(slot, self.read)

        return map_nested(wrap, Layout, layouts)

    def _record(self, operator: Any, arguments: Arguments) -> tuple[Any, list[Content]]:
        """The layouts of the operator's results, nested as it returns them, and their contents in a flat list."""
        facts = _facts(operator)
        shapes = map_nested(lambda slot: slot.layout, Slot, arguments)
        key = operator, repr(shapes)
        if key not in self._layouts:
            self._layouts[key] = result_layouts(operator, facts.name, shapes)
        nested = self._layouts[key]
        layouts = _flatten(Layout, nested)
        read = self._blank if facts.reads_shape_only else self.read
        contents = map_nested(read, Slot, arguments)
        operands = _flatten(Content, contents)
        if all(operand.tensor.constant for operand in operands) or not any(all(out.shape) for out in layouts):
            return nested, self._fold(operator, contents, operands, layouts)
        tensors = map_nested(lambda content: content.tensor, Content, contents)
        translate = TRANSLATORS.get(facts.name)
        translation = translate(tensors, layouts[0].shape) if translate else unknown_operator(facts.name, tensors)
        if translation.op == "Identity":
            return nested, [operand for operand in operands if operand.tensor is translation.inputs[0]][:1]
        return nested, [Content(tensor) for tensor in self._builder.add(translation, layouts)]

    def _fold(
        self, operator: Any, contents: Arguments, operands: list[Content], layouts: list[Layout]
    ) -> list[Content]:
        """Results that do not depend on the input. Nothing is computed unless forward() asks for the values."""

        @cache
        def compute_all() -> list[torch.Tensor]:
            on_cpu = {"device": "cpu"} if "device" in contents else {}
            return _flatten(torch.Tensor, operator(**map_nested(Content.real, Content, contents) | on_cpu))

        known = all(operand.tensor.scalar is not None for operand in operands) and "empty" not in _facts(operator).name
        name = operands[0].tensor.name.partition(":")[0] if operands else "constant"
        return [
            self._constant(f"{name}:folded", layout, partial(lambda index: compute_all()[index], index), known)
            for index, layout in enumerate(layouts)
        ]

    def _constant(self, name: str, layout: Layout, compute: Callable[[], torch.Tensor] | None, known: bool) -> Content:
        scalar = None
        if known and compute and set(layout.shape) <= {1} and not layout.dtype.is_complex:
            with torch._C._DisableTorchDispatch():
                scalar = float(compute().item())
        return Content(self._builder.tensor(name, layout, True, scalar), compute)

    def _blank(self, slot: Slot) -> Content:
        shape, dtype, *_ = slot.layout
        return self._constant("constant", slot.layout, lambda: torch.empty(shape, dtype=dtype), known=False)

    def _run_in_place(self, operator: Any, arguments: Arguments) -> Any:
        """`relu_` or `add(out=...)`: the plain operator, whose results become the contents of the written tensors."""
        facts = _facts(operator)
        originals = [arguments[name] for name in facts.written]
        is_out = not facts.name.endswith("_")
        given = {key: value for key, value in arguments.items() if not (is_out and key in facts.written)}
        if plain := _plain_operator(facts.name.removesuffix("_"), operator.namespace, tuple(given)):
            results = self.__torch_dispatch__(plain, (), (), given)
        elif facts.is_composite:
            with self:
                return operator._op_dk(_COMPOSITE, **arguments)
        else:
            results = self._run(operator, arguments)
        for original, result in zip(originals, _flatten(torch.Tensor, results), strict=False):
            target, result = self.stand_in(original), self.stand_in(result)
            if torch.Tag.inplace_view in operator.tags or (is_out and result.shape != target.shape):
                target.become(result)
            elif result.shape != target.shape:
                raise ValueError(f"a result of shape {tuple(result.shape)} does not fit in {tuple(target.shape)}")
            elif not _same_memory(target.slot, result.slot):  # as in the store that ends `x[:, :8] += y`
                self._write(target.slot, self.read(result.slot))
        return originals[0] if len(originals) == 1 else tuple(originals)

    def _write(self, slot: Slot, content: Content, through: Slot | None = None) -> None:
        """Give `slot` new content, and pass the change on to all that shares its memory."""
        if slot.view:
            self._write(slot.view.base, self._written_back(slot.view, content), through=slot)
        slot.content, slot.stale = content, False
        pending = [view for view in slot.views if view is not through and not (through and _disjoint(view, through))]
        while pending:
            view = pending.pop()
            view.stale = True
            pending += view.views

    def _written_back(self, view: View, part: Content) -> Content:
        """The content of a view's base once the view holds `part`."""
        whole, layout = self.read(view.base), view.base.layout
        if whole.tensor.constant and part.tensor.constant:

            def compute() -> torch.Tensor:
                values = whole.real().clone(memory_format=torch.contiguous_format)
                taken = view.operator(**map_nested(lambda _: values, Slot, view.arguments))
                _flatten(torch.Tensor, taken)[view.position].copy_(part.real())
                return values

            return self._constant("constant", layout, cache(compute), known=False)
        taken = _view_translation(view, part.tensor.shape)
        if taken.op == "Identity":
            return part
        if taken.op == "Transpose":
            order = taken.attributes["perm"]
            inverse = Translation("Transpose", (part.tensor,), {"perm": tuple(map(order.index, range(len(order))))})
        elif part.tensor.elements == whole.tensor.elements:
            inverse = Translation("Reshape", (part.tensor,))
        else:
            inverse = Translation("ScatterND", (whole.tensor, part.tensor))
        if part.tensor.constant and inverse.op != "ScatterND":
            return self._constant("constant", layout, None, known=False)
        return Content(self._builder.add(inverse, [layout])[0])


@cache
def _plain_operator(name: str, namespace: str, argument_names: tuple[str, ...]) -> Any:
    """The overload that takes the same arguments and writes to none of them, if there is one."""
    packet = getattr(getattr(torch.ops, namespace), name.rpartition("::")[2], None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    fitting = (o for o in overloads if tuple(_facts(o).defaults) == argument_names and not _facts(o).written)
    return next(fitting, None)


def _view_translation(view: View, shape: tuple[int, ...]) -> Translation:
    tensors = map_nested(lambda slot: slot.content.tensor, Slot, view.arguments)
    name = _facts(view.operator).name
    return TRANSLATORS[name](tensors, shape) if name in TRANSLATORS else unknown_operator(name, tensors)


def _same_memory(one: Slot, other: Slot) -> bool:
    return one.layout == other.layout and [one, *one.bases()][-1] is [other, *other.bases()][-1]


def _disjoint(one: Slot, other: Slot) -> bool:
    """Whether two views of one base are parts that do not overlap."""
    (axis, start, end), (other_axis, other_start, other_end) = _extent(one), _extent(other)
    return axis is not None and axis == other_axis and (end <= other_start or other_end <= start)


def _extent(slot: Slot) -> tuple[int | None, int, int]:
    """The axis along which a view is cut from its base, and from where to where."""
    assert slot.view
    arguments, base = slot.view.arguments, slot.view.base.layout
    name = _facts(slot.view.operator).name
    if name not in ("slice", "select", "split", "split_with_sizes"):
        return None, 0, 0
    axis = arguments["dim"] % len(base.shape)
    start = (slot.layout.offset - base.offset) // max(base.on_meta().stride(axis), 1)
    return axis, start, start + (1 if name == "select" else slot.layout.shape[axis] * arguments.get("step", 1))


def _flatten(kind: type, nested: Any) -> list[Any]:
    found: list[Any] = []
    map_nested(found.append, kind, nested)
    return found
