"""Capture's translation of operators, against torch's own results."""

import math
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

import mma_sim
from mma_sim.errors import InputError
from mma_sim.graphs.capture import capture_module
from mma_sim.graphs.graph_file import graph_to_text, read_graph_file
from tests.graphs.modules import SHAPE, Lambda, capture, ops

OPERATORS = {
    "conv": (nn.Conv2d(8, 4, (3, 5), 2, (1, 2), groups=2), "Conv"),
    "conv same": (nn.Conv2d(8, 4, 4, padding="same"), "Pad Conv"),
    "conv reflect": (nn.Conv2d(8, 4, 3, padding=2, dilation=2, padding_mode="reflect"), "Pad Conv"),
    "conv 1d": (nn.Sequential(nn.Flatten(2), nn.Conv1d(8, 4, 3, 2)), "Reshape Conv"),
    "conv 3d": (nn.Sequential(nn.Unflatten(1, (2, 4)), nn.Conv3d(2, 4, 3)), "Reshape Conv"),
    "deconv": (nn.ConvTranspose2d(8, 6, 3, 2, 1, 1, groups=2), "ConvTranspose"),
    "deformable": (
        Lambda(lambda x, conv, offset: conv(x, offset(x)), torchvision.ops.DeformConv2d(8, 4, 3), nn.Conv2d(8, 18, 3)),
        "Conv DeformConv",
    ),
    "linear": (nn.Sequential(nn.Flatten(), nn.Linear(8 * 12 * 18, 5)), "Reshape Gemm"),
    "linear on maps": (nn.Linear(18, 5), "MatMul Add"),
    "batch norm": (nn.BatchNorm2d(8, affine=False), "BatchNormalization"),
    "instance norm": (nn.InstanceNorm2d(8), "InstanceNormalization"),
    "group norm": (nn.GroupNorm(2, 8), "Reshape InstanceNormalization Reshape Mul Add"),
    "layer norm": (nn.LayerNorm(18), "LayerNormalization"),
    "max pool": (nn.MaxPool2d(3, 2, ceil_mode=True), "MaxPool"),
    "pool ends in padding": (nn.AvgPool2d((2, 3), (13, 3), 1, ceil_mode=True), "AveragePool"),
    "global pools": (
        nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.AdaptiveAvgPool2d(1)),
        "MaxPool GlobalAveragePool",
    ),
    "resize": (nn.Upsample(scale_factor=1.3, mode="bilinear"), "Resize"),
    "shuffles": (nn.Sequential(nn.PixelShuffle(2), nn.ChannelShuffle(2)), "DepthToSpace Reshape Transpose Reshape"),
    "unshuffle": (nn.PixelUnshuffle(2), "Reshape Transpose Reshape"),
    "activations": (
        nn.Sequential(nn.ReLU6(True), nn.SiLU(True), nn.GELU(), nn.PReLU(8), nn.Hardswish(True), nn.Dropout()),
        "Clip Sigmoid Mul Div Erf Add Mul Mul PRelu HardSwish",
    ),
    "lstm": (Lambda(lambda x, lstm: lstm(x[0])[0], nn.LSTM(18, 4)), "Gather LSTM"),
    "scalars": (Lambda(lambda x: (1 - x) / 2 + x.size(1)), "Sub Div Add"),
    "rounded quotient": (Lambda(lambda x: torch.div(x, 2, rounding_mode="floor")), "Div Floor"),
    "no-ops": (Lambda(lambda x: x[:, :].contiguous().float().cpu().clone().detach().expand_as(x).relu()), "Relu"),
    "cast": (Lambda(lambda x: (x > 0).half()), "Greater Cast"),
    "indexing": (Lambda(lambda x: x[:, [0, 3], 1:, ::2][..., 0]), "Slice Slice Gather Gather"),
    "constant mask": (Lambda(lambda x: x[:, torch.arange(8) % 3 == 0]), "Gather"),
    "split": (Lambda(lambda x: torch.stack(x.chunk(2, 1), -1)), "Split Unsqueeze Unsqueeze Concat"),
    "max": (Lambda(lambda x: x.max(1, keepdim=True).values), "ReduceMax"),
    "argmax": (Lambda(lambda x: x.max(1).indices), "ArgMax"),
    "flat argmax": (Lambda(lambda x: x.argmax()), "Reshape ArgMax"),
    "normalise": (Lambda(lambda x: F.normalize(x)), "ReduceL2 Clip Expand Div"),
    "std": (Lambda(lambda x: x.std((2, 3), unbiased=False)), "ReduceMean Sub Mul ReduceMean Sqrt"),
    "where": (Lambda(lambda x: torch.where(x != 0, x, 0.0).masked_fill(x < 0, 1)), "Equal Not Where Less Where"),
    "roll": (Lambda(lambda x: x.roll(-2, 3).flip(1)), "Slice Slice Concat Slice"),
    "out": (Lambda(lambda x: torch.add(x, x, out=torch.empty(0))), "Add"),
    "empty part": (Lambda(lambda x: torch.cat([x[:, :0], x.relu()], 1)), "Relu"),
    "view of a permuted result": (Lambda(lambda x: x.mT.relu().mT.view(-1)), "Transpose Relu Transpose Reshape"),
    "attention": (
        Lambda(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True)),
        "Mul Transpose Mul MatMul Add Softmax MatMul",
    ),
    "unknown": (Lambda(lambda x: torch.lgamma(x).sort(1).values), "lgamma sort"),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("module", "expected"), OPERATORS.values(), ids=OPERATORS)
