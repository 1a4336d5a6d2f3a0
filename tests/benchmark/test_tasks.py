"""Every task's rows from the miniature layouts, against values worked out from `layouts.py`."""

from itertools import permutations

import pytest

from mi_fast.benchmark.build import build
from mi_fast.benchmark.registry import TASKS
from mi_fast.runtime.errors import UserError
from tests.benchmark import layouts
from tests.benchmark.invariants import check_row

SEEDS = range(16)
CAT, CAT_2, DOG, BIRD = [0, 0, 20, 20], [30, 0, 50, 20], [60.1, 0, 80.3, 20], [90, 60, 100, 80]
OBJECTS = [("cat", CAT), ("cat", CAT_2), ("dog", DOG), ("bird", BIRD)]
# The sky shares 200 px with the tree and 100 with the wall. No other two regions meet.
SKY, TREE, WALL, CAR = [0, 0, 40, 40], [30, 0, 70, 20], [0, 35, 20, 65], [80, 60, 100, 80]
REGIONS = [("sky", SKY), ("tree", TREE), ("wall", WALL), ("car", CAR)]
MEETING = [(SKY, TREE), (TREE, SKY), (SKY, WALL), (WALL, SKY)]
GO, IN, TINY, SCRAWL = [0, 0, 50, 30], [50, 40, 100, 70], [0, 40, 10, 50], [60, 0, 70, 10]
CUP, TABLE = [10, 10, 20, 20], [0, 20, 60, 80]
FLAWS = ["no flaws", "too bright", "too dark", "bad framing", "obscured", "rotation", "other"]
DISASTERS = ["earthquake", "fire", "flood", "hurricane", "landslide", "other disaster"]


def row(target, *wrong, **fields):
    return fields | {"target": target} | ({"options": sorted({*map(repr, (target, *wrong))})} if wrong else {})


def binary(holds, **fields):
    return row("yes" if holds else "no", "yes", "no", **fields)


def matches(labelled, field="text"):
    return [binary(own == label, region=box, **{field: label}) for own, box in labelled for label, _ in labelled]


def missing_objects():
    for (name, box), (other_name, other_box) in permutations(OBJECTS, 2):
        regions, present = {"region": box, "other_region": other_box}, {name, other_name}
        yield row("None", *present, **regions)
        for absent in {"cat", "dog", "bird"} - present:
            yield from (row(absent, "None", *present - {replaced}, **regions) for replaced in present)


