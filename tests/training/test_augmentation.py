from random import Random

import pytest
import torch
from torchvision.transforms.v2 import functional

from mma_sim import load_recipe
from mma_sim.parsing import Size
from mma_sim.training.augmentation import AugmentationDraw, augmented, draw_changes
from mma_sim.training.batches import Pairs, training_batches
from mma_sim.training.images import size_of
from mma_sim.training.layouts import open_data_set
from tests.training.tiny import COLOURS, scene

NOTHING = {"scales": [1], "flip": False, "color_jitter": 0}


def scenes(count):
    images, masks = (
        torch.stack([torch.from_numpy(each) for each in part])
        for part in zip(*(scene(seed, 64, 48) for seed in range(count)), strict=True)
    )
    return images.permute(0, 3, 1, 2), masks


def draws_for(images, recipe):
    return torch.stack([draw_changes(recipe, size_of(images), Random(seed)) for seed in range(len(images))])


@pytest.mark.parametrize(("scale", "paste"), [(0.5, 0), (1, 0), (2, 0), (1.5, 0.9)])
def test_image_and_mask_move_together(scale, paste):
    recipe = load_recipe(scales=[scale], color_jitter=0, crop="48x40", paste=paste)
    masks, colours = scenes(8)[1], torch.tensor(COLOURS)
    images = colours[masks.long()].permute(0, 3, 1, 2).byte()
    crops, labels = augmented(images, masks, draws_for(images, recipe), recipe)
    seen = (crops.permute(0, 2, 3, 1)[..., None, :] - colours).abs().sum(-1).argmin(-1)
    assert labels.shape == (8, 40, 48)
    assert (labels != 255).sum((1, 2)).tolist() == [32 * 24 if scale == 0.5 else 48 * 40] * 8
    assert (seen == labels)[labels != 255].float().mean() > 0.97


def test_a_mirror_image_is_exact_and_about_half_are():
    recipe, (images, masks) = load_recipe(**NOTHING | {"flip": True}), scenes(16)
    draws = draws_for(images, recipe)
    crops, labels = augmented(images, masks, draws, recipe)
    mirrored = AugmentationDraw(*draws.T).step_x < 0
    assert 4 <= mirrored.sum() <= 12
    assert torch.equal(labels, torch.where(mirrored[:, None, None], masks.flip(-1), masks))
    assert torch.equal(crops.round().byte(), torch.where(mirrored[:, None, None, None], images.flip(-1), images))


def test_colour_jitter_is_torchvisions():
    recipe, (images, masks) = load_recipe(**NOTHING | {"color_jitter": 0.3}), scenes(4)
    images = images // 3 + 60  # so that no step clips
    draws = draws_for(images, recipe)
    crops, labels = augmented(images, masks, draws, recipe)
    assert torch.equal(labels, masks)
    for image, crop, row in zip(images, crops, draws.tolist(), strict=True):
        draw = AugmentationDraw(*row)
        expected = functional.adjust_contrast(functional.adjust_saturation(image / 255, draw.saturation), draw.contrast)
        torch.testing.assert_close(
            crop, 255 * functional.adjust_brightness(expected, draw.brightness), rtol=0, atol=0.1
        )


def test_lighting_noise_shifts_each_channel_as_a_whole():
    recipe, (images, masks) = load_recipe(**NOTHING, lighting_noise=0.1), scenes(4)
    shifts = augmented(images, masks, draws_for(images, recipe), recipe)[0] - images
    assert shifts.abs().mean() > 0.5
    assert shifts.std((2, 3)).max() < 0.01


def test_a_pasted_box_comes_from_the_image_before():
    recipe = load_recipe(**NOTHING, paste=0.5)
    masks = torch.arange(12, dtype=torch.uint8)[:, None, None].expand(12, 48, 64)
    images = masks[:, None].expand(12, 3, 48, 64)
    labels = augmented(images, masks, draws_for(images, recipe), recipe)[1]
    pasted = labels != masks
    assert torch.equal(labels[pasted], masks.roll(1, 0)[pasted])
    shares = [share for share in pasted.float().mean((1, 2)).tolist() if share]
    assert 2 <= len(shares) <= 10 and all(1 / 16 <= share <= 9 / 16 for share in shares)


def test_streamed_resident_and_shared_batches_are_the_same(tiny):
    recipe = load_recipe(tiny.recipe, epochs=2)
    pairs = Pairs(open_data_set(tiny.data).split("train"), Size(24, 16), resize_masks=True)
    streamed = list(training_batches(pairs, recipe, seed=3, first_epoch=1))
    pairs.hold_on(torch.device("cpu"))
    resident = list(training_batches(pairs, recipe, seed=3, first_epoch=1))
    second_process = list(training_batches(pairs, recipe, seed=3, first_epoch=2, process=1, processes=2))
    assert len(streamed) == 8
    torch.testing.assert_close(streamed, resident)
    torch.testing.assert_close(second_process, [[part[1::2] for part in batch] for batch in resident[4:]])
    assert not torch.equal(resident[0].draws, resident[4].draws)
