"""The one path from a Graph to its Estimate: compile it, then cost each task of the plan."""

from collections.abc import Mapping

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.passes import WHOLE_NETWORK, compile_graph
from mma_sim.compiler.plan import CallTask, Excerpt, ExecutionPlan, LayerTask
from mma_sim.cost_models.arm import arm_work
from mma_sim.cost_models.c7x import c7x_work
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.runtime import call_work
from mma_sim.cost_models.timeline import CallEstimate, LayerEstimate, TaskEstimate, Timeline
from mma_sim.cost_models.work import Work, cycles_of, prices_in_cycles
from mma_sim.errors import InputError, unknown_name
from mma_sim.graphs.graph import Graph
from mma_sim.graphs.layers import Kind


def estimate_graph(graph: Graph, deployment: Deployment, excerpt: Excerpt = WHOLE_NETWORK) -> Estimate:
    return estimate_plan(compile_graph(graph, deployment, excerpt))


def estimate_plan(plan: ExecutionPlan) -> Estimate:
    deployment = plan.deployment
    prices, given_us = prices_in_cycles(deployment), _given_arm_times_us(plan)
    tasks: list[TaskEstimate] = []
    for task in plan.tasks:
        if isinstance(task, CallTask):
            work = call_work(task)
            tasks.append(CallEstimate(task, work, deployment.target.microseconds(cycles_of(work.arm, prices))))
        else:
            tasks.append(_layer_estimate(task, plan, prices, given_us.get(task.layer.node.name)))
    return Estimate(plan, Timeline(tuple(tasks)))


def _layer_estimate(
    task: LayerTask, plan: ExecutionPlan, prices: Mapping[str, float], given_us: float | None
) -> LayerEstimate:
    layer, target = task.layer, plan.deployment.target
    if given_us is not None:
        work = Work()
    else:
        work = arm_work(task, plan.deployment) if task.on_arm else c7x_work(task, target)
    setup, fill, compute, transfer, dispatch, arm = [cycles_of(counts, prices) for counts in work]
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
    )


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
        if not tasks[name].on_arm and layer.kind is not Kind.UNKNOWN:
            raise InputError(f"'{name}' runs on the C7x, so it takes no Arm time")
        times_us[layer.name] = times_us.get(layer.name, 0) + time_us
    return times_us
