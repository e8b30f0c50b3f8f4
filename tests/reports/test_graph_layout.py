import pytest

import mma_sim
from mma_sim.reports.page.graph_layout import lay_out
from tests.reports.networks import deep_network, dense_network, small_network


def test_branches_share_a_column_and_join_in_the_first_lane(tmp_path):
    vertices = lay_out(mma_sim.estimate(small_network(tmp_path)))
    assert [vertex.column for vertex in vertices] == [1, 2, 3, 3, 4, 5, 6, 7, 8, 9, 0]
    assert [vertex.lane for vertex in vertices] == [0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0]
    # The chain runs on through each conversion, and through the layer on the Arm cores.
    assert [vertex.sources for vertex in vertices] == [
        (10,),
        (0,),
        (1,),
        (1,),
        (2, 3),
        (4,),
        (5,),
        (6,),
        (7,),
        (8,),
        (),
    ]


def test_a_residual_chain_needs_two_lanes(tmp_path):
    assert {vertex.lane for vertex in lay_out(mma_sim.estimate(deep_network(tmp_path, 40)))} == {0, 1}


@pytest.mark.parametrize("model", ["mmanet", "espnetv2", "dense"])
def test_no_edge_runs_through_a_layer(tmp_path, model):
    vertices = lay_out(mma_sim.estimate(dense_network(tmp_path, 30) if model == "dense" else model))
    cells = [(column, each.lane) for each in vertices for column in range(each.column, each.last_column + 1)]
    assert len(cells) == len(set(cells))
    assert [vertex.column for vertex in vertices if not vertex.sources] == [0]  # only the input
    for vertex in vertices:
        for source in vertex.sources:
            assert vertices[source].column < vertex.column <= vertices[source].last_column + 1
