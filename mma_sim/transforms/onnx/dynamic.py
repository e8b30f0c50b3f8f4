"""What a model's dynamic dimensions mean for a rewrite, which is found at one size but must hold at all."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

import onnx
import onnx_ir as ir

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph, Shape, Tensor
from mma_sim.graphs.onnx_reader import graph_from_proto
from mma_sim.graphs.onnx_reader.protos import declared_shape

FreeAxes = Mapping[str, Mapping[int, int]]  # by input and axis: the axis at which its symbol first appears
SizeRule = Callable[[int, int], int]  # a dimension's new size, from its axis and its size

_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)  # a network with skip connections may take only multiples of its stride
_FAR_FACTORS = (256, 32, 8)
_MOST_VALUES_RUN = 2**18  # in the inputs; for large inputs, the limit is four times their own size


def free_axes(model: onnx.ModelProto, graph: Graph) -> FreeAxes:
    """The axes that the file leaves open, for each input that has any. `graph` must have the sizes that it fixes."""
    stated = {info.name: declared_shape(info) for info in model.graph.input}
    first_axes: dict[str, int] = {}
    free: dict[str, dict[int, int]] = {}
    for tensor in graph.inputs:
        sizes = stated[tensor.name] or ("?",) * len(tensor.shape)
        for axis, size in enumerate(sizes):
            if isinstance(size, str) or size < 1:
                is_named = isinstance(size, str) and size != "?"
                free.setdefault(tensor.name, {})[axis] = first_axes.setdefault(str(size), axis) if is_named else axis
            elif size != tensor.shape[axis]:
                raise InputError(
                    f"optimize keeps a file's shapes, and this one fixes '{tensor.name}' at {'x'.join(map(str, sizes))}"
                    "; leave the size out, or export the model again at the size you want"
                )
    return free


class OtherSizes:
    """A model's Graph at sizes that its dynamic dimensions allow, near to that of `graph` and far from it."""

    def __init__(self, model: onnx.ModelProto, graph: Graph) -> None:
        self._model, self._graph, self._free = model, graph, free_axes(model, graph)
        self.is_dynamic = bool(self._free)
        # A stride of 64 makes 1x1 of 32x32 and of 64x64 alike, so only a far larger size shows what stays the same.
        far = self._first(partial(_times, factor) for factor in _FAR_FACTORS)
        graphs = {other.inputs: other for other in (*self._near(), far) if other and other.inputs != graph.inputs}
        most_values = max(_MOST_VALUES_RUN, 4 * _input_values(graph))
        self.to_run = [other for other in graphs.values() if _input_values(other) <= most_values]
        self.tensors_to_run = list(map(feature_maps, self.to_run))
        self.steady = _steady_tensors([graph, *graphs.values()]) if far else set()

    def _near(self) -> Iterator[Graph | None]:
        """The graph at nearby sizes: larger, smaller, not square, and not a multiple of the stride where possible."""
        yield self._first([lambda axis, size: size + 1 if axis == 0 else size])
        yield self._first(partial(_stepped, 1, (step, 3 * step)) for step in _STEPS)
        yield self._first(partial(_stepped, 1, (6 * step, 2 * step)) for step in _STEPS)
        yield self._first(partial(_stepped, factor, (0, 0)) for factor in (1 / 4, 1 / 2))
        yield self._first([partial(_stepped, 2, (0, 0))])
        yield self._first(partial(_stepped, 8, (step, 0)) for step in (*_STEPS, 0))

    def _first(self, rules: Iterable[SizeRule]) -> Graph | None:
        """The graph at the first of these sizes that the model takes."""
        for rule in rules if self.is_dynamic else ():
            shapes = {tensor.name: self._resized(tensor, rule) for tensor in self._graph.inputs}
            if all(shapes[tensor.name] == tensor.shape for tensor in self._graph.inputs):
                return None
            try:
                return graph_from_proto(self._model, self._graph.name, shapes)
            except InputError:
                continue
        return None

    def _resized(self, tensor: Tensor, rule: SizeRule) -> Shape:
        free = self._free.get(tensor.name, {})
        return tuple(rule(free[axis], size) if axis in free else size for axis, size in enumerate(tensor.shape))


def _times(factor: int, axis: int, size: int) -> int:
    return size * factor


def _stepped(factor: float, steps: tuple[int, int], axis: int, size: int) -> int:
    """The batch stays. Neighbouring axes take different steps."""
    return max(int(size * factor), 1) + steps[axis % 2] if axis else size


def _input_values(graph: Graph) -> int:
    return sum(tensor.elements for tensor in graph.inputs)


def feature_maps(graph: Graph) -> dict[str, Tensor]:
    return {
        tensor.name: tensor for tensors in (graph.inputs, *(node.outputs for node in graph.nodes)) for tensor in tensors
    }


def _steady_tensors(graphs: Iterable[Graph]) -> set[str]:
    """The tensors whose dimensions after the first are the same in all of `graphs`."""
    sizes = [{(name, tensor.shape[1:]) for name, tensor in feature_maps(graph).items()} for graph in graphs]
    return {name for name, _ in set.intersection(*sizes)}


def pads_by_size(node: ir.Node) -> bool:
    """Whether a strided window's padding, or its last position, depends on the size of its input."""
    found = {name: attribute.value for name, attribute in node.attributes.items()}
    adapts = found.get("auto_pad", "").startswith("SAME") or bool(found.get("ceil_mode"))
    return adapts and max(found.get("strides") or [1]) > 1


def pools_behind(value: ir.Value | None) -> Iterator[ir.Node]:
    """The chain of pools that ends in `value`, from the last to the first."""
    while value is not None and (node := value.producer()) is not None and node.op_type.endswith("Pool"):
        yield node
        value = node.inputs[0]
