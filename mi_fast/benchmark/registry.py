"""What the benchmark's tasks are, read from `instructions/*.yaml`. Importing this loads no reader."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from mi_fast.metrics.registry import default_metric
from mi_fast.runtime.files import read_yaml
from mi_fast.schema.tasks import TaskSpec

TEXT_TEMPLATE = "<DEFINITION>\n\n<INPUT>"

CLUSTERS = {
    1: "Image Understanding",
    2: "Grounding",
    3: "Miscellaneous and Image-Text Matching",
    4: "Visual Relationship",
    5: "Region Understanding",
}


class Group(NamedTuple):
    name: str  # Of its YAML file in instructions/, and of its module in tasks/.
    title: str
    cluster: int | None  # Of its training tasks.


GROUPS = (
    Group("vqa", "VQA", cluster=1),
    Group("image_understanding", "Image Understanding", cluster=1),
    Group("grounded_generation", "Grounded Generation", cluster=2),
    Group("grounded_matching", "Grounded Matching", cluster=2),
    Group("image_text_matching", "Image-Text Matching", cluster=3),
    Group("temporal_ordering", "Temporal Ordering", cluster=3),
    Group("miscellaneous", "Miscellaneous", cluster=3),
    Group("visual_relationship", "Visual Relationship", cluster=4),
    Group("region_understanding", "Region Understanding", cluster=5),
    Group("commonsense_reasoning", "Commonsense Reasoning", cluster=None),
)

INSTRUCTIONS_FOLDER = Path(__file__).with_name("instructions")
_DEFAULT_MAX_TOKENS = {"text": 32, "box": 8, "boxes": 256}
_TEXT_TASK = re.compile(r"task(\d+)_[^/\\]+")
_PAPER_TEXT_TASKS = frozenset(
    (50, 133, 190, 199, 393, 569, 648, 670, 890, 957, 1386, 1388, 1409, 1439, 1529, 1533, 1534, 1598, 1624, 1631)
)


def is_text_task(name: str) -> bool:
    """Whether this is the name of a Natural Instructions task."""
    return _TEXT_TASK.fullmatch(name) is not None


def is_paper_text_task(name: str) -> bool:
    """Whether this is one of the 20 Natural Instructions tasks that the paper scores."""
    match = _TEXT_TASK.fullmatch(name)
    return match is not None and int(match[1]) in _PAPER_TEXT_TASKS


def _spec(name: str, written: dict[str, Any], group: Group) -> TaskSpec:
    """From a task's keys in YAML. An unknown key is a TypeError."""
    instructions = tuple(written["instructions"])
    output = written.get("output", "text")
    split = written.get("split", "train")
    has_options = "<OPTION>" in instructions[0]
    filled_in = {
        "instructions": instructions,
        "output": output,
        "split": split,
        "metric": written.get("metric", default_metric(output, has_options=has_options)),
        "other_metrics": tuple(written.get("other_metrics", ())),
        "official_rows": tuple(written.get("official_rows", ())),
        "max_tokens": written.get("max_tokens", _DEFAULT_MAX_TOKENS[output]),
    }
    cluster = group.cluster if split == "train" else None
    return TaskSpec(name=name, group=group.title, cluster=cluster, **(written | filled_in))


def _read_tasks() -> dict[str, TaskSpec]:
    tasks = {}
    for group in GROUPS:
        document, _ = read_yaml(INSTRUCTIONS_FOLDER / f"{group.name}.yaml")
        for name, written in document.items():
            tasks[name] = _spec(name, written, group)
    return tasks


TASKS = _read_tasks()
