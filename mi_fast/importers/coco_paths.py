"""Where a COCO file's pictures are. Its `file_name` is often a path of the machine that the tool ran on."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from mi_fast.data.splits import splits_named
from mi_fast.importers.pictures import Parts, walk

_SEPARATORS = re.compile(r"[\\/]+|\?d=")  # Label Studio serves local files as /data/local-files/?d=photos/1.jpg.
_UPLOAD_PREFIX = re.compile(r"\A[0-9a-f]{8}(-|__)")  # Label Studio puts one before the name of each upload.


def default_root(file: Path) -> Path:
    """CVAT and COCO itself keep the pictures beside annotations/, and other tools beside the file."""
    folder = file.parent
    return folder.resolve().parent if folder.resolve().name.lower() == "annotations" else folder


def _composed(parts: Sequence[str]) -> Parts:
    return tuple(unicodedata.normalize("NFC", part) for part in parts)


def _spellings(file_name: str) -> list[Parts]:
    """As it is written; as a URL would mean it; and as it was called before it was uploaded."""
    written = _composed(_SEPARATORS.split(file_name))
    *folders, name = _composed([unquote(part.partition("?")[0]) for part in written])
    return list(dict.fromkeys([written, (*folders, name), (*folders, _UPLOAD_PREFIX.sub("", name))]))


def _endings(parts: Parts) -> list[Parts]:
    """The longest comes first."""
    return [parts[start:] for start in range(len(parts))]


@cache
def _splits_of(folders: Parts) -> frozenset[str]:
    return frozenset(split for folder in folders for split in splits_named(folder))


def _files_by_ending(root: Path, split: str | None) -> dict[Parts, list[Parts]]:
    """Where the split has a folder, those of other splits are not looked in: each may have its frame_000000.png."""
    files = list(walk(root))
    if any(split in _splits_of(parts[:-1]) for parts in files if not parts[-1].endswith(".json")):
        files = [parts for parts in files if split in _splits_of(parts[:-1]) or not _splits_of(parts[:-1])]
    by_ending = defaultdict(list)
    for parts in files:
        for ending in _endings(_composed(parts)):
            by_ending[ending].append(parts)
    return by_ending


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # A name too long for this system, or another user's folder.
        return False


def _from_folder(file_names: Sequence[str], folder: Path) -> dict[str, Path]:
    paths = {name: folder / name.replace("\\", "/") for name in file_names}
    return {name: path for name, path in paths.items() if _is_file(path)}


def _common_start(file_names: Sequence[str], by_ending: dict[Parts, list[Parts]]) -> Parts | None:
    """The folder from which more of the names are paths than from any other, such as CVAT's images/default."""
    written = [_spellings(name)[0] for name in file_names]
    starts = Counter(parts[: -len(name)] for name in written for parts in by_ending.get(name, ()))
    best = starts.most_common(2)
    is_clear = len(best) == 1 or (len(best) == 2 and best[0][1] > best[1][1])
    return best[0][0] if is_clear else None


def _by_their_endings(file_names: Sequence[str], by_ending: dict[Parts, list[Parts]]) -> dict[str, Parts]:
    """The file whose path ends most like each name. There is none if two files do, or two names end in that way."""
    endings = {name: [end for spelling in _spellings(name) for end in _endings(spelling)] for name in file_names}
    claims = Counter(ending for own in endings.values() for ending in set(own))
    found = {}
    for name, own in endings.items():
        ending = next((ending for ending in own if ending in by_ending), None)
        if ending and claims[ending] == 1 and len(by_ending[ending]) == 1:
            found[name] = by_ending[ending][0]
    return found


def find_pictures(file_names: Sequence[str], root: Path, split: str | None) -> dict[str, Path]:
    """For each name that leads to one picture: from `root`, from a folder below it, or else by how it ends."""
    found = _from_folder(file_names, root)
    if found.keys() == set(file_names):
        return found
    by_ending = _files_by_ending(root, split)
    if start := _common_start(file_names, by_ending):
        found = _from_folder(file_names, root.joinpath(*start)) | found
    if found.keys() == set(file_names):
        return found
    return {name: root.joinpath(*parts) for name, parts in _by_their_endings(file_names, by_ending).items()} | found
