import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest

import mma_sim
from mma_sim import InputError, load_recipe
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.search.candidates import Candidate
from mma_sim.analysis.search.spaces import search_space
from mma_sim.compiler.deployment import Deployment
from mma_sim.models import ModelOptions
from mma_sim.reports.training_plots import trials_figure
from mma_sim.training import launching, studies
from mma_sim.training import trials as workers
from mma_sim.training.checkpoints import read_checkpoint
from mma_sim.training.early_stopping import LearningCurve, should_stop
from mma_sim.training.objectives import Merits, i_auto, i_i, pareto_front
from mma_sim.training.runs import Epoch, TrainingResult

# The LMFFNet paper's depth search: mIoU, frames/s, parameters in millions, I_auto. The misprinted last row is left out.
PAPER_ROWS = [
    (53.1, 209.1, 0.51, -31.10),
    (66.5, 133.7, 1.02, 32.48),
    (69.6, 112.0, 1.38, 45.21),
    (70.7, 72.1, 1.99, 39.19),
    (70.5, 83.6, 1.90, 41.33),
    (70.3, 91.4, 1.53, 43.13),
    (69.5, 120.5, 1.35, 47.34),
    (70.7, 78.9, 2.20, 41.38),
    (68.5, 113.6, 1.65, 38.64),
]
SPACE = {"depth": "1..3", "width": "4,8"}


def estimate(model, **options):
    return mma_sim.estimate(model, size="640x480", options=options)


@pytest.fixture(scope="module")
def limit_ms(tiny):
    """Lets through depths 1 and 2 at both widths, and perhaps more, but not the largest candidate."""
    return (estimate(tiny.model, depth=2).board_time_us + estimate(tiny.model, depth=3).board_time_us) / 2e3


@pytest.fixture
def search(tiny, limit_ms, tmp_path):
    def run(out="study", space=SPACE, **settings):
        budget, recipe = Budget(max_time_ms=limit_ms), load_recipe(tiny.recipe, epochs=2)
        return mma_sim.search(tiny.model, tiny.data, tmp_path / out, space, budget, recipe=recipe, **settings)

    return run


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    """A worker that has finished does not wait to see whether another's trial goes stale."""
    monkeypatch.setattr(workers, "time", SimpleNamespace(sleep=lambda seconds: None))


def pretended_run(folder, mious, on_save=None):
    history = [Epoch(number, 1.0, 0.1, 1.0, 1.0, miou) for number, miou in enumerate(mious, 1)]
    for count in range(1, len(history) + 1) if on_save else ():
        on_save(history[:count])
    return TrainingResult(folder, tuple(history))


def restore(name, folder):
    with closing(sqlite3.connect(folder / "study.db")) as database:
        database.executescript((Path(__file__).parent / "stored" / name).read_text())


def options_of(result):
    return sorted(tuple(trial.candidate.options.values()) for trial in result.trials)


def test_i_auto_gives_the_papers_table():
    scores = [i_auto(Merits(miou, rate, millions * 1e6)) for miou, rate, millions, _ in PAPER_ROWS]
    assert scores == pytest.approx([row[-1] for row in PAPER_ROWS], abs=0.35)  # the printed mIoU is rounded
    assert max(scores) == scores[6]  # LMFFNet-3-8


def test_i_i_and_the_front_by_hand():
    # (1 + 1/2) / (1 + ln 2) and (1/2 + 1) / (1 + ln 1.5)
    assert i_i([Merits(70, 50, 2e6), Merits(65, 100, 1e6)], min_miou=60) == pytest.approx([0.88592, 1.06726], abs=1e-5)
    assert pareto_front([(70, 9), (65, 5), (64, 5), (70, 10), (60, 2), (60, 2), (62, 6)]) == {0, 1, 4, 5}


