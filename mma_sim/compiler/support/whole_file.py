"""What stops TIDL from compiling a file at all."""

from dataclasses import dataclass

from mma_sim.compiler.deployment import Deployment
from mma_sim.graphs.graph import Graph

_INPUT_TYPES = ("float32", "uint8", "int32", "int64")


@dataclass(frozen=True)
class FileProblem:
    rule: str
    problem: str
    remedy: str


def file_problems(graph: Graph, deployment: Deployment) -> tuple[FileProblem, ...]:
    return tuple(
        FileProblem("input-type", f"the input '{tensor.name}' is {tensor.dtype}", "export the network in float32")
        for tensor in graph.inputs
        if tensor.dtype not in _INPUT_TYPES
    )
