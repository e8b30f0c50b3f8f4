"""Bayesian search of a design's options. The simulator gives the speed, and drops what is over budget untrained."""

import json
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from random import Random
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.trial import FrozenTrial, TrialState

from mma_sim.analysis.budgets import Budget
from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.releases import NEWEST_RELEASE
from mma_sim.errors import InputError, unknown_name
from mma_sim.files import PathLike
from mma_sim.parsing import positive_count
from mma_sim.targets import DEFAULT_TARGET, Target, load_target
from mma_sim.training.candidates import DEFAULT_TRIALS, Candidate, Problem, Space, is_numeric, pose_problem
from mma_sim.training.checkpoints import BEST
from mma_sim.training.devices import processes
from mma_sim.training.largest import find_largest
from mma_sim.training.loop import run_plan
from mma_sim.training.networks import stored_options
from mma_sim.training.objectives import i_auto
from mma_sim.training.plans import RunPlan
from mma_sim.training.recipes import DEFAULT_ACCELERATION, DEFAULT_RECIPE, Acceleration, Recipe, load_recipe
from mma_sim.training.runs import make_folder
from mma_sim.training.studies import (
    DEFAULT_STUDY,
    DIRECTIONS,
    SearchResult,
    database_errors,
    default_storage,
    identity_of,
    merits_of,
    open_study,
    ranked,
    retime,
)
from mma_sim.training.training_data import checked_data

MAX_DROPS_IN_A_ROW = 200
_STUDY_LOCK = ".study.lock"
_RANDOM_TRIALS = 5  # before the sampler's model of good and bad options takes over

Position = tuple[int, ...]
OnTrial = Callable[[Candidate, float], None]


def search(
    model: str,
    data: PathLike,
    out: PathLike,
    space: Space | None = None,
    budget: Budget | None = None,
    *,
    objective: str = "pareto",
    trials: int = DEFAULT_TRIALS,
    min_miou: float | None = None,
    options: Mapping[str, object] | None = None,
    size: str | Sequence[int] | None = None,
    target: PathLike | Target = DEFAULT_TARGET,
    bits: int = 8,
    tidl: str = NEWEST_RELEASE,
    timing: str = "board",
    train_size: str | Sequence[int] | None = None,
    recipe: PathLike | Recipe = DEFAULT_RECIPE,
    seed: int = 0,
    storage: str | None = None,
    study: str = DEFAULT_STUDY,
    acceleration: Acceleration = DEFAULT_ACCELERATION,
    progress: bool = False,
    on_trial: OnTrial | None = None,
) -> SearchResult:
    """Train candidates that fit any `budget` at `size` until the study holds `trials` of them, and rank them.

    The study is in `out`, or at the database URL `storage`. Calling again continues it, also from other machines.
    """
    if objective not in DIRECTIONS:
        raise unknown_name("objective", objective, DIRECTIONS)
    if processes().num_processes > 1:
        raise InputError("a search does not run under torchrun; start one worker a GPU, each with CUDA_VISIBLE_DEVICES")
    trials, recipe, out = positive_count(trials, "trials"), load_recipe(recipe), Path(out)
    deployment = Deployment(load_target(target), bits, tidl=tidl, timing=timing)
    problem = pose_problem(model, space, options, size, deployment, budget)
    checked = checked_data(data, train_size, problem.options)
    if problem.is_built_in:
        problem = replace(problem, options={**problem.options, "classes": len(checked.data_set.class_names)})
    plan = RunPlan(problem.model, dict(problem.options), checked, recipe, seed)
    make_folder(out)
    with database_errors():
        with FileLock(out / _STUDY_LOCK):  # workers that start together would both create the tables
            opened = open_study(storage or default_storage(out), study, _settings(problem, plan, objective))
            retimed = retime(opened, problem)
        _Worker(opened, problem, plan, out, acceleration, progress, on_trial).work(trials)
        return replace(ranked(opened, min_miou), retimed=retimed)


def _settings(problem: Problem, plan: RunPlan, objective: str) -> dict[str, Any]:
    """What every worker of a study must agree on, as JSON gives it back. Lists are compared whole, and in order."""
    budget, deployment = problem.budget or Budget(), problem.deployment
    settings = {
        "objective": objective,
        **plan.settings(),
        "options": sorted((key, str(value)) for key, value in problem.options.items()),
        "space": list(problem.space.items()),
        "budget": sorted(budget.limits.items()),
        "confident": bool(budget.confident),
        "target": deployment.target.name,
        "bits": deployment.bits,
        "tidl": deployment.tidl,
        "timing": deployment.timing,
        "timed size": str(problem.size),
    }
    return json.loads(json.dumps(settings))


