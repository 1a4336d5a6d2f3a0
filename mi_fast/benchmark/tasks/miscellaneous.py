"""Captions, fact checking, writing in photos, dialogue and disasters."""

import re

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.fields import dialogue_fields, states_verdict, text_answers, text_options, tidy
from mi_fast.benchmark.readers import coco, coco_text, hateful_memes, medic, mocheg, visdial
from mi_fast.benchmark.tasks.marks import Writings
from mi_fast.schema.rows import Dropped, Record

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+")


@task("image_caption", coco.captions, rows_in=len)
def caption(draw: Draw[list[str]]) -> Record:
    return text_answers(draw.data[draw.index], draw.data)


def _distinct_sentences(passages: list[str]) -> list[str]:
    sentences = []
    for passage in passages:
        sentences += [tidy(sentence) for sentence in _SENTENCE_BREAK.split(passage) if sentence.strip()]
    return list(dict.fromkeys(sentences))


@task("multimodal_factual_checking", mocheg.claims)
def check_claim(draw: Draw[mocheg.Claim]) -> Record:
    claim = draw.data
    evidence = [sentence for sentence in _distinct_sentences(claim.evidence) if not states_verdict(sentence)]
    if not evidence:
        raise Dropped("it has no evidence but the verdict")
    fields = {"text": tidy(claim.text), "context": " ".join(evidence)}
    return fields | text_options(claim.label, ("yes", "no", "not sure"))


@task("text_legibility", coco_text.writings, rows_in=len)
def legibility(draw: Draw[Writings]) -> Record:
    writing = draw.data[draw.index]
    answer = "legible" if writing.legible else "illegible"
    return {"region": draw.box(writing)} | text_options(answer, ("legible", "illegible"))


@task("text_type", coco_text.writings, rows_in=len)
def kind_of_writing(draw: Draw[Writings]) -> Record:
    writing = draw.data[draw.index]
    return {"region": draw.box(writing)} | text_options(writing.kind, coco_text.KINDS)


@task("visual_text_extraction", hateful_memes.texts)
def transcribe(draw: Draw[str]) -> Record:
    return {"target": tidy(draw.data)}


@task("visual_dialog", visdial.dialogues, rows_in=len)
def dialogue_turn(draw: Draw[list[visdial.Turn]]) -> Record:
    history = [(earlier.question, earlier.answer) for earlier in draw.data[: draw.index]]
    turn = draw.data[draw.index]
    fields = dialogue_fields(history, turn.question) | {"target": tidy(turn.answer)}
    if turn.candidates:
        fields["scoring"] = {"candidates": [" ".join(text.split()) for text in turn.candidates]}
    return fields


@task("medic_disaster_types", medic.disasters)
def disaster_type(draw: Draw[str]) -> Record:
    return text_options(draw.data, medic.DISASTERS.values())
