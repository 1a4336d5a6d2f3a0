"""The folder of one evaluation: its progress, its finished result, and what may be replaced in it."""

import io
import shutil
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.data.fingerprints import has_newer_picture
from mi_fast.evaluation.descriptions import PICTURES, Description, differences, is_of_a_server
from mi_fast.evaluation.files import PREDICTIONS_FILE, PROGRESS_FILE, PROGRESS_FOLDER, SCORES_FILE
from mi_fast.evaluation.journal import PART_SUFFIX, Journal
from mi_fast.evaluation.results import CHECKSUM_KEY, is_predictions, is_scores, with_origin
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, counted
from mi_fast.runtime.files import (
    atomic,
    checksum_of,
    read_json_object,
    remove,
    replacing_last,
    write_bytes,
    write_json,
    write_lines,
)
from mi_fast.runtime.outputs import Guard, check_all_ours
from mi_fast.schema.scores import Scores, StoredScores

_DIGESTS_FILE = "pictures.npy"
_ANSWER_KEYS = ("task", "id", "instruction", "prediction", "ranked", "references")


def _is_progress(path: Path) -> bool:
    return path.suffix in (PART_SUFFIX, ".partial") or path.name in (PROGRESS_FILE, _DIGESTS_FILE, PREDICTIONS_FILE)


def _answers(path: Path) -> Iterator[list[Any]]:
    with path.open("rb") as file:
        for line in file:
            record = msgspec.json.decode(line)
            yield [record.get(key) for key in _ANSWER_KEYS]


def _have_same_answers(first: Path, second: Path) -> bool:
    return all(one == other for one, other in zip_longest(_answers(first), _answers(second)))


def _means(scores: dict[str, Any]) -> dict[str, Any]:
    return {name: task.get("mean") for name, task in scores["tasks"].items()}


class EvaluationFolder:
    """One rank at a time may use it, but for `journal.writer`."""

    def __init__(self, path: Path, dataset: Dataset, guard: Guard) -> None:
        self.path = path
        self.journal = Journal(path / PROGRESS_FOLDER, len(dataset))
        self._dataset = dataset
        self._guard = guard
        self._predictions = path / PREDICTIONS_FILE
        self._scores = path / SCORES_FILE

    def check_replaceable(self, description: Description) -> None:
        """Refuses before any work what can be refused then."""
        self._guard.holds_result(self._predictions, is_predictions)
        is_finished = self._guard.holds_result(self._scores, is_scores)
        if is_finished and (found := differences(read_json_object(self._scores), description)):
            self._guard.check_may_differ(self.path, ", ".join(found))
        check_all_ours(self.journal.folder, _is_progress)

    def _rows_on_changed_pictures(self, rows: np.ndarray, digests: np.ndarray) -> np.ndarray:
        stored = self.journal.folder / _DIGESTS_FILE
        if stored.exists():
            return rows[np.load(stored) != digests]
        # The first release stored no digests, so the files' times have to tell.
        written_ns = max(path.stat().st_mtime_ns for path in self.journal.folder.iterdir())
        return rows[has_newer_picture(self._dataset, rows, written_ns)]

    def _check_may_discard(self, stored: Description, found: list[str]) -> None:
        """A server's answers may have been paid for, and another port is enough to differ."""
        if self._guard.overwrite or not is_of_a_server(stored):
            return
        if done := self.journal.count_done():
            raise UserError(
                f"{self.path}: holds a server's answers to {counted(done, 'row')} of an unfinished evaluation that "
                f"differs in {', '.join(found)}; repeat that command to resume it, choose another output, "
                "or add --overwrite to discard them"
            )

    def resume(self, description: Description, rows: np.ndarray, digests: np.ndarray) -> np.ndarray:
        """Returns the rows that are left to do. `digests` are those of the rows' pictures."""
        marker = self.journal.folder / PROGRESS_FILE
        stored = read_json_object(marker)
        # Changed pictures cost only their own rows.
        found = [difference for difference in differences(stored, description) if difference != PICTURES]
        if found:
            self._check_may_discard(stored, found)
            say(f"{self.path}: an unfinished evaluation is discarded, since it differs in {', '.join(found)}.")
        if found or not stored:
            remove(self.journal.folder)
        elif forgotten := self.journal.forget(self._rows_on_changed_pictures(rows, digests)):
            say(f"{forgotten:,} rows are done again, since their pictures have changed.")

        encoded = io.BytesIO()
        np.save(encoded, digests)
        write_bytes(self.journal.folder / _DIGESTS_FILE, encoded.getvalue())
        write_json(marker, description)

        is_done = self.journal.done()
        left = rows[~is_done[rows]]
        if len(left) < len(rows):
            say(f"Resuming the evaluation: {len(rows) - len(left):,} of {len(rows):,} rows are done.")
        return left

    def stage(self, lines: Iterable[bytes]) -> Path:
        """Writes the predictions where they replace nothing yet."""
        staged = self.journal.folder / PREDICTIONS_FILE
        write_lines(staged, lines)
        return staged

    def finish(self, staged: Path, scores: Scores, description: Description) -> StoredScores:
        """Puts the result in place. A refusal keeps the progress."""
        result = with_origin(scores, {**description, CHECKSUM_KEY: checksum_of(staged)})
        has_predictions = self._guard.holds_result(self._predictions, is_predictions)
        if has_predictions and not _have_same_answers(self._predictions, staged):
            self._guard.check_may_differ(self.path, "its answers")
        has_scores = self._guard.holds_result(self._scores, is_scores)
        if has_scores and _means(read_json_object(self._scores)) != _means(result.to_json()):
            self._guard.check_may_differ(self.path, "its scores")
        with replacing_last(self._scores, result.to_json()), atomic(self._predictions) as partial:
            shutil.move(staged, partial)
        remove(self.journal.folder)
        return result
