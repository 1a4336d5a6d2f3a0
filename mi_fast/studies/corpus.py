"""The data of a study, as all of its runs see it."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.benchmark.registry import TASKS, is_paper_text_task
from mi_fast.data.dataset import Dataset, open_dataset
from mi_fast.data.fingerprints import picture_digests, pictures_fingerprint, rows_fingerprint
from mi_fast.data.splits import files_for, find_splits
from mi_fast.evaluation.evaluate import PAPER_TEXT_TASKS
from mi_fast.runtime.errors import UserError
from mi_fast.training.config import TrainConfig
from mi_fast.training.curriculum import Curriculum

_TEXT_KEYS = ("text_data", "max_rows_per_text_task")
_FIRST_STAGE_KEYS = ("text_steps", "text_epochs")
_MULTIMODAL_KEYS = ("groups", "clusters", "max_rows_per_task", "templates_per_task")
_NAMING_KEYS = ("tasks", "exclude_tasks", "weights")

Keys = dict[str, Any]


class TrainingData(NamedTuple):
    content: list[str]  # Tells it from other data, wherever it lies.
    as_written: dict[str, str]  # How the first release told it: by the bytes of its files, without the pictures.
    steps: int


class TestData(NamedTuple):
    """`content` and `as_written` are as in TrainingData."""

    dataset: Dataset
    tasks: list[str] | None  # Those to evaluate; None for all.
    content: list[Any]
    as_written: Keys


def _content(dataset: Dataset) -> list[str]:
    rows = np.arange(len(dataset))
    return [rows_fingerprint(dataset, rows), pictures_fingerprint(picture_digests(dataset, rows))]


def without(keys: Keys, *names: str) -> Keys:
    return {key: value for key, value in keys.items() if key not in names}


class Corpus:
    """`saved` holds the templates of the model that the runs start from."""

    def __init__(self, config: TrainConfig, saved: Mapping[str, Any]) -> None:
        assert config.data is not None
        splits = find_splits(config.data)
        if not {"train", "test"} <= splits.keys():
            raise UserError(f"{config.data}: a study needs a folder with a train and a test split")
        self.data = config.data
        self.saved = saved
        self.has_text = bool(config.text_data) or "text_train" in splits
        self._config = config
        self._described: dict[str, TrainingData] = {}
        self._contents: dict[tuple[Path, ...], list[str]] = {}

    @cached_property
    def whole(self) -> Curriculum:
        """Every row that a run may train on. Making it checks the names in the user's keys."""
        no_first_stage = dict.fromkeys(_FIRST_STAGE_KEYS, None)
        update = {"mixture": "mixed" if self.has_text else "multimodal", "seed": 0, **no_first_stage}
        return Curriculum(self._config.model_copy(update=update), self.saved, task_names=False)

    @property
    def row_counts(self) -> dict[str, int]:
        return {task: len(rows) for task, rows in self.whole.rows_by_task.items()}

    @cached_property
    def multimodal_tasks(self) -> list[str]:
        return [task for task in self.whole.rows_by_task if task not in self.whole.text_tasks]

    def content(self, curriculum: Curriculum) -> list[str]:
        """Fingerprints of its rows, pictures and instructions."""
        files = tuple(file.path for file in curriculum.dataset.files)
        if files not in self._contents:
            self._contents[files] = _content(curriculum.dataset)
        return [*self._contents[files], curriculum.describe()["instructions"]]

    def describe(self, config: TrainConfig) -> TrainingData:
        """Also checks a run's keys. Runs that differ only in their seed, model or precision share the answer."""
        key = config.model_dump_json(exclude={"seed", "model", "precision"})
        if key not in self._described:
            curriculum = Curriculum(config, self.saved, task_names=config.prompt_mode == "task_name")
            self._described[key] = TrainingData(
                content=self.content(curriculum), as_written=curriculum.describe(), steps=curriculum.steps
            )
        return self._described[key]

    def why_impossible(self, keys: Keys) -> str | None:
        if keys["mixture"] != "multimodal" and not self.has_text:
            return "the data has no text_train split (build with --natural-instructions, or set text_data)"
        if keys.get("clusters") and not self._clusters() & set(keys["clusters"]):
            return "the data has no task of those clusters"
        return None

    def _clusters(self) -> set[int | None]:
        """Those that the data has. None stands for tasks that are in no cluster."""
        return {TASKS[task].cluster if task in TASKS else None for task in self.multimodal_tasks}

    def _uses_every_template(self, count: int) -> bool:
        for rows in self.whole.rows_by_task.values():
            first = self.whole.dataset[int(rows[0])]
            # Rows that carry their own wording may each have another number of instructions.
            if first.instruction_origin == "rows" or len(first.templates) > count:
                return False
        return True

    def effective(self, keys: Keys) -> Keys:
        """Without what has no effect on this run, so that equal runs are seen to be equal."""
        mixture = keys["mixture"]
        if mixture != "sequential":
            keys = without(keys, *_FIRST_STAGE_KEYS)
        if mixture == "multimodal":
            keys = self._with_known_names(keys, is_text=False)
            keys = without(keys, *_TEXT_KEYS)
        if mixture == "text":
            keys = self._with_known_names(keys, is_text=True)
            keys = without(keys, *_MULTIMODAL_KEYS)
            has_validation = keys.get("valid_data") or keys.get("valid_fraction")
            if not has_validation:
                keys = without(keys, "eval_every", "patience")
        if keys.get("clusters") and not self._config.clusters:
            keys = self._with_present_clusters(keys)
        if keys.get("templates_per_task") and self._uses_every_template(keys["templates_per_task"]):
            keys = without(keys, "templates_per_task")
        return keys

    def _with_known_names(self, keys: Keys, *, is_text: bool) -> Keys:
        """Drops the names of tasks and groups that a run on only text, or only multimodal tasks, would not know."""
        text_names = {*self.whole.text_tasks, "text"}
        kept = without(keys, *_NAMING_KEYS)
        for key in _NAMING_KEYS:
            given = keys.get(key) or {}
            known = [name for name in given if (name in text_names) == is_text]
            if not known:
                continue
            kept[key] = {name: given[name] for name in known} if key == "weights" else known
        return kept

    def _with_present_clusters(self, keys: Keys) -> Keys:
        """Drops the clusters that the data lacks, and the key itself if it leaves no task out."""
        in_data = self._clusters()
        present = [cluster for cluster in keys["clusters"] if cluster in in_data]
        kept = without(keys, "clusters")
        if set(present) != in_data:
            kept["clusters"] = present
        return kept

    @cached_property
    def held_out(self) -> TestData:
        config = self._config
        files = files_for(self.data, ["test", "text_test"])
        dataset = open_dataset(self.data, files, settings=config.row_settings, saved=self.saved, built_ins=BUILT_INS)
        names = list(dataset.rows_by_task())
        for _ in dataset:  # A bad row must not wait until the first run has trained.
            pass

        tasks = None
        text_tasks = dataset.text_task_names()
        if any(map(is_paper_text_task, text_tasks)):  # Then the paper's text tasks stand for all of them.
            multimodal_tasks = [name for name in names if name not in text_tasks]
            tasks = [*multimodal_tasks, PAPER_TEXT_TASKS]

        wording = dataset.parser.instructions.to_save(names)
        templates = [wording.get(name) for name in names]
        return TestData(
            dataset=dataset,
            tasks=tasks,
            content=[*_content(dataset), templates],
            as_written={"rows": dataset.fingerprint, "instructions": templates},
        )
