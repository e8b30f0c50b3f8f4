import pytest

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.graphs.onnx_reader import graph_from_proto
from tests.onnx_builder import OnnxBuilder

STEPS = {
    "Conv": lambda net, x: net.conv(x, 4, 4),
    "BatchNormalization": lambda net, x: net.op("BatchNormalization", x, *[net.weight(4) for _ in range(4)]),
    "Clip": lambda net, x: net.op("Clip", x, 0.0, 6.0),
    "PRelu": lambda net, x: net.op("PRelu", x, net.weight(4, 1, 1)),
    "Pad": lambda net, x: net.op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1]),
    "Mul": lambda net, x: net.op("Mul", x, net.weight(1, 4, 1, 1)),
    "Add": lambda net, x: net.op("Add", x, "x"),
    "MaxPool": lambda net, x: net.op("MaxPool", x, kernel_shape=[2, 2]),
}


def fused_ops(net, *outputs, **options):
    layers = estimate_graph(graph_from_proto(net.model(*outputs), "net"), Deployment(**options)).layers
    return ", ".join(" ".join(node.op for node in item.layer.source_nodes) for item in layers if item.onnx_names)


@pytest.mark.parametrize(
    "layers",
    [
        "Conv BatchNormalization Relu, Conv Mul Identity Clip",
        "Conv BatchNormalization, PRelu, Conv",
        "Conv Relu, BatchNormalization Relu, Conv",
        "Conv Relu, BatchNormalization Pad Conv",
        "Conv, Add Relu, MaxPool, Relu",
        "Conv, Add, BatchNormalization Sigmoid",
        "Pad, MaxPool",
    ],
)
def test_a_chain_fuses_as_tidl_fuses_it(layers):
    net = OnnxBuilder()
    x = net.input((1, 4, 8, 8))
    for op in layers.replace(",", "").split():
        x = STEPS[op](net, x) if op in STEPS else net.op(op, x)
    assert fused_ops(net) == layers


@pytest.mark.parametrize(
    ("target", "tidl", "layers"),
    [("tda4vm", "11.02", "Mul Conv"), ("am62a", "9.2", "Mul Conv"), ("am62a", "11.02", "Mul, Conv")],
)
def test_input_scaling_is_a_layer_where_quantisation_is_asymmetric(target, tidl, layers):
    net = OnnxBuilder()
    net.conv(STEPS["Mul"](net, net.input((1, 4, 8, 8))), 4, 4)
    assert fused_ops(net, target=target, tidl=tidl) == layers


def test_a_tensor_that_something_else_needs_is_not_fused_away():
    net = OnnxBuilder()
    y = net.conv(net.input((1, 4, 8, 8)), 4, 4)
    activated = net.op("Relu", net.op("Identity", y))
    assert fused_ops(net, activated) == "Conv Identity Relu"
    assert fused_ops(net, activated, y) == "Conv Identity, Relu"


def test_decomposed_activations_and_norms_are_one_layer_each():
    net = OnnxBuilder(opset=13)
    x = net.input((1, 10, 16))
    centred = net.op("Sub", x, net.op("ReduceMean", x, axes=[-1]))
    variance = net.op("ReduceMean", net.op("Pow", centred, 2.0), axes=[-1])
    y = net.op("Mul", net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, 1e-5))), net.weight(16))
    y = net.op("Mul", net.op("Mul", y, net.op("Add", net.op("Erf", net.op("Div", y, 2**0.5)), 1.0)), 0.5)
    net.op("Mul", y, net.op("Sigmoid", y))
    assert fused_ops(net) == "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul, Div Erf Add Mul Mul, Sigmoid Mul"


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Resize", ["", "", [1, 4, 16, 4]], {}),
        ("AveragePool", [], {"kernel_shape": [1, 1], "pads": [1, 1, 1, 1]}),
        ("MaxPool", [], {"kernel_shape": [1, 1], "outputs": 2}),
    ],
)
def test_what_only_looks_idle_is_a_layer(op, operands, attributes):
    net = OnnxBuilder()
    net.op(op, net.input((1, 4, 8, 8)), *operands, **attributes)
    assert fused_ops(net) == op


def test_a_graph_becomes_a_networkx_digraph_of_its_nodes():
    net = OnnxBuilder()
    y = net.conv(net.input((1, 4, 8, 8)), 4, 4, name="conv")
    net.op("Add", y, net.op("Relu", y, name="relu"), name="add")
    digraph = graph_from_proto(net.model(), "net").to_networkx()
    assert set(digraph.edges) == {("conv", "relu"), ("conv", "add"), ("relu", "add")}
    assert (digraph.nodes["relu"]["node"].op, digraph.edges["conv", "add"]["tensor"].name) == ("Relu", y)
