"""`import coco`, on files laid out as Roboflow, CVAT and Label Studio export them."""

import json

import pytest

from tests.importers.helpers import imported, names, picture, refusal

CATEGORIES = [{"id": 1, "name": "nut"}, {"id": 2, "name": "bolt"}]
BOXES = [(1, [2, 2, 10, 10]), (1, [20, 2, 10, 12]), (2, [2, 30, 12, 10]), (2, [40, 30, 20, 15.5])]
WHOLE = ("--test-fraction", "0", "--tasks", "region_generation")


def write_coco(path, images, annotations=None, categories=CATEGORIES, **more):
    """By default, each picture has two nuts and two bolts."""
    images = [{"id": index, "width": 64, "height": 48} | image for index, image in enumerate(images)]
    if annotations is None:
        annotations = [
            {"image_id": each["id"], "category_id": kind, "bbox": box} for each in images for kind, box in BOXES
        ]
    annotations = [{"image_id": 0, "category_id": 1} | annotation for annotation in annotations]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories} | more, indent=2)
    )
    return path


def listed(folder, file_names):
    for name in file_names:
        picture(folder / name)
    return [{"file_name": name} for name in file_names]


def targets(rows):
    return [row["target"] for row in rows["train"]]


def test_a_roboflow_export_keeps_its_splits_and_leaks_no_augmented_copy(tmp_path, capsys):
    categories = [{"id": 0, "name": "hardware", "supercategory": "none"}, *CATEGORIES]
    originals = {"train": "aabbcdx", "valid": "e", "test": "fx"}
    for split, letters in originals.items():
        files = [f"{letter}_jpg.rf.{index:032d}.jpg" for index, letter in enumerate(letters)]
        folder = tmp_path / "export" / split
        write_coco(folder / "_annotations.coco.json", listed(folder, files), categories=categories)

    rows, printed = imported(capsys, "coco", tmp_path / "export", tmp_path / "rows")
    found = {split: "".join(sorted(name[0] for name in names(own))) for split, own in rows.items()}
    assert found == {"train": "aabbcd", "valid": "e", "test": "fx"}
    assert "Left out 1 picture of train with a copy in test" in printed
    assert "hardware" not in json.dumps(rows)
    assert {row["task"] for row in rows["train"]} >= {
        "region_generation",
        "object_grounding",
        "object_region_selection",
    }
    detections = [(row["text"], row["target"]) for row in rows["valid"] if row["task"] == "region_generation"]
    assert detections == [("nut", [[2, 2, 12, 12], [20, 2, 30, 14]]), ("bolt", [[2, 30, 14, 40], [40, 30, 60, 45.5]])]
    assert len({(row["task"], row["id"]) for row in rows["train"]}) == len(rows["train"])
    assert f"mi-fast evaluate --model runs/rows --data {tmp_path / 'rows'}" in printed

    file = tmp_path / "export/train/_annotations.coco.json"
    for seed in range(4):
        rows, _ = imported(capsys, "coco", file, tmp_path / f"alone{seed}", "--seed", seed, "--test-fraction", 0.4)
        train, test = ({name[0] for name in names(rows[split])} for split in ("train", "test"))
        assert (len(train), len(test), train & test) == (3, 2, set())


def test_a_cvat_export_finds_each_subsets_own_frames(tmp_path, capsys):
    export = tmp_path / "export"
    frames = ["frame_000000.PNG", "day 2/frame_000000.PNG"]
    for subset in ("Train", "Validation"):
        write_coco(export / f"annotations/instances_{subset}.json", listed(export / "images" / subset, frames))
    (export / "images/Train/frame_000000.PNG").unlink()
    rows, printed = imported(capsys, "coco", export, tmp_path / "rows")
    assert {row["image"] for row in rows["train"]} == {f"../export/images/Train/{frames[1]}"}
    assert {row["image"] for row in rows["test"]} == {f"../export/images/Validation/{name}" for name in frames}
    assert "Left out 1 picture not found" in printed
    assert "valid takes its place" in printed


@pytest.mark.parametrize(
    "file_name",
    [
        "images\\cb0618f6-café 1.jpg",
        "..\\..\\label-studio\\media\\upload\\4\\cb0618f6-café 1.jpg",
        "/data/local-files/?d=cafe\u0301%201.jpg",
        "https://example.org/bucket/caf%C3%A9%201.jpg?signature=1",
    ],
)
def test_paths_of_the_tools_own_machine(file_name, tmp_path, capsys):
    picture(tmp_path / "photos/café 1.jpg")
    file = write_coco(tmp_path / "export/result.json", [{"file_name": file_name}])
    assert "give their folder as --images" in refusal(capsys, "coco", file, tmp_path / "rows")
    rows, _ = imported(capsys, "coco", file, tmp_path / "rows", "--images", tmp_path / "photos", *WHOLE)
    assert rows["train"][0]["image"] == "../photos/café 1.jpg"


