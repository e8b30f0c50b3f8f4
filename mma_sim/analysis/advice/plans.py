"""Choosing changes for a budget. Local figures propose sets, and the whole network's estimate decides."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from mma_sim.analysis.advice.limits import MEASURES, failing, limited_times, spare_us
from mma_sim.analysis.advice.options import Options
from mma_sim.analysis.advice.results import Plan
from mma_sim.analysis.advice.selection import Clashes, Selector, offloading
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.verdicts import Check, Verdict, check
from mma_sim.cost_models.results import Estimate
from mma_sim.graphs.graph import Node
from mma_sim.graphs.layers import MATRIX_KINDS, kind_of
from mma_sim.transforms.changes import named_changes
from mma_sim.transforms.edits.screening import BUSY_TIME, Screen, Site, best_together, fallback_count, without_clashes
from mma_sim.transforms.edits.sizes import FixedSizeError
from mma_sim.transforms.edits.survey import Change, Survey
from mma_sim.transforms.redesigns.convolutions import TO_STANDARD

_WITHOUT_BUDGET = ("exact", "relu", "dsc", "standard")  # these make the network no smaller
_MAX_TRIALS = 8  # estimates of the whole network, for one limit
_CLOSE_ENOUGH = 0.003  # of a limit


class _Trial(NamedTuple):
    sites: tuple[Site, ...]
    estimate: Estimate
    verdict: Verdict
    cost: float

    @property
    def rank(self) -> tuple[int, float, int, float]:
        """The lowest is the best."""
        failures = failing(self.verdict).values()
        return len(failures), -sum(item.margin for item in failures), fallback_count(self.estimate), self.cost


def make_plan(screen: Screen, budget: Budget | None, options: Options, changes: Sequence[Change] | None) -> Plan:
    """Unless `changes` name them, those that alter the interface are used only if nothing else meets the budget."""
    survey = screen.survey
    if budget is None:
        sites = _every_gain(screen, options, changes or named_changes(_WITHOUT_BUDGET))
        return Plan(survey.estimate, sites, survey.after([site.edit for site in sites]), left_out=options.left_out)
    limited_times(survey.estimate, budget)
    verdict, allowed = check(survey.estimate, budget), changes or named_changes("default")
    has_time_to_spare = False
    if failing(verdict).keys() & MEASURES or _removes_unknown_work(screen, options, allowed):
        best = _best_trial(screen, budget, options, allowed)
        if changes is None and failing(best.verdict).keys() & MEASURES:
            wider = _best_trial(screen, budget, options, named_changes("all"))
            best = wider if len(failing(wider.verdict)) < len(failing(best.verdict)) else best
    else:
        best, has_time_to_spare = _spend_time(screen, budget, options, allowed), True
    return Plan(
        survey.estimate,
        best.sites,
        best.estimate,
        best.verdict,
        spare_us(best.verdict),
        has_time_to_spare,
        options.left_out,
        by_measured_damage=options.is_measured,
        needs_new_interface=changes is None and any(site.change.interface for site in best.sites),
    )


def _every_gain(screen: Screen, options: Options, changes: Sequence[Change]) -> tuple[Site, ...]:
    """Each change by its usual amount, wherever it offloads a layer or lowers the latency."""

    def gains(screen: Screen) -> list[Site]:
        sites = (screen.site(change, edit) for change in changes for edit in change.find(screen.survey))
        return options.possible(site for site in sites if site and (site.is_gain or site.fallbacks_removed > 0))

    sites = gains(screen)
    if resizing := best_together(site for site in sites if site.edit.resizes):
        resizing = resizing if (resized := _resized(screen.survey, resizing)) else resizing[:1]
        screen = Screen(resized or Survey(screen.survey.after([resizing[0].edit])))
        sites = gains(screen)
    sites = [site for site in sites if not site.edit.resizes]
    sites.sort(key=lambda site: (-site.fallbacks_removed, -site.call_saving_us))
    return _in_order(screen.survey, [*resizing, *Clashes(screen.survey, sites).first_that_fit(sites)])


def _removes_unknown_work(screen: Screen, options: Options, changes: Sequence[Change]) -> bool:
    """While the work of an operator is not known, no time is proven."""
    unknown = {name for item in screen.survey.estimate.incomplete_layers for name in item.onnx_names}
    sites = options.possible(_useful_sites(screen, changes)) if unknown else []
    return any(node.name in unknown for site in sites if site.fallbacks_removed > 0 for node in site.edit.removed)


def _useful_sites(screen: Screen, changes: Sequence[Change], *, may_resize: bool = True) -> Iterator[Site]:
    for change in changes:
        for edit in change.all_edits(screen.survey):
            site = screen.site(change, edit) if may_resize or not edit.resizes else None
            if site and site.fallbacks_removed >= 0:
                gains = (site.saving_us, site.call_saving_us, site.fallbacks_removed, -site.weight_bytes_change)
                yield from [site] * (max(gains) > 0)


def _best_trial(screen: Screen, budget: Budget, options: Options, changes: Sequence[Change]) -> _Trial:
    """The best set at the network's own sizes, or else one that resizes tensors, with sites found again after that."""
    survey = screen.survey
    costs = options.costs(survey, options.possible(_useful_sites(screen, changes)))
    search = _Search(survey, budget, costs)
    trials = [search.among([site for site in costs if not site.edit.resizes]).best()]
    for resizing in search.promising_resizings(is_needed=bool(failing(trials[0].verdict))):
        if resized := _resized(survey, resizing):
            sites = options.possible(_useful_sites(Screen(resized), changes, may_resize=False))
            rest = _Search(resized, budget, options.costs(resized, sites)).best()
            cost = rest.cost + sum(costs[site] for site in resizing)
            trials.append(rest._replace(sites=(*resizing, *rest.sites), cost=cost))
            if not failing(rest.verdict):
                break
    return min(trials, key=_rank)


