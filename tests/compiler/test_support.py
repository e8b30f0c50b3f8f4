"""Expected verdicts are those of TI's operator list for TIDL 11.02, and of its importer's source."""

import json
from itertools import product
from pathlib import Path

import pytest

import mma_sim
from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.passes import compile_graph
from mma_sim.compiler.releases import RELEASES
from mma_sim.compiler.support.rules import RULES_FILE
from mma_sim.files import read_toml
from tests.compiler.builds import (
    GRID,
    IMAGE,
    ROW,
    SAME,
    broken_rules,
    chain,
    conv,
    erf_gelu,
    estimate_of,
    gelu_halved_first,
    merge_patches,
    op,
    pool,
    resize,
    scatter,
    silu,
    twice,
    warned,
    weighted,
)
from tests.onnx_builder import OnnxBuilder

CASES_FOLDER = Path(__file__).with_name("offload_cases")
CASES = json.loads((CASES_FOLDER / "expected.json").read_text())

ACCEPTED = {
    "7x7 s2": (conv((7, 7), 2),),
    "2x2": (conv((2, 2)),),
    "7x1 dilated": (conv((7, 1), dilation=2),),
    "3x3 s3": (conv((3, 3), 3, pad=1),),
    "patches": (conv((8, 8), 8),),
    "1-D global pool": (op("GlobalAveragePool"), (1, 8, 24)),
    "one token": (op("Gather", 0, axis=1), (1, 5, 8)),
    "24 inputs": (lambda net, x: net.op("Concat", *[x] * 24, axis=1),),
    "allowzero with no 0": (chain(SAME, op("Reshape", [1, -1], allowzero=1)),),
    "product of signed tensors": (twice("MatMul"),),
    "only a reshape": (op("Reshape", [1, -1]),),
    "grouped 3x1": (conv((3, 1), group=4),),
    "depthwise 1x3": (conv((1, 3), group=8),),
    "depthwise dilated": (conv((3, 3), dilation=18, group=8, pad=18),),
    "deconv": (conv((4, 4), 2, pad=1, op="ConvTranspose"),),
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
    "silu": (silu,),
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
    ("conv-strides", conv((3, 3), [1, 2])),
    ("window-1d", conv((5,)), (1, 8, 24)),
    ("window-1d", pool("MaxPool", [2], [2]), (1, 8, 24)),
    ("window-1d", conv((2,), 2, op="ConvTranspose"), (1, 8, 24)),
    ("depthwise-window", weighted("Conv", 1, 1, 2, 2), (1, 1, 8, 8)),
    ("deconv-pad", conv((2, 2), 2, pad=1, op="ConvTranspose")),
    ("deconv-pad", conv((3, 3), 2, op="ConvTranspose")),
    ("deconv-pad", conv((4, 4), 2, pad=2, op="ConvTranspose")),
    ("pool-pad", pool("MaxPool", [3, 3], [1, 1])),
    ("pool-pad", pool("AveragePool", [3, 3], [2, 2], pads=[0, 1, 0, 1])),
    ("max-pool-form", pool("MaxPool", [2, 2], [2, 2], storage_order=1)),
    ("average-pool-window", pool("AveragePool", [12, 24], [1, 1]), (1, 8, 12, 24)),
    ("concat-inputs", lambda net, x: net.op("Concat", *[x] * 25, axis=1)),
    ("vector-operand", weighted("Add", 5), (1, 8, 4, 1)),
    ("layer-norm-parameters", weighted("LayerNormalization", 24, 24)),
    ("rank-6", op("Relu"), (2,) * 7),
    ("later-release", lambda net, x: net.op("CastLike", x, net.constant(0, "int32"))),
    ("runtime-operator", lambda net, x: net.op("FusedConv", x, net.weight(8, 8, 1, 1), domain="com.microsoft")),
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
    ("matmul-rank", lambda net, x: net.op("MatMul", x, net.weight(2, 2)), (2, 2, 2, 2, 2)),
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
    ("gather-form", op("Gather", [[0], [1]], axis=1)),
    ("gather-form", op("Gather", [0, 1], axis=2)),
    ("scatter-reduction", scatter("ScatterND", [[0, 0, 0, 1]], (1,), reduction="mul"), ROW),
    ("scatter-elements-form", scatter("ScatterElements", [[[[1]]]], (1, 1, 1, 1), axis=3, reduction="add"), ROW),
    ("scatter-elements-axis", scatter("ScatterElements", [[[[0]]]], (1, 1, 1, 1), axis=2), ROW),
    ("scatter-channels", scatter("ScatterND", [[0]], IMAGE)),
    ("grid-sample-form", op("GridSample", GRID, padding_mode="border")),
    ("cast-place", chain(SAME, op("Cast", to=10), op("Relu"))),
    ("rank-6", op("Transpose", perm=[1, 0, 2, 3, 4, 5, 6]), (2,) * 7),
    ("later-release", op("Round")),
    ("lone-erf", op("Erf")),
    ("lone-erf", gelu_halved_first),
    ("lone-activation", lambda net, x: net.op("Mul", x, net.op("Tanh", net.op("Softplus", x)))),
    ("global-max-pool", op("GlobalMaxPool")),
    ("unlisted", op("LRN", size=3)),
]


@pytest.mark.parametrize("case", ACCEPTED)
def test_accepted(case):
    estimate = estimate_of(*ACCEPTED[case])
    assert (broken_rules(estimate), warned(estimate), estimate.subgraph_count) == ([], [], 1)


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case[0])
def test_broken_rules(case):
    estimate = estimate_of(*case[1:])
    assert set(broken_rules(estimate)) == {case[0]}
    assert any(layer.on_arm for layer in estimate.layers)


