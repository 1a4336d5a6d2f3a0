"""The rule that finds the answer in a chat model's text."""

import pytest

from mi_fast.evaluation.answer_rule.rule import find_answer
from mi_fast.metrics.accuracy import meant_options
from mi_fast.schema.values import parse_value
from tests.evaluation.helpers import score_file
from tests.support import write_jsonl

YES_NO = ["yes", "no", "not sure"]
ANIMALS = ["cat", "dog", "bird", "hot dog"]
LETTERS = ["A", "B", "C"]
TRUTH = ["True", "False"]
SENTENCES = ["He is not hungry.", "He is hungry.", "She left. He stayed, and ate."]


def chosen(text, options):
    """The same whichever option is right, and in whichever order they are."""
    answers = set()
    for listed in (options, options[::-1]):
        values = tuple(map(parse_value, listed))
        meant = meant_options(find_answer(parse_value(text), values[:1], values), values)
        answers.add(meant[0].text if meant else None)
    (answer,) = answers
    return answer


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("Yes\n\nThe image shows a tower with no blue block.", YES_NO, "yes"),
        ("No, there is no dog in the image.", YES_NO, "no"),
        ("**No**. The boxes do not touch.", YES_NO, "no"),
        ("No it is not", YES_NO, "no"),
        ("- yes", YES_NO, "yes"),
        ("Answer: No", YES_NO, "no"),
        ("There are no boxes, so the answer is no.", YES_NO, "no"),
        ("I am not sure.", YES_NO, "not sure"),
        ("Yes, there are no circles.", YES_NO, "yes"),
        ("<think>Yes? Or no.</think>\nNo.", YES_NO, "no"),
        ("Options: yes, no, not sure\nAnswer: yes", YES_NO, "yes"),
        ("Is the answer yes or no? The answer is yes.", YES_NO, "yes"),
        ('{"answer": "yes"}', YES_NO, "yes"),
        (r"It fits, so $\boxed{\text{yes}}$", YES_NO, "yes"),
        ("Answer: not sure.\n\nThe other options are:\n- no\n- not sure\n- yes\n\nThe reason", YES_NO, "not sure"),
        ("The options are yes and no. It is no.", YES_NO, "no"),
        ("Yes. It is so.", ["yes, it is so", "no, it is not so"], "yes, it is so"),
        ("No", ["yes, it is so", "no, it is not so"], "no, it is not so"),
        ("The image shows a cat on a sofa.", ANIMALS, "cat"),
        ("It's a hot dog.", ANIMALS, "hot dog"),
        ("It is not a dog but a cat.", ANIMALS, "cat"),
        ("It isn't a dog or a bird, it's a cat.", ANIMALS, "cat"),
        ("A cat, not a dog.", ANIMALS, "cat"),
        ("A cat rather than a dog", ANIMALS, "cat"),
        ("Cat\n\nIt is watching a bird.", ANIMALS, "cat"),
        ("Cat\n\nThere is no dog next to the cat.", ANIMALS, "cat"),
        ("It could be a dog or a cat. It has whiskers.\n\n**Final answer:** cat", ANIMALS, "cat"),
        ("Cat. The cat is not barking.", ANIMALS, "cat"),
        ("B) dog", ANIMALS, "dog"),
        ("Dog is wrong. The correct option is cat.", ANIMALS, "cat"),
        ("The answer is A because it is a cat.", LETTERS, "A"),
        ("B. A dog is in the picture.", LETTERS, "B"),
        ("The statement is false.", TRUTH, "False"),
        ("There are two dogs.", ["1", "2", "3"], "2"),
        ("It costs 1.5 dollars", ["1", "5", "1.5"], "1.5"),
        ("It is not humanitarian", ["humanitarian", "not_humanitarian"], "not_humanitarian"),
        ("The answer is: he is not hungry", SENTENCES, SENTENCES[0]),
        ("She left. He stayed, and ate. That is why.", SENTENCES, SENTENCES[2]),
        ("是。图中有一只猫。", ["是", "否"], "是"),
    ],
)
def test_an_answer_is_found(text, options, expected):
    assert chosen(text, options) == expected


