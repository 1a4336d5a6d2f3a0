"""Never an input, never a file that we did not write, and a finished result that differs only with --overwrite."""

import json
import shutil
import stat

import pytest
from PIL import Image

from mi_fast.demo.data import make_demo_data
from mi_fast.runtime.errors import UserError
from tests.processes import key_values
from tests.safety.helpers import contents, refused, succeeds
from tests.support import QUICK, largest_difference, read_jsonl, weights_of
from tests.tokens.test_vqgan import write_checkpoint

NOT_OURS = "mi_fast did not write it"
INPUT = "is an input"
DIFFERS = "--overwrite"


@pytest.fixture
def predict(tuned, data):
    return "predict", "--model", tuned, "--input", data, "--max-tokens", 4


@pytest.fixture
def evaluate(tuned, data):
    return "evaluate", "--model", tuned, "--data", data, "--max-tokens", 4


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("test.jsonl", INPUT),
        ("img/1-0.png", INPUT),
        ("img/../img/1-1.png", INPUT),
        ("train.jsonl", NOT_OURS),
        ("img/0-0.png", NOT_OURS),
        ("instructions.yaml", NOT_OURS),
        ("img", "is a folder"),
    ],
)
def test_predict_replaces_nothing_else_even_with_overwrite(name, cause, predict, data, capsys):
    assert cause in refused(capsys, data, *predict, "--output", data / name, "--overwrite")


def test_predict_does_not_replace_its_questions_picture_or_a_link_to_it(tuned, data, tmp_path, capsys):
    picture = data / "img/1-0.png"
    (tmp_path / "soft").symlink_to(picture)
    (tmp_path / "hard").hardlink_to(picture)
    for output in (picture, tmp_path / "soft", tmp_path / "hard"):
        question = "--instruction", "What", "--image", picture
        assert INPUT in refused(capsys, tmp_path, "predict", "--model", tuned, *question, "--output", output)


def test_predict_keeps_a_link_and_a_mode_and_asks_before_changing_its_answers(predict, tmp_path, capsys):
    answers, link = tmp_path / "answers.jsonl", tmp_path / "latest.jsonl"
    answers.touch(0o600)
    link.symlink_to(answers)
    succeeds(capsys, *predict, "--output", link)
    first = read_jsonl(answers)
    succeeds(capsys, *predict, "--output", link)
    assert DIFFERS in refused(capsys, tmp_path, *predict, "--output", link, "--instruction-index", 1)
    succeeds(capsys, *predict, "--output", link, "--instruction-index", 1, "--overwrite")
    assert (link.is_symlink(), stat.S_IMODE(answers.stat().st_mode)) == (True, 0o600)
    assert len(read_jsonl(answers)) == len(first) == 12
    assert read_jsonl(answers) != first
    answers.write_text(answers.read_text().replace('"logprob"', '"my_verdict":1,"logprob"', 1))
    assert NOT_OURS in refused(capsys, tmp_path, *predict, "--output", link, "--overwrite")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("evaluate", "predictions.jsonl"),
        ("evaluate", "scores.json"),
        ("evaluate", ".progress/notes.txt"),
        ("attention", "attention.json"),
        ("attention", "heat_maps/0.png"),
        ("probe", "probes.json"),
        ("probe", "own_instructions/predictions.jsonl"),
    ],
)
def test_somebody_elses_results_are_left_alone(command, name, tuned, squares, tmp_path, capsys):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"another model": 1}\n')
    arguments = command, "--model", tuned, "--data", squares, "--output", tmp_path, "--overwrite"
    assert NOT_OURS in refused(capsys, tmp_path, *arguments)


def test_evaluate_does_not_replace_its_own_data(tuned, data, capsys):
    rows = shutil.copy(data / "test.jsonl", data / "predictions.jsonl")
    assert INPUT in refused(capsys, data, "evaluate", "--model", tuned, "--data", rows, "--output", data, "--overwrite")


