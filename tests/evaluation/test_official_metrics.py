"""Each dataset's own metric, against its official library where that is installed, and on values worked out by hand."""

import random
import shutil
from statistics import fmean

import pytest

from mi_fast.metrics.cider import caption_tokens
from mi_fast.metrics.vqa_accuracy import vqa_form
from mi_fast.runtime.errors import UserError
from tests.evaluation.helpers import score_file
from tests.support import write_jsonl


@pytest.fixture
def scored(tmp_path):
    """Scores one task under one instruction."""

    def score(rows, **shared):
        lines = [{"task": "t", "id": number, "instruction": 0} | shared | row for number, row in enumerate(rows)]
        (task,) = score_file(write_jsonl(tmp_path / "p.jsonl", lines))["tasks"].values()
        return task

    return score


def means(task):
    return {score["metric"]: score["mean"] for score in (task, *task["others"])}


@pytest.mark.parametrize(("agreeing", "expected"), [(0, 0), (1, 30), (2, 60), (3, 90), (4, 100), (10, 100)])
def test_soft_accuracy_leaves_each_vote_out_in_turn(agreeing, expected, scored):
    votes = ["2 dogs"] * agreeing + ["cat"] * (10 - agreeing)
    task = scored([{"prediction": "The two dogs.", "references": votes}], metric="vqa_accuracy")
    assert task["mean"] == pytest.approx(expected)


# As VQA's evaluation code gives them.
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A T-shirt!", "t shirt"),
        ("t-shirt - red", "tshirt red"),
        ("1,000 t-shirts", "1000 tshirts"),
        ("3.5 ft.", "3.5 ft"),
        ("None", "0"),
        ("dont know", "don't know"),
        ("couldnt've", "couldn't've"),
        ("shell", "shell"),
        ("10:30", "10:30"),
        ("black/white\tcat", "black white cat"),
    ],
)
def test_vqa_normalisation(text, expected):
    assert vqa_form(text) == expected


def test_text_vqa_is_scored_against_its_commonest_answer(scored):
    votes = ["unanswerable"] + ["acme"] * 9
    answer = {"task": "text_vqa", "prediction": "unanswerable"}
    expected = pytest.approx({"rouge_l": 0, "vqa_accuracy": 30})
    assert means(scored([answer | {"references": ["acme"], "scoring": {"votes": votes}}])) == expected
    assert means(scored([answer | {"references": votes}])) == expected
    of_the_first_release = answer | {"references": ["acme", "unanswerable"]}
    assert means(scored([of_the_first_release])) == {"rouge_l": 0}


@pytest.mark.parametrize("metric", ["vqa_accuracy", "consistency", "mrr"])
def test_a_metric_says_what_it_lacks(metric, scored):
    with pytest.raises(UserError, match=f"p.jsonl:1: the metric {metric} needs"):
        scored([{"prediction": "a", "references": ["a"]}], metric=metric)


def test_cider_is_pycocoevalcaps(scored):
    official = pytest.importorskip("pycocoevalcap.cider.cider").Cider()
    draw = random.Random(0)
    words = ["a", "a", "the", "dog", "cat", "runs", "on", "grass", "red", "two"]

    def caption(shortest=1):
        return " ".join(draw.choices(words, k=draw.randrange(shortest, 14)))

    references = {row: [caption() for _ in range(draw.choice([1, 5]))] for row in range(60)}
    answers = {row: [caption(shortest=0) if row % 4 else references[row][0]] for row in references}
    expected, _ = official.compute_score(references, answers)
    rows = [{"prediction": answers[row][0], "references": references[row]} for row in references]
    assert scored(rows, metric="cider")["mean"] == pytest.approx(100 * expected)


CAPTIONS = {
    "A man's dog isn't on the T-shirt.": "a man 's dog is n't on the t-shirt",
    'Two signs: "Stop", and/or 3.5 mph!': "two signs stop and/or 3.5 mph",
    "The dogs' bowls... cannot be on St. Mark's, U.S.A.": "the dogs bowls can not be on st. mark 's u.s.a.",
    "A black & white clock at 10:30 -- 2 o'clock": "a black & white clock at 10:30 2 o'clock",
}


def test_captions_are_split_as_for_coco():
    assert {text: " ".join(caption_tokens(text)) for text in CAPTIONS} == CAPTIONS


def test_that_is_how_the_official_tokenizer_splits_them():
    tokenizer = pytest.importorskip("pycocoevalcap.tokenizer.ptbtokenizer").PTBTokenizer()
    if not shutil.which("java"):
        pytest.skip("the official tokenizer needs Java")
    split = tokenizer.tokenize({text: [{"caption": text}] for text in CAPTIONS})
    assert {text: tokens for text, (tokens,) in split.items()} == CAPTIONS


def test_consistency_counts_the_groups_that_are_wholly_right(scored):
    answers = {"a": "yyyy", "b": "yyyn", "c": "y", "d": "nn"}
    rows = [
        {"prediction": answer, "scoring": {"group": group}} for group, listed in answers.items() for answer in listed
    ]
    task = scored(rows, references=["y"], options=["y", "n"])
    assert means(task) == pytest.approx({"accuracy": 100 * 8 / 11, "consistency": 50})


