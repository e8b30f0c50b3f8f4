"""The planner that suits a PyTorch module, and its plan without a budget. This module loads torch."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from mma_sim.analysis.advice.modules import ModulePlanner
from mma_sim.analysis.advice.ultralytics import UltralyticsPlanner
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.conv_forms import DEFAULT_MIN_SAVING
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.files import PathLike
from mma_sim.graphs.capture import capture_module
from mma_sim.graphs.capture.ultralytics import is_ultralytics_model
from mma_sim.parsing import InputShape, shapes_by_name
from mma_sim.targets import DEFAULT_TARGET, Target, load_target
from mma_sim.transforms.pytorch import Record
from mma_sim.transforms.pytorch.records import check_changeable

if TYPE_CHECKING:
    from torch import nn


def planner_for(module: "nn.Module", estimate: Estimate) -> ModulePlanner:
    """`estimate` is of the module's capture."""
    return (UltralyticsPlanner if is_ultralytics_model(module) else ModulePlanner)(module, estimate)


def plan_changes(
    module: "nn.Module",
    input_shape: InputShape,
    target: PathLike | Target = DEFAULT_TARGET,
    *,
    changes: Iterable[str] | None = None,
    keep: Iterable[str] = (),
    bits: int = 8,
    min_saving: float = DEFAULT_MIN_SAVING,
) -> Record:
    """What `adapt` changes in `module` without a budget, as data that JSON can hold and `apply_changes` takes."""
    check_changeable(module)
    graph = capture_module(module, shapes_by_name(input_shape), type(module).__name__)
    planner = planner_for(module, estimate_graph(graph, Deployment(load_target(target), bits)))
    plan = planner.part_in_module(planner.by_the_rule(changes, keep, min_saving), None)
    return planner.editor.apply(plan.sites).record
