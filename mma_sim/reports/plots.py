"""Plots of depth against width, and of one network's layers."""

from typing import TYPE_CHECKING, Unpack

from mma_sim.analysis.depth import DepthCurves
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import CallEstimate, LayerEstimate
from mma_sim.files import PathLike
from mma_sim.graphs.layers import LayerKind
from mma_sim.models import Model, Settings, as_estimate
from mma_sim.reports.conv_choice import FORM_MEANINGS, FORM_TITLES, print_form_meanings
from mma_sim.reports.figures import COLOURS, LIMIT_COLOUR, MUTED_COLOUR, new_figure, save_figure
from mma_sim.reports.phrases import likely_text, shortened
from mma_sim.reports.summary import title
from mma_sim.reports.tables import Column, print_table
from mma_sim.reports.timeline import timeline
from mma_sim.targets import BYTES_PER_KB

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_TICKS = 8
_MOST_BARS = 1000
_DISPATCH_COLOUR = "#BBBBBB"
_LAYER_CLASSES = {
    "compute": ("compute-bound", COLOURS[0]),
    "memory": ("memory-bound", COLOURS[1]),
    "setup": ("setup-bound", COLOURS[2]),
    "conversion": ("format conversion", COLOURS[4]),
    "arm": ("on the Arm cores", COLOURS[3]),
}


def plot_depth(curves: DepthCurves, path: PathLike | None = None) -> "Figure":
    """Draw how many convolutions fit the budget, and the MACs of each, by channels. Save it to any `path`."""
    target, bits = curves.deployment.target, curves.deployment.bits
    timing, release = curves.deployment.timing, curves.deployment.release
    heading = (
        f"3x3 convolutions at {curves.size} on {target.name}, {bits}-bit, {release.title} (predicted {timing} time)"
    )
    time_key = "board_time_us" if timing == "board" else "time_us"
    figure, (depth, work) = new_figure(1, 2, title=heading, size_inches=(11, 5), share_x=True)
    for form, name in FORM_TITLES.items():
        label = f"{name}: {FORM_MEANINGS[form]}"
        rows = [row for row in curves.rows if row["form"] == form]
        channels = [row["channels"] for row in rows]
        style = "--" if form == "idsc" else "-"  # it mostly lies on the separable form's curve
        depth.plot(channels, [curves.budget_ms * 1e3 / row[time_key] for row in rows], style, label=label)
        work.plot(channels, [row["macs"] / 1e6 for row in rows], style, label=label)
    lanes = target.mma_side * 8 // bits
    step = lanes * -(-channels[-1] // (lanes * _MOST_TICKS))
    for axes, quantity in ((depth, f"Convolutions that fit {curves.budget_ms:g} ms"), (work, "MACs of each, millions")):
        axes.set(xlabel=f"Channels (the MMA makes {lanes} in a pass)", ylabel=quantity, xlim=(0, channels[-1]))
        if channels[-1] >= 2 * step:
            axes.set_xticks(range(0, channels[-1] + 1, step))
    _label_log_axis(depth)
    work.set_ylim(bottom=0)
    figure.legend(handles=depth.get_lines(), loc="outside lower center", ncols=2, frameon=False)
    if path is not None:
        save_figure(figure, path, target.source_files)
    return figure


def print_depth(curves: DepthCurves) -> None:
    """The convolutions that fit, at every eighth channel count."""
    by_channels: dict[int, dict[str, int]] = {}
    for row in curves.rows:
        by_channels.setdefault(row["channels"], {"channels": row["channels"]})[row["form"]] = row["layers_per_budget"]
    columns = [Column(key, label, ",d") for key, label in {"channels": "Channels", **FORM_TITLES}.items()]
    print_table(
        columns,
        list(by_channels.values())[::8],
        f"3x3 convolutions at {curves.size} that fit {curves.budget_ms:g} ms of {curves.deployment.timing} time",
    )
    print_form_meanings()


def plot_layers(model: "Estimate | Model", path: PathLike | None = None, **settings: Unpack[Settings]) -> "Figure":
    """Draw what each layer adds to the latency, and the use of L3, along a network. Save it to any `path`."""
    estimate = as_estimate(model, **settings)
    latency = likely_text(estimate.call_time_us, estimate.call_time_interval_us, estimate.complete)
    heading = f"{shortened(title(estimate), 100)}\nPredicted latency {latency}"
    figure, (times, memory) = new_figure(2, title=heading, size_inches=(11, 6), share_x=True)
    if estimate.layers:
        _draw_times(times, estimate)
        _draw_l3(memory, estimate)
    times.set(ylabel="Time, us")
    memory.set(xlabel="Layer, in the order they run", ylabel="Live tensors, kB")
    memory.locator_params(axis="x", integer=True)
    if path is not None:
        save_figure(figure, path, estimate.graph.source_files + estimate.deployment.target.source_files)
    return figure


def _label_log_axis(axes: "Axes") -> None:
    from matplotlib.ticker import LogLocator

    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))


