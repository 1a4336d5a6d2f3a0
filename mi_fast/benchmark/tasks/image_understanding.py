"""TDIUC's nine skills, and image quality."""

from collections.abc import Callable

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.fields import NO_ANSWER, TIED_VOTES, contains_phrase, text_options, tidy
from mi_fast.benchmark.readers import tdiuc, vizwiz
from mi_fast.schema.rows import Dropped, Record

_WRONG_ANSWERS = 7


def _one_if_of_type(name: str) -> Callable[[tdiuc.TypedQuestion], int]:
    def rows_in(question: tdiuc.TypedQuestion) -> int:
        return 1 if question.type == name else 0

    return rows_in


def _is_safely_wrong(answer: str, right: str) -> bool:
    """Neither of "bear" and "teddy bear" is, where the other is right."""
    return not contains_phrase(answer, right) and not contains_phrase(right, answer)


@task("VQA_color", tdiuc.questions, rows_in=_one_if_of_type("color"))
@task("VQA_object_presence", tdiuc.questions, rows_in=_one_if_of_type("object_presence"))
@task("VQA_object_recognition", tdiuc.questions, rows_in=_one_if_of_type("object_recognition"))
@task("VQA_scene_recognition", tdiuc.questions, rows_in=_one_if_of_type("scene_recognition"))
@task("VQA_counting", tdiuc.questions, rows_in=_one_if_of_type("counting"))
@task("VQA_sentiment_understanding", tdiuc.questions, rows_in=_one_if_of_type("sentiment_understanding"))
@task("VQA_positional_reasoning", tdiuc.questions, rows_in=_one_if_of_type("positional_reasoning"))
@task("VQA_utility_affordance", tdiuc.questions, rows_in=_one_if_of_type("utility_affordance"))
@task("VQA_sport_recognition", tdiuc.questions, rows_in=_one_if_of_type("sport_recognition"))
def typed_question(draw: Draw[tdiuc.TypedQuestion]) -> Record:
    question = draw.data
    wrong = (answer for answer in draw.shuffled(question.plausible) if _is_safely_wrong(answer, question.answer))
    return {"question": tidy(question.text)} | text_options(question.answer, wrong, most=_WRONG_ANSWERS)


@task("image_quality", vizwiz.votes)
def main_flaw(draw: Draw[dict[str, int]]) -> Record:
    votes_by_flaw = draw.data
    most_votes = max(votes_by_flaw.values(), default=0)
    if not most_votes:
        raise Dropped(NO_ANSWER)
    leaders = [flaw for flaw, votes in votes_by_flaw.items() if votes == most_votes]
    if len(leaders) > 1:
        raise Dropped(TIED_VOTES)
    return text_options(leaders[0], vizwiz.FLAWS.values())
