"""All that a study has to do: the jobs of each arm under each seed, and what a reader must know about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mi_fast.models.study_models import SCRATCH_PREFIX
from mi_fast.runtime.choices import FLOAT_PRECISIONS
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError
from mi_fast.studies.designs import Arm, Design
from mi_fast.studies.jobs import Job
from mi_fast.studies.planning import Planner
from mi_fast.training.config import TrainConfig


class Trial(NamedTuple):
    """One arm under one seed."""

    arm: Arm
    seed: int
    jobs: list[Job]  # In the order in which they must run.

    def makes_the_start(self, job: Job) -> bool:
        """Whether the job trains the untuned model, which only a study from scratch does."""
        trainings = [each for each in self.jobs if each.recipe]
        if self.arm.keys:
            trainings.pop()  # The last one is the arm's own tuning.
        return job in trainings


class ListedJob(NamedTuple):
    label: str  # Whom it is for.
    seed: int
    job: Job


@dataclass(frozen=True)
class Agenda:
    trials: list[Trial]
    notes: list[str]  # For the reader of the results.

    def distinct_jobs(self) -> list[ListedJob]:
        """A job that several trials share is listed for the first of them."""
        by_output: dict[Path, ListedJob] = {}
        for trial in self.trials:
            for job in trial.jobs:
                label = "the start, from scratch" if trial.makes_the_start(job) else trial.arm.label
                by_output.setdefault(job.output, ListedJob(label, trial.seed, job))
        return list(by_output.values())


def _is_from_scratch(arm: Arm, config: TrainConfig) -> bool:
    return (arm.model or config.model).startswith(SCRATCH_PREFIX)


def _start_note(planner: Planner, arm: Arm) -> str:
    tasks = planner.pretraining_tasks(planner.corpus(arm))
    start = f"was pretrained on {', '.join(tasks)}, with one prompt each" if tasks else "has random weights"
    return f"The model is trained from scratch, not from OFA's released weights. The untuned model {start}."


def _agenda(design: Design, seeds: Sequence[int], config: TrainConfig, planner: Planner) -> Agenda:
    notes = []
    if from_scratch := [arm for arm in design.arms if _is_from_scratch(arm, config)]:
        notes.append(_start_note(planner, from_scratch[0]))

    trials = []
    first_labels: dict[Path, str] = {}  # By an arm's last folder, which arms share if they come to the same run.
    for arm in design.arms:
        obstacle = planner.corpus(arm).why_impossible(arm.keys) if arm.keys else None
        if obstacle:
            notes.append(f"{arm.label} is left out: {obstacle}.")
            continue
        is_trained = arm.keys is not None or _is_from_scratch(arm, config)
        own_seeds = seeds if is_trained else seeds[:1]  # Released weights are the same under every seed.
        for seed in own_seeds:
            trials.append(Trial(arm, seed, planner.jobs(arm, seed, design.analyses)))

        last_job = trials[-1].jobs[-1]
        first_label = first_labels.setdefault(last_job.output, arm.label)
        if first_label != arm.label:
            notes.append(f"On this data, “{arm.label}” is the same run as “{first_label}”.")
    if not any(trial.arm.keys for trial in trials):
        raise UserError(f"the study has nothing to train. {notes[-1]}")
    return Agenda(trials, notes)


def make_agenda(design: Design, seeds: Sequence[int], config: TrainConfig, planner: Planner) -> Agenda:
    """`precision=auto` means the precision in which most of the study is stored, though this machine's may differ."""
    of_this_machine = planner.automatic

    def jobs_begun(precision: str) -> int:
        planner.begin(precision)
        jobs = _agenda(design, seeds, config, planner).distinct_jobs()
        return sum(listed.job.output.exists() for listed in jobs)

    if config.precision == "auto" and config.output.exists():
        others = [precision for precision in FLOAT_PRECISIONS if precision != of_this_machine]
        planner.begin(max([of_this_machine, *others], key=jobs_begun))  # The first wins a tie.
    if planner.automatic != of_this_machine:
        say(f"Keeping {planner.automatic}, the precision of the work in {config.output}.")
    return _agenda(design, seeds, config, planner)
