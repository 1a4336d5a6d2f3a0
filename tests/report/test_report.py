import csv
import json
import shutil
import subprocess
import sys
import tracemalloc

import pytest

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.benchmark.registry import TASKS
from mi_fast.data.dataset import open_dataset
from mi_fast.data.splits import files_for
from mi_fast.demo.data import make_demo_data
from mi_fast.demo.origin import data_origin
from mi_fast.report.charts import sensitivity_bars, study_curves
from mi_fast.report.examples import least_consistent
from mi_fast.report.finding import find_comparisons
from mi_fast.report.page import write_report
from mi_fast.studies.designs import clusters
from tests.support import run_cli, write_jsonl

HALVES = [("visual_nli", "yes", ["yes", "yes"]), ("visual_nli", "yes", ["yes", "no"])]
NINE = [(name, "yes", ["yes", "no"]) for name, task in TASKS.items() if task.split == "test"]
WHOLE_NINE = {"origin": "datasets", "rows_expected": 1}


def report(tmp_path, *folders):
    """The page, and each table's rows by the end of its name."""
    write_report(folders, tmp_path / "report.html", overwrite=True)
    files = (tmp_path / "report_tables").glob("*.csv")
    tables = {path.stem.rpartition("-")[2]: list(csv.DictReader(path.read_text().splitlines())) for path in files}
    return (tmp_path / "report.html").read_text(), tables


def test_the_papers_table_has_max_mean_and_std(tmp_path, write_evaluation):
    _, tables = report(tmp_path, write_evaluation("a", HALVES), write_evaluation("b", [("other", "x", ["x"])]))
    entailment, other = tables["tasks"]
    assert entailment["Task"] == "Visual Entailment"
    assert [float(entailment[f"a: {name}"]) for name in ("max", "mean", "mean std")] == pytest.approx(
        [100, 75, 35.355339]
    )
    assert (entailment["b: mean"], other["b: mean"]) == ("", "100.0")
    assert {path.suffix for path in (tmp_path / "report_tables").iterdir()} == {".csv", ".md", ".tex"}


def test_evaluations_of_different_rows_get_a_warning(tmp_path, write_evaluation):
    first, same, other = write_evaluation("a", HALVES), write_evaluation("b", HALVES), write_evaluation("c", NINE)
    assert "not all on the same rows" not in report(tmp_path, first, same)[0]
    assert "not all on the same rows" in report(tmp_path, first, other)[0]


def test_seeds_are_averaged(tmp_path, write_evaluation, write_study):
    folders = write_evaluation("a", HALVES), write_evaluation("b", HALVES[:1])
    _, tables = report(tmp_path, write_study([{"label": "m", "seed": n, "folders": f} for n, f in enumerate(folders)]))
    (row,) = tables["summary"]
    assert [float(row[name]) for name in ("Aggregate", "Aggregate std")] == pytest.approx([87.5, 25 / 2**0.5])
    assert [row["Aggregate"] for row in tables["seeds"]] == ["75.0", "100.0"]


@pytest.mark.parametrize("origin", ["generated", "unknown"])
def test_no_published_figures_beside_other_data(tmp_path, write_evaluation, origin):
    page, _ = report(tmp_path, write_evaluation("a", NINE, origin, rows_expected=1))
    assert "(published)" not in page
    assert "55.06" not in page


def test_published_means_over_tasks_need_all_the_papers_tasks(tmp_path, write_evaluation, write_study):
    page, tables = report(tmp_path, write_evaluation("some", HALVES, "datasets", rows_expected=2))
    assert tables["tasks"][0]["MultiInstruct (published): mean"] == "55.06"
    assert "13.84" not in page

    arm = {"label": "Mine", "published": "MixedInstruct", "folders": write_evaluation("all", NINE, **WHOLE_NINE)}
    page, tables = report(tmp_path / "again", write_study([arm]))
    assert tables["summary"][0]["Published: Sensitivity"] == "10.27"
    assert "Published: Text tasks" not in tables["summary"][0]
    assert "was not measured here" in page


@pytest.mark.parametrize("expected", [2, None], ids=["a part", "unknown"])
def test_no_published_figure_stands_beside_a_task_that_may_lack_rows(tmp_path, write_evaluation, expected):
    whole = write_evaluation("whole", NINE, **WHOLE_NINE)
    other = write_evaluation("other", NINE, "datasets", rows_expected=expected)
    page, tables = report(tmp_path, whole, other)
    assert "(published)" not in page
    assert "no task is known to be scored on its whole test set" in page
    if expected:
        assert tables["tasks"][0]["other: rows remark"] == "of 2"


