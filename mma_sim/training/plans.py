"""Everything that decides a run's result, checked before it starts."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mma_sim.designs import DESIGN_NAMES
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.parsing import Size, parse_size, positive_count
from mma_sim.training.adaptations import Adaptation
from mma_sim.training.batches import Survey, survey
from mma_sim.training.images import IMAGENET, Normalization, rounded_size
from mma_sim.training.layouts import DataSet, open_data_set
from mma_sim.training.recipes import Recipe
from mma_sim.training.starts import Start
from mma_sim.training.teachers import Teacher


@dataclass(frozen=True)
class TrainingData:
    """A data set whose training and validation files have all been read and found sound."""

    data_set: DataSet
    train: Survey
    val: Survey
    size: Size

    @property
    def resident_bytes(self) -> int:
        train_images, val_images = (len(self.data_set.split(name)) for name in ("train", "val"))
        return (4 * train_images + 3 * val_images) * self.size.width * self.size.height + self.val.mask_bytes

    @property
    def fingerprint(self) -> str:
        """Tells one set of labels from another, wherever its folder is."""
        checksum = zlib.crc32(repr((self.train.class_pixels, self.val.class_pixels)).encode())
        return f"{self.data_set.layout} ({len(self.data_set.split('train'))} images, label checksum {checksum:08x})"


@dataclass(frozen=True)
class Plan:
    model: str
    options: dict[str, Any]
    data: TrainingData
    recipe: Recipe
    seed: int
    adaptation: Adaptation | None = None
    start: Start | None = None
    teacher: Teacher | None = None

    @property
    def normalization(self) -> Normalization:
        return self.start.checkpoint.normalization if self.start else IMAGENET

    @property
    def steps_per_epoch(self) -> int:
        """Whole batches only: the images left over differ from epoch to epoch."""
        return len(self.data.data_set.split("train")) // self.recipe.batch_size

    def __post_init__(self) -> None:
        if not self.steps_per_epoch:
            images = len(self.data.data_set.split("train"))
            raise InputError(f"the batch size is {self.recipe.batch_size}, but there are only {images} training images")

    def settings(self) -> dict[str, Any]:
        """What a resumed run must repeat. The file of a user's function may move."""
        # A function's options are compared as a whole: one that is left out may have any value.
        as_text = sorted(f"{key}={value}" for key, value in self.options.items())
        return {
            "model": self.model.rpartition(":")[2],
            "options": self.options if self.model in DESIGN_NAMES else as_text,
            "changes": [self.adaptation.summary] if self.adaptation else [],
            "init": self.start and f"(checksum {self.start.checksum})",
            "teacher": self.teacher and f"(checksum {self.teacher.checksum})",
            "data": self.data.fingerprint,
            "size": str(self.data.size),
            "recipe": self.recipe.to_dict(),
            "seed": self.seed,
        }


def checked_data(root: PathLike, size: str | Sequence[int] | None, options: Mapping[str, object]) -> TrainingData:
    """`size` defaults to the commonest size of the training images, with its sides rounded to multiples of 8."""
    wanted = None if size is None else parse_size(size)
    data_set = open_data_set(root, positive_count(options["classes"], "classes") if "classes" in options else None)
    train, val = (survey(data_set.split(name), len(data_set.class_names)) for name in ("train", "val"))
    present = [name for name, pixels in zip(data_set.class_names, train.class_pixels, strict=True) if pixels]
    if len(present) < 2:
        raise InputError(
            f"the training masks of {root} hold only '{present[0]}'; "
            "number the classes 0, 1, 2, ... (255 marks pixels to ignore)"
        )
    return TrainingData(data_set, train, val, wanted or rounded_size(*train.commonest_size))
