"""Training curves, and accuracy against predicted time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from mma_sim.analysis.sweeps import settings_text
from mma_sim.reports.figures import COLOURS, LIMIT_COLOUR, MUTED_COLOUR, new_figure
from mma_sim.training.objectives import pareto_front

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mma_sim.training.candidates import Problem
    from mma_sim.training.runs import Epoch
    from mma_sim.training.studies import SearchResult

_LONGEST_LABEL = 16


class AccuracyPoint(NamedTuple):
    label: str
    time_us: float
    miou: float
    complete: bool  # if not, the time is a lower bound
    interval_us: Sequence[float] | None = None


def curves_figure(history: Sequence["Epoch"], title: str) -> "Figure":
    figure, (loss_axes, miou_axes) = new_figure(1, 2, title=title, size_inches=(9, 3.6), share_x=True)
    loss_axes.plot([epoch.epoch for epoch in history], [epoch.loss for epoch in history], marker=".", markersize=3)
    loss_axes.set(xlabel="Epoch", ylabel="Training loss", ylim=(0, None))
    loss_axes.locator_params(axis="x", integer=True)
    scores = {epoch.epoch: epoch.val_miou for epoch in history if epoch.val_miou is not None}
    miou_axes.plot(list(scores), list(scores.values()), marker="o", markersize=3, color=COLOURS[2])
    miou_axes.set(xlabel="Epoch", ylabel="Validation mIoU, %", ylim=(0, None))
    return figure


def trials_figure(result: "SearchResult", problem: "Problem") -> "Figure":
    """A trial is labelled with its options, or with its number where those are long."""
    labels = [settings_text(trial.candidate.options) for trial in result.trials]
    if max(map(len, labels)) > _LONGEST_LABEL:
        labels = [f"trial {trial.number}" for trial in result.trials]
    points = [
        AccuracyPoint(
            label,
            trial.candidate.ranked_time_us,
            trial.miou,
            trial.candidate.complete,
            trial.candidate.ranked_time_interval_us,
        )
        for label, trial in zip(labels, result.trials, strict=True)
    ]
    target, time_title = problem.deployment.target, f"{problem.deployment.timing} time"
    if any(trial.candidate.ranked_time_us > trial.candidate.busy_time_us for trial in result.trials):
        time_title += ", or Arm time where that is longer"
    title = f"{problem.model} at {problem.size} on {target.name}"
    budget_us = problem.budget.time_limit_us(target) if problem.budget else None
    return accuracy_figure(points, title, time_title, "validation", budget_us)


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
        axes.axvline(budget_us / 1000, color=LIMIT_COLOUR, linestyle="--", linewidth=1, label="Budget")
    axes.margins(0.12)
    axes.set(xlabel=f"Predicted {time_title}, in ms, with likely range", ylabel=f"{split.capitalize()} mIoU, %")
    figure.legend(loc="outside lower center", ncols=3, fontsize=9, frameon=False)
    return figure
