"""mmasim evaluate"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mma_sim.commands.options import FILE, format_option, target_option, tidl_option
from mma_sim.commands.training_options import data_option, function_option, run_size_option
from mma_sim.errors import require_extra
from mma_sim.reports.phrases import likely_text, time_text
from mma_sim.reports.tables import Column, print_line, print_paragraph, print_result, print_table

if TYPE_CHECKING:
    from mma_sim.training.evaluation import Evaluation

_HEADINGS = {"iou": "IoU", "precision": "Precision", "recall": "Recall", "f1": "F1"}


@click.command()
@click.argument("checkpoint", type=FILE)
@data_option(required=True)
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"], case_sensitive=False),
    default="val",
    show_default=True,
    help="Which images to score.",
)
@run_size_option
@target_option
@tidl_option
@click.option("--8bit/--no-8bit", "quantized", default=True, help="Also score with 8-bit weights and activations.")
@function_option
@format_option
def command(
    checkpoint: Path,
    data: Path,
    split: str,
    size: str | None,
    target: str,
    tidl: str,
    quantized: bool,
    model: str | None,
    output_format: str,
) -> None:
    """Score CHECKPOINT, a .pt file or a run's folder: IoU, precision, recall and F1, beside its latency."""
    require_extra("train", "Evaluation")
    from mma_sim.training.evaluation import evaluate

    result = evaluate(checkpoint, data, split, size=size, target=target, tidl=tidl, quantized=quantized, model=model)
    print_result(output_format, result.to_dict(), result.to_rows(), lambda: _print_terminal(result))


def _print_terminal(result: "Evaluation") -> None:
    columns = [Column("class", "Class"), *(Column(key, heading, ".1f") for key, heading in _HEADINGS.items())]
    scores = f"mIoU {result.accuracy.miou:.1f}% in float"
    if result.accuracy_8bit:
        columns += [Column(f"{key}_8bit", f"8-bit {heading}", ".1f") for key, heading in _HEADINGS.items()]
        scores += f", {result.accuracy_8bit.miou:.1f}% at 8 bits"
    print_table(columns, result.to_rows(), f"Accuracy in % on {result.images} {result.split} images")
    estimate = result.estimate
    latency = likely_text(estimate.call_time_us, estimate.call_time_interval_us, estimate.complete)
    print_line()
    print_line(f"{scores}.")
    print_paragraph(
        f"Predicted latency up to the class scores, at {result.size} on {estimate.target} with TIDL {estimate.tidl}: "
        f"{latency}, of which {time_text(estimate.board_time_us)} is board time."
    )
