"""Expected verdicts are those of TI's operator list for TIDL 11.02."""

import json
import random

import networkx
import pytest

import mma_sim
from mma_sim.compiler.partition import Step, split
from mma_sim.compiler.support.rules import RULES_FILE
from mma_sim.files import read_toml
from mma_sim.graphs.graph import Tensor
from mma_sim.graphs.onnx_reader import graph_from_proto
from tests.onnx_builder import OnnxBuilder

IMAGE = (1, 8, 24, 24)
VALUES = 8 * 24 * 24


def estimate_of(build, shape=IMAGE, opset=19, **settings):
    net = OnnxBuilder(opset)
    outputs = build(net, net.input(shape))
    model = net.model(*([outputs] if isinstance(outputs, str) else outputs))
    return mma_sim.estimate(graph_from_proto(model, "test"), **settings)


def refused(estimate):
    return [why.rule for layer in estimate.layers for why in layer.fallbacks]


def warned(estimate):
    return [why["rule"] for why in estimate.to_dict()["warnings"]]


def conv(kernel, stride=1, dilation=1, group=1, pad=0, op="Conv"):
    strides = stride if isinstance(stride, list) else [stride] * len(kernel)
    window = {"strides": strides, "dilations": [dilation] * len(kernel), "pads": [pad] * 2 * len(kernel)}
    return lambda net, x: net.op(op, x, net.weight(8, 8 // group, *kernel), group=group, **window)


def op(name, *constants, **attributes):
    return lambda net, x: net.op(name, x, *constants, **attributes)


def pool(name, kernel, strides):
    return op(name, kernel_shape=kernel, strides=strides)


def resize(*scales, mode="linear", coordinates="half_pixel", **attributes):
    scales = [float(scale) for scale in scales]
    return op("Resize", "", scales, mode=mode, coordinate_transformation_mode=coordinates, **attributes)


def chain(*builds):
    def build(net, x):
        for step in builds:
            x = step(net, x)
        return x

    return build


def erf_gelu(net, x):
    return net.op("Mul", net.op("Mul", x, net.op("Add", net.op("Erf", net.op("Div", x, 2**0.5)), 1.0)), 0.5)


def merge_patches(axes, channel_axis):
    def build(net, x):
        rows = [net.op("Slice", x, [start], [99], axes[:1], [2]) for start in (0, 1)]
        parts = [net.op("Slice", row, [start], [99], axes[1:], [2]) for row in rows for start in (0, 1)]
        return net.op("Concat", *parts, axis=channel_axis)

    return build


def scatter(name, indices, updates_shape, **attributes):
    return lambda net, x: net.op(name, x, indices, net.weight(*updates_shape), **attributes)


SAME = conv((3, 3), pad=1)
ON_ARM = op("Softsign")
ROW = (1, 1, 1, 8)
GRID = [[[[0.0, 0.0]]]]

ACCEPTED = {
    "7x7 s2": (conv((7, 7), 2),),
    "2x2": (conv((2, 2)),),
    "7x1 dilated": (conv((7, 1), dilation=2),),
    "3x3 s3": (conv((3, 3), 3, pad=1),),
    "patches": (conv((8, 8), 8),),
    "1-D": (conv((5,)), (1, 8, 24)),
    "1-D 1x1 s2": (conv((1,), 2), (1, 8, 24)),
    "grouped 3x1": (conv((3, 1), group=4),),
    "depthwise 1x3": (conv((1, 3), group=8),),
    "depthwise dilated": (conv((3, 3), dilation=18, group=8, pad=18),),
    "deconv": (conv((4, 4), 2, op="ConvTranspose"),),
    "subsampling pool": (pool("MaxPool", [1, 1], [1, 3]),),
    "whole-plane pool": (pool("AveragePool", [24, 24], [1, 1]),),
    "global pool at the limit": (op("GlobalAveragePool"), (1, 8, 32, 32)),
    "large mean": (op("ReduceMean", [2, 3]), (1, 8, 64, 64)),
    "resize x8": (resize(1, 1, 8, 8),),
    "PyTorch's nearest": (resize(1, 1, 2, 2, mode="nearest", coordinates="asymmetric", nearest_mode="floor"),),
    "resize that changes nothing": (chain(SAME, resize(1, 1, 1, 1, mode="cubic")),),
    "softmax over height": (op("Softmax", axis=2),),
    "argmax and cast": (chain(op("ArgMax", axis=1), op("Cast", to=2)),),
    "cast to the same type": (chain(SAME, op("Cast", to=1), SAME),),
    "identity and dropout": (chain(SAME, op("Identity"), op("Dropout"), SAME),),
    "erf gelu": (erf_gelu,),
    "silu": (lambda net, x: net.op("Mul", x, net.op("Sigmoid", x)),),
    "patch merging": (merge_patches([1, 2], 3),),
    "split of q, k and v": (chain(op("Reshape", [3, 8, 8, 24]), op("Slice", [0], [1], [0])),),
    "gather of channels": (op("Gather", [0, 2], axis=1),),
}

REFUSED = [
    ("conv-dimensions", conv((3, 3, 3)), (1, 8, 4, 4, 4)),
    ("constant-weights", lambda net, x: net.op("Conv", x, net.op("Reshape", x, [-1, 8, 1, 1]))),
    ("conv-window", conv((4, 4))),
    ("conv-window", conv((9, 9))),
    ("conv-window", conv((3, 5))),
    ("conv-window", conv((1, 3), 2)),
    ("conv-window", conv((3, 3), [1, 2])),
    ("conv-window", conv((3, 3), 2, dilation=2)),
    ("conv-window", conv((7, 7), 4)),
    ("conv-window", conv((5, 5), 5)),
    ("conv-window", conv((4, 4), 4, pad=1)),
    ("conv-window", conv((4, 4), 4, group=2)),
    ("depthwise-window", conv((3, 1), group=8)),
    ("depthwise-window", conv((1, 1), 2, group=8)),
    ("depthwise-pad", conv((3, 3), dilation=65, group=8, pad=65)),
    ("deconv-window", conv((3, 3), 1, op="ConvTranspose")),
    ("max-pool-window", pool("MaxPool", [5, 5], [1, 1])),
    ("max-pool-window", pool("MaxPool", [2, 2], [1, 1])),
    ("max-pool-indices", lambda net, x: net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], outputs=2)),
    ("average-pool-window", pool("AveragePool", [4, 4], [4, 4])),
    ("global-pool-size", op("GlobalAveragePool"), (1, 8, 25, 41)),
    ("rank-4", lambda net, x: net.op("MatMul", x, net.weight(2, 2)), (2, 2, 2, 2, 2)),
    ("matmul-vector", lambda net, x: net.op("MatMul", x, net.weight(24))),
    ("gemm-form", lambda net, x: net.op("Gemm", x, net.weight(8, 4), alpha=2.0), (1, 8)),
    ("gemm-operands", lambda net, x: net.op("Gemm", x, net.weight(8, 4), net.weight(2, 4)), (2, 8)),
    ("two-inputs", lambda net, x: net.op("Sum", x, x, x)),
    ("constant-parameters", lambda net, x: net.op("Pow", x, x)),
    ("prelu-slope", lambda net, x: net.op("PRelu", x, net.weight(24))),
    ("pow-exponent", lambda net, x: net.op("Pow", x, net.weight(24))),
    ("clip-bounds", op("Clip", 1.0, 6.0)),
    ("layer-norm-axis", lambda net, x: net.op("LayerNormalization", x, net.weight(24, 24), axis=2)),
    ("softmax-axis", op("Softmax", axis=1)),
    ("topk-sorted", lambda net, x: net.op("TopK", x, [2], sorted=0, outputs=2)),
    ("reduce-axis", op("ReduceMax", [1])),
    ("argmax-axis", op("ArgMax", axis=3)),
    ("keep-dimensions", op("ArgMax", axis=1, keepdims=0)),
    ("resize-scale", resize(1, 1, 3, 3)),
    ("resize-scale", resize(1, 1, 2, 4)),
    ("resize-scale", resize(1, 1, 0.5, 0.5)),
    ("resize-scale", resize(1, 2, 2, 2)),
    ("resize-mode", resize(1, 1, 2, 2, mode="cubic")),
    ("resize-mode", resize(1, 1, 2, 2, coordinates="asymmetric")),
    ("resize-options", resize(1, 1, 2, 2, antialias=1)),
    ("concat-axis", lambda net, x: net.op("Concat", x, x, axis=0)),
    ("slice-batch", op("Slice", [0], [1], [0]), (2, 8, 4, 4)),
    ("slice-step", op("Slice", [0], [24], [3], [2])),
    ("slice-step", merge_patches([2, 3], 1)),
    ("pad-form", op("Pad", [0, 0, 1, 1] * 2, mode="reflect")),
    ("pad-axes", op("Pad", [0, 1, 0, 0] * 2)),
    ("transpose-width", op("Transpose", perm=[4, 0, 1, 2, 3]), (2, 2, 2, 2, 2)),
    ("gather-form", op("Gather", 0, axis=1)),
    ("gather-form", op("Gather", [0, 1], axis=2)),
    ("scatter-reduction", scatter("ScatterND", [[0, 0, 0, 1]], (1,), reduction="mul"), ROW),
    ("scatter-elements-form", scatter("ScatterElements", [[[[1]]]], (1, 1, 1, 1), axis=3, reduction="add"), ROW),
    ("scatter-elements-axis", scatter("ScatterElements", [[[[0]]]], (1, 1, 1, 1), axis=2), ROW),
    ("scatter-channels", scatter("ScatterND", [[0]], IMAGE)),
    ("grid-sample-form", op("GridSample", GRID, padding_mode="border")),
    ("cast-place", chain(SAME, op("Cast", to=10), op("Relu"))),
    ("rank-6", op("Transpose", perm=[1, 0, 2, 3, 4, 5, 6]), (2,) * 7),
    ("later-release", op("Round")),
    ("lone-activation", op("Erf")),
    ("lone-activation", lambda net, x: net.op("Mul", x, net.op("Tanh", net.op("Softplus", x)))),
    ("global-max-pool", op("GlobalMaxPool")),
    ("unlisted", op("LRN", size=3)),
]


