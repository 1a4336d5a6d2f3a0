"""Metrics and their summaries, on values worked out on paper."""

import json
import random

import pytest
from rouge_score.rouge_scorer import RougeScorer

from mi_fast.metrics.registry import METRICS
from mi_fast.runtime.errors import UserError
from mi_fast.schema.values import parse_value
from tests.evaluation.helpers import score_file
from tests.support import run_cli, write_jsonl

LEFT, RIGHT, WIDE = [0, 0, 10, 10], [20, 0, 30, 10], [0, 0, 20, 10]


@pytest.mark.parametrize(
    ("metric", "prediction", "references", "options", "expected"),
    [
        ("accuracy", " Yes.", ["no", "yes"], [], 1),
        ("accuracy", "the dog", ["dog"], [], 1),
        ("accuracy", "the dog", ["dog"], ["dog", "cat"], 0),
        ("accuracy", "Not  sure!", ["not sure"], ["yes", "not sure"], 1),
        ("accuracy", "-1", ["1"], ["1", "-1"], 0),
        ("accuracy", "", ["?"], [], 0),
        ("accuracy", 2.0, ["2"], [], 1),
        ("accuracy", [9, 0, 20, 9], [LEFT], [RIGHT, LEFT], 1),
        ("accuracy", [9, 0, 25, 9], [LEFT], [LEFT, RIGHT], 0),
        ("accuracy", [11, 0, 19, 9], [LEFT], [LEFT, RIGHT], 0),
        ("accuracy", "left", [LEFT], [LEFT, RIGHT], 0),
        ("rouge_l", "The dogs were running", ["cat", "a dog runs"], [], 2 * (2 / 4) * (2 / 3) / (2 / 4 + 2 / 3)),
        ("rouge_l", "b a", ["a b"], [], 0.5),
        ("rouge_l", "", ["a"], [], 0),
        ("rouge_l", "一只猫", ["一只猫"], [], 1),
        ("rouge_l", "Кошка спит.", ["кошка спит"], [], 1),
        ("rouge_l", "3只狗在跑", ["3只猫在睡觉"], [], 2 * 3 / (5 + 6)),
        ("rouge_l", "mà", ["mẹ"], [], 0),
        ("rouge_l", "cafe\u0301", ["café"], [], 1),
        ("rouge_l", "बिल्ली सोती", ["बिल्ली खाती"], [], 0.5),
        ("rouge_l", "แมวนอน", ["แมวกิน"], [], 2 * 4 / (6 + 5)),
        ("rouge_l", "👍", ["👍"], [], 1),
        ("rouge_l", "it’s — a “dog”", ["it's a dog"], [], 1),
        ("rouge_l", "", [[]], [], 1),
        ("rouge_l", "red", [[]], [], 0),
        ("box_accuracy", WIDE, [LEFT], [], 1),
        ("box_accuracy", [0, 0, 20.1, 10], [LEFT], [], 0),
        ("box_accuracy", "here", [LEFT], [], 0),
        ("box_f1", [LEFT, LEFT, RIGHT], [[LEFT, RIGHT]], [], 0.8),
        ("box_f1", [WIDE, LEFT], [[LEFT, [10, 0, 20, 10]]], [], 1),
        ("box_f1", [], [[]], [], 1),
        ("box_f1", [], [[LEFT]], [], 0),
        ("box_f1", LEFT, [[]], [], 0),
        ("box_f1", "a dog", [[]], [], 0),
    ],
)
def test_one_prediction(metric, prediction, references, options, expected):
    values = [list(map(parse_value, values)) for values in (references, options)]
    assert METRICS[metric].score(parse_value(prediction), *values) == pytest.approx(expected)


def accuracy(prediction, reference, options=()):
    return METRICS["accuracy"].score(parse_value(prediction), [parse_value(reference)], list(map(parse_value, options)))


@pytest.mark.parametrize(
    "pair",
    [
        *("2.0|2", "2.50|2.5", ".5|0.5", "1,000|1000", "+5|5", "−5|-5", "5.|5", "２|2", "two|2", "100.0|100"),
        *("猫。|猫", "don’t|don't", "cafe\u0301|café", "STRASSE|straße", "«oui»|oui", "¿sí?|sí", "**B**|b"),
        *("t-shirt|tshirt", "covid-19|covid19", "U.S.A.|usa", "the cat|cat", "A dog.|the dog", "(a)|A", "?|?"),
    ],
)
def test_accuracy_sees_past_spelling(pair):
    a, b = pair.split("|")
    assert accuracy(a, b) == accuracy(b, a) == 1


