"""One worker of a search: optuna proposes candidates, and those that fit the budget are trained."""

import json
import logging
import math
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from random import Random

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from mma_sim.analysis.grid import Position
from mma_sim.analysis.search.candidates import Candidate
from mma_sim.analysis.search.spaces import SearchSpace, is_numeric
from mma_sim.errors import InputError
from mma_sim.training import studies
from mma_sim.training.checkpoints import BEST
from mma_sim.training.early_stopping import LearningCurve, merits_of, should_stop
from mma_sim.training.loop import run_plan
from mma_sim.training.networks import stored_options
from mma_sim.training.objectives import i_auto
from mma_sim.training.plans import RunPlan
from mma_sim.training.recipes import Acceleration
from mma_sim.training.runs import Epoch

MAX_DROPS_IN_A_ROW = 200
_RANDOM_TRIALS = 5  # before the sampler's model of good and bad options takes over
_LOG = logging.getLogger(__name__)

OnTrial = Callable[[Candidate, float], None]
OnEarlyStop = Callable[[Candidate, int], None]  # with the last epoch


class _TrialSkippedError(Exception):
    """Ends a trial as failed, and lets the search go on."""


@dataclass(frozen=True)
class SearchWorker:
    study: optuna.Study
    space: SearchSpace
    plan: RunPlan
    out: Path
    trials: int  # that the study should come to hold
    stops_early: bool
    acceleration: Acceleration
    progress: bool
    on_trial: OnTrial | None
    on_early_stop: OnEarlyStop | None

    def work(self) -> None:
        drops = 0
        while drops < MAX_DROPS_IN_A_ROW and self._has_work():
            trained = self._count(TrialState.COMPLETE, TrialState.PRUNED)
            # The second error means that another worker took this one for dead, and has its trial now.
            self.study.optimize(self._run, n_trials=1, catch=(_TrialSkippedError, UpdateFinishedTrialError))
            drops = 0 if self._count(TrialState.COMPLETE, TrialState.PRUNED) > trained else drops + 1

    def enqueue(self, position: Position) -> None:
        self.study.enqueue_trial(dict(zip(self.space.axes, position, strict=True)))

    def plan_at(self, position: Position) -> RunPlan:
        options = self.space.options_for(self.space.grid.point_at(position))
        classes = len(self.plan.data.data_set.class_names)
        return replace(self.plan, options=stored_options(self.plan.model, options, classes))

    def _has_work(self) -> bool:
        """Whether more trials are needed. Before saying no, it waits in case a running trial's worker was killed."""
        for second in range(studies.GRACE_PERIOD_S + 2):
            optuna.storages.fail_stale_trials(self.study)
            if self._count() < self.trials and len(self._taken()) < self.space.candidate_count:
                return True
            if not self._count(TrialState.RUNNING):
                break
            if not second:
                _LOG.warning("Waiting up to %d s, in case a running trial has lost its worker.", studies.GRACE_PERIOD_S)
            time.sleep(1)
        return False

    def _run(self, trial: optuna.Trial) -> list[float]:
        if self._count(before=trial.number) >= self.trials:
            raise _TrialSkippedError  # another worker has just begun the last one
        position = self._propose(trial)
        try:
            return self._train(trial, position)
        except InputError as error:
            trial.set_user_attr("error", str(error))
            if not self._count(TrialState.COMPLETE):
                raise  # more likely a fault of the settings than of this candidate
            raise _TrialSkippedError from error
        except KeyboardInterrupt:
            self.study.enqueue_trial(trial.params, trial.user_attrs)
            raise

    def _propose(self, trial: optuna.Trial) -> Position:
        # Seeded by the trial's number, so that neither a resumed search nor a second worker repeats the first draws.
        random = Random(f"{self.plan.seed} {trial.number}")
        self.study.sampler = optuna.samplers.TPESampler(seed=random.getrandbits(32), n_startup_trials=_RANDOM_TRIALS)
        position = tuple(
            trial.suggest_int(name, 0, len(values) - 1)
            if is_numeric(values)
            else trial.suggest_categorical(name, range(len(values)))
            for name, values in self.space.axes.items()
        )
        if position not in (taken := self._taken(but=trial.number)):
            return position
        # The sampler keeps proposing what scored well, so a repeat gives way to its nearest untried neighbour.
        if untried := [each for each in product(*map(range, self.space.grid.shape)) if each not in taken]:
            self.enqueue(min(untried, key=lambda each: (math.dist(each, position), random.random())))
        raise _TrialSkippedError

    def _train(self, trial: optuna.Trial, position: Position) -> list[float]:
        folder, objective = self._folder(position), studies.objective_of(self.study)
        candidate = self.space.candidate(self.space.grid.point_at(position))
        trial.set_user_attr("checkpoint", f"{folder.name}/{BEST}")
        trial.set_user_attr("candidate", asdict(candidate))
        if not candidate.fits:
            raise optuna.TrialPruned

        def stop_if_poor(history: Sequence[Epoch]) -> None:
            curve = LearningCurve(candidate, _mious(history))
            if should_stop(curve, studies.learning_curves(self.study), objective, self.plan.recipe.epochs):
                trial.set_user_attr("stopped_after_epoch", len(history))
                if self.on_early_stop:
                    self.on_early_stop(candidate, len(history))
                raise optuna.TrialPruned

        result = run_plan(
            self.plan_at(position),
            folder,
            resume=True,
            acceleration=self.acceleration,
            progress=self.progress,
            on_save=stop_if_poor if self.stops_early else None,
        )
        miou = result.best.val_miou or 0.0
        trial.set_user_attr("miou", miou)
        trial.set_user_attr("mious", list(_mious(result.history).items()))
        if self.on_trial:
            self.on_trial(candidate, miou)
        return [miou, candidate.ranked_time_us] if objective == "pareto" else [i_auto(merits_of(candidate, miou))]

    def _count(self, *states: TrialState, before: float = math.inf) -> int:
        """The trials that count toward `trials`: those that were trained, whole or in part, or are running."""
        states = states or (TrialState.COMPLETE, TrialState.PRUNED, TrialState.RUNNING)
        trials = self.study.get_trials(deepcopy=False, states=states)
        return sum(trial.number < before and not studies.was_over_budget(trial) for trial in trials)

    def _taken(self, but: int | None = None) -> set[Position]:
        """Candidates that have a result, or a worker."""
        return {
            tuple(trial.params[name] for name in self.space.axes)
            for trial in self.study.get_trials(deepcopy=False)
            if trial.number != but and len(trial.params) == len(self.space.axes) and _holds_its_candidate(trial)
        }

    def _folder(self, position: Position) -> Path:
        identity = json.dumps([*studies.identity_of(self.study), self.space.grid.point_at(position)])
        return self.out / f"run-{zlib.crc32(identity.encode()):08x}"


def _holds_its_candidate(trial: FrozenTrial) -> bool:
    return trial.state not in (TrialState.FAIL, TrialState.WAITING) or "error" in trial.user_attrs


def _mious(history: Sequence[Epoch]) -> dict[int, float]:
    return {epoch.epoch: epoch.val_miou for epoch in history if epoch.val_miou is not None}
