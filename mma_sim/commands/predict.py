"""mmasim predict"""

from pathlib import Path

import click

from mma_sim.commands.options import FILE, ModelOptions, format_option, model_option_group
from mma_sim.errors import require_extra
from mma_sim.reports.tables import Column, print_message, print_result, print_table

_COLUMNS = (
    Column("label", "Label", "d"),
    Column("class", "Class"),
    Column("colour", "Colour"),
    Column("share", "Pixels", ".1%"),
)


@click.command()
@click.argument("checkpoint", type=FILE)
@click.argument("images", nargs=-1, required=True, type=FILE)
@click.option("-o", "--out", required=True, type=FILE, metavar="DIR", help="The folder for NAME_overlay.png.")
@model_option_group("size", "function")
@click.option("--opacity", type=click.FloatRange(0, 1), default=0.5, show_default=True, help="The overlay's opacity.")
@click.option("--labels", is_flag=True, help="Also write the class numbers, as NAME_labels.png.")
@format_option
def command(
    checkpoint: Path,
    images: tuple[Path, ...],
    out: Path,
    model_options: ModelOptions,
    opacity: float,
    labels: bool,
    output_format: str,
) -> None:
    """Draw the labels that CHECKPOINT gives over IMAGES, which are files or folders, and print the legend."""
    require_extra("train", "Prediction")
    from mma_sim.training.prediction import predict

    result = predict(checkpoint, images, out, opacity=opacity, labels=labels, **model_options.keywords)
    rows = result.to_rows()
    document = {"overlays": [str(path) for path in result.overlays], "classes": rows}
    print_result(output_format, document, rows, lambda: print_table(_COLUMNS, rows))
    print_message(
        f"Wrote {result.overlays[0]}" + (f" and {len(result.overlays) - 1} more." if result.overlays[1:] else ".")
    )
