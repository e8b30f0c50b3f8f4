"""A target fitted to the user's own measurements."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

from mma_sim.calibration.fitting import Fit, Observation, Problem, unknowns_near
from mma_sim.calibration.logs.layer_info import LayerInfo, read_layer_info
from mma_sim.calibration.logs.layer_times import Log, parse_log
from mma_sim.calibration.logs.model_times import ModelTime, parse_model_times
from mma_sim.calibration.logs.perfsim import check_settings, row_work
from mma_sim.calibration.profiling import NO_TABLE, as_paths, match_log, read_log_text
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.work import Work
from mma_sim.errors import InputError, located
from mma_sim.files import PathLike, stored_model_path, write_text
from mma_sim.graphs.graph import Graph
from mma_sim.models import Model, design_name, load_graph
from mma_sim.targets import DEFAULT_TARGET, Target, load_target, target_text

_PRIOR_SPREAD = 0.5  # a constant may move by a factor of about 1.6 before the data has to insist
_LAYER_SPREAD = 0.2  # one layer's time is less regular than a network's
_FOLDS = 10
_FEW_NETWORKS = 5


@dataclass(frozen=True)
class FittedTime:
    name: str
    measured_us: float
    before_us: float
    after_us: float  # from a fit that saw neither this time nor any other of the same work


@dataclass(frozen=True)
class UnusedRow:
    file: str
    line: int
    name: str
    reason: str


@dataclass(frozen=True)
class Calibration:
    """The fitted `target`, and how well it predicts times that it was not fitted to."""

    base: Target
    target: Target
    times: tuple[FittedTime, ...]
    unused: tuple[UnusedRow, ...]
    notes: tuple[str, ...]
    source_files: tuple[Path, ...]

    @property
    def error_before(self) -> float:
        """The median absolute error of the base target, as a fraction."""
        return median(abs(time.before_us / time.measured_us - 1) for time in self.times)

    @property
    def error_after(self) -> float:
        """The same with fitted constants, cross-validated."""
        return median(abs(time.after_us / time.measured_us - 1) for time in self.times)

    @property
    def constants(self) -> list[dict[str, Any]]:
        before, after = self.base.constants, self.target.constants
        return [{"name": name, "before": before[name], "after": after[name]} for name in before]

    def save(self, path: PathLike) -> None:
        """Write the target file, for `--target`."""
        write_text(path, target_text(self.target), self.source_files)

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim calibrate --format json` prints."""
        return {
            "target": self.base.name,
            "error_before": self.error_before,
            "error_after": self.error_after,
            "error_band": self.target.error_band,
            "constants": self.constants,
            "times": [asdict(time) for time in self.times],
            "unmatched": [asdict(row) for row in self.unused],
            "notes": list(self.notes),
        }


