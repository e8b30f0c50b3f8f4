"""Invariants, on seeded random networks."""

import random
from dataclasses import replace

import pytest

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.graphs.onnx_reader import graph_from_proto
from mma_sim.targets import SOC_NAMES, load_target
from tests.cost_models.building import estimate_of, started


def random_network(seed, side=64, widening=1, batch=1):
    choose = random.Random(seed).choice
    net, x = started(batch, 3, side, side)
    maps = [(net.conv(x, 3, 16 * widening), 16 * widening, 1)]
    for _ in range(12):
        y, channels, level = maps[-1]
        other, other_channels, _ = choose([item for item in maps if item[2] == level])
        step, outputs = choose(["conv", "conv", "depthwise", "pool", "join", "sigmoid"]), choose([8, 24, 64]) * widening
        kernel = choose([1, 3])
        if step == "conv":
            maps.append((net.op("Relu", net.conv(y, channels, outputs, kernel)), outputs, level))
        elif step == "depthwise":
            maps.append((net.conv(y, channels, channels, group=channels), channels, level))
        elif step == "pool" and level < 8:
            maps.append((net.op("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2]), channels, level * 2))
        elif step == "join":
            maps.append((net.op("Concat", y, other, axis=1), channels + other_channels, level))
        else:
            maps.append((net.op("Sigmoid", y), channels, level))
    return net


@pytest.fixture(params=range(30))
def case(request):
    return request.param, load_target(SOC_NAMES[request.param % len(SOC_NAMES)])


def test_totals_are_the_sums_of_layers_and_layers_of_their_terms(case):
    seed, target = case
    estimate = estimate_of(random_network(seed, side=256), target=target)
    document = estimate.to_dict()
    for key in ("time_us", "board_time_us", "macs", "ddr_bytes", "weight_bytes"):
        assert document[key] == pytest.approx(sum(layer[key] for layer in document["layers"]))
    assert 0 < estimate.l3_peak_bytes <= target.l3_bytes
    assert estimate.call_time_us > estimate.board_time_us > estimate.time_us
    assert estimate.call_time_us == pytest.approx(sum(estimate.breakdown))
    assert estimate.call_time_us == pytest.approx(list(estimate.timeline.spans_us())[-1][2])
    for layer in estimate.layers:
        phases = dict.fromkeys(("setup", "fill", "compute", "transfer", "dispatch"), 0)
        for term in estimate.terms(layer):
            assert term.count > 0
            phases[term.phase] += term.count * term.cycles_each
        assert layer.cycles == round(phases["setup"] + phases["fill"] + max(phases["compute"], phases["transfer"]))
        assert 0 <= layer.utilisation <= 1


def test_more_work_is_never_faster(case):
    seed, target = case
    base_us = estimate_of(random_network(seed, side=128), target=target).time_us
    for larger in ({"side": 144}, {"side": 128, "widening": 2}, {"side": 128, "batch": 2}):
        assert estimate_of(random_network(seed, **larger), target=target).time_us > base_us
    assert estimate_of(random_network(seed, side=128), target=target, bits=16).time_us > base_us


def test_a_poorer_chip_is_never_faster(case):
    seed, target = case
    net = random_network(seed, side=256)
    base_us = estimate_of(net, target=target).time_us
    for key in ("ddr_gb_per_s", "l3_kb", "clock_mhz"):
        assert estimate_of(net, target=replace(target, **{key: getattr(target, key) / 2})).time_us >= base_us


def test_results_do_not_depend_on_names(case):
    seed, target = case
    model = random_network(seed, side=512).model()
    deployment = Deployment(target)
    before = estimate_graph(graph_from_proto(model, "net"), deployment)
    names = sorted({name for node in model.graph.node for name in node.output})
    renamed = dict(zip(names, random.Random(seed).sample(names, len(names)), strict=True))
    for node in model.graph.node:
        node.input[:], node.output[:] = (
            [renamed.get(name, name) for name in side] for side in (node.input, node.output)
        )
    model.graph.output[0].name = renamed[model.graph.output[0].name]
    after = estimate_graph(graph_from_proto(model, "net"), deployment)
    assert [layer.cycles for layer in after.layers] == [layer.cycles for layer in before.layers]
