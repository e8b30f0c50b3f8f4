import pytest

import mma_sim
from mma_sim.graphs.cutting import cut_graph
from mma_sim.graphs.graph import Graph, Node, Tensor


@pytest.fixture
def graph():
    """stem -> (block.left, block.right) -> join -> head, where `block2` reads the stem too."""
    maps = {"x": Tensor("x", (1, 4, 8, 8))}
    nodes = []
    for name, module, *sources in (
        ("stem", "stem", "x"),
        ("left", "block.left", "stem_out"),
        ("right", "block.right", "stem_out"),
        ("join", "block", "left_out", "right_out"),
        ("head", "head", "join_out"),
        ("side", "block2", "stem_out"),
    ):
        result = maps[f"{name}_out"] = Tensor(f"{name}_out", (1, 4, 8, 8))
        op = "Tanh" if len(sources) == 1 else "Add"
        nodes.append(Node(name, op, tuple(maps[source] for source in sources), (result,), module_path=module))
    return Graph("test", (maps["x"],), (maps["head_out"], maps["side_out"]), tuple(nodes))


@pytest.mark.parametrize(
    ("start", "end", "inputs", "nodes", "outputs"),
    [
        ("", "left", "x", "stem left", "left_out"),
        ("", "left_out right", "x", "stem left right", "left_out right_out"),
        ("join", "", "left_out right_out", "join head", "head_out"),
        ("stem_out", "join", "stem_out", "left right join", "join_out"),
        ("left", "head", "stem_out right_out", "left join head", "head_out"),
        ("block", "block", "stem_out", "left right join", "join_out"),
        ("block.left", "block.left", "stem_out", "left", "left_out"),
        ("x", "", "x", "stem left right join head side", "head_out side_out"),
    ],
)
def test_cuts(graph, start, end, inputs, nodes, outputs):
    part = cut_graph(graph, start.split(), end.split())
    names = [" ".join(item.name for item in items) for items in (part.inputs, part.nodes, part.outputs)]
    assert names == [inputs, nodes, outputs]


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("", "haed", "did you mean 'head'"),
        ("head", "stem", "nothing lies between 'head' and 'stem'"),
        ("left side", "head", "nothing lies between 'side' and 'head'"),
        ("head_out", "", "nothing follows 'head_out'"),
        ("", "x", "nothing lies between the input and 'x'"),
    ],
)
def test_bad_cuts_name_the_cause(graph, start, end, message):
    with pytest.raises(mma_sim.InputError, match=message):
        cut_graph(graph, start.split(), end.split())


def test_two_parts_hold_all_the_work():
    whole, first = mma_sim.estimate("mmanet"), mma_sim.estimate("mmanet", end="entry")
    second = mma_sim.estimate("mmanet", start=first.outputs[0].name)
    assert first.macs == 320 * 240 * 16 * 3 * 9
    assert first.macs + second.macs == whole.macs
