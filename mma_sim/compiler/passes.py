"""From a Graph to its ExecutionPlan, in TIDL's own order: judge the nodes, partition them, then fuse."""

from dataclasses import replace

from mma_sim.compiler.added_layers import add_conversions, split_layers
from mma_sim.compiler.decomposition import decompose
from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.detection import fuse_detection_tail
from mma_sim.compiler.fusion import fuse
from mma_sim.compiler.memory import allocate_buffers
from mma_sim.compiler.normal_forms import normalise
from mma_sim.compiler.partition import partition
from mma_sim.compiler.plan import ExecutionPlan, PartBoundary
from mma_sim.compiler.precision import assign_precision
from mma_sim.compiler.support import fuse_supported_patterns, judge
from mma_sim.graphs.graph import Graph

WHOLE_NETWORK = PartBoundary()


def compile_graph(
    graph: Graph,
    deployment: Deployment,
    boundary: PartBoundary = WHOLE_NETWORK,
    *,
    all_on_c7x: bool = False,
    unlimited: bool = False,
) -> ExecutionPlan:
    """What TIDL would make of `graph`.

    `all_on_c7x` runs unsupported operators on the C7x too, as the MMANet paper's simulations did. The plan still lists
    them among its fallbacks. `unlimited` lifts TIDL's limits on the number of subgraphs and of their nodes.
    """
    fused = fuse_detection_tail(fuse_supported_patterns(graph, deployment), deployment)
    support = judge(fused, deployment)
    parts = partition(fused, replace(support, fallbacks={}) if all_on_c7x else support, deployment, unlimited=unlimited)
    segments = [fuse(decompose(normalise(part.graph)), part.subgraph, deployment) for part in parts.parts]
    segments = [add_conversions(split_layers(segment), boundary) for segment in segments]
    precision = assign_precision(segments, deployment)
    tasks = [task for segment in segments for task in allocate_buffers(segment, precision, deployment.target, boundary)]
    return ExecutionPlan(
        graph,
        deployment,
        tuple(tasks),
        {**support.fallbacks, **parts.past_the_limit},
        support.warnings,
        parts.node_subgraphs,
        parts.subgraph_count,
        parts.subgraphs_needed,
    )
