"""What the page's scripts draw, as JSON values."""

import re
from collections.abc import Mapping
from typing import Any

from mma_sim.analysis.slow_causes import EXPLANATIONS, slow_causes
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.cost_models.work import cycles_per_unit
from mma_sim.graphs.layers import LayerKind, Window
from mma_sim.reports.explanation import layer_notes
from mma_sim.reports.page.graph_layout import lay_out
from mma_sim.reports.page.sections import Card
from mma_sim.reports.text import printable, shape_text
from mma_sim.reports.timeline import TRACK_TITLES, TimedTask, timeline, used_tracks
from mma_sim.targets.constants import CONSTANTS

_TAG_LENGTH = 6  # that fits a node of the graph
_KIND_TAGS = {
    LayerKind.DECONV: "deconv",
    LayerKind.MATMUL: "matmul",
    LayerKind.POOL: "pool",
    LayerKind.REDUCE: "reduce",
    LayerKind.NORM: "norm",
    LayerKind.CONVERT: "format",
}
_OP_TAGS = {"BatchNormalization": "bn", "LeakyRelu": "leaky", "DetectionOutput": "detect", "Transpose": "transp"}


def chart_data(estimate: Estimate, cards: Mapping[str, Card]) -> dict[str, Any]:
    """`cards` are keyed by their ids in the page."""
    target = estimate.deployment.target
    unit_cycles = cycles_per_unit(estimate.deployment)
    slots = timeline(estimate)
    layers = [_layer_data(estimate, slot.task, slot) for slot in slots if isinstance(slot.task, LayerEstimate)]
    precisions = sorted({layer.bits for layer in estimate.layers if layer.macs and not layer.on_arm})
    return {
        # The keys are written once, which halves the file.
        "layer_keys": list(layers[0]) if layers else [],
        "layers": [list(layer.values()) for layer in layers],
        "calls": [_call_data(slot) for slot in slots if not isinstance(slot.task, LayerEstimate)],
        "latency_ns": slots[-1].end_ns if slots else 0,
        "clock_mhz": target.clock_mhz,
        "vertices": lay_out(estimate),
        "input_names": [printable(tensor.name) for tensor in estimate.graph.inputs],
        "tracks": {track: TRACK_TITLES[track] for track in used_tracks(slots)},
        "items": {item: _item_data(item, cycles) for item, cycles in unit_cycles.items()},
        "cause_explanations": EXPLANATIONS,
        "cards": [
            {
                "id": key,
                "title": printable(card.title),
                "layers": [(i, printable(text)) for i, text in card.layers.items()],
            }
            for key, card in cards.items()
        ],
        "l3_bytes": target.l3_tensor_bytes,
        "peak_macs_per_cycle": {bits: target.peak_macs_per_cycle / (bits // 8) ** 2 for bits in precisions},
        "bytes_per_cycle": {"L3": 1 / unit_cycles["l3_byte"], "DDR": 1 / unit_cycles["ddr_byte"]},
    }


def _item_data(item: str, cycles: float) -> dict[str, Any]:
    constant = CONSTANTS.get(f"{item}_cycles")
    title = re.sub(
        r"\b(mma|dma|ddr|l\d)\b", lambda word: word[0].upper(), item.replace("_", " ").replace("plane", "channel")
    )
    return {"title": title, "meaning": f"Cycles {constant.meaning}" if constant else "", "cycles": cycles}


def _call_data(slot: TimedTask) -> dict[str, Any]:
    times = {"start_ns": slot.start_ns, "end_ns": slot.end_ns, "spans": slot.spans, "complete": True}
    return {"name": slot.name, "label": "Its inputs and outputs, and the messages to and from the C7x", **times}


def _layer_data(estimate: Estimate, layer: LayerEstimate, slot: TimedTask) -> dict[str, Any]:
    clock_mhz = estimate.deployment.target.clock_mhz
    figures = {key: round(value, 5) if isinstance(value, float) else value for key, value in layer.to_dict().items()}
    return figures | {
        "name": printable(layer.name),
        "module_path": printable(layer.module_path),
        "onnx_names": [printable(name) for name in layer.onnx_names],
        "label": printable(_label(layer)),
        "tag": printable(_tag(layer))[:_TAG_LENGTH],
        "bound": "" if layer.on_arm else layer.bound,
        "dispatch_cycles": round(layer.dispatch_time_us * clock_mhz, 3),
        "arm_cycles": round(layer.arm_time_us * clock_mhz, 3),
        "input_shapes": [shape_text(tensor.shape) for tensor in layer.layer.inputs],
        "output_shape": shape_text(layer.output_shape),
        "live_bytes": layer.live_bytes,
        "overflow_bytes": layer.overflow_bytes,
        "causes": [(cause.name, round(cause.share, 2)) for cause in slow_causes(estimate, layer)],
        "settings": _settings(layer),
        "spill_bytes": layer.spill_bytes,
        "complete": layer.complete,
        "notes": [printable(note) for note in layer_notes(layer)],
        "start_ns": slot.start_ns,
        "end_ns": slot.end_ns,
        "spans": slot.spans,
        "terms": [(term.phase, term.item, round(term.count, 3)) for term in estimate.terms(layer)],
    }


def _window(layer: LayerEstimate) -> Window | None:
    node = layer.layer.node
    has_window = (
        layer.kind is not LayerKind.UNKNOWN and {"kernel_shape", "strides", "dilations"} <= node.attributes.keys()
    )
    return Window.of(node) if has_window else None


def _settings(layer: LayerEstimate) -> list[str]:
    """The kernel, stride, dilation and groups, as the filter takes them: `3x3`, `s2`, `d1`, `g4`."""
    if not (window := _window(layer)):
        return []
    attributes = layer.layer.node.attributes
    stride, dilation = max(window.stride_x, window.stride_y), max(window.dilation_x, window.dilation_y)
    return [shape_text(attributes["kernel_shape"]), f"s{stride}", f"d{dilation}", f"g{attributes.get('group', 1)}"]


def _label(layer: LayerEstimate) -> str:
    """The operator with what sets its cost: `Conv 3x3 s2 g4`."""
    settings = [word for word in _settings(layer) if word not in ("s1", "d1", "g1")]
    if layer.kind is LayerKind.DEPTHWISE:
        return " ".join(["Depthwise", *(word for word in settings if not word.startswith("g"))])
    return " ".join([layer.op, *settings])


def _tag(layer: LayerEstimate) -> str:
    if layer.kind in (LayerKind.CONV, LayerKind.DEPTHWISE) and (window := _window(layer)):
        return f"{'dw ' if layer.kind is LayerKind.DEPTHWISE else ''}{window.height}x{window.width}"
    return _OP_TAGS.get(layer.op) or _KIND_TAGS.get(layer.kind, layer.op.lower())
