"""Names that tell models apart."""

from collections import Counter
from collections.abc import Sequence

from mma_sim.graphs.graph import Graph


def distinct_names(graphs: Sequence[Graph]) -> list[str]:
    """Each graph's name; where names are shared, its file's path; and where those are too, a number as well."""
    uses = Counter(graph.name for graph in graphs)
    names = [
        str(graph.source_files[0]) if uses[graph.name] > 1 and graph.source_files else graph.name for graph in graphs
    ]
    uses = Counter(names)
    return [f"{name} #{number}" if uses[name] > 1 else name for number, name in enumerate(names, 1)]
