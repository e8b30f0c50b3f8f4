import click

from mma_sim.commands.options import format_option
from mma_sim.designs import list_designs, list_options
from mma_sim.models import design_name
from mma_sim.reports.tables import Column, print_line, print_result, print_table

_DESIGN_COLUMNS = [Column("design", "Design"), Column("summary", "What it is")]
_OPTION_COLUMNS = [
    Column("option", "Option"),
    Column("default", "Default"),
    Column("accepts", "Takes"),
    Column("meaning", "Meaning"),
]


@click.command()
@click.argument("design", required=False)
@format_option
def command(design: str | None, output_format: str) -> None:
    """List the built-in designs, or the options of DESIGN."""
    if design is None:
        rows = list_designs()
        columns, hint = _DESIGN_COLUMNS, "For a design's options: mmasim designs NAME"
    else:
        rows = list_options(design_name(design) or design)
        columns, hint = _OPTION_COLUMNS, "Give an option with --set NAME=VALUE."

    def print_terminal() -> None:
        print_table(columns, rows)
        print_line()
        print_line(hint)

    print_result(output_format, rows, rows, print_terminal)
