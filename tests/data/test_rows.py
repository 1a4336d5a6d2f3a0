"""Rows as people save them, and the message for each kind of bad one."""

import base64
import csv
import gzip
import io
import json
import os
import tempfile
import unicodedata

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.dataset import open_dataset
from mi_fast.data.formats import MAX_LINE_BYTES
from mi_fast.data.instructions import Instructions
from mi_fast.data.row_settings import RowSettings
from mi_fast.data.rows import RowParser, decide_empty_lists
from mi_fast.data.splits import files_for
from mi_fast.runtime.errors import UserError
from tests.support import write_jsonl

ROWS = [
    {
        "instruction": 'Is "<TEXT>", in <REGION>?\n<OPTION>',
        "text": "café; 007",
        "image": "img/a.png",
        "region": [1, 2, 30, 40],
        "options": ["true", "false"],
        "target": "true",
    },
    {"instruction": "Count <TEXT> <OPTION>", "text": "[laughs]", "options": ["1", "2.5"], "target": "1"},
]
KEYS = list(ROWS[0])
JPEG = b"\xff\xd8\xff\xe0" + bytes(3000)
BASE64 = base64.b64encode(JPEG).decode()
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(delimiter=",", cell=json.dumps, header=KEYS):
    text = io.StringIO()
    rows = [[cell(v) if isinstance(v := row.get(key, ""), list) else v for key in KEYS] for row in ROWS]
    csv.writer(text, delimiter=delimiter).writerows([header, *rows, [""] * len(KEYS)])
    return text.getvalue()


def parquet(rows=ROWS):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


def changed(*changes):
    return "".join(json.dumps(row | change) + "\n" for row, change in zip(ROWS, changes))


VARIANTS = {
    "bom.jsonl": "\ufeff" + JSONL,
    "concatenated.jsonl": "".join("\ufeff" + line for line in JSONL.splitlines(keepends=True)),
    "crlf.jsonl": JSONL.replace("\n", "\r\n"),
    "blank.jsonl": "\n \n" + JSONL.replace("\n", "\n\n").rstrip(),
    "array.json": "\ufeff" + json.dumps(ROWS, indent=2),
    "array.jsonl": json.dumps(ROWS),
    "lines.json": JSONL,
    "zipped.jsonl.gz": gzip.compress(JSONL.encode()),
    "plain.csv": table(),
    "excel.CSV": "\ufeff" + table(";", header=[f" {key.title()}" for key in KEYS]),
    "spaced.csv": table().replace(",img", ", img").replace(",true", ", true"),
    "pandas.csv": table(cell=repr),
    "numpy.csv": table(cell=lambda items: str(np.array(items))),
    "tuples.csv": table(cell=lambda items: repr(tuple(items))),
    "scalars.csv": table(cell=lambda items: repr(list(np.array(items)))),
    "separator.csv": "sep=;\n" + table(";"),
    "plain.tsv": table("\t"),
    "table.parquet": parquet(),
    "typed.jsonl": changed({"options": [True, False], "target": True}, {"options": [1, 2.5], "target": 1.0}),
    "nulls.jsonl": changed({"references": None, "task": None}, {"image": None, "region": None}),
    "windows.jsonl": changed({"image": "img\\a.png"}, {"image": ""}),
    "xywh.jsonl": changed({"region": [1, 2, 29, 38], "box_format": "xywh"}, {}),
}


def rows_of(path, **options):
    return list(open_dataset(path, files_for(path, ["train"]), built_ins=BUILT_INS, **options))


def meaning(row):
    return row.templates, row.image, row.fields, row.options, row.target, row.references, row.output, row.metric


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", VARIANTS)
def test_each_way_of_saving_gives_the_same_rows(name, tmp_path):
    clean = rows_of(write(tmp_path / "clean.jsonl", JSONL))
    assert clean[0].fields["text"].text == "café; 007"
    assert clean[0].image.name == f"{tmp_path}/img/a.png"
    assert list(map(meaning, rows_of(write(tmp_path / name, VARIANTS[name])))) == list(map(meaning, clean))


@pytest.mark.parametrize(("name", "lines"), [("blank.jsonl", [3, 5]), ("array.json", [2, 18]), ("plain.csv", [2, 4])])
def test_rows_know_their_line(name, lines, tmp_path):
    path = write(tmp_path / name, VARIANTS[name])
    assert [row.place for row in rows_of(path)] == [f"{path}:{line}" for line in lines]


