"""Runs a study: does the jobs that are missing, then writes the report."""

import os
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import yaml

from mi_fast.demo.data import make_demo_data
from mi_fast.demo.recipe import DEMO_RECIPE, asks_for_demo
from mi_fast.report.documents import Entry, StudyFile
from mi_fast.runtime.console import outlasting_the_log, print_table, say
from mi_fast.runtime.devices import local_cores
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import write_text
from mi_fast.runtime.locks import sole_user
from mi_fast.studies import designs
from mi_fast.studies.adoption import Adoptions
from mi_fast.studies.agenda import ListedJob, Trial, make_agenda
from mi_fast.studies.designs import Design
from mi_fast.studies.planning import Effort, Planner
from mi_fast.studies.summary import earlier_summary, write_summary
from mi_fast.training.config import TrainConfig, keys_for_released_weights, read_config

DEFAULT_OUTPUT = Path("runs/studies")
DEFAULT_RECIPE = "multiinstruct"

Launch = Callable[[list[str]], None]  # Runs the `mi-fast` command with those arguments.


@dataclass(frozen=True)
class Study:
    """What the user has asked for."""

    name: str
    keys: Mapping[str, Any]
    effort: Effort
    recipe: str | None = None
    seeds: Sequence[int] | None = None
    sizes: Sequence[str] | None = None
    scenes: int | None = None
    probes: bool | None = None  # None: as the study's design has it.
    command: str = ""


def _recipe(study: Study) -> str:
    return DEMO_RECIPE if asks_for_demo(study.recipe, study.keys) else (study.recipe or DEFAULT_RECIPE)


def _settings(study: Study) -> TrainConfig:
    """The keys that all runs share. Without `data`, they are for the demo's scenes."""
    is_demo = asks_for_demo(study.recipe, study.keys)
    config = read_config(_recipe(study), {"output": DEFAULT_OUTPUT, **study.keys}, for_any_model=True)
    if config.data is None and not is_demo:
        raise UserError("data is not set; add data=PATH, or drop --config to run on the demo's scenes")
    if study.scenes and not is_demo:
        raise UserError("--scenes sets the size of the demo's data, so it cannot go with data=")
    if study.seeds and "seed" in study.keys:
        raise UserError("give seed= or --seeds, not both")
    return config


def _design(study: Study, config: TrainConfig) -> Design:
    if study.name == "sizes":
        design = designs.sizes(config.model, study.sizes)
    elif study.sizes:
        raise UserError("--sizes is for the study `sizes`")
    else:
        design = designs.FIXED_DESIGNS[study.name]()
    for key in design.varied:
        if key in study.keys:
            raise UserError(f"the study {study.name} sets {key} for each run itself; drop that key")
    if study.probes is None:
        return design
    analyses = design.analyses | {"probe"} if study.probes else design.analyses - {"probe"}
    return replace(design, analyses=analyses)


def _on_demo_scenes(config: TrainConfig, scenes: int | None, *, overwrite: bool) -> TrainConfig:
    say("No data is given, so this study runs at small scale, on the demo's generated scenes.")
    folder = config.output.resolve() / (f"scenes-{scenes}" if scenes else "scenes")
    return config.model_copy(update={"data": make_demo_data(folder, scenes, overwrite=overwrite)})


def _print_jobs(jobs: Sequence[ListedJob], output: Path) -> None:
    rows = []
    for label, seed, job in jobs:
        state = "done" if job.is_done else "to do"
        rows.append([label, seed, job.command, job.steps, state, job.output.relative_to(output)])
    print_table(("for", "seed", "job", "steps", "state", "folder"), rows, f"Jobs in {output}")


def _adopt_old_work(jobs: Sequence[ListedJob], adoptions: Adoptions) -> None:
    runs = [listed.job.output for listed in jobs if listed.job.recipe]
    if any(run in adoptions.new_folders for run in runs):
        say("Runs that were stored without a fingerprint of their pictures are taken to have had the same ones.")
    adoptions.record()


def _run_missing(jobs: Sequence[ListedJob], launch: Launch, ranks: int) -> None:
    missing = [listed for listed in jobs if not listed.job.is_done]
    for number, (label, seed, job) in enumerate(missing, start=1):
        say(f"Job {number} of {len(missing)}: {job.command} {label}, seed {seed}")
        if job.recipe:
            write_text(job.flags["config"], yaml.safe_dump(dict(job.recipe), sort_keys=False))
        launch([*job.arguments, f"--gpus={ranks}"])


def _hardware(ranks: int) -> str:
    if torch.cuda.device_count():
        return f"{ranks} x {torch.cuda.get_device_name()}"
    return f"{local_cores()} CPU cores ({platform.machine()})"


def _entry(trial: Trial, study_folder: Path) -> Entry:
    # One folder for each command. Of two training jobs the later one stays, which is the arm's own.
    folders = {job.command: os.path.relpath(job.output, study_folder) for job in trial.jobs}
    return Entry(
        label=trial.arm.label,
        seed=trial.seed,
        folders=list(folders.values()),
        published=trial.arm.published,
        point=trial.arm.point,
        series=trial.arm.series,
    )


def run_study(study: Study, launch: Launch, *, dry_run: bool = False, overwrite: bool = False) -> None:
    config = _settings(study)
    design = _design(study, config)
    if config.data is None:
        config = _on_demo_scenes(config, study.scenes, overwrite=overwrite)
    output = config.output.resolve()
    study_folder = output / study.name
    planner = Planner(config, study.effort, keys_for_released_weights(_recipe(study), study.keys))
    earlier_summary(study_folder)  # Refuses now what would be refused after all the work.

    seeds = list(dict.fromkeys(study.seeds or [config.seed]))
    agenda = make_agenda(design, seeds, config, planner)
    jobs = agenda.distinct_jobs()
    for note in agenda.notes:
        say(note)
    if dry_run:
        _print_jobs(jobs, output)
        return

    with outlasting_the_log(), sole_user(output):
        _print_jobs(jobs, output)
        _adopt_old_work(jobs, planner.adoptions)
        planner.write_vocabularies()
        _run_missing(jobs, launch, study.effort.ranks)
        summary = StudyFile(
            title=design.title,
            entries=[_entry(trial, study_folder) for trial in agenda.trials],
            axis=design.axis,
            notes=agenda.notes,
            command=study.command,
            hardware=_hardware(study.effort.ranks),
        )
        write_summary(summary, study_folder, overwrite=overwrite)
