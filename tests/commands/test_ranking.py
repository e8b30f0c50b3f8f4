import csv
import io
import json
from pathlib import Path

import pytest

import mma_sim
from mma_sim.designs.timm_models import build_timm_model
from tests.small_models import chain, with_arm_layers


def compared(mmasim, *arguments, status=0):
    return json.loads(mmasim("compare", *arguments, "--format", "json", status=status).stdout)


def test_rows_are_sorted_and_held_against_the_first(mmasim):
    models = chain("three.onnx", 3), chain("one.onnx", 1), chain("two.onnx", 2)
    three_us, one_us, two_us = (mma_sim.estimate(model).call_time_us for model in models)
    rows = compared(mmasim, *models)["models"]
    assert [row["change_us"] for row in rows] == [0, one_us - three_us, two_us - three_us]
    rows = compared(mmasim, *models, "--sort", "Latency")["models"]
    assert [row["model"] for row in rows] == ["one", "two", "three"]
    assert rows[2]["change"] == pytest.approx(three_us / one_us - 1)
    assert f"{two_us / one_us - 1:+.1%}" in mmasim("compare", *models, "--sort", "macs").stdout.splitlines()[5]


def test_a_row_says_why_it_has_fallbacks(mmasim):
    models = chain("clean.onnx"), with_arm_layers("pooled.onnx", 2)
    lines = mmasim("compare", *models).stdout.splitlines()
    assert [line.rpartition("  ")[2] for line in lines[4:6]] == ["-", "see 1"]
    assert lines[8].startswith("  1. MaxPool: the kernel must be")
    assert [[cause["nodes"] for cause in row["fallbacks"]] for row in compared(mmasim, *models)["models"]] == [
        [],
        [["pool0", "pool1"]],
    ]
    rows = csv.DictReader(io.StringIO(mmasim("compare", *models, "--format", "csv").stdout))
    assert [row["fallback_reasons"][:8] for row in rows] == ["", "MaxPool:"]


def test_models_are_scored_after_optimize_and_left_as_they_were(mmasim):
    models = with_arm_layers("pooled.onnx"), "lmffnet"
    before = Path("pooled.onnx").read_bytes()
    rows = compared(mmasim, *models, "--optimize")["models"]
    results = list(map(mma_sim.optimize, models))
    assert [(row["original_call_time_us"], row["call_time_us"]) for row in rows] == [
        (each.before.call_time_us, each.after.call_time_us) for each in results
    ]
    assert all(row["call_time_us"] < row["original_call_time_us"] for row in rows)
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"pooled.onnx": before}


def test_a_model_that_cannot_be_read_does_not_lose_the_others(mmasim):
    Path("broken.csv").write_text("not a model")
    models = "broken.csv", chain("a.onnx"), chain("b.onnx")
    document = compared(mmasim, *models, status=2)
    assert [row["model"] for row in document["models"]] == ["a", "b"]
    assert [failure["model"] for failure in document["failures"]] == ["broken.csv"]
    assert "Left out broken.csv: " in mmasim("compare", *models, status=2).stderr
    assert "it is an input" in mmasim("compare", *models, "-o", "broken.csv", status=2).stderr
    with pytest.raises(mma_sim.InputError, match="broken"):
        mma_sim.compare(models)


def test_timm_patterns_are_ranked_once_each(mmasim):
    rows = compared(mmasim, "timm:test_efficientnet_?n", "timm:TEST_efficientnet_g*")["models"]
    assert sorted(row["model"] for row in rows) == ["test_efficientnet_gn", "test_efficientnet_ln"]
    assert rows[0]["call_time_us"] <= rows[1]["call_time_us"]
    assert "no timm model matches" in mmasim("compare", "timm:nothing*", status=2).stderr
    assert "the limit is 200" in mmasim("compare", "timm:*", status=2).stderr


def test_a_match_that_cannot_take_the_size_is_a_failure():
    result = mma_sim.compare(["timm:test_vi?", "timm:test_resne?"], size="8x8")
    assert [entry.name for entry in result.entries] == ["test_resnet"]
    assert [failure.model for failure in result.failures] == ["timm:test_vit"]


@pytest.mark.parametrize("name", ["test_vit", "test_nfnet"])
def test_unset_weights_give_the_graph_of_random_ones(name):
    module, _ = build_timm_model(name, {}, pretrained=False)
    assert mma_sim.load_graph(f"timm:{name}", size="160x160").nodes == mma_sim.load_graph(module, size="160x160").nodes


def test_every_way_to_name_a_chip_works(tmp_path):
    model, deployment = chain(tmp_path / "a.onnx"), mma_sim.Deployment("am62a", bits=16)
    assert mma_sim.compare(model, target="am62a", bits=16).rows() == mma_sim.compare(model, deployment).rows()
    rows = mma_sim.compare(model, [deployment, "am68a"], size="64x64").rows()
    assert [(row["target"], row["bits"], row["input_shape"]) for row in rows] == [
        ("am62a", 16, [1, 32, 64, 64]),
        ("am68a", 8, [1, 32, 64, 64]),
    ]
