"""Evaluations and a study that the first release wrote, in fp32, open and resume where auto is bf16.

stored/results was made with the checkpoint in stored/v1 as `model`. The study's weights and report are left out.
"""

import os
import shutil

import pytest

from tests.processes import ROOT
from tests.safety.helpers import contents, recolour, refused, succeeds
from tests.support import read_jsonl

EVALUATE = "evaluate", "--model", "model", "--data", "data", "--max-tokens", 4, "--output"
STUDY = "study", "sizes", "--sizes=model", "data=data", "steps=1", "batch_size=2", "--eval-rows=1", "--output", "study"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests/stored/results", tmp_path / "stored")
    shutil.copytree(ROOT / "tests/stored/v1/run/checkpoints/step-00000002", folder / "model")
    for path in folder.rglob("*"):  # Git keeps no times.
        os.utime(path, (10**9, 10**9))
    monkeypatch.chdir(folder)
    monkeypatch.setenv("MI_FAST_CPU_PRECISION", "bf16")
    return folder


def answers(folder):
    return [(line["id"], line["prediction"], line.get("ranked")) for line in read_jsonl(folder / "predictions.jsonl")]


def test_an_unfinished_evaluation_resumes(stored, capsys):
    assert "4 of 6 rows are done" in succeeds(capsys, *EVALUATE, "unfinished")
    assert answers(stored / "unfinished") == answers(stored / "finished")


def test_its_rows_on_newer_pictures_are_done_again(stored, capsys):
    recolour(*stored.glob("data/img/*"))
    assert "since their pictures have changed" in succeeds(capsys, *EVALUATE, "unfinished")


def test_a_finished_evaluation_is_known_as_ours(stored, capsys):
    assert "--overwrite" in refused(capsys, stored, *EVALUATE, "finished", "--beam", 2)
    before = answers(stored / "finished")
    succeeds(capsys, *EVALUATE, "finished")
    assert answers(stored / "finished") == before


def test_a_study_is_found_done_and_later_changes_are_noticed(stored, capsys):
    before = contents(stored / "study/runs")
    assert "Job " not in succeeds(capsys, *STUDY)
    assert contents(stored / "study/runs").items() >= before.items()
    assert "earlier definition of the metrics" in (stored / "study/sizes/report.html").read_text()
    recolour(*stored.glob("data/img/*"))
    assert "Job 3 of 3" in succeeds(capsys, *STUDY)
