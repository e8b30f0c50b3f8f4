"""Each test makes the times of a board that it knows, and checks that the fit finds that board."""

import json
import random
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest

import mma_sim
from mma_sim.calibration.logs.layer_times import parse_log
from mma_sim.calibration.logs.perfsim import row_work
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.work import cycles_of, cycles_per_unit
from mma_sim.targets import load_target
from tests.calibration.log_files import LAYER_INFO, board_table, perfsim_row, perfsim_table, sdk8_table, small_model
from tests.onnx_builder import OnnxBuilder

SHAPES = list(product((32, 96, 256), (32, 128), (8, 16, 64), (1, 3)))
AM62A = Deployment(load_target("am62a"))


def predicted_cycles(*shape, deployment=AM62A, compute_factor=1, **settings):
    (row,) = parse_log(perfsim_table([perfsim_row(1, 1, *shape, **settings)]), Path()).tables[0].rows
    work, unit_cycles = row_work(row, {}, deployment), cycles_per_unit(deployment)
    setup, fill, compute, transfer = (cycles_of(counts, unit_cycles) for counts in work[:4])
    return setup + fill + max(compute * compute_factor, transfer)


def slower_rows(compute_factor, shapes=SHAPES, deployment=AM62A):
    return [
        perfsim_row(number, predicted_cycles(*shape, deployment=deployment, compute_factor=compute_factor), *shape)
        for number, shape in enumerate(shapes, 1)
    ]


def latency_ms(model, **settings):
    return mma_sim.estimate(model, **settings).call_time_us / 1e3


def write_latencies(path, factors, **settings):
    rows = [f"{model},{latency_ms(model, **settings) * factor:.4f}" for model, factor in factors.items()]
    path.write_text("\n".join(["model,call_time_ms", *rows]))
    return path


def test_perfsim_needs_no_model_and_the_file_is_a_target(mmasim, tmp_path):
    rows = [*slower_rows(2), perfsim_row(99, 2e6, 16, 1, 32, kind="DetectionOutput")]
    (tmp_path / "perfsim.csv").write_text(perfsim_table(rows))
    printed = mmasim("calibrate", "perfsim.csv", "--target", "am62a", "-o", "mine.toml", "--format", "json").stdout
    result, fitted = json.loads(printed), load_target(tmp_path / "mine.toml")
    assert result["error_before"] > 0.15 and result["error_after"] < 0.03
    assert (len(result["times"]), [row["name"] for row in result["unmatched"]]) == (len(SHAPES), ["row 99"])
    assert (fitted.name, fitted.soc, result["notes"]) == ("mine", "am62a", [])
    unseen = (160, 64, 40, 3)
    assert predicted_cycles(*unseen, deployment=Deployment(fitted)) == pytest.approx(
        predicted_cycles(*unseen, compute_factor=2), rel=0.05
    )
    before, after = (mma_sim.estimate("cgnet", target=target) for target in ("am62a", fitted))
    for not_in_perfsim in ("dispatch_time_us", "arm_time_us", "copy_time_us"):
        assert getattr(after, not_in_perfsim) == pytest.approx(getattr(before, not_in_perfsim), rel=1e-3)
    assert fitted.error_band >= AM62A.target.error_band


def test_a_perfsim_row_is_costed_as_the_plan_costs_its_layer(tmp_path):
    net = OnnxBuilder()
    left, right = net.op("Split", net.input((1, 16, 32, 32)), axis=1, outputs=2)
    net.op("Resize", net.op("Concat", right, left, axis=1), "", [1.0, 1.0, 2.0, 2.0], mode="nearest")
    estimate = mma_sim.estimate(net.save(tmp_path / "model.onnx"), target="am62a")
    rows = [
        perfsim_row(1, 2e4, 16, 16, 32, kind="DataConvert", source="DDR", input_bytes=4),
        perfsim_row(2, 1e4, 16, 8, 32, kind="Slice"),
        perfsim_row(3, 1e4, 16, 8, 32, kind="Slice"),
        perfsim_row(4, 1e4, 16, 16, 32, kind="Concat"),
        perfsim_row(5, 1e4, 16, 16, 32, kind="Resize", out_side=64),
        perfsim_row(6, 5e4, 16, 16, 64, kind="DataConvert", sink="DDR", value_bytes=4),
    ]
    (tmp_path / "perfsim.csv").write_text(perfsim_table(rows))
    result = mma_sim.calibrate(tmp_path / "perfsim.csv", "am62a", model=estimate.graph)
    assert [time.before_us for time in result.times] == pytest.approx([x.time_us for x in estimate.layers], rel=1e-3)
    (unused,) = mma_sim.calibrate(tmp_path / "perfsim.csv", "am62a").unused
    assert unused.name == "row 5" and "nearest or bilinear" in unused.reason


