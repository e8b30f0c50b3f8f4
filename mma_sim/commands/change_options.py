"""The options that say which changes a plan may hold."""

from collections.abc import Callable
from typing import Any

import click


def change_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `changes` and `keep`, each a tuple of texts that is empty if the option is not given."""
    keep = click.option(
        "--keep",
        multiple=True,
        metavar="NAME[,...]",
        help="Leave these submodules or nodes as they are; * matches any text.",
    )
    changes = click.option(
        "--changes",
        multiple=True,
        metavar="KEY[,...]",
        help="Use only these changes, such as relu,prune, or these groups: exact, default, all.",
    )
    return changes(keep(command))
