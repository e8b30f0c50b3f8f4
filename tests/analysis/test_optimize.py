"""`optimize` on files as users have them. Each model has a layer that TIDL refuses, so no test rests on a constant."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import mma_sim
from mma_sim.analysis.edits.survey import Survey
from mma_sim.analysis.optimizer import agreement, onnx_file
from mma_sim.analysis.rewrites import arrays
from mma_sim.analysis.rewrites.merges import IN_SERIES
from tests.analysis.rewrite_cases import Net, assert_same_function
from tests.onnx_builder import value_info


def yolo(shape=(1, 3, 32, 32), end=2**63 - 1, **settings):
    """YOLOv5's first Focus stem and its SPP block."""
    net = Net(**settings)
    x = net.input(shape)
    corners = [net.every_other(x, [2, 3], corner, end) for corner in ((0, 0), (1, 0), (0, 1), (1, 1))]
    x = net.op("Relu", net.conv(net.op("Concat", *corners, axis=1), 12, 8))
    pools = [net.op("MaxPool", x, kernel_shape=[side] * 2, pads=[side // 2] * 4) for side in (5, 9, 13)]
    net.conv(net.op("Concat", x, *pools, axis=1), 32, 8, kernel=1)
    return net


def even_kernel(shape=(1, 3, 12, 12), **attributes):
    net = Net()
    net.conv(net.input(shape), 3, 4, kernel=4, **attributes)
    return net


def ops(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def changes(result):
    return {rewrite.change for rewrite in result.rewrites}


@pytest.fixture
def files(tmp_path):
    return tmp_path / "model.onnx", tmp_path / "out.onnx"


def test_a_yolo_stem_and_spp_come_off_the_arm_cores(files):
    source, output = files
    result = mma_sim.optimize(yolo().save(source), output)
    assert (len(result.before.incomplete_layers), result.after.complete) == (7, True)
    assert {"space-to-depth", "pool-chain"} <= changes(result)
    assert ops(output).count("MaxPool") == 6  # one chain serves all three windows
    assert_same_function(source, output)
    assert result.after.time_us == mma_sim.estimate(output).time_us
    assert sum(rewrite.saving_us for rewrite in result.rewrites) == pytest.approx(result.saving_us)
    assert not mma_sim.optimize(output).rewrites


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(3, 3, 0), (6, 6, 0), (4, 2, 1)])
def test_other_max_pools_come_off_the_arm_cores(files, kernel, stride, pad):
    source, output = files
    net = Net()
    net.op("MaxPool", net.input((1, 2, 19, 20)), kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[pad] * 4)
    result = mma_sim.optimize(net.save(source), output)
    assert (result.before.complete, result.after.complete) == (False, True)
    assert_same_function(source, output)


def test_a_target_file_is_not_written_over(files, tmp_path):
    target = tmp_path / "board.toml"
    shutil.copy(Path(__file__).parents[1] / "targets" / "stored" / "version_1.toml", target)
    with pytest.raises(mma_sim.InputError, match="it is an input"):
        mma_sim.optimize(mma_sim.estimate(yolo().save(files[0]), target=target), target)


def test_the_rest_of_the_model_is_untouched(files):
    source, output = files
    net = even_kernel()
    net.op("Neg", "x", name="dead")
    model = onnx.shape_inference.infer_shapes(net.model(net.conv("t0", 4, 4, name="kept")))
    model.doc_string, model.graph.node[-1].doc_string = "mine", "a note"
    onnx.helper.set_model_props(model, {"classes": "road,car"})
    onnx.save(model, source)
    mma_sim.optimize(source, output)
    rewritten = onnx.load(output)
    assert rewritten.graph.node[1:] == model.graph.node[1:]
    assert rewritten.graph.initializer[:2] == model.graph.initializer[2:]
    assert [tuple(tensor.dims) for tensor in rewritten.graph.initializer[2:]] == [(4, 3, 5, 5), (4,)]
    for field in ("node", "initializer"):
        rewritten.graph.ClearField(field)
        model.graph.ClearField(field)
    assert rewritten == model


@pytest.mark.parametrize("bias", [False, True])
def test_a_biased_kx1_before_a_padded_1xk_keeps_its_border(files, bias):
    source, output = files
    net = Net()
    x = net.window(net.input((1, 128, 6, 6)), 128, 128, (3, 1), group=128, bias=bias)
    net.window(x, 128, 128, (1, 3), group=128)
    estimate = mma_sim.estimate(net.save(source))
    file = onnx_file.OnnxFile(estimate.graph)
    (edit,) = IN_SERIES.find(Survey(estimate))
    assert file.objection(edit) is None
    file.apply([edit])
    onnx.save(file.finished(), output)
    assert ops(output) == ["Conv", "Add"][: 1 + bias]
    assert_same_function(source, output)


@pytest.mark.parametrize("other_use", ["output", "reader", "relu"])
def test_convolutions_do_not_merge_over_a_map_with_another_use(files, other_use):
    net = Net()
    middle = net.conv(net.input((1, 4, 8, 8)), 4, 4, group=4)
    last = net.conv(net.op("Relu", middle) if other_use == "relu" else middle, 4, 4, kernel=1)
    extra = {"output": [middle], "reader": [net.op("Tanh", middle)] if other_use == "reader" else [], "relu": []}
    assert not list(IN_SERIES.find(Survey(mma_sim.estimate(net.save(files[0], last, *extra[other_use])))))


def test_a_map_whose_shape_is_read_stays(files):
    source, output = files
    net = Net()
    corners = [net.every_other(net.input((1, 3, 8, 8)) if i == 0 else "x", [2, 3], divmod(i, 2)) for i in range(4)]
    ones = net.op("ConstantOfShape", net.op("Shape", corners[0]))
    stem = net.op("Concat", *corners, axis=1)
    result = mma_sim.optimize(net.save(source, stem, net.op("Concat", stem, ones, axis=1)), output)
    assert [item.reason for item in result.skipped] == ["another node reads the shape of a map that it would remove"]
    assert_same_function(source, output)


def test_a_shared_or_transposed_weight_stays_right_for_each_reader(files):
    source, output = files
    net = Net()
    x, weight = net.input((1, 4, 12, 12)), net.weight(4, 4, 4, 4, name="shared")
    turned = net.op("Transpose", weight, perm=[1, 0, 3, 2])
    outputs = [net.op("Conv", x, weight, strides=[4, 4]), net.op("Conv", net.op("Tanh", x), turned)]
    assert changes(mma_sim.optimize(net.save(source, *outputs), output)) == {"pad-kernel"}
    assert "Transpose" not in ops(output)
    assert onnx.load(output).graph.initializer[0] == net.initializers[0]
    assert_same_function(source, output)


def test_half_precision_stays_half(files):
    source, output = files
    net = yolo()
    net.inputs[0] = value_info("x", (1, 3, 32, 32), "float16")
    for index, tensor in enumerate(net.initializers):
        if tensor.data_type == onnx.TensorProto.FLOAT:
            net.initializers[index] = numpy_helper.from_array(numpy_helper.to_array(tensor).astype("f2"), tensor.name)
    assert mma_sim.optimize(net.save(source), output).after.complete
    assert {tensor.data_type for tensor in onnx.load(output).graph.initializer} == {onnx.TensorProto.FLOAT16}
    assert_same_function(source, output, tolerance=5e-3)


def test_quantised_layers_are_left_alone(files):
    source, output = files
    net = Net()
    x = net.op("DequantizeLinear", net.op("QuantizeLinear", net.input((1, 3, 12, 12)), 0.05), 0.05)
    weight = net.op("DequantizeLinear", net.constant(net.random.integers(-99, 99, (4, 3, 4, 4)), np.int8), 0.01)
    result = mma_sim.optimize(net.save(source, net.op("Conv", x, weight)), output)
    assert not result.rewrites
    assert "quantised" in result.skipped[0].reason
    assert onnx.load(output) == onnx.load(source)


def test_before_ir_4_new_weights_are_listed_as_inputs(files):
    source, output = files
    net = even_kernel()
    net.opset = 8
    net.inputs += [value_info(tensor.name, tensor.dims) for tensor in net.initializers]
    model = onnx.shape_inference.infer_shapes(net.model())
    model.ir_version = 3
    onnx.save(model, source)
    assert mma_sim.optimize(source, output).after.complete
    onnx.checker.check_model(output)
    assert_same_function(source, output)


def test_dynamic_dimensions_stay_dynamic(files):
    source, output = files
    yolo(("batch", 3, "height", "width")).save(source)
    assert mma_sim.optimize(mma_sim.estimate(source, size="32x32"), output).after.complete
    old, new = onnx.load(source).graph, onnx.load(output).graph
    assert (new.input, new.output) == (old.input, old.output)
    assert_same_function(source, output, (3, 3, 18, 46))


def global_pool(shape):
    net = Net()
    net.op("GlobalMaxPool", net.input(shape))
    return net


@pytest.mark.parametrize(
    "build",
    [global_pool, lambda shape: yolo(shape, end=32), lambda shape: even_kernel(shape, stride=2, auto_pad="SAME_UPPER")],
)
def test_a_rewrite_for_one_size_needs_fixed_planes_but_not_a_fixed_batch(files, build):
    source, output = files
    build((1, 3, "height", "width")).save(source)
    result = mma_sim.optimize(mma_sim.estimate(source, size="32x32"), output)
    assert "dynamic dimensions" in result.skipped[0].reason
    assert_same_function(source, output, (1, 3, 40, 35 if build is global_pool else 36))
    assert mma_sim.optimize(build(("batch", 3, 32, 32)).save(source), output).after.complete
    assert_same_function(source, output, (3, 3, 32, 32))


def test_an_old_opset_is_kept(files):
    source, output = files
    net = Net(opset=11)
    net.op("Softmax", net.input((1, 3, 4, 4)), axis=1)
    assert "opset 11" in mma_sim.optimize(net.save(source), output).skipped[0].reason
    assert onnx.load(output) == onnx.load(source)


def test_a_wrong_rewrite_is_caught_though_the_outputs_are_tiny(files, monkeypatch):
    source, output = files
    net = even_kernel()
    net.op("Mul", "t0", 1e-20)
    net.save(source)
    placed = arrays.placed
    monkeypatch.setattr(arrays, "placed", lambda *arguments: 1.01 * placed(*arguments))
    result = mma_sim.optimize(source)
    assert not result.rewrites
    assert "differs by 0.0" in result.skipped[0].reason
    monkeypatch.setitem(agreement.REWRITE_TOLERANCE, "float32", 1)
    with pytest.raises(mma_sim.InputError, match="nothing was written"):
        mma_sim.optimize(source, output)
    assert not output.exists()


@pytest.mark.parametrize(
    ("expected", "found", "difference"),
    [
        ([1e-30, 2e-30], [1e-30, 1e-30], 0.5),
        ([0.0, 0.0], [0.0, 1e-30], np.inf),
        ([1.0, 2.0], [1.0, np.nan], np.inf),
        ([np.nan, 2.0], [np.nan, 2.0], 0),
        ([1, 2, 3, 4], [1, 2, 3, 9], 0.25),
        ([1.0], [1.0, 1.0], np.inf),
    ],
)
def test_differences(expected, found, difference):
    assert agreement.difference(np.array(expected), np.array(found)) == difference


def save_external(net, path, location):
    onnx.save(onnx.load(net.save(path)), path, save_as_external_data=True, location=location, size_threshold=100)


def test_external_weights_are_read_and_never_written_over(files, tmp_path):
    source, _ = files
    save_external(yolo(), source, "weights.bin")
    (tmp_path / "elsewhere").mkdir()
    output = tmp_path / "elsewhere" / "out.onnx"
    assert mma_sim.optimize(source, output).after.complete
    assert_same_function(source, output)
    for name in ("weights.bin", "model.onnx"):
        with pytest.raises(mma_sim.InputError, match="it is an input"):
            mma_sim.optimize(source, tmp_path / name)
    (tmp_path / "weights.bin").write_bytes(b"\0" * 40)
    with pytest.raises(mma_sim.InputError, match="truncated"):
        mma_sim.optimize(source, output)


@pytest.mark.parametrize("location", ["../weights.bin", "link.bin"])
def test_external_weights_outside_the_folder_are_refused(tmp_path, location):
    save_external(even_kernel(), tmp_path / "model.onnx", "weights.bin")
    (folder := tmp_path / "inner").mkdir()
    (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
    model = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(mma_sim.InputError, match="leaves the model's folder"):
        mma_sim.optimize(folder / "model.onnx", folder / "out.onnx")


@pytest.mark.parametrize("stored_as", ["missing file", "inputs"])
def test_without_weights_only_the_gain_is_reported(mmasim, tmp_path, stored_as):
    net = even_kernel()
    if stored_as == "inputs":
        net.inputs += [value_info(tensor.name, tensor.dims) for tensor in net.initializers]
        net.initializers.clear()
    save_external(net, tmp_path / "model.onnx", "weights.bin")
    (tmp_path / "weights.bin").unlink(missing_ok=True)
    result = mmasim("optimize", "model.onnx", "-o", "out.onnx", "--format", "json")
    document = json.loads(result.stdout)
    assert (document["before"]["fallbacks"], document["after"]["fallbacks"]) == (1, 0)
    assert (document["has_weights"], document["path"]) == (False, None)
    assert "out.onnx was not written" in result.stderr
    assert not (tmp_path / "out.onnx").exists()


def test_a_built_in_is_taken_wholly_onto_the_c7x(mmasim):
    assert "only the predicted gain" in mmasim("optimize", "dabnet").stdout
    assert mma_sim.optimize("lmffnet").after.complete


def test_the_command_writes_and_reports(mmasim, tmp_path):
    yolo().save(tmp_path / "model.onnx")
    result = mmasim("optimize", "model.onnx", "-o", "out.onnx", "--layers")
    assert "7 layers on the Arm cores" in " ".join(result.stdout.split())
    assert "13x13 MaxPool, 8 channels at 16x16, and 2 smaller" in result.stdout
    assert result.stderr == "Wrote out.onnx\n"
    rows = csv.DictReader(io.StringIO(mmasim("optimize", "model.onnx", "--format", "csv").stdout))
    assert sum(int(row["fallbacks_removed"]) for row in rows) == 7


@pytest.mark.parametrize(
    ("options", "message"), [(["--size", "64x64"], "keeps a file's shapes"), (["--end", "t6"], "whole file")]
)
def test_options_that_would_change_the_model_are_refused(mmasim, tmp_path, options, message):
    yolo().save(tmp_path / "model.onnx")
    assert message in mmasim("optimize", "model.onnx", "-o", "out.onnx", *options, status=2).stderr
    assert not (tmp_path / "out.onnx").exists()


def test_a_layer_named_as_16_bit_keeps_its_precision(files):
    before = mma_sim.estimate(even_kernel().save(files[0]), layers_16bit=["conv0"])
    assert [layer.bits for layer in mma_sim.optimize(before).after.layers] == [16]


def test_a_model_in_memory_is_written_and_left_unchanged(files):
    source, output = files
    model = onnx.load(yolo().save(source))
    result = mma_sim.optimize(model, output, deployment=mma_sim.Deployment("am62a"))
    assert model == onnx.load(source)
    assert result.model == onnx.load(output)
    assert (result.after.target, result.before.offloads_whole, result.after.offloads_whole) == ("am62a", False, True)
    assert_same_function(source, output)
