"""What a task's answers are like, apart from their scores: how they agree, vary, fail and fall into classes."""

from collections import Counter
from itertools import combinations

from mi_fast.metrics.accuracy import meant_options, same_answer
from mi_fast.metrics.classes import Labels, class_scores, labels
from mi_fast.metrics.metric import AnsweredRow
from mi_fast.schema.outputs import BOX_OUTPUTS
from mi_fast.schema.predictions import Prediction
from mi_fast.schema.scores import ClassScore
from mi_fast.schema.values import Value


def agreement(answers: list[Value], options: tuple[Value, ...]) -> float:
    """The share of pairs of a row's answers that agree."""
    pairs = list(combinations(answers, 2))
    return sum(a == b or same_answer(a, b, options) for a, b in pairs) / len(pairs)


class AnswerCounts:
    """Follows the lines of one task, which may come in any order."""

    def __init__(self, first: Prediction, instructions: int) -> None:
        self.truncated = 0
        self.without_box = 0
        self.unmatched = 0
        self.gives_one_answer = True  # To every row. It may be another for each instruction.
        self._instructions = instructions
        self._agreement_sum = 0.0
        self._answers_so_far: dict[str, list[Value]] = {}  # Of the rows that still lack a line.
        self._first_answers: dict[int, Value] = {}  # By instruction.
        # Options are classes only if every row has the same ones.
        self._classes = first.options if all(option.kind == "text" for option in first.options) else ()
        self._answered: list[Counter[AnsweredRow]] = [Counter() for _ in range(instructions)]  # By instruction.

    def add(self, line: Prediction) -> None:
        is_option = bool(meant_options(line.value, line.options))
        if line.is_truncated and not is_option:  # After an option, only its explanation was cut.
            self.truncated += 1
        asks_for_box = all(right.kind in BOX_OUTPUTS and right.boxes for right in line.references)
        if asks_for_box and line.written.kind == "text":
            self.without_box += 1
        if line.options and not is_option:
            self.unmatched += 1
        if self.gives_one_answer:
            first = self._first_answers.setdefault(line.instruction, line.value)
            self.gives_one_answer = _is_the_same(first, line.value)
        self._add_to_agreement(line)
        self._add_to_classes(line)

    def _add_to_agreement(self, line: Prediction) -> None:
        if self._instructions == 1:
            return
        answers = self._answers_so_far.setdefault(line.row, [])
        answers.append(line.value)
        if len(answers) == self._instructions:
            self._agreement_sum += agreement(answers, line.options)
            del self._answers_so_far[line.row]

    def _add_to_classes(self, line: Prediction) -> None:
        if self._classes and line.options != self._classes and set(line.options) != set(self._classes):
            self._classes = ()
        if self._classes:
            self._answered[line.instruction][AnsweredRow(line.value, line.references, options=())] += 1

    def agreement(self, rows: int) -> float | None:
        return 100 * self._agreement_sum / rows if self._instructions > 1 else None

    def classes(self) -> dict[str, ClassScore]:
        if not self._classes:
            return {}
        by_instruction: list[Counter[Labels]] = [Counter() for _ in self._answered]
        for counts, answered in zip(by_instruction, self._answered):
            for row, count in answered.items():
                counts[labels(row._replace(options=self._classes))] += count
        return class_scores(by_instruction, sorted({option.text for option in self._classes}))


def _is_the_same(a: Value, b: Value) -> bool:
    """Boxes that merely overlap are different answers."""
    return a == b or (a.kind == b.kind == "text" and same_answer(a, b, ()))