@pytest.mark.parametrize("case", ACCEPTED)
def test_accepted(case):
    estimate = estimate_of(*ACCEPTED[case])
    assert (refused(estimate), warned(estimate), estimate.subgraph_count) == ([], [], 1)


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case[0])
def test_refused(case):
    estimate = estimate_of(*case[1:])
    assert set(refused(estimate)) == {case[0]}
    assert not estimate.complete


@pytest.mark.parametrize(
    ("rule", "build", "bits"),
    [
        ("conv-stride-3", conv((3, 3), 3, pad=1), 8),
        ("conv-pad", conv((3, 3), dilation=25, pad=25), 8),
        ("deconv-16bit", conv((2, 2), 2, op="ConvTranspose"), 16),
    ],
)
def test_small_socs_are_told_by_their_mma(rule, build, bits, tmp_path):
    board = tmp_path / "board.toml"
    board.write_text('base = "am67a"\nname = "anything"')
    verdicts = [refused(estimate_of(build, target=target, bits=bits)) for target in ("am68a", "am62a", board)]
    assert verdicts == [[], [rule], [rule]]


@pytest.mark.parametrize(
    ("rule", "build"),
    [
        ("resize-corners", resize(1, 1, 2, 2, coordinates="align_corners")),
        ("resize-rounding", resize(1, 1, 2, 2, mode="nearest")),
        ("conv-11x11", conv((11, 11), 4)),
        ("matmul-signs", lambda net, x: net.op("MatMul", x, x)),
        ("gelu-node", op("Gelu")),
        ("reshape-allowzero", chain(SAME, op("Reshape", [1, -1], allowzero=1))),
    ],
)
def test_a_warning_leaves_the_estimate_complete(rule, build):
    estimate = estimate_of(build, opset=20)
    assert (warned(estimate), estimate.complete) == ([rule], True)


