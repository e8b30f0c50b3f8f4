"""`optimize` on files as users have them.

Each model has a layer that TIDL refuses and that is far slower on the Arm cores, so no test rests on a fitted constant.
"""

import csv
import io
import json
import re
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import mma_sim
from mma_sim.transforms.edits.builder import EditBuilder
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.onnx import agreement
from mma_sim.transforms.onnx.editable_model import EditableModel
from mma_sim.transforms.rewrites import arrays
from mma_sim.transforms.rewrites.merges import IN_SERIES, SIDE_BY_SIDE
from mma_sim.transforms.rewrites.windows import CROPPED
from tests.onnx_builder import value_info
from tests.transforms.rewrite_cases import Net, assert_same_function

ONE_SIZE_ONLY = "it holds at one size only, and the model has dynamic dimensions"


def yolo(shape=(1, 3, 32, 32), end=2**63 - 1, **settings):
    """YOLOv5's first Focus stem and its SPP block."""
    net = Net(**settings)
    x = net.input(shape)
    corners = [net.every_other(x, [2, 3], corner, end) for corner in ((0, 0), (1, 0), (0, 1), (1, 1))]
    x = net.op("Relu", net.conv(net.op("Concat", *corners, axis=1), 12, 8))
    pools = [net.op("MaxPool", x, kernel_shape=[side] * 2, pads=[side // 2] * 4) for side in (5, 9, 13)]
    net.conv(net.op("Concat", x, *pools, axis=1), 32, 8, kernel=1)
    return net


def even_kernel(shape=(1, 64, 32, 32), **attributes):
    net = Net()
    net.conv(net.input(shape), 64, 64, kernel=4, **attributes)
    return net


def between_convolutions(op, shape=(1, 3, 64, 64), opset=17, **attributes):
    """On the Arm cores, the operator costs a second subgraph and two copies of 64 channels."""
    net = Net(opset)
    net.conv(net.op(op, net.conv(net.input(shape), 3, 64), **attributes), 64, 4, kernel=1)
    return net


def ops(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def as_text(message):
    """Every field. An empty domain is the same as none."""
    return re.sub(r' *domain: ""\n', "", str(message))


def node_texts(model):
    return list(map(as_text, model.graph.node))


def changes(result):
    return {rewrite.change for rewrite in result.rewrites}


@pytest.fixture
def files(tmp_path):
    return tmp_path / "model.onnx", tmp_path / "out.onnx"


def test_a_yolo_stem_and_spp_come_off_the_arm_cores(files):
    source, output = files
    result = mma_sim.optimize(yolo().save(source), output)
    assert (len(result.before.plan.fallbacks), result.after.offloads_whole) == (7, True)
    assert {"space-to-depth", "pool-chain"} <= changes(result)
    assert ops(output).count("MaxPool") == 6  # one chain serves all three windows
    assert_same_function(source, output)
    assert result.after.time_us == mma_sim.estimate(output).time_us
    assert sum(rewrite.saving_us for rewrite in result.rewrites) == pytest.approx(result.saving_us)
    assert not mma_sim.optimize(output).rewrites


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(3, 3, 0), (6, 6, 0), (4, 2, 1)])
def test_other_max_pools_come_off_the_arm_cores(files, kernel, stride, pad):
    source, output = files
    window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
    net = between_convolutions("MaxPool", (1, 3, 67, 68), **window)
    result = mma_sim.optimize(net.save(source), output)
    assert (result.before.offloads_whole, result.after.offloads_whole) == (False, True)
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
    model = onnx.shape_inference.infer_shapes(net.model(net.conv("t0", 64, 4, name="kept")))
    model.doc_string, model.graph.node[-1].doc_string = "mine", "a note"
    onnx.helper.set_model_props(model, {"classes": "road,car"})
    onnx.save(model, source)
    mma_sim.optimize(source, output)
    rewritten = onnx.load(output)
    assert node_texts(rewritten)[1:] == node_texts(model)[1:]
    assert rewritten.graph.initializer[:2] == model.graph.initializer[2:]
    assert [tuple(tensor.dims) for tensor in rewritten.graph.initializer[2:]] == [(64, 64, 5, 5), (64,)]
    for field in ("node", "initializer"):
        rewritten.graph.ClearField(field)
        model.graph.ClearField(field)
    assert as_text(rewritten) == as_text(model)


@pytest.mark.parametrize("bias", [False, True])
def test_a_biased_kx1_before_a_padded_1xk_keeps_its_border(files, bias):
    source, output = files
    net = Net()
    x = net.window(net.input((1, 128, 6, 6)), 128, 128, (3, 1), group=128, bias=bias)
    net.window(x, 128, 128, (1, 3), group=128)
    estimate = mma_sim.estimate(net.save(source))
    file = EditableModel(estimate.graph)
    (edit,) = IN_SERIES.find(IndexedNetwork(estimate))
    assert file.obstacle(edit) is None
    file.apply([edit])
    onnx.save(file.finished(), output)
    assert ops(output) == ["Conv", "Add"][: 1 + bias]
    assert_same_function(source, output)


@pytest.mark.parametrize("other_use", ["output", "reader", "relu"])
def test_convolutions_do_not_merge_over_a_tensor_with_another_use(files, other_use):
    net = Net()
    middle = net.conv(net.input((1, 4, 8, 8)), 4, 4, group=4)
    last = net.conv(net.op("Relu", middle) if other_use == "relu" else middle, 4, 4, kernel=1)
    extra = {"output": [middle], "reader": [net.op("Tanh", middle)] if other_use == "reader" else [], "relu": []}
    assert not list(IN_SERIES.find(IndexedNetwork(mma_sim.estimate(net.save(files[0], last, *extra[other_use])))))


def test_a_tensor_whose_shape_is_read_stays(files):
    source, output = files
    net = Net()
    corners = [net.every_other(net.input((1, 3, 8, 8)) if i == 0 else "x", [2, 3], divmod(i, 2)) for i in range(4)]
    ones = net.op("ConstantOfShape", net.op("Shape", corners[0]))
    stem = net.op("Concat", *corners, axis=1)
    result = mma_sim.optimize(net.save(source, stem, net.op("Concat", stem, ones, axis=1)), output)
    assert [item.reason for item in result.skipped] == ["another node reads the shape of a tensor that it would remove"]
    assert_same_function(source, output)


def test_a_shared_or_transposed_weight_stays_right_for_each_reader(files):
    source, output = files
    net = Net()
    x, weight = net.input((1, 64, 32, 32)), net.weight(64, 64, 4, 4, name="shared")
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
    assert mma_sim.optimize(net.save(source), output).after.offloads_whole
    assert {tensor.data_type for tensor in onnx.load(output).graph.initializer} == {onnx.TensorProto.FLOAT16}
    assert_same_function(source, output, tolerance=5e-3)


def test_quantised_layers_are_left_alone(files):
    source, output = files
    net = Net()
    x = net.op("DequantizeLinear", net.op("QuantizeLinear", net.input((1, 64, 32, 32)), 0.05), 0.05)
    weight = net.op("DequantizeLinear", net.constant(net.random.integers(-99, 99, (64, 64, 4, 4)), np.int8), 0.01)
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
    assert mma_sim.optimize(source, output).after.offloads_whole
    onnx.checker.check_model(output)
    assert_same_function(source, output)


def test_dynamic_dimensions_stay_dynamic(files):
    source, output = files
    yolo(("batch", 3, "height", "width")).save(source)
    assert mma_sim.optimize(mma_sim.estimate(source, size="32x32"), output).after.offloads_whole
    old, new = onnx.load(source).graph, onnx.load(output).graph
    assert (new.input, new.output) == (old.input, old.output)
    assert_same_function(source, output, (3, 3, 18, 46))


def large_pool(shape):
    return between_convolutions("GlobalMaxPool", shape)


def same_padding(shape):
    net = Net()
    net.conv(net.conv(net.input(shape), 3, 64), 64, 64, kernel=4, stride=2, auto_pad="SAME_UPPER")
    return net


@pytest.mark.parametrize("build", [large_pool, same_padding, lambda shape: yolo(shape, end=64)])
def test_a_rewrite_for_one_size_needs_a_fixed_height_and_width_but_not_a_fixed_batch(files, build):
    source, output = files
    build((1, 3, "height", "width")).save(source)
    result = mma_sim.optimize(mma_sim.estimate(source, size="64x64"), output)
    assert "dynamic dimensions" in result.skipped[0].reason
    assert_same_function(source, output, (1, 3, 80, 67 if build is large_pool else 68))
    assert mma_sim.optimize(build(("batch", 3, 64, 64)).save(source), output).after.offloads_whole
    assert_same_function(source, output, (3, 3, 64, 64))


def stride_64():
    """At 32x32 and at 64x64 alike, its last convolution reads 1x1, where eight of the nine taps see only padding."""
    net = Net()
    x = net.op("AveragePool", net.input((1, 3, "height", "width")), kernel_shape=[2, 2], strides=[2, 2])
    for channels, outputs in pairwise((3, 8, 8, 8, 8, 128)):
        x = net.op("Relu", net.conv(x, channels, outputs, stride=2))
    net.conv(x, 128, 256, name="last")
    return net


def test_a_size_that_doubling_does_not_change_is_still_dynamic(files):
    source, output = files
    result = mma_sim.optimize(stride_64().save(source), output, input_shape=(1, 3, 32, 32))
    assert ("crop-kernel", "last", ONE_SIZE_ONLY) in result.skipped
    assert_same_function(source, output, (1, 3, 256, 256))


def test_a_size_is_dynamic_though_no_size_that_is_run_changes_it(files):
    net = Net()
    x = net.op("MaxPool", net.input((1, 8, "height", "width")), kernel_shape=[1, 1], strides=[512, 512])
    net.conv(x, 8, 8)
    graph = mma_sim.load_graph(net.save(files[0]), size="8x8")
    (edit,) = CROPPED.find(IndexedNetwork(mma_sim.estimate(graph)))
    assert EditableModel(graph).obstacle(edit) == ONE_SIZE_ONLY


def test_a_rewrite_that_wrongly_claims_every_size_is_caught_by_running_it(files):
    estimate = mma_sim.estimate(stride_64().save(files[0]), size="32x32")
    (edit,) = [edit for edit in CROPPED.find(IndexedNetwork(estimate)) if edit.subject == "last"]
    assert EditableModel(estimate.graph).obstacle(replace(edit, fixed_size=False)) == ONE_SIZE_ONLY


@pytest.mark.parametrize("fault", ["large sizes", "odd sizes", "small sizes", "larger batches"])
def test_two_models_are_compared_at_sizes_well_apart(fault):
    def relu(is_faulty):
        net = Net()
        x = net.input(("batch", 3, "height", "width"))
        batch, _, height, _ = net.op("Split", net.op("Shape", x), outputs=4)
        goes_wrong = {
            "large sizes": lambda: net.op("Greater", height, [200]),
            "odd sizes": lambda: net.op("Mod", height, [2]),
            "small sizes": lambda: net.op("Less", height, [20]),
            "larger batches": lambda: net.op("Greater", batch, [1]),
        }[fault]()
        offset = net.op("Mul", net.op("Cast", goes_wrong, to=onnx.TensorProto.FLOAT), float(is_faulty))
        return net.model(net.op("Add", net.op("Relu", x), offset))

    graph = mma_sim.load_graph(relu(False), size="32x32")
    assert agreement.check_agreement(relu(False), relu(False), graph) == 0
    with pytest.raises(mma_sim.InputError, match=r"on an input of \d+x3x\d+x\d+, the rewritten model's output"):
        agreement.check_agreement(relu(False), relu(True), graph)


def test_an_old_opset_is_kept(files):
    source, output = files
    net = between_convolutions("Softmax", opset=11, axis=1)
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
        ([np.nan, 2.0], [np.nan, np.inf], np.inf),
        ([np.inf, 2.0], [1.0, 2.0], np.inf),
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
    assert mma_sim.optimize(source, output).after.offloads_whole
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
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(mma_sim.InputError, match="leaves the model's folder"):
        mma_sim.optimize(folder / "model.onnx", folder / "out.onnx")


@pytest.mark.parametrize("stored_as", ["missing file", "inputs", "shapes only"])
def test_without_weights_only_the_gain_is_reported(mmasim, tmp_path, stored_as):
    net = even_kernel()
    if stored_as == "inputs":
        net.inputs += [value_info(tensor.name, tensor.dims) for tensor in net.initializers]
        net.initializers.clear()
    for tensor in net.initializers if stored_as == "shapes only" else ():
        tensor.ClearField("raw_data")
    save_external(net, tmp_path / "model.onnx", "weights.bin")
    (tmp_path / "weights.bin").unlink(missing_ok=True)
    result = mmasim("optimize", "model.onnx", "-o", "out.onnx", "--format", "json")
    document = json.loads(result.stdout)
    assert (document["before"]["fallbacks"], document["after"]["fallbacks"]) == (1, 0)
    assert (document["has_weights"], document["path"]) == (False, None)
    assert "out.onnx was not written" in result.stderr
    assert not (tmp_path / "out.onnx").exists()


def test_a_built_in_is_taken_wholly_onto_the_c7x(mmasim):
    assert "only the predicted saving" in mmasim("optimize", "dabnet").stdout
    assert mma_sim.optimize("lmffnet").after.offloads_whole


def test_the_command_writes_and_reports(mmasim, tmp_path):
    yolo().save(tmp_path / "model.onnx")
    result = mmasim("optimize", "model.onnx", "-o", "out.onnx", "--layers")
    assert "7 CPU fallbacks" in " ".join(result.stdout.split())
    assert "13x13 MaxPool, 8 channels at 16x16" in result.stdout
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
    after = mma_sim.optimize(before, files[1]).after
    assert [layer.bits for layer in after.layers if layer.macs] == [16]
    assert mma_sim.estimate(files[1], layers_16bit=after.deployment.layers_16bit).call_time_us == after.call_time_us


def test_the_command_gives_the_options_for_replaced_layers(mmasim, tmp_path):
    even_kernel().save(tmp_path / "model.onnx")
    text = " ".join(mmasim("optimize", "model.onnx", "-o", "out.onnx", "--layers-16bit", "conv0").stdout.split())
    assert "For the new model, give --layers-16bit t0 " in text
    assert "Names:" not in mmasim("optimize", "model.onnx", "--layers-16bit", "t0").stdout


def test_a_denied_layer_stays_on_the_arm_cores(files):
    result = mma_sim.optimize(mma_sim.estimate(even_kernel().save(files[0]), deny=["conv0"]))
    assert (result.rewrites, list(result.after.plan.fallbacks)) == ((), ["conv0"])


def test_a_model_in_memory_is_written_and_left_unchanged(files):
    source, output = files
    model = onnx.load(yolo().save(source))
    result = mma_sim.optimize(model, output, deployment=mma_sim.Deployment("am62a"))
    assert model == onnx.load(source)
    assert result.model == onnx.load(output)
    assert (result.after.target, result.before.offloads_whole, result.after.offloads_whole) == ("am62a", False, True)
    assert_same_function(source, output)


def test_an_estimate_of_a_model_in_memory_says_how_to_write_it(files):
    with pytest.raises(mma_sim.InputError, match="give the ModelProto itself"):
        mma_sim.optimize(mma_sim.estimate(even_kernel().model()), files[1])


def test_a_model_in_memory_that_needs_nothing_is_copied():
    net = Net()
    model = net.model(net.op("Relu", net.input((1, 4, 8, 8))))
    result = mma_sim.optimize(model)
    assert result.model == model
    assert result.model is not model


def test_a_model_in_memory_without_its_external_data_gets_only_the_gain(files):
    source, output = files
    save_external(even_kernel(), source, "weights.bin")
    result = mma_sim.optimize(onnx.load(source, load_external_data=False), output)
    assert (result.after.offloads_whole, result.has_weights, output.exists()) == (True, False, False)


def test_functions_subgraphs_and_sparse_weights_survive(files):
    source, output = files
    net, inner = even_kernel(), Net(prefix="inner_")
    branches = {"then_branch": inner.graph(inner.op("Relu", "t0"))}
    branches["else_branch"] = onnx.helper.make_graph([onnx.helper.make_node("Neg", ["t0"], ["n"])], "else", [], [])
    branches["else_branch"].output.add(name="n")
    x = net.op("Twice", net.op("If", net.constant(True), **branches), domain="local")
    model = net.model(net.op("Add", x, "sparse"))
    body, opsets = [onnx.helper.make_node("Add", ["a", "a"], ["b"])], model.opset_import[:1]
    model.functions.append(onnx.helper.make_function("local", "Twice", ["a"], ["b"], body, opsets))
    values, indices = numpy_helper.from_array(np.float32([3]), "sparse"), numpy_helper.from_array(np.int64([5]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [33]))
    onnx.save(model, source)
    result = mma_sim.optimize(source, output)
    assert changes(result) == {"pad-kernel"}
    assert node_texts(result.model)[1:] == node_texts(model)[1:]
    assert result.model.functions == model.functions
    assert result.model.graph.sparse_initializer == model.graph.sparse_initializer
    assert_same_function(source, output)


def test_a_split_of_a_thousand_outputs_can_be_read_back(files):
    source, output = files
    net = Net()
    x = net.input((1, 2, 4, 4))
    branches = [net.conv(x, 2, 1 + index % 2, kernel=1, bias=False) for index in range(1000)]
    onnx.save(net.model(net.op("Concat", *(net.op("Tanh", branch) for branch in branches[::-1]), axis=1)), source)
    network = IndexedNetwork(mma_sim.estimate(source))
    edit, file = max(SIDE_BY_SIDE.find(network), key=lambda edit: len(edit.removed)), EditableModel(network.graph)
    assert file.obstacle(edit) is None
    file.apply([edit])
    onnx.save(file.finished(), output)
    assert [len(node.outputs) for node in mma_sim.load_graph(output).nodes if node.op == "Split"] == [1000]
    assert_same_function(source, output)


def there_and_back(builder, x):
    """Operators whose settings moved between attributes and inputs, in a chain that gives `x` again."""
    y = builder.add("Unsqueeze", [x], (1, 4, 1, 1, 1), axes=(2,))
    y = builder.add("Squeeze", [y], x.shape, axes=(2,))
    y = builder.add("Tile", [builder.add("Expand", [y], (1, 4, 2, 1))], (1, 4, 2, 2))
    y = builder.add("Resize", [y], (1, 4, 4, 4), mode="nearest")
    y = builder.add("Pad", [y], (1, 4, 4, 5), pads=(0,) * 7 + (1,), mode="constant", value=-100)
    y = builder.add("ReduceMax", [y], x.shape, axes=(2, 3), keepdims=1)
    y = builder.add("LeakyRelu", [builder.add("Clip", [y], x.shape, min=-50, max=float("inf"))], x.shape, alpha=1)
    return builder.add("Reshape", [builder.add("Transpose", [y], (1, 1, 1, 4), perm=(0, 2, 3, 1))], x.shape)


@pytest.mark.parametrize("opset", [10, 11, 13, 18, 21])
def test_new_nodes_take_the_form_of_the_files_opset(opset):
    net = Net(opset)
    model = net.model(value_info(net.op("Mul", net.input((1, 4, 1, 1)), net.weight(4, 1, 1)), (1, 4, 1, 1)))
    network = IndexedNetwork(mma_sim.estimate(model))
    (node,) = network.graph.nodes
    builder, file = EditBuilder(network, node), EditableModel(network.graph, model)
    builder.add("Mul", [there_and_back(builder, node.inputs[0]), node.inputs[1]], node.outputs[0])  # the old weight
    edit = builder.edit("the long way")
    assert file.obstacle(edit) is None
    file.apply([edit])
    onnx.checker.check_model(file.finished(), full_check=True)
    assert_same_function(model, file.finished())


def two_even_kernels():
    """Padding either to 5x5 adds weights. The second has a quarter of the pixels, so it saves less."""
    net = even_kernel()
    net.conv(net.op("MaxPool", "t0", kernel_shape=[2, 2], strides=[2, 2]), 64, 64, kernel=4, name="second")
    return net


def test_rewrites_that_would_break_the_weight_limit_are_left_out(files):
    source, output = files
    unlimited = mma_sim.optimize(two_even_kernels().save(source))
    assert (unlimited.after.offloads_whole, unlimited.verdict) == (True, None)
    budget = mma_sim.Budget(max_weight_kb=0.75 * unlimited.after.weight_bytes / 1024)
    result = mma_sim.optimize(source, output, budget=budget)
    assert [rewrite.layers for rewrite in result.rewrites] == [("conv0",)]
    assert result.skipped == (("pad-kernel", "second", "it would break the limit on weights"),)
    assert mma_sim.check(output, budget).passed


def test_rewrites_that_would_break_any_other_limit_are_left_out(files):
    source, output = files
    unlimited = mma_sim.optimize(two_even_kernels().save(source))
    budget = mma_sim.Budget(max_time_ms=0.99 * unlimited.after.board_time_us / 1e3)
    assert mma_sim.check(source, budget).passed
    result = mma_sim.optimize(source, output, budget=budget)
    assert "it would break the limit on time" in [item.reason for item in result.skipped]
    assert mma_sim.check(output, budget).passed


def test_a_limit_that_was_not_met_holds_nothing_back(files):
    result = mma_sim.optimize(two_even_kernels().save(files[0]), budget=mma_sim.Budget(min_layers=3))
    assert (result.after.offloads_whole, result.skipped, result.verdict.passed) == (True, (), False)


def test_mmanet_keeps_within_the_papers_weight_limit():
    budget = mma_sim.Budget(max_weight_share=mma_sim.PAPER_BUDGET.max_weight_share)
    result = mma_sim.optimize("mmanet", budget=budget)
    assert result.verdict_before.passed
    assert result.verdict.passed


def test_growing_weights_are_said_and_a_verdict_only_if_asked(mmasim, tmp_path):
    two_even_kernels().save(tmp_path / "model.onnx")
    text = mmasim("optimize", "model.onnx").stdout
    assert "Weights: they grow by" in text
    assert not {"PASS:", "FAIL:", "Budget:"} & set(text.split())
    text = " ".join(mmasim("optimize", "model.onnx", "--max-weight-kb", "150").stdout.split())
    assert "Skipped: second: it would break the limit on weights." in text
    assert "Before: pass. PASS:" in text


def test_a_budget_file_is_not_written_over(mmasim, tmp_path):
    even_kernel().save(tmp_path / "model.onnx")
    (tmp_path / "budget.toml").write_text("fps = 30\n")
    result = mmasim("optimize", "model.onnx", "--budget", "budget.toml", "-o", "budget.toml", status=2)
    assert "it is an input" in result.stderr


@pytest.mark.parametrize("automatic_first", [True, False])
def test_pools_whose_padding_agrees_at_one_size_only_are_not_one(files, automatic_first):
    net, ends = Net(), []
    x = net.input((1, 8, "height", "width"))
    for padding in [{"auto_pad": "SAME_UPPER"}, {"pads": [0, 0, 1, 1]}][:: 1 if automatic_first else -1]:
        pooled = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], **padding)
        ends.append(net.conv(net.op("MaxPool", pooled, kernel_shape=[3, 3], pads=[1] * 4), 8, 8))
    result = mma_sim.optimize(net.save(files[0], *ends), files[1], input_shape=(1, 8, 256, 256))
    assert [(item.change, item.reason) for item in result.skipped] == [("pool-once", ONE_SIZE_ONLY)]
    assert_same_function(*files, (1, 8, 33, 35))
