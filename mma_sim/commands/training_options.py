"""Options that train, evaluate, predict and search share."""

import click

from mma_sim.commands.options import FILE, Decorator, option_group
from mma_sim.training.recipes import (
    DEFAULT_RECIPE,
    PRECISIONS,
    PRESETS,
    Acceleration,
    Recipe,
    load_recipe,
)


def _recipe(recipe: str, epochs: int | None, batch_size: int | None) -> Recipe:
    return load_recipe(recipe, epochs=epochs, batch_size=batch_size)


def _acceleration(precision: str, cuda_graph: bool | None, compiled: bool) -> Acceleration:
    return Acceleration(precision, cuda_graph, compiled)


def data_option(*, required: bool) -> Decorator:
    return click.option("--data", required=required, type=FILE, metavar="DIR", help="The data set's top folder.")


seed_option = click.option("--seed", type=int, default=0, show_default=True, help="Decides every random choice.")

_RECIPE_HELP = f"A recipe file, or a preset: {', '.join(PRESETS)}."
epochs_option = click.option("--epochs", type=click.IntRange(min=1), help="Replaces the recipe's.")
batch_size_option = click.option(
    "--batch-size", type=click.IntRange(min=1), help="Replaces the recipe's. Over all processes."
)
train_recipe_option = click.option(
    "--recipe",
    "recipe_name",
    metavar="NAME|FILE",
    help=f"{_RECIPE_HELP}  [default: {DEFAULT_RECIPE}; finetune with --init; for a ladder, long or pretrained]",
)
recipe_options = option_group(
    "recipe",
    _recipe,
    [
        click.option("--recipe", default=DEFAULT_RECIPE, show_default=True, metavar="NAME|FILE", help=_RECIPE_HELP),
        epochs_option,
        batch_size_option,
    ],
)

acceleration_options = option_group(
    "acceleration",
    _acceleration,
    [
        click.option(
            "--precision",
            type=click.Choice(PRECISIONS, case_sensitive=False),
            default="auto",
            help="bf16 is mixed precision.  [default: bf16 on a GPU that has it]",
        ),
        click.option(
            "--cuda-graph/--no-cuda-graph",
            default=None,
            help="Replay each step as a CUDA graph, on one GPU.  [default: for the built-in designs]",
        ),
        click.option("--compile", "compiled", is_flag=True, help="Use torch.compile, which takes minutes to start."),
    ],
)
