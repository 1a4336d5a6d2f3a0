"""From a study's arms to the jobs that they need."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from mi_fast.data.fingerprints import has_newer_picture
from mi_fast.evaluation.files import ATTENTION_FILE, PROBES_FILE, SCORES_FILE
from mi_fast.models.ofa.checkpoints.identity import source_fingerprint
from mi_fast.models.ofa.checkpoints.scratch import PREFIX, scratch_size
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.runtime.devices import automatic_precision
from mi_fast.runtime.files import atomic
from mi_fast.studies.adoption import Adoptions
from mi_fast.studies.corpus import Corpus, Keys
from mi_fast.studies.designs import Arm
from mi_fast.studies.jobs import Job, digest
from mi_fast.training.config import FREE_ON_RESUME, SCRATCH_ONLY, TrainConfig, find_config
from mi_fast.training.deepspeed_config import DEFAULT_FILE
from mi_fast.training.identity import plan_keeping_precision
from mi_fast.training.preparation import train_vocabulary
from mi_fast.training.run_folder import EXPORT_FILE, RunFolder

# The benchmark's counterparts of what OFA saw in pretraining, each under one fixed prompt.
PRETRAINING_TASKS = (
    "image_caption", "open-domain_VQA", "ITM", "GC", "VG", "object_grounding", "region_generation",
    "descriptive_object_region_generate",
)  # fmt: skip
_TUNING_ONLY = ("exclude_tasks", "groups", "clusters", "weights", "lora_rank", "lora_alpha", "freeze_resnet")
_SOURCE_FLAGS = ("tokenizer", "vqgan")
_MODEL_FLAGS = (*_SOURCE_FLAGS, "image_size", "bin_span")
_LAST_FILES = {"evaluate": SCORES_FILE, "attention": ATTENTION_FILE, "probe": PROBES_FILE}


@dataclass(frozen=True)
class Effort:
    """The settings of a study that are not training keys."""

    ranks: int = 1
    ds_config: str | None = None
    eval_rows: int | None = None
    analysis_rows: int | None = None
    pretrain_steps: int | None = None  # None: as long as a tuning run.


class _Model(NamedTuple):
    name: str
    folder: Path  # What is measured on the model goes here.
    identity: str  # What tells it from other models.
    jobs: tuple[Job, ...] = ()  # What makes it.


def _is_local(model: str) -> bool:
    return Path(model).expanduser().exists()


class Planner:
    """Folder names hold a digest of settings and data, so equal work is found again and other work never is."""

    def __init__(self, config: TrainConfig, effort: Effort) -> None:
        self._config, self._effort, self._runs = config, effort, config.output.resolve() / "runs"
        self._keys = config.model_dump(mode="json", exclude_unset=True, exclude={"output", "allow_changes"})
        self._device = torch.device("cuda" if torch.cuda.device_count() else "cpu")
        self._ds_config = find_config(effort.ds_config or DEFAULT_FILE, ".json")
        self._vocabularies: dict[Path, Corpus] = {}
        self._read = cache(self._read_start)
        self._fingerprint = cache(source_fingerprint)
        self.begin(automatic_precision(self._device)[0])

    def begin(self, automatic: str) -> None:
        """Starts a plan in which `precision=auto` means `automatic`."""
        self.automatic = automatic
        self.adoptions = Adoptions(self._runs)

    def _read_start(self, model: str) -> tuple[Corpus, object]:
        """The data as this model words it, and what tells its weights from others. Nothing is downloaded."""
        if scratch_size(model) or not _is_local(model):
            return Corpus(self._config, {}), model
        bundle = read_model(model, self._config.tokenizer)
        return Corpus(self._config, bundle.instructions), [bundle.fingerprint(), bundle.settings, bundle.instructions]

    def corpus(self, arm: Arm) -> Corpus:
        return self._read(arm.model or self._config.model)[0]

    def _source(self, name: str | Path | None) -> object:
        """What tells a tokenizer or a VQ-GAN from others."""
        if name and (corpus := self._vocabularies.get(Path(name))):  # It may not be written yet.
            rows = {task: len(rows) for task, rows in corpus.whole.rows_by_task.items()}
            return [corpus.content(corpus.whole), rows, self._config.bpe_size]
        return self._fingerprint(name) or name

    def _training(self, kind: str, keys: Keys, corpus: Corpus, start: _Model) -> _Model:
        keys = corpus.effective(keys | {"model": start.name})
        plan, config = plan_keeping_precision(
            self._ds_config, TrainConfig(**keys), self.automatic, self._device, self._effort.ranks
        )
        data = corpus.describe(config)
        settings = config.model_dump(mode="json", exclude={*FREE_ON_RESUME, "model"}, exclude_none=True)
        sources = {key: self._source(settings[key]) for key in _SOURCE_FLAGS if key in settings}
        identity = digest(start.identity, settings | sources, plan.describe(), data.content)

        if "tokenizer" in settings and Path(settings["tokenizer"]) in self._vocabularies:
            settings["tokenizer"] = Path(settings["tokenizer"]).name
        old_identity = digest(start.folder.name, settings, plan.describe(), data.as_written, config.image_root)

        present, old = (self._runs / f"{kind}-seed{config.seed}-{name}" for name in (identity, old_identity))
        run = RunFolder(self.adoptions.folder(present, old))
        flags = {"config": self._runs.with_name("recipes") / f"{run.path.name}.yaml", "ds_config": self._ds_config}
        recipe = keys | {"precision": config.precision, "output": str(run.path)}
        job = Job("train", run.path, run.model / EXPORT_FILE, flags, recipe, data.steps)
        return _Model(str(run.model), run.path, identity, (*start.jobs, job))

    def pretraining_tasks(self, corpus: Corpus) -> list[str]:
        """None of them, if the start is to be random weights."""
        wanted = PRETRAINING_TASKS * (self._effort.pretrain_steps != 0)
        return [task for task in corpus.multimodal_tasks if task in wanted]

    def _pretrained(self, model: str, seed: int, corpus: Corpus) -> _Model:
        """A stand-in for OFA's released weights. Its vocabulary also covers the tasks that it does not train on."""
        keys = {key: value for key, value in self._keys.items() if key not in _TUNING_ONLY}
        keys |= {"seed": seed, "mixture": "multimodal", "prompt_mode": "instruction", "templates_per_task": 1}
        if tasks := self.pretraining_tasks(corpus):
            keys |= {"tasks": tasks, "steps": self._effort.pretrain_steps or self._config.steps}
        else:  # The trainer still has to calibrate BatchNorm and write the model.
            keys = {key: value for key, value in keys.items() if key != "tasks"} | {"steps": 1, "lr": 0.0}
        if keys["steps"]:
            keys.pop("epochs", None)
        if not self._config.tokenizer:
            rows = {task: len(rows) for task, rows in corpus.whole.rows_by_task.items()}
            name = digest(corpus.whole.describe(), rows, self._config.bpe_size)
            self._vocabularies[folder := self._runs.with_name("vocabularies") / name] = corpus
            keys["tokenizer"] = str(folder)
        return self._training(f"start-{model.removeprefix(PREFIX)}", keys, corpus, _Model(model, Path(model), model))

    def write_vocabularies(self) -> None:
        for folder, corpus in self._vocabularies.items():
            if not folder.exists():
                with atomic(folder) as partial:
                    partial.mkdir()
                    train_vocabulary(self._config, corpus.whole, codes=0, bins=0).write(partial)

    def _model(self, arm: Arm, seed: int) -> _Model:
        name = arm.model or self._config.model
        corpus, weights = self._read(name)
        spent: Iterable[str] = SCRATCH_ONLY
        if scratch_size(name):
            start, spent = self._pretrained(name, seed, corpus), (*SCRATCH_ONLY, "tokenizer")
        else:
            name = str(Path(name).expanduser().resolve()) if _is_local(name) else name
            identity = digest(weights, self._source(self._config.tokenizer))
            old = self._runs / f"untuned-{digest(weights, self._config.tokenizer)}"
            start = _Model(name, self.adoptions.folder(self._runs / f"untuned-{identity}", old), identity)
        if arm.keys is None:
            return start
        keys = {key: value for key, value in self._keys.items() if key not in spent} | arm.keys | {"seed": seed}
        kind = "taskname" if arm.keys["prompt_mode"] == "task_name" else arm.keys["mixture"]
        return self._training(kind, keys, corpus, start)

    def _measuring(self, command: str, model: _Model, corpus: Corpus) -> Job:
        config, data = self._config, corpus.held_out
        decisive: dict[str, Any] = {
            "tasks": data.tasks and ",".join(data.tasks),
            "max-rows-per-task": self._effort.eval_rows if command == "evaluate" else self._effort.analysis_rows,
            "precision": self.automatic if config.precision == "auto" else config.precision,
        }
        if not model.jobs:  # A run's model carries these itself.
            decisive |= {key.replace("_", "-"): getattr(config, key) for key in _MODEL_FLAGS}
        sources = {key: self._source(decisive[key]) for key in _SOURCE_FLAGS if key in decisive}
        image_root = {"image-root": config.image_root}

        def is_fresh(old: Path) -> bool:
            last_file = old / _LAST_FILES[command]
            if not last_file.exists():  # The command judges its own progress.
                return True
            rows = np.arange(len(data.dataset))
            return not has_newer_picture(data.dataset, rows, last_file.stat().st_mtime_ns).any()

        output = self.adoptions.folder(
            present=model.folder / f"{command}-{digest(decisive | sources, data.content)}",
            old=model.folder / f"{command}-{digest(decisive | image_root, data.as_written)}",
            is_fresh=is_fresh,
        )
        flags = {"model": model.name, "data": corpus.data, "output": output, "instructions": config.instructions}
        flags |= {"decoder": config.decoder, "kernels": config.kernels}
        return Job(command, output, output / _LAST_FILES[command], flags | image_root | decisive)

    def jobs(self, arm: Arm, seed: int, analyses: Iterable[str]) -> list[Job]:
        """In the order in which they must run."""
        model = self._model(arm, seed)
        measuring = (self._measuring(command, model, self.corpus(arm)) for command in ("evaluate", *sorted(analyses)))
        return [*model.jobs, *measuring]
