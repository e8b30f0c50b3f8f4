"""Models side by side, on one SoC or several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.naming import distinct_names
from mma_sim.analysis.verdicts import Verdict, check
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.models import Model, as_estimate
from mma_sim.targets import SOC_NAMES, Target, load_target


class Compared(NamedTuple):
    name: str
    estimate: Estimate
    verdict: Verdict  # with the SoC to itself

    def to_dict(self) -> dict[str, Any]:
        return self.estimate.totals() | {
            "model": self.name,
            "cores": self.verdict.target.cores,
            "passed": self.verdict.passed,
            "verdict": self.verdict.summary,
        }


@dataclass(frozen=True)
class Comparison:
    entries: tuple[Compared, ...]

    @property
    def budget(self) -> Budget:
        return self.entries[0].verdict.budgets[0]

    @property
    def source_files(self) -> tuple[Path, ...]:
        """All that it was read from."""
        sources = [source for entry in self.entries for source in (entry.estimate.graph, entry.verdict.target)]
        return (*(path for source in sources for path in source.source_files), *self.budget.source_files)

    def rows(self) -> list[dict[str, Any]]:
        return [entry.to_dict() for entry in self.entries]

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim compare --format json` prints."""
        checks = [[item.to_dict() for item in entry.verdict.checks] for entry in self.entries]
        return {
            "budget": self.budget.applied_limits,
            "uses_paper_budget": self.entries[0].verdict.uses_paper_budget,
            "models": [row | {"checks": own} for row, own in zip(self.rows(), checks, strict=True)],
        }


def compare(
    models: "Estimate | Model | Sequence[Estimate | Model]",
    targets: PathLike | Target | Sequence[PathLike | Target] = (),
    *,
    bits: int | Sequence[int] = (),
    budget: Budget | None = None,
) -> Comparison:
    """Estimate and check each model on each of `targets` ("all" is every SoC) at each precision.

    Without `targets` or `bits`, an Estimate keeps its own. Without a `budget`, the MMANet paper's applies.
    """
    socs = [load_target(soc) for target in _as_list(targets) for soc in (SOC_NAMES if _is_all(target) else [target])]
    given = [as_estimate(model) for model in _as_list(models)]
    if not given:
        raise InputError("there is no model to compare")
    entries = []
    for name, first in zip(distinct_names([estimate.graph for estimate in given]), given, strict=True):
        for target, width in product(socs or [first.deployment.target], _as_list(bits) or [first.bits]):
            deployment = replace(first.deployment, target=target, bits=width)
            estimate = first if deployment == first.deployment else estimate_graph(first.graph, deployment)
            entries.append(Compared(name, estimate, check(estimate, budget)))
    return Comparison(tuple(entries))


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_all(target: object) -> bool:
    return isinstance(target, str) and target.lower() == "all"
