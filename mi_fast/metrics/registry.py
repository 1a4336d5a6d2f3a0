"""Every metric. To add one, put a file into this package that assigns a `Metric` to a name at its top level."""

import pkgutil
from importlib import import_module

import mi_fast.metrics
from mi_fast.metrics.accuracy import ACCURACY
from mi_fast.metrics.boxes import BOX_ACCURACY, BOX_F1
from mi_fast.metrics.metric import Metric
from mi_fast.metrics.rouge_l import ROUGE_L

# Recorded with scores. It goes up whenever a metric gives some answer another value than before.
METRICS_VERSION = 3


def default_metric(output: str | None, has_options: bool) -> str:
    """The metric of a row that names none."""
    if has_options:
        return ACCURACY.name
    if output == "box":
        return BOX_ACCURACY.name
    if output == "boxes":
        return BOX_F1.name
    return ROUGE_L.name


def find_metrics() -> dict[str, Metric]:
    """By name. The default ones come first, since messages list them in this order."""
    found = {metric.name: metric for metric in (ACCURACY, ROUGE_L, BOX_ACCURACY, BOX_F1)}
    for file in pkgutil.iter_modules(mi_fast.metrics.__path__, prefix="mi_fast.metrics."):
        for value in vars(import_module(file.name)).values():
            if not isinstance(value, Metric):
                continue
            if found.get(value.name, value) is not value:
                raise ValueError(f"{file.name}: another metric is named {value.name} already")
            found[value.name] = value
    return found


METRICS = find_metrics()
