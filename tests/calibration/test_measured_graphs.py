"""The measured networks' shipped graphs are what their ONNX files hold."""

from mma_sim.calibration.measurements import GRAPHS_FOLDER, measured_graph, published_rows
from mma_sim.graphs.onnx_reader import read_onnx


def test_no_shipped_graph_is_stale(networks_folder):
    names = {row["network"] for row in published_rows("graphs")}
    assert {path.stem for path in GRAPHS_FOLDER.iterdir()} == names
    for name in sorted(names):
        shipped, read = measured_graph(name), read_onnx(networks_folder / f"{name}.onnx")
        is_current = (shipped, shipped.onnx_file, shipped.nodes_as_read) == (read, read.onnx_file, read.nodes_as_read)
        assert is_current, f"{name} is stale; run: make graphs"
