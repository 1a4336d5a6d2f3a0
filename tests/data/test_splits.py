"""No test row is trained on, and no file of rows is passed over in silence."""

import pyarrow.parquet
import pytest

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.dataset import open_dataset
from mi_fast.data.splits import files_for, find_splits, splits_named
from mi_fast.runtime.errors import UserError
from tests.support import write_jsonl


def splits_of(folder, *names):
    for name in names:
        write_jsonl(folder / name, [{"instruction": "Hi", "target": "a"}])
    return {split: [str(path.relative_to(folder)) for path in files] for split, files in find_splits(folder).items()}


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("train-00000-of-00004", "train"),
        ("shelves_test", "test"),
        ("train2", "train"),
        ("val2014", "valid"),
        ("ShelvesTestSet", "test"),
        ("TRAIN", "train"),
        ("Training data", "train"),
        ("text_train-00001", "text_train"),
        ("ocr_text_train", "train"),
        ("contest", None),
        ("trains", None),
        ("évaltest", None),
    ],
)
def test_a_word_of_a_name_is_its_split(name, split):
    assert splits_named(name) == ([split] if split else [])


@pytest.mark.parametrize(
    "expected",
    [
        {"train": ["train-00000-of-00001.jsonl"], "test": ["test-00000-of-00001.jsonl"]},
        {"train": ["train.jsonl", "train_2.jsonl"]},
        {"train": ["train/unit_test.jsonl"], "valid": ["val.jsonl"], "text_test": ["text_test/t.jsonl"]},
        {"train": ["data/train-00000-of-00001.jsonl"], "test": ["data/test-00000-of-00001.jsonl"]},
        {"train": ["training_data/a/train.jsonl"], "valid": ["training_data/a/valid.jsonl"]},
        {"": ["a.jsonl", "b.jsonl"]},
    ],
)
def test_each_file_is_in_its_split(expected, tmp_path, capsys):
    assert splits_of(tmp_path, *(name for names in expected.values() for name in names)) == expected
    assert not capsys.readouterr().err


def test_what_is_not_data_is_no_obstacle(tmp_path):
    others = "train/.b.jsonl", "valid/x.png", "dataset_info.json", "a-test/scores.json", "a-test/predictions.jsonl"
    assert splits_of(tmp_path, "train.jsonl", *others) == {"train": ["train.jsonl"]}
    with pytest.raises(UserError, match="has no test split, only train"):
        files_for(tmp_path, ["test"])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train.jsonl", "extra.jsonl"], "extra.jsonl: belongs to no split, beside files of train"),
        (["test/a.jsonl", "rows.jsonl"], "rows.jsonl: belongs to no split"),
        (["train_test.jsonl"], "train_test.jsonl: its name holds two splits, train and test"),
        (["train+val/a.jsonl"], "its name holds two splits"),
    ],
)
def test_a_file_of_unclear_split_is_named(names, message, tmp_path):
    with pytest.raises(UserError, match=message):
        splits_of(tmp_path, *names)
    assert find_splits(tmp_path / names[-1]) == {"": [tmp_path / names[-1]]}


def test_deeper_files_are_mentioned(tmp_path, capsys):
    assert splits_of(tmp_path, "train/a.jsonl", "train/more/b.jsonl", "old/train.jsonl") == {"train": ["train/a.jsonl"]}
    assert "Not read: 2 files" in capsys.readouterr().err


def test_the_shards_of_a_file_are_one_task(tmp_path):
    splits_of(tmp_path, "test-00000-of-00002.jsonl", "test-00001-of-00002.jsonl")
    assert open_dataset(tmp_path, files_for(tmp_path, ["test"]), built_ins=BUILT_INS).task_names == ["test"]


def test_shards_that_are_only_numbered_take_their_folders_name(tmp_path):
    (tmp_path / "train").mkdir()
    for name in ("0000", "0001", "2019"):
        table = pyarrow.table({"instruction": ["Say it."], "target": [name]})
        pyarrow.parquet.write_table(table, tmp_path / f"train/{name}.parquet")
    dataset = open_dataset(tmp_path, files_for(tmp_path, ["train"]), built_ins=BUILT_INS)
    assert [row.task for row in dataset] == ["train", "train", "2019"]
