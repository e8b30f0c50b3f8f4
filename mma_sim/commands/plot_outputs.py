"""The `-o` option of commands whose result is a plot, its numbers, or both."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mma_sim.commands.options import FILE
from mma_sim.errors import InputError
from mma_sim.files import check_output, write_text
from mma_sim.reports.figures import FIGURE_SUFFIXES, save_figure
from mma_sim.reports.tables import TableRow, csv_text, print_message

if TYPE_CHECKING:
    from matplotlib.figure import Figure

outputs_option = click.option(
    "-o",
    "--output",
    "outputs",
    type=FILE,
    multiple=True,
    metavar="FILE",
    help="A .png, .svg or .pdf for the plot, or a .csv for its numbers. Repeat it for several.",
)


def check_outputs(paths: Iterable[Path], inputs: Sequence[Path] = ()) -> None:
    for path in paths:
        if path.suffix.lower() not in (*FIGURE_SUFFIXES, ".csv"):
            raise InputError(f"cannot write {path}: its name must end in {', '.join(FIGURE_SUFFIXES)} or .csv")
        check_output(path, inputs)


def write_outputs(
    paths: Sequence[Path], draw: Callable[[], "Figure"], rows: Sequence[TableRow], inputs: Sequence[Path]
) -> None:
    check_outputs(paths, inputs)
    for path in paths:
        if path.suffix.lower() == ".csv":
            write_text(path, csv_text(rows))
        else:
            save_figure(draw(), path)
        print_message(f"Wrote {path}")
