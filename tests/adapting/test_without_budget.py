import copy
import json

import pytest
import torch
from torch import nn

import mma_sim
from mma_sim.cost_models.conv_forms import choose_conv_form
from mma_sim.errors import InputError
from tests.graphs.modules import Lambda, capture, ops

SHAPE = (1, 64, 60, 80)
ALWAYS_STANDARD = {"min_saving": 0.99}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def trained_norm(channels):
    norm = nn.BatchNorm2d(channels)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return norm


def dsc(*between, channels=64):
    return nn.Sequential(nn.Conv2d(64, channels, 3, 1, 2, 2, groups=64), *between, nn.Conv2d(channels, 32, 1))


def wide_net():
    return nn.Sequential(nn.Conv2d(64, 256, 1), nn.PReLU(256), nn.Conv2d(256, 256, 3, padding=1), trained_norm(256))


def outline(plan):
    return [(entry["change"], *entry["modules"]) for entry in plan]


def kinds(module):
    return " ".join(type(layer).__name__ for layer in module.children())


def test_only_rectifiers_that_do_not_fuse_become_relu():
    layers = nn.PReLU(64), nn.SiLU(True), nn.GELU(), nn.LeakyReLU(), nn.Hardswish(), nn.ReLU6(), nn.Sigmoid()
    assert kinds(mma_sim.adapt(nn.Sequential(*layers), SHAPE)) == "ReLU " * 5 + "ReLU6 Sigmoid"


def test_the_copy_is_faster_and_keeps_the_other_weights_and_the_original():
    net = wide_net()
    before, generator = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    adapted = mma_sim.adapt(net, SHAPE)
    assert kinds(adapted) == "Conv2d ReLU Sequential BatchNorm2d"
    assert mma_sim.estimate(adapted, SHAPE).time_us < mma_sim.estimate(net, SHAPE).time_us
    assert torch.equal(adapted[0].weight, net[0].weight) and torch.equal(adapted[3].running_var, net[3].running_var)
    assert torch.equal(torch.get_rng_state(), generator)
    adapted(torch.randn(2, 64, 4, 4)).square().sum().backward()
    assert all(weight.grad is not None for weight in adapted.parameters())
    torch.optim.SGD(adapted.parameters(), lr=1).step()
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(("channels", "out_channels", "stride"), [(3, 16, 2), (8, 32, 1), (64, 64, 1), (256, 256, 1)])
def test_each_layer_ends_in_the_form_that_the_rule_gives(channels, out_channels, stride):
    shape = (1, channels, 60, 80)
    standard = nn.Sequential(nn.Conv2d(channels, out_channels, 3, stride, 1))
    separable = mma_sim.apply_changes(standard, [{"change": "dsc", "modules": ["0"]}])
    expected = {"standard": 1, "dsc": 2}[choose_conv_form("80x60", channels, out_channels, stride).decision]
    counts = [mma_sim.estimate(mma_sim.adapt(net, shape), shape).layer_count for net in (standard, separable)]
    assert counts == [expected, expected]


@pytest.mark.parametrize("channels", [64, 128])
def test_a_merged_dsc_computes_the_same(channels):
    net = dsc(trained_norm(channels), channels=channels).eval()
    adapted = mma_sim.apply_changes(net, [{"change": "standard", "modules": ["0", "1", "2"]}])
    assert kinds(adapted) == "Identity Identity Conv2d" and not adapted[2].training
    x = torch.randn(1, 64, 9, 9)
    torch.testing.assert_close(adapted(x), net(x), atol=1e-5, rtol=1e-5)


def test_what_lies_inside_a_dsc_goes_with_it():
    net = dsc(nn.BatchNorm2d(64), nn.SiLU())
    assert outline(mma_sim.plan_changes(net, SHAPE, **ALWAYS_STANDARD)) == [("standard", *"0123")]


def test_a_separable_convolution_is_separated_exactly():
    conv = nn.Conv2d(4, 6, 3, 2, 1, padding_mode="reflect")
    conv.weight.data = torch.randn(6, 4, 1, 1) * torch.randn(4, 3, 3)
    x = torch.randn(1, 4, 9, 9)
    separated = mma_sim.apply_changes(conv, [{"change": "dsc", "modules": [""]}])
    assert [weight.numel() for weight in separated.parameters()] == [4 * 9, 6 * 4, 6]
    torch.testing.assert_close(separated(x), conv(x), atol=1e-4, rtol=1e-4)


VERSION_1 = [{"change": "relu", "modules": ["1"]}, {"change": "dsc", "modules": ["2"]}]


@pytest.mark.parametrize("is_version_1", [False, True])
def test_a_stored_plan_rebuilds_the_module_for_its_checkpoint(is_version_1):
    plan = VERSION_1 if is_version_1 else json.loads(json.dumps(mma_sim.plan_changes(wide_net(), SHAPE)))
    assert outline(plan) == [("relu", "1"), ("dsc", "2")]
    trained, rebuilt = mma_sim.adapt(wide_net(), SHAPE), mma_sim.apply_changes(wide_net(), plan)
    assert [key for key in rebuilt.state_dict() if key.startswith("2.")] == [
        "2.depthwise.weight",
        "2.pointwise.weight",
        "2.pointwise.bias",
    ]
    rebuilt.load_state_dict(trained.state_dict())
    x = torch.randn(1, 64, 4, 4)
    assert torch.equal(rebuilt(x), trained(x))


