"""Whether words and boxes belong together, and which do."""

from collections.abc import Sequence
from typing import Any

from mi_fast.benchmark.derivation import Draw, task
from mi_fast.benchmark.readers import (
    coco,
    coco_text,
    refcoco,
    visual_genome,
)
from mi_fast.benchmark.records import Mark
from mi_fast.benchmark.rows import NO_OBJECT, box_options, text_options, tidy
from mi_fast.benchmark.tasks.marks import (
    Objects,
    Regions,
    Writings,
    one_if_objects,
    random_objects,
    readable,
    readable_pairs,
    sentence_count,
    shuffled_boxes,
    single_objects,
    wrong_boxes,
    wrong_labels,
)
from mi_fast.schema.geometry import Box, intersection
from mi_fast.schema.rows import Record

_WRONG_REGIONS = 4


def _each_of_three_or_more(regions: Regions) -> int:
    return len(regions) if len(regions) >= 3 else 0


def _label_fits(draw: Draw[Any], marks: Sequence[Mark], label: str, box: Box) -> Record:
    return {"region": box} | draw.true_or_false("text", label, wrong_labels(draw, marks, box))


@task("region_caption_match", visual_genome.regions, rows_in=len)
def caption_fits(draw: Draw[Regions]) -> Record:
    regions = draw.data.unpack()
    return _label_fits(draw, regions, regions[draw.index].text, draw.box(regions[draw.index]))


@task("GC_selection", visual_genome.regions, rows_in=_each_of_three_or_more)
def select_caption(draw: Draw[Regions]) -> Record:
    regions = draw.data.unpack()
    box = draw.box(regions[draw.index])
    return {"region": box} | text_options(regions[draw.index].text, wrong_labels(draw, regions, box), _WRONG_REGIONS)


@task("VG_selection", visual_genome.regions, rows_in=_each_of_three_or_more)
def select_region(draw: Draw[Regions]) -> Record:
    regions = draw.data.unpack()
    region = regions[draw.index]
    wrong = wrong_boxes(draw, regions, region.text, regions)
    return {"text": tidy(region.text)} | box_options(draw.box(region), wrong, _WRONG_REGIONS)


@task("descriptive_object_region_select", refcoco.referents, rows_in=sentence_count)
def select_referent(draw: Draw[refcoco.Referent]) -> Record:
    wrong = shuffled_boxes(draw, single_objects(draw.data.scene))
    return {"text": tidy(draw.data.sentences[draw.index])} | box_options(draw.box(draw.data.mark), wrong)


@task("object_region_match", coco.objects, rows_in=one_if_objects(1))
def category_fits(draw: Draw[Objects]) -> Record:
    [(category, box)] = random_objects(draw, 1)
    return _label_fits(draw, draw.data, category, box)


@task("object_region_selection", coco.objects, rows_in=one_if_objects(2))
def select_object(draw: Draw[Objects]) -> Record:
    [(category, box)] = random_objects(draw, 1)
    return {"text": category} | box_options(box, wrong_boxes(draw, draw.data, category, single_objects(draw.data)))


@task("object_match", coco.objects, rows_in=one_if_objects(2))
def same_category(draw: Draw[Objects]) -> Record:
    (category, box), (other_category, other_box) = random_objects(draw, 2)
    return {"region": box, "other_region": other_box} | draw.yes_or_no(category == other_category)


@task("missing_object_selection", coco.objects, rows_in=one_if_objects(4))
def missing_object(draw: Draw[Objects]) -> Record:
    (category, box), (other_category, other_box) = random_objects(draw, 2)
    placed = [(each.text, own) for each in draw.data if (own := draw.clipped(each))]
    touching = {name for name, own in placed if intersection(own, box) or intersection(own, other_box)}
    absent = sorted({name for name, _ in placed} - touching)
    present = list(draw.shuffled(sorted({category, other_category})))
    fields = {"region": box, "other_region": other_box}
    if absent and draw.rng.random() < 0.5:
        # The absent object takes the place of a present one, or the number of options would tell the answer.
        return fields | text_options(draw.rng.choice(absent), [*present[1:], NO_OBJECT])
    return fields | text_options(NO_OBJECT, present)


@task("region_text_match", coco_text.writings, rows_in=readable_pairs)
def word_fits(draw: Draw[Writings]) -> Record:
    words = readable(draw.data)
    return _label_fits(draw, words, words[draw.index].text, draw.box(words[draw.index]))
