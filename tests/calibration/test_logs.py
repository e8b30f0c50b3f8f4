import re
from pathlib import Path

import pytest

from mma_sim import InputError
from mma_sim.calibration.logs.layer_info import read_layer_info
from mma_sim.calibration.logs.layer_times import parse_log
from mma_sim.calibration.logs.model_times import parse_model_times
from mma_sim.calibration.logs.perfsim import row_bits, row_work
from mma_sim.compiler.deployment import Deployment
from mma_sim.targets import load_target
from tests.calibration.log_files import BOARD_CYCLES, LAYER_INFO, board_table, perfsim_row, perfsim_table, sdk8_table

PATH = Path("log.txt")
AM62A = Deployment(load_target("am62a"))


def cycles_in(text, subgraphs=1):
    found, _ = parse_log(text, PATH).subgraphs(subgraphs)
    return [{row.index: row.cycles for row in rows} for rows in found]


def each_line(change):
    return lambda text: "\n".join(map(change, text.split("\n")))


def each_cell(change, delimiter=","):
    return each_line(lambda line: delimiter.join(change(cell.strip()) for cell in line.split(",")))


def with_thousands(cell):
    return f"{float(cell):,.2f}".removesuffix(".00") if re.fullmatch(r"[\d.]+", cell) else cell


RESAVINGS = {
    "as written": str,
    "among other output": lambda text: f"$ ./run.sh 1, 2\nAPP: Init ... Done\n{text}\nfps: 30, 29\n12, 13\n",
    "interleaved": each_line(lambda line: f"{line}\n[MCU2_0] frame 7, done"),
    "core prefix": each_line(lambda line: f"[C7x_1 ]   8217.41 s: {line}"),
    "logging prefix": each_line(lambda line: f"2025-01-01 10:00:00,123 INFO {line}"),
    "colours": each_line(lambda line: f"\x1b[32m{line}\x1b[0m"),
    "upper case": str.upper,
    "tabs": each_cell(str, "\t"),
    "quoted": each_cell(lambda cell: f'"{cell}"'),
    "padded with empty cells": each_line(lambda line: f"{line},,,\n,,,"),
    "decimal commas": each_cell(lambda cell: cell.replace(".", ","), ";"),
    "thousands": each_cell(lambda cell: f'"{with_thousands(cell)}"'),
    "German thousands": each_cell(lambda cell: with_thousands(cell).translate(str.maketrans(".,", ",.")), ";"),
    "French thousands": each_cell(lambda cell: with_thousands(cell).translate(str.maketrans(".,", ",\u202f")), ";"),
}


@pytest.mark.parametrize("form", RESAVINGS)
def test_every_form_gives_the_same_cycles(form):
    board, perfsim = RESAVINGS[form](board_table()), RESAVINGS[form](perfsim_table())
    assert cycles_in(board) == [BOARD_CYCLES]
    assert cycles_in(perfsim) == [BOARD_CYCLES | {2: 52000.5}]
    assert parse_log(perfsim, PATH).settings["MATPANELSIZE"] == 32
    assert parse_log(board, PATH).notes == []


def test_the_first_call_is_left_out_and_the_median_taken():
    calls = [board_table({1: cycles, 2: 10}) for cycles in (9000, 100, 700, 200)]
    assert cycles_in("".join(calls)) == [{1: 200, 2: 10}]


def test_subgraphs_take_turns():
    call = board_table({1: 10, 2: 20, 3: 30}) + board_table({1: 40, 2: 50})
    assert cycles_in(call * 3) == [{1: 10, 2: 20, 3: 30}, {1: 40, 2: 50}]
    assert cycles_in((board_table({1: 10}) + board_table({1: 40})) * 3, subgraphs=2) == [{1: 10}, {1: 40}]


def test_a_table_that_lost_rows_is_noted_and_yields_to_a_whole_one():
    text = board_table() + board_table({1: 5, 2: 6, 3: 7}).split("\n     3,")[0]
    assert cycles_in(text) == [BOARD_CYCLES]
    assert "from line 10 is cut short" in parse_log(text, PATH).notes[0]
    assert "does not add up" in parse_log(re.sub(r"     3,.*\n", "", board_table()), PATH).notes[0]


@pytest.mark.parametrize(
    ("line", "damage"),
    [
        ("3, 310", "2 cells under 4 columns"),
        ("3, nan, 1, 1,", "not a number"),
        ("3, -5, 1, 1,", "not a number"),
        ("2, 7, 1, 1,", "already has a row"),
        (", 31000, 1, 1,", "no layer number"),
    ],
)
def test_a_damaged_row_is_kept_with_its_reason(line, damage):
    (rows,), _ = parse_log(re.sub(r"     3,.*", line, board_table()), PATH).subgraphs(1)
    assert [row.cycles for row in rows] == [9000, 52000, 1_250_000, 17000, 21000, None]
    assert (rows[-1].line, damage in rows[-1].damage) == (4, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Layer, Layer Cycles\n", "no rows"),
        ("Number, Layer Cycles\n1, 2\n", "no 'Layer' or 'lyrNum' column"),
        (board_table() + perfsim_table(), "both"),
    ],
)
def test_unusable_logs(text, message):
    with pytest.raises(InputError, match=message):
        parse_log(text, PATH)


