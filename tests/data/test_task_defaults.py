"""A task states its options, output and metric once, and a tuned model remembers them."""

import pytest
import yaml

import mi_fast
from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.instructions import Instructions
from mi_fast.data.rows import RowParser
from mi_fast.runtime.errors import UserError
from tests.support import quick_train, write_jsonl

TASK = "ripe:\n  instructions: [Ripe? <OPTION>]\n  options: [yes, no, 007, 1.50]\n  metric: rouge_l\n"


def instructions(tmp_path, text, saved=None):
    (tmp_path / "instructions.yaml").write_text(text)
    return Instructions(BUILT_INS, folders=[tmp_path], saved=saved)


def parsed(wording, **record):
    row = RowParser(wording, needs_target=False).parse({"task": "ripe"} | record, "here", "", "")
    return [option.text for option in row.options], row.metric


def test_defaults_are_text_and_a_row_comes_first(tmp_path):
    wording = instructions(tmp_path, TASK)
    assert parsed(wording, target="no") == (["yes", "no", "007", "1.50"], "rouge_l")
    assert parsed(wording, options=["a", "b"], metric="accuracy") == (["a", "b"], "accuracy")


def test_new_wordings_keep_a_models_defaults_until_they_are_taken_back(tmp_path):
    saved = yaml.safe_load(yaml.safe_dump(instructions(tmp_path, TASK).to_save(["ripe"])))
    assert parsed(instructions(tmp_path, "ripe: [Good?]", saved)) == (["yes", "no", "007", "1.50"], "rouge_l")
    assert parsed(instructions(tmp_path, "ripe: {instructions: Good, options: null}", saved)) == ([], "rouge_l")


def test_a_built_in_task_may_be_given_only_a_metric(tmp_path):
    wording = instructions(tmp_path, "image_caption: {metric: accuracy}\nplain: [Hi]")
    assert parsed(wording, task="image_caption") == ([], "accuracy")
    texts = list(BUILT_INS.tasks["image_caption"].instructions)
    assert wording.to_save(["image_caption"]) == {
        "plain": ["Hi"],
        "image_caption": {"instructions": texts, "metric": "accuracy"},
    }


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("{option: [a, b]}", "did you mean 'options'"),
        ("{options: a}", "options: expected a list of texts"),
        ("{options: [a, a]}", "'a' is there twice"),
        ("{metric: bleu}", "metric is one of"),
        ("{instructions: []}", "expected an instruction"),
    ],
)
def test_a_bad_task_is_named_with_its_line(task, cause, tmp_path):
    with pytest.raises(UserError, match=f"instructions.yaml:2: ripe: .*{cause}"):
        instructions(tmp_path, f"good: [Hi]\nripe: {task}")


def test_a_tuned_model_needs_only_the_tasks_name(tmp_path):
    instructions(tmp_path, TASK)
    data = write_jsonl(tmp_path / "train.jsonl", [{"task": "ripe", "target": "007"}] * 4)
    model = mi_fast.load(str(quick_train(data, tmp_path / "run", steps=1)))
    (tmp_path / "instructions.yaml").unlink()
    assert model.predict([{"task": "ripe"}])[0]["prediction"] in ("yes", "no", "007", "1.50")
