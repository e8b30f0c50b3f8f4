"""Distillation: a frozen network whose class scores the trained one learns to match."""

from dataclasses import dataclass
from pathlib import PurePath

import torch
from torch import Tensor
from torch.nn import functional

from mma_sim.designs import DESIGN_NAMES
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.parsing import Size
from mma_sim.training.checkpoints import TrainedModel, checkpoint_path, checksum, read_checkpoint, trained_model
from mma_sim.training.images import normalized, rounded_size, size_of
from mma_sim.training.layouts import DataSet
from mma_sim.training.metrics import resized_scores
from mma_sim.training.networks import check_network


@dataclass(frozen=True)
class Teacher:
    trained: TrainedModel
    input_size: Size  # a training crop at the scale that the teacher was trained at
    checksum: str

    @torch.no_grad()
    def scores(self, images: Tensor) -> Tensor:
        """The class scores for a batch of RGB bytes, at the batch's size."""
        inputs = normalized(images, self.trained.normalization)
        if size_of(inputs) != self.input_size:
            shape = (self.input_size.height, self.input_size.width)
            inputs = functional.interpolate(inputs, shape, mode="bilinear", antialias=True)
        return resized_scores(self.trained.module(inputs), size_of(images))


def load_teacher(
    path: PathLike, function: str | None, student_model: str, data_set: DataSet, size: Size, crop: Size
) -> Teacher:
    """The teacher for `crop`s of images at `size`. `function` builds it, if neither a design nor the student's does."""
    path = checkpoint_path(path)
    checkpoint = read_checkpoint(path)
    if checkpoint.model in DESIGN_NAMES:
        if function:
            raise InputError(f"the teacher {path} holds the built-in {checkpoint.model}; leave out --teacher-model")
    elif not function and PurePath(checkpoint.model).name == PurePath(student_model).name:
        function = student_model
    if len(checkpoint.class_names) != len(data_set.class_names):
        raise InputError(
            f"the teacher {path} has {len(checkpoint.class_names)} classes, "
            f"but {data_set.root} has {len(data_set.class_names)}"
        )
    if difference := data_set.class_difference(checkpoint.class_names, f"the teacher {path}"):
        raise InputError(difference)
    trained = trained_model(checkpoint, path, "resize", function, option="--teacher-model")
    trained.module.requires_grad_(False)
    input_size = _scaled_crop(crop, size, checkpoint.size)
    check_network(trained.module, input_size, len(data_set.class_names), "teacher")
    return Teacher(trained, input_size, checksum(path))


def _scaled_crop(crop: Size, size: Size, teacher_size: Size) -> Size:
    if size == teacher_size:
        return crop
    if crop == size:
        return teacher_size
    return rounded_size(crop.width * teacher_size.width / size.width, crop.height * teacher_size.height / size.height)
