"""Rows of results as a terminal table, CSV or JSON. Every command prints through here."""

import csv
import io
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from operator import le
from textwrap import TextWrapper, wrap
from typing import Any

import click

from mma_sim.errors import InputError
from mma_sim.reports.phrases import shortened
from mma_sim.reports.text import printable, shape_text, spreadsheet_text

TableRow = Mapping[str, Any]

_GAP = "  "
_PAGE_WIDTH = 100
_NARROWEST_TEXT = 10
_NARROWEST_NAME = 20
_INTERVAL_KEY = re.compile(r"interval|\w+_interval_us")


@dataclass(frozen=True)
class Column:
    """How the terminal shows one key of a row. A column with a `number_format` is aligned to the right."""

    key: str
    heading: str
    number_format: str = ""  # as for format(): ",.1f", ".0%"
    divisor: float = 1  # from the row's unit to the heading's

    def text(self, row: TableRow) -> str:
        value = row[self.key]
        if value is None:
            return "-"
        if isinstance(value, bool):
            return "yes" if value else "no"
        if self.number_format:
            return format(value / self.divisor if self.divisor != 1 else value, self.number_format)
        return printable(_flat_text(value))


def print_result(
    output_format: str, document: object, rows: Sequence[TableRow], print_terminal: Callable[[], None]
) -> None:
    """Print a command's result as `--format` asks: `document` as JSON, `rows` as CSV, or its own terminal view."""
    if output_format == "json":
        _write(json.dumps(document, indent=2, allow_nan=False))
    elif output_format == "csv":
        _write(csv_text(rows), end="")
    else:
        print_terminal()


def print_table(columns: Sequence[Column], rows: Iterable[TableRow], title: str = "") -> None:
    """Print `rows` under `columns`. Text wraps to fit a terminal; a pipe or file gets whole lines."""
    # Laid out here and not by rich, which takes about a millisecond a row.
    headings = [printable(column.heading) for column in columns]
    body = [[column.text(row) for column in columns] for row in rows]
    widths = [max(map(_width, cells)) for cells in zip(headings, *body, strict=True)]
    if screen_width := _screen_width():
        widths = _fitted(widths, columns, screen_width)
    rule = ["-" * width for width in widths]
    lines = [
        _GAP.join(map(_padded, cells, widths, columns)).rstrip()
        for row in (headings, rule, *body)
        for cells in _wrapped(row, widths)
    ]
    if title:
        print_line(title)
    _write("\n".join(lines))


def shortened_to_screen(columns: Sequence[Column], rows: Sequence[TableRow], key: str) -> list[TableRow]:
    """`rows` with the names under `key` cut short where the table would pass 100 columns."""
    others = [[column.heading, *map(column.text, rows)] for column in columns if column.key != key]
    room = max(_PAGE_WIDTH - sum(len(_GAP) + max(map(len, cells)) for cells in others), _NARROWEST_NAME)
    return [{**row, key: shortened(printable(row[key]), room)} for row in rows]


def columns_that_fit(columns: Sequence[Column], rows: Sequence[TableRow], spare: Sequence[Column]) -> list[Column]:
    """`columns` without as many of `spare`, first to last, as must go for the table to fit 100 columns."""
    widths = {column: len(_GAP) + max(map(len, [column.heading, *map(column.text, rows)])) for column in columns}
    for column in spare:
        if sum(widths.values()) - len(_GAP) > _PAGE_WIDTH:
            widths.pop(column, None)
    return list(widths)


def paragraph_lines(text: str, label: str = "") -> list[str]:
    """Sentences of a result, wrapped to the screen and indented under `label`."""
    width = min(_screen_width() or _PAGE_WIDTH, _PAGE_WIDTH)
    wrapper = TextWrapper(width, label, " " * len(label), break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(printable(text))


def print_paragraph(text: str, label: str = "") -> None:
    print_lines(paragraph_lines(text, label))


def print_lines(lines: Iterable[str]) -> None:
    _write("\n".join(map(printable, lines)))


def print_line(text: str = "") -> None:
    """One line of a result, on standard output."""
    _write(printable(text))


def print_message(text: str) -> None:
    """A note about the run, on standard error."""
    _write(printable(text), err=True)


def csv_text(rows: Sequence[TableRow]) -> str:
    """`rows` under a header of all their keys, with numbers unrounded."""
    buffer, rows = io.StringIO(), list(map(_with_interval_ends, rows))
    keys = list({key: None for row in rows for key in row})
    writer = csv.writer(buffer, lineterminator="\n")
    if rows:
        writer.writerow(map(spreadsheet_text, keys))
    writer.writerows([_csv_cell(row.get(key)) for key in keys] for row in rows)
    return buffer.getvalue()


def _with_interval_ends(row: TableRow) -> TableRow:
    """`time_interval_us` as the two cells `time_low_us` and `time_high_us`."""
    cells: dict[str, Any] = {}
    for key, value in row.items():
        if _INTERVAL_KEY.fullmatch(key) and isinstance(value, list | tuple | None):
            cells[key.replace("interval", "low")], cells[key.replace("interval", "high")] = value or (None, None)
        else:
            cells[key] = value
    return cells


def _csv_cell(value: object) -> object:
    return value if value is None or isinstance(value, (int, float)) else spreadsheet_text(_flat_text(value))


def _flat_text(value: object) -> str:
    if isinstance(value, list | tuple):
        is_shape = bool(value) and all(isinstance(item, int) for item in value)
        return shape_text(value) if is_shape else "; ".join(map(str, value))
    return str(value)


def _write(text: str, *, end: str = "\n", err: bool = False) -> None:
    """If the reader has left, as `head` does, the command goes on in silence and its exit status keeps its meaning."""
    try:
        click.echo(text + end, nl=False, err=err)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())
        if not err and not isinstance(error, BrokenPipeError):
            raise InputError(f"cannot write to standard output: {error.strerror}") from None


def _screen_width() -> int | None:
    """None for a pipe or a file."""
    return shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else None


def _width(text: str) -> int:
    """The columns that `text` takes on a screen, where some scripts take two a character."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _padded(text: str, width: int, column: Column) -> str:
    padding = " " * (width - _width(text))
    return padding + text if column.number_format else text + padding


def _fitted(widths: Sequence[int], columns: Sequence[Column], screen_width: int) -> list[int]:
    """Narrow the widest columns of text until the table fits. Numbers are never broken."""
    for cap in range(screen_width, _NARROWEST_TEXT - 1, -1):
        capped = [w if column.number_format else min(w, cap) for w, column in zip(widths, columns, strict=True)]
        if sum(capped) + len(_GAP) * (len(capped) - 1) <= screen_width:
            return capped
    return list(widths)


def _wrapped(cells: Sequence[str], widths: Sequence[int]) -> Iterable[Sequence[str]]:
    if all(map(le, map(len, cells), widths)):
        return (cells,)
    return zip_longest(*(wrap(cell, max(width, 1)) for cell, width in zip(cells, widths, strict=True)), fillvalue="")