def test_a_model_that_always_says_the_same_is_not_called_steady(tmp_path, write_evaluation):
    rights = ["yes", "yes", "yes", "no"]
    stubborn = write_evaluation("stubborn", [("t", right, ["yes", "yes"]) for right in rights], options=["yes", "no"])
    able = write_evaluation("able", [("t", right, [right, right]) for right in rights], options=["yes", "no"])
    page, tables = report(tmp_path, stubborn, able)
    task = tables["tasks"][0]
    assert (task["Rows"], task["Blind baseline"]) == ("4", "75.0")
    assert (task["stubborn: Sensitivity"], task["stubborn: Sensitivity remark"]) == ("0.0", "meaningless")
    assert "able: Sensitivity remark" not in task
    assert [row["Sensitivity remark"] for row in tables["summary"]] == ["meaningless", ""]
    assert [row["Sensitivity above the baseline"] for row in tables["summary"]] == ["", "0.0"]
    assert page.index("<h3>Scores by task") < page.index("<h3>Summary")


def test_two_decodings_of_one_model_have_one_name(tmp_path, write_evaluation):
    folders = []
    for decode in ("free", "rank"):
        folders.append(write_evaluation(decode, HALVES, decode=decode, ranked="yes", options=["yes", "no"]))
        path = folders[-1] / "scores.json"
        origin = {"model": {"name": "lab/model"}, "decoding": {"decode": decode}}
        path.write_text(json.dumps(json.loads(path.read_text()) | origin))
    _, tables = report(tmp_path, *folders)
    assert [(row["Model"], row["Decoding"]) for row in tables["summary"]] == [
        ("lab/model", "free"),
        ("lab/model", "rank"),
    ]
    assert "lab/model; free: mean" in tables["tasks"][0]


def test_each_model_is_compared_with_the_first_on_the_same_rows(tmp_path, write_evaluation):
    wrong = write_evaluation("wrong", [("t", str(row), ["x", "x"]) for row in range(12)], image=None)
    other_rows = write_evaluation("other", HALVES)
    right = write_evaluation("right", [("t", str(row), [str(row)] * 2) for row in range(12)], image=None)
    _, tables = report(tmp_path, wrong, other_rows, right)
    (task,) = tables["task_differences"]
    assert (task["Model B"], task["Model A"], task["B - A"]) == ("right", "wrong", "100.0")
    assert float(task["p"]) < 0.01
    assert [row["Score"] for row in tables["differences"]] == ["Aggregate", "Sensitivity"]


def test_what_score_prints_is_taken_as_it_is(tmp_path, write_evaluation, capsys):
    predictions = (write_evaluation("a", HALVES) / "predictions.jsonl").rename(tmp_path / "theirs.jsonl")
    _, printed, _ = run_cli(capsys, "score", predictions, "--json")
    (tmp_path / "result.json").write_text(printed)
    page, tables = report(tmp_path, tmp_path / "result.json")
    assert [(row["Model"], row["Aggregate"]) for row in tables["summary"]] == [("theirs.jsonl", "75.0")]
    assert "<b>Visual Entailment</b>" in page  # An example, under the name that the tables use.

    predictions.write_text(predictions.read_text().replace('"no"', '"yes"'))
    page, _ = report(tmp_path, tmp_path / "result.json")
    assert "<b>Visual Entailment</b>" not in page


def test_a_studys_curve_has_the_published_one_beside_it(write_evaluation, write_study):
    folder = write_evaluation("all", NINE, **WHOLE_NINE)
    arms = [{"label": a.label, "published": a.published, "point": a.point, "folders": folder} for a in clusters().arms]
    _, sensitivity = study_curves(*find_comparisons([write_study(arms, axis="cluster")]))
    ours, theirs = ([number.value for _, number in line.points] for line in sensitivity.lines)
    assert ours == pytest.approx([100 * 2**0.5] * 6)
    assert theirs == [36.5, 23, 18, 15, 14, 10.27]


