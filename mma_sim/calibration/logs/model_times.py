"""A user's table of whole models and their measured times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mma_sim.calibration.logs.cells import Header, header_with, key_of, may_be_grouped, number, numbered_lines
from mma_sim.errors import InputError, located, unknown_name

_TIME_COLUMNS = {"call_time_ms": 1e3, "call_time_us": 1.0, "time_ms": 1e3, "time_us": 1.0}  # microseconds in one
_COLUMNS = {key_of(name): name for name in ("model", *_TIME_COLUMNS, "size", "input_shape", "bits", "note")}
_COLUMNS |= dict.fromkeys(("notes", "comment", "comments", "remark", "remarks"), "note")
_COLUMNS |= {"latencyms": "call_time_ms", "latencyus": "call_time_us"}
_MAX_TIME_US = 1e10


@dataclass(frozen=True)
class ModelTime:
    line: int
    model: str  # an ONNX file's path from the table's folder, or a built-in's name
    time_us: float
    is_call: bool  # or else the C7x time
    size: str | None
    input_shape: str | None
    bits: int | None


def parse_model_times(text: str, path: Path) -> list[ModelTime] | None:
    """The rows under the first header with a `model` column; None if there is no such header."""
    lines = numbered_lines(text)
    header = next(
        (found for _, line in lines if "model" in line.lower() and (found := header_with(line, "model"))), None
    )
    if header is None:
        return None
    names = _column_names(header, path)
    rows = {}
    for line_number, line in lines:
        cells = header.cells(line)
        if any(cells) and not cells[0].startswith(("#", "```")) and list(map(key_of, cells)) != header.keys:
            if any(cell for column, cell in enumerate(cells) if column >= len(names) or not names[column]):
                raise InputError(f"{path}, line {line_number}: a cell has no column; put quotes round any with a comma")
            rows[line_number] = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
    if not rows:
        raise InputError(f"{path} has no rows under its header")
    times = [row[name] for row in rows.values() for name in _TIME_COLUMNS if name in row]
    decimal_marks = _decimal_marks(times, header.delimiter)
    result = []
    for line_number, row in rows.items():
        with located(f"{path}, line {line_number}"):
            result += _times_of(row, line_number, decimal_marks)
    return result


def _column_names(header: Header, path: Path) -> list[str]:
    names = [_COLUMNS.get(key, "") for key in header.keys]
    for key, name in zip(header.keys, names, strict=True):
        if key and not name:
            raise InputError(f"{path}: {unknown_name('column', key, _COLUMNS.values())}")
        if name not in ("", "note") and names.count(name) > 1:
            raise InputError(f"{path}: the column '{name}' is given twice")
    return names


def _decimal_marks(cells: Sequence[str], delimiter: str) -> set[str]:
    """The marks that some time shows to be decimal. Without one, a point is decimal except beside semicolons."""
    marks = [[char for char in cell if char in ".,"] for cell in cells if not may_be_grouped(cell)]
    return {found[-1] for found in marks if found} or (set() if delimiter == ";" else {"."})


def _times_of(row: Mapping[str, str], line: int, decimal_marks: set[str]) -> list[ModelTime]:
    if "model" not in row or not any(name in row for name in _TIME_COLUMNS):
        raise InputError(f"a row needs a model, and a time under one of {', '.join(_TIME_COLUMNS)}")
    bits = number(row["bits"], grouped=False) if "bits" in row else None
    if "bits" in row and bits not in (8, 16):
        raise InputError(f"bits must be 8 or 16, not '{row['bits']}'")
    settings = row.get("size"), row.get("input_shape"), int(bits) if bits else None
    return [
        ModelTime(line, row["model"], _time_us(row[name], name, decimal_marks), name.startswith("call"), *settings)
        for name in _TIME_COLUMNS
        if name in row
    ]


def _time_us(cell: str, column: str, decimal_marks: set[str]) -> float:
    if may_be_grouped(cell) and cell.count(cell[-4]) == 1 and cell[-4] not in decimal_marks:
        whole, rest = cell[:-4], cell[-3:]
        raise InputError(f"'{cell}' could be {whole}{rest} or {whole}.{rest}; write {whole}{rest} or {whole}.{rest}0")
    value = number(cell, grouped=False)
    if value is None or not 1 <= value * _TIME_COLUMNS[column] <= _MAX_TIME_US:
        raise InputError(f"{column} must be a time from a microsecond to hours, without its unit, not '{cell}'")
    return value * _TIME_COLUMNS[column]
