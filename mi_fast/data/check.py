"""Finds every bad row and image, and describes the data."""

import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mi_fast.data.dataset import Dataset, open_dataset
from mi_fast.data.formats import Report
from mi_fast.data.pictures import ImageError, decode_picture, open_picture
from mi_fast.data.rows import ImageKey, Row
from mi_fast.runtime.console import print_table, progress
from mi_fast.runtime.errors import UserError, brief, located
from mi_fast.tokens.boxes import BinGrid, Size
from mi_fast.tokens.codec import Codec, prompt_pieces, text_runs
from mi_fast.tokens.vocabulary import Vocabulary

_ROWS_AT_ONCE = 256
_MAX_LABELS = 10_000  # More different targets than this are no labels.
_BPE_ROWS, _BPE_CHARS, _BPE_SIZE, _BINS = 20_000, 4096, 50_000, 1000


def row_texts(row: Row, number: int) -> list[str]:
    """The text of one of the row's prompts and of its target, to train a BPE on."""
    prompt = prompt_pieces(row.templates[number % len(row.templates)], row.fields, row.options)
    runs = [*text_runs(prompt), *text_runs(row.target.parts if row.target else ())]
    return [run[:_BPE_CHARS] for run in runs if isinstance(run, str)]


def encode_fully(row: Row, codec: Codec, size: Size) -> tuple[int, int]:
    """Raises what any use of the row would. Returns the longest prompt's length and the target's."""
    with located(row.place):
        longest = max(len(codec.prompt(template, row.fields, row.options, size)) for template in row.templates)
        for value in (*row.options, *row.references[1:]):
            if value.kind != "text":
                codec.answer(value, size)
        return longest, len(codec.target(row.target, size)) if row.target else 0


@dataclass
class TaskStatistics:
    prompt_tokens: array = field(default_factory=lambda: array("H"))
    target_tokens: array = field(default_factory=lambda: array("H"))
    digests: array = field(default_factory=lambda: array("q"))
    labels: Counter[str] = field(default_factory=Counter)
    unused_keys: set[str] = field(default_factory=set)
    with_image: int = 0
    cut: int = 0

    def add(self, row: Row, codec: Codec, size: Size) -> None:
        cuts_before = codec.cuts.total()
        prompt, target = encode_fully(row, codec, size)
        self.prompt_tokens.append(prompt)
        self.target_tokens.append(target)
        self.cut += codec.cuts.total() > cuts_before
        self.with_image += bool(row.image)
        self.unused_keys.update(row.unused_keys)
        content = repr((row.templates, row.image, row.fields, sorted(map(repr, row.options)), row.target))
        self.digests.append(int.from_bytes(hashlib.blake2b(content.encode(), digest_size=8).digest(), signed=True))
        if (
            row.target
            and row.target.kind == "text"
            and (len(self.labels) < _MAX_LABELS or row.target.text in self.labels)
        ):
            self.labels[row.target.text] += 1

    def cells(self) -> list[object]:
        rows = len(self.digests)
        lengths = (np.asarray(tokens) for tokens in (self.prompt_tokens, self.target_tokens))
        spreads = (f"{tokens.mean():.0f} / {np.percentile(tokens, 90):.0f} / {tokens.max()}" for tokens in lengths)
        common = ", ".join(f"{brief(label, 24)} {count / rows:.0%}" for label, count in self.labels.most_common(3))
        duplicates, unused = rows - len(np.unique(self.digests)), ", ".join(sorted(self.unused_keys)[:8])
        return [f"{rows:,}", f"{self.with_image:,}", *spreads, self.cut, duplicates, common, unused]


def _size_or_fault(key: ImageKey) -> Size | ImageError:
    try:
        return decode_picture(open_picture(*key)).size
    except ImageError as error:
        return error


def check_rows(dataset: Dataset, codec: Codec, report: Report) -> dict[str, TaskStatistics]:
    """Decodes each image once."""
    statistics: dict[str, TaskStatistics] = defaultdict(TaskStatistics)
    sizes: dict[ImageKey, Size | ImageError] = {}
    with ThreadPoolExecutor() as pool, progress("Checking rows", len(dataset)) as advance:
        for first in range(0, len(dataset), _ROWS_AT_ONCE):
            rows: list[Row | UserError] = []
            for index in range(first, min(first + _ROWS_AT_ONCE, len(dataset))):
                try:
                    rows.append(dataset[index])
                except UserError as error:
                    rows.append(error)
            keys = {row.image_key for row in rows if isinstance(row, Row) and row.image_key}
            new = [key for key in keys if key not in sizes]
            sizes |= zip(new, pool.map(_size_or_fault, new))
            for row in rows:
                if isinstance(row, UserError):
                    report(row)
                elif isinstance(size := sizes[row.image_key] if row.image_key else (1, 1), ImageError):
                    report(UserError(f"{row.place}: {size}"))
                else:
                    try:
                        statistics[row.task].add(row, codec, size)
                    except UserError as error:
                        report(error)
            advance(len(rows))
    return {task: found for task, found in statistics.items() if found.digests}


def _stand_in_vocabulary(datasets: Iterable[Dataset]) -> Vocabulary:
    """A BPE trained on the rows themselves, so that checking needs no model."""
    texts: list[str] = []
    for dataset in datasets:
        for index in range(0, len(dataset), len(dataset) // _BPE_ROWS + 1):
            with suppress(UserError):
                texts += row_texts(dataset[index], index)
    return Vocabulary.train(texts, _BPE_SIZE, 0, _BINS)


def check_data(
    data: Path,
    splits: Mapping[str, Sequence[Path]],
    instructions: Path | None,
    image_root: Path | None,
    needs_target: bool = True,
    vocabulary: Vocabulary | None = None,
    saved: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Prints each fault and a table for each task. Raises at the end if there was a fault."""
    faults = 0

    def report(error: UserError) -> None:
        nonlocal faults
        faults += 1
        print(error)

    def no_codes(path: str) -> np.ndarray:
        decode_picture(open_picture(path))
        return np.zeros(0, np.int32)

    datasets = {
        split: open_dataset(data, files, instructions, image_root, saved, needs_target=needs_target, report=report)
        for split, files in splits.items()
    }
    title = None if vocabulary else "Lengths are estimates, from a BPE trained on these rows; --model gives exact ones."
    vocabulary = vocabulary or _stand_in_vocabulary(datasets.values())
    codec = Codec(vocabulary, BinGrid(1, 1, vocabulary.bins), no_codes)
    table = [
        [split, task, *found.cells()]
        for split, dataset in datasets.items()
        for task, found in check_rows(dataset, codec, report).items()
    ]
    lengths = "prompt tokens (mean / p90 / max)", "target tokens"
    print_table(
        (
            "split",
            "task",
            "good rows",
            "with image",
            *lengths,
            "cut",
            "duplicates",
            "commonest targets",
            "unused fields",
        ),
        table,
        title,
    )
    if faults:
        raise UserError(f"{data}: {faults:,} {'fault' if faults == 1 else 'faults'}, listed above")
    print(f"{data}: all {sum(map(len, datasets.values())):,} rows are good.")