def test_a_perfsim_row_gives_its_own_placement_and_precision():
    rows = [
        perfsim_row(1, 1, 64, 32, 16),
        perfsim_row(2, 1, 64, 32, 16, source="[DDR]", sink="DDR"),
        perfsim_row(3, 1, 64, 32, 16, value_bytes=2),
    ]
    rows = parse_log(perfsim_table(rows), PATH).tables[0].rows
    works = [row_work(row, {}, AM62A) for row in rows]
    weights = 64 * 32 + 32
    moved = [work.fill["ddr_byte"] + work.transfer["ddr_byte"] for work in works]
    assert moved == [weights, weights + (64 + 32) * 16 * 16, 2 * weights]
    assert [row_bits(row, {}) for row in rows] == [8, 8, 16]
    assert row_bits(rows[0], {"DATATYPE": 1}) == 16


def test_an_input_that_is_read_many_times_is_not_taken_for_16_bits():
    (row,) = parse_log(perfsim_table([perfsim_row(1, 1, 3, 16, 64, input_bytes=256)]), PATH).tables[0].rows
    assert row_bits(row, {}) == 8


def test_sdk_8_has_other_names_and_rows_for_its_inputs_and_outputs():
    rows = [perfsim_row(1, 52000, 3, 32, 64, kernel=3), perfsim_row(2, 17000, 64, 32, 64, kind="EltWise")]
    old, new = (parse_log(table(rows), PATH) for table in (sdk8_table, perfsim_table))
    assert (old.release, old.is_perfsim) == ((8, 5), True)
    assert [(row.index, row.layer_type, row.cycles) for row in old.tables[0].rows] == [
        (1, "convolution", 52000),
        (2, "eltwise", 17000),
    ]
    assert [row.numbers for row in old.tables[0].rows] == [row.numbers for row in new.tables[0].rows]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (LAYER_INFO, {0: "x", 1: "x_netFormat", 2: "t1", 3: "t2", 4: "t3", 5: "t4_netFormat", 6: "t4"}),
        ("0 0 image \n1 1 465 \n2 2 /a b/Relu_output_0 \n", {0: "image", 1: "465", 2: "/a b/Relu_output_0"}),
        ("0 0 0 image \n1 1 2 465 \n", {0: "image", 1: "465"}),
        ("$ cat info.txt\n0;0;image;\n\n1;1;465;\n", {0: "image", 1: "465"}),
    ],
)
def test_layer_info(text, names, tmp_path):
    (tmp_path / "info.txt").write_text(text)
    assert read_layer_info(tmp_path / "info.txt").names == names


@pytest.mark.parametrize(("text", "message"), [("hello\n", "no lines of"), ("1 1 a\n1 1 b\n", "line 2: .* two names")])
def test_unusable_layer_info(text, message, tmp_path):
    (tmp_path / "info.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_layer_info(tmp_path / "info.txt")


@pytest.mark.parametrize(
    "text",
    [
        "model,call_time_ms\na.onnx,1.250\nb.onnx,12.5\n",
        "My board\n\nModel;Call time (ms);Notes\na.onnx;1,250;warm\n;;\nb.onnx;12,5;\n",
        'Call time (µs)\tMODEL\n1250\ta.onnx\n"12,500.0"\tb.onnx\n',
        ",date,model,call_time_ms,runs\n0,2026-01-01,a.onnx,1.25,30\n1,2026-01-02,b.onnx,12.5,30\n",
        'note,model,"call time\n(ms)"\n"cold,\n\nc.onnx,3",a.onnx,1.25\n"a 7"" screen",b.onnx,12.5',
        'model;call_time_us;note\na.onnx;1.250 µs;"warm,"\nb.onnx;12500,0us;\n',
        'model,call_time_us\na.onnx,"1,250"\nb.onnx,12500.0\n',
    ],
)
def test_model_times(text):
    times = [(time.model, time.time_us, time.total) for time in parse_model_times(text, PATH).times]
    assert times == [("a.onnx", 1250, "latency_us"), ("b.onnx", 12500, "latency_us")]


def test_a_rows_times_and_settings():
    text = (
        "model;board_time_us;time_ms;TIDL;deny;Arm threads;detection_layer;layers_16bit;bit;note\n"
        'a;900;0,8;9,2;"Add, conv*";2;Yes;"first\nlast";16;\n'
        "b;700;;;;;;;;\n"
    )
    (board, simulator, plain), notes = parse_model_times(text, PATH)
    assert [(time.total, time.time_us, time.line) for time in (board, simulator, plain)] == [
        ("board_us", 900, 2),
        ("simulator_us", 800, 2),
        ("board_us", 700, 4),
    ]
    assert plain.settings == {}
    assert Deployment(**board.settings) == Deployment(
        tidl="9.2", deny=("Add", "conv*"), arm_threads=2, detection_layer=True, layers_16bit=("first", "last")
    )
    assert notes == ["log.txt: these columns were not used: 'bit' (did you mean 'bits'?)"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('model,time_us\na,"1,250"\n', "line 2: '1,250' could be 1250 or 1.250"),
        ("model;time_us\na;1.250\n", "line 2: '1.250' could be"),
        ("model,time_ms\na,1,5\n", "line 2: a cell has no column"),
        ("model,cal_time_ms\na,1\n", "did you mean 'call_time_ms'"),
        ("model,time_ms\na,900 us\n", "in that unit, not '900 us'"),
        ("model,time_ms\na,-1\n", "not '-1'"),
        ("model,time_ms\na,\n", "needs a model, and a time"),
        ("model,time_ms,\na,1,5\n", "line 2: a cell has no column"),
        ('model,time_ms,note\na,1,"cold\nb,2,warm\n', "line 2: a quote is never closed"),
    ],
)
def test_unusable_model_times(text, message):
    with pytest.raises(InputError, match=message):
        parse_model_times(text, PATH)
