"""A matplotlib figure that is safe for users' names. Get one from `figures.new_figure`."""

from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import Formatter, LogFormatterMathtext, NullFormatter

from mma_sim.reports.text import printable


class PlainFigure(Figure):
    """Draws text as typed, without changing matplotlib's global settings."""

    def draw(self, renderer: RendererBase) -> None:
        for axis in (axis for axes in self.axes for axis in (axes.xaxis, axes.yaxis)):
            # A logarithmic axis writes its labels as formulas.
            if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
                axis.set_major_formatter("{x:,g}")
            if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
                axis.set_minor_formatter(NullFormatter())
            # Drawing sets the ticks' labels anew, from these.
            axis.set_major_formatter(_PrintableTicks(axis.get_major_formatter()))
            axis.set_minor_formatter(_PrintableTicks(axis.get_minor_formatter()))
        for text in self.findobj(Text):
            text.set_parse_math(False)
            text.set_text(_printable_lines(text.get_text()))
        super().draw(renderer)


class _PrintableTicks(Formatter):
    def __init__(self, inner: Formatter) -> None:
        self.inner: Formatter = inner.inner if isinstance(inner, _PrintableTicks) else inner

    def __call__(self, x: float, pos: int | None = None) -> str:
        return _printable_lines(str(self.inner(x, pos)))

    def format_ticks(self, values: list[float]) -> list[str]:
        return [_printable_lines(str(label)) for label in self.inner.format_ticks(values)]

    def get_offset(self) -> str:
        return self.inner.get_offset()


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
