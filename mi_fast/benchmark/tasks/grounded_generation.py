"""From a box to words, and from words to a box."""

from mi_fast.benchmark.derivation import Draw, task
from mi_fast.benchmark.readers import (
    coco,
    coco_text,
    refcoco,
    visual_genome,
)
from mi_fast.benchmark.rows import box_options, tidy
from mi_fast.benchmark.tasks.marks import (
    Objects,
    Regions,
    Writings,
    one_if_objects,
    random_objects,
    readable,
    readable_pairs,
    sentence_count,
    wrong_boxes,
)
from mi_fast.schema.rows import Dropped, Record


@task("GC", visual_genome.regions, rows_in=len)
def caption_region(draw: Draw[Regions]) -> Record:
    region = draw.data.unpack()[draw.index]
    return {"region": draw.box(region), "target": tidy(region.text)}


@task("VG", visual_genome.regions, rows_in=len)
def ground_caption(draw: Draw[Regions]) -> Record:
    region = draw.data.unpack()[draw.index]
    return {"text": tidy(region.text), "target": draw.box(region)}


@task("object_grounding", coco.objects, rows_in=one_if_objects(1))
def name_object(draw: Draw[Objects]) -> Record:
    [(category, box)] = random_objects(draw, 1)
    return {"region": box, "target": category}


@task("region_generation", coco.objects, rows_in=one_if_objects(2))
def find_all(draw: Draw[Objects]) -> Record:
    # A category with a crowd has members with no box of their own, so no list of its boxes is complete.
    crowded = {each.text for each in draw.data if each.crowd}
    found = [(each.text, box) for each in draw.data if each.text not in crowded and (box := draw.clipped(each))]
    if not found:
        raise Dropped("no category has a box for each of its objects")
    category = draw.rng.choice(sorted({name for name, _ in found}))
    return {"text": category, "target": sorted({box for name, box in found if name == category})}


@task("descriptive_object_region_generate", refcoco.referents, rows_in=sentence_count)
def ground_expression(draw: Draw[refcoco.Referent]) -> Record:
    return {"text": tidy(draw.data.sentences[draw.index]), "target": draw.box(draw.data.mark)}


@task("object_description_generate", refcoco.referents, rows_in=sentence_count)
def write_expression(draw: Draw[refcoco.Referent]) -> Record:
    return {"region": draw.box(draw.data.mark), "target": tidy(draw.data.sentences[draw.index])}


@task("text_localization", coco_text.writings, rows_in=readable_pairs)
def find_word(draw: Draw[Writings]) -> Record:
    words = readable(draw.data)
    word = words[draw.index]
    return {"text": tidy(word.text)} | box_options(draw.box(word), wrong_boxes(draw, draw.data, word.text, words))
