import json
from dataclasses import replace
from itertools import pairwise

import pytest

import mma_sim
from mma_sim.cost_models.timeline import Timeline
from mma_sim.reports.timeline import timeline
from mma_sim.reports.trace import write_trace
from mma_sim.targets import load_target
from tests.reports.networks import MARKUP, small_network


def read_trace(estimate, path):
    write_trace(estimate, path)
    events = json.loads(path.read_text())["traceEvents"]
    titles = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    tracks = {title: [e for e in events if e["ph"] == "X" and e["tid"] == tid] for tid, title in titles.items()}
    return tracks, events


def test_a_layer_is_dispatch_setup_and_fill_then_compute_beside_transfer(tmp_path):
    estimate = mma_sim.estimate(small_network(tmp_path), target=replace(load_target("tda4vm"), clock_mhz=500))
    cycles = {"setup_cycles": 100, "fill_cycles": 50, "compute_cycles": 300, "transfer_cycles": 400}
    layer = estimate.layers[1]._replace(cycles=550, time_us=1.1, dispatch_time_us=1, **cycles)
    first, second = timeline(replace(estimate, timeline=Timeline((layer, layer))))
    assert first.spans == (
        ("dispatch", "dispatch", 0, 1000),
        ("setup", "setup", 1000, 1200),
        ("dma", "fill", 1200, 1300),
        ("mma", "compute", 1300, 1900),
        ("dma", "transfer", 1300, 2100),
    )
    assert (second.start_ns, second.end_ns) == (2100, 4200)


@pytest.mark.parametrize("clock_mhz", [1000, 850])
def test_tracks_add_up_to_the_estimate_and_never_overlap(tmp_path, clock_mhz):
    estimate = mma_sim.estimate("mmanet", target=replace(load_target("tda4vm"), clock_mhz=clock_mhz))
    tracks, _ = read_trace(estimate, tmp_path / "trace.json")
    assert list(tracks) == ["Layers", "Copies", "Dispatch", "Setup", "MMA", "Vector", "DMA"]
    assert [event["name"] for event in tracks["Layers"]] == [layer.name for layer in estimate.layers]
    cycles = {
        "Layers": estimate.board_time_us * clock_mhz,
        "Copies": estimate.copy_time_us * clock_mhz,
        "Dispatch": estimate.dispatch_time_us * clock_mhz,
        "Setup": sum(layer.setup_cycles for layer in estimate.layers),
        "MMA": sum(layer.compute_cycles for layer in estimate.layers if layer.unit == "mma"),
        "Vector": sum(layer.compute_cycles for layer in estimate.layers if layer.unit == "vector"),
        "DMA": sum(layer.fill_cycles + layer.transfer_cycles for layer in estimate.layers),
    }
    for title, events in tracks.items():
        assert sum(event["dur"] for event in events) == pytest.approx(cycles[title] / clock_mhz, abs=0.5)
        # Perfetto rounds each figure to a nanosecond, and drops a slice that overlaps the one before it.
        for before, after in pairwise(events):
            assert round(before["ts"] * 1e3) + round(before["dur"] * 1e3) <= round(after["ts"] * 1e3)


def test_a_trace_with_a_fallback_lasts_the_latency(tmp_path):
    estimate = mma_sim.estimate(small_network(tmp_path), arm_times_us={"softplus": 250})
    tracks, _ = read_trace(estimate, tmp_path / "trace.json")
    assert [(event["name"], event["dur"]) for event in tracks["Arm"]] == [("softplus", 250)]
    last = tracks["Layers"][-1]
    assert last["ts"] + last["dur"] == pytest.approx(estimate.call_time_us, abs=0.001)
    assert [event["args"]["subgraph"] for event in tracks["Copies"]] == [0, 1]
    assert [event["cat"] for event in tracks["Layers"]].count("conversion") == 4


def test_names_fallbacks_and_l3_use_are_kept(tmp_path):
    tracks, events = read_trace(mma_sim.estimate(small_network(tmp_path)), tmp_path / "trace.json")
    assert "lower bound" not in events[0]["args"]["name"]
    assert tracks["Layers"][2]["name"] == MARKUP[0]
    assert [event["name"] for event in tracks["Layers"] if "fallback" in event["args"]] == ["softplus"]
    in_l3 = [event["args"]["bytes"] for event in events if event["name"] == "Tensors in L3"]
    assert (in_l3[0], max(in_l3), in_l3[-1]) == (0, 3 * 32 * 64 * 64, 0)


def test_the_model_is_never_written_over(tmp_path):
    path = small_network(tmp_path)
    with pytest.raises(mma_sim.InputError, match="it is an input"):
        write_trace(mma_sim.estimate(path), path)
