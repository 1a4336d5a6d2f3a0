"""The manifest of a built folder: the build's settings, and each task's counts and checksums."""

from pathlib import Path

import msgspec
from msgspec import Struct

from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.results import TaskResult
from mi_fast.benchmark.settings import Settings
from mi_fast.runtime.files import check_format, write_json
from mi_fast.schema.splits import DATA_FORMAT_VERSION, MANIFEST

_GENERATOR = "mi-fast build"


class _Stamp(Struct):
    """The keys that tell whose file it is. Any JSON object fits."""

    generator: object = None
    format_version: object = None


class Manifest(Struct, kw_only=True):
    format_version: int = DATA_FORMAT_VERSION
    generator: str = _GENERATOR
    settings: Settings
    photo_index: str | None = None  # The fingerprint of the PhotoIndex that split the training tasks.
    tasks: dict[str, TaskResult] = {}
    missing: dict[str, list[str]] = {}
    # While files are being moved into place: by task, the splits whose files may be old or new.
    unfinished: dict[str, list[str]] = {}


def read_manifest(folder: Path) -> Manifest | None:
    """None unless the folder has a manifest that a build wrote."""
    path = folder / MANIFEST
    if not path.is_file():
        return None
    stamp = read_document(path, _Stamp)
    if stamp.generator != _GENERATOR:
        return None
    check_format(path, stamp.format_version, DATA_FORMAT_VERSION)
    return read_document(path, Manifest)


def built_tasks(folder: Path) -> dict[str, TaskResult]:
    """What a build wrote into this folder. Users' own folders have nothing, whatever their manifest.json holds."""
    path = folder / MANIFEST
    if not path.is_file() or _GENERATOR.encode() not in path.read_bytes():
        return {}
    manifest = read_manifest(folder)
    return manifest.tasks if manifest else {}


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, msgspec.to_builtins(manifest, order="deterministic"))
