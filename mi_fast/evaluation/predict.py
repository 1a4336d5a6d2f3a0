"""One answer a row."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.benchmark.registry import TASKS
from mi_fast.data.dataset import Dataset
from mi_fast.data.drawings import write_drawing
from mi_fast.data.fingerprints import input_files
from mi_fast.data.instructions import Instructions
from mi_fast.data.pictures import say_damaged
from mi_fast.data.rows import RowParser, decide_empty_lists, say_unused
from mi_fast.evaluation.evaluate import is_cut_off
from mi_fast.evaluation.journal import Journal
from mi_fast.models.decoding import Decoding
from mi_fast.models.ofa.decoding.predictor import Answer, Predictor, Request, Wording, report_cuts
from mi_fast.runtime.console import progress, say
from mi_fast.runtime.errors import UserError, brief, located
from mi_fast.runtime.files import write_lines
from mi_fast.runtime.outputs import Guard, ResultLines
from mi_fast.schema.rows import Dropped, Record, Row
from mi_fast.schema.values import ImageCodes

DEFAULT_MAX_TOKENS = 512

_RESULT_KEYS = frozenset({"id", "prediction", "logprob"})
_OPTIONAL_RESULT_KEYS = frozenset({"options", "truncated"})


@dataclass(frozen=True)
class Asking:
    """How each row is asked."""

    decoding: Decoding
    instruction: int = 0  # Which of the task's.
    top: int | None = None  # How many of the best options to list; None for all, in their own order.

    def __post_init__(self) -> None:
        if self.top is None:
            return
        if not isinstance(self.top, int) or self.top < 1:
            raise UserError(f"top is at least 1, not {brief(self.top)}")
        if self.decoding.decode != "rank":
            raise UserError("top needs decode=rank")


def _request(row: Row, predictor: Predictor, asking: Asking) -> Request:
    if not 0 <= asking.instruction < len(row.templates):
        count = len(row.templates)
        raise UserError(f"{row.place}: has {count} instructions, so none has the index {asking.instruction}")
    if row.output == "image" and predictor.coder is None:
        raise UserError(f"{row.place}: an image as the answer needs a VQ-GAN; give --vqgan")
    ranks = bool(row.options) and asking.decoding.decode == "rank"
    limit = asking.decoding.max_tokens or (TASKS[row.task].max_tokens if row.task in TASKS else DEFAULT_MAX_TOKENS)
    wording = Wording(row.templates[asking.instruction], row.options)
    return Request(row, [wording], max_tokens=limit, generate=not ranks, rank=ranks, top=asking.top)


def _ranked_result(request: Request, answer: Answer) -> Record:
    row, logprobs = request.row, answer.option_logprobs
    assert logprobs is not None
    best = logprobs.argmax()
    if request.top:  # A probability would need every option's score.
        options = [{"option": row.written_options[i], "logprob": logprobs[i].item()} for i in answer.best_options()]
    else:
        weights = np.exp(logprobs - logprobs[best])
        listed = zip(row.written_options, logprobs.tolist(), (weights / weights.sum()).tolist())
        options = [{"option": option, "logprob": logprob, "probability": share} for option, logprob, share in listed]
    return {"prediction": row.options[best].to_json(), "logprob": logprobs[best].item(), "options": options}


def _generated_result(request: Request, answer: Answer, predictor: Predictor, picture: Path, guard: Guard) -> Record:
    """If the answer is a picture, it is written to `picture`."""
    assert answer.hypothesis is not None
    if answer.value is None:
        assert predictor.coder is not None
        codes = predictor.codec.vocabulary.codes_of(answer.hypothesis.tokens[:-1])
        write_drawing(predictor.coder.draw(codes), picture, guard)
    result: Record = {
        "prediction": answer.value.to_json() if answer.value else {"image": str(picture)},
        "logprob": answer.hypothesis.logprob,
    }
    if is_cut_off(request, answer):
        result["truncated"] = True
    return result


def _pictures_folder(output: Path | None) -> Path:
    return output.with_name(f"{output.stem}_images") if output else Path("predicted_images")


def _pictures_in(rows: Iterable[Row]) -> Iterator[str | None]:
    for row in rows:
        yield row.image.file if row.image else None
        for value in (*row.fields.values(), *row.options, *row.references):
            yield from (part.path for part in value.parts if isinstance(part, ImageCodes))


class Model:
    """What `mi_fast.load` returns."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._unused_keys: set[str] = set()  # Each is mentioned once, however often the model is called.

    def _check(self, rows: Iterable[Row], asking: Asking) -> None:
        """Finds every fault in a row before any work is done."""
        unused: set[str] = set()
        for row in rows:
            _request(row, self.predictor, asking)
            unused.update(row.unused_keys)
        say_unused(unused - self._unused_keys)
        self._unused_keys |= unused

    def _answered(
        self, rows: Sequence[Row] | Dataset, order: Sequence[int], asking: Asking, pictures: Path, guard: Guard
    ) -> Iterator[tuple[int, Record]]:
        predictor = self.predictor
        self._check(rows, asking)
        cut_before = predictor.codec.cuts["prompts"]
        predictor.image_decoder.damaged.clear()
        requests = (_request(rows[index], predictor, asking) for index in order)
        for index, (request, (answer,)) in zip(order, predictor.answer(requests, asking.decoding)):
            if request.rank:
                result = _ranked_result(request, answer)
            else:
                result = _generated_result(request, answer, predictor, pictures / f"{index}.png", guard)
            yield index, {"id": index if request.row.id is None else request.row.id} | result
        report_cuts(predictor.codec.cuts["prompts"] - cut_before)
        say_damaged(predictor.image_decoder.damaged)

    def _write_answers(
        self, rows: Sequence[Row] | Dataset, order: Sequence[int], asking: Asking, output: Path | None, guard: Guard
    ) -> None:
        results = ResultLines(output, len(rows), guard, _RESULT_KEYS, _OPTIONAL_RESULT_KEYS)
        cut_off = 0
        with tempfile.TemporaryDirectory(prefix="mi-fast-") as folder:
            journal = Journal(Path(folder), len(rows))
            with journal.writer() as write, progress("Predicting", len(rows)) as advance:
                for index, result in self._answered(rows, order, asking, _pictures_folder(output), guard):
                    results.check(index, msgspec.json.encode(result))
                    write(index, [result])
                    cut_off += "truncated" in result
                    advance()
            write_lines(output, journal.lines(np.arange(len(rows))))
        if cut_off:
            say(f"{cut_off:,} of the answers reached the length limit; a higher --max-tokens lets them finish.")

    def answer_file(self, dataset: Dataset, asking: Asking, output: Path | None, *, overwrite: bool) -> None:
        """For the command. Generated pictures go into a folder beside `output`."""
        if dataset.dropped:
            first = dataset.files[0].path
            raise UserError(f"{first}: rows were dropped, so the output would not line up with the input")
        order = np.argsort(dataset.image_keys(np.arange(len(dataset))), kind="stable").tolist()
        self._write_answers(dataset, order, asking, output, Guard(input_files(dataset), overwrite=overwrite))

    def answer_question(
        self, record: Record, image_root: Path | None, asking: Asking, output: Path | None, *, overwrite: bool
    ) -> None:
        """For the command."""
        rows = self._parse([record], image_root, instructions=None)
        self._write_answers(rows, [0], asking, output, Guard(_pictures_in(rows), overwrite=overwrite))

    def _parse(
        self, records: Iterable[Mapping[str, Any]], image_root: str | Path | None, instructions: str | Path | None
    ) -> list[Row]:
        if isinstance(records, Mapping | str | Path):
            raise UserError("predict takes a list of rows, each a dict")
        parser = RowParser(
            Instructions(BUILT_INS, Path(instructions) if instructions else None, saved=self.predictor.instructions),
            str(image_root) if image_root else None,
            task_names=self.predictor.settings.prompt_mode == "task_name",
            needs_target=False,
        )
        rows = []
        for index, record in enumerate(records):
            with located(f"rows[{index}]"):
                if not isinstance(record, Mapping):
                    raise UserError(f"a row is a dict, not {brief(record)}")
                plain = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in record.items()}
                try:
                    plain = BUILT_INS.convert(plain) if BUILT_INS.is_upstream_row(plain) else plain
                except Dropped as reason:
                    raise UserError(str(reason)) from None
                rows.append(parser.parse(plain, f"rows[{index}]", "", "rows"))
        decide_empty_lists(rows)
        return rows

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
        asking = Asking(Decoding(**decoding), instruction_index, top)
        parsed = self._parse(rows, image_root, instructions)
        if image_output is None and any(row.output == "image" for row in parsed):
            image_output = tempfile.mkdtemp(prefix="mi-fast-")
        image_names = [row.image.name if row.image else "" for row in parsed]
        order = sorted(range(len(parsed)), key=image_names.__getitem__)
        guard = Guard(_pictures_in(parsed), overwrite=overwrite)
        results = dict(self._answered(parsed, order, asking, Path(image_output or ""), guard))
        return [results[index] for index in range(len(parsed))]
