"""The demo's data: scenes in raw layouts, passed through the real build."""

import shutil
from itertools import islice
from pathlib import Path
from typing import Any

from mi_fast.benchmark.build import build
from mi_fast.demo.layouts import write_layouts
from mi_fast.demo.scenes import distinct_scenes
from mi_fast.demo.text_tasks import write_text_tasks
from mi_fast.evaluation.origin import DEMO_STAMP_FILE
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import checksum_of, has_checksum, naming, read_json_object, remove, sole_user, write_json
from mi_fast.runtime.outputs import Guard, check_all_ours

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
_PARTS = ("raw", "data")
_STAGING = ".mi-fast-demo"
_CHECKSUMS_FILE = ".mi-fast-demo-files.json"
_VERSION = 4  # Raise it when the same arguments give other data, so that old folders are drawn again.
_LEAST_SCENES, _USUAL_SCENES = 20, 5000
_UNSEEN_SCENES = 300  # For the held-out tasks, and about as many again for validation.
_SCENES_PER_TEXT_INSTANCE = 8


def _read_stamp(folder: Path) -> dict[str, Any]:
    """Empty for a new folder."""
    stamp = read_json_object(folder / DEMO_STAMP_FILE)
    if _STAMP.items() <= stamp.items():
        return stamp
    if folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UserError(f"{folder}: holds files that the demo did not write; choose a new or empty folder")
    return {}


def _check_replaceable(folder: Path) -> None:
    """Every file of the earlier scenes must be as it was drawn."""
    checksums = read_json_object(folder / _CHECKSUMS_FILE)
    if not checksums and any((folder / part).exists() for part in _PARTS):
        raise UserError(
            f"{folder}: holds other scenes, with no list to tell their files from yours; choose another folder"
        )

    def is_ours(path: Path) -> bool:
        return has_checksum(path, checksums.get(path.relative_to(folder).as_posix()))

    for part in _PARTS:
        check_all_ours(folder / part, is_ours)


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


def _draw_into(folder: Path, scenes: int) -> None:
    """An interruption leaves only a hidden folder, or files that the list of checksums knows."""
    staging = folder / _STAGING
    remove(staging)
    try:
        with naming(folder):
            _generate(staging / "raw", staging / "data", scenes)
        _check_replaceable(folder)
        write_json(folder / DEMO_STAMP_FILE, _STAMP)
        for part in _PARTS:
            remove(folder / part)
        files = sorted(path for path in staging.rglob("*") if path.is_file())
        checksums = {path.relative_to(staging).as_posix(): checksum_of(path) for path in files}
        write_json(folder / _CHECKSUMS_FILE, checksums)
        for part in _PARTS:
            (staging / part).rename(folder / part)
    finally:
        remove(staging)


def make_demo_data(folder: Path, scenes: int | None = None, *, overwrite: bool = False) -> Path:
    """Writes `folder/raw` and builds it into `folder/data`, which it returns. Finished data is left as it is."""
    scenes = scenes or _USUAL_SCENES
    if scenes < _LEAST_SCENES:
        raise UserError(f"scenes={scenes} is too few to split; use {_LEAST_SCENES} or more")
    finished = _STAMP | {"version": _VERSION, "scenes": scenes}
    _read_stamp(folder)  # Before the lock, which is a file too.
    with sole_user(folder):
        stamp = _read_stamp(folder)
        if stamp == finished and all((folder / part).is_dir() for part in _PARTS):
            return folder / "data"
        _check_replaceable(folder)
        if "scenes" in stamp and stamp != finished:
            counts = f" ({stamp['scenes']} then, {scenes} now)" if stamp["scenes"] != scenes else ""
            Guard(overwrite=overwrite).check_may_differ(folder, f"its scenes{counts}")
        say(f"Drawing {scenes:,} scenes into {folder / 'raw'}, and building them into {folder / 'data'}.")
        _draw_into(folder, scenes)
        write_json(folder / DEMO_STAMP_FILE, finished)
    return folder / "data"
