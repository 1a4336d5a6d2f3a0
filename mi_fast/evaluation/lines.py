"""The lines that an evaluation writes into its predictions file."""

from collections.abc import Sequence

from mi_fast.benchmark.registry import is_text_task
from mi_fast.evaluation.asking import is_cut_off
from mi_fast.models.answerer import Answer, Answerer, Request
from mi_fast.models.decoding import Decoding
from mi_fast.schema.predictions import AnswerFacts, PredictionLine, RowFacts
from mi_fast.schema.rows import Row


def row_facts(row: Row) -> RowFacts:
    facts = RowFacts(task=row.task, references=[value.to_json() for value in row.references], metric=row.metric)
    if is_text_task(row.task):  # By its name, which a user's own task may share.
        facts["text_task"] = row.is_text_task
    if row.options:
        facts["options"] = [option.to_json() for option in row.options]
    if row.image:
        facts["image"] = row.image.to_json()
        if not row.image.upright:
            facts["orientation"] = "stored"
    return facts


def _answer_facts(row: Row, answer: Answer) -> AnswerFacts:
    ranked = None
    if answer.option_logprobs is not None:
        ranked = row.options[answer.option_logprobs.argmax()]
    prediction = answer.value or ranked
    assert prediction is not None
    facts = AnswerFacts(prediction=prediction.to_json())
    if ranked:
        facts["ranked"] = ranked.to_json()
    if is_cut_off(row, answer):
        facts["truncated"] = True
    return facts


def prediction_lines(
    index: int, request: Request, answers: Sequence[Answer], answerer: Answerer, decoding: Decoding
) -> list[PredictionLine]:
    """One for each wording of the dataset's row at `index`."""
    row = request.row
    shared = row_facts(row)
    lines = []
    for number, (wording, answer) in enumerate(zip(request.wordings, answers, strict=True)):
        line: PredictionLine = {
            "task": row.task,
            "id": index if row.id is None else row.id,
            "row": index,
            "instruction": number,
            **_answer_facts(row, answer),
            "decode": decoding.decode if row.options else "free",
            **shared,
            "prompt": answerer.written_prompt(row, wording).to_json(),
        }
        lines.append(line)
    return lines
