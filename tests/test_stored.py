"""What each released format version wrote still opens: built data, an unfinished run, and its checkpoint as a model.

A folder in stored/ is written once, by the release that brings its version, and never again.
"""

import shutil

import pytest

import mi_fast
from mi_fast.runtime.files import read_json
from tests.processes import ROOT
from tests.support import run_cli


def logprobs(results):
    return [option["logprob"] for option in results[0]["options"]]


@pytest.mark.parametrize("stored", sorted(ROOT.glob("tests/stored/v*")), ids=lambda path: path.name)
def test_a_stored_run_opens_and_resumes_to_the_same_model(stored, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "stored"))
    expected = read_json(stored / "expected.json")
    status, _, log = run_cli(capsys, "train", "--config", "run/config.yaml", "--ds_config", "run/ds_config.json")
    assert (status, "Resuming from step 2" in log) == (0, True), log
    for model, key in (("run/checkpoints/step-00000002", "step_2"), ("run", "step_4")):
        assert logprobs(mi_fast.load(model).predict(expected["rows"])) == pytest.approx(
            logprobs(expected[key]), abs=1e-3
        )
