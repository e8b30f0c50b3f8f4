"""What to change in a network, ranked by the time that each change saves."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Unpack

from mma_sim.analysis.advice.limits import limited_times
from mma_sim.analysis.advice.options import ChangeCriteria, Damage, ObstacleFinder
from mma_sim.analysis.advice.plans import make_plan
from mma_sim.analysis.advice.results import Advice, EstimatedPlan, Suggestion
from mma_sim.analysis.budgets import Budget
from mma_sim.cost_models.results import Estimate
from mma_sim.models import Model, Settings, as_estimate
from mma_sim.transforms.changes import named_changes
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import (
    LATENCY,
    ChangeMatch,
    EditEvaluator,
    Saving,
    best_together,
    by_change,
    find_matches,
)
from mma_sim.transforms.redesigns import REDESIGNS
from mma_sim.transforms.redesigns.fallbacks import nearest_supported, remaining_fallbacks
from mma_sim.transforms.rewrites import REWRITES


def advise(
    model: "Estimate | Model",
    budget: Budget | None = None,
    *,
    obstacle: ObstacleFinder | None = None,
    damage: Damage | None = None,
    keep: Iterable[str] = (),
    changes: Iterable[str] | None = None,
    **settings: Unpack[Settings],
) -> Advice:
    """Rank the changes that would make `model` faster and, given a budget, choose a set as `choose_changes` does.

    They are ranked by the time that the budget limits most tightly, and by latency without a budget.
    The other keywords are those of `estimate`.
    """
    network = IndexedNetwork(as_estimate(model, **settings))
    evaluator, options = EditEvaluator(network), ChangeCriteria(network, obstacle, damage, keep)
    asked = None if changes is None else named_changes(changes)
    keys = {change.key for change in asked or named_changes("all")}
    saving = limited_times(network.estimate, budget)[0] if budget else LATENCY
    matches = list(find_matches(network, [change for change in REWRITES if change.key in keys], (), evaluator))
    redesigns = [change for change in (*REDESIGNS, nearest_supported(_offloaded(matches))) if change.key in keys]
    matches += find_matches(network, redesigns, tuple(matches), evaluator)
    if asked is None:  # these matches are placeholders for changes that the user must make, so no plan uses them
        matches += find_matches(network, remaining_fallbacks(network, _offloaded(matches)), tuple(matches), evaluator)
    matches = [match for match in matches if not options.protection.covers(match.edit)]
    suggestions = sorted(_suggestions(network, matches, saving), key=saving, reverse=True)
    plan = make_plan(evaluator, budget, options, asked) if budget else None
    return Advice(network.estimate, tuple(suggestions), plan, by_latency=saving is LATENCY)


def choose_changes(
    model: "Estimate | Model",
    budget: Budget | None = None,
    *,
    obstacle: ObstacleFinder | None = None,
    damage: Damage | None = None,
    keep: Iterable[str] = (),
    changes: Iterable[str] | None = None,
    allows_odd_widths: bool = True,
    **settings: Unpack[Settings],
) -> EstimatedPlan:
    """The set of changes that meets `budget` for the least damage.

    Without a budget it is every gain from `changes`: by default, the exact ones, ReLU and the choice of convolution.

    `obstacle` says why a match cannot be made, which leaves it out. `damage` gives each match's harm, from zero up and
    roughly additive, in place of the rules of thumb; it is asked once about each match that is not exact. `keep` names
    submodules or nodes that must stay as they are. `changes` names the changes to choose from. Without it, those that
    alter the model's interface are used only if nothing else meets the budget. Without `allows_odd_widths`, a layer is
    pruned to 64 channels where 63 would be faster.
    """
    network = IndexedNetwork(as_estimate(model, **settings), allows_odd_widths)
    asked = None if changes is None else named_changes(changes)
    return make_plan(EditEvaluator(network), budget, ChangeCriteria(network, obstacle, damage, keep), asked)


def _offloaded(matches: Iterable[ChangeMatch]) -> set[str]:
    return {node.name for match in matches if match.fallbacks_removed > 0 for node in match.edit.removed}


def _suggestions(network: IndexedNetwork, matches: Sequence[ChangeMatch], saving: Saving) -> Iterator[Suggestion]:
    """A suggestion for each kind of change. Of alternative exact rewrites, it shows the one that `optimize` makes."""
    exact = by_change(best_together(match for match in matches if match.change.exact))
    redesigns = by_change(match for match in matches if not match.change.exact)
    others = (best_together(group, saving) or best_together(group) for group in redesigns)
    for group in filter(None, [*exact, *others]):
        suggestion = Suggestion.of(group, network.estimate, network.after([match.edit for match in group]))
        is_allowed = suggestion.fallbacks_removed >= 0 or group[0].edit.resizes
        if is_allowed and max(saving(suggestion), suggestion.call_saving_us) > 0:
            yield suggestion
