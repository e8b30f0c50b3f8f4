"""The PyTorch back end: each kind of edit, in modules that are written in each kind of way."""

import copy
import io
import json
import pickle
from dataclasses import replace

import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

import mma_sim
from mma_sim.errors import InputError
from mma_sim.transforms.changes import CHANGES
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import EditEvaluator, best_together
from mma_sim.transforms.pytorch import apply_matches, obstacle, rebuild
from mma_sim.transforms.pytorch.interface import with_pixel_values
from tests.graphs.modules import Lambda

SHAPE = (1, 3, 96, 128)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def conv(channels, out_channels, kernel=3, stride=1, dilation=1):
    return nn.Conv2d(channels, out_channels, kernel, stride, dilation * (kernel // 2), dilation)


def norm(channels):
    layer = nn.BatchNorm2d(channels)
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return layer


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.norm, self.second = conv(channels, channels), norm(channels), conv(channels, channels)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.second(self.relu(self.norm(self.first(x))))
        out += x
        return self.relu(out)


class Functional(nn.Module):
    """Its activations, gate, dropout and resize are all function calls, and it has a head for training alone."""

    def __init__(self):
        super().__init__()
        self.stem, self.block, self.gate = conv(3, 72, stride=2), Residual(72), conv(72, 72, 1)
        self.head, self.auxiliary = conv(72, 8, 1), conv(72, 8, 1)

    def forward(self, image):
        if image.shape[-1] % 2:
            raise ValueError("the width must be even")
        features = self.block(functional.relu(self.stem(image)))
        gated = functional.silu(features * self.gate(functional.adaptive_avg_pool2d(features, 1)).sigmoid())
        scores = self.head(functional.dropout(gated, 0.5, self.training))
        result = {"out": functional.interpolate(scores, image.shape[2:], mode="bilinear")}
        return result | {"aux": self.auxiliary(features)} if self.training else result


class Case:
    def __init__(self, module, shape=SHAPE):
        self.module, self.shape = module.eval(), shape
        self.network = IndexedNetwork(mma_sim.estimate(module, shape))

    def offered(self, key):
        evaluator, change = EditEvaluator(self.network), CHANGES[key]
        return list(filter(None, (evaluator.evaluate(change, edit) for edit in change.find(self.network))))

    def matches(self, *keys):
        matches = [match for key in keys for match in best_together(self.offered(key)) or self.offered(key)]
        assert {match.change.key for match in matches} == set(keys)
        return matches

    def obstacles(self, key):
        return [obstacle(self.module, self.network.graph, match) for match in self.offered(key)]

    def apply(self, matches, scores=None):
        """The result takes the time that was planned, and its record rebuilds it."""
        applied = apply_matches(self.module, self.network.graph, matches, scores)
        planned = self.network.after([match.edit for match in matches])
        found = mma_sim.estimate(applied.module, planned.graph.inputs[0].shape)
        assert found.call_time_us == pytest.approx(planned.call_time_us, rel=0.02)
        assert (found.macs, found.offloads_whole) == (planned.macs, planned.offloads_whole)
        rebuild(self.module, json.loads(json.dumps(applied.record))).load_state_dict(applied.module.state_dict())
        return applied


@pytest.mark.parametrize("key", ["relu", "attention", "blocks", "prune", "channels", "pool-product", "argmax-first"])
def test_functional_code_takes_each_change_and_still_trains(key):
    case = Case(Functional())
    adapted = case.apply(case.matches(key)).module.train()
    image = torch.randn(3, 3, 32, 48)
    outputs = adapted(image)
    assert set(outputs) == {"out", "aux"} and not torch.equal(outputs["out"], adapted(image)["out"])
    (outputs["out"].sum() + outputs["aux"].sum()).backward()
    assert [name for name, weight in adapted.named_parameters() if weight.grad is None] == []
    assert torch.equal(adapted.eval()(image)["out"], adapted(image)["out"])


@pytest.mark.filterwarnings("ignore")
def test_a_rewritten_module_is_an_ordinary_one():
    case = Case(Functional())
    adapted = case.apply(case.matches("relu", "pool-product", "blocks")).module
    assert isinstance(adapted, Functional) and type(case.module) is Functional
    assert adapted.state_dict().keys() >= {key for key in case.module.state_dict() if not key.startswith("block.")}
    image = torch.randn(SHAPE)
    expected = adapted(image)["out"]
    for twin in (copy.deepcopy(adapted), pickle.loads(pickle.dumps(adapted))):
        assert torch.equal(twin(image=image)["out"], expected)
        nn.init.zeros_(twin.head.weight)
        assert not torch.equal(twin(image)["out"], expected)
    script = io.BytesIO()
    torch.onnx.export(adapted, (image,), script, dynamo=False)
    for model in (script.getvalue(), torch.onnx.export(adapted, (image,)).model_proto.SerializeToString()):
        session = onnxruntime.InferenceSession(model)
        (result,) = session.run(None, {session.get_inputs()[0].name: image.numpy()})
        torch.testing.assert_close(torch.from_numpy(result), expected, atol=1e-4, rtol=1e-4)


def unit(channels, out_channels, kernel=3):
    return nn.Sequential(conv(channels, out_channels, kernel), norm(out_channels), nn.SiLU(inplace=True))


def focus(x):
    return torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1)


def spread_context(x, reduce):
    return torch.cat([x, functional.interpolate(reduce(x[:, :, :1, :1]), x.shape[2:], mode="bilinear")], 1)


EXACT = {
    "merge-series": lambda: nn.Sequential(conv(3, 16), norm(16), conv(16, 8, 1), norm(8)),
    "merge-sum": lambda: Lambda(lambda x, a, b: a(x) + b(x), nn.Sequential(conv(3, 8), norm(8)), conv(3, 8, 1)),
    "merge-parallel": lambda: Lambda(lambda x, a, b: a(x) * b(x), unit(3, 8), unit(3, 8)),
    "space-to-depth": lambda: Lambda(lambda x, layer: layer(focus(x)), unit(12, 16)),
    "pool-chain": lambda: nn.MaxPool2d(5, 1, 2),
    "pool-product": lambda: nn.Sequential(conv(3, 8), nn.AdaptiveAvgPool2d(1)),
    "broadcast": lambda: Lambda(spread_context, conv(3, 8, 1)),
    "pad-kernel": lambda: nn.Sequential(conv(3, 16), nn.ReLU(), nn.Conv2d(16, 16, (3, 1), 1, (1, 0), groups=16)),
}


@pytest.mark.parametrize("key", EXACT)
def test_an_exact_rewrite_keeps_the_outputs_at_any_batch_and_size(key):
    case = Case(EXACT[key]())
    adapted = case.apply(case.matches(key)[:1]).module
    for shape in (SHAPE, (3, *SHAPE[1:]), (2, 3, 40, 24)):
        image = torch.randn(shape)
        torch.testing.assert_close(adapted(image), case.module(image), atol=1e-4, rtol=1e-4)


class Block(nn.Module):
    shared = nn.SiLU()

    def __init__(self, channels):
        super().__init__()
        self.conv, self.act = conv(channels, 16), self.shared

    def forward(self, x):
        return self.act(self.conv(x))


def test_one_activation_shared_by_every_block_changes_block_by_block():
    case = Case(nn.Sequential(Block(3), Block(16), Block(16)))
    assert [node.module_path for node in case.network.nodes("Sigmoid")] == ["0.act", "1.act", "2.act"]
    adapted = case.apply([match for match in case.offered("relu") if not match.edit.subject.startswith("1.")]).module
    assert [type(block.act) for block in adapted] == [nn.ReLU, nn.SiLU, nn.ReLU]
    assert type(Block.shared) is nn.SiLU


def test_a_shared_activation_that_is_no_submodule_changes_block_by_block():
    class Unregistered(Block):
        act = Block.shared

        def __init__(self, channels):
            nn.Module.__init__(self)
            self.conv = conv(channels, 16)

    net, image = nn.Sequential(Unregistered(3), Unregistered(16), Unregistered(16)), torch.randn(SHAPE)
    adapted = mma_sim.adapt(net, SHAPE, changes=["relu"], keep=["1"])
    assert torch.equal(adapted(image), net[2].conv(net[1](net[0].conv(image).relu())).relu())


def test_one_of_two_calls_of_an_activation_can_change():
    first, second, act = conv(3, 16), conv(16, 16), nn.GELU()
    case = Case(Lambda(lambda x, first, second, act: act(second(act(first(x)))), first, second, act))
    image = torch.randn(SHAPE)
    adapted = case.apply(case.offered("relu")[:1]).module
    assert torch.equal(adapted(image), act(second(first(image).relu())))


def test_pruning_keeps_the_channels_that_score_best_through_sums_and_concatenations():
    def forward(x, stem, block, side, depthwise, head):
        return head(depthwise(torch.cat([side(x), block(stem(x).relu())], 1)))

    depthwise = nn.Sequential(nn.Conv2d(80, 80, 3, 1, 1, groups=80), norm(80), nn.PReLU(80))
    case = Case(Lambda(forward, conv(3, 72), Residual(72), conv(3, 8), depthwise, conv(80, 4, 1)))
    (match,) = [match for match in case.offered("channels") if match.edit.subject == "parts.0"]
    (width,) = set(match.edit.widths.values())
    scores = torch.rand(72)
    kept = sorted(scores.topk(width).indices.tolist())
    applied = case.apply([match], {"parts.0": scores, "parts.1.second": scores})
    assert applied.kept_outputs["parts.1"] == kept
    assert applied.kept_outputs["parts.3"] == [*range(8), *(8 + index for index in kept)]

    dropped, (_, block, _, _, head) = torch.tensor(sorted(set(range(72)) - set(kept))), case.module.parts
    with torch.no_grad():
        block.first.weight[:, dropped] = head.weight[:, 8 + dropped] = 0
        image = torch.randn(2, 3, 16, 16)
        torch.testing.assert_close(applied.module(image), case.module(image), atol=1e-5, rtol=1e-5)


def test_pruning_keeps_the_largest_weights_by_default_and_follows_a_frozen_norm():
    from torchvision.ops import FrozenBatchNorm2d

    net = nn.Sequential(conv(3, 72), FrozenBatchNorm2d(72), nn.ReLU(), conv(72, 4))
    net[0].weight.data[:8] *= 1e-3
    case = Case(net)
    applied = case.apply(case.matches("channels"))
    assert set(applied.kept_outputs["0"]).isdisjoint(range(8))
    assert applied.module[1].running_var.shape == (applied.module[0].out_channels,)


@pytest.mark.parametrize(
    "enlarge",
    [
        lambda x, image: functional.interpolate(x, image.shape[2:], mode="bilinear"),
        lambda x, image: functional.interpolate(x, scale_factor=2, mode="bilinear"),
    ],
)
def test_a_larger_output_stride_keeps_the_weights_and_the_outputs_size(enlarge):
    dilated = [layer for _ in range(2) for layer in (conv(64, 64, dilation=2), nn.ReLU())]
    body = nn.Sequential(conv(3, 64, stride=2), nn.ReLU(), *dilated, conv(64, 8, 1))
    case = Case(Lambda(lambda x, body: enlarge(body(x), x), body))
    assert case.obstacles("output-stride") == [None]
    adapted = case.apply(case.matches("output-stride")).module
    torch.testing.assert_close(adapted.state_dict(), case.module.state_dict())
    assert adapted(torch.randn(2, 3, 32, 64)).shape == (2, 8, 32, 64)


def test_bytes_in_and_labels_out_wrap_the_same_network():
    case, mean, std = Case(Functional()), (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)
    matches = [
        replace(match, edit=with_pixel_values(match.edit, mean, std)) for match in case.matches("uint8-input", "argmax")
    ]
    applied = case.apply(matches)
    pixels = torch.randint(256, SHAPE, dtype=torch.uint8)
    scores = case.module((pixels / 255 - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1))["out"]
    for module in (applied.module, rebuild(case.module, applied.record)):
        labels = module(pixels)["out"]
        assert labels.dtype == torch.uint8 and (labels == scores.argmax(1, keepdim=True)).float().mean() > 0.999
    assert applied.module.network.state_dict().keys() == case.module.state_dict().keys()


def branching(x, layer):
    return functional.silu(layer(x if x.shape[2] > 64 else x * 2))


def overwriting(x, layer):
    y = layer(x)
    functional.silu(y, inplace=True)
    return y + 1


class Remembering(nn.Module):
    def forward(self, x):
        self.last = functional.silu(x)
        return self.last + 1


def twice(x, block):
    return block(block(x))


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (Lambda(branching, conv(3, 8)), "Lambda.forward() branches on a tensor or its shape"),
        (Lambda(overwriting, conv(3, 8)), "in-place"),
        (Remembering(), "stores a tensor"),
        (
            Lambda(twice, Lambda(lambda x, layer: functional.silu(layer(x)), conv(3, 3))),
            "parts.0 (Lambda) runs 2 times",
        ),
    ],
)
def test_an_obstacle_says_why(module, reason):
    case = Case(module)
    assert all(reason in why for why in case.obstacles("relu"))
    with pytest.raises(InputError, match="cannot take the changes"):
        case.apply(case.offered("relu")[:1])


