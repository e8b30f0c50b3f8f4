"""The ladder's presets beside the papers' networks on CamVid, and training's speed.

\b
    python -m benchmarks.training CAMVID OUT                                                     on a GPU
    python -m benchmarks.training CAMVID OUT --size 240x180 --epochs 20 --no-speed --no-alone    on a CPU

The default ladder's run trains the teacher, which then teaches the other presets and LMFFNet for as many epochs.
LMFFNet and MMANet are also trained alone, by their default recipe. Each run's best epoch is chosen on the validation
set, and scored once on the test set.

OUT gets the runs, results.json and accuracy.png. Repeating the command goes on where it stopped.
"""

import json
import time
from pathlib import Path

import click
import torch

import mma_sim
from benchmarks.training_speed import own_images_per_s, plain_images_per_s
from mma_sim.files import write_text
from mma_sim.reports.figures import save_figure
from mma_sim.reports.tables import Column, print_line, print_message, print_table
from mma_sim.reports.training_plots import AccuracyPoint, accuracy_figure
from mma_sim.training.runs import TEACHER_FOLDER

BACKBONE = "resnet18.a1_in1k"
TIMED_SIZE = "640x480"
TEACHER = "ladder on ResNet-18, the teacher"
SPEED_DESIGNS = {"ResNet-18 ladder": ("ladder", {"encoder": BACKBONE}), "LMFFNet": ("lmffnet", {})}


def runs(out: Path) -> dict[str, tuple[Path, dict]]:
    """Each run's folder and settings, by title."""
    taught = {"teacher": out / "wide" / TEACHER_FOLDER, "recipe": "long"}
    return {
        "ladder, wide": (out / "wide", {"model": "ladder", "teacher": f"timm:{BACKBONE}"}),
        "ladder, small": (out / "small", {"model": "ladder", "options": {"preset": "small"}, **taught}),
        "ladder, tiny": (out / "tiny", {"model": "ladder", "options": {"preset": "tiny"}, **taught}),
        "LMFFNet, taught": (out / "lmffnet-taught", {"model": "lmffnet", **taught}),
        "LMFFNet, alone": (out / "lmffnet", {"model": "lmffnet"}),
        "MMANet, alone": (out / "mmanet", {"model": "mmanet"}),
    }


def scores(folder: Path, data: Path) -> dict:
    validation = mma_sim.evaluate(folder, data, "val", quantized=False)
    test = mma_sim.evaluate(folder, data, "test", suggest_16bit=False)
    return {
        "val_miou": validation.accuracy.miou,
        "test_miou": test.accuracy.miou,
        "test_miou_8bit": test.accuracy_8bit.miou,
    }


def training_time_s(data: Path, folder: Path, settings: dict) -> float:
    """Carries out the run. The time includes reading the data and training a teacher, unless it was resumed."""
    started_at = time.monotonic()
    run = mma_sim.train(data=data, out=folder, resume=True, progress=True, **settings)
    return max(time.monotonic() - started_at, run.history[-1].wall_s)


def print_speeds(speeds: dict) -> None:
    rows = [{"design": title, **rates, "ratio": rates["mmasim"] / rates["plain"]} for title, rates in speeds.items()]
    rates = [Column("plain", "Plain loop, images/s", ".1f"), Column("mmasim", "mmasim", ".1f")]
    print_table([Column("design", "Design"), *rates, Column("ratio", "Ratio", ".2f")], rows)
    print_line()


def report(results: dict, out: Path) -> None:
    """Times are predicted afresh, so that repeating the command follows the cost model without scoring again."""
    folders = {title: folder for title, (folder, _) in runs(out).items()} | {TEACHER: out / "wide" / TEACHER_FOLDER}
    estimates = {
        title: mma_sim.estimate(folder, size=TIMED_SIZE) for title, folder in folders.items() if title in results
    }
    rows = [
        {
            "design": title,
            "trained_s": None,
            **results[title],
            "board_ms": estimate.board_time_us / 1000,
            "share": estimate.board_time_us / estimates["LMFFNet, taught"].board_time_us,
            "latency_ms": estimate.call_time_us / 1000,
        }
        for title, estimate in estimates.items()
    ]
    columns = [
        Column("design", "Design"),
        Column("trained_s", "Trained, s", ".0f"),
        Column("val_miou", "Val mIoU", ".1f"),
        Column("test_miou", "Test mIoU", ".1f"),
        Column("test_miou_8bit", "8-bit", ".1f"),
        Column("board_ms", "Board ms", ".2f"),
        Column("share", "Of LMFFNet's", ".1%"),
        Column("latency_ms", "Latency ms", ".2f"),
    ]
    print_table(columns, rows)
    points = [
        AccuracyPoint(title, each.call_time_us, results[title]["test_miou"], each.complete, each.call_time_interval_us)
        for title, each in estimates.items()
    ]
    schedule = f"{results['epochs']} epochs" if results["epochs"] else "full recipes"
    title = f"CamVid at {results['size'] or '480x360'}, {schedule}; timed at {TIMED_SIZE} on a TDA4VM"
    figure = accuracy_figure(points, title, "latency", "test", label_all=True)
    figure.axes[0].set_xscale("log")  # the latencies are over ten times apart
    figure.axes[0].set_xticks(ticks_ms := [2, 5, 10, 20, 50], map(str, ticks_ms))
    save_figure(figure, out / "accuracy.png")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--size", help="Train at this size, and not the images' own.")
@click.option("--epochs", type=int, help="For every run, in place of its recipe's.")
@click.option("--speed/--no-speed", default=True, help="Measure images a second.")
@click.option("--alone/--no-alone", default=True, help="Also train LMFFNet and MMANet without a teacher.")
def main(data: Path, out: Path, size: str | None, epochs: int | None, speed: bool, alone: bool) -> None:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"CPU, {torch.get_num_threads()} threads"
    asked, path = {"size": size, "epochs": epochs}, out / "results.json"
    out.mkdir(parents=True, exist_ok=True)
    results = json.loads(path.read_text()) if path.exists() else {"device": device, **asked}
    if any(results[key] != value for key, value in asked.items()):
        raise click.UsageError(f"{out} holds results for other settings")

    def record(key: str, value: dict) -> None:
        results[key] = value
        write_text(path, json.dumps(results, indent=2))

    if speed and "images_per_s" not in results:
        loops = {"plain": plain_images_per_s, "mmasim": own_images_per_s}
        rates = {
            title: {name: loop(*design, data, size) for name, loop in loops.items()}
            for title, design in SPEED_DESIGNS.items()
        }
        record("images_per_s", rates)
    for title, (folder, settings) in runs(out).items():
        if title not in results and (alone or "teacher" in settings):
            print_message(f"Training {title}")
            trained_s = training_time_s(data, folder, settings | asked)
            record(title, {"trained_s": trained_s, **scores(folder, data)})
    if TEACHER not in results:
        record(TEACHER, scores(out / "wide" / TEACHER_FOLDER, data))
    print_line(f"Device: {results['device']}")
    if "images_per_s" in results:
        print_speeds(results["images_per_s"])
    report(results, out)


if __name__ == "__main__":
    main()
