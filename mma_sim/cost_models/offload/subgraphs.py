"""Grouping the steps that run on the C7x into subgraphs, each of which is one call."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mma_sim.graphs.graph import Tensor


class Step(NamedTuple):
    """Work that stays together on one side. A step may write a map that it reads; later steps then read its version."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    on_arm: bool
    node_count: int


def split(steps: Sequence[Step], max_nodes: int) -> list[int | None]:
    """Each step's subgraph, numbered in an order in which they can run; None on the Arm cores.

    A step's stage is the most returns from the Arm cores on any path to it. So no path between two steps of one stage
    passes through the Arm cores, and each connected part of a stage can be one call.
    """
    sources = _sources(steps)
    stages: list[int] = []
    groups = _Groups(len(steps))
    for index, step in enumerate(steps):
        stage = max((stages[s] + (steps[s].on_arm and not step.on_arm) for s in sources[index]), default=0)
        stages.append(stage)
        for source in sources[index]:
            if stages[source] == stage and not step.on_arm:
                groups.join(source, index)
    _postpone(steps, sources, stages, groups)
    members: dict[int, list[int]] = {}
    for index, step in enumerate(steps):
        if not step.on_arm:
            members.setdefault(groups.find(index), []).append(index)
    numbers: list[int | None] = [None] * len(steps)
    number = -1
    for leader in sorted(members, key=stages.__getitem__):
        room = -1
        for index in members[leader]:
            if steps[index].node_count > room:
                number, room = number + 1, max_nodes
            numbers[index], room = number, room - steps[index].node_count
    return numbers


def crossing_values(steps: Sequence[Step], numbers: Sequence[int | None], outputs: Iterable[Tensor]) -> int:
    """The values that enter or leave a subgraph. A map leaves once, and enters each subgraph that reads it once."""
    writers: dict[str, int | None] = {}
    crossings: dict[tuple[str, int, str], int] = {}

    def read(tensor: Tensor, reader: int | None) -> None:
        writer = writers.get(tensor.name)
        for way, number in (("out", writer), ("in", reader)) if writer != reader else ():
            if number is not None:
                crossings[way, number, tensor.name] = tensor.elements

    for step, number in zip(steps, numbers, strict=True):
        for tensor in step.inputs:
            read(tensor, number)
        writers.update((tensor.name, number) for tensor in step.outputs)
    for tensor in outputs:
        read(tensor, None)
    return sum(crossings.values())


class _Groups:
    """Disjoint sets of steps."""

    def __init__(self, count: int) -> None:
        self.parents = list(range(count))

    def find(self, index: int) -> int:
        while self.parents[index] != index:
            self.parents[index] = index = self.parents[self.parents[index]]
        return index

    def join(self, index: int, into: int) -> None:
        self.parents[self.find(index)] = self.find(into)


def _sources(steps: Sequence[Step]) -> list[list[int]]:
    writers: dict[str, int] = {}
    sources = []
    for index, step in enumerate(steps):
        sources.append([writers[tensor.name] for tensor in step.inputs if tensor.name in writers])
        writers.update((tensor.name, index) for tensor in step.outputs)
    return sources


def _postpone(steps: Sequence[Step], sources: Sequence[list[int]], stages: Sequence[int], groups: _Groups) -> None:
    """Let a group that nothing needs until a later stage join its readers there. A group's stage is its leader's."""
    readers: dict[int, list[int]] = {}
    for index in range(len(steps)):
        for source in sources[index]:
            if not steps[source].on_arm and groups.find(source) != groups.find(index):
                readers.setdefault(groups.find(source), []).append(index)
    for leader in sorted(readers, key=stages.__getitem__, reverse=True):
        needed = [stages[groups.find(reader)] for reader in readers[leader]]
        first = min(needed)
        for reader, stage in zip(readers[leader], needed, strict=True):
            if stage == first and not steps[reader].on_arm:
                groups.join(leader, reader)
