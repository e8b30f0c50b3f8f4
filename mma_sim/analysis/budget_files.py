"""Budgets as TOML: limits at the top, and a [[models]] entry for each model with limits and settings of its own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Unpack

from mma_sim import stored
from mma_sim.analysis.budgets import BUDGET_KEYS, SOC_KEYS, Budget
from mma_sim.analysis.verdicts import Workload
from mma_sim.compiler.deployment import DEPLOYMENT_READERS, TargetLike, as_deployment
from mma_sim.compiler.shared_names import deployment_for_each
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.errors import InputError, located
from mma_sim.files import PathLike, read_toml, stored_model_path
from mma_sim.models import (
    MODEL_OPTION_READERS,
    ModelOptions,
    OtherSettings,
    as_model_options,
    design_name,
    split_settings,
)
from mma_sim.parsing import InputShape

MAX_MODELS = 64


def _misplaced(_value: object, name: str) -> NoReturn:
    raise InputError(f"{name} limits all the models together, so move it above the first entry")


def _entries(value: object, name: str) -> list[dict[str, Any]]:
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise InputError("give each model an entry of its own, headed [[models]]")
    if len(value) > MAX_MODELS:
        raise InputError(f"it lists {len(value):,} models, and the limit is {MAX_MODELS}")
    return stored.list_of(_ENTRY, "[[models]] entry")(value, name)


_LIMITS = {"confident": stored.switch, **BUDGET_KEYS}
_ENTRY = stored.StoredTable(
    {
        "model": stored.some_text,
        **_LIMITS,
        **dict.fromkeys(SOC_KEYS, _misplaced),
        **MODEL_OPTION_READERS,
        **DEPLOYMENT_READERS,
    },
    required=["model"],
    example='model = "network.onnx"',
)
_FORMAT = stored.FileFormat(stored.StoredTable({"models": _entries, **_LIMITS}), is_hand_typed=True)


class _ListedModel(NamedTuple):
    model: str | Path
    budget: Budget  # the file's limits, and its own over them
    model_options: ModelOptions
    deployment_settings: Mapping[str, Any]


def load_budget(path: PathLike) -> Budget:
    """The limits in a budget file that lists no models."""
    budget, entries = _read(path)
    if entries:
        raise InputError(f"{path} lists its own models; check them with: mmasim check --budget {path}")
    return budget


def load_workloads(
    path: PathLike,
    target: "TargetLike | None" = None,
    *,
    input_shape: InputShape | None = None,
    **settings: Unpack[OtherSettings],
) -> list[Workload]:
    """The models that a budget file lists, estimated and ready for `check`.

    The keywords are those of `estimate`. Each applies to every model, in place of an entry's own setting. So does each
    setting of a given Deployment that is not at its default.
    """
    model_options, shared = split_settings(input_shape=input_shape, target=target, **settings)
    replaced = {*shared.changed, *(name for name, value in settings.items() if value is not None)}
    entries = _read(path)[1]
    if not entries:
        raise InputError(f"{path} lists no models; name one, or add a [[models]] entry")
    graphs, workloads = [], []
    given_options = model_options.for_each([entry.model for entry in entries])
    for number, (entry, given) in enumerate(zip(entries, given_options, strict=True), 1):
        with located(f"{path}: [[models]] entry {number}"):
            graphs.append(entry.model_options.overridden_by(given).load(entry.model))
    deployments = deployment_for_each(graphs, shared)
    for number, (entry, graph, deployment) in enumerate(zip(entries, graphs, deployments, strict=True), 1):
        own = {key: value for key, value in entry.deployment_settings.items() if key not in replaced}
        with located(f"{path}: [[models]] entry {number}"):
            workloads.append(Workload(estimate_graph(graph, as_deployment(deployment, **own)), entry.budget))
    return workloads


def _read(path: PathLike) -> tuple[Budget, list[_ListedModel]]:
    path = Path(path)
    limits = _FORMAT.read(read_toml(path), str(path))
    entries = limits.pop("models", [])
    with located(str(path)):
        if not entries and not limits.keys() & BUDGET_KEYS:
            raise InputError("it sets no limit; add one such as fps = 30")
        budget = Budget(**limits, source_files=(path,))
        return budget, [_entry(values, number, budget, path.parent) for number, values in enumerate(entries, 1)]


def _entry(values: Mapping[str, Any], number: int, shared: Budget, folder: Path) -> _ListedModel:
    limits, reading, deployment_settings = (
        {key: values[key] for key in keys if key in values}
        for keys in (_LIMITS, MODEL_OPTION_READERS, DEPLOYMENT_READERS)
    )
    with located(f"[[models]] entry {number}"):
        model = values["model"] if design_name(values["model"]) else stored_model_path(values["model"], folder)
        budget = shared.overridden_by(Budget(**limits))
        return _ListedModel(model, budget, as_model_options(**reading), deployment_settings)
