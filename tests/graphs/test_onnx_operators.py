"""Shape rules against onnxruntime, the Graph's dialect, and nodes that cannot run."""

import math

import numpy as np
import onnx
import pytest
from onnx import helper

import mma_sim
from mma_sim.errors import InputError
from mma_sim.graphs.onnx_reader import graph_from_proto
from tests.onnx_builder import OnnxBuilder, value_info
from tests.onnx_random import INT64_MAX, onnxruntime_shapes, random_model

IMAGE = (1, 4, 10, 12)


def build(make, opset=17, shape=IMAGE, dtype="float32"):
    net = OnnxBuilder(opset)
    results = make(net, net.input(shape, dtype=dtype))
    return net.model(*(results if isinstance(results, list) else [results]))


def read(make, opset=17, shape=IMAGE, dtype="float32"):
    return graph_from_proto(build(make, opset, shape, dtype), "test")


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_random_graphs_agree_with_onnxruntime(first_seed):
    for seed in range(first_seed, first_seed + 100):
        model, shapes = random_model(seed)
        before = model.SerializeToString()
        assert {tensor.name: tensor.shape for tensor in graph_from_proto(model, "test").outputs} == shapes, seed
        assert model.SerializeToString() == before


def _unpool(net, x):
    pooled = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    return [net.op("MaxUnpool", *pooled, **window), net.op("MaxUnpool", *pooled, [1, 4, 11, 13], **window)]


def _gru(net, x):
    steps = net.op("Reshape", x, [40, 1, 12])
    return net.op("GRU", steps, net.weight(1, 15, 12), net.weight(1, 15, 5), hidden_size=5, outputs=2)


def _pads_as_pytorch_computes_them(net, x):
    zeros = net.op("ConstantOfShape", [4], value=helper.make_tensor("", onnx.TensorProto.INT64, [1], [0]))
    pairs = net.op("Reshape", net.op("Concat", [1, 2, 0, 3], zeros, axis=0), [-1, 2])
    flipped = net.op("Transpose", net.op("Slice", pairs, [-1], [-INT64_MAX], [0], [-1]))
    return net.op("Pad", x, net.op("Reshape", flipped, [-1]))


def _sizes_through_floats(net, x):
    sides = net.op("Floor", net.op("Mul", net.op("Cast", net.op("Shape", x, start=2), to=1), 0.7))
    sizes = net.op("Concat", net.op("Shape", x, end=2), net.op("CastLike", sides, [0]), axis=0)
    return net.op("Resize", x, "", "", sizes)


@pytest.mark.parametrize(
    "make",
    [
        _unpool,
        _gru,
        _pads_as_pytorch_computes_them,
        _sizes_through_floats,
        lambda net, x: net.op("Slice", x, [5], [INT64_MAX], [3], [-1]),
        lambda net, x: net.op("Resize", x, "", [1.0, 1.0, 0.7, 1 / 3]),
        lambda net, x: net.op("MaxPool", x, kernel_shape=[11, 13], strides=[2, 2], ceil_mode=1),
        lambda net, x: net.op("Einsum", x, x, equation="bchw,bdhw->bdc"),
        lambda net, x: net.op("GridSample", x, net.weight(1, 3, 5, 2)),
        lambda net, x: net.op("GatherND", x, [[[0, 1], [1, 1], [2, 2]]], batch_dims=1),
        lambda net, x: net.op("OneHot", net.op("ArgMax", x, axis=1, keepdims=0), 7, [0.0, 1.0], axis=1),
        lambda net, x: net.op("LayerNormalization", x, net.weight(10, 12), axis=-2, outputs=3),
        lambda net, x: net.op("Add", x, net.op("Cast", net.op("Range", 0, 23, 2), to=1)),
        lambda net, x: net.op("Gather", x, net.op("Squeeze", net.op("NonZero", [1, 0, 1]), [0]), axis=1),
        lambda net, x: net.op("Concat", x, net.op("Slice", x, [4], [9], [1]), axis=1),
        # Neither of these has a rule of its own: one takes ONNX's inference, and the other its reference code.
        lambda net, x: net.op("RoiAlign", x, net.weight(3, 4), [0, 0, 0], output_height=2, output_width=5),
        lambda net, x: net.op("Tile", x, net.op("CumSum", [1, 0, 1, 1], 0)),
    ],
)
def test_operators_agree_with_onnxruntime(make):
    model = build(make)
    assert [tensor.shape for tensor in graph_from_proto(model, "test").outputs] == onnxruntime_shapes(model)


