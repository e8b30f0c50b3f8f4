"""The largest designs that fit a budget, with no training.

A design is outgrown if another that fits is at least as large in every option. The result is those that fit and are
not outgrown, with the most MACs first.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError
from math import isclose
from typing import Any, Unpack

import numpy as np

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.grid import Position
from mma_sim.analysis.search.candidates import Candidate
from mma_sim.analysis.search.cost_table import ROUNDING, CostTable
from mma_sim.analysis.search.probing import SectionProber
from mma_sim.analysis.search.spaces import (
    BUILT_IN_ESTIMATES,
    DEFAULT_TOP,
    FUNCTION_ESTIMATES,
    EstimateLimitError,
    FullEstimates,
    SearchSpace,
    ValuesToVary,
    is_numeric,
    search_space,
)
from mma_sim.models import Settings, split_settings
from mma_sim.parsing import positive_count

FINALISTS = 3  # of the table's largest designs, which are checked by a full estimate


@dataclass(frozen=True)
class LargestDesigns:
    space: SearchSpace
    designs: tuple[Candidate, ...]
    estimated: tuple[Candidate, ...]  # built and estimated in full
    exhaustive: bool  # whether every candidate was considered, so that no larger design fits
    used_table: bool  # whether the other candidates were summed from a table of costs

    def to_rows(self) -> list[dict[str, Any]]:
        return [design.to_row() for design in self.designs]

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim search --no-train --format json` prints."""
        return {
            "designs": self.to_rows(),
            "candidates": self.space.candidate_count,
            "estimated": len(self.estimated),
            "exhaustive": self.exhaustive,
            "used_table": self.used_table,
        }


def largest_designs(
    model: str,
    space: ValuesToVary | None = None,
    budget: Budget | None = None,
    *,
    estimates: int | None = None,
    top: int = DEFAULT_TOP,
    **keywords: Unpack[Settings],
) -> LargestDesigns:
    """The `top` designs with the most MACs that fit `budget`, among the values in `space`, such as {"n": "1..15"}.

    At most `estimates` candidates are built and estimated in full.
    """
    checked = search_space(model, space, *split_settings(**keywords), budget)
    return find_largest(checked, estimates, top)


def find_largest(
    space: SearchSpace,
    estimates: int | None = None,
    top: int = DEFAULT_TOP,
    on_estimate: Callable[[int], None] | None = None,
) -> LargestDesigns:
    """`on_estimate` gets the number of full estimates so far."""
    default = BUILT_IN_ESTIMATES if space.is_built_in else FUNCTION_ESTIMATES
    full = FullEstimates(space, default if estimates is None else positive_count(estimates, "estimates"), on_estimate)
    top = positive_count(top, "top")
    # A user's function may do anything with its arguments, so only building a candidate shows what it costs. And Arm
    # times that the user gives go by a layer's name, which the table does not keep.
    if space.is_built_in and not space.deployment.arm_times_us:
        with suppress(EstimateLimitError, CycleError):
            return _from_table(full, top)
    return _from_full_estimates(full, top)


