from collections import Counter

import pytest

import mma_sim
from tests.cost_models.building import estimate_of, own_layers, started
from tests.onnx_builder import OnnxBuilder


@pytest.mark.parametrize(
    ("network", "options", "expected"),
    [
        (
            "deeplabv3_mobilenet_v2_tflite",
            {"target": "tda4vm", "tidl": "8.6"},
            {"DataConvert": 1, "Conv": 60, "Add": 10, "GlobalAveragePool": 1, "Resize": 5, "Concat": 2, "ArgMax": 1},
        ),
        (
            "midas_small",
            {"target": "am62a", "tidl": "9.2"},
            {"DataConvert": 2, "Conv": 97, "Add": 27, "Relu": 7, "Resize": 5},
        ),
        (
            "ssd_mobilenet_v2_lite",
            {"target": "am62a", "tidl": "11.0", "detection_layer": True},
            {"DataConvert": 1, "Conv": 83, "Add": 1 + 10, "DetectionOutput": 1, "OdOutputReformat": 2},
        ),
    ],
)
def test_the_layers_are_those_that_tidl_made(networks_folder, network, options, expected):
    """The counts are those of TIDL's own layer lists for these networks. The SSD's first Add is its input scaling."""
    estimate = mma_sim.estimate(networks_folder / f"{network}.onnx", **options)
    assert Counter(layer.op for layer in estimate.layers) == expected


def test_a_large_resize_is_a_chain():
    net, x = started(1, 8, 1, 1)
    net.op("Resize", x, "", [1.0, 1.0, 32.0, 32.0], mode="linear", name="up")
    layers = own_layers(estimate_of(net))
    assert [(layer.name, layer.output_shape[-1]) for layer in layers] == [("up#1", 4), ("up#2", 16), ("up", 32)]


def test_a_split_is_one_slice_an_output_and_each_reads_only_its_part():
    net, x = started(1, 8, 16, 16)
    outputs = net.op("Split", x, [2, 6], axis=1, outputs=2)
    layers = own_layers(estimate_of(net, *outputs))
    assert [(layer.op, layer.l3_bytes) for layer in layers] == [("Slice", 2 * 256), ("Slice", 6 * 256)]


def segmenter(input_type, label_type=None):
    net = OnnxBuilder()
    image = net.input((1, 3, 256, 256), dtype=input_type)
    scores = net.conv(net.op("Cast", image, to=1) if input_type == "uint8" else image, 3, 16)
    labels = net.op("ArgMax", scores, axis=1) if label_type else scores
    return estimate_of(net, net.op("Cast", labels, to=2) if label_type == "uint8" else labels)


@pytest.mark.parametrize(
    ("types", "conversions", "copied_bytes_a_pixel"),
    [
        (("float32",), 2, 4 * 3 + 4 * 16),
        (("uint8",), 2, 3 + 4 * 16),
        (("uint8", "int64"), 2, 3 + 8),
        (("uint8", "uint8"), 1, 3 + 1),
    ],
)
def test_conversions_and_copies_follow_the_real_types(types, conversions, copied_bytes_a_pixel):
    estimate = segmenter(*types)
    assert sum(layer.kind == "convert" for layer in estimate.layers) == conversions
    assert estimate.timeline.tasks[0].work.arm["host_byte"] == copied_bytes_a_pixel * 256 * 256


def test_bytes_convert_faster_than_floats():
    assert 3 * segmenter("uint8").layers[0].time_us < segmenter("float32").layers[0].time_us


def test_the_detection_layer_needs_feature_maps_to_read():
    net, x = started(1, 8)
    net.op("Relu", x)
    with pytest.raises(mma_sim.InputError, match="name the head convolutions"):
        estimate_of(net, detection_layer=True)


def test_the_detection_layer_does_not_take_a_heads_name():
    net, x = started(1, 8, 16, 16)
    net.conv(x, 8, 8, name="detection_layer")
    names = [layer.name for layer in estimate_of(net, detection_layer=True).layers]
    assert names[1:3] == ["detection_layer", "detection_layer_1"]