def _resized(survey: Survey, sites: Sequence[Site]) -> Survey | None:
    try:
        return Survey(survey.after([site.edit for site in sites]))
    except FixedSizeError:
        return None


class _Search:
    """For the cheapest of some sites that meet a budget."""

    def __init__(
        self, survey: Survey, budget: Budget, costs: Mapping[Site, float], clashes: Clashes | None = None
    ) -> None:
        self._survey, self._budget, self._costs = survey, budget, costs
        self._clashes = clashes or Clashes(survey, costs)
        self._trials: dict[frozenset[Site], _Trial] = {}

    def promising_resizings(self, is_needed: bool) -> Iterator[list[Site]]:
        """The resizing sites of the set that local figures alone would choose, and then those of the fastest set.

        The second are given only if resizing `is_needed`, because no set without it meets the budget.
        """
        if not any(site.edit.resizes for site in self._costs):
            return
        start = offloading(self._costs, self._clashes)
        cheapest: list[Site] = []
        fastest: list[Site] = []
        for name, limit in failing(self._trial(start).verdict).items():
            if name in MEASURES:
                selector = self._selector(limit, start)
                asked = selector.saving_range[0] + _excess(limit, self._trial(start).estimate)
                cheapest += (site for site in selector.cheapest(asked).sites if site.edit.resizes)
                fastest += (site for site in selector.fastest().sites if site.edit.resizes)
        wanted = [cheapest, fastest] if is_needed else [cheapest]
        sets = [without_clashes(sorted(sites, key=BUSY_TIME, reverse=True)) for sites in wanted]
        yield from (sites for index, sites in enumerate(sets) if sites and sites not in sets[:index])

    def best(self) -> _Trial:
        """With every fallback removed that can be, unless only leaving some meets the budget."""
        search, best = self, self._from(offloading(self._costs, self._clashes))
        harmful = {site for name in failing(best.verdict) for site in best.sites if _works_against(name, site)}
        if harmful:
            names = failing(best.verdict)
            search = self.among([site for site in self._costs if not any(_works_against(name, site) for name in names)])
            best = min(best, search._from(offloading(search._costs, self._clashes)), key=_rank)
        if failing(best.verdict) and any(site.fallbacks_removed for site in best.sites):
            best = min(best, search._from([]), key=_rank)
        return best

    def among(self, sites: Sequence[Site]) -> "_Search":
        return _Search(self._survey, self._budget, {site: self._costs[site] for site in sites}, self._clashes)

    def _from(self, start: Sequence[Site]) -> _Trial:
        trial = self._trial(start)
        for name in MEASURES:
            if limit := failing(trial.verdict).get(name):
                trial = self._meeting(limit, trial)
        return trial

    def _meeting(self, limit: Check, start: _Trial) -> _Trial:
        """Ask for a saving, estimate the set that gives it, and ask again for what that lacked or had to spare."""
        measure, selector = MEASURES[limit.budget], self._selector(limit, start.sites)
        too_little, enough = selector.saving_range
        passes: list[_Trial] = []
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

    def _trial(self, sites: Sequence[Site]) -> _Trial:
        if (key := frozenset(sites)) not in self._trials:
            sites = _in_order(self._survey, sites)
            estimate, cost = self._survey.after([site.edit for site in sites]), sum(self._costs[site] for site in sites)
            self._trials[key] = _Trial(sites, estimate, check(estimate, self._budget), cost)
        return self._trials[key]

    def _selector(self, limit: Check, start: Sequence[Site]) -> Selector:
        measure = MEASURES[limit.budget]
        return Selector(self._costs, self._clashes, measure, measure.by_layer(self._survey.estimate, limit), start)


