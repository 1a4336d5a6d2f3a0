"""Finds every row and image that another command would refuse, and describes the data."""

import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mi_fast.data.dataset import Dataset, open_dataset
from mi_fast.data.formats import Report
from mi_fast.data.image_sources.file import ImageFile
from mi_fast.data.picture_survey import PictureSurvey
from mi_fast.data.rows import MAX_INSTRUCTIONS
from mi_fast.data.task_statistics import TaskStatistics
from mi_fast.data.usable import NO_PICTURE, encode_fully
from mi_fast.models.ofa.tokens.boxes import BinGrid
from mi_fast.models.ofa.tokens.codec import MAX_TEXT_TOKENS, Codec, prompt_pieces, text_runs
from mi_fast.models.ofa.tokens.vocabulary import Vocabulary
from mi_fast.runtime.console import progress, show
from mi_fast.runtime.errors import UserError, counted, located, printable, readable
from mi_fast.runtime.repeats import Repeats
from mi_fast.schema.rows import Row
from mi_fast.schema.splits import TRAINING_SPLITS
from mi_fast.schema.tasks import BuiltIns

_ROWS_AT_ONCE = 256
_BPE_ROWS = 20_000
_BPE_CHARS = 4096
_BPE_SIZE = 50_000
_BINS = 1000
_BYTES_PER_CHARACTER = 4  # At most, and each token holds a byte at least.
_MAX_COLUMNS = 120


@dataclass(frozen=True)
class ModelFacts:
    """What a model adds to the rules for its rows."""

    vocabulary: Vocabulary
    instructions: Mapping[str, Sequence[str]]
    task_names: bool
    codes_per_picture: int  # 0 if it has no image codes.


def row_texts(row: Row, number: int) -> list[str]:
    """The text of one of the row's prompts and of its target, to train a BPE on."""
    prompt = prompt_pieces(row.templates[number % len(row.templates)], row.fields, row.options)
    runs = [*text_runs(prompt), *text_runs(row.target.parts if row.target else ())]
    return [run[:_BPE_CHARS] for run in runs if isinstance(run, str)]


def _stand_in_vocabulary(datasets: Iterable[Dataset]) -> Vocabulary:
    """A BPE trained on the rows themselves, so that checking needs no model."""
    texts: list[str] = []
    for dataset in datasets:
        for index in range(0, len(dataset), len(dataset) // _BPE_ROWS + 1):
            with suppress(UserError):
                texts += row_texts(dataset[index], index)
    return Vocabulary.train(texts, _BPE_SIZE, codes=0, bins=_BINS)


def _codec(vocabulary: Vocabulary, model: ModelFacts | None, pictures: PictureSurvey) -> Codec:
    def blank_codes(path: str) -> np.ndarray:
        pictures.size(ImageFile(path))
        return np.zeros(model.codes_per_picture if model else 0, np.int32)

    has_codes = model is None or model.codes_per_picture > 0
    return Codec(vocabulary, BinGrid(1, 1, vocabulary.bins), blank_codes if has_codes else None)


def _check_can_be_answered(row: Row, split: str, codec: Codec, size: tuple[int, int]) -> None:
    """What `evaluate`, `predict` and validation refuse beyond what training does."""
    for option in row.options:
        if option.kind != "text" or len(option.text) * _BYTES_PER_CHARACTER >= MAX_TEXT_TOKENS:
            codec.option(option, size)
    if len(row.templates) > MAX_INSTRUCTIONS:
        raise UserError(f"has {len(row.templates):,} instructions, and at most {MAX_INSTRUCTIONS:,} can be scored")
    if row.output == "image" and row.target and split:
        raise UserError("there is no metric for an image as the answer, so it cannot be validated or evaluated")


def _parsed_rows(dataset: Dataset, indices: range, report: Report) -> Iterator[Row]:
    for index in indices:
        try:
            yield dataset[index]
        except UserError as error:
            report(error)


def _check_rows(
    dataset: Dataset, split: str, codec: Codec, pictures: PictureSurvey, report: Report
) -> dict[str, TaskStatistics]:
    statistics: dict[str, TaskStatistics] = defaultdict(TaskStatistics)

    def check(row: Row) -> None:
        with located(row.place):
            size = pictures.size(row.image) if row.image else NO_PICTURE
            if split not in TRAINING_SPLITS:
                _check_can_be_answered(row, split, codec, size)
        cuts_before = codec.cuts.total()
        prompt_tokens, target_tokens = encode_fully(row, codec, size)
        statistics[row.task].add(row, prompt_tokens, target_tokens, was_cut=codec.cuts.total() > cuts_before)

    with progress("Checking rows", len(dataset)) as advance:
        for first in range(0, len(dataset), _ROWS_AT_ONCE):
            indices = range(first, min(first + _ROWS_AT_ONCE, len(dataset)))
            rows = list(_parsed_rows(dataset, indices, report))
            pictures.add(row.image for row in rows if row.image)
            for row in rows:
                try:
                    check(row)
                except UserError as error:
                    report(error)
            advance(len(indices))
    return statistics


def _show_wrapped(text: str, indent: str = "") -> None:
    width = min(shutil.get_terminal_size().columns, _MAX_COLUMNS)
    wrapper = textwrap.TextWrapper(width, indent, indent + "    ", break_long_words=False, break_on_hyphens=False)
    show(wrapper.fill(printable(text)))


def _show_fault(message: str) -> None:
    """In a log or a pipe a fault stays on one line, to be found by its file's name."""
    if sys.stdout and sys.stdout.isatty():
        _show_wrapped(message)
    else:
        show(message)


def _show_tasks(statistics: Mapping[str, Mapping[str, TaskStatistics]]) -> None:
    for split, tasks in statistics.items():
        for task, found in tasks.items():
            name = readable(f"{split} / {task}" if split else task)
            _show_wrapped(f"{name}: {found.summary()}")
            for line in found.details():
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


def _check_sides_differ(datasets: Mapping[str, Dataset], report: Report) -> None:
    if all(split in datasets for split in TRAINING_SPLITS):
        multimodal, text = (set(datasets[split].task_names) for split in TRAINING_SPLITS)
        for task in sorted(multimodal & text):
            report(UserError(f"the task {task} is in both the multimodal and the text data"))


def check_data(
    data: Path,
    splits: Mapping[str, Sequence[Path]],
    *,
    built_ins: BuiltIns,
    instructions: Path | None = None,
    image_root: Path | None = None,
    model: ModelFacts | None = None,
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
            instructions=instructions,
            image_root=image_root,
            saved=model.instructions if model else None,
            task_names=model.task_names if model else False,
            needs_target=needs_target,
            report=report,
        )
        for split, files in splits.items()
    }
    _check_sides_differ(datasets, report)
    vocabulary = model.vocabulary if model else _stand_in_vocabulary(datasets.values())
    with PictureSurvey() as pictures:
        codec = _codec(vocabulary, model, pictures)
        statistics = {split: _check_rows(rows, split, codec, pictures, report) for split, rows in datasets.items()}

    _show_tasks(statistics)
    if model is None and any(statistics.values()):
        _show_wrapped("Lengths are estimates; --model gives exact ones.")
    _show_damaged(sorted(pictures.damaged), lists_all)
    if faults.total:
        summaries = [] if lists_all else list(faults.summaries())
        for summary in summaries:
            _show_fault(summary)
        has_more = 0 < len(summaries) < faults.total
        raise UserError(
            f"{data}: {counted(faults.total, 'fault')}, listed above{'; --all lists each one' if has_more else ''}"
        )
    show(f"{data}: all {sum(map(len, datasets.values())):,} rows are good.")
