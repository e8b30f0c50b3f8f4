import json
import sqlite3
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
from mma_sim.designs import DESIGN_NAMES, resolved_options
from mma_sim.training import searching
from mma_sim.training.candidates import DEFAULT_SPACES
from mma_sim.training.checkpoints import read_checkpoint
from mma_sim.training.objectives import Merits, i_auto, i_i, pareto_front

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


def test_the_largest_designs_are_those_that_trying_all_finds(tiny):
    grid = {
        (depth, width): estimate(tiny.model, depth=depth, width=width)
        for depth, width in product(range(1, 9), (8, 32, 64, 96))
    }
    limit_us = 1.01 * grid[4, 32].board_time_us
    fitting = [point for point, result in grid.items() if result.board_time_us <= limit_us]
    largest = [(d, w) for d, w in fitting if sum(depth >= d and width >= w for depth, width in fitting) == 1]
    found = mma_sim.largest_designs(
        tiny.model, {"depth": "1..8", "width": [96, 8, 32, 64]}, Budget(max_time_ms=limit_us / 1e3)
    )
    assert [tuple(design.options.values()) for design in found.designs] == sorted(
        largest, key=lambda at: -grid[at].macs
    )
    assert found.exhaustive and len(found.estimated) < len(grid) / 2


def test_an_early_stop_lists_no_design_that_has_room_to_grow(tiny):
    space = {"depth": "1..8", "width": [8, 32, 64, 96]}
    found = mma_sim.largest_designs(tiny.model, space, Budget(max_time_ms=1000), estimates=3)
    assert [each.options for each in found.estimated[1:]] == [{"depth": 8, "width": 8}, {"depth": 1, "width": 96}]
    assert found.designs == (max(found.estimated, key=lambda each: each.macs),) and not found.exhaustive


def test_an_option_that_shrinks_a_network_is_searched_downward(tiny, tmp_path):
    source = Path(tiny.model.rpartition(":")[0]).read_text() + "def thinned(divisor):\n return build(128 // divisor, 2)"
    (tmp_path / "net.py").write_text(source)
    model = f"{tmp_path / 'net.py'}:thinned"
    budget = Budget(max_weight_kb=1.01 * estimate(model, divisor=3).weight_bytes / 1024)
    assert [each.options for each in mma_sim.largest_designs(model, {"divisor": "1..8"}, budget).designs] == [
        {"divisor": 3}
    ]


def test_no_train_finds_lmffnets_depth_for_its_own_time(mmasim):
    limit_ms = 1.001 * mma_sim.estimate("lmffnet", size="160x120").board_time_us / 1e3
    arguments = ("search", "lmffnet", "--no-train", "--size", "160x120", "--set", "M=3", "--max-time-ms")
    report = json.loads(mmasim(*arguments, limit_ms, "--format", "json").stdout)
    assert [(design["n"], design["parameters"]) for design in report["designs"]] == [(8, 1_346_692)]
    assert "No design found fits" in mmasim(*arguments, 0.01, status=1).stdout


def test_mmanets_default_space_fits_a_screen(mmasim):
    result = mmasim("search", "mmanet", "--no-train", "--estimates", 10, "--fps", 100)
    assert "level4_conv" in result.stdout and max(map(len, result.stdout.splitlines())) <= 100
    assert "a larger design may fit" in result.stderr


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

    run_plan = searching.run_plan
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(searching, "run_plan", lambda *plan, **settings: run_plan(*plan, **settings, on_save=stop))
        search(trials=1, objective="i-auto")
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
    url, run_plan = f"sqlite:///{tmp_path / 'shared.db'}", searching.run_plan

    def let_others_work_meanwhile(*plan, **settings):
        monkeypatch.setattr(searching, "run_plan", run_plan)
        search("here", storage=url, trials=2)
        search("elsewhere", storage=url, trials=3)
        return run_plan(*plan, **settings)

    monkeypatch.setattr(searching, "run_plan", let_others_work_meanwhile)
    result = search("here", storage=url, trials=3)
    assert len(set(options_of(result))) == len(result.trials) == 3
    assert [len(list(tmp_path.glob(f"{out}/run-*"))) for out in ("here", "elsewhere")] == [2, 1]


def test_a_worker_with_nothing_left_to_do_does_not_say_that_nothing_fits(mmasim, tiny, monkeypatch):
    arguments = ("search", *tiny.arguments, "--epochs=1", "--vary=depth=1..2", "--trials=1", "--out=s")
    run_plan, seen = searching.run_plan, []

    def let_another_look(*plan, **settings):
        seen.append(mmasim(*arguments))
        return run_plan(*plan, **settings)

    monkeypatch.setattr(searching, "run_plan", let_another_look)
    mmasim(*arguments)
    assert seen[0].stdout == "No trial has finished yet.\n" and "Unfinished: 1 trial" in seen[0].stderr


