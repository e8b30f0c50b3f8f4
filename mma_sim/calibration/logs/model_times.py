"""A user's table of whole models and their measured times."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from mma_sim.calibration.logs.cells import DELIMITERS, key_of, may_be_grouped, number, numbered_records
from mma_sim.cost_models.work import TimeTotal
from mma_sim.errors import InputError, located
from mma_sim.models import ModelOptions, as_model_options
from mma_sim.parsing import assignments, listed_names

_TOTALS: dict[str, TimeTotal] = {"call_time": "latency_us", "board_time": "board_us", "time": "simulator_us"}
_US_PER_UNIT = {"ms": 1e3, "us": 1.0}
_TIME_COLUMNS = [f"{total}_{unit}" for total in _TOTALS for unit in _US_PER_UNIT]
_MAX_TIME_US = 1e10
_YES_OR_NO = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)


@dataclass(frozen=True)
class ModelTime:
    line: int
    model: str  # an ONNX file's path from the table's folder, or a built-in's name
    column: str  # that the time is under
    time_us: float
    model_options: ModelOptions
    settings: Mapping[str, Any]  # the fields of the Deployment that the row sets

    @property
    def total(self) -> TimeTotal:
        return _TOTALS[self.column.rpartition("_")[0]]

    @property
    def us_per_unit(self) -> float:
        return _us_per_unit(self.column)


class ModelTimes(NamedTuple):
    times: list[ModelTime]
    notes: list[str]


def _count(cell: str) -> float | str:
    """What is no number is left for the Deployment to refuse."""
    value = number(cell, grouped=False)
    return cell if value is None else int(value) if value.is_integer() else value


def _names(cell: str) -> tuple[str, ...]:
    return listed_names(re.split(r"[;\n]", cell))


def _yes_or_no(cell: str) -> bool | str:
    return _YES_OR_NO.get(cell.lower(), cell)


def _values_by_name(cell: str, column: str) -> dict[str, str]:
    """NAME=VALUE pairs between semicolons, since a value may hold commas."""
    return assignments(filter(str.strip, re.split(r"[;\n]", cell)), column)


# Each column is named after the field of ModelOptions or of Deployment that it sets. A table runs no `function`.
_MODEL_OPTIONS: dict[str, Callable[[str], Any]] = {
    "size": str,
    "input_shape": str,
    "options": lambda cell: _values_by_name(cell, "options"),
    "start": _names,
    "end": _names,
}
_SETTINGS: dict[str, Callable[[str], object]] = {
    "bits": _count,
    "tidl": lambda cell: cell.replace(",", "."),
    "deny": _names,
    "arm_threads": _count,
    "detection_layer": _yes_or_no,
    "layers_16bit": _names,
    "weights_16bit": _names,
    "arm_times_us": lambda cell: _values_by_name(cell, "arm_times_us"),
}
_COLUMNS = {key_of(name): name for name in ("model", *_TIME_COLUMNS, *_MODEL_OPTIONS, *_SETTINGS)}
_COLUMNS |= {"latencyms": "call_time_ms", "latencyus": "call_time_us"}
_NOTE_KEYS = ("", "note", "notes", "comment", "comments", "remark", "remarks")


def parse_model_times(text: str, path: Path) -> ModelTimes | None:
    """The rows under the first header with a `model` column; None if there is no such header."""
    if not (found := _find_header(text, path)):
        return None
    header, delimiter, records = found
    names = _column_names(header, path)
    rows = {}
    for line, cells in records:
        if (
            any(cells)
            and not cells[0].startswith(("#", "```"))
            and list(map(key_of, cells)) != list(map(key_of, header))
        ):
            if any(cells[len(header) :]) or _is_split_number(header, names, cells, delimiter):
                raise InputError(f"{path}, line {line}: a cell has no column; put quotes round any with a comma")
            named = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}
            rows[line] = named | {name: _without_unit(named[name], name) for name in _TIME_COLUMNS if name in named}
    if not rows:
        raise InputError(f"{path} has no rows under its header")
    separates_thousands = _marks(
        [row[name] for row in rows.values() for name in _TIME_COLUMNS if name in row], delimiter
    )
    times = []
    for line, row in rows.items():
        with located(f"{path}, line {line}"):
            times += _times_of(row, line, separates_thousands)
    ignored = _ignored_columns(header)
    return ModelTimes(times, [f"{path}: these columns were not used: {ignored}"] if ignored else [])


def _find_header(text: str, path: Path) -> tuple[list[str], str, Iterator[tuple[int, list[str]]]] | None:
    """The header's cells, the delimiter that splits it, and the records below it."""
    for delimiter in DELIMITERS:
        records = numbered_records(text, delimiter, path)
        with suppress(InputError):  # split at the wrong delimiter, a sound file may seem to leave a quote open
            for _, cells in records:
                if len(cells) > 1 and "model" in map(key_of, cells):
                    return cells, delimiter, records
    return None


