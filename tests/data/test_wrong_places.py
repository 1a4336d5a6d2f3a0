"""What is given as rows and is something else gets one line, with the command that takes it."""

import json
import zipfile

import datasets
import pytest

from mi_fast.data.formats import MAX_LINE_BYTES
from mi_fast.runtime.errors import UserError
from tests.data.forms import opened, photo

COCO = {"info": {}, "images": [{"id": 1, "file_name": "p.jpg"}], "annotations": []}
EVALUATED = {"task": "a", "id": 0, "instruction": 0, "prediction": "b", "references": ["b"]}
PICTURE = photo(0, side=8)

# The files, the path that is given, and the message.
CASES = {
    "coco": ({"a.json": json.dumps(COCO)}, "a.json", "is a COCO file, not rows; `mi-fast import coco a.json --output"),
    "indented": ({"a.json": json.dumps(COCO, indent=1)}, "a.json", "import coco a.json"),
    "large": ({"a.json": json.dumps(COCO | {"more": "x" * MAX_LINE_BYTES})}, "a.json", "import coco a.json"),
    "roboflow": ({"d/train/_annotations.coco.json": json.dumps(COCO)}, "d", "import coco d --output"),
    "cvat": ({"d/annotations/instances.json": json.dumps(COCO)}, "d", "import coco d/annotations/instances.json"),
    "label studio": ({"a.json": '[{"data": {}, "annotations": []}]'}, "a.json", "export it as COCO"),
    "classes": ({"d/train/cat/1.jpg": PICTURE}, "d", "is a folder of pictures, not rows; `mi-fast import folder d "),
    "metadata": ({"d/metadata.csv": "file_name,text\n1.jpg,a cat\n"}, "d", "import folder d "),
    "split metadata": ({"d/train/metadata.jsonl": '{"file_name": "1.jpg"}'}, "d", "import folder d "),
    "predictions": ({"p.jsonl": json.dumps(EVALUATED)}, "p.jsonl", "holds predictions, not rows; `mi-fast score p"),
    "predicted": ({"p.jsonl": '{"id": 0, "prediction": "a", "logprob": -1}'}, "p.jsonl", "holds predictions"),
    "prompts": ({"p.jsonl": '{"instruction": 0, "prompt": "a"}'}, "p.jsonl", "holds rendered prompts"),
    "evaluation": ({"e/scores.json": "{}", "e/predictions.jsonl": ""}, "e", "`mi-fast report e`"),
    "run": ({"r/run.json": "{}"}, "r", "is a training run"),
    "columns": ({"a.json": '{"id": {"0": 1}, "target": {"0": 2}}'}, "a.json", 'columns, not rows.*orient="records"'),
    "picture": ({"my cat.jpg": PICTURE}, "my cat.jpg", "`mi-fast predict --image 'my cat.jpg' --instruction"),
    "pointer": ({"a.parquet": "version https://git-lfs.github.com/spec/v1\n"}, "a.parquet", "git lfs pull"),
    "sheet": ({"a.xlsx": b"PK\x03\x04\0"}, "a.xlsx", "save it as CSV"),
}


def refusal(path):
    """As `check` opens data, which lists other faults and goes on."""
    faults = []
    with pytest.raises(UserError) as raised:
        opened(path, report=faults.append)
    assert not faults
    assert "\n" not in str(raised.value)
    return raised


@pytest.mark.parametrize("case", CASES)
def test_the_line_says_what_it_is_and_what_takes_it(case, tmp_path, monkeypatch):
    files, given, message = CASES[case]
    monkeypatch.chdir(tmp_path)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert refusal((tmp_path / given).relative_to(tmp_path)).match(message)


def test_a_saved_dataset_and_an_archive_are_named(tmp_path):
    datasets.DatasetDict(train=datasets.Dataset.from_dict({"target": ["a"]})).save_to_disk(tmp_path / "d")
    for path in (tmp_path / "d", tmp_path / "d/train", *tmp_path.glob("d/train/*.arrow")):
        assert refusal(path).match("was written by `save_to_disk`.*to_parquet")
    (tmp_path / "d/train.jsonl").write_text('{"target": "exported beside it"}')
    assert len(opened(tmp_path / "d")) == 1
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("train.jsonl", "{}")
    assert refusal(tmp_path / "a.zip").match("is an archive")


def test_rows_that_only_resemble_these_are_rows(tmp_path):
    (tmp_path / "metadata.csv").write_text("BMI,file_name,prediction,logprob,id,target\n20,a.txt,b,-1,0,c\n")
    assert opened(tmp_path)[0].target.text == "c"
