"""`mmasim compare`."""

from os.path import lexists
from pathlib import Path

import click

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.comparison import SORT_KEYS, compare
from mma_sim.commands.budget_options import budget_options
from mma_sim.commands.options import (
    MODEL,
    TARGET,
    ModelOptions,
    deployment_option_group,
    format_option,
    model_options,
)
from mma_sim.commands.plot_outputs import check_outputs, outputs_option, write_outputs
from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.releases import NEWEST_RELEASE
from mma_sim.designs.timm_models import is_timm_pattern
from mma_sim.parsing import listed_names
from mma_sim.reports.comparison import plot_comparison, print_comparison
from mma_sim.reports.tables import print_message, print_result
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
@click.option(
    "--sort",
    type=click.Choice(list(SORT_KEYS), case_sensitive=False),
    help="Put the smallest first.  [default: the order given; with a timm pattern, latency]",
)
@click.option("--optimize", is_flag=True, help="Score each model after the exact rewrites of `mmasim optimize`.")
@deployment_option_group(
    "timing", "layers_16bit", "weights_16bit", "arm_times_us", "deny", "arm_threads", "detection_layer"
)
@model_options
@budget_options
@outputs_option
@format_option
def command(
    models: tuple[str, ...],
    targets: tuple[str, ...],
    bits: tuple[int, ...],
    tidl: tuple[str, ...],
    sort: str | None,
    optimize: bool,
    deployment: Deployment,
    model_options: ModelOptions,
    budget: Budget | None,
    outputs: tuple[Path, ...],
    output_format: str,
) -> None:
    """Put models side by side, or one model on several SoCs or TIDL releases.

    \b
    mmasim compare 'timm:mobilenetv4*' 'timm:resnet1?' mine.onnx --size 224x224 --optimize
    mmasim compare mine.onnx --cameras 2 --fps 30

    With a budget, set as for `mmasim check`, each row gets a verdict. A failed one does not change the exit status.
    If a model cannot be read, the others are still shown, and the exit status is 2.
    """
    check_outputs(outputs)
    names = [name.strip() for text in targets for name in ([text] if lexists(text) else text.split(","))]
    releases = listed_names(tidl)
    varies_release = len(releases) > 1 or "all" in map(str.lower, releases)
    if not names and len(models) == 1 and not is_timm_pattern(models[0]) and len(bits) < 2 and not varies_release:
        names = ["all"]
    comparison = compare(
        models,
        names,
        bits=bits,
        tidl=releases,
        budget=budget,
        sort=sort,
        optimize=optimize,
        skip_failures=True,
        deployment=deployment,
        **model_options.keywords,
    )
    rows = comparison.rows()
    inputs = [*comparison.source_files, *(Path(failure.model) for failure in comparison.failures)]
    write_outputs(outputs, lambda: plot_comparison(comparison), rows, inputs)
    print_result(output_format, comparison.to_dict(), rows, lambda: print_comparison(comparison))
    for failure in comparison.failures:
        print_message(f"Left out {failure.model}: {failure.error}")
    if comparison.failures:
        click.get_current_context().exit(2)
