"""A log's times for each layer, beside the predicted ones."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any

from mma_sim.calibration.logs.layer_info import LayerInfo, read_layer_info
from mma_sim.calibration.logs.layer_times import Log, Row, parse_log
from mma_sim.calibration.logs.perfsim import check_settings
from mma_sim.cost_models.results import Estimate, LayerEstimate
from mma_sim.errors import InputError
from mma_sim.files import PathLike, read_text
from mma_sim.graphs.layers import CONV_KINDS, Kind, Planes
from mma_sim.models import Model, as_estimate

# A layer is slow if it takes this many times its prediction, and the difference is more than a layer's setup varies.
SLOW_RATIO = 1.5
SLOW_EXCESS_US = 5.0

NO_TABLE = (
    "has no table of layer cycles: no header such as 'Layer, Layer Cycles' (a board at debug_level 1) or 'lyrNum'"
)


@dataclass(frozen=True)
class MeasuredLayer:
    """A layer of the model, and the rows of the log that ran it."""

    estimate: LayerEstimate
    subgraph: int
    rows: tuple[int, ...]  # TIDL's layer numbers
    line: int  # of the first of them
    tensor: str  # the ONNX name that the layer-info file gives the last of them
    measured_us: float
    kernel_us: float | None  # of that, in the kernel itself

    @property
    def ratio(self) -> float:
        return self.measured_us / self.estimate.time_us

    @property
    def excess_us(self) -> float:
        return self.measured_us - self.estimate.time_us

    @property
    def slow(self) -> bool:
        return self.estimate.complete and self.ratio >= SLOW_RATIO and self.excess_us >= SLOW_EXCESS_US

    def to_dict(self) -> dict[str, Any]:
        layer = {"name": self.estimate.name, "op": self.estimate.op, "tensor": self.tensor, "rows": list(self.rows)}
        keys = ("subgraph", "measured_us", "kernel_us", "ratio", "excess_us", "slow")
        return layer | {"predicted_us": self.estimate.time_us} | {key: getattr(self, key) for key in keys}


@dataclass(frozen=True)
class UnmatchedRow:
    subgraph: int
    row: int
    line: int
    tensor: str | None
    measured_us: float | None
    reason: str


@dataclass(frozen=True)
class Profile:
    estimate: Estimate
    layers: tuple[MeasuredLayer, ...]
    unmatched: tuple[UnmatchedRow, ...]
    calls: int
    notes: tuple[str, ...]

    @property
    def measured_us(self) -> float:
        """Of every row, matched or not."""
        return sum(layer.measured_us for layer in self.layers) + sum(row.measured_us or 0 for row in self.unmatched)

    @property
    def median_ratio(self) -> float | None:
        return median(layer.ratio for layer in self.layers) if self.layers else None

    @property
    def slow_layers(self) -> list[MeasuredLayer]:
        """Those that lose most time first."""
        return sorted((layer for layer in self.layers if layer.slow), key=lambda layer: -layer.excess_us)

    @property
    def unmeasured(self) -> list[LayerEstimate]:
        """The model's layers that no row was matched to."""
        measured = {layer.estimate.name for layer in self.layers}
        return [layer for layer in self.estimate.layers if layer.name not in measured]

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim profile --format json` prints."""
        return {
            "model": self.estimate.model,
            "target": self.estimate.target,
            "calls": self.calls,
            "measured_us": self.measured_us,
            "predicted_us": self.estimate.time_us,
            "median_ratio": self.median_ratio,
            "slow_layers": [layer.estimate.name for layer in self.slow_layers],
            "layers": [layer.to_dict() for layer in self.layers],
            "unmatched": [asdict(row) for row in self.unmatched],
            "unmeasured_layers": [layer.name for layer in self.unmeasured],
            "notes": list(self.notes),
        }


def profile(model: "Estimate | Model", log: PathLike, layer_info: PathLike | Iterable[PathLike] = ()) -> Profile:
    """Match a board's cycle log or a perfsim CSV to a model's layers. `layer_info` is one file for each subgraph."""
    parsed = parse_log(read_text(log), Path(log))
    if parsed is None:
        raise InputError(f"{log} {NO_TABLE}")
    return match_log(as_estimate(model), parsed, [read_layer_info(path) for path in as_paths(layer_info)])


def as_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def match_log(estimate: Estimate, log: Log, infos: Sequence[LayerInfo]) -> Profile:
    target = estimate.deployment.target
    notes = check_settings(log, target) + log.notes
    subgraphs, calls = log.subgraphs(len(infos) or max(estimate.subgraph_count, 1))
    finder = _Finder(estimate, [row for rows in subgraphs for row in rows])
    found: dict[str, list[tuple[int, Row, str]]] = {}
    unmatched = []
    for subgraph, (rows, info) in enumerate(zip(subgraphs, _infos_in_turn(subgraphs, infos, log), strict=True)):
        for row in rows:
            tensor = info.names.get(row.index) if info else None
            layer = row.damage or (finder.by_name(row, tensor) if info else finder.by_shape(row))
            if isinstance(layer, str):
                time_us = None if row.cycles is None else target.microseconds(row.cycles)
                unmatched.append(UnmatchedRow(subgraph, row.index, row.line, tensor, time_us, layer))
            else:
                found.setdefault(layer.name, []).append((subgraph, row, tensor or layer.layer.outputs[0].name))
    layers = []
    for name, members in found.items():
        numbers, rows_of_layer, tensors = zip(*members, strict=True)
        kernels = [row.numbers.get("kernelonlycycles") for row in rows_of_layer]
        measured_us = target.microseconds(sum(row.cycles for row in rows_of_layer))
        kernel_us = None if None in kernels else target.microseconds(sum(kernels))
        indices = tuple(row.index for row in rows_of_layer)
        line = rows_of_layer[0].line
        layers.append(
            MeasuredLayer(finder.layers[name], numbers[0], indices, line, tensors[-1], measured_us, kernel_us)
        )
    return Profile(estimate, tuple(layers), tuple(unmatched), calls, tuple(notes))


def _infos_in_turn(subgraphs: Sequence[Sequence[Row]], infos: Sequence[LayerInfo], log: Log) -> list[LayerInfo | None]:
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


class _Finder:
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
        self._rows_by_shape: dict[tuple[float, ...], int] = {}
        for shape in map(_row_shape, rows):
            self._rows_by_shape[shape] = self._rows_by_shape.get(shape, 0) + 1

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
        return "it needs its subgraph's layer-info file"


_SHAPE_KEYS = ("no", "outh", "outw", "ni", "inh", "inw", "grp", "fr", "fc")


def _row_shape(row: Row) -> tuple[float, ...]:
    """A convolution's output, input, groups and kernel; empty for any other row."""
    layer_type = row.words.get("lyrtype", "").lower()
    is_conv = "convolution" in layer_type or "deconv" in layer_type
    return _values(row.numbers) if is_conv else ()


def _values(numbers: Mapping[str, float]) -> tuple[float, ...]:
    return tuple(numbers[key] for key in _SHAPE_KEYS) if all(key in numbers for key in _SHAPE_KEYS) else ()


def _layer_shape(layer: LayerEstimate) -> tuple[float, ...]:
    node = layer.layer.node
    if layer.kind not in CONV_KINDS:
        return ()
    result, source = Planes.of(node.outputs[0].shape), Planes.of(layer.layer.inputs[0].shape)
    return (*result[1:], *source[1:], node.attributes.get("group", 1), *(1, *node.inputs[1].shape[2:])[-2:])


def _sides(shape: Sequence[float]) -> str:
    return "x".join(f"{side:.0f}" for side in shape)
