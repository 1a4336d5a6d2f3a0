"""Two measures beyond the paper: whether a model tells tasks apart, and whether the order of options sways it."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.benchmark.registry import TASKS
from mi_fast.data.dataset import Dataset
from mi_fast.data.fingerprints import input_files
from mi_fast.data.instructions import task_name_template
from mi_fast.evaluation.descriptions import Description, describe_data, differences
from mi_fast.evaluation.evaluate import Evaluation, Wordings, every_instruction
from mi_fast.evaluation.files import ANALYSIS_FORMAT_VERSION, PROBES_FILE
from mi_fast.models.decoding import Decoding
from mi_fast.models.ofa.decoding.predictor import Predictor, Wording
from mi_fast.runtime.console import print_table, say
from mi_fast.runtime.files import read_json_object, write_json
from mi_fast.runtime.outputs import Guard
from mi_fast.runtime.ranks import Ranks
from mi_fast.schema.rows import Row
from mi_fast.schema.templates import OPTIONS, Template

MOST_WORDINGS = 5


class OtherTasks:
    """Words a row with the instructions of other tasks that have the same slots."""

    def __init__(self, dataset: Dataset, task_names: bool) -> None:
        self._templates: dict[str, Sequence[Template]] = {}
        for task, texts in dataset.parser.instructions.to_save(TASKS).items():
            parsed = [Template.parse(text) for text in texts]
            self._templates[task] = [task_name_template(BUILT_INS.title(task), parsed)] if task_names else parsed
        self._templates |= {task: dataset[int(rows[0])].templates for task, rows in dataset.rows_by_task().items()}
        self.borrowed = cache(self._borrowed)

    def _borrowed(self, task: str, own: tuple[Template, ...]) -> list[tuple[str, Template]]:
        """The lenders take turns. Tasks of one group often ask the same thing, so they lend only if no other can."""
        slots = [set(template.slots) for template in own]
        lenders = {
            name: fitting
            for name, templates in sorted(self._templates.items())
            if name != task and (fitting := [t for t in templates if set(t.slots) in slots and t not in own])
        }
        if task in TASKS:
            kin = {name for name, spec in TASKS.items() if spec.group == TASKS[task].group}
            lenders = {name: fitting for name, fitting in lenders.items() if name not in kin} or lenders
        turns = zip_longest(*([(name, template) for template in fitting] for name, fitting in lenders.items()))
        return [loan for turn in turns for loan in turn if loan][:MOST_WORDINGS]

    def __call__(self, row: Row) -> list[Wording]:
        return [Wording(template, row.options) for _, template in self.borrowed(row.task, row.templates)]


def _showing_options(row: Row) -> Template | None:
    shown = (template for template in row.templates if OPTIONS in template.slots)
    return next(shown, None) if len(row.options) > 1 else None


class OptionOrders:
    """Words a row with its options rotated, so that the right one stands first, last, and evenly in between.

    Random orders would not do: a model that always takes the first option scores the same under each of them.
    """

    def __init__(self, dataset: Dataset, rows: np.ndarray) -> None:
        self._places: dict[str, int] = {}  # The rows of a task are scored together, so they need equally many.
        for row in map(dataset.__getitem__, rows.tolist()):
            if _showing_options(row):
                self._places[row.task] = min(self._places.get(row.task, MOST_WORDINGS), len(row.options))

    def __call__(self, row: Row) -> list[Wording]:
        if (template := _showing_options(row)) is None or row.target is None:
            return []
        right = [option.parts for option in row.options].index(row.target.parts)
        places = np.linspace(0, len(row.options) - 1, self._places[row.task]).round().astype(int).tolist()
        return [Wording(template, row.options[right - place :] + row.options[: right - place]) for place in places]


def _discrimination(own: dict[str, Any], other: dict[str, Any], lenders: dict[str, list[str]]) -> dict[str, Any]:
    tasks: dict[str, dict[str, Any]] = {
        name: {"metric": task["metric"], "rows": task["rows"], "own": task["mean"], "other": borrowed["mean"]}
        | {"gap": task["mean"] - borrowed["mean"], "other_tasks": lenders.get(name, [])}
        for name, task in own["tasks"].items()
        if (borrowed := other["tasks"].get(name))
    }
    means = {key: [task[key] for task in tasks.values()] for key in ("own", "other", "gap")}
    return {key: float(np.mean(values)) if tasks else None for key, values in means.items()} | {"tasks": tasks}


def _option_order(scores: dict[str, Any]) -> dict[str, Any]:
    tasks = {
        name: {key: task[key] for key in ("metric", "rows", "mean", "std", "agreement")}
        | {"per_position": task["per_instruction"]}
        for name, task in scores["tasks"].items()
    }
    return {
        "sensitivity": scores["sensitivity"],
        "interval": scores["intervals"].get("sensitivity"),
        "agreement": float(np.mean([task["agreement"] for task in tasks.values()])),
        "tasks": tasks,
    }


def _is_probes(path: Path) -> bool:
    return {"format_version", "discrimination", "option_order", "model"} <= read_json_object(path).keys()


def run_probes(
    predictor: Predictor,
    dataset: Dataset,
    rows: np.ndarray,
    output: Path,
    decoding: Decoding,
    model: Description,
    ranks: Ranks,
    *,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes probes.json, and beside it the evaluations that it sums up. A probe that fits no row is null."""
    other_tasks = OtherTasks(dataset, predictor.settings.prompt_mode == "task_name")
    orders = OptionOrders(dataset, rows)

    def fitting(wordings: Callable[[Row], object]) -> np.ndarray:
        return rows[[bool(wordings(dataset[index])) for index in rows.tolist()]]

    def scores(name: str, chosen: np.ndarray, wordings: Wordings) -> dict[str, Any]:
        evaluation = Evaluation(dataset, chosen, wordings)
        return evaluation.run(predictor, output / name, decoding, model, ranks, overwrite=overwrite)

    def begin() -> Description:
        description = {"model": model, "data": describe_data(dataset, rows)}
        guard = Guard(input_files(dataset), overwrite=overwrite)
        if guard.holds_result(output / PROBES_FILE, _is_probes):
            if found := differences(read_json_object(output / PROBES_FILE), description):
                guard.check_may_differ(output, ", ".join(found))
            if overwrite:  # Otherwise each evaluation refuses to change, so the file goes on describing them.
                (output / PROBES_FILE).resolve().unlink()
        return description

    borrowing, with_options = fitting(other_tasks), fitting(orders)
    description = ranks.first(begin)
    result: dict[str, Any] = {"format_version": ANALYSIS_FORMAT_VERSION, "discrimination": None, "option_order": None}
    if len(borrowing):
        firsts = (dataset[int(own[0])] for own in dataset.rows_by_task(borrowing).values())
        lenders = {row.task: [name for name, _ in other_tasks.borrowed(row.task, row.templates)] for row in firsts}
        own = scores("own_instructions", borrowing, every_instruction)
        result["discrimination"] = _discrimination(own, scores("other_instructions", borrowing, other_tasks), lenders)
    if len(with_options):
        result["option_order"] = _option_order(scores("option_orders", with_options, orders))
    result |= description
    ranks.first(lambda: write_json(output / PROBES_FILE, result))
    return result


def print_probes(result: dict[str, Any]) -> None:
    def figures(*values: float | None) -> list[str]:
        return ["-" if value is None else f"{value:.2f}" for value in values]

    if found := result["discrimination"]:
        rows = [
            [
                name,
                *figures(task["own"], task["other"], task["gap"]),
                ", ".join(dict.fromkeys(task.get("other_tasks", ()))),
            ]
            for name, task in (*found["tasks"].items(), ("mean", found))
        ]
        print_table(("task", "own instructions", "other tasks'", "gap", "taken from"), rows, "Telling tasks apart")
    else:
        say("No task shares its slots with another, so none can be given another's instructions.")
    if found := result["option_order"]:
        rows = [
            [name, " ".join(figures(*task["per_position"])), *figures(task["std"], task["agreement"])]
            for name, task in found["tasks"].items()
        ]
        title = f"Order of options: Sensitivity {figures(found['sensitivity'])[0]}"
        print_table(("task", "score with the right option first ... last", "std", "agreement"), rows, title)
    else:
        say("No row shows options in its prompt, so there is no order to vary.")