def _bars(axes: "Axes", heights: list[float], label: str, colour: str) -> None:
    """One bar a layer, all in one shape: thousands of rectangles are slow to draw."""
    edges = [number + 0.5 for number in range(len(heights) + 1)]
    outline = 0.6 if len(heights) > _MOST_BARS else 0  # so that a bar thinner than a pixel still shows
    axes.fill_between(edges, [*heights, 0], step="post", label=label, color=colour, lw=outline, antialiased=False)


def _legend_above(axes: "Axes") -> None:
    axes.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=7,
        columnspacing=1.2,
        handlelength=1.2,
        frameon=False,
        fontsize=9,
        borderaxespad=0,
    )


def _class_of(layer: LayerEstimate) -> str:
    return "arm" if layer.on_arm else "conversion" if layer.kind is LayerKind.CONVERT else layer.bound


def _draw_times(axes: "Axes", estimate: Estimate) -> None:
    layers = estimate.layers
    classes = list(map(_class_of, layers))
    # Dispatch is drawn first and whole, so it shows as a cap on each layer's own bar.
    if estimate.dispatch_time_us:
        _bars(axes, [layer.board_time_us for layer in layers], "dispatch", _DISPATCH_COLOUR)
    for name, (label, colour) in _LAYER_CLASSES.items():
        if name in classes:
            heights = [
                (layer.time_us + layer.arm_time_us) * (own == name) for layer, own in zip(layers, classes, strict=True)
            ]
            _bars(axes, heights, label, colour)
    longest_copies_us = _draw_copies(axes, estimate)
    number, slowest = max(enumerate(layers, 1), key=lambda item: item[1].latency_us)
    side = "left" if number <= len(layers) / 2 else "right"
    axes.text(number, slowest.latency_us, shortened(slowest.name, 48), ha=side, va="bottom", fontsize=8)
    margin = 0.5 + len(layers) / 200  # keeps the first conversion clear of the axis
    axes.set(xlim=(1 - margin, len(layers) + margin), ylim=(0, 1.1 * max(slowest.latency_us, longest_copies_us) or 1))
    _legend_above(axes)


def _draw_copies(axes: "Axes", estimate: Estimate) -> float:
    """Each subgraph's messages and copies, as a line before its first layer. Returns the longest time."""
    places: list[float] = []
    times_us: list[float] = []
    for index, slot in enumerate(timeline(estimate)):
        if isinstance(slot.task, CallEstimate):
            places.append(index - len(places) + 0.5)
            times_us.append(slot.task.latency_us)
    if places:
        axes.vlines(places, 0, times_us, COLOURS[7], linewidth=1.5, label="copies to and from the C7x")
    return max(times_us, default=0)


def _draw_l3(axes: "Axes", estimate: Estimate) -> None:
    if estimate.l3_demand_bytes > estimate.l3_peak_bytes:
        _bars(axes, [layer.live_bytes / BYTES_PER_KB for layer in estimate.layers], "spilled to DDR", MUTED_COLOUR)
    _bars(axes, [layer.l3_live_bytes / BYTES_PER_KB for layer in estimate.layers], "held in L3", COLOURS[4])
    axes.axhline(estimate.deployment.target.l3_kb, color=LIMIT_COLOUR, linestyle="--", label="size of L3")
    axes.set_ylim(bottom=0)
    _legend_above(axes)
