"""The rows of a model's yaml. Each is [from, repeats, module, arguments], and builds one numbered layer.

The yaml's multipliers stay as they are, so that a row that nothing changes means what it did. A changed row gets the
nominal width and repeats that they turn into the real ones.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from itertools import accumulate
from math import floor
from typing import Any, NamedTuple

WIDTH_STEP = 8  # Ultralytics rounds each row's width up to a multiple of this


class YamlRow(NamedTuple):
    sources: Any  # a layer's number, or a list of them; one below zero counts back from this row
    repeats: float
    module: str
    arguments: list[Any]

    def source_numbers(self, own_number: int) -> list[int]:
        """The layers that it reads, with -1 for the image."""
        sources = self.sources if isinstance(self.sources, list) else [self.sources]
        return [source if source >= 0 else own_number + source for source in sources]


class Multipliers(NamedTuple):
    depth: float
    width: float

    @classmethod
    def of(cls, yaml: Mapping[str, Any]) -> "Multipliers":
        if scales := yaml.get("scales"):
            return cls(*scales[yaml.get("scale") or next(iter(scales))][:2])
        return cls(yaml.get("depth_multiple", 1.0), yaml.get("width_multiple", 1.0))

    def nominal_width(self, channels: int) -> int:
        return floor(channels / self.width)

    def nominal_repeats(self, repeats: int) -> float:
        """No multiplier applies to 0 and 1. One above 1 skips some counts, which then need a fraction."""
        if repeats <= 1:
            return repeats
        nominal = round(repeats / self.depth)
        return nominal if nominal > 1 and round(nominal * self.depth) == repeats else round(repeats / self.depth, 2)


def rows_of(yaml: Mapping[str, Any]) -> list[YamlRow]:
    return [YamlRow(*deepcopy(row)) for row in (*yaml["backbone"], *yaml["head"])]


def with_rows(yaml: Mapping[str, Any], replacements: Sequence[Sequence[YamlRow]]) -> dict[str, Any]:
    """A copy of `yaml` in which each row has become one or more, and the later layers have new numbers.

    The first of each list keeps the old row's sources. The others count back to rows of their own list.
    """
    last_numbers = [end - 1 for end in accumulate(map(len, replacements))]

    def renumbered(row: YamlRow, old_number: int) -> YamlRow:
        pairs = zip(row.source_numbers(old_number), _as_list(row.sources), strict=True)
        sources = [-1 if written == -1 else last_numbers[number] for number, written in pairs]
        return row._replace(sources=sources if isinstance(row.sources, list) else sources[0])

    groups = [[renumbered(first, number), *others] for number, (first, *others) in enumerate(replacements)]
    split = len(yaml["backbone"])
    parts = {"backbone": groups[:split], "head": groups[split:]}
    return deepcopy(dict(yaml)) | {key: [list(row) for rows in part for row in rows] for key, part in parts.items()}


def _as_list(sources: Any) -> list[int]:
    return sources if isinstance(sources, list) else [sources]
