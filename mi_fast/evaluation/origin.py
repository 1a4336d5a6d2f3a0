"""Whether rows are the benchmark's real ones. Task names do not tell, since the demo's scenes use them too."""

from pathlib import Path
from typing import Literal

from mi_fast.data.dataset import Dataset
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import has_checksum, read_json
from mi_fast.schema.splits import MANIFEST

Origin = Literal["datasets", "generated", "unknown"]

DEMO_STAMP_FILE = "demo.json"


def _is_in_a_demo(path: Path) -> bool:
    return any((folder / DEMO_STAMP_FILE).is_file() and (folder / "raw").is_dir() for folder in path.resolve().parents)


def _is_as_built(path: Path) -> bool:
    split = path.absolute().parent
    try:
        built = read_json(split.parent / MANIFEST)["tasks"][path.stem]["sha256"][split.name]
    except (OSError, UserError, KeyError, TypeError):
        return False
    return has_checksum(path, built)


def data_origin(dataset: Dataset) -> Origin:
    """`datasets` if `mi-fast build` wrote every file as it is now, and neither rows nor pictures are the demo's."""
    files = [file.path for file in dataset.files]
    first_rows = [dataset[int(rows[0])] for rows in dataset.rows_by_task().values()]
    pictures = [row.image.file for row in first_rows if row.image and row.image.file]
    if any(map(_is_in_a_demo, (*files, *map(Path, pictures)))):
        return "generated"
    return "datasets" if all(map(_is_as_built, files)) else "unknown"
