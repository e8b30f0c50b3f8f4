"""mmasim search"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import click
from click.core import ParameterSource

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.sweeps import settings_text
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.options import (
    FILE,
    MODEL,
    assignments,
    bits_option,
    design_options,
    format_option,
    option_group,
    target_option,
    tidl_option,
    timing_option,
)
from mma_sim.commands.training_options import acceleration_options, data_option, recipe_options, seed_option
from mma_sim.compiler.deployment import Deployment
from mma_sim.errors import InputError, require_extra
from mma_sim.reports.figures import save_figure
from mma_sim.reports.phrases import counted, time_text
from mma_sim.reports.search_tables import print_largest, print_trials
from mma_sim.reports.tables import print_message, print_result
from mma_sim.reports.training_plots import trials_figure
from mma_sim.targets import load_target
from mma_sim.training.candidates import DEFAULT_ESTIMATES, DEFAULT_TRIALS, Candidate, Problem, pose_problem
from mma_sim.training.recipes import Acceleration, Recipe


@dataclass(frozen=True)
class _StudyOptions:
    data: Path | None
    out: Path | None
    objective: str
    trials: int
    min_miou: float | None
    train_size: str | None
    storage: str | None
    study: str


def _study_options(
    data: Path | None,
    out: Path | None,
    objective: str,
    trials: int,
    min_miou: float | None,
    train_size: str | None,
    storage: str | None,
    study: str,
) -> _StudyOptions:
    return _StudyOptions(data, out, objective, trials, min_miou, train_size, storage, study)


study_options = option_group(
    "study_options",
    _study_options,
    [
        data_option(required=False),
        click.option("--out", type=FILE, metavar="DIR", help="The folder of the study and its runs."),
        click.option(
            "--objective",
            type=click.Choice(["pareto", "i-auto"], case_sensitive=False),
            default="pareto",
            show_default=True,
            help="The Pareto front of mIoU and time, or the LMFFNet paper's I_auto.",
        ),
        click.option(
            "--trials",
            type=click.IntRange(min=1),
            default=DEFAULT_TRIALS,
            show_default=True,
            help="Stop when the study holds this many trained candidates.",
        ),
        click.option(
            "--min-miou",
            type=click.FloatRange(0, 100),
            metavar="PERCENT",
            help="The lowest tolerable mIoU, for I_i.  [default: the lowest of the trials]",
        ),
        click.option("--train-size", metavar="WIDTHxHEIGHT", help="Train at this size.  [default: the images' own]"),
        click.option("--storage", metavar="URL", help="A database that workers share.  [default: SQLite, in --out]"),
        click.option("--study", default="mmasim", show_default=True, help="The study's name in the database."),
    ],
)


@click.command()
@click.argument("design", type=MODEL)
@click.option("--vary", multiple=True, metavar="NAME=VALUES", help="An option and its values: 1..8, 32..64:16 or a,b.")
@click.option("--no-train", is_flag=True, help="Only list the largest designs that fit the budget.")
@click.option(
    "--estimates",
    type=click.IntRange(min=1),
    default=DEFAULT_ESTIMATES,
    show_default=True,
    help="With --no-train: the most candidates to estimate.",
)
@click.option("--size", metavar="WIDTHxHEIGHT", help="The size that candidates are timed at.  [default: 640x480]")
@design_options
@target_option
@tidl_option
@timing_option
@bits_option
@budget_options
@study_options
@recipe_options
@seed_option
@acceleration_options
@format_option
def command(
    design: str,
    vary: tuple[str, ...],
    no_train: bool,
    estimates: int,
    size: str | None,
    design_options: Mapping[str, object],
    target: str,
    tidl: str,
    timing: str,
    bits: int,
    budget: Budget | None,
    study_options: _StudyOptions,
    recipe: Recipe,
    seed: int,
    acceleration: Acceleration,
    output_format: str,
) -> None:
    """Search the options of DESIGN, a built-in name or file.py:function, for accuracy within a budget.

    \b
    mmasim search lmffnet --no-train --max-time-ms 18
    mmasim search lmffnet --vary m=1..4 --vary n=4..12 --max-time-ms 18 --data camvid --out study

    A built-in has a default space. With no budget, no candidate is ruled out.
    Repeat a command to continue its study. The exit status is 1 if no candidate fits.
    """
    _check_mode(no_train, study_options)
    require_extra("torch" if no_train else "train", "A search")
    deployment = Deployment(load_target(target), bits, tidl=tidl, timing=timing)
    problem = pose_problem(design, assignments(vary, "--vary"), design_options, size, deployment, budget)
    if budget is None:
        print_message("No budget was given, so no candidate is ruled out. Set one as for `mmasim check`.")
    if no_train:
        found = _list_largest(problem, estimates, output_format)
    else:
        found = _train_candidates(problem, study_options, recipe, seed, acceleration, output_format)
    if not found:
        click.get_current_context().exit(1)


def _check_mode(no_train: bool, options: _StudyOptions) -> None:
    context = click.get_current_context()
    training_only = [*vars(options), "recipe", "epochs", "batch_size", "seed", "precision", "cuda_graph", "compiled"]
    unused = training_only if no_train else ["estimates"]
    for option in context.command.params:
        if option.name in unused and context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE:
            raise InputError(f"{option.opts[0]} has no use {'with' if no_train else 'without'} --no-train")
    if not no_train and not (options.data and options.out):
        raise InputError("give --data and --out to train the candidates, or --no-train to list the largest that fit")


def _list_largest(problem: Problem, estimates: int, output_format: str) -> bool:
    from mma_sim.training.largest import find_largest

    result = find_largest(problem, estimates)
    rows = result.to_rows()
    document = {"designs": rows, "estimated": len(result.estimated), "exhaustive": result.exhaustive}
    print_result(output_format, document, rows, lambda: print_largest(result))
    if not result.exhaustive:
        print_message(f"Stopped after {len(result.estimated)} estimates, so a larger design may fit; see --estimates.")
    return bool(rows)


def _train_candidates(
    problem: Problem, options: _StudyOptions, recipe: Recipe, seed: int, acceleration: Acceleration, output_format: str
) -> bool:
    from mma_sim.training.searching import search

    def report(candidate: Candidate, miou: float) -> None:
        time = f"{candidate.timing} time {time_text(candidate.busy_time_us)}"
        print_message(f"{settings_text(candidate.options)}: {time}, mIoU {miou:.1f}%")

    assert options.data and options.out
    result = search(
        problem.model,
        options.data,
        options.out,
        problem.space,
        problem.budget,
        objective=options.objective,
        trials=options.trials,
        min_miou=options.min_miou,
        options=problem.options,
        size=problem.size,
        target=problem.deployment.target,
        bits=problem.deployment.bits,
        tidl=problem.deployment.tidl,
        timing=problem.deployment.timing,
        train_size=options.train_size,
        recipe=recipe,
        seed=seed,
        storage=options.storage,
        study=options.study,
        acceleration=acceleration,
        progress=True,
        on_trial=report,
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
        save_figure(trials_figure(result, problem), options.out / "study.png")
        print_message(f"Drew {counted(len(rows), 'trial')} in {options.out / 'study.png'}.")
    return any(row["fits"] for row in rows) or bool(result.unfinished)
