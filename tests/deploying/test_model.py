"""model.onnx: its form, its function, and the bytes at its ends."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import mma_sim
from mma_sim import Deployment, InputError
from mma_sim.compiler.releases import RELEASES
from mma_sim.transforms.onnx import additions
from tests.deploying.folders import SHAPE, read_json, run, segmenter
from tests.onnx_builder import OnnxBuilder

CASES = Path(__file__).parents[1] / "onnx_cases"
MEAN, DEVIATION = np.array([120.0, 110.0, 100.0]), np.array([58.0, 57.0, 56.0])
PIXELS = np.random.default_rng(1).integers(0, 256, SHAPE, np.uint8)
IMAGE = ((PIXELS - MEAN[:, None, None]) / DEVIATION[:, None, None]).astype(np.float32)
BYTES = {"uint8_input": True, "mean": "120,110,100", "scale": "1/58,1/57,1/56"}


def ops_of(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize("tidl", RELEASES)
def test_a_dynamic_file_becomes_one_that_the_release_reads(tidl, tmp_path):
    net = segmenter(shape=("batch", 3, "height", "width"), opset=21)
    scores = net.nodes[-1].output[0]
    net.op("Reshape", scores, net.op("Concat", net.op("Slice", net.op("Shape", scores), [0], [2]), [-1], axis=0))
    original = net.model()
    untouched = original.SerializeToString()
    result = mma_sim.deploy(original, tmp_path, SHAPE, Deployment(tidl=tidl))

    path = tmp_path / "model.onnx"
    written = onnx.load(path)
    onnx.checker.check_model(written, full_check=True)
    assert written.opset_import[0].version <= RELEASES[tidl].max_opset
    assert written.ir_version <= RELEASES[tidl].max_ir_version
    assert set(ops_of(path)) == {"Conv", "Relu", "MaxPool", "Reshape"}
    infos = [*written.graph.input, *written.graph.value_info, *written.graph.output]
    shapes = {info.name: [side.dim_value for side in info.type.tensor_type.shape.dim] for info in infos}
    assert all(shapes[node.output[0]] and all(shapes[node.output[0]]) for node in written.graph.node)
    np.testing.assert_allclose(run(path, image=IMAGE)[0], run(original, image=IMAGE)[0], atol=1e-5)
    again = mma_sim.estimate(path, tidl=tidl)
    assert not again.plan.file_problems
    assert again.offloads_whole
    assert not result.before.offloads_whole
    assert again.call_time_us == result.after.call_time_us
    assert original.SerializeToString() == untouched


@pytest.mark.parametrize("case", ["if_on_shape", "local_function", "initializers_as_inputs", "weights_in_constant"])
def test_the_file_holds_just_the_nodes_that_were_estimated(case, tmp_path):
    result = mma_sim.deploy(CASES / f"{case}.onnx", tmp_path)
    written = onnx.load(tmp_path / "model.onnx").graph
    assert [node.name for node in written.node] == [node.name for node in result.after.graph.nodes]
    assert len(written.input) == 1


def test_a_lowered_operator_leaves_no_shape_arithmetic(tmp_path):
    net = OnnxBuilder(opset=23)
    tokens = net.input((1, 2, 6, 8))
    net.op("Attention", tokens, tokens, tokens)
    result = mma_sim.deploy(net.model(), tmp_path)
    assert ops_of(tmp_path / "model.onnx") == [node.op for node in result.after.graph.nodes]
    assert not {"Attention", "Shape"} & set(ops_of(tmp_path / "model.onnx"))


def test_a_shape_that_depends_on_the_data_is_not_fixed(tmp_path):
    net = OnnxBuilder()
    net.op("Shape", net.op("NonZero", net.op("Relu", net.input((1, 8)))))
    mma_sim.deploy(net.model(), tmp_path)
    assert run(tmp_path / "model.onnx", x=np.ones((1, 8), np.float32))[0].tolist() == [2, 8]
    assert run(tmp_path / "model.onnx", x=np.zeros((1, 8), np.float32))[0].tolist() == [2, 0]


def test_start_and_end_cut_the_file(tmp_path):
    mma_sim.deploy(segmenter().model(), tmp_path, start="body", end="/body/act/Relu")
    assert ops_of(tmp_path / "model.onnx") == ["Conv", "Relu"]
    assert read_json(tmp_path / "settings.json")["inputs"] == {"t1": {"shape": [1, 8, 32, 48], "dtype": "float32"}}


def test_bytes_in_and_labels_out(tmp_path):
    original = segmenter().model()
    mma_sim.deploy(original, tmp_path, uint8_labels=True, **BYTES)
    ops = ops_of(tmp_path / "model.onnx")
    assert (ops[:3], ops[-2:]) == (["Cast", "Add", "Mul"], ["ArgMax", "Cast"])
    (labels,) = run(tmp_path / "model.onnx", image=PIXELS)
    assert labels.dtype == np.uint8
    assert len(np.unique(labels)) > 1
    np.testing.assert_array_equal(labels, run(original, image=IMAGE)[0].argmax(1, keepdims=True))


def test_an_image_with_its_channels_last(tmp_path):
    net = OnnxBuilder()
    x = net.op("Transpose", net.input((1, 32, 48, 3)), perm=[0, 3, 1, 2])
    net.op("Transpose", net.conv(x, 3, 5), perm=[0, 2, 3, 1])
    mma_sim.deploy(net.model(), tmp_path, uint8_labels=True, **BYTES)
    (scores,) = run(net.model(), x=IMAGE.transpose(0, 2, 3, 1))
    (labels,) = run(tmp_path / "model.onnx", x=PIXELS.transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(labels, scores.argmax(3, keepdims=True))


def test_a_classifier_gives_one_label(tmp_path):
    net = segmenter()
    net.op("Flatten", net.op("GlobalAveragePool", net.nodes[-1].output[0]))
    mma_sim.deploy(net.model(), tmp_path, uint8_labels=True)
    assert run(tmp_path / "model.onnx", image=IMAGE)[0].tolist() == [[run(net.model(), image=IMAGE)[0].argmax()]]


def test_a_model_that_ends_in_argmax_gains_only_the_cast(tmp_path):
    net = segmenter(classes=256)
    net.op("ArgMax", net.nodes[-1].output[0], axis=1)
    mma_sim.deploy(net.model(), tmp_path / "once", uint8_labels=True, **BYTES)
    assert ops_of(tmp_path / "once/model.onnx")[-3:] == ["Conv", "ArgMax", "Cast"]
    again = mma_sim.deploy(tmp_path / "once/model.onnx", tmp_path / "twice", uint8_input=True, uint8_labels=True)
    assert ops_of(tmp_path / "twice/model.onnx") == ops_of(tmp_path / "once/model.onnx")
    assert not again.savings


def test_a_hinted_saving_is_what_choosing_the_option_saves(tmp_path):
    model = segmenter(shape=(1, 3, 128, 128)).model()
    plain = mma_sim.deploy(model, tmp_path)
    hints = {saving.option: saving.saving_us for saving in plain.savings if not saving.chosen}
    for option, settings in (("uint8_input", BYTES), ("uint8_labels", {"uint8_labels": True})):
        result = mma_sim.deploy(model, tmp_path, **settings)
        saved_us = plain.after.call_time_us - mma_sim.estimate(tmp_path / "model.onnx").call_time_us
        assert (option, True, pytest.approx(saved_us)) in result.savings
        assert hints[option] == pytest.approx(saved_us)
        assert saved_us


def test_a_wrong_edit_is_caught_and_nothing_is_written(tmp_path, monkeypatch):
    def add_input_without_the_mean(model, image, normalisation):
        additions.add_uint8_input(model, image, normalisation._replace(mean=(0.0,)))

    monkeypatch.setattr("mma_sim.deploying.savings.add_uint8_input", add_input_without_the_mean)
    for uint8_labels in (False, True):
        with pytest.raises(InputError, match="would differ from the original's"):
            mma_sim.deploy(segmenter().model(), tmp_path / "out", uint8_labels=uint8_labels, **BYTES)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        (257, "--uint8-labels", "up to 256 classes, and this model has 257"),
        (1, "--uint8-labels", "two or more classes"),
        (5, "--uint8-input", "needs --mean and --scale"),
        (5, "--mean 0.485,0.456,0.406", "give 123.675,116.28,103.53"),
        (5, "--scale 58.4", "give 1/58.4"),
        (5, "--mean 1,2", "has 2 values"),
        (5, "--mean nan", "from 0 to 255"),
        (5, "--scale 1/0", "takes numbers"),
        (5, "--layers-16bit stme", "did you mean 'stem'"),
        (5, "--model net.py:build", "only to a checkpoint"),
    ],
)
def test_bad_options_are_refused(classes, options, message, mmasim, tmp_path):
    segmenter(classes).save(tmp_path / "net.onnx")
    assert message in mmasim("deploy", "net.onnx", "-o", "out", *options.split(), status=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_model_without_weights_is_refused(tmp_path, networks_folder):
    net = OnnxBuilder()
    net.op("Conv", net.input(SHAPE), net.input((8, 3, 1, 1), "weight"))
    absent = networks_folder / "resnet18.onnx"
    unread = onnx.load(absent, load_external_data=False)
    for model in (absent, unread, CASES / "stripped_weights.onnx", net.model()):
        with pytest.raises(InputError, match="lacks its weights"):
            mma_sim.deploy(model, tmp_path / "out")


def test_an_input_type_that_tidl_cannot_take_is_refused(tmp_path):
    net = OnnxBuilder()
    net.op("Relu", net.input(SHAPE, dtype="float64"))
    with pytest.raises(InputError, match=r"cannot compile .*float64"):
        mma_sim.deploy(net.model(), tmp_path)


def test_a_node_that_the_releases_opset_lacks_is_named(tmp_path):
    net = OnnxBuilder(opset=16)
    net.op("GridSample", net.input(SHAPE), net.weight(1, 4, 4, 2), name="warp")
    with pytest.raises(InputError, match=r"up to opset 11 .* 'warp' \(GridSample\)"):
        mma_sim.deploy(net.model(), tmp_path, target=Deployment(tidl="8.6"))


def test_a_budget_holds_the_rewrites_back_and_gets_its_verdict(mmasim, tmp_path):
    net = OnnxBuilder()
    net.conv(net.conv(net.input((1, 64, 64, 64)), 64, 8, kernel=1), 8, 64, kernel=1)
    net.save(tmp_path / "net.onnx")
    free = json.loads(mmasim("deploy", "net.onnx", "-o", "out", "--format", "json").stdout)
    assert free["after"]["weight_bytes"] > 2048 > free["before"]["weight_bytes"]
    assert free["verdict"] is None
    assert "PASS" in mmasim("deploy", "net.onnx", "-o", "out", "--max-weight-kb", 2).stdout
    assert ops_of(tmp_path / "out/model.onnx") == ["Conv", "Conv"]


def test_an_onnx_file_needs_no_torch(tmp_path):
    segmenter().save(tmp_path / "net.onnx")
    program = "import sys; sys.modules['torch'] = None; from mma_sim.cli import main; main()"
    command = [sys.executable, "-c", program, "deploy", tmp_path / "net.onnx", "-o", tmp_path / "out", "--format=json"]
    document = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert sorted(document["files"]) == sorted(path.name for path in (tmp_path / "out").iterdir())
    assert document["after"]["call_time_us"] < document["before"]["call_time_us"]


def test_the_terminal_names_and_times_each_fallback(mmasim, tmp_path):
    net = segmenter()
    net.op("LRN", net.op("Softsign", net.nodes[-1].output[0], name="soften"), size=3, name="normalise")
    net.save(tmp_path / "net.onnx")
    fallbacks = json.loads(mmasim("deploy", "net.onnx", "-o", "my out", "--format", "json").stdout)["fallbacks"]
    assert [fallback["layer"] for fallback in fallbacks] == ["soften", "normalise"]
    text = mmasim("deploy", "net.onnx", "-o", "my out").stdout
    for fallback in fallbacks:
        assert fallback["layer"] in text
        assert f"{fallback['arm_time_us']:.1f} us" in text
    assert text.endswith("python3 'my out/compile_model.py' IMAGE_FOLDER\n")


@pytest.mark.parametrize("takes_channels_last", [False, True])
@pytest.mark.parametrize("gives_channels_last", [False, True])
def test_labels_are_of_the_classes_whatever_the_layouts(takes_channels_last, gives_channels_last, tmp_path):
    net, image = OnnxBuilder(), IMAGE.transpose(0, 2, 3, 1) if takes_channels_last else IMAGE
    x = net.input(image.shape)
    scores = net.conv(net.op("Transpose", x, perm=[0, 3, 1, 2]) if takes_channels_last else x, 3, 5)
    net.op("Relu", net.op("Transpose", scores, perm=[0, 2, 3, 1]) if gives_channels_last else scores)
    source = net.save(tmp_path / "source.onnx")
    mma_sim.deploy(source, tmp_path / "out", uint8_labels=True)
    expected = run(source, x=image)[0].argmax(3 if gives_channels_last else 1, keepdims=True)
    np.testing.assert_array_equal(run(tmp_path / "out" / "model.onnx", x=image)[0], expected)


@pytest.mark.parametrize("settings", [{}, BYTES, {"uint8_labels": True}])
@pytest.mark.parametrize("keeps_float32_ends", [False, True])
def test_a_float16_model_becomes_float32(keeps_float32_ends, settings, tmp_path):
    exact = segmenter().save(tmp_path / "exact.onnx")
    half = convert_float_to_float16(onnx.load(exact), keep_io_types=keeps_float32_ends)
    result = mma_sim.deploy(half, tmp_path / "out", **settings)
    assert result.after.offloads_whole and not result.after.plan.file_problems
    written = onnx.load(tmp_path / "out" / "model.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert onnx.TensorProto.FLOAT16 not in {info.type.tensor_type.elem_type for info in written.graph.value_info}
    (found,), (scores,) = run(written, image=PIXELS if settings is BYTES else IMAGE), run(exact, image=IMAGE)
    if "uint8_labels" in settings:
        assert (found[:, 0] == scores.argmax(1)).mean() > 0.99
    else:
        np.testing.assert_allclose(found, scores, atol=2e-3)


@pytest.mark.parametrize(("tidl", "is_said"), [("11.0", True), ("11.02", False)])
def test_it_is_said_if_the_original_could_not_be_compiled(tidl, is_said, tmp_path):
    notes = mma_sim.deploy(segmenter(opset=20).model(), tmp_path, target=Deployment(tidl=tidl)).notes
    assert any("cannot compile the original, since its opset is 20" in note for note in notes) == is_said
