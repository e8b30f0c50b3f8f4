"""Which inputs are real, and the shapes they take."""

from pathlib import Path

import pytest

import mma_sim
from mma_sim.errors import InputError
from mma_sim.graphs.onnx_reader import graph_from_proto
from mma_sim.parsing import Size
from tests.onnx_builder import OnnxBuilder, value_info


def input_shapes(declared, given={}, size=None):  # noqa: B006
    net = OnnxBuilder()
    outputs = [net.op("Relu", net.input(shape, name)) for name, shape in declared.items()]
    return [tensor.shape for tensor in graph_from_proto(net.model(*outputs), "test", given, size).inputs]


@pytest.mark.parametrize(
    ("declared", "given", "size", "expected"),
    [
        ({"x": (None, 3, 8, 8)}, {}, None, [(1, 3, 8, 8)]),
        ({"x": (7, "batch_size", 5)}, {}, None, [(7, 1, 5)]),
        ({"x": None}, {"": (1, 3, 4, 5)}, None, [(1, 3, 4, 5)]),
        (
            {"x": ("n", 3, "h", "w"), "mask": ("n", 1, "h", "w")},
            {"x": (2, 3, 4, 5)},
            None,
            [(2, 3, 4, 5), (2, 1, 4, 5)],
        ),
        ({"x": ("n", 3, "h", "w")}, {}, Size(64, 48), [(1, 3, 48, 64)]),
        ({"x": (1, 224, 224, 3)}, {}, Size(64, 48), [(1, 48, 64, 3)]),
        ({"x": (3, -1, -1)}, {}, Size(64, 48), [(3, 48, 64)]),
        ({"k": (1, 9), "l": (1, 3, 8, 8), "r": (1, 3, 8, 8)}, {}, Size(6, 4), [(1, 9), (1, 3, 4, 6), (1, 3, 4, 6)]),
    ],
)
def test_shapes(declared, given, size, expected):
    assert input_shapes(declared, given, size) == expected


@pytest.mark.parametrize(
    ("shape", "given", "size", "message"),
    [
        (("n", 3, "h", "w"), {}, None, r"dynamic dimensions \[n, 3, h, w\]; fix them with --input-shape 1x3xNxN"),
        (("steps", "batch", 5), {}, None, "--input-shape Nx1x5"),
        (None, {}, None, "has no shape"),
        ((1, 3, 0, 8), {}, None, "size below 1"),
        ((1, 3, -5, 8), {}, None, "size below 1"),
        ((1, 3, 8, 8), {"": (8, 8)}, None, "has 4 axes"),
        ((1, 3, 8, 8), {"imag": (1, 3, 8, 8)}, None, "did you mean 'image'"),
        ((1, 3, 8, 8), {"": (1, 3, 8, 8), "image": (1, 3, 8, 8)}, None, "given twice"),
        ((1, 10), {}, Size(8, 8), "no input is an image"),
        ((1,) * 17, {}, None, "limit of 16"),
        ((2**20,) * 3, {}, None, "elements"),
    ],
)
def test_shapes_that_cannot_be_used(shape, given, size, message):
    with pytest.raises(InputError, match=message):
        input_shapes({"image": shape}, given, size)


def test_the_first_transpose_shows_that_channels_come_last():
    net = OnnxBuilder()
    net.conv(net.op("Transpose", net.op("Mul", net.input((1, 4, 4, 6)), 2.0), perm=[0, 3, 1, 2]), 6, 2)
    assert graph_from_proto(net.model(), "test", size=Size(64, 48)).outputs[0].shape == (1, 2, 48, 64)


def test_a_static_model_takes_another_size_only_if_its_nodes_allow():
    net = OnnxBuilder()
    features = net.conv(net.input((1, 3, 8, 8)), 3, 4, stride=2)
    scores = net.op("Gemm", net.op("Flatten", features), net.weight(64, 10), name="classifier")
    assert graph_from_proto(net.model(features), "test", size=Size(20, 10)).outputs[0].shape == (1, 4, 5, 10)
    with pytest.raises(InputError, match=r"'x' at 1x3x10x20, node 'classifier' .*export it again"):
        graph_from_proto(net.model(scores), "test", size=Size(20, 10))


def test_weights_given_as_inputs_are_not_real_inputs():
    net = OnnxBuilder()
    y = net.conv(net.op("Add", net.input((1, 3, 8, 8)), net.input((1, 3, 8, 8), "noise")), 3, 4)
    net.op("Add", net.op("MatMul", y, net.weight(8, 5)), net.weight(1, 4, 1, 5, name="head.offset"))
    model = net.model()
    expected = graph_from_proto(model, "test")
    model.graph.input.extend(value_info(tensor.name, tensor.dims) for tensor in model.graph.initializer)
    model.graph.ClearField("initializer")
    assert graph_from_proto(model, "test") == expected


def test_a_kernel_made_at_run_time_stays_an_input():
    net = OnnxBuilder()
    net.op("Conv", net.conv(net.input((1, 3, 8, 8)), 3, 4), net.input((1, 4, 3, 3), "template"))
    assert [tensor.name for tensor in graph_from_proto(net.model(), "test").inputs] == ["x", "template"]


def test_a_resize_to_a_fixed_size_is_refused_at_another_image_size():
    path = Path(__file__).with_name("faults") / "fixed_resize.onnx"
    with pytest.raises(mma_sim.InputError, match=r"node '/Resize' .* fixes its output at 1x19x240x320"):
        mma_sim.load_graph(path, size="640x480")
    assert mma_sim.load_graph(path, (2, 3, 240, 320)).outputs[0].shape == (2, 19, 240, 320)


def test_a_resize_by_scales_follows_the_image_size():
    net = OnnxBuilder()
    net.op("Resize", net.input((1, 3, 8, 8)), "", [1.0, 1.0, 0.5, 0.5])
    assert [mma_sim.load_graph(net.model(), size=(side, side)).outputs[0].shape[-1] for side in (9, 32)] == [4, 16]
