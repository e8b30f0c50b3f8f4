"""Models side by side, on one SoC or several."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mma_sim.analysis.budgets import Budget, asked_for
from mma_sim.analysis.fallback_causes import fallback_causes
from mma_sim.analysis.grid import Axes, EstimateGrid, GridPoint
from mma_sim.analysis.naming import distinct_names
from mma_sim.analysis.rows import estimate_row
from mma_sim.analysis.verdicts import Verdict, check, require_consistent
from mma_sim.compiler.deployment import Deployment, TargetLike, as_deployment
from mma_sim.compiler.releases import RELEASES
from mma_sim.cost_models.results import Estimate
from mma_sim.designs.timm_models import is_timm_pattern, timm_matches
from mma_sim.errors import InputError, unknown_name
from mma_sim.graphs.graph import Graph
from mma_sim.models import Model, ModelOptions, deployments_of, split_settings
from mma_sim.targets import SOC_NAMES, Target

MAX_MATCHES = 200  # of all the timm patterns together


class ComparedModel(NamedTuple):
    name: str
    estimate: Estimate  # after `optimize`, if that was asked for
    verdict: Verdict | None  # with the SoC to itself; None if no budget was given
    original: Estimate  # of the model as it was read

    @property
    def target(self) -> Target:
        return self.estimate.deployment.target

    def to_dict(self) -> dict[str, Any]:
        inputs, causes = self.estimate.graph.inputs, fallback_causes(self.estimate)
        return estimate_row(self.estimate, self.verdict) | {
            "model": self.name,
            "cores": self.target.cores,
            "input_shape": list(inputs[0].shape) if inputs else None,
            "original_call_time_us": self.original.call_time_us,
            "fallback_reasons": [f"{', '.join(cause.operators)}: {cause.constraint}" for cause in causes],
        }


class FailedModel(NamedTuple):
    """A model that has no row, or lacks some."""

    model: str
    error: str


# What `sort` takes. The smallest comes first.
SORT_KEYS: Mapping[str, Callable[[ComparedModel], Any]] = {
    "latency": lambda entry: entry.estimate.call_time_us,
    "board-time": lambda entry: entry.estimate.board_time_us,
    "macs": lambda entry: entry.estimate.macs,
    "parameters": lambda entry: entry.estimate.parameters,
    "weights": lambda entry: entry.estimate.weight_bytes,
    "ddr": lambda entry: entry.estimate.ddr_bytes,
    "name": lambda entry: entry.name.casefold(),
    "none": lambda entry: 0,
}


@dataclass(frozen=True)
class ModelComparison:
    entries: tuple[ComparedModel, ...]
    budget: Budget | None
    failures: tuple[FailedModel, ...] = ()
    is_optimized: bool = False

    @property
    def source_files(self) -> tuple[Path, ...]:
        """All that it was read from."""
        sources = [source for entry in self.entries for source in (entry.original.graph, entry.target)]
        return tuple(path for source in (*sources, self.budget) if source for path in source.source_files)

    def rows(self) -> list[dict[str, Any]]:
        """Each has its latency's change against the first row's, in microseconds and as a share."""
        first_us = self.entries[0].estimate.call_time_us
        changes_us = [entry.estimate.call_time_us - first_us for entry in self.entries]
        return [
            entry.to_dict() | {"change_us": change_us, "change": change_us / first_us if first_us else None}
            for entry, change_us in zip(self.entries, changes_us, strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim compare --format json` prints."""
        return {
            "budget": self.budget.applied_limits if self.budget else {},
            "uses_paper_budget": bool(self.budget and self.budget.is_the_papers),
            "optimized": self.is_optimized,
            "models": [
                {
                    **row,
                    "checks": [item.to_dict() for item in (entry.verdict.checks if entry.verdict else ())],
                    "fallbacks": [cause.to_dict() for cause in fallback_causes(entry.estimate)],
                }
                for row, entry in zip(self.rows(), self.entries, strict=True)
            ],
            "failures": [failure._asdict() for failure in self.failures],
        }


