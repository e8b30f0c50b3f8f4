"""Every edit that an exact rewrite offers keeps the function, whether or not it would gain."""

from itertools import count
from math import inf

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import mma_sim
from mma_sim.compiler.releases import RELEASES
from mma_sim.transforms.edits.edit import apply_edits
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.onnx.editable_model import EditableModel
from mma_sim.transforms.rewrites import REWRITES, one_dimension
from mma_sim.transforms.rewrites.merges import IN_SERIES
from tests.transforms.rewrite_cases import (
    CASES,
    Net,
    assert_same_function,
    causal_mask,
    computed_mask,
    guarded_attention,
    outputs_of,
    reduced,
    window_1d,
    without_sizes,
)

DRAWS = 24
OPSETS = (9, 11, 13, 18, 21)


def outline(graph):
    return [(node.name, node.op, [tensor.shape for tensor in node.inputs + node.outputs]) for node in graph.nodes]


@pytest.mark.parametrize(("side", "pad", "merges"), [(12, 0, True), (13, 0, False), (12, 1, False)])
def test_a_padded_convolution_merges_only_with_windows_that_tile_the_input(side, pad, merges, tmp_path):
    net = Net()
    net.conv(net.conv(net.input((1, 3, side, side)), 3, 4, kernel=2, stride=2, pads=[pad] * 4), 4, 4)
    assert bool(list(IN_SERIES.find(IndexedNetwork(mma_sim.estimate(net.save(tmp_path / "model.onnx")))))) == merges


@pytest.fixture
def every_form(monkeypatch):
    """Offer the forms for every node, as if no release took it, and take the forms of a 1-D window in turn."""
    turns = count()

    def next_form(network, node):
        forms = list(one_dimension._FORMS[node.op](node))
        return forms[next(turns) % len(forms)]

    monkeypatch.setattr(IndexedNetwork, "falls_back", lambda network, node: True)
    monkeypatch.setattr(one_dimension, "_fastest_form", next_form)


@pytest.mark.parametrize("change", REWRITES, ids=lambda change: change.key)
def test_each_edit_keeps_the_function(change, tmp_path, every_form):
    made = 0
    for seed in range(DRAWS * len(CASES[change.key])):
        net = Net(OPSETS[seed % len(OPSETS)], seed)
        path = net.save(tmp_path / "model.onnx", *net.pick(*CASES[change.key])(net))
        network = IndexedNetwork(mma_sim.estimate(path))
        for edit in change.find(network):
            file = EditableModel(network.graph)
            if obstacle := file.obstacle(edit):
                assert obstacle.startswith(f"opset {net.opset} has no suitable"), (seed, obstacle)
                continue
            file.apply([edit])
            rewritten = file.finished()
            onnx.checker.check_model(rewritten, full_check=True)
            assert_same_function(path, rewritten)
            assert outline(file.graph_of(rewritten)) == outline(apply_edits(network.graph, [edit])), seed
            if not edit.fixed_size:
                assert_same_at_other_sizes(onnx.load(path), rewritten, network.graph.inputs[0].shape)
            made += 1
    assert made >= DRAWS // 5


def assert_same_at_other_sizes(original, rewritten, shape):
    original, rewritten = without_sizes(original), without_sizes(rewritten)
    for steps in ((1, 2), (24, 37)):
        other = (shape[0] + 1, *shape[1:2], *(side + step for side, step in zip(shape[2:], steps, strict=False)))
        try:
            outputs_of(original, other)
        except (Fail, InvalidArgument, RuntimeException):
            continue  # the model itself does not take that size
        assert_same_function(original, rewritten, other)


def optimized(tmp_path, build, opset=17, **settings):
    net = Net(opset)
    build(net)
    result = mma_sim.optimize(mma_sim.estimate(net.save(tmp_path / "model.onnx"), **settings), tmp_path / "new.onnx")
    assert_same_function(tmp_path / "model.onnx", result.path)
    return result


def ops(estimate):
    return [node.op for node in estimate.graph.nodes]


@pytest.mark.parametrize(
    ("mask_of", "goes"),
    [
        (lambda net, x: causal_mask(net), True),
        (lambda net, x: causal_mask(net, hidden_diagonal=0), False),
        (lambda net, x: computed_mask(net, x, -1e4), True),
        (lambda net, x: computed_mask(net, x, -inf), False),
        (lambda net, x: net.op("Add", computed_mask(net, x, -3e38), computed_mask(net, x, -3e38)), False),
        (lambda net, x: net.input((1, 1, 6, 6), "mask"), False),
    ],
)
def test_a_nan_guard_goes_only_where_no_row_can_be_wholly_masked(mask_of, goes, tmp_path):
    result = optimized(tmp_path, lambda net: guarded_attention(net, lambda x: mask_of(net, x)))
    assert ("IsNaN" not in ops(result.after)) == goes


