"""Counts worked out by hand from the formulas that the kernels state."""

from dataclasses import replace

import pytest

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.conv_forms import choose_form, conv_shape, time_form
from mma_sim.targets import load_target
from tests.cost_models.building import estimate_of, own_layers, started


def kernel_counts(net, **options):
    counts = dict(own_layers(estimate_of(net, **options))[-1].work.compute)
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
        (
            64,
            64,
            {"group": 64, "dilations": [4, 4], "pads": [4] * 4},
            {},
            {"column_step": 64 * 120 * 3, "dilated_step": 64 * 120 * 6, "plane": 64},
        ),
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
        ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2]}, {"max_pool_step": 64 * (240 + 60), "plane": 64}),
        ("AveragePool", [], {"kernel_shape": [2, 2], "strides": [2, 2]}, {"average_pool_step": 19200, "plane": 64}),
        ("ReduceMax", [], {"axes": [2]}, {"vector_step": 4800, "plane": 0}),
        ("ArgMax", [], {"axis": 1}, {"argmax_step": 4800}),
        ("Concat", ["x"], {"axis": 1}, {"concat_step": 2 * 4800}),
        ("Conv", [(64, 64, 3, 1)], {"pads": [1, 0, 1, 0]}, {"mma_step": 75 * 256, "oblong_step": 75 * 256}),
        ("Transpose", [], {"perm": [0, 2, 3, 1]}, {"vector_step": 4 * 4800}),
        ("Softmax", [], {"axis": 3}, {"vector_step": 5 * 3840 * 2, "plane": 2 * 3840, "lookup_step": 4800}),
    ],
)
def test_other_kernels(op, operands, attributes, expected):
    net, x = started(1, 64, 60, 80)
    net.op(op, x, *[x if operand == "x" else net.weight(*operand) for operand in operands], **attributes)
    assert kernel_counts(net) == expected


@pytest.mark.parametrize(("mode", "step"), [("linear", "bilinear_step"), ("nearest", "nearest_step")])
def test_each_kind_of_resize_has_its_own_step(mode, step):
    net, x = started(1, 8, 10, 20)
    net.op("Resize", x, "", [1.0, 1.0, 2.0, 2.0], mode=mode)
    assert kernel_counts(net) == {step: 8 * 20 * 1, "plane": 8}


@pytest.mark.parametrize(
    ("heads", "expected"),
    [
        ([255], {"yolo_score": 3 * 400 * 85}),
        ([6], {"yolo_score": 400 * 6}),
        ([324, 16], {"ssd_score": 4 * 400 * 85}),
    ],
)
def test_the_detection_layer_follows_boxes_and_classes(heads, expected):
    net, x = started(1, 8, 20, 20)
    outputs = [net.conv(x, 8, channels, 1) for channels in heads]
    layer = own_layers(estimate_of(net, *outputs, detection_layer=True))[-1]
    assert layer.work.compute.items() >= (expected | {"detection": 1}).items()


@pytest.mark.parametrize(
    ("channels", "side", "expected_bytes"),
    [
        (128, 32, 0),  # a pass needs 1,152 x 64 bytes, and a tile holds 114,688
        (512, 8, 0),  # one block of pixels reads its weights once
        (512, 32, (512 * 4608 + 512) * (1 - 114_688 / (4608 * 64)) * 15),
    ],
)
def test_weights_that_overflow_a_tile_come_again_for_each_block(channels, side, expected_bytes):
    net, x = started(1, channels, side, side)
    net.conv(x, channels, channels)
    estimate = estimate_of(net)
    (layer,) = own_layers(estimate)
    assert layer.work.transfer.get("refetched_byte", 0) == pytest.approx(expected_bytes)
    refetched_bytes = expected_bytes * estimate.deployment.constants["refetch_share"]
    assert layer.ddr_bytes == pytest.approx(layer.weight_bytes + refetched_bytes, abs=1)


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
    (layer,) = own_layers(estimate_of(net))
    assert layer.bound == "memory"
    assert layer.weight_bytes / layer.time_us / 1e3 == pytest.approx(9.5, rel=0.15)  # GB/s, as measured on a board


def test_a_patch_convolution_stays_standard_since_its_dsc_would_leave_the_c7x():
    choice = choose_form(conv_shape("224x224", 96, 192, stride=4)._replace(kernel=4), Deployment())
    assert (choice.standard.offloads_whole, choice.dsc.offloads_whole, choice.decision) == (True, False, "standard")
