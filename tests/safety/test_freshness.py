"""A changed picture is noticed. A moved or copied one, or another spelling of a path, is no change."""

import json
import os
import shutil

import pytest

from mi_fast.benchmark import output as build_output
from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data import fingerprints
from mi_fast.data.dataset import open_dataset
from mi_fast.demo.data import make_demo_data
from mi_fast.evaluation import evaluate as evaluate_module
from mi_fast.runtime.errors import UserError
from mi_fast.training.run_folder import RunFolder
from tests.safety.helpers import recolour, refused, succeeds
from tests.support import quick_train, read_jsonl, run_cli, write_jsonl

FROM_A_MODEL = {"bins": None, "bpe_size": None, "steps": 2}


@pytest.fixture
def interrupted(tuned, data, tmp_path, monkeypatch, capsys):
    """The folder of an evaluation that was stopped with one of its 12 rows left."""
    records, done = evaluate_module.prediction_lines, []

    def all_but_one(index, *rest, **named):
        if len(done) == 11:
            raise KeyboardInterrupt
        done.append(index)
        return records(index, *rest, **named)

    with monkeypatch.context() as patch:
        patch.setattr(evaluate_module, "prediction_lines", all_but_one)
        assert run_cli(capsys, "evaluate", "--model", tuned, "--data", data, "--output", tmp_path / "e")[0] == 130
    return tmp_path / "e"


def move_pictures(data, to):
    """And spells their paths otherwise in the rows."""
    shutil.move(data / "img", to)
    for rows in data.glob("*.jsonl"):
        rows.write_text(rows.read_text().replace('"img/', f'"{to}/./'))


def test_a_resumed_evaluation_does_the_rows_of_changed_pictures_again(interrupted, tuned, data, tmp_path, capsys):
    evaluate = "evaluate", "--model", tuned, "--data", data, "--output"
    succeeds(capsys, *evaluate, tmp_path / "before")
    recolour(*data.glob("img/1-*"))
    notices = succeeds(capsys, *evaluate, interrupted)
    succeeds(capsys, *evaluate, tmp_path / "fresh")
    resumed, fresh, before = (read_jsonl(tmp_path / name / "predictions.jsonl") for name in ("e", "fresh", "before"))
    assert resumed == fresh != before
    assert "since their pictures have changed" in notices
    assert "Resuming" in notices  # The rows without a picture.
    assert "differs in the pictures" in refused(capsys, tmp_path / "before", *evaluate, tmp_path / "before")


def test_an_evaluation_resumes_after_everything_has_moved(interrupted, tuned, data, tmp_path, capsys):
    move_pictures(data, tmp_path / "elsewhere")
    model = shutil.copytree(tuned, tmp_path / "model")
    evaluate = "evaluate", "--model", f"{model}/", "--data", data.rename(tmp_path / "moved"), "--output"
    assert "11 of 12 rows are done" in succeeds(capsys, *evaluate, interrupted)
    succeeds(capsys, *evaluate, tmp_path / "fresh")
    assert read_jsonl(interrupted / "predictions.jsonl") == read_jsonl(tmp_path / "fresh/predictions.jsonl")


def test_an_evaluation_keeps_its_precision_when_auto_means_another(interrupted, tuned, data, monkeypatch, capsys):
    monkeypatch.setenv("MI_FAST_CPU_PRECISION", "bf16")
    evaluate = "evaluate", "--model", tuned, "--data", data, "--output", interrupted
    assert "11 of 12 rows are done" in succeeds(capsys, *evaluate)
    assert "Keeping fp32" in succeeds(capsys, *evaluate)
    assert "precision (fp32 then, bf16 now)" in refused(capsys, interrupted, *evaluate, "--precision", "bf16")


def test_a_run_tells_changed_pictures_and_weights_from_moved_ones(start, tuned, data, tmp_path, monkeypatch, capsys):
    model, run = shutil.copytree(start, tmp_path / "start"), tmp_path / "run"
    quick_train(data, run, model=str(model), **FROM_A_MODEL)
    move_pictures(data, tmp_path / "elsewhere")
    model = model.rename(tmp_path / "moved")
    monkeypatch.setenv("MI_FAST_CPU_PRECISION", "bf16")
    quick_train(data, run, model=f"{model}/", **FROM_A_MODEL)
    assert "steps already" in capsys.readouterr().err

    recolour(tmp_path / "elsewhere/0-5.png")
    with pytest.raises(UserError, match="differs in the content of the pictures;"):
        quick_train(data, run, model=str(model), **FROM_A_MODEL)
    shutil.copytree(tuned, tmp_path / "start")
    with pytest.raises(UserError, match="differs in the content of the model;"):
        quick_train(data, run, model=str(tmp_path / "start"), **FROM_A_MODEL)


