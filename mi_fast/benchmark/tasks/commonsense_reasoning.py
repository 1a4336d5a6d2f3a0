"""The held-out reasoning tasks."""

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.entries import Statement
from mi_fast.benchmark.fields import TIED_VOTES, text_options, tidy, whereabouts
from mi_fast.benchmark.readers import nlvr, snli_ve, vcr, vsr
from mi_fast.schema.rows import Dropped, Record


@task("commonsense_VQA", vcr.questions)
def commonsense(draw: Draw[vcr.GroundedQuestion]) -> Record:
    question = draw.data
    context = whereabouts({mark.text: draw.box(mark) for mark in question.mentions})
    return {"question": tidy(question.text), "context": context} | text_options(question.answer, question.wrong)


@task("visual_nli", snli_ve.statements)
def entailment(draw: Draw[Statement]) -> Record:
    statement = draw.data
    if not statement.label:
        raise Dropped(TIED_VOTES)
    return {"text": tidy(statement.text)} | text_options(statement.label, ("yes", "no", "not sure"))


def _true_or_false(statement: Statement) -> Record:
    return {"text": tidy(statement.text)} | text_options(statement.label, ("yes", "no"))


@task("visual_spatial_reasoning", vsr.statements)
def spatial_statement(draw: Draw[Statement]) -> Record:
    return _true_or_false(draw.data)


@task("natural_language_visual_reasoning", nlvr.statements)
def shape_statement(draw: Draw[nlvr.ShapeStatement]) -> Record:
    return _true_or_false(draw.data) | {"scoring": {"group": draw.data.sentence_id}}
