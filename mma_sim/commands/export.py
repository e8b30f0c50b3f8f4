from collections.abc import Mapping
from pathlib import Path

import click

from mma_sim.commands.options import FILE, MODEL, design_options, function_option, size_option
from mma_sim.exporting import export
from mma_sim.models import design_name
from mma_sim.reports.tables import print_message


@click.command()
@click.argument("model", type=MODEL)
@click.option("-o", "--output", type=FILE, metavar="FILE", help="The file to write.  [default: NAME.onnx]")
@size_option
@click.option("--input-shape", metavar="SHAPE", help="Such as 1x3x480x640.")
@design_options
@click.option("--weights/--no-weights", default=True, help="A file without weights is small, and can be scored only.")
@function_option
def command(
    model: str,
    output: Path | None,
    size: str | None,
    input_shape: str | None,
    design_options: Mapping[str, object],
    weights: bool,
    function: str | None,
) -> None:
    """Write a network as ONNX.

    MODEL is a built-in design (see `mmasim designs`), file.py:function, timm:NAME, or a checkpoint of `mmasim train`.
    """
    path = export(model, output, input_shape, size=size, options=design_options, weights=weights, function=function)
    note = " without weights" if not weights else " with untrained weights" if design_name(model) else ""
    print_message(f"Wrote {path}{note}.")
