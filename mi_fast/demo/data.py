"""The demo's data: scenes in raw layouts, passed through the real build."""

import shutil
from itertools import islice
from pathlib import Path

from mi_fast.benchmark.build import build
from mi_fast.demo.layouts import write_layouts
from mi_fast.demo.scenes import distinct_scenes
from mi_fast.demo.text_tasks import write_text_tasks
from mi_fast.evaluation.origin import DEMO_STAMP_FILE
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_json, remove, sole_user, write_json

TRAINED_TASKS = (
    "open-domain_VQA",
    "VQA_color",
    "VQA_counting",
    "VQA_object_presence",
    "object_grounding",
    "descriptive_object_region_generate",
    "object_region_selection",
    "image_caption",
    "object_relationship",
    "visual_object_identification",
    "if_region_overlap",
)
HELD_OUT_TASKS = ("grounded_VQA", "natural_language_visual_reasoning", "visual_dialog", "visual_spatial_reasoning")

_INSTRUCTIONS = Path(__file__).with_name("instructions.yaml")
_STAMP = {"generator": "mi-fast demo"}
_VERSION = 4  # Raise it when the same arguments give other data, so that old folders are drawn again.
_LEAST_SCENES, _USUAL_SCENES = 20, 5000
_UNSEEN_SCENES = 300  # For the held-out tasks, and about as many again for validation.
_SCENES_PER_TEXT_INSTANCE = 8


def _check_is_ours(folder: Path) -> None:
    stamp = folder / DEMO_STAMP_FILE
    is_stamped = stamp.is_file() and isinstance(found := read_json(stamp), dict) and _STAMP.items() <= found.items()
    if not is_stamped and folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UserError(f"{folder}: holds files that the demo did not write; choose a new or empty folder")


def _generate(raw: Path, data: Path, scenes: int) -> None:
    unseen, source = min(_UNSEEN_SCENES, scenes // 4), distinct_scenes()
    training = list(islice(source, scenes))
    held_out = list(islice((scene for scene in source if len(scene.things) > 1), unseen))
    write_layouts(raw, training, held_out)
    text = raw / "natural-instructions"
    write_text_tasks(text, max(scenes // _SCENES_PER_TEXT_INSTANCE, unseen))
    tasks = (*TRAINED_TASKS, *HELD_OUT_TASKS)
    build(raw, data, tasks=tasks, natural_instructions=text, cap=None, valid_fraction=unseen / scenes, workers=1)
    shutil.copy(_INSTRUCTIONS, data)


def make_demo_data(folder: Path, scenes: int | None = None) -> Path:
    """Writes `folder/raw` and builds it into `folder/data`, which it returns. Finished data is left as it is."""
    scenes = scenes or _USUAL_SCENES
    if scenes < _LEAST_SCENES:
        raise UserError(f"scenes={scenes} is too few to split; use {_LEAST_SCENES} or more")
    raw, data, stamp = folder / "raw", folder / "data", folder / DEMO_STAMP_FILE
    finished = _STAMP | {"version": _VERSION, "scenes": scenes}
    _check_is_ours(folder)
    with sole_user(folder):
        if not (stamp.exists() and read_json(stamp) == finished and raw.is_dir() and data.is_dir()):
            say(f"Drawing {scenes:,} scenes into {raw}, and building them into {data}.")
            write_json(stamp, _STAMP)
            remove(raw)
            remove(data)
            _generate(raw, data, scenes)
            write_json(stamp, finished)
    return data
