"""One answer a row."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.dataset import Dataset
from mi_fast.data.fingerprints import input_files
from mi_fast.data.instructions import Instructions
from mi_fast.data.rows import RowParser, decide_empty_lists, say_unused
from mi_fast.evaluation.asking import grouped_by_picture, say_mishaps
from mi_fast.evaluation.journal import Journal
from mi_fast.evaluation.predict_results import (
    OPTIONAL_RESULT_KEYS,
    RESULT_KEYS,
    Asking,
    generated_result,
    ranked_result,
)
from mi_fast.models.answerer import Answerer
from mi_fast.models.decoding import Decoding
from mi_fast.runtime.console import progress, say
from mi_fast.runtime.errors import UserError, brief, located
from mi_fast.runtime.files import write_lines
from mi_fast.runtime.outputs import Guard, ResultLines
from mi_fast.schema.rows import Dropped, Record, Row
from mi_fast.schema.values import ImageCodes

SomeAnswerer = TypeVar("SomeAnswerer", bound=Answerer)


def _pictures_folder(output: Path | None) -> Path:
    return output.with_name(f"{output.stem}_images") if output else Path("predicted_images")


def _picture_files(rows: Iterable[Row]) -> Iterator[str | None]:
    """Those that the rows read, and that therefore must not be written."""
    for row in rows:
        yield row.image.file if row.image else None
        for value in (*row.fields.values(), *row.options, *row.references):
            yield from (part.path for part in value.parts if isinstance(part, ImageCodes))


def _plain_record(given: object) -> Record:
    """A caller's row, as a file would hold it: with lists in place of arrays, and in our own format."""
    if not isinstance(given, Mapping):
        raise UserError(f"a row is a dict, not {brief(given)}")
    record = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in given.items()}
    if not BUILT_INS.is_upstream_row(record):
        return record
    try:
        return BUILT_INS.convert(record)
    except Dropped as reason:
        raise UserError(str(reason)) from None


class Model(Generic[SomeAnswerer]):
    """What `mi_fast.load` returns."""

    def __init__(self, answerer: SomeAnswerer) -> None:
        self.answerer = answerer
        self._unused_keys: set[str] = set()  # Each is mentioned once, however often the model is called.

    def predict(
        self,
        rows: Iterable[Mapping[str, Any]],
        *,
        image_root: str | Path | None = None,
        instructions: str | Path | None = None,
        instruction_index: int = 0,
        top: int | None = None,
        image_output: str | Path | None = None,
        overwrite: bool = False,
        **decoding: Any,
    ) -> list[Record]:
        """One result for each row, in order, as `mi-fast predict` writes them. `decoding` takes its flags' names.

        Image paths are relative to `image_root`, else to the working directory. Generated pictures are written to
        `image_output`, else to a new temporary folder. Earlier ones that differ are replaced only with `overwrite`.
        """
        asking = Asking(Decoding(**decoding), instruction=instruction_index, top=top)
        parsed = self._parse(rows, image_root, instructions)
        if image_output is None and any(row.output == "image" for row in parsed):
            image_output = tempfile.mkdtemp(prefix="mi-fast-")
        image_names = [row.image.name if row.image else "" for row in parsed]
        order = sorted(range(len(parsed)), key=lambda index: image_names[index])
        guard = Guard(_picture_files(parsed), overwrite=overwrite)
        results = dict(self._answered(parsed, order, asking, Path(image_output or ""), guard))
        return [results[index] for index in range(len(parsed))]

    def answer_file(self, dataset: Dataset, asking: Asking, output: Path | None, *, overwrite: bool) -> None:
        """For the command. Generated pictures go into a folder beside `output`."""
        if dataset.dropped:
            first = dataset.files[0].path
            raise UserError(f"{first}: rows were dropped, so the output would not line up with the input")
        order = grouped_by_picture(dataset, np.arange(len(dataset))).tolist()
        guard = Guard(input_files(dataset), overwrite=overwrite)
        self._write_answers(dataset, order, asking, output, guard)

    def answer_question(
        self, record: Record, image_root: Path | None, asking: Asking, output: Path | None, *, overwrite: bool
    ) -> None:
        """For the command."""
        rows = self._parse([record], image_root, instructions=None)
        guard = Guard(_picture_files(rows), overwrite=overwrite)
        self._write_answers(rows, order=[0], asking=asking, output=output, guard=guard)

    def _parse(
        self, records: Iterable[Mapping[str, Any]], image_root: str | Path | None, instructions: str | Path | None
    ) -> list[Row]:
        if isinstance(records, Mapping | str | Path):
            raise UserError("predict takes a list of rows, each a dict")
        parser = RowParser(
            Instructions(BUILT_INS, Path(instructions) if instructions else None, saved=self.answerer.instructions),
            str(image_root) if image_root else None,
            task_names=self.answerer.uses_task_names,
            needs_target=False,
        )
        rows = []
        for index, record in enumerate(records):
            place = f"rows[{index}]"
            with located(place):
                rows.append(parser.parse(_plain_record(record), place, folder="", unnamed_task="rows"))
        decide_empty_lists(rows)
        return rows

    def _check(self, rows: Iterable[Row], asking: Asking) -> None:
        """Finds every fault in a row before any work is done."""
        unused: set[str] = set()
        for row in rows:
            asking.check(row)
            self.answerer.check_can_answer(row)
            unused.update(row.unused_keys)
        say_unused(unused - self._unused_keys)
        self._unused_keys |= unused

    def _answered(
        self, rows: Sequence[Row] | Dataset, order: Sequence[int], asking: Asking, pictures: Path, guard: Guard
    ) -> Iterator[tuple[int, Record]]:
        """Each row's index and result, in that order. Generated pictures go into the folder `pictures`."""
        self._check(rows, asking)
        self.answerer.take_mishaps()  # Those of earlier work.
        requests = (asking.request(rows[index]) for index in order)
        for index, (request, (answer,)) in zip(order, self.answerer.answer(requests, asking.decoding)):
            row = request.row
            if request.rank:
                result = ranked_result(request, answer)
            else:
                result = generated_result(row, answer, pictures / f"{index}.png", guard)
            yield index, {"id": index if row.id is None else row.id, **result}
        say_mishaps([self.answerer.take_mishaps()])

    def _write_answers(
        self, rows: Sequence[Row] | Dataset, order: Sequence[int], asking: Asking, output: Path | None, guard: Guard
    ) -> None:
        """A journal on disk brings the results back into the order of the rows."""
        earlier = ResultLines(output, len(rows), guard, RESULT_KEYS, OPTIONAL_RESULT_KEYS)
        cut_off = 0
        with tempfile.TemporaryDirectory(prefix="mi-fast-") as folder:
            journal = Journal(Path(folder), len(rows))
            with journal.writer() as write, progress("Predicting", len(rows)) as advance:
                for index, result in self._answered(rows, order, asking, _pictures_folder(output), guard):
                    earlier.check(index, msgspec.json.encode(result))
                    write(index, [result])
                    if result.get("truncated"):
                        cut_off += 1
                    advance()
            write_lines(output, journal.lines(np.arange(len(rows))))
        if cut_off:
            say(f"{cut_off:,} of the answers reached the length limit; a higher --max-tokens lets them finish.")
