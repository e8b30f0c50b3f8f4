import csv
import json
import re
from pathlib import Path

import pytest

import mma_sim
from tests.onnx_builder import OnnxBuilder
from tests.small_models import chain, with_arm_layers, with_unknown_operator


@pytest.mark.parametrize(
    ("design", "most_lines"), [("mmanet", 24), ("lmffnet", 30), ("fastscnn", 30), ("espnetv2", 30)]
)
def test_the_summary_fits_one_screen(mmasim, design, most_lines):
    lines = mmasim("estimate", design).stdout.splitlines()
    assert len(lines) <= most_lines
    assert max(map(len, lines)) <= 100


def test_the_summary_and_json_hold_the_counts(mmasim):
    text = mmasim("estimate", chain("a.onnx")).stdout
    for figure in ("353.89 M MACs in 2 conv/matmul", "18 kB", "1,200 kB of tensors", "4 of 4 layers to the C7x"):
        assert figure in text
    assert "may be higher" not in text
    result = json.loads(mmasim("estimate", "a.onnx", "--format", "json").stdout)
    assert (result["macs"], result["layer_count"], result["complete"]) == (2 * 160 * 120 * 32 * 32 * 9, 2, True)
    assert result["outputs"][0]["shape"] == [1, 32, 120, 160]
    rows = list(csv.DictReader(mmasim("estimate", "a.onnx", "--format", "csv").stdout.splitlines()))
    assert sum(float(row["time_us"]) for row in rows) == pytest.approx(result["time_us"])


def test_every_layer_is_listed_on_request(mmasim):
    assert mmasim("estimate", chain("a.onnx", layers=13)).stdout.count(" Conv ") <= 6
    text = mmasim("estimate", "a.onnx", "--layers").stdout
    assert all(f"conv{number} " in text for number in range(13))


def test_fallbacks_are_listed_and_leave_the_latency_complete(mmasim):
    text = mmasim("estimate", with_arm_layers("arm.onnx", 3), "--layers").stdout
    assert "at least" not in text
    assert all(f"pool{number} (5x5" in " ".join(text.split()) for number in range(3))
    assert "8-bit, input" in text  # floats on the Arm cores are not 16-bit layers
    assert "3 left on the Arm cores" in text
    assert text.count("Remedy: ") == 1
    assert "TOO MANY" not in text


def test_unknown_work_makes_the_times_a_lower_bound(mmasim):
    assert re.search(r"Latency +at least", mmasim("estimate", with_unknown_operator("unknown.onnx")).stdout)
    assert "may be higher" in mmasim("estimate", "unknown.onnx", "--format", "csv").stderr


def test_the_latency_has_its_interval_and_its_parts_add_up(mmasim):
    text = mmasim("estimate", with_arm_layers("arm.onnx"), "--arm-time-us", "pool0=5000").stdout
    estimate = mma_sim.estimate("arm.onnx", arm_times_us={"pool0": 5000})
    figures_ms = map(float, re.search(r"Latency +(\S+) ms \(likely (\S+) to (\S+)\)", text).groups())
    expected_us = [estimate.call_time_us, *estimate.call_time_interval_us]
    assert [1e3 * figure for figure in figures_ms] == pytest.approx(expected_us, rel=0.01)
    parts_ms = [float(figure) for figure in re.findall(r"(\S+) ms +\d+%", text)]
    assert len(parts_ms) == 5
    assert sum(parts_ms) == pytest.approx(estimate.call_time_us / 1e3, abs=0.025)
    slowest = text.partition("slowest")[2].splitlines()[3].split()
    assert (slowest[1], slowest[5]) == ("pool0", f"{5000 / estimate.call_time_us:.1%}")


@pytest.mark.parametrize(
    ("arguments", "left_out"),
    [
        ("mmanet", "the final resize and argmax"),
        ("erfnet", "the final argmax"),
        ("fastscnn --head resize --size 64x64", "the final argmax"),
        ("fastscnn --head argmax --size 64x64", None),
        ("mmanet --end level3", None),
        ("mmanet.onnx", None),
    ],
)
def test_a_built_in_says_what_its_head_leaves_out(mmasim, arguments, left_out):
    chain("mmanet.onnx")
    said = re.search(r"Not counted +(.*) \(--head argmax", mmasim("estimate", *arguments.split()).stdout)
    assert (said and said[1]) == left_out


@pytest.mark.parametrize("command", ["estimate", "check --max-time-ms 1000"])
def test_what_stops_the_file_comes_first(mmasim, command):
    lines = mmasim(*command.split(), chain("a.onnx"), "--tidl", "8.6").stdout.splitlines()  # opset 17 is too new
    assert "cannot compile this file" in lines[2]


def test_a_summary_of_many_causes_stays_short_and_the_full_list_has_them_all(mmasim):
    net = OnnxBuilder()
    x, ops = net.input((1, 8, 24, 24)), ("Erf", "Round", "Ceil", "Sign", "Softplus", "Selu", "Celu")
    for op in ops:
        x = net.op(op, net.conv(x, 8, 8), name=f"{'/module' * 20}/{op}")
    assert len(mmasim("estimate", net.save("many.onnx")).stdout.splitlines()) <= 30
    text = mmasim("estimate", "many.onnx", "--layers").stdout
    assert all(f"/module/{op}" in text.partition("Layers, in the order")[0] for op in ops)


