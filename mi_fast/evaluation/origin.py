"""Whether rows are the benchmark's real ones. Task names do not tell, since generated rows may use them too."""

from collections.abc import Callable
from pathlib import Path

from mi_fast.data.dataset import Dataset
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import has_checksum, read_json
from mi_fast.schema.scores import Origin
from mi_fast.schema.splits import MANIFEST

# Only whoever generates data can recognise it, so an evaluation is handed one of these.
FindOrigin = Callable[[Dataset], Origin]


def unknown_origin(dataset: Dataset) -> Origin:
    """The safe default: reports show no published figures beside such results."""
    return "unknown"


def is_as_built(path: Path) -> bool:
    """Whether `mi-fast build` wrote this file of rows as it is now."""
    split_folder = path.absolute().parent
    try:
        manifest = read_json(split_folder.parent / MANIFEST)
        checksum = manifest["tasks"][path.stem]["sha256"][split_folder.name]
    except (OSError, UserError, KeyError, TypeError):
        return False
    return has_checksum(path, checksum)
