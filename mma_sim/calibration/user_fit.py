"""A target fitted to the user's own measurements."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from math import isclose
from pathlib import Path
from statistics import fmean, median
from typing import Any, Unpack

from mma_sim.calibration.board_speed import scaled_constants
from mma_sim.calibration.evidence import Evidence, MeasuredTime, UnusedRow, named_rows
from mma_sim.calibration.fitting import ConstantFitter, Fit, unknowns_near
from mma_sim.calibration.logs.layer_info import read_layer_info
from mma_sim.calibration.logs.layer_times import parse_log
from mma_sim.calibration.logs.model_times import parse_model_times
from mma_sim.calibration.profiling import NO_TABLE, as_paths, read_log_text
from mma_sim.compiler.deployment import Deployment, TargetLike
from mma_sim.errors import InputError
from mma_sim.files import PathLike, write_text
from mma_sim.models import Model, OtherSettings, split_settings
from mma_sim.parsing import InputShape
from mma_sim.targets import Target, target_text
from mma_sim.targets.constants import CONSTANTS

_PRIOR_SPREAD = 0.5  # a constant may move by a factor of about 1.6 before the data has to insist
_FOLDS = 10
_FEW_NETWORKS = 5
_RULING_FACTOR = 1.4  # by which a time must move its own prediction, to be said to rule a part of the fit
_NEAR_BOUND = 0.01


@dataclass(frozen=True)
class FittedTime:
    name: str
    file: str
    line: int
    is_whole_model: bool  # or else one layer
    measured_us: float
    before_us: float
    fitted_us: float  # from the fitted target
    after_us: float  # from a fit that saw neither this time nor any other of the same work


@dataclass(frozen=True)
class Calibration:
    """The fitted `target`, and how well it predicts times that it was not fitted to."""

    base: Target  # with the constants of the release that the fit started from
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


def calibrate(
    files: PathLike | Iterable[PathLike],
    target: "TargetLike | None" = None,
    *,
    model: "Model | None" = None,
    layer_info: PathLike | Iterable[PathLike] = (),
    input_shape: InputShape | None = None,
    **settings: Unpack[OtherSettings],
) -> Calibration:
    """Fit `target`'s constants to perfsim CSVs, tables of whole-model times, or a board's logs of one `model`.

    A board's log also needs `layer_info`. The other keywords are those of `estimate`. They say how to read `model` and
    how the models were compiled, and a row of a table may override them.
    """
    model_options, deployment = split_settings(input_shape=input_shape, target=target, **settings)
    if model is None:
        model_options.refuse_all_but((), "there is no --model to read, and a table of models has columns of its own")
    paths, info_paths = as_paths(files), as_paths(layer_info)
    graph = None if model is None else model_options.load(model)
    infos = [read_layer_info(path) for path in info_paths]
    other_sources = deployment.target.source_files + (graph.source_files if graph else ())
    evidence = Evidence(deployment, [*paths, *info_paths, *other_sources])
    logs = []
    for path in paths:
        if path.suffix.lower() == ".onnx":
            raise InputError(f"{path} is a model; give it with --model, beside a log")
        text = read_log_text(path)
        if log := parse_log(text, path):
            logs.append(log)
            if log.is_perfsim:
                evidence.add_perfsim(log, graph)
            else:
                evidence.add_board_log(log, graph, infos)
        elif table := parse_model_times(text, path):
            evidence.add_model_times(path, table)
        else:
            raise InputError(
                f"{path} {NO_TABLE}, nor a table of whole models with a header such as 'model,call_time_ms'"
            )
    if (graph or infos) and not logs:
        evidence.notes.append("the model and the layer-info were not used: a table of whole models needs neither")
    if not evidence.times:
        first = evidence.unused[0] if evidence.unused else None
        cause = f"; {first.file}, line {first.line}: {first.reason}" if first else "; give at least one file"
        raise InputError(f"there is no time to fit to{cause}")
    return _calibration(evidence)


def _calibration(evidence: Evidence) -> Calibration:
    # The rows may name a release other than the command's, and the fit starts from the constants of theirs.
    deployment = replace(evidence.deployment, tidl=evidence.times[0].observation.deployment.tidl)
    base = Fit({}).applied_to(deployment)
    fit = _fit(evidence.times, deployment)
    held_out_us = _cross_validate_us(evidence.times, deployment)
    times = tuple(map(_fitted_time, evidence.times, _predict_us(evidence.times, fit), held_out_us))
    fitted = replace(fit.applied_to(deployment), name=base.soc, **_error_band(base, evidence.times, times))
    result = Calibration(base, fitted, times, tuple(evidence.unused), (), tuple(evidence.files))
    return replace(result, notes=(*evidence.notes, *_cautions(result, evidence.times)))


def _fit(times: Sequence[MeasuredTime], deployment: Deployment) -> Fit:
    """Whole models first set the board's overall speed. Each constant is then held near its value at that speed."""

    def factor(on_arm: bool) -> float:
        return median([time.ratio for time in times if time.is_whole_model and time.mostly_on_arm == on_arm] or [1])

    priors = scaled_constants(deployment, c7x_factor=factor(on_arm=False), arm_factor=factor(on_arm=True))
    return ConstantFitter([time.observation for time in times], unknowns_near(priors, _PRIOR_SPREAD)).fit()