BAD_FILES = {
    "cut.jsonl": (JSONL + '{"instruction": "a', ":3: not valid JSON"),
    "pretty.jsonl": (json.dumps(ROWS[0], indent=1), ":1: not valid JSON.*one whole object"),
    "nan.jsonl": (changed({}, {"image": float("nan")}), ":2: .*write null for NaN"),
    "list.jsonl": (JSONL + "[1]\n", ":3: a row is a JSON object, not a list"),
    "latin.jsonl": (JSONL.encode("latin-1"), ":1: not UTF-8"),
    "wide.jsonl": (JSONL.encode("utf-16"), ":1: not UTF-8"),
    "latin.csv": (table().encode("latin-1"), ":3: not UTF-8"),
    "commas.csv": ("instruction,target\nHi, you,x\n", ":2: 3 cells under 2 column names"),
    "title.csv": ("Report,\ninstruction,target\n", ":2: 2 cells under 1 column names"),
    "quote.csv": ('instruction,target\na,b\n"Hi,x\nc,d\n', ":3: a quotation mark is unmatched"),
    "nul.csv": ("instruction,target\na,b\0\n", ":2: holds a NUL character"),
    "commas.tsv": ("instruction,target\na,b\n", ":1: the column names have no tabs"),
    "twice.csv": ("target,instruction,Target\n", ":1: the column 'target' is there twice"),
    "comma.json": (json.dumps(ROWS, indent=2)[:-2] + ",\n]", ":27: not a valid JSON array"),
    "half.jsonl": (JSONL + '{"instruction": "a \\ud83d", "target": "b"}', r":3: broken Unicode: \\ud83d is half of a"),
    "half.json": ('[\n{"instruction": "\\ud83d\\ude00"},\n{"instruction": "\\ude00"}]', ":3: broken Unicode"),
    "wide.json": (json.dumps(ROWS).encode("utf-16"), ":1: not UTF-8"),
    "bytes.parquet": (parquet([{"instruction": "a", "jpg": JPEG}]), ":1: .*no `image`, but 'jpg' holds the picture"),
    "headless.tsv": (f"1\t77\t{BASE64}\n", ":1: the file has no header.*--columns image=3,target=1"),
    "merged.csv": ('id,instruction,target\n1,a,"Fresh\n2,a,Exit\n3,a,12"\n', ":2: .*joins the rows up to line 4"),
    "merged.tsv": ('instruction\ttarget\nshort\na\t"Fresh\na\t12"\n', ":3: .*joins the rows up to line 4"),
    "shortened.csv": ("instruction,references\na,['x' 'y' ... 'z']\n", ":2: references: .* has lost items"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-9], ": not a whole gzip file"),
    "fake.jsonl.gz": (JSONL, ": not a whole gzip file"),
    "fake.parquet": (JSONL, ": not a readable Parquet file"),
    "empty.jsonl": ("\n", ": has no rows"),
    "deep.jsonl": ('{"a": ' + "[" * 100_000, ":1: the row is nested too deeply"),
    "long.jsonl.gz": (gzip.compress(b"x" * (MAX_LINE_BYTES + 9), 1), ":1: the line is longer than the limit"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_line_and_cause(name, tmp_path):
    content, message = BAD_FILES[name]
    with pytest.raises(UserError, match=f"{name}{message}"):
        rows_of(write(tmp_path / name, content))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"region": [30, 40, 10, 10]}, 'empty or inverted.*add "box_format": "xywh"'),
        ({"region": [5, 5, 5, 9], "box_format": "xyxy"}, r"empty or inverted: boxes are \[x0, y0, x1, y1\]$"),
        ({"region": [0.1, 0.2, 0.5, 1]}, "looks like fractions"),
        ({"region": [1, 2, 3]}, "has 3 numbers"),
        ({"region": ["n/a", 2, 30, 40]}, "has 3 numbers"),
        ({"region": "1, 2, 30, 40"}, "is text; write a box as a list"),
        ({"region": ["1", "2", "30", "40"]}, "is text; write a box as a list"),
        ({"options": None, "instruction": "Where?", "target": "[8, 6, 32, 24]"}, "target: .* is text; write a box"),
        ({"options": None, "instruction": "Where?", "target": "8.5,6,32,24"}, "target: .* is text; write a box"),
        ({"options": None, "instruction": "Hi", "target": "8 6 32 24", "box_format": "xywh"}, "is text; write a box"),
        ({"options": None, "instruction": "Hi", "references": ["[[1, 2, 3, 4], [1, 2, 5, 6]]"]}, "is text; write a"),
        (
            {"options": None, "instruction": "Hi", "target": None, "output": "boxes", "references": [[1, 2, 3, 4]] * 2},
            "for one answer of several boxes",
        ),
        ({"text": "(8, 6, 32, 24)"}, "text: .* is text; write a box"),
        ({"image": str(JPEG)}, "image: holds a picture's bytes as Python prints them"),
        ({"image": "x" * 200_000}, "image: expected one picture or the path of one file, not 'x{1,60}...$"),
        ({"region": {"x": 1}}, "region: .* is not text, a number, a box"),
        ({"target": "True"}, "not among the options .*did you mean 'true'"),
        ({"options": ["true", True]}, "'true' is there twice"),
        ({"options": "true, false"}, "options: expected a list"),
        ({"options": list(range(10_001))}, "the limit is 10,000"),
        ({"image": None}, "has a box and no `image`"),
        ({"image": None, "region": "left", "file": "a/b.JPG"}, "no `image`, but 'file' names a picture"),
        ({"image": ["a.png", "b.png"]}, "image: the row has 2 pictures, and a model takes one"),
        ({"text": None, "txet": "a"}, "slot <TEXT>, and the row has no 'text'; is it misspelt as 'txet'"),
        ({"target": None, "taget": "true"}, "unknown key 'taget'; did you mean 'target'"),
        ({"instruction": "Hi", "options": None, "option": ["true"]}, "did you mean 'options'"),
        ({"target": None, "output": "a dog"}, "the answer goes in `target`"),
        ({"instruction": "Is {text} there?"}, "has {text}, which is no slot; slots look like <TEXT>"),
        ({"instruction": "Is <text> there?"}, "has <text>, which is no slot"),
        ({"instruction": "Say <TARGET>"}, "<TARGET> cannot be a slot"),
        ({"instruction": None}, "needs an `instruction` or a `task`"),
        ({"instruction": None, "task": "image_captoin"}, "has no instructions.*did you mean 'image_caption'"),
        ({"metric": "box_f1"}, "box_f1 cannot score an output of text"),
        ({"output": "box"}, "has the output 'box', but its answer is of the kind 'text'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_row_is_refused_with_line_and_cause(change, message, tmp_path):
    with pytest.raises(UserError, match=f"rows.jsonl:2: .*{message}"):
        rows_of(write_jsonl(tmp_path / "rows.jsonl", [ROWS[0], ROWS[0] | change]))


@pytest.mark.parametrize(
    ("answer", "output", "metric"),
    [
        ({"target": "a"}, "text", "rouge_l"),
        ({"references": ["a", "b"]}, "text", "rouge_l"),
        ({"target": [1, 2, 3, 4]}, "box", "box_accuracy"),
        ({"target": []}, "boxes", "box_f1"),
        ({"target": 4, "options": [1, 2, 3, 4]}, "text", "accuracy"),
        ({"target": [1, 2, 3, 4], "options": [[1, 2, 3, 4], [2, 2, 3, 4]]}, "box", "accuracy"),
        ({"target": "a", "metric": "accuracy"}, "text", "accuracy"),
        ({"target": [1, 2, 3, 4], "task": "region_generation"}, "boxes", "box_f1"),
    ],
)
def test_output_and_metric_follow_from_the_task_or_the_answer(answer, output, metric, tmp_path):
    (row,) = rows_of(write_jsonl(tmp_path / "rows.jsonl", [{"instruction": "Hi", "image": "a.png"} | answer]))
    assert (row.output, row.metric) == (output, metric)


def test_the_nearest_wording_wins(tmp_path):
    row = {"task": "image_caption", "target": "a"}
    data = write_jsonl(tmp_path / "train/a.jsonl", [row, row | {"instruction": ["own"]}])

    def wording(**options):
        return [row.templates[0].texts[0] for row in rows_of(data, **options)]

    def given(text):
        return RowSettings(instructions=write(tmp_path / "mine.yaml", text))

    saved = {"saved": {"image_caption": ["saved"]}}
    assert len(rows_of(data)[0].templates) == 5
    assert wording(**saved) == ["saved", "own"]
    write(tmp_path / "instructions.yaml", "image_caption: beside")
    assert wording(**saved) == ["beside", "own"]
    assert wording(settings=given("image_caption: [given]"), **saved) == ["given", "own"]
    with pytest.raises(UserError, match=r"mine\.yaml:2: image_caption: .*quote one that holds a colon"):
        wording(settings=given("\nimage_caption:\n- Question: what"))
    (tmp_path / "instructions.yaml").unlink()
    with pytest.raises(UserError, match=r"mine\.yaml:1: no row has the task 'image_captions'; did you mean"):
        wording(settings=given("image_captions: [given]"))


def test_a_file_that_changes_under_a_run_is_noticed(tmp_path):
    path = write(tmp_path / "rows.jsonl", JSONL)
    dataset = open_dataset(path, [path], built_ins=BUILT_INS)
    os.utime(write(path, JSONL.replace("true", "TRUE")), ns=(0, 0))
    with pytest.raises(UserError, match=r"rows\.jsonl:1: the file changed"):
        dataset[0]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"photo": "IMG_1.HEIC"}, "names a picture"),
        ({"img": "12"}, "names a picture"),
        ({"data": {"image": "p.png"}}, "names a picture"),
        ({"files": [{"name": "p.jpg"}]}, "names a picture"),
        ({"url": "https://example.invalid/a.jpg?w=300"}, "is a picture's URL"),
        ({"image_url": "https://example.invalid/12"}, "is a picture's URL"),
        ({"content": BASE64}, "holds the picture itself"),
        ({"img": "a.jpg", "instruction": "What is in <IMG>?"}, "names a picture"),
    ],
)
def test_a_picture_under_another_key_is_never_replaced_by_a_black_one(fields, cause, tmp_path):
    with pytest.raises(UserError, match=f"no `image`, but '{next(iter(fields))}' {cause}"):
        rows_of(write_jsonl(tmp_path / "rows.jsonl", [{"instruction": "What?", "target": "b"} | fields]))


