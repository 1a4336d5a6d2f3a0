"""What the benchmark's tasks are, read from `instructions/*.yaml`. Importing this loads no reader."""

import re
from pathlib import Path
from typing import Any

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

# The name of a group's YAML file and module, its title, and the cluster of its training tasks.
GROUPS: dict[str, tuple[str, int | None]] = {
    "vqa": ("VQA", 1),
    "image_understanding": ("Image Understanding", 1),
    "grounded_generation": ("Grounded Generation", 2),
    "grounded_matching": ("Grounded Matching", 2),
    "image_text_matching": ("Image-Text Matching", 3),
    "temporal_ordering": ("Temporal Ordering", 3),
    "miscellaneous": ("Miscellaneous", 3),
    "visual_relationship": ("Visual Relationship", 4),
    "region_understanding": ("Region Understanding", 5),
    "commonsense_reasoning": ("Commonsense Reasoning", None),
}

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


def _spec(name: str, entry: dict[str, Any], group: str, cluster: int | None) -> TaskSpec:
    output = entry.get("output", "text")
    instructions = tuple(entry["instructions"])
    defaults: dict[str, Any] = {
        "split": "train",
        "output": output,
        "metric": default_metric(output, has_options="<OPTION>" in instructions[0]),
        "max_tokens": _DEFAULT_MAX_TOKENS[output],
    }
    fields = defaults | entry
    fields.update(instructions=instructions, other_metrics=tuple(entry.get("other_metrics", ())))
    return TaskSpec(name=name, group=group, cluster=cluster if fields["split"] == "train" else None, **fields)


TASKS: dict[str, TaskSpec] = {
    name: _spec(name, entry, group, cluster)
    for stem, (group, cluster) in GROUPS.items()
    for name, entry in read_yaml(Path(__file__).with_name("instructions") / f"{stem}.yaml")[0].items()
}
