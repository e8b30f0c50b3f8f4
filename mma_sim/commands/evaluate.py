"""mmasim evaluate"""

from pathlib import Path

import click

from mma_sim.commands.options import FILE, ModelOptions, deployment_options, format_option, model_option_group
from mma_sim.commands.training_options import data_option
from mma_sim.compiler.deployment import Deployment
from mma_sim.errors import require_extra
from mma_sim.reports.evaluation import print_evaluation
from mma_sim.reports.tables import print_result


@click.command()
@click.argument("checkpoint", type=FILE)
@data_option(required=True)
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"], case_sensitive=False),
    help="Which images to score.  [default: val, or all of a folder without splits that it was not trained on]",
)
@model_option_group("size", "function")
@deployment_options
@click.option("--8bit/--no-8bit", "quantized", default=True, help="Also score the network as the SoC quantises it.")
@click.option(
    "--suggest-16bit/--no-suggest-16bit",
    default=True,
    help="Name the layers that gain most from 16 bits for their time.",
)
@format_option
def command(
    checkpoint: Path,
    data: Path,
    split: str | None,
    model_options: ModelOptions,
    deployment: Deployment,
    quantized: bool,
    suggest_16bit: bool,
    output_format: str,
) -> None:
    """Score CHECKPOINT, a .pt file or a run's folder: IoU, precision, recall and F1, beside its latency."""
    require_extra("train", "Evaluation")
    from mma_sim.training.evaluation import evaluate

    result = evaluate(
        checkpoint,
        data,
        split,
        target=deployment,
        quantized=quantized,
        suggest_16bit=suggest_16bit,
        **model_options.keywords,
    )
    print_result(output_format, result.to_dict(), result.to_rows(), lambda: print_evaluation(result))
