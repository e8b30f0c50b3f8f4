"""Recovery from unlabelled samples, on small modules that are changed by hand."""

from copy import deepcopy
from itertools import repeat
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from mma_sim.adapting.recovery import DamageMeter, Samples, distil, fit_to_original, output_shift
from mma_sim.adapting.recovery.least_squares import SampledPositions, windows
from mma_sim.adapting.recovery.outputs import output_loss, random_projection
from mma_sim.errors import InputError
from mma_sim.graphs.capture import capture_module
from mma_sim.parsing import Size
from mma_sim.training.images import Normalization

SHAPE = (1, 3, 16, 16)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def samples():
    return Samples.of(torch.randn(64, *SHAPE[1:]))


def with_twins(width=8):
    """The second half of the first layer's channels repeat the first half, three times as large."""
    module = nn.Sequential(
        nn.Conv2d(3, width, 3, padding=1, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
        nn.Conv2d(width, 6, 3, padding=1, bias=False),
        nn.BatchNorm2d(6),
        nn.ReLU(inplace=True),
        nn.Conv2d(6, 5, 1),
    )
    module[0].weight.data[width // 2 :] = 3 * module[0].weight.data[: width // 2]
    module[6].weight.data *= 10
    return module.eval()


def narrowed(module, kept):
    result = with_twins(len(kept))
    state = {key: value[kept] if key[0] in "01" and value.ndim else value for key, value in module.state_dict().items()}
    result.load_state_dict(state | {"3.weight": state["3.weight"][:, kept]})
    return SimpleNamespace(module=result, kept_outputs=dict.fromkeys("012", kept))


class Heads(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), activation)
        self.boxes, self.scores = nn.Conv2d(8, 4, 1), nn.Conv2d(8, 2, 1)

    def forward(self, image):
        features = self.body(image)
        return {"boxes": 100 * self.boxes(features), "more": (self.scores(features), None)}


class Labels(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, image):
        return self.network(image).argmax(1)


def channel_scores(module, samples):
    return DamageMeter(module, capture_module(module, {"": SHAPE}, "twins"), samples).channel_scores


def same_state(first, second):
    return all(torch.equal(value, second.state_dict()[key]) for key, value in first.state_dict().items())


def test_scores_keep_one_of_each_pair_of_twins(samples):
    module = with_twins()
    scores = channel_scores(module, samples)
    assert sorted((scores["0"].topk(4).indices % 4).tolist()) == [0, 1, 2, 3]
    assert set(scores) == {"0", "3"}


def test_scores_see_past_large_weights_that_nothing_reads(samples):
    module = with_twins()
    module[3].weight.data[2] *= 50
    module[6].weight.data[:, 2] = 0
    assert channel_scores(module, samples)["3"].argmin() == 2


def test_the_fit_makes_up_for_channels_that_follow_from_the_others(samples):
    module = with_twins().train()
    before, applied = deepcopy(module), narrowed(module, [0, 1, 2, 3])
    assert output_shift(module, applied.module, samples).relative_error > 0.3
    assert fit_to_original(module, applied, samples)
    shift = output_shift(module, applied.module, samples)
    assert shift.relative_error < 0.01 and shift.top1_kept > 0.99
    assert module.training and same_state(module, before)


def test_the_fit_finds_the_weights_of_a_replacement_for_a_layer_and_its_norm(samples):
    module = with_twins()
    module[4].running_mean.normal_()
    adapted = deepcopy(module)
    adapted[3], adapted[4] = nn.Identity(), nn.Sequential(nn.Identity(), nn.Conv2d(8, 6, 3, padding=1))
    assert fit_to_original(module, SimpleNamespace(module=adapted, kept_outputs={}), samples)
    assert output_shift(module, adapted, samples).relative_error < 0.02


def test_a_fit_that_would_do_harm_is_not_kept(samples):
    """The channels are in another order, so each layer is fitted to the wrong one, and the last cannot be set."""
    module = with_twins()
    adapted = deepcopy(module)
    adapted[3].weight.data = adapted[3].weight.data.flip(0)
    adapted[6].weight.data = adapted[6].weight.data.flip(1)
    nn.utils.parametrizations.weight_norm(adapted[6])
    before = deepcopy(adapted)
    assert not fit_to_original(module, SimpleNamespace(module=adapted, kept_outputs={}), samples)
    assert same_state(adapted, before)


def test_batch_norm_statistics_follow_the_adapted_input(samples):
    module = nn.Sequential(nn.Identity(), nn.BatchNorm2d(3)).eval()
    adapted = deepcopy(module)
    adapted[0] = nn.AvgPool2d(1, divisor_override=2)
    assert fit_to_original(module, SimpleNamespace(module=adapted, kept_outputs={}), samples)
    assert adapted[1].running_var.tolist() == pytest.approx([0.25] * 3, abs=0.01)


def test_the_fit_reads_no_more_of_many_samples_than_of_fewer():
    module, reads = with_twins(), []

    def load():
        reads[-1] += 1
        return {"": torch.randn(SHAPE)}

    for count in (2_000, 200_000):
        reads.append(0)
        fit_to_original(module, narrowed(module, [0, 1, 2, 3]), Samples((load,) * count))
    assert reads[0] == reads[1]


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(4, 6, 3, stride=2, padding=1, bias=False),
        nn.Conv2d(4, 6, (1, 3), dilation=2, padding="same", groups=2, bias=False),
        nn.Conv2d(4, 4, 3, groups=4, bias=False),
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="replicate", bias=False),
    ],
    ids=str,
)
def test_windows_times_weights_are_the_layers_output(layer):
    source = torch.randn(3, 4, 9, 11)
    output = layer(source)
    positions = SampledPositions.drawn(3, output.shape[2:], 50, torch.Generator().manual_seed(0))
    weights = layer.weight.view(layer.groups, layer.out_channels // layer.groups, -1)
    products = windows(layer, source, output.shape[2:], positions) @ weights.mT
    assert torch.allclose(products.transpose(0, 1).flatten(1), positions.rows(layer, output), atol=1e-5)


def test_distilling_recovers_nested_outputs_of_any_scale(samples):
    module = Heads(nn.SiLU()).eval()
    adapted, before = deepcopy(module), deepcopy(module)
    adapted.body[2] = nn.ReLU()
    first = output_shift(module, adapted, samples)
    with torch.no_grad():  # as a caller's own code may be
        assert distil(module, adapted, samples, steps=100)
    assert output_shift(module, adapted, samples).relative_error < 0.8 * first.relative_error
    assert first.top1_kept is None and same_state(module, before)


def test_distilling_leaves_a_dead_filter_dead(samples):
    """Pretrained networks have them. The batch norm behind one multiplies whatever it gives by 1 / sqrt(eps)."""
    module = Heads(nn.SiLU()).eval()
    module.body[0].bias = None
    module.body[0].weight.data[0], module.body[1].running_var[0] = 1e-12, 0
    adapted = deepcopy(module)
    adapted.body[2] = nn.ReLU()
    assert distil(module, adapted, samples, steps=30)
    assert adapted.body[0].weight[0].abs().max() < 1e-10


def test_distilling_keeps_the_first_state_if_none_is_better(samples):
    module = with_twins()
    adapted = deepcopy(module)
    assert not distil(module, adapted, samples, steps=5)
    assert same_state(module, adapted)


def test_a_module_that_ends_in_argmax_is_recovered_through_its_scores(samples):
    module = with_twins()
    original, adapted = Labels(module), Labels(narrowed(module, [0, 1, 2, 3]).module)
    first = output_shift(original, adapted, samples)
    assert distil(original, adapted, samples, steps=40)
    assert output_shift(original, adapted, samples).relative_error < first.relative_error


def test_the_shift_is_that_of_the_held_out_samples():
    samples = Samples.of(torch.tensor([[3.0, 4.0]] * 16))
    swap = nn.Linear(2, 2, bias=False)
    swap.weight.data = torch.tensor([[0.0, 1.0], [1.0, 0.0]])
    shift = output_shift(nn.Identity(), swap, samples)
    assert (shift.relative_error, shift.top1_kept) == (pytest.approx(2**0.5 / 5), 0)
    assert str(shift) == "the outputs moved by 28.3% and 0.0% of the top-1 answers are the same, on 2 held-out samples"


def test_a_projection_of_a_small_change_gives_its_loss_on_average():
    scores, change, generator = torch.randn(1, 5, 4, 4), 0.01 * torch.randn(1, 5, 4, 4), torch.Generator()
    scores.requires_grad_()
    gradients = [torch.autograd.grad(random_projection({"out": scores}, generator), scores)[0] for _ in range(1000)]
    estimate = np.mean([float((gradient * change).sum()) ** 2 for gradient in gradients])
    loss = output_loss({"out": scores.detach()}, {"out": scores.detach() + change})
    assert estimate == pytest.approx(float(loss), rel=0.15)


def test_the_three_parts_share_no_sample():
    samples = Samples.of([(torch.arange(8.0).view(8, 1) + 8 * number, "labels") for number in range(5)])
    parts = samples.held_out, samples.validation, samples.fitting
    assert sorted(int(value) for part in parts for batch in part.batches() for value in batch[""]) == list(range(40))


def test_an_endless_iterable_is_cut_short():
    assert len(Samples.of(repeat(torch.zeros(512, 2)))) == 4096


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (torch.zeros(3, 2), "at least 4 samples"),
        ("images", "not a str"),
        ([np.zeros((4, 2))], "must be a tensor"),
        ([torch.zeros(4, 2), torch.zeros(4, 3)], "one shape, not 2 and 3"),
        (torch.full((4, 2), torch.nan), "NaN"),
    ],
)
def test_bad_samples_are_refused(batches, message):
    with pytest.raises(InputError, match=message):
        Samples.of(batches)


def test_samples_that_do_not_suit_the_module_are_refused():
    with pytest.raises(InputError, match="fails on a batch of samples of 1x1x8x8"):
        output_shift(with_twins(), with_twins(), Samples.of(torch.zeros(8, 1, 8, 8)))


@pytest.mark.parametrize(
    "folders",
    [["."], ["images", "masks"], ["train", "test"], ["images/train", "images/val"], ["train", "trainannot", "other"]],
    ids=str,
)
def test_only_a_folders_training_images_are_read(tmp_path, folders):
    for folder, grey in zip(folders, (255, 0, 0), strict=False):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for number in range(10):
            Image.new("L", (9, 7), grey).save(tmp_path / folder / f"{number}.png")
    samples = Samples.from_folder(tmp_path, Size(6, 4), Normalization((0.5,) * 3, (0.25,) * 3))
    images = samples.batch(range(len(samples)))[""]
    assert images.shape[1:] == (3, 4, 6) and len(images) >= 9 and (images == 2).all()


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        Samples.from_folder(tmp_path, Size(8, 8))