# Every seed gives just these rows.
EXACTLY = {
    "VQA": [row("Noon.", "Dusk.", "Dawn.", question="When?")],
    "open-domain_VQA": [
        row("2", question="How many cats?"),
        row("no", question="Is the bus red?"),
        row("Green", question="What color?"),
        row("Nobody", question="Who?"),
    ],
    "compositional_VQA": [row("yes", question="Is it tall?")],
    "outside_knowledge_VQA": [row("fish", question="What do they eat?", scoring={"votes": ["mice", "fish", "fish"]})],
    "text_vqa": [row("acme", question="what brand?", scoring={"votes": ["acme co", "acme", "acme"]})],
    "grounded_VQA": [row([0, 0, 10, 10], [19, 0, 30, 10], [39, 0, 50, 10], [59, 0, 70, 10], question="Which is red?")],
    **{f"VQA_{kind}": [row(right, wrong, question=text)] for kind, (text, right, wrong) in layouts.TDIUC.items()},
    "image_quality": [row("blur", *FLAWS)],
    "GC": [row(text, region=box) for text, box in REGIONS],
    "VG": [row(box, text=text) for text, box in REGIONS],
    "descriptive_object_region_generate": [row(CAT_2, text="right cat")],
    "object_description_generate": [row("right cat", region=CAT_2)],
    "text_localization": [row(GO, IN, text="GO"), row(IN, GO, text="IN")],
    "GC_selection": [row(text, "sky", "tree", "wall", "car", region=box) for text, box in REGIONS],
    "VG_selection": [row(box, SKY, TREE, WALL, CAR, text=text) for text, box in REGIONS],
    "descriptive_object_region_select": [row(CAT_2, CAT, DOG, BIRD, text="right cat")],
    "image_text_selection": [row("Two cats.", "A bus."), row("A bus.", "Two cats.")],
    "wikihow_next_step": [row("Stir.", method="Making tea", context="Boil.", text="Pour.")],
    "wikihow_immediate_next_step_selection": [row("Stir.", "Boil.", "Sip.", method="Making tea")],
    "wikihow_text_image_step_order": [
        row("next", "previous", method="Making tea", text="Boil."),
        row("previous", "next", method="Making tea", text="Stir."),
    ],
    "wikihow_image_text_step_order": [
        row("previous", "next", method="Making tea", text="Boil."),
        row("next", "previous", method="Making tea", text="Stir."),
    ],
    "image_caption": [row("Two cats."), row("A bus.")],
    "multimodal_factual_checking": [
        row("no", "yes", "not sure", text="Cats fly.", context="Cats lack wings. They & dogs walk.")
    ],
    "text_legibility": [
        *(row("legible", "illegible", region=box) for box in (GO, IN, TINY)),
        row("illegible", "legible", region=SCRAWL),
    ],
    "text_type": [
        *(row("machine printed", "handwritten", "others", region=box) for box in (GO, IN, TINY)),
        row("handwritten", "machine printed", "others", region=SCRAWL),
    ],
    "visual_text_extraction": [row("me on monday")],
    "visual_dialog": [
        row("yes", question="any people?", context="(none)", scoring={"candidates": ["two", "yes"]}),
        row("two", question="how many?", context="Q: any people? A: yes"),
    ],
    "medic_disaster_types": [row("not disaster", *DISASTERS)],
    "object_relationship": [row("on", subject_region=CUP, object_region=TABLE)],
    "visual_object_identification": [row("table", subject_region=CUP, relation="on")],
    "visual_subject_identification": [row("cup", object_region=TABLE, relation="on")],
    "visual_object_region": [row(TABLE, subject_region=CUP, relation="on")],
    "visual_subject_region": [row(CUP, object_region=TABLE, relation="on")],
    "visual_attribute": [row("red", "blue", region=[5, 5, 15, 25])],
    "commonsense_VQA": [
        row(
            "person 1 and person 2 argued .",
            "It rains .",
            question="Why is person 2 sad ?",
            context={"parts": ["person 1 is at ", [1, 2, 30, 40], ", person 2 is at ", [50, 10, 100, 70]]},
        )
    ],
    "visual_nli": [row("not sure", "yes", "no", text="He naps.")],
    "visual_spatial_reasoning": [row("no", "yes", text="A is on B.")],
    "natural_language_visual_reasoning": [row("no", "yes", text="There is a circle.", scoring={"group": "3"})],
    "select_overlap_least_region": [row(WALL, TREE, region=SKY)],
}

# The seed chooses among these rows.
AMONG = {
    "object_grounding": [row(name, region=box) for name, box in OBJECTS],
    "region_generation": [row([CAT, CAT_2], text="cat"), row([DOG], text="dog")],
    "region_caption_match": matches(REGIONS),
    "object_region_match": matches(OBJECTS),
    "region_text_match": matches([("GO", GO), ("IN", IN)]),
    "object_region_selection": [
        row(CAT, DOG, BIRD, text="cat"),
        row(CAT_2, DOG, BIRD, text="cat"),
        row(DOG, CAT, CAT_2, BIRD, text="dog"),
        row(BIRD, CAT, CAT_2, DOG, text="bird"),
    ],
    "object_match": [
        binary(a == b, region=box, other_region=other) for (a, box), (b, other) in permutations(OBJECTS, 2)
    ],
    "missing_object_selection": list(missing_objects()),
    "ITM": [binary(holds, text=text) for holds in (True, False) for text in ("Two cats.", "A bus.")],
    "question_image_match": [
        binary(holds, question=text) for holds in (True, False) for text in ("How many cats?", "Is the bus red?")
    ],
    "select_overlap_most_region": [
        row(TREE, WALL, CAR, region=SKY),
        row(SKY, WALL, CAR, region=TREE),
        row(SKY, TREE, CAR, region=WALL),
    ],
    "select_overlaped_region": [
        row(TREE, CAR, region=SKY),
        row(WALL, CAR, region=SKY),
        row(SKY, WALL, CAR, region=TREE),
        row(SKY, TREE, CAR, region=WALL),
    ],
    "select_nonoverlaped_region": [
        row(CAR, TREE, WALL, region=SKY),
        *(row(clear, SKY, region=TREE) for clear in (WALL, CAR)),
        *(row(clear, SKY, region=WALL) for clear in (TREE, CAR)),
    ],
    "if_region_overlap": [
        binary(pair in MEETING, region=pair[0], other_region=pair[1])
        for pair in permutations((SKY, TREE, WALL, CAR), 2)
    ],
    "region_area": [
        row(area, region=box, width=100, height=80)
        for box, area in ((SKY, "1600"), (TREE, "800"), (WALL, "600"), (CAR, "400"))
    ],
}


