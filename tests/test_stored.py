"""What each released format version wrote still opens: built data, an unfinished run, and its checkpoint as a model.

A folder in stored/ is written once, by the release that brings its version, and never again.
"""

import shutil

import pytest

import mi_fast
from mi_fast.runtime.files import read_json, write_json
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


def test_a_first_release_model_keeps_its_black_picture_and_doubled_spaces_when_written_again(tmp_path, capsys):
    """The first release gave these answers, to a row without a picture whose prompt and option start with a space."""
    expected = read_json(ROOT / "tests/stored/leading_spaces.json")
    model = ROOT / "tests/stored/v1/run/checkpoints/step-00000002"
    assert run_cli(capsys, "export", "--model", model, "--output", tmp_path / "m", "--layout", "mi_fast")[0] == 0

    def is_as_then(folder, **settings):
        found = logprobs(mi_fast.load(folder, **settings).predict(expected["rows"]))
        return found == pytest.approx(logprobs(expected["step_2"]), abs=1e-3)

    assert is_as_then(model)
    assert is_as_then(tmp_path / "m")
    assert not is_as_then(model, missing_image="omit")
    write_json(tmp_path / "m/settings.json", read_json(tmp_path / "m/settings.json") | {"doubles_leading_space": False})
    assert not is_as_then(tmp_path / "m")


def test_a_run_resumes_under_a_recipe_that_now_states_what_its_model_had(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/v1", tmp_path / "stored"))
    run_file = tmp_path / "stored/run/run.json"
    stored = read_json(run_file)
    stored["settings"]["image_size"] = None  # As in a run from released weights, whose size no recipe stated.
    write_json(run_file, stored)
    command = "train", "--config", "run/config.yaml", "--ds_config", "run/ds_config.json"
    assert "differs in missing_image (None then, omit now)" in run_cli(capsys, *command, "missing_image=omit")[2]
    assert "Resuming from step 2" in run_cli(capsys, *command, "image_size=32", "missing_image=black")[2]
