"""Handing an adapted model back to Ultralytics, so that `yolo.model = adapted` is all that a user need write."""

import warnings
from dataclasses import replace
from functools import cache
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from mma_sim.adapting.results import Adaptation
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.optimizer import optimize
from mma_sim.errors import InputError
from mma_sim.graphs.capture.ultralytics import is_ultralytics_model, is_ultralytics_wrapper
from mma_sim.transforms.edits.matches import fallback_count
from mma_sim.transforms.pytorch.ultralytics import rebuilt_from_yaml

_MARK = "adapted_by"  # a key of the yaml, so that copies have it too; Ultralytics ignores keys that it does not know


def for_ultralytics(original: nn.Module, changed: nn.Module) -> nn.Module:
    """`changed` as a model whose yaml builds it."""
    model: Any = rebuilt_from_yaml(original, changed)
    model.yaml[_MARK] = "mmasim"
    _watch_assignments()
    return model


def from_stored_record(original: nn.Module, changed: nn.Module) -> nn.Module:
    """`for_ultralytics` if possible. A version 1 plan must still load even if no yaml can express its changes."""
    try:
        return for_ultralytics(original, changed)
    except InputError as error:
        warnings.warn(f"{error}. Adapt the original again before you train it with Ultralytics", stacklevel=3)
        return changed


def judged_as_deployed(result: Adaptation, budget: Budget | None) -> Adaptation:
    """Update `result`'s notes and verdict for the fallbacks that no yaml can remove, but that `deploy` will."""
    deployed = optimize(result.after, budget=budget) if fallback_count(result.after) else None
    if deployed is None or fallback_count(deployed.after) == fallback_count(result.after):
        return result
    note = (
        "Ultralytics' export of this model has layers on the Arm cores that `mmasim deploy` rewrites exactly, which "
        f"takes the latency from {result.after.call_time_us / 1e3:,.2f} ms to {deployed.after.call_time_us / 1e3:,.2f}."
    )
    if result.meets_budget:
        return replace(result, notes=(*result.notes, note))
    note += " The verdict is for the deployed file."
    return replace(result, verdict=deployed.verdict, counts_on_deploy=True, notes=(*result.notes, note))


@cache
def _watch_assignments() -> None:
    """A model has no link to the `YOLO` object that holds it, so only the assignment can bring that up to date."""
    register_module_module_registration_hook(_on_assignment)


def _on_assignment(holder: Any, name: str, model: Any) -> None:
    if name == "model" and is_ultralytics_wrapper(holder) and is_ultralytics_model(model) and _MARK in model.yaml:
        # With no checkpoint, as after YOLO("yolov8n.yaml"), train() ignores `model` and builds that file again.
        holder.ckpt = holder.ckpt or {"epoch": -1}  # as after a finished training: nothing to resume
        holder.predictor = None  # it holds the old model