def test_operators_and_their_shapes(module, expected):
    graph = capture(module)
    real = module.eval()(torch.zeros(SHAPE))
    assert ops(graph) == expected
    assert [(out.shape, f"torch.{out.dtype}") for out in graph.outputs] == [(real.shape, str(real.dtype))]


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        (
            nn.Conv2d(8, 4, (3, 5), 2, (1, 2), groups=2),
            {"kernel_shape": (3, 5), "strides": (2, 2), "dilations": (1, 1), "pads": (1, 2, 1, 2), "group": 2},
        ),
        (nn.MaxPool2d(2), {"strides": (2, 2), "pads": (0, 0, 0, 0), "dilations": (1, 1)}),
        (nn.AdaptiveAvgPool2d((5, 6)), {"kernel_shape": (4, 3), "strides": (2, 3)}),  # rows 4 to 7 are the most
        (nn.ConstantPad2d((1, 2, 3, 4), 5), {"pads": (0, 0, 3, 1, 0, 0, 4, 2), "mode": "constant", "value": 5}),
        (nn.Upsample(scale_factor=2), {"mode": "nearest", "coordinate_transformation_mode": "asymmetric"}),
        (nn.UpsamplingBilinear2d(scale_factor=2), {"coordinate_transformation_mode": "align_corners"}),
        (nn.Softmax(-1), {"axis": 3}),
        (Lambda(lambda x: x.clamp(min=0)), {"min": 0, "max": math.inf}),
        (Lambda(lambda x: x[..., -4:]), {"starts": (14,), "ends": (18,), "axes": (3,), "steps": (1,)}),
        (Lambda(lambda x: x.mean((-1, -2))), {"axes": (2, 3), "keepdims": 0}),
        (Lambda(lambda x: x.permute(0, -1, 1, 2)), {"perm": (0, 3, 1, 2)}),
    ],
)
def test_attributes(module, expected):
    (node,) = capture(module).nodes
    assert {key: node.attributes[key] for key in expected} == expected


def test_a_max_pool_has_no_second_output_unless_it_is_used():
    assert len(capture(nn.AdaptiveMaxPool2d(6)).nodes[0].outputs) == 1
    assert len(capture(nn.MaxPool2d(2, return_indices=True)).nodes[0].outputs) == 2


