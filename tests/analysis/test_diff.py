import csv
import io
import json
import random
import re
import shlex
from collections import Counter
from itertools import pairwise
from pathlib import Path

import onnx
import pytest

import mma_sim
from mma_sim.analysis.diffing import alignment
from mma_sim.analysis.diffing.slowdown import SlowdownLimit, slowdown_limit
from tests.onnx_builder import OnnxBuilder
from tests.small_models import chain, with_arm_layers, with_unknown_operator


def blocks(*specs, names=None):
    """A convolution for each (channels, kernel), numbered as an exporter would unless it has `names`."""
    net = OnnxBuilder()
    x, channels = net.input((1, 8, 32, 32)), 8
    for index, (width, kernel) in enumerate(specs):
        x, channels = net.conv(x, channels, width, kernel, name=names and names[index]), width
    return net.model()


def branches(order=(0, 1, 2), joined=(0, 1, 2)):
    """Three unlike branches, written in `order` and concatenated as `joined`."""
    net = OnnxBuilder()
    stem, ends = net.conv(net.input((1, 8, 32, 32)), 8, 8), {}
    for branch in order:
        width = 16 * (branch + 1)
        ends[branch] = net.conv(net.conv(stem, 8, width, 1), width, width, 2 * branch + 1)
    net.conv(net.op("Concat", *(ends[branch] for branch in joined), axis=1), 96, 8)
    return net.model()


def changes(result):
    rows = [row for row in result.rows()[:-1] if row["status"] != "unchanged"]
    return [(row["status"], row["old_name"], row["new_name"]) for row in rows]


def test_an_inserted_layer_is_the_only_change_though_every_later_name_shifts():
    old = [(16, 3), (16, 3), (32, 3), (32, 3), (64, 1)]
    result = mma_sim.diff(blocks(*old), blocks(old[0], (16, 5), *old[1:]))
    assert changes(result) == [("added", None, "conv1")]
    assert [(each.old.name, each.new.name) for each in result.layers[3:-1]] == [
        (f"conv{number}", f"conv{number + 1}") for number in range(1, 5)
    ]


def test_names_tell_which_of_identical_layers_went():
    specs = [(8, 3)] * 4
    result = mma_sim.diff(blocks(*specs, names=["c1", "c2", "c3", "c4"]), blocks(*specs[1:], names=["c1", "c3", "c4"]))
    assert changes(result) == [("removed", "c2", None)]


def test_a_widened_network_keeps_its_layers():
    widths = (16, 16, 32)
    old, new = (blocks(*[(scale * width, 3) for width in widths], (8, 1)) for scale in (1, 2))
    result = mma_sim.diff(old, new)
    assert all(each.old.name == each.new.name for each in result.layers)
    assert result.layers[2].differences == {"channels": ("16", "32"), "input channels": ("16", "32")}


def test_the_order_of_nodes_and_of_branches_is_no_change():
    assert changes(mma_sim.diff(branches(), branches(order=(2, 0, 1)))) == []
    result = mma_sim.diff(branches(), branches(order=(1, 2, 0), joined=(2, 1, 0)))
    assert [(each.status, each.layer.op) for each in result.layers if each.status != "unchanged"] == [
        ("changed", "Concat")
    ]


def test_a_subgraphs_end_that_moves_adds_and_removes_nothing():
    model = blocks(*[(8, 3)] * 6)
    result = mma_sim.diff(mma_sim.estimate(model, deny="conv1"), mma_sim.estimate(model, deny="conv2"))
    assert changes(result) == [("changed", "conv1", "conv1"), ("changed", "conv2", "conv2")]
    assert [each.differences for each in result.layers if each.differences] == [
        {"device": ("Arm", "C7x")},
        {"device": ("C7x", "Arm")},
    ]


