import json

import pytest

from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.upstream import convert, is_upstream_row
from mi_fast.runtime.errors import UserError
from mi_fast.schema.rows import Dropped
from tests.benchmark.invariants import check_fields

A, B, C, FAR = [0, 0, 10, 10], [5, 0, 25, 10], [0, 5, 10, 30], [50, 50, 60, 60]
TEA = {"text": "Pour.", "target_txt": "Stir.", "meta_data": {"method": "Tea"}}


def stored(task, **fields):
    return {"unique_id": "7", "task_name": task, "image_path": "./raw_datasets/x.jpg"} | fields


def fields_of(task, **fields):
    row = convert(stored(task, **fields))
    return {key: value for key, value in row.items() if key not in ("task", "id", "image", "orientation")}


def test_only_upstreams_rows_are_recognised():
    assert is_upstream_row(stored("VG"))
    assert not is_upstream_row({"task": "VG", "task_name": "a field of the user's"})


@pytest.mark.parametrize("box", [[-1, 2, 30.5, 40], "-1 2 30.5 40"])
def test_region_is_the_answer_of_a_region_task_in_both_formats(box):
    assert fields_of("VG", text="a dog", region=[box]) == {"text": "a dog", "target": [0, 2, 30.5, 40]}
    assert fields_of("GC", target_txt="a dog", region=[box]) == {"region": [0, 2, 30.5, 40], "target": "a dog"}
    assert convert(stored("VG", text="a dog", region=[box]))["orientation"] == "stored"


@pytest.mark.parametrize(
    ("task", "fields", "expected"),
    [
        ("region_generation", {"text": "cat", "region": [A, B]}, {"text": "cat", "target": [A, B]}),
        (
            "visual_subject_identification",
            {"region": [A, B], "target_txt": "cup", "meta_data": {"relation": "ON", "subject": "cup"}},
            {"object_region": B, "relation": "on", "target": "cup"},
        ),
        (
            "visual_object_region",
            {"region": [B], "meta_data": {"relation": "on", "object_regions": {"subject": [A], "object": [B]}}},
            {"subject_region": A, "relation": "on", "target": B},
        ),
        (
            "if_region_overlap",
            {
                "region": [B],
                "options": ["no", "yes"],
                "target_txt": "yes",
                "meta_data": {"object_regions": {"given_region": [A]}},
            },
            {"region": A, "other_region": B, "options": ["no", "yes"], "target": "yes"},
        ),
        (
            "select_overlap_most_region",
            {"region": [B], "options": [FAR, C, B], "meta_data": {"object_regions": {"given_region": [A]}}},
            {"region": A, "options": [FAR, B], "target": B},
        ),
        (
            "missing_object_selection",
            {"region": [A, B], "options": ["cat", "cup", "dog", "None"], "target_txt": "dog, cat"},
            {"region": A, "other_region": B, "options": ["cup", "dog", "None"], "target": "dog"},
        ),
        (
            "medic_disaster_types",
            {
                "options": ["informative", "fire", "flood"],
                "target_txt": "fire",
                "meta_data": {"options": ["flood", "fire"]},
            },
            {"options": ["flood", "fire"], "target": "fire"},
        ),
        (
            "commonsense_VQA",
            {
                "question": "Why ?",
                "options": ["a", "b", "B."],
                "target_txt": "b",
                "meta_data": {"object_regions": {"dog 1": A}},
            },
            {"question": "Why ?", "context": {"parts": ["dog 1 is at ", A]}, "options": ["a", "b"], "target": "b"},
        ),
        (
            "visual_dialog",
            {"question": "why", "target_txt": "rain", "meta_data": {"dialog_hist": [{"q": "wet", "a": "yes"}]}},
            {"question": "why?", "context": "Q: wet? A: yes", "target": "rain"},
        ),
        (
            "text_vqa",
            {"question": "what?", "target_txt": "b", "meta_data": {"answers": ["a", "b", "b"]}},
            {"question": "what?", "target": "b", "scoring": {"votes": ["a", "b", "b"]}},
        ),
        (
            "wikihow_next_step",
            TEA | {"context": ["Boil.", "Pour."]},
            {"method": "Tea", "context": "Boil.", "text": "Pour.", "target": "Stir."},
        ),
        (
            "wikihow_image_text_step_order",
            TEA | {"target_txt": "next"},
            {"method": "Tea", "text": "Pour.", "options": ["previous", "next"], "target": "next"},
        ),
    ],
)
def test_a_known_task_is_rebuilt_from_its_fields(task, fields, expected):
    assert fields_of(task, **fields) == expected


