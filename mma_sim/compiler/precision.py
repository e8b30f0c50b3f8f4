"""Which maps and weights are 16 bits wide."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.fusion import Segment
from mma_sim.errors import unknown_name
from mma_sim.graphs.graph import Tensor
from mma_sim.graphs.layers import MATRIX_KINDS, Kind, Layer

_CONVERTING_KINDS = MATRIX_KINDS | {Kind.SCALE, Kind.LOOKUP, Kind.ELEMENTWISE}
_CONVERTING_OPS = ("AveragePool", "GlobalAveragePool", "ReduceMean")


@dataclass(frozen=True)
class Precision:
    default_bytes: int
    wide_maps: frozenset[str] = frozenset()
    wide_weights: frozenset[str] = frozenset()  # by layer name

    def value_bytes(self, tensor: Tensor) -> int:
        return 2 if tensor.name in self.wide_maps else self.default_bytes

    def map_bytes(self, tensor: Tensor) -> int:
        return tensor.elements * self.value_bytes(tensor)

    def weight_value_bytes(self, layer: Layer) -> int:
        return 2 if layer.name in self.wide_weights else self.default_bytes

    def lane_bytes(self, layer: Layer) -> int:
        """The width that a layer computes at: that of its widest operand."""
        if self.wide_maps and any(tensor.name in self.wide_maps for tensor in layer.inputs + layer.outputs):
            return 2
        return self.weight_value_bytes(layer)


def assign_precision(segments: Sequence[Segment], deployment: Deployment) -> Precision:
    """Widen the named layers. A layer that cannot change precision spreads it to its other inputs and outputs."""
    layers = [layer for segment in segments for layer in segment.layers]
    wide_layers = named_layers(layers, deployment.layers_16bit)
    wide_weights = wide_layers + named_layers(layers, deployment.weights_16bit)
    tied: dict[str, list[Layer]] = defaultdict(list)
    for layer in layers if wide_layers else ():
        if layer.kind not in _CONVERTING_KINDS and layer.node.op not in _CONVERTING_OPS:
            for tensor in layer.inputs + layer.outputs:
                tied[tensor.name].append(layer)
    wide_maps: set[str] = set()
    pending = [tensor for layer in wide_layers for tensor in layer.outputs]
    while pending:
        name = pending.pop().name
        wide_maps.add(name)
        pending += [tensor for layer in tied.pop(name, ()) for tensor in layer.inputs + layer.outputs]
    return Precision(deployment.bits // 8, frozenset(wide_maps), frozenset(layer.name for layer in wide_weights))


def named_layers(layers: Sequence[Layer], names: Iterable[str]) -> list[Layer]:
    """The layer for each name, which may be that of any node or output tensor fused into it."""
    names = list(names)
    by_alias = {alias: layer for layer in layers for alias in layer.aliases} if names else {}
    for name in names:
        if name not in by_alias:
            raise unknown_name("layer", name, by_alias)
    return [by_alias[name] for name in names]