def test_a_candidate_that_cannot_be_built_does_not_end_the_study(search, tiny, monkeypatch):
    run_plan, calls = searching.run_plan, []

    def fail_second(*plan, **settings):
        calls.append(plan)
        if len(calls) == 2:
            raise InputError("the loss became nan")
        return run_plan(*plan, **settings)

    monkeypatch.setattr(searching, "run_plan", fail_second)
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
        return SimpleNamespace(best=SimpleNamespace(val_miou=50.0))

    monkeypatch.setattr(searching, "run_plan", pretend)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: search(trials=3), range(3)))
    assert len(set(folders)) == len(folders) == 3


def test_every_design_with_options_has_a_default_space():
    with_options = {name for name in DESIGN_NAMES if resolved_options(name).keys() - {"classes", "head"}}
    assert DEFAULT_SPACES.keys() == with_options


def test_a_version_1_study_still_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "study.db")) as database:
        database.executescript((Path(__file__).parent / "stored/study-v1.sql").read_text())
    result = mma_sim.read_study(tmp_path)
    assert (options_of(result), result.dropped) == ([(1,), (2,)], 1)
    assert sorted(trial.miou for trial in result.trials) == pytest.approx([82.66, 85.36], abs=0.01)


def test_a_version_1_study_goes_on_with_every_trial_timed_again(tiny, tmp_path):
    with closing(sqlite3.connect(tmp_path / "study.db")) as database:
        database.executescript((Path(__file__).parent / "stored/study-v1.sql").read_text())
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


def test_a_trial_that_a_new_calibration_puts_over_budget_comes_last(search, limit_ms, tiny):
    first = search(space={"depth": "1,2"})
    target = mma_sim.load_target("tda4vm")
    slowdown = 2e3 * limit_ms / sum(trial.candidate.board_time_us for trial in first.trials)
    again = search(space={"depth": "1,2"}, target=replace(target, clock_mhz=target.clock_mhz / slowdown))
    ranking = [(trial.candidate.options["depth"], trial.candidate.fits, trial.on_front) for trial in again.trials]
    assert ranking == [(1, True, True), (2, False, False)]
    with pytest.raises(InputError, match="was started with timing board"):
        search(space={"depth": "1,2"}, timing="simulator")


def test_with_no_budget_nothing_is_ruled_out(mmasim, tiny):
    arguments = ("search", tiny.model, "--no-train", "--vary=depth=1,9", "--size=1920x1080", "--tidl=10.0")
    (design,) = json.loads(mmasim(*arguments, "--format=json").stdout)["designs"]
    expected = mma_sim.estimate(tiny.model, size="1920x1080", options={"depth": 9}, tidl="10.0")
    assert (design["depth"], design["call_time_us"]) == (9, expected.call_time_us)
    assert not mma_sim.check(expected).checks[0].passed
    assert "Budget" not in mmasim(*arguments).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lmffnet"], "give --data and --out"),
        (["lmffnet", "--no-train", "--trials=3"], "--trials has no use with --no-train"),
        (["lmffnet", "--no-train", "--compile"], "--compile has no use with --no-train"),
        (["erfnet", "--no-train"], "erfnet has no options to search"),
        (["net.py:build", "--no-train"], "name the options of net.py:build to vary"),
        (["lmfnet", "--no-train"], "did you mean 'lmffnet'"),
        (["lmffnet", "--no-train", "--vary=stage=1..2"], "did you mean 'stages'"),
        (["lmffnet", "--no-train", "--vary=m=0..2"], "m takes a whole number from 1"),
        (["lmffnet", "--no-train", "--vary=m=1..2", "--set=m=3"], "both fixed and varied"),
        (["lmffnet", "--no-train", "--vary=bits=8,16"], "cannot vary bits"),
        (["mmanet", "--no-train", *(f"--vary=level{level}_modules=1..99" for level in (2, 3, 4))], "over the limit"),
    ],
)
def test_a_search_that_cannot_work_is_refused(mmasim, arguments, message):
    assert message in mmasim("search", *arguments, status=2).stderr


def test_a_bad_database_gets_a_message(search, tmp_path):
    with pytest.raises(InputError, match="it is not a URL"):
        search(storage="study.db")
    (tmp_path / "study/study.db").write_text("notes, not a database " * 10)
    with pytest.raises(InputError, match="file is not a database"):
        search()
