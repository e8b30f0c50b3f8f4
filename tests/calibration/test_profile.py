import csv
import json

import pytest

import mma_sim
from tests.calibration.log_files import (
    LAYER_INFO,
    board_table,
    layer_info,
    perfsim_row,
    perfsim_table,
    sdk8_table,
    small_model,
)
from tests.onnx_builder import OnnxBuilder

MEASURED_US = {"x/to_c7x": 9, "conv0": 52, "conv2": 31, "conv3": 1250, "add4": 17, "t4/from_c7x": 21}


@pytest.fixture
def folder(tmp_path):
    small_model(tmp_path / "model.onnx")
    for name, text in (("board.txt", board_table()), ("perfsim.csv", perfsim_table()), ("info.txt", LAYER_INFO)):
        (tmp_path / name).write_text(text)
    return tmp_path


def profile_json(mmasim, *arguments):
    return json.loads(mmasim("profile", "model.onnx", *arguments, "--format", "json").stdout)


def measured(result):
    return {layer["name"]: layer["measured_us"] for layer in result["layers"]}


def test_rows_get_onnx_names_and_none_is_dropped(mmasim, folder):
    result = profile_json(mmasim, "board.txt", "--layer-info", "info.txt")
    assert measured(result) == MEASURED_US
    assert result["unmatched"] == result["unmeasured_layers"] == []
    assert result["measured_us"] == 1380
    assert result["predicted_us"] == pytest.approx(sum(layer["predicted_us"] for layer in result["layers"]))
    rows = mmasim("profile", "model.onnx", "board.txt", "--layer-info", "info.txt", "--format", "csv").stdout
    assert sum(float(row["measured_us"]) for row in csv.DictReader(rows.splitlines())) == 1380


def test_only_the_slow_layer_is_listed(mmasim, folder):
    predicted = mma_sim.profile(folder / "model.onnx", folder / "board.txt", folder / "info.txt").layers
    factors = {1: 1, 2: 1.2, 3: 4, 4: 0.9, 5: 1, 6: 1}
    cycles = {layer.rows[0]: round(layer.predicted_us * 1e3 * factors[layer.rows[0]]) for layer in predicted}
    (folder / "board.txt").write_text(board_table(cycles))
    assert profile_json(mmasim, "board.txt", "--layer-info", "info.txt")["slow_layers"] == ["conv2"]
    text = mmasim("profile", "model.onnx", "board.txt", "--layer-info", "info.txt").stdout
    assert "1 layer at 1.5 times" in text and max(map(len, text.splitlines())) <= 100


def test_cycles_become_time_at_the_targets_clock(mmasim, folder):
    (folder / "slow.toml").write_text('base = "tda4vm"\nclock_mhz = 500')
    assert profile_json(mmasim, "board.txt", "--target", "slow.toml")["measured_us"] == 2760


def test_a_boards_rows_are_not_guessed_without_layer_info(mmasim, folder):
    result = profile_json(mmasim, "board.txt")
    assert (result["layers"], len(result["unmatched"]), len(result["unmeasured_layers"])) == ([], 6, 6)


def test_perfsim_rows_match_by_shape_only_where_the_model_has_as_many(mmasim, folder):
    assert measured(profile_json(mmasim, "perfsim.csv", "--target", "am62a")) == MEASURED_US | {"conv0": 52.0005}
    (folder / "perfsim.csv").write_text(perfsim_table([perfsim_row(index, 100, 32, 32, 32) for index in (1, 2)]))
    assert profile_json(mmasim, "perfsim.csv", "--target", "am62a")["layers"] == []


def test_a_log_of_another_size_or_soc_is_not_compared(mmasim, folder):
    result = profile_json(mmasim, "perfsim.csv", "--layer-info", "info.txt", "--target", "am62a", "--size", "32x32")
    assert result["unmatched"][1]["reason"] == "its output is 32x32x32, and the model's 32x16x16"
    assert "give --target am62a" in mmasim("profile", "model.onnx", "perfsim.csv", status=2).stderr


