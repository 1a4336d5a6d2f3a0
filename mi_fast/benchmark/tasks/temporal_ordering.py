"""The order of the steps in wikiHow's guides."""

from mi_fast.benchmark.derivation import Draw, task
from mi_fast.benchmark.readers import (
    wikihow,
)
from mi_fast.benchmark.rows import next_step_fields, text_key, text_options, tidy
from mi_fast.schema.rows import Dropped, Record


def _one_if_followed(step: wikihow.Step) -> int:
    return step.position + 1 < len(step.headlines)


def _neighbours(step: wikihow.Step) -> list[int]:
    return [each for each in (step.position - 1, step.position + 1) if 0 <= each < len(step.headlines)]


def _neighbour_count(step: wikihow.Step) -> int:
    return len(_neighbours(step))


@task("wikihow_next_step", wikihow.steps, rows_in=_one_if_followed)
def next_step(draw: Draw[wikihow.Step]) -> Record:
    headlines, position = draw.data.headlines, draw.data.position
    return next_step_fields(draw.data.method, headlines[:position], headlines[position], headlines[position + 1])


@task("wikihow_immediate_next_step_selection", wikihow.steps, rows_in=_one_if_followed)
def select_next_step(draw: Draw[wikihow.Step]) -> Record:
    headlines, position = draw.data.headlines, draw.data.position
    others = [*headlines[:position], *headlines[position + 2 :]]
    options = text_options(headlines[position + 1], draw.shuffled(others), max(2, len(others) // 2))
    return {"method": tidy(draw.data.method)} | options


def _order(draw: Draw[wikihow.Step], *, of_text: bool) -> Record:
    """Pairs the picture with an adjacent step's text, and places the text or else the picture."""
    step = draw.data
    neighbour = _neighbours(step)[draw.index]
    text = step.headlines[neighbour]
    if sum(text_key(headline) == text_key(text) for headline in step.headlines) > 1:
        raise Dropped("the step occurs twice")
    answer = "next" if (neighbour > step.position) == of_text else "previous"
    return {"method": tidy(step.method), "text": tidy(text)} | text_options(answer, ("next", "previous"))


@task("wikihow_text_image_step_order", wikihow.steps, rows_in=_neighbour_count)
def place_picture(draw: Draw[wikihow.Step]) -> Record:
    return _order(draw, of_text=False)


@task("wikihow_image_text_step_order", wikihow.steps, rows_in=_neighbour_count)
def place_text(draw: Draw[wikihow.Step]) -> Record:
    return _order(draw, of_text=True)
