import csv
import json

import pytest

import mma_sim
from tests.calibration.log_files import LAYER_INFO, board_table, perfsim_row, perfsim_table, small_model
from tests.onnx_builder import OnnxBuilder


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
    assert measured(result) == {"conv0": 52, "conv2": 31, "conv3": 1250, "add4": 17}
    assert [(row["row"], row["reason"]) for row in result["unmatched"]] == [(1, "TIDL added this layer")]
    assert result["measured_us"] == 1359
    assert result["predicted_us"] == pytest.approx(sum(layer["predicted_us"] for layer in result["layers"]))
    rows = mmasim("profile", "model.onnx", "board.txt", "--layer-info", "info.txt", "--format", "csv").stdout
    assert sum(float(row["measured_us"]) for row in csv.DictReader(rows.splitlines())) == 1359


def test_only_the_slow_layer_is_listed(mmasim, folder):
    predicted = mma_sim.profile(folder / "model.onnx", folder / "board.txt", folder / "info.txt").layers
    factors = {2: 1.2, 3: 4, 4: 0.9, 5: 1}
    cycles = {layer.rows[0]: round(layer.predicted_us * 1e3 * factors[layer.rows[0]]) for layer in predicted}
    (folder / "board.txt").write_text(board_table(cycles))
    assert profile_json(mmasim, "board.txt", "--layer-info", "info.txt")["slow_layers"] == ["conv2"]
    text = mmasim("profile", "model.onnx", "board.txt", "--layer-info", "info.txt").stdout
    assert "1 layer at 1.5 times" in text and max(map(len, text.splitlines())) <= 100


def test_cycles_become_time_at_the_targets_clock(mmasim, folder):
    (folder / "slow.toml").write_text('base = "tda4vm"\nclock_mhz = 500')
    assert profile_json(mmasim, "board.txt", "--target", "slow.toml")["measured_us"] == 2718


def test_a_boards_rows_are_not_guessed_without_layer_info(mmasim, folder):
    result = profile_json(mmasim, "board.txt")
    assert (result["layers"], len(result["unmatched"]), len(result["unmeasured_layers"])) == ([], 5, 4)


def test_perfsim_rows_match_by_shape_only_where_it_is_unique(mmasim, folder):
    assert measured(profile_json(mmasim, "perfsim.csv", "--target", "am62a")) == {
        "conv0": 52.0005,
        "conv2": 31,
        "conv3": 1250,
    }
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
    infos[0].write_text("0 0 x\n1 1 t0\n2 2 t1\n")
    infos[1].write_text("0 0 t2\n1 1 t3\n")
    first, second = board_table({1: 1000, 2: 2000}), board_table({1: 3000})
    for text in ((first + second) * 2, second + first + second):
        log.write_text(text)
        result = mma_sim.profile(model, log, infos[::-1]).to_dict()
        assert measured(result) == {"conv0": 1, "conv1": 2, "conv3": 3}
        assert result["unmeasured_layers"] == ["softsign2"]
    log.write_text(first + second)
    result = mma_sim.profile(model, log, infos[1]).to_dict()
    assert (measured(result), len(result["unmatched"])) == ({"conv3": 3}, 2)


def test_a_file_without_a_table_is_refused(mmasim, folder):
    assert "no table of layer cycles" in mmasim("profile", "model.onnx", "info.txt", status=2).stderr


def test_stray_bytes_from_a_serial_console_do_no_harm(mmasim, folder):
    (folder / "noisy.txt").write_bytes(b"U-Boot \xff\xfe\x80\n" + board_table().encode())
    assert profile_json(mmasim, "noisy.txt", "--layer-info", "info.txt")["measured_us"] == 1359


def test_a_log_that_is_cut_short_is_compared_only_with_its_own_layers(mmasim, folder):
    (folder / "short.txt").write_text("\n".join(board_table().splitlines()[:3]))
    result = mmasim("profile", "model.onnx", "short.txt", "--layer-info", "info.txt")
    assert "2 row(s) for 4 layers, so the totals cannot be compared" in result.stderr
    assert "Matched    52.0 us against" in result.stdout
    assert not profile_json(mmasim, "board.txt", "--layer-info", "info.txt")["notes"]
