"""Choosing changes for a time budget. Local figures propose sets, and the whole network's estimate decides."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence, Set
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
    required = [site for site in sites if site.fallbacks_removed > 0 and not survey.estimate.complete]
    has_time_to_spare = _spare_us(survey.estimate, budget) >= 0 and not required
    if has_time_to_spare:
        chosen, estimate = _spend_time(survey, sites, budget)
    else:
        chosen, estimate = _save_time(survey, sites, set(required), budget)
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
    survey: Survey, sites: Sequence[Site], offloading: Set[Site], budget: Budget
) -> tuple[list[Site], Estimate]:
    """The cheapest set that meets the budget, or else the fastest. Each takes off the Arm cores all that it can."""
    gains = [site for site in sites if site.is_gain]
    candidates = _candidates(gains, offloading, with_dispatch=budget.max_latency_ms is not None)
    savings_us, last = [candidate.saving_us for candidate in candidates], len(candidates) - 1

    @cache
    def trial(index: int) -> tuple[list[Site], Estimate]:
        chosen = without_clashes(sorted(_members(candidates[index]), key=lambda site: site not in offloading))
        return chosen, survey.after([site.edit for site in chosen])

    def spare_us(index: int) -> float:
        return _spare_us(trial(index)[1], budget)

    guess = min(bisect_left(savings_us, -_spare_us(survey.estimate, budget)), last)
    guess = min(bisect_left(savings_us, savings_us[guess] - spare_us(guess)), last)
    return trial(min(_first(len(candidates), lambda index: spare_us(index) >= 0, guess), last))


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
    dropped = _first(len(chosen), lambda dropped: broken(len(chosen) - dropped) <= already_broken, 0)
    return chosen[: len(chosen) - dropped], trial(len(chosen) - dropped)


def _first(count: int, holds: Callable[[int], bool], guess: int) -> int:
    """The index from which `holds` is true, or `count`. Each test is a whole estimate, so look near `guess` first."""
    low, high, step = 0, count, 1
    while low <= guess < high:
        low, high, guess = (low, guess, guess - step) if holds(guess) else (guess + 1, high, guess + step)
        step *= 2
    return bisect_left(range(count), True, low, high, key=holds)


def _cost(site: Site) -> float:
    """The MACs given up. Between equals, fewer changes are better, and exact ones better still."""
    return 1e-6 if site.change.exact else 1 + max(-site.macs_change, 0)


def _cost_per_us(sites: Sequence[Site]) -> float:
    return sum(map(_cost, sites)) / max(sum(site.saving_us for site in sites), 1e-9)


def _candidates(sites: Sequence[Site], offloading: Set[Site], with_dispatch: bool) -> list[_Candidate]:
    """The sets that no other beats on both cost and saving, the cheapest first: a knapsack, for all budgets at once."""
    frontier = [_Candidate(0, 0)]
    groups = sorted(_rivals(sites), key=_cost_per_us)
    batch = len(groups) // _MAX_CANDIDATES + 1  # in a huge network, places of like worth are taken or left together
    for first in range(0, len(groups), batch):
        grown = []
        members = [site for group in groups[first : first + batch] for site in group]
        for option in _options(members, offloading, singly=batch == 1 and len(members) <= _MAX_CANDIDATES):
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


def _options(sites: Sequence[Site], offloading: Set[Site], singly: bool) -> list[tuple[Site, ...]]:
    """Sets without clashes: the least that must be done, the cheapest for its saving, the fastest, and each site alone.

    A site may displace one of the least set only if as many layers still come off the Arm cores.
    """
    remedies = sorted(filter(offloading.__contains__, sites), key=lambda site: (_cost(site), -site.saving_us))
    least = without_clashes(remedies)
    cheapest = sorted(sites, key=lambda site: _cost_per_us([site]))
    fastest = sorted(sites, key=lambda site: -site.saving_us)
    orders = [least + cheapest, least + fastest, best_together(sites), fastest]
    orders += [[site, *remedies] for site in sites if singly]
    sets = dict.fromkeys(tuple(without_clashes(order)) for order in [least, *orders])
    return [option for option in sets if _offloaded(option) >= _offloaded(least)]


def _offloaded(sites: Sequence[Site]) -> int:
    return sum(site.fallbacks_removed for site in sites)


def _members(candidate: _Candidate | None) -> Iterator[Site]:
    while candidate:
        yield from candidate.sites
        candidate = candidate.rest