@pytest.mark.parametrize(
    ("texts", "options"),
    [
        ("Yes or no|Yes and no.|yes/no|yes no|no yes|Yes, no|Yes. No.|Yes\nNo|- yes\n- no|Yes (or no)", YES_NO),
        ("Yes. Actually, no.|Yes, but maybe no|Yes, not sure|Yes. The answer is no.|Answer: yes\nAnswer: no", YES_NO),
        ("Yes if it is red, no otherwise|Yes. But it could be no.|Yes; no|The answer is yes or no.", YES_NO),
        ("There is no dog.|There is no|No dogs are here|Not yes|The answer is not yes.|Eyes|<think>Yes, it", YES_NO),
        ("Cat or dog|A cat, or possibly a dog|Either a cat or a dog.|Both a cat and a dog|A cat and a dog", ANIMALS),
        ("Cat. It could also be a dog.|Cat. Or a dog?|Cat. It is a dog.|Cat, I don't know, maybe a dog", ANIMALS),
        ("A cat or something else|The answer is cat, or perhaps dog.|Answer: cat\n\nIt might be a dog", ANIMALS),
        ("Not a cat|It isn’t a cat.|No cat is here|It's not a cat, dog, or bird.|Anything but a cat", ANIMALS),
        ("I don't think the answer is cat.|Cat is wrong.|Cat: no|Neither cat nor dog|Cat. It is not a cat.", ANIMALS),
        ("I cannot tell if it is a cat.|Is this a cat?|A category of dogma|The incorrect answer is cat", ANIMALS),
        ("It's not: cat|A cat isn't visible.|I doubt that it is a cat|A non-cat|Cat? No.", ANIMALS),
        ("Options: cat|Cat. The best options are cat and dog.|The options are:\n- cat\n- dog", ANIMALS),
        ("Yes, it is so. Maybe no.|Yes and no", ["yes, it is so", "no, it is not so"]),
        ("Yes. No wait.|Yes. On second thought, no.|Yes. I mean no.|Yes: 60%\nNo: 40%", YES_NO),
        ("Cat. Dog is also right.|Cat. No, a dog.|Cat. Sorry, I meant dog.|Cat. Well, probably a dog", ANIMALS),
        ("A cat it is not|Nothing like a cat|It lacks a cat|Cat. Cat is not correct.", ANIMALS),
        ("A or B|A, B|A cat is there|A and C are right", LETTERS),
        ("Not true|That is not true.|True or false|To see whether the statement is true, we must|Untrue", TRUTH),
        ("不是|是或否", ["是", "否"]),
    ],
)
def test_a_hedge_or_a_negation_is_never_credited(texts, options):
    assert {text: answer for text in texts.split("|") if (answer := chosen(text, options))} == {}


@pytest.mark.parametrize(
    ("text", "reference", "expected"),
    [
        ("Red\n\nThe car is red.", "blue", "Red"),
        ("Let me look. The answer is **42**. It is printed.", "7", "**42**."),
        ("Sure! Here is a caption:\n\nA dog on St. Mark's square. It runs.", "A cat.", "A dog on St. Mark's square."),
        ("One. Two. Three.", "First. Second.", "One. Two."),
        ("Answer: it\nis", "Answer: it\nis", "Answer: it\nis"),
        ("Yes, it is.", "no", "yes"),
        ("yes no", "no", ""),
    ],
)
def test_an_open_answer_is_cut_to_the_form_of_the_right_one(text, reference, expected):
    assert find_answer(parse_value(text), [parse_value(reference)], ()).text == expected


def test_boxes_on_two_regions_are_a_hedge():
    left, right = [0, 0, 10, 10], [20, 0, 30, 10]
    options = (parse_value(left), parse_value(right))
    assert not find_answer(parse_value([left, right]), options[:1], options).boxes
    assert find_answer(parse_value([left, [1, 1, 9, 9]]), options[:1], options).boxes


def lines(**extra):
    answers = ["Yes\n\nThe image shows a tower.", "yes", "Yes or no", "No."]
    return [
        {"task": "t", "id": number, "instruction": 0, "prediction": answer, "references": ["yes"]}
        | {"options": ["yes", "no"], **extra}
        for number, answer in enumerate(answers)
    ]


def test_the_strict_score_stays_beside_it_and_unmatched_answers_are_counted(tmp_path):
    scores = score_file(write_jsonl(tmp_path / "p.jsonl", lines()))
    task = scores["tasks"]["t"]
    assert (task["mean"], task["strict"]["mean"], task["unmatched"]) == (50, 25, 1)
    assert (scores["aggregate"], scores["strict_aggregate"]) == (50, 25)


def test_an_evaluation_that_names_no_rule_is_scored_as_in_the_paper(tmp_path):
    task = score_file(write_jsonl(tmp_path / "p.jsonl", lines(row=0, prompt="Is it?")))["tasks"]["t"]
    assert (task["mean"], task["strict"], task["unmatched"]) == (25, None, 2)


def test_a_hedge_earns_no_rouge(tmp_path):
    task = score_file(write_jsonl(tmp_path / "p.jsonl", lines(metric="rouge_l")[2:3]))["tasks"]["t"]
    assert (task["mean"], task["strict"]["mean"]) == (0, 50)
