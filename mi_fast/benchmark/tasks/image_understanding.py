"""TDIUC's nine skills, and image quality."""

from collections.abc import Callable

from mi_fast.benchmark.derivation import Draw, task
from mi_fast.benchmark.readers import (
    tdiuc,
    vizwiz,
)
from mi_fast.benchmark.rows import contains_phrase, text_options, tidy
from mi_fast.schema.rows import Dropped, Record

_WRONG_ANSWERS = 7
_QUESTION_TYPES = (
    "color",
    "object_presence",
    "object_recognition",
    "scene_recognition",
    "counting",
    "sentiment_understanding",
    "positional_reasoning",
    "utility_affordance",
    "sport_recognition",
)


def typed_question(draw: Draw[tdiuc.TypedQuestion]) -> Record:
    right = draw.data.answer
    # Neither of "bear" and "teddy bear" is safely wrong where the other is right.
    wrong = (
        each
        for each in draw.shuffled(draw.data.plausible)
        if not (contains_phrase(each, right) or contains_phrase(right, each))
    )
    return {"question": tidy(draw.data.text)} | text_options(right, wrong, _WRONG_ANSWERS)


def _one_if_of_type(name: str) -> Callable[[tdiuc.TypedQuestion], int]:
    return lambda question: question.type == name


for _type in _QUESTION_TYPES:
    task(f"VQA_{_type}", tdiuc.questions, rows_in=_one_if_of_type(_type))(typed_question)


@task("image_quality", vizwiz.votes)
def main_flaw(draw: Draw[dict[str, int]]) -> Record:
    most = max(draw.data.values(), default=0)
    leaders = [flaw for flaw, votes in draw.data.items() if votes == most]
    if not most or len(leaders) > 1:
        raise Dropped("the votes are tied" if most else "it has no answer")
    return text_options(leaders[0], vizwiz.FLAWS.values())
