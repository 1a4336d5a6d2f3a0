"""One answer a row."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mi_fast.benchmark import upstream
from mi_fast.benchmark.registry import TASKS
from mi_fast.data.dataset import Dataset
from mi_fast.data.formats import Record
from mi_fast.data.instructions import Instructions
from mi_fast.data.rows import Row, RowParser
from mi_fast.decoding.predictor import Answer, Predictor, Request, Wording, report_cuts
from mi_fast.decoding.settings import Decoding
from mi_fast.evaluation.journal import Journal
from mi_fast.runtime.console import progress
from mi_fast.runtime.errors import UserError, brief, located
from mi_fast.runtime.files import write_lines

DEFAULT_MAX_TOKENS = 512


def _request(row: Row, predictor: Predictor, decoding: Decoding, instruction: int) -> Request:
    if not 0 <= instruction < len(row.templates):
        raise UserError(f"{row.place}: has {len(row.templates)} instructions, so none has the index {instruction}")
    ranks = bool(row.options) and decoding.decode == "rank"
    if row.output == "image" and predictor.coder is None:
        raise UserError(f"{row.place}: an image as the answer needs a VQ-GAN; give --vqgan")
    limit = decoding.max_tokens or (TASKS[row.task].max_tokens if row.task in TASKS else DEFAULT_MAX_TOKENS)
    return Request(row, [Wording(row.templates[instruction], row.options)], limit, not ranks, ranks)


def _record(index: int, request: Request, answer: Answer, predictor: Predictor, picture: Path) -> Record:
    row = request.row
    record: Record = {"id": index if row.id is None else row.id}
    if answer.option_logprobs is not None:
        logprobs, best = answer.option_logprobs, answer.option_logprobs.argmax()
        weights = np.exp(logprobs - logprobs[best])
        listed = zip(row.written_options, logprobs.tolist(), (weights / weights.sum()).tolist())
        options = [{"option": option, "logprob": logprob, "probability": share} for option, logprob, share in listed]
        return record | {
            "prediction": row.options[best].to_json(),
            "logprob": logprobs[best].item(),
            "options": options,
        }
    assert answer.hypothesis is not None
    tokens = answer.hypothesis.tokens[:-1]
    if answer.value is None:
        assert predictor.coder is not None
        predictor.coder.write_picture(predictor.codec.vocabulary.codes_of(tokens), picture)
    record["prediction"] = answer.value.to_json() if answer.value else {"image": str(picture)}
    record["logprob"] = answer.hypothesis.logprob
    if len(tokens) >= request.max_tokens and row.output not in ("box", "image") and answer.value not in row.options:
        record["truncated"] = True
    return record


def _answered(
    predictor: Predictor,
    rows: Sequence[Row] | Dataset,
    order: Sequence[int],
    decoding: Decoding,
    instruction: int,
    pictures: Path,
) -> Iterator[tuple[int, Record]]:
    for row in rows:  # Every fault in a row is found before any work is done.
        _request(row, predictor, decoding, instruction)
    cut_before = predictor.codec.cuts["prompts"]
    requests = (_request(rows[index], predictor, decoding, instruction) for index in order)
    for index, (request, (answer,)) in zip(order, predictor.answer(requests, decoding)):
        yield index, _record(index, request, answer, predictor, pictures / f"{index}.png")
    report_cuts(predictor.codec.cuts["prompts"] - cut_before)


def predict_file(
    predictor: Predictor, dataset: Dataset, output: Path | None, decoding: Decoding, instruction: int = 0
) -> None:
    """Generated pictures go into a folder beside `output`."""
    if output and (output.is_dir() or (output.exists() and any(output.samefile(file.path) for file in dataset.files))):
        raise UserError(f"{output}: is a folder or the input; name another file for the output")
    if dataset.dropped:
        raise UserError(f"{dataset.files[0].path}: rows were dropped, so the output would not line up with the input")
    rows = np.arange(len(dataset))
    order = np.argsort(dataset.image_keys(rows), kind="stable").tolist()
    pictures = output.with_name(f"{output.stem}_images") if output else Path("predicted_images")
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="mi-fast-") as folder:
        journal = Journal(Path(folder), len(dataset))
        with journal.writer() as write, progress("Predicting", len(dataset)) as advance:
            for index, record in _answered(predictor, dataset, order, decoding, instruction, pictures):
                write(index, [record])
                advance()
        write_lines(output, journal.lines(rows))


def write_results(results: Iterable[Record], output: Path | None) -> None:
    write_lines(output, (msgspec.json.encode(result) + b"\n" for result in results))


class Model:
    """What `mi_fast.load` returns."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(
        self,
        rows: Iterable[Mapping[str, Any]],
        *,
        image_root: str | Path | None = None,
        instructions: str | Path | None = None,
        instruction_index: int = 0,
        image_output: str | Path | None = None,
        **decoding: Any,
    ) -> list[Record]:
        """One result for each row, in order, as `mi-fast predict` writes them. `decoding` takes its flags' names.

        Image paths are relative to `image_root`, else to the working directory. Generated pictures are written to
        `image_output`, else to a new temporary folder.
        """
        if isinstance(rows, Mapping | str | Path):
            raise UserError("predict takes a list of rows, each a dict")
        predictor = self.predictor
        wording = Instructions(Path(instructions) if instructions else None, saved=predictor.instructions)
        task_names = predictor.settings.prompt_mode == "task_name"
        parser = RowParser(wording, str(image_root) if image_root else None, task_names=task_names, needs_target=False)
        parsed = []
        for index, record in enumerate(rows):
            with located(f"rows[{index}]"):
                if not isinstance(record, Mapping):
                    raise UserError(f"a row is a dict, not {brief(record)}")
                plain = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in record.items()}
                try:
                    plain = upstream.convert(plain) if upstream.is_upstream_row(plain) else plain
                except upstream.Dropped as reason:
                    raise UserError(str(reason)) from None
                parsed.append(parser.parse(plain, f"rows[{index}]", "", "rows"))
        if image_output is None and any(row.output == "image" for row in parsed):
            image_output = tempfile.mkdtemp(prefix="mi-fast-")
        order = sorted(range(len(parsed)), key=lambda index: parsed[index].image or "")
        results = dict(
            _answered(predictor, parsed, order, Decoding(**decoding), instruction_index, Path(image_output or ""))
        )
        return [results[index] for index in range(len(parsed))]
