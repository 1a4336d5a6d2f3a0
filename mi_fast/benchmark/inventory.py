"""What `mi-fast datasets` tells of each dataset, and of a folder of raw downloads."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mi_fast.benchmark.catalog import DATASETS, places_of
from mi_fast.benchmark.jobs import sources_of
from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.tasks import DERIVATIONS
from mi_fast.runtime.console import show


@dataclass(frozen=True)
class Needed:
    """A file of annotations or a folder of photos. Paths start at the raw folder."""

    path: str
    also_at: list[str]
    is_photos: bool
    found_at: str | None  # Also None if no raw folder was given.


@dataclass(frozen=True)
class Holding:
    name: str
    address: str
    is_address_checked: bool
    registration: str | None
    download: str
    official_tests: str | None
    tasks: list[str]
    files: list[Needed]
    status: str | None  # "found", "partly found" or "missing". None if no raw folder was given.


def _has_content(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and any(path.iterdir()))


def _needed(path: str, raw: Path | None, *, is_photos: bool) -> Needed:
    places = places_of(path)
    found_at = next((place for place in places if _has_content(raw / place)), None) if raw else None
    return Needed(path=path, also_at=places[1:], is_photos=is_photos, found_at=found_at)


def _status(files: list[Needed]) -> str:
    if all(file.found_at for file in files):
        return "found"
    # Photos alone do not count, since they are often another dataset's.
    return "partly found" if any(file.found_at and not file.is_photos for file in files) else "missing"


def holding(name: str, raw: Path | None) -> Holding:
    dataset = DATASETS[name]
    tasks = [task for task in TASKS if any(source.dataset == name for source in DERIVATIONS[task].sources)]
    annotations = [file for source in sources_of(tasks) if source.dataset == name for file in source.files]
    files = [_needed(path, raw, is_photos=False) for path in annotations + dataset.other_files]
    files += [_needed(path, raw, is_photos=True) for path in dataset.photos]
    return Holding(
        name=name,
        address=dataset.address,
        is_address_checked=dataset.is_address_checked,
        registration=dataset.registration,
        download=dataset.download,
        official_tests=dataset.official_tests,
        tasks=tasks,
        files=files,
        status=_status(files) if raw else None,
    )


def _file_lines(file: Needed, *, was_looked_for: bool, shows_other_places: bool) -> list[tuple[str, str]]:
    ending = "/" if file.is_photos else ""
    if file.found_at:
        return [("found", file.found_at + ending)]
    label = "MISSING" if was_looked_for else "photos" if file.is_photos else "file"
    others = [("  or", place + ending) for place in file.also_at if shows_other_places]
    return [(label, file.path + ending), *others]


def print_holding(held: Holding, *, shows_other_places: bool) -> None:
    facts = [
        ("published at", held.address + ("" if held.is_address_checked else " (unchecked)")),
        ("registration", held.registration or "none known"),
        ("download", held.download),
    ]
    for file in held.files:
        facts += _file_lines(file, was_looked_for=held.status is not None, shows_other_places=shows_other_places)
    if held.official_tests:
        facts.append(("also trains on", held.official_tests))
    facts.append(("tasks", ", ".join(held.tasks)))
    print_facts(f"{held.name}: {held.status}" if held.status else held.name, facts)


def print_facts(title: str, facts: Iterable[tuple[str, object]]) -> None:
    """Not a table, which would break paths and addresses across lines."""
    show("\n".join([title, *(f"  {label:<15} {value}" for label, value in facts), ""]))
