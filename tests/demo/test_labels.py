"""Every built answer against the pixels, read here without the scene generator."""

import re
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from mi_fast.demo.data import HELD_OUT_TASKS, TRAINED_TASKS
from tests.support import read_jsonl

LIT_CHANNELS = {"100": "red", "010": "green", "001": "blue", "110": "yellow", "011": "cyan", "111": "white"}
COLORS, SHAPES = set(LIT_CHANNELS.values()), {"square", "triangle", "ring", "cross"}
LIT, CONTRAST = 150, 50


class Seen(NamedTuple):
    color: str
    shape: str
    box: list[int]


def shape_of(mask):
    if mask.all():
        return "square"
    return "triangle" if mask[-1].all() else "cross" if mask[len(mask) // 2].all() else "ring"


def look(path):
    """In reading order."""
    pixels, found = np.asarray(Image.open(path)), []
    for top in (8, 24, 40):
        for left in (8, 24, 40):
            cell = pixels[top : top + 16, left : left + 16]
            mask = np.abs(cell - np.median(cell[0], 0)).max(-1) > CONTRAST  # The top edge is always backdrop.
            if mask.any():
                ys, xs = np.nonzero(mask)
                color = LIT_CHANNELS["".join(str(int(level > LIT)) for level in np.median(cell[mask], 0))]
                shape = shape_of(mask[ys.min() : ys.max() + 1, xs.min() : xs.max() + 1])
                found.append(
                    Seen(color, shape, [left + xs.min(), top + ys.min(), left + xs.max() + 1, top + ys.max() + 1])
                )
    return found


def meant(text, things):
    words = set(re.findall(r"\w+", text)) & (COLORS | SHAPES)
    assert words
    return [thing for thing in things if words <= {thing.color, thing.shape}]


def lies(box, relation, other):
    sides = {"left of": (box[0], other[0]), "right of": (other[0], box[0]), "above": (box[1], other[1])}
    before, after = sides.get(relation, (other[1], box[1]))
    return before < after


def described(things):
    rows, columns = ("top", "middle", "bottom"), ("left", "center", "right")
    return ", ".join(f"{color} {shape} {rows[box[1] // 16]} {columns[box[0] // 16]}" for color, shape, box in things)


def is_right(row, things):
    target, text = row["target"], row.get("question") or row.get("text")
    says_yes = str(target).lower().startswith(("yes", "true"))
    match row["task"]:
        case "open-domain_VQA" | "VQA_color" | "visual_dialog":
            return [target] == [thing.color if "color" in text else thing.shape for thing in meant(text, things)]
        case "VQA_counting":
            return ["one", "two", "three"].index(target) + 1 == len(things)
        case "VQA_object_presence" | "natural_language_visual_reasoning":
            return says_yes == bool(meant(text, things))
        case "object_grounding":
            return [target] == [thing.shape for thing in things if thing.box == row["region"]]
        case "descriptive_object_region_generate" | "object_region_selection" | "grounded_VQA":
            return [target] == [thing.box for thing in meant(text, things)]
        case "image_caption":
            return target == described(things)
        case "object_relationship":
            return lies(row["subject_region"], target, row["object_region"])
        case "visual_object_identification":
            return [meant(target, things)[0]] == [
                thing for thing in things if lies(row["subject_region"], row["relation"], thing.box)
            ]
        case "visual_spatial_reasoning":
            subject, relation, other = re.fullmatch(r"The (\w+ \w+) is (.+) the (\w+ \w+)\.", text).groups()
            return says_yes == lies(meant(subject, things)[0].box, relation, meant(other, things)[0].box)
        case "if_region_overlap":
            a, b = row["region"], row["other_region"]
            return says_yes == all(max(a[i], b[i]) < min(a[i + 2], b[i + 2]) for i in (0, 1))


@pytest.mark.parametrize("task", [*TRAINED_TASKS, *HELD_OUT_TASKS])
def test_answers_agree_with_the_pixels(demo_data, task):
    rows = [(file.parent, row) for file in demo_data.glob(f"*/{task}.jsonl") for row in read_jsonl(file)]
    assert len(rows) >= 8
    assert len({str(row["target"]) for _, row in rows}) > 1
    assert [row for folder, row in rows if not is_right(row, look(folder / row["image"]))] == []