@pytest.mark.parametrize(
    "name", ["resnet18", "shufflenet_v2_x0_5", "convnext_tiny", "vit_b_32", "swin_t", "lraspp_mobilenet_v3_large"]
)
def test_macs_and_parameters_equal_torchs(name):
    with torch.device("meta"):
        options = {"weights_backbone": None} if name.startswith("lraspp") else {}
        module = torchvision.models.get_model(name, **options).eval()
        with FlopCounterMode(display=False) as counter:
            module(torch.empty(1, 3, 224, 224))
    estimate = mma_sim.estimate(module, (1, 3, 224, 224))
    assert estimate.macs == counter.get_total_flops() // 2
    assert estimate.parameters == sum(weight.numel() for weight in module.parameters())


def test_a_transformer_layer_shows_its_products():
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    projections, attention, feed_forward = 10 * 4 * 32 * 32, 2 * 10 * 10 * 32, 10 * 2 * 32 * 64
    assert mma_sim.estimate(layer, (1, 10, 32)).macs == projections + attention + feed_forward
    assert torch.backends.mha.get_fastpath_enabled()


def test_nodes_are_named_after_their_submodules():
    block = nn.Sequential(torchvision.models.resnet.BasicBlock(8, 8))
    nodes = capture(block).nodes
    assert " ".join(node.name for node in nodes) == "0.conv1 0.bn1 0.relu 0.conv2 0.bn2 0.add 0.relu_1"
    assert [node.module_path for node in nodes[-3:]] == ["0.bn2", "0", "0.relu"]
    assert [tensor.name for tensor in nodes[0].inputs] == ["input", "0.conv1.weight"]


def test_a_direct_call_of_forward_keeps_its_path():
    assert capture(Lambda(lambda x, conv: conv.forward(x), nn.Conv2d(8, 8, 1))).nodes[0].module_path == "parts.0"


class Pair(NamedTuple):
    scores: torch.Tensor
    boxes: list


@dataclass
class Result:
    mask: torch.Tensor
    note: str


@pytest.mark.parametrize(
    ("forward", "names"),
    [
        (lambda x: {"out": x.relu(), "aux": None, "table": torch.ones(3)}, ["out"]),
        (lambda x: (y := x.relu(), y, x), ["output.0", "output.1", "output.2"]),
        (lambda x: Pair(x.relu(), [x.tanh()]), ["scores", "boxes.0"]),
        (lambda x: Result(x.relu(), "text"), ["mask"]),
    ],
)
def test_outputs_are_named_and_each_has_a_node(forward, names):
    graph = capture(Lambda(forward))
    assert [tensor.name for tensor in graph.outputs] == names
    assert set(names) <= set(graph.producers)


class TwoInputs(nn.Module):
    def forward(self, image, depth, scale=2):
        return image * scale + depth


def test_inputs_are_named_after_forwards_parameters():
    graph = capture_module(TwoInputs(), {"depth": (1, 1, 4, 4), "": (1, 3, 4, 4)}, "two")
    assert {tensor.name: tensor.shape for tensor in graph.inputs} == {"image": (1, 3, 4, 4), "depth": (1, 1, 4, 4)}
    assert graph.nodes[0].inputs[1].scalar == 2


