"""Cells and numbers of a table, as TI's tools print them and as spreadsheets save them again."""

import csv
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mma_sim.errors import InputError

DELIMITERS = ",;\t"
_MAX_LINE = 100_000  # far above any table's, and below the csv module's limit for one cell
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


class TableHeader(NamedTuple):
    """A table's column names as `key_of` writes them, and the delimiter between them."""

    keys: list[str]
    delimiter: str

    def cells(self, line: str) -> list[str]:
        return _split(line, self.delimiter)


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    return enumerate(_COLOUR_CODE.sub("", text).split("\n"), 1)


def numbered_records(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line and its cells, which may span lines inside quotes."""
    lines = [f"{line}\n" for _, line in numbered_lines(text)] + ["\n"]  # only an open quote reaches the last
    reader, line_number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            if cells and reader.line_num == len(lines):
                raise InputError(f"{path}, line {line_number}: a quote is never closed")
            yield line_number, [cell.strip() for cell in cells]
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: {error}") from None


def key_of(cell: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[^a-z0-9]", "", cell.lower().replace("µ", "u").replace("μ", "u"))


def header_with(line: str, *wanted: str) -> TableHeader | None:
    """`line` as a header, if one of its columns is among `wanted`."""
    for delimiter in DELIMITERS:
        if delimiter in line:
            keys = [key_of(cell) for cell in _split(line, delimiter)]
            if any(key in wanted for key in keys):
                return TableHeader(keys, delimiter)
    return None


def may_be_grouped(cell: str) -> bool:
    """Whether the marks in `cell` could all separate thousands, as in 81,811 or 1.250."""
    return bool(_GROUPED.fullmatch(cell))


def number(cell: str, *, grouped: bool) -> float | None:
    """The finite number in `cell`, with either decimal mark. `grouped` says how to read one like 81,811."""
    text = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", cell.lstrip("'"))
    if may_be_grouped(text) and (grouped or not _DECIMAL.fullmatch(text.replace(",", "."))):
        text = re.sub("[.,]", "", text)
    elif "," in text:
        whole, fraction = text[: (mark := max(text.rfind(","), text.rfind(".")))], text[mark + 1 :]
        text = f"{re.sub('[.,]', '', whole) if may_be_grouped(whole) else whole}.{fraction}"
    return value if _DECIMAL.fullmatch(text) and math.isfinite(value := float(text)) else None


def _split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line[:_MAX_LINE]], delimiter=delimiter, skipinitialspace=True))]
