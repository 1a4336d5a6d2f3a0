"""What guessing would score on the rows of a predictions file."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from mi_fast.evaluation.predictions import read_predictions
from mi_fast.metrics.registry import METRICS
from mi_fast.schema.predictions import Prediction


def _expected_score(rows: Sequence[Prediction]) -> float:
    answers = Counter(row.references[0] for row in rows)

    def of_row(row: Prediction) -> float:
        guesses = Counter(row.options) or answers
        scores = [METRICS[row.metric].score(guess, row.references, row.options) for guess in guesses]
        return fmean(scores, list(guesses.values()))

    return 100 * fmean(map(of_row, rows))


def chance_scores(predictions: Path) -> dict[str, float]:
    """By task, the expected score of a random option or, with no options, of a random row's right answer."""
    by_task = defaultdict(list)
    for line in read_predictions(predictions):
        if line.instruction == 0:
            by_task[line.task].append(line)
    return {task: _expected_score(rows) for task, rows in by_task.items()}
