"""Tracing one submodule's forward() into steps with torch.fx. Each child is one step, unless it is `opened`."""

import inspect
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count, pairwise
from traceback import walk_tb
from types import FrameType, FunctionType
from typing import Any, NamedTuple

import torch
from torch import fx, nn

from mma_sim.graphs.capture.calls import map_values, values_in
from mma_sim.graphs.capture.module_state import preserved
from mma_sim.graphs.capture.paths import SubmodulePaths
from mma_sim.graphs.capture.threads import running_user_code
from mma_sim.graphs.capture.user_code import source_line
from mma_sim.graphs.names import UniqueNames
from mma_sim.transforms.pytorch.programs import ForwardStep, Ref, filled, forward_signature

_MAX_TRACES = 32  # of one forward(), in the search for the branches that raise no error


class CannotApplyError(Exception):
    """Says why a module cannot take a change."""


class _UnansweredError(BaseException):
    """forward() branches on a traced value. It passes through the `except Exception` of the user's code."""


def trace(module: nn.Module, form: Any, opened: Collection[str]) -> dict[bool, list[ForwardStep]]:
    """The steps in eval mode and in training mode. A call at the same source line has the same name in both.

    `opened` holds paths below `module`, and `form` is that of its arguments.
    """
    names = _StepNames()
    return {training: _only_path(module, form, opened, training, names) for training in (False, True)}


def _only_path(
    module: nn.Module, form: Any, opened: Collection[str], training: bool, names: "_StepNames"
) -> list[ForwardStep]:
    """Trace the one path through forward() that succeeds. A helper function that cannot be traced becomes one step.

    A branch on a shape is followed if all the other ways end in an error, as where forward() checks its input.
    """
    kind, paths, error = type(module).__name__, [], None
    pending: list[tuple[bool, ...]] = [()]
    helpers: list[_Helper] = []
    for _ in range(_MAX_TRACES):
        answers = pending.pop()
        try:
            paths.append(_Tracer(module, opened, answers, helpers).steps(form, training))
        except CannotApplyError:
            raise
        except (_UnansweredError, Exception) as caught:
            if helper := _helper_that_raised(caught):
                helpers.append(helper)
                pending.append(answers)
            elif isinstance(caught, _UnansweredError):
                pending += [(*answers, True), (*answers, False)]
            elif isinstance(caught, fx.proxy.TraceError | TypeError) or "fx" in str(caught) or "Proxy" in str(caught):
                raise CannotApplyError(_untraceable(kind, caught)) from None
            else:
                error = error or caught
        if not pending or len(paths) > 1:
            break
    if pending or len(paths) > 1:
        raise CannotApplyError(f"{kind}.forward() branches on a tensor or its shape, which torch.fx cannot trace")
    if error and not paths:
        raise CannotApplyError(_untraceable(kind, error))
    return names.steps(*paths[0])


def _untraceable(kind: str, error: BaseException) -> str:
    return f"torch.fx cannot trace {kind}.forward(): {str(error).partition('. ')[0].strip()[:100]}{source_line(error)}"


class _Helper(NamedTuple):
    """A plain function, by the name that a forward() calls it by."""

    namespace: dict[str, Any]
    name: str


