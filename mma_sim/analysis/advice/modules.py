"""Plans that a PyTorch module can take. Each is tried on the module itself, and what fails there is left out.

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
from mma_sim.transforms.edits.screening import EditScreen, Site, fallback_count
from mma_sim.transforms.edits.survey import NetworkSurvey
from mma_sim.transforms.pytorch import editor_for
from mma_sim.transforms.redesigns.convolutions import TO_DSC, TO_STANDARD, forms_by_the_rule
from mma_sim.transforms.redesigns.structure import TO_RELU

if TYPE_CHECKING:
    from torch import nn

TOLERANCE = 0.02  # between the times of a plan and those of the module that it makes
_MAX_ROUNDS = 6


class ModulePlanner:
    """For `module`, whose capture `estimate` is of. `obstacle` leaves out more than the module itself refuses."""

    usual_changes: tuple[str, ...] = ("relu", "dsc", "standard")  # with no budget
    allows_odd_widths = True

    def __init__(self, module: "nn.Module", estimate: Estimate, obstacle: ObstacleFinder | None = None) -> None:
        self.estimate, self._other_obstacle = estimate, obstacle
        self.editor = editor_for(module, estimate.graph)
        self.editor.apply(())  # refuses a module that cannot be copied
        self._refused: dict[Hashable, LeftOut] = {}
        # The names of some layers change with the module, and the comparison does not need them.
        self._plain = replace(estimate.deployment, layers_16bit=(), weights_16bit=(), arm_times_us={})

    def obstacle(self, site: Site) -> str | None:
        return self._refusal(site) or self.editor.obstacle(site)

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
            if (sites := self._that_work(plan.sites)) != plan.sites:
                continue
            if not (budget and aim and sites and plan.meets_budget) or check(self._tried(sites), budget).passed:
                break
            aim = _tightened(aim, 1 - TOLERANCE / 2)
        return self.judged(replace(plan, sites=sites), budget)

    def by_the_rule(self, changes: Iterable[str] | None, keep: Iterable[str], min_saving: float) -> EstimatedPlan:
        """ReLU everywhere, each convolution in the form that the paper's rule picks, and any other changes' gains."""
        changes = self.usual_changes if changes is None else changes
        survey, wanted = NetworkSurvey(self.estimate), named_changes(changes)
        screen, protection = EditScreen(survey), Protection(survey, keep)
        offers = [(change, edit) for change, edit in forms_by_the_rule(survey, min_saving) if change in wanted]
        offers += [(TO_RELU, edit) for edit in TO_RELU.find(survey) if TO_RELU in wanted]
        found = (screen.site(change, edit) for change, edit in offers if not protection.covers(edit))
        sites, left_out = self._possible([site for site in found if site])
        if others := [change.key for change in wanted if change not in (TO_RELU, TO_DSC, TO_STANDARD)]:
            more = self.for_budget(None, keep=keep, changes=others)
            if any(site.edit.resizes for site in more.sites):  # the rule's sites are of the old sizes
                return self.for_budget(None, keep=keep, changes=changes)
            sites, left_out = [*more.sites, *sites], more.left_out + left_out
        fitting = Clashes(survey, sites).first_that_fit(sites)
        chosen = self._that_work(sorted(fitting, key=lambda site: survey.positions[site.edit.subject]))
        return self.judged(EstimatedPlan(self.estimate, chosen, self.estimate, left_out=left_out), None)

    def of_sites(self, sites: Sequence[Site], budget: Budget | None) -> EstimatedPlan:
        """Those of a stored plan's sites that the module can take."""
        possible, left_out = self._possible(sites)
        if any(site.edit.resizes and site not in possible for site in sites):
            raise InputError(f"the module cannot take the plan's '{left_out[0].change}': {left_out[0].reason}")
        return self.judged(
            EstimatedPlan(self.estimate, self._that_work(possible), self.estimate, left_out=left_out), budget
        )

    def part_in_module(self, plan: EstimatedPlan, budget: Budget | None) -> EstimatedPlan:
        """`plan` without the steps that it leaves for `deploy` to make in the exported file. Here there are none."""
        return plan

    def judged(self, plan: EstimatedPlan, budget: Budget | None) -> EstimatedPlan:
        """`plan` with the estimate and the verdict of its sites, and with all that the trials left out."""
        after = self._planned(plan.sites)
        verdict = check(after, budget) if budget else None
        left_out = {item[:2]: item for item in (*self._refused.values(), *plan.left_out)}
        spare = spare_us(verdict) if verdict is not None and plan.verdict is not None else 0.0
        return replace(plan, estimate=after, verdict=verdict, spare_us=spare, left_out=tuple(left_out.values()))

    def _planned(self, sites: Sequence[Site]) -> Estimate:
        return NetworkSurvey(self.estimate).after([site.edit for site in sites])

    def _refusal(self, site: Site) -> str | None:
        if refused := self._refused.get(_place(site)):
            return refused.reason
        return self._other_obstacle(site) if self._other_obstacle else None

    def _possible(self, sites: Sequence[Site]) -> tuple[list[Site], tuple[LeftOut, ...]]:
        """Those of `sites` that can be made if all are, and why the others cannot."""
        reasons = {
            site: self._refusal(site) or why for site, why in zip(sites, self.editor.obstacles(sites), strict=True)
        }
        left_out = tuple(LeftOut(site.change.key, site.edit.subject, why) for site, why in reasons.items() if why)
        return [site for site in sites if not reasons[site]], left_out

    def _that_work(self, sites: Sequence[Site], made: Sequence[Site] = ()) -> tuple[Site, ...]:
        """`sites` without those that fail beside `made`, which are found by halving and refused from then on."""
        if not sites or not (fault := self._fault([*made, *sites])):
            return tuple(sites)
        if len(sites) == 1:
            self._refused[_place(sites[0])] = LeftOut(sites[0].change.key, sites[0].edit.subject, fault)
            return ()
        earlier, later = sites[: len(sites) // 2], sites[len(sites) // 2 :]
        working = self._that_work(earlier, made)
        if any(site.edit.resizes and site not in working for site in earlier):
            return ()  # the other sites have the sizes that it would have given
        return (*working, *self._that_work(later, [*made, *working]))

    def _fault(self, sites: Sequence[Site]) -> str | None:
        planned = estimate_graph(apply_edits(self.estimate.graph, [site.edit for site in sites]), self._plain)
        try:
            found = self._tried(sites)
        except InputError as error:
            return f"the module no longer runs: {str(error).partition(': ')[2].partition('. Check that')[0]}"
        for name in ("call_time_us", "busy_time_us"):
            if abs(getattr(found, name) - getattr(planned, name)) > TOLERANCE * getattr(planned, name):
                return "in PyTorch it becomes other layers, which take another time"
        return (
            "in PyTorch it leaves a layer on the Arm cores" if fallback_count(found) > fallback_count(planned) else None
        )

    def _tried(self, sites: Sequence[Site]) -> Estimate:
        """The changed module's estimate. If the original runs in training mode on a larger batch, so must it."""
        graph, module = self.estimate.graph, self.editor.apply(sites).module
        shapes = new_input_shapes(graph, sites)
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


def new_input_shapes(graph: Graph, sites: Iterable[Site]) -> dict[str, Shape]:
    """What the module takes once `sites` are made. The first has no name, since a wrapper may give it another."""
    new = {name: tensor for site in sites if site.edit.resizes for name, tensor in site.edit.inputs.items()}
    return {
        tensor.name if index else "": new.get(tensor.name, tensor).shape for index, tensor in enumerate(graph.inputs)
    }


def _doubled(shapes: dict[str, Shape]) -> dict[str, Shape]:
    return {name: (2 * shape[0], *shape[1:]) for name, shape in shapes.items()}


def _place(site: Site) -> Hashable:
    """If one width of some tensors fails, so will the others."""
    is_narrowing = site.edit.widths and not site.edit.removed
    return (
        frozenset(site.edit.widths)
        if is_narrowing
        else (site.change.key, site.edit.subject, site.edit.resizes and site.edit.what)
    )


def _tightened(budget: Budget, share: float) -> Budget:
    return replace(
        budget,
        max_time_ms=budget.max_time_ms and budget.max_time_ms * share,
        max_latency_ms=budget.max_latency_ms and budget.max_latency_ms * share,
        max_load=budget.core_share * share if budget.has_frame_rate else budget.max_load,
    )
