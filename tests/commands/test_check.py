import csv
import json
from pathlib import Path

import pytest

from tests.onnx_builder import OnnxBuilder
from tests.small_models import chain, with_arm_layers, with_unknown_operator

# As the first release wrote it down: this must open in every later one.
VERSION_1 = """\
format_version = 1
fps = 30
max_load = "80%"

[[models]]
model = "nets/a.onnx"
cameras = 4
min_layers = 2

[[models]]
model = "nets/b.onnx"
fps = 10
bits = 16
arm_times_us = { pool0 = 100 }
"""


def words(result):
    return " ".join(result.stdout.split())


def test_with_no_budget_the_papers_applies_and_it_says_so(mmasim):
    text = words(mmasim("check", chain("a.onnx"), status=1))
    assert "paper's budget applies: 6 cameras at 20 frames/s in 85% of the time" in text
    assert "7.083 ms" in text
    assert "FAIL: conv/matmul layers are 2, 149 under the minimum of 151." in text
    assert "paper's budget" in mmasim("check", "a.onnx", "--format", "csv", status=1).stderr


@pytest.mark.parametrize(
    ("options", "said", "limit"),
    [
        ("--fps 25", "1 camera (assumed) at 25 frames/s", "40.000 ms"),
        ("--cameras 4", "4 cameras at 20 frames/s (assumed)", "12.500 ms"),
        ("--cameras 6 --fps 20", "6 cameras at 20 frames/s.", "8.333 ms"),
        (
            "--cameras 6 --fps 20 --max-load 85%",
            "6 cameras at 20 frames/s, using at most 85% of the C7x's time.",
            "7.083 ms",
        ),
    ],
)
def test_a_frame_rate_alone_brings_no_other_budget(mmasim, options, said, limit):
    text = words(mmasim("check", chain("a.onnx"), *options.split()))
    assert said in text
    assert limit in text
    assert "layers " not in text


def test_a_fallback_gets_a_verdict_and_is_named(mmasim):
    text = words(mmasim("check", with_arm_layers("arm.onnx"), "--fps", 1))
    assert "Arm load" in text
    assert "pool0" in text


def test_unknown_work_exits_with_1_and_names_the_layer(mmasim):
    text = words(mmasim("check", with_unknown_operator("unknown.onnx"), "--fps", 1, status=1))
    assert "DDR traffic may be over the limit, because mmasim has no cost model for Mystery" in text
    assert "mystery" in text


def test_a_close_verdict_says_so_and_fails_when_confident(mmasim):
    limit_ms = json.loads(mmasim("estimate", chain("a.onnx"), "--format", "json").stdout)["board_time_us"] * 1.001e-3
    assert "a board could still fail" in words(mmasim("check", "a.onnx", "--max-time-ms", limit_ms))
    confident = mmasim("check", "a.onnx", "--max-time-ms", limit_ms, "--confident", status=1)
    assert "The prediction fits, but the top of its likely range does not" in words(confident)
    Path("b.toml").write_text(f"max_time_ms = {limit_ms}\nconfident = true")
    assert mmasim("check", "a.onnx", "--budget", "b.toml", status=1).stdout == confident.stdout


def test_csv_has_a_column_for_each_end_of_an_interval(mmasim):
    result = mmasim("check", chain("a.onnx"), "--fps", 1, "--format", "csv")
    timed, counted = csv.DictReader(result.stdout.splitlines())
    assert float(timed["low"]) < float(timed["value"]) < float(timed["high"])
    assert (counted["low"], counted["high"]) == ("", "")


def test_a_rate_that_needs_overlapped_inferences_says_so(mmasim):
    arguments = ["check", with_arm_layers("arm.onnx"), "--arm-time-us", "pool0=50000", "--arm-threads", 1, "--fps"]
    assert "must overlap 2 inferences" in words(mmasim(*arguments, 30))
    assert "overlap" not in words(mmasim(*arguments, 10))


