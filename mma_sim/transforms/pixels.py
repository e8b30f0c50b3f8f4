"""How an image's pixels become a network's input."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph, Tensor
from mma_sim.parsing import Size

ChannelValues = str | float | Sequence[str | float]

_MAX_PIXEL = 255
_GREY_OR_COLOUR = (1, 3)
_CHECKPOINT_INPUT = re.compile(r"\(RGB / 255 - (\[[\d., ]+\])\) / (\[[\d., ]+\])")  # as a checkpoint's export says it
_UNITS = "the input is (pixel - mean) * scale, with pixels from 0 to 255"


class ImageInput(NamedTuple):
    tensor: Tensor
    channel_axis: int  # 1 or 3

    @property
    def channels(self) -> int:
        return self.tensor.shape[self.channel_axis]

    @property
    def size(self) -> Size:
        height, width = self.tensor.shape[2:] if self.channel_axis == 1 else self.tensor.shape[1:3]
        return Size(width, height)


class PixelScaling(NamedTuple):
    """input = (pixel - mean) * scale, with pixels from 0 to 255. Each has one value, or one for each channel."""

    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)


ZERO_TO_ONE = PixelScaling(scale=(1 / _MAX_PIXEL,))


def image_input(graph: Graph) -> ImageInput | None:
    """The first input that has the shape of a batch of grey or colour images."""
    images = (
        ImageInput(tensor, axis)
        for tensor in graph.inputs
        for axis in (1, 3)
        if len(tensor.shape) == 4 and tensor.shape[axis] in _GREY_OR_COLOUR
    )
    return next(images, None)


def normalisation_for(
    image: ImageInput | None, metadata: Mapping[str, str], mean: ChannelValues | None, scale: ChannelValues | None
) -> PixelScaling | None:
    """What the user gave, with the rest from the model's `metadata`. None if neither says anything."""
    is_given = mean is not None or scale is not None
    if image is None or image.tensor.dtype == "uint8":
        if is_given:
            reason = "has no input like 1x3xHxW or 1x1xHxW" if image is None else "already takes bytes"
            raise InputError(f"--mean and --scale are for a float image, and this model {reason}")
        return None
    known = _recorded(metadata, image.channels)
    if not is_given:
        return known
    known = known or PixelScaling()
    return PixelScaling(
        known.mean if mean is None else _checked_mean(_numbers(mean, "--mean", image.channels)),
        known.scale if scale is None else _checked_scale(_numbers(scale, "--scale", image.channels)),
    )


def _recorded(metadata: Mapping[str, str], channels: int) -> PixelScaling | None:
    if metadata.get("author") == "Ultralytics":
        return ZERO_TO_ONE
    if not (match := _CHECKPOINT_INPUT.fullmatch(metadata.get("input", ""))):
        return None
    try:
        means, deviations = map(json.loads, match.groups())
        scale = tuple(1 / (_MAX_PIXEL * deviation) for deviation in deviations)
    except (ValueError, ZeroDivisionError):
        return None
    mean = tuple(round(_MAX_PIXEL * share, 6) for share in means)
    return PixelScaling(mean, scale) if len(mean) == len(scale) == channels else None


def _numbers(given: ChannelValues, option: str, channels: int) -> tuple[float, ...]:
    """A list such as `123.675,116.28,103.53`, whose items may be quotients such as `1/255`."""
    if isinstance(given, str):
        given = re.split(r"\s*,\s*|\s+", given.strip("()[] "))
    try:
        numbers = tuple(_quotient(str(item)) for item in (given if hasattr(given, "__iter__") else [given]))
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{option} takes numbers with commas between them, such as 128,128,128 or 1/255") from None
    if len(numbers) not in (1, channels):
        raise InputError(f"{option} has {len(numbers)} values; give one, or one for each of the {channels} channels")
    return numbers


def _quotient(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    return float(numerator) / float(denominator if slash else 1)


def _checked_mean(mean: tuple[float, ...]) -> tuple[float, ...]:
    if not all(0 <= value <= _MAX_PIXEL for value in mean):
        raise InputError(f"--mean must be from 0 to 255: {_UNITS}")
    if 0 < max(mean) < 1:
        in_pixels = ",".join(f"{_MAX_PIXEL * value:g}" for value in mean)
        raise InputError(f"--mean is in pixel values: {_UNITS}. For that mean of pixel / 255, give {in_pixels}")
    return mean


def _checked_scale(scale: tuple[float, ...]) -> tuple[float, ...]:
    if not all(0 < value <= 1 for value in scale):
        raise InputError(
            f"--scale must be above 0 and at most 1: {_UNITS}. For a standard deviation of 58.4, give 1/58.4"
        )
    return scale
