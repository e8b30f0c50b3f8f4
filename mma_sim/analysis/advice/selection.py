"""Choosing the matches that save a given amount for the least cost, on a model of how savings combine.

Each match leaves a share of each layer that it touches, and shares multiply: halving a convolution's inputs and its
outputs leaves a quarter of its time, and a removed block has no activations left to speed up. That is not linear, so
the choice is a greedy one, by cost for each unit saved, which is then fitted closely to the amount.
"""

import heapq
from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from math import inf, prod
from typing import NamedTuple

from mma_sim.analysis.advice.limits import BudgetMetric
from mma_sim.transforms.edits.edit import claimed_parts
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import ChangeMatch

_ENDINGS = 4  # how many of the last greedy steps are each tried in another way
_EXCHANGE_EFFORT = 3000  # exchanges tried, times the matches: few matches are searched well, and many hardly need it
_LEAST_SAVING = 1e-9


class Clashes:
    """Which matches exclude each other: two clash if one changes something that the other changes or relies on."""

    def __init__(self, network: IndexedNetwork, matches: Iterable[ChangeMatch]) -> None:
        self.takes: dict[ChangeMatch, set[Hashable]] = {}
        self.relies_on: dict[ChangeMatch, set[Hashable]] = {}
        for match in matches:
            edit = match.edit
            pinned = network.widths_pinned_by(edit) if edit.removed else ()
            self.takes[match] = {*claimed_parts(edit), *(("gone", name) for name in edit.vanishing)}
            self.relies_on[match] = {*(("gone", name) for name in edit.needed), *(("width", name) for name in pinned)}

    def first_that_fit(self, matches: Iterable[ChangeMatch]) -> list[ChangeMatch]:
        taken: set[Hashable] = set()
        relied_on: set[Hashable] = set()
        chosen = []
        for match in matches:
            takes, relies_on = self.takes[match], self.relies_on[match]
            if taken.isdisjoint(takes | relies_on) and relied_on.isdisjoint(takes):
                taken |= takes
                relied_on |= relies_on
                chosen.append(match)
        return chosen


class _Move(NamedTuple):
    added: ChangeMatch | None
    displaced: frozenset[ChangeMatch]
    cost: float
    saving: float


class MatchSet:
    """A set of matches that do not clash, with its cost and its saving."""

    def __init__(self, selector: "MatchSelector", matches: Iterable[ChangeMatch]) -> None:
        self._selector = selector
        self.matches: dict[ChangeMatch, None] = {}
        self.cost = self.saving = 0.0
        self._takers: dict[Hashable, set[ChangeMatch]] = {}
        self._dependants: dict[Hashable, set[ChangeMatch]] = {}
        self._shares: dict[str, dict[ChangeMatch, float]] = {}
        for match in matches:
            self.make(self._move(match, self.clashing(match)))

    def clashing(self, match: ChangeMatch) -> frozenset[ChangeMatch]:
        takes, relies_on = self._selector.clashes.takes[match], self._selector.clashes.relies_on[match]
        holders = [self._takers.get(part, ()) for parts in (takes, relies_on) for part in parts]
        return frozenset().union(*holders, *(self._dependants.get(part, ()) for part in takes))

    def adding(self, match: ChangeMatch) -> _Move | None:
        """The move that adds `match` and drops those that it clashes with. None if that would bring a fallback back."""
        displaced = self.clashing(match)
        if match in self.matches or match.fallbacks_removed < sum(other.fallbacks_removed for other in displaced):
            return None
        return self._move(match, displaced)

    def dropping(self, match: ChangeMatch) -> _Move | None:
        return self._move(None, frozenset([match])) if match.fallbacks_removed <= 0 else None

    def make(self, move: _Move) -> None:
        selector = self._selector
        for match in move.displaced:
            del self.matches[match]
            for holders in self._holders(match):
                holders.discard(match)
            for key in selector.shares[match]:
                del self._shares[key][match]
        if move.added:
            self.matches[move.added] = None
            for holders in self._holders(move.added):
                holders.add(move.added)
            for key, share in selector.shares[move.added].items():
                self._shares.setdefault(key, {})[move.added] = share
        self.cost += move.cost
        self.saving += move.saving

    def _holders(self, match: ChangeMatch) -> list[set[ChangeMatch]]:
        clashes = self._selector.clashes
        taken = [self._takers.setdefault(part, set()) for part in clashes.takes[match]]
        return taken + [self._dependants.setdefault(part, set()) for part in clashes.relies_on[match]]

    def _move(self, added: ChangeMatch | None, displaced: frozenset[ChangeMatch]) -> _Move:
        selector = self._selector
        new = selector.shares[added] if added else {}
        cost, saving = (selector.costs[added], selector.other_savings[added]) if added else (0.0, 0.0)
        keys = dict(new)
        for match in sorted(displaced, key=selector.order.__getitem__):
            cost -= selector.costs[match]
            saving -= selector.other_savings[match]
            keys |= selector.shares[match]
        for key in keys:
            shares = self._shares.get(key, {})
            left = prod([share for match, share in shares.items() if match not in displaced]) * new.get(key, 1)
            saving += selector.amounts[key] * (prod(shares.values()) - left)
        return _Move(added, displaced, round(cost, 12), round(saving, 9))


