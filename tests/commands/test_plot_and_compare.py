import csv
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import mma_sim
from mma_sim.reports.figures import new_figure, save_figure
from mma_sim.targets import SOC_NAMES
from tests.small_models import chain, with_arm_layers, with_unknown_operator


def svg_texts(path):
    return [text.text for text in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_depth_falls_in_a_step_past_64_channels(mmasim):
    mmasim(
        "plot",
        "depth",
        "--max-channels",
        72,
        "--budget-ms",
        16,
        "--timing",
        "simulator",
        "-o",
        "depth.svg",
        "-o",
        "depth.csv",
    )
    rows = {int(row["channels"]): row for row in read_csv("depth.csv") if row["form"] == "standard"}
    depth = {channels: int(row["layers_per_budget"]) for channels, row in rows.items()}
    assert depth[65] < 0.7 * depth[64]
    assert depth[66] > 0.9 * depth[65]
    assert int(rows[64]["macs"]) == 168.75 * 2**20
    assert {"Convolutions that fit 16 ms", "separable: depthwise 3x3, then 1x1 (DSC)"} <= set(svg_texts("depth.svg"))


@pytest.mark.parametrize(
    ("timing", "key"), [("", "board_layers_per_budget"), ("--timing simulator", "layers_per_budget")]
)
def test_the_depth_table_agrees_with_choose_conv(mmasim, timing, key):
    arguments = f"plot depth --max-channels 16 --tidl 9.2 --format table {timing}".split()
    last_row = mmasim(*arguments).stdout.splitlines()[4]
    depths = [row[key] for row in mma_sim.choose_conv("80x60", 16, tidl="9.2").rows()]
    assert last_row.split() == [f"{number:,}" for number in (16, *depths)]


def test_layers_are_drawn_with_their_names_as_typed(mmasim):
    model = chain("a.onnx", names=["$\\bad{$<b>\x07"])
    mmasim("plot", "layers", model, "--deny", "Conv", "-o", "layers.svg", "-o", "layers.csv")
    assert "$\\bad{$<b>\\x07" in svg_texts("layers.svg")
    assert [row["macs"] for row in read_csv("layers.csv")] == [str(160 * 120 * 32 * 32 * 9)]


def test_the_bars_are_the_layers_times(tmp_path):
    estimate = mma_sim.estimate(with_arm_layers(tmp_path / "arm.onnx"))
    figure = mma_sim.plot_layers(estimate)
    bars = {shape.get_label(): shape.get_paths()[0].vertices[:, 1].max() for shape in figure.axes[0].collections}
    assert bars["on the Arm cores"] == estimate.arm_time_us
    assert bars["dispatch"] == max(layer.board_time_us for layer in estimate.layers)
    assert bars["format conversion"] == max(layer.time_us for layer in estimate.layers if layer.op == "DataConvert")
    assert "(likely " in figure.get_suptitle()


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.svg", b"<?xml")])
def test_the_suffix_sets_the_format(tmp_path, name, start):
    save_figure(new_figure(size_inches=(2, 2))[0], tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plot depth", "-o plot.png"),
        ("plot layers absent.onnx -o a.jpg", "must end in .png"),
        ("plot depth -o absent/a.png", "does not exist"),
        ("plot depth --max-channels 100000 -o a.png", "from 9 to 2,048"),
        ("plot layers model.png -o a.csv -o model.png", "it is an input"),
        ("compare model.png mmanet -o model.png", "it is an input"),
        ("compare mmanet --target am99", "unknown target"),
    ],
)
def test_bad_options_get_a_message_and_write_nothing(mmasim, arguments, message):
    before = Path(shutil.move(chain("model.onnx"), "model.png")).read_bytes()
    assert message in mmasim(*arguments.split(), status=2).stderr
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"model.png": before}


def test_models_are_compared_with_their_verdicts(mmasim):
    models = (
        chain("two.onnx"),
        chain("three.onnx", layers=3),
        with_arm_layers("arm.onnx", 2),
        with_unknown_operator("odd.onnx"),
    )
    result = mmasim("compare", *models, "--max-weight-kb", 20, "--fps", 1, "-o", "all.svg", "-o", "all.csv")
    verdicts = ["pass", "fail: weights", "pass", "unproven: frame time, Arm load, DDR"]
    assert [(row["model"], row["layer_count"], row["verdict"]) for row in read_csv("all.csv")] == list(
        zip(["two", "three", "arm", "odd"], "2331", verdicts, strict=True)
    )
    assert set(verdicts) <= set(svg_texts("all.svg"))
    assert [line.split()[0] for line in result.stdout.splitlines() if " >= " in line] == ["odd"]
    assert max(map(len, result.stdout.splitlines())) <= 100


def test_no_verdict_is_given_without_a_budget(mmasim):
    result = mmasim("compare", "mmanet", "erfnet", "-o", "all.svg", "-o", "all.csv")
    assert not re.search("verdict|budget|pass|fail|limit", " ".join([result.stdout, *svg_texts("all.svg")]).lower())
    assert [(row["passed"], row["verdict"]) for row in read_csv("all.csv")] == [("", "")] * 2


def test_releases_are_compared_on_the_chosen_timing(mmasim):
    options = ["--tidl", "8.6,11.0", "--timing", "simulator", "--deny", "conv1", "--max-time-ms", 9]
    rows = json.loads(mmasim("compare", chain("a.onnx"), *options, "--format", "json").stdout)["models"]
    estimates = [mma_sim.estimate("a.onnx", tidl=tidl, deny="conv1") for tidl in ("8.6", "11.0")]
    assert [(row["tidl"], row["call_time_us"], row["checks"][0]["value"]) for row in rows] == [
        (each.tidl, each.call_time_us, each.time_us / 1e3) for each in estimates
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", [(soc, 8) for soc in SOC_NAMES]),
        ("--target AM62A,j721e", [("am62a", 8), ("tda4vm", 8)]),
        ("--bits 8 --bits 16", [("tda4vm", 8), ("tda4vm", 16)]),
    ],
)
def test_one_model_on_several_socs_or_precisions(mmasim, options, expected):
    rows = json.loads(mmasim("compare", chain("a.onnx"), *options.split(), "--format", "json").stdout)["models"]
    assert [row["time_us"] for row in rows] == [
        mma_sim.estimate("a.onnx", target=soc, bits=bits).time_us for soc, bits in expected
    ]
    assert max(map(len, mmasim("compare", "a.onnx", *options.split()).stdout.splitlines())) <= 100


def test_files_of_one_name_are_told_apart_and_an_estimate_keeps_its_target(tmp_path):
    (tmp_path / "old").mkdir()
    old, new = chain(tmp_path / "old" / "net.onnx"), chain(tmp_path / "net.onnx")
    rows = mma_sim.compare([old, mma_sim.estimate(new, target="am62a")]).rows()
    assert [(row["model"], row["target"]) for row in rows] == [(str(old), "tda4vm"), (str(new), "am62a")]
