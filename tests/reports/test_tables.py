import json
import sys

import pytest

from mma_sim.reports.tables import Column, csv_text, print_result, print_table, shortened_to_screen

COLUMNS = [Column("name", "Name"), Column("time_us", "ms", ",.1f", 1e3)]


def test_columns_line_up_in_any_script(capsys):
    print_table(COLUMNS, [{"name": "畳み込み", "time_us": 1_234_560}, {"name": "a\nb", "time_us": None}])
    assert capsys.readouterr().out.splitlines() == [
        "Name           ms",
        "--------  -------",
        "畳み込み  1,234.6",
        "a\\nb            -",
    ]


def test_text_wraps_on_a_narrow_terminal_and_numbers_do_not(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_table(COLUMNS, [{"name": "encoder.level3.conv", "time_us": 1_234_560}])
    assert capsys.readouterr().out.splitlines()[2:] == ["encoder.lev  1,234.6", "el3.conv"]


def test_a_long_name_keeps_both_ends():
    (row,) = shortened_to_screen(COLUMNS, [{"name": "start" + "." * 200 + "end", "time_us": 1000}], "name")
    assert (len(row["name"]), row["name"][:5], row["name"][-3:]) == (95, "start", "end")


@pytest.mark.parametrize("value", [{}, [], {"a": {"b": [1, 2]}, 'q"': [{"c": [{"d": None}]}, {}]}, [{"é": 0.1}, 2]])
def test_json_reads_back(value, capsys):
    print_result("json", value, [], print)
    assert json.loads(capsys.readouterr().out) == value


def test_csv_keeps_numbers_and_disarms_formulas():
    assert csv_text([{"name": "=A1", "shape": [1, 3], "margin": -0.25}]) == "name,shape,margin\n'=A1,1x3,-0.25\n"
