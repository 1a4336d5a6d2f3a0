"""What a task's rows score with no look at the picture or the prompt. A model is only as good as its lead over that.

Every task has the commonest answer, and one whose targets are boxes also their median. If each row has options, there
are chance, two rules of position, and the options' length or, for boxes, their size.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from random import Random
from statistics import fmean, median
from typing import NamedTuple

from mi_fast.metrics.metric import AnsweredRow, Metric
from mi_fast.schema.geometry import Box, area
from mi_fast.schema.values import Value

CHANCE = "chance"
COMMONEST_ANSWER = "commonest answer"

_WRONG_GUESSES_SCORED = 8  # Of a row. They stand for all its wrong ones, since it may have thousands of options.


class BlindRow(NamedTuple):
    references: Sequence[Value]  # At least one. The first is the target.
    options: Sequence[Value]
    group: str | None = None
    votes: Sequence[Value] = ()


# The answers that a rule likes equally well for a row. It gives one of them at random.
_Rule = Callable[[BlindRow], Sequence[Value]]


def _always(answer: Value) -> _Rule:
    """A row whose options lack the answer gets a random one."""
    return lambda row: [answer] if not row.options or answer in row.options else row.options


def _highest(row: BlindRow, measure: Callable[[Value], float]) -> list[Value]:
    measures = [measure(option) for option in row.options]
    most = max(measures)
    return [option for option, found in zip(row.options, measures) if found == most]


def _commonest_elsewhere(targets: Counter[Value]) -> _Rule:
    """The option that most other rows have as their target. A row's own would give it away wherever options vary."""
    return lambda row: _highest(row, lambda option: targets[option] - (option == row.references[0]))


def _commonest_position(rows: Sequence[BlindRow]) -> _Rule:
    positions = Counter(row.options.index(row.references[0]) for row in rows if row.references[0] in row.options)
    position = max(positions, key=positions.__getitem__, default=0)
    return lambda row: row.options[position : position + 1] or row.options


def _box_area(option: Value) -> float:
    return area(option.boxes[0])


def _rules_for_options(rows: Sequence[BlindRow]) -> dict[str, _Rule]:
    rules: dict[str, _Rule] = {
        "commonest position": _commonest_position(rows),
        "last option": lambda row: row.options[-1:],
    }
    if all(option.kind == "box" for row in rows for option in row.options):
        rules["largest box"] = lambda row: _highest(row, _box_area)
        rules["smallest box"] = lambda row: _highest(row, lambda option: -_box_area(option))
    else:
        rules["longest option"] = lambda row: _highest(row, lambda option: len(option.text))
        rules["shortest option"] = lambda row: _highest(row, lambda option: -len(option.text))
    return rules


def _median_box(rows: Sequence[BlindRow]) -> Value | None:
    """None unless the targets are boxes."""
    targets = [row.references[0] for row in rows]
    boxes = [box for target in targets if target.kind in ("box", "boxes") for box in target.boxes]
    if not boxes:
        return None
    return Value("box", (Box(*(median(side) for side in zip(*boxes))),))


def _expected_hits(rows: Sequence[BlindRow], rule: _Rule) -> float:
    return sum(fmean(guess in row.references for guess in rule(row)) for row in rows)


def _commonest_answer(rows: Sequence[BlindRow]) -> _Rule:
    targets = Counter(row.references[0] for row in rows)
    commonest, _ = targets.most_common(1)[0]
    constant = _always(commonest)
    if not all(row.options for row in rows) or all(row.options == rows[0].options for row in rows):
        return constant
    # Perhaps no one answer is on offer everywhere, as when "yes" and "no" have several wordings.
    return max(constant, _commonest_elsewhere(targets), key=lambda rule: _expected_hits(rows, rule))


def _rules(rows: Sequence[BlindRow]) -> dict[str, _Rule]:
    if not rows:
        return {}
    rules = {COMMONEST_ANSWER: _commonest_answer(rows)}
    if all(row.options for row in rows):
        return {CHANCE: lambda row: row.options} | rules | _rules_for_options(rows)
    if box := _median_box(rows):
        rules["median box"] = _always(box)
    return rules


def _answers(rows: Sequence[BlindRow], rule: _Rule) -> list[Value]:
    rng = Random(0)
    return [rng.choice(rule(row)) for row in rows]


def blind_answers(rows: Sequence[BlindRow]) -> dict[str, list[Value]]:
    """By the name of each rule that fits the rows of this one task, its answer to each. Ties are drawn, repeatably."""
    return {name: _answers(rows, rule) for name, rule in _rules(rows).items()}


def _expected_score(metric: Metric, row: BlindRow, guesses: Sequence[Value]) -> float:
    right = [guess for guess in guesses if guess in row.references]
    wrong = [guess for guess in guesses if guess not in row.references]
    references = row.votes if metric.needs == "votes" and row.votes else row.references
    total = sum(metric.score(guess, references, row.options) for guess in right)
    if wrong:
        scored = wrong[:_WRONG_GUESSES_SCORED]
        total += len(wrong) * fmean(metric.score(guess, references, row.options) for guess in scored)
    return total / len(guesses)


def _score(metric: Metric, rows: Sequence[BlindRow], rule: _Rule) -> float:
    if metric.over_task is None:
        return 100 * fmean(_expected_score(metric, row, rule(row)) for row in rows)
    # Such a metric has no expected value row by row.
    answered = [
        AnsweredRow(answer, row.references, row.options, group=row.group)
        for answer, row in zip(_answers(rows, rule), rows)
    ]
    statistics = metric.over_task.measure(answered)
    return 100 * float(metric.over_task.combine(statistics.mean(axis=0, keepdims=True))[0])


def blind_baselines(metric: Metric, rows: Sequence[BlindRow]) -> dict[str, float]:
    """As `blind_answers`, but each rule's expected score, on the 0-100 scale. None of them ranks candidates."""
    if metric.needs == "candidates":
        return {}
    return {name: _score(metric, rows, rule) for name, rule in _rules(rows).items()}


def best_baseline(scores: dict[str, float]) -> tuple[str, float]:
    """The name and score of the highest. Of equals it is the first, and so the simplest."""
    return max(scores.items(), key=lambda item: round(item[1], 6))
