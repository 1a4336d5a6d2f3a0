"""A conversation gives one row for each answer."""

import pytest

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.conversations import conversation_records, is_conversation, opening_of
from mi_fast.data.instructions import Instructions
from mi_fast.data.rows import RowParser
from mi_fast.runtime.errors import UserError
from tests.support import run_cli, write_jsonl


def said(*texts, keys=("role", "content"), roles=("user", "assistant")):
    return [dict(zip(keys, (roles[index % 2], text))) for index, text in enumerate(texts)]


def llava(*texts):
    return said(*texts, keys=("from", "value"), roles=("human", "gpt"))


def rows_of(record, needs_target=True):
    assert is_conversation(record)
    parser = RowParser(Instructions(BUILT_INS), needs_target=needs_target)
    return [parser.parse(each, "here", "", "chat") for each in conversation_records(record, needs_target=needs_target)]


def prompt_of(row):
    (template,) = row.templates
    fields = [row.fields[slot].text for slot in template.slots]
    return "".join(text + field for text, field in zip(template.texts, [*fields, ""]))


def asked(record, **keys):
    return [(prompt_of(row), row.target and row.target.text) for row in rows_of(record, **keys)]


TEXT = {"type": "text", "text": "What?"}


@pytest.mark.parametrize(
    "record",
    [
        {"image": "a.jpg", "conversations": llava("<image>\nWhat?", "A cat.")},
        {"image": ["a.jpg"], "conversations": llava("What?\n<image>", "A cat.")},
        {"images": ["a.jpg"], "messages": said("<image>What?", "A cat.")},
        {"images": ["a.jpg"], "messages": said([{"type": "image", "text": None}, TEXT], [TEXT | {"text": "A cat."}])},
        {"messages": said([TEXT, {"type": "image_url", "image_url": {"url": "a.jpg", "detail": "low"}}], "A cat.")},
        {"image": "a.jpg", "messages": said([{"type": "image", "image": "file://a.jpg"}, TEXT], "A cat.")},
        {"conversations": llava("Picture 1: <img>a.jpg</img>\nWhat?", "A cat.")},
        {"image": "a.jpg", "conversations": {"from": ["human", "gpt"], "value": ["What?", "A cat."]}},
        {"image": "a.jpg", "messages": '[{"user": "What?", "assistant": "A cat."}]'},
    ],
)
def test_every_spelling_gives_the_same_row(record):
    assert asked(record) == [("What?", "A cat.")]
    assert rows_of(record)[0].image.name == "a.jpg"


def test_earlier_turns_are_context():
    turns = [{"from": "system", "value": "Be brief."}, *llava("<image>\nWhat?", "A cat.", "Asleep?", "No.", "Why?")]
    record = {"id": 7, "image": "a.jpg", "conversations": turns}
    assert asked(record) == [
        ("Be brief.\n\nWhat?", "A cat."),
        ("Be brief.\n\nUser: What?\nAssistant: A cat.\nUser: Asleep?", "No."),
    ]
    assert [row.id for row in rows_of(record)] == ["7-1", "7-2"]
    assert {opening_of(row) for row in rows_of(record)} == {"User: What?"}
    ((prompt, target),) = asked(record, needs_target=False)
    assert (prompt.endswith("Assistant: No.\nUser: Why?"), target) == (True, None)


def test_answers_that_are_only_context():
    turns = [{"role": "assistant", "content": "Hello."}, *said("One?", "Wrong.", "Two?", 2)]
    turns[2]["weight"] = 0
    context = "Assistant: Hello.\nUser: One?\nAssistant: Wrong.\n"
    assert asked({"system": "Count.", "messages": turns}) == [(f"Count.\n\n{context}User: Two?", "2")]


def test_references_answer_the_last_question():
    (row,) = rows_of({"messages": said("What?"), "references": ["cat", "kitten"], "metric": "accuracy"})
    assert ([right.text for right in row.references], row.metric) == (["cat", "kitten"], "accuracy")


@pytest.mark.parametrize("text", ["Fill in <QUESTION> and <OPTION>, <<X>>, {id}", "[0.1, 0.2, 0.5, 0.6]", "b.jpg"])
def test_text_stays_text(text):
    assert asked({"id": 1, "image": "a.jpg", "messages": said(text, text)}) == [(text, text)]


def test_a_tag_that_is_talked_about_is_no_marker():
    assert asked({"messages": said("Is <image> SVG?", "<image> is.")}) == [("Is <image> SVG?", "<image> is.")]


def test_an_ordinary_row_may_have_such_a_field():
    assert not is_conversation({"instruction": "Sum up <MESSAGES>", "messages": ["a", "b"]})
    assert not is_conversation({"task": "t", "target": "a", "messages": said("a", "b")})


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"images": ["a.jpg", "b.jpg"], "messages": said("a", "b")}, "the row has 2 pictures, and a model takes one"),
        ({"image": "a.jpg", "messages": said([{"type": "image", "url": "b.jpg"}], "b")}, "has 2 pictures"),
        ({"messages": said("<image>\nWhat?", "b")}, "marks the place of a picture, and the row has none"),
        ({"img": "a.jpg", "messages": said("What?", "b")}, "'img' names a picture"),
        ({"video": "a.mp4", "messages": said("a", "b")}, "has 'video', which is not read"),
        ({"messages": said([{"type": "input_audio"}], "b")}, "turn 1: a part of the type 'input_audio'"),
        ({"messages": said("a", "b", roles=("user", "tool"))}, "messages: turn 2: the role 'tool'"),
        ({"messages": said("a", None)}, "turn 2: expected text"),
        ({"messages": said("a")}, "has no answer"),
        ({"messages": said(*["a" * 1000] * 1000)}, "pass the limit of 64 MB"),
    ],
)
def test_what_is_refused(record, cause):
    with pytest.raises(UserError, match=cause):
        rows_of(record)


def test_a_file_of_them_is_checked_line_by_line(squares, tmp_path, capsys):
    good = {"image": "img/0-0.png", "conversations": llava("<image>\nWhat?", "A square.", "Red?", "No.")}
    path = write_jsonl(tmp_path / "chat.jsonl", [good, good | {"image": ["img/0-0.png", "img/0-1.png"]}, good])
    status, out, _ = run_cli(capsys, "check", path, "--image-root", squares)
    assert status == 1
    assert "chat: 4 good rows, 4 with an image" in out
    assert f"{path}:2: the row has 2 pictures" in out
