import pytest
import torch

import mma_sim
from mma_sim.compiler.patterns import fuse_patterns
from tests.compiler.builds import (
    IMAGE,
    erf_gelu,
    estimate_of,
    gelu_halved_first,
    layer_norm,
    layer_ops,
    silu,
)
from tests.onnx_builder import OnnxBuilder


def test_silu_is_one_layer_in_a_qdq_model(tmp_path):
    net = OnnxBuilder()

    def quantised(x):
        scale, zero = net.constant(0.1, "float32"), net.constant(0, "int8")
        return net.op("DequantizeLinear", net.op("QuantizeLinear", x, scale, zero), scale, zero)

    x = quantised(net.input((1, 8, 4, 4)))
    net.save(tmp_path / "silu.onnx", quantised(net.op("Mul", x, quantised(net.op("Sigmoid", x)))))
    assert layer_ops(mma_sim.estimate(tmp_path / "silu.onnx")) == ["Swish"]


def gelu_by_x_last(net, x):
    return net.op("Mul", net.op("Mul", net.op("Add", net.op("Erf", net.op("Div", x, 2**0.5)), 1.0), 0.5), x)


def gelu_with_another_divisor(net, x):
    return net.op("Mul", net.op("Mul", x, net.op("Add", net.op("Erf", net.op("Div", x, 3.0)), 1.0)), 0.5)


@pytest.mark.parametrize(
    ("build", "tidl", "layers"),
    [
        (silu, "11.0", ["Swish"]),
        (silu, "10.1", ["Sigmoid", "Mul"]),
        (erf_gelu, "9.2", ["Gelu"]),
        (layer_norm(-1), "9.2", ["LayerNormalization"]),
        (layer_norm(1), "11.02", ["ReduceMean", "Sub", "Pow", "ReduceMean", "Sqrt", "Div"]),
        (layer_norm(-1, exponent=4.0), "11.02", ["ReduceMean", "Sub", "Pow", "ReduceMean", "Sqrt", "Div"]),
    ],
)
def test_a_release_fuses_only_its_own_patterns(build, tidl, layers):
    ops = layer_ops(estimate_of(build, tidl=tidl))
    assert [name for name in ops if name != "Add"] == layers


@pytest.mark.parametrize(
    ("build", "tidl"),
    [(erf_gelu, "8.6"), (gelu_halved_first, "11.02"), (gelu_by_x_last, "11.02"), (gelu_with_another_divisor, "11.02")],
)
def test_of_a_gelu_that_is_not_fused_only_the_erf_falls_back(build, tidl):
    assert [layer.op for layer in estimate_of(build, tidl=tidl).layers if layer.on_arm] == ["Erf"]


@pytest.mark.parametrize(("module", "name"), [(torch.nn.GELU("tanh"), "Gelu"), (torch.nn.Mish(), "Mish")])
def test_patterns_that_no_release_fuses_are_still_recognised(module, name):
    graph = mma_sim.load_graph(module, IMAGE)
    assert [node.op for node in fuse_patterns(graph).nodes] == [name]
    assert name not in layer_ops(mma_sim.estimate(graph))
