"""The awkward files in tests/onnx_cases, against the shapes and MACs recorded beside them."""

import json
from pathlib import Path

import pytest

import mma_sim
from mma_sim.graphs.onnx_reader import read_onnx

FOLDER = Path(__file__).parents[1] / "onnx_cases"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def read_case(name):
    shape = EXPECTED[name].get("input_shape")
    return read_onnx(FOLDER / f"{name}.onnx", {"": tuple(shape)} if shape else {})


@pytest.mark.parametrize("name", EXPECTED)
def test_shapes_and_macs(name):
    graph = read_case(name)
    assert [list(tensor.shape) for tensor in graph.outputs] == EXPECTED[name]["output_shapes"]
    macs = mma_sim.estimate(graph).macs
    assert macs == EXPECTED[name].get("macs", macs)


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("channel_shuffle", ["Reshape", "Transpose", "Reshape"]),
        ("dead_branch", []),
        ("fp16_casts", ["Cast", "Relu", "Cast"]),
        ("if_on_shape", ["Squeeze"]),
        ("local_function", ["Relu", "Relu"]),
        ("upsample_opset9", ["Resize"]),
    ],
)
def test_only_work_on_feature_maps_is_left(name, ops):
    assert [node.op for node in read_case(name).nodes if node.op != "Conv"] == ops


def test_weights_are_never_inputs():
    for name in ("initializers_as_inputs", "weights_in_constant", "qdq_conv", "stripped_weights"):
        graph = read_case(name)
        assert [tensor.name for tensor in graph.inputs] == ["x"]
        assert all(node.inputs[1].constant for node in graph.nodes if node.op == "Conv")
