"""Finding which options change each section of a design, by building a few of its candidates.

A section depends on few options: a block on its level's width and form, and on whether the level is that deep. Values
of an option that leave a section as it is are one group, and a choice of one group of each option is a cell.

Each option is first varied alone. Then every cell is built, and tried with other values of each option. If the section
then differs within a cell, the option that caused it is tracked down, and the cell is split.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise, product
from math import prod

import numpy as np

from mma_sim.analysis.grid import Position
from mma_sim.analysis.search.sections import Section, SectionName, sections_of
from mma_sim.analysis.search.spaces import EstimateLimitError, FullEstimates, is_numeric

ABSENT = 0  # the number of a section that a candidate lacks

_Groups = tuple[int, ...]  # for each value of an option, the number of its group


class SectionProber:
    def __init__(self, full: FullEstimates, reserve: int) -> None:
        """It leaves `reserve` of the full estimates unused."""
        self.full, self.reserve = full, reserve
        self.axes, self.shape = list(full.space.axes.values()), full.space.grid.shape
        self.numbers: dict[Section, int] = {}  # every distinct section, from 1
        self.built: dict[Position, dict[SectionName, int]] = {}
        self.groups: dict[SectionName, list[_Groups]] = defaultdict(lambda: [(0,) * size for size in self.shape])

    def probe(self) -> None:
        self._require(sum(min(size, 3) for size in self.shape))
        smallest = (0,) * len(self.shape)
        depths = [axis for axis in range(len(self.shape)) if self._only_adds_blocks(smallest, axis)]
        deepest = tuple(size - 1 if axis in depths else 0 for axis, size in enumerate(self.shape))
        for axis in range(len(self.shape)):
            if axis not in depths:
                self._sweep(deepest, axis)
        self.complete()

    def complete(self) -> None:
        """Build candidates until every cell is tried, and each holds one section."""
        while True:
            while conflict := next(self._conflicts(), None):
                self._resolve(*conflict)
            if not (positions := self._positions_to_try()):
                return
            for position in positions:
                self.build(position)

    def build(self, position: Position) -> dict[SectionName, int]:
        if position not in self.built:
            self._require(1)
            estimate = self.full.estimate_at(position)
            self.built[position] = {
                name: self.numbers.setdefault(section, len(self.numbers) + 1)
                for name, section in sections_of(estimate.graph, estimate.deployment).items()
            }
        return self.built[position]

    def section_numbers(self) -> list[np.ndarray]:
        """For each section in running order, its number in every candidate. An axis that it ignores has length 1.

        Raises graphlib's CycleError if candidates run their sections in different orders.
        """
        order: TopologicalSorter[SectionName] = TopologicalSorter(dict.fromkeys(self._names(), ()))
        for before, after in dict.fromkeys(pair for sections in self.built.values() for pair in pairwise(sections)):
            order.add(after, before)
        arrays = []
        for name in order.static_order():
            by_cell = np.zeros([max(groups) + 1 for groups in self.groups[name]], np.int32)
            for position, sections in self.built.items():
                by_cell[self._cell(name, position)] = sections.get(name, ABSENT)
            arrays.append(by_cell[np.ix_(*(groups if any(groups) else [0] for groups in self.groups[name]))])
        return arrays

    def _require(self, estimates: int) -> None:
        if estimates > self.full.left - self.reserve:
            raise EstimateLimitError

    def _names(self) -> list[SectionName]:
        return list({name: None for sections in self.built.values() for name in sections})

    def _cell(self, name: SectionName, position: Position) -> tuple[int, ...]:
        return tuple([groups[index] for groups, index in zip(self.groups[name], position, strict=True)])

    def _split(self, name: SectionName, axis: int, marks: Iterable[object]) -> None:
        """Values stay in one group only if their marks are the same."""
        numbers: dict[object, int] = {}
        pairs = zip(self.groups[name][axis], marks, strict=True)
        self.groups[name][axis] = tuple(numbers.setdefault(pair, len(numbers)) for pair in pairs)

    def _sweep(self, position: Position, axis: int) -> None:
        positions = [_moved(position, axis, index) for index in range(self.shape[axis])]
        self._require(sum(each not in self.built for each in positions))
        line = [self.build(each) for each in positions]
        for name in self._names():
            self._split(name, axis, (sections.get(name) for sections in line))

    def _only_adds_blocks(self, position: Position, axis: int) -> bool:
        """Whether an option is a number of blocks. If so, three candidates show what every value does."""
        counts = self.axes[axis]
        if len(counts) < 2 or not all(type(count) is int for count in counts):
            return False
        first, last = (self.build(_moved(position, axis, index)) for index in (0, len(counts) - 1))
        added = [name for name in last if name not in first]
        if [name.block_index for name in added] != list(range(counts[0], counts[-1])):
            return False
        # The first block may differ from the rest, so a level with none says little about a deeper one.
        for index in range(2 if counts[0] == 0 else 1):
            if not self.build(_moved(position, axis, index)).items() <= last.items():
                return False
        for block_index, name in enumerate(added, counts[0]):
            self._split(name, axis, (count > block_index for count in counts))
        return True

    def _conflicts(self) -> Iterator[tuple[SectionName, Position, Position]]:
        """Pairs of candidates that share a cell of a section, and yet differ in that section."""
        for name in self._names():
            first_in_cell: dict[tuple[int, ...], Position] = {}
            for position, sections in self.built.items():
                first = first_in_cell.setdefault(self._cell(name, position), position)
                if self.built[first].get(name) != sections.get(name):
                    yield name, first, position

    def _resolve(self, name: SectionName, position: Position, other: Position) -> None:
        """Walk from one to the other, an option at a time, and sweep the option that changes the section."""
        for axis, index in enumerate(other):
            following = _moved(position, axis, index)
            if self.build(following).get(name) != self.built[position].get(name):
                self._sweep(position, axis)
                return
            position = following

    def _positions_to_try(self) -> list[Position]:
        """Few and small candidates that, with those built, try every cell with each of every option's trial values."""
        regions = _Regions(self.shape)
        trial_values = [
            (axis, indices)
            for axis, values in enumerate(self.axes)
            for indices in ([[0], range(1, len(values))] if is_numeric(values) else [[i] for i in range(len(values))])
        ]
        trials = [regions.where(axis, indices) for axis, indices in trial_values]
        untried: set[int] = set()
        for groups in {tuple(self.groups[name]) for name in self._names()}:
            self._require(prod(max(each) + 1 for each in groups) - len(self.built))
            untried.update(cell & trial for cell in regions.cells(groups) for trial in trials)
        for point in map(regions.point, self.built):
            untried = {region for region in untried if region & point != point}
        positions = regions.cover(filter(regions.holds_any, untried))
        self._require(len(positions))
        return positions


