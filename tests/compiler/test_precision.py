import pytest

import mma_sim
from tests.cost_models.building import estimate_of, started


def chain():
    net, x = started(1, 16, 32, 32)
    y = net.op("Relu", net.conv(x, 16, 16, name="first"), name="first_relu")
    y = net.op("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2], name="pool")
    net.conv(net.conv(y, 16, 16, name="second"), 16, 16, name="third")
    return net


@pytest.mark.parametrize("name", ["first", "first_relu", "t1"])
def test_a_wide_output_spreads_through_a_pool_to_its_reader(name):
    assert [layer.bits for layer in estimate_of(chain(), layers_16bit=(name,)).layers] == [16, 16, 16, 8]


def test_wide_weights_stay_in_their_layer():
    estimate = estimate_of(chain(), weights_16bit=("second",))
    assert [layer.bits for layer in estimate.layers] == [8, 8, 16, 8]
    assert [layer.weight_bytes for layer in estimate.layers] == [2320, 0, 4640, 2320]


def test_a_misspelt_layer_is_refused_with_the_nearest_name():
    with pytest.raises(mma_sim.InputError, match="did you mean 'second'"):
        estimate_of(chain(), layers_16bit=("secnd",))


@pytest.mark.parametrize("soc", ["tda4vm", "am68a", "am69a"])
def test_16_bits_cost_about_the_published_ratio(networks_folder, soc):
    def on_board_us(bits):
        estimate = mma_sim.estimate(networks_folder / "mobilenet_v1.onnx", target=soc, bits=bits)
        return estimate.time_us + estimate.dispatch_time_us

    assert 1.5 < on_board_us(16) / on_board_us(8) < 1.85  # published: 1.6 to 1.8


def test_a_batch_shares_setup_and_weights(networks_folder):
    path = networks_folder / "resnet18.onnx"
    one, four = mma_sim.estimate(path), mma_sim.estimate(path, (4, 3, 224, 224))
    assert four.macs == 4 * one.macs
    assert four.weight_bytes == one.weight_bytes
    assert 1.2 < four.frames_per_s / one.frames_per_s < 2  # TI reports 30 to 50% more at this size
