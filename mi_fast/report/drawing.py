"""Draws a line chart as SVG. Its legend is left to the page, where long names can wrap."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mi_fast.report.tables import Number, printable

LEAST_SCALE = 0.01  # Or rounding errors around 0 would fill a chart.
_HEADROOM = 1.08  # Or a level line would lie on the chart's upper edge.
_SIZE_INCHES = (5.2, 3.3)
_MOST_MARKED_POINTS = 25
_TICK_WIDTH_CHARACTERS = 22
_AXIS_WIDTH_CHARACTERS = 45  # Tick names that need more are slanted.
_SLANT_DEGREES = 35
_LABEL_COLOUR = "#566070"
_STYLE = {
    "text.parse_math": False,  # Names come from users.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "mi_fast",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab1bd",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e8ebf0",
    "axes.labelcolor": _LABEL_COLOUR,
    "xtick.color": _LABEL_COLOUR,
    "ytick.color": _LABEL_COLOUR,
}

Point = tuple[float, Number]


class Line(NamedTuple):
    label: str  # Empty for a line that the legend leaves out.
    colour: str
    points: Sequence[Point]
    is_dashed: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    lines: Sequence[Line]
    y_label: str = ""
    ticks: Sequence[str] = ()  # Names for x = 0, 1, ...

    @property
    def legend(self) -> list[Line]:
        """One line for each label. The seeds of a model have a line each, under the same label."""
        by_label = {line.label: line for line in self.lines if line.label}
        return list(by_label.values())

    def svg(self) -> bytes:
        with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
            figure = Figure(figsize=_SIZE_INCHES, layout="constrained")
            axes = figure.add_subplot(xlabel=printable(self.x_label), ylabel=self.y_label)
            for line in self.lines:
                _draw_line(axes, line)
            _, top = axes.get_ylim()
            axes.set_ylim(0, max(_HEADROOM * top, LEAST_SCALE))
            if self.ticks:
                _name_ticks(axes, self.ticks)
            else:
                axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
            drawn = io.BytesIO()
            figure.savefig(drawn, format="svg", metadata={"Date": None})
        return drawn.getvalue()


def whisker_ends(number: Number) -> tuple[float, float]:
    """Its interval, or else its spread on either side. No score is below 0."""
    if number.interval:
        return number.interval
    spread = number.spread or 0
    return max(number.value - spread, 0), number.value + spread


def _draw_line(axes: Axes, line: Line) -> None:
    positions = [x for x, _ in line.points]
    numbers = [number for _, number in line.points]
    axes.plot(
        positions,
        [number.value for number in numbers],
        color=line.colour,
        linestyle="--" if line.is_dashed else "-",
        linewidth=1.6,
        marker="o" if len(positions) <= _MOST_MARKED_POINTS else "",
        markersize=4,
    )
    if any(number.spread or number.interval for number in numbers):
        lows, highs = zip(*map(whisker_ends, numbers))
        axes.vlines(positions, lows, highs, colors=line.colour, alpha=0.4, linewidth=3)


def _name_ticks(axes: Axes, ticks: Sequence[str]) -> None:
    names = [textwrap.fill(printable(tick), _TICK_WIDTH_CHARACTERS, max_lines=2, placeholder="…") for tick in ticks]
    positions = range(len(names))
    if sum(map(len, names)) > _AXIS_WIDTH_CHARACTERS:
        axes.set_xticks(positions, names, rotation=_SLANT_DEGREES, horizontalalignment="right")
    else:
        axes.set_xticks(positions, names, rotation=0, horizontalalignment="center")
