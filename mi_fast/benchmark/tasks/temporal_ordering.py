"""The order of the steps in wikiHow's guides."""

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.fields import next_step_fields, text_key, text_options, tidy
from mi_fast.benchmark.readers import wikihow
from mi_fast.schema.rows import Dropped, Record

_LEAST_WRONG_STEPS = 2


def _one_if_followed(step: wikihow.Step) -> int:
    return 1 if step.position + 1 < len(step.headlines) else 0


def _neighbours(step: wikihow.Step) -> list[int]:
    """The positions of the steps just before and after this one."""
    return [position for position in (step.position - 1, step.position + 1) if 0 <= position < len(step.headlines)]


def _one_per_neighbour(step: wikihow.Step) -> int:
    return len(_neighbours(step))


@task("wikihow_next_step", wikihow.steps, rows_in=_one_if_followed)
def next_step(draw: Draw[wikihow.Step]) -> Record:
    step = draw.data
    return next_step_fields(
        method=step.method,
        earlier=step.headlines[: step.position],
        current=step.headlines[step.position],
        following=step.headlines[step.position + 1],
    )


@task("wikihow_immediate_next_step_selection", wikihow.steps, rows_in=_one_if_followed)
def select_next_step(draw: Draw[wikihow.Step]) -> Record:
    """The wrong options are half of the method's other steps."""
    step = draw.data
    earlier = step.headlines[: step.position]
    following, *later = step.headlines[step.position + 1 :]
    others = earlier + later
    wrong_count = max(_LEAST_WRONG_STEPS, len(others) // 2)
    options = text_options(following, draw.shuffled(others), most=wrong_count)
    return {"method": tidy(step.method)} | options


def _order(draw: Draw[wikihow.Step], *, asks_about_text: bool) -> Record:
    """Pairs the picture with an adjacent step's text, and asks whether one is the next or the previous step."""
    step = draw.data
    text_position = _neighbours(step)[draw.index]
    text = step.headlines[text_position]
    keys = [text_key(headline) for headline in step.headlines]
    if keys.count(text_key(text)) > 1:
        raise Dropped("the step occurs twice")
    text_is_next = text_position > step.position
    is_next = text_is_next if asks_about_text else not text_is_next
    answer = "next" if is_next else "previous"
    return {"method": tidy(step.method), "text": tidy(text)} | text_options(answer, ("next", "previous"))


@task("wikihow_text_image_step_order", wikihow.steps, rows_in=_one_per_neighbour)
def place_picture(draw: Draw[wikihow.Step]) -> Record:
    return _order(draw, asks_about_text=False)


@task("wikihow_image_text_step_order", wikihow.steps, rows_in=_one_per_neighbour)
def place_text(draw: Draw[wikihow.Step]) -> Record:
    return _order(draw, asks_about_text=True)
