"""Raw folders as they really come: in other layouts, with dirty records and malformed files, and in part."""

import json
import pickle

import pytest
from PIL import Image

from mi_fast.benchmark.build import IncompleteBuild, build, print_report
from mi_fast.benchmark.catalog import DATASETS
from mi_fast.benchmark.inventory import holding
from mi_fast.benchmark.manifest import expected_rows
from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.results import DIRTY_RECORD, MISSING_PHOTO, OFFICIAL_TEST
from mi_fast.runtime.errors import UserError
from tests.benchmark import layouts
from tests.benchmark.invariants import check_row
from tests.benchmark.layouts import jsonl, read_rows, write

NLVR = "natural_language_visual_reasoning"
NLVR_FILE = "nlvr/nlvr/nlvr/test/test.json"
REGIONS = "visual_genome/region_descriptions.json"
INSTANCES = "MSCOCO2014/annotations/instances_train2014.json"


@pytest.fixture
def raw(tmp_path):
    return layouts.write_every_layout(tmp_path / "raw")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def move(raw, old, new):
    aside = (raw / old).rename(raw / "aside")
    if (raw / new).is_dir():
        for child in aside.iterdir():
            child.rename(raw / new / child.name)
        aside.rmdir()
    else:
        (raw / new).parent.mkdir(parents=True, exist_ok=True)
        aside.rename(raw / new)


def replace(raw, file, old, new):
    content = (raw / file).read_bytes()
    assert old.encode() in content
    write(raw, file, content.replace(old.encode(), new.encode(errors="surrogateescape"), 1))


def rows_without_paths(folder):
    rows = {}
    for path in folder.glob("*/*.jsonl"):
        for row in read_rows(folder, path.parent.name, path.stem):
            check_row(row, path.parent)
            rows[path.parent.name, row["task"], row["id"]] = row | {"image": row["image"].rpartition("/")[2]}
    return rows


def test_datasets_are_found_as_their_own_archives_unpack(raw, tmp_path):
    build(raw, tmp_path / "usual")
    usual = rows_without_paths(tmp_path / "usual")
    for old, new in {
        "TDIUC": "TDIUC/TDIUC",
        "MSCOCO2014/train2014": "MSCOCO2014/images/train2014",
        "refcoco+/refcoco+": "refcoco+",
        "OK-VQA/train": "OK-VQA",
        "GQA/val_balanced_questions.json": "GQA/questions1.2/val_balanced_questions.json",
        "visual_genome/VG_100K_2": "visual_genome/images2/VG_100K_2",
        "VAW/vaw_dataset": "vaw_dataset",
        "vizwiz_image_quality/val.json": "vizwiz_image_quality/annotations/val.json",
        "mocheg/mocheg/train/images": "mocheg/mocheg/images",
        "mocheg/mocheg": "mocheg",
        "wikihow": "wikihow/wikihow",
        "VCR/val.jsonl": "VCR/vcr1annots/val.jsonl",
        "SNLI-VE/SNLI-VE/data/Flickr30K/images": "SNLI-VE/SNLI-VE/data/Flickr30K/flickr30k_images",
        "SNLI-VE/SNLI-VE": "SNLI-VE",
        "visual_spatial_reasoning/visual-spatial-reasoning": "visual-spatial-reasoning",
        "nlvr/nlvr/nlvr/test": "nlvr/nlvr/test",
        "TextVQA/train_val": "TextVQA",
        "hateful_memes": "hateful_memes/data",
        "MEDIC": "MEDIC/MEDIC",
    }.items():
        move(raw, old, new)
    assert build(raw, tmp_path / "unpacked").built == list(TASKS)
    assert rows_without_paths(tmp_path / "unpacked") == usual


def test_tdiuc_uses_its_own_copies_of_cocos_photos_and_no_others(tmp_path, out):
    asked = [("color", "What color?", answer, photo) for answer, photo in (("red", 7), ("blue", 90_000_001))]
    layouts.write_tdiuc(tmp_path, *asked)
    layouts.photos(tmp_path, *(f"TDIUC/Images/train2014/COCO_train2014_{photo:012d}.jpg" for *_, photo in asked))
    result = build(tmp_path, out, tasks=["VQA_color"], valid_fraction=0).tasks["VQA_color"]
    assert (result.rows, result.dropped) == ({"train": 1}, {"the photo is not one of COCO's": 1})


