"""`predict` for rows that are all there at the start: its lines are written together, in the order of the rows."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import msgspec
import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.data.fingerprints import input_files, picture_digests
from mi_fast.evaluation.asking import grouped_by_picture
from mi_fast.evaluation.descriptions import Description
from mi_fast.evaluation.journal import PART_SUFFIX, Journal
from mi_fast.evaluation.predict import Model, picture_files
from mi_fast.evaluation.predict_results import OPTIONAL_RESULT_KEYS, RESULT_KEYS, Asking, Destination
from mi_fast.runtime.console import progress, say
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import is_standard_output, remove, write_lines
from mi_fast.runtime.locks import sole_user
from mi_fast.runtime.outputs import Guard, ResultLines
from mi_fast.schema.rows import Row

Rows = Sequence[Row] | Dataset


def answer_file(model: Model, identity: Description, dataset: Dataset, asking: Asking, to: Destination) -> None:
    """A chat model's answers are slow or paid for, so the same command again goes on where it stopped."""
    if dataset.dropped:
        first = dataset.files[0].path
        raise UserError(f"{first}: rows were dropped, so the output would not line up with the input")
    model.check(dataset, asking)
    guard = Guard(input_files(dataset), overwrite=to.overwrite)
    if model.answerer.is_chat and to.output and _is_a_file(to.output):
        folder = _kept_folder(to.output, _job_name(model, identity, dataset, asking, to))
    else:
        folder = _temporary_folder()
    order = grouped_by_picture(dataset, np.arange(len(dataset)))
    _write_answers(model, dataset, order, asking, to, guard=guard, journal_folder=folder)


def answer_question(model: Model, rows: Sequence[Row], asking: Asking, to: Destination) -> None:
    model.check(rows, asking)
    guard = Guard(picture_files(rows), overwrite=to.overwrite)
    _write_answers(model, rows, np.arange(len(rows)), asking, to, guard=guard, journal_folder=_temporary_folder())


def _is_a_file(output: Path) -> bool:
    return not is_standard_output(output) and (output.is_file() or not output.exists())


def _job_name(model: Model, identity: Description, dataset: Dataset, asking: Asking, to: Destination) -> str:
    """Follows from all that can change a line."""
    digest = hashlib.sha256(repr((identity["fingerprint"], model.answerer.describe(), asking, to.draw)).encode())
    digest.update(picture_digests(dataset, np.arange(len(dataset))).tobytes())
    for row in dataset:
        upright = row.image.upright if row.image else None
        asked = (row.id, row.task, row.templates, row.fields, row.options, row.references, row.output, upright)
        digest.update(repr(asked).encode())
    return digest.hexdigest()[:16]


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="mi-fast-") as folder:
        yield Path(folder)


@contextmanager
def _kept_folder(output: Path, job: str) -> Iterator[Path]:
    """Each job has its own until the output is written, so that a mistyped flag costs no answers."""
    jobs = output.with_name(f".{output.name}.progress")
    with sole_user(jobs):
        try:
            yield jobs / job
        except BaseException:
            if any(part.stat().st_size for part in jobs.glob(f"*/*{PART_SUFFIX}")):
                say(f"The answers so far are kept in {jobs}; the same command again goes on from there.")
            else:
                remove(jobs)
            raise
        remove(jobs)


def _write_answers(
    model: Model,
    rows: Rows,
    order: np.ndarray,
    asking: Asking,
    to: Destination,
    *,
    guard: Guard,
    journal_folder: AbstractContextManager[Path],
) -> None:
    """A journal on disk brings the results back into the order of the rows."""
    pictures = to.pictures(guard, is_one_row=len(rows) == 1)
    earlier = ResultLines(to.output, len(rows), guard, RESULT_KEYS, OPTIONAL_RESULT_KEYS)
    with journal_folder as folder:
        journal = Journal(folder, len(rows))
        left = order[~journal.done()[order]].tolist()
        done = len(rows) - len(left)
        if done:
            say(f"Resuming: {done:,} of {len(rows):,} rows are answered.")
        cut_off = 0
        drawn = 0

        def checked_lines() -> Iterator[bytes]:
            """Those of an earlier sitting too."""
            nonlocal cut_off, drawn
            for index, line in enumerate(journal.lines(np.arange(len(rows)))):
                earlier.check(index, line.rstrip())
                keys = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
                cut_off += "truncated" in keys
                drawn += "drawing" in keys
                yield line

        with journal.writer() as write, progress("Predicting", len(rows), done) as advance:
            for index, result in model.results(((index, rows[index]) for index in left), asking, pictures):
                write(index, [result])
                earlier.check(index, msgspec.json.encode(result))
                advance()
        write_lines(to.output, checked_lines())
    if cut_off:
        say(f"{cut_off:,} of the answers reached the length limit; a higher --max-tokens lets them finish.")
    if to.draw and not drawn:
        say("Nothing is drawn, since no row and no answer has a box. --answer box asks a question for one.")
