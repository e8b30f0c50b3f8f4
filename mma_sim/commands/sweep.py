"""mmasim sweep"""

from pathlib import Path

import click

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.sweep_grid import MAX_POINTS, read_grid
from mma_sim.analysis.sweeps import Point, Sweep, setting_text, settings_text, sweep
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.options import (
    FILE,
    MODEL,
    ModelOptions,
    assignments,
    deployment_options,
    format_option,
    model_options,
)
from mma_sim.compiler.deployment import Deployment
from mma_sim.reports.figures import check_figure_path
from mma_sim.reports.sweep_plot import check_curve_count, plot_sweep
from mma_sim.reports.tables import Column, Row, print_line, print_message, print_paragraph, print_result, print_table
from mma_sim.reports.verdicts import budget_text
from mma_sim.targets import BYTES_PER_KB

_COLUMNS = (
    Column("time", "C7x ms", "s"),
    Column("time_limit_us", "Limit ms", ",.2f", 1e3),
    Column("macs", "GMACs", ",.2f", 1e9),
    Column("weight_bytes", "Weights kB", ",.0f", BYTES_PER_KB),
    Column("layer_count", "Layers", ",d"),
    Column("verdict", "Verdict"),
)


@click.command()
@click.argument("model", type=MODEL)
@click.option(
    "--vary",
    multiple=True,
    metavar="NAME=VALUES",
    help=f"size, input-shape, bits, target or a design's option. Repeat it for a grid of up to {MAX_POINTS:,} points.",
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
    budget: Budget,
    output_format: str,
) -> None:
    """Estimate MODEL at every combination of some settings, and check each against a budget.

    \b
    mmasim sweep mmanet --vary level3_modules=8..32:8 --vary level3_channels=48,64,96 -o sweep.png
    mmasim sweep model.onnx --vary target=all --vary bits=8,16 --fps 30
    mmasim sweep mmanet --vary "level4_dilations=(1,2),(1,2,4,8)" --vary size=640x480,1280x720

    The first setting is the plot's x axis. With no budget, the MMANet paper's applies.
    """
    grid = read_grid(assignments(vary, "--vary"))
    if output:
        check_figure_path(output)
        check_curve_count(grid.values())
    result = sweep(
        model,
        grid,
        budget,
        input_shape=model_options.input_shapes or None,
        size=model_options.size,
        options=model_options.design_options,
        start=model_options.start,
        end=model_options.end,
        deployment=deployment,
    )
    if output:
        plot_sweep(result, output)
        print_message(f"Wrote {output}")
    print_result(output_format, result.to_dict(), result.to_rows(), lambda: _print_sweep(result))


def _print_sweep(result: Sweep) -> None:
    figures = [point.figures for point in result.points]
    limits_us = {each["time_limit_us"] for each in figures}
    columns = [Column(f"={name}", name) for name in result.varied]
    columns += [column for column in _COLUMNS if column.key != "time_limit_us" or len(limits_us) > 1]
    usual = {name: figures[0][name] for name in ("target", "bits") if name not in result.varied}
    print_table(columns, map(_shown_row, result.points), f"{result.model}: {settings_text(usual)}".removesuffix(": "))
    print_line()
    print_paragraph(budget_text(result.budget))
    if len(limits_us) == 1 and (limit_us := limits_us.pop()):
        print_line(f"The time limit is {limit_us / 1e3:,.2f} ms.")
    if bands := sorted({round(100 * each["error_band"]) for each in figures if "(close)" in each["verdict"]}):
        band = f"{bands[0]}%" if len(bands) == 1 else f"{bands[0]}% to {bands[-1]}%"
        print_paragraph(f"(close): the error band of {band}, or a board's dispatch time, could turn the verdict round.")
    if not all(each["complete"] for each in figures):
        print_line(">= marks a lower bound: some layers fall back to the Arm cores, or have no model.")
    best = result.largest_passing
    if not best:
        print_line("No point passes the budget.")
    elif len({each["macs"] for each in figures}) > 1:
        print_line(f"Most MACs within the budget: {settings_text(best.settings)}")


def _shown_row(point: Point) -> Row:
    settings = {f"={name}": setting_text(value) for name, value in point.settings.items()}
    time = f"{'' if point.figures['complete'] else '>='}{point.figures['time_us'] / 1e3:,.2f}"
    return {**settings, **point.figures, "time": time}
