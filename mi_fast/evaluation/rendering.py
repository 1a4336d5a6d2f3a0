"""Rows as finished prompts and conversations, for models and trainers that mi_fast does not run."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.data.fingerprints import input_files
from mi_fast.data.image_sources.file import ImageFile
from mi_fast.data.picture_forms import data_uri
from mi_fast.data.pictures import say_damaged
from mi_fast.data.rows import say_unused
from mi_fast.data.wording_draw import drawn_wording
from mi_fast.evaluation.asking import every_instruction
from mi_fast.evaluation.predict_results import pictures_folder
from mi_fast.evaluation.surveys import Survey
from mi_fast.models.answerer import Wording
from mi_fast.models.chat.codec import ChatCodec, check_row
from mi_fast.models.chat.pictures import portable_picture
from mi_fast.runtime.console import progress, say
from mi_fast.runtime.errors import counted, located
from mi_fast.runtime.files import is_standard_output, write_lines
from mi_fast.runtime.outputs import Guard, ResultLines
from mi_fast.schema.geometry import Size
from mi_fast.schema.images import ImageSource
from mi_fast.schema.rows import Record, Row

_PROMPT_KEYS = frozenset({"task", "id", "instruction", "prompt", "image"})
_MESSAGE_KEYS = frozenset({"messages", "images", "source_task"})
_NAME_CHARS = 24


class _Picture(NamedTuple):
    written: str | None  # What a line says: a path or a data: URI.
    size: Size | None


class _Pictures:
    """Gives each picture a name that other programs can open, and under which they see what mi_fast does."""

    def __init__(self, output: Path | None, guard: Guard) -> None:
        self.folder = None if output is None or is_standard_output(output) else pictures_folder(output).absolute()
        self.copies: set[Path] = set()
        self.damaged: set[str] = set()
        self._guard = guard
        self._files: dict[ImageSource, _Picture] = {}  # Other sources may hold their bytes, so they are not kept.

    def of(self, row: Row) -> _Picture:
        if row.image is None:
            return _Picture(written=None, size=None)
        if row.image in self._files:
            return self._files[row.image]
        with located(row.place):
            picture = self._named(row.image)
        if isinstance(row.image, ImageFile) and self.folder:
            self._files[row.image] = picture
        return picture

    def _named(self, source: ImageSource) -> _Picture:
        picture = portable_picture(source)
        if picture.is_damaged:
            self.damaged.add(source.name)
        if picture.is_original and isinstance(source, ImageFile):
            return _Picture(source.to_json(), picture.size)
        if self.folder is None:
            return _Picture(data_uri(picture.content), picture.size)
        # A name that follows from the content never has to be replaced.
        copy = self.folder / f"{hashlib.sha256(picture.content).hexdigest()[:_NAME_CHARS]}.{picture.file_format}"
        if copy not in self.copies:
            self._guard.write(copy, picture.content, is_ours=lambda _: False)
            self.copies.add(copy)
        return _Picture(str(copy), picture.size)


def _turn(role: str, text: str, *, has_picture: bool = False) -> Record:
    picture = [{"type": "image"}] if has_picture else []
    return {"role": role, "content": [*picture, {"type": "text", "text": text}]}


class Rendering:
    """Checks the rows when made. `rows` are sorted indices of `dataset`. Without `output`, lines are printed."""

    def __init__(
        self, dataset: Dataset, rows: np.ndarray, codec: ChatCodec, output: Path | None, *, overwrite: bool
    ) -> None:
        self._dataset = dataset
        self._rows: list[int] = rows.tolist()
        self._codec = codec
        self._output = output
        self._guard = Guard(input_files(dataset), overwrite=overwrite)
        self._pictures = _Pictures(output, self._guard)
        self._surveys: dict[str, Survey] = defaultdict(Survey)
        self._wording_count = 0

        names = set()
        unused: set[str] = set()
        for index in self._rows:
            row = dataset[index]
            check_row(row)
            self._surveys[row.task].add(row, len(row.templates))
            self._wording_count += len(row.templates)
            names.add((row.task, str(_id_of(row, index))))
            unused.update(row.unused_keys)
        self._ids_repeat = len(names) < len(self._rows)
        say_unused(unused)

    def write_prompts(self) -> None:
        """A line for each row and instruction, worded as `evaluate` words it."""
        self._write(self._prompts(), self._wording_count, _PROMPT_KEYS, optional_keys={"row"})

    def write_messages(self, *, seed: int, every_wording: bool) -> None:
        """A conversation for each row, worded by a draw as in training, or one for each of its instructions."""
        count = self._wording_count if every_wording else len(self._rows)
        self._write(self._conversations(seed, every_wording), count, _MESSAGE_KEYS)

    def _settled_rows(self) -> Iterator[tuple[int, Row]]:
        """Asked as their whole task is, so that no prompt gives away how many boxes its answer has."""
        with progress("Rendering", len(self._rows)) as advance:
            for index in self._rows:
                row = self._dataset[index]
                task = row.task
                self._surveys[task].settle(row, len(row.templates))
                row.task = task  # Lines name a task as the data does.
                yield index, row
                advance()

    def _prompts(self) -> Iterator[Record]:
        for index, row in self._settled_rows():
            picture = self._pictures.of(row)
            position = {"row": index} if self._ids_repeat else {}
            for number, wording in enumerate(every_instruction(row)):
                yield {
                    "task": row.task,
                    "id": _id_of(row, index),
                    **position,
                    "instruction": number,
                    "prompt": self._codec.prompt(row, wording, picture.size),
                    "image": picture.written,
                }

    def _conversations(self, seed: int, every_wording: bool) -> Iterator[Record]:
        position = 0
        for _, row in self._settled_rows():
            assert row.target is not None
            picture = self._pictures.of(row)
            answer = self._codec.answer(row, row.target, picture.size)
            for own_template in row.templates if every_wording else [None]:
                drawn, options = drawn_wording(row, seed, position, templates_per_task=None, shuffle_options=True)
                position += 1
                prompt = self._codec.prompt(row, Wording(own_template or drawn, options), picture.size)
                yield {
                    "messages": [_turn("user", prompt, has_picture=bool(row.image)), _turn("assistant", answer)],
                    "images": [picture.written] if row.image else [],
                    "source_task": row.task,
                }

    def _write(
        self, records: Iterable[Record], count: int, keys: Set[str], optional_keys: Set[str] = frozenset()
    ) -> None:
        earlier = ResultLines(self._output, count, self._guard, keys, optional_keys)

        def lines() -> Iterator[bytes]:
            for number, record in enumerate(records):
                line = msgspec.json.encode(record)
                earlier.check(number, line)
                yield line + b"\n"

        write_lines(self._output, lines())
        say_damaged(self._pictures.damaged)
        if self._output:
            say(f"Wrote {counted(count, 'line')} from {counted(len(self._rows), 'row')} to {self._output}.")
        if copies := len(self._pictures.copies):
            say(f"{self._pictures.folder} holds {counted(copies, 'picture')} that had no plain, upright file.")


def _id_of(row: Row, index: int) -> object:
    return index if row.id is None else row.id
