"""Runs every instruction of every task, and scores the answers."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mi_fast.benchmark.registry import TASKS, is_paper_text_task, is_text_task
from mi_fast.data.dataset import Dataset
from mi_fast.data.fingerprints import input_files, picture_digests
from mi_fast.data.pictures import check_exists, say_damaged
from mi_fast.data.sampling import capped
from mi_fast.evaluation.descriptions import Description, describe_data, describe_predictor
from mi_fast.evaluation.folder import EvaluationFolder
from mi_fast.evaluation.journal import Journal
from mi_fast.evaluation.scoring import score_file
from mi_fast.evaluation.surveys import Survey
from mi_fast.models.decoding import MAX_TOKENS, Decoding
from mi_fast.models.ofa.decoding.predictor import Answer, Predictor, Request, Wording, report_cuts
from mi_fast.models.ofa.tokens.codec import prompt_pieces, text_runs
from mi_fast.runtime.console import progress
from mi_fast.runtime.errors import UserError, brief, located, suggestion
from mi_fast.runtime.files import sole_user
from mi_fast.runtime.nodes import require_shared_folder
from mi_fast.runtime.outputs import Guard
from mi_fast.runtime.ranks import Ranks
from mi_fast.schema.rows import Record, Row
from mi_fast.schema.values import Value

PAPER_TEXT_TASKS = "paper-text"
_LEAST_TOKEN_LIMIT = 32
_CHARACTERS_PER_TOKEN = 16  # At most; it only bounds how much text is measured.
_TOKENS_PER_BOX = 4

Wordings = Callable[[Row], Sequence[Wording]]


def every_instruction(row: Row) -> list[Wording]:
    return [Wording(template, row.options) for template in row.templates]


def select_rows(dataset: Dataset, tasks: Sequence[str] | None, cap: int | None, seed: int) -> np.ndarray:
    """The rows of those tasks, with a seeded sample of each under the cap."""
    by_task = dataset.rows_by_task()
    chosen = []
    for name in tasks or by_task:
        if name == PAPER_TEXT_TASKS:
            found = list(filter(is_paper_text_task, dataset.text_task_names()))
        else:
            found = [name] if name in by_task else []
        if not found:
            raise UserError(f"the data has no task {brief(name)}{suggestion(name, by_task)}")
        chosen += [capped(by_task[task], cap, seed, task) for task in found]
    return np.unique(np.concatenate(chosen))


def written_prompt(row: Row, wording: Wording) -> Any:
    pieces = prompt_pieces(wording.template, row.fields, wording.shown_options)
    return Value("parts", tuple(text_runs(pieces))).to_json()


def is_cut_off(request: Request, answer: Answer) -> bool:
    """Whether the length limit ended the answer. A single box, a picture and an option are whole at any length."""
    row = request.row
    if answer.hypothesis is None or row.output in ("box", "image") or answer.value in row.options:
        return False
    return len(answer.hypothesis.tokens) > request.max_tokens  # The end mark is among the tokens.


class Evaluation:
    """Checks the rows when made. `rows` are sorted indices of `dataset`."""

    def __init__(
        self, dataset: Dataset, rows: np.ndarray | None = None, wordings: Wordings = every_instruction
    ) -> None:
        self.dataset = dataset
        self.rows = np.arange(len(dataset)) if rows is None else rows
        self.unused_keys: set[str] = set()
        self._wordings = wordings
        self._surveys: dict[str, Survey] = defaultdict(Survey)
        digest = hashlib.sha256()
        origins = set()
        for index in self.rows.tolist():
            row = dataset[index]
            _check_row(row)
            own = wordings(row)
            self._surveys[row.task].add(row, len(own))
            self.unused_keys.update(row.unused_keys)
            digest.update(repr([wording.template for wording in own]).encode())
            origins.add(row.instruction_origin)
        self._instructions = {"sources": sorted(origins), "fingerprint": digest.hexdigest()[:16]}

    def _token_limit(self, task: str, predictor: Predictor) -> int:
        survey = self._surveys[task]
        text_tokens = len(predictor.codec.vocabulary.encode(survey.longest_text[: _CHARACTERS_PER_TOKEN * MAX_TOKENS]))
        longest = text_tokens + _TOKENS_PER_BOX * survey.most_boxes
        usual = TASKS[task].max_tokens if task in TASKS else _LEAST_TOKEN_LIMIT
        return min(max(usual, 2 * longest), MAX_TOKENS)

    def requests(self, rows: np.ndarray, predictor: Predictor, decoding: Decoding) -> Iterator[Request]:
        limits = {task: decoding.max_tokens or self._token_limit(task, predictor) for task in self._surveys}
        for index in rows.tolist():
            row = self.dataset[index]
            limit = limits[row.task]
            wordings = self._wordings(row)
            self._surveys[row.task].settle(row, len(wordings))
            generate = not row.options or decoding.decode != "rank"
            yield Request(row, wordings, max_tokens=limit, generate=generate, rank=bool(row.options), top=1)

    def _answer_share(
        self, left: np.ndarray, journal: Journal, predictor: Predictor, decoding: Decoding, ranks: Ranks
    ) -> tuple[int, set[str]]:
        """Does this rank's share of the rows that are left. Returns how many prompts were cut, and damaged files."""
        share = np.array_split(left, ranks.count)[ranks.rank]
        cut_before = predictor.codec.cuts["prompts"]
        predictor.image_decoder.damaged.clear()
        answers = predictor.answer(self.requests(share, predictor, decoding), decoding)
        with journal.writer() as write, progress("Evaluating", len(self.rows), len(self.rows) - len(left)) as advance:
            for index, (request, own) in zip(share.tolist(), answers):
                write(index, _records(index, request, own, decoding))
                advance(ranks.count)
        return predictor.codec.cuts["prompts"] - cut_before, predictor.image_decoder.damaged

    def _brought_up_to_date(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """For lines from an earlier sitting, since when the pictures may have moved."""
        for index, own in zip(self.rows.tolist(), lines):
            row = self.dataset[index]
            self._surveys[row.task].settle(row, len(self._wordings(row)))
            facts = _row_facts(row)
            yield b"".join(msgspec.json.encode(msgspec.json.decode(line) | facts) + b"\n" for line in own.splitlines())

    def _finish(self, folder: EvaluationFolder, description: Description, *, is_resumed: bool) -> dict[str, Any]:
        lines = folder.journal.lines(self.rows)
        staged = folder.stage(self._brought_up_to_date(lines) if is_resumed else lines)
        return folder.finish(staged, score_file(staged) | description)

    def run(
        self,
        predictor: Predictor,
        output: Path,
        decoding: Decoding,
        model: Description,
        ranks: Ranks,
        *,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Writes the predictions and scores into `output`. `model` names the weights and tells them from others."""
        folder = EvaluationFolder(output, self.dataset, Guard(input_files(self.dataset), overwrite=overwrite))

        def begin() -> tuple[Description, np.ndarray]:
            digests = picture_digests(self.dataset, self.rows)
            description = {
                "model": describe_predictor(model, predictor),
                "data": describe_data(self.dataset, self.rows, digests),
                "instructions": self._instructions,
                "decoding": asdict(decoding),
            }
            folder.check_replaceable(description)
            left = folder.resume(description, self.rows, digests)
            return description, left[np.argsort(self.dataset.image_keys(left), kind="stable")]

        with ExitStack() as stack:
            ranks.first(lambda: stack.enter_context(sole_user(output)))
            require_shared_folder(output, ranks)
            description, left = ranks.first(begin)
            predictor.warm_up_for(len(self.rows), ranks)
            shares = ranks.each(lambda: self._answer_share(left, folder.journal, predictor, decoding, ranks))
            report_cuts(sum(cuts for cuts, _ in shares))
            say_damaged({path for _, damaged in shares for path in damaged})
            return ranks.first(lambda: self._finish(folder, description, is_resumed=len(left) < len(self.rows)))


def _check_row(row: Row) -> None:
    if row.image:
        with located(row.place):
            check_exists(row.image)
    if row.output == "image":
        raise UserError(f"{row.place}: there is no metric for an image as the answer; use `predict` for such rows")


def _row_facts(row: Row) -> Record:
    """What a line of predictions says of its row, whatever the model answered."""
    facts: Record = {"task": row.task, "references": [value.to_json() for value in row.references]}
    facts["metric"] = row.metric
    if is_text_task(row.task):  # By its name, which a user's own task may share.
        facts["text_task"] = row.is_text_task
    if row.options:
        facts["options"] = [option.to_json() for option in row.options]
    if row.image:
        facts["image"] = row.image.to_json()
        if not row.image.upright:
            facts["orientation"] = "stored"
    return facts


def _records(index: int, request: Request, answers: Sequence[Answer], decoding: Decoding) -> list[Record]:
    row = request.row
    shared = {"decode": decoding.decode if row.options else "free"} | _row_facts(row)
    records = []
    for number, (wording, answer) in enumerate(zip(request.wordings, answers)):
        ranked = None if answer.option_logprobs is None else row.options[answer.option_logprobs.argmax()]
        prediction = answer.value or ranked
        assert prediction is not None
        record = {"task": row.task, "id": index if row.id is None else row.id, "row": index, "instruction": number}
        record["prediction"] = prediction.to_json()
        if ranked:
            record["ranked"] = ranked.to_json()
        if is_cut_off(request, answer):
            record["truncated"] = True
        records.append(record | shared | {"prompt": written_prompt(row, wording)})
    return records
