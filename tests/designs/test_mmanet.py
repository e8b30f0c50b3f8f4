import pytest
import torch
from torch import nn

import mma_sim
from mma_sim.designs import resolved_options
from mma_sim.designs.mmanet import MMANet
from tests.designs.helpers import SMALL_MMANET, convolutions, mac_count, meta_design, parameter_count

FORMS = ["entry1_conv", "entry2_conv", "level2_conv", "level3_conv", "level4_conv"]


def test_totals_are_the_papers_in_binary_and_in_decimal_units():
    module = meta_design("mmanet")
    parameters, macs = parameter_count(module), mac_count(module)
    for mega, giga in ((2**20, 2**30), (1e6, 1e9)):
        assert parameters == pytest.approx(4.6 * mega, rel=0.05)
        assert macs == pytest.approx(6.3 * giga, rel=0.15)
    assert len(convolutions(module)) == pytest.approx(209, rel=0.01)


def test_no_layer_is_wider_than_the_mma():
    assert max(conv.out_channels for conv in convolutions(meta_design("mmanet"))) == 64


def test_the_rule_chooses_the_forms_of_the_papers_table_iii():
    options = resolved_options("mmanet")
    assert [options[form] for form in FORMS] == ["standard", "standard", "dsc", "dsc", "standard"]


def test_forms_follow_the_size_unless_they_are_given():
    # At four times the sides, level 4 is as large as level 2 is in the paper, where DSC wins by far.
    assert resolved_options("mmanet", {"size": "2560x1920"})["level4_conv"] == "dsc"
    assert resolved_options("mmanet", {"size": "2560x1920", "level4_conv": "standard"})["level4_conv"] == "standard"


@pytest.mark.parametrize(("size", "head"), [("640x480", "scores"), ("480x360", "argmax"), ("333x251", "resize")])
def test_all_of_it_is_offloaded(size, head):
    estimate = mma_sim.estimate("mmanet", size=size, options={**SMALL_MMANET, "head": head})
    assert (estimate.complete, estimate.subgraph_count) == (True, 1)


def _layer(channels, out_channels, kernel=1):
    return channels * out_channels * kernel**2 + 2 * out_channels


@pytest.mark.parametrize(
    ("switch", "removed"),
    [
        ("l2_path", 32 * 64),
        ("l3_path", 4 * 64 * 64),
        ("l3_long_path", _layer(128, 64)),
        ("l4_long_path", _layer(128, 64)),
        ("extended_path", _layer(64, 64, 5) + _layer(64, 64, 7) + 64 * 64),
        ("l3_aspp", 3 * (_layer(128, 64) + _layer(1, 64, 3)) + _layer(256, 64)),
        ("l4_aspp", _layer(64, 64) + sum(_layer(64, 64, kernel) for kernel in (3, 3, 3, 5, 7)) + _layer(320, 64)),
    ],
)
def test_an_ablation_removes_its_part_only(switch, removed):
    whole, ablated = (meta_design("mmanet", **SMALL_MMANET, **{switch: value}) for value in (True, False))
    assert parameter_count(whole) - parameter_count(ablated) == removed


@pytest.mark.parametrize("level", [3, 4])
def test_serial_modules_have_the_same_layers_in_one_undilated_chain(level):
    parallel, serial = (
        getattr(meta_design("mmanet", **SMALL_MMANET, **{f"l{level}_serial": value}), f"level{level}").blocks
        for value in (False, True)
    )
    assert len(convolutions(serial)) == len(convolutions(parallel))
    assert {conv.dilation for conv in convolutions(serial)} == {(1, 1)}
    assert "Concat" not in {node.op for node in mma_sim.load_graph(serial, (1, 64, 8, 8)).nodes}


def test_it_learns_at_full_depth_with_the_papers_optimiser():
    torch.manual_seed(0)
    labels = torch.randint(3, (4, 4, 4)).repeat_interleave(8, 1).repeat_interleave(8, 2)
    images = nn.functional.one_hot(labels).permute(0, 3, 1, 2).float()
    module = MMANet(classes=3, head="resize")
    optimiser = torch.optim.SGD(module.parameters(), lr=0.045, momentum=0.9)
    for _ in range(12):
        optimiser.zero_grad()
        scores = module(images)
        nn.functional.cross_entropy(scores, labels).backward()
        optimiser.step()
    assert (scores.argmax(1) == labels).float().mean() > 0.8


def test_fresh_weights_keep_features_where_a_resize_expects_them():
    """A ramp that is downsampled twice and resized back is the same ramp. With a plain 3x3 it shifts 1.5 pixels."""
    module = MMANet(**SMALL_MMANET)
    ramp = torch.arange(32.0).expand(1, 1, 32, 32)
    small = ramp
    for level in (module.level3, module.level4):
        conv = level.down.depthwise.conv
        small = conv(small.expand(-1, conv.in_channels, -1, -1))[:, :1]
    restored = module.to_image_size(small, (32, 32))
    torch.testing.assert_close(restored[..., 2:-2], ramp[..., 2:-2])


def test_fresh_modules_pass_their_input_through():
    module, features = MMANet(), torch.rand(2, 64, 4, 4)
    for level in (module.level3, module.level4):
        assert torch.equal(level.blocks(features), features)
