"""What the manual tells users to do works."""

import re
import subprocess
import sys

import pytest
from PIL import Image

from tests.processes import ROOT, environment
from tests.support import read_jsonl

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_own_data_tutorial_runs(tuned, tmp_path):
    (tmp_path / "shelves/photos").mkdir(parents=True)
    for number in range(1, 5):
        Image.new("RGB", (400, 300), (60 * number, 90, 0)).save(tmp_path / f"shelves/photos/{number}.jpg")
    script = "".join(re.findall(r"```bash\n(.*?)```", (ROOT / "docs/own-data.md").read_text(), re.S))
    script = script.replace("OFA-Sys/ofa-large", str(tuned))
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"\[([\d.]+, ){3}[\d.]+\]", done.stdout.splitlines()[-1])
    assert read_jsonl(tmp_path / "answers.jsonl")[0]["prediction"] in ("full", "low", "empty")
    assert "stock_level" in (tmp_path / "shelves.html").read_text()
    assert "Warning" not in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "mi_fast", *map(str, arguments)]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_light_commands_import_no_torch_and_predict_no_deepspeed(tuned, tmp_path):
    (tmp_path / "p.jsonl").write_text(
        '{"task": "t", "id": 0, "instruction": 0, "prediction": "a", "references": ["a"]}'
    )
    for arguments in (["--help"], ["tasks"], ["score", tmp_path / "p.jsonl"]):
        assert {"typer", "torch"} & imported_by(*arguments) == {"typer"}
    assert {"torch", "deepspeed", "torch._dynamo"} & imported_by(
        "predict", "--model", tuned, "--instruction", "Say 1"
    ) == {"torch"}
