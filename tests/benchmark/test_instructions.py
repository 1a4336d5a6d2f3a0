"""The held-out instructions are unlike the training ones, and built data keeps the set that it was built for."""

import json
import re
from difflib import SequenceMatcher
from statistics import fmean

import pytest

from mi_fast.benchmark.build import build
from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.benchmark.instruction_sets import first_instructions
from mi_fast.benchmark.registry import TASKS
from mi_fast.data.dataset import open_dataset
from mi_fast.runtime.errors import UserError
from mi_fast.schema.templates import Template
from tests.benchmark import layouts

NLVR = "natural_language_visual_reasoning"
TODAY = {name: task.instructions for name, task in TASKS.items()}
FIRST = TODAY | first_instructions()


def frame(text):
    """Words, marks and line breaks, with all slots alike. The options close every prompt that has them."""
    return re.findall(r"\w+|[^\w ]", re.sub(r"<[A-Z_]+>", "SLOT", text.removesuffix("\n\n<OPTION>")).lower())


def closeness(instructions):
    """How many held-out instructions have the index of the closest training one, and how close that is on average."""
    frames = {"train": [], "test": []}
    for name, texts in instructions.items():
        frames[TASKS[name].split] += enumerate(map(frame, texts))
    same_index, ratios = 0, []
    for index, held_out in frames["test"]:
        ratio, closest = max((SequenceMatcher(None, held_out, each).ratio(), place) for place, each in frames["train"])
        same_index += closest == index
        ratios.append(ratio)
    return same_index, fmean(ratios)


def test_held_out_instructions_do_not_follow_the_training_frames():
    then, now = closeness(FIRST), closeness(TODAY)
    print(f"Of 45 with the same index, and mean similarity: {then} in the first set, {now} today")
    assert then[0] > 25 and then[1] > 0.45
    assert now[0] <= 13 and now[1] < 0.4  # By chance, 9 have the same index.


def test_both_sets_fill_the_same_slots():
    for name, texts in first_instructions().items():
        assert len({frozenset(Template.parse(text).slots) for text in (*texts, *TODAY[name])}) == 1


def wording(data, task, saved=None):
    dataset = open_dataset(data, [data / "test" / f"{task}.jsonl"], saved=saved, built_ins=BUILT_INS)
    return dataset[0].templates


def parsed(texts):
    return tuple(map(Template.parse, texts))


def test_data_of_the_first_release_keeps_its_instructions_until_it_is_overwritten(tmp_path):
    raw, data = layouts.write_every_layout(tmp_path / "raw"), tmp_path / "data"
    build(raw, data, tasks=["visual_text_extraction"])
    manifest = json.loads((data / "manifest.json").read_text())
    del manifest["tasks"]["visual_text_extraction"]["instruction_set"]
    layouts.write(data, "manifest.json", manifest)

    build(raw, data, tasks=[NLVR])
    assert wording(data, "visual_text_extraction") == parsed(FIRST["visual_text_extraction"])
    assert wording(data, NLVR) == parsed(TODAY[NLVR])
    assert wording(data, NLVR, saved={NLVR: FIRST[NLVR]}) == parsed(FIRST[NLVR])

    with pytest.raises(UserError, match="differs in the instructions of visual_text_extraction"):
        build(raw, data, tasks=["visual_text_extraction"])
    build(raw, data, tasks=["visual_text_extraction"], overwrite=True)
    assert wording(data, "visual_text_extraction") == parsed(TODAY["visual_text_extraction"])
