"""One answer a row."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import tee
from pathlib import Path
from typing import Any, Generic, TypeVar

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.image_sources import find_image
from mi_fast.data.python_rows import RowMaker, parse_rows, settings_from_keywords
from mi_fast.data.row_settings import RowSettings
from mi_fast.data.rows import say_unused
from mi_fast.evaluation.asking import say_mishaps
from mi_fast.evaluation.predict_results import Asking, Destination, Pictures, result_of, usual_decode
from mi_fast.models.answerer import Answerer
from mi_fast.models.decoding import Decoding
from mi_fast.runtime.keywords import checked_keywords
from mi_fast.runtime.outputs import Guard
from mi_fast.schema.rows import Record, Row
from mi_fast.schema.values import ImageCodes

SomeAnswerer = TypeVar("SomeAnswerer", bound=Answerer)


def picture_files(rows: Iterable[Row]) -> Iterator[str | None]:
    """Those that the rows read, and that therefore must not be written."""
    for row in rows:
        yield row.image.file if row.image else None
        for value in (*row.fields.values(), *row.options, *row.references):
            yield from (find_image(part.path).file for part in value.parts if isinstance(part, ImageCodes))


def _path(given: str | Path | None) -> Path | None:
    return Path(given) if given else None


class Model(Generic[SomeAnswerer]):
    """What `mi_fast.load` returns. Programs call `predict`; the other methods serve the command too."""

    def __init__(self, answerer: SomeAnswerer) -> None:
        self.answerer = answerer
        self._unused_keys: set[str] = set()  # Each is mentioned once, however often the model is called.

    @checked_keywords(Decoding)
    def predict(
        self,
        rows: Iterable[Mapping[str, Any]],
        *,
        image_root: str | Path | None = None,
        instructions: str | Path | None = None,
        instruction: str | None = None,
        columns: str | Mapping[str, str] | None = None,
        instruction_index: int = 0,
        top: int | None = None,
        show_prompt: bool = False,
        draw: str | Path | None = None,
        image_output: str | Path | None = None,
        overwrite: bool = False,
        **decoding: Any,
    ) -> list[Record]:
        """One result for each row, in order, as `mi-fast predict` writes them. The keywords are its flags.

        Image paths are relative to `image_root`, else to the working directory. Generated pictures are written to
        `image_output`, else to a new temporary folder. Earlier ones that differ are replaced only with `overwrite`.
        """
        decoding.setdefault("decode", usual_decode(self.answerer))
        asking = Asking(Decoding(**decoding), instruction=instruction_index, top=top, show_prompt=show_prompt)
        settings = settings_from_keywords(
            image_root=image_root, instructions=instructions, instruction=instruction, columns=columns
        )
        parsed = parse_rows(rows, settings, **self._wording())
        self.check(parsed, asking)

        if image_output is None and any(row.output == "image" for row in parsed):
            image_output = tempfile.mkdtemp(prefix="mi-fast-")
        destination = Destination(generated=_path(image_output), draw=_path(draw))
        guard = Guard(picture_files(parsed), overwrite=overwrite)
        by_picture = sorted(enumerate(parsed), key=lambda pair: pair[1].image.name if pair[1].image else "")
        results = dict(self.results(by_picture, asking, destination.pictures(guard, is_one_row=len(parsed) == 1)))
        return [results[index] for index in range(len(parsed))]

    def _wording(self) -> dict[str, Any]:
        """How this model's rows are worded."""
        answerer = self.answerer
        return {"built_ins": BUILT_INS, "saved": answerer.instructions, "task_names": answerer.uses_task_names}

    def row_maker(self, settings: RowSettings) -> RowMaker:
        return RowMaker(settings, **self._wording())

    def check(self, rows: Iterable[Row], asking: Asking) -> None:
        """Finds every fault in a row before any work is done."""
        self.answerer.check_decoding(asking.decoding)
        unused: set[str] = set()
        for row in rows:
            asking.check(row)
            self.answerer.check_can_answer(row)
            unused.update(row.unused_keys)
        say_unused(unused - self._unused_keys)
        self._unused_keys |= unused

    def results(
        self, rows: Iterable[tuple[int, Row]], asking: Asking, pictures: Pictures
    ) -> Iterator[tuple[int, Record]]:
        """Takes checked rows with their indices, and yields each index with its result, in that order."""
        self.answerer.take_mishaps()  # Those of earlier work.
        to_ask, to_name = tee(rows)
        requests = (asking.request(row, self.answerer) for _, row in to_ask)
        for (index, _), (request, (answer,)) in zip(to_name, self.answerer.answer(requests, asking.decoding)):
            result = result_of(index, request, answer, pictures, is_chat=self.answerer.is_chat)
            if asking.show_prompt:
                result["prompt"] = self.answerer.exact_prompt(request.row, request.wordings[0])
            yield index, result
        say_mishaps([self.answerer.take_mishaps()])
