"""`mmasim adapt`, and `mmasim advise` before it."""

import json
import runpy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import mma_sim
from tests.training.tiny import RECIPE, write_folder

NETWORK = """
from torch import nn
from torch.nn import functional

class Stubborn(nn.Module):
    def forward(self, x):
        return functional.silu(x if x.shape[2] > 4 else x * 2) + 1

def build(classes=3):
    def layer(channels, stride):
        return nn.Conv2d(channels, 96, 3, stride, 1, bias=False), nn.BatchNorm2d(96)

    return nn.Sequential(*layer(3, 2), nn.SiLU(), *layer(96, 1), Stubborn(), nn.Conv2d(96, classes, 1))
"""
MODEL = ("net.py:build", "--size", "128x96")


@pytest.fixture
def budget(mmasim):
    """Also writes the network's file."""
    Path("net.py").write_text(NETWORK)
    return "--max-time-ms", 0.6 * mma_sim.estimate("net.py:build", size="128x96").board_time_us / 1e3


def as_json(result):
    return json.loads(result.stdout)


def test_what_is_advised_is_delivered_and_the_folder_rebuilds_it(mmasim, budget):
    advised = as_json(mmasim("advise", *MODEL, *budget, "-o", "plan.json", "--format", "json"))["plan"]
    assert "branches on a tensor" in advised["left_out"][0]["reason"]
    adapted = as_json(mmasim("adapt", "net.py:build", "--plan", "plan.json", *budget, "-o", "out", "--format", "json"))
    assert adapted["changes"] == advised["changes"] and adapted["meets_budget"]
    for found in (adapted["after"]["call_time_us"], mma_sim.estimate("out/model.onnx").call_time_us):
        assert found == pytest.approx(advised["call_time_us"], rel=0.02)
    rebuilt = mma_sim.apply_changes(runpy.run_path("net.py")["build"](), "out/plan.json")
    rebuilt.load_state_dict(load_file("out/weights.safetensors"))
    assert mma_sim.estimate(rebuilt, size="128x96").call_time_us == adapted["after"]["call_time_us"]


def test_it_says_what_changed_and_that_training_is_needed(mmasim, budget):
    text = " ".join(mmasim("adapt", *MODEL, *budget, "-o", "deep/out").stdout.split())
    for words in ("Changed", "Before latency", "After latency", "needs training", "Skipped relu at 5", "PASS"):
        assert words in text


def test_a_budget_out_of_reach_gives_status_1(mmasim, budget):
    assert "comes closest" in " ".join(mmasim("adapt", *MODEL, "--fps", 1e5, "-o", "out", status=1).stdout.split())


def test_a_checkpoint_gives_a_checkpoint_for_every_command(mmasim, budget):
    write_folder(Path("data"))
    Path("recipe.toml").write_text(RECIPE)
    training = ("net.py:build", "--data", "data", "--recipe", "recipe.toml", "--epochs", 1)
    mmasim("train", *training, "--out", "run")
    own = ("--model", "net.py:build")
    assert "--model" in mmasim("estimate", "run", status=2).stderr
    limit_ms = 0.8 * as_json(mmasim("estimate", "run", *own, "--format", "json"))["board_time_us"] / 1e3
    arguments = ("--max-time-ms", limit_ms, "--data", "data", "--distil", 2, "--format", "json")
    adapted = as_json(mmasim("adapt", "run/best.pt", *own, *arguments, "-o", "out"))
    assert adapted["changes"] and adapted["output_shift"]["distilled"] and not adapted["needs_training"]
    assert torch.load("out/model.pt", weights_only=True)["records"]
    assert mmasim("check", "out", *own, "--max-time-ms", limit_ms).stdout.startswith("out on tda4vm")
    assert json.loads(Path("out/plan.json").read_text())["model"] == "run"
    mmasim("evaluate", "out/model.pt", *own, "--data", "data")
    mmasim("train", *training, "--init", "out/model.pt", "--out", "tuned")
    assert "tuned for" in mmasim("deploy", "tuned/best.pt", *own, "--max-time-ms", limit_ms, "-o", "deployed").stdout


@pytest.mark.parametrize("with_plan", [False, True])
def test_an_onnx_file_gives_an_onnx_file(mmasim, budget, with_plan):
    mmasim("export", *MODEL, "-o", "net.onnx")
    mmasim("advise", "net.onnx", *budget, "-o", "plan.json")
    plan = ("--plan", "plan.json") if with_plan else ()
    adapted = as_json(mmasim("adapt", "net.onnx", *budget, *plan, "-o", "out", "--format", "json"))
    assert adapted["needs_training"]
    assert adapted["after"]["call_time_us"] == pytest.approx(adapted["planned"]["call_time_us"], rel=0.02)
    mmasim("check", "out/model.onnx", *budget)
    assert "--data needs the PyTorch" in mmasim("adapt", "net.onnx", "--data", ".", "-o", "other", status=2).stderr


def test_a_module_that_cannot_be_copied_is_still_advised(mmasim, budget):
    locked = "import threading\ndef locked():\n    net = build()\n    net.lock = threading.Lock()\n    return net\n"
    Path("net.py").write_text(NETWORK + locked)
    model = ("net.py:locked", *MODEL[1:], *budget)
    assert "PASS" in mmasim("advise", *model).stdout
    assert "cannot copy" in mmasim("adapt", *model, "-o", "out", status=2).stderr


def test_a_version_1_plan_is_taken(mmasim, budget):
    Path("old.json").write_text('[{"change": "dsc", "modules": ["3"]}]')
    assert "dsc, 1 match" in mmasim("adapt", *MODEL, "--plan", "old.json", "-o", "out").stdout
    assert "3.depthwise.weight" in load_file("out/weights.safetensors")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-o", "."), "is not an empty folder"),
        (("-o", "net.py/out"), "net.py is not a folder"),
        (("-o", "out", "--distil", 5), "needs a folder of images"),
        (("-o", "out", "--data", "nowhere"), "nowhere"),
        (("-o", "out", "--plan", "net.py"), "not valid JSON"),
        (("-o", "out", "--end", "3"), "only a whole model"),
        (("-o", "out", "--mean", "0.5,0.5,0.5"), "in pixel values"),
        (("-o", "out", "--keep", "stem"), "unknown submodule"),
    ],
)
def test_bad_input_writes_nothing(mmasim, budget, arguments, message):
    assert message in mmasim("adapt", *MODEL, *arguments, status=2).stderr
    assert [path.name for path in Path().iterdir()] == ["net.py"]


def test_a_plan_for_another_network_is_named_as_the_cause(mmasim, budget):
    mmasim("advise", *MODEL, *budget, "-o", "plan.json")
    mmasim("export", *MODEL, "-o", "net.onnx")
    message = "the plan is for another network (build)"
    for model in ("net.py:Stubborn", "net.onnx"):
        assert message in mmasim("adapt", model, "--plan", "plan.json", "-o", "out", status=2).stderr
    with pytest.raises(mma_sim.InputError, match="the plan is for another network"):
        mma_sim.adapt(runpy.run_path("net.py")["Stubborn"](), plan="plan.json")
    Path("old.json").write_text('[{"change": "dsc", "modules": ["stem"]}]')
    assert "choose from 0, 1" in mmasim("adapt", *MODEL, "--plan", "old.json", "-o", "out", status=2).stderr
