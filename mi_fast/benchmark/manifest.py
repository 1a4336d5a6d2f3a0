"""The manifest of a built folder: the build's settings, and each task's counts and checksums."""

from pathlib import Path

import msgspec
from msgspec import Struct

from mi_fast.benchmark.completeness import rows_of_whole_split
from mi_fast.benchmark.results import TaskResult
from mi_fast.benchmark.settings import Settings
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import check_format, read_json, write_json
from mi_fast.schema.splits import DATA_FORMAT_VERSION, MANIFEST

_GENERATOR = "mi-fast build"
TEST_SPLITS = ("test", "text_test")


class Manifest(Struct, kw_only=True):
    format_version: int = DATA_FORMAT_VERSION
    generator: str = _GENERATOR
    settings: Settings
    photo_index: str | None = None  # The fingerprint of the PhotoIndex that split the training tasks.
    tasks: dict[str, TaskResult] = {}
    missing: dict[str, list[str]] = {}
    malformed: dict[str, str] = {}
    # While files are being moved into place: by task, the splits whose files may be old or new.
    unfinished: dict[str, list[str]] = {}


def read_manifest(folder: Path) -> Manifest | None:
    """None unless the folder has a manifest that a build wrote."""
    path = folder / MANIFEST
    if not path.is_file():
        return None
    document = read_json(path)
    if not isinstance(document, dict) or document.get("generator") != _GENERATOR:
        return None
    check_format(path, document.get("format_version"), DATA_FORMAT_VERSION)
    try:
        return msgspec.convert(document, Manifest)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {error}") from None


def built_tasks(folder: Path) -> dict[str, TaskResult]:
    """What a build wrote into this folder. Users' own folders have nothing, whatever their manifest.json holds."""
    path = folder / MANIFEST
    if not path.is_file() or _GENERATOR.encode() not in path.read_bytes():
        return {}
    manifest = read_manifest(folder)
    return manifest.tasks if manifest else {}


def expected_rows(path: Path) -> int | None:
    """For a built file of test rows, how many the whole official split gives. None for any other file."""
    split_folder = path.absolute().parent
    if split_folder.name not in TEST_SPLITS:
        return None
    result = built_tasks(split_folder.parent).get(path.stem)
    if result is None or split_folder.name not in result.rows:
        return None
    return result.expected or rows_of_whole_split(path.stem, result)  # The first release did not record it.


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, msgspec.to_builtins(manifest, order="deterministic"))
