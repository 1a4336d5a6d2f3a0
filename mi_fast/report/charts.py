"""What the charts of a comparison show."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

from mi_fast.report import published, summaries
from mi_fast.report.drawing import LEAST_SCALE, Chart, Line, Point, whisker_ends
from mi_fast.report.results import Comparison, Contender
from mi_fast.report.tables import Number

COLOURS = ("#2563b0", "#d9730d", "#1a8f6b", "#c23b5a", "#7a56c2", "#8a6a3b", "#1ba3c4", "#b3a400", "#d46ab8", "#333d4d")
PUBLISHED_COLOUR = "#8b93a1"
_MOST_POINTS = 300


class Bar(NamedTuple):
    """The page draws it itself, so that a long label can wrap."""

    label: str
    colour: str
    number: Number
    percent: float  # Of the chart's width, as are the whisker's ends.
    whisker: tuple[float, float]


def _colour_of(comparison: Comparison, contender: Contender) -> str:
    labels = list(dict.fromkeys(each.label for each in comparison.contenders))
    return COLOURS[labels.index(contender.label) % len(COLOURS)]


def _not_empty(*charts: Chart) -> list[Chart]:
    """Without lines that have no points, and charts that have no lines."""
    kept = []
    for chart in charts:
        lines = [line for line in chart.lines if line.points]
        if lines:
            kept.append(replace(chart, lines=lines))
    return kept


def sensitivity_bars(comparison: Comparison) -> list[Bar]:
    shown = []
    for contender in comparison.scored:
        if number := summaries.overall(contender.scores, "sensitivity"):
            shown.append((contender.heading, _colour_of(comparison, contender), number))
    for name, figures in published.overall_for(comparison).items():
        if figures.sensitivity is not None:
            shown.append((f"{name} (published)", PUBLISHED_COLOUR, Number(figures.sensitivity)))

    full_width = LEAST_SCALE
    for _, _, number in shown:
        full_width = max(full_width, number.value, *whisker_ends(number))
    one_percent = full_width / 100

    bars = []
    for label, colour, number in shown:
        low, high = whisker_ends(number)
        whisker = (low / one_percent, high / one_percent)
        bars.append(Bar(label, colour, number, percent=number.value / one_percent, whisker=whisker))
    return bars


def _study_curve(comparison: Comparison, axis: str, score_name: str) -> Chart:
    on_axis = [contender for contender in comparison.scored if contender.point is not None]
    ticks = list(dict.fromkeys(str(contender.point) for contender in on_axis))
    figures = published.overall_for(comparison)
    default_series = "measured here" if figures else ""  # A line that is alone needs no name.

    measured: dict[str, list[Point]] = {}
    quoted: list[Point] = []
    for contender in on_axis:
        x = ticks.index(str(contender.point))
        if number := summaries.overall(contender.scores, score_name):
            measured.setdefault(contender.series or default_series, []).append((x, number))
        if contender.published in figures:
            figure = getattr(figures[contender.published], score_name)
            if figure is not None:
                quoted.append((x, Number(figure)))

    lines = [Line(series, colour, points) for (series, points), colour in zip(measured.items(), COLOURS)]
    lines.append(Line("published", PUBLISHED_COLOUR, quoted, is_dashed=True))
    return Chart(title=summaries.OVERALL[score_name], x_label=axis, lines=lines, ticks=ticks)


def study_curves(comparison: Comparison) -> list[Chart]:
    """Scores along the study's axis."""
    if comparison.study is None or not comparison.study.axis:
        return []
    axis = comparison.study.axis
    return _not_empty(_study_curve(comparison, axis, "aggregate"), _study_curve(comparison, axis, "sensitivity"))


def attention_curves(comparison: Comparison) -> list[Chart]:
    lines = []
    for contender in comparison.contenders:
        points = list(enumerate(summaries.attention_by_layer(contender), start=1))
        lines.append(Line(contender.label, _colour_of(comparison, contender), points))
    uniform_shares = {round(result.attention.uniform, 3) for result in comparison.all_results if result.attention}
    layers = max((len(line.points) for line in lines), default=0)
    for share in sorted(uniform_shares):
        ends = [(layer, Number(share)) for layer in (1, layers)]
        lines.append(Line("if attention were uniform", PUBLISHED_COLOUR, ends, is_dashed=True))
    chart = Chart(title="Text-to-image attention", x_label="encoder layer", y_label="share on the picture", lines=lines)
    return _not_empty(chart)


def _thinned(metrics: Sequence[dict[str, Any]], name: str) -> list[Point]:
    """Means over equal stretches of a long log, each at its stretch's last step."""
    logged = [line for line in metrics if line.get(name) is not None]
    stretch_length = max(1, math.ceil(len(logged) / _MOST_POINTS))
    points = []
    for first in range(0, len(logged), stretch_length):
        stretch = logged[first : first + stretch_length]
        mean = fmean(line[name] for line in stretch)
        points.append((stretch[-1]["step"], Number(mean)))
    return points


def _training_curve(comparison: Comparison, title: str, name: str, least_points: int = 1) -> Chart:
    lines = []
    for contender in comparison.contenders:
        for result in contender.results:
            points = _thinned(result.metrics, name)
            if len(points) >= least_points:
                lines.append(Line(contender.label, _colour_of(comparison, contender), points))
    return Chart(title=title, x_label="step", lines=lines)


def training_curves(comparison: Comparison) -> list[Chart]:
    return _not_empty(
        _training_curve(comparison, "Training loss", "loss"),
        _training_curve(comparison, "Throughput, in samples a second", "samples_per_s"),
        _training_curve(comparison, "Validation aggregate", "valid_aggregate", least_points=2),
    )