def test_only_candidates_within_budget_are_trained(mmasim, tiny, limit_ms, tmp_path):
    arguments = ("search", *tiny.arguments, "--epochs=2", "--vary=depth=1..3", "--vary=width=4,8", "--out=s")
    report = json.loads(mmasim(*arguments, "--max-time-ms", limit_ms, "--format", "json").stdout)
    times_us = {(d, w): estimate(tiny.model, depth=d, width=w).board_time_us for d, w in product((1, 2, 3), (4, 8))}
    fitting = {point: time_us for point, time_us in times_us.items() if time_us <= limit_ms * 1e3}
    trials = report["trials"]
    assert {(trial["depth"], trial["width"]): trial["board_time_us"] for trial in trials} == fitting
    assert len(trials) == len(list(tmp_path.glob("s/run-*"))) == 6 - report["dropped"] < 6
    assert trials == sorted(trials, key=lambda trial: (not trial["on_front"], -trial["i_i"]))
    best = mma_sim.evaluate(Path("s", trials[0]["checkpoint"]), tiny.data, function=tiny.model, quantized=False)
    assert best.accuracy.miou == pytest.approx(trials[0]["miou"])
    assert (tmp_path / "s/study.png").exists()
    assert f"The best is trial {trials[0]['trial']}" in mmasim(*arguments, "--max-time-ms", limit_ms).stdout
    assert "was started with budget" in mmasim(*arguments, "--max-time-ms", 99, status=2).stderr


def test_an_interrupted_study_goes_on_from_its_checkpoint(search, tmp_path, monkeypatch):
    def stop(history):
        raise KeyboardInterrupt

    run_plan = workers.run_plan
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workers, "run_plan", lambda *plan, **settings: run_plan(*plan, **settings | {"on_save": stop}))
        search(trials=1, objective="i-auto")
    assert mma_sim.read_study(tmp_path / "study").unfinished == 1
    (last,) = tmp_path.glob("study/run-*/last.pt")
    (first_epoch,) = read_checkpoint(last).run["history"]
    first = search(trials=1, objective="i-auto").trials[0]
    assert first.checkpoint == f"{last.parent.name}/best.pt"
    assert read_checkpoint(last).run["history"][0] == first_epoch
    more = search(trials=3, objective="i-auto")
    assert len(set(options_of(more))) == 3 and first.number in [trial.number for trial in more.trials]
    assert [trial.i_auto for trial in more.trials] == sorted((trial.i_auto for trial in more.trials), reverse=True)
    assert mma_sim.read_study(tmp_path / "study") == more


def test_workers_share_a_study_through_a_url(search, tmp_path, monkeypatch):
    url, run_plan = f"sqlite:///{tmp_path / 'shared.db'}", workers.run_plan

    def let_others_work_meanwhile(*plan, **settings):
        monkeypatch.setattr(workers, "run_plan", run_plan)
        search("here", storage=url, trials=2)
        search("elsewhere", storage=url, trials=3)
        return run_plan(*plan, **settings)

    monkeypatch.setattr(workers, "run_plan", let_others_work_meanwhile)
    result = search("here", storage=url, trials=3)
    assert len(set(options_of(result))) == len(result.trials) == 3
    assert [len(list(tmp_path.glob(f"{out}/run-*"))) for out in ("here", "elsewhere")] == [2, 1]


def test_a_worker_with_nothing_left_to_do_does_not_say_that_nothing_fits(mmasim, tiny, monkeypatch):
    arguments = ("search", *tiny.arguments, "--epochs=1", "--vary=depth=1..2", "--trials=1", "--out=s")
    run_plan, seen = workers.run_plan, []

    def let_another_look(*plan, **settings):
        seen.append(mmasim(*arguments))
        return run_plan(*plan, **settings)

    monkeypatch.setattr(workers, "run_plan", let_another_look)
    mmasim(*arguments)
    assert seen[0].stdout == "No trial has finished yet.\n" and "Unfinished: 1 trial" in seen[0].stderr


def test_a_candidate_that_cannot_be_built_does_not_end_the_study(search, tiny, monkeypatch):
    run_plan, calls = workers.run_plan, []

    def fail_second(*plan, **settings):
        calls.append(plan)
        if len(calls) == 2:
            raise InputError("the loss became nan")
        return run_plan(*plan, **settings)

    monkeypatch.setattr(workers, "run_plan", fail_second)
    result = search(trials=2)
    assert len(result.trials) == 2 and len(result.failures) == 1 and "the loss became nan" in result.failures[0]


def test_a_budget_that_nothing_fits_can_be_raised(mmasim, tiny):
    arguments = ("search", *tiny.arguments, "--epochs=1", "--vary=depth=1..3", "--trials=1", "--out=s", "--max-time-ms")
    assert "none was trained" in mmasim(*arguments, 0.001, status=1).stdout
    assert "1 candidate trained" in mmasim(*arguments, 99).stdout


