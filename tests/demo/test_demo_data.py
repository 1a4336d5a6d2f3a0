import re
import subprocess
import sys
from itertools import islice

import pytest
import yaml

from mi_fast.benchmark.registry import CLUSTERS, TASKS
from mi_fast.demo import data as demo
from mi_fast.demo.data import HELD_OUT_TASKS, TRAINED_TASKS, make_demo_data
from mi_fast.demo.scenes import distinct_scenes
from mi_fast.runtime.errors import UserError
from mi_fast.schema.templates import Template
from tests.support import read_jsonl


def tasks_in(split):
    return {file.stem for file in split.iterdir()}


def rows_in(split):
    return [row for file in split.iterdir() for row in read_jsonl(file)]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_cluster_is_trained_on_and_tasks_are_held_out(demo_data):
    trained, held_out = tasks_in(demo_data / "train"), tasks_in(demo_data / "test")
    assert trained == tasks_in(demo_data / "valid") == set(TRAINED_TASKS)
    assert {TASKS[task].cluster for task in trained} == set(CLUSTERS)
    assert held_out == set(HELD_OUT_TASKS)
    assert any(isinstance(row.get("options", [""])[0], list) for row in rows_in(demo_data / "test"))
    assert tasks_in(demo_data / "text_train").isdisjoint(tasks_in(demo_data / "text_test"))


def test_no_scored_scene_is_trained_on(demo_data):
    def scenes(split):
        return {int(re.findall(r"(\d+)(?:-0-0)?\.\w+$", row["image"])[0]) for row in rows_in(demo_data / split)}

    train, valid, test = map(scenes, ("train", "valid", "test"))
    assert len(train | valid | test) == len(train) + len(valid) + len(test)


def test_no_two_scenes_are_the_same():
    assert len({scene.things for scene in islice(distinct_scenes(), 3000)}) == 3000


def test_each_task_has_five_instructions_with_the_slots_of_the_benchmarks(demo_data):
    wording = yaml.safe_load((demo_data / "instructions.yaml").read_text())
    assert list(wording) == [*TRAINED_TASKS, *HELD_OUT_TASKS]
    for task, texts in wording.items():
        assert len(set(texts)) == 5
        assert len({frozenset(Template.parse(text).slots) for text in (*texts, TASKS[task].instructions[0])}) == 1
    trained, held_out = (
        {text for task in tasks for text in wording[task]} for tasks in (TRAINED_TASKS, HELD_OUT_TASKS)
    )
    assert trained.isdisjoint(held_out)


def test_another_process_makes_the_same_bytes_without_torch(demo_data, tmp_path):
    script = (
        "import sys, pathlib, mi_fast.demo.data as demo; demo.make_demo_data(pathlib.Path(sys.argv[1]), 80);"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert contents(tmp_path) == contents(demo_data.parent)


def test_finished_data_is_kept_and_interrupted_data_is_made_again(tmp_path, monkeypatch):
    def interrupt(*args, **keys):
        raise KeyboardInterrupt

    make_demo_data(tmp_path, 20)
    whole = contents(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(demo, "build", interrupt)
        make_demo_data(tmp_path, 20)
        with pytest.raises(KeyboardInterrupt):
            make_demo_data(tmp_path, 30, overwrite=True)
    make_demo_data(tmp_path, 20)
    assert contents(tmp_path) == whole


@pytest.mark.parametrize("name", ["raw/photo.jpg", "data/train.jsonl", "demo.json"])
def test_a_folder_of_other_files_is_left_alone(tmp_path, name):
    for path in (tmp_path / name, tmp_path / "data/rows.jsonl"):
        path.parent.mkdir(exist_ok=True)
        path.write_text("{}")
    before = contents(tmp_path)
    with pytest.raises(UserError, match="did not write"):
        make_demo_data(tmp_path, 20)
    assert contents(tmp_path) == before
