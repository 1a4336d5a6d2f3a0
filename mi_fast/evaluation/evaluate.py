"""Runs every instruction of every task, and scores the answers."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mi_fast.benchmark.registry import TASKS, is_paper_text_task
from mi_fast.data.dataset import Dataset
from mi_fast.data.formats import Record
from mi_fast.data.rows import Row
from mi_fast.data.sampling import capped
from mi_fast.decoding.predictor import Answer, Predictor, Request, Wording, report_cuts
from mi_fast.decoding.settings import MAX_TOKENS, Decoding
from mi_fast.evaluation.files import PREDICTIONS_FILE, SCORES_FILE
from mi_fast.evaluation.journal import Journal
from mi_fast.evaluation.origin import data_origin
from mi_fast.evaluation.scoring import score_file
from mi_fast.runtime.console import progress, say
from mi_fast.runtime.errors import UserError, suggestion
from mi_fast.runtime.files import read_json, remove, sole_user, write_json, write_lines
from mi_fast.runtime.ranks import Ranks
from mi_fast.tokens.codec import prompt_pieces, text_runs
from mi_fast.tokens.values import Value

PAPER_TEXT_TASKS = "paper-text"
_PROGRESS_FOLDER = ".progress"
_LEAST_TOKEN_LIMIT = 32
_ANY_BOXES = "boxes"

Wordings = Callable[[Row], Sequence[Wording]]


def every_instruction(row: Row) -> list[Wording]:
    return [Wording(template, row.options) for template in row.templates]


def select_rows(dataset: Dataset, tasks: Sequence[str] | None, cap: int | None, seed: int) -> np.ndarray:
    """The rows of those tasks, with a seeded sample of each under the cap."""
    by_task = dataset.rows_by_task()
    chosen = []
    for name in tasks or by_task:
        found = list(filter(is_paper_text_task, by_task)) if name == PAPER_TEXT_TASKS else by_task.keys() & {name}
        if not found:
            raise UserError(f"the data has no task {name!r}{suggestion(name, by_task)}")
        chosen += [capped(by_task[task], cap, seed, task) for task in found]
    return np.unique(np.concatenate(chosen))


def describe_data(dataset: Dataset, rows: np.ndarray) -> dict[str, Any]:
    files, chosen = [str(file.path) for file in dataset.files], hashlib.sha256(rows.astype(np.int64).tobytes())
    data = {"files": files, "image_root": dataset.parser.image_root, "origin": data_origin(dataset)}
    return data | {"fingerprint": dataset.fingerprint, "rows": len(rows), "selection": chosen.hexdigest()[:16]}


def written_prompt(row: Row, wording: Wording) -> Any:
    pieces = prompt_pieces(wording.template, row.fields, wording.shown_options)
    return Value("parts", tuple(text_runs(pieces))).to_json()


class _Kind(NamedTuple):
    """Rows can be scored together if they agree in these."""

    metric: str
    options: str
    instructions: str

    @staticmethod
    def of(row: Row, wordings: int) -> "_Kind":
        metric = _ANY_BOXES if row.is_inferred and row.metric.startswith("box") else row.metric
        return _Kind(metric, "with options" if row.options else "no options", f"{wordings} instructions")


@dataclass
class _Survey:
    """What a task's rows have in common. Deciding these row by row would let an answer show through its row."""

    kinds: set[_Kind] = field(default_factory=set)
    has_box_lists: bool = False
    longest_text: str = ""
    most_boxes: int = 0

    def add(self, row: Row, wordings: int) -> None:
        if row.output == "image":
            raise UserError(f"{row.place}: there is no metric for an image as the answer; use `predict` for such rows")
        self.kinds.add(_Kind.of(row, wordings))
        self.has_box_lists |= row.output == "boxes" and not row.options
        for value in (*row.references, *row.options):
            self.longest_text = max(self.longest_text, value.text if value.kind != "boxes" else "", key=len)
            self.most_boxes = max(self.most_boxes, len(value.boxes))

    def settle(self, row: Row, wordings: int) -> None:
        """Gives the row its task's output, and a task name under which all rows can be scored together."""
        own = _Kind.of(row, wordings)
        if own.metric == _ANY_BOXES and self.has_box_lists:
            row.output, row.metric = "boxes", "box_f1"
        if differing := [label for label, labels in zip(own, zip(*self.kinds)) if len(set(labels)) > 1]:
            row.task = f"{row.task} ({', '.join(differing)})"