def test_a_compilers_faults_are_named_and_do_not_bend_the_fit(tmp_path):
    early = replace(AM62A, tidl="8.6")
    sound = slower_rows(1.3, SHAPES[::3], early)
    faults = [perfsim_row(number, 3e6, 480, 480, 7, kernel, groups=480) for number, kernel in ((13, 3), (14, 5))]
    results = []
    for rows in (sound, sound + faults):
        (tmp_path / "perfsim.csv").write_text(sdk8_table(rows))
        results.append(mma_sim.calibrate(tmp_path / "perfsim.csv", early))
    assert results[0].target.constants == results[1].target.constants
    assert [row.name for row in results[1].unused] == ["row 13", "row 14"]
    assert "2 of 14 layers" in results[1].notes[0] and "row 13, row 14" in results[1].notes[0]


def test_a_layer_that_alone_rules_a_part_of_the_fit_is_named(tmp_path):
    cycles = 4 * predicted_cycles(64, 64, 64, kind="BatchNorm")
    rows = [*slower_rows(1, SHAPES[::3]), perfsim_row(13, cycles, 64, 64, 64, kind="BatchNorm")]
    (tmp_path / "perfsim.csv").write_text(perfsim_table(rows))
    note = mma_sim.calibrate(tmp_path / "perfsim.csv", "am62a").notes[-2:]
    assert any("rules a part of the fit" in text and text.endswith(": row 13 (-75%)") for text in note)


def test_constants_that_end_on_a_bound_are_named(tmp_path):
    (tmp_path / "perfsim.csv").write_text(perfsim_table(slower_rows(6, SHAPES[::3])))
    result = mma_sim.calibrate(tmp_path / "perfsim.csv", "am62a")
    assert "ended on a physical bound" in result.notes[0]
    assert any(f"{row['name']} ({row['after']:.3g})" in result.notes[0] for row in result.constants)


def test_repeated_layers_are_not_tested_on_themselves(tmp_path):
    (tmp_path / "perfsim.csv").write_text(perfsim_table(slower_rows(2, [(64, 64, 32)] * 20)))
    result = mma_sim.calibrate(tmp_path / "perfsim.csv", "am62a")
    assert result.error_after == pytest.approx(result.error_before, rel=1e-3)
    assert "nothing to cross-validate" in result.notes[-1]


def test_noise_is_not_reported_as_a_good_fit(tmp_path):
    draw = random.Random(0)
    cycles = [predicted_cycles(*shape) * 4 ** draw.uniform(-1, 1) for shape in SHAPES[:12]]
    rows = [perfsim_row(index, count, *SHAPES[index]) for index, count in enumerate(cycles)]
    (tmp_path / "perfsim.csv").write_text(perfsim_table(rows))
    assert mma_sim.calibrate(tmp_path / "perfsim.csv", "am62a").error_after > 0.4


@pytest.mark.parametrize(("soc", "tidl"), [("tda4vm", "11.02"), ("am62a", "11.0"), ("am68a", "9.2")])
def test_a_board_that_is_slower_throughout_carries_over_to_other_networks(mmasim, tmp_path, soc, tidl):
    measured = ("mmanet", "erfnet")
    write_latencies(tmp_path / "times.csv", dict.fromkeys(measured, 1.3), target=soc, tidl=tidl)
    mmasim("calibrate", "times.csv", "--target", soc, "--tidl", tidl, "-o", "mine.toml")
    for model in (*measured, "edanet", "dabnet", "cgnet", small_model(tmp_path / "small.onnx")):
        before, after = (mma_sim.estimate(model, target=target, tidl=tidl) for target in (soc, "mine.toml"))
        assert after.board_time_us == pytest.approx(1.3 * before.board_time_us, rel=0.02)


