"""Which files a data path stands for."""

from collections.abc import Sequence
from pathlib import Path

from mi_fast.benchmark.registry import DATA_FORMAT_VERSION, MANIFEST
from mi_fast.data.formats import suffix_of
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import check_format, read_json

SPLITS = ("train", "valid", "test", "text_train", "text_test")
_OTHER_NAMES = {"val": "valid", "validation": "valid", "dev": "valid"}
_UPSTREAM_FOLDERS = ("training_data", "testing_data")


def _row_files(folder: Path) -> list[Path]:
    """Hidden files and office programs' lock files are not data."""
    named = (path for path in sorted(folder.iterdir()) if suffix_of(path) and path.name != MANIFEST)
    return [path for path in named if not path.name.startswith((".", "~$")) and not path.is_dir()]


def _split_of(path: Path) -> str | None:
    stem = path.name.lower().removesuffix(suffix_of(path) or "")
    stem = _OTHER_NAMES.get(stem, stem)
    return stem if stem in SPLITS else None


def find_splits(data: Path) -> dict[str, list[Path]]:
    """The files of each split. Data without splits is under the key ""."""
    if not data.exists():
        raise UserError(f"{data}: no such file or folder")
    if not data.is_dir():
        return {"": [data]}
    if (data / MANIFEST).is_file() and isinstance(manifest := read_json(data / MANIFEST), dict):
        check_format(data / MANIFEST, manifest.get("format_version", 1), DATA_FORMAT_VERSION)
    splits: dict[str, list[Path]] = {}
    folders = [path for path in sorted(data.iterdir()) if path.is_dir() and not path.name.startswith(".")]
    for path in (*_row_files(data), *folders):
        # A folder called train/ may hold only pictures.
        if (split := _split_of(path)) and (files := _row_files(path) if path.is_dir() else [path]):
            splits.setdefault(split, []).extend(files)
    if splits:
        return splits
    if files := _row_files(data):
        return {"": files}
    for folder in folders:  # MultiInstruct's own layout has the splits in a folder for each task.
        for path in sorted(folder.glob("*/*.jsonl" if folder.name in _UPSTREAM_FOLDERS else "*.jsonl")):
            if split := _split_of(path):
                splits.setdefault(split, []).append(path)
    if not splits:
        raise UserError(f"{data}: holds no rows: no .jsonl, .json, .csv, .tsv or .parquet file")
    return splits


def files_for(data: Path, wanted: Sequence[str]) -> list[Path]:
    """The wanted splits, or everything if the data has no splits."""
    splits = find_splits(data)
    if files := [path for split in ("", *wanted) for path in splits.get(split, [])]:
        return files
    raise UserError(f"{data}: has no {' or '.join(wanted)} split, only {', '.join(splits)}")
