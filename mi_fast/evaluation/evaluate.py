"""Runs every instruction of every task, and scores the answers."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import msgspec
import numpy as np

from mi_fast.benchmark.registry import TASKS, is_paper_text_task
from mi_fast.data.dataset import Dataset
from mi_fast.data.fingerprints import input_files, picture_digests
from mi_fast.data.pictures import check_exists
from mi_fast.data.sampling import capped
from mi_fast.evaluation.asking import Wordings, every_instruction, grouped_by_picture, own_share, say_mishaps
from mi_fast.evaluation.columns import check_has_input
from mi_fast.evaluation.descriptions import Description, describe_data
from mi_fast.evaluation.folder import EvaluationFolder
from mi_fast.evaluation.journal import Journal
from mi_fast.evaluation.lines import prediction_lines, row_facts, target_rank
from mi_fast.evaluation.origin import FindOrigin, unknown_origin
from mi_fast.evaluation.scoring import score_file
from mi_fast.evaluation.surveys import Survey
from mi_fast.evaluation.task_sizes import TaskSizes
from mi_fast.models.answerer import Answer, Answerer, Mishaps, Request
from mi_fast.models.decoding import MAX_TOKENS, Decoding
from mi_fast.runtime.console import progress
from mi_fast.runtime.errors import UnusableRow, UserError, brief, counted, located, suggestion
from mi_fast.runtime.nodes import holding_folder
from mi_fast.runtime.outputs import Guard
from mi_fast.runtime.ranks import Ranks
from mi_fast.schema.predictions import PredictionLine
from mi_fast.schema.rows import Row
from mi_fast.schema.scores import InstructionsDescription, StoredScores

PAPER_TEXT_TASKS = "paper-text"
_LEAST_TOKEN_LIMIT = 32


def select_rows(dataset: Dataset, tasks: Sequence[str] | None, cap: int | None, seed: int) -> np.ndarray:
    """The rows of those tasks, with a seeded sample of each under the cap."""
    by_task = dataset.rows_by_task()
    chosen = []
    for name in tasks or by_task:
        if name == PAPER_TEXT_TASKS:
            found = [task for task in dataset.text_task_names() if is_paper_text_task(task)]
        else:
            found = [name] if name in by_task else []
        if not found:
            raise UserError(f"the data has no task {brief(name)}{suggestion(name, by_task)}")
        chosen += [capped(by_task[task], cap, seed, task) for task in found]
    return np.unique(np.concatenate(chosen))


def check_can_be_scored(row: Row) -> None:
    if row.output == "image":
        raise UserError(f"{row.place}: there is no metric for an image as the answer; use `predict` for such rows")
    if row.scoring.candidates and not any(right in row.scoring.candidates for right in row.references):
        raise UserError(f"{row.place}: no right answer is among scoring.candidates")
    check_has_input(row)


def _ranks_candidates(row: Row, answerer: Answerer) -> bool:
    return bool(row.scoring.candidates) and answerer.can_rank


def _request_for_candidates(request: Request) -> Request:
    """The same prompts, with the row's candidates as options that they do not show."""
    candidates = request.row.scoring.candidates
    row = replace(request.row, options=candidates, written_options=[value.to_json() for value in candidates])
    return request._replace(row=row, generate=False, rank=True, top=None)


def _add_target_ranks(lines: Sequence[PredictionLine], row: Row, rankings: Sequence[Answer]) -> None:
    for line, ranking in zip(lines, rankings, strict=True):
        assert ranking.option_logprobs is not None
        line["target_rank"] = target_rank(row, ranking.option_logprobs)


