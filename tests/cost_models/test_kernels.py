"""Counts worked out by hand from docs/cost-model.md."""

from dataclasses import replace

import pytest

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.conv_forms import choose_form, conv_shape, time_form
from mma_sim.targets import load_target
from tests.cost_models.building import estimate_of, started


def kernel_counts(net, **options):
    counts = dict(estimate_of(net, **options).layers[-1].work.compute)
    del counts["kernel_call"]
    return counts


@pytest.mark.parametrize(
    ("channels", "outputs", "window", "options", "expected"),
    [
        (64, 64, {}, {}, {"mma_step": 76 * 640}),
        (64, 65, {}, {}, {"mma_step": 76 * 2 * 640}),
        (64, 64, {}, {"target": "am68a"}, {"mma_step": 75 * 576}),
        (64, 64, {}, {"target": "am62a"}, {"mma_step": 150 * 2 * 576}),
        (64, 64, {}, {"bits": 16}, {"mma_step": 152 * 2 * 608}),
        (64, 64, {"kernel": 1}, {}, {"mma_step": 75 * 128}),
        (8, 19, {"kernel": 1}, {}, {"mma_step": 75 * 19}),
        (64, 64, {"stride": 2}, {}, {"mma_step": 20 * 640}),
        (64, 64, {"dilations": [16, 16], "pads": [16] * 4}, {}, {"mma_step": 90 * 640}),
        (64, 64, {"group": 4}, {}, {"mma_step": 4 * 76 * 192, "group": 4}),
        (64, 64, {"group": 4, "stride": 2}, {}, {"mma_step": 4 * 20 * 192, "strided_group": 4}),
        (64, 64, {"group": 64}, {}, {"column_step": 64 * 60 * 2 * 3, "plane": 64}),
        (64, 64, {"group": 64, "stride": 2}, {}, {"column_step": 64 * 30 * 1 * 6, "plane": 64}),
        (64, 64, {"group": 64, "dilations": [4, 4], "pads": [4] * 4}, {}, {"column_step": 64 * 120 * 9, "plane": 64}),
    ],
)
def test_convolutions(channels, outputs, window, options, expected):
    net, x = started(1, channels, 60, 80)
    net.conv(x, channels, outputs, **window)
    assert kernel_counts(net, **options) == expected


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "expected"),
    [
        ("ConvTranspose", [(64, 32, 4, 4)], {"strides": [2, 2], "pads": [1] * 4}, {"mma_step": 75 * 2 * 320}),
        ("MatMul", [(80, 100)], {}, {"mma_step": 2 * 2 * 64 * 60}),
        ("Add", ["x"], {}, {"vector_step": 2 * 4800}),
        ("PRelu", [(64, 1, 1)], {}, {"vector_step": 2 * 4800}),
        ("Sigmoid", [], {}, {"lookup_step": 4800}),
        ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2]}, {"pool_step": 64 * (240 + 60), "plane": 64}),
        ("GlobalAveragePool", [], {}, {"vector_step": 4800, "plane": 64}),
        ("ArgMax", [], {"axis": 1}, {"vector_step": 2 * 4800}),
        ("Transpose", [], {"perm": [0, 2, 3, 1]}, {"vector_step": 4 * 4800}),
        ("Softmax", [], {"axis": 3}, {"vector_step": 5 * 3840 * 2, "plane": 2 * 3840, "lookup_step": 4800}),
    ],
)
def test_other_kernels(op, operands, attributes, expected):
    net, x = started(1, 64, 60, 80)
    net.op(op, x, *[x if operand == "x" else net.weight(*operand) for operand in operands], **attributes)
    assert kernel_counts(net) == expected


@pytest.mark.parametrize(
    ("scale", "expected"), [(2.0, {"resize_step": 8 * 20 * 1}), (3.0, {"scalar_step": 8 * 30 * 60})]
)
def test_only_a_power_of_two_resizes_in_vectors(scale, expected):
    net, x = started(1, 8, 10, 20)
    net.op("Resize", x, "", [1.0, 1.0, scale, scale], mode="linear")
    assert kernel_counts(net) == expected | {"plane": 8}


def test_a_whole_layer_adds_up():
    round_constants = {
        "layer_setup_cycles": 4000,
        "kernel_call_cycles": 400,
        "mma_step_cycles": 1,
        "l3_bytes_per_cycle": 56,
        "ddr_port_bytes_per_cycle": 8,
    }
    target = load_target("tda4vm")
    target = replace(target, clock_mhz=500, constants=target.constants | round_constants)
    (layer,) = time_form("standard", conv_shape("80x60", 64), Deployment(target)).layers
    fill = 114_688 / 56 + 36_928 / 8
    assert layer.cycles == 4000 + fill + 48_640 + 3 * 400
    assert layer.time_us == layer.cycles / 500
    assert layer.utilisation == pytest.approx(176_947_200 / 4096 / layer.cycles)
    assert (layer.bound, layer.unit, layer.ddr_bytes) == ("compute", "mma", 36_928)


def test_a_fully_connected_layer_waits_for_its_weights():
    net, x = started(1, 2048)
    net.op("Gemm", x, net.weight(1000, 2048), net.weight(1000), transB=1)
    (layer,) = estimate_of(net).layers
    assert layer.bound == "memory"
    assert layer.weight_bytes / layer.time_us / 1e3 == pytest.approx(9.5, rel=0.15)  # GB/s, as measured on a board


def test_an_operator_without_a_model_costs_its_transfers_and_makes_a_lower_bound():
    net, x = started(1, 64, 60, 80)
    net.op("LRN", x, size=3, name="odd")
    estimate = estimate_of(net)
    assert [layer.name for layer in estimate.incomplete_layers] == ["odd"]
    assert estimate.time_us > 2 * 307_200 / 17.1e3
    timed = estimate_of(net, arm_times_us={"odd": 5000})
    assert timed.complete
    assert timed.time_us == 0
    assert timed.call_time_us >= 5000


def test_a_patch_convolution_stays_standard_since_its_dsc_would_leave_the_c7x():
    choice = choose_form(conv_shape("224x224", 96, 192, stride=4)._replace(kernel=4), Deployment())
    assert (choice.standard.complete, choice.dsc.complete, choice.decision) == (True, False, "standard")
