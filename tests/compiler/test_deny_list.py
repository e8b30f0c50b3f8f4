from dataclasses import replace

import pytest

import mma_sim
from tests.compiler.builds import (
    SAME,
    chain,
    estimate_of,
    layer_ops,
    model_of,
    op,
    silu,
)

NETWORK = chain(SAME, silu, SAME, op("Relu"))  # its nodes are conv0, sigmoid1, mul2, conv3 and relu4


def denied(*entries, **settings):
    return list(estimate_of(NETWORK, deny=entries, **settings).plan.fallbacks)


@pytest.mark.parametrize(
    ("entries", "nodes"),
    [
        (["Conv"], ["conv0", "conv3"]),
        (["CONV"], ["conv0", "conv3"]),
        (["conv3", "relu"], ["conv3", "relu4"]),
        (["*3"], ["conv3"]),
        (["Swish"], ["sigmoid1", "mul2"]),
        (["LSTM", "Reduce*", "hardmax"], []),
    ],
)
def test_what_an_entry_names(entries, nodes):
    assert denied(*entries) == nodes


def test_a_pattern_with_a_denied_node_is_not_fused():
    layers = estimate_of(NETWORK, deny=["Sigmoid"]).layers
    assert [(layer.op, layer.on_arm) for layer in layers if layer.op in ("Sigmoid", "Mul", "Swish")] == [
        ("Sigmoid", True),
        ("Mul", False),
    ]


@pytest.mark.parametrize("detection_layer", [None, True, False])
def test_a_star_leaves_the_c7x_nothing(detection_layer):
    estimate = estimate_of(NETWORK, deny=["*"], detection_layer=detection_layer)
    assert (estimate.subgraph_count, estimate.board_time_us) == (0, 0)
    assert layer_ops(estimate) == ["Conv", "Sigmoid", "Mul", "Conv"]


@pytest.mark.parametrize(
    ("entry", "suggestion"), [("Sigmod", "Sigmoid"), ("conv_3", "conv3"), ("rleu4*", "relu4"), ("conv[3]", "conv3")]
)
def test_a_typo_gets_a_suggestion(entry, suggestion):
    with pytest.raises(mma_sim.InputError, match=f"did you mean '{suggestion}'"):
        denied(entry)


def test_an_entry_may_name_a_node_that_a_cut_or_an_edit_removed():
    assert denied("conv3", "conv0", end="mul2") == ["conv0"]
    part = mma_sim.load_graph(model_of(NETWORK), end="mul2")
    assert mma_sim.estimate(replace(part, nodes_as_read=()), deny=["conv3"]).offloads_whole
