"""What the manual tells users to do works."""

import re
import subprocess
import sys

import pytest

from tests.processes import ROOT, environment

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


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
