"""One set of settings for several models. A setting that only some of them can take goes to those."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.support.deny_list import names_something
from mma_sim.cost_models.results import Estimate
from mma_sim.graphs.graph import Graph
from mma_sim.models import Model, ModelOptions, Settings, names_checkpoint, names_module, split_settings


def read_shared(model: "Estimate | Model", options: ModelOptions) -> Graph:
    return options.load(model.graph if isinstance(model, Estimate) else model)


def options_for_each(models: Sequence["Estimate | Model"], options: ModelOptions) -> list[ModelOptions]:
    """Design options go to the models that are built by name, and `function` to checkpoints.

    If no model can take a setting, all keep it, and reading them says so.
    """
    is_built = [isinstance(model, str | os.PathLike) and names_module(model) for model in models]
    is_checkpoint = [isinstance(model, str | os.PathLike) and names_checkpoint(model) for model in models]
    return [
        replace(
            options,
            options=options.options if built or not any(is_built) else {},
            function=options.function if checkpoint or not any(is_checkpoint) else None,
        )
        for built, checkpoint in zip(is_built, is_checkpoint, strict=True)
    ]


def deployment_of(model: object, **settings: Unpack[Settings]) -> Deployment:
    """An Estimate keeps each of its own settings that `settings` does not replace."""
    is_given = settings.get("deployment") is not None or isinstance(settings.get("target"), Deployment)
    if isinstance(model, Estimate) and not is_given:
        settings["deployment"] = model.deployment
    return split_settings(**settings)[1]


def without_others_names(deployment: Deployment, graph: Graph, graphs: Sequence[Graph]) -> Deployment:
    """`deployment` for `graph`, without the layers and nodes that it names only in others of `graphs`.

    A name that is in none of them stays, and estimating says so.
    """
    others = [other for other in graphs if other is not graph]
    deny = [
        entry
        for entry in deployment.deny
        if names_something(entry, graph, deployment)
        or not any(names_something(entry, other, deployment) for other in others)
    ]
    foreign: set[str] = set()
    if deployment.layers_16bit or deployment.weights_16bit or deployment.arm_times_us:
        foreign = foreign.union(*map(_layer_names, others)) - _layer_names(graph)
    return replace(
        deployment,
        deny=tuple(deny),
        layers_16bit=tuple(name for name in deployment.layers_16bit if name not in foreign),
        weights_16bit=tuple(name for name in deployment.weights_16bit if name not in foreign),
        arm_times_us={name: time_us for name, time_us in deployment.arm_times_us.items() if name not in foreign},
    )


def _layer_names(graph: Graph) -> set[str]:
    """All that can name one of its layers: nodes, their outputs and submodules."""
    paths = [path.split(".") for path in {node.module_path for node in graph.nodes}]
    modules = {".".join(path[:depth]) for path in paths for depth in range(1, len(path) + 1)}
    return {node.name for node in graph.nodes} | graph.producers.keys() | modules
