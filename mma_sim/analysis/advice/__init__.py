"""What to change in a network, ranked by the time that each change saves."""

from collections.abc import Iterable, Iterator, Sequence

from mma_sim.analysis.advice.plans import limited_times, make_plan
from mma_sim.analysis.advice.results import Advice, Suggestion
from mma_sim.analysis.budgets import Budget
from mma_sim.cost_models.results import Estimate
from mma_sim.models import Model, as_estimate
from mma_sim.transforms.edits.screening import LATENCY, Saving, Site, best_together, by_change, find_sites
from mma_sim.transforms.edits.survey import Survey
from mma_sim.transforms.redesigns import REDESIGNS
from mma_sim.transforms.redesigns.fallbacks import nearest_listed, remaining_fallbacks
from mma_sim.transforms.rewrites import REWRITES


def advise(model: "Estimate | Model", budget: Budget | None = None) -> Advice:
    """Rank the changes that would make `model` faster, and choose a set of them for `budget`'s limit on time.

    They are ranked by the time that the budget limits most tightly, and by latency without a budget.
    Give an Estimate to set the target, the precision or the input's size.
    """
    survey = Survey(as_estimate(model))
    saving = limited_times(survey.estimate, budget)[0] if budget else LATENCY
    sites = list(find_sites(survey, REWRITES))
    listed = nearest_listed(_offloaded(sites))
    sites += find_sites(survey, [*REDESIGNS, listed], tuple(sites))
    # These sites stand for changes that are not known, so no plan counts on them.
    unknown = find_sites(survey, remaining_fallbacks(survey, _offloaded(sites)), sites)
    suggestions = sorted(_suggestions(survey, [*sites, *unknown], saving), key=saving, reverse=True)
    plan = make_plan(survey, sites, budget) if budget else None
    return Advice(survey.estimate, tuple(suggestions), plan, by_latency=saving is LATENCY)


def _offloaded(sites: Iterable[Site]) -> set[str]:
    return {node.name for site in sites if site.fallbacks_removed > 0 for node in site.edit.removed}


def _suggestions(survey: Survey, sites: Sequence[Site], saving: Saving) -> Iterator[Suggestion]:
    """Of the exact rewrites for one place only the best is shown, which is the one that `optimize` would make."""
    exact = by_change(best_together(site for site in sites if site.change.exact))
    redesigns = by_change(site for site in sites if not site.change.exact)
    others = (best_together(group, saving) or best_together(group) for group in redesigns)
    for group in filter(None, [*exact, *others]):
        suggestion = Suggestion.of(group, survey.estimate, survey.after([site.edit for site in group]))
        if suggestion.is_gain or (suggestion.fallbacks_removed >= 0 and saving(suggestion) > 0):
            yield suggestion
