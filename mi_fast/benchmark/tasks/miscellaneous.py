"""Captions, fact checking, writing in photos, dialogue and disasters."""

import re

from mi_fast.benchmark.derivation import Draw, task
from mi_fast.benchmark.readers import (
    coco,
    coco_text,
    hateful_memes,
    medic,
    mocheg,
    visdial,
)
from mi_fast.benchmark.rows import dialogue_fields, states_verdict, text_options, tidy
from mi_fast.benchmark.tasks.marks import (
    Writings,
)
from mi_fast.schema.rows import Dropped, Record

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+")


@task("image_caption", coco.captions, rows_in=len)
def caption(draw: Draw[list[str]]) -> Record:
    return {"target": tidy(draw.data[draw.index])}


@task("multimodal_factual_checking", mocheg.claims)
def check_claim(draw: Draw[mocheg.Claim]) -> Record:
    sentences = (tidy(each) for piece in draw.data.evidence for each in _SENTENCE_BREAK.split(piece) if each.strip())
    evidence = " ".join(each for each in dict.fromkeys(sentences) if not states_verdict(each))
    if not evidence:
        raise Dropped("it has no evidence but the verdict")
    return {"text": tidy(draw.data.text), "context": evidence} | text_options(
        draw.data.label, ("yes", "no", "not sure")
    )


@task("text_legibility", coco_text.writings, rows_in=len)
def legibility(draw: Draw[Writings]) -> Record:
    writing = draw.data[draw.index]
    answer = "legible" if writing.legible else "illegible"
    return {"region": draw.box(writing)} | text_options(answer, ("legible", "illegible"))


@task("text_type", coco_text.writings, rows_in=len)
def kind_of_writing(draw: Draw[Writings]) -> Record:
    writing = draw.data[draw.index]
    return {"region": draw.box(writing)} | text_options(writing.kind, coco_text.TEXT_TYPES)


@task("visual_text_extraction", hateful_memes.texts)
def transcribe(draw: Draw[str]) -> Record:
    return {"target": tidy(draw.data)}


@task("visual_dialog", visdial.dialogues, rows_in=len)
def dialogue_turn(draw: Draw[list[tuple[str, str]]]) -> Record:
    question, answer = draw.data[draw.index]
    return dialogue_fields(draw.data[: draw.index], question) | {"target": tidy(answer)}


@task("medic_disaster_types", medic.disasters)
def disaster_type(draw: Draw[str]) -> Record:
    return text_options(draw.data, medic.DISASTERS.values())
