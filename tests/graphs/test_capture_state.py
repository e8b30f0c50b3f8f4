"""In-place operators and views, and the promise that capture leaves a module as it was."""

import copy
import random
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from mma_sim.errors import InputError
from tests.graphs.modules import SHAPE, Lambda, capture, ops


def write_through_a_reshape(x):
    y = x.tanh()
    y.flatten().relu_()
    return y


def write_through_a_transpose(x):
    y = x.tanh()
    y.permute(0, 2, 3, 1).relu_()
    return y


def write_under_a_view(x):
    y = x.tanh()
    view = y[:, :2]
    y.relu_()
    return view


def write_to_a_copy(x):
    y = x.tanh()
    y.clone().relu_()
    y.mT.contiguous().relu_()
    y.mT.reshape(-1).relu_()
    return y


def write_to_both_halves(x):
    first, second = x.tanh().chunk(2, 1)
    return first.relu_() + second.sigmoid_()


def write_to_an_overlap(x):
    y = x.tanh()
    first, second = y[:, :5], y[:, 4:]
    first.relu_()
    return second


def add_to_a_slice(x):
    y = x.tanh()
    y[:, :2] += 1
    return y


def fill_a_buffer(x):
    y = x.new_zeros(1, 16, 12, 18)
    y[:, :8] = x.relu()
    y[:, 8:] = x
    return y


def overwrite(x):
    y = x.tanh()
    y[...] = x.relu()
    return y


def change_the_shape(x):
    y = x.tanh()
    y.squeeze_(0).transpose_(0, 2)
    assert y.shape == (18, 12, 8)
    return y


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (write_through_a_reshape, "Tanh Reshape Relu Reshape"),
        (write_through_a_transpose, "Tanh Transpose Relu Transpose"),
        (write_under_a_view, "Tanh Relu Slice"),
        (write_to_a_copy, "Tanh"),
        (write_to_both_halves, "Tanh Split Relu Sigmoid Add"),
        (write_to_an_overlap, "Tanh Slice Relu ScatterND Slice"),
        (add_to_a_slice, "Tanh Slice Add ScatterND"),
        (fill_a_buffer, "Relu ScatterND ScatterND"),
        (overwrite, "Relu"),
        (change_the_shape, "Tanh Reshape Transpose"),
    ],
)
def test_writes_reach_what_shares_memory_and_nothing_else(forward, expected):
    graph = capture(Lambda(forward))
    assert ops(graph) == expected
    assert graph.outputs[0].shape == forward(torch.zeros(SHAPE)).shape


class Restless(nn.Module):
    """Changes all that it can reach."""

    def __init__(self, fails):
        super().__init__()
        self.conv, self.norm, self.frozen = nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.Dropout().eval()
        self.register_buffer("calls", torch.zeros(()))
        self.plain, self.grid, self.fails = torch.ones(8, 1, 1), None, fails
        self.listed, self.by_size, self.helper = [torch.ones(1)], {}, SimpleNamespace(seen=[])

    def train(self, mode=True):
        super().train(mode)
        self.norm.train()
        return self

    def forward(self, x):
        self.calls += 1
        self.plain.mul_(2)
        self.listed[0].normal_().item()
        self.conv.weight.data = self.conv.weight.data * 0
        self.conv.bias.data.zero_()
        self.conv.requires_grad_(False)
        self.grid = torch.rand(x.shape[2:]) * random.random() * np.random.rand()
        self.by_size[x.shape] = self.last = x
        self.helper.seen.append(x)
        self.register_buffer("late", self.grid)
        self.extra = nn.Conv2d(8, 8, 1)
        y = self.extra(self.norm(self.conv(x))) * self.plain + self.grid * self.listed[0]
        return y.nonzero() if self.fails else y


@pytest.mark.parametrize("fails", [False, True])
def test_the_module_is_left_as_it_was(fails):
    module = Restless(fails)
    values, weights, names = copy.deepcopy(module.state_dict()), list(module.parameters()), set(vars(module))
    generators = torch.get_rng_state(), random.getstate(), np.random.get_state()[1:3]
    with pytest.raises(InputError, match="needs a tensor's values") if fails else nullcontext():
        assert ops(capture(module)) == "Conv InstanceNormalization Conv Mul Add"
    torch.testing.assert_close(module.state_dict(), values, rtol=0, atol=0)
    assert all(now is before and now.requires_grad for now, before in zip(module.parameters(), weights, strict=True))
    assert [each.training for each in module.modules()] == [True, True, True, False]
    assert (set(vars(module)), module.grid, module.by_size, module.helper.seen) == (names, None, {}, [])
    assert (module.plain.sum(), module.listed[0]) == (8, 1)
    assert torch.equal(torch.get_rng_state(), generators[0])
    np.testing.assert_equal((random.getstate(), np.random.get_state()[1:3]), generators[1:])
    assert torch.is_grad_enabled()


def test_a_constant_left_in_a_global_cache_still_works():
    ramp = cache(lambda width: torch.arange(width).float())
    module = Lambda(lambda x: x + ramp(x.size(3)) * ramp(x.size(3))[2].item())
    assert [ops(capture(module)) for _ in range(2)] == ["Add", "Add"]
    assert module(torch.zeros(SHAPE))[0, 0, 0, :3].tolist() == [0, 2, 4]


def test_training_goes_on_after_capture():
    module = nn.Sequential(nn.Conv2d(8, 2, 1), nn.Flatten(), nn.Linear(432, 1))
    loss = module(torch.ones(SHAPE)).sum()
    capture(module)
    loss.backward()
    assert module[2].bias.grad == 1
