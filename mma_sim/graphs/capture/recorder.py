"""Intercepts each torch operator that forward() calls, and records it instead of running it."""

import weakref
from functools import cache, partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mma_sim.graphs.capture.aliasing import mark_views_stale, same_memory, undo_view
from mma_sim.graphs.capture.builder import GraphBuilder
from mma_sim.graphs.capture.expansions import ALWAYS_EXPANDED, EXPANSIONS
from mma_sim.graphs.capture.fake_tensors import (
    Compute,
    FakeTensor,
    TensorContent,
    TensorLayout,
    TensorState,
    ViewOrigin,
    flatten,
    map_nested,
    outside_capture,
)
from mma_sim.graphs.capture.operators import NodeSpec, has_uneven_windows, translate
from mma_sim.graphs.capture.schemas import COMPOSITE, plain_operator, traits_of
from mma_sim.graphs.capture.shapes import Arguments, result_layouts
from mma_sim.graphs.graph import Node, Tensor
from mma_sim.graphs.layers import kind_of, macs_of

_PRODUCTS = frozenset({"addmm", "bmm", "convolution", "_convolution", "matmul", "mm"})
_MADE_OF_PRODUCTS = frozenset({"einsum", "linear"})


class OperatorRecorder(TorchDispatchMode):
    def __init__(self, builder: GraphBuilder) -> None:
        super().__init__()
        self._builder = builder
        self._real_tensors: dict[
            int, tuple[torch.Tensor, FakeTensor]
        ] = {}  # each is kept, so that its id stays its own
        self._layouts: dict[object, Any] = {}
        self.constants: dict[str, TensorContent] = {}  # those that nodes read, by name
        self.resizes_by_factor: set[str] = set()  # the others were given a size
        self.uneven_pools: set[str] = set()  # adaptive ones, whose nodes have only the largest of their windows

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator imports torch._dynamo, which takes seconds

    def input(self, name: str, layout: TensorLayout) -> FakeTensor:
        return FakeTensor(TensorState(layout, TensorContent(layout.tensor(self._builder.names.take(name)))), self.read)

    def as_fake(self, tensor: torch.Tensor, name: str = "constant") -> FakeTensor:
        """The fake tensor that replaces `tensor`, which is itself never written to."""
        if isinstance(tensor, FakeTensor) and tensor.read == self.read:
            return tensor
        if id(tensor) not in self._real_tensors:
            layout = TensorLayout(tuple(tensor.shape), tensor.dtype)
            compute = None if tensor.is_meta else partial(tensor.to, "cpu", copy=True)
            name = self._builder.names.take(name)
            trained = {name: tensor.numel()} if isinstance(tensor, torch.nn.Parameter) else {}
            content = _constant(name, layout, compute, trained, known=True)._replace(stored=frozenset({id(tensor)}))
            self._real_tensors[id(tensor)] = tensor, FakeTensor(TensorState(layout, content), self.read)
        return self._real_tensors[id(tensor)][1]

    def read(self, state: TensorState) -> TensorContent:
        if state.stale and state.view:
            state.content = self._record(state.view.operator, state.view.arguments)[1][state.view.position]
            state.stale = False
        return state.content

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        traits = traits_of(operator)
        arguments = traits.defaults | dict(zip(traits.defaults, args, strict=False)) | (kwargs or {})
        if traits.written:
            return self._run_in_place(operator, arguments)
        if (expand := EXPANSIONS.get(traits.name)) and (traits.name in ALWAYS_EXPANDED or self._reads_input(arguments)):
            with self:
                if (result := expand(arguments)) is not NotImplemented:
                    return result
        if traits.is_composite or (traits.name in _MADE_OF_PRODUCTS and not self._reads_input(arguments)):
            with self:
                return operator._op_dk(COMPOSITE, *args, **(kwargs or {}))
        return self._run(operator, arguments)

    def _reads_input(self, arguments: Arguments) -> bool:
        operands = flatten(torch.Tensor, arguments)
        return not all(self.read(self.as_fake(operand).state).tensor.constant for operand in operands)

    def _run(self, operator: Any, arguments: Arguments) -> Any:
        traits = traits_of(operator)
        arguments = map_nested(lambda tensor: self.as_fake(tensor).state, torch.Tensor, arguments)
        if traits.needs_values:
            result = operator(**map_nested(lambda state: self.read(state).real(), TensorState, arguments))
            return map_nested(self.as_fake, torch.Tensor, result)
        layouts, contents = self._record(operator, arguments)
        results = enumerate(contents)

        def wrap(layout: TensorLayout) -> FakeTensor:
            position, content = next(results)
            state = TensorState(layout, content)
            if traits.is_view:
                state.view = ViewOrigin(next(iter(arguments.values())), operator, arguments, position)
                state.view.base.views.append(weakref.ref(state))
            return FakeTensor(state, self.read)

        return map_nested(wrap, TensorLayout, layouts)

    def _record(self, operator: Any, arguments: Arguments) -> tuple[Any, list[TensorContent]]:
        """The layouts of the operator's results, nested as it returns them, and their contents in a flat list."""
        traits = traits_of(operator)
        shapes = map_nested(lambda state: state.layout, TensorState, arguments)
        key = operator, repr(shapes)
        if key not in self._layouts:
            self._layouts[key] = result_layouts(operator, traits.name, shapes)
        nested = self._layouts[key]
        layouts = flatten(TensorLayout, nested)
        read = self._blank if traits.reads_shape_only else self.read
        contents = map_nested(read, TensorState, arguments)
        operands = flatten(TensorContent, contents)
        if all(operand.tensor.constant for operand in operands) or not any(all(out.shape) for out in layouts):
            return nested, self._fold(operator, contents, operands, layouts)
        translation = _translated(traits.name, contents, layouts)
        if translation.op == "Identity":
            return nested, [operand for operand in operands if operand.tensor is translation.inputs[0]][:1]
        self.constants.update((operand.tensor.name, operand) for operand in operands if operand.tensor.constant)
        results = self._builder.add(translation, layouts, _products(operands))
        if translation.op == "Resize" and (arguments.get("scales_w") or arguments.get("scales")):
            self.resizes_by_factor.add(self._builder.log[-1].name)
        if traits.name.startswith("adaptive_") and has_uneven_windows(self._builder.log[-1]):
            self.uneven_pools.add(self._builder.log[-1].name)
        return nested, [TensorContent(tensor) for tensor in results]

    def _fold(
        self, operator: Any, contents: Arguments, operands: list[TensorContent], layouts: list[TensorLayout]
    ) -> list[TensorContent]:
        """Results that do not depend on the input. Nothing is computed unless forward() asks for the values."""

        @cache
        def compute_all() -> list[torch.Tensor]:
            on_cpu = {"device": "cpu"} if "device" in contents else {}
            return flatten(torch.Tensor, operator(**map_nested(TensorContent.real, TensorContent, contents) | on_cpu))

        name = traits_of(operator).name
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

    def _derived(
        self, sources: list[TensorContent], layout: TensorLayout, compute: Compute, known: bool = False
    ) -> TensorContent:
        trained = dict(entry for source in sources for entry in source.tensor.parameters or ())
        name = self._builder.names.take(f"{next(iter(trained))}:folded" if trained else "constant")
        stored = frozenset().union(*[source.stored for source in sources])
        return _constant(name, layout, compute, trained, known)._replace(products=_products(sources), stored=stored)

    def _blank(self, state: TensorState) -> TensorContent:
        shape, dtype, *_ = state.layout
        return self._derived([], state.layout, lambda: torch.empty(shape, dtype=dtype))

    def _run_in_place(self, operator: Any, arguments: Arguments) -> Any:
        """`relu_` or `add(out=...)`: the plain operator, whose results become the contents of the written tensors."""
        traits = traits_of(operator)
        originals = [arguments[name] for name in traits.written]
        is_out = not traits.name.endswith("_")
        given = {key: value for key, value in arguments.items() if not (is_out and key in traits.written)}
        if plain := plain_operator(traits.name.removesuffix("_"), operator.namespace, tuple(given)):
            results = self.__torch_dispatch__(plain, (), (), given)
        elif traits.is_composite:
            with self:
                return operator._op_dk(COMPOSITE, **arguments)
        else:
            results = self._run(operator, arguments)
        for original, result in zip(originals, flatten(torch.Tensor, results), strict=False):
            target, result = self.as_fake(original), self.as_fake(result)
            if torch.Tag.inplace_view in operator.tags or (is_out and result.shape != target.shape):
                target.become(result)
            elif result.shape != target.shape:
                raise ValueError(f"a result of shape {tuple(result.shape)} does not fit in {tuple(target.shape)}")
            elif not same_memory(target.state, result.state):  # as in the store that ends `x[:, :8] += y`
                self._write(target.state, self.read(result.state))
        return originals[0] if len(originals) == 1 else tuple(originals)

    def _write(self, state: TensorState, content: TensorContent) -> None:
        """Give `slot` new content, and pass the change on to all that shares its memory."""
        changes = [(state, content)]
        while view := state.view:
            state, content = view.base, self._written_back(view, content)
            changes.append((state, content))
        through = None
        for state, content in changes:
            state.content, state.stale = content, False
            mark_views_stale(state, through)
            through = state

    def _written_back(self, view: ViewOrigin, part: TensorContent) -> TensorContent:
        """The content of a view's base once the view holds `part`."""
        whole, layout = self.read(view.base), view.base.layout
        covers_base = part.tensor.elements == whole.tensor.elements
        if part.tensor.constant and (covers_base or whole.tensor.constant):

            def compute() -> torch.Tensor:
                values = (self._blank(view.base) if covers_base else whole).real().contiguous().clone()
                taken = view.operator(**map_nested(lambda _: values, TensorState, view.arguments))
                flatten(torch.Tensor, taken)[view.position].copy_(part.real())
                return values

            return self._derived([whole, part], layout, cache(compute))
        inverse = undo_view(view, whole.tensor, part.tensor)
        return part if inverse.op == "Identity" else TensorContent(self._builder.add(inverse, [layout])[0])


def _translated(name: str, contents: Arguments, layouts: list[TensorLayout]) -> NodeSpec:
    return translate(name, map_nested(lambda content: content.tensor, TensorContent, contents), layouts[0].shape)


def _products(contents: list[TensorContent]) -> frozenset[tuple[str, int]]:
    return frozenset().union(*[content.products for content in contents])


def _constant(
    name: str, layout: TensorLayout, compute: Compute | None, trained: dict[str, int], known: bool
) -> TensorContent:
    """`known` says that its values take no work on larger tensors, so that a single one is worth reading now."""
    scalar = None
    if known and compute and set(layout.shape) <= {1} and not layout.dtype.is_complex:
        with outside_capture():
            scalar = float(compute().item())
    return TensorContent(layout.constant(name, scalar, tuple(trained.items())), compute)