def comparable(built):
    """Without bookkeeping or the order of options, and with one wording for yes and no."""
    fields = {key: value for key, value in built.items() if key not in ("task", "id", "image", "orientation")}
    target, options = fields.pop("target"), fields.pop("options", [])
    if len(options) == 2 and any(str(option).lower().startswith(("yes", "true")) for option in options):
        return binary(target.lower().startswith(("yes", "true")), **fields)
    return row(target, *options, **fields)


def build_for_each_seed(raw, folder, tasks=None):
    outputs = [folder / str(seed) for seed in SEEDS]
    for seed, output in zip(SEEDS, outputs):
        build(raw, output, tasks=tasks, seed=seed, valid_fraction=0)
    return outputs


def rows_of(outputs, name):
    return [each for output in outputs for each in layouts.read_rows(output, TASKS[name].split, name)]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    return build_for_each_seed(layouts.write_every_layout(folder / "raw"), folder)


@pytest.mark.parametrize("name", TASKS)
def test_rows_have_the_values_worked_out_by_hand(name, outputs):
    for each in rows_of(outputs, name):
        check_row(each, outputs[0] / "train")
    if name in EXACTLY:
        for output in outputs:
            assert [comparable(each) for each in rows_of([output], name)] == EXACTLY[name]
    else:
        seen = [comparable(each) for each in rows_of(outputs, name)]
        assert [each for each in seen if each not in AMONG[name]] == []
        assert len({repr(each["target"]) for each in seen}) > 1


@pytest.mark.parametrize(
    ("name", "field", "first"), [("ITM", "text", "Two cats."), ("question_image_match", "question", "How many cats?")]
)
def test_a_text_matches_only_its_own_photo(name, field, first, outputs):
    for each in rows_of(outputs, name):
        own = (each[field] == first) == each["image"].endswith("01.jpg")
        assert comparable(each)["target"] == ("yes" if own else "no")


def test_the_target_takes_every_place_among_the_options(outputs):
    assert {each["options"].index(each["target"]) for each in rows_of(outputs, "VG_selection")} == {0, 1, 2, 3}


def test_mochegs_validation_claims_stay_out_of_training(outputs):
    assert [each["text"] for each in layouts.read_rows(outputs[0], "valid", "multimodal_factual_checking")] == [
        "Dogs bark."
    ]


def test_a_caption_or_box_that_is_also_right_is_no_wrong_option(tmp_path):
    regions = [("a dog", 0, 0, 20, 20), ("a puppy", 1, 0, 20, 20), ("A dog.", 50, 0, 20, 20), ("grass", 0, 50, 20, 20)]
    layouts.write_regions(tmp_path, {1: regions})
    outputs = build_for_each_seed(tmp_path, tmp_path, ["GC_selection", "VG_selection"])
    for output in outputs:
        assert comparable(rows_of([output], "GC_selection")[1]) == row("a puppy", "grass", region=[1, 0, 21, 20])
        assert comparable(rows_of([output], "VG_selection")[2]) == row([50, 0, 70, 20], [0, 50, 20, 70], text="A dog.")


def test_regions_that_tie_in_overlap_never_compete(tmp_path):
    regions = [("mid", 20, 0, 20, 20), ("left", 5, 0, 20, 20), ("right", 35, 0, 20, 20), ("far", 0, 50, 20, 20)]
    layouts.write_regions(tmp_path, {1: regions})
    outputs = build_for_each_seed(tmp_path, tmp_path, ["select_overlap_most_region"])
    in_the_middle = [each for each in rows_of(outputs, "select_overlap_most_region") if each["region"][0] == 20]
    assert {len(each["options"]) for each in in_the_middle} == {2}


def test_an_object_inside_a_region_is_not_missing_from_it(tmp_path):
    people = [("person", [25 * place, 0, 20, 60], 0) for place in range(3)]
    layouts.write_objects(tmp_path, *people, ("tie", [0, 10, 100, 5], 0))
    with pytest.raises(UserError, match="allow only one of the answers"):
        build(tmp_path, tmp_path / "out", tasks=["missing_object_selection"])


def test_wrong_answers_suit_the_question(tmp_path):
    colors, materials = ["red", "dark red", "blue", "green"], ["wood", "metal", "glass", "stone"]
    asked = [*(("What color is it?", each) for each in colors), *(("What is it made of?", each) for each in materials)]
    layouts.write_tdiuc(tmp_path, *(("color", question, answer, 1) for question, answer in asked))
    layouts.photos(tmp_path, layouts.coco_photo(1))
    build(tmp_path, tmp_path / "out", valid_fraction=0)
    first = layouts.read_rows(tmp_path / "out", "train", "VQA_color")[0]
    assert comparable(first) == row("red", "blue", "green", question="What color is it?")
