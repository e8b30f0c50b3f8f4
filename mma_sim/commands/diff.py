"""`mmasim diff`."""

import click

from mma_sim.analysis.diffing import diff
from mma_sim.commands.options import MODEL, ModelOptions, deployment_options, model_options
from mma_sim.compiler.deployment import Deployment
from mma_sim.parsing import assignments
from mma_sim.reports.diff import print_diff, print_diff_markdown, verdict_text
from mma_sim.reports.tables import print_message, print_result


@click.command()
@click.argument("old", type=MODEL)
@click.argument("new", type=MODEL)
@click.option(
    "--max-slowdown",
    metavar="LIMIT",
    help="Exit with status 1 if the latency rises by more than this, such as 5% or 0.5ms.",
)
@click.option(
    "--modules", "depth", type=click.IntRange(min=1), metavar="DEPTH", help="Sum the layers by PyTorch submodule."
)
@click.option("--all", "--layers", "in_full", is_flag=True, help="List every change, and not only the largest.")
@model_options
@click.option("--set-new", multiple=True, metavar="NAME=VALUE", help="As --set, for NEW alone.")
@deployment_options
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "json", "markdown", "csv"], case_sensitive=False),
    default="table",
    help="How to print the result. Markdown is for a comment on a pull request.",
)
def command(
    old: str,
    new: str,
    max_slowdown: str | None,
    depth: int | None,
    in_full: bool,
    model_options: ModelOptions,
    set_new: tuple[str, ...],
    deployment: Deployment,
    output_format: str,
) -> None:
    """Show what the change from OLD to NEW did to latency, weights, CPU fallbacks and each layer.

    Each is an ONNX file, a built-in design, file.py:function, timm:NAME or a checkpoint. Layers are matched by
    structure, so renamed and renumbered ones are no change. The options apply to both models.

    \b
    mmasim diff main.onnx branch.onnx --max-slowdown 5% --format markdown
    mmasim diff timm:resnet18 timm:resnet34 --modules 1
    mmasim diff ladder ladder --set preset=tiny --set-new preset=small
    """
    new_options = assignments(set_new, "--set-new")
    result = diff(
        old, new, max_slowdown=max_slowdown, new_options=new_options, target=deployment, **model_options.keywords
    )
    if output_format == "markdown":
        print_diff_markdown(result, depth=depth, in_full=in_full)
    else:
        document = result.to_dict(depth or 1) if output_format == "json" else None
        rows = result.rows(depth) if output_format == "csv" else ()
        print_result(output_format, document, rows, lambda: print_diff(result, depth=depth, in_full=in_full))
    if result.passed is False:
        if output_format != "table":  # a CI job sends the result to a file, and its log should still say why it failed
            print_message(verdict_text(result))
        click.get_current_context().exit(1)
