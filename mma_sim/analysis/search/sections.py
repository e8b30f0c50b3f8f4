"""A compiled network cut into sections, such as a stem or one block, that can be put together again in other ways.

A section does not name the tensors that it reads from earlier ones. It gives each one's height and width, and its
position among the live tensors of that size. So a block is the same section wherever it is, and whatever else is live.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from math import inf
from typing import NamedTuple

import numpy as np

from mma_sim.analysis.search.totals import totals_of
from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.memory import fit_into
from mma_sim.compiler.partition import nodes_counted
from mma_sim.compiler.passes import compile_graph
from mma_sim.compiler.plan import Buffer, CallTask, ExecutionPlan, LayerTask, Task
from mma_sim.cost_models.estimating import estimate_plan
from mma_sim.graphs.graph import Graph, Node, Shape

_BLOCK = re.compile(r"(?:.*?\.)?blocks\.(\d+)(?![^.])")
_MODULE_DEPTH = 2

_TensorKey = tuple[int | None, str]  # its subgraph and name


class SectionName(NamedTuple):
    module_path: str
    runs_ahead_of: str | None  # an earlier module that has to wait for the Arm cores
    occurrence: int  # a module's own layers may come both before and after its submodules

    @property
    def block_index(self) -> int | None:
        match = _BLOCK.fullmatch(self.module_path)
        return int(match[1]) if match else None


class Lifetimes(NamedTuple):
    """A section's tensors in L3. They are numbered: first those from earlier sections, then those that it writes."""

    reads: tuple[int, ...]  # the position of each among the live tensors of its height and width; -1 is the newest
    writes: tuple[int, ...]  # the step of each
    ends: tuple[tuple[int, int], ...]  # the number and the last step of each that no later section reads
    size_bytes: tuple[int, ...]  # by number
    dimensions: tuple[Shape, ...]  # height and width, by number
    steps: int

    @property
    def peak_bytes(self) -> int:
        """The most that is live at once, beyond what was live before the section."""
        return max(self._live_bytes(step) for step in range(self.steps))

    @property
    def net_bytes(self) -> int:
        return self._live_bytes(self.steps)

    def _live_bytes(self, now: int) -> int:
        written = enumerate(self.writes, len(self.reads))
        born_bytes = sum(self.size_bytes[number] for number, step in written if step <= now)
        return born_bytes - sum(self.size_bytes[number] for number, step in self.ends if step < now)


@dataclass(frozen=True)
class Section:
    """Consecutive tasks of a network. Two sections are equal if they differ only in names."""

    lifetimes: Lifetimes
    structure: Hashable
    node_count: int  # toward TIDL's limit
    plan: ExecutionPlan = field(compare=False)  # of these tasks alone
    tensors: Sequence[_TensorKey] = field(compare=False)  # by number
    _totals: dict[tuple[int, ...], np.ndarray] = field(compare=False, default_factory=dict)

    @property
    def subgraph_count(self) -> int:
        return sum(isinstance(task, CallTask) for task in self.plan.tasks)

    def totals(self, l3_bytes: tuple[int, ...]) -> np.ndarray:
        """The cost model's totals, when this many bytes of each tensor are in L3."""
        if l3_bytes not in self._totals:
            by_tensor = dict(zip(self.tensors, l3_bytes, strict=True))
            tasks = tuple(_placed(task, by_tensor) if isinstance(task, LayerTask) else task for task in self.plan.tasks)
            self._totals[l3_bytes] = totals_of(estimate_plan(replace(self.plan, tasks=tasks)))
        return self._totals[l3_bytes]


def sections_of(graph: Graph, deployment: Deployment) -> dict[SectionName, Section]:
    """In the order in which they run. TIDL's limits on subgraphs are lifted, since they concern the whole network."""
    plan = compile_graph(graph, deployment, unlimited=True)
    outside = {
        (task.subgraph, buffer.tensor.name)
        for task in plan.tasks
        if isinstance(task, CallTask)
        for buffer in task.crossing
    }
    uses = [{key: buffer for key, buffer in _buffers_of(task) if key not in outside} for task in plan.tasks]
    last_steps = {key: step for step, used in enumerate(uses) for key in used}
    unclaimed = {node.name: node for node in graph.nodes}
    live: dict[_TensorKey, Shape] = {}  # in order of birth, with height and width
    sections = {}
    for name, steps in _named_steps(plan):
        tasks = plan.tasks[steps.start : steps.stop]
        lifetimes, tensors = _lifetimes(steps, uses, live, last_steps)
        live |= dict(zip(tensors, lifetimes.dimensions, strict=True))
        live = {key: dimensions for key, dimensions in live.items() if last_steps[key] >= steps.stop}
        own = [node.name for task in tasks if isinstance(task, LayerTask) for node in task.layer.source_nodes]
        # The last section also takes the nodes that are in no layer, such as a reshape of the input.
        claimed = list(unclaimed) if steps.stop == len(plan.tasks) else dict.fromkeys(own)
        nodes = tuple(unclaimed.pop(each) for each in claimed if each in unclaimed)
        numbers = {key: number for number, key in enumerate(tensors)}
        sections[name] = Section(
            lifetimes,
            tuple(_structure(task, numbers) for task in tasks),
            sum(nodes_counted(node, graph) for node in nodes),
            replace(plan, graph=replace(graph, nodes=nodes, nodes_as_read=()), tasks=tasks),
            tensors,
        )
    return sections


