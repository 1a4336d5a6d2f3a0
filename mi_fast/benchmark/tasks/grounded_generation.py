"""From a box to words, and from words to a box."""

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.fields import box_answers, box_options, text_answers, tidy
from mi_fast.benchmark.readers import coco, coco_text, refcoco, visual_genome
from mi_fast.benchmark.tasks.marks import (
    Objects,
    Regions,
    Writings,
    boxes_labelled,
    is_same_box,
    one_if_objects,
    one_per_readable_word,
    one_per_sentence,
    placed_objects,
    random_object,
    readable,
    wrong_boxes,
)
from mi_fast.schema.rows import Dropped, Record


@task("GC", visual_genome.regions, rows_in=len)
def caption_region(draw: Draw[Regions]) -> Record:
    regions = draw.data.unpack()
    region = regions[draw.index]
    same_box = [other.text for other in regions if is_same_box(other, region)]
    return {"region": draw.box(region)} | text_answers(region.text, same_box)


@task("VG", visual_genome.regions, rows_in=len)
def ground_caption(draw: Draw[Regions]) -> Record:
    regions = draw.data.unpack()
    region = regions[draw.index]
    return {"text": tidy(region.text)} | box_answers(draw.box(region), boxes_labelled(draw, regions, region.text))


@task("object_grounding", coco.objects, rows_in=one_if_objects(least=1))
def name_object(draw: Draw[Objects]) -> Record:
    category, box = random_object(draw)
    return {"region": box, "target": category}


@task("region_generation", coco.objects, rows_in=one_if_objects(least=2))
def find_all(draw: Draw[Objects]) -> Record:
    # A category with a crowd has members with no box of their own, so no list of its boxes is complete.
    crowded = {mark.text for mark in draw.data if mark.crowd}
    objects = placed_objects(draw, [mark for mark in draw.data if mark.text not in crowded])
    if not objects:
        raise Dropped("no category has a box for each of its objects")
    categories = sorted({placed.category for placed in objects})
    category = draw.rng.choice(categories)
    boxes = {placed.box for placed in objects if placed.category == category}
    return {"text": category, "target": sorted(boxes)}


@task("descriptive_object_region_generate", refcoco.referents, rows_in=one_per_sentence)
def ground_expression(draw: Draw[refcoco.Referent]) -> Record:
    referent = draw.data
    return {"text": tidy(referent.sentences[draw.index]), "target": draw.box(referent.mark)}


@task("object_description_generate", refcoco.referents, rows_in=one_per_sentence)
def write_expression(draw: Draw[refcoco.Referent]) -> Record:
    referent = draw.data
    return {"region": draw.box(referent.mark)} | text_answers(referent.sentences[draw.index], referent.sentences)


@task("text_localization", coco_text.writings, rows_in=one_per_readable_word)
def find_word(draw: Draw[Writings]) -> Record:
    words = readable(draw.data)
    word = words[draw.index]
    wrong = wrong_boxes(draw, draw.data, word.text, among=words)
    return {"text": tidy(word.text)} | box_options(draw.box(word), wrong)
