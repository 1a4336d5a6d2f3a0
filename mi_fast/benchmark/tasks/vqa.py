"""Questions about a photo."""

from collections import Counter
from collections.abc import Sequence

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.entries import Question
from mi_fast.benchmark.fields import (
    NO_ANSWER,
    SAME_BOX_IOU,
    box_options,
    text_answers,
    text_options,
    tidy,
    voted_answer,
)
from mi_fast.benchmark.readers import gqa, okvqa, textvqa, visual7w, visual_genome, vqa
from mi_fast.benchmark.tasks.marks import clipped_boxes
from mi_fast.schema.rows import Dropped, Record


def _answered(question: Question) -> Record:
    """The most frequent answer is the target, and the earliest of those that tie."""
    votes = Counter(answer.strip() for answer in question.answers if answer.strip())
    if not votes:
        raise Dropped(NO_ANSWER)
    target = max(votes, key=lambda answer: votes[answer])
    return {"question": tidy(question.text)} | voted_answer(target, question.answers)


@task("VQA", visual7w.telling)
def multiple_choice(draw: Draw[Question]) -> Record:
    question = draw.data
    return {"question": tidy(question.text)} | text_options(question.answers[0], question.wrong)


@task("open-domain_VQA", vqa.questions, visual_genome.questions, rows_in=len)
def open_domain(draw: Draw[Sequence[Question]]) -> Record:
    """Visual Genome asks some questions of a photo twice, with other answers."""
    question = draw.data[draw.index]
    fields = _answered(question)
    asked = question.text.casefold()
    answers = [answer for other in draw.data if other.text.casefold() == asked for answer in other.answers]
    return fields | text_answers(fields["target"], answers)


@task("compositional_VQA", gqa.questions)
@task("outside_knowledge_VQA", okvqa.questions)
@task("text_vqa", textvqa.questions)
def short_answer(draw: Draw[Question]) -> Record:
    return _answered(draw.data)


@task("grounded_VQA", visual7w.pointing)
def pointing(draw: Draw[visual7w.PointingQuestion]) -> Record:
    question = draw.data
    text = tidy(question.text)
    answer = draw.box(question.answer)
    wrong = clipped_boxes(draw, question.wrong)
    return {"question": text} | box_options(answer, wrong, same_iou=SAME_BOX_IOU)
