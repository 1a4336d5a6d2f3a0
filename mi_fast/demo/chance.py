"""What guessing would score on the rows of a predictions file."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from mi_fast.evaluation.predictions import read_predictions
from mi_fast.metrics.registry import METRICS
from mi_fast.schema.predictions import Prediction
from mi_fast.schema.values import Value


def _score_of_guessing(line: Prediction, guesses: Counter[Value]) -> float:
    """The mean score of the `guesses`, each weighted by its count."""
    metric = METRICS[line.metric]
    scores = [metric.score(guess, line.references, line.options) for guess in guesses]
    return fmean(scores, weights=list(guesses.values()))


def _task_chance(lines: Sequence[Prediction]) -> float:
    right_answers = Counter(line.references[0] for line in lines)
    scores = []
    for line in lines:
        guesses = Counter(line.options) if line.options else right_answers
        scores.append(_score_of_guessing(line, guesses))
    return 100 * fmean(scores)


def chance_scores(predictions: Path) -> dict[str, float]:
    """By task, the expected score of a random option or, with no options, of a random row's right answer."""
    by_task = defaultdict(list)
    for line in read_predictions(predictions):
        if line.instruction == 0:  # A row has a line for each instruction, and chance is the same for all.
            by_task[line.task].append(line)
    return {task: _task_chance(lines) for task, lines in by_task.items()}