@pytest.mark.parametrize(
    ("opset", "make", "expected"),
    [
        (
            17,
            lambda net, x: net.op("Conv", x, net.weight(2, 4, 3, 4), strides=[2, 1], auto_pad="SAME_LOWER"),
            {"kernel_shape": (3, 4), "dilations": (1, 1), "pads": (1, 2, 0, 1), "group": 1},
        ),
        (17, lambda net, x: net.op("Clip", x, "", 6.0), {"min": -math.inf, "max": 6.0}),
        (9, lambda net, x: net.op("Clip", x, min=0.0, max=3.4028235e38), {"min": 0.0, "max": math.inf}),
        (18, lambda net, x: net.op("Pad", x, [1, 2], 0.5, [-1]), {"pads": (0, 0, 0, 1, 0, 0, 0, 2), "value": 0.5}),
        (17, lambda net, x: net.op("Slice", x, [-5], [99], [-1]), {"starts": (7,), "ends": (12,), "axes": (3,)}),
        (18, lambda net, x: net.op("ReduceMean", x, [-1, -2]), {"axes": (2, 3), "keepdims": 1}),
        (11, lambda net, x: net.op("Softmax", x), {"axis": 1}),
        (13, lambda net, x: net.op("Softmax", x), {"axis": 3}),
        (
            9,
            lambda net, x: net.op("Upsample", x, [1.0, 1.0, 2.0, 2.0]),
            {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        ),
    ],
)
def test_attributes_are_the_same_in_every_opset(opset, make, expected):
    (node,) = read(make, opset).nodes
    assert {name: node.attributes[name] for name in expected} == expected
    assert len(node.inputs) == (2 if node.op == "Conv" else 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda net, x: net.conv(x, 3, 8), "its weights take 3 channels, but its input 1x4x10x12 has 4"),
        (lambda net, x: net.conv(x, 4, 8, kernel=11, pads=[0] * 4), "11x11 window is larger than its 10x12 input"),
        (lambda net, x: net.conv(x, 4, 8, stride=0), "its strides must be 2 sizes of 1 or more"),
        (lambda net, x: net.conv(x, 4, 3, group=2), "3 output channels do not divide into 2 groups"),
        (lambda net, x: net.conv(x, 4, 8, dilations=[1.0, 1.0]), "'dilations' has the wrong type"),
        (lambda net, x: net.op("Conv", x), "its input 2 is missing"),
        (lambda net, x: net.op("Reshape", x, [7, -1]), "cannot reshape 1x4x10x12"),
        (lambda net, x: net.op("Add", x, net.weight(5)), "do not broadcast"),
        (lambda net, x: net.op("MatMul", x, net.weight(10, 3)), "cannot multiply"),
        (lambda net, x: net.op("Concat", x, net.weight(1, 4, 9, 12), axis=1), "cannot concatenate"),
        (lambda net, x: net.op("BatchNormalization", x, *[net.weight(3)] * 4), "it is for 3 channels"),
        (lambda net, x: net.op("Slice", x, [10], [20], [2]), "its output is empty"),
        (lambda net, x: net.op("Softmax", x, axis=4), "no axis 4"),
        (lambda net, x: net.op("Reshape", x, net.op("Div", [480], [0])), "cannot be worked out"),
        (lambda net, x: net.op("Tile", x, net.input([4], "repeats", "int64")), "known only when the model runs"),
        (lambda net, x: net.op("Warp", x, domain="custom"), "no shape rule"),
    ],
)
def test_a_node_that_cannot_run_is_named(make, message):
    with pytest.raises(InputError, match=rf"node '[a-z]+\d' \(\w+\): .*{message}"):
        read(make)


def test_sizes_that_the_data_decides_take_their_upper_bound():
    def detect(net, x):
        boxes, scores = net.op("Split", x, [4, 3], axis=2, outputs=2)
        kept = net.op("NonMaxSuppression", boxes, net.op("Transpose", scores, perm=[0, 2, 1]), [20], [0.5])
        chosen = net.op("Gather", boxes, net.op("Gather", kept, 2, axis=1), axis=1)
        return [kept, chosen, net.op("NonZero", scores), net.op("TopK", x, net.input([1], "k", "int64"), outputs=2)[0]]

    shapes = [tensor.shape for tensor in read(detect, shape=(1, 50, 7)).outputs]
    assert shapes == [(3 * 20, 3), (1, 60, 4), (3, 150), (1, 50, 7)]