def test_the_shared_task_name_is_told_apart_by_id_and_repeated_ids_by_content():
    ids = ("GQA_1", "ok_vqa_1", "VQAv2_1", "VQAv2_1")
    rows = [
        convert(stored("open-domain_VQA", unique_id=each, question="?", target_txt=str(n)))
        for n, each in enumerate(ids)
    ]
    assert [row["task"] for row in rows[:3]] == ["compositional_VQA", "outside_knowledge_VQA", "open-domain_VQA"]
    assert rows[2]["id"] != rows[3]["id"]


def test_a_stored_prompt_gives_up_its_boxes_and_nothing_else():
    prompt = "In 1 2 3 4 or 1 2 3 4.5, not 11 2 3 4 or 1 2 3 45: <TEXT>?\n\n[Options]: b||||a"
    assert fields_of("own", prompt=prompt, region=["1 2 3 4", "1 2 3 4.5"], options=["b", "a"], target="a") == {
        "instruction": "<PROMPT>\n\n<OPTION>",
        "prompt": {"parts": ["In ", [1, 2, 3, 4], " or ", [1, 2, 3, 4.5], ", not 11 2 3 4 or 1 2 3 45: <TEXT>?"]},
        "options": ["b", "a"],
        "target": "a",
    }


def test_a_stored_prompt_may_have_box_options_and_text_after_them():
    boxes = ["0 0 10 10", "50 50 60 60"]
    assert fields_of(
        "own", prompt=f"[Options]: {'||||'.join(boxes)} Which?", region=boxes[1:], options=boxes, target=boxes[1]
    ) == {
        "instruction": "<OPTION> <REST>",
        "rest": {"parts": ["Which?"]},
        "options": [A, FAR],
        "target": FAR,
    }


def test_a_target_that_joins_several_options_is_free_text():
    prompt = "Which?\n\n[Options]: a||||b"
    assert fields_of("own", prompt=prompt, options=["a", "b"], target="a, b") == {
        "instruction": "<PROMPT>",
        "prompt": {"parts": [prompt]},
        "target": "a, b",
    }


@pytest.mark.parametrize(
    ("task", "fields", "reason"),
    [
        ("wikihow_next_step", TEA | {"context": ["Pour.", "stir"]}, "gives away"),
        (
            "multimodal_factual_checking",
            {"text": "x", "context": "We rate it False.", "options": ["yes", "no"], "target_txt": "no"},
            "gives away",
        ),
        (
            "visual_subject_region",
            {"region": [A], "meta_data": {"relation": "has", "object_regions": {"object": [A]}}},
            "gives away",
        ),
        (
            "visual_object_identification",
            {"region": [A, B], "target_txt": "hat", "meta_data": {"relation": "has a hat"}},
            "gives away",
        ),
        ("VG", {"text": "x", "region": [[5, 5, 5, 9]]}, "empty"),
        ("image_quality", {"options": ["blur", "other"], "target_txt": "dark"}, "not among the options"),
        ("own", {"target_txt": "x"}, "no stored prompt"),
    ],
)
def test_an_unsound_row_is_dropped(task, fields, reason):
    with pytest.raises(Dropped, match=reason):
        convert(stored(task, **fields))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"region": [A]}, "no `text`"),
        ({"text": "x"}, "`region`"),
        ({"text": "x", "region": ["1 2 3"]}, "not a box"),
        ({"text": "x", "region": ["1 2 3 nan"]}, "not a box"),
        ({"text": 5, "region": [A]}, r"\$\.text"),
    ],
)
def test_a_malformed_row_is_an_error(fields, message):
    with pytest.raises(UserError, match=message):
        convert(stored("VG", **fields))


def test_the_authors_sample_converts_but_for_its_leaks(samples):
    dropped = []
    for path in sorted((samples / "multiinstruct").glob("*.jsonl")):
        for record in map(json.loads, path.read_text().splitlines()):
            try:
                row = convert(record)
            except Dropped:
                dropped.append(record["task_name"])
                continue
            if row["task"] in TASKS:
                check_fields(row)
            else:
                assert row["instruction"].startswith("<PROMPT>")
    assert sorted(dropped) == ["multimodal_factual_checking", "visual_subject_region", "wikihow_next_step"]