def test_a_mask_that_hides_a_row_is_named(tmp_path):
    result = optimized(tmp_path, lambda net: guarded_attention(net, lambda x: causal_mask(net, hidden_diagonal=0)))
    assert ["hides a whole row" in item.reason for item in result.skipped] == [True]


def between_convolutions(middle):
    def build(net):
        x = net.op("Relu", net.conv(net.input((1, 8, 48, 80)), 8, 16))
        net.conv(middle(net, x), 16, 8, kernel=1)

    return build


@pytest.mark.parametrize(("step", "goes"), [(1, True), (-1, False)])
def test_a_gather_goes_only_if_it_keeps_the_order(step, goes, tmp_path):
    def as_strided(net, x):
        indices = np.arange(16 * 48 * 80)[::step].reshape(1, 16, 48, 80)
        return net.op("Gather", net.op("Reshape", x, [-1]), indices)

    result = optimized(tmp_path, between_convolutions(as_strided))
    assert result.after.offloads_whole == goes
    assert [item.reason for item in result.skipped] == ([] if goes else ["its indices change the order of the values"])


def squeeze_and_excite(net, x):
    return net.op("Mul", x, net.op("HardSigmoid", net.conv(reduced(net, "ReduceMean", x, [2, 3]), 16, 16, kernel=1)))


def image_pooling(net, x):
    pooled = net.conv(net.op("GlobalAveragePool", x), 16, 16, kernel=1)
    spread = net.op("Resize", pooled, "", "", [1, 16, 48, 80], mode="linear")
    return net.conv(net.op("Concat", x, spread, axis=1), 32, 16, kernel=1)


def halved_first(net, x):
    return net.op("Mul", net.op("Mul", x, 0.5), net.op("Add", net.op("Erf", net.op("Div", x, 2**0.5)), 1.0))


EXPORTED = {
    "squeeze-and-excite": (squeeze_and_excite, "8.6"),
    "image pooling": (image_pooling, "8.6"),
    "hard swish": (lambda net, x: net.op("HardSwish", x), "8.6"),
    "difference": (lambda net, x: net.op("Sub", x, net.conv(x, 16, 16, kernel=1, group=2)), "8.6"),
    "gelu node": (lambda net, x: net.op("Gelu", x), "9.2"),
    "gelu halved first": (halved_first, "9.2"),
    "instance norm": (lambda net, x: net.op("InstanceNormalization", x, net.weight(16), net.weight(16)), "9.2"),
    "unpadded pool": (lambda net, x: net.op("MaxPool", x, kernel_shape=[5, 5]), "9.2"),
}


@pytest.mark.parametrize(
    ("name", "tidl"),
    [(name, tidl) for name, (_, first) in EXPORTED.items() for tidl in [*RELEASES][[*RELEASES].index(first) :]],
)
def test_each_release_gets_a_form_that_it_takes(name, tidl, tmp_path):
    result = optimized(tmp_path, between_convolutions(EXPORTED[name][0]), opset=20, tidl=tidl, target="am62a")
    assert result.after.offloads_whole
    assert not name.startswith("gelu") or "Gelu" in [item.op for item in result.after.layers]


def test_the_tanh_approximation_of_gelu_stays(tmp_path):
    build = between_convolutions(lambda net, x: net.op("Gelu", x, approximate="tanh"))
    assert not optimized(tmp_path, build, opset=20).rewrites


@pytest.mark.parametrize("tidl", ["10.0", "11.02"])
def test_a_1d_chain_is_reshaped_only_at_its_ends_and_takes_any_length(tidl, tmp_path):
    net = Net()
    x = first = window_1d(net, net.input((1, 16, "length")), 16, "Conv", 5, pads=[2, 2])
    x = net.op("Add", first, window_1d(net, net.op("Relu", x), 16, "Conv", 3, pads=[1, 1], group=16))
    x = window_1d(net, window_1d(net, x, 16, "AveragePool", 4, 4), 16, "Conv", 4, 2, [1, 1])
    x = window_1d(net, window_1d(net, x, 16, "MaxPool", 3, 2, [1, 1]), 16, "ConvTranspose", 4, 2, [1, 1])
    path = net.save(tmp_path / "model.onnx")
    result = mma_sim.optimize(mma_sim.estimate(path, (1, 16, 4096), tidl=tidl), tmp_path / "new.onnx")
    assert result.after.offloads_whole and ops(result.after).count("Reshape") == 2
    assert_same_function(path, result.path, (1, 16, 333))
