"""Which class each value of a mask stands for: that of its grey level, its palette index or its colour.

One mask may not settle it. In a data set of two classes, 255 is the second class only if no mask holds a 1. So the
masks of a data set are judged together, and what stays open is refused.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mma_sim.errors import InputError
from mma_sim.training.class_lists import ClassList
from mma_sim.training.images import IGNORED, Colour
from mma_sim.training.masks import BLACK, WHITE, MaskContents, MaskValue, grey_level, has_palette, read_mask
from mma_sim.training.workers import in_threads


@dataclass(frozen=True)
class MaskEncoding:
    """The field of a MaskValue that tells its class, and the label for each content of that field."""

    field: Literal["level", "index", "colour"]
    labels: Mapping[Any, int]
    lacking: str = ""  # what to say of a colour that has no label

    def label(self, value: MaskValue) -> int | None:
        return self.labels.get(getattr(value, self.field))

    def covers(self, mask: MaskContents) -> bool:
        return all(self.label(value) is not None for value in mask.values)


_BLACK_AND_WHITE = MaskEncoding("colour", {BLACK: 0, WHITE: 1})
_BINARY = {"level": _BLACK_AND_WHITE, "index": MaskEncoding("index", {0: 0, 255: 1})}  # by the field with the number


def data_set_encodings(paths: Sequence[Path], classes: ClassList) -> dict[Path, MaskEncoding]:
    """The encodings of the masks that can be read only by comparing them with others. The rest use `own_encoding`."""

    def contents(path: Path) -> MaskContents | None:
        try:
            matters = len(classes.names) == 2 or classes.labels_by_colour or has_palette(path)
            return read_mask(path).contents if matters else None
        except InputError:  # it is named if its split is used
            return None

    masks = [mask for mask in in_threads(contents, paths) if mask]
    encodings = _by_listed_colours(masks, classes)
    numbered = [mask for mask in masks if mask.path not in encodings]
    encodings |= {mask.path: own_encoding(mask, classes) for mask in numbered}
    encodings |= _binary_encodings(numbered, encodings, classes)
    _check_palettes([mask for mask in masks if mask.palette], encodings, classes)
    return encodings


def own_encoding(mask: MaskContents, classes: ClassList) -> MaskEncoding:
    """How a mask of class numbers holds them."""
    by_level, by_index = (MaskEncoding(field, classes.labels_by_number) for field in ("level", "index"))
    if mask.is_1bit and len(classes.names) == 2 and by_level.labels.get(IGNORED) == IGNORED and 0 in by_level.labels:
        return _BLACK_AND_WHITE
    if mask.palette is None:
        return by_level
    if not mask.shows_its_values or any(value.level is None for value in mask.values):
        return by_index
    if by_level.covers(mask) and by_index.covers(mask):
        return by_index if _is_for_display(mask.palette, classes) else by_level
    return by_index if by_index.covers(mask) else by_level


def mask_labels(mask: MaskContents, encoding: MaskEncoding, classes: ClassList) -> list[int]:
    """The label of each of `mask.values`."""
    _check_transparency(mask, encoding)
    if mask.is_1bit and encoding.field == "level" and any(encoding.label(each) == IGNORED for each in mask.values):
        raise InputError(f"the mask {mask.path} has 1 bit a pixel, so its white may be class 1 or 255; save it as grey")
    labels = []
    for value in mask.values:
        if (label := encoding.label(value)) is None:
            raise InputError(f"the mask {mask.path} holds {_unknown_value(value, encoding, classes)}")
        labels.append(label)
    return labels


def _is_for_display(palette: Sequence[Colour], classes: ClassList) -> bool:
    """Whether a palette gives the classes colours or rising shades, and is not just a grey mask's own numbers."""
    levels = [grey_level(colour) for colour in palette[: len(classes.names)]]
    greys = [level for level in levels if level is not None]
    are_shades = greys == sorted(set(greys)) and not set(greys) <= classes.labels_by_number.keys()
    return are_shades or len(greys) < len(levels)


def _by_listed_colours(masks: Sequence[MaskContents], classes: ClassList) -> dict[Path, MaskEncoding]:
    """The masks that are drawn in the colours of the class list. Others may hold class numbers all the same."""
    if not classes.labels_by_colour:
        return {}
    # PASCAL VOC's palette shows the ignored index in a colour that no list of classes has.
    void = {value.colour: IGNORED for mask in masks for value in mask.values if value.index == IGNORED}
    lacking = f"which {classes.path} does not list; add it with its class's name or 'ignore', and smooth no edges"
    by_colour = MaskEncoding("colour", {**void, **classes.labels_by_colour}, lacking)
    masks = [mask for mask in masks if mask.shows_its_values]
    grey = [mask for mask in masks if all(value.colour is None or value.level is not None for value in mask.values)]
    grey_paths = {mask.path for mask in grey}
    coloured = [mask for mask in masks if mask.path not in grey_paths]
    chosen = [mask for mask in coloured if not mask.palette]
    with_palettes = [mask for mask in coloured if mask.palette]
    if all(map(by_colour.covers, with_palettes)) or any(_contradicts(mask, classes) for mask in with_palettes):
        chosen += with_palettes
    if len(chosen) == len(coloured) and all(map(by_colour.covers, grey)):
        chosen += grey
    return {mask.path: by_colour for mask in chosen}


def _contradicts(mask: MaskContents, classes: ClassList) -> bool:
    """Whether its palette has a class's colour at the index of another, or of none."""
    return any(
        classes.labels_by_colour[value.colour] != classes.labels_by_number.get(value.index)
        for value in mask.values
        if value.colour and value.colour in classes.labels_by_colour and value.index is not None
    )


