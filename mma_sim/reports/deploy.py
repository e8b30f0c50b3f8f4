"""What `mmasim deploy` wrote, for the terminal."""

import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mma_sim.cost_models.results import Estimate
from mma_sim.graphs.graph import Tensor
from mma_sim.reports.advice import matches_text
from mma_sim.reports.findings import finding_lines
from mma_sim.reports.phrases import counted, kb_text, likely_text, listed, time_text
from mma_sim.reports.tables import TableRow, paragraph_lines, print_lines
from mma_sim.reports.text import shape_text
from mma_sim.reports.verdicts import conclusion

if TYPE_CHECKING:
    from mma_sim.deploying.results import DeployedModel
    from mma_sim.transforms.pixels import PixelScaling

_LABEL_WIDTH = 16
_MOST_NODES_NAMED = 30  # past it, fallbacks are named and timed by their cause


def deployed_rows(result: "DeployedModel") -> list[TableRow]:
    """The totals before and after."""
    return [{"stage": "before", **result.before.totals()}, {"stage": "after", **result.after.totals()}]


def print_deployed(result: "DeployedModel") -> None:
    after, verdict = result.after, result.verdict
    sections = [
        [f"{result.before.model} for {after.target}, {after.deployment.release.title}, {after.bits}-bit"],
        [line for label, text in _facts(result) for line in paragraph_lines(text, label.ljust(_LABEL_WIDTH))],
        finding_lines(after, in_full=0 < len(after.plan.fallbacks) <= _MOST_NODES_NAMED),
        paragraph_lines(conclusion(verdict), f"{verdict.result.upper()}: ") if verdict else [],
        [line for note in result.notes for line in paragraph_lines(note, "Note: ")],
        _next_step(result),
    ]
    print_lines([line for section in sections if section for line in ("", *section)][1:])


def _facts(result: "DeployedModel") -> Iterator[tuple[str, str]]:
    after = result.after
    yield "Wrote", f"{result.folder}: {', '.join(result.files)}"
    yield "Model", f"opset {result.opset}; matches the original in ONNX Runtime (relative error {result.max_error:.1g})"
    yield "Input", _tensors(after.graph.inputs)
    if result.normalisation:
        is_in_model = any(saving.chosen and saving.option == "uint8_input" for saving in result.savings)
        applier = "The model" if is_in_model else "Your application"
        yield "", f"{applier} computes {_formula(result.normalisation)}, with pixels from 0 to 255"
    if detector := result.detector:
        strides = ", ".join(str(level.stride) for level in detector.levels)
        classes = "1 class" if detector.classes == 1 else f"{detector.classes:,} classes"
        yield "Detector", f"{detector.family} heads, {classes}, strides {strides}"
        yield "", "TIDL's detection layer returns a list of boxes in place of the model's own output"
    else:
        yield "Output", _tensors(after.outputs)
    yield "Latency before", _latency(result.before)
    yield "Latency after", _latency(after)
    if after.weight_bytes > result.before.weight_bytes:
        yield "Weights", f"{kb_text(after.weight_bytes)} on the C7x, up from {kb_text(result.before.weight_bytes)}"
    for index, rewrite in enumerate(result.rewrites):
        matches = matches_text(len(rewrite.sites))
        yield (
            "" if index else "Rewrites",
            f"{rewrite.title} ({matches}): {_change(rewrite.call_saving_us, is_made=True)}",
        )
    for index, saving in enumerate(result.savings):
        yield (
            "" if index else "Options",
            f"--{saving.option.replace('_', '-')} {_change(saving.saving_us, saving.chosen)}",
        )


def _tensors(tensors: Sequence[Tensor]) -> str:
    return listed([f"{tensor.name} {shape_text(tensor.shape)} {tensor.dtype}" for tensor in tensors])


def _formula(normalisation: "PixelScaling") -> str:
    mean, scale = (", ".join(f"{value:.6g}" for value in values) for values in normalisation)
    return f"(pixel - [{mean}]) * [{scale}]"


def _latency(estimate: Estimate) -> str:
    on_arm = sum(layer.on_arm for layer in estimate.layers)
    place = f"{counted(on_arm, 'layer')} on the Arm cores" if on_arm else "all on the C7x"
    return f"{likely_text(estimate.call_time_us, estimate.call_time_interval_us, estimate.complete)}, {place}"


def _change(saving_us: float, is_made: bool) -> str:
    verb = "save" if saving_us >= 0 else "cost"
    return f"{f'{verb}s' if is_made else f'would {verb}'} {time_text(abs(saving_us))}"


def _next_step(result: "DeployedModel") -> list[str]:
    script = shlex.quote(str(result.folder / "compile_model.py"))
    frames = "IMAGE_FOLDER" if result.takes_images else "NPZ_FOLDER"
    return ["Next, on a PC with TI's edgeai-tidl-tools:", f"  python3 {script} {frames}"]