def test_mrr_is_the_mean_reciprocal_rank(scored):
    task = scored([{"target_rank": rank} for rank in (1, 2, 100)], prediction="a", references=["a"])
    (mrr,) = task["others"]
    assert (mrr["metric"], mrr["decode"], mrr["mean"]) == ("mrr", "rank", pytest.approx(151 / 3))


def test_weighted_f1_and_classes_by_hand(scored):
    pairs = [("cat", "cat"), ("Cat.", "cat"), ("owl", "cat"), ("cat", "dog"), ("dog", "dog"), ("?", "dog")]
    rows = [{"prediction": answer, "references": [right]} for answer, right in pairs]
    task = scored(rows, options=["cat", "dog", "owl"], metric="weighted_f1")
    assert task["mean"] == pytest.approx(100 * (2 / 3 + 1 / 2) / 2)
    assert task["classes"]["dog"] == pytest.approx({"rows": 3, "precision": 100, "recall": 100 / 3, "f1": 50})
    assert task["classes"]["owl"] == {"rows": 0, "precision": 0, "recall": 0, "f1": 0}
    rows[0]["options"] = ["cat", "cow"]
    assert scored(rows, options=["cat", "dog", "owl"])["classes"] == {}


def test_weighted_f1_and_classes_are_scikit_learns(scored):
    official = pytest.importorskip("sklearn.metrics")
    draw = random.Random(0)
    classes = ["fire", "flood", "never right", "quake", "rare"]
    rights = draw.choices(classes, weights=[5, 3, 0, 2, 0.3], k=300)
    answers = [right if draw.random() < 0.5 else draw.choice([*classes, "???"]) for right in rights]
    rows = [{"prediction": answer, "references": [right]} for answer, right in zip(answers, rights)]
    task = scored(rows, options=classes, metric="weighted_f1")

    assert task["mean"] == pytest.approx(100 * official.f1_score(rights, answers, average="weighted"))
    by_class = zip(classes, *official.precision_recall_fscore_support(rights, answers, labels=classes, zero_division=0))
    for name, precision, recall, f1, count in by_class:
        expected = {"rows": count, "precision": 100 * precision, "recall": 100 * recall, "f1": 100 * f1}
        assert task["classes"][name] == pytest.approx(expected)


def test_box_map_by_hand(scored):
    left, right, wrong = [0, 0, 10, 10], [20, 0, 30, 10], [50, 50, 60, 60]

    def box_map(prediction):
        return means(scored([{"prediction": prediction, "references": [[left, right]]}]))["box_map"]

    assert box_map([left, right, wrong]) == 100
    assert box_map([wrong, left, right]) == pytest.approx(100 * 2 / 3)
    assert box_map([left]) == pytest.approx(100 * 51 / 101)
    assert box_map([[0, 0, 10, 7.2], [20, 0, 30, 7.2]]) == pytest.approx(50)
    assert box_map([]) == 0


def official_map(rows):
    """With a box's place in its list as its confidence, and the wrong ones first among boxes at one place."""
    coco = pytest.importorskip("pycocotools.coco")
    cocoeval = pytest.importorskip("pycocotools.cocoeval")

    def dataset(lists):
        annotations = [
            {"image_id": row, "category_id": 1, "bbox": [x0, y0, x1 - x0, y1 - y0], "score": -place}
            | {"id": 1 + 1000 * row + place, "area": 1, "iscrowd": 0}
            for row, boxes in enumerate(lists)
            for place, (x0, y0, x1, y1) in enumerate(boxes)
        ]
        made = coco.COCO()
        images = [{"id": row} for row in range(len(lists))]
        made.dataset = {"images": images, "categories": [{"id": 1}], "annotations": annotations}
        made.createIndex()
        return made

    wanted, found = dataset([row["references"][0] for row in rows]), dataset([row["prediction"] for row in rows])
    run = cocoeval.COCOeval(wanted, found, "bbox")
    run.params.areaRng, run.params.maxDets = run.params.areaRng[:1], [100]
    run.evaluate()
    by_threshold = []
    for threshold in range(10):
        for image in filter(None, run.evalImgs):
            image["dtScores"] = [-place - 0.5 * bool(hit) for place, hit in enumerate(image["dtMatches"][threshold])]
        run.accumulate()
        by_threshold.append(run.eval["precision"][threshold].mean())
    return 100 * fmean(by_threshold)


def test_box_map_is_pycocotools(scored):
    draw = random.Random(0)

    def box():
        x, y = draw.uniform(0, 40), draw.uniform(0, 40)
        return [x, y, x + draw.uniform(30, 60), y + draw.uniform(30, 60)]

    rows = []
    for _ in range(60):
        wanted = [box() for _ in range(draw.randrange(5))]
        found = [[side + draw.gauss(0, 2) for side in right] for right in wanted if draw.random() < 0.8]
        found += [box() for _ in range(draw.randrange(3))]
        rows.append({"prediction": draw.sample(found, len(found)), "references": [wanted]})
    assert scored(rows, metric="box_map")["mean"] == pytest.approx(official_map(rows))