@pytest.mark.parametrize(
    "pair",
    [
        *("15|1.5", "1.25|12.5", "5|-5", "12|1/2", "1230|12:30", "34|3-4", "1,5|15", ".5|5", "10²|102", "007|7"),
        *("100|1", "10.0|1", "$5|€5", "-$5|$5", "5%|5", "c++|C", "C#|C", "A-|A", "A+|A-", "ab-|ab", "x<1|x>1"),
        *("A|the", "A, B|B", "A B|B", "vitamin A|vitamin", "si|sí", "?|!"),
    ],
)
def test_accuracy_keeps_what_changes_the_meaning(pair):
    a, b = pair.split("|")
    assert accuracy(a, b) == accuracy(b, a) == 0


@pytest.mark.parametrize(
    ("prediction", "reference", "options", "expected"),
    [
        ("c++", "C", ["C", "C++"], 0),
        ("-1.", "1", ["-1", "1"], 0),
        ("a-", "A+", ["A+", "A-", "A"], 0),
        ("Yes", "yes", ["Yes", "No"], 1),
        ("us", "US", ["US", "us"], 0),
        ("e.g", "eg", ["eg", "e.g."], 0),
        ("E.G.", "e.g.", ["eg", "e.g."], 1),
    ],
)
def test_an_answer_that_may_be_a_wrong_option_is_wrong(prediction, reference, options, expected):
    assert accuracy(prediction, reference, options) == expected


def test_rouge_l_is_the_librarys():
    words, draw = (
        ["The", "dogs", "was", "running,", "ran", "3.5m", "cafe", "it's", "skies", "sky", "_"],
        random.Random(0),
    )
    scorer = RougeScorer(["rougeL"], use_stemmer=True)
    for _ in range(200):
        a, b = (" ".join(draw.choices(words, k=draw.randrange(9))) for _ in range(2))
        assert METRICS["rouge_l"].score(parse_value(a), [parse_value(b)], []) == scorer.score(b, a)["rougeL"].fmeasure


def lines(task, right_by_instruction, rows=4, **extra):
    return [
        {
            "task": task,
            "id": row,
            "instruction": index,
            "prediction": "yes" if row < right else "no",
            "references": ["yes"],
        }
        | extra
        for index, right in enumerate(right_by_instruction)
        for row in range(rows)
    ]


def test_tasks_aggregates_and_sensitivity(tmp_path, capsys):
    predictions = [
        *lines("visual_nli", [1, 2, 3], options=["yes", "no"], ranked="yes"),
        *lines("never", [0, 0], metric="accuracy"),
        *lines("single", [4], metric="rouge_l"),
        *lines("task005_text", [1]),
    ]
    path = write_jsonl(tmp_path / "p.jsonl", predictions)
    scores = json.loads(run_cli(capsys, "score", path, "--json")[1])
    task = scores["tasks"]["visual_nli"]
    summary = {
        "metric": "accuracy",
        "decode": "free",
        "per_instruction": [25, 50, 75],
        "max": 75,
        "mean": 50,
        "std": 25,
    }
    assert task.items() >= summary.items()
    assert task["agreement"] == pytest.approx(100 * (1 + 1 / 3 + 1 / 3 + 1) / 4)
    assert [(other["decode"], other["mean"]) for other in task["others"]] == [("rank", 100)]
    assert scores["tasks"]["single"]["std"] is None
    assert (scores["aggregate"], scores["text_aggregate"], scores["sensitivity"]) == (50, 25, (50 + 0) / 2)
    assert scores["aggregate_max"] == pytest.approx(175 / 3)
    random.Random(0).shuffle(predictions)
    assert score_file(write_jsonl(path, predictions)).items() <= scores.items()
    assert "visual_nli" in run_cli(capsys, "score", path)[1]


def test_the_interval_is_the_binomials(tmp_path):
    scores = score_file(write_jsonl(tmp_path / "p.jsonl", lines("t", [200], rows=400, metric="accuracy")))
    assert scores["tasks"]["t"]["interval"] == pytest.approx([50 - 1.96 * 2.5, 50 + 1.96 * 2.5], abs=0.7)


def test_commonsense_vqa_has_two_metrics(tmp_path):
    task = score_file(write_jsonl(tmp_path / "p.jsonl", lines("commonsense_VQA", [4], prediction="yes sir")))["tasks"][
        "commonsense_VQA"
    ]
    assert [(result["metric"], round(result["mean"], 1)) for result in (task, *task["others"])] == [
        ("rouge_l", 66.7),
        ("accuracy", 0),
    ]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (None, ": the task t has no line for id '3' under instruction 1"),
        ({"id": 2}, ":8: a second line for id 2, instruction 1"),
        ({"prediction": None, "predictoin": "a"}, ":8: the line has no 'prediction'; is it misspelt as 'predictoin'"),
        ({"instruction": "Is it?"}, ":8: instruction is the template's index"),
        ({"metric": "accuracy"}, ":8: its metric, .* differs from that at .*:1"),
        ({"metric": "bleu"}, ":8: metric is one of"),
        ({"references": ["[0, 0, 10, 10]"]}, ":8: references: .* is text; write a box as four numbers"),
        ({"references": [[9, 9, 5, 5]]}, ':8: references: .*inverted.*add "box_format": "xywh"'),
        ({"references": []}, ":8: references is empty"),
        ({"references": LEFT, "prediction": LEFT}, r":8: references is a list of right answers, so one box is \[\["),
    ],
)
def test_a_file_that_would_give_a_wrong_score_is_refused(last, message, tmp_path):
    *good, final = lines("t", [1, 2])
    with pytest.raises(UserError, match=f"p.jsonl{message}"):
        score_file(write_jsonl(tmp_path / "p.jsonl", good + ([final | last] if last else [])))


