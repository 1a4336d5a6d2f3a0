"""Where the build chooses the options, an answer that ignores the picture scores about as well as chance."""

from collections import defaultdict
from random import Random

import pytest

from mi_fast.benchmark.build import build
from mi_fast.benchmark.tasks.subjects import kinds_taken_for_granted
from mi_fast.metrics.baselines import CHANCE, COMMONEST_ANSWER, BlindRow, blind_baselines
from mi_fast.metrics.registry import METRICS
from mi_fast.schema.geometry import intersection
from mi_fast.schema.values import parse_value
from tests.benchmark import layouts
from tests.benchmark.layouts import read_rows, write

OVERLAP_TASKS = [f"select_{kind}_region" for kind in ("overlap_most", "overlap_least", "overlaped", "nonoverlaped")]
REGION_TASKS = [*OVERLAP_TASKS, "if_region_overlap", "GC_selection", "VG_selection", "region_caption_match"]
OBJECT_TASKS = ["object_match", "missing_object_selection", "object_region_match", "object_region_selection"]
CAPTION_TASKS = ["ITM", "image_text_selection", "question_image_match"]
ENOUGH_ROWS = 400
MOST_ABOVE_CHANCE = 8  # Points. With that many rows, the standard error is 2.5 at most.


def rows_over_seeds(raw, folder, tasks):
    """Some tasks give one row a photo, so small samples are built again and again."""
    rows = defaultdict(list)
    for seed in range(200):
        short = [task for task in tasks if len(rows[task]) < ENOUGH_ROWS]
        if not short:
            return rows
        build(raw, folder / str(seed), tasks=short, seed=seed, valid_fraction=0, keep_overlap=True, cap=1000)
        for task in short:
            rows[task] += read_rows(folder / str(seed), "train", task)
    raise AssertionError(f"too few rows of {short}")


def check_near_chance(rows_by_task):
    leads = {}
    for task, rows in rows_by_task.items():
        blind = [BlindRow([parse_value(row["target"])], [*map(parse_value, row["options"])]) for row in rows]
        scores = blind_baselines(METRICS["accuracy"], blind)
        if not isinstance(rows[0]["target"], str):
            del scores[COMMONEST_ANSWER]  # A box recurs only because the same few photos are built many times.
        best = max(scores, key=scores.get)
        print(f"{task}: {len(rows)} rows, chance {scores[CHANCE]:.1f}, {best} {scores[best]:.1f}")
        leads[task, best] = scores[best] - scores[CHANCE]
    assert {key: lead for key, lead in leads.items() if lead > MOST_ABOVE_CHANCE} == {}


def test_no_blind_answer_is_far_above_chance_on_real_samples(samples, tmp_path):
    check_near_chance(rows_over_seeds(samples / "raw_datasets", tmp_path, REGION_TASKS + OBJECT_TASKS + CAPTION_TASKS))


def random_box(rng):
    """As x, y, width and height. Small boxes are the likelier, as in real photos."""
    width, height = (4 + int(rng.random() ** 2 * (side - 4)) for side in (100, 80))
    return [rng.randint(0, 100 - width), rng.randint(0, 80 - height), width, height]


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder, rng, photos = tmp_path_factory.mktemp("generated"), Random(0), range(1, 301)
    regions = {photo: [(f"thing {rng.randrange(2000)}", *random_box(rng)) for _ in range(30)] for photo in photos}
    layouts.write_regions(folder, regions)
    names = ["person", "car", "chair", "cup", "dog", "kite", "traffic light", "bed"]
    annotations = [
        {"id": 100 * photo + number, "image_id": photo, "category_id": category, "bbox": random_box(rng)}
        for photo in photos
        for number, category in enumerate(rng.choices(range(8), weights=(8, 4, 3, 2, 2, 1, 1, 1), k=rng.randint(2, 9)))
    ]
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    write(
        folder, "MSCOCO2014/annotations/instances_val2014.json", {"categories": categories, "annotations": annotations}
    )
    layouts.photos(folder, *map(layouts.coco_photo, photos))
    return rows_over_seeds(folder, folder / "built", REGION_TASKS + OBJECT_TASKS)


def test_no_blind_answer_is_far_above_chance_on_generated_photos(generated):
    check_near_chance(generated)


@pytest.mark.parametrize(
    ("task", "merit"),
    [*zip(OVERLAP_TASKS, (lambda area: area, lambda area: -area, lambda area: area > 0, lambda area: area == 0))],
)
def test_the_answer_alone_overlaps_as_the_task_asks(generated, task, merit):
    for row in generated[task]:
        merits = [merit(intersection(box, row["region"])) for box in row["options"]]
        assert merits.count(max(merits)) == 1
        assert row["options"][merits.index(max(merits))] == row["target"]


def built_rows(raw, task):
    build(raw, raw / task, tasks=[task], valid_fraction=0)
    return read_rows(raw / task, "train", task)


def test_a_caption_inside_the_region_or_in_other_words_is_never_wrong(tmp_path):
    mouse = [("a white mouse", 10, 10, 47, 63), ("a wheel", 18, 10, 25, 33), ("mouse is white", 60, 0, 20, 20)]
    layouts.write_regions(tmp_path, {1: [*mouse, ("a lamp", 80, 60, 10, 10)]})
    first, second, *_ = built_rows(tmp_path, "GC_selection")
    assert sorted(first["options"]) == ["a lamp", "a white mouse"]
    assert "a white mouse" not in second["options"]
    assert sorted(built_rows(tmp_path, "VG_selection")[0]["options"]) == [[10, 10, 57, 73], [80, 60, 90, 70]]


def test_a_prompt_with_several_right_answers_has_them_all(tmp_path):
    layouts.write_regions(
        tmp_path, {1: [("a window", 0, 0, 20, 20), ("A window.", 50, 0, 20, 20), ("glass", 0, 0, 20, 21)]}
    )
    man, again = {"name": "man", "x": 10, "y": 0, "w": 40, "h": 80}, {"name": "man", "x": 14, "y": 0, "w": 40, "h": 70}
    other_man = man | {"x": 60}
    hat, shoes = ({"name": name, "x": 20, "y": y, "w": 10, "h": 10} for name, y in (("hat", 0), ("shoes", 70)))
    triples = [(man, "wearing", hat), (again, "WEARING", shoes), (man, "has", hat), (other_man, "wearing", man)]
    relationships = [dict(zip(("subject", "predicate", "object"), triple)) for triple in triples]
    write(tmp_path, "visual_genome/relationships.json", [{"image_id": 1, "relationships": relationships}])
    expected = {
        "VG": [[0, 0, 20, 20], [50, 0, 70, 20]],
        "GC": ["a window", "glass"],
        "visual_object_identification": ["hat", "shoes"],
        "visual_object_region": [[20, 0, 30, 10], [20, 70, 30, 80]],
        "object_relationship": ["wearing", "has"],
        "visual_subject_region": None,
    }
    assert {task: built_rows(tmp_path, task)[0].get("references") for task in expected} == expected


@pytest.mark.parametrize(
    ("question", "is_specific"),
    [
        ("What color is the big bus?", True),
        ("How many zebras are there?", True),
        ("Is this a bus?", False),
        ("Is there a cat?", False),
        ("What is in the background?", False),
        ("Is it daytime?", False),
    ],
)
def test_only_a_question_that_takes_a_rare_thing_for_granted_can_be_wrong_for_a_photo(question, is_specific):
    assert bool(kinds_taken_for_granted(question)) == is_specific
