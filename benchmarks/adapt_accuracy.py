"""The accuracy that `adapt` keeps on CamVid, beside magnitude pruning at the same board time and training.

python benchmarks/adapt_accuracy.py CAMVID OUT prints the table of docs/adapt.md, with validation scores.
Add --test for the test scores. It needs the [train] and [bench] extras, and downloads timm's resnet18.a1_in1k.
Finished runs in OUT are used again, so it can be stopped and restarted.
"""

from bisect import bisect_left
from dataclasses import replace
from pathlib import Path

import click
import ladder
from torch import nn

import mma_sim
from mma_sim.adapting.recovery import Samples
from mma_sim.parsing import Size
from mma_sim.training.checkpoints import BEST, load_trained, read_checkpoint, write_adapted_checkpoint, write_checkpoint
from mma_sim.training.evaluation import evaluate
from mma_sim.training.launching import train
from mma_sim.training.recipes import load_recipe

ORIGINAL, PRUNED = f"{ladder.__file__}:build", f"{ladder.__file__}:pruned"
TRAINING_SIZE = Size(240, 180)
TIMED_SHAPE = (1, 3, 480, 640)  # at the training size, dispatch would rule the time
EPOCHS, LEARNING_RATE = 16, 8e-4
SHARES = (0.65, 0.5)  # of the original's board time
RATIOS = [step / 128 for step in range(120)]
DONE = "done"


def board_time_ms(network: nn.Module) -> float:
    return mma_sim.estimate(network, TIMED_SHAPE).board_time_us / 1e3


def network_of(checkpoint: Path, model: str = ORIGINAL) -> nn.Module:
    return load_trained(checkpoint, function=model).module.network


def trained(model: str, camvid: Path, run: Path, **settings: object) -> Path:
    if not (run / DONE).exists():
        train(model, camvid, run, size=TRAINING_SIZE, resume=run.exists(), **settings)
        (run / DONE).touch()
    return run / BEST


def write_adapted(path: Path, original: Path, camvid: Path, limit_ms: float) -> None:
    """From the training images, without their labels. There is no distillation, which would be extra training."""
    samples, budget = Samples.from_folder(camvid, TRAINING_SIZE), mma_sim.Budget(max_time_ms=limit_ms)
    result = mma_sim.adapt_with_report(network_of(original), TIMED_SHAPE, budget=budget, samples=samples)
    if not result.meets_budget or result.choice.interface_changes:
        raise click.ClickException(f"adapt cannot reach {limit_ms:.2f} ms with the same inputs and outputs")
    result.plan.save(path.with_suffix(".json"))
    write_adapted_checkpoint(path, original, result.plan.module_record, result.module.state_dict())


def write_pruned(path: Path, original: Path, camvid: Path, limit_ms: float) -> None:
    """With the smallest ratio that is fast enough."""
    ratio = RATIOS[bisect_left(RATIOS, True, key=lambda ratio: board_time_ms(ladder.pruned(ratio)) <= limit_ms)]
    weights = ladder.prune_by_magnitude(network_of(original), ratio).state_dict()
    write_checkpoint(path, replace(read_checkpoint(original), model=PRUNED, options={"ratio": ratio}, weights=weights))


@click.command(help=__doc__)
@click.argument("camvid", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--test", is_flag=True, help="Score the test images, once everything has been chosen.")
def main(camvid: Path, out: Path, test: bool) -> None:
    recipe = load_recipe("quick", epochs=EPOCHS, learning_rate=LEARNING_RATE)
    original = trained(ORIGINAL, camvid, out / "original", recipe=recipe)
    original_ms = board_time_ms(network_of(original))

    def miou(checkpoint: Path, model: str) -> float:
        return evaluate(checkpoint, camvid, "test" if test else "val", quantized=False, function=model).accuracy.miou

    def print_row(name: str, start: Path, model: str, run: Path) -> None:
        tuned = trained(model, camvid, run, init=start, teacher=original, teacher_model=ORIGINAL, epochs=EPOCHS // 4)
        time_ms, before, after = board_time_ms(network_of(tuned, model)), miou(start, model), miou(tuned, model)
        click.echo(f"| {name} | {time_ms:.2f} | {time_ms / original_ms:.1%} | {before:.1f} | {after:.1f} |")

    click.echo("| Network | Board time, ms | Share | mIoU | mIoU after fine-tuning |\n|---|--:|--:|--:|--:|")
    click.echo(f"| original | {original_ms:.2f} | 100% | {miou(original, ORIGINAL):.1f} | |")
    for share in SHARES:
        for name, model, write in (("adapted", ORIGINAL, write_adapted), ("pruned", PRUNED, write_pruned)):
            run = out / f"{name}-{share * 100:.0f}"
            if not (start := run.with_suffix(".pt")).exists():
                write(start, original, camvid, share * original_ms)
            print_row(name, start, model, run)


if __name__ == "__main__":
    main()
