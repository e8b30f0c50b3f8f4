"""Training curves, and accuracy against predicted time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.sweeps import settings_text
from mma_sim.reports.figures import COLOURS, LIMIT_COLOUR, MUTED_COLOUR, new_figure
from mma_sim.training.objectives import pareto_front

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mma_sim.analysis.search.candidates import Candidate
    from mma_sim.analysis.search.spaces import SearchSpace
    from mma_sim.training.runs import Epoch
    from mma_sim.training.studies import SearchResult

_LONGEST_LABEL = 16


class AccuracyPoint(NamedTuple):
    label: str
    time_us: float
    miou: float
    complete: bool  # if not, the time is a lower bound
    interval_us: Sequence[float] | None = None


class _TimeAxis(NamedTuple):
    title: str
    times: Sequence[tuple[float, Sequence[float] | None]]  # each trial's, with its interval, in microseconds
    limit_us: float | None


def curves_figure(history: Sequence["Epoch"], title: str) -> "Figure":
    figure, (loss_axes, miou_axes) = new_figure(1, 2, title=title, size_inches=(9, 3.6), share_x=True)
    loss_axes.plot([epoch.epoch for epoch in history], [epoch.loss for epoch in history], marker=".", markersize=3)
    loss_axes.set(xlabel="Epoch", ylabel="Training loss", ylim=(0, None))
    loss_axes.locator_params(axis="x", integer=True)
    scores = {epoch.epoch: epoch.val_miou for epoch in history if epoch.val_miou is not None}
    miou_axes.plot(list(scores), list(scores.values()), marker="o", markersize=3, color=COLOURS[2])
    miou_axes.set(xlabel="Epoch", ylabel="Validation mIoU, %", ylim=(0, None))
    return figure


def trials_figure(result: "SearchResult", space: "SearchSpace") -> "Figure":
    """A trial is labelled with its options, or with its number where those are long."""
    labels = [settings_text(trial.candidate.options) for trial in result.trials]
    if max(map(len, labels)) > _LONGEST_LABEL:
        labels = [f"trial {trial.number}" for trial in result.trials]
    axis = _time_axis(space, [trial.candidate for trial in result.trials])
    points = [
        AccuracyPoint(label, time_us, trial.miou, trial.candidate.complete, interval_us)
        for label, trial, (time_us, interval_us) in zip(labels, result.trials, axis.times, strict=True)
    ]
    title = f"{space.model} at {space.size} on {space.deployment.target.name}"
    return accuracy_figure(points, title, axis.title, "validation", axis.limit_us)


def _time_axis(space: "SearchSpace", candidates: Sequence["Candidate"]) -> _TimeAxis:
    """The time that the budget limits; of two such, the one that comes nearer to its limit."""
    budget, busy_title = space.budget or Budget(), f"{space.deployment.timing} time"
    limited = []
    if limit_us := budget.time_limit_us(space.deployment.target):
        # Where the Arm cores set the frame rate, the interval that a trial keeps is theirs.
        times = [
            (each.busy_time_us, each.ranked_time_interval_us if each.ranked_time_us == each.busy_time_us else None)
            for each in candidates
        ]
        limited.append(_TimeAxis(busy_title, times, limit_us))
    if budget.max_latency_ms:
        times = [(each.call_time_us or each.time_us, each.call_time_interval_us) for each in candidates]
        limited.append(_TimeAxis("latency", times, budget.max_latency_ms * 1e3))
    if limited:
        return max(limited, key=lambda axis: max(time_us for time_us, _ in axis.times) / (axis.limit_us or 1))
    if any(each.ranked_time_us > each.busy_time_us for each in candidates):
        busy_title += ", or Arm time where that is longer"
    return _TimeAxis(busy_title, [(each.ranked_time_us, each.ranked_time_interval_us) for each in candidates], None)


def accuracy_figure(
    points: Sequence[AccuracyPoint],
    title: str,
    time_title: str,
    split: str,
    budget_us: float | None = None,
    *,
    label_all: bool = False,
) -> "Figure":
    """mIoU against time, with the Pareto front joined and labelled."""
    figure, (axes,) = new_figure(title=title)
    front = sorted(
        (points[index] for index in pareto_front([(point.miou, point.time_us) for point in points])),
        key=lambda point: point.time_us,
    )
    times_ms, mious = [point.time_us / 1000 for point in front], [point.miou for point in front]
    axes.step(times_ms, mious, where="post", color=COLOURS[0], linewidth=1, label="Pareto front")
    for point in points:
        place = (point.time_us / 1000, point.miou)
        axes.plot(*place, marker="o" if point.complete else ">", color=COLOURS[0] if point in front else MUTED_COLOUR)
        if point.complete and point.interval_us:
            low_us, high_us = point.interval_us
            axes.hlines(point.miou, low_us / 1000, high_us / 1000, MUTED_COLOUR, alpha=0.35)
        if label_all or point in front:
            axes.annotate(point.label, place, xytext=(0, 7), textcoords="offset points", ha="center", fontsize=9)
    if not all(point.complete for point in points):
        axes.plot([], [], ">", color=MUTED_COLOUR, label="Time is a lower bound")
    if budget_us:
        limit_ms = budget_us / 1000
        axes.axvline(limit_ms, color=LIMIT_COLOUR, linestyle="--", linewidth=1, label=f"Budget, {limit_ms:.3g} ms")
    axes.margins(0.12)
    axes.set(xlabel=f"Predicted {time_title}, in ms, with likely range", ylabel=f"{split.capitalize()} mIoU, %")
    figure.legend(loc="outside lower center", ncols=3, fontsize=9, frameon=False)
    return figure
