import pytest

from mi_fast.benchmark.build import build
from mi_fast.runtime.errors import UserError
from tests.benchmark.layouts import read_rows, write

TRAIN, TEST = "task001_copy", "task050_judge"


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "natural"
    write(root, "splits/default/train_tasks.txt", f"\ufeff{TRAIN}\r\ntask002_absent\r\n")
    write(root, "splits/default/test_tasks.txt", f"{TEST}\n\n")
    instances = [{"input": f"line\n{number}", "output": [str(number), " ", "other", "other"]} for number in range(150)]
    write(
        root,
        f"tasks/{TRAIN}.json",
        {"Definition": ["Repeat <TEXT>."], "Instances": [*instances, {"input": "", "output": []}]},
    )
    with_ids = [each | {"id": f"t-{number}"} for number, each in enumerate(instances)]
    write(root, f"tasks/{TEST}.json", {"Definition": "Judge.", "Instances": with_ids})
    return root


def test_rows_keep_the_definition_as_text_and_every_reference(folder, tmp_path):
    report = build(None, tmp_path / "out", natural_instructions=folder)
    assert read_rows(tmp_path / "out", "text_train", TRAIN)[3] == {
        "task": TRAIN,
        "id": "3",
        "definition": "Repeat <TEXT>.",
        "input": "line\n3",
        "target": "3",
        "references": ["3", "other"],
    }
    assert report.tasks[TRAIN].dropped == {"it has no answer": 1}
    assert report.missing == {"Natural Instructions": ["tasks/task002_absent.json"]}


def test_training_tasks_are_sampled_and_test_tasks_take_their_first_hundred(folder, tmp_path):
    build(None, tmp_path / "out", natural_instructions=folder, cap=20)
    sampled = [int(row["target"]) for row in read_rows(tmp_path / "out", "text_train", TRAIN)]
    assert len(sampled) == 20 and max(sampled) > 100
    assert [row["id"] for row in read_rows(tmp_path / "out", "text_test", TEST)] == [f"t-{n}" for n in range(100)]


def test_naming_text_tasks_builds_only_those(folder, tmp_path):
    assert build(None, tmp_path / "out", natural_instructions=folder, tasks=[TEST]).built == [TEST]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("splits/default/test_tasks.txt", TRAIN, "also listed as a training task"),
        ("splits/default/test_tasks.txt", "notes", "not a task's name"),
        (f"tasks/{TEST}.json", {"Definition": ["Judge."]}, "`Instances`"),
        (f"tasks/{TEST}.json", {"Definition": [], "Instances": []}, "Definition is empty"),
    ],
)
def test_a_malformed_file_is_named(folder, tmp_path, file, content, message):
    write(folder, file, content)
    with pytest.raises(UserError, match=f"{file}: .*{message}"):
        build(None, tmp_path / "out", natural_instructions=folder)


def test_the_real_sample_builds(samples, tmp_path):
    report = build(None, tmp_path, natural_instructions=samples / "natural_instructions")
    assert [result.rows for result in report.tasks.values()] == [{"text_train": 100}] * 12 + [{"text_test": 100}] * 6
