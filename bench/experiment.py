"""The paper's central experiment on SmolVLM: untuned, tuned with one instruction a task, and tuned with five.

    python bench/experiment.py RAW [--work FOLDER] [--json FILE]

RAW is a folder of raw downloads with COCO and NLVR. Each tuned model is trained under three seeds, and every model is
asked all five instructions: of the trained tasks, on photos that it was not tuned on, and of tasks that were kept out.
The script only runs `mi-fast` commands, which it prints. The same command again goes on where it stopped.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import argparse
import json
import shlex
import shutil
import statistics
import subprocess
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from bench import experiment_summary, timing, workloads
from bench.reporting import RESULTS
from mi_fast.evaluation.files import PREDICTIONS_FILE, SCORES_FILE
from mi_fast.runtime.console import say
from mi_fast.runtime.files import checksum_of, write_json, write_text
from mi_fast.training.metrics_log import read_metrics

MODEL = workloads.SMOLVLM
COMMIT = "d039ab0d4b9311b617e8ffec1d06c8464364aeb3"
IMAGE_SIZE = 512  # One tile a photo.
SEEDS = (0, 1, 2)
UNTUNED = "untuned"
INSTRUCTIONS = {"1 instruction": 1, "5 instructions": 5}

NLVR = "natural_language_visual_reasoning"
TASKS = {
    "trained tasks, unseen photos": ("ITM", "image_caption", "object_grounding", "object_match"),
    "held-out tasks": ("image_text_selection", "object_region_match", NLVR),
}
TRAINED_TASKS, HELD_OUT_TASKS = TASKS.values()
TEST_SHARE = 0.45  # Of COCO's photos.
TEST_ROWS_PER_TASK = 40

# Fixed from the training loss and the time that it takes, before any model was scored.
RECIPE = {
    "lora_rank": 16,
    "lr": 2e-4,
    "batch_size": 8,
    "steps": 48,
    "max_rows_per_task": 120,
    "weights": "{object_grounding: 2, object_match: 2}",  # They have few rows.
    "valid_rows_per_task": 0,  # The builder's validation rows are the test here.
    "log_every": 1,
}
_STEPS_AVERAGED = 12  # For the loss at the start and at the end.


class Contender(NamedTuple):
    arm: str
    seed: int | None
    folder: Path


def mi_fast(*arguments: object, as_json: bool = False) -> Any:
    words = [*map(str, arguments), *(["--json"] if as_json else [])]
    say(f"$ mi-fast {shlex.join(words)}")
    output = subprocess.PIPE if as_json else None
    done = subprocess.run([sys.executable, "-m", "mi_fast", *words], stdout=output, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return json.loads(done.stdout) if as_json else None


def _records(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def _photos(files: Iterable[Path]) -> set[str]:
    """By content, so that a copy under another name counts as the same photo."""
    paths = {(file.parent / record["image"]).resolve() for file in files for record in _records(file)}
    return set(map(checksum_of, paths))


def prepare(raw: Path, work: Path) -> dict[str, int]:
    """Builds the rows, and gathers those to test on. Returns how many photos each side has."""
    built = work / "rows"
    tasks = [*TRAINED_TASKS, *HELD_OUT_TASKS]
    mi_fast("build", "--raw", raw, "--output", built, "--tasks", ",".join(tasks), "--valid-fraction", TEST_SHARE)
    test = work / "unseen" / "test"  # As deep as the built files, so that their paths to the photos hold.
    test.mkdir(parents=True, exist_ok=True)
    for task in tasks:
        shutil.copyfile(built / ("test" if task == NLVR else "valid") / f"{task}.jsonl", test / f"{task}.jsonl")

    seen = _photos(built / "train" / f"{task}.jsonl" for task in TRAINED_TASKS)
    unseen = _photos(test.glob("*.jsonl"))
    if seen & unseen:
        sys.exit(f"{len(seen & unseen)} photos are on both sides")
    return {"to train on": len(seen), "to draw test rows from": len(unseen)}


def contenders(work: Path) -> Iterator[Contender]:
    yield Contender(UNTUNED, seed=None, folder=work / UNTUNED)
    for seed in SEEDS:
        for arm, count in INSTRUCTIONS.items():
            yield Contender(arm, seed, folder=work / f"instructions{count}-seed{seed}")


def train(contender: Contender, work: Path) -> dict[str, Any]:
    """Returns what its log says."""
    run = contender.folder / "run"
    keys = {"model": MODEL, "revision": COMMIT, "image_size": IMAGE_SIZE, "data": work / "rows", "output": run}
    keys |= {"tasks": ",".join(TRAINED_TASKS), "templates_per_task": INSTRUCTIONS[contender.arm]}
    keys |= {"seed": contender.seed, **RECIPE}
    mi_fast("train", *(f"{key}={value}" for key, value in keys.items()))
    losses = [line["loss"] for line in read_metrics(run)]
    return {
        "first_loss": statistics.mean(losses[:_STEPS_AVERAGED]),
        "last_loss": statistics.mean(losses[-_STEPS_AVERAGED:]),
    }


def _part(contender: Contender, group: str) -> Path:
    """The file with its predictions for one group of tasks."""
    return contender.folder / f"{group.split()[0]}.jsonl"


def evaluate(contender: Contender, work: Path) -> dict[str, Any]:
    """All tasks at once, so that each photo is encoded once. Returns the scores of each group of them."""
    untuned = ["--model", MODEL, "--revision", COMMIT, "--image-size", IMAGE_SIZE]
    model = untuned if contender.arm == UNTUNED else ["--model", contender.folder / "run"]
    output = contender.folder / "evaluation"
    if not (output / SCORES_FILE).exists():  # A finished evaluation would be done again.
        rows = "--data", work / "unseen", "--max-rows-per-task", TEST_ROWS_PER_TASK
        mi_fast("evaluate", *model, *rows, "--output", output)

    lines = _records(output / PREDICTIONS_FILE)
    for group, tasks in TASKS.items():
        write_text(_part(contender, group), "".join(json.dumps(line) + "\n" for line in lines if line["task"] in tasks))
    return {group: mi_fast("score", _part(contender, group), as_json=True) for group in TASKS}


def comparisons(newest: Contender, earlier: Iterable[Contender]) -> Iterator[dict[str, Any]]:
    """With the untuned model, and with the other arm under the same seed."""
    for other in earlier:
        if other.seed not in (None, newest.seed):
            continue
        for group in TASKS:
            found = mi_fast("compare", _part(other, group), _part(newest, group), as_json=True)
            which = {"group": group, "a": other.arm, "b": newest.arm, "seed": newest.seed}
            yield which | experiment_summary.of_comparison(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("raw", type=Path, help="the folder of raw downloads")
    parser.add_argument("--work", type=Path, default=Path("runs/experiment"), help="for rows, runs and predictions")
    parser.add_argument("--json", type=Path, default=RESULTS / "experiment.json", help="written after each model")
    arguments = parser.parse_args()
    work = arguments.work

    results: dict[str, Any] = {
        "environment": timing.environment(timing.default_device()),
        "model": {"name": MODEL, "commit": COMMIT, "image_size": IMAGE_SIZE},
        "recipe": RECIPE,
        "photos": prepare(arguments.raw, work),
        "is_complete": False,
        "models": [],
        "comparisons": [],
    }
    everyone = list(contenders(work))
    for number, contender in enumerate(everyone):
        entry: dict[str, Any] = {"arm": contender.arm, "seed": contender.seed}
        if contender.arm != UNTUNED:
            entry |= train(contender, work)
        scores = evaluate(contender, work)
        entry["scores"] = {group: experiment_summary.of_scores(own) for group, own in scores.items()}
        results["models"].append(entry)
        results["comparisons"] += comparisons(contender, everyone[:number])
        results["is_complete"] = contender == everyone[-1]
        write_json(arguments.json, results)
        write_text(arguments.json.with_suffix(".md"), experiment_summary.markdown(results))
    print(experiment_summary.markdown(results))


if __name__ == "__main__":
    main()