@pytest.mark.parametrize("seed", range(8))
def test_scattered_edits_are_found_exactly(seed):
    chance = random.Random(seed)
    old = [(8 * (1 + index // 10), chance.choice((1, 3))) for index in range(60)]
    new = list(old)
    for stage in (5, 3, 1):
        del new[10 * stage + chance.randrange(2, 8)]
        new.insert(10 * (stage - 1) + chance.randrange(2, 8), (8 * stage, 5))
    result = mma_sim.diff(blocks(*old), blocks(*new))
    assert Counter(status for status, *_ in changes(result)) == {"added": 3, "removed": 3}
    assert {each.new.layer.node.attributes["kernel_shape"] for each in result.layers if not each.old} == {(5, 5)}


@pytest.mark.parametrize(("old_count", "new_count"), [(40, 44), (3, 90), (90, 3)])
def test_an_alignment_in_a_narrow_band_keeps_to_order(monkeypatch, old_count, new_count):
    monkeypatch.setattr(alignment, "BAND", 5)
    pairs = alignment.align([["same"]] * old_count, [["same"]] * new_count, [1])
    assert len(pairs) == min(old_count, new_count)
    assert all(a < c and b < d for (a, b), (c, d) in pairwise(pairs))


@pytest.mark.parametrize("depth", [None, 1, 3])
def test_the_rows_of_unrelated_networks_hold_every_layer_once_and_add_up(depth):
    result = mma_sim.diff("cgnet", "lmffnet")
    for side, estimate in (("old", result.old), ("new", result.new)):
        names = [layer.name for each in result.layers if (layer := getattr(each, side))]
        assert sorted(names) == sorted(layer.name for layer in estimate.layers)
        assert sum(row[f"{side}_time_us"] for row in result.rows(depth)) == pytest.approx(estimate.call_time_us)
        assert sum(row[f"{side}_weight_bytes"] for row in result.rows(depth)) == estimate.weight_bytes
    assert sum(row["change_us"] for row in result.rows(depth)) == pytest.approx(result.change_us)


def test_submodules_are_matched_through_their_layers():
    old = [(16, 3), (16, 1), (16, 5), (32, 3)]
    names = [f"/{number}/Conv" for number in range(4)]
    result = mma_sim.diff(blocks(*old, names=names), blocks(*old[:1], *old[2:], names=names))
    assert [(module.old_path, module.new_path, module.status) for module in result.modules()][1:] == [
        ("0", "0", "unchanged"),
        ("1", None, "removed"),
        ("2", "1", "unchanged"),
        ("3", "2", "unchanged"),
    ]


def test_only_the_new_fallback_is_reported(mmasim):
    old, new = with_arm_layers("old.onnx", 1), with_arm_layers("new.onnx", 2)
    document = json.loads(mmasim("diff", old, new, "--format", "json").stdout)
    assert [(cause["ops"], cause["nodes"]) for cause in document["new_fallbacks"]] == [(["MaxPool"], ["pool1"])]
    assert (document["fixed_fallbacks"], document["passed"], document["change"]["subgraph_count"]) == ([], None, 1)
    table = mmasim("diff", new, old).stdout
    assert re.search(r"fallbacks that are gone:\n  - MaxPool \(pool1", table)
    assert max(map(len, table.splitlines())) <= 100


def test_the_limit_is_on_the_latency_which_a_fallback_cannot_hide(tmp_path):
    path = chain(tmp_path / "a.onnx")
    result = mma_sim.diff(mma_sim.estimate(path), mma_sim.estimate(path, deny="Conv"), max_slowdown="5%")
    assert (result.new.board_time_us, result.verdict) == (0, "fail")


@pytest.mark.parametrize("output_format", ["table", "json", "markdown", "csv"])
def test_the_limit_sets_the_exit_status(mmasim, output_format):
    old, new = chain("old.onnx", 2), chain("new.onnx", 3)
    percent = 100 * (mma_sim.estimate(new).call_time_us / mma_sim.estimate(old).call_time_us - 1)
    arguments = ("--format", output_format, "--max-slowdown")
    assert "FAIL: the latency rises" in mmasim("diff", old, new, *arguments, f"{percent - 0.01}%", status=1).output
    mmasim("diff", old, new, *arguments, f"{percent}%")
    mmasim("diff", new, old, *arguments, "0")
    mmasim("diff", old, old, *arguments, "0")


def test_a_new_operator_with_no_cost_model_cannot_pass(mmasim):
    old, new = with_arm_layers("old.onnx", 3), with_unknown_operator("new.onnx")
    assert "UNPROVEN: the latency falls" in mmasim("diff", old, new, "--max-slowdown", "5%", status=1).stdout
    mmasim("diff", old, new, "--max-slowdown", "5%", "--arm-time-us", "mystery=10")
    assert "may be higher" in mmasim("diff", new, new, "--max-slowdown", "5%").stdout


@pytest.mark.parametrize("typed", ["5%", " 5 % ", "+5%", "5", "5,0%", "0.05", ".05", "1.05x", "1.05×", 0.05, 5])
def test_a_limit_is_read_as_people_type_it(typed):
    assert slowdown_limit(typed) == SlowdownLimit(share=0.05)


def test_a_limit_may_be_a_time():
    assert slowdown_limit("0.5ms") == slowdown_limit("500 µs") == SlowdownLimit(time_us=500)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        *((typed, "zero or more") for typed in ("", "-5%", "nan", "1e999%", "five", True)),
        ("1", "1% or 100%"),
        ("0.5", "0.5% or 50%"),
        ("1.05", "1.05% or 1.05x"),
        ("0.9x", "at least 1x"),
        ("1,000us", "without a comma"),
    ],
)
def test_an_unclear_limit_is_refused_before_any_model_is_read(typed, message):
    with pytest.raises(mma_sim.InputError, match=message):
        mma_sim.diff("absent.onnx", "absent.onnx", max_slowdown=typed)


def test_an_option_may_be_for_the_new_model_alone(mmasim):
    arguments = ("--set", "preset=tiny", "--set-new", "preset=small", "--size", "480x360", "--format", "json")
    result = json.loads(mmasim("diff", "ladder", "ladder", *arguments).stdout)
    for side, preset in (("old", "tiny"), ("new", "small")):
        assert result[side]["macs"] == mma_sim.estimate("ladder", size="480x360", options={"preset": preset}).macs


def test_a_setting_goes_to_the_model_that_can_take_it(mmasim):
    old, new = chain("old.onnx", names=["a"]), chain("new.onnx", names=["a", "b", "c"])
    result = mma_sim.diff(old, new, deny="b", layers_16bit="c")
    assert [(each.new.unit, each.new.bits) for each in result.layers if each.layer.op == "Conv"] == [
        ("mma", 8),
        ("arm", 32),
        ("mma", 16),
    ]
    assert "unknown layer 'd'" in mmasim("diff", old, new, "--layers-16bit", "d", status=2).stderr
    assert "the new model: " in mmasim("diff", old, "absent.onnx", status=2).stderr
    assert mma_sim.diff(mma_sim.estimate(old, target="am62a"), new).new.target == "am62a"
    assert mma_sim.diff(old, "erfnet", options={"classes": 19}).new.outputs[0].shape[1] == 19


def test_names_stay_text_in_markdown_and_csv(mmasim):
    name = "=a|b`\n@someone <img src=x>"
    onnx.save(blocks((8, 3), names=["a"]), "[old].onnx")
    onnx.save(blocks((8, 3), (8, 5), names=["a", name]), "new.onnx")
    lines = mmasim("diff", "[old].onnx", "new.onnx", "--format", "markdown").stdout.splitlines()
    (row,) = (line for line in lines if "someone" in line)
    assert re.split(r"(?<!\\)\|", row)[1:3] == [r" `` =a\|b`\n@someone <img src=x> `` ", " - "]
    assert lines[2].startswith("From `[old]` to `new`")
    rows = list(csv.DictReader(io.StringIO(mmasim("diff", "[old].onnx", "new.onnx", "--format", "csv").stdout)))
    assert [row["new_name"][:3] for row in rows if row["status"] == "added"] == ["'=a"]


def test_the_ci_job_of_the_docs_reads_each_side_from_its_own_folder(mmasim, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "compare.md").read_text()
    arguments = shlex.split(re.search(r"^ +mmasim (diff .*) > diff.md$", page, re.MULTILINE)[1])
    for folder, channels in ((Path("base"), 8), (Path("branch"), 64)):
        folder.mkdir()
        (folder / "blocks.py").write_text(f"from torch import nn\nstem = nn.Conv2d(3, {channels}, 3)")
        (folder / "net.py").write_text("import blocks\nbuild = lambda: blocks.stem")
    monkeypatch.chdir("branch")
    comment = mmasim(*arguments, status=1).stdout
    assert comment.startswith("### FAIL: the latency rises")
    assert "`channels 8 to 64`" in comment
