"""Which rows a run trains and validates on, in which stages."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.benchmark.registry import TASKS, is_text_task
from mi_fast.data.dataset import Dataset, open_dataset
from mi_fast.data.pictures import ImageError, check_exists
from mi_fast.data.rows import say_unused
from mi_fast.data.sampling import Mixture, capped
from mi_fast.data.splits import find_splits, pick_files
from mi_fast.data.training_rows import RowsByTask, Stage, TrainingRows, spread
from mi_fast.data.usable import MAX_SKIPPED_SHARE, without_unusable
from mi_fast.evaluation.evaluate import Evaluation
from mi_fast.evaluation.origin import FindOrigin, unknown_origin
from mi_fast.runtime.console import print_table, say
from mi_fast.runtime.errors import UserError, brief, suggestion
from mi_fast.schema.images import ImageSource
from mi_fast.training.config import TrainConfig
from mi_fast.training.first_release import splits_as_first_released
from mi_fast.training.row_choice import RowChoice, hold_out

_ROWS_CHECKED_AHEAD = 50_000  # More would take longer than opening the data does. `mi-fast check` reads them all.


def _in_file_order(tasks: RowsByTask) -> np.ndarray:
    return np.sort(np.concatenate(list(tasks.values())))


def _check_known(key: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise UserError(f"{key}: the training data has no {brief(name)}{suggestion(name, known)}")


def _why_missing(image: ImageSource) -> str | None:
    try:
        check_exists(image)
    except ImageError as error:
        return str(error)
    return None


class Curriculum(TrainingRows):
    """`saved` holds the model's templates. `earlier` is the choice of rows of a run that is being resumed."""

    def __init__(
        self,
        config: TrainConfig,
        saved: Mapping[str, Any],
        task_names: bool,
        earlier: RowChoice | None = None,
        origin_of: FindOrigin = unknown_origin,
    ) -> None:
        if config.data is None:
            raise UserError("data is not set; add data=PATH, a file of rows or a folder of them")
        self._config = config
        self._saved = saved
        self._task_names = task_names
        self._origin_of = origin_of
        self._first_release = earlier.first_release if earlier and not config.allow_changes else None
        self._splits = cache(splits_as_first_released if self._first_release else find_splits)

        files = [] if config.mixture == "text" else self._files(config.data, "train")
        text_files = self._text_files(config.data)
        self.dataset = self._open(config.data, [*files, *text_files])
        multimodal, text = self._both_sides(multimodal_files=len(files))
        self._groups = self._group_of_each_task(text)
        multimodal, text = self._selected(multimodal, text)

        held: RowsByTask = {}
        held_keys: list[int] = []
        if config.valid_fraction and multimodal:
            multimodal, held, held_keys = self._hold_out(multimodal, earlier)
        elif config.valid_fraction:
            text, held, held_keys = self._hold_out(text, earlier)
        self.row_choice = RowChoice(config.valid_fraction, held_keys, self._first_release)

        multimodal = self._capped(multimodal, config.max_rows_per_task)
        text = self._capped(text, config.max_rows_per_text_task)
        self.rows_by_task = multimodal | text
        self.text_tasks = list(text)
        self._check_rows()
        self.stages = self._stages(multimodal, text)
        self.validation = self._validation(config.data, held)

    def _files(self, data: Path, split: str) -> list[Path]:
        return pick_files(data, self._splits(data), [split])

    def _open(self, data: Path, files: Sequence[Path]) -> Dataset:
        return open_dataset(
            data,
            files,
            settings=self._config.row_settings,
            saved=self._saved,
            task_names=self._task_names,
            shards_apart=self._first_release is not None,
            built_ins=BUILT_INS,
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
            return self._files(config.text_data or data, "text_train")
        if files := self._splits(data).get("text_train"):
            return files
        raise UserError(
            f"{data}: mixture={config.mixture} needs text_train/; build with --natural-instructions, or set text_data"
        )

    def _both_sides(self, multimodal_files: int) -> tuple[RowsByTask, RowsByTask]:
        """The multimodal rows and the text rows, whose files come last."""
        dataset = self.dataset
        has_text = len(dataset.files) > multimodal_files
        first_text_row = dataset.files[multimodal_files].first_row if has_text else len(dataset)
        multimodal = dataset.rows_by_task(np.arange(first_text_row, dtype=np.int32))
        text = dataset.rows_by_task(np.arange(first_text_row, len(dataset), dtype=np.int32))
        if shared := multimodal.keys() & text.keys():
            raise UserError(f"the task {shared.pop()} is in both the multimodal and the text data")
        return multimodal, text

    def _group_of_each_task(self, text: RowsByTask) -> dict[str, str]:
        """A user's own multimodal task has no group."""
        groups = {task: TASKS[task].group for task in self.dataset.task_names if task in TASKS}
        text_tasks = [*filter(is_text_task, text), *self.dataset.text_task_names()]
        return groups | dict.fromkeys(text_tasks, "text")

    def _is_wanted(self, task: str) -> bool:
        """For a multimodal task."""
        config = self._config
        cluster = TASKS[task].cluster if task in TASKS else None
        return (
            (config.tasks is None or task in config.tasks)
            and (not config.groups or self._groups.get(task) in config.groups)
            and (not config.clusters or cluster in config.clusters)
        )

    def _selected(self, multimodal: RowsByTask, text: RowsByTask) -> tuple[RowsByTask, RowsByTask]:
        config = self._config
        present = [*multimodal, *text]
        groups = list(self._groups.values())
        _check_known("tasks", config.tasks or [], present)
        _check_known("exclude_tasks", config.exclude_tasks, present)
        _check_known("groups", config.groups or [], groups)
        _check_known("weights", list(config.weights), [*present, *groups])

        def kept(tasks: RowsByTask, wanted: Sequence[str]) -> RowsByTask:
            chosen = {task: tasks[task] for task in wanted if task not in config.exclude_tasks}
            if tasks and not chosen:
                raise UserError("tasks, exclude_tasks, groups and clusters leave no task to train on")
            return chosen

        # `tasks` narrows the text tasks only if it names one, so that it can pick the multimodal side of a mixture.
        named_text = [task for task in text if task in (config.tasks or ())]
        wanted_multimodal = [task for task in multimodal if self._is_wanted(task)]
        return kept(multimodal, wanted_multimodal), kept(text, named_text or list(text))

    def _hold_out(self, tasks: RowsByTask, earlier: RowChoice | None) -> tuple[RowsByTask, RowsByTask, list[int]]:
        """The rows to train on, those to validate on, and the keys of the latter."""
        rows = _in_file_order(tasks)
        is_held, keys = hold_out(self.dataset, rows, self._config, earlier)
        if is_held.all():
            raise UserError(
                "valid_fraction leaves no rows to train on: it splits by picture, and too few pictures differ"
            )
        if earlier and not is_held.any():
            say("None of the rows that valid_fraction held out is left, so they cannot be validated on.")
        return self.dataset.rows_by_task(rows[~is_held]), self.dataset.rows_by_task(rows[is_held]), keys

    def _capped(self, tasks: RowsByTask, cap: int | None) -> RowsByTask:
        return {task: capped(rows, cap, self._config.seed, task) for task, rows in tasks.items()}

    def _check_rows(self) -> None:
        why_missing = cache(_why_missing)
        total = sum(map(len, self.rows_by_task.values()))
        checked = 0
        missing = []
        unused: set[str] = set()
        for rows in self.rows_by_task.values():
            share = math.ceil(len(rows) * _ROWS_CHECKED_AHEAD / total)
            for index in spread(rows, share):
                row = self.dataset[index]
                checked += 1
                unused.update(row.unused_keys)
                if row.image and (cause := why_missing(row.image)):
                    missing.append(f"{row.place}: {cause}")
        if len(missing) > MAX_SKIPPED_SHARE * checked:
            raise UserError(f"{missing[0]} ({len(missing):,} of {checked:,} rows lack their image)")
        say_unused(unused)
        if held_out_tasks := [task for task in self.rows_by_task if task in TASKS and TASKS[task].split == "test"]:
            say(f"Training on held-out tasks, whose scores will not be zero-shot: {', '.join(held_out_tasks)}")

    def _weight(self, task: str) -> float:
        weights = self._config.weights
        if task in weights:
            return weights[task]
        return weights.get(self._groups.get(task, ""), 1)

    def _stages(self, multimodal: RowsByTask, text: RowsByTask) -> list[Stage]:
        config = self._config
        if config.mixture != "sequential":
            return [self._stage(multimodal | text, config.steps, config.epochs, earlier=[])]
        if config.text_steps or config.text_epochs:
            first = self._stage(text, config.text_steps, config.text_epochs or config.epochs, earlier=[])
        else:
            first = self._stage(text, config.steps, config.epochs, earlier=[])
        return [first, self._stage(multimodal, config.steps, config.epochs, earlier=[first])]

    def _stage(self, tasks: RowsByTask, steps: int | None, epochs: float, earlier: Sequence[Stage]) -> Stage:
        """It lasts `steps` if they are given, and otherwise `epochs`."""
        config = self._config
        weights = {task: self._weight(task) for task in tasks}
        mixture = Mixture(tasks, weights, config.seed + len(earlier))
        # Rounded first, so that 0.1 epochs of 30 rows are 3 samples and not 4.
        samples = steps * config.batch_size if steps else math.ceil(round(epochs * len(mixture), 6))
        first_step = sum(stage.steps for stage in earlier)
        return Stage(mixture, first_step, samples=max(samples, 1), batch_size=config.batch_size)

    def _valid_rows(self, data: Path, held: RowsByTask) -> tuple[Dataset, RowsByTask]:
        config = self._config
        if config.valid_rows_per_task == 0:
            return self.dataset, {}
        if config.valid_data:
            dataset = self._open(config.valid_data, self._files(config.valid_data, "valid"))
            return dataset, dataset.rows_by_task()
        if held or config.mixture == "text" or "valid" not in self._splits(data):
            return self.dataset, held
        dataset = self._open(data, self._files(data, "valid"))
        left_out = set(self.dataset.task_names) - self.rows_by_task.keys()
        return dataset, {task: rows for task, rows in dataset.rows_by_task().items() if task not in left_out}

    def _validation(self, data: Path, held: RowsByTask) -> Evaluation | None:
        config = self._config
        dataset, tasks = self._valid_rows(data, held)
        if not tasks:
            if config.eval_every:
                raise UserError("eval_every needs rows to validate on: a valid split, valid_data or valid_fraction")
            return None
        rows = _in_file_order(self._capped(tasks, config.valid_rows_per_task))
        return Evaluation(dataset, without_unusable(dataset, rows), origin_of=self._origin_of)

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    def stage_at(self, step: int) -> Stage:
        return [stage for stage in self.stages if stage.first_step <= step][-1]

    def describe(self) -> dict[str, str]:
        """What must stay the same when a run resumes."""
        wording = self.templates()
        used = repr([(task, wording.get(task)) for task in self.rows_by_task])
        return {"data": self.dataset.fingerprint, "instructions": hashlib.sha256(used.encode()).hexdigest()[:16]}

    def print_rows(self) -> None:
        columns = ["stage", "task", "rows", "uses an epoch"]
        table = []
        for number, stage in enumerate(self.stages, start=1):
            for task, quota in stage.mixture.quotas.items():
                table.append([number, task, f"{len(self.rows_by_task[task]):,}", f"{quota:,}"])
        if len(self.stages) == 1:  # Then the first column says nothing.
            columns = columns[1:]
            table = [cells[1:] for cells in table]
        print_table(columns, table)
