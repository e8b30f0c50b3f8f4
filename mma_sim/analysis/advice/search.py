"""The search for a set of matches that meets a budget.

Each match's own predicted saving is used to propose sets, and an estimate of the whole network decides on each.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mma_sim.analysis.advice.limits import BUDGET_METRICS, failing
from mma_sim.analysis.advice.selection import Clashes, MatchSelector, offloading
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.verdicts import Check, Verdict, check
from mma_sim.cost_models.results import Estimate
from mma_sim.graphs.graph import Node
from mma_sim.graphs.layers import MATRIX_KINDS, kind_of
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import (
    BUSY_TIME,
    ChangeMatch,
    fallback_count,
    without_clashes,
)

_MAX_TRIALS = 8  # estimates of the whole network, for one limit
_CLOSE_ENOUGH = 0.003  # of a limit


class PlanTrial(NamedTuple):
    matches: tuple[ChangeMatch, ...]
    estimate: Estimate
    verdict: Verdict
    cost: float

    def rank(self) -> tuple[int, float, int, float]:
        """The lowest is the best."""
        failures = failing(self.verdict).values()
        return len(failures), -sum(item.margin for item in failures), fallback_count(self.estimate), self.cost


class PlanSearch:
    """Finds the set of matches with the least total cost that meets a budget."""

    def __init__(
        self,
        network: IndexedNetwork,
        budget: Budget,
        costs: Mapping[ChangeMatch, float],
        clashes: Clashes | None = None,
    ) -> None:
        self._network, self._budget, self._costs = network, budget, costs
        self._clashes = clashes or Clashes(network, costs)
        self._trials: dict[frozenset[ChangeMatch], PlanTrial] = {}

    def promising_resizings(self, plain: PlanTrial) -> Iterator[list[ChangeMatch]]:
        """The sets of resizing matches that are worth a full search: those in the cheapest set, then in the fastest.

        `plain` is the best set that resizes nothing. It shows how large the sum of the matches' savings has to be.
        """
        if not any(match.edit.resizes for match in self._costs):
            return
        start, limits = offloading(self._costs, self._clashes), {item.budget: item for item in plain.verdict.checks}
        cheapest: list[ChangeMatch] = []
        fastest: list[ChangeMatch] = []
        for name in (name for name in failing(self._trial(start).verdict) if name in BUDGET_METRICS and name in limits):
            selector = self._selector(limits[name], start)
            asked = selector.saving_of(plain.matches) + _excess(limits[name], plain.estimate)
            cheapest += (match for match in selector.cheapest(asked).matches if match.edit.resizes)
            fastest += (match for match in selector.fastest().matches if match.edit.resizes)
        wanted = [cheapest, fastest] if failing(plain.verdict) else [cheapest]
        sets = [without_clashes(sorted(matches, key=BUSY_TIME, reverse=True)) for matches in wanted]
        yield from (matches for index, matches in enumerate(sets) if matches and matches not in sets[:index])

    def best(self) -> PlanTrial:
        """The best set. It removes every fallback that it can, unless the budget is met only by leaving some."""
        search, best = self, self._from(offloading(self._costs, self._clashes))
        harmful = {match for name in failing(best.verdict) for match in best.matches if _works_against(name, match)}
        if harmful:
            names = failing(best.verdict)
            search = self.among(
                [match for match in self._costs if not any(_works_against(name, match) for name in names)]
            )
            best = min(best, search._from(offloading(search._costs, self._clashes)), key=PlanTrial.rank)
        if failing(best.verdict) and any(match.fallbacks_removed for match in best.matches):
            best = min(best, search._from([]), key=PlanTrial.rank)
        return best

    def among(self, matches: Sequence[ChangeMatch]) -> "PlanSearch":
        return PlanSearch(self._network, self._budget, {match: self._costs[match] for match in matches}, self._clashes)

    def _from(self, start: Sequence[ChangeMatch]) -> PlanTrial:
        trial = self._trial(start)
        for name in BUDGET_METRICS:
            if limit := failing(trial.verdict).get(name):
                trial = self._meeting(limit, trial)
        return trial

    def _meeting(self, limit: Check, start: PlanTrial) -> PlanTrial:
        """Find a set that meets `limit`: select one for a target saving, estimate it, and correct the target."""
        metric, selector = BUDGET_METRICS[limit.budget], self._selector(limit, start.matches)
        too_little, enough = selector.saving_range
        passes: list[PlanTrial] = []
        trial, saving, misses = start, too_little, 0
        for _ in range(_MAX_TRIALS):
            now = next((item for item in trial.verdict.checks if item.budget == limit.budget), None)
            if now is None or 0 <= now.margin < _CLOSE_ENOUGH:
                break
            excess = _excess(now, trial.estimate)
            asked = saving + excess * (2 ** max(misses - 1, 0) if excess > 0 and not passes else 1)
            if not too_little < asked < enough:
                asked = (too_little + enough) / 2 if passes else enough
            choice = selector.cheapest(asked)
            trial, saving = self._trial(list(choice.matches)), choice.saving
            if limit.budget not in failing(trial.verdict):
                enough = asked
                passes.append(trial)
            elif asked >= enough:
                break
            else:
                too_little, misses = saving, misses + 1
        if passes:
            return min(passes, key=lambda each: (fallback_count(each.estimate), each.cost))
        fastest = self._trial(list(selector.fastest().matches))
        return min(start, trial, fastest, key=lambda each: metric.total(each.estimate))

    def _trial(self, matches: Sequence[ChangeMatch]) -> PlanTrial:
        if (key := frozenset(matches)) not in self._trials:
            matches = in_graph_order(self._network, matches)
            estimate, cost = (
                self._network.after([match.edit for match in matches]),
                sum(self._costs[match] for match in matches),
            )
            self._trials[key] = PlanTrial(matches, estimate, check(estimate, self._budget), cost)
        return self._trials[key]

    def _selector(self, limit: Check, start: Sequence[ChangeMatch]) -> MatchSelector:
        metric = BUDGET_METRICS[limit.budget]
        return MatchSelector(self._costs, self._clashes, metric, metric.by_layer(self._network.estimate, limit), start)


def _excess(limit: Check, estimate: Estimate) -> float:
    """How far `estimate` is over `limit`, in the units of that limit's metric."""
    return (
        BUDGET_METRICS[limit.budget].total(estimate) * (1 - limit.limit / limit.judged_value)
        if limit.judged_value
        else 0
    )


def _works_against(limit: str, match: ChangeMatch) -> bool:
    if limit == "layers":
        return _matrix_layers(match.edit.added) < _matrix_layers(match.edit.removed)
    return limit == "weights" and match.weight_bytes_change > 0


def _matrix_layers(nodes: Sequence[Node]) -> int:
    return sum(kind_of(node) in MATRIX_KINDS for node in nodes)


def in_graph_order(network: IndexedNetwork, matches: Sequence[ChangeMatch]) -> tuple[ChangeMatch, ...]:
    def position(match: ChangeMatch) -> tuple[bool, int, str]:
        return not match.edit.resizes, network.positions[match.edit.subject], match.change.key

    return tuple(sorted(matches, key=position))
