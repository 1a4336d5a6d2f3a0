"""Validation rows are never trained on, and one bad row does not end a run."""

import json
import shutil

import numpy as np
import pytest

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.dataset import open_dataset
from mi_fast.data.sampling import held_out
from mi_fast.runtime.errors import UserError
from mi_fast.training.config import TrainConfig
from mi_fast.training.curriculum import Curriculum
from mi_fast.training.row_choice import read_row_choice
from tests.support import quick_train, read_jsonl, write_jsonl, write_squares


def curriculum_of(data, earlier=None, **keys):
    return Curriculum(TrainConfig(**{"data": data, "valid_fraction": 0.25} | keys), {}, False, earlier)


def sides(curriculum):
    """The ids that are trained on, and those that are validated on."""
    trained = np.concatenate(list(curriculum.rows_by_task.values()))
    return [{curriculum.dataset[index].id for index in rows.tolist()} for rows in (trained, curriculum.validation.rows)]


@pytest.mark.parametrize("other_name", ["{data}/{name}", "link/{name}", "copy/{name}"])
def test_a_photo_is_on_one_side_under_any_name(other_name, tmp_path):
    rows = write_squares(tmp_path, 12)
    shutil.copytree(tmp_path / "img", tmp_path / "copy/img")
    (tmp_path / "link").symlink_to(tmp_path / "copy")
    again = [
        row | {"image": other_name.format(data=tmp_path, name=row["image"])} if "image" in row else row for row in rows
    ]
    trained, held = sides(curriculum_of(write_jsonl(tmp_path / "train.jsonl", rows + again)))
    assert len(held) > 3
    assert not trained & held


def test_rows_that_are_added_later_change_no_side(tmp_path):
    rows = write_squares(tmp_path, 16)
    data, run = write_jsonl(tmp_path / "train.jsonl", rows[9:]), tmp_path / "run"

    def validated(step):
        return {line["id"] for line in read_jsonl(run / f"valid/step-{step:08}/predictions.jsonl")}

    quick_train(data, run, steps=1, valid_fraction=0.25)
    write_jsonl(data, rows)
    quick_train(data, run, steps=2, valid_fraction=0.25, allow_changes=True, seed=1)
    assert validated(1) == validated(2)
    with pytest.raises(UserError, match=r"valid_fraction was 0\.25 and cannot become 0\.5"):
        quick_train(data, run, steps=3, valid_fraction=0.5, allow_changes=True)


def as_first_released(run, data, files):
    """The choice of a run that has only the run.json of version 0.1."""
    settings = TrainConfig(valid_fraction=0.25).model_dump(mode="json")
    run.mkdir()
    content = {"data": open_dataset(data, files, built_ins=BUILT_INS).fingerprint}
    (run / "run.json").write_text(json.dumps({"settings": settings, "content": content}))
    return read_row_choice(run)


def test_a_run_of_the_first_release_keeps_its_files_and_its_rows(tmp_path, capsys):
    data, run = tmp_path / "data", tmp_path / "run"
    rows = write_squares(data, 12)
    file = write_jsonl(data / "train.jsonl", rows[:24])
    write_jsonl(data / "train_2.jsonl", rows[24:])
    earlier = as_first_released(run, data, [file])
    is_held = held_out(open_dataset(data, [file], built_ins=BUILT_INS).image_keys(np.arange(24)), 0.25, seed=0)
    held_then = {row["id"] for row, mark in zip(rows, is_held) if mark}
    assert held_then == {"r5", "r9", "r10", "r11", "r14"}, "what version 0.1 held out"

    resumed = curriculum_of(data, earlier)
    assert sides(resumed) == [{row["id"] for row in rows[:24]} - held_then, held_then]
    assert "goes on with the files that it started on" in capsys.readouterr().err
    with pytest.raises(UserError, match="did not record which rows"):
        curriculum_of(data, earlier, allow_changes=True)

    resumed.row_choice.write(run)
    assert sides(curriculum_of(data, read_row_choice(run))) == sides(resumed)
    grown = curriculum_of(data, read_row_choice(run), allow_changes=True)
    assert sides(grown) == [{row["id"] for row in rows} - held_then, held_then]


OUTSIDE = {"task": "colour", "image": "img/0-0.png", "region": [-20, 5, 30, 30], "options": ["red"], "target": "red"}


def test_one_box_outside_its_picture_is_skipped_and_counted(squares, tmp_path, capsys):
    rows = read_jsonl(squares / "train.jsonl")
    shutil.copy(squares / "instructions.yaml", tmp_path)
    write_jsonl(tmp_path / "train.jsonl", [*rows * 5, OUTSIDE])
    write_jsonl(tmp_path / "valid.jsonl", [rows[0], OUTSIDE])
    run = quick_train(tmp_path, tmp_path / "run", image_root=squares, epochs=1, batch_size=64).parent
    assert [line["skipped_rows"] for line in read_jsonl(run / "metrics.jsonl") if "skipped_rows" in line][-1] == 1
    log = capsys.readouterr().err
    assert "train.jsonl:121: the box [-20, 5, 30, 30] lies outside" in log
    assert "Validation leaves out 1 row of 2" in log


def test_many_boxes_outside_are_refused_before_the_first_step(squares, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", [*read_jsonl(squares / "train.jsonl"), OUTSIDE, OUTSIDE])
    with pytest.raises(UserError, match=r"lies outside.*\(2 of 26 rows"):
        quick_train(data, tmp_path / "run", image_root=squares, instructions=squares / "instructions.yaml")
    assert not (tmp_path / "run/metrics.jsonl").exists()
