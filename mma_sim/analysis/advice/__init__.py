"""What to change in a network, ranked by the time that each change saves."""

from collections.abc import Iterable, Iterator

from mma_sim.analysis.advice.channels import TO_FIT_L3, TO_MULTIPLES
from mma_sim.analysis.advice.convolutions import TO_DSC, TO_SQUARE, TO_STANDARD
from mma_sim.analysis.advice.plans import make_plan
from mma_sim.analysis.advice.results import Advice, Suggestion
from mma_sim.analysis.advice.structure import ARGMAX_FIRST, DROP_ATTENTION, READ_IMAGE_ONCE, TO_RELU
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.edits.screening import Site, best_together, find_sites
from mma_sim.analysis.edits.survey import Change, Survey
from mma_sim.cost_models.results import Estimate
from mma_sim.models import Model, as_estimate

REDESIGNS = (
    TO_DSC,
    TO_STANDARD,
    TO_SQUARE,
    TO_MULTIPLES,
    TO_RELU,
    DROP_ATTENTION,
    READ_IMAGE_ONCE,
    TO_FIT_L3,
    ARGMAX_FIRST,
)


def advise(model: "Estimate | Model", budget: Budget | None = None) -> Advice:
    """Rank the changes that would make `model` faster, and choose a set of them for `budget`'s limit on time.

    Give an Estimate to set the target, the precision or the input's size.
    """
    survey = Survey(as_estimate(model))
    sites = list(find_sites(survey, REDESIGNS))
    suggestions = sorted(_suggestions(survey, sites), key=lambda suggestion: -suggestion.saving_us)
    return Advice(survey.estimate, tuple(suggestions), budget and make_plan(survey, sites, budget))


def _suggestions(survey: Survey, sites: Iterable[Site]) -> Iterator[Suggestion]:
    by_change: dict[Change, list[Site]] = {}
    for site in sites:
        by_change.setdefault(site.change, []).append(site)
    for group in filter(None, map(best_together, by_change.values())):
        suggestion = Suggestion.of(group, survey.estimate, survey.after([site.edit for site in group]))
        if suggestion.is_gain:
            yield suggestion
