"""Ultralytics' own models through its own fuse, train, predict and export. They skip where it is not installed."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from copy import deepcopy
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import mma_sim
from mma_sim import Budget, InputError
from mma_sim.transforms.edits.matches import fallback_count

SHAPE = (1, 3, 640, 640)
TRAINING = {"epochs": 1, "imgsz": 64, "batch": 4, "amp": False, "workers": 0, "plots": False, "device": "cpu"}


@pytest.fixture(scope="module")
def YOLO(tmp_path_factory):
    """Offline, with no analytics and with settings of its own."""
    folder, threads = tmp_path_factory.mktemp("settings"), torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"OFFLINE": "true", "AUTOINSTALL": "false", "CONFIG_DIR": str(folder)}.items():
            patch.setenv(f"YOLO_{name}", value)
        patch.setattr(torch, "save", torch.save)  # it puts its own in this place
        ultralytics = pytest.importorskip("ultralytics")
        switches = {key: False for key, value in ultralytics.settings.items() if value is True}
        ultralytics.settings.update(switches)
        # Even offline, it downloads a font that it lacks.
        font = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"
        shutil.copy(font, ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf")
        yield ultralytics.YOLO
    torch.set_num_threads(threads)


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Eight images, each with a bright square of one of two classes."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for index in range(8):
        pixels = random.integers(0, 100, (64, 64, 3), dtype=np.uint8)
        pixels[16:48, 16:48, index % 2] = 255
        Image.fromarray(pixels).save(tmp_path / "images" / f"{index}.png")
        (tmp_path / "labels" / f"{index}.txt").write_text(f"{index % 2} 0.5 0.5 0.5 0.5\n")
    description = {"path": str(tmp_path), "train": "images", "val": "images", "names": ["red", "green"]}
    description["kpt_shape"] = [17, 3]
    (tmp_path / "data.yaml").write_text(json.dumps(description))
    return str(tmp_path / "data.yaml")


def images(count=4, seed=0):
    coarse = torch.rand(count, 3, 8, 8, generator=torch.Generator().manual_seed(seed))
    return nn.functional.interpolate(coarse, (64, 64), mode="bilinear")


def lively(YOLO, name):
    """With batch norms that suit its weights, or the signal dies out and all outputs are the biases."""
    torch.manual_seed(0)
    yolo = YOLO(f"{name}.yaml")
    norms = [each for each in yolo.model.modules() if isinstance(each, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    with torch.no_grad():
        yolo.model.train()(images(16, seed=1))
    for norm in norms:
        norm.momentum = 0.03
    return yolo


@torch.no_grad()
def predictions(model):
    return deepcopy(model).eval()(images())[0]


def share_of(model, share):
    return Budget(max_latency_ms=share * mma_sim.estimate(model, SHAPE).call_time_us / 1e3)


def activations(model):
    return {type(block.act) for block in model.modules() if hasattr(block, "act")} - {nn.Identity}


def changes(result):
    return Counter(match.change.key for match in result.choice.sites)


def train(yolo, data, tmp_path, **settings):
    """Returns the model that training started from."""
    started = []
    yolo.add_callback("on_train_start", lambda trainer: started.append(deepcopy(trainer.model)))
    yolo.train(data=data, project=str(tmp_path / "runs"), **TRAINING, **settings)
    return started[0]


def assert_starts_from(started, adapted):
    """The class branch is Ultralytics' to fit to the data's classes."""
    expected = {key: value for key, value in adapted.state_dict().items() if not re.search(r"cv3\.\d", key)}
    given = started.state_dict()
    assert given.keys() == adapted.state_dict().keys()
    assert [key for key, value in expected.items() if not torch.equal(value, given[key])] == []
    assert activations(started) == activations(adapted)


def test_the_estimate_of_a_model_is_that_of_its_export(YOLO, tmp_path):
    model = YOLO("yolov8n.yaml").model
    estimate = mma_sim.estimate(model, (1, 3, 64, 64))
    assert [tensor.shape for tensor in estimate.graph.outputs] == [(1, 84, 84)]
    file = mma_sim.estimate(mma_sim.export(model, tmp_path / "model.onnx", (1, 3, 64, 64)))
    assert estimate.call_time_us == pytest.approx(file.call_time_us)
    assert not model.model[-1].export


@pytest.mark.parametrize("name", ["yolov8n", "yolo11n", "yolov8n-seg", "yolov8n-pose"])
def test_by_default_it_gets_relu_and_small_pools_and_still_fuses(YOLO, name):
    model = lively(YOLO, name).model
    yaml, state = deepcopy(model.yaml), torch.get_rng_state()
    result = mma_sim.adapt_with_report(model, SHAPE)
    adapted = result.module
    assert type(adapted) is type(model)
    assert activations(adapted) == {nn.ReLU}
    assert {each.kernel_size for each in adapted.modules() if isinstance(each, nn.MaxPool2d)} == {3}
    assert result.after.call_time_us == pytest.approx(result.choice.estimate.call_time_us, rel=0.02)
    assert any(item.change == "dsc" and "yaml" in item.reason for item in result.choice.left_out)
    torch.testing.assert_close(
        predictions(deepcopy(adapted).fuse(verbose=False)), predictions(adapted), rtol=1e-2, atol=1e-2
    )
    assert (model.yaml, activations(model)) == (yaml, {nn.SiLU})
    assert torch.equal(torch.get_rng_state(), state)
    assert activations(YOLO("yolov8n.yaml").model) == {nn.SiLU}


def test_a_budget_that_the_pools_meet_changes_no_output(YOLO):
    model = lively(YOLO, "yolov8n").model
    pools_only = mma_sim.estimate(mma_sim.adapt(model, SHAPE, changes=["pool-chain"]), SHAPE)
    result = mma_sim.adapt_with_report(model, SHAPE, budget=Budget(max_latency_ms=pools_only.call_time_us / 990))
    assert changes(result) == {"pool-chain": 3}
    assert not result.needs_training
    assert torch.equal(predictions(result.module), predictions(model))


@pytest.mark.parametrize("name", ["yolov8n", "yolo11n"])
def test_from_a_checkpoint_to_a_deployed_model_at_60_percent(YOLO, name, data, tmp_path, mmasim):
    lively(YOLO, name).save(tmp_path / "given.pt")
    yolo = YOLO(tmp_path / "given.pt")
    budget = share_of(yolo.model, 0.6)
    yolo.model = adapted = mma_sim.adapt(yolo.model, SHAPE, budget=budget)
    estimate = mma_sim.estimate(adapted, SHAPE)
    assert estimate.offloads_whole
    assert mma_sim.check(estimate, budget).passed

    assert_starts_from(train(yolo, data, tmp_path), adapted)
    assert activations(yolo.model) == {nn.ReLU}
    assert len(yolo.predict(images(2), verbose=False)) == 2
    assert yolo.val(data=data, imgsz=64, plots=False, project=str(tmp_path / "runs")).names == {0: "red", 1: "green"}
    exported = yolo.export(format="onnx", imgsz=640)
    file = mma_sim.estimate(exported)
    assert file.offloads_whole
    assert file.call_time_us == pytest.approx(mma_sim.estimate(yolo.model, SHAPE).call_time_us, rel=0.02)
    assert mma_sim.check(file, budget).passed
    mmasim("deploy", exported, "-o", "deployed")
    assert "num_classes: 2" in Path("deployed/model.prototxt").read_text()

    # The trained model has fewer classes than its class branch was made for, and can be adapted further.
    assert changes(mma_sim.adapt_with_report(yolo.model, SHAPE, budget=share_of(yolo.model, 0.97)))


def tight_budget(model):
    return share_of(mma_sim.adapt(model, SHAPE), 0.9)


def test_pruning_survives_training_from_a_yaml_and_loads_without_this_package(YOLO, data, tmp_path):
    yolo = lively(YOLO, "yolov8n")
    result = mma_sim.adapt_with_report(yolo.model, SHAPE, budget=tight_budget(yolo.model))
    assert result.meets_budget
    assert changes(result)["prune"]
    assert changes(result)["blocks"]
    assert result.after.call_time_us == pytest.approx(result.choice.estimate.call_time_us)
    assert not any("multiple of 8" in item.reason for item in result.choice.left_out)

    yolo.model = deepcopy(result.module)
    assert_starts_from(train(yolo, data, tmp_path), result.module)
    script = (
        "import sys; sys.modules['mma_sim'] = None\n"
        "import ultralytics\n"
        "model = ultralytics.YOLO(sys.argv[1]).model\n"
        "print(type(model.model[0].act).__name__, sum(weight.numel() for weight in model.parameters()))"
    )
    command = [sys.executable, "-c", script, str(yolo.trainer.last)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ).stdout
    assert printed.split()[-2:] == ["ReLU", str(sum(weight.numel() for weight in yolo.model.parameters()))]


def test_predict_uses_the_adapted_model_after_it_has_used_the_original(YOLO):
    yolo = lively(YOLO, "yolov8n")
    adapted = mma_sim.adapt(yolo.model, SHAPE)
    yolo.predict(images(1), verbose=False)
    yolo.model = adapted
    yolo.predict(images(1), verbose=False)
    assert activations(yolo.predictor.model.model) == {nn.ReLU}


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("yolov8n-seg", "0.25 0.25 0.75 0.25 0.75 0.75 0.25 0.75"),
        ("yolov8n-pose", "0.5 0.5 0.5 0.5" + " 0.5 0.5 2" * 17),
    ],
    ids=["seg", "pose"],
)
def test_a_tail_with_no_detection_layer_is_left_for_deploy(YOLO, name, label, data, tmp_path, mmasim):
    for index, path in enumerate(sorted((tmp_path / "labels").iterdir())):
        path.write_text(f"{index % 2} {label}\n")
    yolo = lively(YOLO, name)
    budget = share_of(yolo.model, 0.6)
    with pytest.warns(UserWarning, match="meets the budget only once deployed"):
        yolo.model = adapted = mma_sim.adapt(yolo.model, SHAPE, budget=budget)
    assert_starts_from(train(yolo, data, tmp_path), adapted)
    assert fallback_count(mma_sim.estimate(yolo.model, SHAPE)) == 1
    mmasim("deploy", yolo.export(format="onnx", imgsz=640), "-o", "deployed")
    deployed = mma_sim.estimate("deployed/model.onnx")
    assert deployed.offloads_whole
    assert mma_sim.check(deployed, budget).passed


@pytest.mark.parametrize("name", ["yolov9t", "yolo26n"])
def test_other_families_take_what_their_yamls_can_state(YOLO, name):
    """One has blocks with an activation of their own, and the other has a second head."""
    model = YOLO(f"{name}.yaml").model
    result = mma_sim.adapt_with_report(model, SHAPE, budget=share_of(model, 0.1))
    assert changes(result)["relu"]
    assert result.after.call_time_us == pytest.approx(result.choice.estimate.call_time_us, rel=0.02)


def test_keeping_one_activation_keeps_them_all_and_says_why(YOLO):
    model = YOLO("yolov8n.yaml").model
    for budget in (None, share_of(model, 0.6)):
        result = mma_sim.adapt_with_report(model, SHAPE, budget=budget, keep=["model.0"])
        assert activations(result.module) == {nn.SiLU}
        assert any(item.change == "relu" and "one activation" in item.reason for item in result.choice.left_out)


def test_a_stored_plan_rebuilds_the_model(YOLO, tmp_path):
    model = lively(YOLO, "yolo11n").model
    result = mma_sim.adapt_with_report(model, SHAPE, budget=tight_budget(model))
    result.plan.save(tmp_path / "plan.json")
    rebuilt = mma_sim.apply_changes(YOLO("yolo11n.yaml").model, tmp_path / "plan.json")
    rebuilt.load_state_dict(result.module.state_dict())
    assert rebuilt.yaml == result.module.yaml
    assert torch.equal(predictions(rebuilt), predictions(result.module))
    assert mma_sim.adapt(model, plan=tmp_path / "plan.json").yaml == result.module.yaml


def test_an_old_plan_that_no_yaml_can_state_opens_with_a_warning(YOLO):
    with pytest.warns(UserWarning, match=r"train\(\) would lose them"):
        rebuilt = mma_sim.apply_changes(YOLO("yolov8n.yaml").model, [{"change": "dsc", "modules": ["model.3.conv"]}])
    assert isinstance(rebuilt.model[3].conv, nn.Sequential)


def test_what_the_command_advises_is_what_it_adapts(YOLO, mmasim):
    Path("net.py").write_text("from ultralytics import YOLO\ndef build():\n    return YOLO('yolov8n.yaml').model\n")
    limit_ms = share_of(YOLO("yolov8n.yaml").model, 0.6).max_latency_ms
    mmasim("advise", "net.py:build", "--size", "640x640", "--max-latency-ms", limit_ms, "-o", "plan.json")
    mmasim("adapt", "net.py:build", "--plan", "plan.json", "-o", "adapted")
    planned_us = json.loads(Path("plan.json").read_text())["after"]["call_time_us"]
    assert mma_sim.estimate("adapted/model.onnx").call_time_us == pytest.approx(planned_us, rel=0.02)


def test_the_command_feeds_it_pixels_from_0_to_1(YOLO, data, mmasim):
    Path("net.py").write_text("from ultralytics import YOLO\ndef build():\n    return YOLO('yolov8n.yaml').model\n")
    lowest = []

    def watch(module, arguments):
        if getattr(module, "in_channels", 0) == 3 and type(arguments[0]) is torch.Tensor:
            lowest.append(float(arguments[0].min()))

    with nn.modules.module.register_module_forward_pre_hook(watch):
        output = mmasim("adapt", "net.py:build", "--size", "64x64", "--data", "images", "-o", "adapted").output
    assert "After fitting the new layers" in output
    assert min(lowest) == 0


def test_samples_and_distillation_bring_the_outputs_closer(YOLO):
    model = lively(YOLO, "yolov8n").model
    samples = [images(8, seed) for seed in range(2, 8)]
    result = mma_sim.adapt_with_report(model, SHAPE, budget=tight_budget(model), samples=samples, distil_steps=8)
    unfitted = mma_sim.adapt(model, plan=result.plan)
    assert result.meets_budget
    assert result.recovery.distilled.relative_error < result.recovery.changed.relative_error
    errors = [(predictions(each) - predictions(model)).norm() for each in (result.module, unfitted)]
    assert errors[0] < errors[1]


def test_models_that_train_would_not_keep_are_refused(YOLO):
    yolo = YOLO("yolov8n.yaml")
    with pytest.raises(InputError, match=r"YOLO\(...\).model"):
        mma_sim.adapt(yolo, SHAPE)
    with pytest.raises(InputError, match="is fused"):
        mma_sim.adapt(deepcopy(yolo.model).fuse(verbose=False), SHAPE)
    yolo.model.model[1].act = nn.GELU()
    with pytest.raises(InputError, match="not what its yaml builds"):
        mma_sim.adapt(yolo.model, SHAPE)
