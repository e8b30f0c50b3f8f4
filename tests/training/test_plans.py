"""Training a network that a stored plan changes."""

import json
from dataclasses import replace

import pytest
import torch

import mma_sim
from mma_sim import InputError, load_recipe
from mma_sim.analysis.advice import choose_changes
from mma_sim.parsing import Size
from mma_sim.training.adaptations import size_after
from mma_sim.training.checkpoints import read_checkpoint
from mma_sim.transforms.change_plan import ChangePlan, PlanStep, load_change_plan
from tests.training.tiny import Stop, assert_same_run, stop

WIDE = {"width": 128, "depth": 2}


@pytest.fixture(scope="module")
def wide(tiny, tmp_path_factory):
    recipe = load_recipe(tiny.recipe, epochs=3, learning_rate=0.01)
    return mma_sim.train(tiny.model, tiny.data, tmp_path_factory.mktemp("wide"), recipe=recipe, options=WIDE)


@pytest.fixture(scope="module")
def pruning(tiny, wide):
    """A plan that prunes the wide network to 70% of its time."""
    estimate = mma_sim.estimate(mma_sim.load_graph(wide.checkpoint, size="256x256", function=tiny.model))
    budget = mma_sim.Budget(max_time_ms=0.7 * estimate.board_time_us / 1e3)
    plan = choose_changes(estimate, budget, changes=["prune", "channels"]).change_plan
    assert plan.steps
    return plan


def test_a_plan_changes_the_trained_weights_and_the_checkpoint_keeps_its_time(mmasim, tiny, wide, pruning, tmp_path):
    pruning.save(tmp_path / "plan.json")
    (tmp_path / "still.toml").write_text(tiny.recipe.read_text().replace("0.05", "1e-12"))
    arguments = ("--init", wide.folder, "--plan", "plan.json", "--recipe", "still.toml", "--epochs", 1)
    mmasim("train", tiny.model, "--data", tiny.data, "--out", "run", *arguments)
    before, after = (read_checkpoint(folder / "best.pt").weights for folder in (wide.folder, tmp_path / "run"))
    assert after["3.weight"].numel() < before["3.weight"].numel()
    distances = torch.cdist(after["0.weight"].flatten(1).double(), before["0.weight"].flatten(1).double())
    assert distances.min(1).values.max() < 1e-5  # each filter that remains is a trained one
    estimate = mma_sim.estimate(mma_sim.load_graph("run", size="256x256", function=tiny.model))
    assert estimate.board_time_us == pytest.approx(pruning.after.board_time_us, rel=0.02)


def test_a_planned_run_resumes_only_with_the_same_plan(tiny, wide, pruning, tmp_path):
    def train(name, **more):
        settings = {"recipe": tiny.recipe, "epochs": 2, "init": wide.folder, "teacher": wide.folder, "plan": pruning}
        return mma_sim.train(tiny.model, tiny.data, tmp_path / name, **settings | more)

    train("whole")
    with pytest.raises(Stop):
        train("stopped", on_save=stop)
    for other in (None, replace(pruning, steps=pruning.steps[1:])):
        with pytest.raises(InputError, match=r"was started with changes \['--plan"):
            train("stopped", resume=True, plan=other)
    pruning.save(tmp_path / "plan.json")
    train("stopped", resume=True, plan=load_change_plan(tmp_path / "plan.json"))
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")


def test_bytes_in_are_left_to_deploy(tiny, tmp_path, caplog):
    estimate = mma_sim.estimate(tiny.slow_model, size="256x256")
    plan = choose_changes(estimate, changes=["relu", "uint8-input"]).change_plan
    assert {step.change for step in plan.steps} == {"relu", "uint8-input"}
    run = mma_sim.train(tiny.slow_model, tiny.data, tmp_path, plan=plan, recipe=tiny.recipe, epochs=1)
    assert {entry["change"] for entry in read_checkpoint(run.checkpoint).records[0]} == {"relu"}
    assert "give --uint8-input to mmasim deploy" in caplog.text


def test_a_smaller_input_makes_the_training_size_smaller(tiny, tmp_path):
    plan = choose_changes(mma_sim.estimate(tiny.model, size="256x256"), changes=["input-size"]).change_plan
    run = mma_sim.train(tiny.model, tiny.data, tmp_path, plan=plan, recipe=tiny.recipe, epochs=1)
    assert read_checkpoint(run.checkpoint).size == size_after(plan, Size(32, 24)) < (32, 24)
    step = PlanStep("input-size", "0", "", False, {"height": 90, "width": 120})
    plan = ChangePlan("net", {"image": (1, 3, 180, 240)}, steps=(step,))
    assert [size_after(plan, Size(*size)) for size in ((240, 180), (640, 480))] == [(120, 90), (320, 240)]


def test_a_plan_of_format_1_is_followed(mmasim, tiny, tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps([{"change": "relu", "modules": ["2"]}]))
    mmasim("train", tiny.slow_model, *tiny.arguments[1:], "--plan", "plan.json", "--out", "run", "--epochs", 1)
    assert isinstance(mma_sim.load_trained("run", function=tiny.slow_model).module.network[2], torch.nn.ReLU)


def test_a_plan_that_does_not_fit_is_refused(mmasim, tiny, pruning, tmp_path):
    pruning.save(tmp_path / "plan.json")
    replace(pruning, input_shapes={"tokens": (1, 128)}).save(tmp_path / "tokens.json")
    for arguments, message in (
        (["--plan", "plan.json"], "the plan "),
        (["--plan", "tokens.json"], "does not take one colour image"),
        (["--plan", tiny.recipe], "is not valid JSON"),
        (["--plan", "plan.json", "--adapt-to", "tda4vm"], "give one"),
    ):
        assert message in mmasim("train", *tiny.arguments, "--out", "run", *arguments, status=2).stderr
    assert not (tmp_path / "run").exists()


def test_training_goes_on_from_the_folder_that_adapt_writes(mmasim, tiny, wide, pruning, tmp_path):
    pruning.save(tmp_path / "plan.json")
    mmasim("adapt", wide.folder, "--model", tiny.model, "--size", "256x256", "--plan", "plan.json", "-o", "adapted")
    starts = ("--init", "adapted", "--teacher", wide.folder)
    mmasim("train", *tiny.arguments, *starts, "--size", "32x24", "--epochs", 1, "--out", "run")
    adapted, tuned = (read_checkpoint(tmp_path / name) for name in ("adapted/model.pt", "run/best.pt"))
    assert tuned.records == adapted.records != []
