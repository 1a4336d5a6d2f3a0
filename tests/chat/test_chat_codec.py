"""Rows as the text of a chat, and a chat model's text as values."""

from typing import get_args

import pytest
from PIL import Image

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.instructions import Instructions
from mi_fast.data.rows import RowParser
from mi_fast.models.answerer import Wording
from mi_fast.models.chat.box_conventions import ConventionName
from mi_fast.models.chat.codec import ChatCodec, check_row
from mi_fast.runtime.errors import UserError

BOX = [20, 30, 100, 80]  # In 0-1000: 100, 300, 500, 800.
OTHER = [101, 1, 199, 33]


@pytest.fixture
def make_row(tmp_path):
    Image.new("RGB", (200, 100)).save(tmp_path / "a.png")
    parser = RowParser(Instructions(BUILT_INS, None, saved={}), None, task_names=False, needs_target=False)

    def make(instruction="Where?", **record):
        record = {"image": "a.png", "instruction": instruction, **record}
        return parser.parse(record, "rows:1", folder=str(tmp_path), unnamed_task="rows")

    return make


def prompt(row, convention=None):
    return ChatCodec(convention).prompt(row, Wording(row.templates[0], row.options))


def test_a_plain_question_is_left_as_it_is(make_row):
    assert prompt(make_row("Say <TEXT>\n", text="[1, 2] <b>", image=None)) == "Say [1, 2] <b>\n"


def test_options_are_listed_on_lines_of_their_own(make_row):
    row = make_row("Pick from <OPTION> the best.", options=["red", "blue\n- green"])
    assert prompt(row) == (
        "Pick from\nOptions:\n- red\n- blue\n  - green\nthe best.\n"
        "Answer with one of the options, exactly as it is written."
    )


@pytest.mark.parametrize(
    ("convention", "written", "stated"),
    [
        ("0-1000", "[100, 300, 500, 800]", "[xmin, ymin, xmax, ymax], with coordinates from 0 to 1000"),
        ("0-1000-yx", "[300, 100, 800, 500]", "[ymin, xmin, ymax, xmax], with coordinates from 0 to 1000"),
        ("0-100", "[10.0, 30.0, 50.0, 80.0]", "from 0 to 100 "),
        ("fractions", "[0.100, 0.300, 0.500, 0.800]", "from 0 to 1 "),
        ("pixels", "[20, 30, 100, 80]", "pixels of the 200 x 100 image"),
    ],
)
def test_the_convention_is_stated_where_a_box_is_shown_or_asked_for(make_row, convention, written, stated):
    shown = prompt(make_row("What is at <REGION>?", region=BOX), convention)
    assert shown.startswith(f"What is at {written}?\n")
    assert stated in shown
    assert stated in prompt(make_row(output="box"), convention)


@pytest.mark.parametrize("convention", get_args(ConventionName))
@pytest.mark.parametrize(
    "record",
    [
        {"target": BOX},
        {"target": [BOX, OTHER]},
        {"target": [BOX], "output": "boxes"},
        {"target": [], "output": "boxes"},
        {"target": [20.37, 30.11, 99.93, 80.01], "options": [OTHER, [20.37, 30.11, 99.93, 80.01]]},
        {"target": {"parts": ["left of ", [20.37, 30.11, 99.93, 80.01], "."]}},
        {"target": "[1, 2, 3, 4] is a list"},
    ],
)
def test_a_target_is_read_back_as_itself(make_row, convention, record):
    row = make_row(**record)
    codec = ChatCodec(convention)
    assert codec.read(row, codec.answer(row, row.target)) == row.target


@pytest.mark.parametrize(
    "text",
    [
        "The 2 dogs are at [100, 300, 500, 800].",
        '```json\n[\n\t{"bbox_2d": [100, 300, 500, 800], "label": "dog 1"}\n]\n```',
        "<|box_start|>(100,300),(500,800)<|box_end|>",
        "<ref>dog</ref><box>[[100, 300, 500, 800]]</box>",
        "<box>100 300 500 800</box>",
        "[[100, 300], [500, 800]]",
        "From the top-left corner (100, 300) to the bottom-right corner (500, 800).",
        "100, 300, 500, 800",
        "[0.1, 0.3, 0.5, 0.8]",
        "Box: 100 300 500 800.",
        '{"id": 1, "y_min": 300, "x_min": 100, "y_max": 800, "x_max": 500}',
        "- **x1**: 100\n- **y1**: 300\n- **x2**: 500\n- **y2**: 800",
        "x=100, y=300, width=400, height=500",
        "dog<loc_100><loc_300><loc_500><loc_800>",
        "<think>Perhaps [1, 2, 3, 4]?</think>[100, 300, 500, 800]",
        "The man at [505, 10, 995, 330] holds the thing at [100, 300, 500, 800].",
    ],
)
def test_a_box_is_found_as_models_write_it(make_row, text):
    row = make_row("What does <REGION> hold?", region=OTHER, output="box")
    assert ChatCodec().read(row, text).to_json() == BOX


def test_a_box_far_outside_the_picture_is_clipped_and_mentioned_once(make_row, capsys):
    codec = ChatCodec("pixels")
    for _ in range(2):
        assert codec.read(make_row(output="box"), "[100, 30, 500, 800]").to_json() == [100, 30, 200, 100]
    assert capsys.readouterr().err.count("--box-convention") == 1


def test_location_tokens_keep_their_own_convention(make_row):
    found = ChatCodec("pixels").read(make_row(output="box"), "<loc0256><loc0512><loc0768><loc1023> dog")
    assert found.to_json() == [100, 25, 199.8, 75]


@pytest.mark.parametrize("text", ["I see no dog.", "[1, 2, 3]", "[1, 2, 3, 4, 5]", "[100, 300, 500, 8", "1 " * 50_000])
def test_text_without_a_box_stays_text(make_row, text):
    assert ChatCodec().read(make_row(output="box"), text).to_json() == text.strip()


def test_a_hedge_between_boxes_is_no_choice(make_row):
    row = make_row("Which?\n<OPTION>", options=[BOX, OTHER])
    assert ChatCodec().read(row, "[100, 300, 500, 800] or [505, 10, 995, 330]").kind == "text"


def test_what_no_chat_can_hold_is_refused_with_its_place(make_row):
    with pytest.raises(UserError, match=r"rows:1: .*only OFA"):
        check_row(make_row("Like <OTHER>?", other={"image": "a.png"}))
    with pytest.raises(UserError, match=r"rows:1: the box .* lies outside"):
        prompt(make_row("At <REGION>?", region=[300, 300, 400, 400]))
