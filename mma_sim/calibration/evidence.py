"""The times in a user's files, each with the work that should explain it. Those that cannot be right stay out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from mma_sim.calibration.fitting import ConstantFitter, Fit, Observation, unknowns_near
from mma_sim.calibration.logs.layer_info import LayerInfo
from mma_sim.calibration.logs.layer_times import LayerLog
from mma_sim.calibration.logs.model_times import ModelTime, ModelTimes
from mma_sim.calibration.logs.perfsim import check_settings, row_work
from mma_sim.calibration.profiling import match_log
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.work import Work
from mma_sim.errors import InputError, located
from mma_sim.files import stored_model_path
from mma_sim.graphs.graph import Graph, Node
from mma_sim.graphs.layers import MATRIX_KINDS
from mma_sim.models import design_name

_LAYER_SPREAD = 0.2  # one layer's time is less regular than a network's
# How many times slower or faster than predicted a measurement can be. A slipped decimal point is beyond all three.
_MOST_FACTOR_ON_C7X = 4
_MOST_FACTOR_ON_ARM = 6  # ONNX Runtime's settings alone make that much difference
_MOST_FACTOR_OF_A_LAYER = 8
_MOST_NAMED_ROWS = 8


@dataclass(frozen=True)
class MeasuredTime:
    file: str
    line: int
    observation: Observation
    predicted_us: float  # by the target that the fit starts from
    is_whole_model: bool = False
    mostly_on_arm: bool = False
    given_us: float = 0  # the user's own Arm times, which neither the observation nor the prediction holds

    @property
    def ratio(self) -> float:
        return self.observation.time_us / self.predicted_us


@dataclass(frozen=True)
class UnusedRow:
    file: str
    line: int
    name: str
    reason: str


@dataclass
class Evidence:
    """What the files hold, gathered one at a time."""

    deployment: Deployment
    files: list[Path]
    times: list[MeasuredTime] = field(default_factory=list)
    unused: list[UnusedRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_perfsim(self, log: LayerLog, graph: Graph | None) -> None:
        self.notes += check_settings(log, self.deployment)
        originals = self._nodes_by_row(log, graph) if graph else {}
        layers = []
        for row in (row for table in log.tables for row in table.rows):
            name = f"row {row.index}"
            try:
                if not row.cycles:
                    raise InputError(row.damage or "it took no cycles")
                work = row_work(row, log.settings, self.deployment, originals.get(row.index))
                layers.append((row.line, self._layer(name, work, self.deployment.target.microseconds(row.cycles))))
            except InputError as error:
                self.unused.append(UnusedRow(str(log.path), row.line, name, str(error)))
        self._add_layers(log.path, layers)

    def add_board_log(self, log: LayerLog, graph: Graph | None, infos: Sequence[LayerInfo]) -> None:
        if graph is None or not infos:
            raise InputError(f"{log.path} is a board's log, which has no shapes; give --model and --layer-info too")
        matched = match_log(estimate_graph(graph, self.deployment), log, infos)
        self.notes += matched.notes
        self.unused += [UnusedRow(str(log.path), row.line, f"row {row.row}", row.reason) for row in matched.unmatched]
        layers = []
        for layer in matched.layers:
            if layer.estimate.complete and layer.measured_us:
                layers.append((layer.line, self._layer(layer.estimate.name, layer.estimate.work, layer.measured_us)))
            else:
                reason = "the cost model does not cover its layer" if layer.measured_us else "it took no cycles"
                self.unused.append(UnusedRow(str(log.path), layer.line, f"row {layer.rows[0]}", reason))
        self._add_layers(log.path, layers)

    def add_model_times(self, path: Path, table: ModelTimes) -> None:
        self.notes += table.notes
        if any(time.total == "simulator_us" for time in table.times):
            self.notes.append(
                f"{path}: time_ms and time_us are perfsim's times; a board's go under call_time_ms or board_time_ms"
            )
        rows = []
        for time in table.times:
            with located(f"{path}, line {time.line}"):
                measured = _whole_model(path, time, self._estimate(path, time))
            if isinstance(measured, UnusedRow):
                self.unused.append(measured)
            else:
                rows.append((time, measured))
        _refuse_slips(path, rows)
        self.times += [measured for _, measured in rows]

    def _estimate(self, path: Path, time: ModelTime) -> Estimate:
        model = time.model if design_name(time.model) else stored_model_path(time.model, path.parent)
        graph = time.model_options.load(model)
        self.files += graph.source_files
        return estimate_graph(graph, replace(self.deployment, **time.settings))

    def _nodes_by_row(self, log: LayerLog, graph: Graph) -> dict[int, Node]:
        """Rows' numbers start again in each subgraph, so they tell nothing in a file of several."""
        if len(log.tables) > 1:
            return {}
        matched = match_log(estimate_graph(graph, self.deployment), log, ())
        return {index: layer.estimate.layer.node for layer in matched.layers for index in layer.rows}

    def _layer(self, name: str, work: Work, time_us: float) -> Observation:
        """Layers that do the same work form one group, or a repeated block would be tested on itself."""
        return Observation(name, repr(work), self.deployment, (work,), time_us, _LAYER_SPREAD)

    def _add_layers(self, path: Path, layers: Sequence[tuple[int, Observation]]) -> None:
        """A compiler's fault can make a layer a hundred times slower, which no constant should be bent to explain."""
        if not layers:
            return
        problem = ConstantFitter([observation for _, observation in layers], unknowns_near(self.deployment.constants))
        times = [
            MeasuredTime(str(path), line, observation, predicted_us)
            for (line, observation), predicted_us in zip(layers, problem.predict_us(Fit({})).tolist(), strict=True)
        ]
        typical = median(time.ratio for time in times)
        if not _within(typical, _MOST_FACTOR_OF_A_LAYER):
            raise InputError(
                f"{path}: its median layer takes {_factor_text(typical)} the predicted time, which no board explains; "
                "check that it counts cycles, and that --target and the model are those it was made with"
            )
        self.times += [time for time in times if _within(time.ratio / typical, _MOST_FACTOR_OF_A_LAYER)]
        if outliers := [time for time in times if not _within(time.ratio / typical, _MOST_FACTOR_OF_A_LAYER)]:
            for time in outliers:
                reason = f"an outlier, at {_factor_text(time.ratio)} its predicted time"
                self.unused.append(UnusedRow(time.file, time.line, time.observation.name, reason))
            share = sum(time.observation.time_us for time in outliers) / sum(time.observation.time_us for time in times)
            self.notes.append(
                f"{path}: {len(outliers)} of {len(times)} layers, with {share:.0%} of their time, are too far from the "
                f"rest to fit: {named_rows([time.observation.name for time in outliers])}. They were excluded, so the "
                "fitted target will not predict them; they may be faults of the compiler"
            )


