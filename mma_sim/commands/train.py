"""mmasim train"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mma_sim.commands.options import FILE, MODEL, TARGET, design_options, format_option
from mma_sim.commands.training_options import (
    acceleration_options,
    batch_size_option,
    data_option,
    epochs_option,
    seed_option,
    teacher_epochs_option,
    teacher_model_option,
    teacher_option,
    train_recipe_option,
)
from mma_sim.errors import require_extra
from mma_sim.files import read_text
from mma_sim.reports.figures import save_figure
from mma_sim.reports.tables import print_line, print_message, print_result
from mma_sim.reports.training_plots import curves_figure
from mma_sim.training.recipes import PRESETS, Acceleration, load_recipe

if TYPE_CHECKING:
    from mma_sim.training.runs import Epoch


def _show_recipe(context: click.Context, _: click.Parameter, name: str | None) -> None:
    if name:
        click.echo(read_text(PRESETS[name]), nl=False)
        context.exit()


def _report(label: str, epochs: int, title: str, folder: Path, history: Sequence["Epoch"]) -> None:
    last = history[-1]
    score = "" if last.val_miou is None else f", validation mIoU {last.val_miou:.1f}%"
    print_message(f"{label} {last.epoch}/{epochs}: loss {last.loss:.3f}, {last.images_per_s:.1f} images/s{score}")
    save_figure(curves_figure(history, title), folder / "curves.png")


@click.command()
@click.argument("model", type=MODEL)
@data_option(required=True)
@click.option("--out", required=True, type=FILE, metavar="DIR", help="A new folder for the run.")
@click.option("--size", metavar="WIDTHxHEIGHT", help="Resize the images to this.  [default: their own size]")
@design_options
@click.option("--adapt-to", type=TARGET, metavar="SOC|FILE", help="First adapt activations and convs to this target.")
@click.option("--adapt-size", metavar="WIDTHxHEIGHT", help="The size to adapt for.  [default: --size]")
@click.option("--init", type=FILE, metavar="CHECKPOINT", help="Start from these weights, with their options and size.")
@teacher_option
@teacher_epochs_option
@teacher_model_option
@click.option("--plan", type=FILE, metavar="FILE", help="First make the changes of this plan, from `mmasim advise -o`.")
@train_recipe_option
@epochs_option
@batch_size_option
@click.option(
    "--show-recipe",
    type=click.Choice(list(PRESETS), case_sensitive=False),
    is_eager=True,
    expose_value=False,
    callback=_show_recipe,
    help="Print a preset, to copy and edit.",
)
@seed_option
@click.option("--resume", is_flag=True, help="Continue the run in --out. Repeat its other options.")
@acceleration_options
@format_option
def command(
    model: str,
    data: Path,
    out: Path,
    size: str | None,
    design_options: Mapping[str, object],
    adapt_to: str | None,
    adapt_size: str | None,
    init: Path | None,
    teacher: str | None,
    teacher_epochs: int | None,
    teacher_model: str | None,
    plan: Path | None,
    recipe_name: str | None,
    epochs: int | None,
    batch_size: int | None,
    seed: int,
    resume: bool,
    acceleration: Acceleration,
    output_format: str,
) -> None:
    """Train MODEL, a built-in design, file.py:function or a checkpoint, to segment images.

    The data is Cityscapes, CamVid, KITTI or WildDash2 as published, or a folder with images/ and masks/. The run's
    folder gets best.pt, last.pt, history.csv, curves.png and recipe.toml.

    For several GPUs or machines: torchrun --nproc-per-node 4 -m mma_sim train ...
    """
    require_extra("train", "Training")
    from mma_sim.training.devices import processes
    from mma_sim.training.launching import train
    from mma_sim.training.recipe_choice import default_recipe, teacher_recipe
    from mma_sim.training.runs import TEACHER_FOLDER

    recipe = load_recipe(
        recipe_name or default_recipe(model, init, design_options), epochs=epochs, batch_size=batch_size
    )
    result = train(
        model,
        data,
        out,
        init=init,
        teacher=teacher,
        teacher_model=teacher_model,
        teacher_epochs=teacher_epochs,
        plan=plan,
        recipe=recipe,
        size=size,
        options=design_options,
        adapt_to=adapt_to,
        adapt_size=adapt_size,
        seed=seed,
        resume=resume,
        acceleration=acceleration,
        progress=True,
        on_save=partial(_report, "epoch", recipe.epochs, model, out),
        on_teacher_save=partial(
            _report, "teacher's epoch", teacher_recipe(recipe, teacher_epochs).epochs, "teacher", out / TEACHER_FOLDER
        ),
    )
    if processes().is_main_process:
        best, rows = result.best, [asdict(epoch) for epoch in result.history]
        document = {"checkpoint": str(result.checkpoint), "best_epoch": best.epoch, "val_miou": best.val_miou}
        summary = f"Best validation mIoU: {best.val_miou:.1f}%, after epoch {best.epoch}, in {result.checkpoint}"
        print_result(output_format, document | {"history": rows}, rows, lambda: print_line(summary))
    processes().destroy_process_group()
