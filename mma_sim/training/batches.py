"""From checked files to batches. Data that fits stays on the device; the rest is read again by worker processes."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from mma_sim.parsing import Size
from mma_sim.training.augmentation import draw_changes
from mma_sim.training.images import resize_image, resize_mask
from mma_sim.training.recipes import Recipe
from mma_sim.training.samples import Sample
from mma_sim.training.training_data import Pair, read_pair
from mma_sim.training.workers import in_threads, worker_count

HOST_RESIDENT_BYTES = 2 * 2**30
_GPU_RESIDENT_SHARE = 0.4  # of its free memory


def resident_limit_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(_GPU_RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0])
    return HOST_RESIDENT_BYTES


class Pairs(Dataset[Pair]):
    """Samples with their images at `size`. Masks for scoring keep their own size, so that no detail is forgiven."""

    def __init__(self, samples: Sequence[Sample], size: Size, *, resize_masks: bool) -> None:
        self.samples, self.size, self.resize_masks = samples, size, resize_masks
        self.resident: list[Pair] = []

    def hold_on(self, device: torch.device) -> None:
        def load(index: int) -> Pair:
            image, mask = self[index]
            return image.to(device), mask.to(device)

        self.resident = in_threads(load, range(len(self)))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Pair:
        if self.resident:
            return self.resident[index]
        image, mask = read_pair(self.samples[index])
        return resize_image(image, self.size), resize_mask(mask, self.size) if self.resize_masks else mask


class TrainingBatch(NamedTuple):
    """Bytes that are yet to be augmented, and a row of random numbers for each image that says how."""

    images: Tensor
    masks: Tensor
    draws: Tensor


class _DrawnPairs(Dataset[TrainingBatch]):
    """Indexed by (sample, seed), so that a draw is the same whichever process makes it."""

    def __init__(self, pairs: Pairs, recipe: Recipe) -> None:
        self.pairs, self.recipe = pairs, recipe

    def __getitem__(self, key: tuple[int, int]) -> TrainingBatch:
        return TrainingBatch(*self.pairs[key[0]], draw_changes(self.recipe, self.pairs.size, Random(key[1])))


def training_batches(
    pairs: Pairs, recipe: Recipe, seed: int, first_epoch: int, process: int = 0, processes: int = 1
) -> Iterator[TrainingBatch]:
    """This process's share of each batch from `first_epoch` on. An epoch depends only on its number and seed."""

    def keys() -> Iterator[list[tuple[int, int]]]:
        for epoch in range(first_epoch, recipe.epochs + 1):
            random = Random(f"{seed} {epoch}")
            order = [(index, random.getrandbits(64)) for index in random.sample(range(len(pairs)), len(pairs))]
            for start in range(0, len(order) - recipe.batch_size + 1, recipe.batch_size):
                yield order[start : start + recipe.batch_size][process::processes]

    return iter(
        DataLoader(
            _DrawnPairs(pairs, recipe),
            batch_sampler=keys(),
            num_workers=0 if pairs.resident else worker_count(),
            pin_memory=not pairs.resident and torch.cuda.is_available(),
            generator=torch.Generator(),  # or the loader would draw from the generator that dropout uses
        )
    )


def scoring_batches(pairs: Pairs, batch_size: int) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """Images as one tensor, and their masks as a list since the sizes may differ."""
    for start in range(0, len(pairs), batch_size):
        indexes = range(start, min(start + batch_size, len(pairs)))
        images, masks = zip(*in_threads(pairs.__getitem__, indexes), strict=True)
        yield torch.stack(images), list(masks)