def _excess(limit: Check, estimate: Estimate) -> float:
    """How far `estimate`, which `limit` checks, is over it, in the units of its measure."""
    return MEASURES[limit.budget].total(estimate) * (1 - limit.limit / limit.judged_value) if limit.judged_value else 0


def _rank(trial: _Trial) -> tuple[int, float, int, float]:
    return trial.rank


def _works_against(limit: str, site: Site) -> bool:
    if limit == "layers":
        return _matrix_layers(site.edit.added) < _matrix_layers(site.edit.removed)
    return limit == "weights" and site.weight_bytes_change > 0


def _matrix_layers(nodes: Sequence[Node]) -> int:
    return sum(kind_of(node) in MATRIX_KINDS for node in nodes)


def _in_order(survey: Survey, sites: Sequence[Site]) -> tuple[Site, ...]:
    def place(site: Site) -> tuple[bool, int, str]:
        return not site.edit.resizes, survey.positions[site.edit.subject], site.change.key

    return tuple(sorted(sites, key=place))


def _spend_time(screen: Screen, budget: Budget, options: Options, changes: Sequence[Change]) -> _Trial:
    """The DSCs that gain the most MACs for their time, as many as fit with no other limit of the budget broken."""
    survey = screen.survey
    chosen: list[Site] = []

    @cache
    def trial(count: int) -> _Trial:
        estimate = survey.after([site.edit for site in chosen[:count]])
        return _Trial(tuple(chosen[:count]), estimate, check(estimate, budget), 0)

    room_us, saving = spare_us(trial(0).verdict), limited_times(survey.estimate, budget)[0]
    offered = (screen.site(TO_STANDARD, edit) for edit in TO_STANDARD.find(survey) if TO_STANDARD in changes)
    upgrades = options.possible(site for site in offered if site and site.fallbacks_removed >= 0)
    for site in without_clashes(sorted(upgrades, key=lambda site: -saving(site) / max(site.macs_change, 1))):
        if room_us + saving(site) >= 0:
            room_us += saving(site)
            chosen.append(site)

    def breaks_more(count: int) -> bool:
        return not failing(trial(count).verdict).keys() <= failing(trial(0).verdict).keys()

    if not breaks_more(len(chosen)):
        return trial(len(chosen))
    return trial(bisect_left(range(len(chosen)), True, key=breaks_more) - 1)
