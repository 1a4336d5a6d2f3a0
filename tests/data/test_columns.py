"""Any column names, one instruction for all rows, Hugging Face's class labels, and OFA's files without a header."""

import base64
import csv

import datasets
import numpy as np
import pandas
import pytest

from mi_fast.data.fingerprints import rows_fingerprint
from mi_fast.data.row_settings import parse_columns
from mi_fast.runtime.errors import UserError
from tests.data.forms import opened, photo, pictures_in
from tests.support import write_jsonl

PHOTOS = [photo(seed, side=32) for seed in range(6)]
NAMES = ["cat", "dog", "7"]


def write_shards(folder, labels=(0, 1, 2, 2, 1, 0), names=NAMES, **more):
    features = {"img": datasets.Image(), "label": datasets.ClassLabel(names=names)}
    features |= {name: feature for name, (feature, _) in more.items()}
    columns = {"img": [{"bytes": data, "path": None} for data in PHOTOS], "label": list(labels)}
    columns |= {name: [value] * len(PHOTOS) for name, (_, value) in more.items()}
    whole = datasets.Dataset.from_dict(columns, features=datasets.Features(features))
    (folder / "data").mkdir(parents=True)
    for number in range(2):
        whole.shard(2, number).to_parquet(folder / f"data/train-{number:05}-of-00002.parquet")
    return folder


@pytest.mark.parametrize("columns", ["image=img", "image=img,target=label", {"image": "img", "Target": "label"}])
def test_class_labels_give_the_target_and_the_options(columns, tmp_path):
    dataset = opened(write_shards(tmp_path), columns, "Which? <OPTION>")
    assert (dataset.task_names, pictures_in(dataset)) == (["train"], PHOTOS)
    assert [row.target.text for row in dataset] == ["cat", "dog", "7", "7", "dog", "cat"]
    row = dataset[4]
    assert ([option.text for option in row.options], row.metric, row.unused_keys) == (NAMES, "accuracy", ())
    assert all(b"options" not in line for line in dataset.lines(np.arange(6)))  # They are kept once.


def test_a_class_that_no_row_has_still_changes_the_fingerprint(tmp_path):
    both = [opened(write_shards(tmp_path / name, names=[*NAMES, name]), "image=img") for name in ("ant", "bee")]
    assert len({rows_fingerprint(dataset, np.arange(6)) for dataset in both}) == 2


def test_withheld_labels_leave_the_options_to_predict_from(tmp_path):
    folder = write_shards(tmp_path, labels=[-1] * 6)
    row = opened(folder, "image=img", needs_target=False)[0]
    assert (row.target, len(row.options)) == (None, 3)
    with pytest.raises(UserError, match="has no `target`"):
        opened(folder, "image=img")[0]


def test_with_several_columns_of_labels_the_user_chooses(tmp_path):
    kind = datasets.ClassLabel(names=["wild", "tame"])
    folder = write_shards(tmp_path, kind=(kind, 1), tags=(datasets.List(kind), [1, 0]))
    with pytest.raises(UserError, match=r"no `target`; its keys are 'label', 'kind'.*--columns target=COLUMN"):
        opened(folder, "image=img")[0]
    row = opened(folder, "image=img,target=kind", "Is this <LABEL> <TAGS>?")[1]
    assert [value.text for value in (*row.fields.values(), row.target)] == ["dog", "tame, wild", "tame"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (None, "no `image`, but 'img' holds the picture itself; say so with --columns image=img"),
        ("image=imgs", "no row has the column 'imgs', for image; did you mean 'img'"),
        ("image=photo", "the columns are 'img', 'label'"),
        ("img=image", "the key comes first and the column second, so write image=img"),
    ],
)
def test_a_wrong_column_is_refused_with_the_right_one(columns, message, tmp_path):
    with pytest.raises(UserError, match=message):
        opened(write_shards(tmp_path), columns)[0]


@pytest.mark.parametrize("given", ["image", "image=", "=img", "image=a,image=b", ["image"]])
def test_columns_that_are_no_pairs_are_refused(given):
    with pytest.raises(UserError, match=r"columns: .*image=img,target=label"):
        parse_columns(given)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet"])
