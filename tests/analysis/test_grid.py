import pytest

import mma_sim
from mma_sim.analysis.grid import EstimateGrid
from tests.small_models import chain


@pytest.fixture
def grid(tmp_path):
    """Chains of one and of three layers, and a file that is missing, at two precisions."""

    def read(point):
        path = tmp_path / f"{point['layers']}.onnx"
        return mma_sim.load_graph(path if point["layers"] == 2 else chain(path, point["layers"])), mma_sim.Deployment()

    return EstimateGrid({"bits": (16, 8), "layers": (1, 2, 3)}, read)


def test_points_keep_the_grids_order_and_a_failed_read_is_reported_once(grid):
    failed = []
    kept = grid.estimate_all(lambda _, each: (each.bits, each.layer_count), lambda point, _: failed.append(point))
    assert kept == [(16, 1), (16, 3), (8, 1), (8, 3)]
    assert failed == [{"layers": 2}]
    with pytest.raises(mma_sim.InputError, match=r"2\.onnx"):
        grid.estimate_all(lambda _, each: each)


def test_one_point_is_found_by_its_position(grid):
    point = grid.point_at((0, 2))
    assert (grid.shape, point, grid.position_of(point)) == ((2, 3), {"bits": 16, "layers": 3}, (0, 2))
    assert (grid.estimate_at(point).bits, grid.estimate_at(point).layer_count) == (16, 3)
