"""A model that explains itself, through `evaluate`; and its bare answers, through `score --data`."""

import json
import shutil
import subprocess
from itertools import islice

import numpy as np
import pytest

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.dataset import open_dataset
from mi_fast.data.pictures import open_picture
from mi_fast.evaluation.evaluate import Evaluation, select_rows
from mi_fast.models.answerer import Answer, Answerer
from mi_fast.models.chat.codec import ChatCodec
from mi_fast.models.decoding import Decoding
from mi_fast.runtime.errors import UserError, located
from mi_fast.runtime.ranks import Ranks
from mi_fast.schema.values import Value
from tests.processes import MI_FAST_WITHOUT_TORCH
from tests.support import read_jsonl, run_cli, write_jsonl

BARE_KEYS = ("task", "id", "instruction", "prediction")


class Talker(Answerer):
    """Knows every answer, and says more. It ranks shorter options higher."""

    is_chat = True

    def __init__(self, convention=None):
        self.codec = ChatCodec(convention)

    def written_prompt(self, row, wording):
        return Value("text", (self.codec.prompt(row, wording),))

    def answer_length(self, text, boxes):
        return 1

    def answer(self, requests, decoding):
        for request in requests:
            row = request.row
            text = f"{self.codec.answer(row, row.target)}\n\nThe image shows a square."
            answer = Answer(
                value=self.codec.read(row, text) if request.generate else None,
                text=text,
                option_logprobs=-np.array([len(option.text) for option in row.options]) if request.rank else None,
            )
            yield request, [answer] * len(request.wordings)


def evaluate(data, output, answerer=None, cap=None, overwrite=False, **model):
    import torch

    dataset = open_dataset(data, [data], built_ins=BUILT_INS)
    evaluation = Evaluation(dataset, select_rows(dataset, None, cap, 0))
    model |= {"name": "talker", "fingerprint": "t"}
    ranks = Ranks(torch.device("cpu"))
    return evaluation.run(answerer or Talker(), output, Decoding("free"), model, ranks, overwrite=overwrite).to_json()


@pytest.fixture
def data(squares, tmp_path):
    return shutil.copytree(squares, tmp_path / "data") / "test.jsonl"


def bare_lines(folder):
    """As another program would write them, with boxes in the model's own text."""
    return [
        {key: line[key] for key in BARE_KEYS} | {"prediction": line.get("raw", line["prediction"])}
        for line in read_jsonl(folder / "predictions.jsonl")
    ]


def scored(capsys, *arguments):
    status, output, error = run_cli(capsys, "score", *arguments, "--json")
    assert status == 0, error
    return json.loads(output)


def refusal(capsys, *arguments):
    status, _, error = run_cli(capsys, *arguments)
    assert status == 1
    return error


def test_its_answers_are_found_and_its_text_is_kept(data, tmp_path, capsys):
    scores = evaluate(data, tmp_path / "e")
    assert scores["aggregate"] == 100
    assert scores["tasks"]["colour"]["strict"]["mean"] == 0
    by_task = {line["task"]: line for line in read_jsonl(tmp_path / "e/predictions.jsonl")}
    assert by_task["colour"]["prediction"] == f"{by_task['colour']['answer']}\n\nThe image shows a square."
    assert by_task["find"]["raw"].endswith("a square.")

    for path in ("e", "e/predictions.jsonl", "e/scores.json"):
        assert scored(capsys, tmp_path / path) == scores
    assert scored(capsys, tmp_path / "e", "--data", data) == scores
    assert scored(capsys, tmp_path / "e", "--answer-rule", "strict")["aggregate"] == scores["strict_aggregate"]


def test_a_model_that_is_no_chat_model_keeps_the_papers_protocol(data, tmp_path):
    plain = Talker()
    plain.is_chat = False
    colour = evaluate(data, tmp_path / "e", plain)["tasks"]["colour"]
    assert (colour["mean"], colour["strict"], colour["unmatched"]) == (0, None, 8)


def test_a_sample_says_so(data, tmp_path, capsys):
    task = evaluate(data, tmp_path / "e", cap=3)["tasks"]["find"]
    assert (task["rows"], task["rows_in_data"], task["coverage"]) == (3, 4, "part")
    assert "3 of 4" in run_cli(capsys, "score", tmp_path / "e")[1]
    bare = write_jsonl(tmp_path / "bare.jsonl", bare_lines(tmp_path / "e"))
    assert scored(capsys, bare, "--data", data, "--max-rows-per-task", 3)["tasks"]["find"] == task


def test_candidates_are_ranked_and_not_shown(tmp_path):
    candidates = ["a very long one", "no", "yes"]
    rows = [{"instruction": "Well?", "target": right, "scoring": {"candidates": candidates}} for right in candidates]
    task = evaluate(write_jsonl(tmp_path / "talk.jsonl", rows), tmp_path / "e")["tasks"]["talk"]
    lines = read_jsonl(tmp_path / "e/predictions.jsonl")
    assert [(line["prompt"], line["target_rank"]) for line in lines] == [("Well?", 3), ("Well?", 1), ("Well?", 2)]
    assert [(other["metric"], other["mean"]) for other in task["others"]] == [("mrr", pytest.approx(100 * 11 / 18))]


