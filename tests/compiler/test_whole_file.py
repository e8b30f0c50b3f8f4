import pytest

import mma_sim
from tests.onnx_builder import OnnxBuilder


def problems(shape=(1, 3, 8, 8), dtype="float32", opset=11, ir_version=6, **settings):
    net = OnnxBuilder(opset)
    net.op("Relu", net.op("Cast", net.input(shape, dtype=dtype), to=1))
    model = net.model()
    model.ir_version = ir_version
    return [(each["rule"], each["cured_in"]) for each in mma_sim.estimate(model, **settings).to_dict()["file_problems"]]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"tidl": "8.6"}, []),
        ({"opset": 21, "ir_version": 10}, []),
        ({"opset": 17, "tidl": "8.6"}, [("opset", "9.2")]),
        ({"opset": 20, "ir_version": 10, "tidl": "11.0"}, [("opset", "11.02"), ("ir-version", "11.02")]),
        ({"opset": 22, "ir_version": 11}, [("opset", None), ("ir-version", None)]),
        ({"shape": ("batch", 3, 8, 8)}, [("symbolic-dimension", None)]),
        ({"shape": (1, 3, "height", "width"), "size": "8x8"}, [("symbolic-dimension", None)]),
        ({"shape": None, "input_shape": (1, 3, 8, 8)}, [("symbolic-dimension", None)]),
        ({"shape": (-1, 3, 8, 8), "start": "relu1"}, [("symbolic-dimension", None)]),
        *[({"dtype": dtype}, []) for dtype in ("uint8", "int32", "int64")],
        *[({"dtype": dtype}, [("input-type", None)]) for dtype in ("float16", "float64", "int8", "bool")],
    ],
)
def test_what_stops_a_file(settings, expected):
    assert problems(**settings) == expected


def test_a_built_in_design_is_not_a_file():
    assert mma_sim.estimate("mmanet", tidl="8.6").plan.file_problems == ()