def _binary_encodings(
    masks: Sequence[MaskContents], encodings: Mapping[Path, MaskEncoding], classes: ClassList
) -> dict[Path, MaskEncoding]:
    """Those of the masks that hold only 0 and 255, in a data set where 255 is the second class."""
    if len(classes.names) != 2 or classes.lists_255 or 0 not in classes.labels_by_number:
        return {}
    binary = {
        mask.path: encoding
        for mask in masks
        if (encoding := _BINARY.get(encodings[mask.path].field)) and encoding.covers(mask)
    }
    labels = {mask.path: set(map(encodings[mask.path].label, mask.values)) for mask in masks}
    with_ones = [mask for mask in masks if 1 in labels[mask.path] and not _BLACK_AND_WHITE.covers(mask)]
    with_ones = [mask for mask in with_ones if None not in labels[mask.path]]  # a blurred edge may hold a 1
    if not with_ones:
        return binary
    in_doubt = [mask for mask in masks if mask.path in binary and len(mask.values) == 2]
    if in_doubt and not any(IGNORED in labels[mask.path] for mask in with_ones):
        raise InputError(
            f"the mask {with_ones[0].path} holds 0 and 1, but {in_doubt[0].path} holds 0 and 255. "
            f"Save '{classes.names[1]}' as the same number in all. "
            "If 255 marks pixels to ignore, number the lines of classes.txt and add '255 ignore'"
        )
    return {}


def _check_palettes(masks: Sequence[MaskContents], encodings: Mapping[Path, MaskEncoding], classes: ClassList) -> None:
    """Refuse palettes that were sorted or trimmed for each file, so that an index is no longer a class number."""
    label_of_colour: dict[Colour | None, tuple[int, Path]] = {}
    colour_of_label: dict[int, tuple[Colour | None, Path]] = {}
    for mask in masks:
        encoding, palette = encodings[mask.path], mask.palette or ()
        has_every_class = len(set(palette)) >= len(classes.names)
        # An entry that repeats a colour is padding, and says nothing.
        first_indexes = {palette.index(colour) for colour in set(palette)} if set(palette) != {BLACK} else set()
        shown = [value for value in mask.values if value.index in first_indexes]
        for value in shown:
            if (label := encoding.label(value)) is None:
                continue
            other_label, path = label_of_colour.setdefault(value.colour, (label, mask.path))
            if other_label != label:
                raise _palette_error(f"{path} and {mask.path} have the colour {_text(value)} at different indexes")
            if encoding.field != "index":
                continue
            other_colour, path = colour_of_label.setdefault(label, (value.colour, mask.path))
            if other_colour != value.colour and not has_every_class:
                raise _palette_error(f"{path} and {mask.path} have different colours at index {value.index}")
            if value.colour == BLACK and not classes.is_background(label):
                raise _palette_error(f"{mask.path} has black at index {value.index}, which is '{classes.names[label]}'")
        levels = [value.level for value in shown if value.level is not None and value.index != IGNORED]
        if encoding.field == "index" and len(levels) == len(mask.values) and levels != sorted(levels):
            raise _palette_error(f"{mask.path} has the grey levels {levels}, in that order")
    _check_not_made_for_each_file([mask for mask in masks if encodings[mask.path].field == "index"])


def _check_not_made_for_each_file(masks: Sequence[MaskContents]) -> None:
    """A labelling tool writes one palette. If each file has only the colours that it uses, their order is lost."""
    paths = {frozenset(mask.palette or ()) - {BLACK}: mask.path for mask in masks}
    are_trimmed = all({*(mask.palette or ())} <= {BLACK, *(value.colour for value in mask.values)} for mask in masks)
    if are_trimmed and len(paths) > 1 and len(frozenset().union(*paths)) > 1:
        first, second, *_ = paths.values()
        raise _palette_error(f"{first} and {second} each have only the colours that they use")


def _palette_error(finding: str) -> InputError:
    return InputError(
        f"cannot tell the classes from the masks' palettes: {finding}. "
        "Give each class its colour in classes.txt, as in 'box 128 0 0'"
    )


def _check_transparency(mask: MaskContents, encoding: MaskEncoding) -> None:
    """Transparency counts for nothing, so it must not be all that tells some pixels from others."""
    hidden = {value.colour for value in mask.values if value.transparent}
    visible = {value.colour for value in mask.values if not value.transparent}
    is_drawn_in_black = encoding == _BLACK_AND_WHITE and (hidden, visible) == ({WHITE}, {BLACK})
    if hidden & visible or is_drawn_in_black:
        raise InputError(
            f"the mask {mask.path} marks pixels by transparency, which may mean a class or none; "
            "save it with a number or a colour for each class"
        )


def _unknown_value(value: MaskValue, encoding: MaskEncoding, classes: ClassList) -> str:
    listing = classes.path or "classes.txt"
    if encoding.field == "colour":
        return f"the colour {_text(value)}, {encoding.lacking}"
    if (number := getattr(value, encoding.field)) is None:
        return f"colours; give each class its colour in {listing}, as in '{classes.names[-1]} {_text(value)}'"
    if classes.lines and classes.lines[0].number is not None:
        first = classes.lines[0]
        return (
            f"the label {number}, which {listing} does not list; line {first.line} numbers '{first.name}' "
            f"{first.number}. Give each class, the background too, the number that it has in the masks"
        )
    highest = max(set(classes.labels_by_number) - {IGNORED})
    return f"the label {number}, out of the range 0 to {highest} ({IGNORED} marks pixels to ignore)"


def _text(value: MaskValue) -> str:
    return " ".join(map(str, value.colour or [value.level]))
