"""Random changes to a whole batch of images and masks at once, on whichever device holds them.

The host draws a few numbers for each image. The rest is tensor arithmetic of fixed shapes, which a CUDA graph can hold.
"""

import math
from random import Random
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from mma_sim.parsing import Size, parse_size
from mma_sim.training.images import IGNORED, IMAGENET, size_of
from mma_sim.training.recipes import Recipe

# The principal components of ImageNet's RGB values, as (weight, direction): the usual constants of lighting noise.
_LIGHTING = (
    (0.2175, (-0.5675, -0.5808, -0.5836)),
    (0.0188, (0.7192, -0.0045, -0.6948)),
    (0.0045, (0.4009, -0.8140, 0.4203)),
)
_LUMA = (0.299, 0.587, 0.114)
_BOX_SHARES = (0.25, 0.75)  # of the crop's width and of its height

_Number = TypeVar("_Number", float, Tensor)


class AugmentationDraw(NamedTuple, Generic[_Number]):
    """The random numbers of one image, or a tensor of each for a batch."""

    first_x: _Number  # where the centre of the crop's first pixel lies in the image
    step_x: _Number  # image pixels for each pixel of the crop; negative for a mirror image
    first_y: _Number
    step_y: _Number
    brightness: _Number
    contrast: _Number
    saturation: _Number
    red_shift: _Number
    green_shift: _Number
    blue_shift: _Number
    box_left: _Number  # of the part of the crop that another image of the batch fills
    box_right: _Number
    box_top: _Number
    box_bottom: _Number


def crop_size(recipe: Recipe, size: Size) -> Size:
    """The recipe's crop, no larger than the images."""
    return Size(*map(min, parse_size(recipe.crop), size)) if recipe.crop else size


def draw_changes(recipe: Recipe, size: Size, random: Random) -> Tensor:
    """The `AugmentationDraw` for one image of `size`, as a row of numbers."""
    crop, step = crop_size(recipe, size), 1 / random.choice(recipe.scales)
    left, top = (
        random.randint(0, max(0, whole - math.ceil(kept * step))) for whole, kept in zip(size, crop, strict=True)
    )
    mirrored = recipe.flip and random.random() < 0.5
    columns = (left + (crop.width - 0.5) * step, -step) if mirrored else (left + 0.5 * step, step)
    jitters = [random.uniform(1 - recipe.color_jitter, 1 + recipe.color_jitter) for _ in range(3)]
    amounts = [(255 * weight * random.gauss(0, recipe.lighting_noise), direction) for weight, direction in _LIGHTING]
    shifts = [sum(amount * direction[channel] for amount, direction in amounts) for channel in range(3)]
    pastes = random.random() < recipe.paste
    box = (*_span(crop.width, random), *_span(crop.height, random)) if pastes else (0, 0, 0, 0)
    return torch.tensor(AugmentationDraw._make([*columns, top + 0.5 * step, step, *jitters, *shifts, *box]))


def augmented(images: Tensor, masks: Tensor, draws: Tensor, recipe: Recipe) -> tuple[Tensor, Tensor]:
    """Scale, crop, flip, recolour and paste. The images go in as bytes, and come out as floats from 0 to 255.

    Where a crop reaches past its image, it has the mean colour and pixels to ignore.
    """
    size, draw = size_of(images), AugmentationDraw(*draws.T[..., None, None])
    crop = crop_size(recipe, size)
    columns = torch.arange(crop.width, device=images.device)
    rows = torch.arange(crop.height, device=images.device)[:, None]
    x, y = draw.first_x + draw.step_x * columns, draw.first_y + draw.step_y * rows
    outside = (x >= size.width) | (y >= size.height)
    labels = _nearest(masks, x, y).masked_fill_(outside, IGNORED)
    crops = _recolored(_bilinear(images, x, y), draw, recipe)
    for channel, mean in zip(crops.unbind(1), IMAGENET.mean, strict=True):
        channel.masked_fill_(outside, 255 * mean)
    if not recipe.paste:
        return crops, labels
    box = ((draw.box_left <= columns) & (columns < draw.box_right)) & (
        (draw.box_top <= rows) & (rows < draw.box_bottom)
    )
    return torch.where(box[:, None], crops.roll(1, 0), crops), torch.where(box, labels.roll(1, 0), labels)


def _span(length: int, random: Random) -> tuple[int, int]:
    extent = round(length * random.uniform(*_BOX_SHARES))
    start = random.randint(0, length - extent)
    return start, start + extent


def _bilinear(images: Tensor, x: Tensor, y: Tensor) -> Tensor:
    size = size_of(images)
    grid = torch.stack(torch.broadcast_tensors(2 * x / size.width - 1, 2 * y / size.height - 1), dim=-1)
    return functional.grid_sample(images.float(), grid, padding_mode="border", align_corners=False)


def _nearest(masks: Tensor, x: Tensor, y: Tensor) -> Tensor:
    count, height, width = masks.shape
    rows = masks.gather(1, y.long().clamp(max=height - 1).expand(count, -1, width))
    return rows.gather(2, x.long().clamp(max=width - 1).expand(count, y.shape[1], -1))


def _recolored(crops: Tensor, draw: AugmentationDraw[Tensor], recipe: Recipe) -> Tensor:
    """Saturation blends each pixel with its grey, contrast with the crop's mean grey, and brightness with black."""
    if not recipe.color_jitter and not recipe.lighting_noise:
        return crops
    red, green, blue = crops.unbind(1)
    grey = (_LUMA[0] * red).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2])
    gain = draw.brightness * draw.contrast
    mean_part = (draw.brightness - gain) * grey.mean((1, 2), keepdim=True)
    grey_part = torch.addcmul(mean_part, grey, gain * (1 - draw.saturation))
    shifts = torch.stack([draw.red_shift, draw.green_shift, draw.blue_shift], dim=1)
    return crops.mul_((gain * draw.saturation)[:, None]).add_(grey_part[:, None]).add_(shifts).clamp_(0, 255)
