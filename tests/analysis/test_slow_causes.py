import pytest

import mma_sim
from mma_sim.analysis.slow_causes import slow_causes
from tests.onnx_builder import OnnxBuilder


@pytest.mark.parametrize(
    ("cause", "shape", "outputs", "settings"),
    [
        ("dilation", (1, 64, 60, 80), 64, {"group": 64, "dilations": [18, 18]}),
        ("depthwise", (1, 64, 120, 160), 64, {"group": 64, "kernel": 5}),
        ("narrow channels", (1, 16, 256, 256), 8, {}),
        ("narrow groups", (1, 64, 120, 160), 64, {"group": 8}),
        ("arithmetic", (1, 128, 64, 64), 128, {}),
        ("spilling", (1, 64, 512, 512), 64, {"kernel": 1}),
        ("loading weights", (1, 512, 7, 7), 512, {}),
        ("overhead", (1, 8, 4, 4), 8, {}),
    ],
)
def test_a_convolution_is_slow_for_the_expected_reason(tmp_path, cause, shape, outputs, settings):
    net = OnnxBuilder()
    net.conv(net.input(shape), shape[1], outputs, **settings)
    estimate = mma_sim.estimate(net.save(tmp_path / "conv.onnx"))
    assert [slow_causes(estimate, layer)[0].name for layer in estimate.layers] == ["conversion", cause, "conversion"]


@pytest.mark.parametrize(("design", "target"), [("mmanet", "tda4vm"), ("lmffnet", "am62a"), ("erfnet", "am68a")])
def test_no_cause_is_negative_and_only_tensors_outside_l3_spill(design, target):
    estimate = mma_sim.estimate(design, target=target)
    for layer in estimate.layers:
        shares = {cause.name: cause.share for cause in slow_causes(estimate, layer, least_share=-1)}
        assert min(shares.values()) > 0
        if "spilling" in shares:
            assert any(buffer.l3_bytes < buffer.size_bytes for buffer in layer.task.inputs + layer.task.outputs)


@pytest.mark.parametrize(
    ("op", "shape", "cause"),
    [
        ("Sigmoid", (1, 32, 128, 128), "activation"),
        ("Softmax", (1, 512, 512), "tensor size"),
        ("MatMul", (256, 8, 8), "small tensor"),
    ],
)
def test_other_operators_have_causes_of_their_own(tmp_path, op, shape, cause):
    net = OnnxBuilder()
    x = net.input(shape)
    net.op(op, *[x] * (2 if op == "MatMul" else 1))
    estimate = mma_sim.estimate(net.save(tmp_path / "op.onnx"))
    assert slow_causes(estimate, estimate.layers[1])[0].name == cause
