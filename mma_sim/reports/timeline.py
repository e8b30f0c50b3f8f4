"""When each unit works. The HTML page, the Perfetto trace and the plot of layers draw this."""

from typing import NamedTuple

from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import CallEstimate, LayerEstimate, TaskEstimate

TRACK_TITLES = {
    "copies": "Copies",
    "dispatch": "Dispatch",
    "setup": "Setup",
    "mma": "MMA",
    "vector": "Vector",
    "dma": "DMA",
    "arm": "Arm",
}


class PhaseSpan(NamedTuple):
    """One phase of a task. Times are whole nanoseconds, so that neighbours meet exactly and never overlap."""

    track: str
    phase: str  # copies, dispatch, setup, fill, compute, transfer or arm
    start_ns: int
    end_ns: int


class TimedTask(NamedTuple):
    """The time that one layer takes up, or one subgraph's messages and copies."""

    task: TaskEstimate
    start_ns: int
    end_ns: int
    spans: tuple[PhaseSpan, ...]

    @property
    def name(self) -> str:
        return (
            f"Copies of subgraph {self.task.task.subgraph}" if isinstance(self.task, CallEstimate) else self.task.name
        )


def timeline(estimate: Estimate) -> list[TimedTask]:
    """One inference on a board, end to end. It lasts the latency."""
    ns_per_cycle = estimate.deployment.target.microseconds(1) * 1e3
    slots = []
    for task, start_us, end_us in estimate.timeline.spans_us():
        start_ns, end_ns = round(start_us * 1e3), round(end_us * 1e3)
        if isinstance(task, CallEstimate):
            spans = [PhaseSpan("copies", "copies", start_ns, end_ns)]
        else:
            spans = _layer_spans(task, start_ns, end_ns, ns_per_cycle)
        slots.append(TimedTask(task, start_ns, end_ns, tuple(span for span in spans if span.end_ns > span.start_ns)))
    return slots


def used_tracks(slots: list[TimedTask]) -> list[str]:
    """The Arm layers have a track only if there are any."""
    falls_back = any(span.track == "arm" for slot in slots for span in slot.spans)
    return [track for track in TRACK_TITLES if track != "arm" or falls_back]


def _layer_spans(layer: LayerEstimate, start_ns: int, end_ns: int, ns_per_cycle: float) -> list[PhaseSpan]:
    """Dispatch, setup and fill, then compute beside transfer. A layer on the Arm cores uses none of the C7x's units."""
    if layer.on_arm or layer.time_is_given:
        return [PhaseSpan("arm", "arm", start_ns, end_ns)]

    def after(cycles: float) -> int:
        return min(start_ns + round(layer.dispatch_time_us * 1e3 + cycles * ns_per_cycle), end_ns)

    ready_cycles = layer.setup_cycles + layer.fill_cycles
    return [
        PhaseSpan("dispatch", "dispatch", start_ns, after(0)),
        PhaseSpan("setup", "setup", after(0), after(layer.setup_cycles)),
        PhaseSpan("dma", "fill", after(layer.setup_cycles), after(ready_cycles)),
        PhaseSpan(layer.unit, "compute", after(ready_cycles), after(ready_cycles + layer.compute_cycles)),
        PhaseSpan("dma", "transfer", after(ready_cycles), after(ready_cycles + layer.transfer_cycles)),
    ]
