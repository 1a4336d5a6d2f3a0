"""Subject, relation and object: each from the other two. And attributes."""

from typing import NamedTuple

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.entries import Mark, Packed
from mi_fast.benchmark.fields import (
    SAME_BOX_IOU,
    SAME_PLACE_IOU,
    box_answers,
    check_box_is_not_given,
    check_text_is_not_given,
    text_answers,
    text_key,
    text_options,
    tidy,
)
from mi_fast.benchmark.readers import vaw, visual_genome
from mi_fast.benchmark.tasks.marks import clipped_boxes, is_same_box, mark_iou
from mi_fast.schema.geometry import iou
from mi_fast.schema.rows import Record

Relationships = Packed[visual_genome.Relationship]


class _Link(NamedTuple):
    """A relationship, seen from the end that a prompt gives."""

    given: Mark
    relation: str
    asked: Mark


def _is_same_thing(first: Mark, second: Mark) -> bool:
    """Visual Genome often boxes a thing anew for each of its relationships."""
    return is_same_box(first, second) or (first.text == second.text and mark_iou(first, second) >= SAME_PLACE_IOU)


def _link(relationship: visual_genome.Relationship, *, from_subject: bool) -> _Link:
    subject, object_ = relationship.subject.mark, relationship.object.mark
    given, asked = (subject, object_) if from_subject else (object_, subject)
    return _Link(given, relation=tidy(relationship.predicate).lower(), asked=asked)


def _link_and_answers(draw: Draw[Relationships], *, from_subject: bool) -> tuple[_Link, list[Mark]]:
    """The row's link, and the other end of every link that would have the same prompt."""
    relationships = draw.data.unpack()
    link = _link(relationships[draw.index], from_subject=from_subject)
    words = link.relation.split()
    alike = [
        _link(other, from_subject=from_subject) for other in relationships if other.predicate.lower().split() == words
    ]
    return link, [other.asked for other in alike if _is_same_thing(other.given, link.given)]


def _given_fields(draw: Draw[Relationships], link: _Link, *, from_subject: bool) -> Record:
    slot = "subject_region" if from_subject else "object_region"
    return {slot: draw.box(link.given), "relation": link.relation}


def _name_other_end(draw: Draw[Relationships], *, from_subject: bool) -> Record:
    link, answers = _link_and_answers(draw, from_subject=from_subject)
    check_text_is_not_given(tidy(link.asked.text), given=[link.relation])
    names = [mark.text for mark in answers]
    return _given_fields(draw, link, from_subject=from_subject) | text_answers(link.asked.text, names)


def _locate_other_end(draw: Draw[Relationships], *, from_subject: bool) -> Record:
    link, answers = _link_and_answers(draw, from_subject=from_subject)
    given, target = draw.box(link.given), draw.box(link.asked)
    check_box_is_not_given(target, given)
    boxes = [box for box in clipped_boxes(draw, answers) if iou(box, given) < SAME_BOX_IOU]
    return _given_fields(draw, link, from_subject=from_subject) | box_answers(target, boxes)


@task("object_relationship", visual_genome.relationships, rows_in=len)
def name_relation(draw: Draw[Relationships]) -> Record:
    relationships = draw.data.unpack()
    subject, relation, object_ = _link(relationships[draw.index], from_subject=True)
    relations = [
        other.predicate.lower()
        for other in relationships
        if _is_same_thing(other.subject.mark, subject) and _is_same_thing(other.object.mark, object_)
    ]
    regions = {"subject_region": draw.box(subject), "object_region": draw.box(object_)}
    return regions | text_answers(relation, relations)


@task("visual_object_identification", visual_genome.relationships, rows_in=len)
def name_object(draw: Draw[Relationships]) -> Record:
    return _name_other_end(draw, from_subject=True)


@task("visual_subject_identification", visual_genome.relationships, rows_in=len)
def name_subject(draw: Draw[Relationships]) -> Record:
    return _name_other_end(draw, from_subject=False)


@task("visual_object_region", visual_genome.relationships, rows_in=len)
def locate_object(draw: Draw[Relationships]) -> Record:
    return _locate_other_end(draw, from_subject=True)


@task("visual_subject_region", visual_genome.relationships, rows_in=len)
def locate_subject(draw: Draw[Relationships]) -> Record:
    return _locate_other_end(draw, from_subject=False)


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
