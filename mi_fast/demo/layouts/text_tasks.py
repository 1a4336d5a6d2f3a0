"""A small checkout in the layout of Natural Instructions, over the words of the scenes."""

from pathlib import Path
from random import Random
from typing import NamedTuple

from mi_fast.benchmark.natural_instructions import TASK_LISTS
from mi_fast.demo.layouts.writing import JsonObject, write_document, write_text
from mi_fast.demo.scenes import COLORS, SHAPES
from mi_fast.schema.splits import Split


class _TextTask(NamedTuple):
    """Each instance fills a random colour and shape into `input` and `output`."""

    split: Split
    definition: str
    input: str
    output: str


_TASKS = {
    "task9001_color_word": _TextTask(
        split="text_train",
        definition="Repeat the color that the sentence names.",
        input="I drew a {color} {shape} today.",
        output="{color}",
    ),
    "task9002_shape_word": _TextTask(
        split="text_train",
        definition="Repeat the shape that the sentence names.",
        input="My {shape} was painted {color}.",
        output="{shape}",
    ),
    "task9003_short_name": _TextTask(
        split="text_train",
        definition="Shorten the sentence to two words.",
        input="This {shape} looks {color} to me.",
        output="{color} {shape}",
    ),
    "task9004_color_in_story": _TextTask(
        split="text_test",
        definition="Read the story and repeat the color in it.",
        input="Ann found a {shape}. It was {color}.",
        output="{color}",
    ),
    "task9005_shape_in_story": _TextTask(
        split="text_test",
        definition="Read the story and repeat the shape in it.",
        input="Bo lost his {color} {shape} again.",
        output="{shape}",
    ),
}


def _random_instance(task: _TextTask, rng: Random) -> JsonObject:
    words = {"color": rng.choice(list(COLORS)), "shape": rng.choice(SHAPES)}
    return {"input": task.input.format(**words), "output": [task.output.format(**words)]}


def write_text_tasks(folder: Path, instances: int) -> None:
    for name, task in _TASKS.items():
        rng = Random(name)
        drawn = [_random_instance(task, rng) for _ in range(instances)]
        write_document(folder / "tasks" / f"{name}.json", {"Definition": [task.definition], "Instances": drawn})
    for split, file in TASK_LISTS.items():
        names = [name for name, task in _TASKS.items() if task.split == split]
        write_text(folder / file, "".join(f"{name}\n" for name in names))
