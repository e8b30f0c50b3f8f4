"""Each test makes times from a board whose constants it knows, and checks that the fit finds that board."""

import json
import random
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest

import mma_sim
from mma_sim.calibration.logs.layer_times import parse_log
from mma_sim.calibration.logs.perfsim import row_work
from mma_sim.cost_models.work import cycles_of, prices_in_cycles
from mma_sim.targets import load_target
from tests.calibration.log_files import LAYER_INFO, board_table, perfsim_row, perfsim_table, small_model

SHAPES = list(product((32, 96, 256), (32, 128), (8, 16, 64), (1, 3)))


def slower(soc, **factors):
    base = load_target(soc)
    return replace(base, constants={name: value * factors.get(name, 1) for name, value in base.constants.items()})


def perfsim_of(board):
    prices, rows = prices_in_cycles(board), []
    for shape in SHAPES:
        (row,) = parse_log(perfsim_table([perfsim_row(1, 1, *shape)]), Path()).tables[0].rows
        setup, fill, *overlapped = (cycles_of(counts, prices) for counts in row_work(row, {}, board))
        rows.append(perfsim_row(len(rows) + 1, setup + fill + max(overlapped), *shape))
    return perfsim_table([*rows, perfsim_row(99, 2e6, 16, 1, 32, kind="DetectionOutput")])


def test_perfsim_needs_no_model_and_the_file_is_a_target(mmasim, tmp_path):
    board = slower("am62a", mma_step_cycles=1.5)
    (tmp_path / "perfsim.csv").write_text(perfsim_of(board))
    printed = mmasim("calibrate", "perfsim.csv", "--target", "am62a", "-o", "mine.toml", "--format", "json").stdout
    result, fitted = json.loads(printed), load_target(tmp_path / "mine.toml")
    assert result["error_before"] > 0.15 and result["error_after"] < 0.03
    assert (len(result["times"]), [row["name"] for row in result["unmatched"]]) == (len(SHAPES), ["row 99"])
    assert (fitted.name, fitted.soc) == ("mine", "am62a")
    assert fitted.constants["mma_step_cycles"] == pytest.approx(board.constants["mma_step_cycles"], rel=0.05)
    for unseen in ("call_us", "resize_step_cycles", "dispatch_cycles"):
        assert fitted.constants[unseen] == pytest.approx(board.constants[unseen], rel=1e-3)
    assert fitted.error_band >= board.error_band


def test_repeated_layers_are_not_tested_on_themselves(tmp_path):
    (tmp_path / "perfsim.csv").write_text(perfsim_table([perfsim_row(n, 90000, 64, 64, 32) for n in range(1, 21)]))
    result = mma_sim.calibrate(tmp_path / "perfsim.csv", "am62a")
    assert result.error_after == pytest.approx(result.error_before, rel=1e-3)
    assert "nothing to cross-validate" in result.notes[0]


def test_noise_is_not_reported_as_a_good_fit(tmp_path):
    draw = random.Random(0)
    rows = [perfsim_row(index, 10 ** draw.uniform(4, 6), *shape) for index, shape in enumerate(SHAPES[:12])]
    (tmp_path / "perfsim.csv").write_text(perfsim_table(rows))
    assert mma_sim.calibrate(tmp_path / "perfsim.csv", "am62a").error_after > 0.4


def test_whole_model_times(mmasim, tmp_path):
    board = slower("tda4vm", mma_step_cycles=1.4, layer_setup_cycles=1.4, dispatch_cycles=1.4)
    (tmp_path / "runs").mkdir()
    small_model(tmp_path / "runs" / "small.onnx")
    lines = ["model,size,bits,call_time_ms", "cgnet,,,30"]
    for name, size, bits in (("mmanet", "", 8), ("erfnet", "", 8), ("edanet", "", 16), ("small.onnx", "640x480", 8)):
        model = tmp_path / "runs" / name if size else name
        time_ms = mma_sim.estimate(model, target=board, size=size or None, bits=bits).call_time_us / 1e3
        lines.append(f"{name},{size},{bits},{time_ms:.4f}")
    (tmp_path / "runs" / "times.csv").write_text("\n".join(lines))
    result = json.loads(mmasim("calibrate", "runs/times.csv", "--format", "json").stdout)
    assert result["error_after"] < result["error_before"] / 2
    assert [(row["name"], row["line"]) for row in result["unmatched"]] == [("cgnet", 2)]
    assert "it is an input" in mmasim("calibrate", "runs/times.csv", "-o", "runs/small.onnx", status=2).stderr


def test_a_boards_log(mmasim, tmp_path):
    model, log, info = small_model(tmp_path / "model.onnx"), tmp_path / "board.txt", tmp_path / "info.txt"
    log.write_text(board_table())
    info.write_text(LAYER_INFO)
    board = mma_sim.estimate(model, target=slower("tda4vm", dispatch_cycles=2))
    log.write_text(
        board_table({x.rows[0]: round(x.predicted_us * 1e3) for x in mma_sim.profile(board, log, info).layers})
    )
    result = mma_sim.calibrate(log, model=model, layer_info=info)
    assert len(result.times) == 4 and result.error_after < result.error_before / 2
    text = mmasim("calibrate", log, "--model", model, "--layer-info", info).stdout
    assert f"{result.error_after:.1%}  cross-validated" in text
    assert "give --model and --layer-info" in mmasim("calibrate", log, status=2).stderr


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("hello", (), "nor a table of whole models"),
        ("model,time_ms\nmissing.onnx,1", (), "times.csv, line 2"),
        ("model,time_ms\nnet.py:build,1", (), "runs no code"),
        ("model,time_ms\ncgnet,1", (), "no time to fit to"),
        ("model,time_ms\nmmanet,1", ("--size", "64x64"), "go with --model"),
        ("model,time_ms\nmmanet,1", ("--published",), "or else --published"),
        ("model,time_ms\nmmanet,1", ("-o", "times.csv"), "it is an input"),
        (perfsim_table(), (), "give --target am62a"),
    ],
)
def test_bad_input_writes_nothing(mmasim, tmp_path, text, options, message):
    (tmp_path / "times.csv").write_text(text)
    assert message in mmasim("calibrate", "times.csv", "-o", "out.toml", *options, status=2).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("times.csv", text)]


def test_options_that_a_fit_does_not_use_are_not_passed_over(mmasim, tmp_path):
    (tmp_path / "times.csv").write_text("Model,Latency (ms)\nfastscnn,3\nerfnet,19.5\n")
    assert "were not used" in mmasim("calibrate", "times.csv", "--model", "mmanet").stderr
    assert "only --target" in mmasim("calibrate", "--published", "--bits", 16, status=2).stderr
