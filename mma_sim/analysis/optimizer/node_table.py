"""An ONNX graph's nodes and initializers, open to replacement while the model itself stays as it was read."""

from collections.abc import Collection, Container, Iterable, Sequence

import onnx
from onnx import helper

from mma_sim.analysis.edits.edit import in_order
from mma_sim.graphs.onnx_reader.ordering import Step, live_steps

_FIRST_IR_WITH_FREE_INITIALIZERS = 4  # before it, each initializer is also listed as an input


class NodeTable:
    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self._model = model
        self.outputs = [info.name for info in graph.output]
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.writers: dict[str, Step] = {}
        self._readers: dict[str, set[str]] = {}  # each reader goes by its first output
        self._places: dict[str, tuple[int, ...]] = {}  # sort keys, by a node's first output
        self._old_names = {*self.initializers, *(info.name for info in graph.input)}
        for index, step in enumerate(_all_steps(graph.node)):
            self._add(step, (index,))
        self._old_names.update(self.writers)
        self._orphans: list[str] = []  # what the replaced nodes read

    def readers(self, name: str) -> set[str]:
        return self._readers.get(name, set())

    def was_in_file(self, name: str) -> bool:
        return name in self._old_names

    def has_name(self, name: str) -> bool:
        return name in self._old_names or name in self.writers or name in self.initializers

    def behind(self, names: Iterable[str], stops: Container[str], except_for: Collection[str] = ()) -> list[Step]:
        """The nodes that `names` are computed from, in order, going back no further than `stops`."""
        found: dict[str, Step] = {}
        pending = list(names)
        while pending:
            name = pending.pop()
            if (
                (name not in stops or name in except_for)
                and (step := self.writers.get(name))
                and _key(step) not in found
            ):
                found[_key(step)] = step
                pending += step.needs
        return self._ordered(found.values())

    def replace(
        self, outputs: Sequence[str], nodes: Sequence[onnx.NodeProto], constants: Sequence[onnx.TensorProto]
    ) -> None:
        """Put `nodes` in the place of the writers of `outputs`."""
        place = self._places[_key(self.writers[outputs[0]])]
        for name in outputs:
            self._remove(self.writers[name])
        for index, step in enumerate(_all_steps(nodes)):
            self._add(step, (*place, index))
        self.initializers.update((tensor.name, tensor) for tensor in constants)

    def model(self) -> onnx.ModelProto:
        """A copy of the model with the replacements, and without what only the replaced nodes used."""
        swept = self._sweep()
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph = model.graph
        inputs = [info for info in self._model.graph.input if info.name not in swept]
        if model.ir_version < _FIRST_IR_WITH_FREE_INITIALIZERS:
            new = (tensor for name, tensor in self.initializers.items() if not self.was_in_file(name))
            inputs += [helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in new]
        live = {*self.writers, *self.initializers, *(info.name for info in inputs)}
        nodes = [step.proto for step in self._ordered({_key(step): step for step in self.writers.values()}.values())]
        for field, items in (
            (graph.node, nodes),
            (graph.initializer, self.initializers.values()),
            (graph.input, inputs),
            (graph.value_info, [info for info in self._model.graph.value_info if info.name in live]),
        ):
            del field[:]
            field.extend(items)
        return model

    def _sweep(self) -> set[str]:
        """Drop the orphans, and return the initializers among them."""
        swept, outputs = set(), set(self.outputs)
        while self._orphans:
            name = self._orphans.pop()
            step = self.writers.get(name)
            if any(self.readers(result) or result in outputs for result in (step.outputs if step else [name])):
                continue
            if step:
                self._remove(step)
            elif name in self.initializers:
                del self.initializers[name]
                swept.add(name)
        return swept

    def _ordered(self, steps: Iterable[Step]) -> list[Step]:
        placed = sorted(steps, key=lambda step: self._places[_key(step)])
        return list(in_order(placed, lambda step: step.needs, lambda step: filter(None, step.outputs)))

    def _add(self, step: Step, place: tuple[int, ...]) -> None:
        self._places[_key(step)] = place
        self.writers.update((name, step) for name in step.outputs if name)
        for name in filter(None, step.needs):
            self._readers.setdefault(name, set()).add(_key(step))

    def _remove(self, step: Step) -> None:
        for name in filter(None, step.outputs):
            del self.writers[name]
        for name in filter(None, step.needs):
            self._readers[name].discard(_key(step))
            self._orphans.append(name)


def _all_steps(nodes: Sequence[onnx.NodeProto]) -> list[Step]:
    return live_steps(nodes, [name for node in nodes for name in node.output])


def _key(step: Step) -> str:
    return next(filter(None, step.outputs), "")
