"""Training's speed, and the accuracy of MMANet, LMFFNet and the adapted LMFFNet on CamVid.

    python benchmarks/training.py CAMVID OUT                  on a GPU: all three parts
    python benchmarks/training.py CAMVID OUT --size 160x120 --epochs 20 --batch-size 4 --no-speed      on a CPU

1. Images a second: a plain eager loop with a DataLoader, beside `mmasim train` with and without --compile.
2. LMFFNet-3-8 in ten minutes: without --epochs, it gets as many epochs as its measured speed allows.
3. The three designs, trained alike and selected on the validation set. Each is scored once on the test set.

OUT gets the runs, results.json and accuracy.png. Repeating the command goes on where it stopped.
"""

import json
import os
import random
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

import mma_sim
from mma_sim.designs import DEFAULT_SIZE
from mma_sim.files import write_text
from mma_sim.reports.figures import save_figure
from mma_sim.reports.tables import Column, print_line, print_message, print_table
from mma_sim.reports.training_plots import AccuracyPoint, accuracy_figure
from mma_sim.training.augmentation import augmented
from mma_sim.training.batches import Pairs
from mma_sim.training.devices import inference_device
from mma_sim.training.images import IGNORED, normalized
from mma_sim.training.losses import class_weights
from mma_sim.training.recipes import Recipe
from mma_sim.training.training_data import checked_data

DESIGNS = {
    "LMFFNet-3-8": ("lmffnet", {"model": "lmffnet"}),
    "MMANet": ("mmanet", {"model": "mmanet"}),
    "Adapted LMFFNet": (
        "adapted",
        {
            "model": "lmffnet",
            "options": {"ffm": False, "dilation": False},
            "adapt_to": "tda4vm",
            "adapt_size": DEFAULT_SIZE,
        },
    ),
}
SPEED_EPOCHS = 4  # the first warms up, and is not counted
STEPS_S = 400  # of the ten minutes; the rest is for compiling, validating and saving


class PlainData(Dataset):
    """Reads and augments each image on the CPU when it is asked for."""

    def __init__(self, pairs: Pairs, recipe: Recipe) -> None:
        self.pairs, self.recipe = pairs, recipe

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return augmented(*self.pairs[index], self.recipe, random.Random())


