"""Choosing the sites that save a given amount for the least cost, on a model of how savings combine.

Each site leaves a share of each layer that it touches, and shares multiply: halving a convolution's inputs and its
outputs leaves a quarter of its time, and a removed block has no activations left to speed up. That is not linear, so
the choice is a greedy one, by cost for each unit saved, which is then fitted closely to the amount.
"""

import heapq
from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from math import inf, prod
from typing import NamedTuple

from mma_sim.analysis.advice.limits import LimitedFigure
from mma_sim.transforms.edits.edit import claimed_parts
from mma_sim.transforms.edits.screening import Site
from mma_sim.transforms.edits.survey import NetworkSurvey

_ENDINGS = 4  # how many of the last greedy steps are each tried in another way
_EXCHANGE_EFFORT = 3000  # exchanges tried, times the sites: few sites are searched well, and many hardly need it
_LEAST_SAVING = 1e-9


class Clashes:
    """Two sites clash if one takes what the other takes or relies on."""

    def __init__(self, survey: NetworkSurvey, sites: Iterable[Site]) -> None:
        self.takes: dict[Site, set[Hashable]] = {}
        self.relies_on: dict[Site, set[Hashable]] = {}
        for site in sites:
            edit = site.edit
            pinned = survey.widths_pinned_by(edit) if edit.removed else ()
            self.takes[site] = {*claimed_parts(edit), *(("gone", name) for name in edit.vanishing)}
            self.relies_on[site] = {*(("gone", name) for name in edit.needed), *(("width", name) for name in pinned)}

    def first_that_fit(self, sites: Iterable[Site]) -> list[Site]:
        taken: set[Hashable] = set()
        relied_on: set[Hashable] = set()
        chosen = []
        for site in sites:
            takes, relies_on = self.takes[site], self.relies_on[site]
            if taken.isdisjoint(takes | relies_on) and relied_on.isdisjoint(takes):
                taken |= takes
                relied_on |= relies_on
                chosen.append(site)
        return chosen


class _Move(NamedTuple):
    added: Site | None
    displaced: frozenset[Site]
    cost: float
    saving: float


class SiteSet:
    """A set of sites that do not clash, with its cost and its saving."""

    def __init__(self, selector: "SiteSelector", sites: Iterable[Site]) -> None:
        self._selector = selector
        self.sites: dict[Site, None] = {}
        self.cost = self.saving = 0.0
        self._takers: dict[Hashable, set[Site]] = {}
        self._dependants: dict[Hashable, set[Site]] = {}
        self._shares: dict[str, dict[Site, float]] = {}
        for site in sites:
            self.make(self._move(site, self.clashing(site)))

    def clashing(self, site: Site) -> frozenset[Site]:
        takes, relies_on = self._selector.clashes.takes[site], self._selector.clashes.relies_on[site]
        holders = [self._takers.get(part, ()) for parts in (takes, relies_on) for part in parts]
        return frozenset().union(*holders, *(self._dependants.get(part, ()) for part in takes))

    def adding(self, site: Site) -> _Move | None:
        """In place of the sites that it clashes with. None if that would bring a fallback back."""
        displaced = self.clashing(site)
        if site in self.sites or site.fallbacks_removed < sum(other.fallbacks_removed for other in displaced):
            return None
        return self._move(site, displaced)

    def dropping(self, site: Site) -> _Move | None:
        return self._move(None, frozenset([site])) if site.fallbacks_removed <= 0 else None

    def make(self, move: _Move) -> None:
        selector = self._selector
        for site in move.displaced:
            del self.sites[site]
            for holders in self._holders(site):
                holders.discard(site)
            for key in selector.shares[site]:
                del self._shares[key][site]
        if move.added:
            self.sites[move.added] = None
            for holders in self._holders(move.added):
                holders.add(move.added)
            for key, share in selector.shares[move.added].items():
                self._shares.setdefault(key, {})[move.added] = share
        self.cost += move.cost
        self.saving += move.saving

    def _holders(self, site: Site) -> list[set[Site]]:
        clashes = self._selector.clashes
        taken = [self._takers.setdefault(part, set()) for part in clashes.takes[site]]
        return taken + [self._dependants.setdefault(part, set()) for part in clashes.relies_on[site]]

    def _move(self, added: Site | None, displaced: frozenset[Site]) -> _Move:
        selector = self._selector
        new = selector.shares[added] if added else {}
        cost, saving = (selector.costs[added], selector.other_savings[added]) if added else (0.0, 0.0)
        keys = dict(new)
        for site in sorted(displaced, key=selector.order.__getitem__):
            cost -= selector.costs[site]
            saving -= selector.other_savings[site]
            keys |= selector.shares[site]
        for key in keys:
            shares = self._shares.get(key, {})
            left = prod([share for site, share in shares.items() if site not in displaced]) * new.get(key, 1)
            saving += selector.amounts[key] * (prod(shares.values()) - left)
        return _Move(added, displaced, round(cost, 12), round(saving, 9))