@dataclass
class _Evidence:
    """What the files hold, gathered one at a time."""

    deployment: Deployment
    files: list[Path]
    observations: list[Observation] = field(default_factory=list)
    unused: list[UnusedRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_board_log: bool = False

    def add_layer(self, name: str, work: Work, time_us: float) -> None:
        """Layers that do the same work form one group, or a repeated block would be tested on itself."""
        self.observations.append(Observation(name, repr(work), self.deployment, (work,), time_us, _LAYER_SPREAD))

    def add_perfsim(self, log: Log) -> None:
        target = self.deployment.target
        self.notes += check_settings(log, target)
        for row in (row for table in log.tables for row in table.rows):
            name = f"row {row.index}"
            try:
                if not row.cycles:
                    raise InputError(row.damage or "it took no cycles")
                self.add_layer(name, row_work(row, log.settings, target), target.microseconds(row.cycles))
            except InputError as error:
                self.unused.append(UnusedRow(str(log.path), row.line, name, str(error)))

    def add_board_log(self, log: Log, graph: Graph | None, infos: Sequence[LayerInfo]) -> None:
        if graph is None or not infos:
            raise InputError(f"{log.path} is a board's log, which has no shapes; give --model and --layer-info too")
        self.has_board_log = True
        matched = match_log(estimate_graph(graph, self.deployment), log, infos)
        self.notes += matched.notes
        self.unused += [UnusedRow(str(log.path), row.line, f"row {row.row}", row.reason) for row in matched.unmatched]
        for layer in matched.layers:
            if layer.estimate.complete and layer.measured_us:
                self.add_layer(layer.estimate.name, layer.estimate.work, layer.measured_us)
            else:
                reason = "the cost model does not cover its layer" if layer.measured_us else "it took no cycles"
                self.unused.append(UnusedRow(str(log.path), layer.line, f"row {layer.rows[0]}", reason))

    def add_model_times(self, path: Path, times: Sequence[ModelTime]) -> None:
        if not all(time.is_call for time in times):
            self.notes.append(f"{path}: time_ms and time_us are C7x times; put a whole call's under call_time_ms")
        for time in times:
            estimate = self._estimate(path, time)
            if estimate.complete and estimate.cycles:
                group = repr([(layer.op, layer.layer.weights) for layer in estimate.layers])
                self.observations.append(
                    Observation.of(
                        estimate, time.model, group, time.time_us, "latency_us" if time.is_call else "simulator_us"
                    )
                )
            else:
                reason = "it has layers on the Arm cores or without a model" if estimate.layers else "it has no layers"
                self.unused.append(UnusedRow(str(path), time.line, time.model, reason))

    def _estimate(self, path: Path, time: ModelTime) -> Estimate:
        with located(f"{path}, line {time.line}"):
            model = time.model if design_name(time.model) else stored_model_path(time.model, path.parent)
            graph = load_graph(model, time.input_shape, size=time.size)
        self.files += graph.source_files
        return estimate_graph(graph, Deployment(self.deployment.target, time.bits or self.deployment.bits))


def calibrate(
    files: PathLike | Iterable[PathLike],
    target: PathLike | Target | Deployment = DEFAULT_TARGET,
    *,
    model: "Model | None" = None,
    layer_info: PathLike | Iterable[PathLike] = (),
) -> Calibration:
    """Fit `target`'s constants to perfsim CSVs, tables of whole-model times, or a board's logs of one `model`.

    A board's log also needs `layer_info`, and a Deployment for `target` if it was not compiled at 8 bits.
    """
    deployment = target if isinstance(target, Deployment) else Deployment(load_target(target))
    paths, info_paths = as_paths(files), as_paths(layer_info)
    graph = None if model is None else load_graph(model)
    infos = [read_layer_info(path) for path in info_paths]
    other_sources = deployment.target.source_files + (graph.source_files if graph else ())
    evidence = _Evidence(deployment, [*paths, *info_paths, *other_sources])
    for path in paths:
        if path.suffix.lower() == ".onnx":
            raise InputError(f"{path} is a model; give it with --model, beside a board's log")
        text = read_log_text(path)
        log = parse_log(text, path)
        if log and log.is_perfsim:
            evidence.add_perfsim(log)
        elif log:
            evidence.add_board_log(log, graph, infos)
        elif times := parse_model_times(text, path):
            evidence.add_model_times(path, times)
        else:
            raise InputError(
                f"{path} {NO_TABLE}, nor a table of whole models with a header such as 'model,call_time_ms'"
            )
    if (graph or infos) and not evidence.has_board_log:
        evidence.notes.append("the model and the layer-info were not used: only a board's log needs them")
    if not evidence.observations:
        first = evidence.unused[0] if evidence.unused else None
        cause = f"; {first.file}, line {first.line}: {first.reason}" if first else "; give at least one file"
        raise InputError(f"there is no time to fit to{cause}")
    return _fit(evidence)


def _fit(evidence: _Evidence) -> Calibration:
    base, observations = evidence.deployment.target, evidence.observations
    groups = {group: rank for rank, group in enumerate(dict.fromkeys(item.group for item in observations))}
    folded = [replace(item, group=str(groups[item.group] % _FOLDS)) for item in observations]
    problem = Problem(folded, unknowns_near(evidence.deployment.constants, _PRIOR_SPREAD))
    predictions_us = zip(problem.predict_us(Fit({})).tolist(), problem.cross_validate_us().tolist(), strict=True)
    times = tuple(
        FittedTime(item.name, item.time_us, *both_us)
        for item, both_us in zip(observations, predictions_us, strict=True)
    )
    fitted = replace(
        problem.fit().applied_to(evidence.deployment), name=base.soc, **_error_band(base, observations, times)
    )
    result = Calibration(base, fitted, times, tuple(evidence.unused), tuple(evidence.notes), tuple(evidence.files))
    if len(groups) == 1:
        return replace(result, notes=(*result.notes, "one network or layer leaves nothing to cross-validate with"))
    if result.error_after > result.error_before:
        return replace(result, notes=(*result.notes, f"the fit predicts these times no better than {base.name} does"))
    return result


def _error_band(base: Target, observations: Sequence[Observation], times: Sequence[FittedTime]) -> dict[str, Any]:
    """The cross-validated mean error. Only several whole networks can show it to be less than the base target's."""
    mean_error = fmean(abs(time.after_us / time.measured_us - 1) for time in times)
    networks = {item.group for item in observations if len(item.works) > 1}
    basis = f"{mean_error:.0%} on {len(times)} times of your own (mean error, each left out of the fit)"
    floor = 0.01
    if len(networks) < _FEW_NETWORKS and base.error_band > mean_error:
        floor, basis = base.error_band, f"that of {base.name}, as few whole networks were measured; {basis}"
    return {"error_band": round(min(max(mean_error, floor), 1), 3), "error_basis": basis}
