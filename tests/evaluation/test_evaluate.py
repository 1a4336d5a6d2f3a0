"""`evaluate`, from rows to scores."""

import json
import shutil
import subprocess

import pytest

import mi_fast
from mi_fast.kernels import backend
from mi_fast.models.ofa.decoding.predictor import Predictor
from tests.processes import MI_FAST, environment
from tests.support import quick_train, read_jsonl, run_cli, write_jsonl


def evaluate(capsys, model, data, output, *flags):
    status, _, error = run_cli(capsys, "evaluate", "--model", model, "--data", data, "--output", output, *flags)
    assert status == 0, error
    return read_jsonl(output / "predictions.jsonl"), json.loads((output / "scores.json").read_text())


def test_every_row_meets_every_instruction(tuned, squares, tmp_path, capsys):
    lines, scores = evaluate(capsys, tuned, squares, tmp_path)
    rows, model = read_jsonl(squares / "test.jsonl"), mi_fast.load(tuned)
    assert [(line["id"], line["instruction"]) for line in lines] == [(row["id"], i) for row in rows for i in (0, 1)]
    for index in (0, 1):
        free, ranked = (
            model.predict(rows, image_root=squares, instruction_index=index, decode=mode, max_tokens=32)
            for mode in ("free", "rank")
        )
        assert [line["prediction"] for line in lines[index::2]] == [result["prediction"] for result in free]
        assert [line["ranked"] for line in lines[index::6]] == [result["prediction"] for result in ranked[::3]]
    assert {name: task["metric"] for name, task in scores["tasks"].items()} == {
        "colour": "accuracy",
        "echo": "rouge_l",
        "find": "box_accuracy",
    }
    assert scores["instructions"]["sources"] == [str(squares / "instructions.yaml")]
    assert scores["data"]["files"] == [str(squares / "test.jsonl")]
    assert json.loads(run_cli(capsys, "score", tmp_path / "predictions.jsonl", "--json")[1]).items() <= scores.items()


@pytest.mark.parametrize("mode", ["rank", "constrained"])
def test_other_protocols_always_give_an_option(mode, tuned, squares, tmp_path, capsys):
    lines, scores = evaluate(
        capsys, tuned, squares, tmp_path, "--decode", mode, "--tasks", "colour", "--max-rows-per-task", 3
    )
    assert len(lines) == 6
    assert all(line["prediction"] in line["options"] for line in lines)
    assert scores["tasks"]["colour"]["decode"] == mode


def test_the_fused_kernels_give_the_same_predictions_and_scores(tuned, squares, tmp_path, capsys):
    flags = "--max-rows-per-task", 1, "--max-tokens", 4
    with backend.use("triton"):
        backend.describe("cpu")  # Raises if the interpreter cannot run.
        fused, fused_scores = evaluate(capsys, tuned, squares, tmp_path / "fused", "--kernels", "triton", *flags)
    assert evaluate(capsys, tuned, squares, tmp_path / "plain", *flags) == (fused, fused_scores)


def test_a_rows_answer_does_not_decide_how_it_is_asked_or_scored(tuned, squares, tmp_path, capsys):
    row, box = {"instruction": "Find the red square.", "image": "img/0-0.png"}, [1, 2, 30, 40]
    rows = [row | {"target": target} for target in (box, [], [box, box], "a word")]
    lines, scores = evaluate(
        capsys, tuned, write_jsonl(tmp_path / "mine.jsonl", rows), tmp_path / "e", "--image-root", squares
    )
    assert lines[0]["prediction"] == lines[1]["prediction"] == lines[2]["prediction"]
    assert {name: task["metric"] for name, task in scores["tasks"].items()} == {
        "mine (boxes)": "box_f1",
        "mine (rouge_l)": "rouge_l",
    }


