"""`import folder`, its held-out split, and what an import may replace."""

import shutil
from collections import Counter

import pytest
import yaml

from tests.importers.helpers import imported, names, picture, refusal
from tests.support import run_cli, write_jsonl


def write_classes(folder, **counts):
    for name, count in counts.items():
        for index in range(count):
            picture(folder / name / f"{index}.png")
    return folder


def classes_in(rows):
    return {split: dict(Counter(row["target"] for row in own)) for split, own in rows.items()}


def tasks_of(folder):
    return yaml.safe_load((folder / "instructions.yaml").read_text())


def test_each_class_gives_its_share_and_the_options_stand_once(tmp_path, capsys):
    source = write_classes(tmp_path / "in", no=10, train=5, **{"007": 1})
    (source / "no/broken.jpg").write_text("not a picture")
    (source / "no/._0.png").write_text("a Mac's")
    picture(source / "__MACOSX/no/0.png")
    (source / "no/up").symlink_to(source)
    rows, printed = imported(capsys, "folder", source, tmp_path / "rows")
    assert classes_in(rows) == {"train": {"007": 1, "no": 8, "train": 4}, "test": {"no": 2, "train": 1}}
    assert tasks_of(tmp_path / "rows")["image_classification"]["options"] == ["007", "no", "train"]
    assert rows["train"][0].keys() == {"task", "id", "image", "target"}
    assert "Left out 1 picture that cannot be read" in printed


def test_copies_of_a_picture_land_on_one_side(tmp_path, capsys):
    for index in range(20):
        picture(tmp_path / "in" / "ab"[index % 2] / f"{index}.png", like=f"scene {index % 10}")
    rows, _ = imported(capsys, "folder", tmp_path / "in", tmp_path / "rows")
    train, test = (
        {(tmp_path / "rows" / row["image"]).read_bytes() for row in rows[split]} for split in ("train", "test")
    )
    assert (len(train), len(test), train & test) == (8, 2, set())


@pytest.mark.parametrize("layout", ["{split}/{name}", "set/seg_{split}/seg_{split}/{name}", "{name}/{split}"])
def test_split_folders_are_kept(layout, tmp_path, capsys):
    for split, count in (("train", 3), ("val", 1)):
        for name in ("bus", "train"):
            for index in range(count):
                folder = tmp_path / "in" / layout.format(split=split, name=name)
                picture(folder / f"{index}.png", like=f"{split} {name} {min(index, 1)}")
    leaked = tmp_path / "in" / layout.format(split="train", name="bus") / "leaked.png"
    picture(leaked, like="val bus 0")
    rows, printed = imported(capsys, "folder", tmp_path / "in", tmp_path / "rows")
    assert classes_in(rows) == {"train": {"bus": 3, "train": 3}, "test": {"bus": 1, "train": 1}}
    assert f"with a copy in test (--keep-overlap keeps them), such as {leaked}" in printed
    rows, _ = imported(capsys, "folder", tmp_path / "in", tmp_path / "kept", "--keep-overlap")
    assert "leaked.png" in names(rows["train"])


def test_a_test_folder_without_labels_is_no_class(tmp_path, capsys):
    write_classes(tmp_path / "in/train", cat=5, dog=5)
    picture(tmp_path / "in/test/1.png")
    rows, printed = imported(capsys, "folder", tmp_path / "in", tmp_path / "rows")
    assert classes_in(rows) == {"train": {"cat": 4, "dog": 4}, "test": {"cat": 1, "dog": 1}}
    assert "Left out 1 picture in no class's folder" in printed


def test_a_split_of_an_unknown_name_is_no_class(tmp_path, capsys):
    for split in ("train", "holdout"):
        write_classes(tmp_path / "in" / split, cat=1, dog=1)
    assert "'holdout' names no split" in refusal(capsys, "folder", tmp_path / "in", tmp_path / "rows")


