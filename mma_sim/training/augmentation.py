"""Random changes to one image and its mask, on whichever device holds them."""

from random import Random

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional

from mma_sim.parsing import Size, parse_size
from mma_sim.training.images import IGNORED, IMAGENET, resize_image, resize_mask, size_of
from mma_sim.training.recipes import Recipe

# The principal components of ImageNet's RGB values, as (weight, direction): the usual constants of lighting noise.
_LIGHTING = (
    (0.2175, (-0.5675, -0.5808, -0.5836)),
    (0.0188, (0.7192, -0.0045, -0.6948)),
    (0.0045, (0.4009, -0.8140, 0.4203)),
)
_JITTERS = (functional.adjust_brightness, functional.adjust_contrast, functional.adjust_saturation)


def crop_size(recipe: Recipe, size: Size) -> Size:
    """The recipe's crop, no larger than the images."""
    return Size(*map(min, parse_size(recipe.crop), size)) if recipe.crop else size


def augmented(image: Tensor, mask: Tensor, recipe: Recipe, random: Random) -> tuple[Tensor, Tensor]:
    """Scale, crop, flip and recolour. The random numbers come from the host, so a GPU never has to be waited for."""
    crop = crop_size(recipe, size_of(image))
    image, mask = _scaled_window(image, mask, crop, random.choice(recipe.scales), random)
    image = _recolored(image, recipe, random)
    image, mask = _padded(image, mask, crop)
    if recipe.flip and random.random() < 0.5:
        return functional.horizontal_flip(image), functional.horizontal_flip(mask)
    return image, mask


def _scaled_window(image: Tensor, mask: Tensor, crop: Size, scale: float, random: Random) -> tuple[Tensor, Tensor]:
    """A random crop of the scaled image. Cutting first and scaling after spares the pixels outside it."""
    size = size_of(image)
    scaled = Size(*(max(1, min(wanted, round(side * scale))) for wanted, side in zip(crop, size, strict=True)))
    width, height = (max(1, min(side, round(kept / scale))) for kept, side in zip(scaled, size, strict=True))
    left, top = random.randint(0, size.width - width), random.randint(0, size.height - height)
    window = (..., slice(top, top + height), slice(left, left + width))
    return resize_image(image[window], scaled), resize_mask(mask[window], scaled)


def _recolored(image: Tensor, recipe: Recipe, random: Random) -> Tensor:
    if recipe.color_jitter:
        for adjust in random.sample(_JITTERS, len(_JITTERS)):
            image = adjust(image, random.uniform(1 - recipe.color_jitter, 1 + recipe.color_jitter))
    if recipe.lighting_noise:
        draws = [(255 * weight * random.gauss(0, recipe.lighting_noise), direction) for weight, direction in _LIGHTING]
        shifts = [sum(amount * direction[channel] for amount, direction in draws) for channel in range(3)]
        shifted = torch.stack([channel + shift for channel, shift in zip(image, shifts, strict=True)])
        image = shifted.round_().clamp_(0, 255).to(torch.uint8)
    return image


def _padded(image: Tensor, mask: Tensor, crop: Size) -> tuple[Tensor, Tensor]:
    """Fill the right and the bottom with the mean colour, and with pixels to ignore."""
    if size_of(image) == crop:
        return image, mask
    padding = [0, 0, crop.width - image.shape[-1], crop.height - image.shape[-2]]
    fills = [round(255 * mean) for mean in IMAGENET.mean]
    channels = [functional.pad(channel[None], padding, fill) for channel, fill in zip(image, fills, strict=True)]
    return torch.cat(channels), functional.pad(mask[None], padding, IGNORED)[0]
