"""The fit to the published times. `python -m mma_sim.calibration.refit` ships its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import sqrt
from statistics import fmean

import numpy as np

from mma_sim.calibration.fitting import ConstantFitter, Fit, FitVariable, unknowns_near
from mma_sim.calibration.measurements import (
    ARM_LATENCIES,
    BOARD_LATENCIES,
    Measurement,
    published_measurements,
    published_rows,
)
from mma_sim.cost_models.uncertainty import WEAK_SPREAD
from mma_sim.files import write_text
from mma_sim.targets import SOC_NAMES
from mma_sim.targets.constants import ADJUSTMENTS, CONSTANTS
from mma_sim.targets.published_fit import FIT_FILE, PublishedFit

_UNKNOWNS = [
    *unknowns_near({name: constant.prior for name, constant in CONSTANTS.items()}),
    *(FitVariable(name, adjustment.prior, adjustment.spread) for name, adjustment in ADJUSTMENTS.items()),
]
# A value rests on one family if, without that family, its variance would be this many times larger, and
# it would be weakly known.
_SOLE_SOURCE_RATIO = 2.0


@dataclass(frozen=True)
class Refit:
    """The fit to all the measurements, and those that each saw nothing of one family."""

    measurements: Sequence[Measurement]
    fit: PublishedFit
    predicted_us: Sequence[float]
    held_out_fits: Mapping[str, PublishedFit]  # by family
    held_out_us: Sequence[float]


def refit_published() -> Refit:
    measurements = published_measurements()
    observations = [item.observation if item.in_fit else item.observation.ignored() for item in measurements]
    problem = ConstantFitter(observations, _UNKNOWNS)
    whole = problem.fit()
    folds = {family: problem.fit(family) for family in dict.fromkeys(item.group for item in observations)}
    by_family_us = {family: problem.predict_us(fit).tolist() for family, fit in folds.items()}
    held_out_us = [by_family_us[item.group][row] for row, item in enumerate(observations)]
    errors = _errors(measurements, held_out_us)
    return Refit(
        measurements,
        _with_covariance(errors, problem, whole),
        problem.predict_us(whole).tolist(),
        {family: _with_covariance(errors, problem, fit, family) for family, fit in folds.items()},
        held_out_us,
    )


def _with_covariance(
    errors: PublishedFit, problem: ConstantFitter, fit: Fit, held_out: str | None = None
) -> PublishedFit:
    """One family may be unlike others, so a value that rests on one gets a variance halfway to that without it."""
    covariance, variances_without = problem.covariances(fit, held_out)
    sole_sources = {}
    for index, unknown in enumerate(_UNKNOWNS):
        variance, family = max((variances[index], family) for family, variances in variances_without.items())
        if variance > max(_SOLE_SOURCE_RATIO * covariance[index, index], WEAK_SPREAD**2):
            sole_sources[unknown.name], covariance[index, index] = family, sqrt(variance * covariance[index, index])
    values = {**fit.constants, **fit.factors}
    return replace(
        errors,
        values={unknown.name: float(f"{values[unknown.name]:.5g}") for unknown in _UNKNOWNS},
        covariance={
            unknown.name: row.tolist() for unknown, row in zip(_UNKNOWNS, np.round(covariance, 5), strict=True)
        },
        sole_sources=sole_sources,
    )


def _errors(measurements: Sequence[Measurement], held_out_us: Sequence[float]) -> PublishedFit:
    """The error bands alone. A row is the median of its sources, so a board's is taken against each of those."""
    predicted_us, arm_errors = {}, []
    for item, time_us in zip(measurements, held_out_us, strict=True):
        seen = item.observation
        if item.source == BOARD_LATENCIES:
            predicted_us[seen.name, seen.target.soc, seen.deployment.release.is_early] = time_us
        elif item.source == ARM_LATENCIES and item.in_fit:
            arm_errors.append(abs(time_us / seen.time_us - 1))
    by_soc: dict[str, list[float]] = {soc: [] for soc in SOC_NAMES}
    for row in published_rows("published"):
        if (row["kind"], row["trust"], row["bits"]) == ("board_call", "good", "8"):
            is_early = not row["sdk"].startswith(("10", "11"))
            time_us = predicted_us[row["network"], row["soc"], is_early]
            by_soc[row["soc"]].append(abs(time_us / (float(row["time_ms"]) * 1e3) - 1))
    errors = [error for own in by_soc.values() for error in own]
    bases = {
        soc: f"the mean error on {len(errors)} published board latencies, with each family of networks held out; "
        f"{fmean(own):.1%} on the {len(own)} of this SoC"
        for soc, own in by_soc.items()
    }
    return PublishedFit({}, {}, {}, round(fmean(errors), 3), round(fmean(arm_errors), 3), bases)


if __name__ == "__main__":
    write_text(FIT_FILE, refit_published().fit.to_text())
