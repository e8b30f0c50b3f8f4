"""GitHub's and GitLab's Markdown, for a comment on a pull request."""

import re
from collections.abc import Iterable, Sequence

from mma_sim.reports.tables import Column, TableRow
from mma_sim.reports.text import printable


def code_span(text: str) -> str:
    """Users' text as code, where it can start no link, image, HTML, formatting or mention of a person."""
    text = printable(text) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def escaped(text: str) -> str:
    """The project's own sentences, whose signs are not meant as formatting."""
    return re.sub(r"[\\`*_<\[~$]", r"\\\g<0>", text)


def table_lines(columns: Sequence[Column], rows: Iterable[TableRow]) -> list[str]:
    """The cells are Markdown already."""
    headings = [column.heading for column in columns]
    rule = ["--:" if column.number_format else "---" for column in columns]
    body = ([_cell(column.text(row)) for column in columns] for row in rows)
    return [f"| {' | '.join(cells)} |" for cells in (headings, rule, *body)]


def _cell(text: str) -> str:
    """A bar ends a cell even in code. Parsers differ on a backslash before an escaped one, so a space parts them."""
    return text.replace("\\|", "\\ |").replace("|", "\\|")
