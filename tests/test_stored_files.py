"""Budgets and recipes that an earlier release accepted must open with the same meaning."""

import shutil
import tomllib
from pathlib import Path

import mma_sim
from tests.small_models import chain, with_arm_layers

TESTS = Path(__file__).parent


def test_a_version_1_budget_opens_whole(tmp_path):
    with_arm_layers(tmp_path / "arm.onnx")
    chain(tmp_path / "chain.onnx", layers=4)
    first, second = mma_sim.load_workloads(shutil.copy(TESTS / "analysis/stored/budget_version_1.toml", tmp_path))
    assert second.budget == mma_sim.Budget(2, 12.5, 0.85, 6, 30, 40, 5000, 0.6, 7000, 2)
    assert first.budget.limits == second.budget.limits | {"cameras": 4}
    assert first.model.graph.inputs[0].shape == (1, 8, 48, 64)
    assert [(layer.name, layer.arm_time_us) for layer in first.model.layers if layer.on_arm] == [("pool0", 350)]
    assert [layer.weight_bytes for layer in first.model.layers if layer.macs] == [2 * 584, 2 * 584]
    assert [(layer.name, layer.bits) for layer in second.model.layers if layer.macs] == [("conv1", 16), ("conv2", 16)]
    assert second.model.batch == 2


def test_a_version_1_recipe_opens_whole():
    path = TESTS / "training/stored/recipe-v1.toml"
    stored, recipe = tomllib.loads(path.read_text()), mma_sim.load_recipe(path).to_dict()
    del stored["format_version"]
    assert {key: recipe[key] for key in stored} == stored
