"""The dense layers that first read a tensor. They can be refitted, so a change's damage is measured at their inputs."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mma_sim.adapting.recovery.outputs import random_projection
from mma_sim.adapting.recovery.pairing import single_runs
from mma_sim.adapting.recovery.running import WEIGHTED, channels_last, run
from mma_sim.adapting.recovery.samples import Batch
from mma_sim.graphs.graph import Graph
from mma_sim.transforms.edits.widths import channels_of

DENSE_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class ChangeReach(NamedTuple):
    """Where a change to some tensors is next seen."""

    readers: set[tuple[str, int]]  # each layer's path, and the first of its input channels that the tensors give
    reaches_output: bool


def dense_layers(module: nn.Module, batch: Batch) -> dict[str, Any]:
    """The layers that mix all their input channels and run once, by path."""
    layers = {path: each.module for path, each in single_runs(module, batch).items()}
    return {
        path: layer
        for path, layer in layers.items()
        if isinstance(layer, WEIGHTED) and getattr(layer, "groups", 1) == 1
    }


def reach_of(graph: Graph, names: Iterable[str], layers: Mapping[str, nn.Module]) -> ChangeReach:
    pending = [(name, 0) for name in names]
    seen, readers = set(pending), set()
    while pending:
        name, offset = pending.pop()
        for node in graph.consumers.get(name, ()):
            if node.op in DENSE_OPS and node.module_path in layers:
                readers.add((node.module_path, offset))
                continue
            shift = 0
            if node.op == "Concat" and node.attributes["axis"] == 1:
                before = node.inputs[: [tensor.name for tensor in node.inputs].index(name)]
                shift = sum(map(channels_of, before))
            following = {(tensor.name, offset + shift) for tensor in node.outputs} - seen
            seen |= following
            pending += following
    return ChangeReach(readers, any(name in graph.output_names for name, _ in seen))


def inputs_and_gradients(
    module: nn.Module, layers: Mapping[str, nn.Module], batch: Batch, probes: int, generator: torch.Generator
) -> Iterator[dict[str, tuple[Tensor, Tensor]]]:
    """For each of `probes` random projections of the outputs: each layer's input, and the gradient through that layer.

    Both are samples x positions x channels.
    """
    inputs: dict[str, Tensor] = {}

    def own_input(path: str) -> Any:
        def hook(layer: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
            if not args:
                return None
            inputs[path] = args[0].clone().requires_grad_()
            return inputs[path], *args[1:]

        return hook

    hooks = [layer.register_forward_pre_hook(own_input(path)) for path, layer in layers.items()]
    try:
        outputs = run(module, batch, with_gradients=True)
    finally:
        for hook in hooks:
            hook.remove()
    for _ in range(probes):
        with torch.enable_grad():
            projection = random_projection(outputs, generator)
        if not projection.requires_grad:
            return
        gradients = torch.autograd.grad(projection, list(inputs.values()), retain_graph=True, materialize_grads=True)
        yield {
            path: (as_rows(layers[path], source.detach()), as_rows(layers[path], gradient))
            for (path, source), gradient in zip(inputs.items(), gradients, strict=True)
        }


def as_rows(layer: nn.Module, features: Tensor) -> Tensor:
    features = channels_last(layer, features)
    return features.reshape(len(features), -1, features.shape[-1]).float()
