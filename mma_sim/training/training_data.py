"""A data set whose files have all been read once, so that a bad one is named before any work is spent."""

import os
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.parsing import Size, parse_size, positive_count
from mma_sim.training.images import IGNORED, read_image, rounded_size, size_of
from mma_sim.training.layouts import DataSet, Sample, open_data_set

_MAX_WORKERS = 8

Pair = tuple[Tensor, Tensor]
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class SplitStatistics:
    """What reading every file of a split found."""

    class_pixels: tuple[int, ...]
    commonest_size: Size
    mask_bytes: int


def read_pair(sample: Sample) -> Pair:
    image, mask = read_image(sample.image), torch.from_numpy(sample.read_labels())
    if size_of(image) != size_of(mask):
        raise InputError(f"{sample.image} is {size_of(image)}, but its mask {sample.mask} is {size_of(mask)}")
    return image, mask


def split_statistics(samples: Sequence[Sample], classes: int) -> SplitStatistics:
    """Read every image and mask once, so that a bad file is named before any work is spent."""

    def examine(sample: Sample) -> tuple[Size, np.ndarray]:
        mask = read_pair(sample)[1]
        return size_of(mask), torch.bincount(mask.flatten(), minlength=IGNORED + 1)[:classes].numpy()

    sizes, counts = zip(*in_threads(examine, samples), strict=True)
    if not np.any(counts):
        raise InputError(f"every pixel of the masks in {samples[0].mask.parent} is marked as one to ignore")
    mask_bytes = sum(size.width * size.height for size in sizes)
    return SplitStatistics(tuple(np.sum(counts, axis=0).tolist()), Counter(sizes).most_common(1)[0][0], mask_bytes)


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
    """`size` defaults to the commonest size of the training images, with its sides rounded to multiples of 8."""
    wanted = None if size is None else parse_size(size)
    data_set = open_data_set(root, positive_count(options["classes"], "classes") if "classes" in options else None)
    train, val = (split_statistics(data_set.split(name), len(data_set.class_names)) for name in ("train", "val"))
    present = [name for name, pixels in zip(data_set.class_names, train.class_pixels, strict=True) if pixels]
    if len(present) < 2:
        raise InputError(
            f"the training masks of {root} hold only '{present[0]}'; "
            "number the classes 0, 1, 2, ... (255 marks pixels to ignore)"
        )
    return TrainingData(data_set, train, val, wanted or rounded_size(*train.commonest_size))


def worker_count() -> int:
    return min(_MAX_WORKERS, max(1, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))


def in_threads(function: Callable[..., _Result], items: Sequence[object]) -> list[_Result]:
    pool = ThreadPoolExecutor(worker_count())
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
