"""The files that a run of version 0.1 was started on, which it must also be resumed on."""

from pathlib import Path

from mi_fast.data.formats import stem_of
from mi_fast.data.splits import UPSTREAM_FOLDERS, Splits, find_splits, row_files
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError
from mi_fast.schema.splits import SPLITS

_OTHER_NAMES = {"val": "valid", "validation": "valid", "dev": "valid"}


def _by_whole_name(paths: list[Path]) -> Splits:
    splits: Splits = {}
    for path in paths:
        name = (path.name if path.is_dir() else stem_of(path)).lower()
        split = _OTHER_NAMES.get(name, name)
        if split not in SPLITS:
            continue
        files = row_files(path) if path.is_dir() else [path]
        if files:
            splits.setdefault(split, []).extend(files)
    return splits


def _splits_then(data: Path) -> Splits:
    files = row_files(data)
    folders = [path for path in sorted(data.iterdir()) if path.is_dir() and not path.name.startswith(".")]
    if splits := _by_whole_name([*files, *folders]):
        return splits
    if files:
        return {"": files}
    nested = []
    for folder in folders:
        pattern = "*/*.jsonl" if folder.name in UPSTREAM_FOLDERS else "*.jsonl"
        nested += sorted(folder.glob(pattern))
    return _by_whole_name(nested)


def splits_as_first_released(data: Path) -> Splits:
    """Only a whole name made a split then. Other files were left out, or all used if no file named a split."""
    then = _splits_then(data) if data.is_dir() else {}
    if not then:
        return find_splits(data)
    try:
        is_the_same = find_splits(data) == then
    except UserError:
        is_the_same = False
    if not is_the_same:
        say(
            f"{data}: the run goes on with the files that it started on. A new run would split this folder otherwise, "
            "as `mi-fast check` shows; allow_changes=true does so here."
        )
    return then
