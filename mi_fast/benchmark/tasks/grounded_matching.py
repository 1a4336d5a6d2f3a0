"""Whether words and boxes belong together, and which do."""

from collections.abc import Sequence
from typing import Any

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.entries import Mark
from mi_fast.benchmark.fields import box_options, text_options, tidy
from mi_fast.benchmark.readers import coco, coco_text, refcoco, visual_genome
from mi_fast.benchmark.tasks.marks import (
    Objects,
    Regions,
    Writings,
    one_if_objects,
    one_per_readable_word,
    one_per_sentence,
    placed_objects,
    random_object,
    random_objects,
    readable,
    shuffled_boxes,
    single_objects,
    wrong_boxes,
    wrong_labels,
)
from mi_fast.schema.geometry import Box, intersection
from mi_fast.schema.rows import Record

_WRONG_REGIONS = 4
_LEAST_REGIONS_FOR_A_CHOICE = 3
_NOTHING_IS_MISSING = "None"


def _one_per_region_if_enough(regions: Regions) -> int:
    return len(regions) if len(regions) >= _LEAST_REGIONS_FOR_A_CHOICE else 0


def _label_fits(draw: Draw[Any], marks: Sequence[Mark], label: str, box: Box) -> Record:
    """Shows `box` with its own label or with that of another of the `marks`, and asks which it is."""
    wrong = wrong_labels(draw, marks, box)
    return {"region": box} | draw.true_or_false("text", right=label, wrong=wrong)


@task("region_caption_match", visual_genome.regions, rows_in=len)
def caption_fits(draw: Draw[Regions]) -> Record:
    regions = draw.data.unpack()
    region = regions[draw.index]
    return _label_fits(draw, regions, region.text, draw.box(region))


@task("GC_selection", visual_genome.regions, rows_in=_one_per_region_if_enough)
def select_caption(draw: Draw[Regions]) -> Record:
    regions = draw.data.unpack()
    region = regions[draw.index]
    box = draw.box(region)
    wrong = wrong_labels(draw, regions, box)
    return {"region": box} | text_options(region.text, wrong, most=_WRONG_REGIONS)


@task("VG_selection", visual_genome.regions, rows_in=_one_per_region_if_enough)
def select_region(draw: Draw[Regions]) -> Record:
    regions = draw.data.unpack()
    region = regions[draw.index]
    wrong = wrong_boxes(draw, regions, region.text, among=regions)
    return {"text": tidy(region.text)} | box_options(draw.box(region), wrong, most=_WRONG_REGIONS)


@task("descriptive_object_region_select", refcoco.referents, rows_in=one_per_sentence)
def select_referent(draw: Draw[refcoco.Referent]) -> Record:
    referent = draw.data
    wrong = shuffled_boxes(draw, single_objects(referent.scene))
    return {"text": tidy(referent.sentences[draw.index])} | box_options(draw.box(referent.mark), wrong)


@task("object_region_match", coco.objects, rows_in=one_if_objects(least=1))
def category_fits(draw: Draw[Objects]) -> Record:
    category, box = random_object(draw)
    return _label_fits(draw, draw.data, category, box)


@task("object_region_selection", coco.objects, rows_in=one_if_objects(least=2))
def select_object(draw: Draw[Objects]) -> Record:
    category, box = random_object(draw)
    wrong = wrong_boxes(draw, draw.data, category, among=single_objects(draw.data))
    return {"text": category} | box_options(box, wrong)


@task("object_match", coco.objects, rows_in=one_if_objects(least=2))
def same_category(draw: Draw[Objects]) -> Record:
    first, second = random_objects(draw, count=2)
    return {"region": first.box, "other_region": second.box} | draw.yes_or_no(first.category == second.category)


@task("missing_object_selection", coco.objects, rows_in=one_if_objects(least=4))
def missing_object(draw: Draw[Objects]) -> Record:
    """Asks for a category of the photo that touches neither of two regions. Half of the rows offer none."""
    first, second = random_objects(draw, count=2)
    regions = {"region": first.box, "other_region": second.box}

    categories = set()
    touching = set()
    for category, box in placed_objects(draw, draw.data):
        categories.add(category)
        if intersection(box, first.box) or intersection(box, second.box):
            touching.add(category)
    absent = sorted(categories - touching)
    present = list(draw.shuffled(sorted({first.category, second.category})))

    if absent and draw.rng.random() < 0.5:
        # The absent object takes the place of a present one, or the number of options would tell the answer.
        return regions | text_options(draw.rng.choice(absent), [*present[1:], _NOTHING_IS_MISSING])
    return regions | text_options(_NOTHING_IS_MISSING, present)


@task("region_text_match", coco_text.writings, rows_in=one_per_readable_word)
def word_fits(draw: Draw[Writings]) -> Record:
    words = readable(draw.data)
    word = words[draw.index]
    return _label_fits(draw, words, word.text, draw.box(word))
