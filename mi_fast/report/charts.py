"""The charts of a comparison. Legends and bars are left to the page, where long names can wrap."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mi_fast.report import published, summaries
from mi_fast.report.results import Comparison
from mi_fast.report.tables import Number, printable

COLOURS = ("#2563b0", "#d9730d", "#1a8f6b", "#c23b5a", "#7a56c2", "#8a6a3b", "#1ba3c4", "#b3a400", "#d46ab8", "#333d4d")
PUBLISHED_COLOUR = "#8b93a1"
_MOST_POINTS = 300
_MOST_MARKED_POINTS = 25
_LEAST_SCALE = 0.01  # Or rounding errors around 0 would fill a chart.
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
    **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), "#566070"),
}


class Line(NamedTuple):
    label: str
    colour: str
    points: Sequence[tuple[float, Number]]
    is_dashed: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    lines: Sequence[Line]
    ticks: Sequence[str] = ()  # Names for x = 0, 1, ...

    @property
    def legend(self) -> list[Line]:
        return list({line.label: line for line in self.lines if line.label}.values())

    def svg(self) -> bytes:
        with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
            figure = Figure((5.2, 3.3), layout="constrained")
            axes = figure.add_subplot(xlabel=printable(self.x_label))
            for line in self.lines:
                x, y = [x for x, _ in line.points], [number.value for _, number in line.points]
                marker = "o" if len(x) <= _MOST_MARKED_POINTS else ""
                axes.plot(x, y, "--" if line.is_dashed else "-", color=line.colour, marker=marker, ms=4, lw=1.6)
                if any(number.spread or number.interval for _, number in line.points):
                    low, high = zip(*(_bounds(number) for _, number in line.points))
                    axes.vlines(x, low, high, line.colour, alpha=0.4, lw=3)
            axes.set_ylim(0, max(axes.get_ylim()[1], _LEAST_SCALE))
            if self.ticks:
                names = [textwrap.fill(printable(tick), 22, max_lines=2, placeholder="…") for tick in self.ticks]
                is_crowded = sum(map(len, names)) > 45
                axes.set_xticks(
                    range(len(names)), names, rotation=35 * is_crowded, ha="right" if is_crowded else "center"
                )
            else:
                axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
            drawn = io.BytesIO()
            figure.savefig(drawn, format="svg", metadata={"Date": None})
        return drawn.getvalue()


class Bar(NamedTuple):
    label: str
    colour: str
    number: Number
    percent: float  # Of the chart's width, as are the whisker's ends.
    whisker: tuple[float, float]


def _bounds(number: Number) -> tuple[float, float]:
    return number.interval or (max(number.value - (number.spread or 0), 0), number.value + (number.spread or 0))


def colour_of(comparison: Comparison, label: str) -> str:
    return COLOURS[[contender.label for contender in comparison.contenders].index(label) % len(COLOURS)]


def _charts(*charts: Chart) -> list[Chart]:
    """Without lines that have no points, and charts that have no lines."""
    drawn = (Chart(c.title, c.x_label, [line for line in c.lines if line.points], c.ticks) for c in charts)
    return [chart for chart in drawn if chart.lines]


def sensitivity_bars(comparison: Comparison) -> list[Bar]:
    bars = [
        (contender.label, colour_of(comparison, contender.label), number)
        for contender in comparison.scored
        if (number := summaries.overall(contender.scores, "sensitivity"))
    ]
    for name, figures in published.overall_for(comparison).items():
        if figures.sensitivity is not None:
            bars.append((f"{name} (published)", PUBLISHED_COLOUR, Number(figures.sensitivity)))
    unit = max([_LEAST_SCALE, *(max(*_bounds(number), number.value) for _, _, number in bars)]) / 100
    return [
        Bar(label, colour, number, number.value / unit, (_bounds(number)[0] / unit, _bounds(number)[1] / unit))
        for label, colour, number in bars
    ]


def study_curves(comparison: Comparison) -> list[Chart]:
    """Scores along the study's axis."""
    if not (comparison.study and (axis := comparison.study.axis)):
        return []
    placed = [contender for contender in comparison.scored if contender.point is not None]
    ticks = list(dict.fromkeys(str(contender.point) for contender in placed))
    figures = published.overall_for(comparison)

    def chart(name: str) -> Chart:
        by_series: dict[str, list[tuple[float, Number]]] = {}
        theirs = []
        for contender in placed:
            x = ticks.index(str(contender.point))
            if number := summaries.overall(contender.scores, name):
                by_series.setdefault(contender.series or "measured here" * bool(figures), []).append((x, number))
            if (value := getattr(figures.get(contender.published or ""), name, None)) is not None:
                theirs.append((x, Number(value)))
        lines = [Line(series, colour, points) for (series, points), colour in zip(by_series.items(), COLOURS)]
        return Chart(summaries.OVERALL[name], axis, [*lines, Line("published", PUBLISHED_COLOUR, theirs, True)], ticks)

    return _charts(chart("aggregate"), chart("sensitivity"))


def attention_curves(comparison: Comparison) -> list[Chart]:
    lines = [
        Line(each.label, colour_of(comparison, each.label), list(enumerate(summaries.attention_by_layer(each), 1)))
        for each in comparison.contenders
    ]
    return _charts(Chart("Text-to-image attention", "encoder layer", lines))


def _thinned(metrics: Sequence[dict], name: str) -> list[tuple[float, Number]]:
    """Means over equal stretches of a long log."""
    points = [(line["step"], line[name]) for line in metrics if line.get(name) is not None]
    stride = -(-len(points) // _MOST_POINTS) or 1
    stretches = (points[first : first + stride] for first in range(0, len(points), stride))
    return [(own[-1][0], Number(fmean(value for _, value in own))) for own in stretches]


def training_curves(comparison: Comparison) -> list[Chart]:
    def chart(title: str, name: str, least_points: int = 1) -> Chart:
        lines = [
            Line(contender.label, colour_of(comparison, contender.label), points)
            for contender in comparison.contenders
            for result in contender.results
            if len(points := _thinned(result.metrics, name)) >= least_points
        ]
        return Chart(title, "step", lines)

    return _charts(
        chart("Training loss", "loss"),
        chart("Throughput, in samples a second", "samples_per_s"),
        chart("Validation aggregate", "valid_aggregate", least_points=2),
    )
