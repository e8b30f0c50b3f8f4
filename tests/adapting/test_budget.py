"""`mma_sim.adapt` with a budget, a plan or samples."""

import copy

import pytest
import torch
from torch import nn

import mma_sim
from mma_sim import Budget
from tests.graphs.modules import Lambda
from tests.transforms.test_pytorch import Block, Functional, conv

SHAPE = (1, 3, 96, 128)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def share_of(module, share, shape=SHAPE):
    return Budget(max_time_ms=share * mma_sim.estimate(module, shape).board_time_us / 1e3)


def test_the_module_meets_the_budget_as_planned_and_the_original_stays():
    net = Functional()
    before, budget = copy.deepcopy(net.state_dict()), share_of(net, 0.6)
    result = mma_sim.adapt_with_report(net, SHAPE, budget=budget)
    after = mma_sim.estimate(result.module, SHAPE)
    assert mma_sim.check(after, budget).passed and result.meets_budget and result.needs_training
    assert after.board_time_us == pytest.approx(result.choice.estimate.board_time_us, rel=0.02)
    assert after.offloads_whole and not result.before.offloads_whole
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)


def test_a_stored_plan_makes_the_same_module_and_rebuilds_it(tmp_path):
    net, image = Functional().eval(), torch.randn(SHAPE)
    result = mma_sim.adapt_with_report(net, SHAPE, budget=share_of(net, 0.5))
    result.plan.save(tmp_path / "plan.json")
    rebuilt = mma_sim.apply_changes(Functional().eval(), tmp_path / "plan.json")
    rebuilt.load_state_dict(result.module.state_dict())
    for module in (rebuilt, mma_sim.adapt(net, plan=tmp_path / "plan.json")):
        assert torch.equal(module(image)["out"], result.module(image)["out"])


def test_a_module_that_fits_is_left_as_it_is():
    net = nn.Sequential(nn.Conv2d(64, 64, 3, groups=64), nn.Conv2d(64, 64, 1), nn.SiLU())
    result = mma_sim.adapt_with_report(net, (1, 64, 60, 80), budget=Budget(max_latency_ms=1000))
    assert result.plan.steps == () and not result.needs_training and result.module is not net


def test_a_budget_out_of_reach_is_never_missed_in_silence():
    with pytest.warns(UserWarning, match="misses the budget"):
        mma_sim.adapt(Functional(), SHAPE, budget=Budget(max_latency_ms=0.001))


def test_a_change_of_interface_that_nobody_asked_for_is_announced():
    net = nn.Sequential(conv(3, 16, 1))
    budget = Budget(max_latency_ms=0.8 * mma_sim.estimate(net, (1, 3, 480, 640)).call_time_us / 1e3)
    with pytest.warns(UserWarning, match="needs another interface.*uint8"):
        mma_sim.adapt(net, (1, 3, 480, 640), budget=budget)


def test_keeping_one_block_leaves_the_others_free():
    adapted = mma_sim.adapt(nn.Sequential(Block(3), Block(16), Block(16)), SHAPE, changes="relu", keep="1")
    assert [type(block.act) for block in adapted] == [nn.ReLU, nn.SiLU, nn.ReLU]


def test_a_width_that_forward_spells_out_is_left_and_the_plan_is_made_again():
    def forward(x, first, rest):
        return rest(first(x).relu().view(-1, 128, *x.shape[2:]))

    net = Lambda(forward, conv(3, 128), nn.Sequential(conv(128, 128), nn.ReLU(), conv(128, 4)))
    result = mma_sim.adapt_with_report(net, SHAPE, budget=share_of(net, 0.7), changes=["prune"])
    assert result.meets_budget and result.module.parts[0].out_channels == 128
    assert [(item.subject, "no longer runs" in item.reason) for item in result.plan.left_out] == [("parts.0", True)]


def test_samples_bring_the_outputs_closer():
    net, images = Functional().eval(), torch.randn(40, 3, 16, 16)
    budget = share_of(net, 0.6)
    plain = mma_sim.adapt(net, SHAPE, budget=budget)
    result = mma_sim.adapt_with_report(net, SHAPE, budget=budget, samples=images.split(8))
    unseen = torch.randn(8, 3, 16, 16)
    errors = [(module(unseen)["out"] - net(unseen)["out"]).norm() for module in (plain, result.module)]
    assert result.meets_budget and not result.needs_training and errors[1] < errors[0] / 2
    assert result.recovery.shift.relative_error <= result.recovery.changed.relative_error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": 10}, "must be like"),
        ({"distil_steps": 5}, "needs samples"),
        ({"plan": [], "keep": "stem"}, "chosen already"),
        ({"plan": {"steps": []}}, "is not a plan"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(mma_sim.InputError, match=message):
        mma_sim.adapt(Functional(), SHAPE, **arguments)


def test_a_list_of_single_images_is_as_good_as_their_batch():
    net, images = nn.Sequential(Block(3), Block(16)), torch.randn(6, 3, 16, 16)
    batched, single, labelled = (
        mma_sim.adapt_with_report(net, SHAPE, changes=["relu"], samples=samples).recovery.shift
        for samples in ([images], list(images), [(image, 0) for image in images])
    )
    assert batched == single == labelled