def test_mochegs_pictures_have_padded_ids(raw, out):
    move(raw, "mocheg/mocheg/train/images/7-proof-01.jpg", "mocheg/mocheg/train/images/00007-proof-01-cat.jpg")
    result = build(raw, out, tasks=["multimodal_factual_checking"], valid_fraction=0).tasks
    assert read_rows(out, "train", "multimodal_factual_checking")[0]["image"].endswith("00007-proof-01-cat.jpg")
    assert result["multimodal_factual_checking"].dropped == {MISSING_PHOTO: 1}  # Claim 70 has none.


def test_the_photo_knows_its_size_better_than_visual_genomes_catalog(raw, out):
    Image.new("RGB", (110, 70)).save(raw / "visual_genome/VG_100K_2/1.jpg")
    build(raw, out, tasks=["VG"], valid_fraction=0)
    assert read_rows(out, "train", "VG")[-1]["target"] == [80, 60, 110, 70]


@pytest.mark.parametrize(
    ("file", "old", "new", "task", "rows", "cause"),
    [
        (REGIONS, '"x": 80', '"x": null', "GC", 3, "$[0].regions[3].x: Expected `int | float`, got `null`"),
        (REGIONS, '"x": 80', '"x": NaN', "GC", 3, "$[0].regions[3]"),
        (REGIONS, '"sky"', '"sky \\ud83d"', "GC", 3, "$[0].regions[0]"),
        (REGIONS, '"sky"', '"caf\udce9"', "GC", 3, "$[0].regions[0]"),
        (REGIONS, "[{", "[7, {", "GC", 4, "$[0]"),
        (INSTANCES, '"category_id": 2', '"category_id": 8', "object_grounding", 1, "category 8"),
        (INSTANCES, "[0, 0, 20, 20]", "[]", "object_grounding", 1, "$.annotations[0]"),
        ("GQA/val_balanced_questions.json", "{", '{"q0": {"imageId": "1"}, ', "compositional_VQA", 1, "$[q0]"),
        ("coco_text/COCO_Text.json", '"handwritten"', '"sprayed"', "text_type", 3, "$.anns[4]"),
        ("coco_text/COCO_Text.json", "3, 4]", "3, 4, 5]", "text_type", 4, "annotation 5"),
        ("visual7w/dataset_v7w_telling.json", '"qa_pairs": [', '"qa_pairs": [{}, ', "VQA", 1, "qa_pairs[0]"),
        ("vizwiz_image_quality/val.json", "NON", "ODD", "image_quality", 1, "flaw 'ODD'"),
        (NLVR_FILE, "\n", '\n{"sentence": "cut of', NLVR, 1, ":2: "),
        ("MEDIC/MEDIC_test.tsv", "\n", "\ny\ty.jpg\tmeteor\n", "medic_disaster_types", 1, ":2: Invalid enum value"),
        ("MEDIC/MEDIC_test.tsv", "\n", "\ny\tcaf\udce9.jpg\tfire\n", "medic_disaster_types", 1, ":2: "),
        ("MEDIC/MEDIC_test.tsv", "\n", "\ny\ty.jpg\tfire\tmore\n", "medic_disaster_types", 1, "more cells"),
        ("wikihow/data/2_none/wikihow.json", "}", "", "wikihow_next_step", 1, "truncated"),
        # A dialogue that lacks a turn would have a wrong history, so it goes as a whole.
        (
            "visdial/visdial_1.0_val.json",
            '"dialogs": [',
            '"dialogs": [{"image_id": 4, "dialog": [{}, {"question": 0, "answer": 0}]}, ',
            "visual_dialog",
            2,
            "$.data.dialogs[0]",
        ),
    ],
)
def test_a_dirty_record_costs_that_record_and_is_counted(raw, out, capsys, file, old, new, task, rows, cause):
    replace(raw, file, old, new)
    report = build(raw, out, tasks=[task], valid_fraction=0)
    result = report.tasks[task]
    assert (sum(result.rows.values()), result.dropped[DIRTY_RECORD]) == (rows, 1)
    assert file in result.dirty_record and cause in result.dirty_record
    print_report(report)
    assert "Malformed records" in capsys.readouterr().out


