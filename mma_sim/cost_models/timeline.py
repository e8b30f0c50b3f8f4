"""What each task costs, and the one place where those times add up."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from mma_sim.compiler.plan import CallTask, LayerTask
from mma_sim.compiler.support import RuleFinding
from mma_sim.cost_models.work import Work
from mma_sim.graphs.graph import Shape
from mma_sim.graphs.layers import MATRIX_KINDS, Layer, LayerKind

LAYER_KEYS = (
    *("name", "op", "kind", "output_shape", "macs", "cycles", "time_us", "board_time_us", "arm_time_us"),
    *("unit", "subgraph", "bound", "bits"),
    *("setup_cycles", "fill_cycles", "compute_cycles", "transfer_cycles", "utilisation"),
    *("weight_bytes", "l3_bytes", "ddr_bytes", "l3_live_bytes", "measured", "module_path", "onnx_names"),
)


class LayerEstimate(NamedTuple):
    """One layer's cost. On the C7x, cycles = setup + fill + max(compute, transfer); on the Arm cores these are 0."""

    task: LayerTask
    work: Work  # empty where the user gave its time
    cycles: int
    time_us: float  # on the C7x, as TI's simulator counts it
    dispatch_time_us: float  # that a board's C7x adds
    arm_time_us: float
    setup_cycles: float
    fill_cycles: float
    compute_cycles: float
    transfer_cycles: float
    macs: int
    utilisation: float  # of the MMA's peak at this precision, over the whole layer
    fallbacks: tuple[RuleFinding, ...]  # the rules that its nodes break
    refetched_bytes: float  # of its weights, read from DDR more than once
    measured: bool  # whether published times back the formula for this kind of layer, on its device

    @property
    def layer(self) -> Layer:
        return self.task.layer

    @property
    def name(self) -> str:
        return self.task.layer.node.name

    @property
    def op(self) -> str:
        return self.task.layer.node.op

    @property
    def kind(self) -> LayerKind:
        return self.task.layer.kind

    @property
    def output_shape(self) -> Shape:
        return self.layer.outputs[0].shape

    @property
    def module_path(self) -> str:
        return self.layer.node.module_path

    @property
    def onnx_names(self) -> tuple[str, ...]:
        """Empty for a conversion, which TIDL adds."""
        return tuple(node.name for node in self.layer.source_nodes)

    @property
    def on_arm(self) -> bool:
        return self.task.on_arm

    @property
    def subgraph(self) -> int | None:
        return self.task.subgraph

    @property
    def unit(self) -> str:
        return "arm" if self.on_arm else "mma" if self.kind in MATRIX_KINDS else "vector"

    @property
    def bits(self) -> int:
        return self.task.bits

    @property
    def weight_bytes(self) -> int:
        return self.task.weight_bytes

    @property
    def l3_live_bytes(self) -> int:
        return self.task.l3_live_bytes

    @property
    def live_bytes(self) -> int:
        return self.task.live_bytes

    @property
    def overflow_bytes(self) -> int:
        """Of the tensors that are live while it runs, the part that is in DDR for lack of room in L3."""
        return self.live_bytes - self.l3_live_bytes

    @property
    def spill_bytes(self) -> int:
        return self.task.spill_bytes

    @property
    def board_time_us(self) -> float:
        return self.time_us + self.dispatch_time_us

    @property
    def latency_us(self) -> float:
        """What it adds to an inference on a board, on either device."""
        return self.board_time_us + self.arm_time_us

    @property
    def bound(self) -> str:
        """The largest part of its time: compute, memory or setup."""
        memory_cycles = self.fill_cycles + self.transfer_cycles
        if self.setup_cycles > max(self.compute_cycles, memory_cycles):
            return "setup"
        return "compute" if self.compute_cycles >= memory_cycles else "memory"

    @property
    def l3_bytes(self) -> int:
        """Read from L3 into L2."""
        return round(self.work.fill.get("l3_byte", 0) + self.work.transfer.get("l3_byte", 0))

    @property
    def ddr_bytes(self) -> int:
        """That the C7x moves to or from DDR, weights included."""
        return round(self.work.fill.get("ddr_byte", 0) + self.work.transfer.get("ddr_byte", 0) + self.refetched_bytes)

    @property
    def time_is_given(self) -> bool:
        """Whether its Arm time was given by the user."""
        return not any(self.work)

    @property
    def complete(self) -> bool:
        """False for an operator whose work is not known, so that its time is a lower bound."""
        return self.kind is not LayerKind.UNKNOWN or self.time_is_given

    def to_dict(self) -> dict[str, Any]:
        return {key: _plain(getattr(self, key)) for key in LAYER_KEYS}

    def __repr__(self) -> str:
        return f"LayerEstimate(name={self.name!r}, op={self.op!r}, latency_us={self.latency_us:.2f})"


class CallEstimate(NamedTuple):
    """The messages and copies of one subgraph."""

    task: CallTask
    work: Work
    latency_us: float


TaskEstimate = LayerEstimate | CallEstimate


class Breakdown(NamedTuple):
    """Where an inference's latency goes."""

    c7x_us: float  # the network's own layers
    conversion_us: float  # on the C7x too: inputs into TIDL's format, and outputs back
    dispatch_us: float
    arm_us: float  # the layers that fall back
    copies_us: float  # each subgraph's messages and copies

    @property
    def simulator_us(self) -> float:
        return self.c7x_us + self.conversion_us

    @property
    def board_us(self) -> float:
        return self.simulator_us + self.dispatch_us

    @property
    def latency_us(self) -> float:
        return self.board_us + self.arm_us + self.copies_us


@dataclass(frozen=True)
class Timeline:
    """One inference's tasks, end to end. The Arm cores and the C7x take turns, and never overlap."""

    tasks: tuple[TaskEstimate, ...]

    @cached_property
    def breakdown(self) -> Breakdown:
        c7x_us = conversion_us = dispatch_us = arm_us = copies_us = 0.0
        for task in self.tasks:
            if isinstance(task, CallEstimate):
                copies_us += task.latency_us
                continue
            if task.kind is LayerKind.CONVERT:
                conversion_us += task.time_us
            else:
                c7x_us += task.time_us
            dispatch_us += task.dispatch_time_us
            arm_us += task.arm_time_us
        return Breakdown(c7x_us, conversion_us, dispatch_us, arm_us, copies_us)

    def spans_us(self) -> Iterator[tuple[TaskEstimate, float, float]]:
        """Each task with its start and end on a board."""
        start_us = 0.0
        for task in self.tasks:
            end_us = start_us + task.latency_us
            yield task, start_us, end_us
            start_us = end_us


def _plain(value: object) -> object:
    return list(value) if isinstance(value, tuple) else str(value) if isinstance(value, LayerKind) else value
