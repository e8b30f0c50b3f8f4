"""mmasim search"""

import gc
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.search.candidates import Candidate
from mma_sim.analysis.search.spaces import (
    BUILT_IN_ESTIMATES,
    DEFAULT_TOP,
    FUNCTION_ESTIMATES,
    SearchSpace,
    search_space,
)
from mma_sim.analysis.sweeps import settings_text
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.options import (
    FILE,
    MODEL,
    ModelOptions,
    deployment_options,
    format_option,
    model_option_group,
    option_group,
)
from mma_sim.commands.training_options import (
    acceleration_options,
    batch_size_option,
    data_option,
    epochs_option,
    search_recipe_option,
    seed_option,
    teacher_epochs_option,
    teacher_model_option,
    teacher_option,
)
from mma_sim.compiler.deployment import Deployment
from mma_sim.errors import InputError, require_extra
from mma_sim.parsing import assignments
from mma_sim.reports.figures import save_figure
from mma_sim.reports.phrases import counted, time_text
from mma_sim.reports.search_tables import coverage_text, print_largest, print_trials
from mma_sim.reports.tables import print_message, print_result
from mma_sim.reports.training_plots import trials_figure
from mma_sim.training.objectives import DEFAULT_TRIALS
from mma_sim.training.recipes import Acceleration, load_recipe

if TYPE_CHECKING:
    from mma_sim.training.runs import Epoch

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@dataclass(frozen=True)
class _StudyOptions:
    data: Path | None
    out: Path | None
    objective: str
    trials: int
    early_stop: bool
    min_miou: float | None
    train_size: str | None
    storage: str | None
    study: str
    teacher: str | None
    teacher_epochs: int | None
    teacher_model: str | None
    recipe_name: str | None
    epochs: int | None
    batch_size: int | None
    seed: int


study_options = option_group(
    "study_options",
    _StudyOptions,
    [
        data_option(required=False),
        click.option("--out", type=FILE, metavar="DIR", help="The folder for the study's database, runs and plot."),
        click.option(
            "--objective",
            type=click.Choice(["pareto", "i-auto"], case_sensitive=False),
            default="pareto",
            show_default=True,
            help="pareto seeks the best mIoU at each speed. i-auto seeks one score of mIoU, frames/s and parameters.",
        ),
        click.option(
            "--trials",
            type=click.IntRange(min=1),
            default=DEFAULT_TRIALS,
            show_default=True,
            help="How many candidates to train, counting those that are stopped early.",
        ),
        click.option(
            "--early-stop/--no-early-stop",
            default=True,
            help="Stop training a candidate that falls behind the finished ones.  [default: on]",
        ),
        click.option(
            "--min-miou",
            type=click.FloatRange(0, 100),
            metavar="PERCENT",
            help="The mIoU that counts as zero in the score that ranks trials (I_i).  [default: the trials' lowest]",
        ),
        click.option("--train-size", metavar="WIDTHxHEIGHT", help="Train at this size.  [default: the images' own]"),
        click.option("--storage", metavar="URL", help="A database that workers share.  [default: SQLite, in --out]"),
        click.option("--study", default="mmasim", show_default=True, help="The study's name in the database."),
        teacher_option,
        teacher_epochs_option,
        teacher_model_option,
        search_recipe_option,
        epochs_option,
        batch_size_option,
        seed_option,
    ],
    [field.name for field in fields(_StudyOptions)],
)


@click.command()
@click.argument("design", type=MODEL)
@click.option(
    "--vary",
    multiple=True,
    metavar="NAME=VALUES",
    help="An option and its values: 1..8, 32..64:16 or a,b. NAME.3 is the third element of a list option.",
)
@click.option("--no-train", is_flag=True, help="Only list the largest designs that fit the budget.")
@click.option(
    "--top",
    type=click.IntRange(min=1),
    default=DEFAULT_TOP,
    show_default=True,
    help="With --no-train: the most designs to list.",
)
@click.option(
    "--estimates",
    type=click.IntRange(min=1),
    help="With --no-train: the most candidates to build and estimate in full.  "
    f"[default: {BUILT_IN_ESTIMATES}, or {FUNCTION_ESTIMATES} for a function]",
)
@model_option_group("size", "options")
@deployment_options
@budget_options
@study_options
@acceleration_options
@format_option
def command(
    design: str,
    vary: tuple[str, ...],
    no_train: bool,
    top: int,
    estimates: int | None,
    model_options: ModelOptions,
    deployment: Deployment,
    budget: Budget | None,
    study_options: _StudyOptions,
    acceleration: Acceleration,
    output_format: str,
) -> None:
    """Search the options of DESIGN, a built-in name or file.py:function, for accuracy within a budget.

    \b
    mmasim search ladder --no-train --max-time-ms 3
    mmasim search ladder --vary blocks.3=0..4 --vary blocks.4=0..4 --max-time-ms 3 --data camvid --out study

    Candidates are timed at --size, which is 640x480 by default.
    Without --vary, a built-in design's main options are varied. With no budget, every candidate fits.
    Repeat a command to continue its study. The exit status is 1 if no candidate fits.
    """
    _check_mode(no_train, study_options)
    require_extra("torch" if no_train else "train", "A search")
    space = search_space(design, assignments(vary, "--vary"), model_options, deployment, budget)
    if budget is None:
        print_message("No budget was given, so no candidate is ruled out. Set one as for `mmasim check`.")
    # Each module is thousands of objects, and by default Python would spend a fifth of the time looking through them.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if no_train:
        found = _list_largest(space, estimates, top, output_format)
    else:
        found = _train_candidates(space, study_options, acceleration, output_format)
    if not found:
        click.get_current_context().exit(1)


