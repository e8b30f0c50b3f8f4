"""From what the user asks for to a checked RunPlan, and to the run of a teacher that has yet to be trained."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from accelerate.utils import broadcast_object_list

from mma_sim.designs.timm_models import timm_name
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.models import design_name
from mma_sim.parsing import parse_size
from mma_sim.targets import Target
from mma_sim.training.adaptations import adaptation_by, adaptation_to, size_after
from mma_sim.training.augmentation import crop_size
from mma_sim.training.devices import processes
from mma_sim.training.loop import OnSave, check_plan, run_plan
from mma_sim.training.networks import stored_options
from mma_sim.training.plans import RunPlan
from mma_sim.training.recipe_choice import default_recipe, teacher_recipe
from mma_sim.training.recipes import DEFAULT_ACCELERATION, Acceleration, Recipe, load_recipe
from mma_sim.training.runs import TEACHER_FOLDER, TrainingResult, check_folder, check_inputs_kept
from mma_sim.training.starts import read_start
from mma_sim.training.teachers import Teacher, load_teacher
from mma_sim.training.training_data import checked_data
from mma_sim.transforms.change_plan import ChangePlan, load_change_plan

# A teacher is never deployed, so it has the smoother resize, and a width that suits a GPU.
_TEACHER_OPTIONS = {"upsampling": "bilinear", "decoder_width": 64, "output_level": 2}


def train(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    init: PathLike | None = None,
    teacher: PathLike | None = None,
    teacher_model: str | None = None,
    teacher_epochs: int | None = None,
    plan: PathLike | ChangePlan | None = None,
    recipe: PathLike | Recipe | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    size: str | Sequence[int] | None = None,
    options: Mapping[str, object] | None = None,
    adapt_to: PathLike | Target | None = None,
    adapt_size: str | Sequence[int] | None = None,
    seed: int = 0,
    resume: bool = False,
    acceleration: Acceleration = DEFAULT_ACCELERATION,
    progress: bool = False,
    on_save: OnSave | None = None,
    on_teacher_save: OnSave | None = None,
) -> TrainingResult:
    """Train a built-in design or `file.py:function` on the data set in `data`, into the new folder `out`.

    `init` is a checkpoint to start from, and may be given as `model` if it holds a built-in. `teacher` is one to
    distil; `teacher_model` is its `file.py:function`, if that is not `model`. A `teacher` of `timm:NAME` is a ladder on
    that pretrained backbone, which is trained first, for `teacher_epochs`, into `out`/teacher.

    The network is first changed by `plan`, or else adapted to the target `adapt_to` for images of `adapt_size` (by
    default, `size`). `epochs` and `batch_size` replace the `recipe`'s own. `on_save` gets the history after each
    checkpoint, and `on_teacher_save` the teacher's.
    """
    model, options = os.fspath(model), options or {}
    start = read_start(model, init)
    recipe = load_recipe(recipe or default_recipe(model, init, options), epochs=epochs, batch_size=batch_size)
    model = start.model(model) if start else design_name(model) or model
    if adapt_size and not adapt_to:
        raise InputError("a size to adapt for needs a target to adapt to, such as --adapt-to tda4vm")
    if plan and adapt_to:
        raise InputError("--plan and --adapt-to both change the network; give one")
    check_teacher_options(teacher, teacher_model, teacher_epochs)
    if design_name(model) and "head" in options:
        raise InputError("--head has no use in training; choose it when you export the checkpoint")
    if processes().is_main_process:
        check_inputs_kept(Path(out), {"--init": start.path if start else None, "--teacher": teacher})
        check_folder(Path(out), resume)
    change_plan = plan if isinstance(plan, ChangePlan | None) else load_change_plan(plan)
    checked = checked_data(data, size or (start.checkpoint.size if start else None), options)
    classes = len(checked.data_set.class_names)
    options = start.options(model, options, classes) if start else stored_options(model, options, classes)
    adaptation = adaptation_to(adapt_to, parse_size(adapt_size or checked.size)) if adapt_to else None
    if change_plan:
        adaptation, smaller = adaptation_by(change_plan), size_after(change_plan, checked.size)
        checked = checked if size else replace(checked, size=smaller)
    run = RunPlan(model, options, checked, recipe, seed, adaptation, start)
    if teacher:
        loaded = prepared_teacher(
            run,
            teacher,
            teacher_model,
            teacher_epochs,
            Path(out),
            resume=resume,
            acceleration=acceleration,
            progress=progress,
            on_save=on_teacher_save,
        )
        run = replace(run, teacher=loaded)
        resume = resume or timm_name(teacher) is not None  # the folder now holds this run's teacher
    return run_plan(run, Path(out), resume=resume, acceleration=acceleration, progress=progress, on_save=on_save)


def check_teacher_options(teacher: PathLike | None, teacher_model: str | None, teacher_epochs: int | None) -> None:
    encoder = timm_name(teacher)
    if teacher_model and (not teacher or encoder is not None):
        raise InputError("--teacher-model names the function of a teacher; give its checkpoint with --teacher")
    if teacher_epochs is not None and encoder is None:
        raise InputError(
            "--teacher-epochs is for a teacher that has yet to be trained, such as --teacher timm:resnet18"
        )


def prepared_teacher(
    student: RunPlan,
    teacher: PathLike,
    function: str | None,
    epochs: int | None,
    out: Path,
    *,
    resume: bool,
    acceleration: Acceleration,
    progress: bool,
    on_save: OnSave | None,
) -> Teacher:
    """The teacher in a checkpoint, or that of `timm:NAME` once it is trained into `out`/teacher."""
    if (encoder := timm_name(teacher)) is None:
        return _teacher_for(student, teacher, function)
    check_plan(student)  # or a fault in the student would show only once the teacher is trained
    run, folder = _teacher_plan(student, encoder, epochs), out / TEACHER_FOLDER
    trained = run_plan(run, folder, resume=resume, acceleration=acceleration, progress=progress, on_save=on_save)
    loaded = _teacher_for(student, trained.checkpoint) if processes().is_main_process else None
    return broadcast_object_list([loaded])[0]  # other machines cannot see the folder


def _teacher_plan(student: RunPlan, encoder: str, epochs: int | None) -> RunPlan:
    options = stored_options("ladder", {**_TEACHER_OPTIONS, "encoder": encoder}, len(student.data.data_set.class_names))
    return RunPlan("ladder", options, student.data, teacher_recipe(student.recipe, epochs), student.seed)


def _teacher_for(student: RunPlan, checkpoint: PathLike, function: str | None = None) -> Teacher:
    data = student.data
    return load_teacher(
        checkpoint, function, student.model, data.data_set, data.size, crop_size(student.recipe, data.size)
    )
