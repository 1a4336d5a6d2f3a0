"""What the manual tells users to do works. docs/own-data.md has a test of its own."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from bench.workloads import model_folder
from mi_fast import DEFAULT_MODEL
from mi_fast.demo.data import make_demo_data
from mi_fast.runtime.hub import commit_of
from tests import manual
from tests.endpoint.fake_server import serving
from tests.processes import ROOT, environment
from tests.support import read_jsonl, run_cli, write_jsonl
from tests.tiny_vlms import write_tiny_vlm
from tests.tokens.test_vqgan import write_checkpoint

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FOR_CONTRIBUTORS = [
    "CONTRIBUTING.md",
    "ARCHITECTURE.md",
    "kernels/README.md",
    "bench/README.md",
    "tests/null_gpu/README.md",
]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", *(ROOT / name for name in FOR_CONTRIBUTORS)]
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture
def follow(squares, tuned, tmp_path, monkeypatch, capsys):
    """Follows a page in a folder with the files that the manual speaks of. Models are tiny, and runs short."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(squares, "data")
    shutil.copy("data/test.jsonl", "data/valid.jsonl")
    Image.new("RGB", (64, 48), "red").save("photo.jpg")
    write_jsonl(tmp_path / "rows.jsonl", [{"image": "photo.jpg", "instruction": "What is it?"}])
    shutil.copytree(tuned.parent, "runs/run")

    def follow_page(name, stand_ins=(), before=lambda arguments: None):
        def adapt(arguments):
            before(arguments)
            arguments = manual.replaced(arguments, {DEFAULT_MODEL: tuned, **dict(stand_ins)})
            if arguments[0] not in ("train", "study"):
                return arguments
            has_model = any(argument.startswith("model=") for argument in arguments)
            return [*arguments, "steps=2", "batch_size=4", *([] if has_model else [f"model={tuned}"])]

        return manual.follow((ROOT / "docs" / name).read_text(), capsys, monkeypatch, adapt)

    return follow_page


@pytest.fixture(scope="module")
def small_vlm(tmp_path_factory):
    """In place of SmolVLM, whose kind it is of, and of the size of picture that the manual gives that."""
    return {SMOLVLM: write_tiny_vlm("idefics3", tmp_path_factory.mktemp("vlm")), "512": 32}


def scores_in(folder):
    return json.loads(Path(folder, "scores.json").read_text())


def test_rows(follow):
    assert "colour" in follow("rows.md")


def test_predicting(follow):
    assert "'prediction'" in follow("predicting.md")
    assert Image.open("cat.png").size
    assert "What is it?" in read_jsonl(Path("answers.jsonl"))[0]["prompt"]


def test_evaluation(follow):
    def answer_the_prompts(arguments):
        if arguments[0] == "score":
            answered = [line | {"prediction": "red"} for line in read_jsonl(Path("prompts.jsonl"))]
            write_jsonl(Path("predictions.jsonl"), answered)

    follow("evaluation.md", before=answer_the_prompts)
    assert "Is B better than A?" in Path("report.html").read_text()
    assert scores_in("their-scores")["tasks"].keys() == scores_in("scores")["tasks"].keys()
    assert [turn["role"] for turn in read_jsonl(Path("chat.jsonl"))[0]["messages"]] == ["user", "assistant"]


def test_training(follow, small_vlm):
    shutil.rmtree("runs")
    follow("training.md", small_vlm)
    assert scores_in("best-scores")["model"]["name"] == "runs/run:best"
    assert Path("smol-best/model.safetensors").is_file()


def test_models(follow, small_vlm, monkeypatch, tmp_path):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    Path("vqgan").mkdir()
    write_checkpoint(Path("vqgan"))
    write_jsonl(Path("drawings.jsonl"), [{"instruction": "Draw it.", "target": {"image": "photo.jpg"}}])
    stand_ins = {
        "runs/run": model_folder(tmp_path, "tiny"),  # The Hugging Face layout holds only OFA's own sizes.
        DEFAULT_MODEL: "scratch:pico",
        "code_image_size=256": "code_image_size=16",
    }
    with serving() as server:
        follow("models.md", small_vlm | stand_ins | {"http://127.0.0.1:8000/v1": server.url})
    assert Path("exported/config.json").is_file()
    assert scores_in("smol-scores")["tasks"].keys() == scores_in("served-scores")["tasks"].keys()
    assert any(Path("pictures").iterdir())


def test_benchmark(follow, tmp_path):
    raw = make_demo_data(tmp_path / "demo", scenes=20).with_name("raw")
    Path("natural-instructions").symlink_to(raw / "natural-instructions")
    follow("benchmark.md", {"raw_datasets": raw})
    assert Path("built/train/image_caption.jsonl").is_file()
    assert any(Path("built/text_test").iterdir())


def test_paper(follow):
    follow("paper.md")
    for result in ("runs/multiinstruct/model", "attention/attention.json", "probes/probes.json"):
        assert Path(result).exists()


def test_every_page_with_commands_is_followed():
    with_blocks = {page.stem for page in ROOT.glob("docs/*.md") if re.search("```(bash|python)", page.read_text())}
    assert {name for name in with_blocks if f"test_{name}" not in globals()} == {"own-data"}


def test_the_readmes_question_gets_the_answer_that_it_shows(tmp_path):
    if not commit_of(SMOLVLM):
        pytest.skip(f"{SMOLVLM} is neither on the hub nor in its cache")
    script, shown = re.search("```bash\n(.*?)```\n\n```json\n(.*?)```", (ROOT / "README.md").read_text(), re.S).groups()
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["prediction"] == json.loads(shown)["prediction"]


def test_every_flag_in_the_manual_exists(capsys):
    _, overview, _ = run_cli(capsys, "--help")
    commands = [[name] for name in re.findall(r"^  (\w+)  ", overview, re.M)]
    commands += [["import", "coco"], ["import", "folder"], ["vq", "encode"]]
    helps = overview + "".join(run_cli(capsys, *command, "--help")[1] for command in commands)
    of_other_programs = {"hardware.md", "performance.md", "results.md"}  # Launchers and benchmarks.
    for page in MANUAL:
        if page.name not in of_other_programs:
            assert set(re.findall(r"--[a-z][\w-]+", page.read_text())) <= set(re.findall(r"--[\w-]+", helps)), page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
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
