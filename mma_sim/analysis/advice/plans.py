"""Choosing changes for a time budget. Local figures propose sets, and the whole network's estimate decides."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import cache
from itertools import product
from typing import NamedTuple

from mma_sim.analysis.advice.results import Plan
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.verdicts import Check, Verdict, check
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError
from mma_sim.transforms.edits.edit import claimed_parts
from mma_sim.transforms.edits.screening import BUSY_TIME, LATENCY, Saving, Site, saves, without_clashes
from mma_sim.transforms.edits.survey import Survey
from mma_sim.transforms.redesigns.convolutions import TO_STANDARD

# A verdict's checks on time, each with the saving that counts towards it.
_SAVINGS = {"time": BUSY_TIME, "frame time": BUSY_TIME, "latency": LATENCY}
_ARM_LOAD = "Arm load"
_MAX_CANDIDATES = 256  # the choice is the best possible while no more sets than this are worth keeping


class _Candidate(NamedTuple):
    """A set of sites, as the last ones added and the set before them."""

    cost: float
    saving_us: float
    sites: Sequence[Site] = ()
    rest: "_Candidate | None" = None


def limited_times(estimate: Estimate, budget: Budget) -> list[Saving]:
    """The savings that count towards `budget`, that of the tightest limit first."""
    if not (budget.max_time_ms or budget.max_latency_ms or budget.has_frame_rate):
        raise InputError("advice needs a limit on time: give max_time_ms, max_latency_ms, or cameras and fps")
    checks = sorted(check(estimate, budget).checks, key=lambda item: item.margin)
    # Only offloading lowers the Arm load, and latency is what shows that.
    savings = _SAVINGS | ({_ARM_LOAD: LATENCY} if _ARM_LOAD in _failing(checks) else {})
    return list(dict.fromkeys(savings[item.budget] for item in checks if item.budget in savings))


def make_plan(survey: Survey, sites: Sequence[Site], budget: Budget) -> Plan:
    """The first plan that passes the whole budget or, if none does, the one that comes closest."""
    verdict = check(survey.estimate, budget)
    required = _required(survey, sites, verdict)
    if _is_fast_enough(verdict) and not required:
        return _spend_time(survey, sites, budget)
    choices = [sites]
    if budget.weight_limit_bytes(survey.estimate.deployment.target):
        choices.append([site for site in sites if site.weight_bytes_change <= 0 or site in required])
    plans = []
    for allowed, saving in product(choices, limited_times(survey.estimate, budget)):
        plans.append(_save_time(survey, allowed, required, saving, budget))
        if plans[-1].meets_budget:
            return plans[-1]
    return min(plans, key=lambda plan: (len(_failing(plan.verdict.checks)), max(-plan.spare_us, 0)))


def _required(survey: Survey, sites: Sequence[Site], verdict: Verdict) -> set[Site]:
    """The offloading that no saving can make up for: of an operator whose work is unknown, or of too much Arm load."""
    unknown = {name for item in survey.estimate.incomplete_layers for name in item.onnx_names}
    is_overloaded = _ARM_LOAD in _failing(verdict.checks)
    return {
        site
        for site in sites
        if site.fallbacks_removed > 0
        and ((is_overloaded and site.is_gain) or any(node.name in unknown for node in site.edit.removed))
    }


def _failing(checks: Iterable[Check]) -> set[str]:
    return {item.budget for item in checks if item.result == "fail"}


def _is_fast_enough(verdict: Verdict) -> bool:
    return _failing(verdict.checks).isdisjoint([*_SAVINGS, _ARM_LOAD])


def _spare_us(verdict: Verdict) -> float:
    return min(item.margin * item.limit * 1e3 for item in verdict.checks if item.budget in _SAVINGS)


def _plan(survey: Survey, sites: Sequence[Site], budget: Budget, *, has_time_to_spare: bool) -> Plan:
    estimate = survey.after([site.edit for site in sites])
    verdict = check(estimate, budget)
    return Plan(tuple(sites), estimate, verdict, _spare_us(verdict), has_time_to_spare)


def _save_time(survey: Survey, sites: Sequence[Site], required: Set[Site], saving: Saving, budget: Budget) -> Plan:
    """The cheapest set that is fast enough, or else the fastest. Each offloads all that `required` does."""
    candidates = _candidates([site for site in sites if saves(site, saving) or site in required], required, saving)
    savings_us, last = [candidate.saving_us for candidate in candidates], len(candidates) - 1

    @cache
    def trial(index: int) -> Plan:
        chosen = without_clashes(sorted(_members(candidates[index]), key=lambda site: site not in required))
        return _plan(survey, chosen, budget, has_time_to_spare=False)

    guess = min(bisect_left(savings_us, -_spare_us(check(survey.estimate, budget))), last)
    guess = min(bisect_left(savings_us, savings_us[guess] - trial(guess).spare_us), last)
    return trial(min(_first(len(candidates), lambda index: _is_fast_enough(trial(index).verdict), guess), last))


def _spend_time(survey: Survey, sites: Sequence[Site], budget: Budget) -> Plan:
    """The DSCs that gain the most MACs for their time, as many as fit with no other limit of the budget broken."""
    chosen: list[Site] = []

    @cache
    def trial(count: int) -> Plan:
        return _plan(survey, chosen[:count], budget, has_time_to_spare=True)

    spare_us, saving = trial(0).spare_us, limited_times(survey.estimate, budget)[0]
    upgrades = [site for site in sites if site.change is TO_STANDARD and site.fallbacks_removed >= 0]
    for site in without_clashes(sorted(upgrades, key=lambda site: -saving(site) / max(site.macs_change, 1))):
        if spare_us + saving(site) >= 0:
            spare_us += saving(site)
            chosen.append(site)

    def breaks_no_more(dropped: int) -> bool:
        return _failing(trial(len(chosen) - dropped).verdict.checks) <= _failing(trial(0).verdict.checks)

    return trial(len(chosen) - _first(len(chosen), breaks_no_more, 0))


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


def _cost_per_us(sites: Sequence[Site], saving: Saving) -> float:
    return sum(map(_cost, sites)) / max(sum(map(saving, sites)), 1e-9)


def _candidates(sites: Sequence[Site], required: Set[Site], saving: Saving) -> list[_Candidate]:
    """The sets that no other beats on both cost and saving, the cheapest first: a knapsack, for all budgets at once."""
    frontier = [_Candidate(0, 0)]
    groups = sorted(_rivals(sites), key=lambda group: _cost_per_us(group, saving))
    batch = len(groups) // _MAX_CANDIDATES + 1  # in a huge network, places of like worth are taken or left together
    for first in range(0, len(groups), batch):
        grown = []
        members = [site for group in groups[first : first + batch] for site in group]
        for option in _options(members, required, saving, singly=batch == 1 and len(members) <= _MAX_CANDIDATES):
            cost = sum(map(_cost, option))
            saving_us = sum(map(saving, option))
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


def _options(sites: Sequence[Site], required: Set[Site], saving: Saving, singly: bool) -> list[tuple[Site, ...]]:
    """Sets without clashes: the least that must be done, the cheapest for its saving, the fastest, and each site alone.

    A site may displace one of the least set only if as many layers still come off the Arm cores.
    """
    remedies = sorted(filter(required.__contains__, sites), key=lambda site: (_cost(site), -saving(site)))
    least = without_clashes(remedies)
    cheapest = sorted(sites, key=lambda site: _cost_per_us([site], saving))
    fastest = sorted(sites, key=saving, reverse=True)
    orders = [least + cheapest, least + fastest, fastest]
    orders += [[site, *remedies] for site in sites if singly]
    sets = dict.fromkeys(tuple(without_clashes(order)) for order in [least, *orders])
    return [option for option in sets if _offloaded(option) >= _offloaded(least)]


def _offloaded(sites: Sequence[Site]) -> int:
    return sum(site.fallbacks_removed for site in sites)


def _members(candidate: _Candidate | None) -> Iterator[Site]:
    while candidate:
        yield from candidate.sites
        candidate = candidate.rest
