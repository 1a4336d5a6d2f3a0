"""Says what a file or folder is, and what to do with it, when it was given as rows and is something else."""

import re
import shlex
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from mi_fast.data.picture_fields import is_picture_name
from mi_fast.data.picture_forms import starts_as_a_picture
from mi_fast.runtime.errors import UserError

_COCO_LIST = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[')
_ARCHIVE_STARTS = (b"PK\x03\x04", b"7z\xbc\xaf", b"Rar!")
_TAR_MARK = slice(257, 262)
_SHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_SPLIT_FOLDERS = ("train", "valid", "val", "validation", "test")
_FILES_LOOKED_AT = 200  # In each folder.
_FOLDER_LEVELS = 2  # As in train/cat/.


class WrongPlace(UserError):
    """It ends even `check`, which has nothing to add."""


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))


def _above_split(folder: Path) -> Path:
    return folder.parent if folder.name.lower() in _SPLIT_FOLDERS else folder


def _coco(path: Path) -> WrongPlace:
    # Roboflow writes one such file into each split's folder, and the import takes them all.
    source = _above_split(path.parent) if path.name == "_annotations.coco.json" else path
    return WrongPlace(
        f"{path}: is a COCO file, not rows; `mi-fast import coco {_quoted(source)} --output DIR` reads it"
    )


def _saved_dataset(folder: Path) -> WrongPlace:
    return WrongPlace(
        f"{folder}: was written by `save_to_disk` of `datasets`; load it with `load_from_disk`, and write each split "
        'with `to_parquet`, as in to_parquet("data/train.parquet")'
    )


def _pictures_to_import(path: Path, folder: Path, what: str) -> WrongPlace:
    return WrongPlace(f"{path}: {what}, not rows; `mi-fast import folder {_quoted(folder)} --output DIR` reads it")


def _results(path: Path, what: str) -> WrongPlace:
    return WrongPlace(f"{path}: holds {what}, not rows; `mi-fast report {_quoted(path)}` reads it")


def check_start(path: Path, head: bytes) -> None:
    """Takes the first bytes of a file that is about to be read as text or Parquet."""
    if head.startswith(b"version https://git-lfs"):
        raise WrongPlace(f"{path}: is a Git LFS pointer in place of the file; run `git lfs pull`")
    if path.suffix.lower() == ".arrow":
        raise _saved_dataset(path)
    if path.suffix.lower() in _SHEET_SUFFIXES:
        raise WrongPlace(f"{path}: is a spreadsheet; save it as CSV in UTF-8")
    if b"\0" not in head:  # Text has none, whatever letters it starts with.
        return
    if head.startswith(_ARCHIVE_STARTS) or head[_TAR_MARK] == b"ustar":
        raise WrongPlace(f"{path}: is an archive; unpack it, and give the folder")
    if starts_as_a_picture(head):
        command = f"mi-fast predict --image {_quoted(path)} --instruction TEXT"
        raise WrongPlace(f"{path}: is a picture, not rows; `{command}` asks about it")


def check_document(path: Path, head: bytes) -> None:
    """Takes the first bytes of a file that is one large JSON object."""
    if _COCO_LIST.search(head):
        raise _coco(path)
    if path.name == "scores.json":
        raise _results(path.parent, "an evaluation")


def check_first_record(path: Path, record: Mapping[str, Any]) -> None:
    if record and all(isinstance(column, dict) and "0" in column for column in record.values()):
        raise WrongPlace(f'{path}: holds columns, not rows; in pandas, write to_json(orient="records", lines=True)')
    if record.get("target") is not None or isinstance(record.get("instruction"), str | list):
        return  # It is a row, whatever else it carries.
    if isinstance(record.get("annotations"), list) and isinstance(record.get("data"), dict):
        raise WrongPlace(f"{path}: is Label Studio's own JSON; export it as COCO, which `mi-fast import coco` reads")
    images = record.get("images")
    if isinstance(images, list) and images and isinstance(images[0], dict) and "file_name" in images[0]:
        raise _coco(path)
    if path.stem == "metadata" and "file_name" in record and "image" not in record:
        raise _pictures_to_import(path, _above_split(path.parent), "describes a folder of pictures")

    has_wording_number = isinstance(record.get("instruction"), int)
    if "prediction" in record and (has_wording_number or record.keys() >= {"id", "logprob"}):
        raise WrongPlace(f"{path}: holds predictions, not rows; `mi-fast score {_quoted(path)}` reads it")
    if "prompt" in record and has_wording_number:
        raise WrongPlace(f"{path}: holds rendered prompts, not rows; add each `prediction`, and use `mi-fast score`")


def is_state_of_saved_dataset(path: Path) -> bool:
    return path.name == "state.json" and (path.parent / "dataset_info.json").is_file()


def _holds_pictures(folder: Path, levels: int) -> bool:
    for path in islice(folder.iterdir(), _FILES_LOOKED_AT):
        if is_picture_name(path.name) or (levels and path.is_dir() and _holds_pictures(path, levels - 1)):
            return True
    return False


def check_folder_without_rows(folder: Path) -> None:
    if (folder / "dataset_dict.json").is_file() or is_state_of_saved_dataset(folder / "state.json"):
        raise _saved_dataset(folder)
    if found := sorted(folder.glob("annotations/*.json")):
        raise _coco(found[0])
    if _holds_pictures(folder, _FOLDER_LEVELS):
        raise _pictures_to_import(folder, folder, "is a folder of pictures")


def check_is_no_result(folder: Path) -> None:
    """For a folder whose files name no split. People do keep a test.jsonl in a run's folder."""
    if (folder / "run.json").is_file():
        raise WrongPlace(f"{folder}: is a training run, not rows; give it as the model")
    if (folder / "scores.json").is_file():
        raise _results(folder, "an evaluation")