def test_what_python_reads_in_a_field_that_is_not_used_costs_nothing(raw, out):
    replace(raw, REGIONS, '"id": 1', '"id": 1, "url": [NaN, -Infinity, "\\ud83d"]')
    result = build(raw, out, tasks=["GC"], valid_fraction=0).tasks["GC"]
    assert (result.rows, result.dropped) == ({"train": 4}, {})


@pytest.mark.parametrize(
    ("file", "old", "new", "message", "lost"),
    [
        (REGIONS, "}]}]", "", "truncated", "GC"),
        (INSTANCES, '"annotations"', '"notes"', "`annotations`", "object_grounding"),
        (NLVR_FILE, '"false"', '"maybe"', "1: .*'maybe'", NLVR),
        ("VCR/val.jsonl", '"answer_label": 1', '"answer_label": -1', "1: refers to answer -1", "commonsense_VQA"),
        ("mocheg/mocheg/val/Corpus2.csv", "Evidence", "Proof", "2: .*`Evidence`", "multimodal_factual_checking"),
        (f"{layouts.VSR}/splits/zeroshot/test.jsonl", "{", "<html>", "1: ", "visual_spatial_reasoning"),
        ("visual_genome/image_data.json", "]", "", "truncated", None),
    ],
)
def test_a_malformed_file_costs_the_tasks_that_read_it(raw, out, file, old, new, message, lost):
    replace(raw, file, old, new)
    with pytest.raises(IncompleteBuild, match=f"{file}:.*{message}") as raised:
        build(raw, out, tasks=["image_caption", "text_vqa", *filter(None, [lost])], valid_fraction=0)
    assert raised.value.report.built == ["text_vqa", "image_caption"]
    assert sorted(path.stem for path in out.glob("*/*.jsonl")) == ["image_caption", "text_vqa"]
    assert len(json.loads((out / "manifest.json").read_text())["malformed"]) == 1


def test_a_file_that_has_become_malformed_leaves_its_earlier_tasks_as_they_are(raw, out):
    tasks = ["image_caption", NLVR, "visual_spatial_reasoning"]
    build(raw, out, tasks=tasks)
    before = rows_without_paths(out)
    write(raw, NLVR_FILE, "")
    with pytest.raises(IncompleteBuild, match="is empty"):
        build(raw, out, tasks=tasks, overwrite=True)
    assert rows_without_paths(out) == before
    # Without VSR's file, training would get the photos of the test rows that stay.
    write(raw, f"{layouts.VSR}/splits/zeroshot/test.jsonl", "{")
    with pytest.raises(UserError, match=r"VSR is left out: .*its photos cannot be avoided"):
        build(raw, out, tasks=tasks, overwrite=True)
    assert rows_without_paths(out) == before


def test_natural_instructions_loses_only_a_dirty_instance_and_a_malformed_task(tmp_path, out):
    write(tmp_path, "ni/splits/default/test_tasks.txt", "task1_dirty\ntask2_cut\n")
    instances = [{"input": str(number), "output": ["a"] if number else None} for number in range(120)]
    write(tmp_path, "ni/tasks/task1_dirty.json", {"URL": [float("nan")], "Definition": "Do.", "Instances": instances})
    write(tmp_path, "ni/tasks/task2_cut.json", '{"Definition": ')
    with pytest.raises(IncompleteBuild, match="task2_cut is left out"):
        build(None, out, natural_instructions=tmp_path / "ni")
    assert [row["id"] for row in read_rows(out, "text_test", "task1_dirty")] == [str(n) for n in range(1, 100)]
    assert expected_rows(out / "text_test/task1_dirty.jsonl") == 100


