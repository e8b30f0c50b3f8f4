"""Which layer of a model a log's row ran."""

from collections import Counter
from collections.abc import Iterable, Sequence

from mma_sim.calibration.logs.layer_info import LayerInfo
from mma_sim.calibration.logs.layer_times import Log, Row
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.errors import InputError
from mma_sim.graphs.layers import CONV_KINDS, Kind, Planes

_SHAPE_KEYS = ("no", "outh", "outw", "ni", "inh", "inw", "grp", "fr", "fc")


def infos_in_turn(subgraphs: Sequence[Sequence[Row]], infos: Sequence[LayerInfo], log: Log) -> list[LayerInfo | None]:
    """The layer-info of each of the log's subgraphs. A pasted log may begin in the middle of a call."""
    by_number = {info.subgraph: info for info in infos}
    numbered = None not in by_number and len(by_number) == len(infos)
    ordered: list[LayerInfo | None]
    if len(infos) == len(subgraphs):
        ordered = [*sorted(infos, key=lambda info: info.subgraph or 0)] if numbered else [*infos]
    elif numbered and len(infos) < len(subgraphs):
        ordered = [by_number.get(number) for number in range(len(subgraphs))]
    else:
        raise InputError(
            f"{log.path} holds {len(subgraphs)} subgraph(s), for {len(infos)} layer-info file(s); "
            "give one file for each, in the order in which they run"
        )

    def unknown_rows(turn: Sequence[LayerInfo | None]) -> int:
        return sum(
            row.index not in info.names for rows, info in zip(subgraphs, turn, strict=True) if info for row in rows
        )

    turns = [ordered[first:] + ordered[:first] for first in range(len(ordered))]
    return min(turns, key=unknown_rows) if len(infos) == len(subgraphs) else ordered


class LayerFinder:
    """Finds a row's layer, or says why there is none."""

    def __init__(self, estimate: Estimate, rows: Iterable[Row]) -> None:
        self.layers = {layer.name: layer for layer in estimate.layers}
        self._by_alias = {alias: layer for layer in estimate.layers for alias in layer.layer.aliases}
        # Where a node and a tensor share a name, the log means the tensor.
        self._by_alias |= {
            tensor.name: layer
            for layer in estimate.layers
            for node in layer.layer.source_nodes
            for tensor in node.outputs
        }
        self._layers_by_shape: dict[tuple[float, ...], list[LayerEstimate]] = {}
        for layer in estimate.layers:
            self._layers_by_shape.setdefault(_layer_shape(layer), []).append(layer)
        self._rows_by_shape = Counter(map(_row_shape, rows))

    def by_name(self, row: Row, tensor: str | None) -> LayerEstimate | str:
        if tensor is None:
            return "the layer-info file has no such layer"
        layer = self._by_alias.get(tensor)
        if layer is None:
            decoder = self._by_alias.get(tensor.removesuffix("_det"))
            if decoder and decoder.kind is Kind.DETECTION:
                return decoder
            added = tensor.endswith(("_netFormat", "_det"))
            return "TIDL added this layer" if added else "the model has no layer with this output"
        shape, expected = _row_shape(row), _layer_shape(layer)
        if shape and expected and shape[:3] != expected[:3]:
            return f"its output is {_sides(shape[:3])}, and the model's {_sides(expected[:3])}"
        return layer if layer.cycles else "the model's layer has an Arm time"

    def by_shape(self, row: Row) -> LayerEstimate | str:
        """A convolution in perfsim's table needs no name if no other has its shapes."""
        shape = _row_shape(row)
        layers = self._layers_by_shape.get(shape, []) if shape else []
        if len(layers) == 1 == self._rows_by_shape[shape] and layers[0].cycles:
            return layers[0]
        if shape and not layers:
            return "the model has no convolution of these shapes"
        return "it needs its subgraph's --layer-info"


def _row_shape(row: Row) -> tuple[float, ...]:
    """A convolution's output, input, groups and kernel; empty for any other row."""
    layer_type = row.words.get("lyrtype", "").lower()
    is_conv = "convolution" in layer_type or "deconv" in layer_type
    has_shapes = is_conv and all(key in row.numbers for key in _SHAPE_KEYS)
    return tuple(row.numbers[key] for key in _SHAPE_KEYS) if has_shapes else ()


def _layer_shape(layer: LayerEstimate) -> tuple[float, ...]:
    node = layer.layer.node
    if layer.kind not in CONV_KINDS:
        return ()
    result, source = Planes.of(node.outputs[0].shape), Planes.of(node.inputs[0].shape)
    return (*result[1:], *source[1:], node.attributes.get("group", 1), *(1, *node.inputs[1].shape[2:])[-2:])


def _sides(shape: Sequence[float]) -> str:
    return "x".join(f"{side:.0f}" for side in shape)
