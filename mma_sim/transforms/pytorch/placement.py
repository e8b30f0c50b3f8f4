"""Where a piece of an edit goes in a module: it replaces whole submodules, or else some steps of one forward()."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import chain, pairwise
from typing import Any

from torch import nn

from mma_sim.graphs.capture import capture_function
from mma_sim.graphs.capture.calls import ModuleCapture, SubmoduleCall, map_values, values_in
from mma_sim.graphs.capture.fake_tensors import TensorLayout
from mma_sim.graphs.graph import Node, Tensor
from mma_sim.transforms.pytorch.pieces import Piece
from mma_sim.transforms.pytorch.programs import ForwardStep, bound_arguments, form_of, forward_signature, variables_in
from mma_sim.transforms.pytorch.splicing import Splice, spliced
from mma_sim.transforms.pytorch.tracing import CannotApplyError, trace


@dataclass(frozen=True)
class TraceScope:
    """A call whose forward() is traced, and the calls below it that are traced through."""

    call: SubmoduleCall
    opened: frozenset[SubmoduleCall]


@dataclass
class Traced:
    """The steps of a scope, with what each did when the module was captured."""

    form: Any
    programs: dict[bool, list[ForwardStep]]
    nodes: dict[str, Sequence[Node]] = field(default_factory=dict)  # by the step's name
    calls: dict[str, SubmoduleCall] = field(default_factory=dict)  # of the steps that call a submodule
    givers: dict[str, str] = field(default_factory=dict)  # the first step whose value is a tensor, by the tensor's name


class Placer:
    """Finds the submodule calls, or the steps of a forward(), that a piece of an edit replaces."""

    def __init__(self, capture: ModuleCapture) -> None:
        self._capture = capture
        self._live = {node.name for node in capture.graph.nodes}
        self._traces: dict[TraceScope, Traced | CannotApplyError] = {}

    def check(self, piece: Piece) -> None:
        if not piece.removed or not piece.added:
            raise CannotApplyError("it has no layer of the module to take the place of")
        if unknown := piece.removed_names - self._capture.makers.keys():
            raise CannotApplyError(f"the module has no layer {min(unknown)}")

    def chain(self, piece: Piece) -> list[SubmoduleCall] | None:
        """The innermost chain of one-input, one-output submodule calls that does just what `piece` removes."""
        is_repeated = any(len(self._capture.all_makers[name]) > 1 for name in piece.removed_names)
        if len(piece.inputs) != 1 or len(piece.outputs) != 1 or is_repeated:
            return None
        whole = [self._whole_calls(node, piece) for node in piece.removed]
        for depth in range(max(map(len, whole)) if all(whole) else 0):
            chosen = {calls[min(depth, len(calls) - 1)] for calls in whole}
            outer = (call for call in chosen if chosen.isdisjoint(list(call.outwards())[1:]))
            calls = sorted(outer, key=lambda call: call.start)
            if _is_chain(calls, piece.inputs[0], piece.outputs[0]):
                return calls
        return None

    def slot(self, call: SubmoduleCall) -> Hashable:
        """A key for what a swap replaces: a submodule with weights in all its parents, and any other in one parent."""
        return (
            id(call.module)
            if has_tensors(call.module) or not call.parent
            else (id(self._holder(call)), id(call.module))
        )

    @cached_property
    def calls_by_slot(self) -> Counter[Hashable]:
        return Counter(map(self.slot, self._capture.calls))

    def scope(self, piece: Piece) -> TraceScope:
        """The forward() to rewrite: the innermost call that contains `piece` and more, and can reach its inputs."""
        makers = [call for node in piece.removed for call in self._capture.all_makers[node.name]]
        candidates = [call for call in makers[0].outwards() if all(call in maker.outwards() for maker in makers)]
        call = next(
            call
            for call in candidates
            if not call.parent
            or (not self._is_within(call, piece) and all(self._has(call, tensor) for tensor in piece.inputs))
        )
        if (count := self._calls_by_module[id(call.module)]) > 1:
            raise CannotApplyError(f"{describe_call(call)} runs {count} times, and all of them would change")
        opened = {each for maker in makers for each in _below(call, maker) if not self._is_within(each, piece)}
        for tensor in (*piece.inputs, *piece.outputs):
            if writer := self._capture.graph.producers.get(tensor.name):
                callers = _below(call, self._capture.makers[writer.name])
                hiding = next((i for i, each in enumerate(callers) if not _is(each.result, tensor)), len(callers))
                opened.update(callers[hiding:])
        return TraceScope(call, frozenset(opened))

    def traced(self, scope: TraceScope) -> Traced:
        if scope not in self._traces:
            try:
                self._traces[scope] = self._replayed(scope)
            except CannotApplyError as error:
                self._traces[scope] = error
        found = self._traces[scope]
        if isinstance(found, CannotApplyError):
            raise CannotApplyError(str(found))
        return found

    def splice(self, piece: Piece, scope: TraceScope) -> tuple[Splice, list[SubmoduleCall]]:
        """The steps that `piece` replaces, and the calls among them. The splice has no path yet."""
        traced, removed = self.traced(scope), []
        for step, nodes in traced.nodes.items():
            names = {node.name for node in nodes} & self._live
            if names & piece.removed_names:
                if not names <= piece.removed_names:
                    raise CannotApplyError(
                        f"it covers only a part of the call of {step} in {describe_call(scope.call)}"
                    )
                removed.append(step)
        if missing := [tensor for tensor in (*piece.inputs, *piece.outputs) if tensor.name not in traced.givers]:
            raise CannotApplyError(f"{describe_call(scope.call)} has no variable for the tensor {missing[0].name}")
        inputs, outputs = ([traced.givers[tensor.name] for tensor in group] for group in (piece.inputs, piece.outputs))
        splice = Splice("", inputs, removed, outputs)
        for steps in traced.programs.values():
            spliced(steps, [splice])
        calls = [traced.calls[step] for step in removed if step in traced.calls]
        for call in calls:
            if has_tensors(call.module) and self._calls_by_module[id(call.module)] > 1:
                raise CannotApplyError(f"{describe_call(call)} shares its weights with another place")
        return splice, calls

    @cached_property
    def _calls_by_module(self) -> Counter[int]:
        return Counter(id(call.module) for call in self._capture.calls)

    def _holder(self, call: SubmoduleCall) -> nn.Module:
        return self._capture.calls[0].module.get_submodule(call.path.rpartition(".")[0])

    def _is_within(self, call: SubmoduleCall, piece: Piece) -> bool:
        log = self._capture.log
        nodes = (log[index].name for index in range(call.start, call.end))
        return all(name in piece.removed_names or name not in self._live for name in nodes)

    def _whole_calls(self, node: Node, piece: Piece) -> list[SubmoduleCall]:
        """The calls around `node` that do nothing but what `piece` removes, from the inside out."""
        calls = []
        for call in self._capture.makers[node.name].outwards():
            if not self._is_within(call, piece):
                break
            calls.append(call)
        return calls

    def _has(self, call: SubmoduleCall, tensor: Tensor) -> bool:
        writer = self._capture.graph.producers.get(tensor.name)
        if writer and call in self._capture.makers[writer.name].outwards():
            return True
        return any(_is(each, tensor) for each in values_in(Tensor, (call.arguments, call.keywords)))

    def _replayed(self, scope: TraceScope) -> Traced:
        """Trace the scope, and follow its steps through the capture's log."""
        module, log = scope.call.module, self._capture.log
        arguments = arguments_of(scope.call)
        form, inputs = form_of(arguments), list(variables_in(arguments))
        traced = Traced(form, trace(module, form, opened_paths(scope)))
        children, position = _unopened(scope.call, scope.opened), scope.call.start
        values: dict[str, Any] = {}
        differs = CannotApplyError(
            f"the trace of {describe_call(scope.call)} differs from what it did, as in-place code can"
        )
        for step in traced.programs[False][:-1]:
            given, keywords = step.given(values)
            if step.kind == "placeholder":
                value = inputs[step.target]
            elif step.kind == "get_attr":
                stored: Any = reduce(getattr, step.target.split("."), module)
                value = TensorLayout(tuple(stored.shape), stored.dtype).constant(step.name, None)
            elif step.kind == "call_module":
                call = next(children, None)
                if (
                    not call
                    or call.start != position
                    or _names((given, keywords)) != _names((call.arguments, call.keywords))
                ):
                    raise differs
                value, traced.calls[step.name], traced.nodes[step.name] = call.result, call, log[position : call.end]
            elif (replay := _replayed_function(step, given, keywords, log, position)) is None:
                raise differs
            else:
                value, traced.nodes[step.name] = replay
            position += len(traced.nodes.get(step.name, ()))
            values[step.name] = value
            if isinstance(value, Tensor) and not value.constant:
                traced.givers.setdefault(value.name, step.name)
        returned = traced.programs[False][-1].given(values)
        if position != scope.call.end or not set(_names(scope.call.result)) <= set(_names(returned)):
            raise differs
        return traced