def write_vsr(raw, count, blank=0):
    lines = [{"image": f"{9:012d}.jpg", "caption": "" if n < blank else "A is on B.", "label": 0} for n in range(count)]
    write(raw, f"{layouts.VSR}/splits/zeroshot/test.jsonl", jsonl(*lines))
    layouts.photos(raw, f"{layouts.VSR}/images/{9:012d}.jpg")


@pytest.mark.parametrize(
    ("count", "blank", "test_cap", "found", "expected"),
    [
        (1222, 0, None, 1222, 1222),
        (731, 0, None, 731, 731),  # The earlier edition.
        (1222, 2, None, 1220, 1220),
        (1222, 600, None, 622, 1210),
        (1222, 0, 50, 50, 1222),
        (20, 0, None, 20, 1222),
    ],
)
def test_the_manifest_has_the_rows_of_the_whole_test_set(
    tmp_path, out, capsys, count, blank, test_cap, found, expected
):
    write_vsr(tmp_path, count, blank)
    print_report(build(tmp_path, out, test_cap=test_cap))
    assert ("Test sets that are not whole" in capsys.readouterr().out) == (found < expected)
    manifest = json.loads((out / "manifest.json").read_text())
    task = manifest["tasks"]["visual_spatial_reasoning"]
    assert (task["rows"], task.pop("expected")) == ({"test": found}, expected)
    write(out, "manifest.json", manifest)  # As the first release wrote it.
    assert expected_rows(out / "test/visual_spatial_reasoning.jsonl") == expected


def test_only_built_test_files_have_expected_rows(raw, out):
    build(raw, out, tasks=["GC", NLVR], valid_fraction=0)
    files = (f"test/{NLVR}.jsonl", "train/GC.jsonl", "test/mine.jsonl", f"../test/{NLVR}.jsonl")
    assert [expected_rows(out / file) for file in files] == [990, None, None, None]
    assert all(task.official_rows for task in TASKS.values() if task.split == "test")


def test_the_datasets_own_test_splits_are_named_and_can_be_left_out(raw, tmp_path, capsys):
    for name in ("OpenEnded_mscoco_{}2014_questions.json", "mscoco_{}2014_annotations.json"):
        write(raw, f"OK-VQA/val/{name.format('val')}", (raw / "OK-VQA/train" / name.format("train")).read_bytes())
    # A photo of Google's train split that is in UNC's testA.
    reference = {"ref_id": 0, "ann_id": 1, "image_id": 1, "sentences": [{"raw": "a cat"}]}
    write(raw, "refcoco/refcoco/instances.json", (raw / INSTANCES).read_bytes())
    write(raw, "refcoco/refcoco/refs(google).p", pickle.dumps([reference | {"split": "train"}]))
    write(raw, "refcoco/refcoco/refs(unc).p", pickle.dumps([reference | {"split": "testA"}]))
    tasks = ["outside_knowledge_VQA", "object_description_generate"]

    print_report(build(raw, tmp_path / "pooled", tasks=tasks, valid_fraction=0))
    assert "splits for evaluation: OK-VQA 1, RefCOCO 1." in capsys.readouterr().out
    for result in build(raw, tmp_path / "apart", tasks=tasks, valid_fraction=0, train_splits_only=True).tasks.values():
        assert (result.rows, result.dropped, result.official_test_rows) == ({"train": 1}, {OFFICIAL_TEST: 1}, {})


def test_the_list_of_datasets_says_what_is_there_and_what_depends_on_it(raw):
    move(raw, "MEDIC", "MEDIC/MEDIC")
    (raw / "visdial/visdial_1.0_val.json").unlink()
    held = {name: holding(name, raw) for name in DATASETS}
    assert [held[name].status for name in ("MEDIC", "GQA", "VisDial")] == ["found", "partly found", "missing"]
    assert [file.found_at for file in held["MEDIC"].files] == ["MEDIC/MEDIC/MEDIC_test.tsv", "MEDIC/MEDIC/data"]
    assert held["VQAv2"].tasks == ["open-domain_VQA", "question_image_match"]
    assert {task for each in held.values() for task in each.tasks} == set(TASKS)
    assert holding("MEDIC", None).status is None
