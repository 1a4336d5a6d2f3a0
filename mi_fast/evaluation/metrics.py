"""The score of one prediction, from 0 to 1."""

from mi_fast.metrics.registry import METRICS

METRIC_FUNCTIONS = {name: metric.score for name, metric in METRICS.items()}
