"""Subject, relation and object: each from the other two. And attributes."""

from mi_fast.benchmark.derivation import Draw, task
from mi_fast.benchmark.readers import (
    vaw,
    visual_genome,
)
from mi_fast.benchmark.records import Mark, Packed
from mi_fast.benchmark.rows import located_answer, named_answer, text_key, text_options, tidy
from mi_fast.schema.rows import Record

Relationships = Packed[visual_genome.Relationship]


def _triple(draw: Draw[Relationships]) -> tuple[Mark, str, Mark]:
    relationship = draw.data.unpack()[draw.index]
    return relationship.subject.mark, tidy(relationship.predicate).lower(), relationship.object.mark


@task("object_relationship", visual_genome.relationships, rows_in=len)
def name_relation(draw: Draw[Relationships]) -> Record:
    subject, relation, object_ = _triple(draw)
    return {"subject_region": draw.box(subject), "object_region": draw.box(object_), "target": relation}


@task("visual_object_identification", visual_genome.relationships, rows_in=len)
def name_object(draw: Draw[Relationships]) -> Record:
    subject, relation, object_ = _triple(draw)
    return {"subject_region": draw.box(subject), "relation": relation, "target": named_answer(object_.text, relation)}


@task("visual_subject_identification", visual_genome.relationships, rows_in=len)
def name_subject(draw: Draw[Relationships]) -> Record:
    subject, relation, object_ = _triple(draw)
    return {"object_region": draw.box(object_), "relation": relation, "target": named_answer(subject.text, relation)}


@task("visual_object_region", visual_genome.relationships, rows_in=len)
def locate_object(draw: Draw[Relationships]) -> Record:
    subject, relation, object_ = _triple(draw)
    given = draw.box(subject)
    return {"subject_region": given, "relation": relation, "target": located_answer(draw.box(object_), given)}


@task("visual_subject_region", visual_genome.relationships, rows_in=len)
def locate_subject(draw: Draw[Relationships]) -> Record:
    subject, relation, object_ = _triple(draw)
    given = draw.box(object_)
    return {"object_region": given, "relation": relation, "target": located_answer(draw.box(subject), given)}


@task(
    "visual_attribute", vaw.attributes, rows_in=lambda each: bool(each.positive_attributes and each.negative_attributes)
)
def select_attribute(draw: Draw[vaw.Attributes]) -> Record:
    positive = draw.data.positive_attributes
    true_keys = set(map(text_key, positive))
    wrong = (each for each in draw.data.negative_attributes if text_key(each) not in true_keys)
    return {"region": draw.box(Mark("", *draw.data.instance_bbox))} | text_options(draw.rng.choice(positive), wrong)