@pytest.mark.parametrize(
    ("module", "shapes", "message"),
    [
        (TwoInputs(), {"": SHAPE}, "also takes 'depth'"),
        (TwoInputs(), {"": SHAPE, "dept": SHAPE}, "did you mean 'depth'"),
        (TwoInputs(), {"": SHAPE, "image": SHAPE}, "given twice"),
        (TwoInputs(), {"": SHAPE, "depth": (1, 5, 1, 1)}, "Check that the module runs on an input of 1x8x12x18, 1x5"),
        (nn.Sequential(nn.Conv2d(3, 4, 1)), {"": SHAPE}, r"'0' \(Conv2d\).* takes 3 channels"),
        (nn.Conv2d(8, 4, 15), {"": SHAPE}, "smaller than its kernel"),
        (nn.Sequential(nn.LazyConv2d(4, 1)), {"": SHAPE}, "'0' is lazy"),
        (nn.ReLU(), {"": (2**31 - 1,) * 4}, "overflow"),
        (Lambda(lambda x: torch.zeros_like(x)), {"": SHAPE}, "no tensor that depends on its input"),
    ],
)
def test_bad_input_is_named(module, shapes, message):
    with pytest.raises(InputError, match=message):
        capture_module(module, shapes, "net")


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x * x.max().item(),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: torch.from_numpy(x.numpy()),
        lambda x: torch.tensor(x.tolist()),
        lambda x: x[:, torchvision.ops.nms(x.view(-1, 4), x.view(-1, 4)[:, 0], 0.5)],
    ],
)
def test_a_need_for_values_names_the_submodule_the_line_and_the_way_round(forward):
    message = r"'1' \(Lambda\) needs a tensor's values \(.*(test_capture|boxes).py, line \d+\).*export to ONNX"
    with pytest.raises(InputError, match=message):
        capture(nn.Sequential(nn.ReLU(), Lambda(forward)))


def test_constants_have_their_values_when_forward_asks():
    def forward(x, norm):
        table = torch.zeros(4, dtype=torch.long)
        table[1:] += torch.arange(3) * norm.running_var[0].long()
        assert table.tolist() == [0, 0, 1, 2]
        assert torch.div(torch.tensor(-7), 2, rounding_mode="trunc") == -3
        return x[:, : int(table.sum())]

    assert capture(Lambda(forward, nn.BatchNorm2d(8))).outputs[0].shape == (1, 3, 12, 18)


def test_no_feature_map_is_allocated():
    net = Lambda(lambda x, conv: conv(x) + torch.zeros(1, 64, 10**6, 10**6), nn.Conv2d(3, 64, 3, padding=1))
    assert capture(net, (1, 3, 10**6, 10**6)).outputs[0].shape == (1, 64, 10**6, 10**6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "wrap",
    [
        torch.jit.script,
        torch.fx.symbolic_trace,
        nn.DataParallel,
        nn.Module.half,
        partial(nn.Module.to, device="meta"),
        partial(torch.compile, backend="eager"),
    ],
)
def test_wrapped_and_converted_modules(wrap):
    module = wrap(nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True)))
    assert ops(capture(module)) == "Conv BatchNormalization Relu"
    assert all(each.training for each in module.modules())


def test_an_input_may_be_indices():
    assert capture(nn.Embedding(10, 4), (1, 5)).outputs[0].shape == (1, 5, 4)


def test_weights_that_are_computed_are_constants():
    assert ops(capture(nn.utils.parametrizations.spectral_norm(nn.Conv2d(8, 8, 3)))) == "Conv"


def test_capture_of_the_designs_loads_neither_dynamo_nor_sympy():
    code = (
        "import sys, mma_sim\n"
        "for name in 'mmanet', 'lmffnet': mma_sim.load_graph(name, size='64x64', options={'head': 'argmax'})\n"
        "print([name for name in ('torch._dynamo', 'sympy') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_a_graph_file_is_a_line_a_node_and_reads_back_the_same(tmp_path):
    graph = capture(Lambda(lambda x, conv: {"naïve\u2028\n": conv(x).clamp(min=0) * 0.1}, nn.Conv2d(8, 8, 3)))
    path = tmp_path / "net.jsonl"
    path.write_text(graph_to_text(graph))
    assert read_graph_file(path) == graph
    assert len(path.read_text().splitlines()) == 1 + len(graph.nodes)


def test_a_state_dict_is_told_from_a_module_before_a_shape_is_asked_for():
    with pytest.raises(InputError, match="Module, not OrderedDict"):
        mma_sim.estimate(nn.Linear(2, 2).state_dict())
