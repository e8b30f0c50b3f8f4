"""`mmasim plot`."""

from pathlib import Path

import click

from mma_sim.analysis.conv_choice import DEFAULT_BUDGET_MS
from mma_sim.analysis.depth import DEFAULT_MAX_CHANNELS, DEFAULT_SIZE, depth_curves
from mma_sim.commands.options import (
    MODEL,
    ModelOptions,
    deployment_option_group,
    deployment_options,
    model_options,
)
from mma_sim.commands.plot_outputs import check_outputs, outputs_option, write_outputs
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.errors import InputError
from mma_sim.reports.estimate import print_summary
from mma_sim.reports.plots import plot_depth, plot_layers, print_depth
from mma_sim.reports.tables import print_result

_format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "json", "csv"], case_sensitive=False),
    help="Print the numbers too.",
)


@click.group()
def command() -> None:
    """Draw each layer's time, or how many convolutions fit a time budget."""


@command.command()
@click.option(
    "--size", default=str(DEFAULT_SIZE), show_default=True, metavar="WIDTHxHEIGHT", help="The size of the feature maps."
)
@click.option(
    "--budget-ms", default=DEFAULT_BUDGET_MS, show_default=True, help="Count the convolutions that fit this time."
)
@click.option(
    "--max-channels", default=DEFAULT_MAX_CHANNELS, show_default=True, help="The largest channel count to draw."
)
@deployment_option_group("target", "tidl", "timing", "bits")
@outputs_option
@_format_option
def depth(
    size: str,
    budget_ms: float,
    max_channels: int,
    deployment: Deployment,
    outputs: tuple[Path, ...],
    output_format: str | None,
) -> None:
    """How many 3x3 convolutions fit a time budget, by their channels and their form: standard or separable."""
    _check(outputs, output_format)
    curves = depth_curves(size, budget_ms, max_channels=max_channels, target=deployment)
    write_outputs(outputs, lambda: plot_depth(curves), curves.rows, curves.deployment.target.source_files)
    if output_format:
        print_result(output_format, curves.to_dict(), curves.rows, lambda: print_depth(curves))


@command.command()
@click.argument("model", type=MODEL)
@model_options
@deployment_options
@outputs_option
@_format_option
def layers(
    model: str,
    model_options: ModelOptions,
    deployment: Deployment,
    outputs: tuple[Path, ...],
    output_format: str | None,
) -> None:
    """What each of MODEL's layers adds to the latency, and how full the on-chip L3 memory is at each."""
    _check(outputs, output_format)
    estimate = estimate_graph(model_options.load(model), deployment)
    document = estimate.to_dict()
    rows = [
        {"number": number, **row, "live_bytes": layer.live_bytes}
        for number, (row, layer) in enumerate(zip(document["layers"], estimate.layers, strict=True), 1)
    ]
    write_outputs(
        outputs, lambda: plot_layers(estimate), rows, estimate.graph.source_files + deployment.target.source_files
    )
    if output_format:
        print_result(
            output_format, document | {"layers": rows}, rows, lambda: print_summary(estimate, every_layer=True)
        )


def _check(outputs: tuple[Path, ...], output_format: str | None) -> None:
    if not outputs and not output_format:
        raise InputError("name the plot's file, as in -o plot.png, or print its numbers with --format csv")
    check_outputs(outputs)
