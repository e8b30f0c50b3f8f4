"""The planner that suits a PyTorch module, and its plan without a budget. This module loads torch."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from mma_sim.analysis.advice.modules import ModulePlanner
from mma_sim.analysis.advice.ultralytics import UltralyticsPlanner
from mma_sim.compiler.deployment import TargetLike
from mma_sim.cost_models.conv_forms import DEFAULT_MIN_SAVING
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.graphs.capture.ultralytics import is_ultralytics_model
from mma_sim.models import OtherSettings, split_settings
from mma_sim.parsing import InputShape
from mma_sim.transforms.change_plan import WHOLE_MODELS_ONLY
from mma_sim.transforms.pytorch import ModuleRecord
from mma_sim.transforms.pytorch.records import check_changeable

if TYPE_CHECKING:
    from torch import nn


def planner_for(module: "nn.Module", estimate: Estimate) -> ModulePlanner:
    """The planner for `module`, which `estimate` describes."""
    return (UltralyticsPlanner if is_ultralytics_model(module) else ModulePlanner)(module, estimate)


def plan_changes(
    module: "nn.Module",
    input_shape: InputShape | None = None,
    target: "TargetLike | None" = None,
    *,
    changes: Iterable[str] | None = None,
    keep: Iterable[str] = (),
    min_saving: float = DEFAULT_MIN_SAVING,
    **settings: Unpack[OtherSettings],
) -> ModuleRecord:
    """What `adapt` changes in `module` without a budget, as data that JSON can hold and `apply_changes` takes."""
    check_changeable(module)
    model_options, deployment = split_settings(input_shape=input_shape, target=target, **settings)
    model_options.refuse_part(WHOLE_MODELS_ONLY)
    planner = planner_for(module, estimate_graph(model_options.capture(module), deployment))
    plan = planner.part_in_module(planner.by_paper_rule(changes, keep, min_saving), None)
    return planner.editor.apply(plan.sites).record