def totals_with_spills(sections: Sequence[Section], l3_capacity_bytes: int) -> np.ndarray:
    """The totals of the network that `sections` make up, with its tensors placed by the compiler's own allocator."""
    sizes: dict[int, int] = {}
    first_steps: list[int] = []
    last_steps: dict[int, int] = {}
    live: dict[Shape, list[int]] = defaultdict(list)
    tensors_by_section, start = [], 0
    for section in sections:
        reads, writes, ends, size_bytes, dimensions, steps = section.lifetimes
        tensors = [live[dimensions[number]][position] for number, position in enumerate(reads)]
        for number, step in enumerate(writes, len(reads)):
            tensor = len(sizes)
            sizes[tensor] = size_bytes[number]
            first_steps.append(start + step)
            tensors.append(tensor)
            live[dimensions[number]].append(tensor)
        for number, step in ends:
            last_steps[tensors[number]] = start + step
            live[dimensions[number]].remove(tensors[number])
        tensors_by_section.append(tensors)
        start += steps
    spans = {tensor: (first, last_steps[tensor]) for tensor, first in enumerate(first_steps)}
    l3_bytes = fit_into(l3_capacity_bytes, sizes, spans)
    placed = zip(sections, tensors_by_section, strict=True)
    return np.sum([section.totals(tuple([l3_bytes[each] for each in tensors])) for section, tensors in placed], axis=0)


def _named_steps(plan: ExecutionPlan) -> Iterator[tuple[SectionName, range]]:
    """Tasks that belong to no submodule, such as conversions, go with the next that does."""
    positions = {node.name: position for position, node in enumerate(plan.graph.nodes)}
    labels: list[tuple[str, str | None]] = []
    label: tuple[str, str | None] = ("", None)
    earliest_position, earliest_path = inf, ""  # in the graph, of the layers that run later
    for task in reversed(plan.tasks):
        if isinstance(task, LayerTask) and (path := _section_path(task.layer.node.module_path)):
            position = positions[task.layer.source_nodes[0].name]
            if position <= earliest_position:
                earliest_position, earliest_path = position, path
            label = (path, None if earliest_path == path else earliest_path)
        labels.append(label)
    seen: Counter[tuple[str, str | None]] = Counter()
    start = 0
    for label, run in groupby(reversed(labels)):
        steps = range(start, start + len(list(run)))
        yield SectionName(*label, seen[label]), steps
        seen[label] += 1
        start = steps.stop


def _section_path(module_path: str) -> str:
    block = _BLOCK.match(module_path)
    return block[0] if block else ".".join(module_path.split(".")[:_MODULE_DEPTH])


def _buffers_of(task: Task) -> list[tuple[_TensorKey, Buffer]]:
    """What a layer on the C7x reads and writes."""
    if isinstance(task, CallTask) or task.on_arm:
        return []
    return [((task.subgraph, buffer.tensor.name), buffer) for buffer in task.inputs + task.outputs]


def _lifetimes(
    steps: range,
    uses: Sequence[Mapping[_TensorKey, Buffer]],
    live: Mapping[_TensorKey, Shape],
    last_steps: Mapping[_TensorKey, int],
) -> tuple[Lifetimes, list[_TensorKey]]:
    """Those of the tasks at `steps`, and their tensors by number."""

    def position(key: _TensorKey) -> int:
        alike = [other for other, dimensions in live.items() if dimensions == live[key]]
        return alike.index(key) - len(alike)

    first_steps: dict[_TensorKey, int] = {}
    buffers: dict[_TensorKey, Buffer] = {}
    for step in steps:
        buffers |= uses[step]
        for key in uses[step]:
            first_steps.setdefault(key, step - steps.start)
    read, written = [key for key in buffers if key in live], [key for key in buffers if key not in live]
    tensors = read + written
    lifetimes = Lifetimes(
        reads=tuple(map(position, read)),
        writes=tuple(first_steps[key] for key in written),
        ends=tuple(
            (number, last_steps[key] - steps.start) for number, key in enumerate(tensors) if last_steps[key] in steps
        ),
        size_bytes=tuple(buffers[key].size_bytes for key in tensors),
        dimensions=tuple(buffers[key].tensor.shape[2:] for key in tensors),
        steps=len(steps),
    )
    return lifetimes, tensors


def _structure(task: Task, numbers: Mapping[_TensorKey, int]) -> Hashable:
    """All of a task that its cost can depend on, apart from where its tensors sit."""
    if isinstance(task, CallTask):
        return tuple(buffer.size_bytes for buffer in task.crossing)
    layer = task.layer
    buffers = [
        (numbers.get((task.subgraph, buffer.tensor.name)), buffer.tensor.shape, buffer.size_bytes)
        for buffer in task.inputs + task.outputs
    ]
    nodes = map(_node_structure, (layer.node, *layer.source_nodes))
    return layer.kind, task.on_arm, task.bits, task.weight_bytes, *buffers, *nodes


def _node_structure(node: Node) -> Hashable:
    tensors = [(tensor.shape, tensor.dtype, tensor.constant) for tensor in node.inputs + node.outputs]
    return node.op, repr(node.attributes), node.folded_macs, *tensors


def _placed(task: LayerTask, l3_bytes: Mapping[_TensorKey, int]) -> LayerTask:
    def placed(buffers: tuple[Buffer, ...]) -> tuple[Buffer, ...]:
        return tuple(each._replace(l3_bytes=l3_bytes.get((task.subgraph, each.tensor.name), 0)) for each in buffers)

    return task._replace(inputs=placed(task.inputs), outputs=placed(task.outputs))
