"""A folder for each class, perhaps inside a folder for each split."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from mi_fast.importers.holding_out import split_named
from mi_fast.importers.notes import Notes
from mi_fast.importers.pictures import Labelled, Parts
from mi_fast.runtime.errors import UserError, brief_list


def _by_folder(files: Sequence[Parts], depth: int) -> dict[str, list[Parts]]:
    """Without the files that lie in no folder at that depth."""
    by_folder = defaultdict(list)
    for parts in files:
        if len(parts) > depth + 1:
            by_folder[parts[depth]].append(parts)
    return by_folder


def _below_wrappers(files: Sequence[Parts], depth: int) -> int:
    """The depth after folders that are alone and hold further ones, as archives leave them: seg_train/seg_train/."""
    while len(_by_folder(files, depth)) == 1 and _by_folder(files, depth + 1):
        depth += 1
    return depth


def _holds_classes(files: Sequence[Parts], depth: int) -> bool:
    inner = _by_folder(files, _below_wrappers(files, depth))
    return len(inner) > 1 and not all(map(split_named, inner))


def _split_folders(root: Path, folders: dict[str, list[Parts]], depth: int) -> dict[str, str]:
    """The split of each folder that is one. A class may be called train, too, but then it holds no classes."""
    named = {name: split for name in folders if (split := split_named(name))}
    if not any(_holds_classes(folders[name], depth + 1) for name in named):
        return {}
    if len(set(named.values())) == 1 and (others := [name for name in folders if name not in named]):
        raise UserError(
            f"{root}: {brief_list(named)} looks like a split with folders of classes, but {brief_list(others)} names "
            "no split; call each train, valid or test, or give only the split's own folder"
        )
    return named


def _classes(root: Path, files: Sequence[Parts], depth: int, split: str | None, notes: Notes) -> list[Labelled[str]]:
    depth = _below_wrappers(files, depth)
    pictures = []
    for parts in files:
        path = root.joinpath(*parts)
        if len(parts) <= depth + 1:
            notes.left_out("picture", "in no class's folder", path)
            continue
        name, *below = parts[depth:-1]
        label = unicodedata.normalize("NFC", name).strip()
        own_split = split or (split_named(below[0]) if below else None)  # As in cat/train/.
        pictures.append(Labelled(path=str(path), name="/".join(parts), label=label, split=own_split, stratum=label))
    return pictures


def read_class_folders(root: Path, files: Sequence[Parts], notes: Notes) -> list[Labelled[str]]:
    """`files` are the pictures. Those in folders further down belong to the class above them."""
    depth = _below_wrappers(files, 0)
    folders = _by_folder(files, depth)
    splits = _split_folders(root, folders, depth)
    if not splits:
        return _classes(root, files, depth, None, notes)

    for parts in files:
        if len(parts) <= depth + 1 or parts[depth] not in splits:
            notes.left_out("picture", "outside the splits' folders", root.joinpath(*parts))
    return [each for name, split in splits.items() for each in _classes(root, folders[name], depth + 1, split, notes)]
