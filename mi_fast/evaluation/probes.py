"""Two measures beyond the paper: whether a model tells tasks apart, and whether the order of options sways it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.data.fingerprints import input_files
from mi_fast.evaluation.asking import Wordings, every_instruction
from mi_fast.evaluation.descriptions import Description, describe_data, differences
from mi_fast.evaluation.evaluate import Evaluation
from mi_fast.evaluation.files import ANALYSIS_FORMAT_VERSION, PROBES_FILE
from mi_fast.evaluation.probe_wordings import OptionOrders, OtherTasks
from mi_fast.evaluation.score_tables import figure, whose
from mi_fast.evaluation.setting import Setting
from mi_fast.models.decoding import Decoding
from mi_fast.runtime.console import print_table, say
from mi_fast.runtime.files import read_json_object, write_json
from mi_fast.runtime.outputs import Guard
from mi_fast.schema.scores import Scores, TaskScore


def _rows_with(wordings: Wordings, setting: Setting) -> np.ndarray:
    """The rows that can be worded in that way."""
    fits = [bool(wordings(setting.dataset[index])) for index in setting.rows.tolist()]
    return setting.rows[fits]


def _lenders(other_tasks: OtherTasks, dataset: Dataset, rows: np.ndarray) -> dict[str, list[str]]:
    """By task, the lender of each instruction that its first row borrows."""
    lenders = {}
    for own_rows in dataset.rows_by_task(rows).values():
        first = dataset[int(own_rows[0])]
        lenders[first.task] = [loan.lender for loan in other_tasks.borrowed(first.task, first.templates)]
    return lenders


def _task_facts(task: TaskScore) -> dict[str, Any]:
    return {"metric": task.metric, "rows": task.rows, "baseline": task.baseline.score if task.baseline else None}


def _mean_of(tasks: dict[str, dict[str, Any]], key: str) -> float | None:
    values = [task[key] for task in tasks.values()]
    return float(np.mean(values)) if values and None not in values else None


def _discrimination(own: Scores, other: Scores, lenders: dict[str, list[str]]) -> dict[str, Any]:
    tasks: dict[str, dict[str, Any]] = {}
    for name, task in own.tasks.items():
        if borrowed := other.tasks.get(name):
            tasks[name] = {
                **_task_facts(task),
                "own": task.mean,
                "other": borrowed.mean,
                "gap": task.mean - borrowed.mean,
                "other_tasks": lenders.get(name, []),
            }
    means = {key: _mean_of(tasks, key) for key in ("own", "other", "gap", "baseline")}
    return {**means, "tasks": tasks}


def _option_order(scores: Scores) -> dict[str, Any]:
    tasks: dict[str, dict[str, Any]] = {}
    for name, task in scores.tasks.items():
        tasks[name] = {
            **_task_facts(task),
            "mean": task.mean,
            "std": task.std,
            "agreement": task.agreement,
            "per_position": task.per_instruction,
        }
    return {
        "sensitivity": scores.sensitivity,
        "interval": scores.intervals.get("sensitivity"),
        **{key: _mean_of(tasks, key) for key in ("agreement", "mean", "baseline")},
        "tasks": tasks,
    }


def _is_probes(path: Path) -> bool:
    return {"format_version", "discrimination", "option_order", "model"} <= read_json_object(path).keys()


def _begin(setting: Setting, output: Path, *, overwrite: bool) -> Description:
    """Describes the probes, and refuses to replace others."""
    dataset = setting.dataset
    description = {"model": setting.model, "data": describe_data(dataset, setting.rows, setting.origin_of(dataset))}
    guard = Guard(input_files(dataset), overwrite=overwrite)
    if guard.holds_result(output / PROBES_FILE, _is_probes):
        if found := differences(read_json_object(output / PROBES_FILE), description):
            guard.check_may_differ(output, ", ".join(found))
        if overwrite:  # Otherwise each evaluation refuses to change, so the file goes on describing them.
            (output / PROBES_FILE).resolve().unlink()
    return description


def run_probes(setting: Setting, output: Path, decoding: Decoding, *, overwrite: bool = False) -> dict[str, Any]:
    """Writes probes.json, and beside it the evaluations that it sums up. A probe that fits no row is null."""

    def evaluate(name: str, rows: np.ndarray, wordings: Wordings) -> Scores:
        evaluation = Evaluation(setting.dataset, rows, wordings, origin_of=setting.origin_of)
        return evaluation.run(
            setting.answerer, output / name, decoding, setting.model, setting.ranks, overwrite=overwrite
        )

    other_tasks = OtherTasks(setting.dataset, task_names=setting.answerer.uses_task_names)
    orders = OptionOrders(setting.dataset, setting.rows)
    borrowing = _rows_with(other_tasks, setting)
    with_options = _rows_with(orders, setting)
    description = setting.ranks.first(lambda: _begin(setting, output, overwrite=overwrite))

    discrimination = None
    if len(borrowing):
        own = evaluate("own_instructions", borrowing, every_instruction)
        other = evaluate("other_instructions", borrowing, other_tasks)
        discrimination = _discrimination(own, other, _lenders(other_tasks, setting.dataset, borrowing))
    option_order = None
    if len(with_options):
        option_order = _option_order(evaluate("option_orders", with_options, orders))

    result = {
        "format_version": ANALYSIS_FORMAT_VERSION,
        "discrimination": discrimination,
        "option_order": option_order,
        "decoding": asdict(decoding),
        **description,
    }
    setting.ranks.first(lambda: write_json(output / PROBES_FILE, result))
    return result


def _print_discrimination(found: dict[str, Any], title: str) -> None:
    overall: dict[str, Any] = found | {"rows": sum(task["rows"] for task in found["tasks"].values())}
    rows = []
    for name, task in [*found["tasks"].items(), ("mean", overall)]:
        figures = [figure(task[key]) for key in ("own", "other", "gap", "baseline")]
        distinct_lenders = dict.fromkeys(task.get("other_tasks", ()))
        rows.append([name, f"{task['rows']:,}", *figures, ", ".join(distinct_lenders)])
    columns = ("task", "rows", "own instructions", "other tasks'", "gap", "blind baseline", "taken from")
    print_table(columns, rows, f"Telling tasks apart. {title}")


def _print_option_order(found: dict[str, Any], title: str) -> None:
    rows = []
    for name, task in found["tasks"].items():
        by_position = " ".join(figure(score) for score in task["per_position"])
        figures = [figure(task[key]) for key in ("std", "agreement", "baseline")]
        rows.append([name, f"{task['rows']:,}", by_position, *figures])
    columns = ("task", "rows", "score with the right option first ... last", "std", "agreement", "blind baseline")
    print_table(columns, rows, f"Order of options: Sensitivity {figure(found['sensitivity'])}. {title}")


def print_probes(result: dict[str, Any]) -> None:
    title = whose(result["model"], result["decoding"])
    if result["discrimination"]:
        _print_discrimination(result["discrimination"], title)
    else:
        say("No task shares its slots with another, so none can be given another's instructions.")
    if result["option_order"]:
        _print_option_order(result["option_order"], title)
    else:
        say("No row shows options in its prompt, so there is no order to vary.")
