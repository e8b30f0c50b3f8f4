"""The scheme of stored files. What an earlier release accepted must open with the same meaning."""

import pickle
import shutil
import tomllib
from pathlib import Path

import pytest

import mma_sim
from mma_sim import InputError, stored
from mma_sim.transforms.pytorch.programs import ForwardStep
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
    written, recipe = tomllib.loads(path.read_text()), mma_sim.load_recipe(path).to_dict()
    del written["format_version"]
    assert {key: recipe[key] for key in written} == written


def renaming(old, new):
    return lambda values: {new if key == old else key: value for key, value in values.items()}


THIRD_VERSION = stored.FileFormat(
    stored.StoredTable({"last_name": stored.text, "flags": stored.list_of(stored.switch)}, required=["last_name"]),
    migrations=[renaming("first_name", "second_name"), renaming("second_name", "last_name")],
    is_hand_typed=True,
)


@pytest.mark.parametrize(
    "values",
    [{"First Name": "x"}, {"Format-Version": "2", "second-name": "x"}, {**THIRD_VERSION.header, "last_name": "x"}],
)
def test_a_file_takes_each_migration_after_its_own_version(values):
    assert THIRD_VERSION.read(values, "file") == {"last_name": "x"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"format_version": 4, "newer": 1}, "it has format version 4, and this mmasim reads up to 3; upgrade mmasim"),
        ({"format_version": True}, "format_version must be a whole number from 1, not True"),
        ({"format_version": 3, "first_name": "x"}, "unknown key 'first_name'; did you mean 'last_name'?"),
        ({"last_name": "x", "Last-Name": "y"}, "'last_name' is given twice"),
        ({"flags": []}, "it lacks last_name"),
        ({"flags": [True, "no"]}, "flags entry 2 must be true or false, without quotes, not 'no'"),
        ({"last_name": [0] * 10**5}, "last_name must be text in quotes, not [0, 0, 0, 0, 0, 0, ...]"),
    ],
)
def test_a_message_names_the_file_the_key_and_the_cause(values, message):
    with pytest.raises(InputError) as raised:
        THIRD_VERSION.read(values, "file")
    assert str(raised.value) == f"file: {message}"


def test_a_version_1_constant_at_the_edge_of_its_range_still_opens(tmp_path):
    (tmp_path / "old.toml").write_text('base = "am62a"\n[constants]\nhost_ns_per_value = 1e-6')
    assert mma_sim.load_target(tmp_path / "old.toml").constants["host_ns_per_byte"] == 1e-6


def test_a_plan_keeps_every_setting_that_it_was_made_with(tmp_path):
    settings = {"deny": ("Relu",), "layers_16bit": ("conv0",), "arm_threads": 1, "detection_layer": False}
    plan = mma_sim.choose_changes(chain(tmp_path / "chain.onnx"), target="am62a", tidl="10.0", **settings).change_plan
    plan.save(tmp_path / "plan.json")
    assert mma_sim.load_change_plan(tmp_path / "plan.json") == plan
    assert plan.deployment == {"target": "am62a", "tidl": "10.0", "bits": 8, **settings}


def test_a_step_that_an_earlier_release_pickled_in_an_adapted_module_loads():
    step = ForwardStep("x", "placeholder", 0, (), {})
    earlier = pickle.dumps(step, protocol=2).replace(b"\nForwardStep\n", b"\nStep\n")
    assert b"ForwardStep" not in earlier and pickle.loads(earlier) == step