def test_a_finished_evaluation_changes_only_with_overwrite(evaluate, tmp_path, capsys):
    output = tmp_path / "e"
    arguments = *evaluate, "--output", output
    succeeds(capsys, *arguments)
    whole = contents(output)
    succeeds(capsys, *arguments)
    assert contents(output) == whole
    assert "choice of rows (12 then, 6 now)" in refused(capsys, output, *arguments, "--max-rows-per-task", 2)
    assert "beam (1 then, 2 now)" in refused(capsys, output, *arguments, "--beam", 2)
    succeeds(capsys, *arguments, "--max-rows-per-task", 2, "--overwrite")
    predictions = output / "predictions.jsonl"
    assert len(read_jsonl(predictions)) == 12
    predictions.write_text(predictions.read_text().replace('"prediction":"', '"prediction":"mine ', 1))
    assert NOT_OURS in refused(capsys, output, *arguments, "--overwrite")


@pytest.mark.parametrize("command", [["attention", "--heat-maps=1"], ["probe"]])
def test_a_finished_analysis_changes_only_with_overwrite(command, tuned, squares, tmp_path, capsys):
    arguments = *command, "--model", tuned, "--data", squares, "--output", tmp_path
    for _ in range(2):
        succeeds(capsys, *arguments, "--max-rows-per-task", 2)
    before = contents(tmp_path)
    assert DIFFERS in refused(capsys, tmp_path, *arguments, "--max-rows-per-task", 1)
    succeeds(capsys, *arguments, "--max-rows-per-task", 1, "--overwrite")
    assert contents(tmp_path) != before


def test_a_report_touches_only_its_own_page_and_tables(evaluate, tmp_path, capsys):
    succeeds(capsys, *evaluate, "--output", tmp_path / "all")
    succeeds(capsys, *evaluate, "--output", tmp_path / "find", "--tasks", "find")
    page, tables = tmp_path / "report.html", tmp_path / "report_tables"
    tables.mkdir()
    (tables / "runs-my-notes.md").write_text("mine")
    for _ in range(2):
        succeeds(capsys, "report", tmp_path / "all", "--output", page)
    (tables / "runs-ranked.tex").write_text("edited for my paper")
    again = "report", tmp_path / "find", "--output", page
    assert DIFFERS in refused(capsys, tmp_path, *again)
    succeeds(capsys, *again, "--overwrite")
    assert [path.name for path in tables.glob("runs-ranked.*")] == ["runs-ranked.tex"]
    assert (tables / "runs-my-notes.md").read_text() == "mine"
    (tables / "runs-summary.md").write_text("edited too")
    assert NOT_OURS in refused(capsys, tmp_path, *again, "--overwrite")
    (tmp_path / "mine.html").write_text("<html>")
    assert NOT_OURS in refused(capsys, tmp_path, "report", tmp_path / "all", "--output", tmp_path / "mine.html")


def test_the_demo_refuses_before_it_deletes_anything(tmp_path, capsys):
    make_demo_data(tmp_path, 20)
    again = "demo", "--output", tmp_path, "--scenes", 24
    assert "(20 then, 24 now)" in refused(capsys, tmp_path, *again)
    (tmp_path / "data/train/my_task.jsonl").write_text("mine")
    assert f"my_task.jsonl: is in the way, and {NOT_OURS}" in refused(capsys, tmp_path, *again, "--overwrite")
    (tmp_path / "data/train/my_task.jsonl").unlink()
    (tmp_path / "data/instructions.yaml").write_text("my: wording")
    with pytest.raises(UserError, match=r"instructions\.yaml: is in the way"):
        make_demo_data(tmp_path, 24, overwrite=True)


def test_a_build_changes_only_with_overwrite_and_never_an_edited_file(tmp_path, capsys):
    raw, output = make_demo_data(tmp_path / "demo", 20).with_name("raw"), tmp_path / "built"
    build = "build", "--raw", raw, "--output", output, "--tasks", "image_caption", "--workers", 1
    for _ in range(2):
        succeeds(capsys, *build)
    assert "the rows of image_caption" in refused(capsys, output, *build, "--cap", 3)
    succeeds(capsys, *build, "--cap", 3, "--overwrite")
    with (output / "train/image_caption.jsonl").open("a") as file:
        file.write('{"mine": 1}\n')
    assert NOT_OURS in refused(capsys, output, *build, "--overwrite")