def test_every_rule_has_its_words_and_names_known_keys():
    for name, rule in read_toml(RULES_FILE)["rules"].items():
        assert rule["constraint"] and rule["remedy"], name
        assert set(rule) <= {"ops", "check", "with", "constraint", "remedy", "warning", "small", "core"}, name


def test_networks_that_boards_ran_whole_offload_whole(networks_folder):
    models = [*networks_folder.glob("*.onnx"), "mmanet"]
    assert len(models) == 10
    for graph in map(mma_sim.load_graph, models):
        for target in ("tda4vm", "am62a"):
            estimate = mma_sim.estimate(graph, target=target)
            assert (estimate.complete, estimate.subgraph_count, warned(estimate)) == (True, 1, []), graph.name


def around_arm(net, x):
    first = SAME(net, x)
    return net.op("Add", first, ON_ARM(net, first))


def beside_arm(net, x):
    return net.op("Add", SAME(net, x), ON_ARM(net, x))


def two_heads(net, x):
    shared = ON_ARM(net, SAME(net, x))
    return SAME(net, shared), SAME(net, shared)


@pytest.mark.parametrize(
    ("build", "subgraphs", "crossing_maps"),
    [
        (SAME, 1, 2),
        (ON_ARM, 0, 0),
        (chain(SAME, ON_ARM), 1, 2),
        (chain(SAME, ON_ARM, ON_ARM, SAME), 2, 4),
        (chain(SAME, op("Cast", to=10), op("Tanh")), 2, 4),
        (around_arm, 2, 5),
        (beside_arm, 1, 3),
        (two_heads, 3, 6),
    ],
)
def test_subgraphs_and_crossings(build, subgraphs, crossing_maps):
    offload = estimate_of(build).offload
    assert (offload.subgraph_count, offload.crossing_values) == (subgraphs, crossing_maps * VALUES)


