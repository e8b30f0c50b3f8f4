"""A run's folder: its checkpoints, history and recipe, and the rules that keep an earlier run safe."""

import csv
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from textwrap import shorten
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from mma_sim.errors import InputError
from mma_sim.files import PathLike, write_text
from mma_sim.training.checkpoints import BEST, LAST, Checkpoint, checkpoint_path, read_checkpoint
from mma_sim.training.recipes import Recipe

TEACHER_FOLDER = "teacher"

_RECIPE = "recipe.toml"
_HISTORY = "history.csv"
_LOCK = ".lock"
_PARTIAL_FILES = ".*.partial.*"


@dataclass(frozen=True)
class Epoch:
    epoch: int
    loss: float
    learning_rate: float  # at its last step
    images_per_s: float  # of the steps alone, over all processes
    wall_s: float  # since the first step, with validation and saving, without the time between a stop and its resume
    val_miou: float | None


@dataclass(frozen=True)
class TrainingResult:
    folder: Path
    history: tuple[Epoch, ...]

    @property
    def checkpoint(self) -> Path:
        """The weights with the best validation mIoU."""
        return self.folder / BEST

    @property
    def best(self) -> Epoch:
        return best_epoch(self.history)


def best_epoch(history: Sequence[Epoch]) -> Epoch:
    """The earliest epoch with the highest validation mIoU."""
    return max(history, key=lambda epoch: -1 if epoch.val_miou is None else epoch.val_miou)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write to the folder {folder}: permission denied")


def check_inputs_kept(folder: Path, inputs: Mapping[str, PathLike | None]) -> None:
    """Refuse a run that would write over a checkpoint that it reads. `inputs` are by option."""
    written = [path for name in (BEST, LAST) if (path := folder / name).exists()]
    for option, given in inputs.items():
        if given is not None and (path := checkpoint_path(given)).exists() and any(map(path.samefile, written)):
            raise InputError(f"a run in {folder} would write over {path}, given as {option}; choose another --out")


def check_folder(folder: Path, resume: bool) -> None:
    """Refuse a folder that holds anything but the run to resume."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot write the run to {folder}: it is a file")
    if (folder / LAST).exists() or _holds_only_a_teacher(folder):
        if not resume:
            raise InputError(f"{folder} holds an earlier run; add --resume to continue it, or choose another --out")
    elif _entries(folder):
        reason = f"has no {LAST} to resume from" if resume else "is not empty"
        raise InputError(f"{folder} {reason}; choose a new or empty folder for --out")


def _holds_only_a_teacher(folder: Path) -> bool:
    return (folder / TEACHER_FOLDER / LAST).exists() and _entries(folder) == [TEACHER_FOLDER]


def _entries(folder: Path) -> list[str]:
    """Without what a run leaves when it fails before its first epoch."""
    names = [path.name for path in folder.glob("*") if path.name != _LOCK and not path.match(_PARTIAL_FILES)]
    teacher = folder / TEACHER_FOLDER
    return [name for name in names if name != TEACHER_FOLDER or not teacher.is_dir() or _entries(teacher)]


@contextmanager
def claimed_folder(folder: Path, resume: bool) -> Iterator[Checkpoint | None]:
    """Hold `folder` against other runs, and yield the checkpoint to go on from, if there is one."""
    check_folder(folder, resume)
    make_folder(folder)
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another run is writing to {folder}") from None
    try:
        check_folder(folder, resume)  # again, now that no other run can be starting
        for leftover in folder.glob(_PARTIAL_FILES):
            leftover.unlink()
        found = read_checkpoint(folder / LAST) if (folder / LAST).exists() else None
        try:
            yield found
        except BaseException:
            if not found:
                _clear_if_untrained(folder)
            raise
    finally:
        lock.release()


def _clear_if_untrained(folder: Path) -> None:
    """A run that fails before it has saved an epoch leaves its folder free for another try with other settings."""
    if (folder / LAST).exists() and not (folder / BEST).exists() and not read_checkpoint(folder / LAST).epoch:
        for name in (_RECIPE, _HISTORY, LAST):
            (folder / name).unlink(missing_ok=True)


def check_same_settings(stored: Mapping[str, Any], given: Mapping[str, Any], what: str) -> None:
    """Refuse to continue `what` with other settings. Keys that a later release added are not compared."""
    for key, value in stored.items():
        if isinstance(value, dict) and isinstance(given.get(key), dict):
            check_same_settings(value, given[key], what)
        elif given.get(key) != value:
            was, now = (shorten("none" if each is None else str(each), 120) for each in (value, given.get(key)))
            raise InputError(f"{what} was started with {key} {was}, not {now}; repeat its settings")


def write_history(folder: Path, history: Sequence[Epoch]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([[field.name for field in fields(Epoch)], *map(astuple, history)])
    path = folder / _HISTORY
    if not path.is_file() or path.read_text(errors="replace") != text.getvalue():
        write_text(path, text.getvalue())


def write_recipe(folder: Path, recipe: Recipe) -> None:
    if not (folder / _RECIPE).exists():
        write_text(folder / _RECIPE, tomli_w.dumps(recipe.to_dict()))