@pytest.mark.parametrize(
    "fields",
    [
        {"url": "https://example.invalid/wiki/Cat", "image_id": 7, "has_image": False},
        {"instruction": "What type of file is <NAME>?", "name": "a.jpg"},
        {"target": "[1, 2, 3, 4]"},
        {"image": "a.png", "target": "1,000,000,000"},
        {"image": "a.png", "target": "12 34 56 78"},
        {"image": "a.png", "target": "3, 1, 2, 4", "output": "text"},
        {"image": "a.png", "instruction": "Add <TERMS>", "terms": {"parts": ["[1, 2, 3, 4]"]}},
    ],
)
def test_text_that_only_resembles_a_picture_or_a_box_stays_text(fields, tmp_path):
    written = {"instruction": "What?", "target": "b"} | fields
    (row,) = rows_of(write_jsonl(tmp_path / "rows.jsonl", [written]))
    assert (row.output, row.target.text) == ("text", written["target"])


@pytest.mark.parametrize(
    ("others", "own", "output", "metric"),
    [
        (["blue"], {}, "text", "rouge_l"),
        ([1, 2, 30, 40], {}, "boxes", "box_f1"),
        (["blue"], {"metric": "accuracy"}, "text", "accuracy"),
        ([1, 2, 30, 40], {"metric": "rouge_l"}, "text", "rouge_l"),
        ([1, 2, 30, 40], {"image": None}, "text", "rouge_l"),
    ],
)
def test_an_empty_list_is_of_its_tasks_kind(others, own, output, metric, tmp_path):
    row = {"instruction": "Tags?", "image": "a.png", "target": []}
    records = [row | own, row, row | {"target": others}]
    in_memory = [RowParser(Instructions(BUILT_INS)).parse(record, "here", "", "rows") for record in records]
    decide_empty_lists(in_memory)
    for rows in (rows_of(write_jsonl(tmp_path / "rows.jsonl", records)), in_memory):
        assert (rows[0].output, rows[0].metric) == (output, metric)


@pytest.mark.parametrize(("on_disk", "written"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_file_is_found_in_either_unicode_form(on_disk, written, tmp_path):
    picture = write(tmp_path / unicodedata.normalize(on_disk, "café.jpg"), "")
    record = {"instruction": "Hi", "target": "a", "image": unicodedata.normalize(written, "café.jpg")}
    (row,) = rows_of(write_jsonl(tmp_path / "rows.jsonl", [record]))
    assert picture.samefile(row.image)


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda: open("/dev/full", "r+b", buffering=0))  # noqa: PTH123, SIM115
    with pytest.raises(OSError, match="No space left") as raised:
        rows_of(write(tmp_path / "rows.csv", table()))
    assert raised.value.filename == tempfile.gettempdir()
