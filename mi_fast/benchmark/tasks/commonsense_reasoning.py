"""The held-out reasoning tasks."""

from mi_fast.benchmark.derivation import Draw, task
from mi_fast.benchmark.readers import (
    nlvr,
    snli_ve,
    vcr,
    vsr,
)
from mi_fast.benchmark.records import Statement
from mi_fast.benchmark.rows import text_options, tidy, whereabouts
from mi_fast.schema.rows import Dropped, Record


@task("commonsense_VQA", vcr.questions)
def commonsense(draw: Draw[vcr.GroundedQuestion]) -> Record:
    question = draw.data
    context = whereabouts({mark.text: draw.box(mark) for mark in question.mentions})
    return {"question": tidy(question.text), "context": context} | text_options(question.answer, question.wrong)


@task("visual_nli", snli_ve.statements)
def entailment(draw: Draw[Statement]) -> Record:
    if not draw.data.label:
        raise Dropped("the votes are tied")
    return {"text": tidy(draw.data.text)} | text_options(draw.data.label, ("yes", "no", "not sure"))


@task("visual_spatial_reasoning", vsr.statements)
@task("natural_language_visual_reasoning", nlvr.statements)
def statement_holds(draw: Draw[Statement]) -> Record:
    return {"text": tidy(draw.data.text)} | text_options(draw.data.label, ("yes", "no"))
