"""`predict --input -`: each line is answered as it arrives, and lines that arrive together share a batch."""

import codecs
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from io import BufferedIOBase
from itertools import count, groupby
from pathlib import Path
from typing import NamedTuple, cast

import msgspec

from mi_fast.data.formats import MAX_LINE_BYTES, parse_line
from mi_fast.data.row_settings import RowSettings
from mi_fast.evaluation.predict import Model, picture_files
from mi_fast.evaluation.predict_results import OPTIONAL_RESULT_KEYS, RESULT_KEYS, Asking, Destination
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, located
from mi_fast.runtime.files import is_standard_output, naming, write_lines
from mi_fast.runtime.outputs import Guard, has_lines_of
from mi_fast.schema.rows import Record, Row

_STANDARD_INPUT = Path("/dev/stdin")
_MOST_BYTES_AT_ONCE = 64 << 10


class _Line(NamedTuple):
    """It has either rows or an error."""

    own_id: object
    rows: Sequence[Row] = ()
    error: UserError | None = None


def _arrivals(stream: BufferedIOBase) -> Iterator[list[bytes]]:
    """The lines that each read completes. Of one that is too long, only enough is kept to tell."""
    unfinished = bytearray()
    while chunk := stream.read1(_MOST_BYTES_AT_ONCE):
        continued, *others = chunk.split(b"\n")
        if len(unfinished) <= MAX_LINE_BYTES:
            unfinished += continued
        if others:
            yield [bytes(unfinished), *others[:-1]]
            unfinished = bytearray(others[-1])
    yield [bytes(unfinished)]


def _is_blank(line: bytes) -> bool:
    return not line.removeprefix(codecs.BOM_UTF8).strip()


def _record_of(line: bytes, question: Record) -> Record:
    """`question` holds what the flags say of every line. With a picture there, a line may be plain text."""
    if len(line) > MAX_LINE_BYTES:
        raise UserError(f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MB")
    line = line.removeprefix(codecs.BOM_UTF8).strip()
    if "image" not in question or line.startswith(b"{"):
        return question | parse_line(line)
    try:
        return question | {"instruction": line.decode()}
    except UnicodeDecodeError:
        raise UserError("not UTF-8 text") from None


@contextmanager
def _line_writer(to: Destination) -> Iterator[Callable[[bytes], object]]:
    """Every line is flushed. A file cannot be compared with lines that are yet to come, so it needs --overwrite."""
    if to.output is None or is_standard_output(to.output):
        yield lambda line: write_lines(None, [line])
        return
    guard = Guard([_STANDARD_INPUT], overwrite=to.overwrite)
    if guard.holds_result(to.output, partial(has_lines_of, required=RESULT_KEYS, optional=OPTIONAL_RESULT_KEYS)):
        guard.check_may_differ(to.output)
    to.output.parent.mkdir(parents=True, exist_ok=True)
    with naming(to.output), to.output.open("wb") as file:

        def write(line: bytes) -> None:
            file.write(line)
            file.flush()

        yield write


class _Sitting:
    """Writes one result for each row, and one for each bad line, in the order of the input."""

    def __init__(self, model: Model, asking: Asking, to: Destination, write: Callable[[bytes], object]) -> None:
        self.bad_lines = 0
        self._model = model
        self._asking = asking
        self._to = to
        self._write = write
        self._results_written = 0

    def answer(self, lines: Sequence[_Line]) -> None:
        for is_good, run in groupby(lines, key=lambda line: line.error is None):
            if is_good:
                self._answer_good(deque(run))
                continue
            for line in run:
                self._refuse(line)

    def _answer_good(self, waiting: deque[_Line]) -> None:
        """A fault that shows only now, such as a broken picture, is traced by asking the remaining lines singly."""
        is_single = len(waiting) == 1
        try:
            self._answer_together(waiting)
        except UserError as error:
            if is_single:
                self._refuse(waiting[0]._replace(error=error))
                return
            for line in waiting:
                self._answer_good(deque([line]))

    def _answer_together(self, waiting: deque[_Line]) -> None:
        """Takes each line out of `waiting` once its results are written."""
        rows = [row for line in waiting for row in line.rows]
        guard = Guard(picture_files(rows), overwrite=self._to.overwrite)
        pictures = self._to.pictures(guard, is_one_row=False)
        results = []
        for _, result in self._model.results(enumerate(rows, start=self._results_written), self._asking, pictures):
            results.append(result)
            if len(results) == len(waiting[0].rows):
                self._write_results(results)
                waiting.popleft()
                results = []

    def _refuse(self, line: _Line) -> None:
        say(f"error: {line.error}")
        self.bad_lines += 1
        result_id = self._results_written if line.own_id is None else line.own_id
        self._write_results([{"id": result_id, "prediction": None, "logprob": None, "error": str(line.error)}])

    def _write_results(self, results: Sequence[Record]) -> None:
        for result in results:
            self._write(msgspec.json.encode(result) + b"\n")
        self._results_written += len(results)


def answer_stream(model: Model, question: Record, settings: RowSettings, asking: Asking, to: Destination) -> int:
    """Returns how many lines were bad. Each gets a result with its `error`, so a program never waits in vain."""
    if sys.stdin is None:
        raise UserError("standard input is closed")
    make_rows = model.row_maker(settings).rows
    to.pictures(Guard(), is_one_row=False)  # Refuses a bad --draw before the first line.

    def checked(text: bytes, place: str) -> _Line:
        record: Record = {}
        try:
            with located(place):
                record = _record_of(text, question)
            rows = make_rows(record, place)
            model.check(rows, asking)
        except UserError as error:
            return _Line(record.get("id"), error=error)
        return _Line(record.get("id"), rows)

    with _line_writer(to) as write:
        if sys.stdin.isatty():
            say(f"Ready. Type a {'question' if 'image' in question else 'JSON row'} a line; Ctrl-D ends.")
        sitting = _Sitting(model, asking, to, write)
        numbers = count(start=1)
        for texts in _arrivals(cast(BufferedIOBase, sys.stdin.buffer)):
            numbered = [(text, number) for text, number in zip(texts, numbers) if not _is_blank(text)]
            sitting.answer([checked(text, f"standard input:{number}") for text, number in numbered])
    return sitting.bad_lines
