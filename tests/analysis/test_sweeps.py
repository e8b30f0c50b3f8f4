import csv
import io
import json
from itertools import count

import numpy as np
import pytest

import mma_sim
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.sweep_grid import read_grid
from mma_sim.models import ModelOptions
from tests.onnx_builder import OnnxBuilder
from tests.small_models import with_unknown_operator

FUNCTION = """
from torch import nn

def build(channels=8, depth=1, size=3, macs=0, smooth=False):
    layers = [nn.Conv2d(channels if index else 3, channels, size, padding=size // 2) for index in range(depth)]
    return nn.Sequential(*layers, nn.Softplus() if smooth else nn.ReLU())
"""


@pytest.fixture
def function(tmp_path):
    (tmp_path / "net.py").write_text(FUNCTION)
    return f"{tmp_path / 'net.py'}:build"


@pytest.fixture
def onnx_file(tmp_path):
    """One 3x3 convolution from 3 channels to 8: 216 MACs a pixel."""
    net = OnnxBuilder()
    return net.save(tmp_path / "conv.onnx", net.conv(net.input(("batch", 3, "height", "width")), 3, 8))


def figures(result, key):
    return [point.metrics[key] for point in result.points]


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        (" 16, 32 ;64,", ("16", "32", "64")),
        ("8..32:8", ("8", "16", "24", "32")),
        ("1 .. 3,10", ("1", "2", "3", "10")),
        ("(1,2), [1, 2, 4],8", ("(1,2)", "[1, 2, 4]", "8")),
        (range(2), (0, 1)),
        (5, (5,)),
    ],
)
def test_values_are_read_as_people_type_them(typed, values):
    assert read_grid({"depth": typed}) == {"depth": values}


def test_settings_are_read_in_any_spelling():
    grid = read_grid(
        {"Size": "640X480,320×240", "input-shape": "(1,3,8,8)", "BITS": np.array([8, 16]), "target": "All"}
    )
    assert (grid["size"], grid["input_shape"], grid["bits"]) == (((640, 480), (320, 240)), ((1, 3, 8, 8),), (8, 16))
    assert [target.name for target in grid["target"]] == ["tda4vm", "am62a", "am67a", "am68a", "am69a"]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({}, "name something to vary"),
        ({"classes": " , "}, "from 1 to 1,000 values"),
        ({"classes": "1..99999999999999"}, "from 1 to 1,000 values"),
        ({"classes": count()}, "from 1 to 1,000 values"),
        ({"classes": "1..501", "bits": "8,16"}, "1,002 points, and the limit is 1,000"),
        ({"classes": "9..1"}, "is empty"),
        ({"classes": "1..9:0"}, "is empty"),
        ({"bits": "8", "Bits": "16"}, "varied twice"),
        ({"classes": "8", "Classes": "16"}, "varied twice"),
        ({"bits": "8,32"}, "8 or 16"),
        ({"size": "640"}, "WIDTHxHEIGHT"),
        ({"target": "tda4vm,am62"}, "did you mean 'am62a'"),
        ({"level3_module": "1,2"}, "did you mean 'level3_modules'"),
        ({"sise": "64x64"}, "did you mean 'size'"),
        ({"level3_channels": "32,64,65"}, "an even number"),
    ],
)
def test_a_bad_grid_is_refused_before_any_network_is_built(monkeypatch, vary, message):
    monkeypatch.delattr(ModelOptions, "load")
    with pytest.raises(mma_sim.InputError, match=message):
        mma_sim.sweep("mmanet", vary)


def test_each_point_equals_its_own_estimate_in_the_grids_order(onnx_file):
    result = mma_sim.sweep(onnx_file, {"bits": "16,8", "size": [(64, 32), "16x16"], "target": "am62a,TDA4VM"})
    expected = [
        {"bits": bits, "size": size, "target": target}
        for bits in (16, 8)
        for size in ("64x32", "16x16")
        for target in ("am62a", "tda4vm")
    ]
    assert [point.settings for point in result.points] == expected
    assert figures(result, "time_us") == [mma_sim.estimate(onnx_file, **each).time_us for each in expected]
    assert list(result.to_frame()["macs"]) == [216 * 64 * 32] * 2 + [216 * 16 * 16] * 2 + figures(result, "macs")[:4]


def test_a_graph_is_read_once_for_all_its_targets(onnx_file, monkeypatch):
    reads, load = [], ModelOptions.load
    monkeypatch.setattr(ModelOptions, "load", lambda options, model: reads.append(options.size) or load(options, model))
    mma_sim.sweep(onnx_file, {"target": "all", "size": "8x8,16x16", "bits": "8,16"})
    assert reads == [(8, 8), (16, 16)]


def test_an_estimate_keeps_the_settings_that_are_not_varied(onnx_file):
    result = mma_sim.sweep(mma_sim.estimate(onnx_file, size="8x8", target="am62a"), {"bits": [8, 16]})
    assert figures(result, "target") == ["am62a", "am62a"]


def test_fixed_settings_are_those_of_estimate_and_give_way_to_varied_ones(onnx_file):
    (row,) = mma_sim.sweep(onnx_file, {"size": "16x16"}, input_shape=(1, 3, 8, 8), target="am62a", bits=16).to_rows()
    assert row["call_time_us"] == mma_sim.estimate(onnx_file, size="16x16", target="am62a", bits=16).call_time_us


def test_a_designs_options_vary_over_its_fixed_ones():
    result = mma_sim.sweep("fastscnn", {"Classes": np.array([2, 12])}, options={"classes": 5}, size="64x64")
    assert [point.settings for point in result.points] == [{"classes": 2}, {"classes": 12}]
    few, many = figures(result, "macs")
    assert many - few == 10 * 128 * 8 * 8  # the classifier: 1x1 from 128 channels, at an eighth of the size