def test_an_unreadable_image_is_an_error_and_the_rest_is_not_done_again(tuned, squares, tmp_path, capsys, monkeypatch):
    data = shutil.copytree(squares, tmp_path / "data")
    whole, _ = evaluate(capsys, tuned, data, tmp_path / "whole")
    answer, asked = Predictor.answer, []

    def counting(*arguments):
        for request, answers in answer(*arguments):
            asked.append(request.row.id)
            yield request, answers

    monkeypatch.setattr(Predictor, "answer", counting)
    arguments = "evaluate", "--model", tuned, "--data", data, "--output", tmp_path / "e", "--batch-size", 1
    for image in sorted(data.glob("img/1-*")):
        content = image.read_bytes()
        image.write_bytes(content[:70])
        status, _, error = run_cli(capsys, *arguments)
        image.write_bytes(content)
        if status:
            assert f": image {image}: " in error.splitlines()[-1]
            assert not (tmp_path / "e/scores.json").exists()
            if asked:
                break
    with next((tmp_path / "e/.progress").glob("*.part")).open("ab") as part:
        part.write(b'11\t{"task": "cut o')
    assert 0 < len(asked) < 12
    assert evaluate(capsys, tuned, data, tmp_path / "e")[0] == whole
    assert len(asked) == len(set(asked)) == 12


def test_three_ranks_count_each_row_once(tuned, squares, tmp_path, capsys):
    lines, scores = evaluate(capsys, tuned, squares, tmp_path / "one", "--tasks", "find", "--max-rows-per-task", 2)
    flags = [
        "--model",
        tuned,
        "--data",
        squares,
        "--output",
        tmp_path / "three",
        "--tasks",
        "find",
        "--max-rows-per-task",
        "2",
    ]
    subprocess.run([*MI_FAST, "evaluate", "--gpus", "3", *flags], env=environment(), check=True, timeout=300)
    assert read_jsonl(tmp_path / "three/predictions.jsonl") == lines
    assert json.loads((tmp_path / "three/scores.json").read_text()) == scores


def test_real_samples_build_train_and_evaluate(samples, tmp_path, capsys):
    data = tmp_path / "data"
    sources = "--raw", samples / "raw_datasets", "--natural-instructions", samples / "natural_instructions"
    assert run_cli(capsys, "build", *sources, "--output", data, "--cap", 40, "--test-cap", 2)[0] == 0
    assert run_cli(capsys, "check", data)[0] == 0
    keys = {"mixture": "mixed", "bpe_size": 2000, "steps": 30, "batch_size": 8, "valid_rows_per_task": 0}
    model = quick_train(data, tmp_path / "run", **keys)
    losses = [line["loss"] for line in read_jsonl(tmp_path / "run/metrics.jsonl")]
    assert losses[-1] < losses[0] - 1
    _, scores = evaluate(capsys, model, data, tmp_path / "e", "--max-tokens", 4, "--max-rows-per-task", 2)
    assert len(scores["tasks"]["natural_language_visual_reasoning"]["per_instruction"]) == 5
    assert scores["text_aggregate"] is not None


def test_multiinstructs_own_files_serve_as_data(samples, tmp_path, capsys):
    rows = [row for row in read_jsonl(samples / "multiinstruct/test.jsonl") if (samples / row["image_path"]).exists()]
    data = write_jsonl(tmp_path / "upstream.jsonl", rows)
    assert run_cli(capsys, "check", data, "--image-root", samples)[0] == 0
    model = quick_train(data, tmp_path / "run", image_root=samples, steps=1)
    lines, scores = evaluate(capsys, model, data, tmp_path / "e", "--image-root", samples, "--max-tokens", 2)
    assert (len(rows), len(lines), len(scores["tasks"])) == (4, 20, 4)
    _, out, error = run_cli(capsys, "check", samples / "multiinstruct/train.jsonl", "--image-root", samples)
    assert "Dropped" in error
    assert all("no such file" in line for line in out.splitlines() if "train.jsonl:" in line)