def test_codes_and_their_pictures_follow_the_rule(data, tmp_path, capsys):
    vqgan = "--vqgan", write_checkpoint(tmp_path)
    encode = "vq", "encode", data / "img/0-0.png", *vqgan
    codes, drawn = tmp_path / "codes.jsonl", tmp_path / "drawn"
    assert NOT_OURS in refused(capsys, tmp_path, *encode, "--output", data / "train.jsonl", "--overwrite")
    succeeds(capsys, *encode, "--output", codes, "--size", 16)
    for _ in range(2):
        succeeds(capsys, "vq", "decode", codes, *vqgan, "--output", drawn)
    assert DIFFERS in refused(capsys, tmp_path, *encode, "--output", codes, "--size", 32)
    succeeds(capsys, *encode, "--output", codes, "--size", 32, "--overwrite")
    decode = "vq", "decode", codes, *vqgan, "--output", drawn
    assert DIFFERS in refused(capsys, tmp_path, *decode)
    succeeds(capsys, *decode, "--overwrite")
    assert Image.open(drawn / "1.png").size == (32, 32)
    shutil.copy(data / "img/0-0.png", drawn / "1.png")
    assert NOT_OURS in refused(capsys, tmp_path, *decode, "--overwrite")


def test_export_fills_the_working_directory(tuned, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    succeeds(capsys, "export", "--model", tuned, "--layout", "mi_fast", "--output", ".")
    assert largest_difference(weights_of(tmp_path.cwd()), weights_of(tuned)) == 0


@pytest.fixture
def train(data, tmp_path, capsys):
    """The command of a run that has finished."""
    arguments = "train", *key_values(QUICK | {"data": data, "output": tmp_path / "run", "steps": 4, "log_every": 1})
    succeeds(capsys, *arguments)
    return arguments


def test_an_extended_run_keeps_its_earlier_model_and_says_what_the_schedule_does(train, tmp_path, capsys):
    run = tmp_path / "run"
    (run / "model/README.md").write_text("my model card")
    earlier = contents(run / "model")
    notices = succeeds(capsys, *train, "steps=8", "allow_changes=true")
    assert contents(run / "model-step-00000004") == earlier
    assert json.loads((run / "model/training.json").read_text()) == {"step": 8}
    assert "8 steps, not 4: the learning rate was last 0.00025, goes on at 0.0005 in step 5" in notices
    assert [line["lr"] for line in read_jsonl(run / "metrics.jsonl")[3:5]] == pytest.approx([2.5e-4, 5e-4])


def test_corrected_labels_on_a_finished_run_are_trained_on_or_refused(train, data, tmp_path, capsys):
    run, rows = tmp_path / "run", data / "train.jsonl"
    before = weights_of(run / "model")
    rows.write_text(rows.read_text().replace('"target": "red"', '"target": "blue"'))
    assert "nothing would be trained" in refused(capsys, run, *train, "allow_changes=true")
    (run / "notes.txt").write_text("mine")
    (run / "model/README.md").write_text("my model card")
    assert NOT_OURS in refused(capsys, run, *train, "--overwrite")
    (run / "model/README.md").unlink()
    backup = shutil.copytree(run / "checkpoints/step-00000004", run / "checkpoints/my-best")
    assert NOT_OURS in refused(capsys, run, *train, "--overwrite")
    backup = backup.rename(run / "model-step-00000004-backup")
    from_itself = f"model={run}", "bins=null", "bpe_size=null"
    assert INPUT in refused(capsys, run, *train, *from_itself, "--overwrite")

    succeeds(capsys, *train, "--overwrite")
    succeeds(capsys, *train, f"output={tmp_path / 'fresh'}")
    assert largest_difference(weights_of(run / "model"), weights_of(tmp_path / "fresh/model")) == 0
    assert (backup / "model.safetensors").exists()
    assert (run / "notes.txt").read_text() == "mine"
    assert any(not tensor.equal(before[name]) for name, tensor in weights_of(run / "model").items())
    assert "steps already" in succeeds(capsys, *train, "--overwrite")


def test_a_checkpoint_that_holds_a_users_files_is_not_pruned(train, tmp_path, capsys):
    (notes := tmp_path / "run/checkpoints/step-00000004/notes.txt").write_text("mine")
    succeeds(capsys, *train, "steps=6", "allow_changes=true", "save_every=1", "keep_checkpoints=1")
    assert notes.exists()
    assert not (tmp_path / "run/checkpoints/step-00000005").exists()
