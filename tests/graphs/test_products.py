"""Matrix products in each form that ONNX has, against MACs counted by hand."""

from pathlib import Path

import numpy as np
import pytest

import mma_sim
from mma_sim.graphs.layers import MatrixProduct
from tests.onnx_builder import OnnxBuilder


def estimate(op, *operands, opset=17, outputs=1, **attributes):
    """A tuple stands for an input of that shape, and a list for a weight."""
    net = OnnxBuilder(opset)
    names = [
        net.input(each, f"x{index}")
        if isinstance(each, tuple)
        else net.weight(*each)
        if isinstance(each, list)
        else each
        for index, each in enumerate(operands)
    ]
    results = net.op(op, *names, name="whole", outputs=outputs, **attributes)
    return mma_sim.estimate(net.model(*np.atleast_1d(results).tolist()))


@pytest.mark.parametrize(
    ("op", "left", "right", "product", "weights"),
    [
        ("MatMul", (3, 5, 6), [6, 7], (1, 15, 6, 7), 42 + 7),
        ("MatMul", [7, 6], (3, 6, 5), (1, 15, 6, 7), 42 + 7),
        ("MatMul", [6], (3, 6, 5), (1, 15, 6, 1), 6 + 1),
        ("MatMul", (2, 1, 4, 5), [1, 3, 5, 6], (3, 8, 5, 6), 90 + 6),
        ("MatMul", [2, 1, 4, 5], (1, 3, 5, 6), (2, 18, 5, 4), 40 + 4),
        ("Gemm", [7, 6], (6, 2), (1, 2, 6, 7), 42 + 7),
    ],
)
def test_weights_may_be_on_either_side(op, left, right, product, weights):
    (layer,) = (each for each in estimate(op, left, right).layers if each.op == op)
    assert (MatrixProduct.of(layer.layer.node), layer.layer.weights) == (product, weights)


@pytest.mark.parametrize(
    ("operands", "settings", "ops", "macs"),
    [
        ([(1, 3, 10, 4)] * 3, {}, "MatMul Softmax MatMul", 2 * 3 * 10 * 10 * 4),
        (
            [(2, 10, 24), (2, 7, 8), (2, 7, 10)],
            {"q_num_heads": 6, "kv_num_heads": 2, "is_causal": 1},
            "MatMul Add Softmax MatMul",
            2 * 6 * 10 * 7 * (4 + 5),
        ),
        (
            [(1, 3, 2, 4)] * 3 + ["", (1, 3, 9, 4), (1, 3, 9, 4)],
            {"outputs": 3},
            "Concat Concat MatMul Softmax MatMul",
            2 * 3 * 2 * 11 * 4,
        ),
    ],
)
def test_attention_is_its_products_and_softmax_but_is_judged_whole(operands, settings, ops, macs):
    result = estimate("Attention", *operands, opset=23, **settings)
    assert (" ".join(layer.op for layer in result.layers), result.macs) == (ops, macs)
    assert {(layer.onnx_names, layer.unit) for layer in result.layers} == {(("whole",), "arm")}
    assert mma_sim.estimate(result.graph, arm_times_us={layer.name: 1 for layer in result.layers}).complete


def test_attention_may_have_constant_keys():
    result = mma_sim.estimate(Path(__file__).with_name("faults") / "attention_constant_keys.onnx")
    assert result.macs == 2 * 2 * 4 * (6 + 4) * 8
    assert [layer.op for layer in result.layers] == ["MatMul", "Softmax", "MatMul"]


def test_attention_with_heads_that_do_not_fit_is_refused():
    with pytest.raises(mma_sim.InputError, match="node 'whole'"):
        estimate("Attention", *[(1, 10, 12)] * 3, opset=23, q_num_heads=3, kv_num_heads=0)


def test_an_einsum_goes_two_operands_at_a_time():
    result = estimate("Einsum", (2, 9, 3), [3, 4], [4, 5], equation="bti,ij,jk->bk")
    assert [(layer.op, layer.macs) for layer in result.layers] == [("ReduceSum", 0), ("MatMul", 24), ("MatMul", 40)]


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
@pytest.mark.parametrize("layout", [0, 1])
def test_a_recurrence_is_one_product_a_step_and_direction(op, gates, layout):
    shape, settings = (3, 7, 4) if layout else (7, 3, 4), {"direction": "bidirectional", "layout": layout}
    (layer,) = estimate(op, shape, [2, gates * 5, 4], [2, gates * 5, 5], **settings).layers
    assert MatrixProduct.of(layer.layer.node) == (14, 3, 4 + 5, gates * 5)
    assert layer.layer.weights == 2 * gates * 5 * (4 + 5)
