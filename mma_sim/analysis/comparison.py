"""Models side by side, on one SoC or several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from mma_sim.analysis.budgets import Budget, asked_for
from mma_sim.analysis.grid import Axes, EstimateGrid, GridPoint
from mma_sim.analysis.naming import distinct_names
from mma_sim.analysis.rows import estimate_row
from mma_sim.analysis.verdicts import Verdict, check
from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.releases import RELEASES
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.graphs.graph import Graph
from mma_sim.models import Model, as_estimate
from mma_sim.targets import SOC_NAMES, Target, load_target


class Compared(NamedTuple):
    name: str
    estimate: Estimate
    verdict: Verdict | None  # with the SoC to itself; None if no budget was given

    @property
    def target(self) -> Target:
        return self.estimate.deployment.target

    def to_dict(self) -> dict[str, Any]:
        return estimate_row(self.estimate, self.verdict) | {"model": self.name, "cores": self.target.cores}


@dataclass(frozen=True)
class Comparison:
    entries: tuple[Compared, ...]
    budget: Budget | None

    @property
    def source_files(self) -> tuple[Path, ...]:
        """All that it was read from."""
        sources = [source for entry in self.entries for source in (entry.estimate.graph, entry.target)]
        return tuple(path for source in (*sources, self.budget) if source for path in source.source_files)

    def rows(self) -> list[dict[str, Any]]:
        return [entry.to_dict() for entry in self.entries]

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim compare --format json` prints."""
        checks = [() if entry.verdict is None else entry.verdict.checks for entry in self.entries]
        return {
            "budget": self.budget.applied_limits if self.budget else {},
            "uses_paper_budget": bool(self.budget and self.budget.is_the_papers),
            "models": [
                row | {"checks": [item.to_dict() for item in own]} for row, own in zip(self.rows(), checks, strict=True)
            ],
        }


def compare(
    models: "Estimate | Model | Sequence[Estimate | Model]",
    targets: PathLike | Target | Sequence[PathLike | Target] = (),
    *,
    bits: int | Sequence[int] = (),
    tidl: str | Sequence[str] = (),
    timing: str | None = None,
    budget: Budget | None = None,
) -> Comparison:
    """Estimate each model on each of `targets` ("all" is every SoC), at each precision and for each TIDL release.

    An Estimate keeps the settings that are not given. With a `budget`, each entry is checked against it.
    """
    budget = asked_for(budget)
    socs = [load_target(soc) for target in _as_list(targets) for soc in (SOC_NAMES if _is_all(target) else [target])]
    releases = [release for name in _as_list(tidl) for release in (RELEASES if _is_all(name) else [name])]
    given = [as_estimate(model) for model in _as_list(models)]
    if not given:
        raise InputError("there is no model to compare")
    names = distinct_names([estimate.graph for estimate in given])
    axes: Axes = {"model": range(len(given)), "target": socs, "bits": _as_list(bits), "tidl": releases}

    def read(point: GridPoint) -> tuple[Graph, Deployment]:
        first = given[point["model"]]
        return first.graph, replace(first.deployment, timing=timing or first.timing)

    def keep(point: GridPoint, estimate: Estimate) -> Compared:
        return Compared(names[point["model"]], estimate, check(estimate, budget) if budget else None)

    grid = EstimateGrid({name: values for name, values in axes.items() if values}, read)
    return Comparison(tuple(grid.estimate_all(keep)), budget)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_all(name: object) -> bool:
    return isinstance(name, str) and name.lower() == "all"
