"""Which sites a plan is made from: for a budget, for time to spare, or for no budget."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from mma_sim.analysis.advice.limits import MEASURES, failing, limited_times, spare_us
from mma_sim.analysis.advice.options import ChangeCriteria
from mma_sim.analysis.advice.results import EstimatedPlan
from mma_sim.analysis.advice.search import PlanSearch, PlanTrial, in_graph_order
from mma_sim.analysis.advice.selection import Clashes
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.verdicts import check
from mma_sim.cost_models.results import Estimate
from mma_sim.transforms.changes import named_changes
from mma_sim.transforms.edits.screening import (
    LATENCY,
    EditScreen,
    Site,
    best_together,
    find_sites,
    without_clashes,
)
from mma_sim.transforms.edits.sizes import FixedSizeError
from mma_sim.transforms.edits.survey import ChangeType, NetworkSurvey
from mma_sim.transforms.redesigns.convolutions import TO_STANDARD

_WITHOUT_BUDGET = ("exact", "relu", "dsc", "standard")  # these make the network no smaller


def make_plan(
    screen: EditScreen, budget: Budget | None, options: ChangeCriteria, changes: Sequence[ChangeType] | None
) -> EstimatedPlan:
    """Unless `changes` name them, those that alter the interface are used only if nothing else meets the budget."""
    survey = screen.survey
    if budget is None:
        sites = _every_gain(screen, options, changes or named_changes(_WITHOUT_BUDGET))
        return EstimatedPlan(
            survey.estimate, sites, survey.after([site.edit for site in sites]), left_out=options.left_out
        )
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
    return EstimatedPlan(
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


def _every_gain(screen: EditScreen, options: ChangeCriteria, changes: Sequence[ChangeType]) -> tuple[Site, ...]:
    """Each change by its usual amount, wherever it offloads a layer or lowers the latency."""

    def gains(screen: EditScreen) -> list[Site]:
        sites = (screen.site(change, edit) for change in changes for edit in change.find(screen.survey))
        return options.possible(site for site in sites if site and (site.is_gain or site.fallbacks_removed > 0))

    sites = gains(screen)
    if resizing := best_together(site for site in sites if site.edit.resizes):
        resizing = resizing if (resized := _resized(screen.survey, resizing)) else resizing[:1]
        screen = EditScreen(resized or NetworkSurvey(screen.survey.after([resizing[0].edit])))
        sites = gains(screen)
    sites = [site for site in sites if not site.edit.resizes]
    sites.sort(key=lambda site: (-site.fallbacks_removed, -site.call_saving_us))
    return in_graph_order(screen.survey, [*resizing, *Clashes(screen.survey, sites).first_that_fit(sites)])


def _removes_unknown_work(screen: EditScreen, options: ChangeCriteria, changes: Sequence[ChangeType]) -> bool:
    """While the work of an operator is not known, no time is proven."""
    unknown = {name for item in screen.survey.estimate.incomplete_layers for name in item.onnx_names}
    sites = options.possible(_useful_sites(screen, changes)) if unknown else []
    return any(node.name in unknown for site in sites if site.fallbacks_removed > 0 for node in site.edit.removed)


def _useful_sites(screen: EditScreen, changes: Sequence[ChangeType], *, may_resize: bool = True) -> Iterator[Site]:
    """A new size adds and removes fallbacks by chance, so it is judged with those gone that exact rewrites remove."""
    survey, offloaded = screen.survey, cache(lambda: _exactly_offloaded(screen.survey, changes))
    for change in changes:
        for edit in change.all_edits(survey):
            if (edit.resizes and not may_resize) or not (site := screen.site(change, edit)):
                continue
            if edit.resizes:
                after = _exactly_offloaded(NetworkSurvey(survey.after([edit])), changes)
                site = replace(Site.between(change, edit, offloaded(), after), fallbacks_removed=0)
            gains = (site.saving_us, site.call_saving_us, site.fallbacks_removed, -site.weight_bytes_change)
            if site.fallbacks_removed >= 0 and max(gains) > 0:
                yield site


def _exactly_offloaded(survey: NetworkSurvey, changes: Sequence[ChangeType]) -> Estimate:
    if survey.estimate.offloads_whole:
        return survey.estimate
    sites = find_sites(survey, [change for change in changes if change.exact])
    remedies = sorted((site for site in sites if site.fallbacks_removed > 0), key=LATENCY, reverse=True)
    return survey.after([site.edit for site in without_clashes(remedies)])


def _best_trial(
    screen: EditScreen, budget: Budget, options: ChangeCriteria, changes: Sequence[ChangeType]
) -> PlanTrial:
    """The best set at the network's own sizes, or else one that resizes tensors, with sites found again after that."""
    survey = screen.survey
    costs = options.costs(survey, options.possible(_useful_sites(screen, changes)))
    search = PlanSearch(survey, budget, costs)
    trials = [search.among([site for site in costs if not site.edit.resizes]).best()]
    for resizing in search.promising_resizings(trials[0]):
        if resized := _resized(survey, resizing):
            sites = options.possible(_useful_sites(EditScreen(resized), changes, may_resize=False))
            rest = PlanSearch(resized, budget, options.costs(resized, sites)).best()
            cost = rest.cost + sum(costs[site] for site in resizing)
            trials.append(rest._replace(sites=(*resizing, *rest.sites), cost=cost))
            if not failing(rest.verdict):
                break
    return min(trials, key=PlanTrial.rank)


def _resized(survey: NetworkSurvey, sites: Sequence[Site]) -> NetworkSurvey | None:
    try:
        return NetworkSurvey(survey.after([site.edit for site in sites]))
    except FixedSizeError:
        return None


def _spend_time(
    screen: EditScreen, budget: Budget, options: ChangeCriteria, changes: Sequence[ChangeType]
) -> PlanTrial:
    """The DSCs that gain the most MACs for their time, as many as fit with no other limit of the budget broken."""
    survey = screen.survey
    chosen: list[Site] = []

    @cache
    def trial(count: int) -> PlanTrial:
        estimate = survey.after([site.edit for site in chosen[:count]])
        return PlanTrial(tuple(chosen[:count]), estimate, check(estimate, budget), 0)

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