class Evaluation:
    """Checks the rows when made. `rows` are indices of `dataset`."""

    def __init__(
        self, dataset: Dataset, rows: np.ndarray | None = None, wordings: Wordings = every_instruction
    ) -> None:
        self.dataset, self._wordings = dataset, wordings
        self.rows = np.arange(len(dataset)) if rows is None else rows
        self._surveys: dict[str, _Survey] = defaultdict(_Survey)
        digest, origins = hashlib.sha256(), Counter[str]()
        for index in self.rows.tolist():
            row = dataset[index]
            own = wordings(row)
            if row.image and not Path(row.image).is_file():
                raise UserError(f"{row.place}: image {row.image}: no such file")
            self._surveys[row.task].add(row, len(own))
            digest.update(repr([wording.template for wording in own]).encode())
            origins[row.instruction_origin] += 1
        self._instructions = {"sources": sorted(origins), "fingerprint": digest.hexdigest()[:16]}

    def requests(self, rows: np.ndarray, predictor: Predictor, decoding: Decoding) -> Iterator[Request]:
        limits = {}
        for task, survey in self._surveys.items():
            longest = (
                len(predictor.codec.vocabulary.encode(survey.longest_text[: 16 * MAX_TOKENS])) + 4 * survey.most_boxes
            )
            usual = TASKS[task].max_tokens if task in TASKS else _LEAST_TOKEN_LIMIT
            limits[task] = decoding.max_tokens or min(max(usual, 2 * longest), MAX_TOKENS)
        for index in rows.tolist():
            row = self.dataset[index]
            limit, wordings = limits[row.task], self._wordings(row)
            self._surveys[row.task].settle(row, len(wordings))
            yield Request(row, wordings, limit, not row.options or decoding.decode != "rank", bool(row.options))

    def _unfinished(self, journal: Journal, description: dict[str, Any]) -> np.ndarray:
        marker = journal.folder / "description.json"
        if marker.exists() and read_json(marker) != description:
            say(f"{journal.folder.parent}: an unfinished evaluation of another model, data or settings is discarded.")
            remove(journal.folder)
        write_json(marker, description)
        left = self.rows[~journal.done()[self.rows]]
        if len(left) < len(self.rows):
            say(f"Resuming the evaluation: {len(self.rows) - len(left):,} of {len(self.rows):,} rows are done.")
        return left[np.argsort(self.dataset.image_keys(left), kind="stable")]

    def run(
        self, predictor: Predictor, output: Path, decoding: Decoding, model: dict[str, Any], ranks: Ranks
    ) -> dict[str, Any]:
        """Writes the predictions and scores into `output`. `model` names the weights and tells them from others."""
        description = {
            "model": model | {"precision": predictor.precision} | predictor.settings.describe(),
            "data": describe_data(self.dataset, self.rows),
            "instructions": self._instructions,
            "decoding": asdict(decoding),
        }
        journal = Journal(output / _PROGRESS_FOLDER, len(self.dataset))

        def answer_share() -> int:
            share, cut_before = np.array_split(left, ranks.count)[ranks.rank], predictor.codec.cuts["prompts"]
            answers = predictor.answer(self.requests(share, predictor, decoding), decoding)
            with (
                journal.writer() as write,
                progress("Evaluating", len(self.rows), len(self.rows) - len(left)) as advance,
            ):
                for index, (request, own) in zip(share.tolist(), answers):
                    write(index, _records(index, request, own, decoding))
                    advance(ranks.count)
            return predictor.codec.cuts["prompts"] - cut_before

        def finish() -> dict[str, Any]:
            remove(output / SCORES_FILE)  # Never beside predictions that it does not describe.
            write_lines(output / PREDICTIONS_FILE, journal.lines(self.rows))
            scores = score_file(output / PREDICTIONS_FILE) | description
            write_json(output / SCORES_FILE, scores)
            remove(journal.folder)
            return scores

        with ExitStack() as stack:
            ranks.first(lambda: stack.enter_context(sole_user(output)))
            left = ranks.first(lambda: self._unfinished(journal, description))
            report_cuts(sum(ranks.each(answer_share)))
            return ranks.first(finish)


def _records(index: int, request: Request, answers: Sequence[Answer], decoding: Decoding) -> list[Record]:
    row = request.row
    shared: Record = {"references": [value.to_json() for value in row.references], "metric": row.metric}
    shared["decode"] = decoding.decode if row.options else "free"
    if row.options:
        shared["options"] = [option.to_json() for option in row.options]
    if row.image:
        shared |= {"image": str(Path(row.image).absolute())} | ({} if row.upright else {"orientation": "stored"})
    records = []
    for number, (wording, answer) in enumerate(zip(request.wordings, answers)):
        ranked = None if answer.option_logprobs is None else row.options[answer.option_logprobs.argmax()]
        prediction = answer.value or ranked
        assert prediction is not None
        record = {"task": row.task, "id": index if row.id is None else row.id, "row": index, "instruction": number}
        record |= {"prediction": prediction.to_json()} | ({"ranked": ranked.to_json()} if ranked else {})
        records.append(record | shared | {"prompt": written_prompt(row, wording)})
    return records