def merged_scopes(scopes: Sequence[TraceScope]) -> list[TraceScope]:
    """For each of `scopes`, the one to trace when all are made together: an opened call's forward() no longer runs."""
    opened = {call for scope in scopes for call in scope.opened}
    roots = [next(call for call in scope.call.outwards() if call not in opened) for scope in scopes]
    below: dict[SubmoduleCall, set[SubmoduleCall]] = {}
    for root, scope in zip(roots, scopes, strict=True):
        below.setdefault(root, set()).update(scope.opened, _below(root, scope.call))
    return [TraceScope(root, frozenset(below[root])) for root in roots]


def arguments_of(call: SubmoduleCall) -> dict[str, Any]:
    return bound_arguments(forward_signature(type(call.module)), call.arguments, call.keywords)


def opened_paths(scope: TraceScope) -> list[str]:
    return sorted({relative_path(scope.call, call) for call in scope.opened})


def relative_path(outer: SubmoduleCall, inner: SubmoduleCall) -> str:
    prefix = f"{outer.path}.".lstrip(".")
    if not inner.path.startswith(prefix):
        raise CannotApplyError(f"{describe_call(outer)} calls {inner.path}, which it does not hold")
    return inner.path.removeprefix(prefix)


def has_tensors(module: nn.Module) -> bool:
    return next(chain(module.parameters(), module.buffers()), None) is not None


