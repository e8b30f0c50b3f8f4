"""A data set whose files have all been read once, so that a bad one is named before any work is spent."""

import logging
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.parsing import Size, parse_size, positive_count
from mma_sim.training.images import rounded_size, size_of
from mma_sim.training.layouts import DataSet, open_data_set
from mma_sim.training.samples import Sample
from mma_sim.training.workers import in_threads

_LOG = logging.getLogger(__name__)

Pair = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class SplitStatistics:
    """What reading every file of a split found."""

    class_pixels: tuple[int, ...]
    commonest_size: Size
    mask_bytes: int
    image_checksums: tuple[int, ...]

    def absent_classes(self, class_names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name, pixels in zip(class_names, self.class_pixels, strict=True) if not pixels)


def read_pair(sample: Sample) -> Pair:
    return sample.read()[:2]


def image_checksum(sample: Sample) -> int:
    """Tells an image from others, whatever its name and folder. The file's size makes a chance match rare."""
    try:
        content = sample.image.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the image {sample.image}: {error.strerror}") from None
    return len(content) % 2**30 << 32 | zlib.crc32(content)


def split_statistics(samples: Sequence[Sample], classes: int) -> SplitStatistics:
    """Read every image and mask once, so that a bad file is named before any work is spent."""

    def examine(sample: Sample) -> tuple[Size, np.ndarray, int, Path | None]:
        image, _, label_pixels, tagged_alone = sample.read()
        return size_of(image), label_pixels[:classes], image_checksum(sample), tagged_alone

    sizes, counts, checksums, tagged = zip(*in_threads(examine, samples), strict=True)
    if not np.any(counts):
        raise InputError(f"every pixel of the masks in {samples[0].mask.parent} is marked as one to ignore")
    if tagged_alone := [str(path) for path in tagged if path]:
        _LOG.warning(
            "Of an image and its mask, only %r has an EXIF orientation%s. The two were lined up by their shapes.",
            tagged_alone[0],
            f", and so it is in {len(tagged_alone) - 1} more pairs" if tagged_alone[1:] else "",
        )
    class_pixels = tuple(np.sum(counts, axis=0).tolist())
    commonest_size: Size = Counter(sizes).most_common(1)[0][0]
    return SplitStatistics(class_pixels, commonest_size, sum(size.width * size.height for size in sizes), checksums)


@dataclass(frozen=True)
class TrainingData:
    """A data set whose training and validation files have all been read and found sound."""

    data_set: DataSet
    train: SplitStatistics
    val: SplitStatistics
    size: Size

    @property
    def resident_bytes(self) -> int:
        train_images, val_images = (len(self.data_set.split(name)) for name in ("train", "val"))
        return (4 * train_images + 3 * val_images) * self.size.width * self.size.height + self.val.mask_bytes

    @property
    def fingerprint(self) -> str:
        """Tells one set of labels from another, wherever its folder is."""
        checksum = zlib.crc32(repr((self.train.class_pixels, self.val.class_pixels)).encode())
        return f"{self.data_set.layout} ({len(self.data_set.split('train'))} images, label checksum {checksum:08x})"


def checked_data(root: PathLike, size: str | Sequence[int] | None, options: Mapping[str, object]) -> TrainingData:
    """`size` defaults to the commonest size of the training images, with its dimensions rounded to multiples of 8."""
    wanted = None if size is None else parse_size(size)
    data_set = open_data_set(root, positive_count(options["classes"], "classes") if "classes" in options else None)
    train, val = (split_statistics(data_set.split(name), len(data_set.class_names)) for name in ("train", "val"))
    present = [name for name, pixels in zip(data_set.class_names, train.class_pixels, strict=True) if pixels]
    if len(present) < 2:
        raise InputError(
            f"the training masks of {root} hold only '{present[0]}'; "
            "number the classes 0, 1, 2, ... (255 marks pixels to ignore)"
        )
    data_set.classes.check_first_line(np.add(train.class_pixels, val.class_pixels).tolist())
    report_absent_classes(data_set.class_names, train, "training masks", "the network cannot learn that")
    if val.absent_classes(data_set.class_names) != train.absent_classes(data_set.class_names):
        report_absent_classes(
            data_set.class_names, val, "validation masks", "the mIoU cannot show whether that is found"
        )
    return TrainingData(data_set, train, val, wanted or rounded_size(*train.commonest_size))


def report_absent_classes(
    class_names: Sequence[str], statistics: SplitStatistics, masks: str, consequence: str
) -> None:
    """A class with no pixels is often the sign of a wrong line in classes.txt."""
    if absent := statistics.absent_classes(class_names):
        _LOG.warning("The %s have no pixels of %s, so %s.", masks, ", ".join(map(repr, absent)), consequence)