def plain_images_per_s(data: Path, size: str | None, recipe: Recipe) -> float:
    """The usual loop, given the same network, augmentation, loss and precision, and up to 8 workers."""
    checked, device = checked_data(data, size, {}), inference_device()
    on_gpu = device.type == "cuda"
    pairs = Pairs(checked.data_set.split("train"), checked.size, resize_masks=True)
    loader = DataLoader(
        PlainData(pairs, recipe),
        recipe.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=min(8, os.cpu_count() or 1),
        persistent_workers=True,
        pin_memory=on_gpu,
    )
    options = {"classes": len(checked.data_set.class_names), "head": "resize"}
    module = mma_sim.build_design("lmffnet", options).to(device)
    optimizer = torch.optim.AdamW(module.parameters(), recipe.learning_rate)
    weights = class_weights(checked.train.class_pixels, recipe.class_weight_offset).to(device)
    torch.backends.cudnn.benchmark = True
    rates = []
    for _ in range(SPEED_EPOCHS):
        started_at = time.monotonic()
        for images, labels in loader:
            with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
                scores = module(normalized(images.to(device, non_blocking=True)))
            loss = functional.cross_entropy(
                scores.float(), labels.to(device, non_blocking=True).long(), weights, ignore_index=IGNORED
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the GPU
        rates.append(len(loader) * recipe.batch_size / (time.monotonic() - started_at))
    return median(rates[1:])


def own_images_per_s(data: Path, size: str | None, recipe: Recipe, acceleration: mma_sim.Acceleration) -> float:
    with TemporaryDirectory() as folder:
        run = mma_sim.train(
            "lmffnet", data, folder, recipe=recipe, epochs=SPEED_EPOCHS, size=size, acceleration=acceleration
        )
    return median(epoch.images_per_s for epoch in run.history[1:])


def score(data: Path, folder: Path, settings: dict) -> dict:
    started_at = time.monotonic()
    run = mma_sim.train(data=data, out=folder, resume=True, progress=True, **settings)
    # The call also reads the data; the history also covers what was trained before a stop.
    wall_s = max(time.monotonic() - started_at, run.history[-1].wall_s)
    test = mma_sim.evaluate(run.checkpoint, data, "test", suggest_16bit=False)
    scores = {"val_miou": run.best.val_miou, "test_miou": test.accuracy.miou, "test_miou_8bit": test.accuracy_8bit.miou}
    return {"epochs": len(run.history), "wall_s": wall_s, **scores}


def report(results: dict, out: Path) -> None:
    """Times are predicted afresh, so that repeating the command follows the cost model without scoring again."""
    print_line(f"Device: {results['device']}")
    if speeds := results.get("images_per_s"):
        rows = [{"loop": name, "rate": rate, "ratio": rate / speeds["plain"]} for name, rate in speeds.items()]
        print_table([Column("loop", "Loop"), Column("rate", "Images/s", ".1f"), Column("ratio", "Ratio", ".2f")], rows)
        print_line()
    rows, points = [], []
    for title, (folder, _) in DESIGNS.items():
        estimate = mma_sim.estimate(mma_sim.load_trained(out / folder).module, size=DEFAULT_SIZE)
        time_text = f"{'' if estimate.complete else '>='}{estimate.call_time_us / 1e3:.2f}"
        rows.append({"design": title, "time": time_text, **results[title]})
        points.append(
            AccuracyPoint(
                title,
                estimate.call_time_us,
                results[title]["test_miou"],
                estimate.complete,
                estimate.call_time_interval_us,
            )
        )
    scores = {"val_miou": "Val mIoU", "test_miou": "Test mIoU", "test_miou_8bit": "8-bit"}
    columns = [Column("design", "Design"), Column("epochs", "Epochs", "d"), Column("wall_s", "Trained, s", ".0f")]
    print_table([*columns, *(Column(*each, ".1f") for each in scores.items()), Column("time", "Latency ms", "s")], rows)
    title = f"Trained for {rows[0]['epochs']} epochs at {results['size']}; timed at {DEFAULT_SIZE} on tda4vm"
    save_figure(accuracy_figure(points, title, "latency", "test", label_all=True), out / "accuracy.png")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--size", help="Train at this size, and not the images' own.")
@click.option("--epochs", type=int, help="Needed with --no-speed.")
@click.option("--batch-size", type=int)
@click.option("--speed/--no-speed", default=True, help="Measure images a second.")
@click.option("--compile/--no-compile", "compiled", default=torch.cuda.is_available(), help="[default: on a GPU]")
def main(
    data: Path, out: Path, size: str | None, epochs: int | None, batch_size: int | None, speed: bool, compiled: bool
) -> None:
    if not speed and not epochs:
        raise click.UsageError("--no-speed needs --epochs")
    checked, recipe = checked_data(data, size, {}), mma_sim.load_recipe(batch_size=batch_size)
    acceleration, path = mma_sim.Acceleration(compile=compiled), out / "results.json"
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"CPU, {torch.get_num_threads()} threads"
    asked = {"size": str(checked.size), "batch_size": recipe.batch_size, "epochs": epochs}
    out.mkdir(parents=True, exist_ok=True)
    results = json.loads(path.read_text()) if path.exists() else {"device": device, **asked}
    if any(results[key] != value for key, value in asked.items()):
        raise click.UsageError(f"{out} holds results for other settings")
    if speed and "images_per_s" not in results:
        speeds = {"plain": plain_images_per_s(data, size, recipe)}
        speeds["mmasim"] = own_images_per_s(data, size, recipe, mma_sim.Acceleration())
        if compiled:
            speeds["mmasim --compile"] = own_images_per_s(data, size, recipe, acceleration)
        results["images_per_s"] = speeds
        write_text(path, json.dumps(results, indent=2))
    if not epochs:
        *_, images_per_s = results["images_per_s"].values()
        epochs = max(1, int(STEPS_S * images_per_s / len(checked.data_set.split("train"))))
    for title, (folder, settings) in DESIGNS.items():
        if title not in results:
            print_message(f"{title}: {epochs} epochs")
            shared = {"recipe": recipe, "epochs": epochs, "size": size, "acceleration": acceleration}
            results[title] = score(data, out / folder, settings | shared)
            write_text(path, json.dumps(results, indent=2))
    report(results, out)


if __name__ == "__main__":
    main()