def describe_call(call: SubmoduleCall) -> str:
    return f"{call.path} ({type(call.module).__name__})" if call.path else type(call.module).__name__


def _is(value: Any, tensor: Tensor) -> bool:
    return isinstance(value, Tensor) and value.name == tensor.name


def _names(value: Any) -> list[str]:
    return [tensor.name for tensor in values_in(Tensor, value) if not tensor.constant]


def _is_chain(calls: Sequence[SubmoduleCall], source: Tensor, result: Tensor) -> bool:
    if any(call.keywords or len(call.arguments) != 1 or not isinstance(call.result, Tensor) for call in calls):
        return False
    linked = all(_is(second.arguments[0], first.result) for first, second in pairwise(calls))
    return linked and _is(calls[0].arguments[0], source) and _is(calls[-1].result, result)


def _below(outer: SubmoduleCall, inner: SubmoduleCall) -> list[SubmoduleCall]:
    """From `inner` out to the child of `outer`; nothing if `inner` is not below it."""
    calls = list(inner.outwards())
    return calls[: calls.index(outer)] if outer in calls else []


def _unopened(call: SubmoduleCall, opened: Collection[SubmoduleCall]) -> Iterator[SubmoduleCall]:
    paths = {each.path for each in opened}
    for child in call.children:
        yield from _unopened(child, opened) if child.path in paths else [child]


def _replayed_function(
    step: ForwardStep, arguments: Any, keywords: Any, log: Sequence[Node], position: int
) -> tuple[Any, Sequence[Node]] | None:
    """A function's value and nodes, if it makes the nodes that the log has at `position`."""
    try:
        nodes, value = capture_function(step.call, arguments, keywords)
    except Exception:
        return None
    originals = log[position : position + len(nodes)]
    known: dict[str, Tensor] = {}
    for node, original in zip(nodes, originals, strict=False):
        read = [known.get(tensor.name, tensor) for tensor in node.feature_inputs]
        if node.op != original.op or _names(read) != _names(original.feature_inputs):
            return None
        known |= {new.name: old for new, old in zip(node.outputs, original.outputs, strict=True)}
    return map_values(lambda tensor: known.get(tensor.name, tensor), Tensor, value), originals
