"""`predict --input -`: each line is answered as it arrives, while the model stays loaded."""

import codecs
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec

from mi_fast.data.formats import MAX_LINE_BYTES, parse_line
from mi_fast.data.row_settings import RowSettings
from mi_fast.evaluation.predict import Model, picture_files
from mi_fast.evaluation.predict_results import OPTIONAL_RESULT_KEYS, RESULT_KEYS, Asking, Destination
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, located
from mi_fast.runtime.files import is_standard_output, naming, write_lines
from mi_fast.runtime.outputs import Guard, has_lines_of
from mi_fast.schema.rows import Record

_STANDARD_INPUT = Path("/dev/stdin")


def _lines(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Number and content of each line that is not blank. Of one that is too long, only enough is kept to tell."""
    number = 0
    while line := stream.readline(MAX_LINE_BYTES + 1):
        number += 1
        rest = line
        while len(rest) > MAX_LINE_BYTES and not rest.endswith(b"\n"):
            rest = stream.readline(MAX_LINE_BYTES + 1)
        if line.removeprefix(codecs.BOM_UTF8).strip():
            yield number, line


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


def answer_stream(model: Model, question: Record, settings: RowSettings, asking: Asking, to: Destination) -> int:
    """Returns how many lines were bad. Each gets a result with its `error`, so a program never waits in vain."""
    if sys.stdin is None:
        raise UserError("standard input is closed")
    make_rows = model.row_maker(settings).rows
    to.pictures(Guard(), is_one_row=False)  # Refuses a bad --draw before the first line.
    index = 0
    bad_lines = 0
    with _line_writer(to) as write:
        if sys.stdin.isatty():
            say(f"Ready. Type a {'question' if 'image' in question else 'JSON row'} a line; Ctrl-D ends.")
        for number, line in _lines(sys.stdin.buffer):
            place = f"standard input:{number}"
            record: Record = {}
            try:
                with located(place):
                    record = _record_of(line, question)
                rows = make_rows(record, place)
                model.check(rows, asking)
                pictures = to.pictures(Guard(picture_files(rows), overwrite=to.overwrite), is_one_row=False)
                results = [result for _, result in model.results(enumerate(rows, start=index), asking, pictures)]
            except UserError as error:
                say(f"error: {error}")
                bad_lines += 1
                own_id = index if record.get("id") is None else record["id"]
                results = [{"id": own_id, "prediction": None, "logprob": None, "error": str(error)}]
            for result in results:
                write(msgspec.json.encode(result) + b"\n")
            index += len(results)
    return bad_lines
