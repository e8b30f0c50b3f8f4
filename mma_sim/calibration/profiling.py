"""A log's times for each layer, beside the predicted ones."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from mma_sim.calibration.logs.layer_info import LayerInfo, read_layer_info
from mma_sim.calibration.logs.layer_times import Log, Row, parse_log
from mma_sim.calibration.logs.matching import LayerFinder, infos_in_turn
from mma_sim.calibration.logs.perfsim import check_settings, row_bits
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.errors import InputError
from mma_sim.files import PathLike, read_text
from mma_sim.models import Model, as_estimate
from mma_sim.targets import Target

# A layer is slow if it takes this many times its prediction, and the difference is more than a layer's setup varies.
SLOW_RATIO = 1.5
SLOW_EXCESS_US = 5.0
_FEWEST_ROWS_A_LAYER = 0.6  # TIDL may fuse more than is predicted, but not this much more

NO_TABLE = (
    "has no table of layer cycles: no header in UTF-8 text such as 'Layer, Layer Cycles' (a board at debug_level 1) "
    "or 'lyrNum'"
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
    predicted_us: float  # for a board, with what its runtime adds to each layer

    @property
    def ratio(self) -> float:
        return self.measured_us / self.predicted_us

    @property
    def excess_us(self) -> float:
        return self.measured_us - self.predicted_us

    @property
    def slow(self) -> bool:
        return self.estimate.complete and self.ratio >= SLOW_RATIO and self.excess_us >= SLOW_EXCESS_US

    def to_dict(self) -> dict[str, Any]:
        layer = {"name": self.estimate.name, "op": self.estimate.op, "tensor": self.tensor, "rows": list(self.rows)}
        keys = ("subgraph", "measured_us", "predicted_us", "kernel_us", "ratio", "excess_us", "slow")
        return layer | {key: getattr(self, key) for key in keys}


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
    predicted_us: float  # of the whole model, counted as the log counts it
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
            "predicted_us": self.predicted_us,
            "median_ratio": self.median_ratio,
            "slow_layers": [layer.estimate.name for layer in self.slow_layers],
            "layers": [layer.to_dict() for layer in self.layers],
            "unmatched": [asdict(row) for row in self.unmatched],
            "unmeasured_layers": [layer.name for layer in self.unmeasured],
            "notes": list(self.notes),
        }


class _Match(NamedTuple):
    subgraph: int
    row: Row
    tensor: str


def profile(model: "Estimate | Model", log: PathLike, layer_info: PathLike | Iterable[PathLike] = ()) -> Profile:
    """Match a board's cycle log or a perfsim CSV to a model's layers. `layer_info` is one file for each subgraph."""
    parsed = parse_log(read_log_text(log), Path(log))
    if parsed is None:
        raise InputError(f"{log} {NO_TABLE}")
    return match_log(as_estimate(model), parsed, [read_layer_info(path) for path in as_paths(layer_info)])


def read_log_text(path: PathLike) -> str:
    """A serial console leaves stray bytes among its lines."""
    return read_text(path, errors="replace")


def as_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def match_log(estimate: Estimate, log: Log, infos: Sequence[LayerInfo]) -> Profile:
    target = estimate.deployment.target
    notes = check_settings(log, target) + log.notes
    subgraphs, calls = log.subgraphs(max(len(infos), 1))
    if len(subgraphs) != estimate.subgraph_count:
        notes.append(f"{log.path} holds {len(subgraphs)} subgraph(s), and {estimate.subgraph_count} were predicted")
    all_rows = [row for rows in subgraphs for row in rows]
    offloaded = sum(not layer.on_arm for layer in estimate.layers)
    if len(all_rows) < _FEWEST_ROWS_A_LAYER * offloaded:
        notes.append(
            f"{log.path} has {len(all_rows)} row(s) for {offloaded} layers, so the totals "
            "cannot be compared: it is cut short, or of another model"
        )
    finder = LayerFinder(estimate, all_rows)
    found: dict[str, list[_Match]] = {}
    unmatched = []
    for subgraph, (rows, info) in enumerate(zip(subgraphs, infos_in_turn(subgraphs, infos, log), strict=True)):
        for row in rows:
            tensor = info.names.get(row.index) if info else None
            layer = row.damage or (finder.by_name(row, tensor) if info else finder.by_shape(row))
            if isinstance(layer, str):
                time_us = None if row.cycles is None else target.microseconds(row.cycles)
                unmatched.append(UnmatchedRow(subgraph, row.index, row.line, tensor, time_us, layer))
            else:
                found.setdefault(layer.name, []).append(_Match(subgraph, row, tensor or layer.layer.outputs[0].name))
    if log.is_perfsim:
        notes += _precision_notes(log, [(finder.layers[name], matches[0]) for name, matches in found.items()])
    layers = tuple(_measured(finder.layers[name], matches, target, log.is_perfsim) for name, matches in found.items())
    predicted_us = estimate.time_us if log.is_perfsim else estimate.board_time_us
    return Profile(estimate, layers, tuple(unmatched), predicted_us, calls, tuple(notes))


def _precision_notes(log: Log, matches: Iterable[tuple[LayerEstimate, _Match]]) -> list[str]:
    wide = [match.tensor for layer, match in matches if layer.bits == 8 and row_bits(match.row, log.settings) == 16]
    option = "--bits 16" if log.settings.get("DATATYPE") == 1 else f"--layers-16bit {','.join(wide)}"
    return [f"{log.path} runs {len(wide)} more layer(s) at 16 bits than were predicted; give {option}"] if wide else []


def _measured(layer: LayerEstimate, matches: Sequence[_Match], target: Target, is_perfsim: bool) -> MeasuredLayer:
    """Several rows may run one layer, as when TIDL splits a large resize."""
    rows = [match.row for match in matches]
    kernel_cycles = [row.numbers["kernelonlycycles"] for row in rows if "kernelonlycycles" in row.numbers]
    return MeasuredLayer(
        estimate=layer,
        subgraph=matches[0].subgraph,
        rows=tuple(row.index for row in rows),
        line=rows[0].line,
        tensor=matches[-1].tensor,
        measured_us=target.microseconds(sum(row.cycles or 0 for row in rows)),
        kernel_us=target.microseconds(sum(kernel_cycles)) if len(kernel_cycles) == len(rows) else None,
        predicted_us=layer.time_us if is_perfsim else layer.board_time_us,
    )
