import numpy as np
import pytest

import mma_sim
from tests.cost_models.building import estimate_of, own_layers, started
from tests.onnx_builder import OnnxBuilder


def chain():
    net, x = started(1, 16, 32, 32)
    y = net.op("Relu", net.conv(x, 16, 16, name="first"), name="first_relu")
    y = net.op("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2], name="pool")
    net.conv(net.conv(y, 16, 16, name="second"), 16, 16, name="third")
    return net


@pytest.mark.parametrize("name", ["first", "first_relu", "t1"])
def test_a_wide_output_spreads_through_a_pool_to_its_reader(name):
    assert [layer.bits for layer in own_layers(estimate_of(chain(), layers_16bit=(name,)))] == [16, 16, 16, 8]


def test_wide_weights_stay_in_their_layer():
    layers = own_layers(estimate_of(chain(), weights_16bit=("second",)))
    assert [layer.bits for layer in layers] == [8, 8, 16, 8]
    assert [layer.weight_bytes for layer in layers] == [2320, 0, 4640, 2320]


def test_a_misspelt_layer_is_refused_with_the_nearest_name():
    with pytest.raises(mma_sim.InputError, match="did you mean 'second'"):
        estimate_of(chain(), layers_16bit=("secnd",))


@pytest.mark.parametrize("soc", ["tda4vm", "am68a", "am69a"])
def test_16_bits_cost_about_the_published_ratio(networks_folder, soc):
    def on_board_us(bits):
        return mma_sim.estimate(networks_folder / "mobilenet_v1.onnx", target=soc, bits=bits, tidl="8.6").board_time_us

    assert 1.5 < on_board_us(16) / on_board_us(8) < 1.85  # published: 1.6 to 1.8


def test_a_batch_shares_setup_and_weights(networks_folder):
    path = networks_folder / "resnet18.onnx"
    one, four = mma_sim.estimate(path), mma_sim.estimate(path, (4, 3, 224, 224))
    assert four.macs == 4 * one.macs
    assert four.weight_bytes == one.weight_bytes
    assert 1.2 < four.frames_per_s / one.frames_per_s < 2  # TI reports 30 to 50% more at this size


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        (("int8", "int8", "int8"), (8, 1)),
        (("int16", "int8", "int8"), (16, 1)),
        (("uint8", "int8", "uint16"), (16, 1)),
        (("int8", "int16", "int8"), (16, 2)),
    ],
)
def test_a_qdq_files_own_widths_set_each_layers_precision(types, expected):
    source_type, weight_type, result_type = types
    net = OnnxBuilder(opset=21)

    def requantised(tensor, dtype):
        zero = net.constant(0, dtype)
        return net.op("DequantizeLinear", net.op("QuantizeLinear", tensor, 0.1, zero), 0.1, zero)

    weights = net.op("DequantizeLinear", net.constant(np.ones((8, 8, 1, 1)), weight_type), 0.1)
    first = net.op("Conv", requantised(net.input((1, 8, 8, 8)), source_type), weights)
    second = requantised(net.conv(requantised(first, result_type), 8, 8), "int8")
    requantised(net.conv(second, 8, 8), "int8")
    first, _, last = own_layers(estimate_of(net))
    assert (first.bits, first.weight_bytes // 72) == expected
    assert last.bits == 8


def test_a_module_names_all_its_layers():
    def with_16bit_weights(names):
        before, after = (mma_sim.estimate("mmanet", weights_16bit=each).layers for each in ((), names))
        return [new for old, new in zip(before, after, strict=True) if new.weight_bytes != old.weight_bytes]

    inside = [layer for layer in mma_sim.estimate("mmanet").layers if layer.module_path.startswith("l4_aspp.")]
    assert [layer.name for layer in with_16bit_weights(["l4_aspp"])] == [layer.name for layer in inside if layer.macs]


@pytest.mark.parametrize(("name", "first_bits"), [("first", 16), ("pool", 8)])
def test_16_bits_do_not_spread_through_the_arm_cores(name, first_bits):
    layers = own_layers(estimate_of(chain(), layers_16bit=(name,), deny=("pool",)))
    assert [layer.bits for layer in layers] == [first_bits, 32, 8, 8]
