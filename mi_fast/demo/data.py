"""The demo's data: scenes in raw layouts, passed through the real build."""

import shutil
from itertools import islice
from pathlib import Path

from mi_fast.benchmark.build import build
from mi_fast.demo.folder import SUBFOLDERS, check_replaceable, replacing_scenes
from mi_fast.demo.layouts.held_out import write_held_out_layouts
from mi_fast.demo.layouts.text_tasks import write_text_tasks
from mi_fast.demo.layouts.training import write_training_layouts
from mi_fast.demo.scenes import distinct_scenes
from mi_fast.demo.stamp import STAMP_FILE, UNFINISHED_STAMP, read_stamp
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import naming, write_json
from mi_fast.runtime.locks import sole_user
from mi_fast.runtime.outputs import Guard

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
_VERSION = 4  # Raise it when the same arguments give other data, so that old folders are drawn again.
_LEAST_SCENES = 20
_USUAL_SCENES = 5000
# Unseen scenes are drawn for the held-out tasks. About as many of the others are kept for validation.
_MOST_UNSEEN_SCENES = 300
_SCENES_PER_UNSEEN_SCENE = 4
_SCENES_PER_TEXT_INSTANCE = 8


def _generate(raw: Path, data: Path, scenes: int) -> None:
    unseen = min(_MOST_UNSEEN_SCENES, scenes // _SCENES_PER_UNSEEN_SCENE)
    new_scenes = distinct_scenes()
    write_training_layouts(raw, list(islice(new_scenes, scenes)))
    # Pointing needs a wrong choice, and a spatial claim a second thing.
    with_several_things = (scene for scene in new_scenes if len(scene.things) > 1)
    write_held_out_layouts(raw, list(islice(with_several_things, unseen)))
    text = raw / "natural-instructions"
    write_text_tasks(text, instances=max(scenes // _SCENES_PER_TEXT_INSTANCE, unseen))

    tasks = (*TRAINED_TASKS, *HELD_OUT_TASKS)
    build(raw, data, tasks=tasks, natural_instructions=text, cap=None, valid_fraction=unseen / scenes, workers=1)
    shutil.copy(_INSTRUCTIONS, data)


def make_demo_data(folder: Path, scenes: int | None = None, *, overwrite: bool = False) -> Path:
    """Writes `folder/raw` and builds it into `folder/data`, which it returns. Finished data is left as it is."""
    scenes = scenes or _USUAL_SCENES
    if scenes < _LEAST_SCENES:
        raise UserError(f"scenes={scenes} is too few to split; use {_LEAST_SCENES} or more")
    finished_stamp = UNFINISHED_STAMP | {"version": _VERSION, "scenes": scenes}
    read_stamp(folder)  # Refuses somebody else's folder before the lock puts a file into it.
    with sole_user(folder):
        stamp = read_stamp(folder)
        if stamp == finished_stamp and all((folder / name).is_dir() for name in SUBFOLDERS):
            return folder / "data"
        check_replaceable(folder)
        holds_other_scenes = "scenes" in stamp and stamp != finished_stamp
        if holds_other_scenes:
            counts = f" ({stamp['scenes']} then, {scenes} now)" if stamp["scenes"] != scenes else ""
            Guard(overwrite=overwrite).check_may_differ(folder, f"its scenes{counts}")

        say(f"Drawing {scenes:,} scenes into {folder / 'raw'}, and building them into {folder / 'data'}.")
        with replacing_scenes(folder) as staging, naming(folder):
            _generate(staging / "raw", staging / "data", scenes)
        write_json(folder / STAMP_FILE, finished_stamp)
    return folder / "data"