def test_only_an_adaptive_pool_with_even_windows_is_rewritten_exactly():
    assert Case(nn.AdaptiveAvgPool2d(2), (1, 8, 15, 20)).obstacles("pool-product") == [None]
    assert "not be exact" in Case(nn.AdaptiveAvgPool2d(3), (1, 8, 15, 20)).obstacles("pool-product")[0]


def test_an_input_size_that_forward_does_not_follow_is_an_obstacle():
    def forward(x, layer):
        assert x.shape[2] == 256, "made for 256 rows"
        return layer(x)

    assert (
        "made for 256 rows" in Case(Lambda(forward, conv(3, 8, stride=2)), (1, 3, 256, 256)).obstacles("input-size")[0]
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: entry["layers"]["layers"][0].update(op="__import__"),
        lambda entry: entry["layers"]["layers"][0].update(op="Conv", operands=[0, {"shape": [10**5] * 4}]),
        lambda entry: entry["forward"].update(of="nowhere"),
        lambda entry: entry["forward"].update(removed=["no_such_step"]),
        lambda entry: entry["forward"].pop("arguments"),
    ],
)
def test_a_damaged_record_is_refused(damage):
    case = Case(Functional())
    record = json.loads(json.dumps(case.apply(case.matches("relu")).record))
    damage(record[0])
    with pytest.raises(InputError, match="does not fit this module"):
        rebuild(Functional(), record)
