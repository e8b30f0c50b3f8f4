"""The timeline in the Trace Event format, which Perfetto and chrome://tracing open."""

import json
from collections.abc import Iterator
from typing import Any

from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import CallEstimate, LayerEstimate
from mma_sim.files import PathLike, write_text
from mma_sim.graphs.layers import LayerKind
from mma_sim.reports.text import printable, shape_text
from mma_sim.reports.timeline import TRACK_TITLES, TimedTask, timeline, used_tracks

Event = dict[str, Any]

_PROCESS = 1
# The format calls a track a thread. These start above the process's id, which would mark a main thread.
_THREADS = {track: number for number, track in enumerate(("layers", *TRACK_TITLES), start=_PROCESS + 1)}


def write_trace(estimate: Estimate, path: PathLike) -> None:
    """Write one inference's predicted timeline as JSON, with a track for each unit and counters for L3."""
    slots = timeline(estimate)
    events = [*_names(estimate, slots), *(event for slot in slots for event in _slices(slot)), *_counters(slots)]
    trace = {"displayTimeUnit": "ns", "otherData": estimate.totals() | estimate.intervals(), "traceEvents": events}
    inputs = (*estimate.graph.source_files, *estimate.deployment.target.source_files)
    write_text(path, json.dumps(trace, separators=(",", ":"), allow_nan=False) + "\n", inputs)


def _names(estimate: Estimate, slots: list[TimedTask]) -> Iterator[Event]:
    caveat = "predicted" if estimate.complete else "predicted lower bound"
    title = printable(f"{estimate.model} on {estimate.target}, {estimate.bits}-bit, TIDL {estimate.tidl} ({caveat})")
    yield {"ph": "M", "pid": _PROCESS, "name": "process_name", "args": {"name": title}}
    for track in ("layers", *used_tracks(slots)):
        thread = {"ph": "M", "pid": _PROCESS, "tid": _THREADS[track]}
        yield thread | {"name": "thread_name", "args": {"name": TRACK_TITLES.get(track, "Layers")}}
        yield thread | {"name": "thread_sort_index", "args": {"sort_index": _THREADS[track]}}


def _slices(slot: TimedTask) -> Iterator[Event]:
    task, name = slot.task, printable(slot.name)
    if isinstance(task, CallEstimate):
        facts = {"subgraph": task.task.subgraph, "bytes": sum(buffer.size_bytes for buffer in task.task.crossing)}
        yield _slice("copies", name, "copies", slot.start_ns, slot.end_ns) | {"args": facts}
        return
    category = "conversion" if task.kind is LayerKind.CONVERT else "layer"
    yield _slice("layers", name, category, slot.start_ns, slot.end_ns) | {"args": _layer_facts(task)}
    for span in slot.spans:
        yield _slice(span.track, name, span.phase, span.start_ns, span.end_ns)


def _layer_facts(layer: LayerEstimate) -> dict[str, Any]:
    facts = layer.to_dict() | {"output_shape": shape_text(layer.output_shape), "complete": layer.complete}
    if layer.fallbacks:
        facts["fallback"] = "; ".join(finding.reason for finding in layer.fallbacks)
    return facts


def _slice(track: str, name: str, category: str, start_ns: int, end_ns: int) -> Event:
    times_us = {"ts": start_ns / 1e3, "dur": (end_ns - start_ns) / 1e3}
    return {"ph": "X", "pid": _PROCESS, "tid": _THREADS[track], "name": name, "cat": category, **times_us}


def _counters(slots: list[TimedTask]) -> Iterator[Event]:
    """The live tensors, where they are kept. A last sample of zero closes each counter."""
    samples = [
        (start_ns, task.l3_live_bytes, task.live_bytes) if isinstance(task, LayerEstimate) else (start_ns, 0, 0)
        for task, start_ns, _, _ in slots
    ]
    for time_ns, l3_bytes, live_bytes in [*samples, *((slot.end_ns, 0, 0) for slot in slots[-1:])]:
        for name, size_bytes in (("Tensors in L3", l3_bytes), ("Tensors spilled to DDR", live_bytes - l3_bytes)):
            yield {"ph": "C", "pid": _PROCESS, "name": name, "ts": time_ns / 1e3, "args": {"bytes": size_bytes}}
