"""Which layer of a model a log's row ran: by its name, or else by the type and shapes in perfsim's table."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from mma_sim.calibration.logs.layer_info import LayerInfo
from mma_sim.calibration.logs.layer_times import LayerLog, LogRow
from mma_sim.calibration.logs.tidl_names import DETECTIONS, TidlNames
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.errors import InputError
from mma_sim.graphs.layers import CONV_KINDS, LayerKind, NchwShape

# Exporters number their tensors, so the layer-info of another export shares a few names with the model by chance.
_FEWEST_KNOWN_NAMES = 0.5

_OUTPUT_KEYS = ("no", "outh", "outw")
_CONV_KEYS = (*_OUTPUT_KEYS, "ni", "inh", "inw", "grp", "fr", "fc")
_CONV_TYPES = ("convolution", "deconv2d")
_DETECTION_TYPES = ("detectionoutput", "odoutputreformat")
# As `LogRow.layer_type` names them. Any other layer's type is its operator's name.
_TYPES_BY_KIND = {
    LayerKind.CONV: "convolution",
    LayerKind.DEPTHWISE: "convolution",
    LayerKind.DECONV: "deconv2d",
    LayerKind.MATMUL: "innerproduct",
    LayerKind.POOL: "pooling",
    LayerKind.REDUCE: "pooling",
    LayerKind.ELEMENTWISE: "eltwise",
    LayerKind.SCALE: "batchnorm",
    LayerKind.LOOKUP: "batchnorm",
    LayerKind.NORM: "layernorm",
}

_Signature = tuple[str, tuple[float, ...]]  # a layer's type, and the sizes that tell it from others of that type


@dataclass
class RowMatch:
    subgraph: int
    row: LogRow
    tensor: str | None  # its name in the layer-info
    layer: LayerEstimate | None = None
    reason: str = ""  # why it has no layer


def match_rows(
    estimate: Estimate, log: LayerLog, subgraphs: Sequence[Sequence[LogRow]], infos: Sequence[LayerInfo]
) -> tuple[list[RowMatch], list[str]]:
    """A RowMatch for every row, and notes on how they were found."""
    names = TidlNames(estimate.layers)
    matches, notes = [], []
    for subgraph, (rows, info) in enumerate(zip(subgraphs, _infos_in_turn(subgraphs, infos, log), strict=True)):
        if info is None:
            matches += [RowMatch(subgraph, row, None, reason="it needs its subgraph's --layer-info") for row in rows]
            continue
        layers = names.layers_by_index(info.names)
        if len(layers) >= _FEWEST_KNOWN_NAMES * min(len(info.names) - 1, len(estimate.layers)):
            matches += [_by_name(subgraph, row, info.names.get(row.index), layers.get(row.index)) for row in rows]
        else:
            notes.append(f"{info.path} names the tensors of another model or export, so its names were not used")
            reason = "the layer-info is of another model or export"
            matches += [RowMatch(subgraph, row, info.names.get(row.index), reason=reason) for row in rows]
    for match in matches:
        if match.row.damage:
            match.layer, match.reason = None, match.row.damage
    if log.is_perfsim and (in_order := _match_by_shape(matches, estimate.layers)):
        notes.append(f"{in_order} rows of {log.path} have the same shapes as others, and were matched in their order")
    return matches, notes


def _by_name(subgraph: int, row: LogRow, tensor: str | None, layer: LayerEstimate | None) -> RowMatch:
    if tensor is None:
        reason = "the layer-info file has no such layer"
    elif layer is None and tensor.endswith(DETECTIONS):
        reason = "it is TIDL's detection layer; give --detection-layer"
    elif layer is None:
        reason = "the model has no layer with this output"
    elif layer.on_arm:
        reason = "its layer was predicted to run on the Arm cores"
    elif not (reason := _other_output(row, layer)):
        return RowMatch(subgraph, row, tensor, layer)
    return RowMatch(subgraph, row, tensor, reason=reason)


def _other_output(row: LogRow, layer: LayerEstimate) -> str:
    """How a convolution's row differs from the layer of its name; empty if it does not."""
    signature = _row_signature(row)
    if not (signature and signature[0] in _CONV_TYPES and layer.kind in CONV_KINDS):
        return ""
    measured, expected = (
        "x".join(f"{dim:.0f}" for dim in sizes[:3]) for _, sizes in (signature, _layer_signature(layer))
    )
    return "" if measured == expected else f"its output is {measured}, and the model's {expected}"