def test_a_spreadsheet_of_classes(tmp_path, capsys):
    lines = ["Photo;Breed;Split;Weight"]
    for index, cells in enumerate(["1;train", "2;train", ";train", "1;Test", "2;test"]):
        picture(tmp_path / f"in/img/{index}.jpg")
        lines.append(f"img\\{index}.jpg;{cells};9")
    (tmp_path / "in/metadata.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert "--columns image=NAME" in refusal(capsys, "folder", tmp_path / "in", tmp_path / "rows")
    flags = ("--columns", "image=Photo,target=Breed", "--task", "breed", "--instruction", "At <WEIGHT> kg? <OPTION>")
    rows, printed = imported(capsys, "folder", tmp_path / "in", tmp_path / "rows", *flags)
    assert classes_in(rows) == {"train": {"1": 1, "2": 1}, "test": {"1": 1, "2": 1}}
    assert (rows["test"][0]["weight"], tasks_of(tmp_path / "rows")["breed"]["options"]) == ("9", ["1", "2"])
    assert "Left out 1 row with no breed" in printed


def test_captions_and_questions(tmp_path, capsys):
    for split in ("train", "test"):
        picture(tmp_path / "in" / split / "0.png")
        captions = [{"file_name": "0.png", "text": ["a <CAT>", "[1, 2, 30, 40]"]}, {"file_name": "0.png", "text": "it"}]
        write_jsonl(tmp_path / "in" / split / "metadata.jsonl", captions)
    rows, _ = imported(capsys, "folder", tmp_path / "in", tmp_path / "rows")
    texts = ["a <CAT>", "[1, 2, 30, 40]", "it"]
    assert [(row["task"], row["target"]) for row in rows["train"]] == [("image_caption", text) for text in texts]
    assert [row["references"] for row in rows["test"]] == [texts]

    questions = [{"file_name": "0.png", "question": question, "answer": 2} for question in ("Legs?", "Eyes?")]
    for split in ("train", "test"):
        write_jsonl(tmp_path / "in" / split / "metadata.jsonl", questions)
    rows, _ = imported(capsys, "folder", tmp_path / "in", tmp_path / "asked")
    assert [(row["question"], row["target"]) for row in rows["test"]] == [("Legs?", "2"), ("Eyes?", "2")]


def test_classes_that_fit_no_prompt_are_ranked_unseen(tmp_path, capsys):
    source = write_classes(tmp_path / "in", **{letter * 200: 2 for letter in "abcdefgh"})
    imported(capsys, "folder", source, tmp_path / "rows")
    assert "<OPTION>" not in tasks_of(tmp_path / "rows")["image_classification"]["instructions"][0]


def test_what_an_import_may_replace(tmp_path, capsys):
    source = write_classes(tmp_path / "in", cat=5, dog=5)
    output = source / "rows"
    assert "holds files that no import wrote" in refusal(capsys, "folder", source, source, "--overwrite")
    first, _ = imported(capsys, "folder", source, output)
    edited = (output / "instructions.yaml").read_text().replace("Classify", "Sort")
    (output / "instructions.yaml").write_text(edited)
    assert imported(capsys, "folder", source, output)[0] == first

    assert "add --overwrite" in refusal(capsys, "folder", source, output, "--test-fraction", 0)
    rows, _ = imported(capsys, "folder", source, output, "--test-fraction", 0, "--overwrite")
    assert classes_in(rows) == {"train": {"cat": 5, "dog": 5}}

    write_classes(source, ox=2)
    assert "instructions.yaml: is in the way" in refusal(capsys, "folder", source, output, "--overwrite")
    assert (output / "instructions.yaml").read_text() == edited
    assert not (output / "test.jsonl").exists()

    shutil.move(source, tmp_path / "moved")
    assert run_cli(capsys, "check", tmp_path / "moved/rows")[0] == 0


def test_a_folder_without_labels_is_refused(tmp_path, capsys):
    write_classes(tmp_path / "in", train=2, test=2)
    (tmp_path / "in/train/_annotations.coco.json").write_text("{}")
    assert "goes to `mi-fast import coco`" in refusal(capsys, "folder", tmp_path / "in", tmp_path / "rows")
