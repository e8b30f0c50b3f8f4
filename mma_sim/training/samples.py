"""An image and its mask, read so that their pixels line up."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mma_sim.errors import InputError
from mma_sim.training.class_lists import ClassList
from mma_sim.training.images import UPRIGHT, read_tagged_image, size_of, turned
from mma_sim.training.mask_labels import MaskEncoding, mask_labels, own_encoding
from mma_sim.training.masks import read_mask

_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_UNDONE_BY = {5: 5, 6: 8, 7: 7, 8: 6}


class LabelledImage(NamedTuple):
    image: Tensor  # 3 x height x width, upright
    labels: Tensor  # height x width: class numbers, or IGNORED
    label_pixels: np.ndarray  # how many pixels have each label
    tagged_alone: Path | None  # the one file of the two that has an EXIF orientation


@dataclass(frozen=True)
class Sample:
    image: Path
    mask: Path
    classes: ClassList
    encoding: MaskEncoding | None = None  # None if the mask itself shows how it holds class numbers

    def read(self) -> LabelledImage:
        image, orientation = read_tagged_image(self.image)
        mask = read_mask(self.mask)
        encoding = self.encoding or own_encoding(mask.contents, self.classes)
        value_labels = mask_labels(mask.contents, encoding, self.classes)
        labels, tagged_alone = mask.painted(value_labels), None
        if (orientation == UPRIGHT) != (mask.orientation == UPRIGHT):
            tagged_alone = self.mask if orientation == UPRIGHT else self.image
            labels = self._lined_up(labels, image, orientation, mask.orientation)
        result = LabelledImage(image, torch.from_numpy(labels), mask.label_pixels(value_labels), tagged_alone)
        if size_of(image) != size_of(result.labels):
            raise InputError(f"{self.image} is {size_of(image)}, but its mask {self.mask} is {size_of(result.labels)}")
        return result

    def read_labels(self) -> np.ndarray:
        """The mask as bytes that are class numbers or IGNORED."""
        return self.read().labels.numpy()

    def _lined_up(self, labels: np.ndarray, image: Tensor, image_orientation: int, mask_orientation: int) -> np.ndarray:
        """Some labelling tools heed an orientation tag and others do not. Only the shapes can show which was used."""
        orientation, (height, width) = max(image_orientation, mask_orientation), image.shape[1:]
        if orientation not in _QUARTER_TURNS or height == width:
            tagged, other = (self.image, self.mask) if mask_orientation == UPRIGHT else (self.mask, self.image)
            raise InputError(
                f"{tagged} has the EXIF orientation {orientation} and {other} has none, "
                "so the mask may lie either way. Save both as they should be shown, with no orientation tag"
            )
        if labels.shape != (width, height):
            return labels
        return turned(labels, orientation if mask_orientation == UPRIGHT else _UNDONE_BY[orientation])
