"""Whether a text was written for this photo or for another."""

from collections.abc import Iterator, Sequence

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.entries import Question
from mi_fast.benchmark.fields import text_key, text_options
from mi_fast.benchmark.readers import coco, vqa
from mi_fast.benchmark.tasks.subjects import kinds_mentioned, kinds_taken_for_granted
from mi_fast.schema.rows import Dropped, Record

_WRONG_CAPTIONS = 4


def _foreign_captions(draw: Draw[list[str]]) -> Iterator[str]:
    """Other photos' captions that were not also written for this one."""
    own_keys = {text_key(text) for text in draw.data}
    others = (draw.rng.choice(captions) for captions in draw.strangers())
    return (text for text in others if text_key(text) not in own_keys)


@task("ITM", coco.captions, rows_in=len)
def caption_matches(draw: Draw[list[str]]) -> Record:
    return draw.true_or_false("text", right=draw.data[draw.index], wrong=_foreign_captions(draw))


@task("image_text_selection", coco.captions, rows_in=len)
def select_caption(draw: Draw[list[str]]) -> Record:
    return text_options(draw.data[draw.index], _foreign_captions(draw), most=_WRONG_CAPTIONS)


def _questions_on_other_things(draw: Draw[Sequence[Question]]) -> Iterator[str]:
    """Other photos' questions about a thing that none of this photo's questions and answers mention."""
    mentioned = kinds_mentioned(" ".join(text for own in draw.data for text in (own.text, *own.answers)))
    for questions in draw.strangers():
        for question in draw.shuffled(questions):
            if kinds_taken_for_granted(question.text) - mentioned:
                yield question.text


@task("question_image_match", vqa.questions, rows_in=len)
def question_matches(draw: Draw[Sequence[Question]]) -> Record:
    """The photo's own question must be as specific as the wrong ones, or its vagueness would tell the answer."""
    own = draw.data[draw.index].text
    if not kinds_taken_for_granted(own):
        raise Dropped("the question could be asked of other photos")
    return draw.true_or_false("question", right=own, wrong=_questions_on_other_things(draw))