def test_too_many_subgraphs_are_flagged(mmasim):
    text = " ".join(mmasim("estimate", with_arm_layers("arm.onnx", 19)).stdout.split())
    assert "TOO MANY subgraphs: it needs 20, and TIDL runs at most 16" in text
    assert "Further subgraphs" in text


def test_layers_without_a_measurement_are_marked(mmasim):
    net = OnnxBuilder()
    net.op("Softmax", net.input((1, 64, 64)))
    text = mmasim("estimate", net.save("softmax.onnx")).stdout
    assert "of the latency is in 1 layer (marked *)" in text
    assert "Softmax*" in text


def test_a_model_that_computes_nothing_has_a_summary_and_a_plot(mmasim):
    net = OnnxBuilder()
    net.op("Identity", net.input((1, 4)))
    assert "0 MACs in 0 conv/matmul layers" in mmasim("estimate", net.save("idle.onnx")).stdout
    mmasim("plot", "layers", "idle.onnx", "-o", "idle.svg")
    assert "No layer is eligible" in mmasim("choose-conv", "idle.onnx").stdout


def test_submodules_add_up_to_the_total(mmasim):
    result = json.loads(mmasim("estimate", "mmanet", "--modules", 1, "--format", "json").stdout)
    assert {"entry", "level3", "level4"} <= {row["module"] for row in result["modules"]}
    assert sum(row["time_us"] for row in result["modules"]) == pytest.approx(result["board_time_us"])
    assert "level3." in mmasim("estimate", "mmanet", "--modules", 2).stdout


@pytest.mark.parametrize("name", ["conv1", "3", "t1"])
def test_a_layers_terms_give_its_cycles(mmasim, name):
    layer = json.loads(mmasim("estimate", chain("a.onnx"), "--explain", name, "--format", "json").stdout)
    cycles = dict.fromkeys(("setup", "fill", "compute", "transfer", "dispatch"), 0)
    for term in layer["terms"]:
        cycles[term["phase"]] += term["count"] * term["cycles_each"]
    assert layer["name"] == "conv1"
    assert layer["cycles"] == round(cycles["setup"] + cycles["fill"] + max(cycles["compute"], cycles["transfer"]))
    assert f"= {layer['cycles']:,} cycles" in mmasim("estimate", "a.onnx", "--explain", name).stdout


@pytest.mark.parametrize("target", ["tda4vm", "am62a"])
def test_every_kind_of_layer_explains_its_share_of_the_latency(mmasim, target):
    estimate = mma_sim.estimate(with_arm_layers("arm.onnx"), target=target)
    assert {layer.op for layer in estimate.layers} == {"DataConvert", "Conv", "MaxPool"}
    for number, layer in enumerate(estimate.layers, 1):
        arguments = ("estimate", "arm.onnx", "--target", target, "--explain", number)
        cycles = dict.fromkeys(("setup", "fill", "compute", "transfer", "dispatch", "arm"), 0)
        for term in json.loads(mmasim(*arguments, "--format", "json").stdout)["terms"]:
            cycles[term["phase"]] += term["cycles"]
        total = sum(cycles.values()) - min(cycles["compute"], cycles["transfer"])
        assert total == pytest.approx(layer.latency_us * estimate.deployment.target.clock_mhz, abs=1)
        assert f"{layer.latency_us:,.2f} us" in mmasim(*arguments).stdout


def test_the_summary_gives_the_rate_at_which_check_finds_the_arm_cores_full(mmasim):
    text = " ".join(mmasim("estimate", "espnetv2").stdout.split())
    rate = float(re.search(r"(?:Arm cores allow only|Frames/s(?!.*Arm cores allow)) (\S+)", text)[1])
    mmasim("check", "espnetv2", "--fps", 0.98 * rate)
    mmasim("check", "espnetv2", "--fps", 1.02 * rate, status=1)


def test_a_module_of_several_layers_is_not_explained_as_one(mmasim):
    assert "name one of them: level3." in mmasim("estimate", "mmanet", "--explain", "level3", status=2).stderr


def test_a_trace_is_written_but_never_over_the_model(mmasim):
    mmasim("estimate", chain("a.onnx"), "--trace", "trace.json")
    assert "conv1" in {event["name"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]}
    assert "it is an input" in mmasim("estimate", "a.onnx", "--trace", "a.onnx", status=2).stderr


def test_names_stay_text(mmasim):
    chain("a.onnx", names=["=1+1", "\x1b[2J[bold]"])
    assert "\\x1b[2J[bold]" in mmasim("estimate", "a.onnx").stdout
    assert "\n'=1+1," in mmasim("estimate", "a.onnx", "--format", "csv").stdout


@pytest.mark.parametrize(
    ("options", "message"), [("--explain conv9", "unknown layer 'conv9'"), ("--layers --modules 1", "only one of")]
)
def test_bad_options_get_a_message(mmasim, options, message):
    assert message in mmasim("estimate", chain("a.onnx"), *options.split(), status=2).stderr


def test_a_spill_is_explained_where_the_tensors_are_smaller_than_l3(mmasim):
    net = OnnxBuilder()
    net.conv(net.input((1, 14, 512, 512)), 14, 14)  # two tensors of 3,584 kB
    text = mmasim("estimate", net.save("wide.onnx")).stdout
    assert "7,168 kB of tensors at the peak; up to 1,216 kB do not fit on chip, and spill to DDR" in " ".join(
        text.split()
    )