def test_subgraphs_past_the_sixteenth_stay_on_arm():
    assert not estimate_of(chain(*[SAME, ON_ARM] * 16)).offload.too_many_subgraphs
    estimate = estimate_of(chain(*[SAME, ON_ARM] * 18))
    assert (estimate.subgraph_count, estimate.offload.subgraphs_needed) == (16, 18)
    assert estimate.offload.too_many_subgraphs
    assert [layer.unit for layer in estimate.layers if layer.op == "Conv"] == ["mma"] * 16 + ["arm"] * 2
    assert estimate.offload.crossing_values == 32 * VALUES


@pytest.mark.parametrize(("nodes", "subgraphs"), [(846, 1), (847, 2)])
def test_a_subgraph_holds_846_nodes(nodes, subgraphs):
    estimate = estimate_of(chain(*[op("Tanh")] * nodes))
    assert (estimate.subgraph_count, estimate.complete) == (subgraphs, True)


@pytest.mark.parametrize("seed", range(60))
def test_random_splits_are_connected_and_can_run_in_their_order(seed):
    draw = random.Random(seed)
    maps = [Tensor(str(index), (1,)) for index in range(30)]
    steps = [
        Step(tuple(draw.choices(maps[max(index - 6, 0) : index], k=2)), (maps[index],), draw.random() < 0.25, 1)
        for index in range(1, 30)
    ]
    numbers = split(steps, 846)
    assert [number is None for number in numbers] == [step.on_arm for step in steps]
    flow = networkx.DiGraph((tensor.name, step.outputs[0].name) for step in steps for tensor in step.inputs)
    owners = {step.outputs[0].name: number for step, number in zip(steps, numbers, strict=True) if number is not None}
    for number in set(owners.values()):
        assert networkx.is_weakly_connected(flow.subgraph(name for name in owners if owners[name] == number))
    calls = networkx.relabel_nodes(flow, owners)
    calls.remove_edges_from(list(networkx.selfloop_edges(calls)))
    networkx.add_path(calls, sorted(set(owners.values())))
    assert networkx.is_directed_acyclic_graph(calls)


def test_json_gives_every_nodes_verdict(mmasim):
    net = OnnxBuilder()
    chain(SAME, op("Relu"), conv((4, 4)), op("Relu"), SAME)(net, net.input(IMAGE))
    result = json.loads(mmasim("estimate", net.save("model.onnx"), "--format", "json").stdout)
    assert [(node["op"], node["runs_on"], node["subgraph"], node["rule"]) for node in result["nodes"]] == [
        ("Conv", "c7x", 0, None),
        ("Relu", "c7x", 0, None),
        ("Conv", "arm", None, "conv-window"),
        ("Relu", "arm", None, None),
        ("Conv", "c7x", 1, None),
    ]
    (fallback,) = result["fallbacks"]
    assert fallback["found"] == "4x4 s1" and "next odd size" in fallback["remedy"]


def test_a_refused_cast_leaves_the_layer_before_it_on_the_c7x():
    build = chain(SAME, op("Cast", to=10), op("Tanh"))
    lower_bound, timed = estimate_of(build), estimate_of(build, arm_times_us={"cast1": 40})
    assert [layer.unit for layer in lower_bound.layers] == ["mma", "vector"]
    assert (lower_bound.complete, timed.complete) == (False, True)
    assert timed.time_us == lower_bound.time_us
    assert timed.call_time_us == pytest.approx(lower_bound.call_time_us + 40)
