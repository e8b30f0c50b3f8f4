"""Budgets as TOML: limits at the top, and a [[models]] entry for each model with limits and settings of its own."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from mma_sim.analysis.budgets import BUDGET_KEYS, SOC_KEYS, Budget
from mma_sim.analysis.verdicts import Workload
from mma_sim.compiler.deployment import TargetLike, as_deployment
from mma_sim.compiler.support.deny_list import deployments_for
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.errors import InputError, located
from mma_sim.files import PathLike, check_format_version, checked_keys, read_toml, stored_model_path
from mma_sim.models import ModelOptions, OtherSettings, as_model_options, design_name, split_settings
from mma_sim.parsing import InputShape, listed_names, parse_size, positive_count

FORMAT_VERSION = 1
MAX_MODELS = 64


def _table(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table such as {{ name = 1 }}, not {value!r}")
    return value


def _by_name(value: object, name: str) -> dict[str, Any]:
    """TOML reads a name with dots and no quotes, such as `layer1.pool`, as tables within tables."""
    flat: dict[str, Any] = {}
    pending = list(_table(value, name).items())
    while pending:
        key, item = pending.pop()
        if isinstance(item, dict):
            pending += [(f"{key}.{inner}", rest) for inner, rest in item.items()]
        else:
            flat[key] = item
    return flat


def _names(value: object, name: str) -> tuple[str, ...]:
    if isinstance(value, str):
        return listed_names([value])
    if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        raise InputError(f"{name} must be a list of names in quotes, not {value!r}")
    return tuple(value)


def _release(value: object, name: str) -> str:
    """TOML reads 11.0 without quotes as a number."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f'{name} must be a release such as "11.0", not {value!r}')
    return str(value)


def _switch(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return value


# The arguments of `load_graph` and of `Deployment` that an entry may set, and how each is read.
_GRAPH_SETTINGS: Mapping[str, Callable[[Any, str], object]] = {
    "size": lambda value, _: parse_size(value),
    "input_shape": lambda value, _: value,
    "options": _table,
    "start": _names,
    "end": _names,
}
_DEPLOYMENT_SETTINGS: Mapping[str, Callable[[Any, str], object]] = {
    "bits": positive_count,
    "layers_16bit": _names,
    "weights_16bit": _names,
    "arm_times_us": _by_name,
    "tidl": _release,
    "timing": lambda value, _: value,
    "deny": _names,
    "arm_threads": positive_count,
    "detection_layer": _switch,
}
_ENTRY_KEYS = ("model", "confident", *BUDGET_KEYS, *_GRAPH_SETTINGS, *_DEPLOYMENT_SETTINGS)


class _Entry(NamedTuple):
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
    for number, entry in enumerate(entries, 1):
        with located(f"{path}: [[models]] entry {number}"):
            graphs.append(entry.model_options.overridden_by(model_options).load(entry.model))
    deployments = deployments_for(graphs, shared)
    for number, (entry, graph, deployment) in enumerate(zip(entries, graphs, deployments, strict=True), 1):
        own = {key: value for key, value in entry.deployment_settings.items() if key not in replaced}
        with located(f"{path}: [[models]] entry {number}"):
            workloads.append(Workload(estimate_graph(graph, as_deployment(deployment, **own)), entry.budget))
    return workloads


def _read(path: PathLike) -> tuple[Budget, list[_Entry]]:
    path = Path(path)
    table = checked_keys(read_toml(path), ("format_version", "models", "confident", *BUDGET_KEYS), str(path))
    check_format_version(table.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, str(path))
    with located(str(path)):
        tables = table.pop("models", [])
        if not (isinstance(tables, list) and all(isinstance(item, dict) for item in tables)):
            raise InputError("give each model an entry of its own, headed [[models]]")
        if len(tables) > MAX_MODELS:
            raise InputError(f"it lists {len(tables):,} models, and the limit is {MAX_MODELS}")
        if not tables and not table.keys() & BUDGET_KEYS:
            raise InputError("it sets no limit; add one such as fps = 30")
        budget = Budget(**table, source_files=(path,))
        return budget, [_entry(item, number, budget, path.parent) for number, item in enumerate(tables, 1)]


def _entry(written: Mapping[str, Any], number: int, shared: Budget, folder: Path) -> _Entry:
    where = f"[[models]] entry {number}"
    table = checked_keys(written, _ENTRY_KEYS, where)
    with located(where):
        if misplaced := [key for key in SOC_KEYS if key in table]:
            raise InputError(f"{misplaced[0]} limits all the models together, so move it above the first entry")
        model = table.pop("model", None)
        if not (isinstance(model, str) and model):
            raise InputError('name its model, as in model = "network.onnx"')
        graph_settings, deployment_settings = (
            {key: read(table.pop(key), key) for key, read in readers.items() if key in table}
            for readers in (_GRAPH_SETTINGS, _DEPLOYMENT_SETTINGS)
        )
        source = model if design_name(model) else stored_model_path(model, folder)
        return _Entry(
            source, shared.overridden_by(Budget(**table)), as_model_options(**graph_settings), deployment_settings
        )
