"""The one style of every plot, and how a plot is saved. matplotlib loads on first use, and pyplot never does."""

import io
import threading
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from mma_sim.errors import InputError
from mma_sim.files import PathLike, atomic_output, check_output

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
LIMIT_COLOUR = "#D55E00"  # for a budget or a capacity
MUTED_COLOUR = "#777777"

# No date goes into a file, so the same figures give the same bytes.
_METADATA_BY_SUFFIX: dict[str, dict[str, None]] = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
FIGURE_SUFFIXES = tuple(_METADATA_BY_SUFFIX)
_SAVING = threading.Lock()  # matplotlib's settings and Python's warning filters belong to the whole process


def new_figure(
    rows: int = 1,
    columns: int = 1,
    *,
    title: str = "",
    size_inches: tuple[float, float] = (9, 5),
    share_x: bool = False,
    share_y: bool = False,
) -> tuple["Figure", list["Axes"]]:
    """A figure and its axes, row by row. All its text is drawn as typed: `$` starts no formula."""
    from mma_sim.reports.plain_figure import PlainFigure

    figure = PlainFigure(figsize=size_inches, dpi=120, layout="constrained")
    panels = list(figure.subplots(rows, columns, sharex=share_x, sharey=share_y, squeeze=False).flat)
    for axes in panels:
        axes.set_prop_cycle(color=COLOURS)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(color="#E4E4E4", linewidth=0.7)
        axes.tick_params(labelsize=9)
    if title:
        figure.suptitle(title)
    return figure, panels


def check_figure_path(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse a path that `save_figure` would refuse. Call it before slow work."""
    if Path(path).suffix.lower() not in _METADATA_BY_SUFFIX:
        raise InputError(f"cannot write {path}: a plot's name must end in .png, .svg or .pdf")
    check_output(path, inputs)


def save_figure(figure: "Figure", path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Write `figure` whole or not at all, in the format that the suffix names, and never over one of `inputs`."""
    check_figure_path(path, inputs)
    from matplotlib import rc_context

    suffix = Path(path).suffix.lower()
    drawn = io.BytesIO()  # the PDF writer hides why a write to a file failed
    with _SAVING, rc_context({"svg.fonttype": "none", "svg.hashsalt": "mmasim"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a name in another script shows as boxes
        figure.savefig(drawn, format=suffix[1:], metadata=_METADATA_BY_SUFFIX[suffix])
    with atomic_output(path) as scratch:
        scratch.write_bytes(drawn.getvalue())