def compare(
    models: "Estimate | Model | Sequence[Estimate | Model]",
    targets: "TargetLike | Sequence[TargetLike]" = (),
    *,
    bits: int | Sequence[int] = (),
    tidl: str | Sequence[str] = (),
    budget: Budget | None = None,
    sort: str | None = None,
    optimize: bool = False,
    skip_failures: bool = False,
    **settings: Any,
) -> ModelComparison:
    """Estimate each model on each of `targets` ("all" is every SoC), at each precision and for each TIDL release.

    The other settings are those of `estimate`; an Estimate keeps those that are not given. With a `budget`, each row is
    checked against it, and with `optimize` each is of the model after its exact rewrites.

    A pattern such as "timm:mobilenetv4*" stands for the models that match, and makes `sort` default to "latency". One
    of those that cannot be estimated goes into `failures`. So does any other model, with `skip_failures`.
    """
    if budget := asked_for(budget):
        require_consistent([budget])
    chips = _expanded([*_as_list(targets), *_as_list(settings.pop("target", None))], SOC_NAMES) or [None]
    variants = {"bits": _as_list(bits), "tidl": _expanded(_as_list(tidl), list(RELEASES))}
    model_options, _ = split_settings(**settings)
    _check_before_reading(chips, variants)
    given, matches = _with_timm_matches(_as_list(models))
    sort_key = _sort_key(sort or ("latency" if matches else "none"))
    failures: list[FailedModel] = []

    def fail(model: object, error: InputError) -> None:
        if not skip_failures and not (isinstance(model, str) and model in matches):
            raise error
        failures.append(FailedModel(_given_name(model), str(error)))

    read, graphs = _read_all(given, model_options, fail)
    names = distinct_names(graphs)
    deployments = [deployments_of(read, graphs, target=chip, **settings) for chip in chips] if graphs else []

    def network(point: GridPoint) -> tuple[Graph, Deployment]:
        return graphs[point["model"]], deployments[point["chip"]][point["model"]]

    def keep(point: GridPoint, original: Estimate) -> ComparedModel:
        estimate = _optimized(original, budget) if optimize else original
        return ComparedModel(names[point["model"]], estimate, check(estimate, budget) if budget else None, original)

    axes: Axes = {"model": range(len(graphs)), "chip": range(len(chips))}
    grid = EstimateGrid({**axes, **{name: values for name, values in variants.items() if values}}, network)
    entries = grid.estimate_all(keep, lambda point, error: fail(read[point["model"]], error))
    if not entries:
        raise InputError(failures[0].error if failures else "there is no model to compare")
    return ModelComparison(tuple(sorted(entries, key=sort_key)), budget, tuple(dict.fromkeys(failures)), optimize)


def _check_before_reading(chips: Sequence["TargetLike | None"], variants: Axes) -> None:
    """A slip in a setting is no failure of a model, and should not wait for 30 of them to be read."""
    for name, values in {"target": chips, **variants}.items():
        for value in values:
            as_deployment(**{name: value})


def _with_timm_matches(models: Sequence["Estimate | Model"]) -> tuple[list["Estimate | Model"], set[str]]:
    """`models` with each pattern replaced by its matches, and those matches. None of them is listed twice."""
    expanded: list[Estimate | Model] = []
    named = {model for model in models if isinstance(model, str)}
    matches: set[str] = set()
    for model in models:
        if isinstance(model, str) and is_timm_pattern(model):
            found = timm_matches(model)
            expanded += [match for match in found if match not in named and match not in matches]
            matches.update(found)
        else:
            expanded.append(model)
    if len(matches) > MAX_MATCHES:
        raise InputError(f"{len(matches):,} of timm's models match, and the limit is {MAX_MATCHES}; narrow the pattern")
    return expanded, matches


def _read_all(
    models: Sequence["Estimate | Model"], model_options: ModelOptions, fail: Callable[[object, InputError], None]
) -> tuple[list["Estimate | Model"], list[Graph]]:
    """The models that can be read, and their graphs."""
    read, graphs = [], []
    for model, options in zip(models, model_options.for_each(models), strict=True):
        try:
            graphs.append(options.load(model))
        except InputError as error:
            fail(model, error)
        else:
            read.append(model)
    return read, graphs


def _optimized(estimate: Estimate, budget: Budget | None) -> Estimate:
    from mma_sim.analysis.optimizer import optimize  # slow to load

    return optimize(estimate, budget=budget).after


def _sort_key(name: str) -> Callable[[ComparedModel], Any]:
    if (key := str(name).lower().replace("_", "-")) not in SORT_KEYS:
        raise unknown_name("order", key, SORT_KEYS)
    return SORT_KEYS[key]


def _given_name(model: object) -> str:
    if isinstance(model, Estimate | Graph):
        return model.name if isinstance(model, Graph) else model.model
    return str(model) if isinstance(model, str | Path) else type(model).__name__


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _expanded(values: Sequence[Any], every_value: Sequence[str]) -> list[Any]:
    """`values`, with `every_value` in the place of "all"."""
    groups = (every_value if isinstance(value, str) and value.lower() == "all" else [value] for value in values)
    return [value for group in groups for value in group]
