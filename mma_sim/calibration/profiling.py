"""A log's times for each layer, beside the predicted ones."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any, Unpack

from mma_sim.calibration.logs.layer_info import LayerInfo, read_layer_info
from mma_sim.calibration.logs.layer_times import LayerLog, LogRow, parse_log
from mma_sim.calibration.logs.matching import RowMatch, match_rows
from mma_sim.calibration.logs.perfsim import check_settings, row_bits
from mma_sim.calibration.logs.tidl_names import CONVERTED, converted_tensor
from mma_sim.compiler.plan import PartBoundary
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.cost_models.uncertainty import Interval
from mma_sim.errors import InputError
from mma_sim.files import PathLike, read_text
from mma_sim.graphs.layers import LayerKind
from mma_sim.models import Model, Settings, as_estimate
from mma_sim.targets import Target

# A layer is slow if it takes this many times its prediction, and the difference is more than a layer's setup varies.
SLOW_RATIO = 1.5
SLOW_EXCESS_US = 5.0
_FEWEST_ROWS_A_LAYER = 0.6  # TIDL may fuse more than is predicted, but not this much more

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
    is_perfsim: bool  # or else a board's log
    calls: int
    notes: tuple[str, ...]

    @property
    def predicted_us(self) -> float:
        """Of the whole model, counted as the log counts it."""
        return self.estimate.time_us if self.is_perfsim else self.estimate.board_time_us

    @property
    def predicted_interval_us(self) -> Interval:
        return self.estimate.time_interval_us if self.is_perfsim else self.estimate.board_time_interval_us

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
        """The C7x's layers that no row was matched to."""
        measured = {layer.estimate.name for layer in self.layers}
        return [layer for layer in self.estimate.layers if not layer.on_arm and layer.name not in measured]

    @property
    def arm_layers(self) -> list[LayerEstimate]:
        """No log has a row for these."""
        return [layer for layer in self.estimate.layers if layer.on_arm]

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim profile --format json` prints."""
        return {
            "model": self.estimate.model,
            "target": self.estimate.target,
            "calls": self.calls,
            "measured_us": self.measured_us,
            "predicted_us": self.predicted_us,
            "predicted_interval_us": list(self.predicted_interval_us),
            "median_ratio": self.median_ratio,
            "slow_layers": [layer.estimate.name for layer in self.slow_layers],
            "layers": [layer.to_dict() for layer in self.layers],
            "unmatched": [asdict(row) for row in self.unmatched],
            "unmeasured_layers": [layer.name for layer in self.unmeasured],
            "arm_layers": [layer.name for layer in self.arm_layers],
            "notes": list(self.notes),
        }


def profile(
    model: "Estimate | Model",
    log: PathLike,
    layer_info: PathLike | Iterable[PathLike] = (),
    **settings: Unpack[Settings],
) -> Profile:
    """Match a board's cycle log or a perfsim CSV to a model's layers. `layer_info` is one file for each subgraph."""
    parsed = parse_log(read_log_text(log), Path(log))
    if parsed is None:
        raise InputError(f"{log} {NO_TABLE}")
    return match_log(as_estimate(model, **settings), parsed, [read_layer_info(path) for path in as_paths(layer_info)])


def read_log_text(path: PathLike) -> str:
    """A serial console leaves stray bytes among its lines."""
    return read_text(path, errors="replace")


def as_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def match_log(estimate: Estimate, log: LayerLog, infos: Sequence[LayerInfo]) -> Profile:
    target = estimate.deployment.target
    notes = check_settings(log, estimate.deployment) + log.notes
    subgraphs, calls = log.subgraphs(max(len(infos), 1))
    conversions = frozenset(converted_tensor(layer) for layer in estimate.layers if layer.op == "DataConvert")
    if conversions and _lacks_conversions(log, infos):
        estimate = estimate_graph(estimate.graph, estimate.deployment, PartBoundary(in_ddr=conversions))
        notes.append(f"{log.path} was compiled with no conversion layers, so the prediction has none either")
    notes += _size_notes(estimate, log, subgraphs)
    matches, match_notes = match_rows(estimate, log, subgraphs, infos)
    found: dict[str, tuple[LayerEstimate, list[RowMatch]]] = {}
    unmatched = []
    for match in matches:
        if match.layer:
            found.setdefault(match.layer.name, (match.layer, []))[1].append(match)
        else:
            row = match.row
            time_us = None if row.cycles is None else target.microseconds(row.cycles)
            unmatched.append(UnmatchedRow(match.subgraph, row.index, row.line, match.tensor, time_us, match.reason))
    if log.is_perfsim:
        match_notes += _precision_notes(log, [(layer, own[0].row) for layer, own in found.values()])
    layers = tuple(_measured(layer, own, target, log.is_perfsim) for layer, own in found.values())
    return Profile(estimate, layers, tuple(unmatched), log.is_perfsim, calls, (*notes, *match_notes))


def _lacks_conversions(log: LayerLog, infos: Sequence[LayerInfo]) -> bool:
    """Whether the files show that TIDL added none, as with add_data_convert_ops at 0."""
    if not log.is_perfsim:
        return bool(infos) and not any(name.endswith(CONVERTED) for info in infos for name in info.names.values())
    rows = [row for table in log.tables for row in table.rows]
    starts_at_first_layer = any(row.index == 1 for row in rows)
    return starts_at_first_layer and all(row.layer_type != "dataconvert" for row in rows)


def _size_notes(estimate: Estimate, log: LayerLog, subgraphs: Sequence[Sequence[LogRow]]) -> list[str]:
    notes = []
    if len(subgraphs) != estimate.subgraph_count:
        notes.append(f"{log.path} holds {len(subgraphs)} subgraph(s), and {estimate.subgraph_count} were predicted")
    rows, offloaded = sum(map(len, subgraphs)), sum(not layer.on_arm for layer in estimate.layers)
    if rows < _FEWEST_ROWS_A_LAYER * offloaded:
        notes.append(
            f"{log.path} has {rows} row(s) for {offloaded} layers, so the totals "
            "cannot be compared: it is cut short, or of another model"
        )
    return notes


def _precision_notes(log: LayerLog, matches: Iterable[tuple[LayerEstimate, LogRow]]) -> list[str]:
    predicted_8bit = [(layer, row) for layer, row in matches if layer.bits == 8 and layer.kind is not LayerKind.CONVERT]
    missed = [layer.layer.outputs[0].name for layer, row in predicted_8bit if row_bits(row, log.settings) == 16]
    option = "--bits 16" if log.settings.get("DATATYPE") == 1 else f"--layers-16bit {','.join(missed)}"
    return (
        [f"{log.path} runs {len(missed)} more layer(s) at 16 bits than were predicted; give {option}"] if missed else []
    )


def _measured(layer: LayerEstimate, matches: Sequence[RowMatch], target: Target, is_perfsim: bool) -> MeasuredLayer:
    """Several rows may run one layer, as when TIDL does not fuse an activation."""
    rows = [match.row for match in matches]
    kernel_cycles = [row.numbers["kernelonlycycles"] for row in rows if "kernelonlycycles" in row.numbers]
    return MeasuredLayer(
        estimate=layer,
        subgraph=matches[0].subgraph,
        rows=tuple(row.index for row in rows),
        line=rows[0].line,
        tensor=matches[-1].tensor or layer.layer.outputs[0].name,
        measured_us=target.microseconds(sum(row.cycles or 0 for row in rows)),
        kernel_us=target.microseconds(sum(kernel_cycles)) if len(kernel_cycles) == len(rows) else None,
        predicted_us=layer.time_us if is_perfsim else layer.board_time_us,
    )