def test_16_bit_rows_are_pointed_out(mmasim, folder):
    (folder / "perfsim.csv").write_text(perfsim_table([perfsim_row(4, 100, 32, 32, 32, value_bytes=2)]))
    assert "give --layers-16bit t3" in mmasim("profile", "model.onnx", "perfsim.csv", "--target", "am62a").stderr


def test_each_subgraph_has_its_own_layer_info(tmp_path):
    net = OnnxBuilder()
    net.conv(net.op("Softsign", net.conv(net.conv(net.input((1, 8, 16, 16)), 8, 8), 8, 8)), 8, 8)
    model, log = net.save(tmp_path / "model.onnx"), tmp_path / "log.txt"
    infos = [tmp_path / f"subgraph_{number}_tidl_net.bin.layer_info.txt" for number in (0, 1)]
    infos[0].write_text(layer_info("x", "x_netFormat", "t0", "t1_netFormat", "t1"))
    infos[1].write_text(layer_info("t2", "t2_netFormat", "t3_netFormat", "t3"))
    first, second = board_table({1: 1000, 2: 2000, 3: 3000, 4: 4000}), board_table({1: 5000, 2: 6000, 3: 7000})
    second_us = {"t2/to_c7x_1": 5, "conv3": 6, "t3/from_c7x": 7}
    for text in ((first + second) * 2, second + first + second):
        log.write_text(text)
        result = mma_sim.profile(model, log, infos[::-1]).to_dict()
        assert measured(result) == {"x/to_c7x": 1, "conv0": 2, "conv1": 3, "t1/from_c7x": 4} | second_us
        assert (result["unmeasured_layers"], result["arm_layers"]) == ([], ["softsign2"])
    log.write_text(first + second)
    result = mma_sim.profile(model, log, infos[1]).to_dict()
    assert (measured(result), len(result["unmatched"])) == (second_us, 4)


def test_a_file_without_a_table_is_refused(mmasim, folder):
    assert "no table of layer cycles" in mmasim("profile", "model.onnx", "info.txt", status=2).stderr


def test_stray_bytes_from_a_serial_console_do_no_harm(mmasim, folder):
    (folder / "noisy.txt").write_bytes(b"U-Boot \xff\xfe\x80\n" + board_table().encode())
    assert profile_json(mmasim, "noisy.txt", "--layer-info", "info.txt")["measured_us"] == 1380


def test_a_log_that_is_cut_short_is_compared_only_with_its_own_layers(mmasim, folder):
    (folder / "short.txt").write_text("\n".join(board_table().splitlines()[:3]))
    result = mmasim("profile", "model.onnx", "short.txt", "--layer-info", "info.txt")
    assert "2 row(s) for 6 layers, so the totals cannot be compared" in result.stderr
    assert "Matched    61.0 us against" in result.stdout
    assert not profile_json(mmasim, "board.txt", "--layer-info", "info.txt")["notes"]


def rows_by_layer(model, names, folder, **settings):
    """From a board's log with one row for each name after the first."""
    (folder / "info.txt").write_text(layer_info(*names))
    (folder / "board.txt").write_text(board_table(dict.fromkeys(range(1, len(names)), 1000)))
    result = mma_sim.profile(mma_sim.estimate(model, **settings), folder / "board.txt", folder / "info.txt")
    assert (result.unmatched, result.unmeasured, result.notes) == ((), [], ())
    return [(layer.estimate.name, *layer.rows) for layer in result.layers]


def test_input_scaling_slices_and_a_chain_of_resizes(tmp_path):
    net = OnnxBuilder()
    scaled = net.op("Mul", net.op("Cast", net.input((1, 3, 8, 8), dtype="uint8"), to=1), 0.5)
    left, right = net.op("Split", net.conv(scaled, 3, 16), axis=1, outputs=2)
    net.op("Resize", net.op("Add", left, right), "", [1.0, 1.0, 8.0, 8.0], mode="nearest")
    names = ["x", "x_netFormat", "t1", "t2", "t3_1", "t3", "t4", "t5_TIDL_0", "t5_netFormat", "t5"]
    assert rows_by_layer(net.model(), names, tmp_path, target="am62a") == [
        *[("x/to_c7x", 1), ("mul1", 2), ("conv2", 3), ("split3", 4), ("split3#1", 5)],
        *[("add4", 6), ("resize5#1", 7), ("resize5", 8), ("t5/from_c7x", 9)],
    ]