@pytest.mark.parametrize(
    ("choice", "expected"),
    [({"changes": "ReLU"}, ["1"]), ({"changes": ["dsc"]}, ["2"]), ({"keep": "2"}, ["1"]), ({"keep": ["*"]}, [])],
)
def test_changes_can_be_chosen(choice, expected):
    assert [change["modules"][0] for change in mma_sim.plan_changes(wide_net(), SHAPE, **choice)] == expected


def test_what_replaces_a_frozen_layer_is_frozen():
    assert not any(each.requires_grad for each in mma_sim.adapt(wide_net().requires_grad_(False), SHAPE).parameters())


def test_a_module_with_no_weights_can_be_adapted():
    with torch.device("meta"):
        net = nn.Sequential(nn.Conv2d(64, 8, 1), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 1))
    assert kinds(mma_sim.adapt(net, SHAPE, changes="exact")) == "Identity Identity Conv2d"


def test_a_shared_layer_stays_shared():
    conv = nn.Conv2d(256, 256, 3, padding=1)
    adapted = mma_sim.adapt(nn.Sequential(conv, nn.ReLU(), conv), (1, 256, 60, 80))
    assert adapted[0] is adapted[2] and kinds(adapted[0]) == "Conv2d Conv2d"


def test_a_dsc_is_merged_around_a_shared_or_a_functional_activation():
    relu, (depthwise, pointwise) = nn.ReLU(), dsc()
    shared_between = nn.Sequential(dsc(relu), relu)
    function_between = Lambda(lambda x, first, second: second(first(x).relu()).relu(), depthwise, pointwise)
    for net in (shared_between, function_between):
        adapted = mma_sim.adapt(net, SHAPE, **ALWAYS_STANDARD)
        assert ops(capture(adapted, SHAPE)) == "Conv Relu"
        assert [tuple(weight.shape) for weight in adapted.parameters()] == [(32, 64, 3, 3), (32,)]


def test_a_version_1_plan_changes_a_shared_activation_everywhere():
    act = nn.SiLU()
    net = nn.Sequential(nn.Sequential(act), nn.Sequential(act))
    rebuilt = mma_sim.apply_changes(net, [{"change": "relu", "modules": ["0.0"]}])
    assert [kinds(block) for block in rebuilt] == ["ReLU", "ReLU"]


def test_no_change_sends_a_layer_to_the_arm_cores():
    patches = nn.Conv2d(256, 256, 4, stride=4)  # TIDL has no depthwise 4x4
    assert mma_sim.plan_changes(patches, (1, 256, 64, 64), min_saving=0) == []


def test_a_change_that_breaks_forward_is_left_out_with_the_reason():
    def forward(x, conv, act):
        return act(conv(x) * conv.out_channels)

    result = mma_sim.adapt_with_report(Lambda(forward, nn.Conv2d(256, 256, 3), nn.SiLU()), (1, 256, 60, 80))
    assert kinds(result.module.parts) == "Conv2d ReLU"
    ((change, subject, reason),) = result.plan.left_out
    assert (change, subject) == ("dsc", "parts.0") and "out_channels" in reason


def test_lmffnet_in_half_the_time_and_wholly_offloaded():
    shape = (1, 3, 480, 640)
    original = mma_sim.estimate("lmffnet")
    switched = mma_sim.build_design("lmffnet", {"ffm": False, "dilation": False})
    adapted = mma_sim.estimate(mma_sim.adapt(switched, shape), shape)
    assert adapted.offloads_whole and not original.offloads_whole
    assert adapted.time_us <= original.time_us / 2
    assert adapted.outputs[0].shape == original.outputs[0].shape


@pytest.mark.parametrize(
    ("choice", "message"), [({"changes": ["dcs"]}, "unknown change 'dcs'"), ({"keep": "head"}, "unknown submodule")]
)
def test_a_bad_choice_is_named(choice, message):
    with pytest.raises(InputError, match=message):
        mma_sim.adapt(wide_net(), SHAPE, **choice)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"change": "dsc", "modules": ["9"]}, "does not fit"),
        ({"change": "dsc", "modules": ["1"]}, "does not fit"),
        ({"change": "relu", "modules": ["0"]}, "does not fit"),
        ({"change": "standard", "modules": ["0", "2"]}, "does not fit"),
        ("dsc", "a plan lists entries"),
    ],
)
def test_a_plan_for_another_module_is_refused(entry, message):
    with pytest.raises(InputError, match=message):
        mma_sim.apply_changes(wide_net(), [entry])


@pytest.mark.filterwarnings("ignore")
def test_only_a_python_module_can_be_adapted():
    scripted = torch.jit.script(nn.Sequential(nn.Conv2d(64, 64, 3, padding=1)))
    for model, message in ((scripted, "TorchScript module cannot be changed"), ("lmffnet", "see build_design")):
        with pytest.raises(mma_sim.InputError, match=message):
            mma_sim.adapt(model, (1, 64, 60, 80))
