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
from mi_fast.models.ofa.checkpoints.scratch import scratch_size
from mi_fast.report.documents import Entry, StudyFile
from mi_fast.runtime.choices import FLOAT_PRECISIONS
from mi_fast.runtime.console import outlasting_the_log, print_table, say
from mi_fast.runtime.devices import local_cores
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import write_text
from mi_fast.runtime.locks import sole_user
from mi_fast.studies import designs
from mi_fast.studies.designs import Arm, Design
from mi_fast.studies.jobs import Job
from mi_fast.studies.planning import Effort, Planner
from mi_fast.studies.summary import earlier_summary, write_summary
from mi_fast.training.config import TrainConfig, read_config

DEFAULT_OUTPUT = Path("runs/studies")
DEFAULT_RECIPE = "multiinstruct"

Plan = list[tuple[Arm, int, list[Job]]]


@dataclass(frozen=True)
class Study:
    name: str
    keys: Mapping[str, Any]
    effort: Effort
    recipe: str | None = None
    seeds: Sequence[int] | None = None
    sizes: Sequence[str] | None = None
    scenes: int | None = None
    probes: bool | None = None  # None: as the study's design has it.
    command: str = ""


def _settings(study: Study) -> TrainConfig:
    """The keys that all runs share. Without `data`, they are for the demo's scenes."""
    is_demo = "data" not in study.keys and study.recipe in (None, "demo", "demo.yaml")
    config = read_config(
        "demo" if is_demo else study.recipe or DEFAULT_RECIPE, {"output": DEFAULT_OUTPUT, **study.keys}
    )
    if config.data is None and not is_demo:
        raise UserError("data is not set; add data=PATH, or drop --config to run on the demo's scenes")
    if study.scenes and not is_demo:
        raise UserError("--scenes sets the size of the demo's data, so it cannot go with data=")
    if study.seeds and "seed" in study.keys:
        raise UserError("give seed= or --seeds, not both")
    return config


def _design(study: Study, config: TrainConfig) -> Design:
    if study.sizes and study.name != "sizes":
        raise UserError("--sizes is for the study `sizes`")
    design = designs.sizes(config.model, study.sizes) if study.name == "sizes" else designs.FIXED_DESIGNS[study.name]()
    if fixed := [key for key in design.varied if key in study.keys]:
        raise UserError(f"the study {study.name} sets {fixed[0]} for each run itself; drop that key")
    if study.probes is None:
        return design
    return replace(design, analyses=design.analyses | {"probe"} if study.probes else design.analyses - {"probe"})


def _on_demo_scenes(config: TrainConfig, scenes: int | None, *, overwrite: bool) -> TrainConfig:
    say("No data is given, so this study runs at small scale, on the demo's generated scenes.")
    folder = config.output.resolve() / (f"scenes-{scenes}" if scenes else "scenes")
    return config.model_copy(update={"data": make_demo_data(folder, scenes, overwrite=overwrite)})


def _start_note(planner: Planner, arms: Sequence[Arm], config: TrainConfig) -> list[str]:
    arm = next((arm for arm in arms if scratch_size(arm.model or config.model)), None)
    if arm is None:
        return []
    tasks = planner.pretraining_tasks(planner.corpus(arm))
    start = f"was pretrained on {', '.join(tasks)}, with one prompt each" if tasks else "has random weights"
    return [f"The model is trained from scratch, not from OFA's released weights. The untuned model {start}."]


def _plan(study: Study, design: Design, config: TrainConfig, planner: Planner) -> tuple[Plan, list[str]]:
    """Also notes for the reader of the results."""
    plan: Plan = []
    notes = _start_note(planner, design.arms, config)
    owners: dict[Path, str] = {}
    for arm in design.arms:
        if reason := arm.keys and planner.corpus(arm).why_impossible(arm.keys):
            notes.append(f"{arm.label} is left out: {reason}.")
            continue
        # Released weights are the same under every seed.
        is_seeded = arm.keys is not None or scratch_size(arm.model or config.model)
        for seed in list(dict.fromkeys(study.seeds or [config.seed]))[: None if is_seeded else 1]:
            plan.append((arm, seed, planner.jobs(arm, seed, design.analyses)))
        if (owner := owners.setdefault(plan[-1][2][-1].output, arm.label)) != arm.label:
            notes.append(f"On this data, “{arm.label}” is the same run as “{owner}”.")
    if not any(arm.keys for arm, _, _ in plan):
        raise UserError(f"the study has nothing to train. {notes[-1]}")
    return plan, notes