def test_times_on_the_c7x_leave_the_arm_cores_alone(tmp_path):
    fitted = mma_sim.calibrate(write_latencies(tmp_path / "times.csv", {"mmanet": 1.3, "erfnet": 1.3})).target
    assert latency_ms("edanet", target=fitted, deny="*") == pytest.approx(latency_ms("edanet", deny="*"), rel=0.01)


def test_times_on_the_arm_cores_leave_the_c7x_alone(tmp_path):
    measured = ("mmanet", "erfnet", "dabnet", "cgnet", "fastscnn")
    times = write_latencies(tmp_path / "times.csv", dict.fromkeys(measured, 2), deny="*")
    fitted = mma_sim.calibrate(times, Deployment(deny=("*",))).target
    assert latency_ms("edanet", target=fitted, deny="*") == pytest.approx(2 * latency_ms("edanet", deny="*"), rel=0.03)
    assert latency_ms("edanet", target=fitted) == pytest.approx(latency_ms("edanet"), rel=0.02)
    assert fitted.error_band == pytest.approx(load_target("tda4vm").error_band, abs=1e-3)


def test_a_row_is_predicted_with_its_own_settings_over_the_commands(mmasim, tmp_path):
    (tmp_path / "runs").mkdir()
    small = small_model(tmp_path / "runs" / "small.onnx")
    rows = [
        (small, "call_time_us", {"size": "640x480", "bits": 16}),
        (small, "call_time_us", {"deny": "*", "arm_threads": 2}),
        (small, "call_time_us", {"deny": "Add"}),
        (small, "board_time_us", {"deny": "Add", "layers_16bit": "conv2"}),
        (small, "board_time_us", {"detection_layer": True, "tidl": "8.6"}),
        ("cgnet", "call_time_us", {}),
        ("mmanet", "time_us", {}),
    ]
    columns = ["model", *dict.fromkeys(key for _, column, settings in rows for key in (column, *settings))]
    lines, expected_us = [",".join(columns)], []
    for model, column, settings in rows:
        expected_us.append(getattr(mma_sim.estimate(model, **{"tidl": "9.2", "arm_threads": 1} | settings), column))
        cells = {"model": Path(model).name, column: f"{expected_us[-1] * 1.2:.2f}", **settings}
        lines.append(",".join(str(cells.get(key, "")) for key in columns))
    (tmp_path / "runs" / "times.csv").write_text("\n".join(lines))
    options = ("--tidl", "9.2", "--arm-threads", 1)
    result = json.loads(mmasim("calibrate", "runs/times.csv", *options, "--format", "json").stdout)
    assert [time["before_us"] for time in result["times"]] == pytest.approx(expected_us, rel=1e-4)
    assert [time["fitted_us"] for time in result["times"]] == pytest.approx([1.2 * x for x in expected_us], rel=0.02)
    assert result["unmatched"] == [] and result["error_after"] < result["error_before"] / 2
    assert "it is an input" in mmasim("calibrate", "runs/times.csv", *options, "-o", small, status=2).stderr


def test_a_row_says_how_to_read_its_model(tmp_path):
    small = small_model(tmp_path / "small.onnx")
    expected_us = [
        mma_sim.estimate("fastscnn", options={"classes": 3, "head": "argmax"}).call_time_us,
        mma_sim.estimate(small, start="conv2", end="conv3").call_time_us,
        mma_sim.estimate(small, deny="Add", arm_times_us={"add4": 50}).call_time_us,
    ]
    rows = ["fastscnn,classes=3; head=argmax,,,,", "small.onnx,,conv2,conv3,,", "small.onnx,,,,Add,add4=50"]
    lines = [f"{row},{time_us:.1f}" for row, time_us in zip(rows, expected_us, strict=True)]
    (tmp_path / "times.csv").write_text("\n".join(["model,options,start,end,deny,arm_times_us,latency_us", *lines]))
    times = mma_sim.calibrate(tmp_path / "times.csv").times
    assert [time.before_us for time in times] == pytest.approx(expected_us, rel=1e-4)