def test_typed_settings_replace_those_of_a_files_entries(mmasim):
    chain("a.onnx")
    own = 'tidl = 10.0\ntiming = "simulator"\ndeny = ["conv1"]\narm_threads = 1\ndetection_layer = false'
    Path("b.toml").write_text(f'fps = 1\n[[models]]\nmodel = "a.onnx"\n{own}\n[[models]]\nmodel = "a.onnx"')

    def settings(*options):
        models = json.loads(mmasim("check", "--budget", "b.toml", "--format", "json", *options).stdout)["models"]
        return [(model["tidl"], model["timing"], model["arm_time_us"] > 0) for model in models]

    assert settings() == [("10.0", "simulator", True), ("11.02", "board", False)]
    assert settings("--tidl", "9.2", "--timing", "board", "--deny", "conv0") == [("9.2", "board", True)] * 2


def test_repeated_options_go_to_the_models_in_order(mmasim):
    options = ["--cameras", 6, "--cameras", 2, "--fps", 30, "--target", "am69a", "--format", "json"]
    result = json.loads(mmasim("check", chain("a.onnx"), chain("b.onnx"), *options).stdout)
    assert [(item["model"], item["budget"]["cameras"], item["budget"]["fps"]) for item in result["models"]] == [
        ("a", 6, 30),
        ("b", 2, 30),
    ]
    assert [sum(core["cameras"]) for core in result["cores"]] == [2, 2, 2, 2]


def test_a_file_lists_models_beside_itself_and_options_override_it(mmasim):
    Path("project/nets").mkdir(parents=True)
    chain("project/nets/a.onnx")
    with_arm_layers("project/nets/b.onnx")
    Path("project/budget.toml").write_text(VERSION_1)
    first, second = json.loads(mmasim("check", "--budget", "project/budget.toml", "--format", "json").stdout)["models"]
    assert first["budget"] == {"cameras": 4, "fps": 30, "max_load": 0.8, "min_layers": 2}
    assert (second["budget"], second["bits"]) == ({"cameras": 1, "fps": 10, "max_load": 0.8}, 16)
    assert "layers of a are 2" in mmasim("check", "--budget", "project/budget.toml", "--min-layers", 3, status=1).stdout
    assert "lists its own models" in mmasim("check", "mmanet", "--budget", "project/budget.toml", status=2).stderr
    for bits in (8, 16):
        typed = json.loads(mmasim("check", "--budget", "project/budget.toml", "--bits", bits, "--format=json").stdout)
        assert [model["bits"] for model in typed["models"]] == [bits, bits]


@pytest.mark.parametrize(
    "text", ["max_time_ms = 50\n", '\ufeff# mine\r\n\r\nMax-Time-MS = "50"\r\n', "format_version=1\nmax_time_ms=5e1"]
)
def test_a_file_reads_the_same_however_it_was_saved(mmasim, text):
    Path("budget.toml").write_bytes(text.encode())
    result = mmasim("check", chain("a.onnx"), "--budget", "budget.toml", "--format", "csv")
    assert [(row["budget"], row["limit"]) for row in csv.DictReader(result.stdout.splitlines())] == [("time", "50.0")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "sets no limit"),
        ("camera = 4", "did you mean 'cameras'"),
        ("format_version = 2\nfps = 3", "upgrade mmasim"),
        ("fps = true", "fps must be a number"),
        ("confident = true", "sets no limit"),
        ("fps = 30\nconfident = 'yes'", "true or false"),
        ("[[models]]\nmodel = 'mmanet'\ndetection_layer = 1", "true or false"),
        ("[[models]]\nmodel = 'mmanet'\ntidl = ['11.0']", "must be a release"),
        ("fps = 30", "lists no models"),
        ("[models]\nmodel = 'mmanet'", "[[models]]"),
        ("[[models]]\nfps = 3", "entry 1: it lacks model"),
        ("[[models]]\nmodel = 'net.py:build'", "runs no code"),
        ("[[models]]\nmodel = 'mmanet'\nmax_load = 0.5", "move it above"),
        ("[[models]]\nmodel = 'mmanet'\nsize = 640", "whole numbers"),
        ("[[models]]\nmodel = 'mmanet'\nstart = [1]", "list of names"),
        ("[[models]]\nmodel = 'mmanet'\n" * 65, "limit is 64"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_gets_a_message(mmasim, text, message):
    Path("budget.toml").write_text(text)
    assert message in mmasim("check", "--budget", "budget.toml", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give a MODEL"),
        ("mmanet --fps 1 --fps 2", "--fps is given 2 times"),
        ("mmanet cgnet erfnet --fps 1 --fps 2", "once for each of the 3 models"),
        ("mmanet --fps fast", "--fps must be a number"),
        ("mmanet --fps 1 --max-load 85", "such as 0.85 or 85%"),
        ("mmanet --budget absent.toml", "cannot read absent.toml"),
    ],
)
def test_bad_options_get_a_message(mmasim, arguments, message):
    assert message in mmasim("check", *arguments.split(), status=2).stderr


