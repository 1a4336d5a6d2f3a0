"""Which rows a run trains and validates on, in which stages."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from mi_fast.benchmark.registry import TASKS, is_text_task
from mi_fast.data.dataset import Dataset, open_dataset
from mi_fast.data.sampling import Mixture, capped, held_out
from mi_fast.data.splits import files_for, find_splits
from mi_fast.evaluation.evaluate import Evaluation
from mi_fast.runtime.console import print_table, say
from mi_fast.runtime.errors import UserError, suggestion
from mi_fast.training.config import TrainConfig

MAX_SKIPPED_SHARE = 0.01
_ROWS_CHECKED_AHEAD = 50_000  # More would take longer than opening the data does. `mi-fast check` reads them all.

RowsByTask = dict[str, np.ndarray]


@dataclass(frozen=True)
class Stage:
    mixture: Mixture
    first_step: int
    samples: int
    batch_size: int

    @property
    def steps(self) -> int:
        return -(-self.samples // self.batch_size)

    def positions(self, step: int) -> range:
        first = (step - self.first_step) * self.batch_size
        return range(first, min(first + self.batch_size, self.samples))


def spread(rows: np.ndarray, count: int) -> list[int]:
    """Up to `count` of the rows, evenly spaced."""
    return rows[:: -(-len(rows) // count)].tolist()


def _check_known(key: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise UserError(f"{key}: the training data has no {name!r}{suggestion(name, known)}")


def _group(task: str) -> str:
    return TASKS[task].group if task in TASKS else "text" if is_text_task(task) else ""


class Curriculum:
    def __init__(self, config: TrainConfig, saved: Mapping[str, Sequence[str]], task_names: bool) -> None:
        if config.data is None:
            raise UserError("data is not set; add data=PATH, a file of rows or a folder of them")
        self._config, self._saved, self._task_names = config, saved, task_names
        files = [] if config.mixture == "text" else files_for(config.data, ["train"])
        text_files = self._text_files(config.data)
        self.dataset = self._open(config.data, [*files, *text_files])
        first_text_row = self.dataset.files[len(files)].first_row if text_files else len(self.dataset)
        multimodal, text = (
            self.dataset.rows_by_task(np.arange(*bounds, dtype=np.int32))
            for bounds in ((0, first_text_row), (first_text_row, len(self.dataset)))
        )
        if shared := multimodal.keys() & text.keys():
            raise UserError(f"the task {shared.pop()} is in both the multimodal and the text data")
        multimodal, text = self._selected(multimodal, text)
        held: RowsByTask = {}
        if config.valid_fraction:
            held = self._hold_out(multimodal or text)
        multimodal, text = (
            {task: capped(rows, cap, config.seed, task) for task, rows in tasks.items() if len(rows)}
            for tasks, cap in ((multimodal, config.max_rows_per_task), (text, config.max_rows_per_text_task))
        )
        self.rows_by_task, self.text_tasks = multimodal | text, list(text)
        self._check_rows()
        self.stages = self._stages(multimodal, text)
        self.validation = self._validation(config.data, held)

    def _open(self, data: Path, files: Sequence[Path]) -> Dataset:
        config = self._config
        return open_dataset(
            data, files, config.instructions, config.image_root, self._saved, task_names=self._task_names
        )

    def _text_files(self, data: Path) -> list[Path]:
        config = self._config
        if config.mixture != "sequential" and (config.text_steps or config.text_epochs):
            raise UserError("text_steps and text_epochs set the first stage of mixture=sequential, and nothing else")
        if config.mixture == "multimodal":
            if config.text_data:
                raise UserError("text_data is only used with mixture=text, mixed or sequential")
            return []
        if config.text_data or config.mixture == "text":
            return files_for(config.text_data or data, ["text_train"])
        if files := find_splits(data).get("text_train"):
            return files
        raise UserError(
            f"{data}: mixture={config.mixture} needs text_train/; build with --natural-instructions, or set text_data"
        )

    def _selected(self, multimodal: RowsByTask, text: RowsByTask) -> tuple[RowsByTask, RowsByTask]:
        config, present = self._config, [*multimodal, *text]
        groups = [group for task in present if (group := _group(task))]
        _check_known("tasks", config.tasks or [], present)
        _check_known("exclude_tasks", config.exclude_tasks, present)
        _check_known("groups", config.groups or [], groups)
        _check_known("weights", list(config.weights), [*present, *groups])

        def kept(tasks: RowsByTask, by_group: bool) -> RowsByTask:
            # `tasks` narrows the text tasks only if it names one, so that it can pick the multimodal side of a mixture.
            narrowed = config.tasks if by_group or tasks.keys() & set(config.tasks or ()) else None
            chosen = {
                task: rows
                for task, rows in tasks.items()
                if task not in config.exclude_tasks
                and (narrowed is None or task in narrowed)
                and not (by_group and config.groups and _group(task) not in config.groups)
                and not (
                    by_group and config.clusters and (task not in TASKS or TASKS[task].cluster not in config.clusters)
                )
            }
            if tasks and not chosen:
                raise UserError("tasks, exclude_tasks, groups and clusters leave no task to train on")
            return chosen

        return kept(multimodal, True), kept(text, False)

    def _hold_out(self, tasks: RowsByTask) -> RowsByTask:
        """Moves the rows of some images out of `tasks`."""
        rows = np.sort(np.concatenate(list(tasks.values())))
        is_held = held_out(self.dataset.image_keys(rows), self._config.valid_fraction, self._config.seed)
        if is_held.all():
            raise UserError(
                "valid_fraction leaves no rows to train on: it splits by image, and there are too few images"
            )
        tasks |= dict.fromkeys(tasks, rows[:0]) | self.dataset.rows_by_task(rows[~is_held])
        return self.dataset.rows_by_task(rows[is_held])

    def _check_rows(self) -> None:
        exists = lru_cache(maxsize=None)(lambda image: Path(image).is_file())
        total = sum(map(len, self.rows_by_task.values()))
        checked, missing, unused = 0, [], set[str]()
        for rows in self.rows_by_task.values():
            for index in spread(rows, -(-len(rows) * _ROWS_CHECKED_AHEAD // total)):
                row, checked = self.dataset[index], checked + 1
                unused.update(row.unused_keys)
                if row.image and not exists(row.image):
                    missing.append(f"{row.place}: image {row.image}: no such file")
        if len(missing) > MAX_SKIPPED_SHARE * checked:
            raise UserError(
                f"{missing[0]} ({len(missing):,} of {checked:,} rows lack their image; is image_root right?)"
            )
        if unused:
            say(f"No slot takes these fields, so the model does not see them: {', '.join(sorted(unused)[:8])}")
        if held_out_tasks := [task for task in self.rows_by_task if task in TASKS and TASKS[task].split == "test"]:
            say(f"Training on held-out tasks, whose scores will not be zero-shot: {', '.join(held_out_tasks)}")

    def _stages(self, multimodal: RowsByTask, text: RowsByTask) -> list[Stage]:
        config = self._config
        plans = [(multimodal | text, config.steps, config.epochs)]
        if config.mixture == "sequential":
            text_steps = config.text_steps or (None if config.text_epochs else config.steps)
            plans = [(text, text_steps, config.text_epochs or config.epochs), (multimodal, config.steps, config.epochs)]
        stages: list[Stage] = []
        for tasks, steps, epochs in plans:
            weights = {task: config.weights.get(task) or config.weights.get(_group(task), 1) for task in tasks}
            mixture = Mixture(tasks, weights, config.seed + len(stages))
            samples = steps * config.batch_size if steps else math.ceil(round(epochs * len(mixture), 6))
            stages.append(Stage(mixture, sum(stage.steps for stage in stages), max(samples, 1), config.batch_size))
        return stages

    def _validation(self, data: Path, held: RowsByTask) -> Evaluation | None:
        config, dataset = self._config, self.dataset
        if config.valid_data:
            dataset = self._open(config.valid_data, files_for(config.valid_data, ["valid"]))
            held = dataset.rows_by_task()
        elif not held and (files := find_splits(data).get("valid")) and config.valid_rows_per_task != 0:
            dataset = self._open(data, files)
            left_out = (
                set(self.dataset.task_names) - self.rows_by_task.keys()
                if config.mixture != "text"
                else dataset.task_names
            )
            held = {task: rows for task, rows in dataset.rows_by_task().items() if task not in left_out}
        if not held or config.valid_rows_per_task == 0:
            if config.eval_every:
                raise UserError("eval_every needs rows to validate on: a valid split, valid_data or valid_fraction")
            return None
        chosen = [capped(rows, config.valid_rows_per_task, config.seed, task) for task, rows in held.items()]
        return Evaluation(dataset, np.sort(np.concatenate(chosen)))

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    def stage_at(self, step: int) -> Stage:
        return [stage for stage in self.stages if stage.first_step <= step][-1]

    def describe(self) -> dict[str, str]:
        """What must stay the same when a run resumes."""
        wording = self.dataset.parser.instructions.to_save(self.rows_by_task)
        used = repr([(task, wording.get(task)) for task in self.rows_by_task])
        return {"data": self.dataset.fingerprint, "instructions": hashlib.sha256(used.encode()).hexdigest()[:16]}

    def print_rows(self) -> None:
        columns = ("stage",) * (len(self.stages) > 1) + ("task", "rows", "uses an epoch")
        table = [
            (number, task, f"{len(self.rows_by_task[task]):,}", f"{quota:,}")[-len(columns) :]
            for number, stage in enumerate(self.stages, 1)
            for task, quota in stage.mixture.quotas.items()
        ]
        print_table(columns, table)
