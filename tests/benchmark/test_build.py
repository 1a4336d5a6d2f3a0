import codecs
import hashlib
import json
import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from mi_fast.benchmark import output as output_module
from mi_fast.benchmark.build import build, print_report
from mi_fast.benchmark.results import HELD_OUT_PHOTO, MISSING_PHOTO
from mi_fast.benchmark.settings import Settings
from mi_fast.runtime.errors import UserError
from tests.benchmark import layouts
from tests.benchmark.invariants import check_row
from tests.benchmark.layouts import read_rows, write

NLVR = "natural_language_visual_reasoning"


@pytest.fixture
def raw(tmp_path):
    return layouts.write_every_layout(tmp_path / "raw")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_catalog(raw, **links):
    """Keywords are `vg<id>={"coco_id": ...}`."""
    images = [{"image_id": int(name[2:]), "width": 100, "height": 80} | link for name, link in links.items()]
    write(raw, "visual_genome/image_data.json", images)


def test_the_seed_alone_decides_the_bytes(raw, tmp_path):
    build(raw, tmp_path / "a", workers=1)
    build(raw, tmp_path / "b", workers=2)
    build(raw, tmp_path / "c", seed=1)
    build(raw, tmp_path / "d", tasks=["VG_selection"])
    first, again, other, alone = (contents(tmp_path / name) for name in "abcd")
    assert first == again
    assert first["train/VG_selection.jsonl"] == alone["train/VG_selection.jsonl"] != other["train/VG_selection.jsonl"]
    listed = json.loads(first["manifest.json"])
    assert listed["format_version"] == 1
    assert listed["tasks"]["GC"]["sha256"] == {"train": hashlib.sha256(first["train/GC.jsonl"]).hexdigest()}


def test_byte_order_marks_and_crlf_change_nothing(raw, tmp_path):
    build(raw, tmp_path / "clean")
    for path in raw.rglob("*"):
        if path.suffix in (".json", ".jsonl", ".csv", ".tsv"):
            path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    build(raw, tmp_path / "windows")
    assert contents(tmp_path / "windows") == contents(tmp_path / "clean")


def test_each_raw_file_is_read_once(raw, out, monkeypatch):
    opened, real_open = Counter(), Path.open
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: opened.update([path]) or real_open(path, *a, **k))
    build(raw, out, workers=1)
    assert {count for path, count in opened.items() if raw in path.parents} == {1}


