"""Names that tell models apart."""

from collections import Counter
from collections.abc import Sequence

from mma_sim.graphs.graph import Graph


def distinct_names(graphs: Sequence[Graph], marks: Sequence[str] = ()) -> list[str]:
    """Each graph's name; where names are shared, its file's path; and where those are too, its mark or its number."""
    uses = Counter(graph.name for graph in graphs)
    names = [
        str(graph.source_files[0]) if uses[graph.name] > 1 and graph.source_files else graph.name for graph in graphs
    ]
    uses, marks = Counter(names), marks or [f"#{number}" for number in range(1, len(names) + 1)]
    return [f"{name} {mark}" if uses[name] > 1 else name for name, mark in zip(names, marks, strict=True)]
