"""The damage that is estimated for each match, against what the outputs really lose."""

from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn import functional

import mma_sim
from mma_sim.adapting.recovery import DamageMeter, Samples, feed_for, fit_to_original, recover
from mma_sim.adapting.recovery.outputs import Validator
from mma_sim.adapting.recovery.running import unchanged
from mma_sim.transforms.changes import named_changes
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import EditEvaluator
from mma_sim.transforms.pytorch import apply_matches

SHAPE = (1, 3, 32, 32)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def samples():
    """Smooth, as images are."""
    return Samples.of(functional.interpolate(torch.randn(128, 3, 12, 12), SHAPE[2:], mode="bilinear"))


class Block(nn.Module):
    def __init__(self, strength):
        super().__init__()
        self.first, self.second = nn.Conv2d(32, 32, 3, padding=1), nn.Conv2d(32, 32, 1)
        self.second.weight.data *= strength

    def forward(self, features):
        return features + self.second(functional.silu(self.first(features)))


class Network(nn.Module):
    def __init__(self, strengths=(1, 0.2, 4), returns=lambda scores: scores):
        super().__init__()
        self.stem = nn.Conv2d(3, 32, 3, stride=2, padding=1)
        self.blocks = nn.Sequential(*map(Block, strengths))
        self.neck, self.head = nn.Conv2d(32, 32, 1), nn.Conv2d(32, 5, 1)
        self.stem.weight.data *= 5
        self.returns = returns

    def forward(self, image):
        return self.returns(self.head(self.neck(self.blocks(self.stem(image).relu())).relu()))


def matches_of(module, *keys):
    evaluator = EditEvaluator(IndexedNetwork(mma_sim.estimate(module, SHAPE)))
    edits = ((change, edit) for change in named_changes(keys) for edit in change.all_edits(evaluator.network))
    matches = {(change, edit.subject, edit.what): evaluator.evaluate(change, edit) for change, edit in edits}
    return evaluator.network.graph, sorted(
        matches.values(), key=lambda match: evaluator.network.positions[match.edit.subject]
    )


def loss_after_fitting(module, graph, match, meter, samples):
    applied = apply_matches(module, graph, [match], meter.channel_scores)
    fit_to_original(module, applied, samples)
    return Validator(module, samples).loss(applied.module, unchanged)


@pytest.mark.parametrize("key", ["blocks", "relu", "prune"])
def test_damages_are_near_the_loss_that_remains_after_fitting(key, samples):
    module = Network().eval()
    graph, matches = matches_of(module, key)
    matches = [match for match in matches if match.edit.subject.startswith("blocks") and "to 24" not in match.edit.what]
    meter = DamageMeter(module, graph, samples)
    damages = meter.damages(matches)
    assert len(matches) == 3 and damages[1] < damages[0] < damages[2]
    for match, damage in zip(matches, damages, strict=True):
        assert 1 / 3 < damage / loss_after_fitting(module, graph, match, meter, samples) < 4


def test_a_match_has_the_same_damage_alone_as_among_others(samples):
    module = Network().eval()
    graph, matches = matches_of(module, "blocks", "relu")
    meter = DamageMeter(module, graph, samples)
    assert meter.damages(matches) == pytest.approx([meter.damages([match])[0] for match in matches], rel=0.01)


def test_more_layers_take_no_more_passes(samples):
    passes = Counter()
    for depth in (2, 8):
        module = Network([1] * depth, lambda scores, depth=depth: passes.update([depth] * (len(scores) > 1)) or scores)
        graph, matches = matches_of(module.eval(), "relu", "prune")
        assert all(damage > 0 for damage in DamageMeter(module, graph, samples).damages(matches))
    assert passes[2] == passes[8] < 10


@pytest.mark.parametrize(
    "returns",
    [lambda scores: scores, lambda scores: {"maps": (scores, scores.mean(1))}, lambda scores: scores.flatten(2)],
    ids=["scores", "nested", "list that shrinks"],
)
def test_a_smaller_input_does_more_damage(returns, samples):
    module = Network(returns=returns).eval()
    graph, matches = matches_of(module, "input-size")
    matches.sort(key=lambda match: -match.edit.settings["width"])
    damages = DamageMeter(module, graph, samples).damages(matches)
    assert 0 < damages[0] < damages[-1] < 2
    recovery = recover(
        module, apply_matches(module, graph, matches[-1:]), samples, feed_for(graph, matches[-1:]), steps=0
    )
    assert recovery.at_new_size == (graph.outputs[-1].shape != (1, 5, 16, 16))
    assert (recovery.shift.relative_error == 0) == recovery.at_new_size


def test_new_types_do_no_damage_but_coarser_labels_do(samples):
    module = Network(returns=lambda scores: functional.interpolate(scores, scale_factor=2, mode="bilinear")).eval()
    graph, matches = matches_of(module, "uint8-input", "argmax", "argmax-first")
    damages = DamageMeter(module, graph, samples).damages(matches)
    harms = {match.change.key: damage > 0 for match, damage in zip(matches, damages, strict=True)}
    assert harms == {"uint8-input": False, "argmax": False, "argmax-first": True}


def test_recovery_reaches_through_a_new_interface(samples):
    module = Network().eval()
    graph, matches = matches_of(module, "uint8-input", "argmax", "relu")
    recovery = recover(module, apply_matches(module, graph, matches), samples, steps=30)
    errors = [shift.relative_error for shift in (recovery.changed, recovery.fitted, recovery.distilled)]
    assert errors[0] > errors[1] >= errors[2] and recovery.shift.top1_kept > recovery.changed.top1_kept