def test_an_empty_tensor_stays_empty_when_rows_are_picked_from_it():
    """Ultralytics' export with NMS carries the mask coefficients along, though a plain detector has none."""

    def detect(net, x):
        rows = net.op("Transpose", net.op("NonZero", net.op("Gather", x, 4, axis=1)))
        boxes, extras = (net.op("Slice", x, [start], [end], [1]) for start, end in ((0, 4), (5, 5)))
        return net.op("Concat", net.op("GatherND", boxes, rows), net.op("GatherND", extras, rows), axis=1)

    assert read(detect, shape=(50, 5)).outputs[0].shape == (50, 4)


def test_quantised_operators_are_read_as_the_plain_ones():
    def quantised(net, x):
        scaling, weights = (0.1, np.uint8(0)), np.ones((6, 4, 3, 3), np.uint8)
        y = net.op("QLinearConv", x, *scaling, weights, *scaling, *scaling)
        y = net.op("QLinearAdd", y, *scaling, y, *scaling, *scaling, domain="com.microsoft")
        return net.op("MatMulInteger", y, np.ones((10, 2), np.uint8))

    model = build(quantised, dtype="uint8")
    graph = graph_from_proto(model, "test")
    assert [node.op for node in graph.nodes] == ["Conv", "Add", "MatMul"]
    assert [graph.outputs[0].shape] == onnxruntime_shapes(model)
    assert mma_sim.estimate(graph).macs == 8 * 10 * 6 * 4 * 9 + 6 * 8 * 10 * 2


def test_a_fused_convolution_is_taken_apart():
    def fused(net, x):
        activation = {"activation": "Clip", "activation_params": [0.0, 6.0]}
        return net.op("FusedConv", x, net.weight(4, 4, 1, 1), "", x, domain="com.microsoft", **activation)

    nodes = read(fused).nodes
    assert [node.op for node in nodes] == ["Conv", "Add", "Clip"]
    assert nodes[-1].attributes["max"] == 6


def test_gemm_takes_any_rank_from_opset_29():
    graph = read(lambda net, x: net.op("Gemm", x, net.weight(7, 12), net.weight(7), transB=1), opset=29)
    assert [node.op for node in graph.nodes] == ["MatMul", "Add"]
    assert graph.outputs[0].shape == (1, 4, 10, 7)


def test_a_shared_weight_counts_once_and_a_computed_mask_not_at_all():
    def tied(net, x):
        weights = net.weight(12, 6)
        y = net.op("MatMul", net.op("MatMul", x, weights), net.op("Transpose", net.op("Identity", weights)))
        y = net.op("Mul", y, net.op("Reshape", net.weight(4), [4, 1, 1]))
        return net.op("Add", y, net.op("ConstantOfShape", net.op("Shape", y)))

    assert mma_sim.estimate(read(tied)).parameters == 12 * 6 + 4


def test_a_one_element_constant_carries_its_value():
    (node,) = read(lambda net, x: net.op("Div", x, net.op("Sqrt", net.op("Cast", np.float16(6.25), to=1)))).nodes
    assert node.inputs[1].scalar == 2.5


def test_names_are_kept_and_made_unique():
    def named(net, x):
        for name in ("same", "same", "", "/layer1/layer1.0/downsample/downsample.1/Relu", "node_relu"):
            x = net.op("Relu", x, name=name)
        net.nodes[-1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'head', 'head.act', 'relu']")
        return x

    nodes = read(named).nodes
    assert [node.name for node in nodes[:3]] == ["same", "same#2", "t2"]
    assert [node.module_path for node in nodes] == ["", "", "", "layer1.0.downsample.1", "head.act"]


def custom_model(op, recorded):
    net = OnnxBuilder()
    y = net.op(op, net.input(("batch", 4, 10, 12)), domain="custom")
    model = net.model(net.op("Relu", y))
    model.graph.value_info.append(value_info(y, recorded))
    return model


def test_an_unknown_operator_takes_its_recorded_shape_while_that_holds():
    model = custom_model("Warp", ("unk__7", 2, 5, 6))
    graph = graph_from_proto(model, "test", {"": (3, 4, 10, 12)})
    assert (graph.nodes[0].op, graph.outputs[0].shape) == ("Warp", (3, 2, 5, 6))
    assert not mma_sim.estimate(graph).complete
    with pytest.raises(InputError, match=r"node 'warp0'.*records no shape"):
        graph_from_proto(model, "test", {"": (1, 4, 20, 24)})


def test_an_unknown_operator_is_not_taken_for_its_namesake():
    graph = graph_from_proto(custom_model("Conv", ("batch", 4, 10, 12)), "test", {"": (1, 4, 20, 24)})
    assert (graph.nodes[0].op, graph.outputs[0].shape) == ("custom.Conv", (1, 4, 20, 24))
