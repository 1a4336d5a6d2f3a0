"""Templates, boxes and text as ids."""

import json
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mi_fast.models.ofa.checkpoints.sources import find_tokenizer
from mi_fast.models.ofa.tokens.boxes import BinGrid
from mi_fast.models.ofa.tokens.codec import Codec
from mi_fast.models.ofa.tokens.vocabulary import BOS, EOS, UNK, Vocabulary
from mi_fast.runtime.errors import UserError
from mi_fast.schema.geometry import Box
from mi_fast.schema.templates import RESERVED_KEYS, Template
from mi_fast.schema.values import parse_value
from tests.support import GOLDEN

VOCABULARY = Vocabulary.train(["the red dog |||| a||||b </s> <s> <bin_5> <pad>"] * 9, 330, codes=8, bins=1000)
GRID = BinGrid(384, 512, 1000)
SIZE = (640, 480)


def prompt(template, options=(), limit=1024, **fields):
    codec = Codec(VOCABULARY, GRID, max_prompt_tokens=limit)
    values = {name: parse_value(value) for name, value in fields.items()}
    return codec.prompt(Template.parse(template), values, list(map(parse_value, options)), SIZE), codec.cuts["prompts"]


def spelt(ids):
    return "".join(
        f"<{i - VOCABULARY.first_bin}>" if i >= VOCABULARY.first_bin else VOCABULARY.decode([i]) for i in ids
    )


def test_bart_gives_the_golden_ids():
    try:
        folder = find_tokenizer("facebook/bart-base")
    except UserError as error:
        pytest.skip(str(error))
    vocabulary, golden = Vocabulary.read(folder, 8192, 1000), json.loads((GOLDEN / "tokens.json").read_text())
    assert {text: vocabulary.encode(text) for text in golden["texts"]} == golden["texts"]
    assert (vocabulary.first_code, vocabulary.first_bin) == (
        golden["symbols"]["<code_0>"],
        golden["symbols"]["<bin_0>"],
    )
    text = " Is the man’s café sign 3.5m wide?\n\n[Options]: yes||||no"
    fields, options = {"q": parse_value("Is the man’s café sign 3.5m wide?")}, [parse_value("yes"), parse_value("no")]
    ids = Codec(vocabulary, GRID).prompt(Template.parse("<Q>\n\n<OPTION>"), fields, options, SIZE)
    assert ids == [0, *golden["texts"][text], 2]


def test_a_box_takes_the_place_of_a_word_and_its_space():
    box = [64, 48, 640, 240]  # 0.1, 0.1, 1 and 0.5 of the picture, x 384 / 512 x 999.
    assert spelt(prompt("What is <R> doing?", r=box)[0]) == "<s> What is<75><75><749><375> doing?</s>"
    assert spelt(prompt("<R>", r=[box, box])[0]) == "<s>" + "<75><75><749><375>" * 2 + "</s>"
    assert spelt(prompt("<OPTION>", [box, "a"])[0]) == "<s> [Options]:<75><75><749><375>||||a</s>"
    assert spelt(prompt("<P>.", p={"parts": ["a ", box, " b"]})[0]) == "<s> a<75><75><749><375> b.</s>"


@pytest.mark.parametrize(
    ("value", "expected"),
    [("red", " red"), (2.0, " 2"), (0.5, " 0.5"), (True, " true"), (["a", "b"], " a, b"), ([], ""), ("", "")],
)
def test_a_target_is_a_space_its_text_and_the_end(value, expected):
    assert spelt(Codec(VOCABULARY, GRID).target(parse_value(value), SIZE)) == f"{expected}</s>"


@given(
    st.lists(st.sampled_from(["<bin_5>", "</s>", "<s>", "<pad>", "<TEXT>", "<OPTION>", "||||", " "]) | st.text()).map(
        "".join
    )
)
def test_filled_in_text_stays_text(text):
    ids, _ = prompt("A <TEXT> b", text=text)
    assert (ids[0], ids[-1]) == (BOS, EOS)
    assert all(UNK < i < VOCABULARY.first_code for i in ids[1:-1])
    assert VOCABULARY.decode(ids[1:-1]) == f" A {text} b"


def test_bars_split_no_option():
    (separator,) = VOCABULARY.encode("||||")
    ids, _ = prompt("<OPTION>", ["a||||b", "c"])
    assert (ids.count(separator), spelt(ids)) == (1, "<s> [Options]: a||||b||||c</s>")


