import json

import numpy as np
import pytest
from PIL import Image

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.benchmark.registry import TASKS
from mi_fast.data.dataset import open_dataset
from mi_fast.evaluation.probe_wordings import OptionOrders, OtherTasks
from mi_fast.models.answerer import Answer
from mi_fast.models.ofa.decoding.predictor import Predictor
from mi_fast.schema.values import Value
from tests.support import read_jsonl, run_cli, write_jsonl


def dataset_of(folder, rows, **keys):
    Image.new("RGB", (8, 8)).save(folder / "a.png")
    path = write_jsonl(folder / "rows.jsonl", rows)
    return open_dataset(path, [path], built_ins=BUILT_INS, **keys)


def probe(capsys, model, data, output):
    status, _, error = run_cli(capsys, "probe", "--model", model, "--data", data, "--output", output)
    assert status == 0, error
    return json.loads((output / "probes.json").read_text())


def answer_by(monkeypatch, rule):
    """Stands in for the model: `rule` maps a row and a wording to the answer's text."""

    def answer(self, requests, decoding):
        for request in requests:
            yield request, [Answer(Value("text", (rule(request.row, w),))) for w in request.wordings]

    monkeypatch.setattr(Predictor, "answer", answer)


ENTAILMENT = {"task": "visual_nli", "image": "a.png", "text": "a cat", "options": ["yes", "no"], "target": "no"}


def test_borrowed_instructions_have_the_same_slots_and_come_from_other_groups(tmp_path):
    dataset = dataset_of(tmp_path, [ENTAILMENT])
    row = dataset[0]
    loans = OtherTasks(dataset, task_names=False).borrowed(row.task, row.templates)
    assert len({task for task, _ in loans}) == 5
    for task, template in loans:
        assert set(template.slots) == {"text", "options"}
        assert TASKS[task].group != TASKS["visual_nli"].group


def test_a_task_name_model_is_given_other_tasks_names(tmp_path):
    dataset = dataset_of(tmp_path, [ENTAILMENT], task_names=True)
    loans = OtherTasks(dataset, task_names=True).borrowed("visual_nli", dataset[0].templates)
    assert loans
    assert all(template.texts[0].startswith(f"{TASKS[task].title};") for task, template in loans)


def test_the_right_option_moves_from_first_to_last(tmp_path):
    rows = [
        {"task": "pick", "instruction": ["No options shown", "Pick: <OPTION>"], "options": list(letters), "target": "b"}
        for letters in ("abc", "abcdefg")
    ]
    dataset = dataset_of(tmp_path, rows)
    orders = OptionOrders(dataset, np.arange(2))
    shown = [["".join(option.text for option in wording.shown_options) for wording in orders(row)] for row in dataset]
    assert shown == [["bca", "abc", "cab"], ["bcdefga", "fgabcde", "cdefgab"]]
    assert all(wording.template.slots == ("options",) for wording in orders(dataset[0]))


@pytest.fixture
def cases(tmp_path):
    wording = {"upper": ["Shout <WORD> <OPTION>", "Yell <WORD> <OPTION>"], "lower": ["Whisper <WORD> <OPTION>"]}
    rows = [
        {
            "task": task,
            "instruction": wording[task],
            "word": word,
            "options": [word + "!", word + "?"],
            "target": target,
        }
        for word in ("one", "two")
        for task, target in (("upper", word + "!"), ("lower", word + "?"))
    ]
    return write_jsonl(tmp_path / "cases.jsonl", rows)


def test_a_model_that_follows_instructions_has_the_full_gap(tuned, cases, tmp_path, capsys, monkeypatch):
    answer_by(monkeypatch, lambda row, wording: row.fields["word"].text + "!?"["Whisper" in wording.template.texts[0]])
    result = probe(capsys, tuned, cases, tmp_path / "out")
    assert [result["discrimination"][key] for key in ("own", "other", "gap")] == [100, 0, 100]
    assert result["discrimination"]["tasks"]["lower"]["other_tasks"] == ["upper", "upper"]
    assert (result["option_order"]["sensitivity"], result["option_order"]["agreement"]) == (0, 100)


def test_a_model_that_takes_the_first_option_is_found_out(tuned, cases, tmp_path, capsys, monkeypatch):
    answer_by(monkeypatch, lambda row, wording: wording.shown_options[0].text)
    result = probe(capsys, tuned, cases, tmp_path / "out")
    assert result["discrimination"]["gap"] == 0
    assert result["option_order"]["tasks"]["upper"]["per_position"] == [100, 0]
    assert result["option_order"]["sensitivity"] == pytest.approx(100 * 2**0.5)
    assert result["option_order"]["agreement"] == 0


def test_the_model_is_really_shown_the_changed_prompts(tuned, squares, tmp_path, capsys):
    result = probe(capsys, tuned, squares, tmp_path)
    assert list(result["option_order"]["tasks"]) == ["colour"]
    for line in read_jsonl(tmp_path / "option_orders/predictions.jsonl"):
        shown = line["prompt"]["parts"][-1].partition("[Options]: ")[2].split("||||")
        assert shown[line["instruction"]] == line["references"][0]
    own, other = (
        {
            str(line["prompt"])
            for line in read_jsonl(tmp_path / f"{name}_instructions/predictions.jsonl")
            if line["task"] == "find"
        }
        for name in ("own", "other")
    )
    assert own and other and not own & other


def test_a_probe_that_fits_no_row_is_null(tuned, tmp_path, capsys):
    data = write_jsonl(tmp_path / "rows.jsonl", [{"instruction": "Spell <RARE_SLOT>", "rare_slot": "a", "target": "a"}])
    result = probe(capsys, tuned, data, tmp_path / "out")
    assert result["discrimination"] is result["option_order"] is None
