"""A checkpoint's scores on the terminal."""

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.results import Estimate
from mma_sim.reports.phrases import likely_text, time_text
from mma_sim.reports.tables import Column, print_line, print_paragraph, print_table

if TYPE_CHECKING:
    from mma_sim.training.evaluation import Evaluation, MixedPrecision

_HEADINGS = {"iou": "IoU", "precision": "Precision", "recall": "Recall", "f1": "F1"}
_GAIN_COLUMNS = (
    Column("name", "Layer"),
    Column("error_share", "Share of the rounding error", ".0%"),
    Column("added_board_time_us", "Board time added, us", ",.1f"),
)
_NOTABLE_MIOU_POINTS = 0.1


def print_evaluation(result: "Evaluation") -> None:
    estimate, quantized = result.estimate, result.accuracy_8bit or result.accuracy_16bit
    columns = [Column("class", "Class"), *(Column(key, heading, ".1f") for key, heading in _HEADINGS.items())]
    scores = f"mIoU {result.accuracy.miou:.1f}% in float"
    if quantized:
        bits = estimate.bits
        columns += [Column(f"{key}_{bits}bit", f"{bits}-bit {heading}", ".1f") for key, heading in _HEADINGS.items()]
        scores += f", {quantized.miou:.1f}% {_precision_text(estimate.deployment)}"
    images = f"all {result.images}" if result.split == "all" else f"{result.images} {result.split}"
    print_table(columns, result.to_rows(), f"Accuracy in % on {images} images")
    latency = likely_text(estimate.call_time_us, estimate.call_time_interval_us, estimate.complete)
    print_line()
    print_paragraph(f"{scores}.")
    print_paragraph(
        f"Predicted latency up to the class scores, at {result.size} on {estimate.target} with TIDL {estimate.tidl}: "
        f"{latency}, of which {time_text(estimate.board_time_us)} is board time."
    )
    if result.mixed_precision and quantized:
        _print_mixed_precision(result.mixed_precision, quantized.miou, estimate)


def _precision_text(deployment: Deployment) -> str:
    is_mixed = deployment.bits == 8 and (deployment.layers_16bit or deployment.weights_16bit)
    style = "asymmetric" if deployment.target.asymmetric else "symmetric"
    return (
        f"at {deployment.bits} bits{' and 16 for the layers given' if is_mixed else ''} "
        f"(a simulation of the {deployment.target.name}'s {style} quantisation)"
    )


def _print_mixed_precision(mixed: "MixedPrecision", miou_before: float, before: Estimate) -> None:
    print_line()
    print_table(_GAIN_COLUMNS, map(asdict, mixed.layers), "Layers that gain most from 16 bits for their time")
    gain, added_share = mixed.accuracy.miou - miou_before, mixed.estimate.board_time_us / before.board_time_us - 1
    print_line()
    print_paragraph(
        f"With these at 16 bits, mIoU is {mixed.accuracy.miou:.1f}% ({gain:+.1f} points) and board time is "
        f"{time_text(mixed.estimate.board_time_us)} ({added_share:+.0%})."
    )
    print_line("For mmasim deploy:" if gain >= _NOTABLE_MIOU_POINTS else "That is no real gain, but to deploy it so:")
    print_line(f"  --layers-16bit {shlex.quote(','.join(mixed.layers_16bit))}")
