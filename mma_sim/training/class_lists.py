"""A data set's classes, and the number or colour that stands for each in its masks."""

import logging
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mma_sim.errors import InputError
from mma_sim.training.class_lines import ClassLine, read_class_lines
from mma_sim.training.data_folders import child
from mma_sim.training.images import IGNORED, Colour

MAX_CLASSES = IGNORED

_LOG = logging.getLogger(__name__)

# Ours, and then those of Windows with hidden extensions, CVAT, labelme, Roboflow and Kaggle's data sets.
_FILE_NAMES = (
    "classes.txt", "classes.txt.txt", "classes.csv", "labelmap.txt", "class_names.txt", "label_names.txt",
    "labels.txt", "_classes.csv", "*/_classes.csv", "class_dict.csv",
)  # fmt: skip
_IGNORE_NAME = re.compile(r"_*ignored?_*", re.IGNORECASE)
_VOID_NAME = re.compile(rf"{_IGNORE_NAME.pattern}|_*(void|unlabell?ed|unknown|undefined|none)_*", re.IGNORECASE)
_BACKGROUND_NAME = re.compile(rf"{_VOID_NAME.pattern}|_*(background|bg|other)_*", re.IGNORECASE)


@dataclass(frozen=True)
class ClassList:
    """A label is a position in `names`, or IGNORED."""

    names: tuple[str, ...]
    labels_by_number: Mapping[int, int]
    labels_by_colour: Mapping[Colour, int] = field(default_factory=dict)
    path: Path | None = None  # of the file that lists them
    lines: tuple[ClassLine, ...] = ()  # in that file, one for each name
    lists_255: bool = False  # the file says what 255 stands for

    def is_background(self, label: int) -> bool:
        return label in (0, IGNORED) or bool(_BACKGROUND_NAME.fullmatch(self.names[label]))

    def check_first_line(self, class_pixels: Sequence[int]) -> None:
        """A title that is read as a class moves every name down by one, which leaves the last without pixels."""
        if class_pixels[-1] or not self.lines or (first := self.lines[0]).number is not None or first.colour:
            return
        if _BACKGROUND_NAME.fullmatch(first.name):
            return
        doubt = f"{self.path}, line {first.line}: {first.name!r} may be a title, as no mask has the last class"
        if _BACKGROUND_NAME.fullmatch(self.names[1]):
            raise InputError(f"{doubt} and {self.names[1]!r} comes second. Remove it, or number every line")
        _LOG.warning("%s. If it is, remove it.", doubt)


def classes_in_order(names: Sequence[str], ignored: Sequence[int] = ()) -> ClassList:
    """Classes numbered from 0."""
    labels = {number: number for number in range(len(names))} | dict.fromkeys([*ignored, IGNORED], IGNORED)
    return ClassList(tuple(names), labels)


def numbered_class_names(classes: int) -> tuple[str, ...]:
    return tuple(f"class {number}" for number in range(classes))


def folder_classes(root: Path, count: int | None) -> ClassList:
    """The classes that a file in `root` lists, or else `count` classes without names."""
    if path := next(filter(None, (child(root, name) for name in _FILE_NAMES)), None):
        return read_class_list(path)
    if not count:
        raise InputError(f"name the classes in {root / 'classes.txt'}, one a line, or count them with --classes")
    if not 2 <= count <= MAX_CLASSES:
        raise InputError(f"a data set must have from 2 to {MAX_CLASSES} classes, the background included")
    return classes_in_order(numbered_class_names(count))


def read_class_list(path: Path) -> ClassList:
    """Classes are in the order of their numbers. A line without a number has that of its position."""
    written = read_class_lines(path)
    numbers = _mask_numbers(path, written)
    lines = tuple(line for line in sorted(written, key=numbers.__getitem__) if not _marks_ignored(line))
    if not 2 <= len(lines) <= MAX_CLASSES:
        raise InputError(f"{path} must name, one a line, from 2 to {MAX_CLASSES} classes, the background included")
    _refuse_repeats(path, lines, "name", lambda line: line.name)
    _refuse_repeats(path, written, "number", lambda line: line.number)
    _refuse_repeats(path, written, "colour", lambda line: line.colour)
    labels = dict.fromkeys(written, IGNORED) | {line: label for label, line in enumerate(lines)}
    return ClassList(
        tuple(line.name for line in lines),
        {IGNORED: IGNORED} | {numbers[line]: label for line, label in labels.items()},
        {line.colour: label for line, label in labels.items() if line.colour},
        path,
        lines,
        IGNORED in numbers.values(),
    )


def _mask_numbers(path: Path, lines: Sequence[ClassLine]) -> dict[ClassLine, int]:
    first = 0
    if len(lines) > 1 and lines[0].name == "__ignore__" and lines[0].number is None:
        if not _BACKGROUND_NAME.fullmatch(lines[1].name):
            raise InputError(
                f"{path}, line {lines[0].line}: labelme gives '__ignore__' no number, but follows it with "
                f"'_background_', not '{lines[1].name}'. Write each class's number before its name"
            )
        first = -1
    return {line: position if line.number is None else line.number for position, line in enumerate(lines, first)}


def _marks_ignored(line: ClassLine) -> bool:
    if line.number == -1 or (line.number == IGNORED and _VOID_NAME.fullmatch(line.name)):
        return True
    has_a_value = line.number is not None or line.colour is not None
    return line.name == "__ignore__" or (has_a_value and bool(_IGNORE_NAME.fullmatch(line.name)))


def _refuse_repeats(
    path: Path, lines: Sequence[ClassLine], what: str, value_of: Callable[[ClassLine], Hashable]
) -> None:
    first_lines: dict[Hashable, ClassLine] = {}
    for line in lines:
        if value_of(line) is not None and (first := first_lines.setdefault(value_of(line), line)) is not line:
            raise InputError(f"{path}, line {line.line}: '{line.name}' has the same {what} as line {first.line}")
