"""Rows of figures as a terminal table, CSV or JSON. Every command prints through here."""

import csv
import io
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import click

from mma_sim.reports.text import printable, shape_text, spreadsheet_text

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Column:
    """How the terminal shows one key of a row. A column with a `number_format` is aligned to the right."""

    key: str
    heading: str
    number_format: str = ""  # as for format(): ",.1f", ".0%"
    divisor: float = 1  # from the row's unit to the heading's

    def text(self, row: Row) -> str:
        value = row[self.key]
        if value is None:
            return "-"
        if isinstance(value, bool):
            return "yes" if value else "no"
        if self.number_format:
            return format(value / self.divisor if self.divisor != 1 else value, self.number_format)
        return printable(_flat_text(value))


def print_result(output_format: str, document: object, rows: Sequence[Row], print_terminal: Callable[[], None]) -> None:
    """Print a command's result as `--format` asks: `document` as JSON, `rows` as CSV, or its own terminal view."""
    if output_format == "json":
        click.echo(json.dumps(document, indent=2, allow_nan=False))
    elif output_format == "csv":
        click.echo(csv_text(rows), nl=False)
    else:
        print_terminal()


def print_table(columns: Sequence[Column], rows: Iterable[Row], title: str = "") -> None:
    """Print `rows` under `columns`. Text wraps to fit a terminal; a pipe or file gets whole lines."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        is_number = bool(column.number_format)
        table.add_column(Text(column.heading), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(column.text(row)) for column in columns))
    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    with console.capture() as capture:
        console.print(table)
    if title:
        print_line(title)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_line(text: str = "") -> None:
    """One line of a result, on standard output."""
    click.echo(printable(text))


def print_message(text: str) -> None:
    """A note about the run, on standard error."""
    click.echo(printable(text), err=True)


def csv_text(rows: Sequence[Row]) -> str:
    """`rows` under a header of all their keys, with numbers unrounded."""
    buffer = io.StringIO()
    keys = list({key: None for row in rows for key in row})
    writer = csv.writer(buffer, lineterminator="\n")
    if rows:
        writer.writerow(map(spreadsheet_text, keys))
    writer.writerows([_csv_cell(row.get(key)) for key in keys] for row in rows)
    return buffer.getvalue()


def _csv_cell(value: object) -> object:
    return value if value is None or isinstance(value, int | float) else spreadsheet_text(_flat_text(value))


def _flat_text(value: object) -> str:
    if isinstance(value, list | tuple):
        is_shape = bool(value) and all(isinstance(item, int) for item in value)
        return shape_text(value) if is_shape else "; ".join(map(str, value))
    return str(value)
