"""Questions about a photo."""

from collections import Counter
from collections.abc import Sequence

from mi_fast.benchmark.derivation import Draw, task
from mi_fast.benchmark.readers import (
    gqa,
    okvqa,
    textvqa,
    visual7w,
    visual_genome,
    vqa,
)
from mi_fast.benchmark.records import Question
from mi_fast.benchmark.rows import SAME_BOX_IOU, answer_fields, box_options, text_options, tidy
from mi_fast.schema.rows import Dropped, Record


def _answered(question: Question) -> Record:
    """The most frequent answer is the target, and the earliest of those that tie."""
    answers = Counter(answer.strip() for answer in question.answers if answer.strip())
    if not answers:
        raise Dropped("it has no answer")
    return {"question": tidy(question.text)} | answer_fields(answers.most_common(1)[0][0], answers)


@task("VQA", visual7w.telling)
def multiple_choice(draw: Draw[Question]) -> Record:
    return {"question": tidy(draw.data.text)} | text_options(draw.data.answers[0], draw.data.wrong)


@task("open-domain_VQA", vqa.questions, visual_genome.questions, rows_in=len)
def open_domain(draw: Draw[Sequence[Question]]) -> Record:
    return _answered(draw.data[draw.index])


@task("compositional_VQA", gqa.questions)
@task("outside_knowledge_VQA", okvqa.questions)
@task("text_vqa", textvqa.questions)
def short_answer(draw: Draw[Question]) -> Record:
    return _answered(draw.data)


@task("grounded_VQA", visual7w.pointing)
def pointing(draw: Draw[visual7w.PointingQuestion]) -> Record:
    wrong = filter(None, map(draw.clipped, draw.data.wrong))
    return {"question": tidy(draw.data.text)} | box_options(draw.box(draw.data.answer), wrong, same_iou=SAME_BOX_IOU)
