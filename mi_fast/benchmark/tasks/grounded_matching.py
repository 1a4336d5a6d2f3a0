"""Whether words and boxes belong together, and which do."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, product
from typing import Any

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.fields import box_options, lies_on, text_options, tidy
from mi_fast.benchmark.readers import coco, coco_text, refcoco, visual_genome
from mi_fast.benchmark.sampling import random_order
from mi_fast.benchmark.tasks.box_sizes import Proposal, options_of_any_size
from mi_fast.benchmark.tasks.marks import (
    Objects,
    PlacedObject,
    Regions,
    Writings,
    boxes_labelled,
    nests_with,
    one_if_objects,
    one_per_readable_word,
    one_per_sentence,
    placed_objects,
    random_object,
    readable,
    shuffled_boxes,
    single_objects,
    wrong_boxes,
    wrong_labels,
)
from mi_fast.schema.geometry import Box, intersection
from mi_fast.schema.rows import Dropped, Record

_WRONG_REGIONS = 4
_LEAST_REGIONS_FOR_A_CHOICE = 3
_NOTHING_IS_MISSING = "None"
_MISSING_OBJECT_OPTIONS = 3
_MOST_TRIES = 8
_ONE_ANSWER_ONLY = "the photo's objects allow only one of the answers"
_WORD = re.compile(r"\w+")
_FILLER_WORDS = frozenset(("a", "an", "the", "is", "are", "this", "that", "these", "there", "of"))


def _one_per_region_if_enough(regions: Regions) -> int:
    return len(regions) if len(regions) >= _LEAST_REGIONS_FOR_A_CHOICE else 0


def _label_fits(draw: Draw[Any], label: str, box: Box, wrong: Iterator[str]) -> Record:
    """Shows `box` with its own label or with a wrong one, and asks which it is."""
    return {"region": box} | draw.true_or_false("text", right=label, wrong=wrong)


def _wrong_captions(draw: Draw[Regions], caption: str, box: Box) -> Iterator[str]:
    others = wrong_labels(draw, draw.data.unpack(), box, meets=nests_with)
    return (other for other in others if not _says_the_same(other, caption))


@lru_cache(maxsize=8)  # A row compares one caption with many.
def _telling_words(caption: str) -> frozenset[str]:
    return frozenset(_WORD.findall(caption.casefold())) - _FILLER_WORDS


def _says_the_same(first: str, second: str) -> bool:
    """As "a white mouse" and "the mouse is white" do, or one says less, as "mouse" does."""
    first_words, second_words = _telling_words(first), _telling_words(second)
    return first_words <= second_words or second_words <= first_words


@task("region_caption_match", visual_genome.regions, rows_in=len)
def caption_fits(draw: Draw[Regions]) -> Record:
    region = draw.data.unpack()[draw.index]
    box = draw.box(region)
    return _label_fits(draw, region.text, box, _wrong_captions(draw, region.text, box))


@task("GC_selection", visual_genome.regions, rows_in=_one_per_region_if_enough)
def select_caption(draw: Draw[Regions]) -> Record:
    region = draw.data.unpack()[draw.index]
    box = draw.box(region)
    return {"region": box} | text_options(region.text, _wrong_captions(draw, region.text, box), most=_WRONG_REGIONS)


def _boxes_of_other_things(draw: Draw[Regions], caption: str) -> Iterator[Box]:
    regions = draw.data.unpack()
    right = boxes_labelled(draw, regions, caption)
    for other in draw.shuffled(regions):
        box = draw.clipped(other)
        if box and not nests_with(box, right) and not _says_the_same(other.text, caption):
            yield box


@task("VG_selection", visual_genome.regions, rows_in=_one_per_region_if_enough)
def select_region(draw: Draw[Regions]) -> Record:
    region = draw.data.unpack()[draw.index]
    wrong = _boxes_of_other_things(draw, region.text)
    # A large box nests with most others and is seldom a wrong option, so among simply drawn ones it would stand out.
    proposal = Proposal({"text": tidy(region.text)}, draw.box(region), wrong)
    return options_of_any_size([proposal], wrong_count=_WRONG_REGIONS, boxes_in_photo=len(draw.data), rng=draw.rng)


@task("descriptive_object_region_select", refcoco.referents, rows_in=one_per_sentence)
def select_referent(draw: Draw[refcoco.Referent]) -> Record:
    referent = draw.data
    wrong = shuffled_boxes(draw, single_objects(referent.scene))
    return {"text": tidy(referent.sentences[draw.index])} | box_options(draw.box(referent.mark), wrong)


@task("object_region_match", coco.objects, rows_in=one_if_objects(least=1))
def category_fits(draw: Draw[Objects]) -> Record:
    category, box = random_object(draw)
    return _label_fits(draw, category, box, wrong_labels(draw, draw.data, box))


@task("object_region_selection", coco.objects, rows_in=one_if_objects(least=2))
def select_object(draw: Draw[Objects]) -> Record:
    category, box = random_object(draw)
    wrong = wrong_boxes(draw, draw.data, category, among=single_objects(draw.data))
    return {"text": category} | box_options(box, wrong)


def _random_pair(draw: Draw[Objects], *, are_alike: bool) -> list[PlacedObject]:
    """Two single objects, each in a place of its own, of one category or of two."""
    objects = single_objects(draw.data)
    for number in random_order(len(objects) ** 2, draw.rng):
        first_position, second_position = divmod(number, len(objects))
        first, second = objects[first_position], objects[second_position]
        if (first.text == second.text) == are_alike:
            placed = placed_objects(draw, [first, second])
            if len(placed) == 2 and not lies_on(placed[0].box, [placed[1].box]):
                return placed
    raise Dropped(_ONE_ANSWER_ONLY)


@task("object_match", coco.objects, rows_in=one_if_objects(least=2))
def same_category(draw: Draw[Objects]) -> Record:
    """A coin decides the answer. The photo must allow both, or its row's answer would be known without a look."""
    counts = Counter(mark.text for mark in single_objects(draw.data))
    if not 1 < len(counts) < counts.total():
        raise Dropped(_ONE_ANSWER_ONLY)
    are_alike = draw.rng.random() < 0.5
    first, second = _random_pair(draw, are_alike=are_alike)
    return {"region": first.box, "other_region": second.box} | draw.yes_or_no(are_alike)


