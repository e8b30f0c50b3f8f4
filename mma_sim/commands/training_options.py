"""Options that train, evaluate, predict and search share."""

import click

from mma_sim.commands.options import FILE, Decorator, option_group
from mma_sim.training.recipes import (
    DEFAULT_RECIPE,
    PRECISIONS,
    PRESETS,
    Acceleration,
)


def _acceleration(precision: str, cuda_graph: bool | None, compiled: bool) -> Acceleration:
    return Acceleration(precision, cuda_graph, compiled)


def data_option(*, required: bool) -> Decorator:
    return click.option("--data", required=required, type=FILE, metavar="DIR", help="The data set's top folder.")


seed_option = click.option("--seed", type=int, default=0, show_default=True, help="Decides every random choice.")

_RECIPE_HELP = f"A recipe file, or a preset: {', '.join(PRESETS)}."
epochs_option = click.option("--epochs", type=click.IntRange(min=1), help="Overrides the recipe's epochs.")
batch_size_option = click.option(
    "--batch-size", type=click.IntRange(min=1), help="Overrides the recipe's batch size, summed over GPUs."
)
train_recipe_option = click.option(
    "--recipe",
    "recipe_name",
    metavar="NAME|FILE",
    help=f"{_RECIPE_HELP}  [default: {DEFAULT_RECIPE}; finetune with --init; for a ladder, long or pretrained]",
)
search_recipe_option = click.option(
    "--recipe",
    "recipe_name",
    metavar="NAME|FILE",
    help=f"{_RECIPE_HELP}  [default: {DEFAULT_RECIPE}; for a ladder, long or pretrained]",
)
teacher_option = click.option(
    "--teacher",
    metavar="CHECKPOINT|timm:NAME",
    help="Learn from this network's outputs. timm:NAME first trains one on that backbone, into --out/teacher.",
)
teacher_epochs_option = click.option(
    "--teacher-epochs",
    type=click.IntRange(min=1),
    help="Epochs for a timm:NAME teacher.  [default: 200, or --epochs if fewer]",
)
teacher_model_option = click.option(
    "--teacher-model", metavar="FILE.py:FUNCTION", help="The teacher's function, if it is not MODEL."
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