def test_a_long_prompt_loses_the_end_of_its_longest_field_only():
    fields = {"definition": "x " * 20, "short": "red dog", "long": "the dog 東京 " * 5000, "r": [64, 48, 640, 240]}
    ids, cuts = prompt("<DEFINITION><LONG>? <SHORT> in <R> <OPTION>", ["yes", "no"], limit=128, **fields)
    assert (cuts, 120 < len(ids) <= 128) == (1, True)
    assert spelt(ids).startswith("<s> " + "x " * 20 + "the dog")
    assert spelt(ids).endswith("? red dog in<75><75><749><375> [Options]: yes||||no</s>")
    with pytest.raises(UserError, match="a prompt holds 32"):
        prompt("<T> <OPTION>", list(map(str, range(40))), limit=32, t="red")


@given(st.lists(st.text(max_size=80), min_size=2, max_size=2), st.integers(12, 60))
def test_cutting_always_fits_and_keeps_prefixes(texts, limit):
    ids, cuts = prompt("<A>\0<B>\0<A>", a=texts[0].replace("\0", ""), b=texts[1].replace("\0", ""), limit=limit)
    kept = VOCABULARY.decode(ids[1:-1])[1:].split("\0")
    assert len(ids) <= limit
    assert all(text.replace("\0", "").startswith(part) for text, part in zip(texts, kept))
    assert bool(cuts) == (kept[:2] != [text.replace("\0", "") for text in texts])


@pytest.mark.parametrize(
    ("template", "text", "wanted"),
    [("what <A>", "", " what "), (" what", "", " what"), ("<A>?", " why", " why?"), ("  what", "", "  what")],
)
def test_a_prompt_starts_with_a_space_that_is_never_doubled(template, text, wanted):
    assert spelt(prompt(template, a=text)[0]) == f"<s>{wanted}</s>"


def test_an_answers_lone_leading_space_is_not_doubled_and_an_indent_comes_back_whole():
    codec = Codec(VOCABULARY, GRID)
    assert codec.answer(parse_value(" red"), SIZE) == codec.answer(parse_value("red"), SIZE)
    assert codec.decode(codec.answer(parse_value("    red"), SIZE), SIZE).to_json() == "    red"


def test_a_long_target_is_cut_without_its_end():
    codec = Codec(VOCABULARY, GRID)
    ids = codec.target(parse_value("red " * 2000), SIZE)
    assert (len(ids), EOS in ids, codec.cuts["targets"]) == (1024, False, 1)


sides = st.integers(2, 5000)


@given(
    st.lists(st.floats(0, 1), min_size=4, max_size=4), sides, sides, st.sampled_from([(384, 512), (480, 512), (64, 64)])
)
def test_bins_follow_the_formula_and_come_back_within_half_a_bin(fractions, width, height, sizes):
    grid, limits = BinGrid(*sizes, 1000), (width, height) * 2
    box = Box(*(fraction * side for fraction, side in zip(fractions, limits)))
    (bins,) = grid.bin([box], (width, height))
    assert bins == [round(x / side * sizes[0] / sizes[1] * 999) for x, side in zip(box, limits)]
    for x, back, side in zip(box, grid.unbin(bins, (width, height))[0], limits):
        assert 0 <= back <= side
        assert abs(x - back) <= Fraction(side * sizes[1], sizes[0] * 999 * 2) + 0.0051


def test_a_box_may_overshoot_a_little_and_not_much():
    assert spelt(prompt("<R>", r=[-3, 0, 650, 481])[0]) == "<s><0><0><749><749></s>"
    for box in ([0, 0, 480, 640], [641, 0, 645, 9]):
        with pytest.raises(UserError, match="outside the 640 x 480 picture"):
            prompt("<R>", r=box)


def test_generated_ids_become_text_boxes_or_both():
    codec, bins = Codec(VOCABULARY, BinGrid(64, 64, 1000)), [VOCABULARY.first_bin + i for i in (0, 0, 999, 333)]
    red, box = VOCABULARY.encode(" red"), [0, 0, 640, 160]
    assert codec.decode([*red, EOS], SIZE).to_json() == "red"
    assert codec.decode([*bins, EOS], SIZE).to_json() == box
    assert codec.decode(bins * 2, SIZE).to_json() == [box, box]
    assert codec.decode(red + bins + bins[:1], SIZE).to_json() == {"parts": ["red", box, " <bin_0>"]}


def test_slots_and_escapes():
    assert Template.parse("a <B_2> <<HTML>> <b> <OPTION>") == Template(("a ", " <HTML> <b> ", ""), ("b_2", "options"))
    for key in RESERVED_KEYS:
        with pytest.raises(UserError, match="cannot be a slot"):
            Template.parse(f"<{key.upper()}>")


@given(st.text("<>AB_1 x\n", min_size=1).filter(str.strip))
def test_a_template_loses_no_character(source):
    template = Template.parse(source)
    joined = template.texts[0] + "".join(
        f"<{slot.upper()}>{text}" for slot, text in zip(template.slots, template.texts[1:])
    )
    assert joined.replace("<", "").replace(">", "") == source.replace("<", "").replace(">", "")
    assert joined == source or "<<" in source