def _plan_on_stored_work(study: Study, design: Design, config: TrainConfig, planner: Planner) -> tuple[Plan, list[str]]:
    """`precision=auto` means the precision in which most of the study is there, though this machine's may differ."""
    own = planner.automatic

    def jobs_begun(precision: str) -> int:
        planner.begin(precision)
        plan, _ = _plan(study, design, config, planner)
        return sum(job.output.exists() for _, _, job in _distinct_jobs(plan))

    if config.precision == "auto" and config.output.exists():
        planner.begin(max(dict.fromkeys([own, *FLOAT_PRECISIONS]), key=jobs_begun))
    if planner.automatic != own:
        say(f"Keeping {planner.automatic}, the precision of the work in {config.output}.")
    return _plan(study, design, config, planner)


def _distinct_jobs(plan: Plan) -> list[tuple[str, int, Job]]:
    jobs: dict[Path, tuple[str, int, Job]] = {}
    for arm, seed, own in plan:
        trainings = [job for job in own if job.recipe]
        for job in own:
            is_start = job in (trainings[:-1] if arm.keys else trainings)
            jobs.setdefault(job.output, ("the start, from scratch" if is_start else arm.label, seed, job))
    return list(jobs.values())


def _print_jobs(jobs: Sequence[tuple[str, int, Job]], output: Path) -> None:
    rows = [
        [label, seed, job.command, job.steps, "done" if job.is_done else "to do", job.output.relative_to(output)]
        for label, seed, job in jobs
    ]
    print_table(("for", "seed", "job", "steps", "state", "folder"), rows, f"Jobs in {output}")


def _hardware(ranks: int) -> str:
    if torch.cuda.device_count():
        return f"{ranks} x {torch.cuda.get_device_name()}"
    return f"{local_cores()} CPU cores ({platform.machine()})"


def _entry(arm: Arm, seed: int, jobs: Sequence[Job], folder: Path) -> Entry:
    # Of two training jobs, the later one is the arm's own.
    folders = {job.command: os.path.relpath(job.output, folder) for job in jobs}
    return Entry(arm.label, seed, list(folders.values()), arm.published, arm.point, arm.series)


def run_study(
    study: Study, launch: Callable[[list[str]], None], *, dry_run: bool = False, overwrite: bool = False
) -> None:
    """`launch` runs the `mi-fast` command with those arguments."""
    config = _settings(study)
    design = _design(study, config)
    if config.data is None:
        config = _on_demo_scenes(config, study.scenes, overwrite=overwrite)
    output, planner = config.output.resolve(), Planner(config, study.effort)
    folder = output / study.name
    earlier_summary(folder)  # Refuses now what would be refused after all the work.
    plan, notes = _plan_on_stored_work(study, design, config, planner)
    jobs = _distinct_jobs(plan)
    for note in notes:
        say(note)
    if dry_run:
        _print_jobs(jobs, output)
        return
    with outlasting_the_log(), sole_user(output):
        _print_jobs(jobs, output)
        if any(job.recipe and job.output in planner.adoptions.new_folders for _, _, job in jobs):
            say("Runs that were stored without a fingerprint of their pictures are taken to have had the same ones.")
        planner.adoptions.record()
        planner.write_vocabularies()
        missing = [(label, seed, job) for label, seed, job in jobs if not job.is_done]
        for number, (label, seed, job) in enumerate(missing, 1):
            say(f"Job {number} of {len(missing)}: {job.command} {label}, seed {seed}")
            if job.recipe:
                write_text(job.flags["config"], yaml.safe_dump(dict(job.recipe), sort_keys=False))
            launch([*job.arguments, f"--gpus={study.effort.ranks}"])
        entries = [_entry(arm, seed, own, folder) for arm, seed, own in plan]
        described = StudyFile(design.title, entries, design.axis, notes, study.command, _hardware(study.effort.ranks))
        write_summary(described, folder, overwrite=overwrite)