def test_a_functions_arguments_may_share_a_name_with_a_setting_or_a_figure(function):
    (row,) = mma_sim.sweep(function, {"set.size": "5", "size": "10x10", "macs": "7"}).to_rows()
    assert (row["set.size"], row["size"], row["set.macs"], row["macs"]) == (5, "10x10", 7, 3 * 8 * 25 * 100)


def test_an_onnx_file_is_told_what_it_can_vary(onnx_file):
    with pytest.raises(mma_sim.InputError, match="choose from size, input_shape, bits, target"):
        mma_sim.sweep(onnx_file, {"channels": "8,16"})


def test_a_point_that_fails_is_named(onnx_file):
    with pytest.raises(mma_sim.InputError, match="at input_shape=1x4x8x8: "):
        mma_sim.sweep(onnx_file, {"input_shape": "1x3x8x8,1x4x8x8"})


def test_the_time_limit_follows_the_cores_and_the_batch(onnx_file):
    vary = {"target": "tda4vm,am69a", "input_shape": "1x3x8x8,2x3x8x8"}
    result = mma_sim.sweep(onnx_file, vary, Budget(cameras=4, fps=25))
    assert figures(result, "time_limit_us") == [10_000, 20_000, 40_000, 80_000]


def test_releases_are_varied_by_name(onnx_file):
    result = mma_sim.sweep(onnx_file, {"tidl": "8.6,10.0,11.2"}, size="8x8")
    assert [point.settings["tidl"] for point in result.points] == figures(result, "tidl") == ["8.6", "10.0", "11.02"]
    assert len(mma_sim.sweep(onnx_file, {"tidl": "all"}, size="8x8").points) == 6


def test_no_verdict_is_given_without_a_budget(mmasim, onnx_file):
    arguments = ("sweep", onnx_file, "--vary", "size=8x8,16x16")
    assert not {"verdict", "budget", "pass", "fail:"} & set(
        mmasim(*arguments, "-o", "sweep.svg").stdout.lower().split()
    )
    points = json.loads(mmasim(*arguments, "--format", "json").stdout)["points"]
    assert [(point["passed"], point["verdict"], point["time_limit_us"]) for point in points] == [(None, None, None)] * 2
    assert "--confident needs a budget" in mmasim(*arguments, "--confident", status=2).stderr


def test_the_plot_draws_the_times_their_intervals_and_the_budget(function):
    result = mma_sim.sweep(function, {"depth": [3, 1, 2]}, Budget(max_time_ms=50, min_layers=2), size="16x16")
    assert result.largest_passing.settings == {"depth": 3}
    board, latency, layers = mma_sim.plot_sweep(result).axes
    by_depth = sorted(result.points, key=lambda point: point.settings["depth"])
    for axes, key in ((board, "board_time"), (latency, "call_time")):
        assert list(axes.lines[0].get_ydata()) == [point.metrics[f"{key}_us"] / 1e3 for point in by_depth]
        drawn_ms = [segment[:, 1] for segment in axes.collections[0].get_segments()]
        np.testing.assert_allclose(
            1e3 * np.array(drawn_ms), [point.metrics[f"{key}_interval_us"] for point in by_depth]
        )
    assert [list(line.get_ydata()) for line in board.lines if line.get_gid() == "budget"] == [[50, 50]]
    assert [list(line.get_ydata()) for line in layers.lines] == [[1, 2, 3], [2, 2]]


def test_a_fallback_gets_a_verdict_in_each_format(mmasim, function):
    arguments = ("sweep", function, "--size", "16x16", "--vary", "smooth=false,true", "--max-time-ms", 50)
    table = mmasim(*arguments).stdout.splitlines()
    assert [row.split()[-1] for row in table[3:5]] == ["pass", "pass"]
    assert max(map(len, table)) <= 100
    assert not any("(close)" in line or ">=" in line for line in table)
    points = json.loads(mmasim(*arguments, "--format", "json").stdout)["points"]
    assert [(point["settings"]["smooth"], point["arm_time_us"] > 0) for point in points] == [
        (False, False),
        (True, True),
    ]
    rows = csv.DictReader(io.StringIO(mmasim(*arguments, "--format", "csv").stdout))
    assert [[float(row["call_time_low_us"]), float(row["call_time_high_us"])] for row in rows] == [
        point["call_time_interval_us"] for point in points
    ]


def test_unknown_work_is_flagged_as_a_lower_bound(mmasim, tmp_path):
    arguments = ("sweep", with_unknown_operator("unknown.onnx"), "--vary", "bits=8,16", "--max-time-ms", 50)
    rows = mmasim(*arguments, "-o", "sweep.svg").stdout.splitlines()[3:5]
    assert all(">=" in row and row.endswith("unproven: time") for row in rows)
    assert "lower bound" in (tmp_path / "sweep.svg").read_text()


def test_the_command_draws_and_keeps_its_inputs(mmasim, onnx_file, tmp_path):
    target = tmp_path / "board.svg"
    target.write_text('base = "am69a"\nname = "$slow_{board$"\n')
    arguments = ("sweep", onnx_file, "--size", "8x8", "--vary", f"target=tda4vm,{target}")
    mmasim(*arguments, "-o", "sweep.svg")
    assert "$slow_{board$" in (tmp_path / "sweep.svg").read_text()
    assert "it is an input" in mmasim(*arguments, "-o", target, status=2).stderr
    assert ".png" in mmasim(*arguments, "-o", "sweep.txt", status=2).stderr
    assert "29 curves" in mmasim(*arguments, "--vary", "classes=1..29", "-o", "many.png", status=2).stderr