class _Regions:
    """Sets of candidates that allow some values of each option. One is an integer with a bit for every value."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.offsets = [0, *accumulate(shape)][:-1]
        self.masks = [self._bits(axis, range(size)) for axis, size in enumerate(shape)]

    def _bits(self, axis: int, indices: Iterable[int]) -> int:
        return sum(1 << self.offsets[axis] + index for index in indices)

    def point(self, position: Position) -> int:
        return sum(self._bits(axis, [index]) for axis, index in enumerate(position))

    def where(self, axis: int, indices: Iterable[int]) -> int:
        return sum(self.masks) - self.masks[axis] + self._bits(axis, indices)

    def cells(self, groups: Sequence[_Groups]) -> Iterator[int]:
        by_axis = [
            [self._bits(axis, (index for index, own in enumerate(each) if own == group)) for group in set(each)]
            for axis, each in enumerate(groups)
        ]
        return map(sum, product(*by_axis))

    def holds_any(self, region: int) -> bool:
        return all(map(region.__and__, self.masks))

    def lowest(self, region: int) -> Position:
        shifted = (region >> offset for offset in self.offsets)
        return tuple((bits & -bits).bit_length() - 1 for bits in shifted)

    def cover(self, regions: Iterable[int]) -> list[Position]:
        """Candidates among which every region has one. The regions that force the largest candidates go first."""
        left, positions = sorted(regions, key=lambda region: (-sum(self.lowest(region)), region)), []
        while left:
            common = left[0]
            for region in left:
                if self.holds_any(common & region):
                    common &= region
            positions.append(self.lowest(common))
            point = self.point(positions[-1])
            left = [region for region in left if region & point != point]
        return positions


def _moved(position: Position, axis: int, index: int) -> Position:
    return (*position[:axis], index, *position[axis + 1 :])
