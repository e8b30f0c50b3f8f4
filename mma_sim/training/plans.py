"""Everything that decides a run's result, checked before it starts."""

from dataclasses import dataclass
from typing import Any

from mma_sim.designs import DESIGN_NAMES
from mma_sim.errors import InputError
from mma_sim.training.adaptations import PendingAdaptation
from mma_sim.training.recipes import Recipe
from mma_sim.training.starts import StartingWeights
from mma_sim.training.teachers import Teacher
from mma_sim.training.training_data import TrainingData


@dataclass(frozen=True)
class RunPlan:
    model: str
    options: dict[str, Any]
    data: TrainingData
    recipe: Recipe
    seed: int
    adaptation: PendingAdaptation | None = None
    start: StartingWeights | None = None
    teacher: Teacher | None = None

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
