"""Choosing changes for a time budget. Local figures propose sets, and the whole network's estimate decides."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from mma_sim.analysis.advice.convolutions import TO_STANDARD
from mma_sim.analysis.advice.results import Plan
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.edits.edit import claimed_parts
from mma_sim.analysis.edits.screening import Site, best_together, without_clashes
from mma_sim.analysis.edits.survey import Survey
from mma_sim.analysis.verdicts import check
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError

_MAX_CANDIDATES = 256  # the choice is the best possible while no more sets than this are worth keeping


class _Candidate(NamedTuple):
    """A set of sites, as the last ones added and the set before them."""

    cost: float
    saving_us: float
    sites: Sequence[Site] = ()
    rest: "_Candidate | None" = None


def make_plan(survey: Survey, sites: Sequence[Site], budget: Budget) -> Plan:
    """A lower bound meets no budget, so whatever the time, the layers that can come off the Arm cores do."""
    offloading = [site for site in sites if site.fallbacks_removed > 0 and not survey.estimate.complete]
    forced = without_clashes(sorted(offloading, key=lambda site: (_cost(site), -site.saving_us)))
    has_time_to_spare = _spare_us(survey.estimate, budget) >= 0 and not forced
    if has_time_to_spare:
        chosen, estimate = _spend_time(survey, sites, budget)
    else:
        chosen, estimate = _save_time(survey, sites, forced, budget)
    return Plan(tuple(chosen), estimate, check(estimate, budget), _spare_us(estimate, budget), has_time_to_spare)


def _spare_us(estimate: Estimate, budget: Budget) -> float:
    limits_and_times_us = (
        (budget.time_limit_us(estimate.deployment.target, estimate.batch), estimate.time_us),
        (budget.max_latency_ms and budget.max_latency_ms * 1e3, estimate.call_time_us),
    )
    if spares_us := [round(limit_us - time_us, 6) for limit_us, time_us in limits_and_times_us if limit_us]:
        return min(spares_us)
    raise InputError("advice needs a limit on time: give max_time_ms, max_latency_ms, or cameras and fps")


def _save_time(
    survey: Survey, sites: Sequence[Site], forced: Sequence[Site], budget: Budget
) -> tuple[list[Site], Estimate]:
    """The cheapest set with `forced` in it that meets the budget, or else the fastest."""
    taken = {part for site in forced for part in claimed_parts(site.edit)}
    free = [site for site in sites if site.is_gain and taken.isdisjoint(claimed_parts(site.edit))]
    candidates = _candidates(free, with_dispatch=budget.max_latency_ms is not None)

    @cache
    def trial(index: int) -> tuple[list[Site], Estimate]:
        chosen = without_clashes([*forced, *_members(candidates[index])])
        return chosen, survey.after([site.edit for site in chosen])

    last = len(candidates) - 1
    if _spare_us(trial(last)[1], budget) < 0:
        return trial(last)
    return trial(bisect_left(range(last), True, key=lambda index: _spare_us(trial(index)[1], budget) >= 0))


def _spend_time(survey: Survey, sites: Sequence[Site], budget: Budget) -> tuple[list[Site], Estimate]:
    """The DSCs that gain the most MACs for their time, as many as fit with no other limit of the budget broken."""
    spare_us, chosen = _spare_us(survey.estimate, budget), []
    upgrades = [site for site in sites if site.change is TO_STANDARD and site.fallbacks_removed >= 0]
    for site in without_clashes(sorted(upgrades, key=lambda site: -site.saving_us / max(site.macs_change, 1))):
        if spare_us + site.saving_us >= 0:
            spare_us += site.saving_us
            chosen.append(site)

    @cache
    def trial(count: int) -> Estimate:
        return survey.after([site.edit for site in chosen[:count]])

    def broken(count: int) -> set[str]:
        return {item.budget for item in check(trial(count), budget).checks if item.result == "fail"}

    already_broken = broken(0)
    dropped = bisect_left(range(len(chosen), 0, -1), True, key=lambda count: broken(count) <= already_broken)
    return chosen[: len(chosen) - dropped], trial(len(chosen) - dropped)


def _cost(site: Site) -> float:
    """The MACs given up. Between equals, fewer changes are better, and exact ones better still."""
    return 1e-6 if site.change.exact else 1 + max(-site.macs_change, 0)


def _cost_per_us(sites: Sequence[Site]) -> float:
    return sum(map(_cost, sites)) / max(sum(site.saving_us for site in sites), 1e-9)


def _candidates(sites: Sequence[Site], with_dispatch: bool) -> list[_Candidate]:
    """The sets that no other beats on both cost and saving, the cheapest first: a knapsack, for all budgets at once."""
    frontier = [_Candidate(0, 0)]
    groups = sorted(_rivals(sites), key=_cost_per_us)
    batch = len(groups) // _MAX_CANDIDATES + 1  # in a huge network, places of like worth are taken or left together
    for first in range(0, len(groups), batch):
        grown = list(frontier)
        for option in _options([site for group in groups[first : first + batch] for site in group], batch == 1):
            cost = sum(map(_cost, option))
            saving_us = sum(site.saving_us + with_dispatch * site.dispatch_saving_us for site in option)
            grown += [_Candidate(old.cost + cost, old.saving_us + saving_us, option, old) for old in frontier]
        grown.sort(key=lambda candidate: (candidate.cost, -candidate.saving_us))
        frontier = grown[:1]
        frontier += (candidate for candidate in grown if candidate.saving_us > frontier[-1].saving_us + 1e-9)
        if len(frontier) > _MAX_CANDIDATES:
            frontier = _thinned(frontier)
    return frontier


def _thinned(frontier: Sequence[_Candidate]) -> list[_Candidate]:
    """The first set in each small step of saving, and the fastest of all."""
    step_us = 2 * frontier[-1].saving_us / _MAX_CANDIDATES
    firsts = {candidate.saving_us // step_us: candidate for candidate in reversed(frontier[:-1])}
    return [*reversed(firsts.values()), frontier[-1]]


def _rivals(sites: Sequence[Site]) -> list[list[Site]]:
    """`sites` in groups such that only members of one group want the same node."""
    wanting: dict[tuple[str, str], list[Site]] = {}
    for site in sites:
        for part in sorted(claimed_parts(site.edit)):
            wanting.setdefault(part, []).append(site)
    seen: set[Site] = set()
    groups = []
    for site in sites:
        group, pending = [], [site]
        while pending:
            if (member := pending.pop()) not in seen:
                seen.add(member)
                group.append(member)
                pending += [rival for part in sorted(claimed_parts(member.edit)) for rival in wanting.pop(part, ())]
        groups += [group] if group else []
    return groups


def _options(sites: Sequence[Site], singly: bool) -> list[tuple[Site, ...]]:
    """The sets without clashes that are the cheapest for their saving and the fastest, and each site alone."""
    cheapest = without_clashes(sorted(sites, key=lambda site: _cost_per_us([site])))
    sets = [cheapest, best_together(sites), *([site] for site in sites if singly)]
    return list(dict.fromkeys(map(tuple, sets)))


def _members(candidate: _Candidate | None) -> Iterator[Site]:
    while candidate:
        yield from candidate.sites
        candidate = candidate.rest
