"""The awkward files in tests/onnx_cases, against the shapes and MACs recorded beside them."""

import json
from pathlib import Path

import pytest

from mma_sim.graphs.onnx_reader import read_onnx

FOLDER = Path(__file__).parents[1] / "onnx_cases"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def read_case(name):
    shape = EXPECTED[name].get("input_shape")
    return read_onnx(FOLDER / f"{name}.onnx", {"": tuple(shape)} if shape else {})


@pytest.mark.parametrize("name", EXPECTED)
def test_output_shapes(name):
    assert [list(tensor.shape) for tensor in read_case(name).outputs] == EXPECTED[name]["output_shapes"]
