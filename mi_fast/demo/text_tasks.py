"""A small checkout in the layout of Natural Instructions, over the words of the scenes."""

from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import NamedTuple

from mi_fast.benchmark.natural_instructions import TASK_LISTS
from mi_fast.demo.layouts import write_document
from mi_fast.demo.scenes import COLORS, SHAPES


class _TextTask(NamedTuple):
    split: str
    definition: str
    instance: Callable[[str, str], tuple[str, str]]  # From a colour and a shape to the input and the output.


_TASKS = {
    "task9001_color_word": _TextTask(
        "text_train", "Repeat the color that the sentence names.", lambda c, s: (f"I drew a {c} {s} today.", c)
    ),
    "task9002_shape_word": _TextTask(
        "text_train", "Repeat the shape that the sentence names.", lambda c, s: (f"My {s} was painted {c}.", s)
    ),
    "task9003_short_name": _TextTask(
        "text_train", "Shorten the sentence to two words.", lambda c, s: (f"This {s} looks {c} to me.", f"{c} {s}")
    ),
    "task9004_color_in_story": _TextTask(
        "text_test", "Read the story and repeat the color in it.", lambda c, s: (f"Ann found a {s}. It was {c}.", c)
    ),
    "task9005_shape_in_story": _TextTask(
        "text_test", "Read the story and repeat the shape in it.", lambda c, s: (f"Bo lost his {c} {s} again.", s)
    ),
}


def write_text_tasks(folder: Path, instances: int) -> None:
    for name, task in _TASKS.items():
        rng = Random(name)
        pairs = (task.instance(rng.choice(list(COLORS)), rng.choice(SHAPES)) for _ in range(instances))
        listed = [{"input": given, "output": [wanted]} for given, wanted in pairs]
        write_document(folder / "tasks" / f"{name}.json", {"Definition": [task.definition], "Instances": listed})
    for split, file in TASK_LISTS.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text("".join(f"{name}\n" for name, task in _TASKS.items() if task.split == split))
