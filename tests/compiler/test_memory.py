from dataclasses import replace

from mma_sim.targets import load_target
from tests.cost_models.building import estimate_of, started

MAP_BYTES = 16 * 64 * 64
FLOAT_ENDS = 2 * 4  # the input and the output, at four bytes a value


def with_l3(maps):
    return replace(load_target("tda4vm"), l3_kb=2 * maps * MAP_BYTES / 1024, l3_tensor_share=0.5)


def long_skip():
    net, x = started(1, 16, 64, 64)
    y = skip = net.conv(x, 16, 16)
    for _ in range(3):
        y = net.conv(y, 16, 16)
    net.op("Add", y, skip)
    return net


def test_a_skip_holds_l3_until_it_is_read():
    estimate = estimate_of(long_skip())
    assert [layer.l3_live_bytes / MAP_BYTES for layer in estimate.layers] == [1, 2, 2, 3, 3, 3, 1]
    assert estimate.ddr_bytes == FLOAT_ENDS * MAP_BYTES + estimate.weight_bytes


def test_the_tensor_needed_longest_spills_and_only_in_part():
    estimate = estimate_of(long_skip(), target=with_l3(2.5))
    assert [layer.spill_bytes / MAP_BYTES for layer in estimate.layers] == [0, 0.5, 0, 0, 0, 0, 0]
    assert (estimate.l3_peak_bytes, estimate.l3_demand_bytes) == (2.5 * MAP_BYTES, 3 * MAP_BYTES)
    assert estimate.ddr_bytes == (FLOAT_ENDS + 3 * 0.5) * MAP_BYTES + estimate.weight_bytes  # written once, read twice


def test_a_concatenation_copies_all_its_inputs():
    net, x = started(1, 16, 64, 64)
    net.conv(net.op("Concat", net.conv(x, 16, 16), net.conv(x, 16, 16), axis=1), 32, 16)
    (join,) = (layer for layer in estimate_of(net).layers if layer.op == "Concat")
    assert (join.l3_bytes, join.l3_live_bytes) == (2 * MAP_BYTES, 4 * MAP_BYTES)


def test_what_crosses_to_the_arm_cores_leaves_l3():
    net, x = started(1, 16, 64, 64)
    skip = net.conv(x, 16, 16)
    net.op("Add", net.op("Sigmoid", skip, name="gate"), skip)
    whole, cut = estimate_of(net), estimate_of(net, deny=("gate",))
    # The skip goes out and comes back in as floats, and so does the gate's result.
    assert cut.ddr_bytes - whole.ddr_bytes == 3 * 4 * MAP_BYTES
    assert [layer.l3_live_bytes for layer in cut.layers if layer.on_arm] == [0]
