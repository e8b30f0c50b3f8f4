"""From a PyTorch module and a budget or a plan to a changed copy, recovered on samples if there are any."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, Unpack

from torch import nn

from mma_sim.adapting.recovery import DamageMeter, Samples, feed_for, recover
from mma_sim.adapting.request import AdaptRequest, StoredPlan, as_change_plan
from mma_sim.adapting.results import Adaptation
from mma_sim.adapting.ultralytics import for_ultralytics, from_stored_record, judged_as_deployed
from mma_sim.analysis.advice.modules import TOLERANCE, ModulePlanner, new_input_shapes
from mma_sim.analysis.advice.planners import planner_for
from mma_sim.analysis.advice.results import EstimatedPlan
from mma_sim.analysis.budgets import Budget, asked_for
from mma_sim.analysis.verdicts import check
from mma_sim.compiler.deployment import TargetLike, as_options
from mma_sim.cost_models.conv_forms import DEFAULT_MIN_SAVING
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError
from mma_sim.graphs.capture import capture_module
from mma_sim.graphs.capture.threads import in_turn
from mma_sim.graphs.capture.ultralytics import is_ultralytics_model
from mma_sim.models import OtherSettings, split_settings
from mma_sim.parsing import InputShape
from mma_sim.transforms.change_plan import ChangePlan, PlanTimes
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import ChangeMatch
from mma_sim.transforms.pytorch import AppliedChanges, rebuild
from mma_sim.transforms.pytorch.interface import with_pixel_values
from mma_sim.transforms.pytorch.records import check_changeable

MeanAndStd = tuple[Sequence[float], Sequence[float]]  # the input is (RGB / 255 - mean) / std
Progress = Callable[[str], None]
AdaptArguments = ParamSpec("AdaptArguments")

IMAGENET: MeanAndStd = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@in_turn
def adapt_with_report(
    module: nn.Module,
    input_shape: InputShape | None = None,
    target: "TargetLike | None" = None,
    *,
    budget: Budget | None = None,
    plan: "StoredPlan | None" = None,
    samples: Any = None,
    distil_steps: int = 0,
    changes: Iterable[str] | None = None,
    keep: Iterable[str] = (),
    min_saving: float = DEFAULT_MIN_SAVING,
    normalization: MeanAndStd = IMAGENET,
    **settings: Unpack[OtherSettings],
) -> Adaptation:
    """Change a copy of `module` so that it meets `budget`, or as `plan` says. `adapt` returns that copy alone.

    `samples` are batches of inputs, with no need for labels. With them, the changes are chosen by the damage that they
    do, the new layers are fitted to the original, and `distil_steps` of training on its outputs follow. `changes` names
    the changes to choose from, and `keep` the submodules to leave alone. With no budget and no plan, activations become
    ReLU and each convolution becomes a DSC only if that saves `min_saving` of its time. `normalization` is the mean and
    standard deviation for a module that is to take bytes. The other keywords are those of `estimate`.
    """
    check_changeable(module)
    request = AdaptRequest(
        budget, None if plan is None else as_change_plan(plan), changes, keep, min_saving, distil_steps
    )
    model_options, deployment = split_settings(input_shape=input_shape, target=target, **settings)
    model_options = request.model_options_for(model_options)
    with request.plan.naming_the_inputs() if request.plan else nullcontext():
        graph = model_options.capture(module)
    stored = None if samples is None else Samples.of(samples, of_images=len(graph.inputs[0].shape) == 4)
    return adapt_module(module, estimate_graph(graph, deployment), request, stored, normalization)


def _module_alone(function: Callable[AdaptArguments, Adaptation]) -> Callable[AdaptArguments, nn.Module]:
    @wraps(function)
    def adapt(*arguments: AdaptArguments.args, **keywords: AdaptArguments.kwargs) -> nn.Module:
        result = function(*arguments, **keywords)
        if result.verdict is not None and not result.meets_budget:
            warnings.warn(f"the adapted module misses the budget ({result.verdict.summary})", stacklevel=2)
        elif result.counts_on_deploy:
            warnings.warn(f"the adapted module meets the budget only once deployed. {result.notes[-1]}", stacklevel=2)
        if result.choice.needs_new_interface:
            warnings.warn(
                f"the budget needs another interface. {'; '.join(result.choice.interface_changes)}", stacklevel=2
            )
        return result.module

    adapt.__name__ = adapt.__qualname__ = "adapt"
    return adapt


adapt = _module_alone(adapt_with_report)


@in_turn
def apply_changes(module: nn.Module, plan: StoredPlan) -> nn.Module:
    """A copy of `module` with the structure that `plan` gave it, ready for the adapted module's weights.

    It makes no estimate, so a stored plan rebuilds the same module whatever later releases would choose.
    """
    record = as_change_plan(plan).module_record
    if record is None:
        raise InputError("this plan has not been made in a PyTorch module yet; give it to adapt(module, plan=...)")
    rebuilt = rebuild(module, record)
    return from_stored_record(module, rebuilt) if is_ultralytics_model(module) else rebuilt


def adapt_module(
    module: nn.Module,
    estimate: Estimate,
    request: AdaptRequest,
    samples: Samples | None = None,
    normalization: MeanAndStd = IMAGENET,
    progress: Progress = lambda _: None,
) -> Adaptation:
    """Adapt `module`, which `estimate` describes. `progress` is called as each slow step begins."""
    graph, budget = estimate.graph, asked_for(request.budget)
    if request.distil_steps and samples is None:
        raise InputError("distillation needs samples, such as a folder of images given with --data")
    planner, meter = planner_for(module, estimate), DamageMeter(module, graph, samples) if samples else None
    progress("Measuring the damage of each change" if meter and budget and not request.plan else "Choosing the changes")
    choice = planner.part_in_module(_choice(planner, replace(request, budget=budget), meter), budget)
    if request.plan and not request.plan.steps and (record := request.plan.module_record):
        applied, is_changed = AppliedChanges(rebuild(module, record), record, {}), True
    else:
        scores = meter.channel_scores if meter and any(match.edit.widths for match in choice.sites) else None
        matches = [replace(match, edit=with_pixel_values(match.edit, *normalization)) for match in choice.sites]
        applied, is_changed = planner.editor.apply(matches, scores), choice.needs_training
    recovery = None
    if samples and (applied.record or choice.sites):
        progress("Fitting the new layers to the original")
        steps, feed = request.distil_steps, feed_for(graph, choice.sites)
        recovery = recover(
            module,
            applied,
            samples,
            feed,
            steps=steps,
            on_step=lambda step: progress(f"Distilling: step {step} of {steps}"),
        )
    adapted = applied.module
    if is_ultralytics_model(module):
        adapted = (for_ultralytics if choice.sites else from_stored_record)(module, adapted)
    after = _estimate_of(adapted, choice)
    stored = replace(choice.change_plan, after=PlanTimes.of(after), module_record=applied.record)
    result = Adaptation(
        adapted,
        stored,
        choice,
        after,
        check(after, budget) if budget else None,
        needs_training=is_changed and not samples,
        recovery=recovery,
        followed_a_plan=request.plan is not None,
        notes=tuple(_notes(request.plan, stored, choice.sites, after, normalization)),
    )
    return judged_as_deployed(result, budget) if is_ultralytics_model(module) else result


def _choice(planner: ModulePlanner, request: AdaptRequest, meter: DamageMeter | None) -> EstimatedPlan:
    budget, plan = request.budget, request.plan
    if plan:
        return planner.of_matches(plan.matches(IndexedNetwork(planner.estimate)) if plan.steps else (), budget)
    if budget and check(planner.estimate, budget).passed:
        return planner.of_matches((), budget)
    if budget is None and request.min_saving is not None:
        return planner.by_paper_rule(request.changes, request.keep, request.min_saving)
    return planner.for_budget(
        budget, keep=request.keep, changes=request.changes, damage=meter.damages if meter else None
    )


def _estimate_of(module: nn.Module, choice: EstimatedPlan) -> Estimate:
    before = choice.before
    graph = capture_module(module, new_input_shapes(before.graph, choice.sites), before.graph.name)
    try:
        return estimate_graph(graph, before.deployment)
    except InputError:  # the deployment names a replaced layer; the plan's estimate has the new names
        return choice.estimate


def _notes(
    given: ChangePlan | None,
    made: ChangePlan,
    matches: Sequence[ChangeMatch],
    after: Estimate,
    normalization: MeanAndStd,
) -> Iterator[str]:
    if given and given.deployment and given.deployment != made.deployment:
        yield f"The plan was made with {as_options(given.deployment)}, and these times are not."
    elif given and given.after and abs(after.call_time_us / (given.after.call_time_us or 1) - 1) > TOLERANCE:
        yield f"The plan predicted a latency of {given.after.call_time_us / 1e3:,.2f} ms."
    if any(match.edit.inputs and match.edit.added for match in matches):
        yield "The model computes (pixel / 255 - {}) / {} itself.".format(*map(list, normalization))
