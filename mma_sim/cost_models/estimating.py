"""The one path from a Graph to its Estimate: compile it, then cost each task of the plan."""

from collections.abc import Mapping

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.passes import WHOLE_NETWORK, compile_graph
from mma_sim.compiler.plan import CallTask, ExecutionPlan, LayerTask, PartBoundary
from mma_sim.cost_models.arm import arm_work
from mma_sim.cost_models.c7x import c7x_work
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.runtime import call_work
from mma_sim.cost_models.timeline import CallEstimate, LayerEstimate, TaskEstimate, Timeline
from mma_sim.cost_models.work import Work, cycles_of, cycles_per_unit
from mma_sim.errors import InputError, unknown_name
from mma_sim.graphs.graph import Graph
from mma_sim.graphs.layers import LayerKind
from mma_sim.targets import Target

_UNMEASURED_ON_C7X = frozenset(
    {LayerKind.TRANSPOSE, LayerKind.SOFTMAX, LayerKind.NORM, LayerKind.SCALAR, LayerKind.UNKNOWN}
)
_MEASURED_ON_ARM = frozenset(
    {LayerKind.CONV, LayerKind.DEPTHWISE, LayerKind.ELEMENTWISE, LayerKind.SCALE, LayerKind.CONCAT}
)


def estimate_graph(graph: Graph, deployment: Deployment, boundary: PartBoundary = WHOLE_NETWORK) -> Estimate:
    return estimate_plan(compile_graph(graph, deployment, boundary))


def estimate_plan(plan: ExecutionPlan) -> Estimate:
    deployment = plan.deployment
    unit_cycles, given_us = cycles_per_unit(deployment), _given_arm_times_us(plan)
    tasks: list[TaskEstimate] = []
    for task in plan.tasks:
        if isinstance(task, CallTask):
            work = call_work(task)
            tasks.append(CallEstimate(task, work, deployment.target.microseconds(cycles_of(work.arm, unit_cycles))))
        else:
            tasks.append(_layer_estimate(task, plan, unit_cycles, given_us.get(task.layer.node.name)))
    return Estimate(plan, Timeline(tuple(tasks)))


def _layer_estimate(
    task: LayerTask, plan: ExecutionPlan, unit_cycles: Mapping[str, float], given_us: float | None
) -> LayerEstimate:
    layer, target = task.layer, plan.deployment.target
    if given_us is not None:
        work = Work()
    else:
        work = arm_work(task, plan.deployment) if task.on_arm else c7x_work(task, target)
    setup, fill, compute, transfer, dispatch, arm = [
        cycles_of(counts, unit_cycles) if counts else 0.0 for counts in work
    ]
    cycles, macs = round(setup + fill + max(compute, transfer)), layer.macs
    broken = [plan.fallbacks.get(node.name) for node in layer.source_nodes] if plan.fallbacks else ()
    return LayerEstimate(
        task=task,
        work=work,
        cycles=cycles,
        time_us=target.microseconds(cycles),
        dispatch_time_us=target.microseconds(dispatch),
        arm_time_us=target.microseconds(arm) if given_us is None else given_us,
        setup_cycles=setup,
        fill_cycles=fill,
        compute_cycles=compute,
        transfer_cycles=transfer,
        macs=macs + layer.folded_macs,
        utilisation=macs * (task.bits / 8) ** 2 / (target.peak_macs_per_cycle * cycles) if cycles else 0.0,
        fallbacks=tuple(filter(None, broken)),
        refetched_bytes=work.transfer.get("refetched_byte", 0)
        * unit_cycles["refetched_byte"]
        / unit_cycles["ddr_byte"],
        measured=given_us is not None or _is_measured(task, target),
    )


def _is_measured(task: LayerTask, target: Target) -> bool:
    """Whether layers of this kind are a telling part of a published time. Other formulas are only reasoned."""
    kind = task.layer.kind
    if task.on_arm:
        return kind in _MEASURED_ON_ARM
    if kind is LayerKind.MATMUL:
        return len(task.layer.inputs) == 1
    return target.lookup_tables if kind is LayerKind.LOOKUP else kind not in _UNMEASURED_ON_C7X


def _given_arm_times_us(plan: ExecutionPlan) -> dict[str, float]:
    """The user's Arm times by layer name. Times given for several nodes of one layer add up."""
    given_us = plan.deployment.arm_times_us
    if not given_us:
        return {}
    tasks = {alias: task for task in plan.layer_tasks for alias in task.layer.aliases}
    times_us: dict[str, float] = {}
    for name, time_us in given_us.items():
        if name not in tasks:
            raise unknown_name("layer", name, tasks)
        layer = tasks[name].layer
        if not tasks[name].on_arm and layer.kind is not LayerKind.UNKNOWN:
            raise InputError(f"'{name}' runs on the C7x, so it takes no Arm time")
        times_us[layer.name] = times_us.get(layer.name, 0) + time_us
    return times_us
