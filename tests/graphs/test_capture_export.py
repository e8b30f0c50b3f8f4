"""A module and its ONNX export give the same layers, which rests on the normal forms."""

from math import prod

import pytest
import torch
import torchvision
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import mma_sim
from mma_sim.compiler.releases import RELEASES
from tests.compiler.builds import layer_ops
from tests.graphs.modules import SHAPE, Lambda


def in_place_block(x, conv, norm):
    y = norm(conv(x))
    y += x
    return y.relu_()


def pooled_twice(x, pool):
    y = x.tanh().relu_()
    return (pool(y) + 1).relu_() * pool(y)


BLOCKS = {
    "repeated pool": (Lambda(pooled_twice, nn.MaxPool2d(2)), "Tanh Relu MaxPool Add Mul"),
    "residual": (Lambda(in_place_block, nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)), "Conv Add"),
    "chunk": (Lambda(lambda x: torch.mul(*x.chunk(2, 1))), "Slice Slice Mul"),
    "slices that leave a gap": (Lambda(lambda x: x[:, :3] * x[:, 5:]), "Slice Slice Mul"),
    "roll": (Lambda(lambda x: x.roll(3, 2)), "Slice Slice Concat"),
    "nested concats": (Lambda(lambda x: torch.cat([x, torch.cat([x.tanh(), x], 1)], 1)), "Tanh Concat"),
    "concats across": (Lambda(lambda x: torch.cat([torch.cat([x, x], 2)] * 2, 1)), "Concat Concat"),
    "cancelling transposes": (Lambda(lambda x: x.tanh().permute(0, 2, 3, 1).permute(0, 3, 1, 2).exp()), "Tanh Exp"),
    "repeated expression": (Lambda(lambda x: x.tanh() * x.tanh()), "Tanh Mul"),
    "einsum": (Lambda(lambda x: torch.einsum("bchw,bdhw->bcd", x, x.exp())), "Exp MatMul"),
    "activations": (
        nn.Sequential(nn.GELU(), nn.SiLU(), nn.Mish(), nn.Hardswish()),
        "Gelu Swish Softplus Tanh Mul HardSwish",
    ),
    "tanh gelu": (nn.GELU("tanh"), "Mul Mul Mul Add Tanh Add Mul Mul"),
    "stack": (Lambda(lambda x: torch.stack([x, x.exp()], 2)), "Exp Concat"),
    "global maximum": (nn.AdaptiveMaxPool2d(1), "MaxPool"),
    "outer product": (Lambda(lambda x: torch.einsum("bchw,bdhw->bcdhw", x, x)), "Mul"),
    "stacked lstm": (
        Lambda(lambda x, lstm: lstm(x[0])[0], nn.LSTM(18, 4, 2, batch_first=True, bidirectional=True)),
        "Transpose LSTM Transpose LSTM Transpose",
    ),
    "group norm": (nn.GroupNorm(2, 8), "InstanceNormalization"),
    "resize": (nn.Sequential(nn.AdaptiveAvgPool2d(6), nn.Upsample(scale_factor=2)), "AveragePool Resize"),
}


def exported(module, shape, path, dynamo=False):
    torch.onnx.export(module.eval(), (torch.zeros(shape),), path, dynamo=dynamo, opset_version=18 if dynamo else 17)
    return mma_sim.estimate(path)


def verdicts(estimate):
    return [mma_sim.estimate(estimate.graph, tidl=release).offloads_whole for release in RELEASES]


def layers(estimate):
    return [
        (
            layer.kind,
            prod(layer.output_shape) if layer.op in ("LSTM", "DataConvert") else layer.output_shape,
            layer.macs,
        )
        for layer in estimate.layers
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("module", "expected"), BLOCKS.values(), ids=BLOCKS)
def test_blocks(module, expected, tmp_path):
    captured, export = mma_sim.estimate(module, SHAPE), exported(module, SHAPE, tmp_path / "block.onnx")
    assert " ".join(layer_ops(captured)) == expected
    assert layers(captured) == layers(export)
    assert captured.time_us == pytest.approx(export.time_us, rel=0.01)
    assert verdicts(captured) == verdicts(export)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("bias", [True, False])
