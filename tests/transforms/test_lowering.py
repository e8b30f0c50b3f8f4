"""`optimize` lowers a model to the opset and IR version of the TIDL release, and it computes the same."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

import mma_sim
from mma_sim.compiler.releases import RELEASES
from mma_sim.transforms.onnx.lowering import lowered
from tests.onnx_builder import value_info
from tests.transforms.rewrite_cases import Net, assert_same_function

SHAPE = (2, 4, 6, 10)
FLOAT = onnx.TensorProto.FLOAT


def branch(prefix, op, x, **attributes):
    net = Net(prefix=prefix)
    return net.graph(value_info(net.op(op, x, **attributes), SHAPE))


def choice(net, x):
    is_positive = net.op("Greater", net.op("ReduceSum", x, keepdims=0), 0.0)
    gelu, softmax = branch("then_", "Gelu", x), branch("else_", "Softmax", x, axis=1)
    return net.op("If", is_positive, then_branch=gelu, else_branch=softmax)


CASES = {
    "gelu": lambda net, x: net.op("Gelu", x),
    "tanh gelu": lambda net, x: net.op("Gelu", x, approximate="tanh"),
    "hard swish": lambda net, x: net.op("HardSwish", x),
    "mish": lambda net, x: net.op("Mish", x),
    "layer norm": lambda net, x: net.op("LayerNormalization", x, net.weight(10), net.weight(10), epsilon=0.1),
    "layer norm of two axes": lambda net, x: net.op("LayerNormalization", x, net.weight(6, 10), axis=2),
    "rms norm": lambda net, x: net.op("RMSNormalization", x, net.weight(10)),
    "group norm": lambda net, x: net.op("GroupNormalization", x, net.weight(4), net.weight(4), num_groups=2),
    "attention": lambda net, x: net.op("Attention", x, net.op("Relu", x), net.op("Tanh", x)),
    "comparison": lambda net, x: net.op("Cast", net.op("GreaterOrEqual", x, 0.5), to=FLOAT),
    "softmax": lambda net, x: net.op("Softmax", x),
    "softmax over channels": lambda net, x: net.op("LogSoftmax", x, axis=1),
    "mean": lambda net, x: net.op("ReduceMean", x, [-1, -2], noop_with_empty_axes=1),
    "sum of all": lambda net, x: net.op("ReduceSum", net.op("Abs", x)),
    "even split": lambda net, x: net.op("Split", x, axis=1, num_outputs=2, outputs=2)[1],
    "uneven split": lambda net, x: net.op("Split", x, axis=-1, num_outputs=3, outputs=3)[2],
    "listed split": lambda net, x: net.op("Split", x, [1, 3], axis=1, outputs=2)[1],
    "squeeze": lambda net, x: net.op("Squeeze", net.op("Unsqueeze", x, net.op("Constant", value_ints=[0, -1])), [0]),
    "reshape": lambda net, x: net.op("Reshape", x, [8, -1], allowzero=1),
    "computed reshape": lambda net, x: net.op(
        "Reshape", x, net.op("Concat", net.op("Shape", x, start=1, end=-1), [20], axis=0), allowzero=1
    ),
    "resize by scales": lambda net, x: net.op("Resize", x, "", [1.0, 1.0, 2.0, 2.0], mode="linear", antialias=0),
    "resize by sizes": lambda net, x: net.op("Resize", x, "", "", [2, 4, 9, 15], keep_aspect_ratio_policy="stretch"),
    "pool": lambda net, x: net.op("AveragePool", x, kernel_shape=[2, 2], dilations=[1, 1]),
    "batch norm": lambda net, x: net.batch_norm(x, 4),
    "dropout": lambda net, x: net.op("Dropout", x, 0.25),
    "quantisation": lambda net, x: net.op("DequantizeLinear", net.op("QuantizeLinear", x, 0.1, axis=0), 0.1),
    "subgraphs": choice,
}


def one_case(build, opset=23):
    net = Net(opset)
    model = net.model(net.op("Identity", build(net, net.input(SHAPE))))
    model.ir_version = 11
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


@pytest.mark.parametrize("tidl", ["11.02", "11.0", "10.0", "8.6"])
@pytest.mark.parametrize("case", CASES)
def test_a_lowered_operator_computes_the_same(case, tidl):
    source, release = one_case(CASES[case]), RELEASES[tidl]
    original = source.SerializeToString()
    model, lowering = lowered(source, release)
    assert lowering.obstacles == ()
    assert (model.opset_import[0].version, model.ir_version) == (release.max_opset, release.max_ir_version)
    onnx.checker.check_model(model, full_check=True)
    assert_same_function(source, model)
    assert (model.graph.input, model.graph.output) == (source.graph.input, source.graph.output)
    assert source.SerializeToString() == original


def test_gelu_is_lowered_to_the_form_that_tidl_fuses():
    model, _ = lowered(one_case(CASES["gelu"]), RELEASES["11.0"])
    assert mma_sim.estimate(model, tidl="11.0").offloads_whole


def test_grid_sample_takes_its_old_mode_names():
    source = one_case(lambda net, x: net.op("GridSample", x, net.weight(2, 3, 3, 2), mode="cubic"))
    model, _ = lowered(source, RELEASES["11.0"])
    assert helper.get_node_attr_value(model.graph.node[0], "mode") == b"bicubic"
    assert_same_function(source, model)


def test_a_function_is_lowered_in_its_place():
    source = one_case(lambda net, x: net.op("Block", x, domain="local"), opset=20)
    body = [helper.make_node("Gelu", ["a"], ["b"])]
    source.functions.append(helper.make_function("local", "Block", ["a"], ["b"], body, source.opset_import[:1]))
    model, lowering = lowered(source, RELEASES["10.0"])
    assert (lowering.after.opset, model.functions[0].opset_import[0].version) == (18, 18)
    assert "Erf" in [node.op_type for node in model.functions[0].node]
    assert_same_function(source, model)


@pytest.mark.parametrize(
    ("tidl", "build", "reason"),
    [
        ("8.6", lambda net, x: net.op("Trilu", x, name="it"), "opset 11 has no Trilu"),
        (
            "10.0",
            lambda net, x: net.op("AveragePool", x, kernel_shape=[2, 2], dilations=[2, 2], name="it"),
            "opset 18 lacks its attribute dilations",
        ),
        (
            "10.0",
            lambda net, x: net.op("Pad", x, [0, 0, 1, 1] * 2, mode="wrap", name="it"),
            "opset 18 lacks the mode 'wrap'",
        ),
        (
            "8.6",
            lambda net, x: net.op("Unsqueeze", x, net.op("Neg", [1]), name="it"),
            "its input axes is computed, and opset 11 takes only a constant",
        ),
        (
            "11.0",
            lambda net, x: net.op("QuantizeLinear", x, 0.1, net.constant(0, np.int16), name="it"),
            "it does not take int16 tensors in opset 19",
        ),
        (
            "8.6",
            lambda net, x: net.op("QuantizeLinear", x, [0.1, 0.2, 0.3, 0.4], name="it"),
            "a scale for each channel needs opset 13",
        ),
    ],
)
def test_a_node_that_cannot_be_lowered_is_named_and_the_model_stays(tidl, build, reason):
    source = one_case(lambda net, x: build(net, net.op("Gelu", x)))
    model, lowering = lowered(source, RELEASES[tidl])
    assert [(obstacle.node, obstacle.reason) for obstacle in lowering.obstacles] == [("it", reason)]
    assert (model, lowering.after) == (source, (23, 11))


def test_allowzero_stays_where_it_has_an_effect():
    net = Net(18)
    empty = net.op("Reshape", net.op("Slice", net.input(SHAPE), [0], [0]), [5, 0], allowzero=1)
    model, lowering = lowered(net.model(empty, net.op("Reshape", "x", [8, 60], allowzero=1)), RELEASES["11.02"])
    assert [len(node.attribute) for node in model.graph.node if node.op_type == "Reshape"] == [1, 0]
    assert lowering.allowzero_removed == 1


def test_names_follow_a_node_that_is_decomposed(tmp_path):
    net = Net(20)
    x = net.op("Mish", net.conv(net.input((1, 4, 8, 8)), 4, 4), name="denied")
    net.op("HardSwish", net.conv(x, 4, 4), name="precise")
    before = mma_sim.estimate(net.save(tmp_path / "model.onnx"), tidl="8.6", deny=["denied"], layers_16bit=["precise"])
    deployment = mma_sim.optimize(before, tmp_path / "out.onnx").after.deployment
    assert deployment.deny == ("denied/Softplus", "denied/Tanh", "denied/Mul")
    assert "t3" in deployment.layers_16bit
    again = mma_sim.estimate(
        tmp_path / "out.onnx", tidl="8.6", deny=deployment.deny, layers_16bit=deployment.layers_16bit
    )
    assert {name for name, why in again.plan.fallbacks.items() if why.rule == "deny-list"} == set(deployment.deny)


def test_the_command_says_what_was_lowered_and_what_could_not_be(mmasim, tmp_path):
    onnx.save(one_case(lambda net, x: net.op("Trilu", net.op("Mish", x), name="mask")), tmp_path / "model.onnx")
    text = " ".join(mmasim("optimize", "model.onnx", "--tidl", "11.0", "-o", "out.onnx").stdout.split())
    assert "from opset 23 (IR version 11) to opset 19 (IR version 9), which TIDL 11.0 supports" in text
    assert "Checked: in ONNX Runtime" in text
    assert onnx.load(tmp_path / "out.onnx").opset_import[0].version == 19
    text = " ".join(mmasim("optimize", "model.onnx", "--tidl", "8.6").stdout.split())
    assert "so TIDL 8.6 cannot read it. Because: mask (Trilu): opset 11 has no Trilu." in text
    document = json.loads(mmasim("optimize", "model.onnx", "--tidl", "8.6", "--format", "json").stdout)
    assert document["lowering"]["obstacles"] == [{"node": "mask", "op": "Trilu", "reason": "opset 11 has no Trilu"}]
