"""The lines that an evaluation writes into its predictions file."""

from collections.abc import Sequence

import numpy as np

from mi_fast.benchmark.registry import is_text_task
from mi_fast.evaluation.answer_rule.rule import find_answer
from mi_fast.evaluation.asking import is_cut_off
from mi_fast.evaluation.task_sizes import TaskSize
from mi_fast.models.answerer import Answer, Answerer, Request, best_first
from mi_fast.models.decoding import Decoding
from mi_fast.schema.predictions import AnswerFacts, PredictionLine, RowFacts
from mi_fast.schema.rows import Row


def row_id(row: Row, index: int) -> object:
    """What names the dataset's row at `index` in a line."""
    return index if row.id is None else row.id


def row_facts(row: Row, size: TaskSize) -> RowFacts:
    facts = RowFacts(task=row.task, references=[value.to_json() for value in row.references], metric=row.metric)
    if is_text_task(row.task):  # By its name, which a user's own task may share.
        facts["text_task"] = row.is_text_task
    if row.options:
        facts["options"] = [option.to_json() for option in row.options]
    if row.image:
        facts["image"] = row.image.to_json()
        if not row.image.upright:
            facts["orientation"] = "stored"
    if scoring := row.scoring.for_line():
        facts["scoring"] = scoring
    if size.in_data is not None:
        facts["rows_in_data"] = size.in_data
    if size.expected is not None:
        facts["rows_expected"] = size.expected
    return facts


def _answer_facts(row: Row, answer: Answer, *, is_chat: bool) -> AnswerFacts:
    ranked = None
    if answer.option_logprobs is not None:
        ranked = row.options[answer.option_logprobs.argmax()]
    prediction = answer.value or ranked
    assert prediction is not None
    facts = AnswerFacts(prediction=prediction.to_json())
    if answer.text is not None and prediction.kind != "text":
        facts["raw"] = answer.text
    if is_chat and answer.value is not None:
        facts["answer_rule"] = "find"
        if (found := find_answer(prediction, row.references, row.options)) != prediction:
            facts["answer"] = found.to_json()
    if ranked:
        facts["ranked"] = ranked.to_json()
    if is_cut_off(row, answer):
        facts["truncated"] = True
    return facts


def target_rank(row: Row, candidate_logprobs: np.ndarray) -> int:
    """Of the best right answer among the row's candidates, from 1."""
    ranking = [row.scoring.candidates[position] for position in best_first(candidate_logprobs)]
    return next(rank for rank, candidate in enumerate(ranking, start=1) if candidate in row.references)


def prediction_lines(
    index: int, request: Request, answers: Sequence[Answer], *, size: TaskSize, answerer: Answerer, decoding: Decoding
) -> list[PredictionLine]:
    """One for each wording of the dataset's row at `index`."""
    row = request.row
    shared = row_facts(row, size)
    lines = []
    for number, (wording, answer) in enumerate(zip(request.wordings, answers, strict=True)):
        line: PredictionLine = {
            "task": row.task,
            "id": row_id(row, index),
            "row": index,
            "instruction": number,
            **_answer_facts(row, answer, is_chat=answerer.is_chat),
            "decode": decoding.decode if row.options else "free",
            **shared,
            "prompt": answerer.written_prompt(row, wording).to_json(),
        }
        lines.append(line)
    return lines
