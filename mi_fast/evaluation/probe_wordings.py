"""The probes' ways of wording a row."""

from collections.abc import Sequence
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.benchmark.registry import TASKS
from mi_fast.data.dataset import Dataset
from mi_fast.data.instructions import task_name_template
from mi_fast.models.answerer import Wording
from mi_fast.schema.rows import Row
from mi_fast.schema.templates import OPTIONS, Template

MOST_WORDINGS = 5


class Loan(NamedTuple):
    lender: str
    template: Template


def _in_same_group(task: str, other: str) -> bool:
    return task in TASKS and other in TASKS and TASKS[task].group == TASKS[other].group


class OtherTasks:
    """Words a row with the instructions of other tasks that have the same slots."""

    def __init__(self, dataset: Dataset, task_names: bool) -> None:
        self._templates: dict[str, Sequence[Template]] = {}
        for task, texts in dataset.parser.instructions.known_texts(TASKS).items():
            parsed = [Template.parse(text) for text in texts]
            self._templates[task] = [task_name_template(BUILT_INS.title(task), parsed)] if task_names else parsed
        for task, rows in dataset.rows_by_task().items():
            self._templates[task] = dataset[int(rows[0])].templates
        self.borrowed = cache(self._borrowed)

    def _offers(self, task: str, own: tuple[Template, ...]) -> dict[str, list[Loan]]:
        """By lender, in the order of their names."""
        own_slots = [set(template.slots) for template in own]
        offers = {}
        for lender, templates in sorted(self._templates.items()):
            fitting = [template for template in templates if set(template.slots) in own_slots and template not in own]
            if fitting and lender != task:
                offers[lender] = [Loan(lender, template) for template in fitting]
        return offers

    def _borrowed(self, task: str, own: tuple[Template, ...]) -> list[Loan]:
        """The lenders take turns. Tasks of one group often ask the same thing, so they lend only if no other can."""
        offers = self._offers(task, own)
        of_other_groups = {lender: loans for lender, loans in offers.items() if not _in_same_group(task, lender)}
        chosen = of_other_groups or offers
        in_turns = []
        for turn in zip_longest(*chosen.values()):
            in_turns += [loan for loan in turn if loan is not None]
        return in_turns[:MOST_WORDINGS]

    def __call__(self, row: Row) -> list[Wording]:
        return [Wording(loan.template, row.options) for loan in self.borrowed(row.task, row.templates)]


def _showing_options(row: Row) -> Template | None:
    """The first template that shows the row's options, if they have an order at all."""
    if len(row.options) < 2:
        return None
    return next((template for template in row.templates if OPTIONS in template.slots), None)


class OptionOrders:
    """Words a row with its options rotated, so that the right one stands first, last, and evenly in between.

    Random orders would not do: a model that always takes the first option scores the same under each of them.
    """

    def __init__(self, dataset: Dataset, rows: np.ndarray) -> None:
        self._orders: dict[str, int] = {}  # The rows of a task are scored together, so they need equally many.
        for index in rows.tolist():
            row = dataset[index]
            if _showing_options(row):
                so_far = self._orders.get(row.task, MOST_WORDINGS)
                self._orders[row.task] = min(so_far, len(row.options))

    def __call__(self, row: Row) -> list[Wording]:
        template = _showing_options(row)
        if template is None or row.target is None:
            return []
        right = [option.parts for option in row.options].index(row.target.parts)
        places = np.linspace(0, len(row.options) - 1, self._orders[row.task]).round().astype(int)
        wordings = []
        for place in places.tolist():
            first = right - place
            wordings.append(Wording(template, row.options[first:] + row.options[:first]))
        return wordings
