"""`mmasim compare`."""

from os.path import lexists
from pathlib import Path

import click

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.comparison import compare
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.options import (
    MODEL,
    TARGET,
    ModelOptions,
    arm_threads_option,
    deny_option,
    detection_layer_option,
    format_option,
    model_options,
    timing_option,
)
from mma_sim.commands.plot_outputs import check_outputs, outputs_option, write_outputs
from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.releases import NEWEST_RELEASE
from mma_sim.cost_models.estimating import estimate_graphs
from mma_sim.parsing import listed_names
from mma_sim.reports.comparison import plot_comparison, print_comparison
from mma_sim.reports.tables import print_result
from mma_sim.targets import DEFAULT_TARGET


@click.command()
@click.argument("models", type=MODEL, nargs=-1, required=True, metavar="MODEL...")
@click.option(
    "--target",
    "targets",
    type=TARGET,
    multiple=True,
    metavar="SOC|FILE|all",
    help=f"Repeat it, or use commas, for several.  [default: {DEFAULT_TARGET}; for a single model, all]",
)
@click.option("--bits", type=click.Choice([8, 16]), multiple=True, help="Give both to compare them.  [default: 8]")
@click.option(
    "--tidl",
    multiple=True,
    metavar="RELEASE|all",
    help=f"Repeat it, or use commas, for several.  [default: {NEWEST_RELEASE}]",
)
@timing_option
@deny_option
@arm_threads_option
@detection_layer_option
@model_options
@budget_options
@outputs_option
@format_option
def command(
    models: tuple[str, ...],
    targets: tuple[str, ...],
    bits: tuple[int, ...],
    tidl: tuple[str, ...],
    timing: str,
    deny: tuple[str, ...],
    arm_threads: int | None,
    detection_layer: bool | None,
    model_options: ModelOptions,
    budget: Budget | None,
    outputs: tuple[Path, ...],
    output_format: str,
) -> None:
    """Put models side by side, or one model on several SoCs or TIDL releases.

    With a budget, set as for `mmasim check`, each row gets a verdict. A failed one does not change the exit status.
    """
    check_outputs(outputs)
    names = [name.strip() for text in targets for name in ([text] if lexists(text) else text.split(","))]
    releases = listed_names(tidl)
    varies_release = len(releases) > 1 or "all" in map(str.lower, releases)
    if not names and len(models) == 1 and len(bits) < 2 and not varies_release:
        names = ["all"]
    shared = Deployment(
        timing=timing, deny=listed_names(deny), arm_threads=arm_threads, detection_layer=detection_layer
    )
    estimates = estimate_graphs([model_options.load(model) for model in models], shared)
    comparison = compare(estimates, names, bits=bits, tidl=releases, budget=budget)
    rows = comparison.rows()
    write_outputs(outputs, lambda: plot_comparison(comparison), rows, comparison.source_files)
    print_result(output_format, comparison.to_dict(), rows, lambda: print_comparison(comparison))
