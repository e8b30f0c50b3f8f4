"""TIDL's tables of cycles for each layer: the one that a board prints, and perfsim's CSV."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from mma_sim.calibration.logs.cells import TableHeader, header_with, key_of, number, numbered_lines
from mma_sim.errors import InputError

_MAX_SUBGRAPHS = 16
_MAX_CYCLES = 1e15
_TEXT_COLUMNS = ("lyrtype", "srcmemin", "dstmemout")
_NUMBER_COLUMNS = (
    *("layercycles", "kernelonlycycles", "fr", "fc", "grp", "strdx", "strdy", "ni", "no"),
    *("inw", "inh", "outw", "outh", "involkb", "outvolkb", "wtvolkb"),
)
_SDK8_COLUMNS = {"proccycle": "layercycles", "coreloopcycles": "kernelonlycycles"}
_TYPE_ALIASES = {"conv": "convolution", "deconv": "deconv2d", "pool": "pooling", "argop": "argmax"}
_INDEX = re.compile(r"(?:^|[\s\]:>|'])(\d{1,9})(?:[.,]0+)?$")  # after any prefix that a console adds
_INDEX_HEADING = re.compile(r"(?:^|[\s\]:>|])(?:layer|lyr[ _]?num)$", re.IGNORECASE)
_SUM = re.compile(r"sum of layer cycles[\s,;:\"]*(\d[\d.,]*\d|\d)", re.IGNORECASE)
_RELEASE = re.compile(r"network_compiler_(\d{1,2})[._](\d{1,2})", re.IGNORECASE)
_SETTING = re.compile(
    r"\b(CPUFREQ_MHZ|L2MEMSIZE_KB|MSMCSIZE_KB|MATPANELSIZE|NUMCORES|DATATYPE|BATCH_SIZE)\s*=\s*(\d{1,9})"
)


@dataclass(frozen=True)
class LogRow:
    """One TIDL layer. Its columns are keyed in lower case without punctuation: `InW` is "inw"."""

    index: int  # -1 if it has none
    line: int
    numbers: Mapping[str, float]
    words: Mapping[str, str]
    damage: str = ""  # why it cannot be used

    @property
    def cycles(self) -> float | None:
        return None if self.damage else self.numbers["layercycles"]

    @property
    def layer_type(self) -> str:
        """One name for all releases: `TIDL_ConvolutionLayer` and `Conv` are "convolution". A board gives none."""
        name = key_of(self.words.get("lyrtype", "")).removeprefix("tidl").removesuffix("layer")
        return _TYPE_ALIASES.get(name, name)


@dataclass
class LogTable:
    """One call of one subgraph."""

    header: TableHeader
    index_column: int
    rows: list[LogRow] = field(default_factory=list)
    closed: bool = False  # by a board's sum, or perfsim's summary
    lacks_rows: bool = False

    def close(self, line: str) -> None:
        stated = _SUM.search(line)
        stated_cycles = number(stated[1], grouped=True) if stated else None
        cycles = sum(row.cycles or 0 for row in self.rows)
        self.closed, self.lacks_rows = True, stated_cycles is not None and abs(cycles - stated_cycles) > 1e-4 * cycles


@dataclass(frozen=True)
class LayerLog:
    path: Path
    tables: tuple[LogTable, ...]
    settings: Mapping[str, int]  # from perfsim's footer
    release: tuple[int, int] | None = None  # of the compiler, from the same

    @property
    def is_perfsim(self) -> bool:
        return "lyrtype" in self.tables[0].header.keys

    @property
    def notes(self) -> list[str]:
        return [
            f"{self.path}: the table from line {table.rows[0].line} is cut short or does not add up to its sum, "
            "so it is used only for layers that no whole table has"
            for table in self.tables
            if table.lacks_rows
        ]

    def subgraphs(self, at_least: int) -> tuple[list[list[LogRow]], int]:
        """Each subgraph's rows with their median cycles, and the number of inferences. The slow first is skipped."""
        count = self._subgraph_count(min(at_least, len(self.tables)))
        return [_typical_rows(self.tables[first::count]) for first in range(count)], -(-len(self.tables) // count)

    def _subgraph_count(self, at_least: int) -> int:
        """The subgraphs run in turn, so their tables repeat, but for rows that were lost."""
        indices = [frozenset(row.index for row in table.rows if not row.damage) for table in self.tables]
        partial = [table.lacks_rows or any(row.damage for row in table.rows) for table in self.tables]

        def alike(a: int, b: int) -> bool:
            return (indices[a] <= indices[b] or partial[b]) and (indices[b] <= indices[a] or partial[a])

        for count in range(at_least, max(at_least, _MAX_SUBGRAPHS) + 1):
            if all(alike(later - count, later) for later in range(count, len(indices))):
                return count
        raise InputError(f"the tables in {self.path} do not repeat from call to call; give the log of one model")


def parse_log(text: str, path: Path) -> LayerLog | None:
    """The tables in `text`, whatever lies around them; None if it has no such header."""
    tables: list[LogTable] = []
    settings: dict[str, int] = {}
    for line_number, line in numbered_lines(text):
        lower = line.lower()
        if "cycle" in lower and (table := _new_table(line, f"{path}, line {line_number}")):
            tables.append(table)
        elif not tables:
            continue
        elif "=" in line and (setting := _SETTING.search(line.upper())):
            settings[setting[1]] = int(setting[2])
        elif tables[-1].closed:
            continue
        elif "sum of layer cycles" in lower or "network summary" in lower:
            tables[-1].close(line)
        elif (row := _row(tables[-1], line, line_number)) and row.layer_type != "data":  # SDK 8 lists the inputs too
            tables[-1].rows.append(row)
    if any(table.closed for table in tables):
        for table in tables:
            table.lacks_rows |= not table.closed
    found = _RELEASE.search(text)
    release = (int(found[1]), int(found[2])) if found else None
    return (
        _checked(LayerLog(path, tuple(table for table in tables if table.rows), settings, release)) if tables else None
    )


def _checked(log: LayerLog) -> LayerLog:
    if not log.tables:
        raise InputError(f"{log.path} has the header of a table of layer cycles, but no rows under it")
    if len({"lyrtype" in table.header.keys for table in log.tables}) > 1:
        raise InputError(f"{log.path} holds both a board's table and perfsim's; give each its own file")
    return log


def _new_table(line: str, where: str) -> LogTable | None:
    header = header_with(line, "layercycles", "proccycle")
    if header is None:
        return None
    if "layercycles" not in header.keys:
        header = header._replace(keys=[_SDK8_COLUMNS.get(key, key) for key in header.keys])
    index_column = next((column for column, cell in enumerate(header.cells(line)) if _INDEX_HEADING.search(cell)), None)
    if index_column is None:
        raise InputError(f"{where}: the table has no 'Layer' or 'lyrNum' column")
    if repeated := [key for key in ("layercycles", *_TEXT_COLUMNS) if header.keys.count(key) > 1]:
        raise InputError(f"{where}: the table has two columns called '{repeated[0]}'")
    return LogTable(header, index_column)


def _row(table: LogTable, line: str, line_number: int) -> LogRow | None:
    """None for other console output. What looks like a row is one, even if part of it cannot be read."""
    header = table.header
    cells = header.cells(line)
    if len(cells) <= max(table.index_column, 1):
        return None
    by_key = dict(zip(header.keys, cells, strict=False))
    numbers = {}
    for key in _NUMBER_COLUMNS:
        if cell := by_key.get(key):
            # TI prints at most two decimals, so three digits after a spreadsheet's mark are thousands.
            value = number(cell, grouped=header.delimiter != "," or "," in cell)
            if value is not None and 0 <= value < _MAX_CYCLES:
                numbers[key] = value
    words = {key: by_key[key].strip("[] ") for key in _TEXT_COLUMNS if key in by_key}
    is_typed = words.get("lyrtype", "").upper().startswith(("TIDL", "CONV"))
    index = _INDEX.search(cells[table.index_column])
    if index and (index.start() == 0 or is_typed or "layercycles" in numbers):
        return LogRow(int(index[1]), line_number, numbers, words, _damage(header, cells, numbers))
    if is_typed or not _damage(header, cells, numbers):
        return LogRow(-1, line_number, numbers, words, "the row has no layer number")
    return None


def _damage(header: TableHeader, cells: Sequence[str], numbers: Mapping[str, float]) -> str:
    columns = max(column for column, key in enumerate(header.keys) if key) + 1
    if len(cells) < columns or any(cells[columns:]):
        return f"the row has {sum(map(bool, cells))} cells under {columns} columns"
    return "" if "layercycles" in numbers else "its cycles are not a number from zero"


def _typical_rows(calls: Sequence[LogTable]) -> list[LogRow]:
    """One row a layer, and every damaged or repeated row as it is."""
    readings: dict[int, list[tuple[int, LogRow]]] = {}
    unusable = []
    for call, table in enumerate(calls):
        for row in table.rows:
            seen = readings.get(row.index)
            if row.damage or (seen and seen[-1][0] == call):
                unusable.append(replace(row, damage=row.damage or "its table already has a row with this number"))
            else:
                readings.setdefault(row.index, []).append((call, row))
    typical = []
    for seen in readings.values():
        whole = [(call, row) for call, row in seen if not calls[call].lacks_rows] or seen
        rows = [row for call, row in whole if call > 0] or [whole[0][1]]
        keys = [key for key in ("layercycles", "kernelonlycycles") if all(key in row.numbers for row in rows)]
        medians = {key: median(row.numbers[key] for row in rows) for key in keys}
        typical.append(replace(rows[0], numbers={**rows[0].numbers, **medians}))
    return typical + unusable
