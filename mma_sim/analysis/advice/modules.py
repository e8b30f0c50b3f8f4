"""Planning changes for a PyTorch module. Each plan is tried on the module itself, and what fails there is left out.

This module loads torch.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from mma_sim.analysis.advice import choose_changes
from mma_sim.analysis.advice.limits import spare_us
from mma_sim.analysis.advice.options import Damage, ObstacleFinder, Protection
from mma_sim.analysis.advice.results import EstimatedPlan
from mma_sim.analysis.advice.selection import Clashes
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.verdicts import check
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError
from mma_sim.graphs.capture import capture_calls, capture_module
from mma_sim.graphs.graph import Graph, Shape
from mma_sim.transforms.change_plan import LeftOut
from mma_sim.transforms.changes import named_changes
from mma_sim.transforms.edits.edit import apply_edits
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import ChangeMatch, EditEvaluator, fallback_count
from mma_sim.transforms.pytorch import editor_for
from mma_sim.transforms.redesigns.convolutions import TO_DSC, TO_STANDARD, forms_by_paper_rule
from mma_sim.transforms.redesigns.structure import TO_RELU

if TYPE_CHECKING:
    from torch import nn

TOLERANCE = 0.02  # between the times of a plan and those of the module that it makes
_MAX_ROUNDS = 6


class ModulePlanner:
    """Plans changes for `module`, which `estimate` describes. `obstacle` can rule out further matches."""

    usual_changes: tuple[str, ...] = ("relu", "dsc", "standard")  # with no budget
    allows_odd_widths = True

    def __init__(self, module: "nn.Module", estimate: Estimate, obstacle: ObstacleFinder | None = None) -> None:
        self.estimate, self._other_obstacle = estimate, obstacle
        self.editor = editor_for(module, estimate.graph)
        self.editor.apply(())  # refuses a module that cannot be copied
        self._blocked: dict[Hashable, LeftOut] = {}
        # The names of some layers change with the module, and the comparison does not need them.
        self._plain = replace(estimate.deployment, layers_16bit=(), weights_16bit=(), arm_times_us={})

    def obstacle(self, match: ChangeMatch) -> str | None:
        return self._known_obstacle(match) or self.editor.obstacle(match)

    def for_budget(
        self,
        budget: Budget | None,
        *,
        keep: Iterable[str] = (),
        changes: Iterable[str] | None = None,
        damage: Damage | None = None,
        first_try: EstimatedPlan | None = None,
    ) -> EstimatedPlan:
        """As `choose_changes`. If the module would just miss a budget that the plan meets, the plan aims lower."""
        aim = budget
        for _ in range(_MAX_ROUNDS):
            plan = first_try or choose_changes(
                self.estimate,
                aim,
                obstacle=self.obstacle,
                damage=damage,
                keep=keep,
                changes=changes,
                allows_odd_widths=self.allows_odd_widths,
            )
            first_try = None
            if (matches := self._without_failures(plan.sites)) != plan.sites:
                continue
            if not (budget and aim and matches and plan.meets_budget) or check(self._tried(matches), budget).passed:
                break
            aim = _tightened(aim, 1 - TOLERANCE / 2)
        return self.with_verdict(replace(plan, sites=matches), budget)

    def by_paper_rule(self, changes: Iterable[str] | None, keep: Iterable[str], min_saving: float) -> EstimatedPlan:
        """Plan ReLU everywhere, each convolution in the form that the MMANet paper's rule picks, and other gains."""
        changes = self.usual_changes if changes is None else changes
        network, wanted = IndexedNetwork(self.estimate), named_changes(changes)
        evaluator, protection = EditEvaluator(network), Protection(network, keep)
        offers = [(change, edit) for change, edit in forms_by_paper_rule(network, min_saving) if change in wanted]
        offers += [(TO_RELU, edit) for edit in TO_RELU.find(network) if TO_RELU in wanted]
        found = (evaluator.evaluate(change, edit) for change, edit in offers if not protection.covers(edit))
        matches, left_out = self._possible([match for match in found if match])
        if others := [change.key for change in wanted if change not in (TO_RELU, TO_DSC, TO_STANDARD)]:
            more = self.for_budget(None, keep=keep, changes=others)
            if any(match.edit.resizes for match in more.sites):  # the rule's matches are of the old sizes
                return self.for_budget(None, keep=keep, changes=changes)
            matches, left_out = [*more.sites, *matches], more.left_out + left_out
        fitting = Clashes(network, matches).first_that_fit(matches)
        chosen = self._without_failures(sorted(fitting, key=lambda match: network.positions[match.edit.subject]))
        return self.with_verdict(EstimatedPlan(self.estimate, chosen, self.estimate, left_out=left_out), None)

    def of_matches(self, matches: Sequence[ChangeMatch], budget: Budget | None) -> EstimatedPlan:
        """A plan of those of a stored plan's matches that can be applied to the module."""
        possible, left_out = self._possible(matches)
        if any(match.edit.resizes and match not in possible for match in matches):
            raise InputError(f"the module cannot take the plan's '{left_out[0].change}': {left_out[0].reason}")
        return self.with_verdict(
            EstimatedPlan(self.estimate, self._without_failures(possible), self.estimate, left_out=left_out), budget
        )

    def part_in_module(self, plan: EstimatedPlan, budget: Budget | None) -> EstimatedPlan:
        """`plan` without the steps that it leaves for `deploy` to make in the exported file. Here there are none."""
        return plan

    def with_verdict(self, plan: EstimatedPlan, budget: Budget | None) -> EstimatedPlan:
        """`plan` with its estimate and verdict brought up to date, and with all that failed on the module listed."""
        after = self._planned(plan.sites)
        verdict = check(after, budget) if budget else None
        left_out = {item[:2]: item for item in (*self._blocked.values(), *plan.left_out)}
        spare = spare_us(verdict) if verdict is not None and plan.verdict is not None else 0.0
        return replace(plan, estimate=after, verdict=verdict, spare_us=spare, left_out=tuple(left_out.values()))

    def _planned(self, matches: Sequence[ChangeMatch]) -> Estimate:
        return IndexedNetwork(self.estimate).after([match.edit for match in matches])

    def _known_obstacle(self, match: ChangeMatch) -> str | None:
        if blocked := self._blocked.get(_failure_key(match)):
            return blocked.reason
        return self._other_obstacle(match) if self._other_obstacle else None

    def _possible(self, matches: Sequence[ChangeMatch]) -> tuple[list[ChangeMatch], tuple[LeftOut, ...]]:
        """The matches that can be applied together, and the reason for each of the others."""
        reasons = {
            match: self._known_obstacle(match) or why
            for match, why in zip(matches, self.editor.obstacles(matches), strict=True)
        }
        left_out = tuple(LeftOut(match.change.key, match.edit.subject, why) for match, why in reasons.items() if why)
        return [match for match in matches if not reasons[match]], left_out

    def _without_failures(
        self, matches: Sequence[ChangeMatch], made: Sequence[ChangeMatch] = ()
    ) -> tuple[ChangeMatch, ...]:
        """Drop the matches that fail when applied together with `made`. They are found by bisection, and remembered."""
        if not matches or not (fault := self._fault([*made, *matches])):
            return tuple(matches)
        if len(matches) == 1:
            self._blocked[_failure_key(matches[0])] = LeftOut(matches[0].change.key, matches[0].edit.subject, fault)
            return ()
        earlier, later = matches[: len(matches) // 2], matches[len(matches) // 2 :]
        working = self._without_failures(earlier, made)
        if any(match.edit.resizes and match not in working for match in earlier):
            return ()  # the other matches have the sizes that it would have given
        return (*working, *self._without_failures(later, [*made, *working]))

    def _fault(self, matches: Sequence[ChangeMatch]) -> str | None:
        planned = estimate_graph(apply_edits(self.estimate.graph, [match.edit for match in matches]), self._plain)
        try:
            found = self._tried(matches)
        except InputError as error:
            return f"the module no longer runs: {str(error).partition(': ')[2].partition('. Check that')[0]}"
        for name in ("call_time_us", "busy_time_us"):
            if abs(getattr(found, name) - getattr(planned, name)) > TOLERANCE * getattr(planned, name):
                return "in PyTorch it becomes other layers, which take another time"
        return (
            "in PyTorch it leaves a layer on the Arm cores" if fallback_count(found) > fallback_count(planned) else None
        )

    def _tried(self, matches: Sequence[ChangeMatch]) -> Estimate:
        """The changed module's estimate. If the original runs in training mode on a larger batch, so must it."""
        graph, module = self.estimate.graph, self.editor.apply(matches).module
        shapes = new_input_shapes(graph, matches)
        if self._trains:
            capture_calls(module, _doubled(shapes), graph.name, training=True)
        return estimate_graph(capture_module(module, shapes, graph.name), self._plain)

    @cached_property
    def _trains(self) -> bool:
        graph = self.estimate.graph
        try:
            capture_calls(self.editor.module, _doubled(new_input_shapes(graph, ())), graph.name, training=True)
        except InputError:
            return False
        return True


def new_input_shapes(graph: Graph, matches: Iterable[ChangeMatch]) -> dict[str, Shape]:
    """The module's input shapes once `matches` are applied. The first is unnamed, since a wrapper may rename it."""
    new = {name: tensor for match in matches if match.edit.resizes for name, tensor in match.edit.inputs.items()}
    return {
        tensor.name if index else "": new.get(tensor.name, tensor).shape for index, tensor in enumerate(graph.inputs)
    }


def _doubled(shapes: dict[str, Shape]) -> dict[str, Shape]:
    return {name: (2 * shape[0], *shape[1:]) for name, shape in shapes.items()}


def _failure_key(match: ChangeMatch) -> Hashable:
    """What a failed match is remembered by. If pruning some tensors to one width fails, so will any other width."""
    is_narrowing = match.edit.widths and not match.edit.removed
    return (
        frozenset(match.edit.widths)
        if is_narrowing
        else (match.change.key, match.edit.subject, match.edit.resizes and match.edit.what)
    )


def _tightened(budget: Budget, share: float) -> Budget:
    return replace(
        budget,
        max_time_ms=budget.max_time_ms and budget.max_time_ms * share,
        max_latency_ms=budget.max_latency_ms and budget.max_latency_ms * share,
        max_load=budget.core_share * share if budget.has_frame_rate else budget.max_load,
    )
