"""Subject, relation and object: each from the other two. And attributes."""

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.entries import Mark, Packed
from mi_fast.benchmark.fields import check_box_is_not_given, check_text_is_not_given, text_key, text_options, tidy
from mi_fast.benchmark.readers import vaw, visual_genome
from mi_fast.schema.geometry import Box
from mi_fast.schema.rows import Record

Relationships = Packed[visual_genome.Relationship]


def _triple(draw: Draw[Relationships]) -> tuple[Mark, str, Mark]:
    """The subject, the relation and the object."""
    relationship = draw.data.unpack()[draw.index]
    relation = tidy(relationship.predicate).lower()
    return relationship.subject.mark, relation, relationship.object.mark


def _name_as_answer(mark: Mark, relation: str) -> str:
    name = tidy(mark.text)
    check_text_is_not_given(name, given=[relation])
    return name


def _box_as_answer(draw: Draw[Relationships], mark: Mark, given: Box) -> Box:
    box = draw.box(mark)
    check_box_is_not_given(box, given)
    return box


@task("object_relationship", visual_genome.relationships, rows_in=len)
def name_relation(draw: Draw[Relationships]) -> Record:
    subject, relation, object_ = _triple(draw)
    return {"subject_region": draw.box(subject), "object_region": draw.box(object_), "target": relation}


@task("visual_object_identification", visual_genome.relationships, rows_in=len)
def name_object(draw: Draw[Relationships]) -> Record:
    subject, relation, object_ = _triple(draw)
    given = draw.box(subject)
    return {"subject_region": given, "relation": relation, "target": _name_as_answer(object_, relation)}


@task("visual_subject_identification", visual_genome.relationships, rows_in=len)
def name_subject(draw: Draw[Relationships]) -> Record:
    subject, relation, object_ = _triple(draw)
    given = draw.box(object_)
    return {"object_region": given, "relation": relation, "target": _name_as_answer(subject, relation)}


@task("visual_object_region", visual_genome.relationships, rows_in=len)
def locate_object(draw: Draw[Relationships]) -> Record:
    subject, relation, object_ = _triple(draw)
    given = draw.box(subject)
    return {"subject_region": given, "relation": relation, "target": _box_as_answer(draw, object_, given)}


@task("visual_subject_region", visual_genome.relationships, rows_in=len)
def locate_subject(draw: Draw[Relationships]) -> Record:
    subject, relation, object_ = _triple(draw)
    given = draw.box(object_)
    return {"object_region": given, "relation": relation, "target": _box_as_answer(draw, subject, given)}


def _one_if_both_kinds(attributes: vaw.Attributes) -> int:
    return 1 if attributes.positive_attributes and attributes.negative_attributes else 0


@task("visual_attribute", vaw.attributes, rows_in=_one_if_both_kinds)
def select_attribute(draw: Draw[vaw.Attributes]) -> Record:
    attributes = draw.data
    region = draw.box(attributes.mark)
    right = draw.rng.choice(attributes.positive_attributes)
    right_keys = {text_key(text) for text in attributes.positive_attributes}
    wrong = [text for text in attributes.negative_attributes if text_key(text) not in right_keys]
    return {"region": region} | text_options(right, wrong)
