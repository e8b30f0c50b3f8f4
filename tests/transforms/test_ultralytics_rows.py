"""The arithmetic of a yaml's rows, which needs no Ultralytics."""

from copy import deepcopy
from math import ceil

import pytest

from mma_sim.transforms.pytorch.ultralytics.rows import Multipliers, YamlRow, rows_of, with_rows

YAML = {
    "nc": 3,
    "backbone": [[-1, 1, "A", [8]], [-1, 2, "B", [16]], [-1, 1, "C", []]],
    "head": [[[-1, 0], 1, "D", []], [-3, 1, "E", []], [[1, 3, 4], 1, "F", ["nc"]]],
}


def test_rows_that_stay_single_read_the_same_layers():
    rows = rows_of(with_rows(YAML, [[row] for row in rows_of(YAML)]))
    assert [row.source_numbers(number) for number, row in enumerate(rows)] == [[-1], [0], [1], [2, 0], [1], [1, 3, 4]]


def test_later_rows_read_the_last_of_the_rows_that_replace_one():
    before, groups = deepcopy(YAML), [[row] for row in rows_of(YAML)]
    groups[1] += [YamlRow(-1, 1, "B2", []), YamlRow([-2, -1], 1, "B3", [])]
    changed = with_rows(YAML, groups)
    assert [row[0] for row in changed["backbone"]] == [-1, -1, -1, [-2, -1], -1]
    assert [row[0] for row in changed["head"]] == [[-1, 0], 3, [3, 5, 6]]
    assert changed["nc"] == 3
    assert before == YAML


@pytest.mark.parametrize(
    ("yaml", "expected"),
    [
        ({}, (1, 1)),
        ({"depth_multiple": 0.33, "width_multiple": 0.5}, (0.33, 0.5)),
        ({"scales": {"a": [0.5, 0.25, 64], "b": [1, 2, 64]}, "scale": "b"}, (1, 2)),
        ({"scales": {"a": [0.5, 0.25, 64], "b": [1, 2, 64]}, "scale": ""}, (0.5, 0.25)),
    ],
)
def test_the_multipliers_are_those_of_the_models_scale(yaml, expected):
    assert Multipliers.of(yaml) == expected


@pytest.mark.parametrize("width", [0.25, 0.375, 0.75, 1.25, 1.5])
def test_a_nominal_width_scales_and_rounds_up_to_the_real_one(width):
    real = range(8, 520, 8)
    assert [ceil(Multipliers(1, width).nominal_width(channels) * width / 8) * 8 for channels in real] == list(real)


@pytest.mark.parametrize("depth", [0.33, 0.5, 0.67, 1, 1.33])
def test_nominal_repeats_scale_and_round_to_the_real_ones(depth):
    nominal = [Multipliers(depth, 1).nominal_repeats(repeats) for repeats in range(9)]
    assert nominal[:2] == [0, 1]
    assert min(nominal[2:]) > 1
    assert [round(each * depth) for each in nominal[2:]] == list(range(2, 9))
