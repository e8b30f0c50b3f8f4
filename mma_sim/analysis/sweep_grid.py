"""What a sweep varies: settings and their values, read as people type them and checked before any work."""

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from math import prod
from typing import Any

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.releases import RELEASES, release_name
from mma_sim.errors import InputError
from mma_sim.parsing import parse_shape, parse_size, positive_count
from mma_sim.targets import SOC_NAMES, load_target

MAX_POINTS = 1000
OPTION_PREFIX = "set."  # marks a function's own argument that is called `size`, `bits` or the like

_RANGE = re.compile(r"(-?\d{1,18})\s*\.\.\s*(-?\d{1,18})(?:\s*:\s*(\d{1,18}))?")
_ITEM = re.compile(r"(?:[(\[][^()\[\]]*[)\]]|[^,;])+")  # a separator inside brackets belongs to the value
_ALL_VALUES: Mapping[str, Iterable[str]] = {"target": SOC_NAMES, "tidl": RELEASES}  # what `all` stands for

# Every other name is an option of the design or function.
SETTINGS: Mapping[str, Callable[[Any], object]] = {
    "size": parse_size,
    "input_shape": parse_shape,
    "bits": lambda value: Deployment(bits=positive_count(str(value), "bits")).bits,
    "target": load_target,
    "tidl": release_name,
}


def read_grid(vary: Mapping[str, object]) -> dict[str, tuple[Any, ...]]:
    """Each setting's values. They come as a list, or as text: `16,32,64`, `8..32:8`, `(1,2),(1,2,4)`."""
    if not vary:
        raise InputError("name something to vary, as in --vary bits=8,16: size, bits, target, tidl or an option")
    grid: dict[str, tuple[Any, ...]] = {}
    for written, values in vary.items():
        name = re.sub(r"[- ]", "_", written.strip())
        name = name.lower() if name.lower() in SETTINGS else name
        if name in grid:
            raise InputError(f"'{name}' is varied twice")
        grid[name] = _values(name, values)
    if (points := prod(map(len, grid.values()))) > MAX_POINTS:
        raise InputError(f"the grid has {points:,} points, and the limit is {MAX_POINTS:,}; vary fewer values")
    return grid


def _values(name: str, given: object) -> tuple[object, ...]:
    if isinstance(given, str):
        given = (value for item in _ITEM.findall(given) if item.strip() for value in _expanded(name, item.strip()))
    values = list(islice(given, MAX_POINTS + 1)) if isinstance(given, Iterable) else [given]
    if not 0 < len(values) <= MAX_POINTS:
        raise InputError(f"'{name}' must have from 1 to {MAX_POINTS:,} values")
    return tuple(map(SETTINGS[name], values)) if name in SETTINGS else tuple(values)


def _expanded(name: str, item: str) -> Iterable[object]:
    if name in _ALL_VALUES:
        return _ALL_VALUES[name] if item.lower() == "all" else [item]
    if not (match := _RANGE.fullmatch(item)):
        return [item]
    first, last, step = int(match[1]), int(match[2]), int(match[3] or 1)
    if first > last or not step:
        raise InputError(f"the range '{item}' is empty; write FIRST..LAST or FIRST..LAST:STEP, such as 8..32:8")
    return map(str, range(first, last + 1, step))