def _predict_us(times: Sequence[MeasuredTime], fit: Fit) -> list[float]:
    observations = [time.observation for time in times]
    problem = ConstantFitter(observations, unknowns_near(observations[0].deployment.constants))
    return list(map(float, problem.predict_us(fit)))


def _cross_validate_us(times: Sequence[MeasuredTime], deployment: Deployment) -> list[float]:
    """Each time as predicted by a fit, overall speed included, that saw nothing of its group."""
    groups = dict.fromkeys(time.observation.group for time in times)
    folds = {group: rank % _FOLDS for rank, group in enumerate(groups)}
    held_out_us = {}
    for fold in set(folds.values()):
        held_out = [time for time in times if folds[time.observation.group] == fold]
        others = [time for time in times if folds[time.observation.group] != fold]
        held_out_us[fold] = iter(_predict_us(held_out, _fit(others, deployment) if others else Fit({})))
    return [next(held_out_us[folds[time.observation.group]]) for time in times]


def _fitted_time(time: MeasuredTime, fitted_us: float, held_out_us: float) -> FittedTime:
    parts_us = (time.observation.time_us, time.predicted_us, fitted_us, held_out_us)
    whole_us = [part_us + time.given_us for part_us in parts_us]
    return FittedTime(time.observation.name, time.file, time.line, time.is_whole_model, *whole_us)


def _error_band(base: Target, measured: Sequence[MeasuredTime], times: Sequence[FittedTime]) -> dict[str, Any]:
    """The cross-validated mean error. Only several whole networks on the C7x can show it to be less than the base's."""
    mean_error = fmean(abs(time.after_us / time.measured_us - 1) for time in times)
    networks = {time.observation.group for time in measured if time.is_whole_model and not time.mostly_on_arm}
    basis = f"{mean_error:.0%} on {len(times)} times of your own (mean error, cross-validated)"
    floor = 0.01
    if len(networks) < _FEW_NETWORKS and base.error_band > mean_error:
        floor, basis = base.error_band, f"that of {base.name}, as few whole networks were measured; {basis}"
    return {"error_band": round(min(max(mean_error, floor), 1), 3), "error_basis": basis}


def _cautions(result: Calibration, measured: Sequence[MeasuredTime]) -> list[str]:
    """What should lessen a user's trust in the fit."""
    notes = []
    if len({time.observation.deployment.release.is_early for time in measured}) > 1:
        notes.append(
            "the times are from before SDK 10 and after it; a target has one set of constants, so fit each alone"
        )
    if on_bounds := _constants_on_bounds(result):
        notes.append(
            f"these constants ended on a physical bound: {named_rows(on_bounds)}. The times ask for more than the "
            "cost model allows, so check --target, --tidl, --bits and the clock"
        )
    if len({time.observation.group for time in measured}) == 1:
        return [*notes, "one network or layer leaves nothing to cross-validate with"]
    if ruling := [
        time for time in result.times if not isclose(time.fitted_us, time.after_us, rel_tol=1 - 1 / _RULING_FACTOR)
    ]:
        names = [f"{time.name} ({time.after_us / time.measured_us - 1:+.0%})" for time in ruling]
        notes.append(
            "each of these times rules a part of the fit that no other checks, and a fit without it misses it by this "
            f"much: {named_rows(names)}"
        )
    if result.error_after > result.error_before:
        notes.append(f"the fit predicts these times no better than {result.base.name} does")
    return notes


def _constants_on_bounds(result: Calibration) -> list[str]:
    """Those that the fit took there, and not those that started there."""
    return [
        f"{row['name']} ({bound:g})"
        for row in result.constants
        for bound in (CONSTANTS[row["name"]].low, CONSTANTS[row["name"]].high)
        if isclose(row["after"], bound, rel_tol=_NEAR_BOUND) and not isclose(row["before"], bound, rel_tol=_NEAR_BOUND)
    ]