class SiteSelector:
    """Adds to `start`, whose sites give way only to ones that save more."""

    def __init__(
        self,
        costs: Mapping[Site, float],
        clashes: Clashes,
        measure: LimitedFigure,
        amounts: Mapping[str, float],
        start: Sequence[Site] = (),
    ) -> None:
        self.costs, self.clashes, self.amounts, self._start = costs, clashes, amounts, start
        self.order = {site: index for index, site in enumerate(costs)}
        self.shares: dict[Site, dict[str, float]] = {}
        self.other_savings: dict[Site, float] = {}  # of calls, conversions and new layers
        self._useful = []
        for site in costs:
            shares = ((key, getattr(each, measure.share)) for key, each in site.layer_shares.items() if key in amounts)
            self.shares[site] = {key: share for key, share in shares if share != 1}
            in_layers = sum(amounts[key] * (1 - share) for key, share in self.shares[site].items())
            # Pruning also shrinks the copies round a fallback, but a plan removes those with the fallback.
            only_prunes = site.edit.widths and not site.edit.removed
            self.other_savings[site] = 0 if only_prunes or not measure.saving else measure.saving(site) - in_layers
            if in_layers + self.other_savings[site] > _LEAST_SAVING:
                self._useful.append(site)
        self._steps, self._savings = self._greedy_steps()

    @property
    def saving_range(self) -> tuple[float, float]:
        return self._savings[0], self._savings[-1]

    def saving_of(self, sites: Iterable[Site]) -> float:
        return SiteSet(self, sites).saving

    def fastest(self) -> SiteSet:
        return self._after(len(self._steps))

    def cheapest(self, saving: float) -> SiteSet:
        """A cheap set that saves at least `saving`, or else the one that saves most."""
        count = bisect_left(self._savings, saving)
        if count > len(self._steps):
            return self.fastest()
        endings = (self._ended(self._after(steps), saving) for steps in range(max(count - _ENDINGS, 0), count + 1))
        return self._exchanged(min(filter(None, endings), key=lambda choice: round(choice.cost, 9)), saving)

    def _after(self, steps: int) -> SiteSet:
        return SiteSet(self, [*self._start, *self._steps[:steps]])

    def _greedy_steps(self) -> tuple[list[Site], list[float]]:
        """A site's worth mostly falls as others are taken, so it is worked out again only when it comes up."""
        choice = SiteSet(self, self._start)
        steps, savings = [], [choice.saving]
        queue = [(-1.0, index) for index in range(len(self._useful))]
        while queue:
            _, index = heapq.heappop(queue)
            if not (move := choice.adding(self._useful[index])) or move.saving <= _LEAST_SAVING:
                continue
            entry = (max(move.cost, 0) / move.saving, index)
            if queue and entry > queue[0]:
                heapq.heappush(queue, entry)
                continue
            choice.make(move)
            steps.append(self._useful[index])
            savings.append(choice.saving)
        return steps, savings

    def _ended(self, choice: SiteSet, saving: float, barred: Collection[Site] = ()) -> SiteSet | None:
        """`choice` with the cheapest one site that makes up what it lacks, and without what it then does not need."""
        if (lacking := saving - choice.saving) > 0:
            moves = (choice.adding(site) for site in self._useful if site not in barred)
            if not (enough := [move for move in moves if move and move.saving >= lacking]):
                return None
            choice.make(min(enough, key=lambda move: move.cost))
        for site in self._relieving(choice, saving):
            if move := self._relief(choice, site, saving):
                choice.make(move)
        return choice

    def _exchanged(self, best: SiteSet, saving: float) -> SiteSet:
        """Give up some of one site's saving, and make that up elsewhere, while this lowers the cost."""
        pending = self._relieving(best, -inf)
        for _ in range(_EXCHANGE_EFFORT // max(len(self._useful), 1)):
            if not pending:
                break
            choice = SiteSet(self, best.sites)
            if move := self._relief(choice, pending.pop(), -inf):
                choice.make(move)
                if self._ended(choice, saving, move.displaced) and round(choice.cost, 9) < round(best.cost, 9):
                    best, pending = choice, self._relieving(choice, -inf)
        return best

    def _relieving(self, choice: SiteSet, saving: float) -> list[Site]:
        """The sites that have a relief, the largest first."""
        moves = ((site, self._relief(choice, site, saving)) for site in self._useful)
        costs = {site: move.cost for site, move in moves if move}
        return sorted(costs, key=costs.__getitem__)

    def _relief(self, choice: SiteSet, site: Site, saving: float) -> _Move | None:
        """Dropping `site`, or taking it in place of a costlier rival, if that leaves at least `saving`."""
        move = choice.dropping(site) if site in choice.sites else choice.adding(site)
        if not move or move.cost >= 0 or choice.saving + move.saving < saving:
            return None
        return move if move.displaced.isdisjoint(self._start) else None


def offloading(costs: Mapping[Site, float], clashes: Clashes) -> list[Site]:
    """The least harmful way off the Arm cores for each fallback that a site removes, and then the fastest."""
    remedies = (site for site in costs if site.fallbacks_removed > 0)
    return clashes.first_that_fit(sorted(remedies, key=lambda site: (costs[site], -site.call_saving_us)))