def _column_names(header: Sequence[str], path: Path) -> list[str]:
    """Empty for a column that is not read."""
    names = [_COLUMNS.get(key_of(cell), "") for cell in header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path}: the column '{repeated[0]}' is given twice")
    if not any(name in _TIME_COLUMNS for name in names):
        others = f"; it has {ignored}" if (ignored := _ignored_columns(header)) else ""
        raise InputError(f"{path} needs a column of times, one of {', '.join(_TIME_COLUMNS)}{others}")
    return names


def _ignored_columns(header: Sequence[str]) -> str:
    """The columns that mean nothing here, each with the name that it may be a slip for."""
    described = []
    for cell in header:
        if key_of(cell) not in (*_COLUMNS, *_NOTE_KEYS):
            nearest = get_close_matches(key_of(cell), _COLUMNS, n=1, cutoff=0.75)
            described.append(f"'{cell}'" + (f" (did you mean '{_COLUMNS[nearest[0]]}'?)" if nearest else ""))
    return ", ".join(described)


def _is_split_number(header: Sequence[str], names: Sequence[str], cells: Sequence[str], delimiter: str) -> bool:
    """Whether a time's decimal comma has pushed its last digits into a column with no name."""
    return delimiter == "," and any(
        names[column - 1] in _TIME_COLUMNS
        and (cells[column - 1].isdecimal() and cells[column].isdecimal())
        and not header[column]
        for column in range(1, min(len(cells), len(header)))
    )


def _marks(cells: Sequence[str], delimiter: str) -> dict[str, bool]:
    """Whether a point or a comma separates thousands, where the times show it.

    If one is decimal, the other does. If none shows, a point is decimal except beside semicolons.
    """
    found = [[char for char in cell if char in ".,"] for cell in cells if not may_be_grouped(cell)]
    if decimal := {marks[-1] for marks in found if marks}:
        return {mark: mark not in decimal for mark in ".,"}
    return {} if delimiter == ";" else {".": False}


def _without_unit(cell: str, column: str) -> str:
    """A time may repeat its column's unit. Any other is left, to be refused."""
    written = re.fullmatch(r"(.*\d)\s*(\w[sS])", cell)
    return written[1] if written and column.endswith(f"_{key_of(written[2])}") else cell


def _times_of(row: Mapping[str, str], line: int, separates_thousands: Mapping[str, bool]) -> list[ModelTime]:
    if "model" not in row or not any(name in row for name in _TIME_COLUMNS):
        raise InputError("a row needs a model, and a time")
    settings = {name: read(row[name]) for name, read in _SETTINGS.items() if name in row}
    options = as_model_options(**{name: read(row[name]) for name, read in _MODEL_OPTIONS.items() if name in row})
    return [
        ModelTime(line, row["model"], column, _time_us(row[column], column, separates_thousands), options, settings)
        for column in _TIME_COLUMNS
        if column in row
    ]


def _time_us(cell: str, column: str, separates_thousands: Mapping[str, bool]) -> float:
    if may_be_grouped(cell) and cell.count(cell[-4]) == 1 and cell[-4] not in separates_thousands:
        whole, rest = cell[:-4], cell[-3:]
        raise InputError(f"'{cell}' could be {whole}{rest} or {whole}.{rest}; write {whole}{rest} or {whole}.{rest}0")
    value = number(cell, grouped=may_be_grouped(cell) and separates_thousands.get(cell[-4], True))
    if value is None or not 1 <= value * _us_per_unit(column) <= _MAX_TIME_US:
        raise InputError(f"{column} must be a time from a microsecond to hours, in that unit, not '{cell}'")
    return value * _us_per_unit(column)


def _us_per_unit(column: str) -> float:
    return _US_PER_UNIT[column.rpartition("_")[2]]
