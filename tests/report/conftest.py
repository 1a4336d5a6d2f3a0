import hashlib
import json

import pytest
from PIL import Image

from mi_fast.evaluation.scoring import score_file
from tests.support import write_jsonl


@pytest.fixture
def write_evaluation(tmp_path):
    """Makes an evaluation's folder from rows of (task, right answer, answers)."""
    Image.new("RGB", (800, 400), "teal").save(tmp_path / "picture.png")

    def write(name, rows, origin="unknown", **shared):
        lines = [
            {"task": task, "id": number, "instruction": index, "prediction": answer, "references": [right]}
            | {"image": str(tmp_path / "picture.png"), "prompt": f"wording {index}", "answer_rule": "strict"}
            | shared
            for number, (task, right, answers) in enumerate(rows)
            for index, answer in enumerate(answers)
        ]
        scores = score_file(write_jsonl(tmp_path / name / "predictions.jsonl", lines))
        data = {"origin": origin, "fingerprint": hashlib.sha256(repr([row[:2] for row in rows]).encode()).hexdigest()}
        (tmp_path / name / "scores.json").write_text(json.dumps(scores.to_json() | {"data": data}))
        return tmp_path / name

    return write


@pytest.fixture
def write_study(tmp_path):
    def write(entries, **described):
        (tmp_path / "study").mkdir()
        listed = [{"seed": 0} | entry | {"folders": [f"../{entry['folders'].name}"]} for entry in entries]
        (tmp_path / "study/study.json").write_text(json.dumps({"title": "Study", "entries": listed} | described))
        return tmp_path / "study"

    return write
