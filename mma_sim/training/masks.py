"""A mask file's pixels, whatever its format, before they are given a meaning."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from mma_sim.errors import InputError
from mma_sim.training.images import IGNORED, Colour, opened_image, upright_image

BLACK, WHITE = (0, 0, 0), (255, 255, 255)

_MAX_VALUES = 4096  # far more than classes or panoptic segments
_WHITE_16BIT = 2**16 - 1
_TRANSPARENT = 1 << 24  # above a colour's three bytes


@dataclass(frozen=True)
class MaskValue:
    """What some pixels of a mask hold, in each form that it has."""

    colour: Colour | None  # None for a grey level that no byte holds
    level: int | None  # None unless it is grey
    index: int | None = None  # None without a palette
    transparent: bool = False


@dataclass(frozen=True)
class MaskContents:
    path: Path
    values: tuple[MaskValue, ...]  # those that occur
    palette: tuple[Colour, ...] | None
    is_1bit: bool

    @property
    def shows_its_values(self) -> bool:
        """Whether its colours mean something. A palette that was never filled in shows every index in black."""
        if self.palette is None:
            return True
        looks_unfilled = set(self.palette) <= {BLACK} and any(value.index for value in self.values)
        return not looks_unfilled and len({value.colour for value in self.values}) == len(self.values)


@dataclass(frozen=True)
class Mask:
    """The upright pixels, row after row, as runs of one value. There are few, so work on them is quick."""

    contents: MaskContents
    shape: tuple[int, ...]
    orientation: int  # the EXIF tag that turned it upright
    run_values: np.ndarray  # positions in `contents.values`
    run_lengths: np.ndarray

    def painted(self, labels: Sequence[int]) -> np.ndarray:
        """Height x width bytes, given a label for each of `contents.values`."""
        return np.repeat(np.array(labels, np.uint8)[self.run_values], self.run_lengths).reshape(self.shape)

    def label_pixels(self, labels: Sequence[int]) -> np.ndarray:
        """How many pixels of `painted(labels)` have each label."""
        return np.bincount(np.array(labels)[self.run_values], self.run_lengths, IGNORED + 1).astype(np.int64)


def has_palette(path: Path) -> bool:
    with opened_image(path) as image:
        return image.mode == "P"


def read_mask(path: Path) -> Mask:
    with opened_image(path) as stored:
        _check_exact(stored, path)
        image, orientation = upright_image(stored)
        is_coloured = len(image.getbands()) > 1
        pixels = (
            _packed_colours(image) if is_coloured else np.asarray(image.convert("L") if image.mode == "1" else image)
        )
        palette = _palette(image) if image.mode == "P" else None
    flat = pixels.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    numbers, run_values = np.unique(flat[starts], return_inverse=True)
    if len(numbers) > _MAX_VALUES:
        raise InputError(f"the mask {path} holds {len(numbers):,} different values, as a photograph would")
    if not np.isfinite(numbers).all() or (numbers != numbers.round()).any():
        raise InputError(f"the mask {path} holds fractions; each pixel must be a class number")
    values = tuple(_value(int(number), palette, is_coloured) for number in numbers)
    contents = MaskContents(path, values, palette, image.mode == "1")
    return Mask(contents, pixels.shape, orientation, run_values, np.diff(starts, append=flat.size))


def grey_level(colour: Colour) -> int | None:
    return colour[0] if min(colour) == max(colour) else None


def _check_exact(image: Image.Image, path: Path) -> None:
    is_lossy_webp = image.format == "WEBP" and b"VP8L" not in path.read_bytes()
    if image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression")) or is_lossy_webp:
        kind = "lossy WebP" if is_lossy_webp else "JPEG"
        raise InputError(f"the mask {path} is a {kind}, which changes class numbers; export the masks as PNG")
    if getattr(image, "is_animated", False):
        raise InputError(f"the mask {path} has several pages or frames; put all its classes in one")


def _packed_colours(image: Image.Image) -> np.ndarray:
    """Each pixel as R + 256 G + 256^2 B, plus _TRANSPARENT if it cannot be seen."""
    rgba = np.asarray(image.convert("RGBA")).view("<u4")[..., 0]
    return np.where(rgba < _TRANSPARENT, rgba | _TRANSPARENT, rgba & (_TRANSPARENT - 1))


def _palette(image: Image.Image) -> tuple[Colour, ...]:
    levels = image.getpalette() or []
    return tuple(zip(levels[::3], levels[1::3], levels[2::3], strict=True))


def _value(number: int, palette: Sequence[Colour] | None, is_coloured: bool) -> MaskValue:
    if palette is not None:
        colour = palette[number] if number < len(palette) else BLACK
        return MaskValue(colour, grey_level(colour), index=number)
    if is_coloured:
        red, green, blue, transparent = number.to_bytes(4, "little")
        return MaskValue((red, green, blue), grey_level((red, green, blue)), transparent=bool(transparent))
    if number == _WHITE_16BIT:
        return MaskValue(WHITE, number)
    return MaskValue((number, number, number) if 0 <= number <= 255 else None, number)
