"""`mmasim deploy`."""

from pathlib import Path

import click

from mma_sim.analysis.budgets import Budget
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.options import FILE, MODEL, ModelOptions, deployment_options, format_option, model_options
from mma_sim.compiler.deployment import Deployment
from mma_sim.reports.deploy import deployed_rows, print_deployed
from mma_sim.reports.tables import print_result


@click.command()
@click.argument("model", type=MODEL)
@click.option("-o", "--output", type=FILE, required=True, metavar="DIR", help="The folder to write.")
@click.option("--uint8-input", is_flag=True, help="Take the image as uint8, and normalise it inside the model.")
@click.option("--mean", metavar="R,G,B", help="The mean pixel, 0 to 255. The input is (pixel - mean) * scale.")
@click.option("--scale", metavar="R,G,B", help="The scale in that formula, such as 1/255 or 1/58.4.")
@click.option("--uint8-labels", is_flag=True, help="End in ArgMax, and return uint8 labels in place of scores.")
@model_options
@deployment_options
@budget_options
@format_option
def command(
    model: str,
    output: Path,
    uint8_input: bool,
    mean: str | None,
    scale: str | None,
    uint8_labels: bool,
    model_options: ModelOptions,
    deployment: Deployment,
    budget: Budget | None,
    output_format: str,
) -> None:
    """Write a folder that TI's tools can compile: model.onnx, TIDL's options, and scripts to compile and time it.

    MODEL is an ONNX file with its weights, a built-in design, file.py:function, timm:NAME or a checkpoint.
    With a budget, a rewrite is left out if it would break a limit that MODEL meets.
    """
    from mma_sim.deploying import deploy  # with onnx and onnxruntime, which --help does not need

    result = deploy(
        model,
        output,
        target=deployment,
        uint8_input=uint8_input,
        mean=mean,
        scale=scale,
        uint8_labels=uint8_labels,
        budget=budget,
        **model_options.keywords,
    )
    print_result(output_format, result.to_dict(), deployed_rows(result), lambda: print_deployed(result))