class Evaluation:
    """Checks the rows when made. `rows` are sorted indices of `dataset`."""

    def __init__(
        self,
        dataset: Dataset,
        rows: np.ndarray | None = None,
        wordings: Wordings = every_instruction,
        *,
        origin_of: FindOrigin = unknown_origin,
    ) -> None:
        self.dataset = dataset
        self.rows = np.arange(len(dataset)) if rows is None else rows
        self.unused_keys: set[str] = set()
        self._wordings = wordings
        self._origin = origin_of(dataset)
        self._surveys: dict[str, Survey] = defaultdict(Survey)
        self._sizes = TaskSizes(dataset, self.rows, self._origin)

        templates_digest = hashlib.sha256()
        template_sources = set()
        for index in self.rows.tolist():
            row = dataset[index]
            if row.image:
                with located(row.place):
                    check_exists(row.image)
            check_can_be_scored(row)
            templates = [wording.template for wording in wordings(row)]
            self._surveys[row.task].add(row, len(templates))
            self.unused_keys.update(row.unused_keys)
            templates_digest.update(repr(templates).encode())
            template_sources.add(row.instruction_origin)
        for task in self._surveys:
            if defaults := dataset.parser.instructions.defaults(task):  # The rows' fingerprint does not see them.
                templates_digest.update(repr((task, defaults)).encode())
        self._instructions = InstructionsDescription(
            sources=sorted(template_sources), fingerprint=templates_digest.hexdigest()[:16]
        )

    def run(
        self,
        answerer: Answerer,
        output: Path,
        decoding: Decoding,
        model: Description,
        ranks: Ranks,
        *,
        overwrite: bool = False,
    ) -> StoredScores:
        """Writes the predictions and scores into `output`. `model` names the weights and tells them from others."""
        answerer.check_decoding(decoding)  # Before unfinished work can be discarded.
        guard = Guard(input_files(self.dataset), overwrite=overwrite)
        folder = EvaluationFolder(output, self.dataset, guard)
        with holding_folder(output, ranks):
            description, left = ranks.first(lambda: self._begin(folder, model | answerer.describe(), decoding))
            answerer.prepare_for(len(self.rows), ranks)
            mishaps = ranks.each(lambda: self._answer_share(left, folder.journal, answerer, decoding, ranks))
            say_mishaps(mishaps)
            is_resumed = len(left) < len(self.rows)
            return ranks.first(lambda: self._finish(folder, description, is_resumed=is_resumed))

    def _begin(
        self, folder: EvaluationFolder, model: Description, decoding: Decoding
    ) -> tuple[Description, np.ndarray]:
        """Returns what is evaluated, and the rows that are left to do."""
        digests = picture_digests(self.dataset, self.rows)
        description = {
            "model": model,
            "data": describe_data(self.dataset, self.rows, self._origin, digests),
            "instructions": asdict(self._instructions),
            "decoding": asdict(decoding),
        }
        folder.check_replaceable(description)
        left = folder.resume(description, self.rows, digests)
        return description, grouped_by_picture(self.dataset, left)

    def _answer_share(
        self, left: np.ndarray, journal: Journal, answerer: Answerer, decoding: Decoding, ranks: Ranks
    ) -> Mishaps:
        """Does this rank's share of the rows that are left."""
        share = own_share(left, ranks)
        done = len(self.rows) - len(left)
        answerer.take_mishaps()  # Those of earlier work.
        try:
            with journal.writer() as write, progress("Evaluating", len(self.rows), done) as advance:
                for index, lines in self._answered_rows(share, answerer, decoding):
                    write(index, lines)
                    advance(ranks.count)  # The other ranks go at about the same pace.
        except UnusableRow as error:
            kept = counted(journal.count_done(), "finished row")
            raise UnusableRow(f"{error}. {kept} kept: mend the picture, and the same command resumes") from None
        return answerer.take_mishaps()

    def _answered_rows(
        self, rows: np.ndarray, answerer: Answerer, decoding: Decoding
    ) -> Iterator[tuple[int, list[PredictionLine]]]:
        answered = answerer.answer(self._requests(rows, answerer, decoding), decoding)
        for index, (request, answers) in zip(rows.tolist(), answered):
            size = self._sizes.of_row(index)
            lines = prediction_lines(index, request, answers, size=size, answerer=answerer, decoding=decoding)
            if _ranks_candidates(request.row, answerer):
                _, rankings = next(answered)
                _add_target_ranks(lines, request.row, rankings)
            yield index, lines

    def _requests(self, rows: np.ndarray, answerer: Answerer, decoding: Decoding) -> Iterator[Request]:
        limits = {task: decoding.max_tokens or self._token_limit(task, answerer) for task in self._surveys}
        for index in rows.tolist():
            row = self.dataset[index]
            limit = limits[row.task]  # Settling may rename the task.
            wordings = self._wordings(row)
            self._surveys[row.task].settle(row, len(wordings))
            generate = not row.options or decoding.decode != "rank"
            rank = bool(row.options) and answerer.can_rank
            request = Request(row, wordings, max_tokens=limit, generate=generate, rank=rank, top=1)
            yield request
            if _ranks_candidates(row, answerer):
                yield _request_for_candidates(request)

    def _token_limit(self, task: str, answerer: Answerer) -> int:
        """The task's usual limit, or twice its longest right answer if that is more."""
        survey = self._surveys[task]
        longest = answerer.answer_length(survey.longest_text, survey.most_boxes)
        usual = TASKS[task].max_tokens if task in TASKS else _LEAST_TOKEN_LIMIT
        return min(max(usual, 2 * longest), MAX_TOKENS)

    def _finish(self, folder: EvaluationFolder, description: Description, *, is_resumed: bool) -> StoredScores:
        lines_by_row = folder.journal.lines(self.rows)
        if is_resumed:
            lines_by_row = self._brought_up_to_date(lines_by_row)
        staged = folder.stage(lines_by_row)
        return folder.finish(staged, score_file(staged), description)

    def _brought_up_to_date(self, lines_by_row: Iterable[bytes]) -> Iterator[bytes]:
        """For lines from an earlier sitting, since when the pictures may have moved."""
        for index, lines in zip(self.rows.tolist(), lines_by_row):
            row = self.dataset[index]
            self._surveys[row.task].settle(row, len(self._wordings(row)))
            facts = row_facts(row, self._sizes.of_row(index))
            for line in lines.splitlines():
                yield msgspec.json.encode(msgspec.json.decode(line) | facts) + b"\n"
