"""Unlabelled inputs for a module, split into those that are fitted to and those that judge the result."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor

from mma_sim.errors import InputError, require_extra
from mma_sim.files import PathLike
from mma_sim.parsing import Size

if TYPE_CHECKING:
    from mma_sim.training.images import Normalization

Batch: TypeAlias = Mapping[str, Tensor]  # by the names of forward()'s parameters; the empty name is the first

MIN_SAMPLES = 4
_MAX_STORED_BYTES = 2**30  # an iterable may be endless
_MAX_STORED_SAMPLES = 4096
_JUDGING_SHARE = 8  # one sample in this many is held out, and as many validate
_MAX_JUDGING = 64
_BATCH_VALUES = 2**20  # about seven images of 224x224
_MAX_BATCH_SIZE = 32


@dataclass(frozen=True)
class Samples:
    """Inputs of one shape, in a shuffled order. Each is loaded when it is needed, as a batch of one."""

    loaders: tuple[Callable[[], Batch], ...]

    @classmethod
    def of(cls, batches: "Samples | Tensor | Iterable[Any]", *, of_images: bool = False) -> "Samples":
        """From a tensor or an iterable, such as a DataLoader, of which up to 1 GB or 4,096 samples are read.

        A batch is a tensor, an (input, label) pair, or a dict of tensors named as forward()'s parameters.
        If they are `of_images`, a tensor of three dimensions is one image.
        """
        if isinstance(batches, Samples):
            return batches
        if isinstance(batches, Tensor | Mapping):
            batches = [batches]
        if isinstance(batches, str) or not isinstance(batches, Iterable):
            raise InputError(f"samples must be batches of input tensors, not a {type(batches).__name__}")
        stored: list[Batch] = []
        for sample in (sample for batch in batches for sample in _single_samples(batch, of_images)):
            if stored and _shapes(sample) != _shapes(stored[0]):
                raise InputError(f"the samples must have one shape, not {_shapes(stored[0])} and {_shapes(sample)}")
            stored.append(sample)
            size_bytes = sum(tensor.nbytes for tensor in sample.values())
            if len(stored) == _MAX_STORED_SAMPLES or len(stored) * size_bytes >= _MAX_STORED_BYTES:
                break
        return cls._shuffled([partial(dict, sample) for sample in stored])

    @classmethod
    def from_folder(cls, folder: PathLike, size: Size, normalization: "Normalization | None" = None) -> "Samples":
        """The images in and below `folder`, resized, as (RGB / 255 - mean) / std: by default ImageNet's.

        Of a data set that `mmasim train` knows, only the training images are read. One mean reads them as grey.
        """
        require_extra("train", "Reading a folder of images")
        from mma_sim.training.images import IMAGENET, read_image, resize_image
        from mma_sim.training.layouts import unlabelled_images

        means, stds = (torch.tensor(values).view(-1, 1, 1) for values in normalization or IMAGENET)
        if len(means) not in (1, 3) or len(stds) != len(means) or not (stds > 0).all():
            raise InputError("give a mean and a positive standard deviation for one channel or for three")

        def load(path: Path) -> Batch:
            image = resize_image(read_image(path), size) / 255
            return {"": (((image if len(means) == 3 else image.mean(0, keepdim=True)) - means) / stds)[None]}

        return cls._shuffled([partial(load, path) for path in unlabelled_images(Path(folder))])

    @classmethod
    def _shuffled(cls, loaders: list[Callable[[], Batch]]) -> "Samples":
        if len(loaders) < MIN_SAMPLES:
            raise InputError(f"at least {MIN_SAMPLES} samples are needed, not {len(loaders)}; 100 or more work best")
        Random(0).shuffle(loaders)
        return cls(tuple(loaders))

    def __len__(self) -> int:
        return len(self.loaders)

    @property
    def held_out(self) -> "Samples":
        """The samples for the reported measurements. Nothing is fitted to them or chosen on them."""
        return Samples(self.loaders[: self._judging])

    @property
    def validation(self) -> "Samples":
        """The samples that choose between fitted states."""
        return Samples(self.loaders[self._judging : 2 * self._judging])

    @property
    def fitting(self) -> "Samples":
        return Samples(self.loaders[2 * self._judging :])

    @property
    def _judging(self) -> int:
        return min(max(len(self) // _JUDGING_SHARE, 1), _MAX_JUDGING)

    def count_within(self, values: int) -> int:
        """How many samples fit into a total of `values` tensor elements."""
        return values // sum(tensor.numel() for tensor in self.loaders[0]().values())

    def within(self, values: int, *, least: int = 2, most: int = 256) -> "Samples":
        """The first samples, up to a total of `values` tensor elements, which bounds their time and memory."""
        return replace(self, loaders=self.loaders[: min(max(self.count_within(values), least), most)])

    def mapped(self, change: Callable[[Batch], Batch]) -> "Samples":
        def changed(load: Callable[[], Batch]) -> Batch:
            return change(load())

        return Samples(tuple(partial(changed, load) for load in self.loaders))

    def batch(self, indexes: Iterable[int]) -> Batch:
        singles = [self.loaders[index]() for index in indexes]
        return {name: torch.cat([single[name] for single in singles]) for name in singles[0]}

    def batches(self) -> Iterator[Batch]:
        size = min(max(self.count_within(_BATCH_VALUES), 1), _MAX_BATCH_SIZE)
        for first in range(0, len(self), size):
            yield self.batch(range(first, min(first + size, len(self))))


def _single_samples(batch: Any, of_images: bool) -> Iterator[Batch]:
    if isinstance(batch, list | tuple) and batch:
        batch = batch[0]
    if of_images and isinstance(batch, Tensor) and batch.ndim == 3:
        batch = batch[None]
    named = batch if isinstance(batch, Mapping) else {"": batch}
    if not named or not all(isinstance(tensor, Tensor) and tensor.ndim > 1 for tensor in named.values()):
        raise InputError("each batch of samples must be a tensor whose first dimension counts them, or a dict of such")
    if len(counts := {len(tensor) for tensor in named.values()}) > 1:
        raise InputError(f"the tensors of one batch hold different numbers of samples: {sorted(counts)}")
    if not all(tensor.isfinite().all() for tensor in named.values()):
        raise InputError("the samples hold NaN or infinity")
    for index in range(counts.pop()):
        yield {name: tensor[index : index + 1].detach().to("cpu", copy=True) for name, tensor in named.items()}


def _shapes(sample: Batch) -> str:
    return ", ".join(f"{name} {'x'.join(map(str, tensor.shape[1:]))}".strip() for name, tensor in sample.items())