def test_an_unreadable_picture_is_named_and_costs_no_finished_work(data, tmp_path, capsys):
    class Looker(Talker):
        def answer(self, requests, decoding):
            for request in requests:
                if request.row.image:
                    with located(request.row.place):
                        open_picture(request.row.image)
                yield from super().answer([request], decoding)

    evaluate(data, tmp_path / "whole")
    dataset = open_dataset(data, [data], built_ins=BUILT_INS)
    with_picture = np.array([index for index, row in enumerate(dataset) if row.image])
    last = dataset[int(with_picture[dataset.image_keys(with_picture).argmax()])]
    picture = data.parent / last.image.name
    content = picture.read_bytes()
    picture.write_bytes(b"no picture")
    with pytest.raises(UserError, match=rf"{last.place}: image .*{picture.name}: .* \d+ finished rows kept"):
        evaluate(data, tmp_path / "e", Looker())
    picture.write_bytes(content)
    evaluate(data, tmp_path / "e", Looker())
    assert "Resuming the evaluation" in capsys.readouterr().err
    assert read_jsonl(tmp_path / "e/predictions.jsonl") == read_jsonl(tmp_path / "whole/predictions.jsonl")


def test_a_servers_unfinished_answers_are_discarded_only_when_asked(data, tmp_path, capsys):
    class Interrupted(Talker):
        def answer(self, requests, decoding):
            yield from islice(super().answer(requests, decoding), 5)
            raise ConnectionError

    with pytest.raises(ConnectionError):
        evaluate(data, tmp_path / "e", Interrupted(), endpoint="first")
    shutil.copytree(tmp_path / "e", tmp_path / "copy")
    with pytest.raises(UserError, match=r"answers to 5 rows .* differs in endpoint \(first then, second now\)"):
        evaluate(data, tmp_path / "e", endpoint="second")
    evaluate(data, tmp_path / "e", endpoint="first")
    assert "5 of 12 rows are done" in capsys.readouterr().err
    evaluate(data, tmp_path / "copy", endpoint="second", overwrite=True)
    assert "is discarded" in capsys.readouterr().err


def test_bare_lines_score_as_the_evaluation_did_and_can_be_compared_with_it(data, tmp_path, capsys):
    answerer = Talker()
    answerer.can_rank = False
    scores = evaluate(data, tmp_path / "e", answerer)
    bare = write_jsonl(tmp_path / "bare.jsonl", bare_lines(tmp_path / "e")[::-1])
    command = bare, "--data", data, "--output", tmp_path / "s"
    found = scored(capsys, *command, "--name", "mine")
    assert (found["tasks"], found["model"]) == (scores["tasks"], {"name": "mine"})
    assert found == json.loads((tmp_path / "s/scores.json").read_text()) == scored(capsys, tmp_path / "s")
    assert "--overwrite" in refusal(capsys, "score", *command, "--answer-rule", "strict")
    assert "add --data" in refusal(capsys, "score", bare)

    comparison = json.loads(run_cli(capsys, "compare", tmp_path / "e", tmp_path / "s", "--json")[1])
    assert (comparison["aggregate"]["difference"], comparison["b"]["model"]) == (0, "mine")


def test_evaluations_on_other_questions_are_not_compared(data, tmp_path, capsys):
    evaluate(data, tmp_path / "a")
    write_jsonl(data, [row | {"text": "other"} if "text" in row else row for row in read_jsonl(data)])
    evaluate(data, tmp_path / "b")
    assert "differ in their text" in refusal(capsys, "compare", tmp_path / "a", tmp_path / "b")


def test_boxes_in_another_convention_are_noticed(data, tmp_path, capsys):
    evaluate(data, tmp_path / "e", Talker("pixels"))
    bare = write_jsonl(tmp_path / "bare.jsonl", bare_lines(tmp_path / "e"))
    assert "8 are right in the convention pixels" in refusal(capsys, "score", bare, "--data", data)
    assert scored(capsys, bare, "--data", data, "--box-convention", "pixels")["aggregate"] == 100
    assert "--box-convention needs --data" in refusal(capsys, "score", bare, "--box-convention", "pixels")


def test_missing_extra_and_repeated_lines_are_named(data, tmp_path, capsys):
    evaluate(data, tmp_path / "e")
    _, second, *rest = bare_lines(tmp_path / "e")
    extra = [second | {"id": "x"}, second | {"task": "color"}, second | {"instruction": 2}]
    error = refusal(capsys, "score", write_jsonl(tmp_path / "b.jsonl", [second, second, *extra, *rest]), "--data", data)
    assert "1 missing line (task colour, id 'r0', instruction 0)" in error
    assert "1 repeated line (line 2: task colour, id 'r0', instruction 1, as line 1)" in error
    assert "3 extra lines (line 3: task colour, id 'x', instruction 1: no such row" in error
    assert "did you mean 'colour'" in error
    assert "the row has 2 instructions" in error


def test_rows_with_one_id_are_told_apart_by_their_number(tmp_path, capsys):
    data = write_jsonl(tmp_path / "t.jsonl", [{"id": 1, "instruction": "Say", "target": word} for word in "ab"])
    lines = [{"task": "t", "id": 1, "instruction": 0, "prediction": word} for word in "ab"]
    assert "needs the `row`" in refusal(capsys, "score", write_jsonl(tmp_path / "p.jsonl", lines), "--data", data)
    numbered = write_jsonl(tmp_path / "p.jsonl", [line | {"row": row} for row, line in enumerate(lines)])
    assert scored(capsys, numbered, "--data", data)["aggregate"] == 100


def test_score_and_compare_need_no_torch(data, tmp_path):
    evaluate(data, tmp_path / "e")
    bare = write_jsonl(tmp_path / "bare.jsonl", bare_lines(tmp_path / "e"))
    for command in (["score", bare, "--data", data], ["compare", tmp_path / "e", tmp_path / "e"]):
        subprocess.run([*MI_FAST_WITHOUT_TORCH, *command], check=True, capture_output=True)
