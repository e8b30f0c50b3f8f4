"""Which feature maps and weights are 16-bit."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.fusion import Segment
from mma_sim.errors import unknown_name
from mma_sim.graphs.graph import Tensor
from mma_sim.graphs.layers import MATRIX_KINDS, Layer, LayerKind

_CONVERTING_KINDS = MATRIX_KINDS | {
    LayerKind.SCALE,
    LayerKind.LOOKUP,
    LayerKind.ELEMENTWISE,
    LayerKind.CONVERT,
    LayerKind.DETECTION,
}
_16BIT_TYPES = ("int16", "uint16")
_CONVERTING_OPS = ("AveragePool", "GlobalAveragePool", "ReduceMean")


@dataclass(frozen=True)
class Precision:
    default_bytes: int
    tensors_16bit: frozenset[str] = frozenset()
    weights_16bit: frozenset[str] = frozenset()  # by layer name

    def value_bytes(self, tensor: Tensor) -> int:
        return 2 if tensor.name in self.tensors_16bit else self.default_bytes

    def tensor_bytes(self, tensor: Tensor) -> int:
        return tensor.elements * self.value_bytes(tensor)

    def weight_value_bytes(self, layer: Layer) -> int:
        return 2 if layer.name in self.weights_16bit else self.default_bytes

    def lane_bytes(self, layer: Layer) -> int:
        """The bytes per value that a layer computes with: the most among its operands."""
        if self.tensors_16bit and any(tensor.name in self.tensors_16bit for tensor in layer.inputs + layer.outputs):
            return 2
        return self.weight_value_bytes(layer)


def assign_precision(segments: Sequence[Segment], deployment: Deployment) -> Precision:
    """16 bits for the named layers, and for what a QDQ file quantises so.

    A layer that cannot change precision spreads it to its other inputs and outputs. The Arm cores work in floats, so
    their layers neither take a precision nor pass one on.
    """
    layers = [layer for segment in segments for layer in segment.layers]
    on_c7x = {layer.name: layer for segment in segments if segment.subgraph is not None for layer in segment.layers}
    named = [layer for layer in named_layers(layers, deployment.layers_16bit) if layer.name in on_c7x]
    weights_16bit = named + named_layers(layers, deployment.weights_16bit)
    pending = [tensor for layer in named for tensor in layer.outputs]
    for segment in segments:
        pending += _quantised_to_16_bits(segment)
        weights_16bit += (layer for layer in segment.layers if _has_16bit_weights(layer))
    tied: dict[str, list[Layer]] = defaultdict(list)
    for layer in on_c7x.values() if pending else ():
        if layer.kind not in _CONVERTING_KINDS and layer.node.op not in _CONVERTING_OPS:
            for tensor in layer.inputs + layer.outputs:
                tied[tensor.name].append(layer)
    tensors_16bit: set[str] = set()
    while pending:
        name = pending.pop().name
        tensors_16bit.add(name)
        pending += [tensor for layer in tied.pop(name, ()) for tensor in layer.inputs + layer.outputs]
    return Precision(deployment.bits // 8, frozenset(tensors_16bit), frozenset(layer.name for layer in weights_16bit))


def _quantised_to_16_bits(segment: Segment) -> list[Tensor]:
    dequantised = [node.inputs[0] for node in segment.graph.nodes if node.op == "DequantizeLinear"]
    return [segment.stored_as(tensor) for tensor in dequantised if tensor.dtype in _16BIT_TYPES]


def _has_16bit_weights(layer: Layer) -> bool:
    inputs = layer.node.inputs
    return len(inputs) > 1 and inputs[1].quantised_dtype in _16BIT_TYPES


def named_layers(layers: Sequence[Layer], names: Iterable[str]) -> list[Layer]:
    """The layers for `names`. Each is that of a node or output tensor fused into one, or of a PyTorch module."""
    names = list(names)
    if not names:
        return []
    by_name = _by_module(layers) | {alias: [layer] for layer in layers for alias in layer.aliases}
    for name in names:
        if name not in by_name:
            raise unknown_name("layer", name, by_name)
    return [layer for name in names for layer in by_name[name]]


def _by_module(layers: Sequence[Layer]) -> dict[str, list[Layer]]:
    """The layers that hold a node of each module, or of its submodules."""
    by_module: dict[str, list[Layer]] = defaultdict(list)
    for layer in layers:
        paths = [node.module_path.split(".") for node in layer.source_nodes if node.module_path]
        for module in {".".join(path[:depth]): None for path in paths for depth in range(1, len(path) + 1)}:
            by_module[module].append(layer)
    return by_module
