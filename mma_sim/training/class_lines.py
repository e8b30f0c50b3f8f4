"""The lines of a classes.txt, as people and labelling tools write them: each a name, perhaps a number and a colour.

One line alone can be read in several ways ("lane 2" is a name, or a name and a number). So a file is read in the first
notation that fits all its lines, and refused if only some of them have a number or a colour.
"""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from PIL import ImageColor

from mma_sim.errors import InputError
from mma_sim.files import read_text
from mma_sim.training.images import Colour

_MAX_LINES = 1000
_MAX_LINE_LENGTH = 300

_GAP = r"(?:\s+-\s+|\s*[-=]>\s*|[\s,;:=|]++)"
_BYTE = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_TRIPLE = rf"{_BYTE}[\s,;/]++{_BYTE}[\s,;/]++{_BYTE}"
_BRACKETED_COLOUR = rf"(?:rgba?\s*)?[(\[{{]\s*{_TRIPLE}(?:[\s,/]+[\d.]+%?)?\s*[)\]}}]"
_HEX_COLOUR = r"(?:#|0x)[\da-f]{6}(?:[\da-f]{2})?"
_COLOUR = rf"{_BRACKETED_COLOUR}|{_HEX_COLOUR}|#[\da-f]{{3}}|{_TRIPLE}|[\da-f]{{6}}"
_FIELDS = {
    "name": r"(?P<name>(?=\S).+?)",
    "number": r"[(\[\"']?(?P<number>-1|\d{1,5})[)\]\"']?",
    "rgb": rf"[\"']?(?P<colour>{_COLOUR})[\"']?",
    "word": rf"(?P<colour>{'|'.join(ImageColor.colormap)})",
    "rgba": rf"(?P<colour>{_TRIPLE})[\s,;]++255",
}
_NOTATIONS = (
    "number name rgba", "number name rgb", "number rgba name", "number rgb name", "name number rgba", "name rgba",
    "rgba name", "name number rgb", "name rgb number", "rgb number name", "rgb name number", "name rgb", "rgb name",
    "number name word", "name word", "number name", "name number",
)  # fmt: skip
_AFTER_FIRST_NUMBER = rf"(?:{_GAP}|[-_.)\]](?!\d)\s*)"
_BEFORE_FIRST_NUMBER = r"(?:(?:class|label|id)[\s_]*)?"
_CVAT_ENDING = r"(?::[^:]*:[^:]*)?"  # its labelmap.txt has name:colour:parts:actions

_COMMENT = re.compile(r"^(?:#(?![\da-f]{3,8}\b\W+\w)|//|;).*|\s(?:#\s|//).*", re.IGNORECASE)
_NAME_COMMENT = re.compile(r"\s+#\D.*")
_DECORATION = re.compile(r"^[-*•]\s+|^[\s|]+|[\s|,;]+$")
_NAME_HEADINGS = frozenset({"class", "classname", "classnames", "name", "names", "category", "list", "labelmap"})
_COLUMN_HEADINGS = _NAME_HEADINGS | {
    "label", "id", "classid", "trainid", "idx", "index", "no", "number", "pixel", "value", "code", "description",
    "color", "colour", "rgb", "bgr", "hex", "r", "g", "b", "red", "green", "blue",
}  # fmt: skip
_TITLE_WORDS = frozenset({"classes", "labels", "categories"})
_BLUE_FIRST = re.compile(r"bgr|\bb\W+g\W+r\b|blue\W+green\W+red", re.IGNORECASE)
# What no name holds: a colour, two numbers in a row, or a number that punctuation sets apart.
_UNREAD_FIELD = re.compile(
    rf"{_HEX_COLOUR}|\d[\s,;]++\d|^\W?\d+\W?\s*[:=,;\t|]|^\d+[.)]\s|[:=,;\t|]\s*-?\d+$", re.IGNORECASE
)
_LEADING_NUMBER = re.compile(r"-?\d+\s")
_IGNORED_NUMBER = re.compile(r"^(?:255|-1)\s|\s\(?(?:255|-1)\)?$")


class ClassLine(NamedTuple):
    line: int  # from 1
    name: str
    number: int | None = None
    colour: Colour | None = None


