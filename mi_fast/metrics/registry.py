"""Every metric. To add one, write its function in a file of this package and list it here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mi_fast.metrics.accuracy import accuracy
from mi_fast.metrics.boxes import box_accuracy, box_f1
from mi_fast.metrics.rouge_l import rouge_l
from mi_fast.schema.values import Value

# Recorded with scores. It goes up whenever a metric gives some answer another value than before.
METRICS_VERSION = 2

Scorer = Callable[[Value, Sequence[Value], Sequence[Value]], float]  # Takes the prediction, references and options.


@dataclass(frozen=True)
class Metric:
    score: Scorer
    title: str  # As reports show it.
    outputs: tuple[str, ...]  # The kinds of answer that it can score.

    @property
    def name(self) -> str:
        return self.score.__name__


_ACCURACY = Metric(accuracy, title="accuracy", outputs=("text", "box", "boxes"))
_ROUGE_L = Metric(rouge_l, title="ROUGE-L", outputs=("text",))
_BOX_ACCURACY = Metric(box_accuracy, title="box accuracy", outputs=("box", "boxes"))
_BOX_F1 = Metric(box_f1, title="box F1", outputs=("box", "boxes"))

METRICS = {metric.name: metric for metric in (_ACCURACY, _ROUGE_L, _BOX_ACCURACY, _BOX_F1)}


def default_metric(output: str | None, has_options: bool) -> str:
    """The metric of a row that names none."""
    if has_options:
        return _ACCURACY.name
    if output == "box":
        return _BOX_ACCURACY.name
    if output == "boxes":
        return _BOX_F1.name
    return _ROUGE_L.name