@pytest.mark.parametrize(
    ("rule", "build", "bits"),
    [
        ("conv-stride-3", conv((3, 3), 3, pad=1), 8),
        ("conv-stride-3", conv((3, 3), 3), 8),
        ("conv-pad", conv((3, 3), dilation=25, pad=25), 8),
        ("deconv-16bit", conv((2, 2), 2, op="ConvTranspose"), 16),
    ],
)
def test_small_socs_are_told_by_their_mma(rule, build, bits, tmp_path):
    board = tmp_path / "board.toml"
    board.write_text('base = "am67a"\nname = "anything"')
    verdicts = [broken_rules(estimate_of(build, target=target, bits=bits)) for target in ("am68a", "am62a", board)]
    assert verdicts == [[], [rule], [rule]]


@pytest.mark.parametrize(
    ("rule", "build"),
    [
        ("resize-corners", resize(1, 1, 2, 2, coordinates="align_corners")),
        ("resize-rounding", resize(1, 1, 2, 2, mode="nearest")),
        ("conv-11x11", conv((11, 11), 4)),
        ("matmul-signs", lambda net, x: net.op("MatMul", net.op("Softmax", x), x)),
        ("matmul-unsigned-output", chain(twice("MatMul"), op("Relu"))),
    ],
)
def test_a_warning_leaves_the_node_on_the_c7x(rule, build):
    estimate = estimate_of(build, opset=20)
    assert (warned(estimate), estimate.offloads_whole) == ([rule], True)


def test_every_rule_has_its_words_and_names_known_keys():
    for name, rule in read_toml(RULES_FILE)["rules"].items():
        assert rule["constraint"] and rule["remedy"], name
        assert set(rule) <= {
            "ops",
            "check",
            "with",
            "constraint",
            "remedy",
            "warning",
            "small",
            "core",
            "since",
            "until",
            "except",
            "remedy_until",
        }, name
        assert {
            *rule.get("remedy_until", ()),
            *(rule[key] for key in ("since", "until", "except") if key in rule),
        } <= set(RELEASES), name


def test_networks_that_boards_ran_whole_offload_whole(networks_folder):
    models = [path for path in networks_folder.glob("*.onnx") if not path.name.startswith("lraspp")]
    assert len(models) >= 9
    for graph in map(mma_sim.load_graph, [*models, "mmanet"]):
        is_detector = graph.name.startswith(("ssd", "yolo"))
        for target, tidl in product(("tda4vm", "am62a"), ("8.6", "11.0")):
            plan = compile_graph(graph, Deployment(target, tidl=tidl, detection_layer=is_detector))
            assert (plan.fallbacks, plan.warnings, plan.subgraph_count) == ({}, {}, 1), (graph.name, target, tidl)


@pytest.mark.parametrize("name", CASES)
def test_cases_with_known_verdicts(name, mmasim):
    expected = CASES[name]
    result = json.loads(
        mmasim("estimate", CASES_FOLDER / f"{name}.onnx", *expected["options"], "--format", "json").stdout
    )
    assert bool(result["file_problems"]) == expected.get("file_problem", False)
    assert bool(result["fallbacks"]) == expected.get("fallback", False)
    assert result["subgraph_count"] == expected.get("subgraph_count", result["subgraph_count"])


def test_json_gives_every_nodes_verdict(mmasim):
    net = OnnxBuilder()
    chain(SAME, op("Relu"), conv((4, 4)), op("Relu"), SAME)(net, net.input(IMAGE))
    result = json.loads(mmasim("estimate", net.save("model.onnx"), "--format", "json").stdout)
    assert [(node["op"], node["runs_on"], node["subgraph"], node["rule"]) for node in result["nodes"]] == [
        ("Conv", "c7x", 0, None),
        ("Relu", "c7x", 0, None),
        ("Conv", "arm", None, "conv-window"),
        ("Relu", "c7x", 1, None),
        ("Conv", "c7x", 1, None),
    ]
    (fallback,) = result["fallbacks"]
    assert (fallback["found"], fallback["cured_in"]) == ("4x4 s1", None) and "next odd size" in fallback["remedy"]


def test_an_unsupported_cast_is_a_layer_on_the_arm_cores():
    estimate = estimate_of(chain(SAME, op("Cast", to=10), op("Tanh")), arm_times_us={"cast1": 40})
    assert [(layer.op, layer.arm_time_us) for layer in estimate.layers if layer.on_arm] == [("Cast", 40)]


@pytest.mark.parametrize(
    ("settings", "falls_back"),
    [
        *[({"layers_16bit": name}, True) for name in ("up", "/up/act/Relu", "stem", "/stem/conv/Conv")],
        ({"weights_16bit": "up"}, True),
        ({"weights_16bit": "stem"}, False),
        ({"layers_16bit": "head"}, False),
    ],
)
def test_a_transposed_convolution_is_16_bit_by_any_name_of_its_layer(settings, falls_back):
    net = OnnxBuilder()
    x = net.op("Relu", net.conv(net.input((1, 8, 8, 8)), 8, 8, name="/stem/conv/Conv"), name="/stem/act/Relu")
    x = net.op("ConvTranspose", x, net.weight(8, 8, 2, 2), strides=[2, 2], name="/up/conv/ConvTranspose")
    net.conv(net.op("Relu", x, name="/up/act/Relu"), 8, 8, name="/head/Conv")
    assert broken_rules(mma_sim.estimate(net.model(), target="am62a", **settings)) == ["deconv-16bit"] * falls_back
