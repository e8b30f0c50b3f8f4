"""Fewer channels: down to a multiple of the MMA's side, or until the maps fit in L3."""

from collections.abc import Iterator, Sequence

from mma_sim.graphs.graph import Tensor
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.survey import Change, Survey
from mma_sim.transforms.edits.widths import channels_of

_MAX_TRIM = 0.25  # of the channels: a count further past a multiple than this is a design's choice, not an accident
_MAX_NARROWING = 0.5
_CHANNEL_STEP = 8


def _to_multiples(survey: Survey) -> Iterator[Edit]:
    side, counts = survey.mma_side, {channels_of(node.outputs[0]) for node in survey.graph.nodes}
    just_past = {count for count in counts if 0 < count % side <= min(_MAX_TRIM * count, side / 2)}
    for maps in _chosen_widths(survey) if just_past else ():
        if (channels := channels_of(maps[0])) in just_past:
            yield _narrowed(survey, maps, channels - channels % side)


def _to_fit_l3(survey: Survey) -> Iterator[Edit]:
    """Shrink each map that is written or read while L3 overflows, in the ratio of that overflow."""
    l3_bytes = survey.estimate.deployment.target.l3_bytes
    shares: dict[str, float] = {}
    for item in survey.estimate.layers:
        for tensor in item.layer.inputs + item.layer.outputs if item.live_bytes > l3_bytes else ():
            shares[tensor.name] = min(shares.get(tensor.name, 1), l3_bytes / item.live_bytes)
    for maps in _chosen_widths(survey) if shares else ():
        channels, share = channels_of(maps[0]), min(shares.get(tensor.name, 1) for tensor in maps)
        fitting = int(channels * share) // _CHANNEL_STEP * _CHANNEL_STEP
        width = max(fitting, round(channels * _MAX_NARROWING), _CHANNEL_STEP)
        if share < 1 and width < channels:
            yield _narrowed(survey, maps, width)


def _chosen_widths(survey: Survey) -> list[list[Tensor]]:
    return [maps for maps in survey.free_widths if survey.graph.producers[maps[0].name].op != "Concat"]


def _narrowed(survey: Survey, maps: Sequence[Tensor], width: int) -> Edit:
    first = maps[0]
    plane = f" at {first.shape[3]}x{first.shape[2]}" if len(first.shape) == 4 else ""
    what = f"{channels_of(first)} to {width} channels{plane}"
    return Edit(what, survey.graph.producers[first.name].name, widths={tensor.name: width for tensor in maps})


TO_MULTIPLES = Change(
    "channels",
    "Trim channels to fit the MMA",
    "A few channels past a multiple of the MMA's side cost a pass. Layers joined by a sum change together.",
    _to_multiples,
)
TO_FIT_L3 = Change(
    "spills",
    "Narrow what spills to DDR",
    "Give them fewer channels, or downsample earlier. TIDL's high_resolution_optimization may help too.",
    _to_fit_l3,
)
