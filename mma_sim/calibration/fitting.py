"""A bounded least-squares fit of constants to measured times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.work import TimeTotal, Work, constant_powers, cycles_per_unit
from mma_sim.targets import Target
from mma_sim.targets.constants import ADJUSTMENTS, CONSTANTS
from mma_sim.targets.published_fit import adjusted

Floats = NDArray[np.float64]

_FACTOR_LIMITS = (0.05, 20.0)


@dataclass(frozen=True)
class Observation:
    """One measured time, and the counted work that should explain it."""

    name: str
    group: str  # cross-validation holds a whole group out at once
    deployment: Deployment
    works: tuple[Work, ...]  # with only the phases that were timed
    time_us: float
    spread: float = 0.07  # how far, as a fraction, a perfect model might still miss it

    @classmethod
    def of(cls, estimate: Estimate, name: str, group: str, time_us: float, total: TimeTotal) -> "Observation":
        works = tuple(task.work.timed_as(total) for task in estimate.timeline.tasks)
        return cls(name, group, estimate.deployment, works, time_us)

    @property
    def target(self) -> Target:
        return self.deployment.target

    def ignored(self) -> "Observation":
        """The same, to be predicted but given no say in a fit."""
        return replace(self, spread=np.inf)


class FitVariable(NamedTuple):
    """A constant or an adjustment to fit."""

    name: str
    prior: float
    spread: float  # of its logarithm around the prior


@dataclass(frozen=True)
class Fit:
    constants: Mapping[str, float]
    factors: Mapping[str, float] = field(default_factory=dict)  # by the name of an adjustment

    def applied_to(self, deployment: Deployment) -> Target:
        """The deployment's target with these constants, which then hold whatever the release."""
        target, shared = deployment.target, {**deployment.constants, **self.constants}
        constants = adjusted(shared, self.factors, target.core_names, deployment.release.is_early)
        return replace(target, constants=constants, early_constants={})


def unknowns_near(priors: Mapping[str, float], spread: float | None = None) -> list[FitVariable]:
    """Every constant, held near `priors` by `spread` or else by its own."""
    return [
        FitVariable(name, priors[name], constant.spread if spread is None else spread)
        for name, constant in CONSTANTS.items()
    ]


class _ObservationArrays:
    """The observations of one chip and group of releases, as arrays of counts."""

    def __init__(self, deployment: Deployment, observations: Mapping[int, Observation]) -> None:
        self.deployment, self.rows = deployment, np.array(list(observations))
        self.items = list(cycles_per_unit(deployment))
        columns = {item: column for column, item in enumerate(self.items)}
        works = [(row, work) for row, item in enumerate(observations.values()) for work in item.works or (Work(),)]
        self._always = np.zeros((len(observations), len(columns)))
        self._compute, self._transfer = np.zeros((2, len(works), len(columns)))
        for task, (row, work) in enumerate(works):
            for counts in (work.setup, work.fill, work.dispatch, work.arm):
                for item, count in counts.items():
                    self._always[row, columns[item]] += count
            for overlapped, counts in ((self._compute, work.compute), (self._transfer, work.transfer)):
                for item, count in counts.items():
                    overlapped[task, columns[item]] = count
        self._first_tasks = np.searchsorted([row for row, _ in works], np.arange(len(observations)))

    def times_us(self, fitted: Deployment) -> Floats:
        """By observation and item. Of a task's compute and transfer, only the longer counts."""
        by_item = cycles_per_unit(fitted)
        unit_cycles = np.array([by_item[item] for item in self.items])
        computes = self._compute @ unit_cycles >= self._transfer @ unit_cycles
        longer = np.where(computes[:, None], self._compute, self._transfer)
        counts = self._always + np.add.reduceat(longer, self._first_tasks)
        return counts * unit_cycles / fitted.target.clock_mhz


