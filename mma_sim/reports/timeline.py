"""When each unit works. The HTML page and the Perfetto trace both draw this."""

from typing import NamedTuple

from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate

TRACK_TITLES = {"setup": "Setup", "mma": "MMA", "vector": "Vector", "dma": "DMA", "arm": "Arm"}


class Span(NamedTuple):
    """One phase of a layer. Times are whole nanoseconds, so that neighbours meet exactly and never overlap."""

    track: str
    phase: str  # setup, fill, compute, transfer or arm
    start_ns: int
    end_ns: int


class Slot(NamedTuple):
    """The time that one layer takes up."""

    layer: LayerEstimate
    start_ns: int
    end_ns: int
    spans: tuple[Span, ...]


def timeline(estimate: Estimate) -> list[Slot]:
    """The layers end to end. It lasts the C7x time plus any Arm times that the user gave."""
    target = estimate.deployment.target
    slots = []
    elapsed_us = 0.0
    for layer in estimate.layers:
        start_us = elapsed_us
        elapsed_us += layer.time_us + (layer.arm_time_us or 0)
        start_ns, end_ns = round(start_us * 1e3), round(elapsed_us * 1e3)
        spans = _spans(layer, start_ns, end_ns, target.microseconds(1) * 1e3)
        slots.append(Slot(layer, start_ns, end_ns, tuple(span for span in spans if span.end_ns > span.start_ns)))
    return slots


def used_tracks(slots: list[Slot]) -> list[str]:
    """The C7x's tracks, and the Arm cores' if anything falls back to them."""
    falls_back = any(span.track == "arm" for slot in slots for span in slot.spans)
    return [track for track in TRACK_TITLES if track != "arm" or falls_back]


def _spans(layer: LayerEstimate, start_ns: int, end_ns: int, ns_per_cycle: float) -> list[Span]:
    """Setup, then fill, then compute beside transfer. A layer on the Arm cores uses none of the C7x's units."""
    if layer.on_arm:
        return [Span("arm", "arm", start_ns, end_ns)]

    def after(cycles: float) -> int:
        return min(start_ns + round(cycles * ns_per_cycle), end_ns)

    ready_cycles = layer.setup_cycles + layer.fill_cycles
    return [
        Span("setup", "setup", start_ns, after(layer.setup_cycles)),
        Span("dma", "fill", after(layer.setup_cycles), after(ready_cycles)),
        Span(layer.unit, "compute", after(ready_cycles), after(ready_cycles + layer.compute_cycles)),
        Span("dma", "transfer", after(ready_cycles), after(ready_cycles + layer.transfer_cycles)),
    ]
