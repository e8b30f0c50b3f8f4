import pytest

import mma_sim
from tests.cost_models.building import estimate_of, started

ON_ARM = {"deny": ("*",), "arm_threads": 1}


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({"kernel": 1}, {"arm_mac": 100 * 16 * 16}),
        ({"kernel": 3}, {"arm_mac": 100 * 16 * 144, "arm_unfold": 100 * 144}),
        ({"kernel": 3, "group": 16}, {"arm_depthwise_mac": 100 * 16 * 9}),
    ],
)
def test_convolutions_worked_by_hand(window, expected):
    net, x = started(1, 16, 10, 10)
    net.conv(x, 16, 16, **window)
    (layer,) = estimate_of(net, **ON_ARM).layers
    moved = {"arm_layer": 1, "arm_value": 2 * 1600 + layer.weight_bytes / 4}
    assert layer.work.arm == pytest.approx(expected | moved)


def test_a_network_on_the_arm_cores_leaves_the_c7x_idle(networks_folder):
    estimate = mma_sim.estimate(networks_folder / "resnet18.onnx", deny="*")
    assert (estimate.subgraph_count, estimate.board_time_us, estimate.weight_bytes) == (0, 0, 0)
    assert estimate.call_time_us == estimate.arm_time_us == pytest.approx(1e6 / estimate.frames_per_s)
    assert 6 < estimate.macs / estimate.arm_time_us / 1e3 < 11  # GMAC/s; two A72s reach about 9 on dense layers


def test_threads_gain_until_the_cores_run_out(networks_folder):
    graph = mma_sim.load_graph(networks_folder / "resnet18.onnx")
    one, two, four, eight, default = (
        mma_sim.estimate(graph, target="am62a", deny="*", arm_threads=threads).arm_time_us
        for threads in (1, 2, 4, 8, None)
    )
    assert one > two > four > one / 4
    assert four == eight == default


def cut_network():
    net, x = started(1, 16, 32, 32)
    net.conv(net.op("Sigmoid", net.conv(x, 16, 16), name="gate"), 16, 16)
    return net


def test_a_fallback_is_timed_on_the_arm_cores_and_not_on_the_c7x():
    whole, cut = estimate_of(cut_network()), estimate_of(cut_network(), deny=("gate",))
    (gate,) = (layer for layer in cut.layers if layer.on_arm)
    assert (gate.board_time_us, cut.arm_time_us, cut.complete) == (0, gate.arm_time_us, True)
    assert [layer.subgraph for layer in cut.layers] == [0, 0, 0, None, 1, 1, 1]
    assert cut.copy_time_us == pytest.approx(2 * whole.copy_time_us)


def test_a_time_that_the_user_gives_overrides_the_model_and_leaves_the_c7x_alone():
    modelled = estimate_of(cut_network(), deny=("gate",))
    given = estimate_of(cut_network(), deny=("gate",), arm_times_us={"gate": 50_000})
    assert (given.arm_time_us, given.board_time_us) == (50_000, modelled.board_time_us)
    low_us, high_us = given.call_time_interval_us
    assert high_us - low_us < given.call_time_us - 50_000


def test_a_time_for_a_layer_of_the_c7x_is_refused():
    with pytest.raises(mma_sim.InputError, match="runs on the C7x"):
        estimate_of(cut_network(), arm_times_us={"gate": 5})


def test_a_small_gather_costs_little_and_leaves_the_estimate_complete():
    net, x = started(1, 197, 192)
    net.op("Relu", net.op("Gather", net.op("Relu", x), 0, axis=1, name="token"))
    estimate = estimate_of(net, deny=("token",))
    assert estimate.complete
    assert 0 < estimate.arm_time_us < 20


def test_only_an_operator_whose_work_is_unknown_makes_a_lower_bound():
    net, x = started(8, 16, 16)
    net.op("Det", x, name="odd")
    assert [layer.name for layer in estimate_of(net).incomplete_layers] == ["odd"]
    timed = estimate_of(net, arm_times_us={"odd": 5000})
    assert (timed.complete, timed.call_time_us) == (True, 5000)
