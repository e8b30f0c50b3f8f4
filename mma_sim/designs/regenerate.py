"""Rewrites the shipped graphs from the PyTorch code: `python -m mma_sim.designs.regenerate`."""

import torch

from mma_sim.designs import DEFAULT_SIZE, GRAPHS_FOLDER, SHIPPED_GRAPHS, build_design
from mma_sim.files import write_text
from mma_sim.graphs.capture import capture_module
from mma_sim.graphs.graph import Graph
from mma_sim.graphs.graph_file import graph_to_text


def captured_graph(name: str) -> Graph:
    """What `shipped_graph(name)` must equal."""
    with torch.device("meta"):
        module = build_design(*SHIPPED_GRAPHS[name])
    return capture_module(module, {"": (1, 3, DEFAULT_SIZE.height, DEFAULT_SIZE.width)}, name)


if __name__ == "__main__":
    for graph_name in SHIPPED_GRAPHS:
        write_text(GRAPHS_FOLDER / f"{graph_name}.jsonl", graph_to_text(captured_graph(graph_name)))