def test_a_study_that_trained_nothing_takes_other_settings(mmasim, tiny, tmp_path):
    (tmp_path / "steep.toml").write_text(tiny.recipe.read_text().replace("0.05", "1e30"))
    arguments = ("search", *tiny.arguments, "--epochs=1", "--vary=depth=1..2", "--trials=1", "--out=s", "--format=json")
    assert "the loss became" in mmasim(*arguments, "--recipe=steep.toml", status=2).stderr
    report = json.loads(mmasim(*arguments, "--objective=i-auto").stdout)
    assert ([trial["depth"] for trial in report["trials"]], report["failures"]) == ([2], [])


def test_workers_that_start_together_train_each_candidate_once(search, monkeypatch):
    folders = []

    def pretend(plan, folder, **settings):
        folders.append(folder)
        return pretended_run(folder, [50.0])

    monkeypatch.setattr(workers, "run_plan", pretend)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: search(trials=3), range(3)))
    assert len(set(folders)) == len(folders) == 3


def test_a_version_1_study_still_opens(tmp_path):
    restore("study-v1.sql", tmp_path)
    result = mma_sim.read_study(tmp_path)
    assert (options_of(result), result.dropped) == ([(1,), (2,)], 1)
    assert sorted(trial.miou for trial in result.trials) == pytest.approx([82.66, 85.36], abs=0.01)


def test_a_version_1_study_goes_on_with_every_trial_timed_again(tiny, tmp_path):
    restore("study-v1.sql", tmp_path)
    assert {trial.candidate.timing for trial in mma_sim.read_study(tmp_path).trials} == {"simulator"}

    def go_on():
        budget = Budget(max_time_ms=0.38)
        return mma_sim.search(tiny.model, tiny.data, tmp_path, {"depth": "1..3"}, budget, recipe=tiny.recipe)

    result = go_on()
    assert (result.retimed, go_on().retimed) == (2, 0)
    assert mma_sim.read_study(tmp_path) == result
    assert sorted(trial.miou for trial in result.trials) == pytest.approx([82.66, 85.36], abs=0.01)
    for trial in result.trials:
        board_time_us = estimate(tiny.model, **trial.candidate.options).board_time_us
        assert (trial.candidate.ranked_time_us, trial.candidate.fits) == (board_time_us, board_time_us <= 380)


def test_a_version_2_study_finishes_the_trial_that_was_interrupted(tiny, tmp_path):
    restore("study-v2.sql", tmp_path)
    before = mma_sim.read_study(tmp_path)
    assert (options_of(before), before.unfinished) == ([(3,)], 1)
    recipe = load_recipe(tiny.recipe, epochs=1)
    result = mma_sim.search(tiny.model, tiny.data, tmp_path, {"depth": "1..3"}, recipe=recipe, trials=2)
    assert (options_of(result), result.unfinished) == ([(2,), (3,)], 0)


def test_the_trial_of_a_killed_worker_is_run_again_once_its_heartbeat_is_missed(search, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "run_plan", lambda plan, folder, **_: pretended_run(folder, [50.0]))
    (first,) = search(trials=1).trials
    with closing(sqlite3.connect(tmp_path / "study/study.db")) as database, database:
        database.execute("UPDATE trials SET state = 'RUNNING'")
        database.execute("DELETE FROM trial_values")
    monkeypatch.setattr(studies, "GRACE_PERIOD_S", 1)
    monkeypatch.setattr(workers, "time", time)
    result = search(trials=1)
    assert [(each.number, each.checkpoint) for each in result.trials] == [(1, first.checkpoint)]
    assert not result.unfinished


def test_only_designs_that_are_at_least_as_fast_can_stop_a_trial_on_the_pareto_front():
    def curve(time_us, *mious):
        return LearningCurve(
            Candidate({}, time_us, True, 10**6, 1, 0, True), dict(zip((4, 8, 12), mious, strict=False))
        )

    finished = [curve(5000, 30, 40, 50), curve(6000, 32, 42, 52)]
    assert should_stop(curve(7000, 30, 35), finished, "pareto", epochs=12)
    assert not should_stop(curve(7000, 30, 45), finished, "pareto", epochs=12)
    assert not should_stop(curve(4000, 30, 35), finished, "pareto", epochs=12)
    assert not should_stop(curve(7000, 10), finished, "pareto", epochs=12)  # too soon
    assert not should_stop(curve(7000, 10, 10, 10), finished, "pareto", epochs=12)  # it has finished
    # I_auto values a point of mIoU at 20 frames/s.
    assert should_stop(curve(4000, 30, 35), finished, "i-auto", epochs=12)
    assert not should_stop(curve(2000, 30, 35), finished, "i-auto", epochs=12)