def test_a_study_notices_changed_pictures_and_keeps_its_earlier_results(tuned, data, tmp_path, monkeypatch, capsys):
    output = tmp_path / "study"
    study = "study", "sizes", f"--sizes={tuned}", f"data={data}", "steps=1", "batch_size=2", "--output", output

    def colour_score(folder):
        (relative,) = json.loads((folder / "study.json").read_text())["entries"][0]["folders"]
        return json.loads((folder / relative / "scores.json").read_text())["tasks"]["colour"]["mean"]

    assert "Job 3 of 3" in succeeds(capsys, *study)
    before = colour_score(output / "sizes")
    move_pictures(data, tmp_path / "elsewhere")
    monkeypatch.setenv("MI_FAST_CPU_PRECISION", "bf16")
    assert "Job " not in succeeds(capsys, *study)
    assert not (output / "sizes/earlier-1").exists()

    recolour(*tmp_path.glob("elsewhere/1-*"))
    notices = succeeds(capsys, *study)
    assert (notices.count(": evaluate "), notices.count(": train ")) == (2, 0)
    assert colour_score(output / "sizes") < before == colour_score(output / "sizes/earlier-1")
    recolour(tmp_path / "elsewhere/0-0.png")
    assert succeeds(capsys, *study).count(": train ") == 1


def test_a_picture_among_the_options_counts_too(tmp_path):
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"instruction": "?", "options": [{"image": "a"}, {"image": "b"}]}])
    dataset = open_dataset(rows, [rows], needs_target=False, built_ins=BUILT_INS)
    digests = []
    for first, second in ("xy", "xz", "zx"):
        (tmp_path / "a").write_text(first)
        (tmp_path / "b").write_text(second)
        digests += fingerprints.picture_digests(dataset, dataset.rows_by_task()["rows"]).tolist()
    assert len(set(digests)) == 3


def test_a_large_set_of_pictures_is_read_once_and_any_write_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(fingerprints, "_LEAST_BYTES_WORTH_REMEMBERING", 0)
    monkeypatch.setattr(fingerprints, "SETTLING_NS", 0)
    read, digest = [], fingerprints._digest
    monkeypatch.setattr(fingerprints, "_digest", lambda path: read.append(path) or digest(path))
    files = [tmp_path / name for name in "abc"]
    for file in files:
        file.write_bytes(bytes(100_000))
    paths = [*map(str, files), str(tmp_path / "missing")]
    first = fingerprints.file_digests(paths).tolist()
    assert first == fingerprints.file_digests(paths).tolist() == [first[0]] * 3 + [0]
    assert len(read) == 3

    status = files[1].stat()
    while files[1].stat().st_ctime_ns == status.st_ctime_ns:  # Until the file system's clock has ticked.
        files[1].write_bytes(bytes(50_000) + b"x" + bytes(49_999))
        os.utime(files[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    again = fingerprints.file_digests(paths).tolist()
    assert [old == new for old, new in zip(first, again)] == [True, False, True, True]
    assert read[3:] == [paths[1]]


def test_a_half_moved_build_is_refused_until_it_is_run_again(tmp_path, monkeypatch, capsys):
    raw, built = make_demo_data(tmp_path / "demo", 20).with_name("raw"), tmp_path / "built"
    build = "build", "--raw", raw, "--output", built, "--tasks", "image_caption,VQA_color", "--workers", 1
    move, moved = shutil.move, []

    def only_once(*paths):
        if moved:
            raise KeyboardInterrupt
        moved.append(move(*paths))

    with monkeypatch.context() as patch:
        patch.setattr(build_output.shutil, "move", only_once)
        assert run_cli(capsys, *build)[0] == 130
    assert "mi-fast build" in refused(capsys, built, "check", built)
    with pytest.raises(UserError, match="mi-fast build"):
        quick_train(built, tmp_path / "run", steps=1)
    succeeds(capsys, *build)
    succeeds(capsys, "check", built)


def test_the_best_checkpoint_is_not_chosen_by_a_score_on_other_validation_rows(tmp_path):
    for step, score, pictures in ((1, 99, "old"), (2, 60, "new"), (3, 50, "new")):
        (tmp_path / f"checkpoints/step-{step:08d}").mkdir(parents=True)
        scores = {"aggregate": score, "data": {"pictures": pictures}, "tasks": {}}
        scores |= dict.fromkeys(["aggregate_max", "sensitivity", "text_aggregate"])
        write_jsonl(tmp_path / f"valid/step-{step:08d}/scores.json", [scores])
    assert RunFolder(tmp_path).best_step() == 2