def read_class_lines(path: Path) -> list[ClassLine]:
    """The lines that name something, without comments and a heading."""
    written = re.sub(" +", " ", read_text(path)).splitlines()
    if len(written) > _MAX_LINES or max(map(len, written), default=0) > _MAX_LINE_LENGTH:
        limits = f"{_MAX_LINES:,} lines of {_MAX_LINE_LENGTH} characters"
        raise InputError(f"{path} is past the limit of {limits}; list one class a line")
    cleaned = (_DECORATION.sub("", _COMMENT.sub("", text.strip())) for text in written)
    lines = [(line, text) for line, text in enumerate(cleaned, start=1) if re.search(r"\w", text)]
    if lines and lines[0][1].lower() == "label":
        raise InputError(f"{path}, line {lines[0][0]}: 'label' may be a heading or a class; remove it, or number it 0")
    has_heading = len(lines) > 1 and _is_heading(lines[0][1])
    blue_first = bool(lines and _BLUE_FIRST.search(" ".join(written[: lines[has_heading][0] - 1])))
    lines = lines[has_heading:]
    if len(lines) == 1 and not re.search(_TRIPLE, lines[0][1]):  # all on one line, as in ["ground", "box"]
        line, text = lines[0]
        lines = [(line, item.strip()) for item in re.split("[,;]", re.sub(r"^.*?[\[{]|[\]}]$", "", text)) if item]
    found = _in_one_notation(lines) or _names_alone(path, lines)
    return [entry._replace(colour=entry.colour[::-1]) if blue_first and entry.colour else entry for entry in found]


def _is_heading(text: str) -> bool:
    """Such as `Classes`, `names:` or `id,name,colour`."""
    words = set(re.findall(r"[^\W_]+", text.lower()))
    if any(word.isdecimal() for word in words):
        return False
    names_columns = words <= _COLUMN_HEADINGS and (len(words) > 1 or words <= _NAME_HEADINGS)
    return names_columns or text.endswith(":") or not words.isdisjoint(_TITLE_WORDS)


@cache
def _pattern(notation: str) -> re.Pattern[str]:
    first, *others = notation.split()
    start = _BEFORE_FIRST_NUMBER + _FIELDS[first] + _AFTER_FIRST_NUMBER if first == "number" else _FIELDS[first] + _GAP
    ending = _CVAT_ENDING if notation == "name rgb" else ""
    return re.compile(start + _GAP.join(_FIELDS[field] for field in others) + ending, re.IGNORECASE)


def _parsed(line: int, text: str, notation: str) -> ClassLine | None:
    match = _pattern(notation).fullmatch(text)
    if not match or _UNREAD_FIELD.search(match["name"]):
        return None
    number, colour = match.groupdict().get("number"), match.groupdict().get("colour")
    return ClassLine(line, _bare(match["name"]), int(number) if number else None, _colour(colour) if colour else None)


def _in_one_notation(lines: Sequence[tuple[int, str]]) -> list[ClassLine]:
    """The lines in the first notation that fits them all. One that gives two classes one name comes last."""
    fitting = (notation for notation in _NOTATIONS if all(_parsed(*each, notation) for each in lines))
    whole = [[entry for each in lines if (entry := _parsed(*each, notation))] for notation in fitting]
    for reading in whole:
        if len({entry.name for entry in reading}) == len(reading):
            return reading
    needs_fields = any(_UNREAD_FIELD.search(text) or _LEADING_NUMBER.match(text) for _, text in lines)
    return whole[0] if whole and needs_fields else []


def _names_alone(path: Path, lines: Sequence[tuple[int, str]]) -> list[ClassLine]:
    """Refuses lines that have a number or a colour, since no notation fits them all."""
    texts = [_NAME_COMMENT.sub("", text) for _, text in lines]
    mostly_numbered = 2 * sum(bool(_LEADING_NUMBER.match(text)) for text in texts) > len(texts)
    has_stray_number = any(map(str.isdecimal, texts[:1])) and not any(map(str.isdecimal, texts[1:]))
    has_stray_number |= any(map(_IGNORED_NUMBER.search, texts))
    if has_stray_number or mostly_numbered or any(_UNREAD_FIELD.search(text) for _, text in lines):
        misfits = ([each for each in lines if not _parsed(*each, notation)] for notation in _NOTATIONS)
        line, text = min(misfits, key=len)[0]
        raise InputError(
            f"{path}, line {line}: cannot read '{text}' as a class. Write every line in one way, "
            "such as 'box', '1 box', 'box 128 0 0' or '1 box #800000'"
        )
    return [ClassLine(line, _bare(text)) for (line, _), text in zip(lines, texts, strict=True)]


def _bare(name: str) -> str:
    return re.sub(r"^([\"'])(.+)\1$", r"\2", _NAME_COMMENT.sub("", name)).strip()


def _colour(text: str) -> Colour:
    if triple := re.search(rf"{_TRIPLE}(?!\d)", text):
        red, green, blue = map(int, re.findall(r"\d+", triple[0]))
    else:
        digits = text.lower().removeprefix("0x").removeprefix("#")
        red, green, blue = ImageColor.getrgb(digits if digits in ImageColor.colormap else f"#{digits}")[:3]
    return red, green, blue