def test_every_way_of_writing_a_box(tmp_path, capsys):
    annotations = [
        {"bbox": ["1", "2", "10.5", "10"], "image_id": "0"},
        {"bbox": [30, 30, -10, -10]},
        {"bbox": [], "segmentation": [[40, 4, 50, 8, 44, 20]]},
        {"bbox": [10, 30, 20, 10], "attributes": {"occluded": False, "rotation": 90.0}},
        {"bbox": [50, 40, 40, 40]},
        {"bbox": [5, 5, 0, 9]},
        {"bbox": [5, 5, 9, 9], "category_id": 9},
        {"bbox": [5, 5, 9, 9], "image_id": 9},
    ]
    file = write_coco(tmp_path / "in/result.json", listed(tmp_path / "in", ["a.jpg", "empty.jpg"]), annotations)
    rows, printed = imported(capsys, "coco", file, tmp_path / "rows", "--test-fraction", 0)
    assert targets(rows) == [[[1, 2, 11.5, 12], [15, 25, 25, 45], [20, 20, 30, 30], [40, 4, 50, 20], [50, 40, 64, 48]]]
    for note in ("less than a pixel", "a named category", "a listed image", "without annotations", "Clipped 1"):
        assert note in printed


@pytest.mark.parametrize(
    ("stated", "contributor", "boxes", "orientation"),
    [
        ((48, 64), "", [[4, 3, 16, 12], [32, 24, 40, 36]], None),
        ((64, 48), "", [[4, 3, 16, 12], [32, 24, 40, 36]], "stored"),
        ((64, 48), "Label Studio", [[4, 3, 16, 12], [24, 32, 30, 48]], None),
        ((96, 128), "", [[2, 1.5, 8, 6], [16, 12, 20, 18]], None),
    ],
)
def test_a_turned_or_resized_picture_keeps_its_boxes(stated, contributor, boxes, orientation, tmp_path, capsys):
    picture(tmp_path / "in/a.jpg", orientation=6)
    image = {"file_name": "a.jpg", "width": stated[0], "height": stated[1]}
    polygon = {"bbox": [32, 24, 8, 12], "segmentation": [[32, 24, 40, 24, 40, 36]]}
    annotations = [{"bbox": [4, 3, 12, 9], "segmentation": []}, polygon]
    file = write_coco(tmp_path / "in/result.json", [image], annotations, info={"contributor": contributor})
    rows, _ = imported(capsys, "coco", file, tmp_path / "rows", *WHOLE)
    assert (targets(rows), rows["train"][0].get("orientation")) == ([boxes], orientation)


def test_no_held_out_caption_reaches_training(tmp_path, capsys):
    images = listed(tmp_path / "in", [f"{index}.jpg" for index in range(10)])
    captions = [{"image_id": index, "caption": f"photo {index} {word}"} for index in range(10) for word in ("a", "b")]
    file = write_coco(tmp_path / "in/captions.json", images, captions, categories=[])
    rows, _ = imported(capsys, "coco", file, tmp_path / "rows")
    held_out = [row for row in rows["test"] if row["task"] == "image_caption"]
    assert [len(row["references"]) for row in held_out] == [2, 2]
    assert not any(text in json.dumps(rows["train"]) for row in held_out for text in row["references"])


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ('[{"id": 1, "annotations": []}]', (), "not a COCO file: Expected `object`, got `array`"),
        ('{"images": [{"id": 1, "file_na', (), "not one JSON document"),
        ('{"images": [{"id": 1}]}', (), "missing required field `file_name` - at `$.images[0]`"),
        ('{"images": [{"id": 1, "file_name": "a"}, {"id": 1, "file_name": "b"}]}', (), "two images have the id 1"),
        ('{"images": []}', (), "has no picture with a usable box"),
        ('{"images": []}', ("--tasks", "image_captions"), "did you mean 'image_caption'"),
    ],
)
def test_a_bad_file_gets_one_line_and_leaves_no_folder(content, flags, cause, tmp_path, capsys):
    (tmp_path / "a.json").write_text(content)
    assert cause in refusal(capsys, "coco", tmp_path / "a.json", tmp_path / "rows", *flags)
    assert not (tmp_path / "rows").exists()
