"""The datasets that the benchmark is built from, read from `datasets.yaml`, and where their files may lie."""

from pathlib import Path

import msgspec
from msgspec import Struct

from mi_fast.runtime.files import read_yaml


class Dataset(Struct, forbid_unknown_fields=True, kw_only=True):
    address: str
    is_address_checked: bool = False
    registration: str | None = None
    download: str
    other_files: list[str] = []  # That no reader names.
    photos: list[str] = []
    also_at: dict[str, list[str]] = {}
    official_tests: str | None = None  # Its own splits for evaluation that are pooled into training.


def _read_datasets() -> dict[str, Dataset]:
    document, _ = read_yaml(Path(__file__).with_name("datasets.yaml"))
    return msgspec.convert(document, dict[str, Dataset])


DATASETS = _read_datasets()
# Inner folders come first, so that what moves with an outer folder includes their other places.
_ALSO_AT = sorted((item for dataset in DATASETS.values() for item in dataset.also_at.items()), reverse=True)


def places_of(path: str) -> list[str]:
    """Where a file or folder may lie under the raw folder. `path` is its usual place, and comes first."""
    places = [path]
    for folder, others in _ALSO_AT:
        if f"{path}/".startswith(f"{folder}/"):
            places += [other + place.removeprefix(folder) for other in others for place in places]
    return places


def locate(root: Path, path: str) -> Path | None:
    """The first of its places that exists."""
    return next((root / place for place in places_of(path) if (root / place).exists()), None)