def _helper_that_raised(error: BaseException) -> _Helper | None:
    """The plain function, called from a module's method, inside which `error` was raised. None if there is none."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    methods = [index for index, frame in enumerate(frames) if isinstance(frame.f_locals.get("self"), nn.Module)]
    for caller, frame in pairwise(frames[methods[-1] :] if methods else ()):
        for name, value in caller.f_globals.items():
            if isinstance(value, FunctionType) and value.__code__ is frame.f_code and caller.f_globals is not globals():
                return (
                    None
                    if frame.f_globals.get("__name__", "").startswith("torch.")
                    else _Helper(caller.f_globals, name)
                )
    return None


class _StepNames:
    def __init__(self) -> None:
        self._names = UniqueNames("_", 1)
        self._by_location: dict[object, str] = {}

    def steps(self, graph: fx.Graph, locations: dict[fx.Node, object]) -> list[ForwardStep]:
        names, steps = {}, []
        for node in graph.nodes:
            if locations[node] not in self._by_location:
                self._by_location[locations[node]] = self._names.take(
                    str(getattr(node.target, "__name__", node.target))
                )
            names[node] = self._by_location[locations[node]]
            arguments, keywords = map_values(lambda each: Ref(names[each]), fx.Node, (node.args, node.kwargs))
            target: Any = node.target
            if node.op in ("placeholder", "get_attr"):
                target = int(target.removeprefix("input")) if node.op == "placeholder" else target.partition(".")[2]
            steps.append(ForwardStep(names[node], node.op, target, arguments, keywords))
        return steps


class _Entry(nn.Module):
    def __init__(self, module: nn.Module, run: Callable[[], Any]) -> None:
        super().__init__()
        self.module, self.run = module, run

    def forward(self) -> Any:
        return self.run()


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def __init__(
        self, module: nn.Module, opened: Collection[str], answers: Sequence[bool], helpers: Sequence[_Helper]
    ) -> None:
        super().__init__()
        self._helpers = helpers
        self._module, self._opened, self._answers = module, opened, list(answers)
        self._paths, self._callers = SubmodulePaths(module), [""]
        self._locations: dict[fx.Node, object] = {}
        self._visits: Counter[object] = Counter()

    def steps(self, form: Any, training: bool) -> tuple[fx.Graph, dict[fx.Node, object]]:
        module = self._module

        def run() -> Any:
            inputs = (self.create_proxy("placeholder", f"input{index}", (), {}) for index in count())
            bound = inspect.BoundArguments(forward_signature(type(module)), filled(form, inputs))
            return type(module).forward(module, *bound.args, **bound.kwargs)

        with running_user_code(), preserved(module), self._helpers_kept_whole():
            module.train(training)
            graph = self.trace(_Entry(module, run))
            for each in (module, *map(module.get_submodule, self._opened)):
                if values_in(fx.Proxy, vars(each)):
                    raise CannotApplyError(f"{type(each).__name__}.forward() stores a tensor, which a trace would lose")
        if any(node.op == "get_attr" and not node.target.startswith("module.") for node in graph.nodes):
            raise CannotApplyError(f"{type(module).__name__}.forward() makes a constant tensor that is no buffer")
        return graph, self._locations

    @contextmanager
    def _helpers_kept_whole(self) -> Iterator[None]:
        def as_one_step(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *arguments, **keywords: self.create_proxy("call_function", function, arguments, keywords)

        with ExitStack() as restoring:
            for namespace, name in self._helpers:
                restoring.callback(namespace.__setitem__, name, namespace[name])
                namespace[name] = as_one_step(namespace[name])
            yield

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        if m not in self._paths:  # a global or a class attribute, which the capture sees as plain functions too
            return forward(*args, **kwargs)
        path = self._paths.under(self._callers[-1], m)
        if path not in self._opened:
            return self.create_proxy("call_module", path, args, kwargs)
        self._callers.append(path)
        try:
            return forward(*args, **kwargs)
        finally:
            self._callers.pop()

    def to_bool(self, obj: fx.Proxy) -> bool:
        if not self._answers:
            raise _UnansweredError
        return self._answers.pop(0)

    def create_node(self, kind: str, target: Any, *arguments: Any, **keywords: Any) -> fx.Node:
        node = super().create_node(kind, target, *arguments, **keywords)
        location = target, self._callers[-1], *_user_frames(sys._getframe())
        self._visits[location] += 1
        self._locations[node] = location, self._visits[location]
        return node


def _user_frames(frame: FrameType | None) -> Iterator[object]:
    """The code and line number of each call on the stack since the trace began."""
    while frame and frame.f_code not in (_Entry.forward.__code__, _Tracer.steps.__code__):
        if not frame.f_globals.get("__name__", "").startswith(torch.fx.__name__):
            yield frame.f_code, frame.f_lineno
        frame = frame.f_back