class ConstantFitter:
    """Observations as arrays of counts, so that trying a set of constants needs no graph."""

    def __init__(self, observations: Sequence[Observation], unknowns: Sequence[FitVariable]) -> None:
        self._names = [unknown.name for unknown in unknowns]
        self._log_priors = np.log([unknown.prior for unknown in unknowns])
        self._prior_spreads = np.array([unknown.spread for unknown in unknowns])
        self._log_measured = np.log([observation.time_us for observation in observations])
        self._weights = 1 / np.array([observation.spread for observation in observations])
        self._groups = np.array([observation.group for observation in observations])
        by_setting: dict[tuple[int, bool], dict[int, Observation]] = {}
        for row, item in enumerate(observations):
            by_setting.setdefault((id(item.target), item.deployment.release.is_early), {})[row] = item
        self._blocks = [_ObservationArrays(next(iter(rows.values())).deployment, rows) for rows in by_setting.values()]

    def predict_us(self, fit: Fit) -> Floats:
        return self._times_and_derivatives(fit)[0]

    def fit(self, held_out_group: str | None = None) -> Fit:
        """Minimise the errors in log time, each over its spread. Large ones count linearly, so no outlier rules."""
        from scipy.optimize import least_squares

        # The solver asks for the residuals and then for their derivatives, at the same point.
        @lru_cache(maxsize=1)
        def at(logs: tuple[float, ...]) -> tuple[Floats, Floats]:
            return self._residuals_and_derivatives(np.array(logs), held_out_group)

        limits = [CONSTANTS[name][-2:] if name in CONSTANTS else _FACTOR_LIMITS for name in self._names]
        low, high = np.log(limits).T
        start = np.clip(self._log_priors, low, high)
        found = least_squares(
            lambda logs: at(tuple(logs))[0], start, lambda logs: at(tuple(logs))[1], (low, high), ftol=1e-5
        )
        return self._as_fit(found.x)

    def covariances(self, fit: Fit, held_out_group: str | None = None) -> tuple[Floats, dict[str, Floats]]:
        """Of the unknowns' logarithms at `fit`; and by group, their variances had that group not been measured."""
        logs = np.log([{**fit.constants, **fit.factors}[name] for name in self._names])
        derivatives = self._residuals_and_derivatives(logs, held_out_group)[1]
        information, variances = derivatives.T @ derivatives, {}
        for group in dict.fromkeys(self._groups.tolist()):
            own = derivatives[: len(self._groups)][self._groups == group]
            variances[group] = np.diag(np.linalg.inv(information - own.T @ own))
        return np.linalg.inv(information).astype(float), variances

    def _residuals_and_derivatives(self, logs: Floats, held_out_group: str | None) -> tuple[Floats, Floats]:
        """The observations' rows, then the priors'."""
        times_us, derivatives = self._times_and_derivatives(self._as_fit(logs))
        times_us = np.maximum(times_us, 1e-9)
        weights = self._weights * (self._groups != held_out_group)
        misses = (np.log(times_us) - self._log_measured) * weights
        hypotenuses = np.sqrt(1 + misses**2)
        softening = np.sqrt(2 / (1 + hypotenuses))
        slopes = weights / (softening * hypotenuses * times_us)
        residuals = np.concatenate([misses * softening, (logs - self._log_priors) / self._prior_spreads])
        return residuals, np.vstack([derivatives * slopes[:, None], np.diag(1 / self._prior_spreads)])

    def _times_and_derivatives(self, fit: Fit) -> tuple[Floats, Floats]:
        """Each observation's time, and its derivative by each unknown's logarithm."""
        times_us, derivatives = np.zeros(len(self._groups)), np.zeros((len(self._groups), len(self._names)))
        for block in self._blocks:
            fitted = replace(block.deployment, target=fit.applied_to(block.deployment))
            by_item_us = block.times_us(fitted)
            times_us[block.rows] = by_item_us.sum(axis=1)
            derivatives[block.rows] = by_item_us @ self._powers(fitted, block.items)
        return times_us, derivatives

    def _powers(self, fitted: Deployment, items: Sequence[str]) -> Floats:
        """The power of each unknown in each item's cycles per unit."""
        columns = {name: [column] for column, name in enumerate(self._names) if name in CONSTANTS}
        for column, name in enumerate(self._names):
            adjustment = ADJUSTMENTS.get(name)
            if adjustment and adjustment.applies(fitted.target.core_names, fitted.release.is_early):
                for constant in adjustment.constants:
                    columns[constant].append(column)
        powers, by_item = np.zeros((len(items), len(self._names))), constant_powers(fitted)
        for row, item in enumerate(items):
            for constant, power in by_item[item].items():
                for column in columns.get(constant, ()):
                    powers[row, column] += power
        return powers

    def _as_fit(self, logs: Floats) -> Fit:
        values = dict(zip(self._names, np.exp(logs).tolist(), strict=True))
        constants = {name: values.pop(name) for name in self._names if name in CONSTANTS}
        return Fit(constants, values)
