from dataclasses import replace

from mma_sim.targets import load_target
from tests.cost_models.building import estimate_of, started

MAP_BYTES = 16 * 64 * 64


def with_l3(maps):
    return replace(load_target("tda4vm"), l3_kb=maps * MAP_BYTES / 1024)


def long_skip():
    net, x = started(1, 16, 64, 64)
    y = skip = net.conv(x, 16, 16)
    for _ in range(3):
        y = net.conv(y, 16, 16)
    net.op("Add", y, skip)
    return net


def test_a_skip_holds_l3_until_it_is_read():
    estimate = estimate_of(long_skip())
    assert [layer.l3_live_bytes / MAP_BYTES for layer in estimate.layers] == [1, 2, 3, 3, 2]
    assert estimate.ddr_bytes == 2 * MAP_BYTES + estimate.weight_bytes


def test_the_map_needed_longest_spills_and_only_in_part():
    estimate = estimate_of(long_skip(), target=with_l3(2.5))
    assert [layer.spill_bytes / MAP_BYTES for layer in estimate.layers] == [0.5, 0, 0, 0, 0]
    assert (estimate.l3_peak_bytes, estimate.l3_demand_bytes) == (2.5 * MAP_BYTES, 3 * MAP_BYTES)
    assert estimate.ddr_bytes == (2 + 3 * 0.5) * MAP_BYTES + estimate.weight_bytes  # written once, read twice


def test_a_concatenation_copies_only_the_inputs_that_others_read_too():
    net, x = started(1, 16, 64, 64)
    shared = net.conv(x, 16, 16)
    first = net.op("Concat", net.conv(shared, 16, 16), net.conv(shared, 16, 16), axis=1)
    net.conv(net.op("Concat", net.conv(first, 32, 16), shared, axis=1), 32, 16)
    estimate = estimate_of(net)
    joins = [layer for layer in estimate.layers if layer.op == "Concat"]
    assert [layer.l3_bytes for layer in joins] == [0, MAP_BYTES]
    assert estimate.l3_peak_bytes == 4 * MAP_BYTES
    assert estimate.ddr_bytes == 2 * MAP_BYTES + estimate.weight_bytes


def test_parts_of_an_output_go_straight_to_ddr_once():
    net, x = started(1, 16, 64, 64)
    net.op("Concat", net.conv(x, 16, 16), net.conv(x, 16, 16), axis=1)
    estimate = estimate_of(net)
    assert [layer.ddr_bytes - layer.weight_bytes for layer in estimate.layers] == [2 * MAP_BYTES, 2 * MAP_BYTES, 0]
