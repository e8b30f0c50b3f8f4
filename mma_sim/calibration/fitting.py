"""A bounded least-squares fit of constants to measured times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.work import Total, Work, prices_in_cycles
from mma_sim.targets import Target
from mma_sim.targets.constants import CONSTANTS

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Observation:
    """One measured time, and the counted work that should explain it."""

    name: str
    group: str  # cross-validation leaves a whole group out at once
    deployment: Deployment
    works: tuple[Work, ...]  # with only the phases that were timed
    time_us: float
    spread: float = 0.07  # how far, as a fraction, a perfect model might still miss it

    @classmethod
    def of(cls, estimate: Estimate, name: str, group: str, time_us: float, total: Total) -> "Observation":
        works = tuple(task.work.timed_as(total) for task in estimate.timeline.tasks)
        return cls(name, group, estimate.deployment, works, time_us)

    @property
    def target(self) -> Target:
        return self.deployment.target

    def ignored(self) -> "Observation":
        """The same, to be predicted but given no say in a fit."""
        return replace(self, spread=np.inf)


class Unknown(NamedTuple):
    """A constant to fit. One with a `core` applies to that core alone, and is held near the shared one."""

    name: str
    prior: float
    spread: float  # of its logarithm around the prior
    core: str = ""


@dataclass(frozen=True)
class Fit:
    constants: Mapping[str, float]
    core_constants: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    def applied_to(self, deployment: Deployment) -> Target:
        """The deployment's target with these constants, which then hold whatever the release."""
        target = deployment.target
        own = self.core_constants.get(target.core, {})
        return replace(target, constants={**deployment.constants, **self.constants, **own})


def unknowns_near(priors: Mapping[str, float], spread: float | None = None) -> list[Unknown]:
    """Every constant that has room between its bounds, held near `priors` by `spread` or else by its own."""
    return [
        Unknown(name, priors[name], constant.spread if spread is None else spread)
        for name, constant in CONSTANTS.items()
        if constant.low < constant.high
    ]


class Problem:
    """Observations as arrays of counts, so that trying a set of constants is one matrix product a target."""

    def __init__(self, observations: Sequence[Observation], unknowns: Sequence[Unknown]) -> None:
        self._observations, self._unknowns = observations, unknowns
        self._measured_us = np.array([observation.time_us for observation in observations])
        self._spreads = np.array([observation.spread for observation in observations])
        self._items = list(prices_in_cycles(observations[0].deployment))
        targets = {id(observation.target): observation.target for observation in observations}
        self._blocks = [(target, *self._counts_on(target)) for target in targets.values()]
        shared = {unknown.name: index for index, unknown in enumerate(unknowns) if not unknown.core}
        self._parents = np.array([shared[unknown.name] if unknown.core else -1 for unknown in unknowns])
        self._log_priors = np.log([unknown.prior for unknown in unknowns])
        self._prior_spreads = np.array([unknown.spread for unknown in unknowns])

    def predict_us(self, fit: Fit) -> Floats:
        times_us = np.zeros(len(self._observations))
        for target, counts, owners in self._blocks:
            prices = prices_in_cycles(Deployment(fit.applied_to(Deployment(target))))
            setup, fill, compute, transfer, dispatch, arm = counts @ np.array([prices[item] for item in self._items])
            cycles = setup + fill + np.maximum(compute, transfer) + dispatch + arm
            times_us += np.bincount(owners, cycles, len(times_us)) / target.clock_mhz
        return times_us

    def fit(self, left_out_group: str | None = None) -> Fit:
        """Minimise the errors in log time, each over its spread. Large ones count linearly, so no outlier rules."""
        from scipy.optimize import least_squares

        used = np.array([observation.group != left_out_group for observation in self._observations])

        def residuals(logs: Floats) -> Floats:
            predicted_us = np.maximum(self.predict_us(self._as_fit(logs)), 1e-9)
            misses = (np.log(predicted_us / self._measured_us) / self._spreads)[used]
            centres = np.where(self._parents < 0, self._log_priors, logs[self._parents])
            softened = misses * np.sqrt(2 / (1 + np.sqrt(1 + misses**2)))
            return np.concatenate([softened, (logs - centres) / self._prior_spreads])

        limits = [CONSTANTS[unknown.name] for unknown in self._unknowns]
        low, high = np.log([(limit.low, limit.high) for limit in limits]).T
        start = np.clip(self._log_priors, low, high)
        return self._as_fit(least_squares(residuals, start, bounds=(low, high), ftol=1e-5).x)

    def cross_validate_us(self) -> Floats:
        """Each observation's time as predicted by a fit that saw nothing of its group."""
        groups = np.array([observation.group for observation in self._observations])
        times_us = np.zeros(len(groups))
        for group in dict.fromkeys(groups):
            times_us[groups == group] = self.predict_us(self.fit(group))[groups == group]
        return times_us

    def _as_fit(self, logs: Floats) -> Fit:
        by_core: dict[str, dict[str, float]] = {"": {}}
        for unknown, value in zip(self._unknowns, np.exp(logs).tolist(), strict=True):
            by_core.setdefault(unknown.core, {})[unknown.name] = value
        return Fit(by_core.pop(""), by_core)

    def _counts_on(self, target: Target) -> tuple[Floats, NDArray[np.int64]]:
        """Counts as [phase, layer, item], and each layer's observation."""
        rows = [
            (index, work)
            for index, observation in enumerate(self._observations)
            if observation.target is target
            for work in observation.works
        ]
        counts = [[[phase.get(item, 0) for item in self._items] for phase in work] for _, work in rows]
        return np.array(counts, dtype=float).transpose(1, 0, 2).copy(), np.array([index for index, _ in rows])
