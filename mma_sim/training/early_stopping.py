"""Stopping a search's trial once it is clear that it will not be among the best."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import optuna

from mma_sim.analysis.search.candidates import Candidate
from mma_sim.training.objectives import Merits, i_auto

_FEWEST_RIVALS = 2
# Early scores say little, so no trial is stopped before this epoch, or in this share of its epochs.
_EARLIEST_EPOCH = 5
_SAFE_SHARE = 1 / 3


class LearningCurve(NamedTuple):
    candidate: Candidate
    mious: Mapping[int, float]  # on the validation set, by epoch


def merits_of(candidate: Candidate, miou: float) -> Merits:
    return Merits(miou, 1e6 / candidate.ranked_time_us, candidate.parameters)


def should_stop(curve: LearningCurve, finished: Sequence[LearningCurve], objective: str, epochs: int) -> bool:
    """Whether optuna's median pruner finds `curve` below its rivals at the same epoch.

    On a Pareto front a fast design may be less accurate, so there only those that are at least as fast are its rivals.
    Optuna prunes on one objective only, which is why the rivals go into a study of their own.
    """

    def scores(each: LearningCurve) -> dict[int, float]:
        if objective == "pareto":
            return dict(each.mious)
        return {epoch: i_auto(merits_of(each.candidate, miou)) for epoch, miou in each.mious.items()}

    if not curve.mious or epochs in curve.mious:
        return False
    earliest_epoch = max(_EARLIEST_EPOCH, round(_SAFE_SHARE * epochs))
    pruner = optuna.pruners.MedianPruner(_FEWEST_RIVALS, n_warmup_steps=earliest_epoch)
    rivals = optuna.create_study(direction="maximize", pruner=pruner)
    for other in finished:
        if other.mious and (objective != "pareto" or other.candidate.ranked_time_us <= curve.candidate.ranked_time_us):
            rivals.add_trial(optuna.create_trial(value=max(scores(other).values()), intermediate_values=scores(other)))
    trial = rivals.ask()
    for epoch, score in scores(curve).items():
        trial.report(score, epoch)
    return trial.should_prune()
