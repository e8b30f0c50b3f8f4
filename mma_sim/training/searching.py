"""Bayesian search of a design's options. The cost model gives the speed, and drops what is over budget untrained."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from filelock import FileLock

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.search.largest import find_largest
from mma_sim.analysis.search.spaces import SearchSpace, ValuesToVary, search_space
from mma_sim.designs.timm_models import timm_name
from mma_sim.errors import InputError, unknown_name
from mma_sim.files import PathLike
from mma_sim.models import Settings, split_settings
from mma_sim.parsing import positive_count
from mma_sim.training.devices import processes
from mma_sim.training.launching import check_teacher_options, prepared_teacher
from mma_sim.training.loop import OnSave
from mma_sim.training.objectives import DEFAULT_TRIALS
from mma_sim.training.plans import RunPlan
from mma_sim.training.recipe_choice import default_recipe, teacher_recipe
from mma_sim.training.recipes import DEFAULT_ACCELERATION, Acceleration, Recipe, load_recipe
from mma_sim.training.runs import make_folder
from mma_sim.training.studies import (
    DEFAULT_STUDY,
    DIRECTIONS,
    SearchResult,
    database_errors,
    default_storage,
    open_study,
    ranked,
    retime,
)
from mma_sim.training.training_data import checked_data
from mma_sim.training.trials import OnEarlyStop, OnTrial, SearchWorker

_SETUP_LOCK = ".study.lock"


def search(
    model: str,
    data: PathLike,
    out: PathLike,
    space: ValuesToVary | None = None,
    budget: Budget | None = None,
    *,
    objective: str = "pareto",
    trials: int = DEFAULT_TRIALS,
    min_miou: float | None = None,
    early_stop: bool = True,
    train_size: str | Sequence[int] | None = None,
    teacher: PathLike | None = None,
    teacher_model: str | None = None,
    teacher_epochs: int | None = None,
    recipe: PathLike | Recipe | None = None,
    seed: int = 0,
    storage: str | None = None,
    study: str = DEFAULT_STUDY,
    acceleration: Acceleration = DEFAULT_ACCELERATION,
    progress: bool = False,
    on_trial: OnTrial | None = None,
    on_early_stop: OnEarlyStop | None = None,
    on_teacher_save: OnSave | None = None,
    **keywords: Unpack[Settings],
) -> SearchResult:
    """Train candidates that fit any `budget` at `size` until the study holds `trials` of them, and rank them.

    The study is in `out`, or at the database URL `storage`. Calling again continues it, also from other machines.
    The teacher's arguments are those of `train`, and one teacher serves every trial.
    """
    if objective not in DIRECTIONS:
        raise unknown_name("objective", objective, DIRECTIONS)
    if processes().num_processes > 1:
        raise InputError("a search does not run under torchrun; start one worker a GPU, each with CUDA_VISIBLE_DEVICES")
    check_teacher_options(teacher, teacher_model, teacher_epochs)
    trials, out = positive_count(trials, "trials"), Path(out)
    candidates = search_space(model, space, *split_settings(**keywords), budget)
    recipe = load_recipe(recipe or default_recipe(candidates.model, None, candidates.fixed))
    checked = checked_data(data, train_size, candidates.fixed)
    if candidates.is_built_in:
        candidates = replace(candidates, fixed={**candidates.fixed, "classes": len(checked.data_set.class_names)})
    plan = RunPlan(candidates.model, dict(candidates.fixed), checked, recipe, seed)

    def taught(student: RunPlan) -> RunPlan:
        assert teacher
        settings: dict[str, Any] = {"acceleration": acceleration, "progress": progress, "on_save": on_teacher_save}
        loaded = prepared_teacher(student, teacher, teacher_model, teacher_epochs, out, resume=True, **settings)
        return replace(plan, teacher=loaded)

    # A teacher that has yet to be trained waits until the study is known to be sound, and to have work for it.
    backbone = timm_name(teacher)
    plan = taught(plan) if teacher and backbone is None else plan
    settings = _settings(candidates, plan, objective)
    if backbone is not None:
        settings["teacher"] = f"timm:{backbone} for {teacher_recipe(recipe, teacher_epochs).epochs} epochs"
    make_folder(out)
    with database_errors():
        with FileLock(out / _SETUP_LOCK):  # or workers that start together would each create the tables and a teacher
            opened = open_study(storage or default_storage(out), study, settings)
            retimed = retime(opened, candidates)
            worker = SearchWorker(
                opened, candidates, plan, out, trials, early_stop, acceleration, progress, on_trial, on_early_stop
            )
            may_fit = bool(opened.trials) or _enqueue_largest(worker)
            if may_fit and backbone is not None:
                worker = replace(worker, plan=taught(worker.plan_at((0,) * len(candidates.axes))))
        if may_fit:
            worker.work()
        return replace(ranked(opened, min_miou), retimed=retimed)


def _enqueue_largest(worker: SearchWorker) -> bool:
    """False if it is certain that nothing fits."""
    largest = find_largest(worker.space, top=1)
    for design in largest.designs:
        worker.enqueue(worker.space.grid.position_of(design.options))
    return bool(largest.designs) or not largest.exhaustive


def _settings(space: SearchSpace, plan: RunPlan, objective: str) -> dict[str, Any]:
    """What every worker of a study must agree on, as JSON gives it back. Lists are compared whole, and in order."""
    budget, deployment = space.budget or Budget(), space.deployment
    settings = {
        "objective": objective,
        **plan.settings(),
        "options": sorted((key, str(value)) for key, value in space.fixed.items()),
        "space": list(space.axes.items()),
        "budget": sorted(budget.limits.items()),
        "confident": bool(budget.confident),
        **vars(deployment),
        "target": deployment.target.name,
        "arm_times_us": sorted(deployment.arm_times_us.items()),
        "timed size": str(space.size),
    }
    return json.loads(json.dumps(settings))
