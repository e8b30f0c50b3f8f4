"""A sweep as curves: the times, and each other metric that the budget limits, with its limit drawn in."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from mma_sim.analysis.sweeps import Sweep, SweepPoint, setting_text
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.reports.figures import COLOURS, LIMIT_COLOUR, MUTED_COLOUR, new_figure, save_figure
from mma_sim.reports.sweep_table import sweep_title
from mma_sim.targets import BYTES_PER_KB

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CURVE_COLOURS = tuple(colour for colour in COLOURS if colour != LIMIT_COLOUR)
_MARKERS = "osDv"
_LINE_CHARACTERS = 100  # of small text that fit across the figure
MAX_CURVES = len(_CURVE_COLOURS) * len(_MARKERS)

_BUDGET_STYLE: Mapping[str, Any] = {"linestyle": "--", "linewidth": 1.3}
_LOWER_BOUND_STYLE: Mapping[str, Any] = {"linestyle": "", "marker": "^", "markersize": 8, "markerfacecolor": "white"}


class _Panel(NamedTuple):
    title: str
    key: str
    limit_key: str
    divisor: float
    interval_key: str = ""  # for a time, which may also be a lower bound
    limit_word: str = "at most"

    @property
    def is_time(self) -> bool:
        return bool(self.interval_key)


_PANELS = (
    _Panel("{timing} time (ms)", "busy_time_us", "time_limit_us", 1e3, "busy_time_interval_us"),
    _Panel("Latency (ms)", "call_time_us", "call_time_limit_us", 1e3, "call_time_interval_us"),
    _Panel("Weights (kB)", "weight_bytes", "weight_limit_bytes", BYTES_PER_KB),
    _Panel("L3 for tensors (kB)", "l3_demand_bytes", "l3_limit_bytes", BYTES_PER_KB),
    _Panel("Conv/matmul layers", "layer_count", "min_layer_count", 1, limit_word="at least"),
)


class _Curve(NamedTuple):
    label: str
    places: Sequence[float]
    points: Sequence[SweepPoint]
    style: Mapping[str, Any]


def check_curve_count(values: Iterable[Sized]) -> None:
    """Refuse a grid that no plot could show. Call it before slow work."""
    curves = prod([len(each) for each in values if len(each) > 1][1:])
    if curves > MAX_CURVES:
        raise InputError(
            f"the plot would have {curves} curves, and the limit is {MAX_CURVES}; the first setting that is varied "
            "is the x axis, so put the longest first"
        )


def plot_sweep(result: Sweep, path: PathLike | None = None) -> "Figure":
    """Draw `result` against its first varied setting, with a curve for each combination of the others."""
    values = {name: list({point.settings[name]: None for point in result.points}) for name in result.varied}
    check_curve_count(values.values())
    x_name, *curve_names = [name for name in values if len(values[name]) > 1] or result.varied[:1]
    first = result.points[0]
    fixed = {name: first.settings[name] for name in values if name not in (x_name, *curve_names)}
    panels = [panel for panel in _PANELS if panel.is_time or first.metrics[panel.limit_key]]
    title = sweep_title(result, fixed)
    figure, all_axes = new_figure(len(panels), title=title, size_inches=(9, 3.4 + 1.3 * len(panels)), share_x=True)
    all_axes[0].get_gridspec().set_height_ratios([2 if panel.is_time else 1 for panel in panels])  # type: ignore[union-attr]
    curves = _curves(result.points, x_name, values[x_name], curve_names)
    for axes, panel in zip(all_axes, panels, strict=True):
        _draw_panel(axes, panel, curves)
    _label_x(all_axes[-1], x_name, values[x_name])
    _add_legend(all_axes[0], curves, ", ".join(curve_names))
    if path is not None:
        save_figure(figure, path, result.source_files)
    return figure


def _is_scale(values: Sequence[object]) -> bool:
    return len(values) > 2 and all(type(value) in (int, float) for value in values)


def _curves(points: Sequence[SweepPoint], x_name: str, x_values: list[Any], curve_names: list[str]) -> list[_Curve]:
    """Numbers lie on a scale and are joined by lines. Other values get a slot each, which the curves share out."""
    groups: dict[str, list[SweepPoint]] = {}
    for point in points:
        groups.setdefault(", ".join(setting_text(point.settings[name]) for name in curve_names), []).append(point)
    curves, on_scale = [], _is_scale(x_values)
    for number, (label, members) in enumerate(groups.items()):
        marker, colour = divmod(number, len(_CURVE_COLOURS))
        style = {"color": _CURVE_COLOURS[colour], "marker": _MARKERS[marker], "linestyle": "-" if on_scale else ""}
        if on_scale:
            members.sort(key=lambda point: point.settings[x_name])
            places = [point.settings[x_name] for point in members]
        else:
            shift = 0.6 * ((number + 0.5) / len(groups) - 0.5)
            places = [x_values.index(point.settings[x_name]) + shift for point in members]
        curves.append(_Curve(label, places, members, style))
    return curves


def _draw_panel(axes: "Axes", panel: _Panel, curves: Sequence[_Curve]) -> None:
    for curve in curves:
        heights = [point.metrics[panel.key] / panel.divisor for point in curve.points]
        known = [point.metrics["complete"] or not panel.is_time for point in curve.points]
        axes.plot(curve.places, heights, markersize=5, markevery=known, linewidth=1.4, **curve.style)
        if panel.is_time:
            _mark_uncertainty(axes, panel, curve, heights)
    _draw_limits(axes, panel, curves)
    axes.set_ylabel(panel.title.format(timing=curves[0].points[0].metrics["timing"].capitalize()))
    axes.margins(y=0.15)
    if panel.is_time:
        axes.set_ylim(0, 1.05 * axes.dataLim.y1 or 1)


def _mark_uncertainty(axes: "Axes", panel: _Panel, curve: _Curve, heights: list[float]) -> None:
    """The interval of each prediction, and a hollow triangle on each lower bound."""
    intervals, bounds = [], []
    for place, height, point in zip(curve.places, heights, curve.points, strict=True):
        if point.metrics["complete"]:
            intervals.append((place, *(end / panel.divisor for end in point.metrics[panel.interval_key])))
        else:
            bounds.append((place, height))
    if intervals:
        axes.vlines(
            *zip(*intervals, strict=True), color=curve.style["color"], alpha=0.35, linewidth=1.5, gid="interval"
        )
    if bounds:
        axes.plot(*zip(*bounds, strict=True), color=curve.style["color"], gid="lower-bound", **_LOWER_BOUND_STYLE)


def _draw_limits(axes: "Axes", panel: _Panel, curves: Sequence[_Curve]) -> None:
    """One line across the panel or, where the limit depends on the target or the batch, one for each curve."""
    limits = [[(point.metrics[panel.limit_key] or 0) / panel.divisor for point in curve.points] for curve in curves]
    shared = limits[0][0]
    if any(limit != shared for own in limits for limit in own):
        for curve, own in zip(curves, limits, strict=True):
            joined = curve.style["linestyle"]
            style = {"linestyle": joined and "--", "marker": "_", "markersize": 12}
            # Curves on a scale share their places, so only colour tells their limits apart.
            colour = curve.style["color"] if joined and any(other != own for other in limits) else LIMIT_COLOUR
            axes.plot(curve.places, own, color=colour, gid="budget", **{**_BUDGET_STYLE, **style})
    elif shared:
        axes.axhline(shared, color=LIMIT_COLOUR, gid="budget", **_BUDGET_STYLE)
        label = f"{panel.limit_word} {shared:,.{0 if shared >= 100 or not panel.is_time else 2}f}"
        axes.text(1.01, shared, label, transform=axes.get_yaxis_transform(), color=LIMIT_COLOUR, size=9, va="center")


def _label_x(axes: "Axes", name: str, values: list[Any]) -> None:
    axes.set_xlabel(name)
    if not _is_scale(values):
        labels = [setting_text(value) for value in values]
        crowded = sum(len(label) + 2 for label in labels) > _LINE_CHARACTERS
        axes.set_xticks(range(len(values)), labels, rotation=35 * crowded, ha="right" if crowded else "center")
        axes.set_xlim(-0.5, len(values) - 0.5)
    elif len(values) <= 16:
        axes.set_xticks(values)


def _add_legend(axes: "Axes", curves: Sequence[_Curve], title: str) -> None:
    from matplotlib.lines import Line2D

    entries: list[tuple[str, Mapping[str, Any]]] = [(curve.label, curve.style) for curve in curves if curve.label]
    metrics = [point.metrics for curve in curves for point in curve.points]
    if any(each[panel.limit_key] for each in metrics for panel in _PANELS):
        entries.append(("budget", {"color": LIMIT_COLOUR, **_BUDGET_STYLE}))
    if any(each["complete"] for each in metrics):
        entries.append(("likely range", {"color": MUTED_COLOUR, "marker": "|", "markersize": 10, "linestyle": ""}))
    if not all(each["complete"] for each in metrics):
        entries.append(("lower bound: an operator has no cost model", {"color": MUTED_COLOUR, **_LOWER_BOUND_STYLE}))
    handles, labels = [Line2D([], [], **style) for _, style in entries], [label for label, _ in entries]
    columns = max(_LINE_CHARACTERS // (max(map(len, labels)) + 6), 1)
    axes.figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, title=title, fontsize=9, frameon=False
    )
