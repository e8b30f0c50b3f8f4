import mma_sim
from tests.onnx_builder import OnnxBuilder


def test_silu_is_one_layer_in_a_qdq_model(tmp_path):
    net = OnnxBuilder()

    def quantised(x):
        scale, zero = net.constant(0.1, "float32"), net.constant(0, "int8")
        return net.op("DequantizeLinear", net.op("QuantizeLinear", x, scale, zero), scale, zero)

    x = quantised(net.input((1, 8, 4, 4)))
    net.save(tmp_path / "silu.onnx", quantised(net.op("Mul", x, quantised(net.op("Sigmoid", x)))))
    assert [layer.op for layer in mma_sim.estimate(tmp_path / "silu.onnx").layers] == ["Swish"]
