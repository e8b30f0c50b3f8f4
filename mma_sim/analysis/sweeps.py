"""One network estimated at every point of a grid of options, sizes, precisions, targets and TIDL releases."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from mma_sim.analysis.budgets import Budget, asked_for
from mma_sim.analysis.grid import DEPLOYMENT_AXES, Axes, EstimateGrid, GridPoint
from mma_sim.analysis.rows import estimate_row
from mma_sim.analysis.sweep_grid import OPTION_PREFIX, SETTINGS, read_grid
from mma_sim.analysis.verdicts import check, require_consistent
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.results import Estimate
from mma_sim.designs import options_class
from mma_sim.errors import InputError, unknown_name
from mma_sim.graphs.graph import Graph
from mma_sim.models import Model, Settings, deployments_of, design_name, split_settings
from mma_sim.targets import BYTES_PER_KB, Target

if TYPE_CHECKING:
    import pandas


class SweepPoint(NamedTuple):
    """One estimate of a sweep. It keeps the totals only, so memory does not grow with the network's depth."""

    settings: Mapping[str, Any]  # numbers, switches or text, by the varied name
    metrics: Mapping[str, Any]  # the estimate's totals and intervals, and any budget's limits and verdict

    def to_row(self) -> dict[str, Any]:
        """Settings, then metrics. An option that has a metric's name keeps its prefix."""
        taken = self.metrics.keys() - SETTINGS.keys()
        named = {(OPTION_PREFIX + name if name in taken else name): value for name, value in self.settings.items()}
        return named | dict(self.metrics)


@dataclass(frozen=True)
class Sweep:
    """The points are in the grid's order: the last setting changes fastest."""

    model: str
    budget: Budget | None
    points: tuple[SweepPoint, ...] = field(repr=False)
    source_files: tuple[Path, ...] = field(repr=False)

    @property
    def varied(self) -> tuple[str, ...]:
        return tuple(self.points[0].settings)

    @property
    def fixed_settings(self) -> dict[str, Any]:
        """The target, precision and release, where they are not varied."""
        return {name: self.points[0].metrics[name] for name in DEPLOYMENT_AXES if name not in self.varied}

    @property
    def largest_passing(self) -> SweepPoint | None:
        """The point with the most MACs among those that pass the budget; the faster of equals."""
        passing = (point for point in self.points if point.metrics["passed"])
        return max(passing, key=lambda point: (point.metrics["macs"], -point.metrics["call_time_us"]), default=None)

    def to_rows(self) -> list[dict[str, Any]]:
        return [point.to_row() for point in self.points]

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim sweep --format json` prints."""
        return {
            "model": self.model,
            "varied": list(self.varied),
            "budget": self.budget.applied_limits if self.budget else {},
            "points": [{"settings": dict(point.settings), **point.metrics} for point in self.points],
        }

    def to_frame(self) -> "pandas.DataFrame":
        """One row a point."""
        import pandas

        return pandas.DataFrame(self.to_rows())


def sweep(
    model: "Estimate | Model",
    vary: Mapping[str, object],
    budget: Budget | None = None,
    **settings: Unpack[Settings],
) -> Sweep:
    """Estimate `model` at every combination of the values in `vary`, and check each against any `budget`.

    The keys of `vary` are `size`, `input_shape`, `bits`, `target`, `tidl`, or options of a design or function. A
    varied value replaces a fixed one. The fixed settings are those of `estimate`.
    """
    fixed, given = split_settings(**settings)
    if budget := asked_for(budget):
        require_consistent([budget])
    axes = _with_design_values(model, read_grid(vary))
    source_files = {*(budget.source_files if budget else ()), *given.target.source_files}

    def read(point: GridPoint) -> tuple[Graph, Deployment]:
        options = {name.removeprefix(OPTION_PREFIX): value for name, value in point.items() if name not in SETTINGS}
        reading = replace(fixed, options={**fixed.options, **options})
        if "size" in point or "input_shape" in point:
            shapes = {"": point["input_shape"]} if "input_shape" in point else {}
            reading = replace(reading, size=point.get("size"), input_shape=shapes)
        graph = reading.load(model)
        return graph, deployments_of([model], [graph], **settings)[0]

    def keep(point: GridPoint, estimate: Estimate) -> SweepPoint:
        source_files.update(estimate.graph.source_files, estimate.deployment.target.source_files)
        return SweepPoint(_settings(point), _metrics(estimate, budget))

    points = EstimateGrid(axes, read).estimate_all(keep, _raise_with_point)
    return Sweep(points[0].metrics["model"], budget, tuple(points), tuple(sorted(source_files)))


def setting_text(value: object) -> str:
    """A setting's value as it would be typed."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def settings_text(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={setting_text(value)}" for name, value in settings.items())


def _with_design_values(model: "Estimate | Model", grid: Axes) -> Axes:
    """A built-in's options as it reads them, so that a slip in the last value is found before the first estimate."""
    has_no_options = isinstance(model, Estimate | Graph) or str(model).lower().endswith(".onnx")
    if has_no_options and (unknown := [name for name in grid if name not in SETTINGS]):
        raise InputError(f"{unknown_name('setting', unknown[0], SETTINGS)} (only a design or a function has options)")
    if not (design := design_name(model)):
        return grid
    read: dict[str, Sequence[Any]] = {}
    for name, values in grid.items():
        if name not in SETTINGS:
            name = name.lower()
            option = name.removeprefix(OPTION_PREFIX)
            values = tuple(options_class(design).from_mapping({option: value}).to_dict()[option] for value in values)
        if name in read:
            raise InputError(f"'{name}' is varied twice")
        read[name] = values
    return read


def _raise_with_point(point: GridPoint, error: InputError) -> None:
    raise InputError(f"at {settings_text(_settings(point))}: {error}" if point else str(error)) from None


def _settings(point: GridPoint) -> dict[str, Any]:
    return {name: _plain(name, value) for name, value in point.items()}


def _plain(name: str, value: object) -> object:
    """A value that a table, a frame and JSON can all hold: a number, a switch or text."""
    if isinstance(value, Target):
        return value.name
    if name == "tidl":
        return value  # 10.0 and 11.02 are names, not numbers
    if isinstance(value, list | tuple):
        return "x".join(map(str, value)) if name in SETTINGS else f"({','.join(map(str, value))})"
    text = setting_text(value)
    with suppress(ValueError, RecursionError):
        if isinstance(number := json.loads(text), int | float) and abs(number) < 1e18:
            return number
    return text


def _metrics(estimate: Estimate, asked: Budget | None) -> dict[str, Any]:
    budget, target = asked or Budget(), estimate.deployment.target
    return estimate_row(estimate, check(estimate, asked) if asked else None) | {
        "time_limit_us": budget.time_limit_us(target, estimate.batch),
        "call_time_limit_us": budget.max_latency_ms and budget.max_latency_ms * 1e3,
        "weight_limit_bytes": budget.weight_limit_bytes(target),
        "l3_limit_bytes": budget.max_l3_kb and budget.max_l3_kb * BYTES_PER_KB,
        "min_layer_count": budget.min_layers,
    }