@dataclass(frozen=True)
class _Worker:
    study: optuna.Study
    problem: Problem
    plan: RunPlan
    out: Path
    acceleration: Acceleration
    progress: bool
    on_trial: OnTrial | None

    def work(self, trials: int) -> None:
        """Workers with one folder choose in turn, since SQLite would hand two of them the same waiting trial."""
        choosing = FileLock(self.out / _STUDY_LOCK)
        with choosing:
            self._requeue_abandoned()
            if not self.study.trials and not self._enqueue_largest():
                return
        drops = 0
        while drops < MAX_DROPS_IN_A_ROW:
            with ExitStack() as held:
                with choosing:
                    if self._trained_or_training() >= trials or len(self._taken()) == math.prod(self.problem.shape):
                        return
                    trial, position = self._propose()
                    candidate = self._claim(trial, position, held) if position else None
                trained = candidate is not None and self._train(trial, candidate)
            self._lock_path(trial.number).unlink(missing_ok=True)
            drops = 0 if trained else drops + 1

    def _enqueue_largest(self) -> bool:
        """False if it is certain that nothing fits."""
        largest = find_largest(self.problem)
        for design in largest.designs[:1]:
            self._enqueue(self.problem.position_of(design.options))
        return bool(largest.designs) or not largest.exhaustive

    def _propose(self) -> tuple[optuna.Trial, Position | None]:
        """A new trial, and its position unless an earlier trial has that one."""
        trial = self.study.ask()
        # Seeded by the trial's number, so that neither a resumed search nor a second worker repeats the first draws.
        random = Random(f"{self.plan.seed} {trial.number}")
        self.study.sampler = optuna.samplers.TPESampler(seed=random.getrandbits(32), n_startup_trials=_RANDOM_TRIALS)
        position = tuple(
            trial.suggest_int(name, 0, len(values) - 1)
            if is_numeric(values)
            else trial.suggest_categorical(name, range(len(values)))
            for name, values in self.problem.space.items()
        )
        if position not in (taken := self._taken(before=trial.number)):
            return trial, position
        self.study.tell(trial, state=TrialState.FAIL)
        if untried := [each for each in product(*map(range, self.problem.shape)) if each not in taken]:
            self._enqueue(_nearest(untried, position, random))
        return trial, None

    def _claim(self, trial: optuna.Trial, position: Position, held: ExitStack) -> Candidate | None:
        """The candidate at `position`, if it fits. `held` gets the lock that shows that the trial has a worker."""
        held.enter_context(FileLock(self._lock_path(trial.number)))
        trial.set_user_attr("checkpoint", f"{self._folder(position).name}/{BEST}")
        try:
            candidate = self.problem.assess(self.problem.options_at(position))
        except InputError as error:
            self._fail(trial, error)
            return None
        trial.set_user_attr("candidate", asdict(candidate))
        if not candidate.fits:
            self.study.tell(trial, state=TrialState.PRUNED)
            return None
        return candidate

    def _train(self, trial: optuna.Trial, candidate: Candidate) -> bool:
        classes, folder = len(self.plan.data.data_set.class_names), self._folder(self._position(trial))
        options = stored_options(self.plan.model, {**self.problem.options, **candidate.options}, classes)
        plan = replace(self.plan, options=options)
        try:
            result = run_plan(plan, folder, resume=True, acceleration=self.acceleration, progress=self.progress)
        except InputError as error:
            self._fail(trial, error)
            return False
        miou = result.best.val_miou or 0.0
        trial.set_user_attr("miou", miou)
        is_pareto = len(self.study.directions) > 1
        self.study.tell(trial, [miou, candidate.ranked_time_us] if is_pareto else [i_auto(merits_of(candidate, miou))])
        if self.on_trial:
            self.on_trial(candidate, miou)
        return True

    def _fail(self, trial: optuna.Trial, error: InputError) -> None:
        trial.set_user_attr("error", str(error))
        self.study.tell(trial, state=TrialState.FAIL)
        if not self.study.get_trials(states=[TrialState.COMPLETE]):
            raise error  # more likely a fault of the settings than of this candidate

    def _requeue_abandoned(self) -> None:
        """A trial that began in this folder and whose lock is free has lost its worker. It goes on from its last.pt."""
        for trial in self.study.get_trials(states=[TrialState.RUNNING]):
            lock_path = self._lock_path(trial.number)
            # On some systems a lock's file goes when it is released, and then only the run's folder is left.
            if "checkpoint" in trial.user_attrs and (
                lock_path.exists() or self._folder(self._position(trial)).exists()
            ):
                with suppress(Timeout), FileLock(lock_path, blocking=False):
                    self.study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)
                    self._enqueue(self._position(trial))

    def _trained_or_training(self) -> int:
        trials = self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.RUNNING])
        return sum("candidate" in trial.user_attrs for trial in trials)

    def _taken(self, before: float = math.inf) -> set[Position]:
        """Candidates that have a result, or a worker."""
        return {
            self._position(trial)
            for trial in self.study.get_trials(deepcopy=False)
            if trial.number < before
            and len(trial.params) == len(self.problem.space)
            and (trial.state is not TrialState.FAIL or "error" in trial.user_attrs)
        }

    def _position(self, trial: FrozenTrial | optuna.Trial) -> Position:
        return tuple(trial.params[name] for name in self.problem.space)

    def _enqueue(self, position: Position) -> None:
        self.study.enqueue_trial(dict(zip(self.problem.space, position, strict=True)))

    def _folder(self, position: Position) -> Path:
        identity = json.dumps([*identity_of(self.study), self.problem.options_at(position)])
        return self.out / f"run-{zlib.crc32(identity.encode()):08x}"

    def _lock_path(self, number: int) -> Path:
        return self.out / f".trial-{zlib.crc32(self.study.study_name.encode()):08x}-{number}.lock"


def _nearest(untried: Sequence[Position], position: Position, random: Random) -> Position:
    """The sampler keeps proposing what scored well, so a repeat gives way to its nearest untried neighbour."""
    return min(untried, key=lambda each: (math.dist(each, position), random.random()))
