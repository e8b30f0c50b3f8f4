import random

import networkx
import pytest
import torch

import mma_sim
from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.partition import partition
from mma_sim.compiler.plan import CallTask
from mma_sim.compiler.support import SUBGRAPH_LIMIT, judge
from mma_sim.graphs.graph import Graph, Node, Tensor
from tests.compiler.builds import (
    IMAGE,
    ON_ARM,
    SAME,
    chain,
    conv,
    estimate_of,
    op,
)


def around_arm(net, x):
    first = SAME(net, x)
    return net.op("Add", first, ON_ARM(net, first))


def beside_arm(net, x):
    return net.op("Add", SAME(net, x), ON_ARM(net, x))


def two_heads(net, x):
    shared = ON_ARM(net, SAME(net, x))
    return SAME(net, shared), SAME(net, shared)


@pytest.mark.parametrize(
    ("build", "crossing_tensors"),
    [
        (SAME, [2]),
        (ON_ARM, []),
        (chain(SAME, ON_ARM), [2]),
        (chain(SAME, ON_ARM, ON_ARM, SAME), [2, 2]),
        (chain(ON_ARM, op("Reshape", [1, -1]), ON_ARM), []),
        (chain(SAME, op("Cast", to=10), op("Tanh")), [2, 2]),
        (around_arm, [2, 3]),
        (beside_arm, [3]),
        (two_heads, [2, 2, 2]),
    ],
)
def test_subgraphs_and_what_crosses(build, crossing_tensors):
    tasks = estimate_of(build).plan.tasks
    assert [len(task.crossing) for task in tasks if isinstance(task, CallTask)] == crossing_tensors


def test_the_sixteen_costliest_subgraphs_are_kept():
    assert not estimate_of(chain(*[SAME, ON_ARM] * 16)).plan.too_many_subgraphs
    cheap = conv((1, 1))
    estimate = estimate_of(chain(cheap, ON_ARM, *[SAME, ON_ARM] * 8, cheap, ON_ARM, *[SAME, ON_ARM] * 8))
    assert (estimate.subgraph_count, estimate.plan.subgraphs_needed) == (16, 18)
    convs = [layer for layer in estimate.layers if layer.op == "Conv"]
    assert [layer.subgraph for layer in convs] == [None, *range(8), None, *range(8, 16)]
    assert [why.rule for layer in convs for why in layer.fallbacks] == [SUBGRAPH_LIMIT] * 2


@pytest.mark.parametrize(("nodes", "lengths"), [(846, [846]), (847, [424, 423]), (1700, [567, 567, 566])])
def test_a_long_subgraph_is_split_evenly(nodes, lengths):
    subgraphs = [layer.subgraph for layer in estimate_of(chain(*[op("Tanh")] * nodes)).layers if layer.op == "Tanh"]
    assert [subgraphs.count(number) for number in sorted(set(subgraphs))] == lengths


def test_a_batch_norm_falls_back_with_its_convolution_only_where_an_exporter_would_fold_it():
    module = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 4), torch.nn.BatchNorm2d(8))
    assert mma_sim.estimate(module, IMAGE).subgraph_count == 0
    assert estimate_of(chain(conv((4, 4)), op("BatchNormalization", *[[1.0] * 8] * 4))).subgraph_count == 1


def random_graph(draw, count):
    tensors, nodes = [Tensor("0", (1, 4))], []
    share_on_arm, reach = draw.uniform(0.1, 0.5), draw.choice([3, 6, 30])
    for index in range(1, count):
        name = "Mod" if draw.random() < share_on_arm else draw.choice(["Add", "Add", "Identity"])
        inputs = tuple(draw.choices(tensors[-reach:], k=1 if name == "Identity" else 2))
        tensors.append(Tensor(str(index), (1, 4)))
        nodes.append(Node(str(index), name, inputs, (tensors[-1],)))
    read = {tensor for node in nodes for tensor in node.inputs}
    return Graph("random", (tensors[0],), tuple(tensor for tensor in tensors if tensor not in read), tuple(nodes))


@pytest.mark.parametrize("seed", range(100))
def test_random_partitions_are_connected_and_can_run_in_their_order(seed):
    draw, deployment = random.Random(seed), Deployment()
    graph = random_graph(draw, draw.choice([15, 40, 200]))
    parts = partition(graph, judge(graph, deployment), deployment).parts
    assert sorted(node.name for part in parts for node in part.graph.nodes) == sorted(node.name for node in graph.nodes)
    numbers = [part.subgraph for part in parts if part.subgraph is not None]
    assert numbers == list(range(len(numbers))) and len(numbers) <= 16
    passed_on = set(graph.inputs)
    for part in parts:
        assert passed_on >= set(part.graph.inputs)
        ready = set(part.graph.inputs)
        for node in part.graph.nodes:
            assert ready >= set(node.inputs)
            ready.update(node.outputs)
        passed_on.update(part.graph.outputs)
        if part.subgraph is not None:
            assert "Mod" not in [node.op for node in part.graph.nodes]
            assert len(parts) == 1 or networkx.is_weakly_connected(part.graph.to_networkx())
    assert passed_on >= set(graph.outputs)
