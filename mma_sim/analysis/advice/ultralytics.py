"""Plans that an Ultralytics model's yaml can express. It has one activation for all layers, and one pool in an SPPF.

This module loads torch.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from mma_sim.analysis.advice.damage import assumed_damage
from mma_sim.analysis.advice.modules import ModulePlanner
from mma_sim.analysis.advice.options import Damage, Protection
from mma_sim.analysis.advice.results import EstimatedPlan
from mma_sim.analysis.advice.selection import Clashes
from mma_sim.analysis.budgets import Budget
from mma_sim.cost_models.results import Estimate
from mma_sim.transforms.change_plan import LeftOut
from mma_sim.transforms.changes import CHANGES, as_names
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import ChangeMatch, EditEvaluator
from mma_sim.transforms.edits.widths import channels_of
from mma_sim.transforms.pytorch.ultralytics import YamlObstacles, check_matches_yaml
from mma_sim.transforms.redesigns.blocks import REMOVE_BLOCKS
from mma_sim.transforms.redesigns.structure import TO_RELU

if TYPE_CHECKING:
    from torch import nn

_ALL_OR_NONE = {
    "relu": "Ultralytics' yaml has one activation for all layers, and some of them are to be kept",
    "pool-chain": "Ultralytics' SPPF has one pool for all its steps, and some of them are to be kept",
}


class UltralyticsPlanner(ModulePlanner):
    """Plans for an Ultralytics model. Exact rewrites that offload a layer may be left for `deploy` to make."""

    usual_changes = (*ModulePlanner.usual_changes, "exact")
    allows_odd_widths = False

    def __init__(self, module: "nn.Module", estimate: Estimate) -> None:
        check_matches_yaml(module)
        self._network, self._yaml_obstacle = IndexedNetwork(estimate), YamlObstacles(module, estimate.graph)
        super().__init__(module, estimate, self._lasting_obstacle)

    def for_budget(
        self,
        budget: Budget | None,
        *,
        keep: Iterable[str] = (),
        changes: Iterable[str] | None = None,
        damage: Damage | None = None,
        first_try: EstimatedPlan | None = None,
    ) -> EstimatedPlan:
        """The less harmful of two plans: one with the activation as it is, and one with ReLU everywhere."""
        keep, changes = as_names(keep), None if changes is None else as_names(changes)
        if budget is None:
            return self._whole(super().for_budget(None, keep=keep, changes=changes), keep, None)
        harm = damage or (lambda matches: [assumed_damage(self._network, match) for match in matches])

        def with_free_relu(matches: Sequence[ChangeMatch]) -> list[float]:
            others = [match for match in matches if match.change is not TO_RELU]
            harms = dict(zip(others, harm(others), strict=True))
            return [harms.get(match, 0.0) for match in matches]

        def total_harm(plan: EstimatedPlan) -> float:
            return sum(harm([match for match in plan.sites if not match.change.exact]))

        relus, protection = self._linked[TO_RELU.key], Protection(self._network, keep)
        kept = any(protection.covers(match.edit) for match in relus)
        plan = self._whole(self._without_relu(budget, keep, changes, damage, kept), keep, budget)
        if relus and not kept and (not plan.meets_budget or plan.needs_training):
            other = super().for_budget(budget, keep=keep, changes=changes, damage=with_free_relu)
            other = self._whole(other, keep, budget)
            if not plan.meets_budget or (other.meets_budget and total_harm(other) < total_harm(plan)):
                plan = other
        return replace(plan, by_measured_damage=damage is not None)

    def by_paper_rule(self, changes: Iterable[str] | None, keep: Iterable[str], min_saving: float) -> EstimatedPlan:
        keep = as_names(keep)
        return self._whole(super().by_paper_rule(changes, keep, min_saving), keep, None)

    def of_matches(self, matches: Sequence[ChangeMatch], budget: Budget | None) -> EstimatedPlan:
        return self._whole(super().of_matches(matches, budget), (), budget)

    def part_in_module(self, plan: EstimatedPlan, budget: Budget | None) -> EstimatedPlan:
        reasons = {match: reason for match in plan.sites if (reason := self._yaml_obstacle(match))}
        return self._without(plan, reasons, budget) if reasons else plan

    def _planned(self, matches: Sequence[ChangeMatch]) -> Estimate:
        """A stage with fewer repeats also concatenates fewer tensors, where a bypassed block would give one twice."""
        network = IndexedNetwork(super()._planned(matches))
        bypassed = {match.edit.added[0].outputs[0].name for match in matches if match.change is REMOVE_BLOCKS}
        edits = []
        for node in network.nodes("Concat"):
            inputs = tuple(tensor for tensor in node.inputs if tensor.name not in bypassed)
            if inputs != node.inputs:
                widths = {node.outputs[0].name: sum(map(channels_of, inputs))}
                edits.append(Edit("", node.name, (node,), (replace(node, inputs=inputs),), widths=widths))
        return network.after(edits)

    def _lasting_obstacle(self, match: ChangeMatch) -> str | None:
        return None if match.change.exact and match.fallbacks_removed > 0 else self._yaml_obstacle(match)

    def _without_relu(
        self, budget: Budget, keep: Sequence[str], changes: Iterable[str] | None, damage: Damage | None, kept: bool
    ) -> EstimatedPlan:
        """ReLU is listed as left out only if that is because some activations are `kept`."""

        def obstacle(match: ChangeMatch) -> str | None:
            return _ALL_OR_NONE[TO_RELU.key] if match.change is TO_RELU else self._known_obstacle(match)

        planner = ModulePlanner(self.editor.module, self.estimate, obstacle)
        planner.allows_odd_widths = self.allows_odd_widths
        plan = planner.for_budget(budget, keep=keep, changes=changes, damage=damage)
        return replace(plan, left_out=tuple(item for item in plan.left_out if kept or item.change != TO_RELU.key))

    @cached_property
    def _linked(self) -> dict[str, list[ChangeMatch]]:
        """The sets of matches that can only be made together, by `_link`."""
        evaluator, linked = EditEvaluator(self._network), {TO_RELU.key: list[ChangeMatch]()}
        for change in map(CHANGES.__getitem__, _ALL_OR_NONE):
            for match in filter(None, (evaluator.evaluate(change, edit) for edit in change.find(self._network))):
                if link := self._link(match):
                    linked.setdefault(link, []).append(match)
        return linked

    def _link(self, match: ChangeMatch) -> str | None:
        if match.change.key not in _ALL_OR_NONE or self._yaml_obstacle(match):
            return None
        return TO_RELU.key if match.change is TO_RELU else match.edit.removed[0].module_path

    def _whole(self, plan: EstimatedPlan, keep: Iterable[str], budget: Budget | None) -> EstimatedPlan:
        """Complete each linked set that `plan` has a part of, or drop the whole set if `keep` protects a part of it."""
        protection = Protection(self._network, keep)
        sets = {link: self._linked[link] for link in filter(None, map(self._link, plan.sites))}
        kept = {link for link, matches in sets.items() if any(protection.covers(match.edit) for match in matches)}
        wanted = [*plan.sites, *(match for link, matches in sets.items() if link not in kept for match in matches)]
        fitting = Clashes(self._network, wanted).first_that_fit(wanted)
        matches = tuple(sorted(fitting, key=lambda match: self._network.positions[match.edit.subject]))
        reasons = {match: _ALL_OR_NONE[match.change.key] for match in matches if self._link(match) in kept}
        return self._without(replace(plan, sites=matches), reasons, budget)

    def _without(self, plan: EstimatedPlan, reasons: dict[ChangeMatch, str], budget: Budget | None) -> EstimatedPlan:
        left_out = (LeftOut(match.change.key, match.edit.subject, reason) for match, reason in reasons.items())
        matches = tuple(match for match in plan.sites if match not in reasons)
        return self.with_verdict(replace(plan, sites=matches, left_out=(*left_out, *plan.left_out)), budget)
