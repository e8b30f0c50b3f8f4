"""One deployment for several networks, in which a name of a layer needs to be that of only one network's."""

from collections.abc import Sequence
from dataclasses import replace

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.support.deny_list import deployments_for
from mma_sim.graphs.graph import Graph


def deployment_for_each(graphs: Sequence[Graph], deployment: Deployment) -> list[Deployment]:
    """`deployment` without the names that belong only to the other networks. A name that belongs to none stays."""
    deployments = deployments_for(graphs, deployment)
    if not (deployment.layers_16bit or deployment.weights_16bit or deployment.arm_times_us):
        return deployments
    names = list(map(_layer_names, graphs))
    all_names = set().union(*names)
    return [_without(each, all_names - own) for each, own in zip(deployments, names, strict=True)]


def _without(deployment: Deployment, names: set[str]) -> Deployment:
    return replace(
        deployment,
        layers_16bit=tuple(name for name in deployment.layers_16bit if name not in names),
        weights_16bit=tuple(name for name in deployment.weights_16bit if name not in names),
        arm_times_us={name: time_us for name, time_us in deployment.arm_times_us.items() if name not in names},
    )


def _layer_names(graph: Graph) -> set[str]:
    """All that can name one of its layers: nodes, their outputs and submodules."""
    paths = [path.split(".") for path in {node.module_path for node in graph.nodes}]
    modules = {".".join(path[:depth]) for path in paths for depth in range(1, len(path) + 1)}
    return {node.name for node in graph.nodes} | graph.producers.keys() | modules