def _match_by_shape(matches: Sequence[RowMatch], layers: Sequence[LayerEstimate]) -> int:
    """Pair the rows and layers that are left, where as many of each are alike. Return how many needed their order."""
    taken = {match.layer.name for match in matches if match.layer}
    free_layers: dict[_Signature, list[LayerEstimate]] = {}
    for layer in layers:
        if not layer.on_arm and layer.name not in taken:
            free_layers.setdefault(_layer_signature(layer), []).append(layer)
    free_rows: dict[_Signature, list[RowMatch]] = {}
    for match in sorted(matches, key=lambda match: (match.subgraph, match.row.index)):
        if not match.layer and not match.row.damage and (signature := _row_signature(match.row)):
            free_rows.setdefault(signature, []).append(match)
    in_order = 0
    for signature, alike in free_rows.items():
        candidates = free_layers.get(signature, [])
        if len(candidates) == len(alike):
            for match, layer in zip(alike, candidates, strict=True):
                match.layer, match.reason = layer, ""
            in_order += len(alike) if len(alike) > 1 else 0
        elif not candidates:
            _explain_absence(alike, signature[0])
    return in_order


def _explain_absence(matches: Sequence[RowMatch], layer_type: str) -> None:
    """Replace the advice to give a layer-info, which would not help."""
    for match in matches:
        if layer_type in _DETECTION_TYPES:
            match.reason = "it belongs to TIDL's detection layer; give --detection-layer"
        elif "layer-info" in match.reason:
            match.reason = "the model has no layer of this type and shape"


def _row_signature(row: LogRow) -> _Signature | None:
    keys = _CONV_KEYS if row.layer_type in _CONV_TYPES else _OUTPUT_KEYS
    if not all(key in row.numbers for key in keys):
        return None
    return _signature(row.layer_type, tuple(row.numbers[key] for key in keys))


def _layer_signature(layer: LayerEstimate) -> _Signature:
    node, sizes = layer.layer.node, tuple(layer.output_shape)
    if layer.kind in CONV_KINDS:
        result, source = NchwShape.of(node.outputs[0].shape), NchwShape.of(node.inputs[0].shape)
        sizes = (*result[1:], *source[1:], node.attributes.get("group", 1), *(1, *node.inputs[1].shape[2:])[-2:])
    return _signature(_TYPES_BY_KIND.get(layer.kind, layer.op.lower()), sizes)


def _signature(layer_type: str, sizes: tuple[float, ...]) -> _Signature:
    """TIDL may lay out any output but a convolution's in other dimensions, and a list of detections has any length."""
    if layer_type in _DETECTION_TYPES:
        return layer_type, ()
    return layer_type, sizes if layer_type in _CONV_TYPES else (prod(sizes),)


def _infos_in_turn(
    subgraphs: Sequence[Sequence[LogRow]], infos: Sequence[LayerInfo], log: LayerLog
) -> list[LayerInfo | None]:
    """The layer-info of each of the log's subgraphs. A pasted log may begin in the middle of a call."""
    by_number = {info.subgraph: info for info in infos}
    numbered = None not in by_number and len(by_number) == len(infos)
    ordered: list[LayerInfo | None]
    if len(infos) == len(subgraphs):
        ordered = [*sorted(infos, key=lambda info: info.subgraph or 0)] if numbered else [*infos]
    elif numbered and len(infos) < len(subgraphs):
        ordered = [by_number.get(number) for number in range(len(subgraphs))]
    else:
        raise InputError(
            f"{log.path} holds {len(subgraphs)} subgraph(s), for {len(infos)} layer-info file(s); "
            "give one file for each, in the order in which they run"
        )

    def unknown_rows(turn: Sequence[LayerInfo | None]) -> int:
        return sum(
            row.index not in info.names for rows, info in zip(subgraphs, turn, strict=True) if info for row in rows
        )

    turns = [ordered[first:] + ordered[:first] for first in range(len(ordered))]
    return min(turns, key=unknown_rows) if len(infos) == len(subgraphs) else ordered
