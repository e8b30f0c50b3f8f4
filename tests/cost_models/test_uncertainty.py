from dataclasses import replace
from math import log

import pytest

import mma_sim
from mma_sim.cost_models.uncertainty import exposure_of, weak_constants
from mma_sim.targets import SOC_NAMES
from tests.cost_models.building import estimate_of, started


def width(estimate):
    low_us, high_us = estimate.call_time_interval_us
    assert low_us < estimate.call_time_us < high_us
    return high_us / low_us


@pytest.mark.parametrize("network", ["resnet18", "mobilenet_v2", "inception_v3", "deeplabv3plus_mobilenet_v2_lite"])
def test_an_ordinary_cnns_interval_is_narrow(networks_folder, network):
    graph = mma_sim.load_graph(networks_folder / f"{network}.onnx")
    assert all(1.2 < width(mma_sim.estimate(graph, target=soc)) <= 1.5 for soc in SOC_NAMES)


def blocks(activation, **attributes):
    net, x = started(1, 32, 64, 64)
    for _ in range(8):
        x = net.op(activation, net.conv(x, 32, 32, 1), **attributes)
    return net


def test_kernels_that_nothing_measures_widen_it():
    plain = width(estimate_of(blocks("Relu"), target="am62a"))
    assert width(estimate_of(blocks("Sigmoid"), target="am62a")) > 1.3 * plain
    assert width(estimate_of(blocks("Softmax", axis=3), target="am62a")) > 1.3 * plain


def test_the_arm_cores_widen_it(networks_folder):
    graph = mma_sim.load_graph(networks_folder / "resnet18.onnx")
    whole, partly, wholly = (width(mma_sim.estimate(graph, deny=deny)) for deny in ((), "MaxPool", "*"))
    assert whole < min(partly, wholly)


def test_a_calibrated_targets_own_error_sets_its_scatter(networks_folder):
    path, target = networks_folder / "resnet18.onnx", mma_sim.load_target("am68a")
    widths = [width(mma_sim.estimate(path, target=replace(target, error_band=band))) for band in (0.02, 0.3)]
    assert widths[0] < 1.2 < 2.5 < widths[1]


def test_the_derivatives_are_those_of_the_estimate(networks_folder):
    graph = mma_sim.load_graph(networks_folder / "ssd_mobilenet_v2.onnx")
    options = {"deny": "Add", "detection_layer": True}
    estimate = mma_sim.estimate(graph, target="am68a", **options)
    target = estimate.deployment.target
    derivatives_us = exposure_of(estimate.timeline, estimate.deployment, "latency_us").by_constant_us
    for name, value in target.constants.items():
        nudged = replace(target, constants={**target.constants, name: value * 1.005})
        change_us = mma_sim.estimate(graph, target=nudged, **options).call_time_us - estimate.call_time_us
        assert derivatives_us.get(name, 0) == pytest.approx(change_us / log(1.005), rel=0.03, abs=20), name


def test_a_saving_names_the_weak_constant_that_it_rests_on():
    def strided(groups, kernel):
        net, x = started(1, 128, 14, 14)
        net.conv(x, 128, 128, kernel, stride=2, group=groups)
        return estimate_of(net)

    def weak(before, after):
        return weak_constants(before.timeline, after.timeline, before.deployment)

    assert weak(strided(32, 3), strided(1, 3)) == ("strided_group_cycles",)
    assert weak(strided(1, 3), strided(1, 1)) == ()


def test_the_arm_times_interval_leaves_out_the_copies():
    def arm_interval_us(side):
        net, x = started(1, 16, side, side)
        net.op("Softsign", net.op("Slice", net.conv(x, 16, 16), [0, 0], [2, 2], [2, 3]))
        return estimate_of(net).arm_time_interval_us

    low_us, high_us = arm_interval_us(512)
    assert (low_us, high_us) == pytest.approx(arm_interval_us(8))
    assert 1 < high_us / low_us < 50  # what it takes to start a layer there is barely known
