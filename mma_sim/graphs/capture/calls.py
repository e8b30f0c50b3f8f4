"""Which call of which submodule made each node: what it takes to carry a change in the Graph back to the module."""

from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any

import torch
from torch import nn

from mma_sim.graphs.capture.builder import GraphBuilder
from mma_sim.graphs.capture.fake_tensors import TensorContent
from mma_sim.graphs.capture.recorder import OperatorRecorder
from mma_sim.graphs.graph import Graph, Node, Tensor


@dataclass(eq=False)
class SubmoduleCall:
    """One run of a submodule's forward(). Its values hold the Graph's tensors in the place of torch's."""

    path: str
    module: nn.Module
    parent: "SubmoduleCall | None"
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    start: int  # its nodes are log[start:end]
    end: int = 0
    result: Any = None
    children: list["SubmoduleCall"] = field(default_factory=list)

    def outwards(self) -> Iterator["SubmoduleCall"]:
        """This call, its caller, and so on."""
        call: SubmoduleCall | None = self
        while call:
            yield call
            call = call.parent


@dataclass(frozen=True, eq=False)
class ModuleCapture:
    graph: Graph
    calls: list[SubmoduleCall]  # in the order that they began; the first is the whole module's
    log: list[Node]  # each node that forward() asked for: the unused ones, and the repeats, too
    constants: Mapping[str, TensorContent]
    resizes_by_factor: Set[str]  # the others were given a size
    uneven_pools: Set[str]  # adaptive ones, whose nodes have only the largest of their windows

    @cached_property
    def nodes(self) -> Mapping[str, Node]:
        return {node.name: node for node in self.graph.nodes}

    @cached_property
    def all_makers(self) -> Mapping[str, list[SubmoduleCall]]:
        """The innermost call that made each node, by the node's name. A repeated expression has several."""
        innermost = [self.calls[0]] * len(self.log)
        for call in self.calls:
            innermost[call.start : call.end] = [call] * (call.end - call.start)
        makers: dict[str, list[SubmoduleCall]] = {}
        for node, call in zip(self.log, innermost, strict=True):
            makers.setdefault(node.name, []).append(call)
        return makers

    @cached_property
    def makers(self) -> Mapping[str, SubmoduleCall]:
        return {name: calls[0] for name, calls in self.all_makers.items()}

    def values(self, constant: Tensor) -> torch.Tensor:
        if constant.name in self.constants:
            return self.constants[constant.name].real()
        return torch.tensor(constant.scalar)


class CallWatcher:
    def __init__(self, builder: GraphBuilder, recorder: OperatorRecorder) -> None:
        self._builder, self._recorder = builder, recorder
        self._calls: list[SubmoduleCall] = []
        self._running: SubmoduleCall | None = None

    def watch(self, module: nn.Module) -> None:
        """Note each call of `module`, until its attributes are restored."""
        forward, log = module.forward, self._builder.log

        @wraps(forward)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            parent = self._running
            path = self._builder.paths.under(parent.path if parent else "", module)
            given_arguments, given_keywords = as_graph_tensors(self._recorder, (arguments, keywords))
            call = self._running = SubmoduleCall(path, module, parent, given_arguments, given_keywords, len(log))
            self._calls.append(call)
            if parent:
                parent.children.append(call)
            try:
                result = forward(*arguments, **keywords)
                call.result = as_graph_tensors(self._recorder, result)
                return result
            finally:
                call.end, self._running = len(log), parent

        vars(module)["forward"] = watched

    def capture_of(self, graph: Graph) -> ModuleCapture:
        def named(value: Any) -> Any:
            return map_values(lambda tensor: self._builder.renamed.get(tensor.name, tensor), Tensor, value)

        for call in self._calls:
            call.arguments, call.keywords, call.result = named((call.arguments, call.keywords, call.result))
        log = [replace(node, inputs=named(node.inputs), outputs=named(node.outputs)) for node in self._builder.log]
        recorder = self._recorder
        return ModuleCapture(
            graph, self._calls, log, recorder.constants, recorder.resizes_by_factor, recorder.uneven_pools
        )


def as_graph_tensors(recorder: OperatorRecorder, value: Any) -> Any:
    return map_values(lambda tensor: recorder.read(recorder.as_fake(tensor).state).tensor, torch.Tensor, value)


def map_values(change: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """`value` with `change` applied to each `kind` in it. Its tuples, lists, dicts and slices stay what they are."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, tuple | list) and not isinstance(value, torch.Size):
        items = [map_values(change, kind, item) for item in value]
        if hasattr(value, "_fields"):
            return type(value)(*items)
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, dict):
        return {key: map_values(change, kind, item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*map_values(change, kind, (value.start, value.stop, value.step)))
    return value


def values_in(kind: type, value: Any) -> list[Any]:
    found: list[Any] = []
    map_values(found.append, kind, value)
    return found
