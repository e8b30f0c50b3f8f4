"""What `optimize` did, for the terminal."""

import shlex
from collections.abc import Iterable, Iterator

from mma_sim.analysis.optimizer.results import Optimization
from mma_sim.reports.advice import names_text, print_matches, print_suggestions, state_text
from mma_sim.reports.phrases import counted, kb_text
from mma_sim.reports.summary import title
from mma_sim.reports.tables import print_line, print_paragraph
from mma_sim.reports.verdicts import budget_text, conclusion
from mma_sim.transforms.onnx.versions import Lowering, Versions

_LABEL_WIDTH = 9
_NAMED_OPTIONS = {"layers_16bit": "--layers-16bit", "weights_16bit": "--weights-16bit", "deny": "--deny"}


def print_optimization(result: Optimization, every_layer: bool) -> None:
    print_line(title(result.before))
    print_line()
    if result.rewrites:
        print_line("Rewrites, each of which keeps the outputs the same")
        print_suggestions(result.rewrites, result.before, with_kind=False, every_layer=every_layer)
        for number, rewrite in enumerate(result.rewrites if every_layer else (), 1):
            print_matches(f"{number}. ", rewrite.how, rewrite.sites, every_layer)
    elif result.skipped:
        print_line("No rewrite was made. `mmasim advise` also ranks changes that need retraining.")
    else:
        print_line("No rewrite is predicted to save time. `mmasim advise` also ranks changes that need retraining.")
    print_line()
    for label, text in _findings(result, every_layer):
        print_paragraph(text, f"{label}:".ljust(_LABEL_WIDTH))
    if result.verdict is not None and result.verdict_before is not None:
        print_line()
        print_paragraph(f"{budget_text(result.verdict.budgets[0])} Before: {result.verdict_before.summary}.")
        print_paragraph(conclusion(result.verdict), f"{result.verdict.result.upper()}: ")


def _findings(result: Optimization, every_layer: bool) -> Iterator[tuple[str, str]]:
    is_changed = bool(result.rewrites or (result.lowering and result.lowering.changes_model))
    if is_changed:
        yield "Before", state_text(result.before)
        yield "After", state_text(result.after)
    else:
        yield "Now", state_text(result.before)
    if result.after.weight_bytes > result.before.weight_bytes:
        yield "Weights", _growth_text(result)
    for reason, layers in _by_reason((item.layer, item.reason) for item in result.skipped).items():
        yield "Skipped", f"{names_text(layers, every_layer)}: {reason}."
    if result.lowering:
        yield from _lowering_findings(result.lowering, result.before.deployment.release.title, every_layer)
    if result.has_weights and (options := _renamed_options(result)):
        yield "Names", f"some layers that you named were replaced. For the new model, give {options}"
    if is_changed and result.max_error is not None:
        finding = f"match, with a relative error of {result.max_error:.1g}" if result.max_error else "are the same"
        yield "Checked", f"in ONNX Runtime, the two models' outputs {finding}."
    elif is_changed:
        yield "Note", "the model has no weights to rewrite, so this is only the predicted saving."


def _growth_text(result: Optimization) -> str:
    old_bytes, new_bytes = result.before.weight_bytes, result.after.weight_bytes
    share = f" ({new_bytes / old_bytes - 1:.1%})" if old_bytes else ""
    text = f"they grow by {kb_text(new_bytes - old_bytes)}{share}, to {kb_text(new_bytes)} on the C7x."
    has_limit = result.verdict is not None and any(item.budget == "weights" for item in result.verdict.checks)
    return text if has_limit else f"{text} To cap them, give --max-weight-kb or --max-weight-share."


def _lowering_findings(lowering: Lowering, release: str, every_layer: bool) -> Iterator[tuple[str, str]]:
    if lowering.after != lowering.before:
        old, new = _versions_text(lowering.before), _versions_text(lowering.after)
        text = f"lowered from {old} to {new}, which {release} supports."
        decomposed = f" Written as simpler operators: {', '.join(lowering.decomposed_ops)}."
        yield "Opset", text + decomposed * bool(lowering.decomposed_ops)
    if lowering.obstacles:
        yield "Problem", f"the model stays at {_versions_text(lowering.before)}, so {release} cannot read it."
    for reason, nodes in _by_reason((f"{item.node} ({item.op})", item.reason) for item in lowering.obstacles).items():
        yield "Because", f"{names_text(nodes, every_layer)}: {reason}."
    if lowering.allowzero_removed:
        yield "Removed", f"allowzero=1 from {counted(lowering.allowzero_removed, 'Reshape')}, where it had no effect."


def _versions_text(versions: Versions) -> str:
    return f"opset {versions.opset} (IR version {versions.ir_version})"


def _renamed_options(result: Optimization) -> str:
    """The options for the new model, in place of those that name something which it no longer has."""
    old_names, new_names = (
        {name for node in estimate.graph.nodes for name in (node.name, node.op, *(out.name for out in node.outputs))}
        for estimate in (result.before, result.after)
    )
    options = []
    for key, option in _NAMED_OPTIONS.items():
        given, now = getattr(result.before.deployment, key), getattr(result.after.deployment, key)
        if now and (len(now) > len(given) or any(name in old_names and name not in new_names for name in given)):
            options.append(f"{option} {shlex.quote(','.join(now))}")
    return " ".join(options)


def _by_reason(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name, reason in dict.fromkeys(pairs):
        names.setdefault(reason, []).append(name)
    return names
