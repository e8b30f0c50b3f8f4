"""Changes that a run makes to its network before the first step."""

import json
import logging
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import nn

from mma_sim.analysis.advice.modules import ModulePlanner
from mma_sim.analysis.advice.planners import plan_changes
from mma_sim.compiler.deployment import Deployment, TargetLike, as_deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.errors import InputError
from mma_sim.graphs.capture import capture_module
from mma_sim.parsing import Size
from mma_sim.targets import SOC_NAMES
from mma_sim.training.images import rounded_size
from mma_sim.transforms.change_plan import ChangePlan
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.pytorch import ModuleRecord, rebuild
from mma_sim.transforms.pytorch.records import without_interface
from mma_sim.transforms.redesigns.interface import ARGMAX, ARGMAX_FIRST, BYTE_INPUT

_LOG = logging.getLogger(__name__)
# Training needs floats in and class scores out, so these changes wait for `deploy`.
_DEPLOY_OPTIONS = {BYTE_INPUT.key: "--uint8-input", ARGMAX.key: "--uint8-labels", ARGMAX_FIRST.key: "--uint8-labels"}


@dataclass(frozen=True)
class PendingAdaptation:
    summary: str  # what a resumed run must repeat
    # Gives a changed copy, and the record that rebuilds it.
    apply: Callable[[nn.Module], tuple[nn.Module, ModuleRecord]]


def adaptation_to(target: TargetLike, size: Size) -> PendingAdaptation:
    """ReLU for other activations, and the faster of a standard convolution and a DSC for each layer."""
    deployment = as_deployment(target)

    def apply(network: nn.Module) -> tuple[nn.Module, ModuleRecord]:
        record = plan_changes(network, (1, 3, size.height, size.width), deployment)
        return rebuild(network, record), record

    return PendingAdaptation(f"--adapt-to {deployment.target.name} at {size}", apply)


def adaptation_by(plan: ChangePlan) -> PendingAdaptation:
    """The plan's steps. New layers get their weights from those that they replace, and pruning keeps the largest."""

    def apply(network: nn.Module) -> tuple[nn.Module, ModuleRecord]:
        if not plan.steps:  # a plan of format 1 has only a record
            record = without_interface(plan.module_record or [])
            return rebuild(network, record), record
        shapes = {"": next(iter(plan.input_shapes.values()), ())}
        estimate = estimate_graph(capture_module(network, shapes, plan.model), _deployment_of(plan))
        planner = ModulePlanner(network, estimate)
        choice = planner.of_matches(_for_training(plan).matches(IndexedNetwork(estimate)), None)
        for change, subject, reason in choice.left_out:
            _LOG.warning("The plan's '%s' at '%s' is left out: %s.", change, subject, reason)
        applied = planner.editor.apply(choice.sites)
        return applied.module, applied.record

    steps = [step.identity for step in plan.steps] or plan.module_record
    checksum = zlib.crc32(json.dumps([steps, list(plan.input_shapes.values())], sort_keys=True).encode())
    return PendingAdaptation(f"--plan (checksum {checksum:08x})", apply)


def size_after(plan: ChangePlan, size: Size) -> Size:
    """`size`, made smaller in the proportion that the plan makes its input smaller."""
    if not plan.steps:
        return size
    match list(plan.input_shapes.values()), list(plan.new_input_shapes.values()):
        case [(_, 3, height, width)], [(_, 3, new_height, new_width)]:
            if size == (width, height):
                return Size(new_width, new_height)
            if (new_width, new_height) == (width, height):
                return size
            return rounded_size(size.width * new_width / width, size.height * new_height / height)
    raise InputError(f"the plan is for {plan.model}, which does not take one colour image as a segmenter does")


def _for_training(plan: ChangePlan) -> ChangePlan:
    for step in plan.steps:
        if option := _DEPLOY_OPTIONS.get(step.change):
            _LOG.warning("The plan's '%s' is not made for training; give %s to mmasim deploy.", step.change, option)
    return replace(plan, steps=tuple(step for step in plan.steps if step.change not in _DEPLOY_OPTIONS))


def _deployment_of(plan: ChangePlan) -> Deployment:
    """The plan's deployment. A plan holds only the name of a target file, so the default SoC is used for one."""
    settings = dict(plan.deployment)
    target = settings.pop("target", None)
    return as_deployment(target if target in SOC_NAMES else None, **settings)