def test_no_bar_stands_for_a_rounding_error(write_evaluation):
    path = write_evaluation("a", HALVES[:1]) / "scores.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"sensitivity": 3e-15}))
    (bar,) = sensitivity_bars(*find_comparisons([path.parent]))
    assert bar.percent < 0.01


def test_only_unchanged_builds_outside_a_demo_count_as_the_datasets(tmp_path):
    def origin(data):
        return data_origin(open_dataset(data, files_for(data, ["test"]), built_ins=BUILT_INS))

    data = make_demo_data(tmp_path / "demo", scenes=20)
    assert origin(data) == "generated"
    shutil.copytree(data, tmp_path / "copy/data")
    (tmp_path / "copy/raw").symlink_to(tmp_path / "demo/raw")
    assert origin(tmp_path / "copy/data") == "generated"  # Its pictures are still the demo's.
    (tmp_path / "demo/demo.json").unlink()
    assert origin(data) == "datasets"
    edited = next((data / "test").iterdir())
    edited.write_text(edited.read_text().partition("\n")[2])
    assert origin(data) == "unknown"


def test_examples_are_the_least_consistent_of_each_task(write_evaluation):
    answers = ["aaaa", "aaab", "abcd", "aabb", "aaaa"]
    folder = write_evaluation("e", [*(("t", "a", list(own)) for own in answers), ("steady", "a", list("aaaa"))])
    examples = least_consistent(folder / "predictions.jsonl", tasks=2, count=6)
    assert [(example.id, round(example.agreement)) for example in examples] == [
        ("2", 0),
        ("3", 33),
        ("1", 50),
        ("5", 100),
    ]


def test_memory_does_not_grow_with_the_predictions(tmp_path):
    def peak(rows):
        line = {"task": "t", "references": ["a"], "metric": "accuracy", "prompt": "word " * 100}
        lines = (line | {"id": n // 2, "instruction": n % 2, "prediction": str(n % 3)} for n in range(2 * rows))
        path = write_jsonl(tmp_path / "predictions.jsonl", lines)
        tracemalloc.start()
        least_consistent(path, tasks=1)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(2000) < 1.5 * peak(100)


def test_a_demo_folder_gives_its_run_and_evaluations(tmp_path, write_evaluation):
    write_jsonl(tmp_path / "demo/run/metrics.jsonl", [{"step": 1, "loss": 2.0}, {"step": 2, "loss": None}])
    for name in ("run/valid/step-00000002", "evaluation/seen", "evaluation/unseen"):
        write_evaluation(f"demo/{name}", HALVES)
    page, tables = report(tmp_path, tmp_path / "demo")
    assert [row["Model"] for row in tables["summary"]] == ["seen", "unseen"]
    assert "Training loss" in page
    _, tables = report(tmp_path, tmp_path / "demo/run")
    assert [row["Model"] for row in tables["summary"]] == ["run (validation)"]


def test_a_missing_picture_is_named(tmp_path, write_evaluation):
    page, _ = report(tmp_path, write_evaluation("a", HALVES, image="gone.png"))
    assert "The picture cannot be read: gone.png" in page


def test_bad_input_gets_one_line(tmp_path, write_evaluation, capsys):
    good, broken, newer = (write_evaluation(name, HALVES) for name in ("good", "broken", "newer"))
    (broken / "scores.json").write_text(json.dumps({"tasks": []}))
    (newer / "scores.json").write_text(json.dumps({"format_version": 99}))
    (tmp_path / "empty").mkdir()
    cases = [
        (tmp_path / "absent", "r.html", "no such folder"),
        (tmp_path / "empty", "r.html", "holds no run"),
        (broken, "r.html", "scores.json: not as mi_fast writes it"),
        (newer, "r.html", "format version 99"),
        (write_jsonl(tmp_path / "log/metrics.jsonl", [{"loss": "high"}]).parent, "r.html", "holds a step"),
        (good, "good/scores.json", "ends in .html"),
    ]
    for folder, output, message in cases:
        status, _, error = run_cli(capsys, "report", folder, "--output", tmp_path / output)
        assert (status, len(error.splitlines())) == (1, 1)
        assert message in error


def test_the_report_needs_no_torch_and_the_help_nothing_heavy():
    code = (
        "import sys, mi_fast.cli.main; assert not {'torch', 'numpy', 'matplotlib'} & sys.modules.keys();"
        "import mi_fast.report.page; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
