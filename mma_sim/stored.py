"""The one scheme for stored files: their format version, migrations, keys and typed fields.

A module that stores something declares a `FileFormat`. A reader takes a stored value and the name to call it by, and
returns the value that the program uses or raises an InputError. The readers of numbers are in `parsing`.
"""

import math
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mma_sim.errors import InputError, located, unknown_name
from mma_sim.parsing import Size, listed_names, parse_size

Reader = Callable[[Any, str], Any]
Migration = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class StoredTable:
    """The keys of a TOML table or a JSON object, each with its reader. It is a reader too, for a table in a table."""

    readers: Mapping[str, Reader]
    required: Collection[str] = ()
    example: str = ""  # a line that gives a required key, for a file that people type

    def __call__(self, value: object, name: str) -> dict[str, Any]:
        stored = table(value, name)
        with located(name):
            return self.read(stored)

    def read(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The values that `stored` gives. A key may be written in any letter case, and with hyphens or spaces."""
        values = _with_plain_keys(stored)
        for key, written in zip(values, stored, strict=True):
            if key not in self.readers:
                raise unknown_name("key", str(written), self.readers)
        values = {key: self.readers[key](value, key) for key, value in values.items()}
        require(values, self.required, self.example)
        return values


@dataclass(frozen=True)
class FileFormat:
    """A kind of stored file. To change its format, change `table` and add a migration; the version follows."""

    table: StoredTable  # of the newest version
    migrations: Sequence[Migration] = ()  # from version 1 to 2, from 2 to 3, and so on
    mark: str | None = None  # what its `format` key says, if it has one
    is_hand_typed: bool = False  # so it may leave out `format_version`, which is then 1

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    @property
    def header(self) -> dict[str, Any]:
        """The keys to write before the file's own."""
        return ({"format": self.mark} if self.mark else {}) | {"format_version": self.version}

    def recognises(self, stored: object) -> bool:
        """Whether mmasim wrote `stored` as this kind of file, in any version."""
        return isinstance(stored, dict) and stored.get("format") == self.mark and "format_version" in stored

    def read(self, stored: Mapping[str, Any], where: str) -> dict[str, Any]:
        """The values of a file of any version, as the newest has them. `where` starts each message."""
        with located(where):
            values = _with_plain_keys(stored)
            if self.mark:
                values.pop("format", None)
            version = _version(values.pop("format_version", 1 if self.is_hand_typed else None))
            if version > self.version:
                raise InputError(
                    f"it has format version {version}, and this mmasim reads up to {self.version}; upgrade mmasim"
                )
            for migrate in self.migrations[version - 1 :]:
                values = migrate(values)
            return self.table.read(values)


def unchanged(values: dict[str, Any]) -> dict[str, Any]:
    """The migration to a version whose keys are the same."""
    return values


def require(values: Mapping[str, Any], keys: Collection[str], example: str = "") -> None:
    if missing := [key for key in keys if key not in values]:
        raise InputError(f"it lacks {', '.join(missing)}" + (f"; add a line such as {example}" if example else ""))


def wrong_value(name: str, expected: str, value: object) -> InputError:
    return InputError(f"{name} must be {expected}, not {reprlib.repr(value)}")


def anything(value: object, _name: str) -> object:
    """For a value that is checked where it is used."""
    return value


def text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise wrong_value(name, "text in quotes", value)
    return value


def some_text(value: object, name: str) -> str:
    if not text(value, name).strip():
        raise wrong_value(name, "some text", value)
    return str(value)


def switch(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise wrong_value(name, "true or false, without quotes", value)
    return value


def whole_number(value: object, name: str) -> int:
    if type(value) is not int:
        raise wrong_value(name, "a whole number", value)
    return value


def finite_number(value: Any, name: str) -> float:
    if not (type(value) is int or (type(value) is float and math.isfinite(value))):
        raise wrong_value(name, "a number", value)
    return value


def image_size(value: Any, name: str) -> Size:
    with located(name):
        return parse_size(value)


def names(value: object, name: str) -> tuple[str, ...]:
    """A list of names, or one text with commas between them, as TIDL's options have."""
    if isinstance(value, str):
        return listed_names([value])
    if not (isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)):
        raise wrong_value(name, "a list of names in quotes", value)
    return tuple(value)


def table(value: object, name: str) -> dict[str, Any]:
    """With any keys and values."""
    if not isinstance(value, dict):
        raise wrong_value(name, "a table of names and values", value)
    return value


def table_by_layer(value: object, name: str) -> dict[str, Any]:
    """TOML reads a name with dots and no quotes, such as `layer1.pool`, as tables within tables. This joins them."""
    flat: dict[str, Any] = {}
    pending = list(table(value, name).items())
    while pending:
        key, item = pending.pop()
        if isinstance(item, dict):
            pending += [(f"{key}.{inner}", rest) for inner, rest in item.items()]
        else:
            flat[key] = item
    return flat


def list_of(read: Reader, item_name: str = "") -> Reader:
    """A reader of a list. Messages call its items `item_name` and their number."""

    def read_list(value: object, name: str) -> list[Any]:
        if not isinstance(value, list | tuple):
            raise wrong_value(name, "a list", value)
        return [read(item, f"{item_name or f'{name} entry'} {number}") for number, item in enumerate(value, 1)]

    return read_list


def tuple_of(read: Reader, item_name: str = "") -> Reader:
    return lambda value, name: tuple(list_of(read, item_name)(value, name))


def record_of(record: Any, read: Reader) -> Reader:
    """A reader of a table that gives every field of the NamedTuple `record`, each of which `read` reads."""
    fields = StoredTable(dict.fromkeys(record._fields, read), required=record._fields)
    return lambda value, name: record(**fields(value, name))


def or_none(read: Reader) -> Reader:
    return lambda value, name: None if value is None else read(value, name)


def _version(value: object) -> int:
    if isinstance(value, str) and value.isdecimal() and len(value) < 10:
        value = int(value)
    if type(value) is not int or value < 1:
        raise wrong_value("format_version", "a whole number from 1", value)
    return value


def _with_plain_keys(stored: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for written, value in stored.items():
        key = str(written).strip().lower().replace("-", "_").replace(" ", "_")
        if key in values:
            raise InputError(f"'{key}' is given twice")
        values[key] = value
    return values
