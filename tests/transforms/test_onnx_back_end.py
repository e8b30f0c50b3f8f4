"""Each change, and whole plans, made in ONNX models: the result runs, and is estimated as the plan was."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import mma_sim
from mma_sim.graphs.onnx_reader import graph_from_proto
from mma_sim.transforms.changes import CHANGES
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import EditEvaluator, without_clashes
from mma_sim.transforms.onnx.applying import OnnxEditor
from tests.transforms.redesign_cases import PAIRS, layer, segmenter, start
from tests.transforms.rewrite_cases import CASES, Net


def built(build, *arguments, opset=17):
    net = Net(opset)
    build(net, *arguments)
    return onnx.shape_inference.infer_shapes(net.model())


def run(model, values=None):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (info,) = session.get_inputs()
    if values is None:
        values = np.random.default_rng(0).uniform(0, 1, info.shape)
    return session.run(None, {info.name: values.astype("uint8" if "uint8" in info.type else "float32")})[0]


def changed(model, key, **settings):
    """The model with every usual match of one change, and the estimate that they promised."""
    network = IndexedNetwork(mma_sim.estimate(model))
    matches = without_clashes(
        EditEvaluator(network).evaluate(CHANGES[key], edit) for edit in CHANGES[key].find(network)
    )
    editor = OnnxEditor(network.graph, model, **settings)
    assert matches and not any(map(editor.obstacle, matches))
    return editor.apply(matches), network.after([match.edit for match in matches])


def assert_as_planned(model, planned):
    onnx.checker.check_model(model, full_check=True)
    found = mma_sim.estimate(graph_from_proto(model, "result"), target=planned.deployment.target)
    assert found.call_time_us == pytest.approx(planned.call_time_us, rel=0.02)
    assert (found.macs, found.offloads_whole) == (planned.macs, planned.offloads_whole)
    result = run(model)
    assert (result.shape, result.dtype) == (planned.graph.outputs[0].shape, planned.graph.outputs[0].dtype)
    assert np.isfinite(result).all()


def wide_window(net, changed):
    layer(net, layer(net, start(net, 8), 8, 8, 9), 8, 8)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("key", [key for key, change in CHANGES.items() if not change.exact])
def test_each_redesign_is_written_as_it_was_estimated(key, opset):
    model = built((PAIRS | {"listed-window": wide_window})[key], False, opset=opset)
    original = model.SerializeToString()
    assert_as_planned(*changed(model, key, scale="1/255" if key == "uint8-input" else None))
    assert model.SerializeToString() == original


@pytest.mark.parametrize("key", [key for key, change in CHANGES.items() if change.exact])
def test_each_stored_rewrite_is_found_again_and_written_as_it_was_estimated(key, monkeypatch):
    monkeypatch.setattr(IndexedNetwork, "falls_back", lambda network, node: True)
    written = 0
    for seed in range(24):
        net = Net(21, seed)
        model = onnx.shape_inference.infer_shapes(net.model(*net.pick(*CASES[key])(net)))
        network = IndexedNetwork(mma_sim.estimate(model))
        editor = OnnxEditor(network.graph, model)
        for match in filter(
            None, (EditEvaluator(network).evaluate(CHANGES[key], edit) for edit in CHANGES[key].find(network))
        ):
            planned = network.after([match.edit])
            stored = mma_sim.ChangePlan.of(network.estimate, [match], planned)
            found = mma_sim.estimate(editor.apply(stored.matches(network)))
            assert found.call_time_us == pytest.approx(planned.call_time_us, rel=1e-6), seed
            written += 1
    assert written


def test_a_model_with_upsample_nodes_is_pruned():
    def build(net):
        x = net.op("Upsample", start(net, 72), [1.0, 1.0, 2.0, 2.0])
        net.conv(x, 72, 4)

    assert_as_planned(*changed(built(build, opset=9), "channels"))


@pytest.mark.parametrize("changes", ["exact,prune,channels", "default", "all"])
@pytest.mark.parametrize("share", [0.8, 0.55, 0.3, 0.01])
def test_a_whole_plan_is_written_as_it_was_estimated(share, changes):
    model = built(segmenter)
    before = mma_sim.estimate(model)
    editor = OnnxEditor(before.graph, model, mean=128, scale="1/64")
    budget = mma_sim.Budget(max_time_ms=share * before.board_time_us / 1e3)
    plan = mma_sim.choose_changes(before, budget, obstacle=editor.obstacle, changes=changes)
    assert plan.sites and not plan.left_out
    assert_as_planned(editor.apply(plan.change_plan.matches(IndexedNetwork(before))), plan.estimate)


def test_a_rewrite_for_one_size_is_made_at_the_plans_new_size():
    model = built(segmenter)
    before = mma_sim.estimate(model)
    editor, plan = OnnxEditor(before.graph, model), mma_sim.choose_changes(before, changes="input-size,exact")
    assert {match.change.key for match in plan.sites} >= {"input-size", "pool-product"} and plan.estimate.offloads_whole
    assert not any(map(editor.obstacle, plan.sites))
    assert_as_planned(editor.apply(plan.sites), plan.estimate)


def with_weights(model, node_index, change):
    name = model.graph.node[node_index].input[1]
    stored = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    stored.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(stored).copy()).astype("float32"), name))
    return model


def test_pruning_keeps_the_largest_channels_through_a_concatenation():
    def build(net):
        x = net.input((1, 8, 16, 16))
        parts = [net.op("Relu", net.conv(x, 8, 128, bias=False)) for _ in range(2)]
        net.conv(net.op("Concat", *parts, axis=1), 256, 4)

    model = built(build)
    for index, first_silent in ((0, 1), (2, 3)):
        is_live = (np.arange(128) % 4 != first_silent).reshape(-1, 1, 1, 1)
        with_weights(model, index, is_live.__mul__)
    result, planned = changed(model, "prune")
    assert planned.macs < 0.8 * mma_sim.estimate(model).macs
    np.testing.assert_allclose(run(result), run(model), atol=1e-4)


def test_a_separable_convolution_becomes_the_dsc_that_it_is():
    random = np.random.default_rng(1)
    separable = random.normal(0, 0.1, (256, 256, 1, 1)) * random.normal(0, 0.1, (1, 256, 5, 5))
    model = with_weights(built(PAIRS["dsc"], False), 2, lambda _: separable)
    np.testing.assert_allclose(run(changed(model, "dsc")[0]), run(model), atol=1e-4)


@pytest.mark.parametrize("key", ["standard", "square"])
def test_two_linear_convolutions_become_their_product(key):
    def build(net):
        x = start(net, 16)
        if key == "standard":
            net.conv(net.batch_norm(net.conv(x, 16, 16, group=16), 16), 16, 8, 1)
        else:
            net.window(net.window(x, 16, 16, (3, 1), group=4, bias=False), 16, 16, (1, 3), group=2, bias=True)

    model = built(build)
    np.testing.assert_allclose(run(changed(model, key)[0]), run(model), atol=1e-5)


def test_a_byte_input_and_labels_keep_the_answers():
    model, pixels = built(PAIRS["uint8-input"], False), np.random.default_rng(0).integers(0, 256, (1, 3, 32, 32))
    result, _ = changed(model, "uint8-input", mean=100, scale=0.02)
    np.testing.assert_allclose(run(result, pixels), run(model, (pixels - 100) * 0.02), atol=1e-5)
    np.testing.assert_array_equal(run(changed(model, "argmax")[0])[:, 0], run(model).argmax(1))


def test_what_the_file_cannot_take_is_left_out_with_the_reason():
    def detector(net):
        scores = net.conv(layer(net, net.input((1, 3, 64, 64)), 3, 16, 3, stride=2), 16, 4, 3)
        net.op("Add", net.op("Reshape", scores, [1, 4, 1024]), net.weight(1, 1, 1024))

    model = built(detector)
    before = mma_sim.estimate(model)
    plan = mma_sim.choose_changes(before, obstacle=OnnxEditor(before.graph, model).obstacle, changes="all")
    reasons = {item.change: item.reason for item in plan.left_out}
    assert "one size" in reasons["input-size"] and "mean and scale" in reasons["uint8-input"]
    assert not plan.interface_changes


def test_a_dynamic_model_is_fixed_at_the_size_of_its_plan(tmp_path):
    net = Net()
    net.conv(layer(net, net.input(("batch", 3, "height", "width")), 3, 72, 3, auto_pad="SAME_UPPER"), 72, 8)
    before = mma_sim.estimate(net.save(tmp_path / "model.onnx"), size="64x48")
    plan = mma_sim.choose_changes(before, changes="channels")
    assert plan.sites
    assert_as_planned(OnnxEditor(before.graph).apply(plan.sites), plan.estimate)


def test_a_model_without_weights_is_refused():
    model = built(PAIRS["prune"], False)
    for tensor in model.graph.initializer:
        tensor.ClearField("raw_data")
    with pytest.raises(mma_sim.InputError, match="does not have all its weights"):
        OnnxEditor(mma_sim.load_graph(model), model)