def test_columns_mean_the_same_in_every_format(suffix, tmp_path):
    written = {"File Name": ["a.png"], "Choices": [["1", "2"]], "target": ["a lamp"], "output": ["2"]}
    frame = pandas.DataFrame(written)
    path = tmp_path / f"a.{suffix}"
    if "json" in suffix:
        frame.to_json(path, orient="records", lines=suffix == "jsonl")
    else:
        getattr(frame, f"to_{suffix}")(path)
    (row,) = opened(path, "image=File Name, options=Choices, target=output, thing=target", "Count <THING>")
    assert (row.image.name, row.fields["thing"].text) == (f"{tmp_path}/a.png", "a lamp")
    assert (row.target.text, len(row.options), row.unused_keys) == ("2", 2, ())


def test_the_instruction_words_only_the_rows_that_have_no_wording(tmp_path):
    records = [{}, {"task": "new"}, {"instruction": "own"}, {"task": "saved"}, {"task": "listed"}]
    path = write_jsonl(tmp_path / "test.jsonl", [record | {"target": "a"} for record in records])
    (tmp_path / "instructions.yaml").write_text("listed: [beside]")
    dataset = opened(path, instruction="given", saved={"saved": ["model"], "test": ["of another file"]})
    assert [row.templates[0].texts[0] for row in dataset] == ["given", "given", "own", "model", "beside"]


STANDARD = base64.b64encode(PHOTOS[0]).decode()
URL_SAFE = base64.urlsafe_b64encode(PHOTOS[0]).decode()
BOX = [2.5, 1.0, 20.0, 30.0]
OFA_LINES = {
    "caption": (["1", "7", 'a "sunset".&&docks', "sky&&water", STANDARD], "ofa_caption", 'a "sunset".', "cider"),
    "refcoco": (["79_1", "7", "a woman", "2.5,1,20,30", URL_SAFE], "ofa_grounding", BOX, "box_accuracy"),
    "vqa": (["1", "7", "shorts?", "0.6|!+no&&1.0|!+yes", "", URL_SAFE], "ofa_vqa", "yes", "vqa_accuracy"),
    "snli_ve": (["2.jpg#1r1n", "2", STANDARD, "a man", "a boy", "neutral"], "ofa_entailment", "maybe", "accuracy"),
    "imagenet": ([URL_SAFE, "769", "rugby ball"], "ofa_classification", "rugby ball", "accuracy"),
    "pretraining": (["1", STANDARD, "", "why?", "1.0|!+fun", "", "vqa", "qa"], "ofa_vqa", "fun", "vqa_accuracy"),
}


def write_tsv(path, *lines):
    path.write_text("".join("\t".join(cells) + "\r\n" for cells in lines))
    return path


@pytest.mark.parametrize("name", OFA_LINES)
def test_ofas_own_files_need_no_settings(name, tmp_path):
    cells, task, target, metric = OFA_LINES[name]
    write_tsv(tmp_path / f"{name}_train.tsv", cells, cells)
    _, row = opened(tmp_path, instruction=None)
    assert (row.task, row.target.to_json(), row.metric, row.image.read()) == (task, target, metric, PHOTOS[0])
    assert opened(tmp_path, instruction="Mine")[0].templates[0].texts == ("Mine",) != row.templates[0].texts


def test_ofas_confidences_become_the_votes_that_they_came_from(tmp_path):
    (row,) = opened(write_tsv(tmp_path / "a.tsv", ["1", "7", "Which?", "0.3|!+a&&0.9|!+b&&0.6|!+c", "", STANDARD]))
    votes = [vote.text for vote in row.scoring.votes]
    assert (len(votes), [votes.count(answer) for answer in "abc"], row.target.text) == (10, [1, 3, 2], "b")


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE])
def test_quotation_marks_stay_text_however_pandas_writes_them(quoting, tmp_path):
    captions = ['"Stop"', 'a "stop" sign', "a sign"]
    frame = pandas.DataFrame([[1, 7, caption, "", STANDARD] for caption in captions])
    frame.to_csv(
        tmp_path / "a.tsv",
        sep="\t",
        header=False,
        index=False,
        quoting=quoting,
        quotechar=None if quoting == csv.QUOTE_NONE else '"',
    )
    assert [row.target.text for row in opened(tmp_path / "a.tsv")] == captions


def test_any_other_file_without_a_header_takes_columns_by_number(tmp_path):
    path = write_tsv(tmp_path / "a.tsv", ["x", STANDARD, "[1, 2, 20, 30]", "left"], ["short", STANDARD])
    faults = []
    (row,) = opened(path, "image=2,target=3,side=4", "On the <SIDE>?", report=faults.append)
    assert (row.image.read(), row.target.to_json(), row.fields["side"].text) == (PHOTOS[0], [1, 2, 20, 30], "left")
    assert list(map(str, faults)) == [f"{path}:2: 2 cells, and the first line has 4"]
