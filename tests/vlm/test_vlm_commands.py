"""Commands that start other processes or jobs hand them a transformers model and all its settings."""

import json
import shutil
import subprocess

from tests.processes import MI_FAST, environment
from tests.support import read_jsonl, run_cli, write_jsonl


def test_two_ranks_give_the_answers_of_one(tiny, squares, tmp_path, capsys):
    flags = ["--model", tiny("llava"), "--data", squares, "--max-tokens", "3", "--box-convention", "pixels"]
    status, _, error = run_cli(capsys, "evaluate", *flags, "--output", tmp_path / "one")
    assert status == 0, error
    command = [*MI_FAST, "evaluate", "--gpus", "2", *flags, "--output", tmp_path / "two"]
    subprocess.run(command, env=environment(), check=True, timeout=300)

    def answers(folder):
        lines = read_jsonl(tmp_path / folder / "predictions.jsonl")
        return [(line["id"], line["prompt"], line["prediction"], line.get("ranked")) for line in lines]

    assert answers("two") == answers("one")
    assert len({row for row, *_ in answers("two")}) == 12


def test_a_study_passes_on_renamed_columns_and_the_box_convention(tiny, squares, tmp_path, capsys):
    data = shutil.copytree(squares, tmp_path / "data")
    renamed = {"image": "img", "target": "gold"}
    for path in data.glob("*.jsonl"):
        write_jsonl(path, [{renamed.get(key, key): value for key, value in row.items()} for row in read_jsonl(path)])
    keys = f"model={tiny('llava')}", f"data={data}", "columns=image=img,target=gold", "box_convention=pixels"
    small = "steps=1", "batch_size=2", "lora_rank=2", "--eval-rows=1", "--analysis-rows=1"
    status, _, error = run_cli(capsys, "study", "strategies", *keys, *small, f"output={tmp_path / 'out'}")
    assert status == 0, error

    evaluations = [json.loads(path.read_text()) for path in (tmp_path / "out").rglob("scores.json")]
    assert {scores["model"]["box_convention"] for scores in evaluations} == {"pixels"}
    assert {task for scores in evaluations for task in scores["tasks"]} == {"colour", "echo", "find"}
    assert (tmp_path / "out/strategies/report.html").exists()