def named_rows(names: Sequence[str], separator: str = ", ") -> str:
    more = len(names) - _MOST_NAMED_ROWS
    return separator.join(names[:_MOST_NAMED_ROWS]) + (f" and {more} more" if more > 0 else "")


def _whole_model(path: Path, time: ModelTime, estimate: Estimate) -> MeasuredTime | UnusedRow:
    is_latency = time.total == "latency_us"
    timed = [layer for layer in estimate.layers if is_latency or not layer.on_arm]
    if unknown := [layer for layer in timed if not layer.complete]:
        return UnusedRow(str(path), time.line, time.model, f"the cost model does not cover its {unknown[0].op}")
    if all(layer.time_is_given for layer in timed):
        reason = "it has no layer whose time is predicted" if is_latency else "none of its layers runs on the C7x"
        return UnusedRow(str(path), time.line, time.model, reason)
    given_us = sum(layer.arm_time_us for layer in timed if layer.time_is_given)
    if given_us >= time.time_us:
        raise InputError("its time is no more than the Arm times given for its layers")
    # One network at any size, precision or offload is one group.
    group = repr(sorted(layer.layer.weights for layer in estimate.layers if layer.kind in MATRIX_KINDS))
    observation = Observation.of(estimate, time.model, group, time.time_us - given_us, time.total)
    predicted_us = getattr(estimate.breakdown, time.total) - given_us
    mostly_on_arm = is_latency and estimate.arm_time_us - given_us > predicted_us / 2
    return MeasuredTime(str(path), time.line, observation, predicted_us, True, mostly_on_arm, given_us)


def _refuse_slips(path: Path, rows: Sequence[tuple[ModelTime, MeasuredTime]]) -> None:
    """Refuse times in the wrong unit or with a misplaced point: far from their prediction, or from the other rows."""
    slips = []
    for time, measured in rows:
        most = _MOST_FACTOR_ON_ARM if measured.mostly_on_arm else _MOST_FACTOR_ON_C7X
        peers = [
            other for _, other in rows if other.mostly_on_arm == measured.mostly_on_arm and _within(other.ratio, most)
        ]
        if len(peers) == 2:  # there is no majority, so if they disagree both are named
            peers = [other for other in peers if other is not measured]
        typical = median([other.ratio for other in peers] or [1])
        if not (_within(measured.ratio, most) and _within(measured.ratio / typical, most)):
            written, predicted = time.time_us, measured.predicted_us + measured.given_us
            slips.append(
                f"line {time.line} has {written / time.us_per_unit:,.6g} under {time.column} for {time.model}, "
                f"{_factor_text(written / predicted)} the predicted {predicted / time.us_per_unit:,.2f}"
            )
    if slips:
        raise InputError(
            f"{path}: {named_rows(slips, '; ')}. Check the unit and the decimal point. If a time is right, give the "
            "size, bits and deny list that it ran with, or the board's clock_mhz in a target file"
        )


def _within(ratio: float, factor: float) -> bool:
    return 1 / factor <= ratio <= factor


def _factor_text(ratio: float) -> str:
    factor = max(ratio, 1 / ratio)
    digits = f"{factor:,.{0 if factor >= 10 else 1}f}"
    return f"{digits} times" if ratio >= 1 else f"1/{digits} of"
