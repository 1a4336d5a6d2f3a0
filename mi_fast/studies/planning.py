"""From a study's arms to the jobs that they need."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from mi_fast.data.dataset import Dataset
from mi_fast.data.fingerprints import has_newer_picture
from mi_fast.data.row_settings import spell_columns
from mi_fast.evaluation.files import ATTENTION_FILE, PROBES_FILE, SCORES_FILE
from mi_fast.models.families import Family, family_of
from mi_fast.models.runs import model_path
from mi_fast.models.study_models import SCRATCH_PREFIX
from mi_fast.models.training_keys import SCRATCH_ONLY
from mi_fast.runtime.devices import automatic_precision
from mi_fast.runtime.files import atomic
from mi_fast.runtime.hub import commit_of
from mi_fast.studies.adoption import Adoptions
from mi_fast.studies.corpus import Corpus, Keys, without
from mi_fast.studies.designs import Arm
from mi_fast.studies.jobs import Job, digest
from mi_fast.training.config import FREE_ON_RESUME, TrainConfig, find_config, is_released_ofa
from mi_fast.training.deepspeed_config import DEFAULT_FILE
from mi_fast.training.family_keys import for_family
from mi_fast.training.identity import plan_keeping_precision
from mi_fast.training.run_folder import EXPORT_FILE, RunFolder

# The benchmark's counterparts of what OFA saw in pretraining, each under one fixed prompt.
PRETRAINING_TASKS = (
    "image_caption", "open-domain_VQA", "ITM", "GC", "VG", "object_grounding", "region_generation",
    "descriptive_object_region_generate",
)  # fmt: skip
_TUNING_ONLY = ("exclude_tasks", "groups", "clusters", "weights", "lora_rank", "lora_alpha", "freeze_resnet")
_SOURCE_FLAGS = ("tokenizer", "vqgan")  # They name files, whose content counts and not their place.
_AS_FIRST_RELEASED = {"image_size": 384, "missing_image": "black"}  # How it ran any of the released weights.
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
    family: Family
    jobs: tuple[Job, ...] = ()  # What makes it.
    commit: str | None = None  # Of a hub model. Every job gets it, in case the hub's branch moves during the study.
    pinned: Mapping[str, object] = {}  # Keys that every job gets too. They are a part of `identity` already.


class _Start(NamedTuple):
    """What the planner needs of a model that the user named."""

    corpus: Corpus  # The data, as this model words it.
    weights: object  # What tells its weights from others.


class _Vocabulary(NamedTuple):
    """One that is yet to be written."""

    model: str  # For which.
    corpus: Corpus  # From what.


def _newer_flags(config: TrainConfig) -> Keys:
    """For measuring the untuned model. Only those that are set, so that stored measurements keep their names."""
    processor = [f"{key}={json.dumps(value)}" for key, value in sorted((config.processor or {}).items())]
    flags = {"missing-image": config.missing_image, "box-convention": config.box_convention, "processor": processor}
    return {flag: value for flag, value in flags.items() if value}


def _still_holds(measurement: Path, command: str, dataset: Dataset) -> bool:
    """Whether no picture has changed since the measurement in that folder was finished."""
    last_file = measurement / _LAST_FILES[command]
    if not last_file.exists():  # An unfinished command checks its own partial results when it resumes.
        return True
    rows = np.arange(len(dataset))
    return not has_newer_picture(dataset, rows, last_file.stat().st_mtime_ns).any()


class Planner:
    """Folder names hold a digest of settings and data, so equal work is found again and other work never is.

    The first release took other digests. Each job also gets its name of that time, so that its work is found too.
    """

    def __init__(self, config: TrainConfig, effort: Effort, for_released: Keys | None = None) -> None:
        self._for_released = for_released or {}  # What the recipe pins for the arms that start from released weights.
        self._config = config
        self._effort = effort
        self._output = config.output.resolve()
        self._runs = self._output / "runs"
        self._shared_keys = config.model_dump(mode="json", exclude_unset=True, exclude={"output", "allow_changes"})
        self._device = torch.device("cuda" if torch.cuda.device_count() else "cpu")
        self._ds_config = find_config(effort.ds_config or DEFAULT_FILE, ".json")
        self._vocabularies: dict[Path, _Vocabulary] = {}  # By the folders that runs from scratch need.
        self._family = cache(partial(family_of, revision=config.revision))
        self._start = cache(self._read_start)
        self._source_fingerprint = cache(self._family(config.model).training().source_fingerprint)
        precision, _ = automatic_precision(self._device)
        self.begin(precision)

    def begin(self, automatic: str) -> None:
        """Starts a plan in which `precision=auto` means `automatic`."""
        self.automatic = automatic
        self.adoptions = Adoptions(self._runs)

    def jobs(self, arm: Arm, seed: int, analyses: Iterable[str]) -> list[Job]:
        """In the order in which they must run."""
        model = self._model(arm, seed)
        commands = ["evaluate", *sorted(analyses)]
        measurements = [self._measurement(command, model, self.corpus(arm)) for command in commands]
        return [*model.jobs, *measurements]

    def corpus(self, arm: Arm) -> Corpus:
        return self._start(arm.model or self._config.model).corpus

    def pretraining_tasks(self, corpus: Corpus) -> list[str]:
        """Empty if the start is to be random weights."""
        if self._effort.pretrain_steps == 0:
            return []
        return [task for task in corpus.multimodal_tasks if task in PRETRAINING_TASKS]

    def write_vocabularies(self) -> None:
        for folder, (model, corpus) in self._vocabularies.items():
            if not folder.exists():
                models = self._family(model).training().for_studies()
                with atomic(folder) as unfinished:
                    unfinished.mkdir()
                    models.write_vocabulary(self._config, corpus.whole, unfinished)

    def _read_start(self, model: str) -> _Start:
        """No weights are downloaded: a model on the hub is known by its name, and later by its commit."""
        if model.startswith(SCRATCH_PREFIX) or model_path(model) is None:
            return _Start(Corpus(self._config, saved={}), weights=model)
        local = self._family(model).training().for_studies().read_local(model, self._config.tokenizer)
        return _Start(Corpus(self._config, saved=local.templates), weights=local.identity)

    def _source_identity(self, name: str | Path | None) -> object:
        """What tells a tokenizer or a VQ-GAN from others."""
        if name and Path(name) in self._vocabularies:  # It may not be written yet, so it is known by what it is from.
            corpus = self._vocabularies[Path(name)].corpus
            return [corpus.content(corpus.whole), corpus.row_counts, self._config.bpe_size]
        return self._source_fingerprint(name) or name

    def _with_source_identities(self, settings: Keys) -> Keys:
        identities = {key: self._source_identity(settings[key]) for key in _SOURCE_FLAGS if key in settings}
        return settings | identities

    def _model(self, arm: Arm, seed: int) -> _Model:
        name = arm.model or self._config.model
        corpus = self.corpus(arm)
        keys = without(self._shared_keys, *SCRATCH_ONLY)
        if name.startswith(SCRATCH_PREFIX):
            untuned = self._pretrained(name, seed, corpus)
            keys = without(keys, "tokenizer")  # The pretrained model carries it.
        else:
            untuned = self._given(name)
        if arm.keys is None:
            return untuned
        kind = "taskname" if arm.keys["prompt_mode"] == "task_name" else arm.keys["mixture"]
        return self._trained(kind, keys | arm.keys | {"seed": seed}, corpus, start=untuned)

    def _given(self, name: str) -> _Model:
        """A model that exists already."""
        weights = self._start(name).weights
        commit = commit_of(name, self._config.revision)
        if commit:
            weights = self.adoptions.hub_model(name, commit)
        pinned: Keys = {}
        if is_released_ofa(name, self._config.revision):
            pinned = self._for_released
            unset = {key: pinned.get(key) for key in _AS_FIRST_RELEASED if key not in self._shared_keys}
            if not unset.items() <= _AS_FIRST_RELEASED.items():  # Then stored work on these weights does not count.
                weights = [weights, unset]
        identity = digest(weights, self._source_identity(self._config.tokenizer))
        old_identity = digest(weights, self._config.tokenizer)
        folder = self.adoptions.folder(
            present=self._runs / f"untuned-{identity}",
            old=self._runs / f"untuned-{old_identity}",
        )
        family = self._family(name)
        if path := model_path(name):
            name = str(path.resolve())
        return _Model(name=name, folder=folder, identity=identity, family=family, commit=commit, pinned=pinned)

    def _pretrained(self, name: str, seed: int, corpus: Corpus) -> _Model:
        """A stand-in for OFA's released weights. Its vocabulary also covers the tasks that it does not train on."""
        keys = without(self._shared_keys, *_TUNING_ONLY)
        keys |= {"seed": seed, "mixture": "multimodal", "prompt_mode": "instruction", "templates_per_task": 1}
        if tasks := self.pretraining_tasks(corpus):
            keys |= {"tasks": tasks, "steps": self._effort.pretrain_steps or self._config.steps}
        else:  # The trainer still has to calibrate BatchNorm and write the model.
            keys = without(keys, "tasks") | {"steps": 1, "lr": 0.0}
        if keys["steps"]:
            keys = without(keys, "epochs")
        if not self._config.tokenizer:
            keys["tokenizer"] = str(self._plan_vocabulary(name, corpus))
        random_weights = _Model(name=name, folder=Path(name), identity=name, family=self._family(name))
        return self._trained(f"start-{name.removeprefix(SCRATCH_PREFIX)}", keys, corpus, start=random_weights)

    def _plan_vocabulary(self, model: str, corpus: Corpus) -> Path:
        """The folder that `write_vocabularies` will put it in."""
        name = digest(corpus.whole.describe(), corpus.row_counts, self._config.bpe_size)
        folder = self._output / "vocabularies" / name
        self._vocabularies[folder] = _Vocabulary(model, corpus)
        return folder

    def _trained(self, kind: str, keys: Keys, corpus: Corpus, start: _Model) -> _Model:
        """The model that training `start` with these keys gives. `kind` begins the name of its folder."""
        keys = corpus.effective(keys | {"model": start.name})
        if start.commit:
            keys |= {"revision": start.commit}
        config = for_family(TrainConfig(**keys), start.family)
        plan, config = plan_keeping_precision(self._ds_config, config, self.automatic, self._device, self._effort.ranks)
        data = corpus.describe(config)
        settings = config.model_dump(mode="json", exclude={*FREE_ON_RESUME, "model"}, exclude_none=True)
        identity = digest(start.identity, self._with_source_identities(settings), plan.describe(), data.content)

        old_settings = dict(settings)
        if "tokenizer" in settings and Path(settings["tokenizer"]) in self._vocabularies:
            old_settings["tokenizer"] = Path(settings["tokenizer"]).name
        old_identity = digest(start.folder.name, old_settings, plan.describe(), data.as_written, config.image_root)

        folder = self.adoptions.folder(
            present=self._runs / f"{kind}-seed{config.seed}-{identity}",
            old=self._runs / f"{kind}-seed{config.seed}-{old_identity}",
        )
        run = RunFolder(folder)
        job = Job(
            command="train",
            output=run.path,
            last_file=run.model / EXPORT_FILE,
            flags={"config": self._output / "recipes" / f"{run.path.name}.yaml", "ds_config": self._ds_config},
            recipe={**start.pinned, **keys, "precision": config.precision, "output": str(run.path)},
            steps=data.steps,
        )
        return _Model(
            name=str(run.model), folder=run.path, identity=identity, family=start.family, jobs=(*start.jobs, job)
        )

    def _decisive_flags(self, command: str, model: _Model, tasks: list[str] | None) -> Keys:
        """The flags of a measurement that can change its result."""
        config = self._config
        flags: Keys = {
            "tasks": ",".join(tasks) if tasks else None,
            "max-rows-per-task": self._effort.eval_rows if command == "evaluate" else self._effort.analysis_rows,
            "precision": self.automatic if config.precision == "auto" else config.precision,
        }
        if config.instruction:
            flags["instruction"] = config.instruction
        if not model.jobs:  # A run's model carries these itself.
            flags["tokenizer"] = config.tokenizer
            flags["vqgan"] = config.vqgan
            flags["image-size"] = config.image_size
            flags["bin-span"] = config.bin_span
            flags |= _newer_flags(config)
        return flags

    def _measurement(self, command: str, model: _Model, corpus: Corpus) -> Job:
        config = self._config
        data = corpus.held_out
        decisive = self._decisive_flags(command, model, data.tasks)
        identity = digest(self._with_source_identities(decisive), data.content)
        old_identity = digest(decisive | {"image-root": config.image_root}, data.as_written)
        output = self.adoptions.folder(
            present=model.folder / f"{command}-{identity}",
            old=model.folder / f"{command}-{old_identity}",
            is_fresh=lambda old: _still_holds(old, command, data.dataset),
        )
        flags = {
            "model": model.name,
            "revision": model.commit,
            "data": corpus.data,
            "columns": spell_columns(config.columns) if config.columns else None,
            "output": output,
            "instructions": config.instructions,
            "decoder": config.decoder,
            "kernels": config.kernels,
            "image-root": config.image_root,
            **decisive,
            **{key.replace("_", "-"): value for key, value in model.pinned.items()},
        }
        return Job(command=command, output=output, last_file=output / _LAST_FILES[command], flags=flags)