def scored(tmp_path, *pairs, **extra):
    """Scores one task of (prediction, references) pairs."""
    predictions = [
        {"task": "t", "id": index, "instruction": 0, "prediction": prediction, "references": references} | extra
        for index, (prediction, references) in enumerate(pairs)
    ]
    return score_file(write_jsonl(tmp_path / "p.jsonl", predictions))["tasks"]["t"]


@pytest.mark.parametrize("text", ["[8, 6, 32, 24]", "(8, 6, 32, 24)", "8 6 32 24", " [[8.0, 6, 32, 24]]\n"])
def test_a_box_that_a_model_wrote_as_text_is_read(text, tmp_path):
    task = scored(tmp_path, (text, [[8, 6, 32, 24]]), ("on the left", [[8, 6, 32, 24]]))
    assert (task["mean"], task["without_box"]) == (50, 1)


def test_boxes_in_another_frame_are_converted_or_refused(tmp_path):
    xywh, corners = [100, 100, 50, 50], [100, 100, 150, 150]
    assert scored(tmp_path, (xywh, [xywh]), box_format="xywh")["mean"] == 100
    fractions = [0.1, 0.1, 0.5, 0.5]
    assert scored(tmp_path, (fractions, [fractions]))["mean"] == 100
    with pytest.raises(UserError, match=r"p.jsonl:1: 1 of this task's 1 predicted boxes look like \[x, y, width"):
        scored(tmp_path, (xywh, [corners]))
    with pytest.raises(UserError, match="fractions against pixels"):
        scored(tmp_path, (fractions, [corners]))
    assert scored(tmp_path, (fractions, [corners]), (xywh, [corners]), *[(corners, [corners])] * 2)["mean"] == 50
    assert scored(tmp_path, (fractions, [corners]), row=0, prompt="Where?")["mean"] == 0, "evaluate's own are sound"


@pytest.mark.parametrize(("answer", "metric"), [(LEFT, "box_f1"), (["red", "blue"], "rouge_l")])
def test_an_empty_list_is_scored_with_its_task(answer, metric, tmp_path):
    task = scored(tmp_path, ([], [[]]), (answer, [answer]), (answer, [[]]), (answer, [answer]))
    assert (task["metric"], task["mean"]) == (metric, 75)


@pytest.mark.parametrize(("prediction", "extra"), [([LEFT], {"metric": "box_f1"}), ([LEFT, RIGHT], {})])
def test_two_boxes_that_may_be_one_answer_or_two_are_refused(prediction, extra, tmp_path):
    with pytest.raises(UserError, match=r"write \[\[box, box\]\] for one answer"):
        scored(tmp_path, (prediction, [LEFT, RIGHT]), **extra)
    assert scored(tmp_path, ([LEFT, RIGHT], [[LEFT, RIGHT]]), **extra)["mean"] == 100
    assert scored(tmp_path, (LEFT, [LEFT, RIGHT]))["mean"] == 100


def test_predictions_in_a_table(tmp_path):
    path = tmp_path / "p.csv"
    path.write_text("task,id,instruction,prediction,references\nt,0,0,box,['box' 'crate']\nt,1,0,,red\n")
    assert score_file(path)["aggregate"] == 50
    path.write_text("task,id,instruction,answer,references\nt,0,0,red,red\n")
    with pytest.raises(UserError, match=r"p\.csv:2: the line has no 'prediction'"):
        score_file(path)


def test_only_natural_instructions_leaves_the_aggregate(tmp_path):
    predictions = [
        *lines("task1_colour", [4]),
        *lines("task001_colour", [4], image="a.png"),
        *lines("task002_mine", [4], text_task=False),
        *lines("task003_text", [0]),
        *lines("task4_text", [0], text_task=True),
    ]
    scores = score_file(write_jsonl(tmp_path / "p.jsonl", predictions))
    assert scores["text_tasks"] == ["task003_text", "task4_text"]
    assert (scores["aggregate"], scores["text_aggregate"]) == (100, 0)


def test_answers_that_were_cut_are_counted(tmp_path, capsys):
    path = write_jsonl(tmp_path / "p.jsonl", [*lines("long", [4], truncated=True), *lines("short", [4])])
    assert [task["truncated"] for task in score_file(path)["tasks"].values()] == [4, 0]
    assert "4 answers (4 in long) reached the length limit" in run_cli(capsys, "score", path)[2]
