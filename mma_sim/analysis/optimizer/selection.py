"""Choosing the rewrites: those that cut the latency, that the file can take, and that break no limit."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from math import inf
from typing import TYPE_CHECKING

from mma_sim.analysis.advice.results import Suggestion
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.optimizer.results import Skipped
from mma_sim.analysis.verdicts import check
from mma_sim.cost_models.results import Estimate
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import ChangeMatch, best_together, by_change, find_matches
from mma_sim.transforms.rewrites import REWRITES

if TYPE_CHECKING:
    from mma_sim.transforms.onnx.editable_model import EditableModel

_MAX_ROUNDS = 8  # a round can halve a chain of convolutions, or open the way for another rewrite
_MAX_BISECTIONS = 4  # for one kind of rewrite in one round, so that the work stays in step with the network
_RESULTS = ("fail", "unproven", "pass")


class RewriteSelection:
    """The rewrites made so far, and those that were left out."""

    def __init__(self, budget: Budget | None) -> None:
        self._budget = budget
        self._made: dict[str, Suggestion] = {}
        # A match that is left out goes into one of these, so that the next round tries the alternatives to it.
        self._blocked: dict[Hashable, Skipped] = {}
        self._over_budget: dict[Hashable, Skipped] = {}

    @property
    def rewrites(self) -> tuple[Suggestion, ...]:
        return tuple(self._made.values())

    def skipped(self, after: Estimate) -> tuple[Skipped, ...]:
        """The rewrites that would break the budget, and the impossible ones whose layer no other rewrite replaced."""
        still_there = {node.name for node in after.graph.nodes}
        blocked = [item for item in self._blocked.values() if item.layer in still_there]
        return tuple(dict.fromkeys([*self._over_budget.values(), *blocked]))

    def rewrite(self, estimate: Estimate, file: "EditableModel | None") -> Estimate:
        """Make rewrites, in `file` too, until none is left that gains. Returns the estimate with them made."""
        for _ in range(_MAX_ROUNDS):
            network, left_out = IndexedNetwork(estimate), self._blocked.keys() | self._over_budget.keys()
            matches = best_together(match for match in find_matches(network, REWRITES) if _key(match) not in left_out)
            edits: list[Edit] = []
            for offered in by_change(self._within_weight_limit(self._allowed(matches, file), estimate)):
                group, trial = self._within_budget(offered, network, edits, estimate)
                if group and (step := Suggestion.of(group, estimate, trial)).is_gain:
                    edits += [match.edit for match in group]
                    earlier = self._made.get(step.change)
                    self._made[step.change] = earlier.followed_by(step) if earlier else step
                    estimate = trial
            if file:
                file.apply(edits)
            if not edits and len(self._blocked) + len(self._over_budget) == len(left_out):
                break
        return estimate

    def _allowed(self, matches: list[ChangeMatch], file: "EditableModel | None") -> list[ChangeMatch]:
        for match in matches:
            if file and (reason := file.obstacle(match.edit)):
                self._blocked[_key(match)] = Skipped(match.change.key, match.edit.subject, reason)
        return [match for match in matches if _key(match) not in self._blocked]

    def _within_weight_limit(self, matches: list[ChangeMatch], estimate: Estimate) -> list[ChangeMatch]:
        """Spend the room that is left for weights where a byte saves the most time."""
        limit_bytes = self._budget and self._budget.weight_limit_bytes(estimate.deployment.target)
        if not limit_bytes or (room_bytes := limit_bytes - estimate.weight_bytes) < 0:
            return matches
        for match in sorted(matches, key=_saving_per_weight_byte, reverse=True):
            if match.weight_bytes_change <= room_bytes:
                room_bytes -= max(match.weight_bytes_change, 0)
            else:
                self._leave_out(match, "weights")
        return [match for match in matches if _key(match) not in self._over_budget]

    def _within_budget(
        self, matches: list[ChangeMatch], network: IndexedNetwork, earlier: Sequence[Edit], estimate: Estimate
    ) -> tuple[list[ChangeMatch], Estimate]:
        """Those of `matches` that break no limit that `estimate` meets, and the estimate with them and `earlier`."""

        def with_first(count: int) -> Estimate:
            return network.after([*earlier, *(match.edit for match in matches[:count])])

        bisections = 0
        while matches:
            trial = with_first(len(matches))
            if not (limit := self._broken_limit(estimate, trial)):
                return matches, trial
            # The first match with which a limit breaks goes. After a few of those, so do all that follow it.
            counts = range(1, len(matches))
            fitting = bisect_left(counts, True, key=lambda n: bool(self._broken_limit(estimate, with_first(n))))
            bisections += 1
            end = fitting + 1 if bisections < _MAX_BISECTIONS else len(matches)
            for match in matches[fitting:end]:
                self._leave_out(match, limit)
            matches = matches[:fitting] + matches[end:]
        return [], estimate

    def _broken_limit(self, before: Estimate, after: Estimate) -> str | None:
        """The name of a limit on which `after` has a worse verdict than `before`."""
        if self._budget is None:
            return None
        was = {item.budget: item.result for item in check(before, self._budget).checks}
        now = check(after, self._budget).checks
        worse = (item for item in now if _RESULTS.index(item.result) < _RESULTS.index(was.get(item.budget, "pass")))
        return next((item.budget for item in worse), None)

    def _leave_out(self, match: ChangeMatch, limit: str) -> None:
        reason = f"it would break the limit on {limit}"
        self._over_budget[_key(match)] = Skipped(match.change.key, match.edit.subject, reason)


def _saving_per_weight_byte(match: ChangeMatch) -> float:
    return match.call_saving_us / match.weight_bytes_change if match.weight_bytes_change > 0 else inf


def _key(match: ChangeMatch) -> Hashable:
    """A key that identifies a match from one round to the next."""
    added = ((node.op, node.attributes.get("kernel_shape")) for node in match.edit.added)
    return (match.change.key, match.edit.subject, match.edit.what, *added)