def test_the_cap_is_met_by_a_uniform_sample_of_sound_rows(tmp_path, out):
    regions = [(str(number), 0, 0, 10 * (number % 2), 10) for number in range(3000)]
    layouts.write_regions(tmp_path, {1: regions[:2700], 2: regions[2700:]})
    build(tmp_path, out, tasks=["GC"], cap=500, valid_fraction=0)
    kept = {int(row["target"]) for row in read_rows(out, "train", "GC")}
    assert len(kept) == 500 and all(number % 2 for number in kept)
    tenths = Counter(number // 300 for number in kept)
    assert all(30 <= tenths[tenth] <= 70 for tenth in range(10))


def test_held_out_tasks_have_their_own_cap(raw, tmp_path):
    assert build(raw, tmp_path / "a", tasks=["visual_dialog"], cap=1).tasks["visual_dialog"].rows == {"test": 2}
    assert build(raw, tmp_path / "b", tasks=["visual_dialog"], test_cap=1).tasks["visual_dialog"].rows == {"test": 1}


@pytest.mark.parametrize(
    ("links", "task", "dropped"),
    [
        ({}, "image_caption", 1),
        ({"vg5": {"coco_id": 2}}, "image_caption", 2),
        ({"vg1": {"coco_id": 9}}, "compositional_VQA", 1),
        ({"vg1": {"coco_id": 9}}, "visual_attribute", 1),
        ({"vg1": {"coco_id": 9}}, "VQA", 1),
        ({"vg1": {"flickr_id": 77}}, "GC", 4),
        ({"vg1": {"coco_id": 50}, "vg5": {"coco_id": 50}}, "GC", 4),
    ],
)
def test_no_training_row_is_on_a_held_out_photo(raw, tmp_path, links, task, dropped):
    write_catalog(raw, **links)
    filtered = build(raw, tmp_path / "a", tasks=[task, NLVR], valid_fraction=0).tasks[task]
    whole = build(raw, tmp_path / "b", tasks=[task], valid_fraction=0, keep_overlap=True).tasks[task]
    assert filtered.dropped == {HELD_OUT_PHOTO: dropped}
    assert whole.rows["train"] - filtered.rows.get("train", 0) == dropped
    assert [path.stem for path in (tmp_path / "a" / "test").iterdir()] == [NLVR]


def test_a_photo_has_one_split_in_every_dataset(tmp_path, out):
    layouts.write_captions(tmp_path, {number: [str(number)] * 2 for number in range(1, 41)})
    layouts.write_regions(tmp_path, {100 + number: [(str(number), 0, 0, 9, 9)] for number in range(1, 41)})
    write_catalog(tmp_path, **{f"vg{100 + number}": {"coco_id": number} for number in range(1, 41)})
    build(tmp_path, out, tasks=["image_caption", "GC"], valid_fraction=0.3)
    photos = {
        (split, task): {row["target"] for row in read_rows(out, split, task)}
        for split in ("train", "valid")
        for task in ("image_caption", "GC")
    }
    assert photos["valid", "GC"] == photos["valid", "image_caption"]
    assert 5 <= len(photos["valid", "GC"]) <= 20
    assert not photos["valid", "GC"] & photos["train", "image_caption"]


def test_photos_resolve_through_symlinked_folders(raw, tmp_path):
    (tmp_path / "deep" / "down").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep" / "down")
    (tmp_path / "deep" / "raw-link").symlink_to(raw)
    build(tmp_path / "deep" / "raw-link", tmp_path / "link" / "out", tasks=["GC"])
    for folder in (tmp_path / "link" / "out", tmp_path / "deep" / "down" / "out"):
        assert (folder / "train" / read_rows(folder, "train", "GC")[0]["image"]).is_file()


def test_the_report_says_what_was_dropped_and_looked_for(raw, out, capsys):
    (raw / layouts.coco_photo(2)).unlink()
    (raw / "visual_genome/image_data.json").unlink()
    (raw / "visual_genome/VG_100K_2/1.jpg").write_text("not a picture")
    report = build(raw, out)
    assert report.tasks["image_caption"].dropped == {MISSING_PHOTO: 1, HELD_OUT_PHOTO: 1}
    assert report.tasks["GC"].dropped == {"the photo cannot be read": 4}
    assert report.tasks["image_quality"].dropped == {"the votes are tied": 1, "it has no answer": 1}
    print_report(report)
    shown = capsys.readouterr().out
    for expected in (
        f"1: {MISSING_PHOTO}",
        "GQA/train_balanced_questions.json",
        "Without visual_genome/image_data.json",
    ):
        assert expected in shown


def test_repeated_raw_ids_become_distinct(raw, out):
    path = raw / "nlvr/nlvr/nlvr/test/test.json"
    path.write_text(path.read_text() * 3)
    build(raw, out, tasks=[NLVR])
    assert len({row["id"] for row in read_rows(out, "test", NLVR)}) == 3


def test_a_fault_in_a_worker_leaves_the_earlier_build_whole(raw, out):
    build(raw, out, tasks=["GC", NLVR], keep_overlap=True)
    before = contents(out)
    write(raw, "nlvr/nlvr/nlvr/test/test.json", "{")
    with pytest.raises(UserError, match=r"test\.json:1"):
        build(raw, out, tasks=["GC", NLVR], keep_overlap=True, seed=1, workers=2)
    assert contents(out) == before


def test_a_pickle_that_names_a_class_is_refused(raw, out):
    write(raw, "refcoco+/refcoco+/refs(unc).p", pickle.dumps([Counter()]))
    with pytest.raises(UserError, match=r"refs\(unc\)\.p: .*collections\.Counter"):
        build(raw, out)


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_someone_elses_folder_is_refused(raw, out, name):
    write(out, name, {"format_version": 1})
    with pytest.raises(UserError, match="holds files that no build wrote"):
        build(raw, out)
    assert list(contents(out)) == [name]


def test_adding_tasks_keeps_what_is_there(raw, out, tmp_path):
    build(raw, out, tasks=["GC"])
    write(out, "train/mine.jsonl", "mine")
    assert build(raw, out, tasks=["VG", NLVR]).kept == ["GC"]
    build(raw, tmp_path / "all", tasks=["GC", "VG", NLVR])
    assert contents(out) == contents(tmp_path / "all") | {"train/mine.jsonl": b"mine"}
    write(out, "train/ITM.jsonl", "mine too")
    with pytest.raises(UserError, match=r"ITM\.jsonl: is in the way"):
        build(raw, out, tasks=["ITM"])
    assert (out / "train/ITM.jsonl").read_text() == "mine too"


def test_tasks_of_different_settings_are_not_mixed(raw, out):
    build(raw, out, tasks=["GC"], valid_fraction=0.999)
    with pytest.raises(UserError, match=r"such as GC, were built with valid_fraction=0\.999, not 0"):
        build(raw, out, tasks=["VG"], valid_fraction=0)
    build(raw, out, tasks=["GC", "VG"], valid_fraction=0, overwrite=True)
    assert sorted(contents(out)) == ["manifest.json", "train/GC.jsonl", "train/VG.jsonl"]


def test_a_held_out_task_cannot_join_training_rows_that_ignored_it(raw, out, tmp_path):
    held_out = raw / layouts.VSR / "splits"
    build(raw, tmp_path / "reverse", tasks=["visual_spatial_reasoning"])
    held_out.rename(tmp_path / "aside")
    with pytest.raises(UserError, match="holds visual_spatial_reasoning"):
        build(raw, tmp_path / "reverse", tasks=["image_caption"])
    build(raw, out, tasks=["image_caption"])
    (tmp_path / "aside").rename(held_out)
    with pytest.raises(UserError, match="other held-out photos"):
        build(raw, out, tasks=["visual_spatial_reasoning"])


def test_a_build_that_stopped_while_moving_files_can_be_run_again(raw, out, monkeypatch):
    moves = [output_module.shutil.move]
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(output_module.shutil, "move", lambda *paths: moves.pop()(*paths))
        build(raw, out, tasks=["GC", "VG"])
    assert json.loads((out / "manifest.json").read_text())["tasks"] == {}
    build(raw, out, tasks=["VG"])
    assert sorted(contents(out)) == ["manifest.json", "train/VG.jsonl"]


def test_two_builds_do_not_share_a_folder(raw, out):
    with output_module.open_output(out, Settings(1, 1, 0, 0, False)), pytest.raises(UserError, match="another build"):
        build(raw, out)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "nothing could be built: looked for visual7w/"),
        ({"tasks": ["image_captions"]}, "did you mean 'image_caption'"),
        ({"tasks": []}, "the list of tasks is empty"),
        ({"tasks": ["task001_x"]}, "needs the folder of Natural Instructions"),
        ({"cap": 0}, "cap=0"),
        ({"valid_fraction": 1}, "valid_fraction=1"),
        ({"workers": 0}, "workers=0"),
    ],
)
def test_a_build_that_cannot_work_says_why(tmp_path, out, settings, message):
    with pytest.raises(UserError, match=message):
        build(tmp_path, out, **settings)
    assert not out.exists()


def test_workers_start_from_a_script_with_no_main_guard(raw, out, tmp_path):
    lines = [
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})",
        "from pathlib import Path",
        "from mi_fast.benchmark.build import build",
        f"print(build(Path('raw'), Path('out'), tasks=['GC', {NLVR!r}], keep_overlap=True, workers=2).built)",
    ]
    write(tmp_path, "script.py", "\n".join(lines))
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True) == f"{['GC', NLVR]}\n"


def test_every_real_sample_with_photos_builds(samples, out):
    report = build(samples / "raw_datasets", out)
    assert set(report.tasks) - set(report.built) == {"outside_knowledge_VQA", "image_quality", "visual_dialog"}
    assert len(report.built) == 33
    assert report.tasks[NLVR].rows == {"test": 149}
    for path in out.glob("*/*.jsonl"):
        for row in read_rows(out, path.parent.name, path.stem):
            check_row(row, path.parent)