def test_the_detection_layer_and_its_outputs(mmasim, tmp_path):
    net = OnnxBuilder()
    features = net.conv(net.input((1, 3, 16, 16)), 3, 16)
    model = net.save(tmp_path / "model.onnx", net.conv(features, 16, 4), net.conv(features, 16, 10))
    names = ["x", "x_netFormat", "t0", "t1", "t2", "dets_det", "dets", "labels"]
    assert rows_by_layer(model, names, tmp_path, detection_layer=True)[4:] == [
        ("detection_layer", 5),
        ("detection_layer/detections/boxes/from_c7x", 6),
        ("detection_layer/detections/labels/from_c7x", 7),
    ]
    without = profile_json(mmasim, "board.txt", "--layer-info", "info.txt")
    assert "give --detection-layer" in without["unmatched"][0]["reason"]


def test_layers_on_the_arm_cores_are_in_no_log(mmasim, folder):
    (folder / "info.txt").write_text(layer_info("x", "x_netFormat", "t1_netFormat", "t2", "t3_netFormat", "t3", "t1"))
    arguments = ("board.txt", "--layer-info", "info.txt", "--deny", "Add")
    result = profile_json(mmasim, *arguments)
    assert (result["arm_layers"], result["unmeasured_layers"], result["unmatched"]) == (["add4"], [], [])
    assert "Arm cores  1 layer, predicted at" in mmasim("profile", "model.onnx", *arguments).stdout
    (folder / "info.txt").write_text(LAYER_INFO)
    assert "predicted to run on the Arm" in profile_json(mmasim, *arguments)["unmatched"][0]["reason"]


def test_the_names_of_another_export_are_not_trusted(mmasim, folder):
    (folder / "info.txt").write_text(layer_info("in", "in_netFormat", "t3", "465", "468", "473_netFormat", "473"))
    board = profile_json(mmasim, "board.txt", "--layer-info", "info.txt")
    assert board["layers"] == [] and "another model or export" in board["notes"][0]
    perfsim = profile_json(mmasim, "perfsim.csv", "--layer-info", "info.txt", "--target", "am62a")
    assert measured(perfsim) == MEASURED_US | {"conv0": 52.0005}


def test_an_sdk_8_table_with_repeated_layers_and_no_conversions(mmasim, tmp_path):
    net = OnnxBuilder()
    net.conv(net.conv(net.conv(net.input((1, 3, 64, 64)), 3, 32), 32, 32), 32, 32)
    model = net.save(tmp_path / "model.onnx")
    rows = [perfsim_row(number, 1000 * number, inputs, 32, 64, 3) for number, inputs in enumerate((3, 32, 32), 1)]
    (tmp_path / "perfsim.csv").write_text(sdk8_table(rows))
    result = profile_json(mmasim, "perfsim.csv", "--target", "am62a")
    assert measured(result) == {"conv0": 1, "conv1": 2, "conv2": 3}
    assert result["unmatched"] == result["unmeasured_layers"] == []
    assert result["predicted_us"] == pytest.approx(sum(layer["predicted_us"] for layer in result["layers"]))
    assert result["predicted_us"] < mma_sim.estimate(model, target="am62a").time_us
    for note, words in zip(result["notes"], ("give --tidl 8.6", "no conversion layers", "in their order"), strict=True):
        assert words in note
    assert len(profile_json(mmasim, "perfsim.csv", "--target", "am62a", "--tidl", "8.6")["notes"]) == 2


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-8"])
def test_the_byte_order_mark_chooses_the_encoding(mmasim, folder, encoding):
    for name, text in (("board.txt", board_table()), ("info.txt", LAYER_INFO), ("mine.toml", 'base = "tda4vm"\n')):
        (folder / name).write_text(f"\ufeff{text}", encoding=encoding, newline="\r\n")
    result = profile_json(mmasim, "board.txt", "--layer-info", "info.txt", "--target", "mine.toml")
    assert measured(result) == MEASURED_US