def test_a_given_arm_time_is_not_charged_to_the_other_layers(tmp_path):
    settings = {"deny": ("Add",), "arm_times_us": {"add4": 5000}}
    times = write_latencies(tmp_path / "times.csv", {small_model(tmp_path / "small.onnx"): 1}, **settings)
    result = mma_sim.calibrate(times, Deployment(**settings))
    assert result.times[0].measured_us > 5000 and result.error_before < 1e-3
    assert latency_ms("mmanet", target=result.target) == pytest.approx(latency_ms("mmanet"), rel=0.01)


@pytest.mark.parametrize(
    ("factors", "refused_lines"),
    [
        ((1000, 1000, 1000, 1000), [2, 3, 4, 5]),
        ((0.001, 1, 1, 1), [2]),
        ((1, 10, 1, 1), [3]),
        ((0.7, 0.7, 7, 0.07), [4, 5]),
        ((3, 3, 0.3, 3), [4]),
        ((10,), [2]),
        ((0.35, 3.5), [2, 3]),
    ],
)
def test_a_wrong_unit_or_a_slipped_point_is_refused_by_line(mmasim, tmp_path, factors, refused_lines):
    write_latencies(tmp_path / "times.csv", dict(zip(("mmanet", "erfnet", "edanet", "dabnet"), factors, strict=False)))
    message = mmasim("calibrate", "times.csv", "-o", "mine.toml", status=2).stderr
    assert [line for line in range(2, 6) if f"line {line} has" in message] == refused_lines
    assert not (tmp_path / "mine.toml").exists()


def test_times_of_two_generations_of_tidl_get_a_note(tmp_path):
    rows = [f"mmanet,{tidl},{latency_ms('mmanet', tidl=tidl):.2f}" for tidl in ("8.6", "11.0")]
    (tmp_path / "times.csv").write_text("\n".join(["model,tidl,call_time_ms", *rows]), encoding="utf-16")
    assert "fit each alone" in mma_sim.calibrate(tmp_path / "times.csv").notes[0]


def test_a_boards_log(mmasim, tmp_path):
    model, log, info = small_model(tmp_path / "model.onnx"), tmp_path / "board.txt", tmp_path / "info.txt"
    info.write_text(LAYER_INFO)
    layers = mma_sim.estimate(model).layers
    log.write_text(board_table({row: round((x.board_time_us + 10) * 1e3) for row, x in enumerate(layers, 1)}))
    result = mma_sim.calibrate(log, model=model, layer_info=info)
    assert len(result.times) == 6 and result.error_after < result.error_before / 2
    text = mmasim("calibrate", log, "--model", model, "--layer-info", info).stdout
    assert f"{result.error_after:.1%}  cross-validated" in text
    assert "give --model and --layer-info" in mmasim("calibrate", log, status=2).stderr


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("hello", (), "nor a table of whole models"),
        ("model,time_ms\nmissing.onnx,1", (), "times.csv, line 2"),
        ("model,time_ms\nnet.py:build,1", (), "runs no code"),
        ("model,board_time_ms,deny\nmmanet,1,*", (), "none of its layers runs on the C7x"),
        ("model,time_ms,bits\nmmanet,9,32", (), "line 2: bits must be 8 or 16"),
        ("model,time_ms,tidl\nmmanet,9,7.3", (), "line 2: unknown TIDL release"),
        ("model,time_ms,detection_layer\nmmanet,9,maybe", (), "line 2: detection_layer must be"),
        (perfsim_table([perfsim_row(1, 4e7, 32, 32, 32)]), ("--target", "am62a"), "its median layer takes"),
        ("model,time_ms\nmmanet,1", ("--size", "64x64"), "no --model to read"),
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