def _check_mode(no_train: bool, options: _StudyOptions) -> None:
    context = click.get_current_context()
    unused = [*vars(options), "precision", "cuda_graph", "compiled"] if no_train else ["estimates", "top"]
    for option in context.command.params:
        if option.name in unused and context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE:
            raise InputError(f"{option.opts[0]} has no use {'with' if no_train else 'without'} --no-train")
    if not no_train and not (options.data and options.out):
        raise InputError("give --data and --out to train the candidates, or --no-train to list the largest that fit")


def _list_largest(space: SearchSpace, estimates: int | None, top: int, output_format: str) -> bool:
    from rich.console import Console

    from mma_sim.analysis.search.largest import find_largest

    doing = f"Searching {space.candidate_count:,} candidates"
    with Console(stderr=True).status(doing) as status:
        result = find_largest(space, estimates, top, lambda count: status.update(f"{doing}; {count:,} built so far"))
    print_result(output_format, result.to_dict(), result.to_rows(), lambda: print_largest(result))
    print_message(coverage_text(result))
    return bool(result.designs)


def _train_candidates(
    space: SearchSpace, options: _StudyOptions, acceleration: Acceleration, output_format: str
) -> bool:
    from mma_sim.training.recipe_choice import default_recipe
    from mma_sim.training.searching import search

    assert options.data and options.out
    recipe_name = options.recipe_name or default_recipe(space.model, None, space.fixed)
    result = search(
        space.model,
        options.data,
        options.out,
        space.axes,
        space.budget,
        objective=options.objective,
        trials=options.trials,
        min_miou=options.min_miou,
        early_stop=options.early_stop,
        options=space.fixed,
        size=space.size,
        target=space.deployment,
        train_size=options.train_size,
        teacher=options.teacher,
        teacher_model=options.teacher_model,
        teacher_epochs=options.teacher_epochs,
        recipe=load_recipe(recipe_name, epochs=options.epochs, batch_size=options.batch_size),
        seed=options.seed,
        storage=options.storage,
        study=options.study,
        acceleration=acceleration,
        progress=True,
        on_trial=lambda candidate, miou: _report_trial(candidate, f"mIoU {miou:.1f}%"),
        on_early_stop=lambda candidate, epoch: _report_trial(candidate, f"stopped early, after epoch {epoch}"),
        on_teacher_save=_report_teacher,
    )
    rows = result.to_rows()
    document = {**vars(result), "trials": rows}
    print_result(output_format, document, rows, lambda: print_trials(result))
    if result.retimed:
        print_message(f"Timed {counted(result.retimed, 'earlier trial')} again, as the predictions have changed since.")
    for failure in result.failures:
        print_message(f"Failed: {failure}")
    if result.unfinished:
        print_message(f"Unfinished: {counted(result.unfinished, 'trial')}. If no worker is left, repeat the command.")
    if rows:
        save_figure(trials_figure(result, space), options.out / "study.png")
        print_message(f"Drew {counted(len(rows), 'trial')} in {options.out / 'study.png'}.")
    return any(row["fits"] for row in rows) or bool(result.unfinished)


def _report_trial(candidate: Candidate, outcome: str) -> None:
    time = f"{candidate.timing} time {time_text(candidate.busy_time_us)}"
    print_message(f"{settings_text(candidate.options)}: {time}, {outcome}")


def _report_teacher(history: Sequence["Epoch"]) -> None:
    if (miou := history[-1].val_miou) is not None:
        print_message(f"teacher's epoch {len(history)}: validation mIoU {miou:.1f}%")