@pytest.mark.parametrize(("option", "stopped"), [("--early-stop", 1), ("--no-early-stop", 0)])
def test_a_poor_trial_is_stopped_early_and_counts_as_a_trial(mmasim, tiny, monkeypatch, option, stopped):
    mious = iter([90.0, 90.0, 1.0])

    def pretend(plan, folder, on_save, **_):
        return pretended_run(folder, [next(mious)] * 6, on_save)

    monkeypatch.setattr(workers, "run_plan", pretend)
    arguments = ("search", *tiny.arguments, "--epochs=6", "--vary=depth=11..15", "--trials=3", "--objective=i-auto")
    result = mmasim(*arguments, "--out=s", option, "--format=json")
    report = json.loads(result.stdout)
    assert (len(report["trials"]), report["stopped_early"], report["dropped"]) == (3 - stopped, stopped, 0)
    assert result.stderr.count("stopped early, after epoch 5") == stopped


def test_every_trial_learns_from_the_teacher_and_the_study_keeps_to_it(search, trained, tmp_path):
    result = search(trials=2, teacher=trained.checkpoint)
    lasts = [(tmp_path / "study" / trial.checkpoint).with_name("last.pt") for trial in result.trials]
    (teacher,) = {read_checkpoint(last).run["settings"]["teacher"] for last in lasts}
    assert "checksum" in teacher
    with pytest.raises(InputError, match="was started with teacher"):
        search(trials=3)


def test_a_timm_teacher_is_trained_once_for_the_study(search, tmp_path, monkeypatch):
    monkeypatch.setitem(launching._TEACHER_OPTIONS, "pretrained", False)
    settings = {"teacher": "timm:test_resnet", "teacher_epochs": 1}
    search(trials=1, **settings)
    written_at = (tmp_path / "study/teacher/best.pt").stat().st_mtime_ns
    assert len(search(trials=2, **settings).trials) == 2
    assert (tmp_path / "study/teacher/best.pt").stat().st_mtime_ns == written_at
    assert len({read_checkpoint(last).run["settings"]["teacher"] for last in tmp_path.glob("study/run-*/last.pt")}) == 1
    with pytest.raises(InputError, match="was started with teacher timm:test_resnet for 1 epochs"):
        search(trials=3, teacher="timm:resnet18")


@pytest.mark.parametrize(
    ("budget", "timing", "title", "key", "limit_ms"),
    [
        (Budget(max_latency_ms=9, fps=1), "board", "latency", "call_time_us", 9),
        (Budget(fps=125, max_latency_ms=900), "board", "board time", "board_time_us", 8),
        (Budget(max_time_ms=7), "simulator", "simulator time", "time_us", 7),
    ],
)
def test_the_plot_shows_the_time_that_the_budget_limits(tiny, budget, timing, title, key, limit_ms):
    space = search_space(tiny.model, {"depth": "1,2"}, ModelOptions(), Deployment(timing=timing), budget)
    candidate = space.candidate({"depth": 1})
    result = studies.SearchResult("pareto", (studies.RankedTrial(0, candidate, 50, 0, 0, True, ""),), 0, (), 0)
    (axes,) = trials_figure(result, space).axes
    assert f"Predicted {title}," in axes.get_xlabel()
    assert {line.get_xdata()[0] for line in axes.lines} == {getattr(candidate, key) / 1000, limit_ms}


def test_a_trial_that_a_new_calibration_puts_over_budget_comes_last(search, limit_ms, tiny):
    first = search(space={"depth": "1,2"})
    target = mma_sim.load_target("tda4vm")
    slowdown = 2e3 * limit_ms / sum(trial.candidate.board_time_us for trial in first.trials)
    again = search(space={"depth": "1,2"}, target=replace(target, clock_mhz=target.clock_mhz / slowdown))
    ranking = [(trial.candidate.options["depth"], trial.candidate.fits, trial.on_front) for trial in again.trials]
    assert ranking == [(1, True, True), (2, False, False)]
    with pytest.raises(InputError, match="was started with timing board"):
        search(space={"depth": "1,2"}, timing="simulator")


def test_a_bad_database_gets_a_message(search, tmp_path):
    with pytest.raises(InputError, match="it is not a URL"):
        search(storage="study.db")
    (tmp_path / "study/study.db").write_text("notes, not a database " * 10)
    with pytest.raises(InputError, match="file is not a database"):
        search()
