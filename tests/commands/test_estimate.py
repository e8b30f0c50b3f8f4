import csv
import json
from pathlib import Path

import pytest

from tests.onnx_builder import OnnxBuilder
from tests.small_models import chain, with_arm_layers


@pytest.mark.parametrize(
    ("design", "most_lines"), [("mmanet", 24), ("lmffnet", 30), ("fastscnn", 30), ("espnetv2", 30)]
)
def test_the_summary_fits_one_screen(mmasim, design, most_lines):
    lines = mmasim("estimate", design).stdout.splitlines()
    assert len(lines) <= most_lines
    assert max(map(len, lines)) <= 100


def test_the_summary_and_json_hold_the_counts(mmasim):
    text = mmasim("estimate", chain("a.onnx")).stdout
    for figure in ("353.89 M in 2 convolution", "18 kB", "600 kB of 7,936 kB", "1,218 kB a call", "1, all on the C7x"):
        assert figure in text
    assert "lower bound" not in text
    result = json.loads(mmasim("estimate", "a.onnx", "--format", "json").stdout)
    assert (result["macs"], result["layer_count"], result["complete"]) == (2 * 160 * 120 * 32 * 32 * 9, 2, True)
    assert result["outputs"][0]["shape"] == [1, 32, 120, 160]
    rows = list(csv.DictReader(mmasim("estimate", "a.onnx", "--format", "csv").stdout.splitlines()))
    assert sum(float(row["time_us"]) for row in rows) == pytest.approx(result["time_us"])


def test_every_layer_is_listed_on_request(mmasim):
    assert "conv11" not in mmasim("estimate", chain("a.onnx", layers=13)).stdout
    text = mmasim("estimate", "a.onnx", "--layers").stdout
    assert all(f"conv{number} " in text for number in range(13))


def test_a_lower_bound_groups_its_layers_under_their_constraint(mmasim):
    text = mmasim("estimate", with_arm_layers("arm.onnx", 3), "--layers").stdout
    assert "C7x time     at least" in text
    assert text.count("- MaxPool: ") == text.count("Remedy: ") == 1
    assert all(f"pool{number} (5x5" in " ".join(text.split()) for number in range(3))
    assert "TOO MANY" not in text
    assert "lower bound" in mmasim("estimate", "arm.onnx", "--format", "csv").stderr


def test_a_summary_of_many_causes_stays_short_and_the_full_list_has_them_all(mmasim):
    net = OnnxBuilder()
    x, ops = net.input((1, 8, 24, 24)), ("Erf", "Round", "Ceil", "Sign", "Softplus", "Selu", "Celu")
    for op in ops:
        x = net.op(op, net.conv(x, 8, 8), name=f"{'/module' * 20}/{op}")
    assert len(mmasim("estimate", net.save("many.onnx")).stdout.splitlines()) <= 30
    text = mmasim("estimate", "many.onnx", "--layers").stdout
    assert all(f"- {op}: " in text for op in ops)


def test_too_many_subgraphs_are_flagged(mmasim):
    text = " ".join(mmasim("estimate", with_arm_layers("arm.onnx", 19)).stdout.split())
    assert "TOO MANY: it needs 20, and TIDL runs at most 16" in text
    assert "4 layers past the last subgraph" in text


def test_layers_without_a_measurement_are_marked(mmasim):
    net = OnnxBuilder()
    net.op("Softmax", net.input((1, 64, 64)))
    text = mmasim("estimate", net.save("softmax.onnx")).stdout
    assert "100.0% of the time, in 1 layer marked * (Softmax)" in text
    assert "Softmax*" in text


def test_a_model_that_computes_nothing_has_a_summary_and_a_plot(mmasim):
    net = OnnxBuilder()
    net.op("Identity", net.input((1, 4)))
    assert "0.0 us" in mmasim("estimate", net.save("idle.onnx")).stdout
    mmasim("plot", "layers", "idle.onnx", "-o", "idle.svg")
    assert "No layer is eligible" in mmasim("choose-conv", "idle.onnx").stdout


def test_submodules_add_up_to_the_total(mmasim):
    result = json.loads(mmasim("estimate", "mmanet", "--modules", 1, "--format", "json").stdout)
    assert {"entry", "level3", "level4"} <= {row["module"] for row in result["modules"]}
    assert sum(row["time_us"] for row in result["modules"]) == pytest.approx(result["time_us"])
    assert "level3." in mmasim("estimate", "mmanet", "--modules", 2).stdout


@pytest.mark.parametrize("name", ["conv1", "2", "t1"])
def test_a_layers_terms_give_its_cycles(mmasim, name):
    layer = json.loads(mmasim("estimate", chain("a.onnx"), "--explain", name, "--format", "json").stdout)
    cycles = dict.fromkeys(("setup", "fill", "compute", "transfer"), 0)
    for term in layer["terms"]:
        cycles[term["phase"]] += term["count"] * term["cycles_each"]
    assert layer["name"] == "conv1"
    assert layer["cycles"] == round(cycles["setup"] + cycles["fill"] + max(cycles["compute"], cycles["transfer"]))
    assert f"= {layer['cycles']:,} cycles" in mmasim("estimate", "a.onnx", "--explain", name).stdout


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