def _objects_apart(draw: Draw[Objects]) -> list[PlacedObject]:
    """Objects of three categories in random order, none of which is touched by the categories of the others.

    So any of them could be the absent one, and neither a name nor its rarity tells which is.
    Of a photo with just two categories, there are two objects of each.
    """
    by_category: dict[str, list[PlacedObject]] = {}
    for placed in placed_objects(draw, single_objects(draw.data)):
        by_category.setdefault(placed.category, []).append(placed)
    each = 1 if len(by_category) >= 3 else 2
    usable = [members for members in by_category.values() if len(members) >= each]
    if len(usable) < 2:
        raise Dropped(_ONE_ANSWER_ONLY)

    with_crowds = placed_objects(draw, draw.data)
    for _ in range(_MOST_TRIES):
        chosen = [placed for members in islice(draw.shuffled(usable), 3) for placed in draw.rng.sample(members, each)]
        categories = {placed.category for placed in chosen}
        rivals = [other for other in with_crowds if other.category in categories]
        pairs = product(chosen, rivals)
        if not any(a.category != b.category and intersection(a.box, b.box) for a, b in pairs):
            return chosen
    raise Dropped(_ONE_ANSWER_ONLY)


@task("missing_object_selection", coco.objects, rows_in=one_if_objects(least=4))
def missing_object(draw: Draw[Objects]) -> Record:
    """Asks for the category that touches neither of two regions. "None" is right as often as any other option."""
    objects = _objects_apart(draw)
    is_none = draw.rng.randrange(_MISSING_OBJECT_OPTIONS) == 0
    first, second, absent = objects[0], objects[1], objects[-1]
    if is_none and first.category == second.category:
        second = absent  # Then both of the photo's two categories are present.
    regions = {"region": first.box, "other_region": second.box}
    if is_none:
        return regions | text_options(_NOTHING_IS_MISSING, [first.category, second.category])
    # The absent object takes the place of a present one, or the number of options would tell the answer.
    return regions | text_options(absent.category, [second.category, _NOTHING_IS_MISSING])


@task("region_text_match", coco_text.writings, rows_in=one_per_readable_word)
def word_fits(draw: Draw[Writings]) -> Record:
    words = readable(draw.data)
    word = words[draw.index]
    box = draw.box(word)
    return _label_fits(draw, word.text, box, wrong_labels(draw, words, box))
