"""Intercepts each torch operator that forward() calls, and records it instead of running it."""

import weakref
from functools import cache, partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mma_sim.graphs.capture.aliasing import mark_views_stale, same_memory, undo_view
from mma_sim.graphs.capture.builder import GraphBuilder
from mma_sim.graphs.capture.expansions import ALWAYS_EXPANDED, EXPANSIONS
from mma_sim.graphs.capture.operators import Translation, has_uneven_windows, translate
from mma_sim.graphs.capture.schemas import COMPOSITE, facts_of, plain_operator
from mma_sim.graphs.capture.shapes import Arguments, result_layouts
from mma_sim.graphs.capture.stand_ins import (
    Compute,
    Content,
    Layout,
    Slot,
    StandIn,
    View,
    flatten,
    map_nested,
    outside_capture,
)
from mma_sim.graphs.graph import Node, Tensor
from mma_sim.graphs.layers import kind_of, macs_of

_PRODUCTS = frozenset({"addmm", "bmm", "convolution", "_convolution", "matmul", "mm"})
_MADE_OF_PRODUCTS = frozenset({"einsum", "linear"})


class Recorder(TorchDispatchMode):
    def __init__(self, builder: GraphBuilder) -> None:
        super().__init__()
        self._builder = builder
        self._real_tensors: dict[int, tuple[torch.Tensor, StandIn]] = {}  # each is kept, so that its id stays its own
        self._layouts: dict[object, Any] = {}
        self.constants: dict[str, Content] = {}  # those that nodes read, by name
        self.resizes_by_factor: set[str] = set()  # the others were given a size
        self.uneven_pools: set[str] = set()  # adaptive ones, whose nodes have only the largest of their windows

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator imports torch._dynamo, which takes seconds

    def input(self, name: str, layout: Layout) -> StandIn:
        return StandIn(Slot(layout, Content(layout.tensor(self._builder.names.take(name)))), self.read)

    def stand_in(self, tensor: torch.Tensor, name: str = "constant") -> StandIn:
        """What takes the place of `tensor`, which is itself never written to."""
        if isinstance(tensor, StandIn) and tensor.read == self.read:
            return tensor
        if id(tensor) not in self._real_tensors:
            layout = Layout(tuple(tensor.shape), tensor.dtype)
            compute = None if tensor.is_meta else partial(tensor.to, "cpu", copy=True)
            name = self._builder.names.take(name)
            trained = {name: tensor.numel()} if isinstance(tensor, torch.nn.Parameter) else {}
            content = _constant(name, layout, compute, trained, known=True)._replace(stored=frozenset({id(tensor)}))
            self._real_tensors[id(tensor)] = tensor, StandIn(Slot(layout, content), self.read)
        return self._real_tensors[id(tensor)][1]

    def read(self, slot: Slot) -> Content:
        if slot.stale and slot.view:
            slot.content = self._record(slot.view.operator, slot.view.arguments)[1][slot.view.position]
            slot.stale = False
        return slot.content

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        facts = facts_of(operator)
        arguments = facts.defaults | dict(zip(facts.defaults, args, strict=False)) | (kwargs or {})
        if facts.written:
            return self._run_in_place(operator, arguments)
        if (expand := EXPANSIONS.get(facts.name)) and (facts.name in ALWAYS_EXPANDED or self._reads_input(arguments)):
            with self:
                if (result := expand(arguments)) is not NotImplemented:
                    return result
        if facts.is_composite or (facts.name in _MADE_OF_PRODUCTS and not self._reads_input(arguments)):
            with self:
                return operator._op_dk(COMPOSITE, *args, **(kwargs or {}))
        return self._run(operator, arguments)

    def _reads_input(self, arguments: Arguments) -> bool:
        operands = flatten(torch.Tensor, arguments)
        return not all(self.read(self.stand_in(operand).slot).tensor.constant for operand in operands)

    def _run(self, operator: Any, arguments: Arguments) -> Any:
        facts = facts_of(operator)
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
                slot.view.base.views.append(weakref.ref(slot))
            return StandIn(slot, self.read)

        return map_nested(wrap, Layout, layouts)

    def _record(self, operator: Any, arguments: Arguments) -> tuple[Any, list[Content]]:
        """The layouts of the operator's results, nested as it returns them, and their contents in a flat list."""
        facts = facts_of(operator)
        shapes = map_nested(lambda slot: slot.layout, Slot, arguments)
        key = operator, repr(shapes)
        if key not in self._layouts:
            self._layouts[key] = result_layouts(operator, facts.name, shapes)
        nested = self._layouts[key]
        layouts = flatten(Layout, nested)
        read = self._blank if facts.reads_shape_only else self.read
        contents = map_nested(read, Slot, arguments)
        operands = flatten(Content, contents)
        if all(operand.tensor.constant for operand in operands) or not any(all(out.shape) for out in layouts):
            return nested, self._fold(operator, contents, operands, layouts)
        translation = _translated(facts.name, contents, layouts)
        if translation.op == "Identity":
            return nested, [operand for operand in operands if operand.tensor is translation.inputs[0]][:1]
        self.constants.update((operand.tensor.name, operand) for operand in operands if operand.tensor.constant)
        results = self._builder.add(translation, layouts, _products(operands))
        if translation.op == "Resize" and (arguments.get("scales_w") or arguments.get("scales")):
            self.resizes_by_factor.add(self._builder.log[-1].name)
        if facts.name.startswith("adaptive_") and has_uneven_windows(self._builder.log[-1]):
            self.uneven_pools.add(self._builder.log[-1].name)
        return nested, [Content(tensor) for tensor in results]

    def _fold(
        self, operator: Any, contents: Arguments, operands: list[Content], layouts: list[Layout]
    ) -> list[Content]:
        """Results that do not depend on the input. Nothing is computed unless forward() asks for the values."""

        @cache
        def compute_all() -> list[torch.Tensor]:
            on_cpu = {"device": "cpu"} if "device" in contents else {}
            return flatten(torch.Tensor, operator(**map_nested(Content.real, Content, contents) | on_cpu))

        name = facts_of(operator).name
        known = all(each.tensor.scalar is not None for each in operands) and "empty" not in name
        results = [
            self._derived(operands, layout, partial(lambda index: compute_all()[index], index), known)
            for index, layout in enumerate(layouts)
        ]
        if name not in _PRODUCTS:
            return results
        (result,) = results
        op, inputs, attributes = _translated(name, contents, layouts)
        node = Node(name, op, tuple(flatten(Tensor, inputs)), (result.tensor,), attributes)
        return [result._replace(products=result.products | {(result.tensor.name, macs_of(node, kind_of(node)))})]

    def _derived(self, sources: list[Content], layout: Layout, compute: Compute, known: bool = False) -> Content:
        trained = dict(entry for source in sources for entry in source.tensor.parameters or ())
        name = self._builder.names.take(f"{next(iter(trained))}:folded" if trained else "constant")
        stored = frozenset().union(*[source.stored for source in sources])
        return _constant(name, layout, compute, trained, known)._replace(products=_products(sources), stored=stored)

    def _blank(self, slot: Slot) -> Content:
        shape, dtype, *_ = slot.layout
        return self._derived([], slot.layout, lambda: torch.empty(shape, dtype=dtype))

    def _run_in_place(self, operator: Any, arguments: Arguments) -> Any:
        """`relu_` or `add(out=...)`: the plain operator, whose results become the contents of the written tensors."""
        facts = facts_of(operator)
        originals = [arguments[name] for name in facts.written]
        is_out = not facts.name.endswith("_")
        given = {key: value for key, value in arguments.items() if not (is_out and key in facts.written)}
        if plain := plain_operator(facts.name.removesuffix("_"), operator.namespace, tuple(given)):
            results = self.__torch_dispatch__(plain, (), (), given)
        elif facts.is_composite:
            with self:
                return operator._op_dk(COMPOSITE, **arguments)
        else:
            results = self._run(operator, arguments)
        for original, result in zip(originals, flatten(torch.Tensor, results), strict=False):
            target, result = self.stand_in(original), self.stand_in(result)
            if torch.Tag.inplace_view in operator.tags or (is_out and result.shape != target.shape):
                target.become(result)
            elif result.shape != target.shape:
                raise ValueError(f"a result of shape {tuple(result.shape)} does not fit in {tuple(target.shape)}")
            elif not same_memory(target.slot, result.slot):  # as in the store that ends `x[:, :8] += y`
                self._write(target.slot, self.read(result.slot))
        return originals[0] if len(originals) == 1 else tuple(originals)

    def _write(self, slot: Slot, content: Content) -> None:
        """Give `slot` new content, and pass the change on to all that shares its memory."""
        changes = [(slot, content)]
        while view := slot.view:
            slot, content = view.base, self._written_back(view, content)
            changes.append((slot, content))
        through = None
        for slot, content in changes:
            slot.content, slot.stale = content, False
            mark_views_stale(slot, through)
            through = slot

    def _written_back(self, view: View, part: Content) -> Content:
        """The content of a view's base once the view holds `part`."""
        whole, layout = self.read(view.base), view.base.layout
        covers_base = part.tensor.elements == whole.tensor.elements
        if part.tensor.constant and (covers_base or whole.tensor.constant):

            def compute() -> torch.Tensor:
                values = (self._blank(view.base) if covers_base else whole).real().contiguous().clone()
                taken = view.operator(**map_nested(lambda _: values, Slot, view.arguments))
                flatten(torch.Tensor, taken)[view.position].copy_(part.real())
                return values

            return self._derived([whole, part], layout, cache(compute))
        inverse = undo_view(view, whole.tensor, part.tensor)
        return part if inverse.op == "Identity" else Content(self._builder.add(inverse, [layout])[0])


def _translated(name: str, contents: Arguments, layouts: list[Layout]) -> Translation:
    return translate(name, map_nested(lambda content: content.tensor, Content, contents), layouts[0].shape)


def _products(contents: list[Content]) -> frozenset[tuple[str, int]]:
    return frozenset().union(*[content.products for content in contents])


def _constant(name: str, layout: Layout, compute: Compute | None, trained: dict[str, int], known: bool) -> Content:
    """`known` says that its values take no work on larger tensors, so that a single one is worth reading now."""
    scalar = None
    if known and compute and set(layout.shape) <= {1} and not layout.dtype.is_complex:
        with outside_capture():
            scalar = float(compute().item())
    return Content(layout.constant(name, scalar, tuple(trained.items())), compute)
