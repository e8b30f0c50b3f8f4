"""Rewrites the designs' shipped graphs from the PyTorch code: `python -m mma_sim.designs.regenerate`."""

import torch

from mma_sim.designs import GRAPHS_FOLDER, SHIPPED_GRAPHS, build_design
from mma_sim.designs.templates import TEMPLATE_CLASSES, TEMPLATE_SHAPE
from mma_sim.files import write_text
from mma_sim.graphs.capture import capture_module
from mma_sim.graphs.graph_file import graph_to_text


def template_text(name: str) -> str:
    """What the file of the shipped graph `name` must hold."""
    design, options = SHIPPED_GRAPHS[name]
    with torch.device("meta"):
        module = build_design(design, {**options, "classes": TEMPLATE_CLASSES})
    return graph_to_text(capture_module(module, {"": TEMPLATE_SHAPE}, name))


if __name__ == "__main__":
    for graph_name in SHIPPED_GRAPHS:
        write_text(GRAPHS_FOLDER / f"{graph_name}.jsonl", template_text(graph_name))
