from pathlib import Path

import click

from mma_sim.commands.options import FILE, MODEL, ModelOptions, model_option_group
from mma_sim.exporting import export
from mma_sim.models import design_name
from mma_sim.reports.tables import print_message


@click.command()
@click.argument("model", type=MODEL)
@click.option("-o", "--output", type=FILE, metavar="FILE", help="The file to write.  [default: NAME.onnx]")
@click.option("--weights/--no-weights", default=True, help="A file without weights is small, and only for estimates.")
@model_option_group("size", "input_shape", "options", "function")
def command(model: str, output: Path | None, weights: bool, model_options: ModelOptions) -> None:
    """Write a network as ONNX.

    MODEL is a built-in design (see `mmasim designs`), file.py:function, timm:NAME, or a checkpoint of `mmasim train`.
    """
    path = export(model, output, weights=weights, **model_options.keywords)
    note = " without weights" if not weights else " with untrained weights" if design_name(model) else ""
    print_message(f"Wrote {path}{note}.")
