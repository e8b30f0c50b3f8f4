"""The shipped fit: its constants from the published times, and its error with each network left out."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

from mma_sim.calibration.fitting import Fit, Problem, Unknown, unknowns_near
from mma_sim.calibration.measurements import Measurement, published_measurements
from mma_sim.compiler.deployment import Deployment
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.targets import Target, load_target
from mma_sim.targets.constants import CONSTANTS

# The small core has another MMA and another memory system, so these may differ on it.
_CORE_SPREAD = 0.5
_OWN_CONSTANTS = {"c7500": ("mma_step_cycles", "ddr_efficiency", "dispatch_cycles")}
_FEW_NETWORKS = 5


@dataclass(frozen=True)
class Comparison:
    """One published time beside the prediction, and beside that of a fit that saw nothing of its network."""

    source: str
    soc: str
    name: str
    in_fit: bool
    published_us: float
    predicted_us: float
    left_out_us: float

    @property
    def error(self) -> float:
        return self.predicted_us / self.published_us - 1

    @property
    def left_out_error(self) -> float:
        return self.left_out_us / self.published_us - 1


@dataclass(frozen=True)
class ErrorSummary:
    """Absolute errors, as fractions, over one source's figures for one SoC."""

    source: str
    soc: str
    in_fit: bool
    figures: int
    mean_error: float
    worst_error: float
    left_out_mean_error: float
    left_out_worst_error: float


@dataclass(frozen=True)
class Validation:
    comparisons: tuple[Comparison, ...]

    @property
    def summaries(self) -> list[ErrorSummary]:
        sets: dict[tuple[str, str, bool], list[Comparison]] = {}
        for item in self.comparisons:
            sets.setdefault((item.source, item.soc, item.in_fit), []).append(item)
        summaries = []
        for key, items in sets.items():
            errors, left_out = [abs(item.error) for item in items], [abs(item.left_out_error) for item in items]
            summaries.append(ErrorSummary(*key, len(items), fmean(errors), max(errors), fmean(left_out), max(left_out)))
        return summaries

    def rows(self) -> list[dict[str, Any]]:
        return [
            asdict(item) | {"error": item.error, "left_out_error": item.left_out_error} for item in self.comparisons
        ]

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim validate --format json` prints."""
        return {"summaries": [asdict(summary) for summary in self.summaries], "comparisons": self.rows()}


def validate(target: str | None = None) -> Validation:
    """Predicted beside published for every measurement, or for those of one SoC. The left-out fits run afresh."""
    chosen = None if target is None else load_target(target)
    if chosen and chosen.source_files:
        raise InputError(f"the published times are of the built-in SoCs, and not of {target}; give {chosen.soc}")
    soc = chosen and chosen.soc
    measurements = published_measurements()
    comparisons = _compare(measurements, _problem(measurements), Fit({}))
    return Validation(tuple(item for item in comparisons if soc in (None, item.soc)))


def refit(target: PathLike | Target) -> tuple[Target, Validation]:
    """`target` with its constants and error band fitted afresh to the published times of all SoCs."""
    measurements = published_measurements()
    problem = _problem(measurements)
    fit = problem.fit()
    validation = Validation(_compare(measurements, problem, fit))
    refitted = fit.applied_to(Deployment(load_target(target)))
    error_band, error_basis = _error_band(validation.summaries, refitted.soc)
    return replace(refitted, error_band=round(error_band, 3), error_basis=error_basis), validation


def _problem(measurements: Sequence[Measurement]) -> Problem:
    priors = {name: constant.prior for name, constant in CONSTANTS.items()}
    own = [Unknown(name, priors[name], _CORE_SPREAD, core) for core, names in _OWN_CONSTANTS.items() for name in names]
    observations = [item.observation if item.in_fit else item.observation.ignored() for item in measurements]
    return Problem(observations, unknowns_near(priors) + own)


def _compare(measurements: Sequence[Measurement], problem: Problem, fit: Fit) -> tuple[Comparison, ...]:
    times_us = zip(problem.predict_us(fit).tolist(), problem.cross_validate_us().tolist(), strict=True)
    return tuple(
        Comparison(item.source, seen.target.soc, seen.name, item.in_fit, seen.time_us, predicted_us, left_out_us)
        for item, (predicted_us, left_out_us) in zip(measurements, times_us, strict=True)
        for seen in (item.observation,)
    )


def _error_band(summaries: Sequence[ErrorSummary], soc: str) -> tuple[float, str]:
    """The worse of the SoC's boards and the paper's segmentation networks, each network left out in turn."""
    (paper,) = (item for item in summaries if item.source == "paper networks" and item.in_fit)
    own = [item for item in summaries if item.source == "board calls" and item.soc == soc]
    boards = max(own, key=lambda item: item.in_fit)
    on_boards = f"{boards.left_out_mean_error:.0%} on {boards.figures} board times"
    if not boards.in_fit:
        on_boards = f"no reference times for this SoC; {on_boards} of doubtful worth"
    elif boards.figures < _FEW_NETWORKS:
        on_boards = f"few reference times for this SoC; {on_boards}"
    basis = f"{on_boards}, {paper.left_out_mean_error:.0%} on {paper.figures} segmentation networks in TI's simulator"
    band = max(boards.left_out_mean_error, paper.left_out_mean_error)
    return band, f"{basis} (mean errors, each left out of the fit)"
