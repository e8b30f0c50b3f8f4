"""`mmasim sweep`."""

from pathlib import Path

import click

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.sweep_grid import MAX_POINTS, read_grid
from mma_sim.analysis.sweeps import sweep
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.options import (
    FILE,
    MODEL,
    ModelOptions,
    deployment_options,
    format_option,
    model_options,
)
from mma_sim.compiler.deployment import Deployment
from mma_sim.parsing import assignments
from mma_sim.reports.figures import check_figure_path
from mma_sim.reports.sweep_plot import check_curve_count, plot_sweep
from mma_sim.reports.sweep_table import print_sweep
from mma_sim.reports.tables import print_message, print_result


@click.command()
@click.argument("model", type=MODEL)
@click.option(
    "--vary",
    multiple=True,
    metavar="NAME=VALUES",
    help=f"Vary size, input-shape, bits, target, tidl or a design's option. Repeat it; {MAX_POINTS:,} points at most.",
)
@click.option("-o", "--output", type=FILE, help="Also draw the sweep, as PNG, SVG or PDF.")
@model_options
@deployment_options
@budget_options
@format_option
def command(
    model: str,
    vary: tuple[str, ...],
    output: Path | None,
    model_options: ModelOptions,
    deployment: Deployment,
    budget: Budget | None,
    output_format: str,
) -> None:
    """Estimate MODEL at every combination of some settings, and check each against any budget.

    \b
    mmasim sweep mmanet --vary level3_modules=8..32:8 --vary level3_channels=48,64,96 -o sweep.png
    mmasim sweep model.onnx --vary target=all --vary bits=8,16 --fps 30
    mmasim sweep mmanet --vary "level4_dilations=(1,2),(1,2,4,8)" --vary size=640x480,1280x720

    The first setting is the plot's x axis.
    """
    grid = read_grid(assignments(vary, "--vary"))
    if output:
        check_figure_path(output)
        check_curve_count(grid.values())
    result = sweep(model, grid, budget, deployment=deployment, **model_options.keywords)
    if output:
        plot_sweep(result, output)
        print_message(f"Wrote {output}")
    print_result(output_format, result.to_dict(), result.to_rows(), lambda: print_sweep(result))
