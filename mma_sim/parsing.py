"""Sizes, shapes and numbers as people type them."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Real
from operator import index
from typing import Any, NamedTuple

from mma_sim.errors import InputError, unknown_name

InputShape = str | Sequence[int] | Mapping[str, str | Sequence[int]]

MAX_DIMENSION = 2**31 - 1


class Size(NamedTuple):
    """An image's size in pixels, width first as people say it."""

    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


def parse_shape(shape: str | Sequence[int]) -> tuple[int, ...]:
    """`1x3x480x640`, `1,3,480,640`, `(1, 3, 480, 640)` or a sequence, as positive dimensions."""
    try:
        if isinstance(shape, str):
            dims = tuple(int(dim) for dim in re.split(r"\s*[xX×*,]\s*|\s+", shape.strip().strip("()[], ")))
        else:
            dims = tuple(index(dim) for dim in shape)
    except (TypeError, ValueError):
        raise InputError(f"'{shape}' is not a list of whole numbers such as 640x480 or 1x3x480x640") from None
    if not all(1 <= dim <= MAX_DIMENSION for dim in dims):
        raise InputError(f"every dimension of '{shape}' must be from 1 to {MAX_DIMENSION:,}")
    return dims


def shapes_by_name(input_shape: InputShape | None) -> dict[str, tuple[int, ...]]:
    """Shapes by input name. The empty name stands for the first input."""
    if input_shape is None:
        return {}
    if isinstance(input_shape, Mapping):
        return {name: parse_shape(shape) for name, shape in input_shape.items()}
    return {"": parse_shape(input_shape)}


def parse_size(size: str | Sequence[int]) -> Size:
    """`640x480` or `(640, 480)`: width, then height."""
    dims = parse_shape(size)
    if len(dims) != 2:
        raise InputError(f"'{size}' is not a size; give WIDTHxHEIGHT, such as 640x480")
    return Size(*dims)


def listed_names(texts: Iterable[str]) -> tuple[str, ...]:
    """The names in `texts`, each of which may list several with commas, as TIDL's options do."""
    return tuple(name.strip() for text in texts for name in text.split(",") if name.strip())


def assignments(texts: Iterable[str], option: str, *, name_optional: bool = False) -> dict[str, str]:
    """NAME=VALUE texts as a mapping. `option` is the option or column that they were typed in."""
    values: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.rpartition("="))
        if not name and not name_optional:
            raise InputError(f"{option} takes NAME=VALUE, not '{text}'")
        if name in values:
            raise InputError(f"{option} is given twice for '{name}'" if name else f"name each input: {option} NAME=...")
        values[name] = value
    return values


def as_names(names: object, name: str) -> tuple[str, ...]:
    """One name, or several."""
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(each, str) for each in listed):
        raise InputError(f"{name} must be a list of names in quotes, not {names!r}")
    return listed


def given_keywords(keywords: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Those of `keywords` that are not None. One that is not in `known` is an error."""
    for name in keywords:
        if name not in known:
            raise unknown_name("keyword", name, known)
    return {name: value for name, value in keywords.items() if value is not None}


def positive_number(value: object, name: str) -> float:
    """`value` as a finite number above zero. Text that holds a number counts."""
    try:
        number = float(value) if isinstance(value, Real | str) and not isinstance(value, bool) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{name} must be a number above zero, not {value!r}")
    return number


def number_within(value: object, name: str, low: float = 1e-6, high: float = 1e12) -> float:
    """`value` as a number from `low` to `high`. The default range is one in which no sum or margin overflows."""
    number = positive_number(value, name)
    if not low <= number <= high:
        raise InputError(f"{name} must be from {low:,g} to {high:,g}, not {value!r}")
    return number


def positive_count(value: object, name: str, most: float = math.inf) -> int:
    """`value` as a whole number from 1 to `most`."""
    number = positive_number(value, name)
    if not number.is_integer():
        raise InputError(f"{name} must be a whole number, not {value!r}")
    if number > most:
        raise InputError(f"{name} must be at most {most:,}, not {value!r}")
    return int(number)


def share(value: object, name: str) -> float:
    """`0.85` or `85%` as a fraction from 0 to 1."""
    text = str(value).strip()
    try:
        fraction = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        fraction = -1
    if not 0 <= fraction <= 1:
        raise InputError(f"{name} must be a share from 0 to 1, such as 0.85 or 85%, not {value!r}")
    return fraction
