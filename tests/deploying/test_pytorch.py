"""Models that have to be exported first."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import mma_sim
from tests.deploying.folders import read_json, run
from tests.training.tiny import NETWORK, scene

CHECKPOINT = Path(__file__).parents[1] / "training" / "stored" / "checkpoint-v1.pt"


def test_a_checkpoint_knows_its_mean_and_scale(mmasim, tmp_path):
    (tmp_path / "net.py").write_text(NETWORK)
    options = ["--head", "resize", "--uint8-input", "--uint8-labels", "--layers-16bit", "0"]
    mmasim("deploy", CHECKPOINT, "--model", "net.py:build", "-o", "out", *options)
    pixels, mask = scene(100)
    (labels,) = run(tmp_path / "out/model.onnx", image=pixels.transpose(2, 0, 1)[None])
    assert (labels[0, 0] == mask).mean() > 0.9
    model = onnx.load(tmp_path / "out/model.onnx")
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor).ravel() for tensor in model.graph.initializer}
    _, add, mul, _, relu, *_ = model.graph.node
    assert constants[add.input[1]] == pytest.approx([-123.675, -116.28, -103.53])
    assert 1 / constants[mul.input[1]] == pytest.approx([58.395, 57.12, 57.375])
    options = read_json(tmp_path / "out/options.json")
    assert options["advanced_options:output_feature_16bit_names_list"] == relu.output[0]


def test_a_function_takes_its_options_and_its_modules_names(mmasim, tmp_path):
    (tmp_path / "net.py").write_text(NETWORK)
    text = mmasim("deploy", "net.py:build", "--size", "32x24", "--classes", 7, "--weights-16bit", 4, "-o", "out").stdout
    assert "give --mean and --scale" in " ".join(text.split())
    assert run(tmp_path / "out/model.onnx", image=np.zeros((1, 3, 24, 32), np.float32))[0].shape == (1, 7, 12, 16)
    assert read_json(tmp_path / "out/options.json")["advanced_options:params_16bit_names_list"] == "output"


def test_a_built_in_is_for_timing_only(tmp_path):
    result = mma_sim.deploy("fastscnn", tmp_path, size="128x64", options={"classes": 3})
    assert result.before.model == "fastscnn"
    assert "untrained" in result.notes[0]
    assert result.after.graph.inputs[0].shape == (1, 3, 64, 128)


def test_a_modules_layers_go_by_the_names_that_an_estimate_shows(tmp_path):
    lists = {"layers_16bit": "context.blocks.1.add", "weights_16bit": "detail.0.norm", "deny": "detail.1.depthwise.*"}
    estimate = mma_sim.estimate("fastscnn", size="128x64", **lists)
    result = mma_sim.deploy("fastscnn", tmp_path, target=estimate.deployment, size="128x64")
    writers = {node.output[0]: node.name for node in onnx.load(tmp_path / "model.onnx").graph.node}
    assert writers[result.options["advanced_options:output_feature_16bit_names_list"]] == "/context/blocks/blocks.1/Add"
    assert writers[result.options["advanced_options:params_16bit_names_list"]].startswith("/detail/detail.0/")
    denied = result.options["deny_list:layer_name"].split(",")
    assert denied and all(name.startswith("/detail/detail.1/depthwise/") for name in denied)
    for each in (estimate, result.after):
        assert sum(layer.on_arm and layer.op == "Conv" for layer in each.layers) == 1
