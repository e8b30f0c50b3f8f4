"""The steps for an ONNX model with weights: rewrite it, lower it to the release's opset, check it, and write it."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from mma_sim.analysis.optimizer.results import Optimization
from mma_sim.analysis.optimizer.selection import RewriteSelection
from mma_sim.compiler.support.deny_list import names_something
from mma_sim.cost_models.results import Estimate
from mma_sim.files import atomic_output
from mma_sim.graphs.graph import Graph, Node
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.onnx.agreement import check_agreement
from mma_sim.transforms.onnx.editable_model import EditableModel
from mma_sim.transforms.onnx.lowering import lowered


def rewrite_model(
    before: Estimate, file: EditableModel, selection: RewriteSelection, output: Path | None
) -> Optimization:
    """Rewrite, lower, check and write. Rewrites come first: unlike lowering, they know the forms that TIDL fuses."""
    after = selection.rewrite(before, file)
    model, lowering = lowered(file.finished(), before.deployment.release)
    after = _estimate_as(after, file.graph_of(model))
    if lowering.decomposed_ops:  # their parts may have rewrites of their own
        second = EditableModel(after.graph, model)
        after = selection.rewrite(after, second)
        model = second.finished()
        after = _estimate_as(after, second.graph_of(model))
    content = model.SerializeToString()
    if model is file.source:
        model, max_error = deepcopy(model), 0.0  # the source may be the caller's
    else:
        max_error = check_agreement(file.source, content, before.graph, file.whole_file)
    if output is not None:
        with atomic_output(output, file.source_files) as scratch:
            scratch.write_bytes(content)
    return Optimization(
        before,
        after,
        selection.rewrites,
        selection.skipped(after),
        model=model,
        lowering=lowering,
        max_error=max_error,
        path=output,
    )


def _estimate_as(old: Estimate, graph: Graph) -> Estimate:
    """The estimate of `graph`, in which lowering may have replaced some of `old`'s nodes with several.

    A deployment setting that named such a node now applies to its replacements.
    """
    replacements, was_denied = _replacements(old.graph, graph), IndexedNetwork(old).is_denied
    deny = [entry for entry in old.deployment.deny if names_something(entry, graph, old.deployment)]
    deny += (node.name for edit in replacements if was_denied(edit.removed[0]) for node in edit.added)
    plan = replace(old.plan, deployment=replace(old.deployment, deny=tuple(deny)))
    return IndexedNetwork(replace(old, plan=plan)).estimate_of(graph, replacements)


def _replacements(old: Graph, new: Graph) -> list[Edit]:
    """Lowering names each new node after the one that it replaces: `gelu/Erf`."""
    old_nodes, new_names = {node.name: node for node in old.nodes}, {node.name for node in new.nodes}
    successors: dict[str, list[Node]] = {}
    for node in new.nodes:
        name = node.name
        while name and name not in old_nodes:
            name = name.rpartition("/")[0]
        if name and name not in new_names:
            successors.setdefault(name, []).append(node)
    return [Edit("lowered", name, (old_nodes[name],), tuple(nodes)) for name, nodes in successors.items()]