def test_a_linear_layer_gets_the_verdicts_of_its_export(bias, tmp_path):
    module, expected = nn.Linear(8, 4, bias), [bias, *[True] * 5]
    assert verdicts(mma_sim.estimate(module, (1, 8))) == expected
    assert verdicts(exported(module, (1, 8), tmp_path / "linear.onnx")) == expected


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("build", "dynamo"),
    [
        (torchvision.models.shufflenet_v2_x0_5, False),
        (torchvision.models.mobilenet_v3_small, False),
        (lambda: torchvision.models.VisionTransformer(64, 16, 2, 4, 64, 128), False),
        (lambda: torchvision.models.SwinTransformer([4, 4], 16, [2, 1], [2, 2], [4, 4]), False),
        (torchvision.models.squeezenet1_1, True),
    ],
)
def test_networks(build, dynamo, tmp_path):
    module, shape = build(), (1, 3, 64, 64)
    captured, export = mma_sim.estimate(module, shape), exported(module, shape, tmp_path / "net.onnx", dynamo)
    assert sorted(layer.kind for layer in captured.layers) == sorted(layer.kind for layer in export.layers)
    assert (captured.macs, captured.time_us) == (export.macs, pytest.approx(export.time_us, rel=0.01))
    assert dynamo or verdicts(captured) == verdicts(export)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij, jk", [(2, 3, 4, 5), (5, 6)]),
        ("b...i,b...i->b...", [(2, 3, 4, 5), (2, 1, 4, 5)]),
        ("ij,jk,kl->il", [(2, 3), (3, 4), (4, 5)]),
        ("bi,bj->bij", [(2, 3), (2, 4)]),
        ("bti,ij->bj", [(2, 3, 4), (4, 5)]),
    ],
)
def test_an_einsum_has_torchs_macs(equation, shapes):
    module = Lambda(lambda x: torch.einsum(equation, x, *map(torch.ones, shapes[1:])))
    with FlopCounterMode(display=False) as counter:
        module(torch.ones(shapes[0]))
    assert mma_sim.estimate(module, shapes[0]).macs == counter.get_total_flops() // 2


ON_WEIGHTS_ALONE = {
    "linear": Lambda(lambda x, linear: x + linear(torch.ones(1, 12, 2, device=x.device)), nn.Linear(2, 18)),
    "convolution": Lambda(lambda x, conv: x * conv(torch.ones_like(x)).tanh(), nn.Conv2d(8, 8, 1)),
    "low rank": Lambda(
        lambda x, a, b: x @ (w := a.weight @ b.weight) @ w, nn.Linear(2, 18, False), nn.Linear(18, 2, False)
    ),
    "einsum": Lambda(lambda x, a: x + torch.einsum("ij,kj->ik", a.weight[:12], a.weight), nn.Linear(2, 18, False)),
}
RECURRENT = {
    "gru": Lambda(lambda x, gru: gru(x[0, 0])[0], nn.GRU(18, 4, bias=False)),
    "rnn": Lambda(lambda x, rnn: rnn(x[0]), nn.RNN(18, 4, 3)),
    "last state": Lambda(lambda x, lstm: lstm(x[0])[1][0], nn.LSTM(18, 4, 2, bidirectional=True)),
}


@pytest.mark.parametrize("name", ON_WEIGHTS_ALONE | RECURRENT)
def test_torchs_macs_and_parameters(name):
    module = (ON_WEIGHTS_ALONE | RECURRENT)[name].to("meta")
    with FlopCounterMode(display=False) as counter:
        module(torch.ones(SHAPE, device="meta"))
    estimate = mma_sim.estimate(module, SHAPE)
    assert estimate.macs == counter.get_total_flops() // 2
    assert estimate.parameters == sum(weight.numel() for weight in module.parameters())
    assert all(layer.utilisation == 0 for layer in estimate.layers if layer.unit == "vector")
