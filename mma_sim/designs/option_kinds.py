"""The kinds of value that a design's option takes. Each reads a Python value or typed text, and checks its range."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from mma_sim.errors import InputError
from mma_sim.parsing import parse_size, positive_count

FROM_PRESET = "preset"

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True)
class OptionKind:
    accepts: str  # as help and error messages word it
    convert: Callable[[Any], object]  # returns None, or raises InputError, for what it does not accept

    def read(self, value: object, name: str) -> object:
        try:
            converted = self.convert(value)
        except InputError:
            converted = None
        if converted is None:
            raise InputError(f"{name} takes {self.accepts}, not '{value}'")
        return converted


def count(low: int, high: int, *, even: bool = False) -> OptionKind:
    def convert(value: object) -> int | None:
        number = 0 if str(value).strip() == "0" else positive_count(str(value), "")
        return number if number in range(low, high + 1, 2 if even else 1) else None

    return OptionKind(f"{'an even' if even else 'a whole'} number from {low} to {high}", convert)


def counts(high: int, shortest: int, longest: int, *, low: int = 1) -> OptionKind:
    each = count(low, high)

    def convert(value: object) -> tuple[object, ...] | None:
        if isinstance(value, str):
            value = re.split(r"\s*[,;]\s*|\s+", value.strip("()[], "))
        numbers = tuple(each.read(item, "") for item in (value if isinstance(value, Iterable) else [value]))
        return numbers if shortest <= len(numbers) <= longest else None

    length = f"{shortest} to {longest}" if shortest < longest else longest
    return OptionKind(f"{length} numbers from {low} to {high}", convert)


def choice(*names: str) -> OptionKind:
    def convert(value: object) -> str | None:
        name = re.sub(r"[-_\s]", "", str(value).lower())
        return name if name in names else None

    return OptionKind(f"{', '.join(names[:-1])} or {names[-1]}", convert)


def or_preset(kind: OptionKind) -> OptionKind:
    """For an option that a preset decides unless it is given."""
    return OptionKind(kind.accepts, lambda value: FROM_PRESET if value == FROM_PRESET else kind.convert(value))


def _timm_name(value: object) -> str | None:
    name = str(value).strip().lower().removeprefix("timm:")
    return name if re.fullmatch(r"[\w.]+", name) else None


TIMM_NAME = OptionKind("none, or a timm model's name", _timm_name)
SWITCH = OptionKind("true or false", lambda value: _TRUTH.get(str(value).strip().lower()))
SIZE = OptionKind("WIDTHxHEIGHT", parse_size)
