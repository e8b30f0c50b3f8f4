"""Which recipe a run gets when the user names none."""

from collections.abc import Mapping
from dataclasses import replace

from mma_sim.designs.options import LadderOptions
from mma_sim.files import PathLike
from mma_sim.models import design_name, names_checkpoint
from mma_sim.training.recipes import DEFAULT_RECIPE, Recipe, load_recipe


def default_recipe(model: PathLike, init: PathLike | None, options: Mapping[str, object]) -> str:
    if init or names_checkpoint(model):
        return "finetune"
    if design_name(model) == "ladder":
        return "pretrained" if LadderOptions.from_mapping(options).has_pretrained_encoder else "long"
    return DEFAULT_RECIPE


def teacher_recipe(student: Recipe, epochs: int | None) -> Recipe:
    """`pretrained`, on the student's batch size and crop. Without `epochs`, it is no longer than the student's run."""
    recipe = load_recipe("pretrained", epochs=epochs, batch_size=student.batch_size, crop=student.crop)
    return recipe if epochs else replace(recipe, epochs=min(recipe.epochs, student.epochs))