def _from_table(full: FullEstimates, top: int) -> LargestDesigns:
    prober = SectionProber(full, reserve=full.limit // 5)  # for the search that follows if the table is not finished
    prober.probe()
    while True:
        table = CostTable(prober)
        use = table.least_budget_use()
        found, exhaustive = _largest_in(table, use, full, top)
        nearest = _positions(np.argmin(use, keepdims=True).ravel(), table.shape)
        finalists = list(found)[:FINALISTS] or list(nearest)
        wrong = [each for each in finalists if not _agrees(table, each, full.candidate_at(each))]
        if not wrong:
            designs = _in_order([full.candidates.get(position, design) for position, design in found.items()])
            return LargestDesigns(full.space, designs, tuple(full.candidates.values()), exhaustive, used_table=True)
        if wrong[0] in prober.built:
            return _from_full_estimates(full, top)
        prober.build(wrong[0])
        prober.complete()


def _largest_in(
    table: CostTable, use: np.ndarray, full: FullEstimates, top: int
) -> tuple[dict[Position, Candidate], bool]:
    """Go down the candidates that may fit, from the most MACs. The flag is False if one had to be passed over."""
    space, exhaustive = table.space, True
    ends = [table.macs[position] for position in _ends(table.shape)]
    directions = _directions(space, ends)
    may_fit = np.flatnonzero(use <= 1 + ROUNDING)
    outgrown = np.zeros(table.shape, bool)
    found: dict[Position, Candidate] = {}
    for position in _positions(may_fit[np.argsort(-table.macs.ravel()[may_fit], kind="stable")], table.shape):
        if outgrown[position]:
            continue
        if not table.needs_full_estimate[position]:
            candidate = Candidate.of(space.grid.point_at(position), table.estimate_at(position), space.budget)
        elif position in full.candidates or full.left > FINALISTS:
            candidate = full.candidate_at(position)
        else:
            exhaustive = False
            continue
        if candidate.fits:
            found[position] = candidate
            outgrown[_beyond(position, -directions)] = True
            if len(found) == top:
                break
    return found, exhaustive


def _agrees(table: CostTable, position: Position, in_full: Candidate) -> bool:
    if table.needs_full_estimate[position]:
        return True
    summed = table.estimate_at(position)
    return summed.macs == in_full.macs and isclose(summed.call_time_us, in_full.call_time_us or 0, rel_tol=ROUNDING)


def _from_full_estimates(full: FullEstimates, top: int) -> LargestDesigns:
    """Estimate every candidate if the limit allows, and otherwise close in on the edge of the budget."""
    space, shape = full.space, full.space.grid.shape
    directions = np.zeros(len(shape), int)
    with suppress(EstimateLimitError):
        directions = _directions(space, [full.candidate_at(position).macs for position in _ends(shape)])
        every = np.ndindex(shape) if space.candidate_count <= full.limit else _bisection(full, directions)
        for position in every:
            full.candidate_at(position)
    fitting = {position: candidate for position, candidate in full.candidates.items() if candidate.fits}
    outgrown = np.zeros(shape, bool)
    largest = []
    for position in sorted(fitting, key=lambda position: -fitting[position].macs):
        if not outgrown[position]:
            largest.append(fitting[position])
            outgrown[_beyond(position, -directions)] = True
    exhaustive = len(full.candidates) == space.candidate_count
    return LargestDesigns(space, _in_order(largest[:top]), tuple(full.candidates.values()), exhaustive, False)


def _bisection(full: FullEstimates, directions: np.ndarray) -> Iterator[Position]:
    """Keep estimating the middle one of the undecided candidates, assuming that a larger design is never faster."""
    shape = full.space.grid.shape
    largeness = np.tensordot(directions / shape, np.indices(shape), 1).ravel()
    in_doubt = np.ones(shape, bool)
    fresh = list(full.candidates)
    while True:
        for position in fresh:
            in_doubt[_beyond(position, directions if full.candidates[position].budget_use > 1 else -directions)] = False
        if not len(left := np.flatnonzero(in_doubt)):
            return
        fresh = list(_positions(left[np.argsort(largeness[left], kind="stable")[[len(left) // 2]]], shape))
        yield from fresh


def _ends(shape: Sequence[int]) -> list[Position]:
    """The positions of the first candidate, and of that one with each option in turn at its last value."""
    axes = range(len(shape))
    return [(0,) * len(shape), *(tuple(shape[axis] - 1 if axis == moved else 0 for axis in axes) for moved in axes)]


def _directions(space: SearchSpace, macs_at_ends: Sequence[float]) -> np.ndarray:
    """For each option, 1 if it is a number whose rise adds MACs, -1 if its rise removes them, and otherwise 0."""
    first, *others = macs_at_ends
    pairs = zip(space.axes.values(), others, strict=True)
    return np.array([np.sign(macs - first) if is_numeric(values) else 0 for values, macs in pairs], int)


def _beyond(position: Position, directions: np.ndarray) -> tuple[slice | int, ...]:
    """Indexes the candidates at or past `position` in each direction, and equal to it where there is none."""
    return tuple(
        slice(index, None) if direction > 0 else slice(index + 1) if direction < 0 else index
        for index, direction in zip(position, directions, strict=True)
    )


def _positions(flat_indices: np.ndarray, shape: Sequence[int]) -> Iterator[Position]:
    return zip(*(indices.tolist() for indices in np.unravel_index(flat_indices, shape)), strict=True)


def _in_order(designs: Sequence[Candidate]) -> tuple[Candidate, ...]:
    return tuple(sorted(designs, key=lambda design: (-design.macs, design.ranked_time_us)))
