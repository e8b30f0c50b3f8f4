"""Images a second of `mmasim train`, beside a plain eager loop with a DataLoader. training.py runs it."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

import mma_sim
from mma_sim.training.batches import Pairs
from mma_sim.training.devices import inference_device
from mma_sim.training.images import IGNORED, normalized
from mma_sim.training.losses import class_weights
from mma_sim.training.recipes import Recipe
from mma_sim.training.training_data import checked_data

EPOCHS = 4  # the first warms up, and is not counted


class PlainData(Dataset):
    """Reads each image when it is asked for, and has torchvision scale, crop, flip and recolour it."""

    def __init__(self, pairs: Pairs, recipe: Recipe) -> None:
        shape, jitter = (pairs.size.height, pairs.size.width), recipe.color_jitter
        self.pairs = pairs
        self.transform = v2.Compose(
            [
                v2.ScaleJitter(shape, (min(recipe.scales), max(recipe.scales))),
                v2.RandomCrop(shape, pad_if_needed=True, fill={tv_tensors.Mask: IGNORED, "others": 0}),
                v2.RandomHorizontalFlip(),
                v2.ColorJitter(jitter, jitter, jitter),
            ]
        )

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        image, mask = self.pairs[index]
        return self.transform(tv_tensors.Image(image), tv_tensors.Mask(mask))


def plain_images_per_s(design: str, options: Mapping[str, object], data: Path, size: str | None) -> float:
    """The usual loop, given the same network, loss and precision, and up to 8 workers."""
    checked, device, recipe = checked_data(data, size, {}), inference_device(), mma_sim.load_recipe()
    on_gpu = device.type == "cuda"
    loader = DataLoader(
        PlainData(Pairs(checked.data_set.split("train"), checked.size, resize_masks=True), recipe),
        recipe.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=min(8, os.cpu_count() or 1),
        persistent_workers=True,
        pin_memory=on_gpu,
    )
    classes = len(checked.data_set.class_names)
    module = mma_sim.build_design(design, {**options, "classes": classes, "head": "resize"}).to(device)
    optimizer = torch.optim.AdamW(module.parameters(), recipe.learning_rate)
    weights = class_weights(checked.train.class_pixels, recipe.class_weight_offset).to(device)
    torch.backends.cudnn.benchmark = True
    rates = []
    for _ in range(EPOCHS):
        started_at = time.monotonic()
        for images, labels in loader:
            with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
                scores = module(normalized(images.to(device, non_blocking=True)))
            labels = labels.to(device, non_blocking=True).long()
            loss = functional.cross_entropy(scores.float(), labels, weights, ignore_index=IGNORED)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the GPU
        rates.append(len(loader) * recipe.batch_size / (time.monotonic() - started_at))
    return median(rates[1:])


def own_images_per_s(design: str, options: Mapping[str, object], data: Path, size: str | None) -> float:
    with TemporaryDirectory() as folder:
        run = mma_sim.train(design, data, folder, options=options, recipe="quick", epochs=EPOCHS, size=size)
    return median(epoch.images_per_s for epoch in run.history[1:])
