"""Finds every row and image that another command would refuse, and describes the data."""

import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mi_fast.data.dataset import Dataset, open_dataset
from mi_fast.data.formats import Report
from mi_fast.data.model_rules import ModelRules, RowEncoder
from mi_fast.data.picture_survey import PictureSurvey
from mi_fast.data.row_settings import RowSettings
from mi_fast.data.rows import MAX_INSTRUCTIONS
from mi_fast.data.task_statistics import TaskStatistics
from mi_fast.data.usable import NO_PICTURE, encode_fully
from mi_fast.runtime.console import progress, show
from mi_fast.runtime.errors import UserError, counted, located, printable, readable
from mi_fast.runtime.repeats import Repeats
from mi_fast.schema.geometry import Size
from mi_fast.schema.rows import Row
from mi_fast.schema.splits import TRAINING_SPLITS
from mi_fast.schema.tasks import BuiltIns

_ROWS_AT_ONCE = 256
_MAX_COLUMNS = 120


def _check_can_be_answered(row: Row, split: str, encoder: RowEncoder, size: Size) -> None:
    """What `evaluate`, `predict` and validation refuse beyond what training does."""
    for option in row.options:
        encoder.check_option(option, size)
    if len(row.templates) > MAX_INSTRUCTIONS:
        raise UserError(f"has {len(row.templates):,} instructions, and at most {MAX_INSTRUCTIONS:,} can be scored")
    if row.output == "image" and row.target and split:
        raise UserError("there is no metric for an image as the answer, so it cannot be validated or evaluated")


def _parsed_rows(dataset: Dataset, indices: range, report: Report) -> Iterator[tuple[int, Row]]:
    for index in indices:
        try:
            yield index, dataset[index]
        except UserError as error:
            report(error)


def _check_rows(
    dataset: Dataset, split: str, rules: ModelRules, encoder: RowEncoder, pictures: PictureSurvey, report: Report
) -> dict[str, TaskStatistics]:
    statistics: dict[str, TaskStatistics] = defaultdict(TaskStatistics)

    def check(index: int, row: Row) -> None:
        rules.check_row(row)
        with located(row.place):
            size = pictures.size(row.image) if row.image else NO_PICTURE
            if split not in TRAINING_SPLITS:
                _check_can_be_answered(row, split, encoder, size)
        cuts_before = encoder.cuts.total()
        prompt_tokens, target_tokens = encode_fully(row, encoder, size)
        was_cut = encoder.cuts.total() > cuts_before
        statistics[row.task].add(index, row, prompt_tokens, target_tokens, was_cut=was_cut)

    with progress("Checking rows", len(dataset)) as advance:
        for first in range(0, len(dataset), _ROWS_AT_ONCE):
            indices = range(first, min(first + _ROWS_AT_ONCE, len(dataset)))
            rows = dict(_parsed_rows(dataset, indices, report))
            pictures.add(row.image for row in rows.values() if row.image)
            for index, row in rows.items():
                try:
                    check(index, row)
                except UserError as error:
                    report(error)
            advance(len(indices))
    return statistics


def _show_wrapped(text: str, indent: str = "") -> None:
    width = min(shutil.get_terminal_size().columns, _MAX_COLUMNS)
    wrapper = textwrap.TextWrapper(
        width=width,
        initial_indent=indent,
        subsequent_indent=indent + "    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    show(wrapper.fill(printable(text)))


def _show_fault(message: str) -> None:
    """In a log or a pipe a fault stays on one line, to be found by its file's name."""
    if sys.stdout and sys.stdout.isatty():
        _show_wrapped(message)
    else:
        show(message)


def _show_tasks(statistics: Mapping[str, Mapping[str, TaskStatistics]], datasets: Mapping[str, Dataset]) -> None:
    for split, tasks in statistics.items():
        for task, found in tasks.items():
            name = readable(f"{split} / {task}" if split else task)
            _show_wrapped(f"{name}: {found.summary()}")
            for line in found.details(datasets[split]):
                _show_wrapped(line, indent="  ")


def _show_damaged(paths: Sequence[str], lists_all: bool) -> None:
    if not paths:
        return
    heading = f"{counted(len(paths), 'damaged picture')}, read as far as a viewer would"
    if not lists_all:
        _show_wrapped(f"{heading}, such as {paths[0]}")
        return
    _show_wrapped(f"{heading}:")
    for path in paths:
        show(f"  {path}")


def _check_no_task_is_in_both_training_splits(datasets: Mapping[str, Dataset], report: Report) -> None:
    if all(split in datasets for split in TRAINING_SPLITS):
        multimodal = set(datasets["train"].task_names)
        text = set(datasets["text_train"].task_names)
        for task in sorted(multimodal & text):
            report(UserError(f"the task {task} is in both the multimodal and the text data"))


def check_data(
    data: Path,
    splits: Mapping[str, Sequence[Path]],
    *,
    built_ins: BuiltIns,
    rules: ModelRules,
    settings: RowSettings,
    needs_target: bool = True,
    lists_all: bool = False,
) -> None:
    """Describes each task, then prints each kind of fault once, or with `lists_all` each fault. Raises if any."""
    faults = Repeats()

    def report(error: UserError) -> None:
        faults.add(str(error))
        if lists_all:
            _show_fault(str(error))

    datasets = {
        split: open_dataset(
            data,
            files,
            built_ins=built_ins,
            settings=settings,
            saved=rules.instructions,
            task_names=rules.task_names,
            needs_target=needs_target,
            report=report,
        )
        for split, files in splits.items()
    }
    _check_no_task_is_in_both_training_splits(datasets, report)
    with PictureSurvey() as pictures:
        encoder = rules.make_encoder(datasets.values(), pictures)
        statistics = {
            split: _check_rows(rows, split, rules, encoder, pictures, report) for split, rows in datasets.items()
        }

    _show_tasks(statistics, datasets)
    if not rules.has_exact_lengths and any(statistics.values()):
        _show_wrapped("Lengths are estimates; --model gives an OFA model's exact ones.")
    _show_damaged(sorted(pictures.damaged), lists_all)
    if faults.total:
        summaries = [] if lists_all else list(faults.summaries())
        for summary in summaries:
            _show_fault(summary)
        hint = "; --all lists each one" if 0 < len(summaries) < faults.total else ""
        raise UserError(f"{data}: {counted(faults.total, 'fault')}, listed above{hint}")
    row_count = sum(len(dataset) for dataset in datasets.values())
    show(f"{data}: all {row_count:,} rows are good.")