def test_an_entry_takes_names_as_tidl_lists_them_and_with_bare_dots(mmasim):
    net = OnnxBuilder()
    x = net.conv(net.conv(net.input((1, 8, 32, 32)), 8, 8), 8, 8)
    net.op("MaxPool", x, kernel_shape=[5, 5], name="stage.0.pool")
    net.save("dotted.onnx")
    entry = 'model = "dotted.onnx"\nweights_16bit = "conv0, conv1"\narm_times_us = { stage.0.pool = 30 }'
    Path("b.toml").write_text(f'format_version = "1"\nfps =\u00a05\n[[models]]\n{entry}', encoding="utf-8")
    (model,) = json.loads(mmasim("check", "--budget", "b.toml", "--format", "json").stdout)["models"]
    assert (model["complete"], model["weight_bytes"]) == (True, 4 * 584)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('model = "absent.onnx"', "b.toml: [[models]] entry 1: cannot read"),
        ('model = "mmanet"\nbits = 4', "b.toml: [[models]] entry 1: bits must be"),
        ('model = "a\\u0000.onnx"', "is not a file's name"),
        pytest.param("fps = " + "9" * 5000, "not valid TOML", id="long number"),
    ],
)
def test_a_bad_entry_is_named(mmasim, entry, message):
    Path("b.toml").write_text(f"[[models]]\n{entry}")
    assert message in mmasim("check", "--budget", "b.toml", status=2).stderr


@pytest.mark.parametrize(
    "command", ["check a.onnx b.onnx --fps 1", "check --budget both.toml", "compare a.onnx b.onnx"]
)
def test_a_denied_node_need_be_in_only_one_of_the_models(mmasim, command):
    for name in "ab":
        net = OnnxBuilder()
        net.conv(net.input((1, 8, 8, 8)), 8, 8, name=f"stem_{name}")
        net.save(f"{name}.onnx")
    Path("both.toml").write_text('fps = 1\n[[models]]\nmodel = "a.onnx"\n[[models]]\nmodel = "b.onnx"\n')
    models = json.loads(mmasim(*command.split(), "--deny", "stem_b", "--format", "json").stdout)["models"]
    assert [model["subgraph_count"] for model in models] == [1, 0]
    assert "did you mean 'stem_b'" in mmasim(*command.split(), "--deny", "stm_b", status=2).stderr


@pytest.mark.parametrize(
    ("options", "is_said"), [("--deny *", True), ("--deny * --max-latency-ms 500", False), ("", False)]
)
def test_a_time_limit_says_that_it_leaves_out_the_arm_cores(mmasim, options, is_said):
    text = words(mmasim("check", chain("a.onnx"), "--max-time-ms", 500, *options.split()))
    assert ("leaves out the layers on the Arm cores" in text) == is_said


@pytest.mark.parametrize(
    ("limit_kb", "status", "said"),
    [(1300, 0, "100.0 kB under"), (1200, 0, "exactly at"), (1199.99, 1, "just over"), (1000, 1, "200.0 kB over")],
)
def test_the_verdict_gives_the_figure_and_its_distance_from_the_limit(mmasim, limit_kb, status, said):
    text = words(mmasim("check", chain("a.onnx"), "--max-l3-kb", limit_kb, status=status))
    assert f"L3 memory is 1,200.0 kB, {said} the limit" in text
