"""The search for a set of sites that meets a budget. Local figures propose sets, and whole estimates decide."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mma_sim.analysis.advice.limits import MEASURES, failing
from mma_sim.analysis.advice.selection import Clashes, SiteSelector, offloading
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.verdicts import Check, Verdict, check
from mma_sim.cost_models.results import Estimate
from mma_sim.graphs.graph import Node
from mma_sim.graphs.layers import MATRIX_KINDS, kind_of
from mma_sim.transforms.edits.screening import (
    BUSY_TIME,
    Site,
    fallback_count,
    without_clashes,
)
from mma_sim.transforms.edits.survey import NetworkSurvey

_MAX_TRIALS = 8  # estimates of the whole network, for one limit
_CLOSE_ENOUGH = 0.003  # of a limit


class PlanTrial(NamedTuple):
    sites: tuple[Site, ...]
    estimate: Estimate
    verdict: Verdict
    cost: float

    def rank(self) -> tuple[int, float, int, float]:
        """The lowest is the best."""
        failures = failing(self.verdict).values()
        return len(failures), -sum(item.margin for item in failures), fallback_count(self.estimate), self.cost


class PlanSearch:
    """For the cheapest of some sites that meet a budget."""

    def __init__(
        self, survey: NetworkSurvey, budget: Budget, costs: Mapping[Site, float], clashes: Clashes | None = None
    ) -> None:
        self._survey, self._budget, self._costs = survey, budget, costs
        self._clashes = clashes or Clashes(survey, costs)
        self._trials: dict[frozenset[Site], PlanTrial] = {}

    def promising_resizings(self, plain: PlanTrial) -> Iterator[list[Site]]:
        """The resizing sites of the set that local figures alone would choose, and then those of the fastest set.

        `plain` is the best set that resizes nothing. It shows what saving, in local figures, the budget takes.
        """
        if not any(site.edit.resizes for site in self._costs):
            return
        start, limits = offloading(self._costs, self._clashes), {item.budget: item for item in plain.verdict.checks}
        cheapest: list[Site] = []
        fastest: list[Site] = []
        for name in (name for name in failing(self._trial(start).verdict) if name in MEASURES and name in limits):
            selector = self._selector(limits[name], start)
            asked = selector.saving_of(plain.sites) + _excess(limits[name], plain.estimate)
            cheapest += (site for site in selector.cheapest(asked).sites if site.edit.resizes)
            fastest += (site for site in selector.fastest().sites if site.edit.resizes)
        wanted = [cheapest, fastest] if failing(plain.verdict) else [cheapest]
        sets = [without_clashes(sorted(sites, key=BUSY_TIME, reverse=True)) for sites in wanted]
        yield from (sites for index, sites in enumerate(sets) if sites and sites not in sets[:index])

    def best(self) -> PlanTrial:
        """With every fallback removed that can be, unless only leaving some meets the budget."""
        search, best = self, self._from(offloading(self._costs, self._clashes))
        harmful = {site for name in failing(best.verdict) for site in best.sites if _works_against(name, site)}
        if harmful:
            names = failing(best.verdict)
            search = self.among([site for site in self._costs if not any(_works_against(name, site) for name in names)])
            best = min(best, search._from(offloading(search._costs, self._clashes)), key=PlanTrial.rank)
        if failing(best.verdict) and any(site.fallbacks_removed for site in best.sites):
            best = min(best, search._from([]), key=PlanTrial.rank)
        return best

    def among(self, sites: Sequence[Site]) -> "PlanSearch":
        return PlanSearch(self._survey, self._budget, {site: self._costs[site] for site in sites}, self._clashes)

    def _from(self, start: Sequence[Site]) -> PlanTrial:
        trial = self._trial(start)
        for name in MEASURES:
            if limit := failing(trial.verdict).get(name):
                trial = self._meeting(limit, trial)
        return trial

    def _meeting(self, limit: Check, start: PlanTrial) -> PlanTrial:
        """Ask for a saving, estimate the set that gives it, and ask again for what that lacked or had to spare."""
        measure, selector = MEASURES[limit.budget], self._selector(limit, start.sites)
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
            trial, saving = self._trial(list(choice.sites)), choice.saving
            if limit.budget not in failing(trial.verdict):
                enough = asked
                passes.append(trial)
            elif asked >= enough:
                break
            else:
                too_little, misses = saving, misses + 1
        if passes:
            return min(passes, key=lambda each: (fallback_count(each.estimate), each.cost))
        fastest = self._trial(list(selector.fastest().sites))
        return min(start, trial, fastest, key=lambda each: measure.total(each.estimate))

    def _trial(self, sites: Sequence[Site]) -> PlanTrial:
        if (key := frozenset(sites)) not in self._trials:
            sites = in_graph_order(self._survey, sites)
            estimate, cost = self._survey.after([site.edit for site in sites]), sum(self._costs[site] for site in sites)
            self._trials[key] = PlanTrial(sites, estimate, check(estimate, self._budget), cost)
        return self._trials[key]

    def _selector(self, limit: Check, start: Sequence[Site]) -> SiteSelector:
        measure = MEASURES[limit.budget]
        return SiteSelector(self._costs, self._clashes, measure, measure.by_layer(self._survey.estimate, limit), start)


def _excess(limit: Check, estimate: Estimate) -> float:
    """How far `estimate`, which `limit` checks, is over it, in the units of its measure."""
    return MEASURES[limit.budget].total(estimate) * (1 - limit.limit / limit.judged_value) if limit.judged_value else 0


def _works_against(limit: str, site: Site) -> bool:
    if limit == "layers":
        return _matrix_layers(site.edit.added) < _matrix_layers(site.edit.removed)
    return limit == "weights" and site.weight_bytes_change > 0


def _matrix_layers(nodes: Sequence[Node]) -> int:
    return sum(kind_of(node) in MATRIX_KINDS for node in nodes)


def in_graph_order(survey: NetworkSurvey, sites: Sequence[Site]) -> tuple[Site, ...]:
    def place(site: Site) -> tuple[bool, int, str]:
        return not site.edit.resizes, survey.positions[site.edit.subject], site.change.key

    return tuple(sorted(sites, key=place))