class MatchSelector:
    """Selects matches to add to `start`. One in `start` is replaced only by a match that saves more."""

    def __init__(
        self,
        costs: Mapping[ChangeMatch, float],
        clashes: Clashes,
        metric: BudgetMetric,
        amounts: Mapping[str, float],
        start: Sequence[ChangeMatch] = (),
    ) -> None:
        self.costs, self.clashes, self.amounts, self._start = costs, clashes, amounts, start
        self.order = {match: index for index, match in enumerate(costs)}
        self.shares: dict[ChangeMatch, dict[str, float]] = {}
        self.other_savings: dict[ChangeMatch, float] = {}  # of calls, conversions and new layers
        self._useful = []
        for match in costs:
            shares = ((key, getattr(each, metric.share)) for key, each in match.layer_shares.items() if key in amounts)
            self.shares[match] = {key: share for key, share in shares if share != 1}
            in_layers = sum(amounts[key] * (1 - share) for key, share in self.shares[match].items())
            # Pruning also shrinks the copies round a fallback, but a plan removes those with the fallback.
            only_prunes = match.edit.widths and not match.edit.removed
            self.other_savings[match] = 0 if only_prunes or not metric.saving else metric.saving(match) - in_layers
            if in_layers + self.other_savings[match] > _LEAST_SAVING:
                self._useful.append(match)
        self._steps, self._savings = self._greedy_steps()

    @property
    def saving_range(self) -> tuple[float, float]:
        return self._savings[0], self._savings[-1]

    def saving_of(self, matches: Iterable[ChangeMatch]) -> float:
        return MatchSet(self, matches).saving

    def fastest(self) -> MatchSet:
        return self._after(len(self._steps))

    def cheapest(self, saving: float) -> MatchSet:
        """A cheap set that saves at least `saving`, or else the one that saves most."""
        count = bisect_left(self._savings, saving)
        if count > len(self._steps):
            return self.fastest()
        endings = (self._ended(self._after(steps), saving) for steps in range(max(count - _ENDINGS, 0), count + 1))
        return self._exchanged(min(filter(None, endings), key=lambda choice: round(choice.cost, 9)), saving)

    def _after(self, steps: int) -> MatchSet:
        return MatchSet(self, [*self._start, *self._steps[:steps]])

    def _greedy_steps(self) -> tuple[list[ChangeMatch], list[float]]:
        """Order the matches by cost per unit saved, with lazy updates: a saving mostly falls as others are taken."""
        choice = MatchSet(self, self._start)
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

    def _ended(self, choice: MatchSet, saving: float, barred: Collection[ChangeMatch] = ()) -> MatchSet | None:
        """Complete `choice` with the cheapest single match that reaches `saving`, then drop what it no longer needs."""
        if (lacking := saving - choice.saving) > 0:
            moves = (choice.adding(match) for match in self._useful if match not in barred)
            if not (enough := [move for move in moves if move and move.saving >= lacking]):
                return None
            choice.make(min(enough, key=lambda move: move.cost))
        for match in self._relieving(choice, saving):
            if move := self._relief(choice, match, saving):
                choice.make(move)
        return choice

    def _exchanged(self, best: MatchSet, saving: float) -> MatchSet:
        """Give up some of one match's saving, and make that up elsewhere, while this lowers the cost."""
        pending = self._relieving(best, -inf)
        for _ in range(_EXCHANGE_EFFORT // max(len(self._useful), 1)):
            if not pending:
                break
            choice = MatchSet(self, best.matches)
            if move := self._relief(choice, pending.pop(), -inf):
                choice.make(move)
                if self._ended(choice, saving, move.displaced) and round(choice.cost, 9) < round(best.cost, 9):
                    best, pending = choice, self._relieving(choice, -inf)
        return best

    def _relieving(self, choice: MatchSet, saving: float) -> list[ChangeMatch]:
        """The matches for which `_relief` finds a move, with the largest drop in cost first."""
        moves = ((match, self._relief(choice, match, saving)) for match in self._useful)
        costs = {match: move.cost for match, move in moves if move}
        return sorted(costs, key=costs.__getitem__)

    def _relief(self, choice: MatchSet, match: ChangeMatch, saving: float) -> _Move | None:
        """A move that lowers the cost and still saves `saving`: dropping `match`, or swapping it for a costlier one."""
        move = choice.dropping(match) if match in choice.matches else choice.adding(match)
        if not move or move.cost >= 0 or choice.saving + move.saving < saving:
            return None
        return move if move.displaced.isdisjoint(self._start) else None


def offloading(costs: Mapping[ChangeMatch, float], clashes: Clashes) -> list[ChangeMatch]:
    """For each fallback that can be offloaded, the match with the least damage, or the fastest of equals."""
    remedies = (match for match in costs if match.fallbacks_removed > 0)
    return clashes.first_that_fit(sorted(remedies, key=lambda match: (costs[match], -match.call_saving_us)))
