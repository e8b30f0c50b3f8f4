"""Functions, If, Loop, Scan and sequences."""

import numpy as np
import onnx
import pytest
from onnx import helper

import mma_sim
from mma_sim.errors import InputError
from mma_sim.graphs.onnx_reader import graph_from_proto
from tests.onnx_builder import OnnxBuilder, value_info
from tests.onnx_random import INT64_MAX, onnxruntime_shapes

IMAGE = (1, 4, 8, 8)
CONV_MACS = 8 * 8 * 4 * 4 * 9


def checked_graph(model):
    graph = graph_from_proto(model, "test")
    assert [tensor.shape for tensor in graph.outputs] == onnxruntime_shapes(model)
    names = [tensor.name for node in graph.nodes for tensor in node.outputs]
    assert len(set(names)) == len(names)
    return graph


def branching(condition):
    net, light, heavy = OnnxBuilder(), OnnxBuilder(prefix="light/"), OnnxBuilder(prefix="heavy/")
    x = net.op("Relu", net.input(IMAGE))
    light.op("Neg", x)
    heavy.conv(x, 4, 4)
    return net.model(net.op("If", condition(net, x), then_branch=light.graph(), else_branch=heavy.graph()))


@pytest.mark.parametrize(("channels", "op"), [(4, "Neg"), (3, "Conv")])
def test_a_condition_on_shapes_picks_its_branch(channels, op):
    model = branching(lambda net, x: net.op("Equal", net.op("Gather", net.op("Shape", x), 1), channels))
    graph = checked_graph(model)
    assert [node.op for node in graph.nodes] == ["Relu", op]
    assert graph.outputs[0].name == model.graph.output[0].name


def test_a_condition_on_data_counts_the_heavier_branch_and_is_incomplete():
    graph = checked_graph(branching(lambda net, x: net.op("Greater", net.op("ReduceSum", x, keepdims=0), 0.0)))
    estimate = mma_sim.estimate(graph)
    assert (graph.nodes[-1].op, estimate.macs, estimate.complete) == ("If", CONV_MACS, False)


def looping(trips, condition):
    net, body = OnnxBuilder(), OnnxBuilder(prefix="body/")
    index, _, state = body.input((), "index", "int64"), body.input((), "going", "bool"), body.input(IMAGE, "state")
    y = body.conv(state, 4, 4)
    graph = body.graph(condition(body, index, y), y, body.op("GlobalMaxPool", y))
    return net.model(*net.op("Loop", trips, True, net.input(IMAGE), body=graph, outputs=2))


@pytest.mark.parametrize(
    ("trips", "condition"),
    [
        (3, lambda body, index, y: body.op("Identity", "going")),
        (INT64_MAX, lambda body, index, y: body.op("Less", index, 2)),
        ("", lambda body, index, y: body.op("Less", index, 2)),
    ],
)
def test_a_loop_counts_every_pass(trips, condition):
    estimate = mma_sim.estimate(checked_graph(looping(trips, condition)))
    assert (estimate.macs, estimate.complete) == (3 * CONV_MACS, False)


def test_a_loop_that_the_data_ends_counts_one_pass():
    model = looping(50, lambda body, index, y: body.op("Less", body.op("ReduceMax", y, keepdims=0), 1.0))
    graph = graph_from_proto(model, "test")
    assert graph.outputs[1].shape == (50, 1, 4, 1, 1)
    assert mma_sim.estimate(graph).macs == CONV_MACS


def test_a_scan_counts_every_slice():
    net, body = OnnxBuilder(), OnnxBuilder(prefix="body/")
    total = body.op("Add", body.input((2, 3), "state"), body.op("MatMul", body.input((2, 4), "row"), body.weight(4, 3)))
    axes = {"scan_input_axes": [1], "scan_output_axes": [-1]}
    graph = body.graph(total, body.op("Relu", total))
    results = net.op("Scan", net.weight(2, 3), net.input((2, 5, 4)), body=graph, num_scan_inputs=1, outputs=2, **axes)
    assert mma_sim.estimate(checked_graph(net.model(*results))).macs == 5 * 2 * 4 * 3


def test_sequences_become_tensors():
    net = OnnxBuilder()
    x = net.input(IMAGE)
    planes = net.op("SequenceErase", net.op("SplitToSequence", x, axis=1, keepdims=0), 0)
    planes = net.op("SequenceInsert", planes, net.op("Relu", net.op("SequenceAt", planes, -1)))
    stacked = net.op("ConcatFromSequence", planes, axis=-1, new_axis=1)
    tiled = net.op(
        "Expand", x, net.op("Concat", net.op("Unsqueeze", net.op("SequenceLength", planes), [0]), [1] * 3, axis=0)
    )
    strips = net.op("SplitToSequence", x, 3, axis=2)
    graph = checked_graph(net.model(stacked, tiled, net.op("SequenceAt", strips, 2), strips))
    assert not any("Sequence" in node.op for node in graph.nodes)


def with_functions(net, functions):
    model = net.model()
    for name, (inputs, nodes) in functions.items():
        output = nodes[-1].output[0]
        model.functions.append(helper.make_function("local", name, inputs, [output], nodes, model.opset_import))
    return model


def test_functions_take_attributes_defaults_and_absent_inputs():
    conv = helper.make_node("Conv", ["data", "weights", "bias"], ["result"], "conv")
    conv.attribute.add(name="strides", ref_attr_name="step", type=onnx.AttributeProto.INTS)
    net = OnnxBuilder()
    y = net.op("Block", net.input(IMAGE), net.weight(4, 4, 1, 1), domain="local", name="first")
    net.op("Block", y, net.weight(2, 4, 1, 1), net.weight(2), domain="local", name="second", step=[1, 4])
    model = with_functions(net, {"Block": (["data", "weights", "bias"], [conv])})
    model.functions[0].attribute_proto.append(helper.make_attribute("step", [2, 2]))
    graph = checked_graph(model)
    assert [(node.name, node.outputs[0].shape) for node in graph.nodes] == [
        ("first/conv", (1, 4, 4, 4)),
        ("second/conv", (1, 2, 4, 1)),
    ]


def calls(name, count):
    return ["t0"], [helper.make_node(name, [f"t{i}"], [f"t{i + 1}"], domain="local") for i in range(count)]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"F0": calls("F0", 1)}, "call themselves"),
        ({f"F{level}": calls(f"F{level + 1}", 10) for level in range(9)}, "limit of 200,000 nodes"),
    ],
)
def test_functions_that_never_end_are_refused(functions, message):
    net = OnnxBuilder()
    net.op("F0", net.input(IMAGE), domain="local")
    with pytest.raises(InputError, match=message):
        graph_from_proto(with_functions(net, functions), "test")


def test_nesting_is_limited():
    def nested(depth):
        branch = helper.make_graph([helper.make_node("Relu", ["x"], ["y0"])], "", [], [value_info("y0", IMAGE)])
        unused = helper.make_graph([], "", [], [value_info("x", IMAGE)])
        for level in range(1, depth + 1):
            node = helper.make_node("If", ["yes"], [f"y{level}"], then_branch=branch, else_branch=unused)
            branch = helper.make_graph([node], "", [], [value_info(f"y{level}", IMAGE)])
        branch.input.append(value_info("x", IMAGE))
        branch.initializer.append(onnx.numpy_helper.from_array(np.array(True), "yes"))
        return helper.make_model(branch)

    assert [node.op for node in graph_from_proto(nested(24), "test").nodes] == ["Relu"]
    with pytest.raises(InputError, match="deeper than the limit of 24"):
        graph_from_proto(nested(25), "test")
