"""The largest designs that fit a budget, found with few estimates and no training.

A number that adds MACs is taken to add time too. So each estimate settles many candidates: all that are at least as
large as one over budget, or no larger than one within it. A regression on the estimates so far picks the next among
the rest: the largest that it expects to fit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mma_sim.analysis.budgets import Budget
from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.releases import NEWEST_RELEASE
from mma_sim.files import PathLike
from mma_sim.parsing import positive_count
from mma_sim.targets import DEFAULT_TARGET, Target, load_target
from mma_sim.training.candidates import DEFAULT_ESTIMATES, Candidate, Problem, Space, is_numeric, pose_problem

_RIDGE = 1e-4
_MAX_PAIRED_FEATURES = 12
_FOCUS = 0.1  # estimates this near the budget's edge, as a share of it, count most in the regression


@dataclass(frozen=True)
class LargestDesigns:
    """`designs` fit, have the most MACs first, and leave out any that another exceeds in every option.

    After an early stop they also leave out, the first apart, any that is expected to have room to grow.
    """

    problem: Problem
    designs: tuple[Candidate, ...]
    estimated: tuple[Candidate, ...]
    exhaustive: bool  # whether every candidate was settled

    def to_rows(self) -> list[dict[str, Any]]:
        return [design.to_row() for design in self.designs]


def largest_designs(
    model: str,
    space: Space | None = None,
    budget: Budget | None = None,
    *,
    options: Mapping[str, object] | None = None,
    size: str | Sequence[int] | None = None,
    target: PathLike | Target = DEFAULT_TARGET,
    bits: int = 8,
    tidl: str = NEWEST_RELEASE,
    timing: str = "board",
    estimates: int = DEFAULT_ESTIMATES,
) -> LargestDesigns:
    """The designs with the most MACs that fit `budget`, among the values in `space`, such as {"n": "1..15"}."""
    deployment = Deployment(load_target(target), bits, tidl=tidl, timing=timing)
    return find_largest(pose_problem(model, space, options, size, deployment, budget), estimates)


def find_largest(problem: Problem, estimates: int = DEFAULT_ESTIMATES) -> LargestDesigns:
    estimates = positive_count(estimates, "estimates")
    positions = np.indices(problem.shape).reshape(len(problem.shape), -1).T
    known, directions = _probed(problem)
    features = _features(problem, positions, directions)
    is_open = np.ones(len(positions), bool)
    fresh = list(known)
    while True:
        for row in fresh:
            outward = 1 if known[row].budget_use > 1 else -1
            is_open &= ~_at_least(positions, positions[row], outward * directions)
        use, macs = _expected(features, known)
        hopeful = is_open & (use <= 1)
        if not is_open.any() or len(known) >= estimates:
            break
        row = int(np.argmax(np.where(hopeful, macs, -np.inf) if hopeful.any() else np.where(is_open, -use, -np.inf)))
        known[row], fresh = problem.assess(problem.options_at(positions[row])), [row]
    fitting = [row for row, candidate in known.items() if candidate.fits]
    largest = [row for row in fitting if _at_least(positions[fitting], positions[row], directions).sum() == 1]
    largest.sort(key=lambda row: (-known[row].macs, known[row].ranked_time_us))
    largest[1:] = [row for row in largest[1:] if not _at_least(positions[hopeful], positions[row], directions).any()]
    return LargestDesigns(problem, tuple(known[row] for row in largest), tuple(known.values()), not is_open.any())


def _probed(problem: Problem) -> tuple[dict[int, Candidate], np.ndarray]:
    """Estimate the first candidate, and each option's last value from there.

    An option's direction is 1 if it is a number whose rise adds MACs, -1 if it removes them, and otherwise 0.
    """
    origin = np.zeros(len(problem.shape), int)
    known, directions = {0: problem.assess(problem.options_at(origin.tolist()))}, origin.copy()
    for axis, values in enumerate(problem.space.values()):
        position = origin.tolist()
        position[axis] = len(values) - 1
        row = int(np.ravel_multi_index(position, problem.shape))
        known[row] = known.get(row) or problem.assess(problem.options_at(position))
        if is_numeric(values):
            directions[axis] = np.sign(known[row].macs - known[0].macs)
    return known, directions


def _at_least(positions: np.ndarray, position: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Which of `positions` are at or past `position` in each direction, and equal to it where there is none."""
    offsets = positions - position
    return np.where(directions, offsets * directions >= 0, offsets == 0).all(axis=1)


def _features(problem: Problem, positions: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """A constant, each number's place in its range, a flag for each other value, and the products of pairs of these."""
    columns = []
    for axis, length in enumerate(problem.shape):
        index = positions[:, axis]
        columns += [index / (length - 1)] if directions[axis] else [index == value for value in range(1, length)]
    singles = np.array(columns, np.float32).reshape(len(columns), len(positions))
    first, second = np.triu_indices(len(singles) if len(singles) <= _MAX_PAIRED_FEATURES else 0, 1)
    return np.vstack([np.ones((1, len(positions)), np.float32), singles, singles[first] * singles[second]]).T


def _expected(features: np.ndarray, known: Mapping[int, Candidate]) -> np.ndarray:
    """Two rows: every candidate's use of the budget, and its MACs."""
    figures = np.array([(candidate.budget_use, candidate.macs) for candidate in known.values()])
    weights = 1 / (np.abs(figures[:, :1] - 1) + _FOCUS)
    seen = features[list(known)] * weights
    coefficients = np.linalg.solve(seen.T @ seen + _RIDGE * np.eye(seen.shape[1]), seen.T @ (figures * weights))
    return (features @ coefficients).T
