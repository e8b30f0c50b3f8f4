import csv
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import mma_sim
from mma_sim.reports.figures import new_figure, save_figure
from mma_sim.targets import SOC_NAMES
from tests.small_models import chain, with_arm_layers


def svg_texts(path):
    return [text.text for text in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_depth_falls_in_a_step_past_64_channels(mmasim):
    mmasim("plot", "depth", "--max-channels", 72, "--budget-ms", 16, "-o", "depth.svg", "-o", "depth.csv")
    rows = {int(row["channels"]): row for row in read_csv("depth.csv") if row["form"] == "standard"}
    depth = {channels: int(row["layers_per_budget"]) for channels, row in rows.items()}
    assert depth[65] < 0.7 * depth[64]
    assert depth[66] > 0.9 * depth[65]
    assert int(rows[64]["macs"]) == 168.75 * 2**20
    assert {"Layers that fit 16 ms", "standard", "DSC", "IDSC", "CP", "100"} <= set(svg_texts("depth.svg"))


def test_the_depth_table_agrees_with_choose_conv(mmasim):
    last_row = mmasim("plot", "depth", "--max-channels", 16, "--format", "table").stdout.splitlines()[-1]
    depths = [row["layers_per_budget"] for row in mma_sim.choose_conv("80x60", 16).rows()]
    assert last_row.split() == [f"{number:,}" for number in (16, *depths)]


def test_layers_are_drawn_with_their_names_as_typed(mmasim):
    mmasim("plot", "layers", chain("a.onnx", names=["$\\bad{$<b>\x07"]), "-o", "layers.svg", "-o", "layers.csv")
    assert "$\\bad{$<b>\\x07" in svg_texts("layers.svg")
    assert [row["macs"] for row in read_csv("layers.csv")] == [str(160 * 120 * 32 * 32 * 9)]


def test_the_bars_are_the_layers_times(tmp_path):
    estimate = mma_sim.estimate(with_arm_layers(tmp_path / "arm.onnx"))
    figure = mma_sim.plot_layers(estimate)
    bars = {shape.get_label(): shape.get_paths()[0].vertices[:, 1].max() for shape in figure.axes[0].collections}
    assert bars["not on the C7x (lower bound)"] == estimate.layers[1].time_us
    assert "at least" in figure.get_suptitle()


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
    models = chain("two.onnx"), chain("three.onnx", layers=3), with_arm_layers("arm.onnx", 2)
    result = mmasim("compare", *models, "--min-layers", 3, "--fps", 1, "-o", "all.svg", "-o", "all.csv")
    verdicts = ["fail: layers", "pass", "unproven: frame time, DDR"]
    assert [(row["model"], row["layer_count"], row["verdict"]) for row in read_csv("all.csv")] == list(
        zip(["two", "three", "arm"], "233", verdicts, strict=True)
    )
    assert set(verdicts) <= set(svg_texts("all.svg"))
    assert ">= " in next(line for line in result.stdout.splitlines() if line.startswith("arm"))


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
