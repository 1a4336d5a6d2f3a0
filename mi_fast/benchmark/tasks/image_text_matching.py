"""Whether a text was written for this photo or for another."""

from collections.abc import Iterator, Sequence

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.entries import Question
from mi_fast.benchmark.fields import text_key, text_options
from mi_fast.benchmark.readers import coco, vqa
from mi_fast.schema.rows import Record

_WRONG_CAPTIONS = 4


def _foreign(texts: Iterator[str], own: Sequence[str]) -> Iterator[str]:
    """Those of `texts` that were not also written for this photo."""
    own_keys = {text_key(text) for text in own}
    return (text for text in texts if text_key(text) not in own_keys)


def _foreign_captions(draw: Draw[list[str]]) -> Iterator[str]:
    others = (draw.rng.choice(captions) for captions in draw.strangers())
    return _foreign(others, own=draw.data)


@task("ITM", coco.captions, rows_in=len)
def caption_matches(draw: Draw[list[str]]) -> Record:
    return draw.true_or_false("text", right=draw.data[draw.index], wrong=_foreign_captions(draw))


@task("image_text_selection", coco.captions, rows_in=len)
def select_caption(draw: Draw[list[str]]) -> Record:
    return text_options(draw.data[draw.index], _foreign_captions(draw), most=_WRONG_CAPTIONS)


@task("question_image_match", vqa.questions, rows_in=len)
def question_matches(draw: Draw[Sequence[Question]]) -> Record:
    own = [question.text for question in draw.data]
    others = (draw.rng.choice(questions).text for questions in draw.strangers())
    return draw.true_or_false("question", right=own[draw.index], wrong=_foreign(others, own))
