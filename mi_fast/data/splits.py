"""Which files a data path stands for."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from mi_fast.data.formats import stem_of, suffix_of
from mi_fast.data.wrong_places import check_folder_without_rows, check_is_no_result, is_state_of_saved_dataset
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, counted
from mi_fast.runtime.files import check_format, read_json
from mi_fast.schema.splits import DATA_FORMAT_VERSION, MANIFEST, SPLITS

UPSTREAM_FOLDERS = ("training_data", "testing_data")  # MultiInstruct's own layout: a folder for each task in these.
_SPLIT_OF_WORD = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "val": "valid",
    "validation": "valid",
    "dev": "valid",
    "test": "test",
    "testing": "test",
}
_LETTER = r"[^\W\d_]"
_SMALL_LETTER = r"[^\W\dA-Z_]"
# A run of capitals, or a letter and the small ones after it: VQATrain2014 has the words VQA and Train.
_WORD = re.compile(f"[A-Z]+(?!{_SMALL_LETTER})|{_LETTER}{_SMALL_LETTER}*")
_NOT_ROWS = (MANIFEST, "dataset_info.json", "dataset_infos.json", "dataset_dict.json")
_SIGNS_OF_RESULTS = ("run.json", "scores.json", ".progress")

Splits = dict[str, list[Path]]


def row_files(folder: Path) -> list[Path]:
    """Hidden files and office programs' lock files are not data."""
    named = (path for path in folder.iterdir() if suffix_of(path) and path.name not in _NOT_ROWS)
    visible = (path for path in named if not path.name.startswith((".", "~$")))
    return sorted(path for path in visible if not path.is_dir() and not is_state_of_saved_dataset(path))


def subfolders(folder: Path) -> list[Path]:
    """Without runs and evaluations, which people keep beside their data under names such as shelves-test."""
    folders = sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.is_dir())
    readable = (path for path in folders if os.access(path, os.R_OK | os.X_OK))
    return [path for path in readable if not any((path / name).exists() for name in _SIGNS_OF_RESULTS)]


def splits_named(name: str) -> list[str]:
    """The splits that the words of a name stand for."""
    words = [word.lower() for word in _WORD.findall(name)]
    first_two = "_".join(words[:2])
    if first_two in SPLITS and words[0] == "text":
        return [first_two, *splits_named(" ".join(words[2:]))]
    return list(dict.fromkeys(_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD))


def _split_of(path: Path) -> str | None:
    named = splits_named(path.name if path.is_dir() else stem_of(path))
    if len(named) > 1:
        raise UserError(f"{path}: its name holds two splits, {named[0]} and {named[1]}; rename it to name one")
    return named[0] if named else None


def _check_build(folder: Path) -> bool:
    """Whether `mi-fast build` wrote this folder. Refuses one that it left half done."""
    path = folder / MANIFEST
    manifest = read_json(path) if path.is_file() else None
    if not isinstance(manifest, dict):
        return False
    check_format(path, manifest.get("format_version", 1), DATA_FORMAT_VERSION)
    if manifest.get("unfinished"):
        raise UserError(
            f"{folder}: its build was interrupted, so some tasks are missing or old; run the same `mi-fast build` again"
        )
    return "tasks" in manifest


def _check_none_is_left_out(unnamed: Sequence[Path], splits: Splits) -> None:
    if unnamed and splits:
        others = f" (and {len(unnamed) - 1:,} more)" if len(unnamed) > 1 else ""
        raise UserError(
            f"{unnamed[0]}{others}: belongs to no split, beside files of {', '.join(splits)}; "
            "put train, valid or test in its name, or move it out of the folder"
        )


def _by_their_names(files: Iterable[Path]) -> tuple[Splits, list[Path]]:
    """The files that name a split, and the others."""
    splits: Splits = {}
    unnamed = []
    for path in files:
        if split := _split_of(path):
            splits.setdefault(split, []).append(path)
        else:
            unnamed.append(path)
    return splits, unnamed


def _in_task_folders(folders: Sequence[Path]) -> Splits:
    """Splits that lie one folder further down: in one for each task, or in Hugging Face's data/."""
    found: Splits = {}
    for outer in folders:
        task_folders = subfolders(outer) if outer.name in UPSTREAM_FOLDERS else [outer]
        for folder in task_folders:
            splits, unnamed = _by_their_names(row_files(folder))
            _check_none_is_left_out(unnamed, splits)
            for split, files in splits.items():
                found.setdefault(split, []).extend(files)
    return found


@cache  # A command looks for its splits several times.
def _say_unread(first: Path, count: int) -> None:
    say(f"Not read: {counted(count, 'file')} in folders that are no split, such as {first}.")


def _mention_deeper_files(folders: Sequence[Path]) -> None:
    """Files that someone may take for part of a split, although they lie elsewhere."""
    unread = []
    for folder in folders:
        if splits_named(folder.name):
            unread += [path for inner in subfolders(folder) for path in row_files(inner)]
        else:
            unread += [path for path in row_files(folder) if splits_named(stem_of(path))]
    if unread:
        _say_unread(unread[0], len(unread))


def _splits_of_folder(data: Path) -> Splits:
    folders = subfolders(data)
    splits, unnamed = _by_their_names(row_files(data))
    for folder in folders:
        # A folder called train/ may hold only pictures.
        files = row_files(folder) if splits_named(folder.name) else []
        if files and (split := _split_of(folder)):
            splits.setdefault(split, []).extend(files)
    _check_none_is_left_out(unnamed, splits)
    if not splits and not unnamed:
        return _in_task_folders(folders)
    if not splits:
        check_is_no_result(data)
    _mention_deeper_files(folders)
    return splits or {"": unnamed}


def find_splits(data: Path) -> Splits:
    """The files of each split. Data without splits is under the key ""."""
    if not data.exists():
        raise UserError(f"{data}: no such file or folder")
    folder = data.resolve() if data.is_dir() else data.parent.resolve()
    is_one_split_of_a_build = folder.name in SPLITS and _check_build(folder.parent)
    if not data.is_dir():
        return {"": [data]}
    _check_build(data)
    if is_one_split_of_a_build and (files := row_files(data)):
        return {"": files}  # They are named for their tasks, in which a word such as "test" means nothing.
    if splits := _splits_of_folder(data):
        return splits
    check_folder_without_rows(data)
    raise UserError(f"{data}: holds no rows: no .jsonl, .json, .csv, .tsv or .parquet file")


def pick_files(data: Path, splits: Splits, wanted: Sequence[str]) -> list[Path]:
    """The wanted splits, or everything if the data has no splits."""
    if files := [path for split in ("", *wanted) for path in splits.get(split, [])]:
        return files
    raise UserError(f"{data}: has no {' or '.join(wanted)} split, only {', '.join(splits)}")


def files_for(data: Path, wanted: Sequence[str]) -> list[Path]:
    return pick_files(data, find_splits(data), wanted)
